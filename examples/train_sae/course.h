/* The course of a run or a sweep: its batches, its checkpoints, and how it comes to an end. */
#ifndef TRAIN_SAE_COURSE_H
#define TRAIN_SAE_COURSE_H

#include "progress.h"
#include "training_data.h"

typedef struct {
    settings *s;
    saet_checkpoints *checkpoints;
    saet_loader *loader;
    progress progress;
    int64_t step, rows;  /* so far */
    int64_t saved_step;  /* or -1 */
    int64_t sample_rows; /* held out when the report's sample was last saved */
    int stop;            /* the signal that the ranks have agreed to stop for, or 0 */
    bool data_broke;     /* nothing after that can be resumed exactly, so nothing more is saved */
    /* An error that waits until the models are saved. */
    saet_status failure;
    char cause[1024];
} course;

/* Claims --out, and takes over the options of the run that it resumes, refusing others. It comes
 * before the data is opened. */
void open_course(saet_ctx *c, saet_device device, settings *s, course *run);
/* Once the loader is set and the trainers are tracked. The last thing that can refuse a run. */
void start_course(saet_ctx *c, course *run);
/* Saves a checkpoint if one is due, then counts a step and gives its batch. False at the end. */
bool next_step(saet_ctx *c, course *run, training_batch *batch);
/* saet_trainer_step, but false if a stop has had to wait for it, and it is undone. */
bool take_step(saet_ctx *c, saet_trainer *trainer, const saet_tensor *rows);
/* After that: the batch comes again when the run is resumed. */
void take_back_step(saet_ctx *c, course *run, const training_batch *batch);
/* False if a stop came before the first step was done, so that there is nothing to save. */
bool has_trained(const course *run);
/* True if the steps were cut short, by a signal or by the data. */
bool was_interrupted(const course *run);
/* Saves the last checkpoint of a run that was not, once the trainers are flushed. */
void save_finished_course(saet_ctx *c, course *run);
/* Once the models are saved: records any error that has waited, or says how to go on. */
void close_course(saet_ctx *c, const course *run);

/* What run_train does with its open course when some option has a list of values. */
void run_sweep(saet_ctx *c, saet_device device, settings *s, course opened);

#endif
