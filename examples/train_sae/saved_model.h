/* Loading a saved model for a command. Some files do not say if they hold an SAE or a transcoder.
 */
#ifndef TRAIN_SAE_SAVED_MODEL_H
#define TRAIN_SAE_SAVED_MODEL_H

#include "options.h"

#include <saetape/sae.h>

/* The model at `path`, as a transcoder just if there is a --target. NULL on error. */
saet_sae *load_to_suit_target(saet_ctx *c, const settings *s, const char *path, saet_device device);
/* An error if the file may hold a transcoder, and as an SAE it does worse than the rows' mean. */
void refuse_unlikely_sae(saet_ctx *c, const char *path, const saet_sae *sae, double fvu);

#endif
