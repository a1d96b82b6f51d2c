/* A sample of the data's text, and where in it each latent fires most. */
#ifndef SAETAPE_REPORT_PASSAGES_H
#define SAETAPE_REPORT_PASSAGES_H

#include "report/search.h"

/* Searches once for all of these runs that lack their passages. They must share their text and
   their sample. `s` begins as zeros, and needs saet_end_search. A failure is only a warning. */
void saet_seek_passages(saet_ctx *c, const run_record *runs, int count, report_job *job, search *s);
/* One of those runs' passages, as JSON text to free(): the finished model's, which are then kept in
   its folder, or else the newest checkpoint's. NULL if there are no rows or no model. A failure is
   only a warning. */
char *saet_passages_of(saet_ctx *c, const run_record *run, search *s);

#endif
