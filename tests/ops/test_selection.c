/* Top-k's order, and rows and counts beyond what one block or buffer holds. */
#include "tape/fixtures.h"

#include <stdlib.h>

static saet_tensor best_ids(saet_tensor x, int64_t k, saet_order order) {
    return saet_topk(c, x, k, order).ids;
}

DEVICE_LOOP_TEST(equal_values_come_lowest_id_first, VARIANTS) {
    saet_dtype dtype = start_variant(_i);
    saet_tensor x = PARAM(VECTOR(dtype, 3, 2, 3, 2, 1, 1)), g = VECTOR(dtype, 10, 20, 30);
    saet_selection best = saet_topk(c, x, 3, SAET_LARGEST);
    ASSERT_VALUES(best.ids, 0, 0, 2, 1);
    ASSERT_VALUES(best.values, 0, 3, 3, 2);
    saet_backward_from(c, &best.values, &g, 1);
    ASSERT_GRAD(x, 0, 10, 30, 20, 0, 0, 0);
    ASSERT_VALUES(best_ids(x, 3, SAET_SMALLEST), 0, 4, 5, 1);
    ASSERT_VALUES(saet_keep_topk(c, x, 3), 0, 3, 2, 3, 0, 0, 0);
    ck_assert_int_eq(saet_count(c, best_ids(x, 0, SAET_LARGEST)), 0);
}

DEVICE_LOOP_TEST(the_two_zeros_are_equal, VARIANTS) {
    saet_dtype dtype = start_variant(_i);
    saet_tensor x = VECTOR(dtype, -0.0, 0, -0.0, 0);
    ASSERT_VALUES(best_ids(x, 3, SAET_LARGEST), 0, 0, 1, 2);
    ASSERT_VALUES(best_ids(x, 3, SAET_SMALLEST), 0, 0, 1, 2);
    ASSERT_VALUES(saet_codes_ids(c, saet_batch_topk(c, x, 3)), 0, 0, 1, 2);
    ck_assert(signbit(saet_item(c, saet_topk(c, x, 1, SAET_LARGEST).values)));
}

DEVICE_LOOP_TEST(nan_of_either_sign_ranks_above_infinity, VARIANTS) {
    saet_dtype dtype = start_variant(_i);
    ASSERT_VALUES(best_ids(VECTOR(dtype, -1, NAN, 2, 1), 2, SAET_LARGEST), 0, 1, 2);
    saet_tensor x = VECTOR(dtype, INFINITY, -NAN, -INFINITY, NAN, 0);
    ASSERT_VALUES(best_ids(x, 5, SAET_LARGEST), 0, 1, 3, 0, 4, 2);
    ASSERT_VALUES(best_ids(x, 5, SAET_SMALLEST), 0, 2, 4, 0, 1, 3);
    ASSERT_VALUES(saet_codes_ids(c, saet_batch_topk(c, x, 2)), 0, 1, 3);
}

DEVICE_LOOP_TEST(ascending_rows_of_any_length_are_exact, 3) {
    int64_t n = (int64_t[]){1025, 8193, 131072}[_i], ks[] = {1, 257, n};
    double *rising = values_of(saet_zeros(c, SAET_SHAPE(n), SAET_F64, SAET_CPU));
    for (int64_t i = 0; i < n; i++) rising[i] = (double)i;
    saet_tensor row = tensor_of(SAET_F32, SAET_SHAPE(n), rising, n),
                falling = saet_sub(c, saet_constant(c, row, (double)n - 1), row);
    for (int i = 0; i < COUNT_OF(ks); i++) {
        saet_selection largest = saet_topk(c, row, ks[i], SAET_LARGEST);
        ASSERT_CLOSE(largest.ids, saet_slice(c, falling, 0, 0, ks[i]), 0);
        ASSERT_CLOSE(largest.values, largest.ids, 0);
        ASSERT_CLOSE(best_ids(row, ks[i], SAET_SMALLEST), saet_slice(c, row, 0, 0, ks[i]), 0);
        ASSERT_CLOSE(saet_codes_ids(c, saet_batch_topk(c, row, ks[i])),
                     saet_slice(c, row, 0, n - ks[i], n), 0);
    }
}

static int larger_first(const void *a, const void *b, void *values) {
    double i = *(const double *)a, j = *(const double *)b;
    double x = ((const double *)values)[(int64_t)i], y = ((const double *)values)[(int64_t)j];
    int order = isnan(x) || isnan(y) ? !!isnan(y) - !!isnan(x) : (x < y) - (x > y);
    return order ? order : (i > j) - (i < j);
}

/* The positions of all of a tensor's elements, best first. */
static saet_tensor ranking_of(saet_tensor t) {
    int64_t n = saet_count(c, t);
    double *order = values_of(t);
    for (int64_t i = 0; i < n; i++) order[i] = (double)i;
    qsort_r(order, (size_t)n, sizeof *order, larger_first, values_of(t));
    return tensor_of(SAET_I64, SAET_SHAPE(n), order, n);
}

