/* What the tests of stopping and resuming train_sae share. */
#ifndef SAETAPE_TESTS_CLI_RESUMED_RUNS_H
#define SAETAPE_TESTS_CLI_RESUMED_RUNS_H

#include "cli/shell.h"

/* A small run in which latents die, and whose shuffle buffer is refilled every few steps. */
#define SMALL_RUN                                                                                  \
    "train_sae train --device $DEVICE --threads 1 --latents 64 --batch 64 --buffer 300 "           \
    "--dead-after 64 "
#define UNTIL_A_CHECKPOINT "until ls run/checkpoints/step-* >/dev/null 2>&1; do sleep 0.01; done; "

/* Makes the folder "shards", with 900 rows of width 16, and "targets.npy". */
void make_small_shards(void);
/* Makes the files piece-00 to piece-19, of 2,000 rows each, as a producer would send them. */
void make_pipe_pieces(void);
/* The piece from which the newest checkpoint in the folder "run" wants the pipe to go on. */
int piece_to_resume_from(void);
/* Asserts that two folders have the same model, and the same metrics apart from the speed. */
void assert_same_run(const char *one, const char *other);

#endif
