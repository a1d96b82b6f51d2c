/* A sample of the data's text, and where in it each latent fires most. */
#ifndef TRAIN_SAE_REPORT_PASSAGES_H
#define TRAIN_SAE_REPORT_PASSAGES_H

#include "report.h"
#include "run_record.h"

/* Those of the finished model, which are then kept in its folder, or else of the newest checkpoint.
   NULL if there is no sample or no model. A failure is only a warning. */
json_t *passages_of(saet_ctx *c, const run_record *run, report_job *job);

#endif
