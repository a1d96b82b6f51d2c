/* A loader's state as JSON, and a pipe's start as a file. */
#include "io/loader/loader.h"

#include "io/common.h"
#include "saetape/io.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* It changes whenever the same settings would give another order. */
enum { STATE_VERSION = 1 };

static void set_number(saet_ctx *c, json_t *object, const char *key, int64_t value) {
    saet_json_set(c, object, key, json_integer(value));
}

/* The keys appear in messages, but are part of the format too. */
static json_t *settings_of(saet_ctx *c, const saet_loader *loader) {
    const saet_loader_options *o = &loader->options;
    const dataset *data = &loader->data;
    json_t *settings = json_object();
    set_number(c, settings, "the version of the loader's order", STATE_VERSION);
    saet_json_set(c, settings, "reading from a pipe", json_boolean(data->pipe));
    if (!data->pipe) set_number(c, settings, "the number of rows", data->streams->end_row);
    int in_batches = 0;
    for (stream *s = data->streams; s < streams_end(data); s++) in_batches += !s->held_out_only;
    set_number(c, settings, "the number of streams", in_batches);
    for (stream *s = data->streams; s < streams_end(data); s++) {
        if (s->held_out_only) continue;
        char key[32];
        (void)snprintf(key, sizeof key, "stream %d's width", (int)(s - data->streams));
        set_number(c, settings, key, s->width);
        (void)snprintf(key, sizeof key, "stream %d's scale", (int)(s - data->streams));
        saet_json_set(c, settings, key, s->scale ? json_real(s->scale) : json_string("measured"));
    }
    set_number(c, settings, "seed", (int64_t)o->seed);
    saet_json_set(c, settings, "shuffle", json_boolean(!o->in_order));
    set_number(c, settings, "buffer", o->buffer);
    set_number(c, settings, "holdout", o->holdout);
    saet_json_set(c, settings, "drop-outliers", json_real(o->drop_outliers));
    return settings;
}

bool saet_state_settle(saet_ctx *c, saet_loader *loader, const json_t *saved) {
    json_t *now = loader->settings = settings_of(c, loader);
    const json_t *before = json_object_get(saved, "settings");
    for (void *item = json_object_iter(now); saved && item;
         item = json_object_iter_next(now, item)) {
        const char *key = json_object_iter_key(item);
        const json_t *was = json_object_get(before, key), *is = json_object_iter_value(item);
        if (json_equal(was, is)) continue;
        char *was_text = saet_json_dump(c, was ? was : json_null());
        char *is_text = saet_json_dump(c, is);
        if (was_text && is_text)
            saet_fail(c, SAET_ERROR_INPUT, "cannot resume: %s was %s, and is now %s", key, was_text,
                      is_text);
        free(is_text);
        free(was_text);
    }
    return saet_ok(c);
}

const char *saet_loader_state(saet_ctx *c, saet_loader *loader) {
    if (!saet_object_check(c, &saet_loader_type, loader)) return NULL;
    if (!loader->prefetcher) return "{}"; /* rank 0 reads the pipe */
    const window_place *place = &loader->place;
    json_t *state = json_object();
    set_number(c, state, "epoch", place->number / loader->order.windows);
    set_number(c, state, "window", place->number);
    set_number(c, state, "offset", loader->place_offset);
    if (loader->data.pipe) {
        set_number(c, state, "window_first_row", place->first_row);
        set_number(c, state, "window_rows", place->rows);
        set_number(c, state, "position_row", place->piece.row);
        saet_json_set(c, state, "position",
                      place->piece.position ? json_incref(place->piece.position) : json_null());
        set_number(c, state, "first_row_crc", loader->first_row_crc);
    }
    set_number(c, state, "fingerprint", loader->fingerprint);
    saet_json_set(c, state, "settings", json_incref(loader->settings));
    free(loader->state);
    loader->state = saet_json_dump(c, state);
    json_decref(state);
    return loader->state;
}

int64_t saet_state_number(saet_ctx *c, const json_t *state, const char *key) {
    const json_t *item = json_object_get(state, key);
    int64_t value = json_integer_value(item);
    if (json_is_integer(item) && value >= 0 && value <= MAX_FILE_BYTES) return value;
    return REFUSE(c, "cannot resume: the loader's saved state lacks a valid %s", key);
}

json_t *saet_state_parse(saet_ctx *c, saet_loader *loader, const char *text) {
    json_t *state = saet_json_parse(c, text, strlen(text), "the loader's saved state");
    window_place place = {.number = saet_state_number(c, state, "window")};
    json_t *position = json_object_get(state, "position");
    if (position) {
        place.first_row = saet_state_number(c, state, "window_first_row");
        place.rows = saet_state_number(c, state, "window_rows");
        place.piece.row = saet_state_number(c, state, "position_row");
        place.piece.position = json_is_null(position) ? NULL : position;
    }
    if (place.piece.row > place.first_row)
        saet_fail(c, SAET_ERROR_INPUT, "cannot resume: the loader's saved state is damaged");
    saet_loader_set_place(loader, place, saet_state_number(c, state, "offset"));
    if (saet_ok(c)) return state;
    json_decref(state);
    return NULL;
}

