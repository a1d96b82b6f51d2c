/* Files that do not say whether they hold an SAE or a transcoder. */
#include "cli/shell.h"
#include "sae/foreign_files.h"

#define OLD_SETTINGS "\"num_latents\": 2, \"k\": 1"
#define EVAL "train_sae eval --device $DEVICE --threads 1 --data x.npy "
#define TRAIN                                                                                      \
    "train_sae train --device $DEVICE --threads 1 --precision f32 --data x.npy --init model "      \
    "--lr 0 --steps 2 --batch 4 --out run "

static void save_old_sparsify(void) {
    save_sparsify("{\"d_in\": 2, " OLD_SETTINGS "}", false);
}

/* Saves the inputs (4, 1) and (2, 6), or these outputs for them, in turn for many rows. */
static void save_pairs(const char *name, const double pair[4]) {
    double values[400];
    for (int i = 0; i < COUNT_OF(values); i++) values[i] = pair[i % 4];
    save_rows(name, tensor_of(SAET_F32, SAET_SHAPE(200, 2), values, COUNT_OF(values)));
}

static void save_data(const double outputs[4]) {
    save_pairs("x.npy", (double[]){4, 1, 2, 6});
    save_pairs("y.npy", outputs);
}

/* Gemma Scope leaves its input alone, and early sparsify subtracted b_dec even in a transcoder. */
static const struct {
    void (*save)(void);
    const char *transcoder, *format;
    double outputs[4];
} files[] = {{save_gemma_scope, "jumprelu_transcoder", "saelens", {7, 0, 2, 28}},
             {save_old_sparsify, "topk_transcoder", "saelens", {5, 0, 2, 24}},
             {save_old_sparsify, "topk_transcoder", "sparsify", {5, 0, 2, 24}}};

static void assert_exact_transcoder(const char *folder) {
    shell_result eval = shell_ok(formatted(EVAL "--target y.npy --sae %s", folder));
    ck_assert_double_lt(number_after(eval.out, "fvu"), 1e-10);
}

DEVICE_LOOP_TEST(a_target_settles_it_even_after_an_export, COUNT_OF(files)) {
    files[_i].save();
    save_data(files[_i].outputs);
    assert_exact_transcoder("model");
    shell_fails(EVAL "--sae model", 2, "whether it is an SAE or a transcoder");
    shell_ok(formatted("train_sae export --sae model --format %s --out copy", files[_i].format));
    assert_exact_transcoder("copy");
    shell_fails(EVAL "--sae copy", 2, "whether it is an SAE or a transcoder");
}
END_TEST

DEVICE_LOOP_TEST(training_starts_from_the_transcoder_or_not_at_all, 2) {
    files[_i].save();
    save_data(files[_i].outputs);
    shell_fails(TRAIN, 2, "whether it is an SAE or a transcoder");
    shell_fails(TRAIN "--holdout 0", 2, "whether it is an SAE or a transcoder");
    shell_ok("test ! -e run/run.json && " TRAIN "--target y.npy");
    assert_exact_transcoder("run");
    shell_fails(EVAL "--sae run", 2, "needs --target");
}
END_TEST

DEVICE_LOOP_TEST(in_c_the_architecture_settles_it, 2) {
    files[_i].save();
    const saet_arch *arch =
        saet_sae_possible_transcoder(c, saet_sae_load(c, scratch_path("model"), NULL, dev));
    ck_assert_ptr_eq(arch, saet_arch_find(c, files[_i].transcoder));
    saet_sae *sae = saet_sae_load(c, scratch_path("model"), arch, dev);
    ck_assert_ptr_null(saet_sae_possible_transcoder(c, sae));
    saet_tensor rows[] = {VALUES(SAET_F32, SAET_SHAPE(2, 2), 4, 1, 2, 6), SAET_NONE};
    ASSERT_CLOSE(saet_sae_decode(c, sae, saet_sae_encode(c, sae, rows), rows, 1),
                 tensor_of(SAET_F32, SAET_SHAPE(2, 2), files[_i].outputs, 4), 1e-6);
}
END_TEST

DEVICE_TEST(one_that_scores_as_an_sae_is_taken_for_one) {
    save_old_sparsify();
    save_pairs("x.npy", (double[]){4, 0, 40, 0});
    ck_assert_double_lt(number_after(shell_ok(EVAL "--sae model").out, "fvu"), 0.01);
    shell_ok(TRAIN);
    shell_fails(EVAL "--sae run --target x.npy", 2, "takes no --target");
}
END_TEST

DEVICE_TEST(a_file_that_says_it_is_an_sae_is_not_doubted) {
    save_sparsify("{\"d_in\": 2, \"transcode\": false, " OLD_SETTINGS "}", false);
    save_data(files[1].outputs);
    ck_assert_double_gt(number_after(shell_ok(EVAL "--sae model").out, "fvu"), 1);
    shell_fails(EVAL "--sae model --target y.npy", 2, "takes no --target");
}
END_TEST

DEVICE_TEST(a_skip_gives_an_early_transcoder_away) {
    save_sparsify("{\"d_in\": 2, \"skip_connection\": true, " OLD_SETTINGS "}", true);
    save_data((double[]){9, 1, 4, 30});
    assert_exact_transcoder("model");
    shell_ok("train_sae export --sae model --format sparsify --out copy");
    assert_exact_transcoder("copy");
}
END_TEST

static const struct {
    const char *text, *name;
    bool doubted;
} run_configs[] = {
    {"{\"transcode\": true, \"sae\": {" OLD_SETTINGS "}}", "topk_transcoder", false},
    {"{\"transcode\": false, \"sae\": {" OLD_SETTINGS "}}", "topk", false},
    {"{\"transcode\": true, \"sae\": {\"k\": 2}}", "topk", true},
    {"not JSON", "topk", true},
};

LOOP_TEST(the_config_of_its_own_run_settles_it, COUNT_OF(run_configs)) {
    save_old_sparsify();
    save_text_file("config.json", run_configs[_i].text);
    saet_sae *sae = saet_sae_load(c, scratch_path("model"), NULL, dev);
    ASSERT_OK();
    ck_assert_str_eq(saet_sae_arch(c, sae)->name, run_configs[_i].name);
    ck_assert_int_eq(saet_sae_possible_transcoder(c, sae) != NULL, run_configs[_i].doubted);
}
END_TEST
