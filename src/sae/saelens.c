/* SAELens folders, the native format: cfg.json and sae_weights.safetensors. */
#include "sae/saved.h"

#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* It rises when an earlier release would misread a model. Other tools' models have none. */
#define FORMAT_KEY "saetape_format"
enum { FORMAT_VERSION = 1 };

/* The keys that change what a model computes, with the only values that we implement. */
static json_t *fixed_config(saet_ctx *c, const saet_arch *arch) {
    const char *own = arch->fixed_config ? arch->fixed_config : "{}";
    json_t *config = saet_json_parse(c, own, strlen(own), "the architecture's fixed_config");
    if (config && !json_is_object(config))
        saet_fail(c, SAET_ERROR_ARGUMENT, "the fixed_config of %s is not an object", arch->name);
    saet_json_set(c, config, "normalize_activations", saet_json_string("none"));
    return config;
}

/* "d_in", then "d_out" for a transcoder's target or "d_in_1", "d_in_2"... for more inputs. */
typedef struct {
    char text[24];
} width_key;

static width_key key_of_width(const saet_arch *arch, int stream) {
    if (stream == 0) return (width_key){"d_in"};
    if (stream == arch->first_target) return (width_key){"d_out"};
    width_key key;
    (void)snprintf(key.text, sizeof key.text, "d_in_%d", stream);
    return key;
}

static const char *saved_name(const saet_arch *arch) {
    return arch->saved_as ? arch->saved_as : arch->name;
}

/* Saving. */

/* Python would not take 32.0 as a k. */
static json_t *setting_to_json(double value) {
    bool whole = value == floor(value) && fabs(value) < 1e15;
    return whole ? json_integer((json_int_t)value) : saet_json_number(value);
}

static void save_config(saet_ctx *c, const saet_sae *sae, const char *folder) {
    json_t *config = fixed_config(c, &sae->arch);
    saet_json_set(c, config, "architecture", saet_json_string(saved_name(&sae->arch)));
    for (int i = 0; i < sae->arch.streams; i++)
        saet_json_set(c, config, key_of_width(&sae->arch, i).text,
                      json_integer(sae->streams[i].width));
    saet_json_set(c, config, "d_sae", json_integer(sae->latents));
    for (const saet_setting *setting = sae->settings; setting->name; setting++)
        saet_json_set(c, config, setting->name, setting_to_json(setting->value));
    saet_json_set(c, config, "dtype", saet_json_string("float32"));
    saet_json_set(c, sae->metadata, FORMAT_KEY, json_integer(FORMAT_VERSION));
    saet_json_set(c, config, "metadata", json_incref(sae->metadata));
    char *path = saet_sae_path(c, folder, "cfg.json");
    if (saet_alone_begin(c)) saet_json_write(c, path, config);
    saet_alone_end(c);
    free(path);
    json_decref(config);
}

void saet_save_weights(saet_ctx *c, const saet_sae *sae, const stored_tensor *layout,
                       const char *folder, const char *name) {
    if (saet_alone_begin(c)) saet_sae_make_folder(c, folder);
    saet_alone_end(c);
    char *path = saet_sae_path(c, folder, name);
    saet_named_tensor *named = saet_realloc(c, NULL, (size_t)sae->weight_count, sizeof *named);
    int *splits = saet_realloc(c, NULL, (size_t)sae->weight_count, sizeof *splits);
    int count = 0;
    for (int i = 0; named && splits && i < sae->weight_count; i++) {
        const sae_weight *weight = &sae->weights[i];
        if (weight->training_only) continue;
        splits[count] = saet_stored_split(layout, weight);
        named[count++] = saet_as_stored(c, layout, weight, saet_sae_raw_weight(c, sae, weight));
    }
    saet_save_safetensors(c, path, named, count,
                          SAET_SAVE(.finite_only = true, .split_axes = splits));
    free(splits);
    free(named);
    free(path);
}

static void remove_earlier(saet_ctx *c, const char *path) {
    if (saet_alone_begin(c) && path && saet_ok(c) && remove(path) != 0 && errno != ENOENT)
        saet_fail(c, SAET_ERROR_IO, "cannot remove %s: %s", path, strerror(errno));
    saet_alone_end(c);
}

static void save_sparsity(saet_ctx *c, saet_tensor sparsity, const char *folder) {
    char *path = saet_sae_path(c, folder, "sparsity.safetensors");
    if (saet_is_none(sparsity))
        remove_earlier(c, path);
    else
        saet_save_safetensors(c, path, &(saet_named_tensor){"sparsity", sparsity}, 1,
                              SAET_SAVE(.split_axes = (int[]){0}));
    free(path);
}

