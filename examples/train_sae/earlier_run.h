/* On resuming, an option that is not given takes the value that the run had. Defaults may have
   changed since, and a batch job's command line cannot. */
#ifndef TRAIN_SAE_EARLIER_RUN_H
#define TRAIN_SAE_EARLIER_RUN_H

#include "options.h"

#include <saetape/context.h>

/* With --resume: how often to save, and how many checkpoints to keep. It comes first. */
void inherit_saving(saet_ctx *c, settings *s);
/* The options of the data and of the run as a whole. */
void inherit_options(saet_ctx *c, settings *s, const char *checkpoint);
/* Those of the model that is tracked under this name, if the run is resumed. */
void inherit_model_options(saet_ctx *c, settings *s, const char *name);
/* True if the run is resumed, and its loader has that release's rules. */
bool began_with_first_release(const settings *s);
/* The settings point into it, so this comes last. NULL is allowed. */
void free_earlier_run(struct earlier_run *earlier);

#endif
