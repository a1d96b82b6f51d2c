/* The fused encoders against their parts. The inputs are small whole numbers, so every sum is exact
   in any order and either precision, and ties abound. */
#include "tape/fixtures.h"

enum { X, WEIGHT, BIAS, PRE_BIAS, INPUTS, WIDTH = 8 };

typedef struct {
    saet_tensor of[INPUTS];
} encoder;

static encoder new_encoder(int64_t rows, int64_t latents) {
    return (encoder){{PARAM(whole_numbers(1, -2, 2, SAET_SHAPE(rows, WIDTH), SAET_F32)),
                      PARAM(whole_numbers(2, -2, 2, SAET_SHAPE(latents, WIDTH), SAET_F32)),
                      PARAM(whole_numbers(3, -3, 3, SAET_SHAPE(latents), SAET_F32)),
                      PARAM(whole_numbers(4, -1, 1, SAET_SHAPE(WIDTH), SAET_F32))}};
}

#define BIASES(e) .bias = (e).of[BIAS], .pre_bias = (e).of[PRE_BIAS]

static saet_tensor pre_activations(const encoder *e) {
    return saet_linear(c, saet_sub(c, e->of[X], e->of[PRE_BIAS]), e->of[WEIGHT], e->of[BIAS]);
}

static saet_codes rectified(saet_codes codes) {
    return saet_codes_with_values(c, codes, saet_relu(c, saet_codes_values(c, codes)));
}

static encoder gradients_through(const encoder *e, saet_tensor values) {
    saet_tensor g = whole_numbers(5, -1, 2, saet_shape_of(c, values), SAET_F32);
    saet_backward_from(c, &values, &g, 1);
    encoder gradients;
    for (int i = 0; i < INPUTS; i++) {
        gradients.of[i] = saet_grad(c, e->of[i]);
        saet_zero_grad(c, e->of[i]);
    }
    return gradients;
}

/* Compared on the device, since they may be large. */
static void assert_equal(saet_tensor a, saet_tensor b) {
    ck_assert_int_eq(saet_count(c, a), saet_count(c, b));
    ASSERT_VALUES(total(saet_not_equal(c, a, saet_cast(c, b, saet_dtype_of(c, a)))), 0, 0);
}

static void assert_same_codes(const encoder *e, saet_codes fused, saet_codes parts) {
    ASSERT_OK();
    saet_codes_form form = saet_codes_form_of(c, parts);
    ck_assert_int_eq(saet_codes_form_of(c, fused), form);
    ck_assert_int_gt(saet_count(c, saet_codes_values(c, fused)), 0);
    assert_equal(saet_codes_values(c, fused), saet_codes_values(c, parts));
    if (form != SAET_CODES_DENSE) assert_equal(saet_codes_ids(c, fused), saet_codes_ids(c, parts));
    if (form == SAET_CODES_VARYING)
        assert_equal(saet_codes_offsets(c, fused), saet_codes_offsets(c, parts));
    encoder found = gradients_through(e, saet_codes_values(c, fused)),
            expected = gradients_through(e, saet_codes_values(c, parts));
    for (int i = 0; i < INPUTS; i++) assert_equal(found.of[i], expected.of[i]);
}

/* Enough rows that z outgrows a piece of that size, and leaves a ragged last one. */
static int64_t rows_past(int64_t mebibytes, int64_t latents) {
    bool in_bf16 = dev != SAET_CPU && saet_get_precision(c) == SAET_PRECISION_BF16;
    return (mebibytes << 20) / latents / (in_bf16 ? 2 : 4) + 77;
}

/* The CPU's pieces are f32 in either precision, so the largest cases run there once. */
static int precisions(void) {
    return dev == SAET_CPU ? 1 : 2;
}

