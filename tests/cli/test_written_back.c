/* What a model's files hold beyond what we use, after an export and after more training. */
#include "cli/shell.h"
#include "sae/foreign_files.h"

#define EXPORT "train_sae export "
#define TRAIN "train_sae train --device cpu --threads 1 --data x.npy --steps 2 --batch 4 "
#define SIZES "\"architecture\": \"topk\", \"d_in\": 2, \"d_sae\": 2, \"k\": 1, "
#define ON_HOOK_Z                                                                                  \
    "{" SIZES "\"reshape_activations\": \"hook_z\", \"lr\": [0.5], \"metadata\": {"                \
    "\"sae_lens_version\": \"6.1.0\", \"hook_name\": \"a.hook_z\", \"neuronpedia_id\": \"n\"}}"

/* Asserts the JSON text of a key of a folder's cfg.json, or of its metadata. NULL: no such key. */
static void assert_key(const char *folder, bool in_metadata, const char *key, const char *text) {
    json_t *config = read_json_file(formatted("%s/cfg.json", folder));
    const json_t *value =
        json_object_get(in_metadata ? json_object_get(config, "metadata") : config, key);
    json_t *expected = text ? json_loads(text, JSON_DECODE_ANY, NULL) : NULL;
    ck_assert_msg(text ? json_equal(value, expected) : !value, "%s has the wrong %s", folder, key);
    json_decref(expected);
    json_decref(config);
}

TEST(saelens_gets_back_its_keys_and_rates_even_by_way_of_sparsify) {
    save_saelens(ON_HOOK_Z, false);
    save_text_file("model/sparsity.safetensors", "any bytes");
    shell_ok(EXPORT "--sae model --format saelens --out copy && "
                    "cmp model/sparsity.safetensors copy/sparsity.safetensors");
    assert_key("copy", false, "reshape_activations", "\"hook_z\"");
    assert_key("copy", false, "lr", "[0.5]");
    assert_key("copy", false, "aux_weight", NULL);
    shell_ok(EXPORT "--sae model --format sparsify --out theirs && " EXPORT
                    "--sae theirs --format saelens --out back && cmp copy/cfg.json back/cfg.json");
    assert_key("theirs", false, "lr", NULL);
}
END_TEST

TEST(keys_that_went_into_the_weights_are_not_written_back) {
    save_saelens("{" TOPK_OF_2 ", \"apply_b_dec_to_input\": false, \"dtype\": \"bfloat16\", "
                 "\"rescale_acts_by_decoder_norm\": true}",
                 false);
    shell_ok(EXPORT "--sae model --format saelens --out copy");
    assert_key("copy", false, "apply_b_dec_to_input", "true");
    assert_key("copy", false, "rescale_acts_by_decoder_norm", "false");
    assert_key("copy", false, "dtype", "\"float32\"");
}
END_TEST

TEST(an_old_config_keeps_all_but_its_version) {
    save_saelens("{\"d_in\": 2, \"d_sae\": 2, \"hook_point\": \"a.hook_z\", \"lr\": 0.5, "
                 "\"neuronpedia_id\": \"n\", \"sae_lens_version\": \"3.2.0\"}",
                 false);
    shell_ok(EXPORT "--sae model --format saelens --out copy");
    assert_key("copy", false, "reshape_activations", "\"hook_z\"");
    assert_key("copy", false, "lr", "0.5");
    assert_key("copy", true, "neuronpedia_id", "\"n\"");
    assert_key("copy", false, "sae_lens_version", NULL);
}
END_TEST

TEST(sparsify_gets_back_its_keys) {
    save_sparsify("{\"d_in\": 2, \"num_latents\": 2, \"k\": 1, \"transcode\": true, "
                  "\"multi_topk\": true, \"normalize_decoder\": true}",
                  false);
    shell_ok(EXPORT "--sae model --format sparsify --out copy");
    assert_key("copy", false, "multi_topk", "true");
    assert_key("copy", false, "normalize_decoder", "true");
}
END_TEST

TEST(training_keeps_only_what_is_still_true) {
    save_saelens(ON_HOOK_Z, false);
    save_rows("x.npy", planted_rows(100, 2, 1));
    shell_ok(TRAIN "--init model --out same && " TRAIN "--init model --hook-name b --out other");
    assert_key("same", false, "reshape_activations", "\"hook_z\"");
    assert_key("same", false, "lr", NULL);
    assert_key("same", true, "neuronpedia_id", NULL);
    assert_key("other", false, "reshape_activations", NULL);
    shell_ok(TRAIN "--k 1 --hook-name a.hook_z --out new");
    assert_key("new", false, "reshape_activations", "\"hook_z\"");
}
END_TEST
