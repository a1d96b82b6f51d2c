/* Values that can be worked out by hand, at the edges of the dense ops. */
#include "tape/fixtures.h"

#include <float.h>

typedef saet_tensor (*unary_op)(saet_ctx *c, saet_tensor x);

static const unary_op activations[] = {[SAET_SILU] = saet_silu,
                                       [SAET_RELU] = saet_relu,
                                       [SAET_SIGMOID] = saet_sigmoid,
                                       [SAET_GELU] = saet_gelu,
                                       [SAET_GELU_ERF] = saet_gelu_erf};

static saet_tensor ones_like(saet_tensor t) {
    return saet_full(c, 1, saet_shape_of(c, t), saet_dtype_of(c, t), dev);
}

static saet_tensor activate(saet_tensor a, saet_activation activation, bool fused) {
    return fused ? saet_activation_mul(c, a, ones_like(a), activation)
                 : activations[activation](c, a);
}

DEVICE_LOOP_TEST(silu_mul_has_its_known_gradients, VARIANTS) {
    saet_dtype dtype = start_variant(_i);
    double tolerance = fmax(rounding_of(dtype), 1e-10); /* the digits given */
    saet_tensor a = PARAM(VECTOR(dtype, 1, -1)), b = PARAM(VECTOR(dtype, 2, 3));
    saet_tensor out = saet_activation_mul(c, a, b, SAET_SILU);
    backward_with_ones(out);
    ASSERT_VALUES(out, tolerance, 1.4621171573, -0.8068242641);
    ASSERT_GRAD(a, tolerance, 1.8553410237, 0.2169884644);
    ASSERT_GRAD(b, tolerance, 0.7310585786, -0.2689414214);
}

DEVICE_LOOP_TEST(gelu_is_exact_far_from_zero, VARIANTS) {
    saet_dtype dtype = start_variant(_i);
    for (int form = 0; form < 4; form++) {
        saet_tensor a = PARAM(VECTOR(dtype, -90, -14, 11, 256));
        saet_tensor out = activate(a, form < 2 ? SAET_GELU : SAET_GELU_ERF, form % 2);
        backward_with_ones(out);
        ASSERT_VALUES(out, 1e-30, 0, 0, 11, 256);
        ASSERT_GRAD(a, 1e-30, 0, 0, 1, 1);
    }
}

DEVICE_LOOP_TEST(activations_are_right_at_the_largest_finite_inputs, VARIANTS) {
    saet_dtype dtype = start_variant(_i);
    double top = (double[]){[SAET_F32] = FLT_MAX,
                            [SAET_F64] = DBL_MAX,
                            [SAET_BF16] = 0x1.FEp127,
                            [SAET_F16] = 65504}[dtype];
    for (int form = 0; form < 2 * COUNT_OF(activations); form++) {
        bool levels_off = form / 2 == SAET_SIGMOID;
        saet_tensor a = PARAM(VECTOR(dtype, -top, -1024, 1024, top));
        saet_tensor out = activate(a, (saet_activation)(form / 2), form % 2);
        backward_with_ones(out);
        ASSERT_VALUES(out, 1e-30, 0, 0, levels_off ? 1 : 1024, levels_off ? 1 : top);
        ASSERT_GRAD(a, 1e-30, 0, 0, !levels_off, !levels_off);
    }
}

DEVICE_LOOP_TEST(no_finite_input_makes_an_activation_nan, FULL_VARIANTS) {
    saet_dtype dtype = start_variant(_i);
    enum { FINITE = 0x7F80 };
    static uint16_t every_finite_bf16[2 * FINITE];
    for (int i = 0; i < 2 * FINITE; i++) every_finite_bf16[i] = (uint16_t)(i / 2 | (i % 2) << 15);
    saet_tensor a = PARAM(saet_cast(
        c, saet_from_host(c, every_finite_bf16, SAET_SHAPE(2LL * FINITE), SAET_BF16, dev), dtype));
    for (int form = 0; form < 2 * COUNT_OF(activations); form++) {
        saet_tensor out = activate(a, (saet_activation)(form / 2), form % 2);
        backward_with_ones(out);
        ASSERT_VALUES(total(saet_not_equal(c, out, out)), 0, 0);
        ASSERT_VALUES(total(saet_not_equal(c, saet_grad(c, a), saet_grad(c, a))), 0, 0);
    }
}

