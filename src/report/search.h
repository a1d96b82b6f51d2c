/* Running models over the same rows, for all that their pages show of their latents. */
#ifndef SAETAPE_REPORT_SEARCH_H
#define SAETAPE_REPORT_SEARCH_H

#include "report/language_models.h"
#include "report/peaks.h"

typedef struct {
    const run_record *run;
    saet_sae *sae;
    const saet_splice *at; /* its layers, if the search has a language model */
    peak_table peaks;
} searched_model;

/* Fill in `job`, `count` and each model's `run` and `sae`, and leave the rest as zeros. */
typedef struct {
    report_job *job;
    searched_model models[SAET_MAX_LAYERS];
    int count;
    layer_splices layers; /* of all the models; none without a language model */
    text_sample text;     /* what was searched */
    json_t *vocabulary;   /* its tokens' spellings, once a page has needed them */
    bool is_makeshift;    /* a later search may have more rows, or the language model */
} search;

/* True if the run has a sample, or text to stand in for one. */
bool saet_can_search(saet_ctx *c, const run_record *run, const report_job *job);
/* Finds every model's peaks. If the language model or the text cannot be used, it warns, and makes
   do with the sample. */
void saet_search(saet_ctx *c, search *s);
/* The "passages" of one model's page, as JSON text to free(). Call it once for each. */
char *saet_found_passages(saet_ctx *c, search *s, searched_model *model);
/* Frees the models and all that was found. */
void saet_end_search(saet_ctx *c, search *s);

#endif
