/* Data whose rows say their own number, and ways to see what a loader does with it. */
#ifndef SAETAPE_TESTS_IO_LOADING_H
#define SAETAPE_TESTS_IO_LOADING_H

#include "io/files.h"
#include "saetape/loader.h"

enum { WIDTH = 4 };

/* f32 rows from number `first` on. Row r holds its three digits in base 100 and then 100, so that
   it is exact in every dtype and no row is an outlier. */
blob numbered_rows(int64_t first, int64_t count);
/* Those rows as a .npy file. */
blob numbered_npy(int64_t first, int64_t count);
/* The same as a producer writes them: bf16 `activation`, the numbers as `tokens`, twice the rows as
   `target`, and a position. */
blob numbered_shard(int64_t first, int64_t count);
/* A folder of three uneven .npy shards that hold `count` numbered rows. */
const char *numbered_folder(int64_t count);

/* A loader of one stream on the device under test. A `scale` of 0 is measured. */
saet_loader *open_scaled(const char *path, double scale, saet_loader_options *options);
#define OPEN(path, ...) open_scaled(path, 1, SAET_LOADER(__VA_ARGS__))

typedef struct {
    int64_t *numbers;
    int64_t count;
} row_numbers;

/* The numbers of a batch's unscaled rows, each of which must be whole. */
row_numbers numbers_in(saet_tensor batch);
/* Takes batches until they end or have given `most` rows. */
row_numbers take_rows(saet_loader *loader, int64_t most);
row_numbers held_out_numbers(saet_loader *loader);
/* Asserts that these are the numbers from `first` on, each once: in any order, or ascending. */
void assert_each_once(row_numbers rows, int64_t first, int64_t count);
void assert_ascending(row_numbers rows, int64_t first, int64_t count);
bool same_numbers(row_numbers a, row_numbers b);

#endif
