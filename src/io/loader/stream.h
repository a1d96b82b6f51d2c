/* A stream: rows numbered from 0 through a list of shards, which are files or pieces of a pipe. */
#ifndef SAETAPE_IO_LOADER_STREAM_H
#define SAETAPE_IO_LOADER_STREAM_H

#include "io/extent.h"
#include "io/loader/paths.h"

typedef struct {
    store file; /* in memory, or closed and opened by name for each read */
    int64_t first_row, rows;
    extent values;
    extent mask; /* with no type if there is none */
} shard;

typedef struct {
    /* What the caller asked for. */
    char *key;                  /* or NULL */
    const element *stated_type; /* or NULL */
    int64_t stated_width;       /* or 0 */
    bool integers, optional, held_out_only;
    bool shares_files; /* with the first stream */

    /* What the shards hold. */
    path_list files;
    shard *shards;
    int64_t shard_count;
    int64_t end_row;  /* just past the last shard */
    int64_t width;    /* 0 until there is a row, and for an optional stream that is absent */
    saet_dtype dtype; /* in which rows wait in memory: the shards' own if they agree, else f32 */
    bool absent;      /* from the batches, at least */
    bool masked;
    bool settled;     /* memory is laid out for that width and dtype */
    json_t *metadata; /* of the first file */
    char *objection;  /* why a stream that is only for the held-out rows was left out, or NULL */

    /* What the sample gave. */
    double scale, variance, median_norm;
    saet_tensor mean;     /* f64 [width] on the CPU, after scaling */
    saet_tensor held_out; /* [rows, width] on the CPU, before scaling */
} stream;

static inline int64_t stream_row_bytes(const stream *s) {
    return s->width * (int64_t)saet_dtype_size(s->dtype);
}

static inline bool stream_may_be_raw(const stream *s) {
    return s->stated_type && s->stated_width > 0;
}

/* True if the stream is present and holds real numbers. */
static inline bool stream_is_real(const stream *s) {
    return s->width > 0 && !s->integers;
}

/* Chooses the stream's tensor in a file, checks it against the earlier shards, and appends it. */
bool saet_stream_add_shard(saet_ctx *c, stream *s, const catalog *cat, store *scratch);
/* From now on the stream is absent, as if its files lacked it. */
void saet_stream_leave_out(stream *s);
/* Takes bad input in a stream that is only for the held-out rows as a reason to leave it out.
   False if an error remains. */
bool saet_stream_excuse(saet_ctx *c, stream *s);
/* The shard that holds a row. */
const shard *saet_stream_shard_at(const stream *s, int64_t row);
/* Describes `bytes` of raw rows as a nameless tensor, or refuses a size that is not whole rows. */
bool saet_stream_raw_entry(saet_ctx *c, const stream *s, const char *file_name, int64_t bytes,
                           entry *e);
void saet_stream_free(saet_ctx *c, stream *s);

#endif
