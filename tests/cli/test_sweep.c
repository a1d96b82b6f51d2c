/* train_sae train with lists of values. */
#include "cli/shell.h"

#include "saetape/ops.h"

#include <stdio.h>

#define TRAIN "train_sae train --device $DEVICE --threads 1 --latents 32 --batch 64 --data a.npy "

static void make_rows(void) {
    save_rows("a.npy", saet_scale(c, planted_rows(1500, 8, 1), 14));
}

/* Asserts that a sweep's folder has the model of this run alone, and its table that run's FVU. */
static void assert_same_as_alone(const char *table, const char *name, const char *options) {
    char command[512];
    (void)snprintf(
        command, sizeof command,
        TRAIN "%s --out alone --overwrite && "
              "diff -r -x run.json -x metrics.jsonl -x checkpoints -x 'report*' alone sweep/%s",
        options, name);
    shell_result alone = shell_ok(command);
    char expected[64];
    (void)snprintf(expected, sizeof expected, "%10.2f  %10.6f", number_after(alone.out, "l0"),
                   number_after(shell_ok("cat alone/run.json").out, "\"fvu\":"));
    const char *line = strstr(table, name);
    ck_assert_msg(line && strstr(line, expected) && strstr(line, expected) < strchr(line, '\n'),
                  "no \"%s\" for %s in: %s", expected, name, table);
}

DEVICE_TEST(each_run_has_the_bits_that_it_has_alone) {
    make_rows();
    shell_result sweep = shell_ok(TRAIN "--k 2,4 --lr=1e-3,0.01 --out sweep");
    ck_assert_str_eq(shell_ok("LC_ALL=C ls -A sweep").out,
                     "checkpoints\nk2_lr0.01\nk2_lr1e-3\nk4_lr0.01\nk4_lr1e-3\nreport.html\n");
    ck_assert_int_eq(count_lines(sweep.out), 5);
    assert_same_as_alone(sweep.out, "k2_lr0.01", "--k 2 --lr 0.01");
    assert_same_as_alone(sweep.out, "k4_lr1e-3", "--k 4 --lr 1e-3");
}
END_TEST

DEVICE_TEST(a_run_that_diverges_is_retired_and_the_others_go_on) {
    make_rows();
    shell_result sweep = shell_ok(TRAIN "--k 2 --lr 1e30,0.01 --out sweep");
    ASSERT_CONTAINS(sweep.err, "lr1e30 is retired");
    ASSERT_CONTAINS(sweep.out, "diverged");
    ck_assert_str_eq(shell_ok("LC_ALL=C ls -A sweep/lr1e30").out,
                     "metrics.jsonl\nreport.html\nreport_notes.json\nrun.json\n");
    assert_same_as_alone(sweep.out, "lr0.01", "--k 2 --lr 0.01");

    shell_result hopeless = shell(TRAIN "--k 2,3 --lr 1e30 --out hopeless");
    ck_assert_int_eq(hopeless.status, 1);
    ASSERT_CONTAINS(hopeless.err, "every run of the sweep diverged");
}
END_TEST

TEST(one_pipe_feeds_every_run) {
    make_rows();
    shell_result sweep = shell_ok("cat a.npy | train_sae train --device cpu --threads 1 --data - "
                                  "--steps 20 --batch 64 --holdout 0 --k 1,2 --out sweep");
    ck_assert_double_eq_tol(number_after(sweep.out, "k1"), 1, 0.1);
    ck_assert_double_eq_tol(number_after(sweep.out, "k2"), 2, 0.1);
}
END_TEST

TEST(a_sweep_with_one_bad_run_touches_no_folder) {
    make_rows();
    shell_fails(TRAIN "--k 2,33 --out sweep", 2, "k33: k is 33");
    shell_fails(TRAIN "--k 2,,3 --out sweep", 2, "--k takes a whole number, not \"\"");
    shell_fails(TRAIN "--k 2,3,2 --out sweep", 2, "--k lists 2 twice");
    shell_fails(TRAIN "--seed 1,2 --out sweep", 2, "--seed takes a whole number");
    shell_ok("test ! -e sweep && " TRAIN "--k 3 --steps 1 --out sweep/k3");
    shell_fails(TRAIN "--k 2,3 --out sweep", 2, "sweep/k3 already holds a run");
    ck_assert_str_eq(shell_ok("ls sweep").out, "k3\n");
}
END_TEST
