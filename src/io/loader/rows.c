#include "io/loader/rows.h"

#include "io/common.h"
#include "io/loader/norms.h"
#include "io/loader/pipe.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum { WARNING_FACTOR = 10, MOST_ROWS_A_READ = 4096 };

bool saet_rows_new(saet_ctx *c, row_list *list, const dataset *data, int64_t room) {
    *list = (row_list){.room = room};
    list->rows = saet_io_zeroed(c, room, sizeof *list->rows);
    list->kept = saet_io_zeroed(c, room, sizeof *list->kept);
    list->norms = saet_io_zeroed(c, room * data->count, sizeof *list->norms);
    return list->rows && list->kept && list->norms;
}

void saet_rows_free(row_list *list) {
    free(list->norms);
    free(list->kept);
    free(list->rows);
}

void saet_rows_begin(row_list *list, int64_t count) {
    list->count = count;
    for (int64_t slot = 0; slot < count; slot++) list->kept[slot] = true;
}

/* Files are opened for each run of reads: there may be more shards than file descriptors. */
static bool reopen(saet_ctx *c, const shard *from, store *file) {
    if (from->file.memory) *file = from->file;
    if (file->name == from->file.name) return true;
    saet_store_close(file);
    if (!saet_store_open(c, file, from->file.name)) {
        char cause[512];
        (void)snprintf(cause, sizeof cause, "%s", saet_error(c));
        saet_clear_error(c);
        saet_fail(c, SAET_ERROR_IO, "a shard was lost during the run: %s", cause);
    } else if (file->size != from->file.size) {
        saet_fail(c, SAET_ERROR_IO, "%s has changed from %" PRId64 " to %" PRId64 " bytes",
                  file->name, from->file.size, file->size);
    }
    return saet_ok(c);
}

static bool apply_mask(saet_ctx *c, const store *file, const extent *mask, int64_t row,
                       int64_t count, bool *kept) {
    bool valid[MOST_ROWS_A_READ];
    if (!saet_extent_read(c, file, mask, row, count, SAET_BOOL, valid)) return false;
    for (int64_t i = 0; i < count; i++) kept[i] = kept[i] && valid[i];
    return true;
}

/* How many of the first `most` rows follow one another within the shard. */
static int64_t run_length(const int64_t *rows, int64_t most, const shard *within) {
    most = min_i64(min_i64(most, MOST_ROWS_A_READ), within->first_row + within->rows - rows[0]);
    int64_t length = 1;
    while (length < most && rows[length] == rows[0] + length) length++;
    return length;
}

bool saet_rows_read(saet_ctx *c, const dataset *data, const stream *s, row_list *list,
                    int64_t first, int64_t count, void *values) {
    store file = {0};
    bool ok = true;
    for (int64_t done = 0, run = 0; ok && done < count; done += run) {
        int64_t slot = first + done;
        const shard *from = saet_stream_shard_at(s, list->rows[slot]);
        int64_t row = list->rows[slot] - from->first_row;
        run = run_length(list->rows + slot, count - done, from);
        ok = reopen(c, from, &file);
        if (ok && from->mask.type)
            ok = apply_mask(c, from->mask.in_scratch ? &data->scratch : &file, &from->mask, row,
                            run, list->kept + slot);
        if (!ok || !values) continue;
        char *target = (char *)values + done * stream_row_bytes(s);
        ok = saet_extent_read(c, from->values.in_scratch ? &data->scratch : &file, &from->values,
                              row * s->width, run * s->width, s->dtype, target);
        if (ok && stream_is_real(s))
            saet_squared_norms(c, target, s->dtype, run, s->width,
                               rows_norms(list, data, s) + slot);
    }
    saet_store_close(&file);
    return ok;
}

typedef struct {
    const char *file;
    int64_t row;
} row_place;

/* A pipe's rows are counted from its start, and its pieces may be gone already. */
static row_place locate(const dataset *data, const stream *s, int64_t row) {
    if (data->pipe) return (row_place){saet_pipe_name(data->pipe), row};
    const shard *within = saet_stream_shard_at(s, row);
    return (row_place){within->file.name, row - within->first_row};
}

bool saet_rows_check_finite(saet_ctx *c, const dataset *data, const row_list *list) {
    for (stream *s = data->streams; s < streams_end(data); s++) {
        const float *norms = rows_norms(list, data, s);
        for (int64_t slot = 0; stream_is_real(s) && slot < list->count; slot++) {
            if (isfinite(norms[slot]) || !list->kept[slot]) continue;
            row_place place = locate(data, s, list->rows[slot]);
            return REFUSE(c, "%s, row %" PRId64 "%s%s holds %s: repair or remove it", place.file,
                          place.row, s->key ? " of " : "", s->key ? s->key : "",
                          isnan(norms[slot]) ? "a NaN" : "an infinity, or a value beyond 1e19");
        }
    }
    return true;
}

static void describe(const dataset *data, const stream *s, int64_t row, double ratio, bool dropped,
                     row_warning *warning) {
    row_place place = locate(data, s, row);
    warning->row = row;
    (void)snprintf(warning->text, sizeof warning->text,
                   "%s, row %" PRId64 " has %.0f times the median norm; %s", place.file, place.row,
                   ratio,
                   dropped ? "rows like it are left out"
                           : "such rows can kill latents, and --drop-outliers 10 leaves them out");
}

void saet_rows_screen(const dataset *data, row_list *list, double drop_factor, row_warning *worst) {
    bool drop = drop_factor > 0;
    double factor = drop ? drop_factor : WARNING_FACTOR, worst_ratio = 0;
    worst->text[0] = '\0';
    for (stream *s = data->streams; s < streams_end(data); s++) {
        if (!stream_is_real(s) || s->median_norm == 0) continue;
        const float *norms = rows_norms(list, data, s);
        double limit = factor * s->median_norm;
        for (int64_t slot = 0; slot < list->count; slot++) {
            if (!list->kept[slot] || norms[slot] <= limit * limit) continue;
            list->kept[slot] = !drop;
            double ratio = sqrt((double)norms[slot]) / s->median_norm;
            if (ratio <= worst_ratio) continue;
            worst_ratio = ratio;
            describe(data, s, list->rows[slot], ratio, drop, worst);
        }
    }
}
