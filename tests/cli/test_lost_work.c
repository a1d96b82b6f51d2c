/* Commands that would destroy their input, mix two runs, or leave a refused run behind. */
#include "cli/resumed_runs.h"
#include "machine/stand_in/disk.h"

#define TRAIN SMALL_RUN "--steps 2 "
#define ENCODE "train_sae encode --sae sae --overwrite "
#define EXPORT "train_sae export --format saelens --overwrite "
#define EVERYTHING "find . ! -name '.std*' | sort | xargs cksum 2>&1 | cksum"

static const struct {
    const char *setup, *command, *cause;
} overwrites[] = {
    {"true", ENCODE "--data rows.npz --out rows.npz", "read by --data"},
    {"true", ENCODE "--data rows.npz --out shards/../rows.npz", "read by --data"},
    {"ln -s rows.npz link.npz", ENCODE "--data link.npz --out rows.npz", "read by --data"},
    {"ln -s ../rows.npz shards", ENCODE "--data shards --out rows.npz", "read by --data"},
    {"true", ENCODE "--data - --out rows.npz <rows.npz", "read by --data"},
    {"true", ENCODE "--data shards --out shards/codes.npz", "take our files for shards"},
    {"true", ENCODE "--data shards --out sae/sae_weights.safetensors", "read by --sae"},
    {"true", TRAIN "--k 3 --data shards --out shards/", "take our files for shards"},
    {"ln -s shards alias", TRAIN "--k 3 --data shards --out alias", "take our files for shards"},
    {"mkdir t && cp targets.npy t", TRAIN "--k 3 --data shards --target t --out t", "--target"},
    {"mkdir all && mv shards all/k2", TRAIN "--k 2,3 --data all/k2 --out all", "for shards"},
    {"true", TRAIN "--k 3 --data sae/sae_weights.safetensors --key W_dec --out sae --overwrite",
     "read by --data"},
    {TRAIN "--k 2,3 --data shards --out all",
     TRAIN "--k 4,5 --data shards --init all/k2 --out all --overwrite", "--init"},
    {"true", EXPORT "--sae sae --out ./sae/", "read by --sae"},
    {"mkdir links && ln -s ../sae/cfg.json ../sae/sae_weights.safetensors links",
     EXPORT "--sae links --out sae", "read by --sae"},
};

LOOP_TEST(no_command_writes_over_its_input, COUNT_OF(overwrites)) {
    make_small_shards();
    shell_ok(TRAIN "--k 3 --data shards --out sae && cp targets.npy rows.npz");
    shell_ok(overwrites[_i].setup);
    shell_result before = shell_ok(EVERYTHING);
    shell_fails(overwrites[_i].command, 2, overwrites[_i].cause);
    ck_assert_str_eq(shell_ok(EVERYTHING).out, before.out);
}
END_TEST

TEST(a_run_may_lie_beside_the_file_of_its_rows) {
    make_small_shards();
    shell_ok(TRAIN "--k 3 --data targets.npy --out . && "
                   "train_sae encode --sae . --data targets.npy --out codes.npz && "
                   "train_sae encode --sae . --data targets.npy --out codes.npz --overwrite");
}
END_TEST

#define INTO_ALL TRAIN "--data shards --out all "
#define RUNS_IN_ALL "cd all && echo $(find . -name run.json -o -name cfg.json | sort)"

TEST(overwriting_leaves_only_the_new_runs) {
    make_small_shards();
    shell_ok(INTO_ALL "--k 2,4 && touch all/k4/notes.txt && " INTO_ALL "--k 3,5 --overwrite");
    ck_assert_str_eq(shell_ok(RUNS_IN_ALL).out,
                     "./k3/cfg.json ./k3/run.json ./k5/cfg.json ./k5/run.json\n");
    shell_ok("test -e all/k4/notes.txt && test ! -e all/k2 && ! grep -q '\"k2\"' all/report.html");
    shell_ok(INTO_ALL "--k 3 --overwrite");
    ck_assert_str_eq(shell_ok(RUNS_IN_ALL).out, "./cfg.json ./run.json\n");
    shell_ok(INTO_ALL "--k 2,3 --overwrite");
    ck_assert_str_eq(shell_ok(RUNS_IN_ALL).out,
                     "./k2/cfg.json ./k2/run.json ./k3/cfg.json ./k3/run.json\n");
}
END_TEST

TEST(a_sweep_without_checkpoints_is_a_run_too) {
    make_small_shards();
    shell_ok(INTO_ALL "--k 2,4 --checkpoint-every 0");
    shell_fails(INTO_ALL "--k 3,5", 2, "already holds a run");
    shell_fails(INTO_ALL "--k 3 --resume", 2, "no checkpoint to resume");
}
END_TEST

static const char *const refused[] = {"--k 3", "--k 2,3"};

LOOP_TEST(a_run_that_is_refused_for_want_of_disk_leaves_nothing, COUNT_OF(refused)) {
    make_small_shards();
    shell_fails(formatted("echo 1000 >room; " ON_STAND_IN_DISK TRAIN "--data shards --out run %s",
                          refused[_i]),
                1, "too little disk");
    shell_ok(formatted("test ! -e run && " TRAIN "--data shards --out run %s", refused[_i]));
}
END_TEST

TEST(an_option_with_two_values_is_refused) {
    make_small_shards();
    shell_fails(TRAIN "--data shards --out run --k 2 --k 3", 2, "--k is given twice");
    shell_fails(TRAIN "--data shards --out run --k 2,3 --k 3", 2, "--k is given twice");
    shell_fails(TRAIN "--data shards --out run --out other", 2, "--out is given twice");
    shell_ok(TRAIN "--data shards --out run --k 3 --lr 1e-3 --lr=0.001");
}
END_TEST

TEST(a_sweep_resumes_with_some_of_its_lists) {
    make_small_shards();
    shell_ok(INTO_ALL "--k 2,4 --lr 1e-3,1e-2");
    ASSERT_CONTAINS(shell_ok(INTO_ALL "--lr 1e-3,1e-2 --resume").out, "k4_lr1e-2");
}
END_TEST

DEVICE_TEST(resuming_needs_only_the_data_and_the_folder) {
    make_small_shards();
    shell_ok(SMALL_RUN "--data shards --target targets.npy --out whole --arch jumprelu --l1 0.5 "
                       "--tokens 1280 --seed 4 --lr 0.003 --warmup 3 --holdout 30 --precision f32 "
                       "--drop-outliers 1.8 --normalize none --checkpoint-every 7 --keep 3 && "
                       "cp -r whole run && rm run/checkpoints/step-0000000[12]*");
    shell_ok("train_sae train --device $DEVICE --threads 1 --data shards --out run --resume");
    assert_same_run("whole", "run");
}
END_TEST
