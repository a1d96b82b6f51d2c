#include "loader/model/source.h"

#include "io/arguments.h"
#include "lm/tokenizer/vocabulary.h"
#include "loader/data/held_out.h"
#include "loader/data/settings.h"
#include "loader/data/survey.h"
#include "loader/model/contexts.h"
#include "loader/model/rows.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <zlib.h>

enum { SAMPLE_POSITIONS = 4096, USUAL_HOLD_EVERY = 20 };

typedef struct {
    row_maker model;
    context_source contexts;
    char **texts; /* copies of the paths, and last the column */
    int text_count;
    int64_t held_with_rows; /* of the held-out contexts */
    int64_t planned;      /* the positions that the run will train on, or 0 if that is not known */
    int64_t first_window; /* whose place is settled already */
    int64_t done;         /* positions in the window that is being filled */
    double size;          /* of the sample's rows, by which other weights are noticed */
} model_state;

static model_state *state_of(const dataset *data) {
    return data->source_state;
}

/* Opening. */

static void describe_text(saet_ctx *c, dataset *data, model_state *m,
                          const saet_stream_options *o) {
    const saet_lm_source *given = &m->model.given;
    if (!saet_ok(c) || !(m->texts = saet_io_zeroed(c, o->path_count + 1, sizeof *m->texts))) return;
    m->text_count = o->path_count + 1;
    for (int i = 0; i < o->path_count; i++) m->texts[i] = saet_copy_text(c, o->paths[i]);
    if (given->column) m->texts[o->path_count] = saet_copy_text(c, given->column);
    const saet_loader_options *how = &data->options;
    m->contexts = (context_source){.tokenizer = given->tokenizer,
                                   .options = {.paths = (const char *const *)m->texts,
                                               .path_count = o->path_count,
                                               .column = m->texts[o->path_count],
                                               .context = given->context,
                                               .mixed = how->epochs == 0 && !how->in_order,
                                               .seed = how->seed,
                                               .stop = how->stop},
                                   .is_endless = how->epochs == 0,
                                   .row_limit = how->epochs == 0 ? 0 : how->pipe_rows};
}

static void add_metadata(saet_ctx *c, const row_maker *model, stream *s) {
    char *vocabulary = saet_vocabulary_json(c, model->given.tokenizer);
    s->metadata = json_object();
    saet_json_set(c, s->metadata, "vocabulary", saet_json_string(vocabulary));
    free(vocabulary);
}

static void find_hook(saet_ctx *c, row_maker *model, int index, stream *s, saet_lm *lm) {
    saet_lm_facts facts = saet_lm_describe(c, lm);
    if (model->given.context < 2 || model->given.context > facts.positions)
        saet_fail(c, SAET_ERROR_ARGUMENT,
                  "the context is %" PRId64 " tokens, but %s takes from 2 to %" PRId64,
                  model->given.context, facts.name, facts.positions);
    model->models[index] = lm;
    model->hooks[index] = saet_lm_hook(c, lm, s->key);
    s->width = model->hooks[index].width;
    s->origin = saet_model_origin(c, model, lm, s->key);
}

static void open_stream(saet_ctx *c, dataset *data, stream *s, const saet_stream_options *o) {
    if (s == data->streams) data->source_state = saet_io_zeroed(c, 1, sizeof(model_state));
    model_state *m = state_of(data);
    if (!m) return;
    if (s == data->streams) {
        m->model =
            (row_maker){*data->options.model, saet_io_zeroed(c, data->count, sizeof(saet_lm *)),
                        saet_io_zeroed(c, data->count, sizeof(saet_hook))};
        describe_text(c, data, m, o);
        add_metadata(c, &m->model, s);
    } else if (!s->shares_files) {
        saet_fail(c, SAET_ERROR_ARGUMENT, "with a model, only the first stream has paths");
    }
    if (!saet_ok(c)) return;
    s->first_file = m->texts[0];
    s->dtype = s->integers ? SAET_I64 : SAET_BF16;
    s->width = 1;
    if (!s->integers)
        find_hook(c, &m->model, (int)(s - data->streams), s, o->lm ? o->lm : m->model.given.lm);
}