DEVICE_LOOP_TEST(linear_topk_spans_pieces, 4) {
    enum { LATENTS = 4111 };
    saet_set_precision(c, (saet_precision)(_i % 2));
    int64_t k = _i < 2 ? 19 : 150;
    encoder e = new_encoder(dev == SAET_CPU ? 2048 + 77 : rows_past(96, LATENTS), LATENTS);
    saet_tensor z = pre_activations(&e),
                rank_by =
                    _i < 2 ? whole_numbers(6, 0, 3, SAET_SHAPE(LATENTS), SAET_F32) : SAET_NONE;
    saet_tensor ids = saet_topk(c, _i < 2 ? saet_mul(c, z, rank_by) : z, k, SAET_LARGEST).ids;
    assert_same_codes(
        &e,
        saet_linear_topk(c, e.of[X], e.of[WEIGHT], k, SAET_ENCODER(BIASES(e), .rank_by = rank_by)),
        rectified(saet_codes_from_ids(c, ids, saet_take_along(c, z, ids), LATENTS)));
}

DEVICE_LOOP_TEST(linear_keep_topk_spans_pieces, precisions()) {
    enum { LATENTS = 4111, K = 2100 }; /* so many that some are not positive */
    saet_set_precision(c, (saet_precision)_i);
    encoder e = new_encoder(dev == SAET_CPU ? 600 : rows_past(96, LATENTS), LATENTS);
    assert_same_codes(
        &e, saet_linear_keep_topk(c, e.of[X], e.of[WEIGHT], K, SAET_ENCODER(BIASES(e))),
        rectified(saet_codes_from_dense(c, saet_keep_topk(c, pre_activations(&e), K))));
}

DEVICE_LOOP_TEST(linear_batch_topk_spans_pieces, precisions()) {
    enum { LATENTS = 16381, K = 7 };
    saet_set_precision(c, (saet_precision)_i);
    encoder e = new_encoder(rows_past(dev == SAET_CPU ? 128 : 1024, LATENTS), LATENTS);
    assert_same_codes(&e,
                      saet_linear_batch_topk(c, e.of[X], e.of[WEIGHT], K, SAET_ENCODER(BIASES(e))),
                      rectified(saet_batch_topk(c, pre_activations(&e), K)));
}

DEVICE_LOOP_TEST(linear_threshold_spans_pieces_in_both_forms, precisions()) {
    enum { LATENTS = 16381 };
    saet_set_precision(c, (saet_precision)_i);
    encoder e = new_encoder(rows_past(dev == SAET_CPU ? 128 : 512, LATENTS), LATENTS);
    saet_tensor z = pre_activations(&e),
                high = whole_numbers(6, 18, 24, SAET_SHAPE(LATENTS), SAET_F32);
    assert_same_codes(
        &e, saet_linear_threshold(c, e.of[X], e.of[WEIGHT], high, SAET_ENCODER(BIASES(e))),
        saet_codes_compress(c, saet_codes_from_dense(c, saet_jumprelu(c, z, high, 1))));
    saet_codes dense =
        saet_linear_threshold(c, e.of[X], e.of[WEIGHT], SAET_NONE, SAET_ENCODER(BIASES(e)));
    ck_assert_int_eq(saet_codes_form_of(c, dense), SAET_CODES_DENSE);
    assert_equal(saet_codes_values(c, dense), saet_relu(c, z));
}

DEVICE_TEST(a_half_active_threshold_encoder_is_dense_unless_told) {
    encoder e = new_encoder(37, 131);
    saet_codes parts = saet_codes_from_dense(c, saet_relu(c, pre_activations(&e)));
    assert_same_codes(
        &e, saet_linear_threshold(c, e.of[X], e.of[WEIGHT], SAET_NONE, SAET_ENCODER(BIASES(e))),
        parts);
    assert_same_codes(&e,
                      saet_linear_threshold(c, e.of[X], e.of[WEIGHT], SAET_NONE,
                                            SAET_ENCODER(BIASES(e), .always_sparse = true)),
                      saet_codes_compress(c, parts));
}

