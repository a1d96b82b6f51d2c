/* Two processes that want one folder or file, where flock is missing or stops at each machine. */
#include "cli/resumed_runs.h"
#include "machine/stand_in/disk.h"

#include <errno.h>
#include <stdlib.h>

enum { LOCKS_NOTHING = 0 };

static void make_flock_give(int error) {
    setenv("FLOCK", formatted("%d", error), true);
}

#define TRAIN ON_STAND_IN_DISK SMALL_RUN "--out run --resume "
/* It holds the folder once it has read a piece, and then waits for more on descriptor 3. */
#define FIRST_RUN                                                                                  \
    "mkfifo pipe; MACHINE=first " TRAIN "--k 4 --steps 5 --holdout 0 --data - <pipe 2>log & "      \
    "exec 3>pipe; cat piece-00 >&3; rm piece-00; "
#define SECOND_RUN "MACHINE=second " TRAIN "--k 8 --steps 5 --data shards "

static const int flock_results[] = {ENOSYS, ENOLCK, LOCKS_NOTHING};

static void prepare(int flock_result) {
    make_small_shards();
    make_pipe_pieces();
    make_flock_give(flock_result);
}

static double k_of_the_model(void) {
    return number_after(shell_ok("cat run/cfg.json").out, "\"k\":");
}

LOOP_TEST(the_second_run_is_refused, COUNT_OF(flock_results)) {
    prepare(flock_results[_i]);
    shell_fails(FIRST_RUN SECOND_RUN "; second=$?; cat piece-* >&3; exec 3>&-; "
                                     "wait $! && exit $second",
                2, "another run is writing to run");
    ck_assert_double_eq(k_of_the_model(), 4);
}
END_TEST

LOOP_TEST(a_killed_run_does_not_keep_the_folder, COUNT_OF(flock_results)) {
    prepare(flock_results[_i]);
    shell_ok(FIRST_RUN "kill -KILL $!; wait $!; HURRY=1 " SECOND_RUN);
    ck_assert_str_eq(shell_ok("ls -A run/checkpoints").out, "step-000000005.safetensors\n");
}
END_TEST

TEST(a_suspended_run_that_lost_the_folder_leaves_it_alone) {
    prepare(ENOSYS);
    shell_fails(FIRST_RUN "kill -STOP $!; HURRY=1 " SECOND_RUN ">/dev/null; cp -r run second; "
                          "kill -CONT $!; cat piece-* >&3; exec 3>&-; wait $!; first=$?; "
                          "cat log >&2; exit $first",
                1, "another run has taken it over");
    assert_same_run("second", "run");
    shell_ok("diff -r second/checkpoints run/checkpoints");
}
END_TEST

TEST(a_run_that_lost_the_folder_stops_before_its_next_checkpoint) {
    make_small_shards();
    make_flock_give(ENOSYS);
    shell_fails(TRAIN "--k 4 --steps 1B --data shards 2>log & until test -s run/metrics.jsonl; "
                      "do sleep 0.01; done; kill -STOP $!; HURRY=1 " SECOND_RUN ">/dev/null; "
                      "kill -CONT $!; wait $!; first=$?; tail -n 1 log >&2; exit $first",
                1, "another run has taken it over");
    ck_assert_double_eq(k_of_the_model(), 8);
}
END_TEST

#define ENCODE ON_STAND_IN_DISK "train_sae encode --sae model --out codes.npz --overwrite "
/* Opening the pipe waits for encode, which by then has opened its output. */
#define FIRST_WRITER "mkfifo pipe; " ENCODE "--data pipe >/dev/null 2>log & exec 3>pipe; "
#define SECOND_WRITER ENCODE "--data second.npy >/dev/null "

static void prepare_writers(int flock_result) {
    saet_tensor rows = planted_rows(20, 8, 1);
    save_rows("first.npy", rows);
    save_rows("second.npy", planted_rows(30, 8, 2));
    saet_sae_save(c, topk_from_rows(rows, 16, 2), scratch_path("model"));
    make_flock_give(flock_result);
}

static void assert_codes_are_of(const char *rows) {
    shell_ok(formatted("train_sae encode --sae model --data %s --out expected.npz && "
                       "test ! -e .codes.npz.partial && cmp expected.npz codes.npz >&2",
                       rows));
}

TEST(the_second_writer_of_a_file_is_refused) {
    prepare_writers(ENOSYS);
    shell_fails(FIRST_WRITER SECOND_WRITER "; second=$?; cat first.npy >&3; exec 3>&-; "
                                           "wait $! && exit $second",
                1, "something else is writing it");
    assert_codes_are_of("- <first.npy");
}
END_TEST

TEST(a_killed_writer_does_not_keep_the_file) {
    prepare_writers(ENOSYS);
    shell_ok(FIRST_WRITER "kill -KILL $!; wait $!; HURRY=1 " SECOND_WRITER);
    assert_codes_are_of("second.npy");
}
END_TEST

TEST(writers_that_flock_does_not_keep_apart_never_share_a_file) {
    prepare_writers(LOCKS_NOTHING);
    shell_fails(FIRST_WRITER SECOND_WRITER "; cat first.npy >&3; exec 3>&-; wait $!; first=$?; "
                                           "cat log >&2; exit $first",
                1, "something else has replaced or removed");
    assert_codes_are_of("second.npy");
}
END_TEST
