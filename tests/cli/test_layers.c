/* train_sae at several layers: suites, cross-layer transcoders and crosscoders. */
#include "cli/layered_runs.h"
#include "saetape/io.h"
#include "tape/fixtures.h"

#define SHORT "--steps 40 --batch 64 --buffer 1000 --reuse 2 --holdout 300 --dead-after 64 "
#define SHARDS "train_sae activations " HERE "--model lm --text text.jsonl --context 16 "

static double figure(const json_t *figures, int layer, const char *key) {
    return number_at(json_array_get(json_object_get(figures, "layers"), (size_t)layer), key);
}

static json_t *evaluation_of(const char *options) {
    shell_ok(formatted("train_sae eval " HERE "--json %s >figures.json", options));
    return read_json_file("figures.json");
}

DEVICE_LOOP_TEST(each_kind_resumes_to_the_same_bits_with_only_its_text, COUNT_OF(layered_runs)) {
    make_two_models_and_text();
    shell_result whole =
        shell_ok(formatted(TRAIN FROM_TEXT SHORT "%s --checkpoint-every 17 --keep 9 --out whole",
                           layered_runs[_i].options));
    ASSERT_CONTAINS(whole.out, "all layers");
    shell_ok("cp -r whole run; find run -name sae_weights.safetensors -delete; "
             "rm $(ls run/checkpoints/step-* | tail -n +2)");
    shell_result resumed = shell_ok(TRAIN "--text text.jsonl --out run --resume");
    ASSERT_CONTAINS(resumed.err, "resuming after step 17");
    assert_same_run(last_model_in("whole", _i), last_model_in("run", _i));
    ck_assert_str_eq(resumed.out, whole.out);
}

/* A start from the saved model with a rate of 0 must be that model, whatever is folded in and out.
 */
DEVICE_LOOP_TEST(each_kind_is_saved_evaluated_and_taken_up_again_unchanged,
                 COUNT_OF(layered_runs)) {
    make_two_models_and_text();
    shell_ok(
        formatted(TRAIN FROM_TEXT "--tokens 8K --reuse 2 %s --out run", layered_runs[_i].options));
    json_t *saved = evaluation_of("--sae run --text text.jsonl --tokens 2K");
    json_t *record = read_json_file(_i < 2 ? "run/suite.json" : "run/run.json");
    for (int layer = 0; layer < 2; layer++) {
        ck_assert_double_lt(figure(saved, layer, "fvu"), 0.8);
        ck_assert_double_eq_tol(figure(saved, layer, "fvu"),
                                figure(json_object_get(record, "held_out"), layer, "fvu"), 0.06);
    }
    bool is_transcoder = strstr(layered_runs[_i].options, "--target-hook");
    ck_assert_double_gt(is_transcoder ? number_at(saved, "top1") : figure(saved, 1, "top1"), 0.1);

    shell_ok(TRAIN "--text text.jsonl --init run --whiten 1 --lr 0 --steps 1 --out again");
    json_t *again = evaluation_of("--sae again --text text.jsonl --tokens 2K");
    ck_assert_double_eq_tol(number_at(again, "fvu"), number_at(saved, "fvu"), 1e-3);
    json_decref(again);
    json_decref(record);
    json_decref(saved);
}

static const char *const members[][2] = {
    {RESIDUALS, "--hook blocks.1.hook_resid_post"},
    {MLPS "--arch jumprelu", "--hook blocks.1.hook_resid_mid --target-hook blocks.1.hook_mlp_out "
                             "--arch jumprelu"},
};