void saet_save_saelens(saet_ctx *c, const saet_sae *sae, saet_tensor sparsity, const char *folder) {
    /* Waiting brings to light any fault that the GPU has yet to report. */
    if (saet_wait(c) != SAET_OK || !saet_sae_check_whole(c, sae)) return;
    saet_scope scope = saet_scope_begin(c);
    saet_save_weights(c, sae, NULL, folder, "sae_weights.safetensors");
    save_sparsity(c, sparsity, folder);
    save_config(c, sae, folder); /* last, so that a new folder that has it is whole */
    saet_scope_end(c, scope);
}

void saet_sae_save(saet_ctx *c, const saet_sae *sae, const char *folder) {
    saet_save_saelens(c, sae, SAET_NONE, folder);
}

/* Reading the config. */

int64_t saet_saved_size(saet_ctx *c, const saved_model *saved, const char *key) {
    json_int_t size = json_integer_value(json_object_get(saved->config, key));
    if (size < 1)
        saet_fail(c, SAET_ERROR_INPUT, "%s needs a positive integer for \"%s\"", saved->config_path,
                  key);
    return size;
}

static const saet_arch *read_arch(saet_ctx *c, const saved_model *saved, const saet_arch *own) {
    const char *name = json_string_value(json_object_get(saved->config, "architecture"));
    if (!name) {
        saet_fail(c, SAET_ERROR_INPUT, "%s names no \"architecture\", so it is not SAELens's",
                  saved->config_path);
        return NULL;
    }
    if (own && own->name && strcmp(saved_name(own), name) != 0)
        saet_fail(c, SAET_ERROR_INPUT, "%s has the architecture \"%s\", not \"%s\"",
                  saved->config_path, name, saved_name(own));
    return own ? own : saet_arch_find(c, name);
}

static void read_settings(saet_ctx *c, const saved_model *saved, saet_sae *sae) {
    for (saet_setting *setting = sae->settings; setting->name; setting++) {
        const json_t *value = json_object_get(saved->config, setting->name);
        if (json_is_number(value))
            setting->value = json_number_value(value);
        else if (value || isnan(setting->value))
            saet_fail(c, SAET_ERROR_INPUT, "%s needs a number for \"%s\"", saved->config_path,
                      setting->name);
    }
}

void saet_saved_require(saet_ctx *c, const saved_model *saved, const char *key,
                        const json_t *wanted) {
    const json_t *value = json_object_get(saved->config, key);
    char *text = value && !json_equal(value, wanted) ? saet_json_dump(c, value) : NULL;
    if (text)
        saet_fail(c, SAET_ERROR_INPUT, "%s sets \"%s\" to %s, which is not supported",
                  saved->config_path, key, text);
    free(text);
}

static void refuse_other_values(saet_ctx *c, const saved_model *saved, const saet_arch *arch) {
    json_t *fixed = fixed_config(c, arch), *wanted;
    const char *key;
    json_object_foreach(fixed, key, wanted) {
        saet_saved_require(c, saved, key, wanted);
    }
    json_decref(fixed);
}

static void refuse_later_format(saet_ctx *c, const saved_model *saved) {
    const json_t *version = json_object_get(json_object_get(saved->config, "metadata"), FORMAT_KEY);
    if (json_number_value(version) > FORMAT_VERSION)
        saet_fail(c, SAET_ERROR_INPUT,
                  "%s has format %g, and saetape %s reads up to %d: upgrade it", saved->config_path,
                  json_number_value(version), saet_version(), FORMAT_VERSION);
}

saet_sae *saet_saved_model(saet_ctx *c, const saved_model *saved, const saet_arch *own) {
    if (!saved->config) return NULL;
    refuse_later_format(c, saved);
    const saet_arch *arch = read_arch(c, saved, own);
    saet_sae *sae = saet_sae_begin(c, arch, saet_saved_size(c, saved, "d_sae"));
    if (!sae) return NULL;
    for (int i = 0; i < sae->arch.streams; i++)
        sae->streams[i].width = saet_saved_size(c, saved, key_of_width(&sae->arch, i).text);
    read_settings(c, saved, sae);
    refuse_other_values(c, saved, &sae->arch);
    saet_sae_merge_metadata(c, sae, json_object_get(saved->config, "metadata"));
    return saet_sae_end(c, sae);
}
