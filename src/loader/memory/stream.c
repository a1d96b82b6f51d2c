#include "loader/data/held_out.h"
#include "loader/data/settings.h"
#include "loader/data/survey.h"
#include "loader/memory/given.h"
#include "loader/memory/memory.h"
#include "loader/pipe/start_file.h"
#include "saetape/ops.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

#define STREAM_SETTING "reading from a stream in memory"

static bool is_stopped(const dataset *data) {
    return data->options.stop && *data->options.stop;
}

/* The span that has the next row. NULL at the end, at a stop, or on error. */
static const row_span *next_span(saet_ctx *c, dataset *data, int64_t end_row) {
    memory_state *m = memory_of(data);
    if (m->sample.rows && m->next_row < m->sample.end) return &m->sample;
    saet_span_free(c, data, &m->sample);
    while (m->next_row >= m->given.end && !m->has_ended && !is_stopped(data) && saet_ok(c))
        m->has_ended = !saet_memory_ask(c, data, end_row) && !is_stopped(data);
    return m->next_row < m->given.end && saet_ok(c) ? &m->given : NULL;
}

/* One stream's part of the next `count` rows. */
static saet_tensor next_rows(saet_ctx *c, const dataset *data, const row_span *span, int index,
                             int64_t count) {
    int64_t first = memory_of(data)->next_row - span->first;
    return saet_slice(c, span->rows[index], 0, first, first + count);
}

static void ended_early(saet_ctx *c, const dataset *data, int64_t rows) {
    if (is_stopped(data))
        saet_fail(c, SAET_ERROR_STATE, "stopped while waiting for the first rows");
    else
        saet_fail(c, SAET_ERROR_IO, "%s ended after only %" PRId64 " rows", memory_of(data)->name,
                  rows);
}

/* The run's last batch may be short. */
static bool is_cut(const dataset *data, int64_t rows) {
    return rows < data->options.pipe_rows - data->options.batch;
}

/* Starting. */

static void lay_out_windows(dataset *data) {
    const saet_loader_options *o = &data->options;
    data->order.windows = INT64_MAX;
    data->order.window_rows = saet_dataset_settle_buffer(data);
    if (o->pipe_rows > 0) /* more would only take memory */
        data->order.window_rows = min_i64(data->order.window_rows, max_i64(o->pipe_rows, o->batch));
    data->holds_out_late = data->order.stretch_place == AT_RANDOM;
}

/* What is left of the run is split evenly, as rows that are reused in a small last window would
   come again too soon. Beyond that, the program is asked for no more than a batch at a time. */
static int64_t rows_in_window(const dataset *data, int64_t first_row) {
    int64_t most = data->order.window_rows, planned = data->options.pipe_rows;
    int64_t left = planned == 0 ? most : max_i64(planned - first_row, data->options.batch);
    return divide_up(left, divide_up(left, most));
}

/* Keeps a copy of the first rows, up to `wanted`, and returns how many there were. */
static int64_t copy_sample(saet_ctx *c, dataset *data, int64_t wanted) {
    memory_state *m = memory_of(data);
    saet_tensor *copy = saet_io_zeroed(c, data->count, sizeof *copy);
    if (!copy) return 0;
    for (int i = 0; i < data->count; i++)
        copy[i] = saet_empty(c, SAET_SHAPE(wanted, data->streams[i].width), data->streams[i].dtype,
                             data->options.device);
    for (const row_span *span; m->next_row < wanted && (span = next_span(c, data, wanted));) {
        int64_t count = min_i64(span->end, wanted) - m->next_row;
        saet_scope scope = saet_scope_begin(c);
        for (int i = 0; i < data->count; i++)
            if (!data->streams[i].absent)
                saet_assign(c, saet_slice(c, copy[i], 0, m->next_row, m->next_row + count),
                            next_rows(c, data, span, i, count));
        saet_scope_end(c, scope);
        m->next_row += count;
    }
    m->sample = (row_span){copy, 0, m->next_row};
    return m->next_row;
}

