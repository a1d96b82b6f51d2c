#include "io/loader/survey.h"

#include "io/common.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <zlib.h>

/* A list of rows, with their values on the host. */
typedef struct {
    row_list list;
    char **values; /* for each stream */
} table;

static bool table_new(saet_ctx *c, table *t, const dataset *data, int64_t room) {
    t->values = saet_io_zeroed(c, data->count, sizeof *t->values);
    return saet_rows_new(c, &t->list, data, room) && t->values;
}

static bool table_read(saet_ctx *c, table *t, const dataset *data, int64_t count) {
    saet_rows_begin(&t->list, count);
    for (int i = 0; i < data->count; i++) {
        const stream *s = &data->streams[i];
        if (s->absent) continue;
        t->values[i] = saet_io_zeroed(c, count, (size_t)stream_row_bytes(s));
        if (!t->values[i] || !saet_rows_read(c, data, s, &t->list, 0, count, t->values[i]))
            return false;
    }
    return saet_rows_check_finite(c, data, &t->list);
}

static void table_free(table *t, const dataset *data) {
    for (int i = 0; t->values && i < data->count; i++) free(t->values[i]);
    free(t->values);
    saet_rows_free(&t->list);
}

/* Moves the kept rows to the front, and returns how many they are. */
static int64_t compact(const row_list *list, void *values, int64_t row_bytes) {
    int64_t kept = 0;
    for (int64_t slot = 0; slot < list->count; slot++)
        if (list->kept[slot])
            memmove((char *)values + kept++ * row_bytes, (char *)values + slot * row_bytes,
                    (size_t)row_bytes);
    return kept;
}

static int compare_floats(const void *left, const void *right) {
    float a = *(const float *)left, b = *(const float *)right;
    return (a > b) - (a < b);
}

static double median_norm(saet_ctx *c, const row_list *list, const float *squared_norms) {
    float *sorted = saet_io_zeroed(c, list->count, sizeof *sorted);
    if (!sorted) return 0;
    memcpy(sorted, squared_norms, (size_t)list->count * sizeof *sorted);
    int64_t count = compact(list, sorted, sizeof *sorted);
    qsort(sorted, (size_t)count, sizeof *sorted, compare_floats);
    double median = count > 0 ? sqrt((double)sorted[(count - 1) / 2]) : 0;
    free(sorted);
    return median;
}

static void widen(const stream *s, const char *rows, int64_t index, float *row) {
    saet_elements_convert(saet_element_of_dtype(s->dtype), rows + index * stream_row_bytes(s),
                          SAET_F32, row, s->width);
}

/* Sums the mean row into the zeroed `mean`, and returns the mean norm. `row` is scratch. */
static double mean_of(const stream *s, const char *rows, int64_t count, float *row, double *mean) {
    double norms = 0;
    for (int64_t i = 0; i < count; i++) {
        widen(s, rows, i, row);
        double squared = 0;
        for (int64_t j = 0; j < s->width; j++) {
            squared += (double)row[j] * row[j];
            mean[j] += row[j];
        }
        norms += sqrt(squared);
    }
    for (int64_t j = 0; j < s->width; j++) mean[j] /= (double)count;
    return norms / (double)count;
}

/* A second pass about the mean, so that a large mean does not swamp a small variance. */
static double variance_of(const stream *s, const char *rows, int64_t count, float *row,
                          const double *mean) {
    double squared = 0;
    for (int64_t i = 0; i < count; i++) {
        widen(s, rows, i, row);
        for (int64_t j = 0; j < s->width; j++) squared += (row[j] - mean[j]) * (row[j] - mean[j]);
    }
    return squared / (double)count;
}