static void close_model(saet_ctx *c, dataset *data) {
    model_state *m = state_of(data);
    if (!m) return;
    saet_contexts_close(c, &m->contexts);
    for (int i = 0; i < m->text_count; i++) free(m->texts[i]);
    free(m->texts);
    free(m->model.hooks);
    free(m->model.models);
    free(m);
}

/* Starting. A resumed run measures the same sample again, and makes its held-out rows again. */

/* Returns the share of the sample's positions that give rows. */
static double survey(saet_ctx *c, dataset *data) {
    model_state *m = state_of(data);
    context_source own = m->contexts;
    own.hold_most = 0;
    saet_contexts_open(c, &own, NULL);
    saet_tensor contexts =
        saet_contexts_take(c, &own, divide_up(SAMPLE_POSITIONS, m->model.given.context));
    saet_contexts_close(c, &own);
    if (data->options.stop && *data->options.stop)
        saet_fail(c, SAET_ERROR_STATE, "stopped while opening the text");
    if (own.rows == 0)
        saet_fail(c, SAET_ERROR_INPUT, "%s gives no rows: it has only special tokens", m->texts[0]);

    row_table sample = {0};
    if (saet_model_table(c, data, &m->model, contexts, 0, saet_count(c, contexts), 0, &sample))
        saet_survey_table(c, data, &sample);
    saet_table_free(&sample, data);
    saet_array ids = saet_read(c, contexts);
    if (!saet_ok(c)) return 1;
    /* The rows differ by rounding from one machine to the next, so the tokens stand for them. */
    data->fingerprint = (uint32_t)crc32_z(0, ids.data, (size_t)ids.count * sizeof(int32_t));
    for (const stream *s = data->streams; s < streams_end(data); s++)
        m->size += sqrt(s->variance) / s->scale;
    return (double)own.rows / (double)ids.count;
}

/* Held-out contexts are run in fixed groups, so that their rows have the same bits whenever they
   are made. One alone would leave a GPU nearly idle. */
static int64_t held_group(const dataset *data) {
    return data->options.device == SAET_CPU
               ? 1
               : max_i64(4096 / state_of(data)->model.given.context, 1);
}

/* For the held-out contexts before `end`. Zeros stand in for those that a group still lacks. */
static void make_held_out_rows(saet_ctx *c, dataset *data, int64_t end) {
    model_state *m = state_of(data);
    int64_t length = m->model.given.context, group = held_group(data);
    while (m->held_with_rows < end && saet_ok(c)) {
        int64_t start = m->held_with_rows / group * group, stop = min_i64(start + group, end);
        saet_tensor contexts = saet_zeros(c, SAET_SHAPE(group, length), SAET_I32, SAET_CPU);
        int32_t *ids = saet_write(c, contexts).data;
        if (ids)
            memcpy(ids, m->contexts.held + start * length,
                   (size_t)((stop - start) * length) * sizeof *ids);
        row_table table = {0};
        if (saet_model_table(c, data, &m->model, contexts, (m->held_with_rows - start) * length,
                             (stop - start) * length, m->held_with_rows * length, &table) &&
            saet_rows_check_finite(c, data, &table.list)) {
            saet_rows_mark_outliers(data, &table.list, &(row_warning){0});
            saet_held_add(c, data, &table);
        }
        saet_table_free(&table, data);
        saet_free(c, contexts);
        m->held_with_rows = stop;
    }
}

static void make_all_held_out_rows(saet_ctx *c, dataset *data) {
    make_held_out_rows(c, data, state_of(data)->contexts.held_count);
}

/* A buffer that the run would never fill would only take memory. */
static void lay_out_windows(dataset *data) {
    saet_loader_options *o = &data->options;
    int64_t length = state_of(data)->model.given.context;
    if (o->buffer == 0 && o->pipe_rows > 0)
        o->buffer = min_i64(saet_dataset_default_buffer(data),
                            2 * min_i64(o->pipe_rows + o->pipe_rows / 8 + length, INT32_MAX));
    data->order.windows = INT64_MAX;
    data->order.window_rows = max_i64(saet_dataset_settle_buffer(data) / length, 1) * length;
}

