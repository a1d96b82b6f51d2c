/* The fused decoders against their parts, on rows of very different lengths. */
#include "tape/fixtures.h"

enum { VALUES_IN, WEIGHT, BIAS, TARGET, INPUTS, ROWS = 8, LATENTS = 500, ENTRIES = 640 };

static saet_codes uneven_codes(saet_tensor values) {
    saet_tensor offsets = IDS(0, 1, 1, 401, 417, 450, 450, 579, ENTRIES);
    return saet_codes_from_csr(c, offsets,
                               whole_numbers(1, 0, LATENTS - 1, SAET_SHAPE(ENTRIES), SAET_I32),
                               values, LATENTS);
}

static void take_gradients(saet_tensor loss, const saet_tensor *inputs, saet_tensor *gradients) {
    saet_backward(c, loss);
    for (int i = 0; i < INPUTS; i++) {
        gradients[i] = saet_grad(c, inputs[i]);
        saet_zero_grad(c, inputs[i]);
    }
}

/* The numbers are small and whole, so that bf16 holds every residual and every sum of them. */
DEVICE_LOOP_TEST(nested_errors_are_the_mean_of_each_prefixs, 8) {
    static const int64_t prefixes[] = {0, 30, 30, 470}, whole[] = {LATENTS};
    int64_t width = _i & 1 ? 1024 : 301;
    int count = _i & 2 ? COUNT_OF(prefixes) : 1;
    const int64_t *stops = _i & 2 ? prefixes : whole;
    saet_tensor in[INPUTS] = {PARAM(whole_numbers(2, -1, 1, SAET_SHAPE(ENTRIES), SAET_F32)),
                              PARAM(whole_numbers(3, -1, 1, SAET_SHAPE(LATENTS, width), SAET_F32)),
                              PARAM(whole_numbers(4, -2, 2, SAET_SHAPE(width), SAET_F32)),
                              PARAM(whole_numbers(5, -2, 2, SAET_SHAPE(ROWS, width), SAET_F32))};
    saet_tensor sum = FLOATS(0), decoded = SAET_NONE, expected[INPUTS], found[INPUTS];
    for (int i = 0; i < count; i++) {
        saet_tensor dense =
            saet_slice(c, saet_codes_to_dense(c, uneven_codes(in[VALUES_IN])), 1, 0, stops[i]);
        decoded =
            saet_add(c, saet_matmul(c, dense, saet_slice(c, in[WEIGHT], 0, 0, stops[i])), in[BIAS]);
        sum = saet_add(c, sum, saet_mse(c, decoded, in[TARGET]));
    }
    saet_tensor mean = saet_scale(c, total(sum), 1.0 / count);
    take_gradients(mean, in, expected);

    if (_i & 4) saet_set_precision(c, SAET_PRECISION_BF16);
    saet_fit fit = saet_sparse_linear_nested_mse(c, uneven_codes(in[VALUES_IN]), in[WEIGHT],
                                                 in[BIAS], in[TARGET], stops, count);
    ASSERT_CLOSE(fit.mse, mean, 1e-6);
    ASSERT_CLOSE(fit.residual, saet_sub(c, in[TARGET], decoded), 0);
    take_gradients(fit.mse, in, found);
    for (int i = 0; i < INPUTS; i++) ASSERT_CLOSE(found[i], expected[i], 2e-6);
}

/* A GPU takes these a stretch of columns at a time: two short ones, and four. */
DEVICE_LOOP_TEST(wide_rows_are_decoded_as_a_dense_product_would, 2) {
    int64_t width = _i ? 3000 : 776;
    saet_tensor in[INPUTS] = {PARAM(whole_numbers(2, -1, 1, SAET_SHAPE(ENTRIES), SAET_F32)),
                              PARAM(whole_numbers(3, -1, 1, SAET_SHAPE(LATENTS, width), SAET_F32)),
                              PARAM(whole_numbers(4, -2, 2, SAET_SHAPE(width), SAET_F32)),
                              PARAM(whole_numbers(5, -2, 2, SAET_SHAPE(ROWS, width), SAET_F32))};
    saet_tensor dense = saet_codes_to_dense(c, uneven_codes(in[VALUES_IN]));
    saet_tensor product = saet_add(c, saet_matmul(c, dense, in[WEIGHT]), in[BIAS]);
    saet_tensor expected[INPUTS], found[INPUTS];
    take_gradients(total(saet_mul(c, product, in[TARGET])), in, expected);

    saet_set_precision(c, SAET_PRECISION_BF16);
    saet_tensor decoded = saet_sparse_linear(c, uneven_codes(in[VALUES_IN]), in[WEIGHT], in[BIAS]);
    ASSERT_CLOSE(decoded, product, 0);
    take_gradients(total(saet_mul(c, decoded, in[TARGET])), in, found);
    for (int i = 0; i < INPUTS; i++) ASSERT_CLOSE(found[i], expected[i], 0);
}

DEVICE_LOOP_TEST(prefixes_must_grow_within_the_latents, 2) {
    saet_tensor weight = normals(1, SAET_SHAPE(LATENTS, 4), SAET_F32),
                target = normals(2, SAET_SHAPE(ROWS, 4), SAET_F32);
    saet_codes codes = uneven_codes(normals(3, SAET_SHAPE(ENTRIES), SAET_F32));
    if (_i) codes = saet_codes_from_dense(c, saet_codes_to_dense(c, codes));
#define NESTED(count, ...)                                                                         \
    saet_sparse_linear_nested_mse(c, codes, weight, SAET_NONE, target, __VA_ARGS__, count)
    REFUSED(NESTED(2, (int64_t[]){9, 8}), ARGUMENT, "[9, 8) is not a range");
    REFUSED(NESTED(1, (int64_t[]){LATENTS + 1}), ARGUMENT, "[0, 501) is not a range");
    REFUSED(NESTED(0, (int64_t[]){9}), ARGUMENT, "1 to 16 prefixes, not 0");
    REFUSED(NESTED(17, (int64_t[17]){0}), ARGUMENT, "1 to 16 prefixes, not 17");
    REFUSED(NESTED(1, NULL), ARGUMENT, "prefixes");
}
