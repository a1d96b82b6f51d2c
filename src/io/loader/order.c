#include "io/loader/order.h"

#include "io/common.h"
#include "saetape/random.h"

#include <stdlib.h>

enum {
    BLOCK_ROWS = 32,      /* 48 KiB of GPT-2's rows: a good read for an SSD */
    FEWEST_BLOCKS = 1024, /* in a window: a small one gets shorter blocks */
    STRETCH_ROWS = 1024,  /* several contexts, so that few held-out rows share one with training */
    SAMPLE_RUN_ROWS = 8,
    FEISTEL_ROUNDS = 6
};

/* The loader's streams of random numbers, far from those that a model is likely to use. */
#define BLOCK_STREAMS (UINT64_C(1) << 62)
#define WINDOW_STREAMS (UINT64_C(2) << 62)

void saet_order_files(row_order *order, int64_t total, int64_t held_out, int64_t window_rows) {
    order->rows = total - held_out;
    order->held_out = held_out;
    order->stretches = min_i64(divide_up(held_out, STRETCH_ROWS), order->rows);
    order->gap = order->rows / max_i64(order->stretches, 1);
    order->rows_before_first_stretch = order->gap / 2;
    order->block_rows = min_i64(BLOCK_ROWS, max_i64(window_rows / FEWEST_BLOCKS, 1));
    order->blocks = divide_up(order->rows, order->block_rows);
    order->windows = divide_up(order->blocks, window_rows / order->block_rows);
    order->window_rows = divide_up(order->blocks, order->windows) * order->block_rows;
}

void saet_order_pipe(row_order *order, int64_t seen, int64_t held_out, int64_t window_rows) {
    order->rows = seen - held_out;
    order->held_out = held_out;
    order->stretches = 1;
    order->gap = order->windows = INT64_MAX;
    order->window_rows = window_rows;
}

/* Where part `index` starts, when `total` is cut into `parts` that differ by at most 1. */
static int64_t part_start(int64_t total, int64_t parts, int64_t index) {
    return index * (total / parts) + min_i64(index, total % parts);
}

/* A training row's number in the data, which counts the held-out rows too. */
static int64_t data_row(const row_order *order, int64_t training_row) {
    int64_t past_first = training_row - order->rows_before_first_stretch;
    if (order->held_out == 0 || past_first < 0) return training_row;
    int64_t passed = min_i64(past_first / order->gap + 1, order->stretches);
    return training_row + part_start(order->held_out, order->stretches, passed);
}

/* Lists training rows [start, start + count). */
static void list_run(const row_order *order, int64_t start, int64_t count, int64_t *rows) {
    int64_t first = data_row(order, start);
    bool unbroken = data_row(order, start + count - 1) == first + count - 1;
    for (int64_t i = 0; i < count; i++) rows[i] = unbroken ? first + i : data_row(order, start + i);
}

int64_t saet_order_held_out(const row_order *order, int64_t *rows) {
    for (int64_t stretch = 0, i = 0; stretch < order->stretches; stretch++)
        for (; i < part_start(order->held_out, order->stretches, stretch + 1); i++)
            rows[i] = order->rows_before_first_stretch + stretch * order->gap + i;
    return order->held_out;
}

int64_t saet_order_sample(const row_order *order, int64_t most, int64_t *rows) {
    if (order->rows <= most) {
        list_run(order, 0, order->rows, rows);
        return order->rows;
    }
    /* One run from each equal part, at a random place, lest it beat with the context length. */
    saet_rng rng = saet_rng_new(0, 0);
    int64_t runs = most / SAMPLE_RUN_ROWS;
    uint64_t places = (uint64_t)(order->rows / runs - SAMPLE_RUN_ROWS + 1);
    for (int64_t i = 0; i < runs; i++) {
        int64_t start = part_start(order->rows, runs, i) + (int64_t)saet_rng_below(&rng, places);
        list_run(order, start, SAMPLE_RUN_ROWS, rows + i * SAMPLE_RUN_ROWS);
    }
    return runs * SAMPLE_RUN_ROWS;
}

/* A random permutation of [0, count) that needs no table, however much data there is. A Feistel
   network permutes a range of 4^n numbers, and is applied until the result is small enough. */
static int64_t permuted(saet_rng rng, int64_t count, int64_t index) {
    int half_bits = 1;
    while (INT64_C(1) << (2 * half_bits) < count) half_bits++;
    uint64_t mask = (UINT64_C(1) << half_bits) - 1, value = (uint64_t)index;
    do {
        for (uint64_t round = 0; round < FEISTEL_ROUNDS; round++) {
            uint64_t high = value >> half_bits, low = value & mask;
            rng.counter = low * FEISTEL_ROUNDS + round;
            value = low << half_bits | (high ^ (saet_rng_bits(&rng) & mask));
        }
    } while (value >= (uint64_t)count);
    return (int64_t)value;
}

static int compare_integers(const void *left, const void *right) {
    int64_t a = *(const int64_t *)left, b = *(const int64_t *)right;
    return (a > b) - (a < b);
}

int64_t saet_order_window(const row_order *order, int64_t window, int64_t *rows) {
    int64_t epoch = window / order->windows, within = window % order->windows;
    int64_t first = part_start(order->blocks, order->windows, within);
    int64_t blocks = part_start(order->blocks, order->windows, within + 1) - first;
    saet_rng rng = saet_rng_new(order->seed, BLOCK_STREAMS + (uint64_t)epoch);

    /* The blocks are listed at the front of `rows`, and then spread out from the back. Only the
       data's last block can be short, and it sorts last. */
    for (int64_t i = 0; i < blocks; i++)
        rows[i] = order->in_order ? first + i : permuted(rng, order->blocks, first + i);
    qsort(rows, (size_t)blocks, sizeof *rows, compare_integers);
    int64_t count = 0;
    for (int64_t i = blocks - 1; i >= 0; i--) {
        int64_t start = rows[i] * order->block_rows;
        int64_t length = min_i64(order->block_rows, order->rows - start);
        list_run(order, start, length, rows + i * order->block_rows);
        count += length;
    }
    return count;
}

int64_t saet_order_shuffle(const row_order *order, int64_t window, const bool *kept, int64_t listed,
                           int32_t *slots) {
    int64_t count = 0;
    for (int32_t slot = 0; slot < listed; slot++)
        if (kept[slot]) slots[count++] = slot;
    if (order->in_order) return count;
    saet_rng rng = saet_rng_new(order->seed, WINDOW_STREAMS + (uint64_t)window);
    for (int64_t i = count - 1; i > 0; i--) {
        uint64_t j = saet_rng_below(&rng, (uint64_t)i + 1);
        int32_t chosen = slots[j];
        slots[j] = slots[i];
        slots[i] = chosen;
    }
    return count;
}