/* Held-out rows are spread over the rows that the run will take. If it has not said, they are the
   first. */
static void start_new(saet_ctx *c, dataset *data, window_place *place) {
    int64_t total = data->options.pipe_rows;
    int64_t held_out =
        saet_held_wanted(data, total ? total : saet_dataset_default_buffer(data) / 2);
    bool is_spread = total > held_out;
    data->order.stretch_place = is_spread ? AT_RANDOM : AT_THE_START;
    saet_held_lay_out(c, data, held_out, is_spread ? total : INT64_MAX);
    lay_out_windows(data);

    int64_t wanted = saet_order_data_row(&data->order, saet_sample_rows(data) - 1) + 1;
    if (is_spread) wanted = min_i64(wanted, total);
    int64_t seen = copy_sample(c, data, wanted);
    if (seen < wanted && (is_stopped(data) || is_cut(data, seen))) ended_early(c, data, seen);
    int64_t rows = seen - saet_order_held_out(&data->order, 0, seen, NULL);
    if (!saet_ok(c) || !saet_held_check_count(c, rows > 0 ? 0 : held_out, seen) ||
        !saet_settings_settle(c, data, NULL) || !saet_survey_sample(c, data, rows))
        return;
    if (!is_spread) saet_held_read_all(c, data);
    place->first_row = is_spread ? 0 : held_out;
    place->rows = rows_in_window(data, place->first_row);
}

static void resume(saet_ctx *c, dataset *data, const json_t *saved, window_place *place) {
    memory_state *m = memory_of(data);
    saet_held_resume_spread(c, data, saved);
    lay_out_windows(data);
    if (!saet_settings_settle(c, data, saved)) return;
    place->rows = saet_state_number(c, saved, "window_rows");
    if (place->rows < 1 || place->rows > data->options.buffer)
        saet_fail(c, SAET_ERROR_INPUT, "cannot resume: the loader's saved state is damaged");
    data->order.window_rows = max_i64(data->order.window_rows, place->rows);
    data->fingerprint = (uint32_t)saet_state_number(c, saved, "fingerprint");
    m->resumed_mark = json_incref(json_object_get(saved, "position"));
    if (saet_ok(c)) saet_start_file_load(c, data, data->options.pipe_start);
}

static void start(saet_ctx *c, dataset *data, const json_t *saved, loader_place *start_place) {
    memory_state *m = memory_of(data);
    window_place *place = &start_place->window;
    if (saved && !json_object_get(json_object_get(saved, "settings"), STREAM_SETTING))
        saet_fail(c, SAET_ERROR_INPUT, "cannot resume: the run's rows did not come as a stream");
    if (saved) place->first_row = saet_state_number(c, saved, "window_first_row");
    m->next_row = m->given.end = place->first_row;
    if (!next_span(c, data, m->next_row + 1)) {
        ended_early(c, data, m->next_row);
        return;
    }
    data->order.first_at_the_start = true;
    if (saved)
        resume(c, data, saved, place);
    else
        start_new(c, data, place);
    m->first_window = place->number;
    m->next_row = place->first_row;
}

static void add_settings(saet_ctx *c, const dataset *data, json_t *settings) {
    (void)data;
    saet_json_set(c, settings, STREAM_SETTING, json_true());
}

static void save_place(saet_ctx *c, const dataset *data, const window_place *place, json_t *state) {
    json_t *mark = place->restart.position;
    saet_state_set_number(c, state, "window_first_row", place->first_row);
    saet_state_set_number(c, state, "window_rows", place->rows);
    saet_json_set(c, state, "position", mark ? json_incref(mark) : json_null());
    saet_held_save_spread(c, data, state);
}

/* Reading. */

