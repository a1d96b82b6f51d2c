/* The tokens that each latent's decoder row promotes and suppresses. */
#ifndef SAETAPE_REPORT_EFFECTS_H
#define SAETAPE_REPORT_EFFECTS_H

#include "report/peaks.h"
#include "saetape/splice.h"

/* Token ids: equally many for each latent that fired. Free it with saet_free_effects. */
typedef struct {
    int64_t *promoted, *suppressed; /* NULL if the model has no effects to show */
    int64_t count;                  /* of each */
} token_effects;

/* A model has some if its last target is written to the residual stream. `at` has a place for each
   layer. */
token_effects saet_find_effects(saet_ctx *c, const saet_splice *at, const saet_sae *sae,
                                const peak_table *peaks);
void saet_free_effects(token_effects *effects);
/* The text of a JSON object with both arrays, and as "each" how many ids a latent has. free()
   releases it. NULL if there are none. */
char *saet_effects_as_json(saet_ctx *c, const token_effects *effects);

#endif
