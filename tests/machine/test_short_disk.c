/* Runs on a disk that cannot hold all the checkpoints that are to be kept. */
#include "cli/resumed_runs.h"
#include "machine/stand_in/disk.h"

#define TRAIN ON_STAND_IN_DISK SMALL_RUN "--k 3 --keep 5 "
#define FROM_SHARDS TRAIN "--data shards --steps 8 --checkpoint-every 1 "
/* Sets the disk's size in tenths of the last checkpoint in a folder. */
#define SET_ROOM(tenths, folder)                                                                   \
    "echo $(($(wc -c <$(ls " folder "/checkpoints/step-* | tail -n 1)) * " tenths " / 10)) "       \
    ">new && mv new room; "

static const char *steps_kept(void) {
    static shell_result steps;
    steps = shell_ok("ls run/checkpoints | sed -n 's/^step-0*//p' | cut -d . -f 1 | xargs");
    return steps.out;
}

static const struct {
    int tenths;
    const char *limit, *kept, *warning;
} disks[] = {
    {21, "", "8\n", "keeps 1 of 5"},
    {45, "", "6 7 8\n", "keeps 3 of 5"},
    {45, "QUOTA=1", "6 7 8\n", "keeps 3 of 5"},
    {65, "", "4 5 6 7 8\n", NULL},
};

LOOP_TEST(as_many_are_kept_as_fit, COUNT_OF(disks)) {
    make_small_shards();
    shell_ok(FROM_SHARDS "--out whole");
    shell_result run = shell_ok(formatted(SET_ROOM("%d", "whole") "%s " FROM_SHARDS "--out run",
                                          disks[_i].tenths, disks[_i].limit));
    assert_same_run("whole", "run");
    ck_assert_str_eq(steps_kept(), disks[_i].kept);
    const char *said = strstr(run.err, "disk");
    if (disks[_i].warning) {
        ASSERT_CONTAINS(run.err, disks[_i].warning);
        said = strstr(said + 1, "disk");
    }
    ck_assert_ptr_null(said);
}
END_TEST

/* The first ten pieces last for about 300 steps. */
TEST(a_disk_that_fills_between_checkpoints_loses_the_oldest) {
    make_pipe_pieces();
    shell_ok("mkfifo pipe; " TRAIN "--data - --holdout 0 --steps 400 --checkpoint-every 130 "
             "--out run <pipe & exec 3>pipe; cat piece-0* >&3; "
             "until test -e run/checkpoints/step-000000260.safetensors; do sleep 0.01; done; " //
             SET_ROOM("27", "run") "cat piece-1* >&3; exec 3>&-; wait $!");
    ck_assert_str_eq(steps_kept(), "400\n");
}
END_TEST