DEVICE_LOOP_TEST(a_member_of_a_suite_has_the_bits_of_its_layer_alone, COUNT_OF(members)) {
    make_tiny_lm_and_text();
    shell_ok(formatted(TRAIN FROM_TEXT SHORT "--model lm %s --out suite", members[_i][0]));
    shell_ok(formatted(TRAIN FROM_TEXT SHORT "--model lm %s --out alone", members[_i][1]));
    shell_ok("mv suite/blocks.1.* member");
    assert_same_run("member", "alone");
    json_t *member = read_json_file("member/run.json"), *alone = read_json_file("alone/run.json");
    const json_t *in_suite = json_object_get(member, "held_out"),
                 *by_itself = json_object_get(alone, "held_out");
    ck_assert_double_eq(number_at(in_suite, "fvu"), number_at(by_itself, "fvu"));
    ck_assert_double_eq_tol(number_at(in_suite, "kl"), number_at(by_itself, "kl"), 1e-2);
    json_decref(alone);
    json_decref(member);
}

/* Every 50th row is an outlier in layer 0, and every 70th in layer 1. */
static void save_rows_with_outliers(void) {
    saet_named_tensor layers[] = {{"blocks.0.x", planted_rows(2100, 16, 1)},
                                  {"blocks.1.x", planted_rows(2100, 16, 2)}};
    for (int i = 0; i < 2; i++)
        for (int row = 3; row < 2100; row += 50 + 20 * i)
            saet_fill(c, saet_slice(c, layers[i].tensor, 0, row, row + 1), 500);
    saet_save_safetensors(c, scratch_path("rows.safetensors"), layers, 2, NULL);
}

DEVICE_LOOP_TEST(one_layers_outliers_do_not_change_another_layers_bits, 2) {
    save_rows_with_outliers();
    const char *train = _i ? TRAIN "--data - <rows.safetensors --latents 32 --k 3 --batch 50 "
                                   "--buffer 600 --tokens 2000 "
                           : TRAIN "--data rows.safetensors --latents 32 --k 3 --batch 50 "
                                   "--buffer 600 ";
    shell_ok(formatted("%s --hook 'blocks.0-1.x' --out suite", train));
    shell_ok(formatted("%s --hook blocks.0.x --out first", train));
    shell_ok(formatted("%s --hook blocks.1.x --out second", train));
    assert_same_run("suite/blocks.0.x", "first");
    assert_same_run("suite/blocks.1.x", "second");
}

DEVICE_TEST(shards_of_many_hooks_train_evaluate_and_encode_each_kind) {
    make_tiny_lm_and_text();
    shell_ok(SHARDS MLPS "--tokens 3000 --out shards");
#define FROM_SHARDS TRAIN "--data shards --latents 32 --k 3 --epochs 3 " MLPS
    shell_ok(FROM_SHARDS "--cross-layer --out cross");
    ASSERT_CONTAINS(shell_ok(FROM_SHARDS "--out each").err, "circuit-tracer cannot load TopK");
    for (const char *const *run = (const char *[]){"cross", "each", NULL}; *run; run++) {
        char options[64];
        snprintf(options, sizeof options, "--sae %s --data shards", *run);
        json_t *on_shards = evaluation_of(options);
        snprintf(options, sizeof options, "--sae %s --text text.jsonl --tokens 3000", *run);
        json_t *on_text = evaluation_of(options);
        ck_assert_double_eq_tol(figure(on_shards, 2, "fvu"), figure(on_text, 2, "fvu"), 1e-2);
        json_decref(on_text);
        json_decref(on_shards);
        ASSERT_CONTAINS(
            shell_ok(formatted("train_sae encode " HERE "--sae %s --data shards --out %s.npz", *run,
                               *run))
                .err,
            "3000 rows of 96 latents");
    }

    /* A member finds its own tensors, and its codes are its columns of the suite's. */
    shell_ok("train_sae encode " HERE "--sae each/blocks.1.* --data shards --out one.npz");
    saet_file *all = saet_file_open(c, scratch_path("each.npz")),
              *one = saet_file_open(c, scratch_path("one.npz"));
    const double *ids = values_of(saet_file_load(c, all, "indices", dev)),
                 *values = values_of(saet_file_load(c, all, "data", dev)),
                 *own_ids = values_of(saet_file_load(c, one, "indices", dev)),
                 *own_values = values_of(saet_file_load(c, one, "data", dev));
    int64_t matched = 0;
    for (int64_t i = 0; i < saet_file_shape(c, all, "indices").dims[0]; i++)
        if (ids[i] >= 32 && ids[i] < 64) {
            ck_assert(ids[i] - 32 == own_ids[matched] && values[i] == own_values[matched]);
            matched++;
        }
    ck_assert_int_eq(matched, saet_file_shape(c, one, "indices").dims[0]);
}