static void plan_held_out(saet_ctx *c, dataset *data, const json_t *saved) {
    context_source *contexts = &state_of(data)->contexts;
    int64_t rows = data->options.pipe_rows, length = contexts->options.context;
    int64_t wanted = saet_held_wanted(data, rows > 0 ? rows : INT32_MAX);
    if (rows > 0 && !saved && !saet_held_check_count(c, wanted, rows)) return;
    contexts->hold_most =
        saved ? saet_state_number(c, saved, "hold_most") : divide_up(wanted, length - 1);
    contexts->hold_every = saved      ? saet_state_number(c, saved, "hold_every")
                           : rows > 0 ? rows / (length - 1) / max_i64(contexts->hold_most, 1)
                                      : USUAL_HOLD_EVERY;
    contexts->hold_every = max_i64(contexts->hold_every, 2);
    contexts->hold_most = min_i64(contexts->hold_most, INT32_MAX / length);
    data->held_room = contexts->hold_most * length;
    data->holds_out_late = contexts->hold_most > 0;
}

/* The positions in the window that starts at `first`. What is left of the plan is split evenly, as
   rows that are reused in a small last window would come again too soon. */
static int64_t window_positions(const dataset *data, int64_t first) {
    const model_state *m = state_of(data);
    int64_t most = data->order.window_rows, length = m->model.given.context;
    if (m->planned == 0) return most;
    int64_t left = max_i64(m->planned - first, max_i64(m->planned / 64, data->options.batch));
    return min_i64(divide_up(divide_up(left, divide_up(left, most)), length) * length, most);
}

static void resume(saet_ctx *c, dataset *data, const json_t *saved, window_place *place) {
    model_state *m = state_of(data);
    double size = json_number_value(json_object_get(saved, "size_of_rows"));
    if (!(fabs(size - m->size) <= 0.02 * m->size))
        saet_fail(c, SAET_ERROR_INPUT,
                  "cannot resume: the model's rows are not those that the run began with");
    place->first_row = saet_state_number(c, saved, "window_first_row");
    place->rows = saet_state_number(c, saved, "window_rows");
    if (place->rows < 1 || place->rows > data->order.window_rows ||
        place->rows % m->model.given.context != 0 || !json_object_get(saved, "text_position"))
        saet_fail(c, SAET_ERROR_INPUT, "cannot resume: the loader's saved state is damaged");
    saet_contexts_load_held(c, &m->contexts, json_object_get(saved, "held_out"));
    make_all_held_out_rows(c, data);
}

static void start(saet_ctx *c, dataset *data, const json_t *saved, loader_place *place) {
    model_state *m = state_of(data);
    lay_out_windows(data);
    if (!saet_settings_settle(c, data, saved)) return;
    plan_held_out(c, data, saved);
    context_source reader = m->contexts; /* opened first, so that other text is refused as such */
    saet_contexts_open(c, &reader, json_object_get(saved, "text_position"));
    saet_scope scope = saet_scope_begin(c);
    double share = saet_ok(c) ? survey(c, data) : 1;
    saet_scope_end(c, scope);
    m->contexts = reader;
    if (!saet_ok(c)) return;

    /* A hundredth is added, since the sample's share of special tokens is only an estimate. */
    int64_t rows = data->options.pipe_rows;
    if (rows > 0)
        m->planned =
            (int64_t)fmax(1, fmin(1.01 * (double)rows / share - (double)data->held_room, 0x1p60));
    m->first_window = place->window.number;
    place->window.rows = window_positions(data, 0);
    place->window.restart.position = saet_contexts_position(c, &m->contexts);
    if (saved) resume(c, data, saved, &place->window);
}

static void add_settings(saet_ctx *c, const dataset *data, json_t *settings) {
    saet_json_set(c, settings, "reading from a model", json_true());
    for (const stream *s = data->streams; s < streams_end(data); s++) {
        char key[32];
        (void)snprintf(key, sizeof key, "stream %d's hook", (int)(s - data->streams));
        if (!s->integers) saet_json_set(c, settings, key, saet_json_string(s->key));
    }
}

