/* What the two sources of rows in memory share: asking the program for tensors, and copying from
   them. whole.c has the source that gets all rows at once, and stream.c the one that goes on
   asking. */
#ifndef SAETAPE_LOADER_MEMORY_GIVEN_H
#define SAETAPE_LOADER_MEMORY_GIVEN_H

#include "loader/placing.h"

/* The data's rows from `first` up to `end`, as a matrix for each stream that is there. */
typedef struct {
    saet_tensor *rows; /* owned */
    int64_t first, end;
} row_span;

typedef struct {
    saet_memory_source source;
    char *name;        /* the first stream's path */
    const char **keys; /* of each stream */
    row_span given;    /* what the program gave last */

    /* For stream.c. */
    row_span sample;      /* a copy of the first rows, until the first window has them */
    int64_t first_window; /* whose place is settled already */
    int64_t next_row;     /* the first that is not in a window yet */
    json_t *resumed_mark; /* of the window that it was resumed in, until that is filled again */
    bool has_ended, cut_was_reported;
} memory_state;

static inline memory_state *memory_of(const dataset *data) {
    return data->source_state;
}

/* Replaces `given` with the rows that follow it, and gives the streams their width and dtype. False
   on error, or if the program has none. The caller will go on asking until it has the rows before
   `end_row`. */
bool saet_memory_ask(saet_ctx *c, dataset *data, int64_t end_row);
void saet_span_free(saet_ctx *c, const dataset *data, row_span *span);
/* Fills `count` slots with the rows that their list names, all of which must be in the span. */
void saet_span_gather(saet_ctx *c, const dataset *data, const row_span *span, destination to,
                      int64_t count);
/* Rows to copy and measure together: enough for a GPU, and few enough for a CPU's cache. */
int64_t saet_rows_at_once(const dataset *data, const stream *s);

/* These are parts of a source_type. */
void saet_memory_open_stream(saet_ctx *c, dataset *data, stream *s, const saet_stream_options *o);
void saet_memory_read_table(saet_ctx *c, const dataset *data, row_list *list, char *const *values,
                            int64_t first, int64_t count);
row_location saet_memory_locate(const dataset *data, const stream *s, int64_t row);
void saet_memory_close(saet_ctx *c, dataset *data);

#endif
