/* Each latent's strongest activations in a text, found a chunk of codes at a time. */
#ifndef SAETAPE_REPORT_PEAKS_H
#define SAETAPE_REPORT_PEAKS_H

#include "report/histogram.h"
#include "report/sample.h"

#include "saetape/sae.h"

/* A passage is a peak's token, with so many tokens on either side. */
enum { TOKENS_BEFORE = 14, TOKENS_AFTER = 7, PASSAGE_TOKENS = TOKENS_BEFORE + 1 + TOKENS_AFTER };

typedef struct peak peak;

typedef struct {
    int64_t stride, latents; /* it follows `latents` of the model's, `stride` apart */
    int peaks_each;
    peak *peaks;             /* [latents, peaks_each], strongest first */
    int64_t *fired;          /* [latents]: on how many rows */
    value_histogram *values; /* [latents] */
} peak_table;

/* False on error. Free it either way. */
bool saet_new_peak_table(saet_ctx *c, int64_t model_latents, peak_table *table);
void saet_free_peak_table(peak_table *table);

/* Rows [start, stop) of the text. */
typedef struct {
    int64_t start, stop;
} row_span;

typedef struct {
    int64_t first_row;      /* of the codes, which reach a passage beyond each end of `own` */
    row_span own;           /* where to look for peaks */
    const int64_t *numbers; /* each row's number in the data: a passage ends at a gap */
} text_chunk;

void saet_add_peaks(saet_ctx *c, peak_table *table, saet_codes codes, text_chunk chunk);
/* A copy of a text without the rows that are in no passage. The peaks' rows are numbered again. */
text_sample saet_keep_shown_rows(saet_ctx *c, peak_table *table, const text_sample *text);
/* The text of a JSON array of the latents that fired, which free() releases. Each is an array of
   its number, the rows on which it fired, its peaks and its histogram. Activations are in raw
   units. */
char *saet_peaks_as_json(saet_ctx *c, const peak_table *table, const saet_sae *sae);

#endif
