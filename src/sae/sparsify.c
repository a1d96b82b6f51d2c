/* sparsify's folders, cfg.json and sae.safetensors, which hold TopK SAEs and TopK transcoders. */
#include "sae/saved.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* Its encoder is a torch.nn.Linear. */
static const stored_tensor layout[] = {
    {"W_enc", "encoder.weight", true}, {"b_enc", "encoder.bias", false}, {.name = NULL}};

static const char *architecture_of(bool transcode, bool skip) {
    if (!transcode) return "topk";
    return skip ? "topk_skip_transcoder" : "topk_transcoder";
}

/* Reading. A key that is left out has sparsify's default. */

static bool read_flag(saet_ctx *c, const saved_model *saved, const char *key) {
    const json_t *value = json_object_get(saved->config, key);
    if (value && !json_is_boolean(value))
        saet_fail(c, SAET_ERROR_INPUT, "%s needs true or false for \"%s\"", saved->config_path,
                  key);
    return json_is_true(value);
}

static int64_t read_size(saet_ctx *c, const saved_model *saved, const char *key,
                         int64_t otherwise) {
    return json_object_get(saved->config, key) ? saet_saved_size(c, saved, key) : otherwise;
}

static int64_t read_latents(saet_ctx *c, const saved_model *saved, int64_t width) {
    const json_t *stated = json_object_get(saved->config, "num_latents");
    if (stated && !(json_is_integer(stated) && json_integer_value(stated) == 0))
        return saet_saved_size(c, saved, "num_latents");
    int64_t latents, factor = read_size(c, saved, "expansion_factor", 32);
    return __builtin_mul_overflow(width, factor, &latents) ? INT64_MAX : latents;
}

void saet_restate_sparsify(saet_ctx *c, saved_model *saved) {
    json_t *topk = saet_json_string("topk");
    saet_saved_require(c, saved, "activation", topk);
    json_decref(topk);
    saet_saved_require(c, saved, "signed", json_false());
    bool transcode = read_flag(c, saved, "transcode"),
         skip = read_flag(c, saved, "skip_connection");
    if (skip && !transcode)
        saet_fail(c, SAET_ERROR_INPUT,
                  "%s sets \"skip_connection\" without \"transcode\", which is not supported",
                  saved->config_path);

    int64_t width = saet_saved_size(c, saved, "d_in");
    json_t *config = json_object();
    saet_json_set(c, config, "architecture", saet_json_string(architecture_of(transcode, skip)));
    saet_json_set(c, config, "d_in", json_integer(width));
    saet_json_set(c, config, "d_out", json_integer(width));
    saet_json_set(c, config, "d_sae", json_integer(read_latents(c, saved, width)));
    saet_json_set(c, config, "k", json_integer(read_size(c, saved, "k", 32)));
    json_decref(saved->config);
    saved->config = config;
    saved->layout = layout;
}

/* Writing. */

static void refuse_what_it_cannot_hold(saet_ctx *c, const saet_sae *sae, bool transcode,
                                       bool skip) {
    if (strcmp(sae->arch.name, architecture_of(transcode, skip)) != 0)
        saet_fail(c, SAET_ERROR_ARGUMENT, "sparsify has only TopK models, and this one is %s",
                  sae->arch.name);
    else if (transcode && sae->streams[1].width != sae->streams[0].width)
        saet_fail(c, SAET_ERROR_ARGUMENT,
                  "sparsify's transcoders keep their width, and this one maps %" PRId64
                  " to %" PRId64,
                  sae->streams[0].width, sae->streams[1].width);
}

static void save_config(saet_ctx *c, const saet_sae *sae, bool transcode, bool skip,
                        const char *folder) {
    bool unit = !transcode && saet_has_unit_rows(c, saet_sae_tensor(c, sae, "W_dec"));
    json_t *config = json_object();
    saet_json_set(c, config, "d_in", json_integer(sae->streams[0].width));
    saet_json_set(c, config, "num_latents", json_integer(sae->latents));
    saet_json_set(c, config, "k", json_integer((json_int_t)saet_sae_setting(c, sae, "k")));
    saet_json_set(c, config, "activation", saet_json_string("topk"));
    saet_json_set(c, config, "normalize_decoder", json_boolean(unit));
    saet_json_set(c, config, "transcode", json_boolean(transcode));
    saet_json_set(c, config, "skip_connection", json_boolean(skip));
    char *path = saet_sae_path(c, folder, "cfg.json");
    if (saet_alone_begin(c)) saet_json_write(c, path, config);
    saet_alone_end(c);
    free(path);
    json_decref(config);
}

void saet_sae_save_sparsify(saet_ctx *c, const saet_sae *sae, const char *folder) {
    if (saet_wait(c) != SAET_OK || !saet_sae_check_whole(c, sae)) return;
    bool transcode = sae->arch.first_target > 0, skip = saet_sae_find_weight(sae, "W_skip");
    refuse_what_it_cannot_hold(c, sae, transcode, skip);
    if (!saet_ok(c)) return;
    saet_scope scope = saet_scope_begin(c);
    saet_save_weights(c, sae, layout, folder, "sae.safetensors");
    save_config(c, sae, transcode, skip, folder);
    saet_scope_end(c, scope);
}
