/* Running a model on contexts, and putting each stream's rows where the loader keeps them. */
#ifndef SAETAPE_LOADER_MODEL_ROWS_H
#define SAETAPE_LOADER_MODEL_ROWS_H

#include "loader/window.h"

/* The arrays have an entry for each stream. One of integers has no model. */
typedef struct {
    saet_lm_source given;
    saet_lm **models;
    saet_hook *hooks;
} row_maker;

/* Puts the positions [first, end) of some contexts, counted through all of them, in a window's
 * slots from `slot` on. */
void saet_model_fill_slots(saet_ctx *c, const dataset *data, const row_maker *model,
                           saet_tensor contexts, int64_t first, int64_t end, window *w,
                           int64_t slot);
/* A table of such positions, numbered from `first_row`. Free it even on error. */
bool saet_model_table(saet_ctx *c, const dataset *data, const row_maker *model,
                      saet_tensor contexts, int64_t first, int64_t end, int64_t first_row,
                      row_table *table);
/* What a shard of these rows would have as its "sae_lens" metadata. */
json_t *saet_model_origin(saet_ctx *c, const row_maker *model, const saet_lm *lm,
                          const char *hook_name);

#endif
