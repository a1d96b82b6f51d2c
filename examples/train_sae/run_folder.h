/* The output folder: guarding an earlier run, and run.json. Without --out these do nothing. */
#ifndef TRAIN_SAE_RUN_FOLDER_H
#define TRAIN_SAE_RUN_FOLDER_H

#include "options.h"

#include <saetape/sae.h>

/* An error if the folder holds a run and --overwrite is not given. */
void guard_earlier_run(saet_ctx *c, const settings *s);
/* Removes an earlier run's model, which would pass for this run's if that were to fail. */
void remove_earlier_model(saet_ctx *c, const settings *s);
/* Writes the version and every setting to run.json, with the held-out result unless it is NULL. */
void write_run_json(saet_ctx *c, const settings *s, const saet_evaluation *held_out);

#endif