DEVICE_LOOP_TEST(relu_and_abs_have_slope_zero_at_zero, VARIANTS) {
    saet_dtype dtype = start_variant(_i);
    for (int form = 0; form < 3; form++) {
        saet_tensor a = PARAM(VECTOR(dtype, -1, -0.0, 0, 1));
        backward_with_ones(form < 2 ? activate(a, SAET_RELU, form) : saet_abs(c, a));
        ASSERT_GRAD(a, 0, form < 2 ? 0 : -1, 0, 0, 1);
    }
}

static void assert_only_first_is_nan(saet_tensor t) {
    ASSERT_VALUES(saet_not_equal(c, t, t), 0, 1, 0);
}

DEVICE_LOOP_TEST(nan_propagates, VARIANTS) {
    static const unary_op others[] = {saet_neg, saet_abs, saet_square, saet_sqrt, saet_exp,
                                      saet_log, saet_sin, saet_cos,    saet_tanh};
    saet_dtype dtype = start_variant(_i);
    saet_tensor x = VECTOR(dtype, NAN, 2), one = saet_constant(c, x, 1);
    for (int i = 0; i < COUNT_OF(others); i++) assert_only_first_is_nan(others[i](c, x));
    for (int form = 0; form < 2 * COUNT_OF(activations); form++)
        assert_only_first_is_nan(activate(x, (saet_activation)(form / 2), form % 2));
    assert_only_first_is_nan(saet_activation_mul(c, VECTOR(dtype, -1, -1), x, SAET_RELU));
    assert_only_first_is_nan(saet_clamp(c, x, 0, 1));
    assert_only_first_is_nan(saet_step(c, x, one, 0.1));
    assert_only_first_is_nan(saet_jumprelu(c, x, one, 0.1));
    assert_only_first_is_nan(saet_jumprelu(c, one, x, 0.1));

    saet_tensor rows = VALUES(dtype, SAET_SHAPE(2, 2), 5, NAN, 3, 4);
    assert_only_first_is_nan(saet_max(c, rows, 1));
    assert_only_first_is_nan(saet_mean(c, rows, 1));
    assert_only_first_is_nan(saet_row_norms(c, rows));
    assert_only_first_is_nan(saet_sum(c, saet_normalize_rows(c, rows), 1));
    assert_only_first_is_nan(saet_sum(c, saet_softmax(c, rows, 1), 1));
    saet_tensor weight = VALUES(dtype, SAET_SHAPE(2, 2), 1, 1, 2, 2);
    saet_codes encoded[] = {saet_linear_topk(c, rows, weight, 1, NULL),
                            saet_linear_batch_topk(c, rows, weight, 1, NULL),
                            saet_linear_threshold(c, rows, weight, SAET_NONE, NULL)};
    for (int i = 0; i < COUNT_OF(encoded); i++)
        assert_only_first_is_nan(
            saet_sum(c, saet_sparse_linear(c, encoded[i], weight, SAET_NONE), 1));
}

/* The window is open: 1.75 and 2.25 lie on its edges. */
DEVICE_LOOP_TEST(step_and_jumprelu_pass_their_gradients_straight_through, VARIANTS) {
    saet_dtype dtype = start_variant(_i);
    saet_shape shape = SAET_SHAPE(7, 1);
    saet_tensor z = PARAM(VALUES(dtype, shape, 0, 1.75, 1.875, 2, 2.125, 2.25, 3)),
                g = VALUES(dtype, shape, 1, 2, 3, 4, 5, 6, 7),
                each = PARAM(saet_full(c, 2, shape, dtype, dev)), shared = PARAM(VECTOR(dtype, 2));
    saet_tensor jump = saet_jumprelu(c, z, each, 0.5);
    saet_backward_from(c, &jump, &g, 1);
    ASSERT_VALUES(jump, 0, 0, 0, 0, 0, 2.125, 2.25, 3);
    ASSERT_GRAD(z, 0, 0, 0, 0, 0, 5, 6, 7);
    ASSERT_GRAD(each, 0, 0, 0, -12, -16, -20, 0, 0);

    saet_zero_grad(c, z);
    saet_tensor step = saet_step(c, z, shared, 0.5);
    saet_backward_from(c, &step, &g, 1);
    ASSERT_VALUES(step, 0, 0, 0, 0, 0, 1, 1, 1);
    ASSERT_GRAD(z, 0, 0, 0, 0, 0, 0, 0, 0);
    ASSERT_GRAD(shared, 0, -24);
}

