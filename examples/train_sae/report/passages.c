#include "passages.h"

#include "../stops.h"
#include "peaks.h"
#include "sample.h"

#include <saetape/ops.h>
#include <saetape/tape.h>

#include <stdlib.h>
#include <string.h>

enum { CHUNK_ROWS = 2048 };

typedef struct {
    saet_sae *sae;
    saet_device device;
    double scale; /* it takes raw rows times this */
} scaled_model;

static void search_chunk(saet_ctx *c, scaled_model model, const text_sample *sample, row_span own,
                         peak_table *table) {
    int64_t first = own.start - lesser(own.start, TOKENS_BEFORE);
    int64_t end = lesser(own.stop + TOKENS_AFTER, sample->rows);
    saet_scope scope = saet_scope_begin(c);
    saet_tensor raw = saet_to(c, saet_slice(c, sample->activations, 0, first, end), model.device);
    /* A transcoder's target plays no part in its codes. */
    saet_tensor rows[] = {saet_scale(c, saet_cast(c, raw, SAET_F32), model.scale), SAET_NONE};
    add_peaks(c, table, saet_sae_encode(c, model.sae, rows),
              (text_chunk){first, own, sample->numbers});
    saet_scope_end(c, scope);
    if (stop_signal) saet_fail(c, SAET_ERROR_STATE, "a signal stopped the search for them");
}

static json_t *search(saet_ctx *c, scaled_model model, const char *home) {
    json_t *passages = json_object();
    text_sample sample = load_sample(c, home);
    peak_table table;
    if (new_peak_table(c, saet_sae_latents(c, model.sae), &table)) {
        for (int64_t row = 0; row < sample.rows && saet_ok(c); row += CHUNK_ROWS)
            search_chunk(c, model, &sample, (row_span){row, lesser(row + CHUNK_ROWS, sample.rows)},
                         &table);
        if (saet_ok(c)) add_text(c, &sample, passages);
        add_peaks_to_json(c, &table, model.scale, passages);
    }
    free_peak_table(&table);
    free_sample(c, &sample);
    return passages;
}

static void write_compact(saet_ctx *c, const char *path, const json_t *value) {
    char *text = compact_json(c, value);
    if (!text) return;
    saet_writer *writer = saet_writer_open(c, path);
    saet_writer_write(c, writer, text, strlen(text));
    saet_writer_commit(c, writer);
    free(text);
}

static json_t *search_latest_model(saet_ctx *c, const run_record *run, saet_device device) {
    saet_scope scope = saet_scope_begin(c);
    scaled_model model = {.device = device, .scale = 1};
    model.sae = has_finished(run) ? saet_sae_load(c, run->folder, NULL, device)
                                  : checkpoint_model(c, &run->checkpoint, device, &model.scale);
    saet_no_grad_begin(c);
    json_t *passages = search(c, model, run->home.text);
    saet_no_grad_end(c);
    saet_scope_end(c, scope);
    saet_sae_free(c, model.sae);
    if (has_finished(run))
        write_compact(c, path_in(c, run->folder, PASSAGES_FILE).text, passages);
    else
        saet_json_set(c, passages, "step", json_integer(run->checkpoint.step));
    return passages;
}

json_t *passages_of(saet_ctx *c, const run_record *run, report_job *job) {
    json_t *passages =
        has_finished(run) ? read_object_if_there(c, run->folder, PASSAGES_FILE) : NULL;
    bool has_model = has_finished(run) || (run->checkpoint.state && !has_diverged(run));
    if (!passages && job->seeks_passages && has_model && folder_has(c, run->home.text, SAMPLE_FILE))
        passages = search_latest_model(c, run, job->device);
    if (!excuse(c, "the report has no passages")) return passages;
    job->lost_passages = true;
    json_decref(passages);
    return NULL;
}
