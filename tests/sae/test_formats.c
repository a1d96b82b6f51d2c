/* Other tools' models, on cases small enough to work by hand. tests/interop runs the tools. */
#include "sae/foreign_files.h"

#include "saetape/ops.h"

#include <stdio.h>

static saet_sae *load_model(void) {
    return saet_sae_load(c, scratch_path("model"), NULL, dev);
}

/* The codes of x = (4, 1), and then its reconstruction. */
static saet_tensor outputs(const saet_sae *sae) {
    saet_tensor x = VALUES(SAET_F32, SAET_SHAPE(1, 2), 4, 1);
    saet_codes codes = saet_sae_encode(c, sae, &x);
    saet_tensor both[] = {saet_codes_to_dense(c, codes), saet_sae_decode(c, sae, codes, &x, 0)};
    return saet_concat(c, both, 2, 1);
}

DEVICE_TEST(saelens_keys_that_change_the_result_are_honoured) {
    save_saelens("{" TOPK_OF_2 "}", false);
    ASSERT_VALUES(outputs(load_model()), 1e-6, 3, 0, 5, 0);
    save_saelens("{" TOPK_OF_2 ", \"apply_b_dec_to_input\": false}", false);
    ASSERT_VALUES(outputs(load_model()), 1e-6, 5, 0, 7, 0);
    save_saelens("{" TOPK_OF_2 ", \"rescale_acts_by_decoder_norm\": true}", false);
    ASSERT_VALUES(outputs(load_model()), 1e-6, 0, 8, 2, 8);
    save_saelens("{" TOPK_OF_2 ", \"rescale_acts_by_decoder_norm\": true, "
                 "\"apply_b_dec_to_input\": false}",
                 false);
    ASSERT_VALUES(outputs(load_model()), 1e-6, 0, 12, 2, 12);
}
END_TEST

TEST(a_model_names_its_format_and_a_later_one_is_refused) {
    save_saelens("{" TOPK_OF_2 "}", false);
    saet_sae_save(c, load_model(), scratch_path("model"));
    json_t *config = read_json_file("model/cfg.json"),
           *metadata = json_object_get(config, "metadata");
    ck_assert_double_eq(number_at(metadata, "saetape_format"), 1);
    saet_json_set(c, metadata, "saetape_format", json_integer(2));
    saet_json_write(c, scratch_path("model/cfg.json"), config);
    json_decref(config);
    ck_assert_ptr_null(load_model());
    ASSERT_ERROR(SAET_ERROR_INPUT, "has format 2");
}
END_TEST

DEVICE_TEST(an_old_saelens_config_is_read_and_saved_as_a_new_one) {
    save_saelens("{\"d_in\": 2, \"d_sae\": 2, \"activation_fn_str\": \"topk\", "
                 "\"activation_fn_kwargs\": {\"k\": 1}, \"normalize_activations\": false, "
                 "\"hook_point\": \"h3\", \"sae_lens_version\": \"3.2.0\"}",
                 true);
    saet_sae_save(c, load_model(), scratch_path("model"));
    ASSERT_VALUES(outputs(load_model()), 1e-6, 3, 0, 5, 0);
    json_t *config = read_json_file("model/cfg.json");
    const json_t *hook = json_object_get(json_object_get(config, "metadata"), "hook_name");
    ck_assert_str_eq(json_string_value(hook), "h3");
    json_decref(config);

    save_saelens("{\"d_in\": 2, \"d_sae\": 2, \"activation_fn\": \"tanh-relu\"}", false);
    ck_assert_ptr_null(load_model());
    ASSERT_ERROR(SAET_ERROR_INPUT, "\"activation_fn\" to \"tanh-relu\"");
}
END_TEST

DEVICE_TEST(a_sparsify_model_is_read_and_written) {
    save_sparsify("{\"d_in\": 2, \"num_latents\": 0, \"expansion_factor\": 1, \"k\": 1}", false);
    saet_sae *sae = load_model();
    ASSERT_VALUES(outputs(sae), 1e-6, 3, 0, 5, 0);
    saet_sae_save_sparsify(c, sae, scratch_path("copy"));
    assert_same_model(saet_sae_load(c, scratch_path("copy"), NULL, dev), sae);
    json_t *config = read_json_file("copy/cfg.json");
    ck_assert(json_is_false(json_object_get(config, "normalize_decoder")));
    json_decref(config);
}
END_TEST

static const char *const bad_sparsify_keys[][2] = {{"activation", "\"groupmax\""},
                                                   {"signed", "true"},
                                                   {"skip_connection", "true"},
                                                   {"transcode", "1"},
                                                   {"k", "0"}};

LOOP_TEST(a_sparsify_config_that_cannot_be_honoured_is_refused_by_name,
          COUNT_OF(bad_sparsify_keys)) {
    char key[32], config[128];
    (void)snprintf(key, sizeof key, "\"%s\"", bad_sparsify_keys[_i][0]);
    (void)snprintf(config, sizeof config,
                   "{\"d_in\": 2, \"num_latents\": 2, \"transcode\": false, %s: %s}", key,
                   bad_sparsify_keys[_i][1]);
    save_sparsify(config, false);
    ck_assert_ptr_null(load_model());
    ASSERT_ERROR(SAET_ERROR_INPUT, key);
}
END_TEST

/* Trains on from the saved model, on rows whose scale is far from 1, and saves the result there. */
static void train_saved_model(double lr) {
    saet_tensor rows = saet_scale(c, planted_rows(64, 2, 1), 30);
    saet_loader *loader = loader_over(save_rows("rows.npy", rows), 16, 0);
    saet_sae *sae = saet_sae_new(c, SAET_SAE(.init = scratch_path("model"), .loader = loader));
    saet_trainer_options options = default_training(sae, 4, 16);
    options.lr = lr;
    saet_trainer *trainer = saet_trainer_new(c, sae, &options);
    for (int step = 0; step < 4; step++)
        saet_trainer_step(c, trainer, (saet_tensor[]){saet_loader_next(c, loader)});
    saet_sae_save(c, sae, scratch_path("model"));
}

DEVICE_TEST(training_a_saved_model_at_a_rate_of_0_changes_nothing) {
    save_saelens("{" TOPK_OF_2 ", \"apply_b_dec_to_input\": false}", false);
    train_saved_model(0);
    ASSERT_VALUES(outputs(load_model()), 1e-6, 5, 0, 7, 0);
    ASSERT_VALUES(saet_sae_tensor(c, load_model(), "W_dec"), 0, 1, 0, 0, 4);
}
END_TEST

DEVICE_TEST(a_saved_unit_decoder_stays_unit_in_training) {
    saet_sae_save(c, topk_from_rows(planted_rows(8, 2, 1), 3, 1), scratch_path("model"));
    train_saved_model(0.1);
    ASSERT_VALUES(saet_row_norms(c, saet_sae_tensor(c, load_model(), "W_dec")), 1e-6, 1, 1, 1);
}
END_TEST

TEST(a_saved_model_keeps_its_sizes) {
    save_saelens("{" TOPK_OF_2 "}", false);
    saet_tensor rows = planted_rows(8, 2, 1), wide = planted_rows(8, 4, 1);
    saet_sae_new(c, SAET_SAE(.init = scratch_path("model"), .rows = &wide));
    ASSERT_ERROR(SAET_ERROR_SHAPE, "rows of width 2, but the data has width 4");
    saet_sae_new(c, SAET_SAE(.init = scratch_path("model"), .rows = &rows, .latents = 3));
    ASSERT_ERROR(SAET_ERROR_ARGUMENT, "has 2 latents, not 3");
}
END_TEST
