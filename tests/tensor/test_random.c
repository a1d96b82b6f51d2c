/* Seeded random numbers. Each statistic is held within five of its standard errors. */
#include "tape/fixtures.h"

enum { DRAWS = 200000 };

static void assert_mean(saet_tensor t, double mean, double deviation) {
    double found = saet_item(c, saet_mean(c, saet_cast(c, t, SAET_F64), SAET_ALL_AXES));
    ck_assert_double_eq_tol(found, mean, 5 * deviation / sqrt((double)saet_count(c, t)));
}

/* Saved runs hold a key and a counter, so the numbers that follow from them must never change. */
TEST(the_sequence_is_fixed) {
    saet_rng rng = saet_rng_new(42, 7);
    ck_assert_uint_eq(saet_rng_bits(&rng), 0xAC24B3B159A40FE8ULL);
    ck_assert_uint_eq(saet_rng_bits(&rng), 0x19B40E08F7F5E662ULL);
}

DEVICE_TEST(a_tensor_holds_the_next_numbers_at_any_thread_count) {
    for (int threads = 1; threads <= 3; threads += 2) {
        saet_ctx_free(c);
        c = saet_ctx_new(SAET_CONTEXT(.threads = threads));
        saet_rng for_tensors = saet_rng_new(1, 2), one_by_one = for_tensors;
        saet_shape shape = SAET_SHAPE(5001);
        const double *normal = values_of(saet_normal(c, &for_tensors, 2, shape, SAET_F64, dev)),
                     *uniform =
                         values_of(saet_uniform(c, &for_tensors, 0, 1, shape, SAET_F32, dev));
        int differences = 0;
        for (int i = 0; i < 5001; i++) differences += normal[i] != 2 * saet_rng_normal(&one_by_one);
        for (int i = 0; i < 5001; i++)
            differences += uniform[i] != (float)saet_rng_uniform(&one_by_one);
        ck_assert_int_eq(differences, 0);
        ck_assert_uint_eq(for_tensors.counter, 2ULL * 5001);
        ck_assert_uint_eq(one_by_one.counter, 2ULL * 5001);
    }
}

TEST(normal_numbers_have_the_right_moments_and_tails) {
    saet_tensor x = normals(1, SAET_SHAPE(DRAWS), SAET_F64), square = saet_square(c, x);
    assert_mean(x, 0, 1);
    assert_mean(square, 1, sqrt(2));
    assert_mean(saet_square(c, square), 3, sqrt(96));
    assert_mean(saet_greater(c, square, saet_constant(c, x, 9)), 0.0027, sqrt(0.0027));
}

TEST(seeds_streams_and_neighbours_are_uncorrelated) {
    saet_rng rngs[] = {saet_rng_new(0, 0), saet_rng_new(1, 0), saet_rng_new(0, 1),
                       saet_rng_new(0, 0)};
    rngs[3].counter = 1;
    saet_tensor drawn[COUNT_OF(rngs)];
    for (int i = 0; i < COUNT_OF(rngs); i++) {
        drawn[i] = saet_normal(c, &rngs[i], 1, SAET_SHAPE(DRAWS), SAET_F64, dev);
        for (int j = 0; j < i; j++) assert_mean(saet_mul(c, drawn[i], drawn[j]), 0, 1);
    }
}

TEST(uniform_integers_cover_their_range_evenly) {
    saet_rng rng = saet_rng_new(3, 0);
    saet_tensor x = saet_uniform(c, &rng, -2, 3, SAET_SHAPE(DRAWS), SAET_I32, dev);
    for (int value = -2; value < 3; value++)
        assert_mean(saet_equal(c, x, saet_constant(c, x, value)), 0.2, 0.4);
    ASSERT_VALUES(total(saet_greater(c, saet_mul(c, x, x), saet_constant(c, x, 4))), 0, 0);
}

/* A remainder would give the lowest third of this bound half of the time. */
TEST(a_large_bound_has_no_bias) {
    saet_rng rng = saet_rng_new(4, 0);
    uint64_t third = 1ULL << 62, counts[4] = {0};
    for (int i = 0; i < DRAWS; i++) counts[saet_rng_below(&rng, 3 * third) / third]++;
    ck_assert_double_eq_tol((double)counts[0] / DRAWS, 1.0 / 3, 5 * sqrt(2.0 / 9 / DRAWS));
    ck_assert_uint_eq(counts[3], 0);
    ck_assert_uint_eq(saet_rng_below(&rng, 1), 0);
}
