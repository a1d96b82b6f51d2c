/* The text of the tokens that a page shows. */
#ifndef SAETAPE_REPORT_SPELLINGS_H
#define SAETAPE_REPORT_SPELLINGS_H

#include "io/json.h"
#include "report/effects.h"
#include "report/job.h"

/* An array with an entry for each id, from a shard's metadata "vocabulary". NULL if `text` is, or
 * if it is damaged, which is only a warning. */
json_t *saet_parse_vocabulary(saet_ctx *c, const char *text, const report_job *job);
/* Adds "vocabulary" to `passages`, with the entries of its "tokens" and of `effects`. */
void saet_add_spellings(saet_ctx *c, const json_t *vocabulary, const token_effects *effects,
                        json_t *passages);

#endif
