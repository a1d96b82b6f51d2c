/* --init: what a run takes from the saved model that it starts from. */
#ifndef TRAIN_SAE_INIT_H
#define TRAIN_SAE_INIT_H

#include "options.h"

#include <saetape/sae.h>

/* Fills in --arch and --skip if they were left out. Returns the model of --init, or NULL: it is
   read this early so that a bad one is refused before any wait for data. */
saet_sae *settle_architecture(saet_ctx *c, settings *s);
/* Sets the options that choose this architecture: "topk_skip_transcoder" is --arch topk --skip. */
void name_in_options(saet_ctx *c, settings *s, const char *name);
/* Tries that model, which may be NULL, on the run's data, where its file leaves something unsaid.
   Refuses it if it seems to be a transcoder, and fills in --k to hold a JumpReLU model's L0. */
void try_saved_model(saet_ctx *c, saet_device device, settings *s, const saet_sae *saved,
                     saet_loader *loader);

#endif
