/* The manual's Slurm script for one process, as it is printed there. */
#include "cli/shell.h"

#include <signal.h>
#include <stdlib.h>

TEST(the_signal_before_the_time_limit_saves_the_run) {
    char *manual = realpath("docs/checkpoints.md", NULL);
    ck_assert_ptr_nonnull(manual);
    shell_ok(formatted("sed -n '/^#!/,/^```/p' '%s' | grep -v '^```' >job && chmod +x job && "
                       "mkdir activations",
                       manual));
    free(manual);
    save_rows("activations/0.npy", planted_rows(5000, 8, 1));

    /* With B:, Slurm signals the script's shell alone. Without, it signals only srun's steps. */
    ASSERT_CONTAINS(shell_ok("grep '^#SBATCH' job").out, "--signal=B:USR1@");
    shell_result run = shell("./job & until test -s sae/metrics.jsonl || ! kill -0 $!; "
                             "do sleep 0.01; done; kill -USR1 $!; wait $!");
    ck_assert_msg(run.status == 128 + SIGUSR1, "%d: %.900s", run.status, run.err);
    ASSERT_CONTAINS(run.err, "add --resume to go on");
    shell_ok("ls sae/checkpoints/step-* sae/sae_weights.safetensors");
}
END_TEST
