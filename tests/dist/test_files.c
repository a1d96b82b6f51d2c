/* Saving and loading tensors that are spread over ranks, and a loader that they share. */
#include "dist/job.h"

#include "saetape/io.h"
#include "saetape/ops.h"
#include "saetape/tape.h"

#include <math.h>
#include <stdlib.h>
#include <unistd.h>

typedef struct {
    saet_shape shape;
    int axis;
    saet_dtype dtype;
    const char *path;
} split_case;

static void save_and_load(rank_result *result, const void *argument) {
    const split_case *how = argument;
    saet_ctx *own = result->c;
    saet_rng rng = saet_rng_new(1, 0);
    saet_tensor whole = saet_uniform(own, &rng, 0, 2, how->shape, how->dtype, dev);
    saet_shard shard = saet_shard_of(own, how->shape.dims[how->axis]);
    saet_tensor part = saet_slice(own, whole, how->axis, shard.first, shard.first + shard.count);
    saet_named_tensor tensors[] = {
        {"part", part}, {"rank", saet_full(own, saet_rank(own), SAET_SCALAR, SAET_I64, dev)}};
    saet_save_safetensors(
        own, how->path, tensors, 2,
        SAET_SAVE(.checksum = true, .split_axes = (int[]){how->axis, SAET_NOT_SPLIT}));

    saet_file *file = saet_file_open(own, how->path);
    saet_file_verify(own, file);
    saet_tensor loaded = saet_zeros(own, saet_shape_of(own, part), how->dtype, dev);
    saet_file_load_shard(own, file, "part", loaded, how->axis);
    result->numbers[0] =
        saet_item(own, saet_sum(own, saet_not_equal(own, loaded, part), SAET_ALL_AXES));
}

static const split_case splits[] = {
    {{1, {7}}, 0, SAET_BF16, NULL},          {{1, {2}}, 0, SAET_F64, NULL}, /* a rank has none */
    {{2, {5, 200}}, 1, SAET_F32, NULL},      {{3, {3, 5, 3}}, 1, SAET_BOOL, NULL},
    {{2, {3, 6000001}}, 1, SAET_BOOL, NULL}, /* several pieces */
};

static uint32_t checksum_of(const char *path) {
    saet_file *file = saet_file_open(c, path);
    const char *digits = saet_file_metadata(c, file, "crc32");
    ck_assert_ptr_nonnull(digits);
    return (uint32_t)strtoul(digits, NULL, 16);
}

DEVICE_LOOP_TEST(ranks_write_the_file_that_one_process_would, COUNT_OF(splits)) {
    split_case alone = splits[_i], together = alone;
    alone.path = scratch_path("alone");
    together.path = scratch_path("together");
    run_job_ok(0, save_and_load, &alone);
    job done = run_job_ok(3, save_and_load, &together);
    ck_assert_uint_eq(checksum_of(together.path), checksum_of(alone.path));
    for (int rank = 0; rank < 3; rank++) ck_assert_double_eq(done.of[rank].numbers[0], 0);
}
END_TEST

static void save_a_nan_of_the_last_rank(rank_result *result, const void *path) {
    saet_ctx *own = result->c;
    saet_tensor part = saet_full(own, saet_rank(own) == 2 ? NAN : 1, SAET_SHAPE(4), SAET_F32, dev);
    saet_save_safetensors(own, path, &(saet_named_tensor){"w", part}, 1,
                          SAET_SAVE(.finite_only = true, .split_axes = (int[]){0}));
}

TEST(a_failed_save_is_the_error_of_every_rank) {
    job done = run_job(3, save_a_nan_of_the_last_rank, scratch_path("w"));
    assert_all_failed(&done, "w holds a NaN");
    ck_assert_int_ne(access(scratch_path("w"), F_OK), 0);
    done = run_job(3, save_a_nan_of_the_last_rank, scratch_path("no/folder"));
    assert_all_failed(&done, "no/folder");
}
END_TEST

