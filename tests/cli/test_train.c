/* train_sae train and eval, from end to end. */
#include "cli/shell.h"

#include "saetape/ops.h"

#include <fcntl.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define TRAIN "train_sae train --device $DEVICE --threads 1 --latents 64 --k 3 --batch 64 "
#define EVAL "train_sae eval --device $DEVICE --threads 1 "

enum { WIDTH = 16, SHARD_ROWS = 1000 };

/* Three shards in two formats, of norm about 100. */
static void make_shards(void) {
    shell_ok("mkdir shards");
    save_shard("shards/0.safetensors", saet_scale(c, planted_rows(SHARD_ROWS, WIDTH, 1), 14), "h1");
    save_rows("shards/1.npy", saet_scale(c, planted_rows(SHARD_ROWS, WIDTH, 2), 14));
    save_rows("shards/2.npy", saet_scale(c, planted_rows(SHARD_ROWS, WIDTH, 3), 14));
}

static double last_metric(const char *label) {
    return number_after(shell_ok("tail -n 1 run/metrics.jsonl").out, label);
}

DEVICE_TEST(a_run_fills_its_folder_and_eval_agrees_with_it) {
    make_shards();
    shell_result run = shell_ok(TRAIN "--data shards --out run --epochs 12");
    ck_assert_str_eq(
        shell_ok("LC_ALL=C ls -A run").out,
        "cfg.json\ncheckpoints\nmetrics.jsonl\nreport.html\nrun.json\nsae_weights.safetensors\n"
        "sparsity.safetensors\n");
    ck_assert_double_eq(number_after(run.out, "rows"), 150);
    ck_assert_double_eq(last_metric("\"tokens\":"), 12 * 2850);
    ck_assert_double_eq(last_metric("\"step\":"), ceil(12 * 2850 / 64.0));
    const char *labels[] = {"\"loss\":", "\"fvu\":", "\"l0\":", "\"lr\":", "per_second\":"};
    for (int i = 0; i < COUNT_OF(labels); i++) ck_assert_double_gt(last_metric(labels[i]), 0);
    ck_assert_double_lt(last_metric("\"dead_fraction\":"), 0.5);

    save_rows("unseen.npy", saet_scale(c, planted_rows(SHARD_ROWS, WIDTH, 4), 14));
    shell_ok(EVAL "--sae run --data unseen.npy --json >eval.json");
    json_t *result = read_json_file("eval.json");
    ck_assert_uint_eq(json_object_size(result), 9);
    ck_assert_double_eq(number_at(result, "rows"), SHARD_ROWS);
    ck_assert_double_lt(number_at(result, "fvu"), 0.2);
    ck_assert_double_eq_tol(number_at(result, "fvu"), number_after(run.out, "fvu"), 0.03);
    ck_assert_double_eq_tol(number_at(result, "l0"), 3, 0.1);
    json_decref(result);
}
END_TEST

TEST(run_json_has_the_settings_as_they_were_worked_out) {
    make_shards();
    shell_ok(TRAIN "--data shards --out a/b --tokens 1.28K --lr=0.005 --no-shuffle");
    json_t *run = read_json_file("a/b/run.json");
    ck_assert_str_eq(json_string_value(json_object_get(run, "version")), saet_version());
    ck_assert_str_ne(json_string_value(json_object_get(run, "precision")), "auto");
    ck_assert(json_is_true(json_object_get(run, "no_shuffle")));
    ck_assert_double_eq(number_at(run, "steps"), 20);
    ck_assert_double_eq(number_at(run, "lr"), 0.005);
    ck_assert_double_eq(number_at(run, "dead_after"), 128);
    ck_assert_double_eq(number_at(json_object_get(run, "held_out"), "rows"), 150);
    json_decref(run);

    ASSERT_CONTAINS(shell_ok("cat a/b/cfg.json").out, "\"model_name\": \"tiny\"");
    shell_ok(TRAIN "--data shards/1.npy --out named --steps 1 --hook-name h9");
    ASSERT_CONTAINS(shell_ok(EVAL "--sae named --data shards").err,
                    "warning: the model was trained on h9, but the data is from h1");
}
END_TEST