/* Quotients of -1, 0 and 1 are both infinities, both zeros and NaN, thousands of times each. */
DEVICE_LOOP_TEST(a_row_full_of_ties_and_special_values_matches_a_sort, VARIANTS) {
    enum { LENGTH = 20011 };
    static const int64_t ks[] = {1, 32, 129, 1500, 9000, LENGTH};
    saet_dtype dtype = start_variant(_i);
    saet_shape shape = SAET_SHAPE(LENGTH);
    saet_tensor rows[] = {
        saet_div(c, whole_numbers(1, -1, 1, shape, dtype), whole_numbers(2, -1, 1, shape, dtype)),
        whole_numbers(3, -200, 200, shape, dtype), saet_full(c, -INFINITY, shape, dtype, dev)};
    for (int r = 0; r < COUNT_OF(rows); r++) {
        saet_tensor ranking = ranking_of(rows[r]);
        for (int i = 0; i < COUNT_OF(ks); i++) {
            saet_tensor expected = saet_slice(c, ranking, 0, 0, ks[i]);
            ASSERT_CLOSE(best_ids(rows[r], ks[i], SAET_LARGEST), expected, 0);
            ASSERT_CLOSE(
                saet_codes_ids(c, saet_batch_topk(c, rows[r], ks[i])),
                saet_topk(c, saet_cast(c, expected, SAET_F32), ks[i], SAET_SMALLEST).values, 0);
        }
    }
}

DEVICE_TEST(batch_topk_counts_every_leading_axis_as_rows) {
    saet_tensor x = whole_numbers(1, 1, 1000, SAET_SHAPE(2, 3, 8), SAET_F32);
    saet_codes codes = saet_batch_topk(c, x, 2);
    ck_assert_int_eq(saet_count(c, saet_codes_values(c, codes)), 12);
    ck_assert_int_eq(saet_codes_shape(c, codes).dims[0], 6);
    saet_tensor flat = saet_keep_topk(c, saet_reshape(c, x, SAET_SHAPE(48)), 12);
    ASSERT_CLOSE(saet_codes_to_dense(c, codes), saet_reshape(c, flat, SAET_SHAPE(6, 8)), 0);
}

DEVICE_TEST(batch_topk_lets_one_row_take_everything) {
    saet_codes codes = saet_batch_topk(
        c, VALUES(SAET_F32, SAET_SHAPE(3, 4), 0, 0, 0, 0, 5, 7, 5, 6, 5, 0, 0, 0), 1);
    ASSERT_VALUES(saet_codes_offsets(c, codes), 0, 0, 0, 3, 3);
    ASSERT_VALUES(saet_codes_ids(c, codes), 0, 0, 1, 3);
    ASSERT_VALUES(saet_codes_values(c, codes), 0, 5, 7, 6);
}

DEVICE_LOOP_TEST(the_first_maximum_of_a_long_tensor_takes_the_gradient, 3) {
    int64_t n = (int64_t[]){1 << 16, 20002, 20001}[_i];
    saet_tensor x = whole_numbers(1, 0, 5, SAET_SHAPE(n), SAET_F32);
    saet_fill(c, saet_slice(c, x, 0, 12345, n - 3), 7);
    saet_tensor largest = saet_max(c, PARAM(x), SAET_ALL_AXES);
    ASSERT_VALUES(largest, 0, 7);
    saet_backward(c, largest);
    ASSERT_VALUES(saet_nonzero(c, saet_cast(c, saet_grad(c, x), SAET_BOOL), -1), 0, 12345);
    ASSERT_VALUES(total(saet_grad(c, x)), 0, 1);
}

/* The gradient shows which were kept, zeros too. */
DEVICE_LOOP_TEST(keep_topk_keeps_what_topk_lists, 2 * VARIANTS) {
    saet_dtype dtype = start_variant(_i % VARIANTS);
    int64_t n = _i < VARIANTS ? 2563 : 17000, ks[] = {1, 384, n / 2, n};
    saet_shape shape = SAET_SHAPE(3, n);
    saet_tensor x = PARAM(saet_keep(c, saet_div(c, whole_numbers(1, -9, 9, shape, dtype),
                                                whole_numbers(2, -40, 40, shape, dtype))));
    for (int i = 0; i < COUNT_OF(ks); i++) {
        backward_with_ones(saet_topk(c, x, ks[i], SAET_LARGEST).values);
        saet_tensor listed = saet_grad(c, x);
        saet_zero_grad(c, x);
        backward_with_ones(saet_keep_topk(c, x, ks[i]));
        ASSERT_CLOSE(saet_grad(c, x), listed, 0);
        saet_zero_grad(c, x);
    }
}
