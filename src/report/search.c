/* The rows come a chunk at a time from the sample, or from the run's text if that gives more. */
#include "report/search.h"

#include "io/common.h"
#include "lm/tokenizer/vocabulary.h"
#include "report/corpus.h"
#include "report/effects.h"
#include "report/spellings.h"
#include "saetape/ops.h"
#include "saetape/tape.h"

#include <math.h>
#include <stdlib.h>

enum { CHUNK_ROWS = 2048, MOST_CORPUS_ROWS = 1 << 20 };

/* How many rows to make from the text, or 0 if a sample of so many layers has as many. They cost at
   most a twentieth of the language model's work, which the runs of a sweep shared. */
static int64_t corpus_rows(saet_ctx *c, const run_record *run, int layers, const report_job *job) {
    if (!saet_is_from_text(run) || !saet_has_finished(run)) return 0;
    double rows = saet_setting_of(run, "tokens") / 20 / fmax(job->runs_in_sweep, 1);
    double held_out = saet_folder_has(c, run->home.text, SAMPLE_FILE)
                          ? saet_setting_of(run, "holdout") + saet_setting_of(run, "context")
                          : 0;
    double in_sample = fmin(fmax(held_out, 0), (double)saet_sample_room(layers));
    return rows > in_sample ? (int64_t)fmin(rows, MOST_CORPUS_ROWS) : 0;
}

bool saet_can_search(saet_ctx *c, const run_record *run, const report_job *job) {
    return saet_folder_has(c, run->home.text, SAMPLE_FILE) || corpus_rows(c, run, 1, job) > 0;
}

static bool is_stopped(const search *s) {
    return s->job->options.stop && *s->job->options.stop;
}

static void fail_if_stopped(saet_ctx *c, const search *s) {
    if (is_stopped(s)) saet_fail(c, SAET_ERROR_STATE, "a signal stopped the search for them");
}

/* Turns an error into a warning, unless a stop is its cause. */
static bool does_without(saet_ctx *c, const search *s, const char *consequence) {
    return !is_stopped(s) && saet_error_to_warning(c, s->job, consequence);
}

static void start_tables(saet_ctx *c, search *s) {
    for (searched_model *m = s->models; m < s->models + s->count; m++) {
        saet_free_peak_table(&m->peaks);
        saet_new_peak_table(c, saet_sae_dictionaries(c, m->sae) * saet_sae_latents(c, m->sae),
                            &m->peaks);
    }
}

/* `raw` has the rows of each of the model's layers. */
static void add_chunk(saet_ctx *c, const search *s, searched_model *m, const saet_tensor *raw,
                      text_chunk chunk) {
    saet_scope scope = saet_scope_begin(c);
    saet_tensor rows[2 * SAET_MAX_LAYERS] = {SAET_NONE}; /* targets play no part in the codes */
    for (int i = 0; i < saet_sae_layers(c, m->sae); i++) {
        saet_tensor own = saet_cast(c, saet_to(c, raw[i], s->job->options.device), SAET_F32);
        rows[i] = saet_scale(c, own, saet_sae_scale(c, m->sae, i));
    }
    saet_add_peaks(c, &m->peaks, saet_sae_encode(c, m->sae, rows), chunk);
    saet_scope_end(c, scope);
}

static void search_sample_with(saet_ctx *c, const search *s, searched_model *m) {
    const char *hook = m->run->is_member ? saet_names_of_layer(m->run, 0).hook : NULL;
    int layers = saet_sae_layers(c, m->sae);
    saet_tensor all[SAET_MAX_LAYERS], raw[SAET_MAX_LAYERS] = {SAET_NONE};
    for (int i = 0; i < layers; i++)
        all[i] = saet_sampled_layer(c, &s->text, saet_sample_key(hook, i, layers));
    for (int64_t row = 0; row < s->text.rows && saet_ok(c) && !is_stopped(s); row += CHUNK_ROWS) {
        row_span own = {row, min_i64(row + CHUNK_ROWS, s->text.rows)};
        int64_t first = max_i64(row - TOKENS_BEFORE, 0);
        int64_t end = min_i64(own.stop + TOKENS_AFTER, s->text.rows);
        for (int i = 0; i < layers; i++) raw[i] = saet_slice(c, all[i], 0, first, end);
        add_chunk(c, s, m, raw, (text_chunk){first, own, s->text.numbers});
    }
}

static void search_sample(saet_ctx *c, search *s) {
    saet_free_sample(c, &s->text);
    s->text = saet_load_sample(c, s->models->run->home.text);
    start_tables(c, s);
    for (searched_model *m = s->models; m < s->models + s->count && !is_stopped(s); m++) {
        saet_scope scope = saet_scope_begin(c);
        search_sample_with(c, s, m);
        saet_scope_end(c, scope);
    }
}

