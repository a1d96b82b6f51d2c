/* Reading a list of rows, and deciding which of them to keep. */
#ifndef SAETAPE_IO_LOADER_ROWS_H
#define SAETAPE_IO_LOADER_ROWS_H

#include "io/loader/dataset.h"

/* Each row has a slot: its place in the list, and in the memory that it is read to. */
typedef struct {
    int64_t count, room;
    int64_t *rows; /* ascending, so that neighbours are read together */
    bool *kept;    /* false where a mask or the outlier limit leaves the row out */
    float *norms;  /* squared: [streams, room] */
} row_list;

typedef struct {
    int64_t row;
    char text[512]; /* "" if there is nothing to say */
} row_warning;

/* Free the list even on error. */
bool saet_rows_new(saet_ctx *c, row_list *list, const dataset *data, int64_t room);
void saet_rows_free(row_list *list);
/* Sets the count once `rows` is filled in, with every row kept. */
void saet_rows_begin(row_list *list, int64_t count);

static inline float *rows_norms(const row_list *list, const dataset *data, const stream *s) {
    return list->norms + (s - data->streams) * list->room;
}

/* Reads one stream's rows of `count` slots from `first` into `values`, in the stream's dtype, and
   notes their masks and norms. With NULL `values` it reads the masks alone. Threads may work on
   different slots at once. */
bool saet_rows_read(saet_ctx *c, const dataset *data, const stream *s, row_list *list,
                    int64_t first, int64_t count, void *values);
/* Refuses the first kept row that holds a NaN or an infinity. */
bool saet_rows_check_finite(saet_ctx *c, const dataset *data, const row_list *list);
/* Leaves out the rows above `drop_factor` times the median norm, unless that is 0, and describes
   the worst outlier. */
void saet_rows_screen(const dataset *data, row_list *list, double drop_factor, row_warning *worst);

#endif