static const char *const changes[] = {
    "--seed 1",    "--lr 0.001",       "--warmup 9",      "--decay 0",    "--adam-eps 1e-3",
    "--clip 0.01", "--aux-weight 0",   "--dead-after 1M", "--no-shuffle", "--buffer 256",
    "--holdout 0", "--normalize none", "--precision bf16"};

LOOP_TEST(the_same_command_gives_the_same_bits_and_each_option_changes_them, COUNT_OF(changes)) {
#define SHORT_RUN TRAIN "--data shards --steps 20 --precision f32 --dead-after 64 "
    make_shards();
    shell_ok(SHORT_RUN "--out a");
    shell_ok(with_option(SHORT_RUN "--out b", changes[_i]));
    ck_assert_int_eq(shell("cmp a/sae_weights.safetensors b/sae_weights.safetensors").status, 1);
    if (_i == 0) shell_ok(SHORT_RUN "--out c && cmp a/sae_w* c/sae_w*");
}
END_TEST

TEST(a_run_is_overwritten_only_when_asked_and_only_by_a_valid_one) {
    make_shards();
    shell_ok("mkdir run && echo notes >run/notes.txt && " TRAIN "--data shards --out run");
    shell_ok("cp -r run before");
    shell_fails(TRAIN "--data shards --out run --seed 1", 2, "run already holds a run");
    shell_fails("train_sae demo --out run", 2, "--overwrite");
    shell_fails(with_option(TRAIN "--data shards --out run --overwrite", "--k 65"), 2, "k is 65");
    shell_ok("diff -r run before");

    shell_ok(TRAIN "--data shards --out run --overwrite --steps 3");
    ck_assert_int_eq(count_lines(shell_ok("cat run/metrics.jsonl").out), 3);
    ck_assert_str_eq(shell_ok("cat run/notes.txt").out, "notes\n");
}
END_TEST

#define PIPE "cat shards/1.npy shards/2.npy | "

DEVICE_TEST(a_pipe_trains_and_evaluates) {
    make_shards();
    shell_result run = shell_ok(PIPE TRAIN "--data - --out run --steps 25");
    ck_assert_double_eq(last_metric("\"tokens\":"), 1600);
    ck_assert_double_eq(number_after(run.out, "rows"), 80);
    shell_result piped = shell_ok(PIPE EVAL "--sae run --data - --batch 300");
    shell_result filed = shell_ok(EVAL "--sae run --data shards/1.npy shards/2.npy");
    ck_assert_double_eq(number_after(piped.out, "rows"), 2 * SHARD_ROWS);
    ck_assert_double_eq_tol(number_after(piped.out, "fvu"), number_after(filed.out, "fvu"), 1e-5);
}
END_TEST

TEST(a_pipe_that_ends_early_still_leaves_its_model) {
    make_shards();
    ASSERT_CONTAINS(shell_ok(PIPE TRAIN "--data - --out run --tokens 2050").err,
                    "warning: the pipe ended after 1898 of 1948");
    shell_fails(PIPE TRAIN "--data - --out cut --tokens 1M --holdout 0", 1, "after only 2000 rows");
    shell_ok(EVAL "--sae cut --data shards");
}
END_TEST

#define CUT_PIPE "(for i in $(seq 60); do cat shards/1.npy; done; head -c 3000 shards/1.npy) | "

TEST(a_pipe_cut_inside_an_array_still_leaves_its_models) {
    make_shards();
    shell_fails(CUT_PIPE TRAIN "--data - --out cut --tokens 1M --holdout 0 --buffer 1024", 1,
                "was cut");
    shell_ok(EVAL "--sae cut --data shards");
    shell_fails(CUT_PIPE TRAIN
                "--data - --out both --tokens 1M --holdout 0 --buffer 1024 --lr 1e-3,2e-3",
                1, "was cut");
    shell_ok("test $(ls both/*/sae_weights.safetensors | wc -l) = 2");
}
END_TEST

TEST(raw_files_and_named_tensors_are_read) {
    make_shards();
    shell_ok("tail -c 64000 shards/1.npy >rows.bin");
    shell_ok(TRAIN "--data rows.bin --dtype f32 --width 16 --out raw");
    shell_ok(TRAIN "--data shards/1.npy --out npy && cmp raw/sae_w* npy/sae_w*");
    shell_fails(TRAIN "--data shards/0.safetensors --key absent --out run", 2, "absent");
    save_rows("narrow.npy", planted_rows(10, 4, 1));
    shell_fails(EVAL "--sae raw --data narrow.npy", 2, "width 16, but the data has width 4");
}
END_TEST

