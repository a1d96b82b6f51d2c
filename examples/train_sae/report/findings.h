/* What looks wrong in a run, and what to try. */
#ifndef TRAIN_SAE_REPORT_FINDINGS_H
#define TRAIN_SAE_REPORT_FINDINGS_H

#include "run_record.h"

/* An array of objects with a "title", what was "seen" and "advice", the gravest first. */
json_t *find_problems(saet_ctx *c, const run_record *run);

#endif