DEVICE_TEST(the_dense_form_starts_above_one_in_32) {
    saet_tensor x = VALUES(SAET_F32, SAET_SHAPE(1, 1), 1),
                weight = saet_zeros(c, SAET_SHAPE(64, 1), SAET_F32, dev);
    for (int selected = 0; selected <= 3; selected++) {
        saet_fill(c, saet_slice(c, weight, 0, 0, selected), 1);
        saet_codes codes = saet_linear_threshold(c, x, weight, SAET_NONE, NULL);
        ck_assert_int_eq(saet_codes_form_of(c, codes),
                         selected > 2 ? SAET_CODES_DENSE : SAET_CODES_VARYING);
        ASSERT_VALUES(total(saet_codes_counts(c, codes)), 0, selected);
    }
}

DEVICE_TEST(absent_fills_the_dense_form_and_takes_no_gradient) {
    saet_tensor x = VALUES(SAET_F32, SAET_SHAPE(1, 1), 2), threshold = PARAM(FLOATS(-1, 2, 2, -1)),
                weight = PARAM(VALUES(SAET_F32, SAET_SHAPE(4, 1), -1, 1, 2, 0));
    saet_tensor values = saet_codes_values(
        c, saet_linear_threshold(c, x, weight, threshold, SAET_ENCODER(.absent = -INFINITY)));
    ASSERT_VALUES(values, 0, -INFINITY, -INFINITY, 4, 0);
    backward_with_ones(values);
    ASSERT_GRAD(weight, 0, 0, 0, 2, 2);
    ASSERT_GRAD(threshold, 0, 0, 0, 0, 0);
}

DEVICE_TEST(rank_by_picks_the_winner_but_leaves_its_value) {
    saet_tensor x = VALUES(SAET_F32, SAET_SHAPE(1, 1), 1), norms = FLOATS(1, 4),
                weight = VALUES(SAET_F32, SAET_SHAPE(2, 1), 2, 1);
    const saet_encoder_options *ranked = SAET_ENCODER(.rank_by = norms);
    ASSERT_VALUES(saet_codes_to_dense(c, saet_linear_topk(c, x, weight, 1, NULL)), 0, 2, 0);
    ASSERT_VALUES(saet_codes_to_dense(c, saet_linear_topk(c, x, weight, 1, ranked)), 0, 0, 1);
    ASSERT_VALUES(saet_codes_to_dense(c, saet_linear_batch_topk(c, x, weight, 1, ranked)), 0, 0, 1);
    ASSERT_VALUES(saet_codes_to_dense(c, saet_linear_threshold(c, x, weight, FLOATS(3), ranked)), 0,
                  0, 1);
}

DEVICE_TEST(negative_winners_are_zero_unless_kept) {
    saet_tensor x = VALUES(SAET_F32, SAET_SHAPE(1, 1), 1),
                weight = PARAM(VALUES(SAET_F32, SAET_SHAPE(3, 1), -5, -2, 3));
    for (int keep = 0; keep < 2; keep++) {
        saet_codes codes = saet_linear_topk(c, x, weight, 2, SAET_ENCODER(.keep_negative = keep));
        ASSERT_VALUES(saet_codes_ids(c, codes), 0, 2, 1);
        ASSERT_VALUES(saet_codes_values(c, codes), 0, 3, keep ? -2 : 0);
        ASSERT_VALUES(saet_codes_counts(c, codes), 0, 0, keep, 1);
        saet_zero_grad(c, weight);
        backward_with_ones(saet_codes_values(c, codes));
        ASSERT_GRAD(weight, 0, 0, keep, 1);
    }
}

/* 256 + 1 is no bf16 number: rounded, it would not pass a threshold of 256.5. */
DEVICE_TEST(thresholds_see_f32_sums_in_the_bf16_precision) {
    saet_set_precision(c, SAET_PRECISION_BF16);
    saet_tensor x = VALUES(SAET_F32, SAET_SHAPE(1, 2), 256, 1),
                weight = VALUES(SAET_F32, SAET_SHAPE(2, 2), 1, 1, 1, 0);
    ASSERT_VALUES(saet_codes_to_dense(c, saet_linear_threshold(c, x, weight, FLOATS(256.5), NULL)),
                  0, 257, 0);
}