TEST(a_nan_in_the_third_shard_is_located_and_no_model_is_saved) {
    make_shards();
    saet_tensor rows = planted_rows(SHARD_ROWS, WIDTH, 3);
    saet_fill(c, saet_slice(c, saet_slice(c, rows, 0, 777, 778), 1, 5, 6), NAN);
    save_rows("shards/2.npy", rows);
    ASSERT_CONTAINS(shell_fails(TRAIN "--data shards --out run", 2, "shards/2.npy").err, "777");
    ck_assert_int_ne(access(scratch_path("run/sae_weights.safetensors"), F_OK), 0);
}
END_TEST

TEST(an_outlier_is_located_and_can_be_dropped) {
    saet_tensor rows = saet_normalize_rows(c, planted_rows(SHARD_ROWS, WIDTH, 1));
    saet_tensor outlier = saet_slice(c, rows, 0, 421, 422);
    saet_assign(c, outlier, saet_scale(c, outlier, 1000));
    save_rows("rows.npy", rows);
    shell_result kept = shell_ok(TRAIN "--data rows.npy --out kept --holdout 0");
    ASSERT_CONTAINS(kept.err, "warning: ");
    ASSERT_CONTAINS(kept.err, "rows.npy");
    ASSERT_CONTAINS(kept.err, "421");

    /* With no learning, b_dec stays at the mean that was estimated. */
    shell_ok(TRAIN "--data rows.npy --out run --holdout 0 --drop-outliers 10 --lr 0");
    ck_assert_double_eq(last_metric("\"tokens\":"), SHARD_ROWS - 1);
    saet_fill(c, outlier, 0);
    saet_tensor mean_of_others = saet_scale(c, saet_sum(c, rows, 0), 1.0 / (SHARD_ROWS - 1));
    saet_sae *sae = saet_sae_load(c, scratch_path("run"), NULL, dev);
    ASSERT_CLOSE(saet_sae_tensor(c, sae, "b_dec"), mean_of_others, 1e-5);
}
END_TEST

DEVICE_TEST(a_run_that_diverges_fails_and_saves_no_model) {
    make_shards();
    shell_fails(TRAIN "--data shards --out run --lr 1e30", 1, "finite");
    ck_assert_int_ne(access(scratch_path("run/sae_weights.safetensors"), F_OK), 0);
}
END_TEST

TEST(a_save_that_fails_is_reported_and_leaves_no_part_of_a_file) {
    make_shards();
    shell_fails("ulimit -f 8; " TRAIN "--data shards --out run --steps 2 --checkpoint-every 0", 1,
                "sae_weights.safetensors");
    ck_assert_str_eq(shell_ok("LC_ALL=C ls -A run").out,
                     "metrics.jsonl\nreport_notes.json\nrun.json\n");
}
END_TEST

TEST(progress_is_plain_lines_in_a_log) {
    make_shards();
    shell_result run = shell_ok(TRAIN "--data shards --out run --steps 500");
    ck_assert_ptr_null(strpbrk(run.err, "\r\033"));
    const char *parts[] = {"on cpu", "/500  ", " rows/s  fvu 0.", "  dead ", " left\n"};
    for (int i = 0; i < COUNT_OF(parts); i++) ASSERT_CONTAINS(run.err, parts[i]);
    ck_assert_int_lt(count_lines(run.err), 20);
}
END_TEST

TEST(progress_is_a_bar_on_a_terminal) {
    make_shards();
    int terminal = posix_openpt(O_RDWR | O_NOCTTY);
    ck_assert(terminal >= 0 && grantpt(terminal) == 0 && unlockpt(terminal) == 0);
    char command[256], shown[4096] = "";
    (void)snprintf(command, sizeof command,
                   "TERM=xterm " TRAIN "--data shards --out run --steps 4 2>%s", ptsname(terminal));
    shell_ok(command);
    for (size_t used = 0; used < sizeof shown - 1;) {
        ssize_t count = read(terminal, shown + used, sizeof shown - 1 - used);
        if (count <= 0) break;
        used += (size_t)count;
    }
    close(terminal);
    ASSERT_CONTAINS(shown, "\r\033[K 25% [####............] ");
}
END_TEST