DEVICE_LOOP_TEST(an_empty_product_is_zeros_and_has_gradients, VARIANTS) {
    saet_dtype dtype = start_variant(_i);
    saet_tensor a = PARAM(saet_empty(c, SAET_SHAPE(2, 0), dtype, dev)),
                b = PARAM(saet_empty(c, SAET_SHAPE(0, 3), dtype, dev)),
                bias = PARAM(VECTOR(dtype, 1, 2, 3));
    ASSERT_VALUES(saet_matmul(c, a, b), 0, 0, 0, 0, 0, 0, 0);
    saet_tensor out = saet_linear(c, a, saet_transpose(c, b, 0, 1), bias);
    ASSERT_VALUES(out, 0, 1, 2, 3, 1, 2, 3);
    saet_backward(c, total(saet_add(c, out, saet_matmul(c, a, b))));
    ASSERT_CLOSE(saet_grad(c, a), a, 0);
    ASSERT_CLOSE(saet_grad(c, b), b, 0);
    ASSERT_GRAD(bias, 0, 2, 2, 2);
}

DEVICE_TEST(a_tensor_used_twice_gets_both_gradients) {
    saet_tensor x = PARAM(FLOATS(3));
    saet_backward(c, saet_mul(c, x, x));
    ASSERT_GRAD(x, 0, 6);
    saet_zero_grad(c, x);
    saet_backward(c, saet_activation_mul(c, x, x, SAET_RELU));
    ASSERT_GRAD(x, 0, 6);
}

DEVICE_TEST(a_zero_row_stays_zero_and_has_a_finite_gradient) {
    saet_tensor w = PARAM(VALUES(SAET_F32, SAET_SHAPE(2, 2), 0, 0, 3, 4));
    saet_tensor unit = saet_normalize_rows(c, w);
    ASSERT_VALUES(unit, 1e-7, 0, 0, 0.6, 0.8);
    saet_backward(c, total(unit));
    ASSERT_GRAD(w, 1e-7, 0, 0, 0.032, -0.024);
    saet_zero_grad(c, w);
    saet_backward(c, total(saet_row_norms(c, w)));
    ASSERT_GRAD(w, 1e-7, 0, 0, 0.6, 0.8);
}

DEVICE_LOOP_TEST(an_f16_norms_gradient_fits_though_its_scale_would_not, 2) {
    saet_shape shape = _i ? SAET_SHAPE(1, 3) : SAET_SHAPE(3);
    saet_tensor x = PARAM(VALUES(SAET_F16, shape, 0x3p-10, 0x4p-10, 0));
    saet_backward(c, saet_scale(c, total(saet_row_norms(c, x)), 1000));
    ASSERT_GRAD(x, 0, 600, 800, 0);
}

/* In f16 the residuals' sum would overflow, and the code times 2 / rows would vanish. */
DEVICE_TEST(an_f16_fits_gradients_fit_though_their_parts_would_not) {
    enum { ROWS = 4096 };
    saet_shape column = SAET_SHAPE(ROWS, 1);
    saet_tensor weight = PARAM(VALUES(SAET_F16, SAET_SHAPE(1, 1), 0)),
                bias = PARAM(VECTOR(SAET_F16, 0));
    saet_codes codes = saet_codes_from_ids(c, saet_zeros(c, column, SAET_I32, dev),
                                           saet_full(c, 0x1p-15, column, SAET_F16, dev), 1);
    saet_backward(
        c, saet_sparse_linear_mse(c, codes, weight, bias, saet_full(c, 32, column, SAET_F16, dev))
               .mse);
    ASSERT_GRAD(bias, 0, -64);
    ASSERT_GRAD(weight, 0, -0x1p-9);
}

DEVICE_TEST(the_maximum_gives_its_gradient_to_the_first_of_equals) {
    saet_tensor x = PARAM(FLOATS(1, 7, 7, 2));
    saet_backward(c, saet_max(c, x, 0));
    ASSERT_GRAD(x, 0, 0, 1, 0, 0);
}

DEVICE_TEST(softmax_takes_huge_and_masked_scores) {
    saet_tensor x = FLOATS(1e30, 1e30, -INFINITY, 0);
    ASSERT_VALUES(saet_softmax(c, x, 0), 0, 0.5, 0.5, 0, 0);
    ASSERT_VALUES(saet_log_softmax(c, x, 0), 1e-6, -log(2), -log(2), -INFINITY, -1e30);
}

DEVICE_TEST(long_sums_do_not_stall) {
    enum { PAST_F32_PRECISION = (1 << 24) + (1 << 20) };
    saet_tensor ones = saet_full(c, 1, SAET_SHAPE(PAST_F32_PRECISION), SAET_F32, dev);
    ASSERT_VALUES(total(ones), 0, PAST_F32_PRECISION);
    ASSERT_VALUES(total(saet_full(c, 1, SAET_SHAPE(4096), SAET_BF16, dev)), 0, 4096);
}
