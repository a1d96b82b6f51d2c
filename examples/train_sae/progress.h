/* A run's progress on standard error: a bar on a terminal, and plain lines in a log. */
#ifndef TRAIN_SAE_PROGRESS_H
#define TRAIN_SAE_PROGRESS_H

#include <saetape/trainer.h>

typedef struct {
    int64_t steps;
    int64_t steps_before, rows_before; /* done before the run was resumed */
    bool as_bar;
    double started, shown; /* in seconds */
    int64_t shown_step;
} progress;

progress progress_start(int64_t steps, int64_t steps_before, int64_t rows_before);
/* Call it after each step. It shows something only now and then, and never waits for the GPU. */
void progress_update(saet_ctx *c, progress *p, const saet_trainer *trainer, int64_t step);
/* Flushes the trainer, and shows the last line. */
void progress_finish(saet_ctx *c, const progress *p, saet_trainer *trainer);

#endif
