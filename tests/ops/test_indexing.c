/* Ids: bad ones, repeated ones, and the order in which they add. */
#include "tape/fixtures.h"

#include <inttypes.h>
#include <stdio.h>

enum { LIMIT = 3, LONG_ROW = 5000 };

static saet_tensor zeros(saet_shape shape) {
    return saet_zeros(c, shape, SAET_F32, dev);
}

static saet_codes codes_at(saet_tensor ids) {
    return saet_codes_from_ids(c, saet_unsqueeze(c, ids, 0),
                               VALUES(SAET_F32, SAET_SHAPE(1, 2), 1, 1), LIMIT);
}

enum { WAYS_TO_INDEX = 12 };

/* Uses two ids whose limit is LIMIT, and returns the op that must object to a bad one. */
static const char *use_ids(int way, saet_tensor ids) {
    saet_tensor table = zeros(SAET_SHAPE(LIMIT, 2)), no_columns = zeros(SAET_SHAPE(LIMIT, 0));
    switch (way) {
    case 0: saet_gather(c, table, ids); return "gather";
    case 1: saet_gather(c, no_columns, ids); return "gather";
    case 2: saet_index_add(c, table, ids, zeros(SAET_SHAPE(2, 2))); return "index_add";
    case 3: saet_index_add(c, no_columns, ids, zeros(SAET_SHAPE(2, 0))); return "index_add";
    case 4:
        saet_scatter_add_cols(c, ids, zeros(SAET_SHAPE(4, 2)), LIMIT);
        return "scatter_add_cols";
    case 5:
        saet_scatter_add_cols(
            c, saet_reshape(c, saet_broadcast(c, ids, SAET_SHAPE(LONG_ROW, 2)), SAET_SHAPE(-1)),
            zeros(SAET_SHAPE(2, 2LL * LONG_ROW)), LIMIT);
        return "scatter_add_cols";
    case 6: saet_take_along(c, zeros(SAET_SHAPE(4, LIMIT)), ids); return "take_along";
    case 7: saet_sparse_linear(c, codes_at(ids), table, SAET_NONE); return "sparse_linear";
    case 8:
        saet_sparse_linear_range(c, codes_at(ids), table, SAET_NONE, 1, 2);
        return "sparse_linear";
    case 9:
        saet_sparse_linear_mse(c, codes_at(ids), table, SAET_NONE, zeros(SAET_SHAPE(1, 2)));
        return "sparse_linear_mse";
    case 10: saet_codes_to_dense(c, codes_at(ids)); return "scatter_add_cols";
    default: saet_codes_counts(c, codes_at(ids)); return "codes_counts";
    }
}

DEVICE_LOOP_TEST(a_bad_id_is_the_same_error_everywhere_and_every_time, WAYS_TO_INDEX) {
    static const struct {
        saet_dtype dtype;
        int64_t id;
    } bad[] = {{SAET_I32, LIMIT},     {SAET_I32, -1},       {SAET_I32, INT32_MIN},
               {SAET_I64, LIMIT},     {SAET_I64, -1},       {SAET_I64, 1LL << 32},
               {SAET_I64, INT64_MAX}, {SAET_I64, INT64_MIN}};
    for (int i = 0; i < COUNT_OF(bad); i++) {
        saet_tensor ids = VECTOR(bad[i].dtype, 1, (double)bad[i].id);
        for (int time = 0; time < 2; time++) {
            char expected[128];
            snprintf(expected, sizeof expected, "%s: id %" PRId64 " is outside [0, 3)",
                     use_ids(_i, ids), bad[i].id);
            ASSERT_ERROR(SAET_ERROR_INDEX, expected);
        }
    }
    use_ids(_i, IDS(0, LIMIT - 1));
    ASSERT_OK();
}

DEVICE_TEST(nothing_is_read_or_written_for_a_bad_id) {
    /* The rows on either side of the table are real memory, which a stray access would reach. */
    saet_tensor table = saet_slice(c, FLOATS(66, 1, 2, 3, 66), 0, 1, 4), out = FLOATS(7, 7);
    saet_output_into(c, &out, 1);
    saet_gather(c, table, IDS(-1, 3));
    ASSERT_ERROR(SAET_ERROR_INDEX, "outside [0, 3)");
    ASSERT_VALUES(out, 0, 7, 7);

    saet_tensor guarded = FLOATS(7, 1, 2, 3, 7), ids = IDS(-1, 3), added = FLOATS(10, 10);
    out = saet_slice(c, guarded, 0, 1, 4);
    saet_output_into(c, &out, 1);
    saet_index_add(c, table, ids, added);
    ASSERT_ERROR(SAET_ERROR_INDEX, "outside [0, 3)");
    ASSERT_VALUES(guarded, 0, 7, 1, 2, 3, 7);
}