TEST(a_crosscoder_reads_two_models_from_two_sets_of_shards) {
    make_two_models_and_text();
    shell_ok("for m in lm tuned; do train_sae activations " HERE "--model $m --text text.jsonl "
             "--context 16 --hook blocks.1.hook_resid_post --tokens 2000 --out of_$m; done");
    shell_ok(TRAIN "--data of_lm --target of_tuned --crosscoder --latents 32 --k 3 --out run");
    json_t *on_shards = evaluation_of("--sae run --data of_lm --target of_tuned"),
           *on_text = evaluation_of("--sae run --text text.jsonl --tokens 2000");
    ck_assert_double_eq_tol(figure(on_shards, 1, "fvu"), figure(on_text, 1, "fvu"), 1e-2);
    json_decref(on_text);
    json_decref(on_shards);
    shell_ok("train_sae encode --sae run --data of_lm --target of_tuned --out codes.npz");
    shell_fails("train_sae eval --sae run --data of_lm", 2, "a crosscoder needs several");
}
END_TEST

TEST(a_sweep_of_suites_has_a_suite_in_each_folder_and_overwrite_clears_them) {
    make_tiny_lm_and_text();
#define SWEEP TRAIN "--text text.jsonl --context 16 --latents 32 --model lm " SHORT "--out run "
    shell_result run = shell_ok(SWEEP RESIDUALS "--k 2,4");
    ASSERT_CONTAINS(run.out, "k4/blocks.2.hook_resid_post");
    json_t *figures = evaluation_of("--sae run/k2 --text text.jsonl --tokens 500");
    ck_assert_double_le(figure(figures, 2, "l0"), 2);
    json_decref(figures);
    ck_assert_str_eq(shell_ok(TRAIN "--text text.jsonl --out run --resume").out, run.out);
    shell_fails(TRAIN "--text text.jsonl --steps 2 --init run/k2 --crosscoder --out other", 2,
                "is a suite of 3 models, and not one crosscoder");

    shell_fails("rm -r run/checkpoints; " SWEEP RESIDUALS, 2, "already holds a run");
    shell_ok(SWEEP "--hook blocks.0.hook_resid_post --overwrite; ! ls run/k2 run/suite.json");
}
END_TEST

TEST(inspect_shows_each_layer_and_steers_by_a_blocks_latent) {
    make_tiny_lm_and_text();
    shell_ok(TRAIN FROM_TEXT SHORT "--model lm " MLPS "--cross-layer --out run");
#define INSPECT "train_sae inspect " HERE "--sae run --prompt 'a b c' --generate 6 "
    shell_ok(INSPECT "--set 1:5=300 --json >found.json");
    json_t *found = read_json_file("found.json");
    ck_assert_uint_eq(json_array_size(json_object_get(found, "layers")), 3);
    ck_assert(
        !json_equal(json_object_get(found, "steered"), json_object_get(found, "continuation")));
    json_decref(found);
    ASSERT_CONTAINS(shell_ok(INSPECT).out, "\nblocks.2.hook_resid_mid\n");
    shell_fails(INSPECT "--set 5=3", 2, "needs each latent's block");
    shell_fails(INSPECT "--set 7:5=3", 2, "block 7, which 0 dictionaries read");
    shell_fails(INSPECT "--set 1:32=3", 2, "no latent 32 among 32");
}
END_TEST