TEST(a_wrong_axis_is_refused) {
    saet_tensor t = VALUES(SAET_F32, SAET_SHAPE(2), 1, 2);
    saet_save_safetensors(c, scratch_path("t"), &(saet_named_tensor){"t", t}, 1,
                          SAET_SAVE(.split_axes = (int[]){1}));
    ASSERT_ERROR(SAET_ERROR_ARGUMENT, "cannot be split along axis 1");
    saet_file_load_shard(c, saet_file_open(c, save_rows("t.npy", t)), NULL, t, -2);
    ASSERT_ERROR(SAET_ERROR_ARGUMENT, "cannot be split along axis -2");
}
END_TEST

enum { ROWS = 1000, WIDTH = 5 };

/* bf16 rows with tokens, of which a mask leaves out every seventh. `odd_row` is multiplied. */
static const char *save_masked_shard(const char *name, int64_t odd_row, double factor) {
    double mask[ROWS], tokens[ROWS];
    for (int i = 0; i < ROWS; i++) {
        mask[i] = i % 7 != 0;
        tokens[i] = -i;
    }
    saet_tensor rows = planted_rows(ROWS, WIDTH, 1),
                odd = saet_slice(c, rows, 0, odd_row, odd_row + 1);
    saet_assign(c, odd, saet_scale(c, odd, factor));
    saet_named_tensor tensors[] = {{"activation", saet_cast(c, rows, SAET_BF16)},
                                   {"tokens", tensor_of(SAET_I32, SAET_SHAPE(ROWS), tokens, ROWS)},
                                   {"mask", tensor_of(SAET_BOOL, SAET_SHAPE(ROWS), mask, ROWS)}};
    saet_save_safetensors(c, scratch_path(name), tensors, 3, NULL);
    ASSERT_OK();
    return scratch_path(name);
}

/* `argument` has a path for each rank. */
static void read_two_epochs(rank_result *result, const void *argument) {
    saet_ctx *own = result->c;
    const saet_stream_options *streams[] = {
        SAET_STREAM(.paths = (const char *const *)argument + saet_rank(own), .path_count = 1),
        SAET_STREAM(.key = "tokens", .integers = true)};
    saet_loader *loader =
        saet_loader_new(own, streams, 2,
                        SAET_LOADER(.batch = 90, .device = dev, .epochs = 2, .seed = 3,
                                    .buffer = 200, .holdout = 30, .drop_outliers = 20));
    saet_tensor batches[2][32];
    int count = 0;
    for (; !saet_is_none(batches[0][count] = saet_loader_next(own, loader)); count++)
        batches[1][count] = saet_loader_batch(own, loader, 1);
    for (int i = 0; i < 2; i++) result->tensors[i] = saet_concat(own, batches[i], count, 0);
    result->tensors[2] = saet_loader_held_out(own, loader, 0, 0, ROWS);
}

DEVICE_LOOP_TEST(every_rank_gets_the_batches_of_one_process, 2) {
    const char *path = save_masked_shard("shard", 900, 1000), *paths[] = {path, path, path};
    job alone = run_job_ok(0, read_two_epochs, paths),
        shared = run_job_ok(_i + 2, read_two_epochs, paths);
    ck_assert_int_ne(saet_dim(c, result_of(&alone, 0, 0), 0) % 90, 0);
    for (int rank = 0; rank < shared.ranks; rank++)
        for (int i = 0; i < 3; i++)
            ASSERT_CLOSE(result_of(&shared, rank, i), result_of(&alone, 0, i), 0);
}
END_TEST

TEST(ranks_that_see_other_files_are_refused) {
    const char *paths[] = {save_masked_shard("one", 1, 1), save_masked_shard("other", 1, 2)};
    job done = run_job(2, read_two_epochs, paths);
    assert_all_failed(&done, "the ranks see different data");
    paths[1] = scratch_path("missing");
    done = run_job(2, read_two_epochs, paths);
    assert_all_failed(&done, "missing");
}
END_TEST