DEVICE_LOOP_TEST(an_id_does_not_spill_into_the_next_row, 2) {
    int64_t per_row = _i ? LONG_ROW : 1;
    saet_shape shape = SAET_SHAPE(2, per_row);
    saet_tensor ids = saet_broadcast(c, VALUES(SAET_I32, SAET_SHAPE(2, 1), LIMIT, -1), shape),
                ones = saet_full(c, 1, shape, SAET_F32, dev), out = zeros(SAET_SHAPE(2, LIMIT));
    saet_output_into(c, &out, 1);
    saet_scatter_add_cols(c, ids, ones, LIMIT);
    ASSERT_ERROR(SAET_ERROR_INDEX, "outside [0, 3)");
    ASSERT_VALUES(out, 0, 0, 0, 0, 0, 0, 0);
}

/* In f32, 1e8 swallows a 1, so each order gives its own sum. */
DEVICE_TEST(duplicates_add_in_order) {
    saet_tensor ids = IDS(1, 0, 1, 0, 1, 0, 1, 0), src = FLOATS(1e8, 1, 1, 1, -1e8, 1e8, 1, -1e8);
    ASSERT_VALUES(saet_index_add(c, zeros(SAET_SHAPE(2)), ids, src), 0, 0, 1);
    ASSERT_VALUES(saet_scatter_add_cols(c, ids, saet_unsqueeze(c, src, 0), 2), 0, 0, 1);
    saet_tensor table = PARAM(zeros(SAET_SHAPE(2))), rows = saet_gather(c, table, ids);
    saet_backward_from(c, &rows, &src, 1);
    ASSERT_GRAD(table, 0, 0, 1);
}

DEVICE_LOOP_TEST(one_id_may_take_half_of_the_entries, 3) {
    enum { ROWS = 97, BUSY = 41 };
    int64_t count = (int64_t[]){300001, 20000, 700}[_i], width = (int64_t[]){1, 12, 1031}[_i];
    saet_tensor ids = whole_numbers(1, 0, ROWS - 1, SAET_SHAPE(count), SAET_I32);
    ids = saet_where(c, whole_numbers(2, 0, 1, SAET_SHAPE(count), SAET_BOOL), ids,
                     saet_constant(c, ids, BUSY));
    saet_tensor src = whole_numbers(3, -8, 8, SAET_SHAPE(count, width), SAET_F32),
                table = PARAM(zeros(SAET_SHAPE(ROWS, width)));
    double *expected = values_of(table), *id = values_of(ids), *added = values_of(src);
    for (int64_t i = 0; i < count * width; i++)
        expected[(int64_t)id[i / width] * width + i % width] += added[i];
    saet_tensor sums = tensor_of(SAET_F32, SAET_SHAPE(ROWS, width), expected, ROWS * width);

    ASSERT_CLOSE(saet_index_add(c, table, ids, src), sums, 0);
    ASSERT_CLOSE(saet_scatter_add_cols(c, ids, saet_transpose(c, src, 0, 1), ROWS),
                 saet_transpose(c, sums, 0, 1), 0);
    saet_tensor rows = saet_gather(c, table, ids);
    saet_backward_from(c, &rows, &src, 1);
    ASSERT_CLOSE(saet_grad(c, table), sums, 0);
}

DEVICE_TEST(ids_that_were_rewritten_are_sorted_again) {
    saet_tensor ids = IDS(0, 0, 1), src = FLOATS(1, 2, 4);
    ASSERT_VALUES(saet_index_add(c, zeros(SAET_SHAPE(2)), ids, src), 0, 3, 4);
    ASSERT_VALUES(saet_index_add(c, zeros(SAET_SHAPE(3)), ids, src), 0, 3, 4, 0);
    saet_fill(c, saet_slice(c, ids, 0, 0, 1), 2);
    ASSERT_VALUES(saet_index_add(c, zeros(SAET_SHAPE(3)), ids, src), 0, 2, 4, 1);
}

DEVICE_TEST(offsets_that_do_not_rise_to_the_count_are_an_error) {
    saet_tensor ids = IDS(0, 1, 2), values = FLOATS(1, 2, 3), weight = zeros(SAET_SHAPE(LIMIT, 4));
    saet_tensor bad[] = {IDS(1, 2, 3), IDS(0, 2, 1, 3), IDS(0, 1, 2), IDS(0, 1e9, 3),
                         IDS(0, -5, 3)};
    for (int i = 0; i < COUNT_OF(bad); i++) {
        saet_sparse_linear(c, saet_codes_from_csr(c, bad[i], ids, values, LIMIT), weight,
                           SAET_NONE);
        ASSERT_ERROR(SAET_ERROR_INDEX, "offsets must rise from 0 to 3");
    }
    saet_codes good = saet_codes_from_csr(c, IDS(0, 0, 3), ids, values, LIMIT);
    ASSERT_VALUES(saet_codes_to_dense(c, good), 0, 0, 0, 0, 1, 2, 3);
}
