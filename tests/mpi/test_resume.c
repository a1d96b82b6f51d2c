/* Resuming under mpirun. */
#include "cli/resumed_runs.h"
#include "mpi/mpirun.h"

#define FROM_FIFO                                                                                  \
    " >pipe & " MPIRUN "-n 2 " SMALL_RUN "--data pipe --k 3 --holdout 100 --steps 500 "

TEST(ranks_resume_without_the_pipes_start) {
    make_pipe_pieces();
    ck_assert_int_eq(shell("mkfifo pipe; cat piece-0*" FROM_FIFO "--out run").status, 1);
    shell_ok("rm run/checkpoints/data.pipe-start.safetensors");
    shell_result run =
        shell_ok(formatted("cat $(ls piece-* | tail -n +%d)" FROM_FIFO "--out run --resume",
                           piece_to_resume_from() + 1));
    ASSERT_CONTAINS(run.err, "going on without the held-out rows");
    shell_ok("cat piece-*" FROM_FIFO "--out whole");
    assert_same_run("whole", "run");
}
END_TEST