TEST(what_cannot_be_trained_is_refused_by_cause_and_leaves_no_folder) {
    static const char *const refusals[][2] = {
        {"--model lm --hook 'blocks.*.hook_nothing'", "has no hook blocks.0.hook_nothing"},
        {"--model lm --hook blocks.2-1.hook_resid_post", "matches no hook"},
        {"--model lm --hook blocks.1-3.hook_resid_post", "has no hook blocks.3."},
        {"--model lm " RESIDUALS "blocks.1.hook_resid_post", "twice"},
        {"--model lm " RESIDUALS "--target-hook blocks.2.hook_mlp_out", "3 hooks, but --target"},
        {"--model lm " RESIDUALS "--cross-layer", "needs --hook and --target-hook"},
        {"--model lm " MLPS "--cross-layer --skip", "has no --skip"},
        {"--model lm " MLPS "--cross-layer --arch relu", "goes with --arch topk"},
        {"--model lm " MLPS "--crosscoder", "takes no --target-hook"},
        {"--model lm --hook blocks.1.mlp.hook_in blocks.0.mlp.hook_in --target-hook "
         "blocks.1.hook_mlp_out blocks.0.hook_mlp_out --cross-layer",
         "in the model's order"},
        {"--model lm --hook blocks.1.hook_resid_post --crosscoder", "needs several hooks"},
        {"--model lm tuned " RESIDUALS, "several models go with --crosscoder"},
        {"--model lm tuned --crosscoder " RESIDUALS, "have different tokenizers"},
    };
    make_two_models_and_text();
    shell_ok("sed -i 's/\"added_tokens\": *\\[/&{\"id\": 600, \"content\": \"<new>\"},/' "
             "tuned/tokenizer.json");
    for (int i = 0; i < COUNT_OF(refusals); i++)
        shell_fails(formatted(TRAIN "--text text.jsonl --steps 2 --out run %s", refusals[i][0]), 2,
                    refusals[i][1]);
    save_rows_with_outliers();
    shell_fails(TRAIN "--data rows.safetensors --hook 'blocks.*.y' --out run", 2,
                "matches no hook in rows.safetensors");
    shell_fails(TRAIN "--data rows.safetensors --hook blocks.1.x blocks.0.x --cross-layer "
                      "--target-hook blocks.0.y blocks.1.y --out run",
                2, "in the model's order");
    shell_fails(TRAIN "--data - --hook 'blocks.*.x' --steps 2 --out run", 2, "a range such as");
    shell_ok("test ! -e run");
}
END_TEST

TEST(a_run_that_cannot_fit_says_what_would) {
    make_tiny_lm_and_text();
    shell_result run = shell_fails(TRAIN "--text text.jsonl --steps 2 --out run --model lm " MLPS
                                         "--cross-layer --precision f32 --latents 500M",
                                   1, "the run needs");
    /* 500M latents have 9 rows of 16 each, and training and saving take 10 bytes a weight. */
    ck_assert_double_eq_tol(number_after(run.err, "needs"), 500e6 * 9 * 16 * 10 / (1 << 30), 1);
    ck_assert_double_lt(number_after(run.err, "--latents") * 9 * 16 * 10,
                        number_after(run.err, "GiB, and") * (1 << 30));
    ASSERT_CONTAINS(run.err, "ranks");
    shell_ok("test ! -e run");
}
END_TEST

/* The weights alone would take under 3 GiB. */
TEST(dense_codes_count_towards_what_a_run_needs) {
    save_rows("a.npy", planted_rows(65536, 4, 1));
    shell_result run = shell_fails(
        TRAIN "--data a.npy --holdout 0 --batch 65536 --out run --arch relu --latents 40M", 1,
        "the run needs");
    ck_assert_double_eq_tol(number_after(run.err, "needs"), 5 * 4 * 65536 * 40e6 / (1 << 30), 3);
    shell_ok("test ! -e run");
}
END_TEST
