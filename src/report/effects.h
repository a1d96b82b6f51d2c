/* The tokens that each latent's decoder row promotes and suppresses. */
#ifndef SAETAPE_REPORT_EFFECTS_H
#define SAETAPE_REPORT_EFFECTS_H

#include "io/json.h"
#include "report/peaks.h"
#include "saetape/splice.h"

/* Adds "effects" to `passages`, if the model's last target is written to the residual stream. That
   has the arrays "promoted" and "suppressed", with "each" ids for each latent of `peaks` that
   fired. `at` has a place for each layer. */
void saet_add_effects(saet_ctx *c, const saet_splice *at, const saet_sae *sae,
                      const peak_table *peaks, json_t *passages);

#endif
