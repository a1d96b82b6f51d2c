/* From the options that describe a model to an architecture and its settings. */
#ifndef TRAIN_SAE_ARCHITECTURE_H
#define TRAIN_SAE_ARCHITECTURE_H

#include "options.h"

#include <saetape/arch.h>

/* --arch, or its transcoder with --target and --skip. NULL on error. */
const saet_arch *chosen_arch(saet_ctx *c, const settings *s);
/* An error unless --target is given just if the architecture predicts one. */
void check_target(saet_ctx *c, const settings *s, const saet_arch *arch);
/* Whether the architecture, which may be NULL, has a setting of that name. */
bool has_setting(const saet_arch *arch, const char *name);

typedef struct {
    saet_setting list[7]; /* ends with a NULL name */
} arch_settings;

/* The settings that the options give. An error if the architecture has no use for one. */
arch_settings chosen_settings(saet_ctx *c, const settings *s, const saet_arch *arch);
/* Refuses what can be refused before any data is read. */
void check_model_options(saet_ctx *c, const settings *s);
/* Fills the options that were left out with the values that the model took. */
void record_settings(saet_ctx *c, settings *s, const saet_sae *sae);

#endif
