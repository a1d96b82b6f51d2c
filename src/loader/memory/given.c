#include "loader/memory/given.h"

#include "io/arguments.h"
#include "saetape/ops.h"

#include <inttypes.h>
#include <stdlib.h>

static void open_source(saet_ctx *c, dataset *data, const char *name) {
    memory_state *m = data->source_state = saet_io_zeroed(c, 1, sizeof *m);
    if (!m) return;
    m->source = *data->options.memory;
    m->name = saet_copy_text(c, name);
    m->keys = saet_io_zeroed(c, data->count, sizeof *m->keys);
    if (!m->source.vocabulary) return;
    data->streams->metadata = json_object();
    saet_json_set(c, data->streams->metadata, "vocabulary", saet_json_string(m->source.vocabulary));
}

void saet_memory_open_stream(saet_ctx *c, dataset *data, stream *s, const saet_stream_options *o) {
    if (s == data->streams)
        open_source(c, data, o->paths[0]);
    else if (!s->shares_files)
        saet_fail(c, SAET_ERROR_ARGUMENT, "with rows in memory, no stream can come from files");
    if (!saet_ok(c)) return;
    memory_state *m = memory_of(data);
    m->keys[s - data->streams] = s->key;
    s->first_file = m->name;
    const char *origin = s->integers ? NULL : m->source.sae_lens;
    if (origin) s->origin = saet_json_parse(c, origin, strlen(origin), "the rows' sae_lens");
}

void saet_span_free(saet_ctx *c, const dataset *data, row_span *span) {
    for (int i = 0; span->rows && i < data->count; i++) saet_free(c, span->rows[i]);
    free(span->rows);
    *span = (row_span){NULL, span->end, span->end};
}

void saet_memory_close(saet_ctx *c, dataset *data) {
    memory_state *m = memory_of(data);
    if (!m) return;
    saet_span_free(c, data, &m->given);
    saet_span_free(c, data, &m->sample);
    json_decref(m->resumed_mark);
    free(m->keys);
    free(m->name);
    free(m);
}

row_location saet_memory_locate(const dataset *data, const stream *s, int64_t row) {
    (void)s;
    return (row_location){memory_of(data)->name, row};
}

/* Checks one stream's part of what was given. The first part decides its width and dtype. */
static void admit(saet_ctx *c, const memory_state *m, stream *s, saet_tensor rows, int64_t count) {
    const char *key = s->key ? s->key : "rows";
    if (saet_is_none(rows)) {
        if (s->optional && s->width == 0) s->absent = true;
        if (!s->absent) saet_fail(c, SAET_ERROR_INPUT, "%s has no %s", m->name, key);
        return;
    }
    saet_array a = saet_read(c, rows);
    saet_dtype dtype = s->integers ? SAET_I64 : a.dtype == SAET_F64 ? SAET_F32 : a.dtype;
    int64_t width = s->integers ? 1 : s->width > 0 ? s->width : max_i64(a.shape.dims[1], 1);
    if (!(SAET_DTYPE_BIT(a.dtype) & (s->integers ? SAET_INTEGERS : SAET_FLOATS)))
        saet_fail(c, SAET_ERROR_INPUT, "%s has %s of %s, where %s are needed", m->name, key,
                  saet_dtype_name(a.dtype), s->integers ? "integers" : "real numbers");
    else if (!saet_same_shape(a.shape, SAET_SHAPE(count, width)))
        saet_fail(c, SAET_ERROR_INPUT, "%s has %s of shape %s at row %" PRId64 ", instead of %s",
                  m->name, key, saet_shape_text(a.shape).text, m->given.first,
                  saet_shape_text(SAET_SHAPE(count, width)).text);
    else if (s->width > 0 && s->dtype != dtype && s->dtype != SAET_F32)
        saet_fail(c, SAET_ERROR_INPUT, "%s changes from %s to %s at row %" PRId64, m->name,
                  saet_dtype_name(s->dtype), saet_dtype_name(a.dtype), m->given.first);
    if (s->width > 0 || !saet_ok(c)) return;
    s->width = width;
    s->dtype = dtype;
}

bool saet_memory_ask(saet_ctx *c, dataset *data, int64_t end_row) {
    memory_state *m = memory_of(data);
    if (saet_wait(c) != SAET_OK) return false; /* the program may now reuse its memory */
    saet_span_free(c, data, &m->given);
    saet_tensor *rows = m->given.rows = saet_io_zeroed(c, data->count, sizeof *rows);
    if (!rows || !m->source.next(c, m->source.user, m->given.first, end_row - m->given.first,
                                 m->keys, rows, data->count))
        return false;
    int64_t count = saet_is_none(rows[0]) ? 0 : saet_shape_of(c, rows[0]).dims[0];
    for (int i = 0; i < data->count && saet_ok(c); i++) {
        if (!data->streams[i].absent) admit(c, m, &data->streams[i], rows[i], count);
        data->streams[i].end_row = m->given.first + count;
    }
    if (saet_ok(c)) m->given.end += count;
    return saet_ok(c);
}

int64_t saet_rows_at_once(const dataset *data, const stream *s) {
    return divide_up(data->options.device == SAET_CPU ? 1 << 20 : 1 << 25, s->width);
}

static void gather_some(saet_ctx *c, const dataset *data, const stream *s, const row_span *span,
                        destination to, int64_t count) {
    int64_t *places = saet_io_zeroed(c, count, sizeof *places);
    for (int64_t i = 0; places && i < count; i++)
        places[i] = to.list->rows[to.slot + i] - span->first;
    saet_scope scope = saet_scope_begin(c);
    saet_tensor table = span->rows[s - data->streams];
    saet_tensor ids = saet_temporary(
        c, saet_from_host(c, places, SAET_SHAPE(count), SAET_I64, saet_device_of(c, table)));
    saet_place_rows(c, data, s, saet_gather(c, table, ids), to);
    saet_scope_end(c, scope);
    free(places);
}

void saet_span_gather(saet_ctx *c, const dataset *data, const row_span *span, destination to,
                      int64_t count) {
    for (const stream *s = data->streams; s < streams_end(data); s++) {
        if (!destination_takes(to, s)) continue;
        int64_t most = saet_rows_at_once(data, s), end = to.slot + count;
        for (destination at = to; at.slot < end && saet_ok(c); at.slot += most)
            gather_some(c, data, s, span, at, min_i64(most, end - at.slot));
    }
}

void saet_memory_read_table(saet_ctx *c, const dataset *data, row_list *list, char *const *values,
                            int64_t first, int64_t count) {
    const memory_state *m = memory_of(data);
    saet_span_gather(c, data, m->sample.rows ? &m->sample : &m->given,
                     (destination){.list = list, .slot = first, .on_host = values}, count);
}