static void search_corpus(saet_ctx *c, search *s, int64_t most_rows) {
    corpus text = saet_open_corpus(c, s->models->run, &s->layers, most_rows, s->job);
    start_tables(c, s);
    for (bool has_more = true; has_more && !is_stopped(s);) {
        saet_scope scope = saet_scope_begin(c);
        int64_t first = text.seen.rows;
        saet_tensor rows[SAET_MAX_LAYERS];
        has_more = saet_next_corpus_rows(c, &text, rows);
        text_chunk chunk = {first, {first, text.seen.rows}, text.seen.numbers};
        for (int i = 0; i < s->count && has_more && text.seen.rows > first; i++)
            add_chunk(c, s, &s->models[i], rows + (s->models[i].at - s->layers.at), chunk);
        saet_scope_end(c, scope);
    }
    saet_text_close(c, text.reader);
    s->text = text.seen;
}

static void open_language_models(saet_ctx *c, search *s) {
    for (searched_model *m = s->models; m < s->models + s->count; m++) {
        if (saet_layers_of(m->run) != saet_sae_layers(c, m->sae))
            saet_fail(c, SAET_ERROR_INPUT, "%s/%s does not list the model's layers", m->run->folder,
                      NOTES_FILE);
        m->at = saet_add_splices(c, &s->layers, m->run, s->job->options.device);
    }
    if (!saet_ok(c)) saet_close_splices(c, &s->layers);
}

void saet_search(saet_ctx *c, search *s) {
    if (!saet_ok(c) || s->count == 0) return;
    const volatile sig_atomic_t *callers_interrupt = saet_interrupt_when(c, s->job->options.stop);
    saet_scope scope = saet_scope_begin(c);
    saet_no_grad_begin(c);
    if (saet_is_from_text(s->models->run)) open_language_models(c, s);
    s->is_makeshift = does_without(c, s, "the report does without the language model");
    /* The first model decides, since a suite's members finish together. */
    int64_t rows =
        s->layers.count > 0 ? corpus_rows(c, s->models->run, s->layers.count, s->job) : 0;
    if (rows > 0) search_corpus(c, s, rows);
    bool lacks_text = does_without(c, s, "the report does without the text");
    if (rows == 0 || lacks_text) search_sample(c, s);
    s->is_makeshift |= lacks_text;
    fail_if_stopped(c, s);
    saet_no_grad_end(c);
    saet_scope_end(c, scope);
    saet_interrupt_when(c, callers_interrupt);
}

static token_effects effects_of(saet_ctx *c, const search *s, const searched_model *model) {
    if (s->layers.count == 0 || !saet_ok(c)) return (token_effects){.count = 0};
    const volatile sig_atomic_t *callers_interrupt = saet_interrupt_when(c, s->job->options.stop);
    saet_no_grad_begin(c);
    token_effects effects = saet_find_effects(c, model->at, model->sae, &model->peaks);
    saet_no_grad_end(c);
    saet_interrupt_when(c, callers_interrupt);
    does_without(c, s, "the report does not show which tokens the latents promote");
    return effects;
}

static json_t *vocabulary_of(saet_ctx *c, const search *s) {
    char *own =
        s->layers.count > 0 && saet_ok(c) ? saet_vocabulary_json(c, s->layers.at->tokenizer) : NULL;
    json_t *all = saet_parse_vocabulary(
        c, own ? own : saet_file_metadata(c, s->text.file, "vocabulary"), s->job);
    free(own);
    return all;
}

/* Takes over both texts. With no `value`, it returns the object as it is. */
static char *with_member(saet_ctx *c, char *object, const char *key, char *value) {
    if (!value && saet_ok(c)) return object;
    char *all = saet_json_text_with(c, object, key, value);
    free(object);
    free(value);
    return all;
}

char *saet_found_passages(saet_ctx *c, search *s, searched_model *model) {
    fail_if_stopped(c, s);
    if (!saet_ok(c)) return NULL;
    json_t *passages = json_object();
    saet_json_set(c, passages, "rows", json_integer(s->text.rows));
    saet_json_set(c, passages, "stride", json_integer(model->peaks.stride));
    saet_json_set(c, passages, "reach", json_pack("[ii]", TOKENS_BEFORE, TOKENS_AFTER));
    if (!saet_has_finished(model->run))
        saet_json_set(c, passages, "step", json_integer(model->run->checkpoint.step));
    text_sample shown = {.file = NULL};
    if (!s->text.file) shown = saet_keep_shown_rows(c, &model->peaks, &s->text);
    saet_add_sample_text(c, s->text.file ? &s->text : &shown, passages);
    saet_free_sample(c, &shown);
    token_effects effects = effects_of(c, s, model);
    if (!s->vocabulary) s->vocabulary = vocabulary_of(c, s);
    saet_add_spellings(c, s->vocabulary, &effects, passages);

    char *text = saet_compact_json(c, passages);
    text = with_member(c, text, "effects", saet_effects_as_json(c, &effects));
    text = with_member(c, text, "latents", saet_peaks_as_json(c, &model->peaks, model->sae));
    saet_free_effects(&effects);
    json_decref(passages);
    return text;
}

void saet_end_search(saet_ctx *c, search *s) {
    for (; s->count > 0; s->count--) {
        saet_free_peak_table(&s->models[s->count - 1].peaks);
        saet_sae_free(c, s->models[s->count - 1].sae);
    }
    saet_free_sample(c, &s->text);
    saet_close_splices(c, &s->layers);
    json_decref(s->vocabulary);
    s->vocabulary = NULL;
}
