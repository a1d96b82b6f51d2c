/* What a run does for its report. It all goes through the run's folder, and none of it can fail the
   run: whatever goes wrong is a warning. */
#ifndef TRAIN_SAE_REPORT_HOOKS_H
#define TRAIN_SAE_REPORT_HOOKS_H

#include "../options.h"

#include <saetape/loader.h>

/* The number that the stream of tokens has in a loader of --data, or 0 if there is to be none. */
int token_stream(const settings *s);
extern const saet_stream_options token_stream_options;

/* Once nothing can refuse a run or a sweep any more. `loader` may be NULL. */
void begin_report(saet_ctx *c, settings *s, saet_loader *loader);
/* Saves the held-out rows so far, in which the report will look for passages. */
void save_report_sample(saet_ctx *c, const settings *s, saet_loader *loader);
/* say_warnings, for a run whose report is to repeat them. */
void say_and_note_warnings(saet_ctx *c, const settings *s, saet_loader *loader);
/* For one run of a sweep, if `failed` holds its divergence. */
void note_divergence(saet_ctx *failed, const char *folder);

/* What the report needs of a command's context, so that the context can be freed first. */
typedef struct {
    saet_status status;
    char error[1024];
    saet_device device;
    saet_precision precision;
    int threads, ranks;
} run_outcome;

run_outcome outcome_of(saet_ctx *c, saet_device device);
/* Writes the report, if begin_report was called. */
void finish_report(const settings *s, const run_outcome *outcome);

#endif