static void save_place(saet_ctx *c, const dataset *data, const window_place *place, json_t *state) {
    const model_state *m = state_of(data);
    saet_state_set_number(c, state, "window_first_row", place->first_row);
    saet_state_set_number(c, state, "window_rows", place->rows);
    saet_json_set(c, state, "text_position", json_incref(place->restart.position));
    saet_json_set(c, state, "size_of_rows", saet_json_number(m->size));
    saet_state_set_number(c, state, "hold_every", m->contexts.hold_every);
    saet_state_set_number(c, state, "hold_most", m->contexts.hold_most);
    saet_json_set(c, state, "held_out", saet_contexts_save_held(c, &m->contexts));
}

/* Reading. */

static saet_tensor take(saet_ctx *c, dataset *data, int64_t count) {
    context_source *from = &state_of(data)->contexts;
    saet_tensor contexts = saet_contexts_take(c, from, count);
    make_held_out_rows(c, data, from->held_count / held_group(data) * held_group(data));
    if (saet_ok(c) && saet_contexts_repeat(c, from))
        saet_dataset_warn(data,
                          &(row_warning){INT64_MIN, "the text has run out, and starts again"});
    return contexts;
}

/* Enough for the products to run at full speed. On a CPU, more would only delay a stop. */
static int64_t contexts_at_once(const dataset *data) {
    return max_i64(
        (data->options.device == SAET_CPU ? 1024 : 16384) / state_of(data)->model.given.context, 1);
}

/* Every rank reads all the contexts, and runs the model on those that have its slots. */
static void add_to_window(saet_ctx *c, dataset *data, window *w, saet_tensor contexts) {
    model_state *m = state_of(data);
    int64_t own_first = data->rank * slots_of_rank(data), first = max_i64(m->done, own_first);
    int64_t end = min_i64(m->done + saet_count(c, contexts), own_first + slots_of_rank(data));
    if (first < end) {
        saet_model_fill_slots(c, data, &m->model, contexts, first - m->done, end - m->done, w,
                              first - own_first);
        for (int64_t at = first; at < end; at++)
            w->list.rows[at - own_first] = w->place.first_row + at;
        w->list.count = end - own_first;
    }
    m->done += saet_count(c, contexts);
}

static void fill(saet_ctx *c, dataset *data, window *w, reader_team *readers) {
    (void)readers;
    model_state *m = state_of(data);
    const saet_lm_source *given = &m->model.given;
    window_place *place = &w->place;
    if (!place->restart.position) { /* the window is new */
        place->restart.position = saet_contexts_position(c, &m->contexts);
        if (place->number > m->first_window) place->rows = window_positions(data, place->first_row);
        w->list.count = m->done = 0;
    }
    for (bool has_ended = false; m->done < place->rows && !has_ended && saet_ok(c);) {
        if (given->progress) given->progress(given->user, m->done, place->rows);
        saet_scope scope = saet_scope_begin(c);
        saet_tensor contexts = take(
            c, data, min_i64(contexts_at_once(data), (place->rows - m->done) / given->context));
        has_ended = saet_is_none(contexts);
        if (!has_ended) add_to_window(c, data, w, contexts);
        saet_scope_end(c, scope);
        if (data->options.stop && *data->options.stop) return;
    }
    make_all_held_out_rows(c, data);
    w->is_unfinished = !saet_ok(c);
    w->is_past_the_end = m->done == 0 && saet_ok(c);
}

saet_tensor saet_model_next_contexts(saet_ctx *c, dataset *data, int64_t count,
                                     window_place *place) {
    saet_tensor contexts = take(c, data, count);
    make_all_held_out_rows(c, data);
    place->restart.position = saet_contexts_position(c, &state_of(data)->contexts);
    return contexts;
}

saet_tensor saet_model_held_out_contexts(saet_ctx *c, const dataset *data) {
    const context_source *from = &state_of(data)->contexts;
    if (from->held_count == 0) return SAET_NONE;
    saet_shape shape = SAET_SHAPE(from->held_count, from->options.context);
    return saet_temporary(c, saet_from_host(c, from->held, shape, SAET_I32, SAET_CPU));
}

static row_location locate(const dataset *data, const stream *s, int64_t row) {
    (void)data, (void)s;
    return (row_location){"the model's output", row};
}

const source_type saet_model_source = {
    .fills_in_turn = true,
    .open_stream = open_stream,
    .start = start,
    .fill = fill,
    .locate = locate,
    .add_settings = add_settings,
    .close = close_model,
    .save_place = save_place,
};