static void add_to_window(saet_ctx *c, dataset *data, window *w, const row_span *span) {
    memory_state *m = memory_of(data);
    destination to = {&w->list, m->next_row - w->place.first_row, w->values, NULL};
    int64_t count = min_i64(span->end - m->next_row, w->place.rows - to.slot);
    saet_scope scope = saet_scope_begin(c);
    for (int i = 0; i < data->count; i++)
        if (destination_takes(to, &data->streams[i]))
            saet_assign(c, saet_slots_at(c, data, &data->streams[i], to, count),
                        next_rows(c, data, span, i, count));
    saet_scope_end(c, scope);
    m->next_row += count;
    saet_table_read_before(c, &w->held_out, data, m->next_row);
}

/* Measuring waits for the device, so it is done for many of the program's tensors together. */
static void measure_window(saet_ctx *c, const dataset *data, window *w) {
    for (const stream *s = data->streams; s < streams_end(data); s++) {
        if (!stream_is_real(s)) continue;
        int64_t most = saet_rows_at_once(data, s);
        for (destination at = {&w->list, 0, w->values, NULL}; at.slot < w->list.count;
             at.slot += most) {
            saet_scope scope = saet_scope_begin(c);
            int64_t count = min_i64(most, w->list.count - at.slot);
            saet_note_distances(c, data, s, saet_slots_at(c, data, s, at, count), at);
            saet_scope_end(c, scope);
        }
    }
}

/* The first row's distance marks a window. Another machine may round it otherwise. */
static void mark_window(dataset *data, window *w) {
    memory_state *m = memory_of(data);
    double mark = w->list.distances[0], before = json_number_value(m->resumed_mark);
    w->place.restart.position = saet_json_number(mark);
    if (json_is_number(m->resumed_mark) && !(fabs(mark - before) <= 1e-3 * before)) {
        row_warning warning = {.row = -1};
        (void)snprintf(warning.text, sizeof warning.text,
                       "%.200s has other rows than before, so the run goes on with those, and not "
                       "with the batches that it would have had",
                       m->name);
        saet_dataset_warn(data, &warning);
    }
    json_decref(m->resumed_mark);
    m->resumed_mark = NULL;
}

static void fill(saet_ctx *c, dataset *data, window *w, reader_team *readers) {
    (void)readers;
    memory_state *m = memory_of(data);
    window_place *place = &w->place;
    if (m->next_row == place->first_row) { /* the window is new */
        if (place->number > m->first_window) place->rows = rows_in_window(data, place->first_row);
        saet_table_free(&w->held_out, data);
        saet_table_of_held_out(c, &w->held_out, data, m->next_row, m->next_row + place->rows);
    }
    int64_t end_row = place->first_row + place->rows;
    for (const row_span *span; m->next_row < end_row && (span = next_span(c, data, end_row));)
        add_to_window(c, data, w, span);
    if (is_stopped(data) || !saet_ok(c)) return;

    place->rows = m->next_row - place->first_row;
    saet_rows_begin(&w->list, place->rows);
    for (int64_t slot = 0; slot < place->rows; slot++) w->list.rows[slot] = place->first_row + slot;
    measure_window(c, data, w);
    w->is_unfinished = false;
    w->is_past_the_end = place->rows == 0;
    if (place->rows > 0) mark_window(data, w);
}

/* As for a pipe, a cut is reported before any of the short window is used. */
static void check_for_cut(saet_ctx *c, dataset *data, const window_place *place) {
    memory_state *m = memory_of(data);
    int64_t rows = place->first_row + place->rows;
    if (!m->has_ended || !is_cut(data, rows) || m->cut_was_reported) return;
    m->cut_was_reported = true;
    ended_early(c, data, rows);
}

const source_type saet_streamed_memory_source = {
    .fills_in_turn = true,
    .open_stream = saet_memory_open_stream,
    .start = start,
    .fill = fill,
    .locate = saet_memory_locate,
    .add_settings = add_settings,
    .close = saet_memory_close,
    .read_table = saet_memory_read_table,
    .check_window = check_for_cut,
    .save_place = save_place,
    .save_start = saet_start_file_save,
};