/* A pipe's start holds up to three tensors for each stream. */
enum { HELD_OUT, MEAN, MEASURES, PARTS };
enum { SCALE, VARIANCE, MEDIAN_NORM, MEASURE_COUNT };

typedef struct {
    char text[32];
} short_name;

static short_name part_name(const dataset *data, const stream *s, int part) {
    static const char *const parts[PARTS] = {"held_out", "mean", "measures"};
    short_name name;
    (void)snprintf(name.text, sizeof name.text, "%d.%s", (int)(s - data->streams), parts[part]);
    return name;
}

static short_name fingerprint_text(const saet_loader *loader) {
    short_name name;
    (void)snprintf(name.text, sizeof name.text, "%" PRIu32, loader->fingerprint);
    return name;
}

static void save_start(saet_ctx *c, const saet_loader *loader, const char *path,
                       saet_named_tensor *tensors, short_name *names) {
    const dataset *data = &loader->data;
    int count = 0;
    saet_scope scope = saet_scope_begin(c);
    for (stream *s = data->streams; s < streams_end(data); s++) {
        if (s->absent) continue;
        double values[MEASURE_COUNT] = {s->scale, s->variance, s->median_norm};
        saet_tensor measures =
            saet_from_host(c, values, SAET_SHAPE(MEASURE_COUNT), SAET_F64, SAET_CPU);
        saet_tensor parts[PARTS] = {s->held_out, s->mean, saet_temporary(c, measures)};
        for (int part = 0; part < (s->integers ? 1 : PARTS); part++, count++) {
            names[count] = part_name(data, s, part);
            tensors[count] = (saet_named_tensor){names[count].text, parts[part]};
        }
    }
    short_name fingerprint = fingerprint_text(loader);
    const char *metadata[] = {"fingerprint", fingerprint.text, NULL};
    saet_save_safetensors(c, path, tensors, count,
                          SAET_SAVE(.metadata = metadata, .checksum = true));
    saet_scope_end(c, scope);
}

void saet_loader_save_pipe_start(saet_ctx *c, const saet_loader *loader, const char *path) {
    if (!saet_object_check(c, &saet_loader_type, loader) || !loader->data.pipe) return;
    int64_t most = (int64_t)loader->data.count * PARTS;
    saet_named_tensor *tensors = saet_io_zeroed(c, most, sizeof *tensors);
    short_name *names = saet_io_zeroed(c, most, sizeof *names);
    if (tensors && names) save_start(c, loader, path, tensors, names);
    free(names);
    free(tensors);
}

static void load_stream_start(saet_ctx *c, saet_file *file, const dataset *data, stream *s) {
    short_name held_out = part_name(data, s, HELD_OUT);
    int64_t rows = saet_file_shape(c, file, part_name(data, data->streams, HELD_OUT).text).dims[0];
    s->held_out =
        saet_empty(c, SAET_SHAPE(rows, s->width), s->integers ? SAET_I64 : SAET_F32, SAET_CPU);
    saet_file_load_into(c, file, held_out.text, s->held_out);
    if (s->integers) return;
    s->mean = saet_empty(c, SAET_SHAPE(s->width), SAET_F64, SAET_CPU);
    saet_file_load_into(c, file, part_name(data, s, MEAN).text, s->mean);

    double values[MEASURE_COUNT] = {0};
    saet_tensor measures =
        saet_wrap(c, values, SAET_SHAPE(MEASURE_COUNT), NULL, SAET_F64, SAET_CPU);
    saet_file_load_into(c, file, part_name(data, s, MEASURES).text, measures);
    saet_free(c, measures);
    s->scale = values[SCALE];
    s->variance = values[VARIANCE];
    s->median_norm = values[MEDIAN_NORM];
}

bool saet_state_load_pipe_start(saet_ctx *c, saet_loader *loader, const char *path) {
    if (!path) {
        saet_fail(c, SAET_ERROR_ARGUMENT, "resuming a pipe needs the loader's pipe_start");
        return false;
    }
    saet_file *file = saet_file_open(c, path);
    saet_file_verify(c, file);
    const char *fingerprint = saet_file_metadata(c, file, "fingerprint");
    if (!fingerprint || strcmp(fingerprint, fingerprint_text(loader).text) != 0)
        saet_fail(c, SAET_ERROR_INPUT, "cannot resume: %s is from another run", path);
    for (stream *s = loader->data.streams; s < streams_end(&loader->data); s++)
        if (!s->absent) load_stream_start(c, file, &loader->data, s);
    saet_file_close(c, file);
    return saet_ok(c);
}
