/* Which rows come when. Everything here is a pure function of the seed and the sizes.

   The rows that are not held out are cut into short blocks. Each epoch deals the blocks at random
   into windows, and a window gives its rows in a random order of its own. So files are read in
   blocks, and yet a batch has few rows from any one. A pipe's windows are consecutive rows. */
#ifndef SAETAPE_IO_LOADER_ORDER_H
#define SAETAPE_IO_LOADER_ORDER_H

#include <stdbool.h>
#include <stdint.h>

typedef struct {
    uint64_t seed;
    bool in_order;
    int64_t rows;     /* for training */
    int64_t held_out; /* in `stretches`, with `gap` training rows between one and the next */
    int64_t stretches, gap;
    int64_t rows_before_first_stretch;
    int64_t block_rows, blocks;
    int64_t windows;     /* in an epoch */
    int64_t window_rows; /* at most */
} row_order;

/* Lays out `total` rows, of which fewer are held out, in windows of at most `window_rows`. */
void saet_order_files(row_order *order, int64_t total, int64_t held_out, int64_t window_rows);
/* Lays out a pipe, of which `seen` rows have come. The held-out rows are its first. */
void saet_order_pipe(row_order *order, int64_t seen, int64_t held_out, int64_t window_rows);

/* Each of these lists rows in ascending order, and returns how many. */

int64_t saet_order_held_out(const row_order *order, int64_t *rows);
/* At most `most` training rows from all over the data, whatever the seed. */
int64_t saet_order_sample(const row_order *order, int64_t most, int64_t *rows);
/* A window of files. Windows are numbered on through the epochs. */
int64_t saet_order_window(const row_order *order, int64_t window, int64_t *rows);

/* Lists the kept ones of a window's slots in the order in which they are given out, and returns how
   many. */
int64_t saet_order_shuffle(const row_order *order, int64_t window, const bool *kept, int64_t listed,
                           int32_t *slots);

#endif
