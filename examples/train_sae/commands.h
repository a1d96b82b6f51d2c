/* The subcommands, one to a file, and what they share. Each leaves any failure in the context, and
   fills in the settings that it works out. */
#ifndef TRAIN_SAE_COMMANDS_H
#define TRAIN_SAE_COMMANDS_H

#include "options.h"
#include "progress.h"

#include <saetape/checkpoint.h>

void run_train(saet_ctx *c, saet_device device, settings *s);

void run_demo(saet_ctx *c, saet_device device, settings *s);
/* What run_demo does for --arch curve. */
void run_curve_demo(saet_ctx *c, saet_device device, settings *s);
void run_eval(saet_ctx *c, saet_device device, settings *s);
void run_encode(saet_ctx *c, saet_device device, settings *s);
void run_export(saet_ctx *c, saet_device device, settings *s);
void run_report(saet_ctx *c, saet_device device, settings *s);

/* setup.c */

/* Replaces "auto" by what it comes to on the device, and gives that to the context. */
void settle_precision(saet_ctx *c, saet_device device, settings *s);
/* --drop-outliers, as the library takes it. */
double outlier_factor(const settings *s);
/* The loader for --data. A `scale` of 0 is the loader's choice, and `checkpoints` may be NULL. */
saet_loader *open_data(saet_ctx *c, const settings *s, double scale, saet_checkpoints *checkpoints,
                       saet_loader_options how);
/* The same for files of which a run holds nothing out: its held-out rows are a raw sample. */
saet_loader *open_sample(saet_ctx *c, saet_device device, const settings *s);
/* The same for a saved model: raw rows, once, in file order. Warns if their hook is another. */
saet_loader *open_data_for(saet_ctx *c, saet_device device, const settings *s, saet_sae *sae);
/* The model that the settings describe, started from a loader or from rows. */
saet_sae *new_model(saet_ctx *c, const settings *s, const saet_loader *loader,
                    const saet_tensor *rows);
/* The same from a loader of another context. */
saet_sae *new_model_beside(saet_ctx *c, const settings *s, saet_ctx *loader_ctx,
                           const saet_loader *loader);
/* Its trainer. */
saet_trainer *new_trainer(saet_ctx *c, settings *s, saet_sae *sae);
/* Once nothing can refuse the run any more: starts its folder afresh, and says what it is. */
void announce_run(saet_ctx *c, saet_device device, settings *s, const saet_sae *sae);
/* Saves the model in --out, if that is given. */
void save_model(saet_ctx *c, const settings *s, const saet_trainer *trainer);

#endif