static void measure(saet_ctx *c, stream *s, const char *rows, int64_t count) {
    float *row = saet_io_zeroed(c, s->width, sizeof *row);
    double *mean = saet_io_zeroed(c, s->width, sizeof *mean);
    if (row && mean) {
        double mean_norm = mean_of(s, rows, count, row, mean);
        if (s->scale == 0) s->scale = mean_norm > 0 ? sqrt((double)s->width) / mean_norm : 1;
        s->variance = variance_of(s, rows, count, row, mean) * s->scale * s->scale;
        for (int64_t j = 0; j < s->width; j++) mean[j] *= s->scale;
        s->mean = saet_from_host(c, mean, SAET_SHAPE(s->width), SAET_F64, SAET_CPU);
    }
    free(mean);
    free(row);
}

int64_t saet_sample_rows(const dataset *data) {
    enum { FEWEST = 2048, MOST = 16384, VALUES = 1 << 24 };
    return min_i64(MOST, max_i64(FEWEST, VALUES / saet_dataset_width(data)));
}

uint32_t saet_survey_sample(saet_ctx *c, dataset *data, const row_order *order, double drop_factor,
                            row_warning *warning) {
    table sample = {0};
    row_list *list = &sample.list;
    uLong crc = 0;
    if (table_new(c, &sample, data, saet_sample_rows(data)) &&
        table_read(c, &sample, data, saet_order_sample(order, list->room, list->rows))) {
        for (stream *s = data->streams; s < streams_end(data); s++)
            if (stream_is_real(s)) s->median_norm = median_norm(c, list, rows_norms(list, data, s));
        saet_rows_screen(data, list, drop_factor, warning);
        for (stream *s = data->streams; s < streams_end(data); s++) {
            if (!stream_is_real(s)) continue;
            char *rows = sample.values[s - data->streams];
            int64_t count = compact(list, rows, stream_row_bytes(s));
            if (count == 0)
                saet_fail(c, SAET_ERROR_INPUT, "the data's masks leave no rows to measure");
            crc = crc32_z(crc, (const Bytef *)rows, (size_t)(count * stream_row_bytes(s)));
            measure(c, s, rows, count);
        }
    }
    table_free(&sample, data);
    return (uint32_t)crc;
}

void saet_survey_held_out(saet_ctx *c, dataset *data, const row_order *order, double drop_factor,
                          row_warning *warning) {
    table held = {0};
    if (table_new(c, &held, data, order->held_out) &&
        table_read(c, &held, data, saet_order_held_out(order, held.list.rows))) {
        saet_rows_screen(data, &held.list, drop_factor, warning);
        for (stream *s = data->streams; s < streams_end(data); s++) {
            if (s->absent) continue;
            char *rows = held.values[s - data->streams];
            int64_t count = compact(&held.list, rows, stream_row_bytes(s));
            s->held_out = saet_from_host(c, rows, SAET_SHAPE(count, s->width), s->dtype, SAET_CPU);
        }
        int64_t kept = compact(&held.list, held.list.rows, sizeof *held.list.rows);
        data->held_out_numbers =
            saet_from_host(c, held.list.rows, SAET_SHAPE(kept), SAET_I64, SAET_CPU);
    }
    table_free(&held, data);
}

int64_t saet_count_unmasked(saet_ctx *c, const dataset *data, const row_order *order) {
    bool masked = false;
    for (stream *s = data->streams; s < streams_end(data); s++)
        masked = masked || (s->masked && !s->absent);
    if (!masked) return order->rows;

    row_order in_order = *order;
    in_order.in_order = true;
    row_list list;
    int64_t unmasked = 0;
    bool ok = saet_rows_new(c, &list, data, order->window_rows);
    for (int64_t window = 0; ok && window < order->windows; window++) {
        saet_rows_begin(&list, saet_order_window(&in_order, window, list.rows));
        for (stream *s = data->streams; s < streams_end(data); s++)
            if (s->masked && !s->absent)
                ok = ok && saet_rows_read(c, data, s, &list, 0, list.count, NULL);
        for (int64_t slot = 0; slot < list.count; slot++) unmasked += list.kept[slot];
    }
    saet_rows_free(&list);
    return unmasked;
}
