/* Finding the passages of a run's latest model, and keeping those of a finished one. */
#include "report/passages.h"

#include <stdlib.h>
#include <string.h>

static void write_text(saet_ctx *c, const char *path, const char *text) {
    if (!text) return;
    saet_writer *writer = saet_writer_open(c, path);
    saet_writer_write(c, writer, text, strlen(text));
    saet_writer_commit(c, writer);
}

/* If there is an error, warns of it, and has the sample kept for another try. */
static bool has_failed(saet_ctx *c, report_job *job) {
    bool failed = saet_error_to_warning(c, job, "the report has no passages");
    job->needs_sample |= failed;
    return failed;
}

static bool has_kept_passages(saet_ctx *c, const run_record *run) {
    return saet_has_finished(run) && saet_folder_has(c, run->folder, PASSAGES_FILE);
}

void saet_seek_passages(saet_ctx *c, const run_record *runs, int count, report_job *job,
                        search *s) {
    s->job = job;
    if (!job->seeks_passages || !saet_ok(c)) return;
    for (const run_record *run = runs; run < runs + count; run++) {
        if (has_kept_passages(c, run) || !saet_has_model(run) || !saet_can_search(c, run, job))
            continue;
        saet_sae *sae = saet_latest_model(c, run, job->options.device);
        if (has_failed(c, job))
            saet_sae_free(c, sae);
        else
            s->models[s->count++] = (searched_model){.run = run, .sae = sae};
    }
    saet_search(c, s);
    if (has_failed(c, job)) saet_end_search(c, s);
}

static char *take_found(saet_ctx *c, search *s, searched_model *model) {
    char *passages = saet_found_passages(c, s, model);
    if (!saet_has_finished(model->run)) return passages;
    if (s->is_makeshift)
        s->job->needs_sample = true; /* so that a later report can do better, and no worse */
    else
        write_text(c, saet_child_path(c, model->run->folder, PASSAGES_FILE).text, passages);
    return passages;
}

/* They are parsed, so that a damaged file cannot damage the page. */
static char *kept_passages(saet_ctx *c, const run_record *run) {
    json_t *kept =
        saet_has_finished(run) ? saet_read_object_if_there(c, run->folder, PASSAGES_FILE) : NULL;
    char *text = kept ? saet_compact_json(c, kept) : NULL;
    json_decref(kept);
    return text;
}

char *saet_passages_of(saet_ctx *c, const run_record *run, search *s) {
    if (!saet_ok(c)) return NULL;
    char *passages = kept_passages(c, run);
    for (int i = 0; i < s->count && !passages; i++)
        if (s->models[i].run == run) passages = take_found(c, s, &s->models[i]);
    if (!has_failed(c, s->job)) return passages;
    free(passages);
    return NULL;
}
