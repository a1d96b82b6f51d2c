/* What the table of cases cannot reach in a transformer's ops: long inputs, memory and mixed
 * dtypes. */
#include "tape/fixtures.h"

static int64_t peak_bytes(void) {
    return saet_device_counter(c, dev, SAET_MEMORY_PEAK);
}

DEVICE_TEST(attention_never_holds_all_its_scores) {
    enum { TOKENS = 3000 };
    saet_tensor x = PARAM(normals(1, SAET_SHAPE(1, TOKENS, 1, 4), SAET_F32));
    saet_backward(c, total(saet_attention(c, x, x, x, SAET_ATTENTION(.window = 70))));
    ASSERT_OK();
    ck_assert_int_lt(peak_bytes(), (int64_t)TOKENS * TOKENS);
}

/* The keys differ by less than bf16 can tell, but their scores by a lot. */
DEVICE_TEST(attention_never_rounds_its_operands) {
    saet_tensor noise = normals(1, SAET_SHAPE(1, 70, 2, 8), SAET_F32),
                v = normals(2, SAET_SHAPE(1, 70, 2, 8), SAET_F32);
    saet_tensor y[2], x[2];
    for (int i = 0; i < 2; i++) {
        saet_set_precision(c, i == 0 ? SAET_PRECISION_F32 : SAET_PRECISION_BF16);
        x[i] = PARAM(saet_add(c, saet_scale(c, noise, 0.02), saet_constant(c, noise, 50)));
        y[i] = saet_attention(c, x[i], x[i], v, NULL);
        saet_backward(c, total(saet_sin(c, y[i])));
    }
    ASSERT_CLOSE(y[1], y[0], 0);
    ASSERT_CLOSE(saet_grad(c, x[1]), saet_grad(c, x[0]), 0);
}

/* Without the pieces, the logits alone would take 256 MiB, and the softmax three times that. */
DEVICE_TEST(losses_over_a_large_vocabulary_go_in_pieces) {
    enum { ROWS = 512, VOCABULARY = 1 << 17, LAST = ROWS - 3 };
    saet_tensor x = PARAM(normals(1, SAET_SHAPE(ROWS, 2), SAET_F32));
    saet_tensor weight = normals(2, SAET_SHAPE(VOCABULARY, 2), SAET_F32);
    saet_tensor targets = whole_numbers(3, 0, VOCABULARY - 1, SAET_SHAPE(ROWS), SAET_I32);
    saet_tensor losses = saet_linear_cross_entropy(c, x, weight, targets, 0);
    ck_assert_int_lt(peak_bytes(), INT64_C(5) * ROWS * VOCABULARY);
    saet_backward(c, total(losses));

    saet_tensor few = PARAM(saet_clone(c, saet_slice(c, saet_detach(c, x), 0, LAST, ROWS)));
    saet_tensor log_q = saet_log_softmax(c, saet_linear(c, few, weight, SAET_NONE), 1);
    saet_tensor picked =
        saet_take_along(c, log_q, saet_unsqueeze(c, saet_slice(c, targets, 0, LAST, ROWS), 1));
    saet_tensor expected = saet_neg(c, saet_sum(c, picked, 1));
    saet_backward(c, total(expected));
    ASSERT_CLOSE(saet_slice(c, losses, 0, LAST, ROWS), expected, 1e-5);
    ASSERT_CLOSE(saet_slice(c, saet_grad(c, x), 0, LAST, ROWS), saet_grad(c, few), 1e-4);
}

static const saet_dtype halves[] = {SAET_BF16, SAET_F16};

DEVICE_LOOP_TEST(a_weight_of_16_bits_gives_what_its_f32_copy_does, 4) {
    saet_set_precision(c, _i < 2 ? SAET_PRECISION_F32 : SAET_PRECISION_BF16);
    saet_tensor weight = PARAM(normals(1, SAET_SHAPE(130, 70), halves[_i % 2]));
    saet_tensor wide = PARAM(saet_cast(c, saet_detach(c, weight), SAET_F32)),
                bias = normals(2, SAET_SHAPE(130), SAET_F32);
    saet_tensor x = PARAM(normals(3, SAET_SHAPE(200, 70), SAET_F32)),
                same_x = PARAM(saet_clone(c, saet_detach(c, x)));
    saet_tensor y = saet_mixed_linear(c, x, weight, bias, SAET_F32),
                expected = saet_linear(c, same_x, wide, bias);
    saet_backward(c, saet_add(c, total(saet_sin(c, y)), total(saet_sin(c, expected))));
    ASSERT_CLOSE(y, expected, 1e-5);
    ASSERT_CLOSE(saet_grad(c, x), saet_grad(c, same_x), 1e-4);
    ASSERT_CLOSE(saet_grad(c, weight), saet_grad(c, wide), 0x1p-8);
}

static saet_tensor exactly(saet_tensor t) {
    return saet_cast(c, saet_to(c, saet_detach(c, t), SAET_CPU), SAET_F64);
}

/* They cross the tiles of keys, the blocks of queries and the widths of a GPU's kernel. */
static const struct {
    int64_t contexts, tokens, heads, key_heads, width;
    saet_attention_options options;
} attention_cases[] = {
    {3, 128, 2, 2, 64, {.scale = 0}},
    {2, 1, 2, 1, 4, {.scale = 0}},
    {2, 77, 4, 2, 12, {.window = 5}},
    {1, 300, 2, 1, 80, {.scale = 0.3}},
    {1, 290, 2, 2, 128, {.window = 70}},
    {2, 200, 2, 1, 256, {.scale = 0.2, .soft_cap = 3, .window = 129}},
    {1, 40, 1, 1, 260, {.scale = 0}},
    {1, 40, 2, 2, 6, {.scale = 0}},
};

DEVICE_LOOP_TEST(attention_takes_values_in_bf16, COUNT_OF(attention_cases)) {
    const saet_attention_options *options = &attention_cases[_i].options;
    saet_shape shape = SAET_SHAPE(attention_cases[_i].contexts, attention_cases[_i].tokens,
                                  attention_cases[_i].heads, attention_cases[_i].width);
    saet_tensor q = PARAM(normals(1, shape, SAET_F32));
    shape.dims[2] = attention_cases[_i].key_heads;
    saet_tensor k = normals(2, shape, SAET_F32), v = PARAM(normals(3, shape, SAET_BF16));
    saet_tensor exact_q = PARAM(exactly(q)), exact_v = PARAM(exactly(v));
    saet_tensor y = saet_attention(c, q, k, v, options),
                expected = saet_attention(c, exact_q, exactly(k), exact_v, options);
    saet_backward(
        c, saet_add(c, saet_to(c, total(saet_cast(c, y, SAET_F64)), SAET_CPU), total(expected)));
    ck_assert_int_eq(saet_dtype_of(c, y), SAET_BF16);
    ASSERT_CLOSE(y, expected, 0x1p-7);
    ASSERT_CLOSE(saet_grad(c, q), saet_grad(c, exact_q), 1e-4);
    ASSERT_CLOSE(saet_grad(c, v), saet_grad(c, exact_v), 0x1p-8);
}

/* As in Pythia, the keys are a large constant and a small part that tells them apart. */
DEVICE_TEST(values_in_bf16_do_not_round_the_keys) {
    saet_shape shape = SAET_SHAPE(1, 70, 2, 64);
    saet_tensor q = normals(1, shape, SAET_F32), k = normals(2, shape, SAET_F32),
                v = normals(3, shape, SAET_BF16);
    k = saet_add(c, k, saet_constant(c, k, 100));
    saet_tensor expected = saet_attention(c, exactly(q), exactly(k), exactly(v), NULL);
    ASSERT_CLOSE(saet_attention(c, q, k, v, NULL), expected, 0x1p-7);
}

/* One warp, several, and more than a GPU's kernel holds. */
static const int64_t norm_widths[] = {768, 2304, 12292};

DEVICE_LOOP_TEST(a_norm_in_16_bits_is_the_f32_one_rounded, 2 * COUNT_OF(norm_widths)) {
    int64_t width = norm_widths[_i / 2];
    saet_tensor x = normals(1, SAET_SHAPE(5, width), SAET_F32),
                gain = normals(2, SAET_SHAPE(width), SAET_F32),
                bias = normals(3, SAET_SHAPE(width), SAET_F32);
    saet_tensor expected =
        saet_layer_norm(c, exactly(x), exactly(gain), exactly(bias), 1e-5, SAET_F64);
    saet_tensor y = saet_layer_norm(c, x, gain, bias, 1e-5, halves[_i % 2]);
    ck_assert_int_eq(saet_dtype_of(c, y), halves[_i % 2]);
    ASSERT_CLOSE(saet_layer_norm(c, x, gain, bias, 1e-5, SAET_F32), expected, 1e-5);
    ASSERT_CLOSE(y, expected, _i % 2 ? 0x1p-10 : 0x1p-7);
}

/* So a hook inside a norm changes nothing after it. */
DEVICE_TEST(a_norm_in_two_halves_has_the_bits_of_a_whole_one) {
    saet_tensor x = normals(1, SAET_SHAPE(5, 768), SAET_F32),
                gain = normals(2, SAET_SHAPE(768), SAET_F32),
                bias = normals(3, SAET_SHAPE(768), SAET_F32);
    saet_tensor plain = saet_layer_norm(c, x, SAET_NONE, SAET_NONE, 1e-5, SAET_F32);
    ASSERT_CLOSE(saet_add(c, saet_mul(c, plain, gain), bias),
                 saet_layer_norm(c, x, gain, bias, 1e-5, SAET_F32), 0);
}

DEVICE_LOOP_TEST(layers_go_between_bf16_and_f32, 4) {
    saet_set_precision(c, SAET_PRECISION_BF16);
    saet_dtype from = _i % 2 ? SAET_F32 : SAET_BF16, to = _i / 2 ? SAET_F32 : SAET_BF16;
    saet_tensor in[] = {saet_cast(c, normals(1, SAET_SHAPE(200, 72), SAET_BF16), from),
                        saet_cast(c,
                                  saet_scale(c, normals(2, SAET_SHAPE(136, 72), SAET_BF16), 0.125),
                                  SAET_F32),
                        saet_cast(c, normals(3, SAET_SHAPE(136), SAET_BF16), SAET_F32)},
                exact[3];
    for (int i = 0; i < 3; i++) exact[i] = PARAM(exactly(in[i] = PARAM(saet_clone(c, in[i]))));
    saet_tensor z = saet_linear(c, exact[0], exact[1], exact[2]), expected = saet_gelu(c, z);
    saet_tensor y = saet_linear_gelu(c, in[0], in[1], in[2], to),
                linear = saet_mixed_linear(c, in[0], in[1], in[2], to);
    saet_tensor loss = saet_to(c, total(saet_cast(c, saet_add(c, y, linear), SAET_F64)), SAET_CPU);
    saet_backward(c, saet_add(c, loss, total(saet_add(c, expected, z))));
    ck_assert_int_eq(saet_dtype_of(c, y), to);
    ASSERT_CLOSE(y, expected, to == SAET_F32 ? 1e-5 : 0x1p-7);
    ASSERT_CLOSE(linear, z, to == SAET_F32 ? 1e-5 : 0x1p-7);
    for (int i = 0; i < 3; i++) {
        saet_tensor wanted = saet_grad(c, exact[i]);
        double size = saet_item(c, saet_max(c, saet_abs(c, wanted), SAET_ALL_AXES));
        ASSERT_CLOSE(saet_scale(c, saet_grad(c, in[i]), 1 / size), saet_scale(c, wanted, 1 / size),
                     0x1p-6);
    }
}

TEST(wrong_shapes_and_settings_are_refused) {
    saet_tensor q = normals(1, SAET_SHAPE(1, 5, 3, 4), SAET_F32), k = saet_slice(c, q, 2, 0, 2);
    saet_tensor rows = normals(2, SAET_SHAPE(5, 3), SAET_F32);
    REFUSED(saet_attention(c, q, k, k, NULL), SHAPE, "divide those of q");
    REFUSED(saet_attention(c, rows, rows, rows, NULL), SHAPE, "[contexts, tokens, heads, width]");
    REFUSED(saet_attention(c, q, q, q, SAET_ATTENTION(.window = -1)), ARGUMENT, "window is -1");
    REFUSED(saet_rotary(c, q, rows), SHAPE, "at most the width");
    REFUSED(saet_rms_norm(c, rows, FLOATS(1, 2), 1e-5, SAET_F32), SHAPE, "the gain");
    REFUSED(saet_layer_norm(c, rows, SAET_NONE, SAET_NONE, NAN, SAET_F32), ARGUMENT, "eps is nan");
    REFUSED(saet_rms_norm(c, rows, SAET_NONE, 1e-5, SAET_I32), DTYPE, "f32, bf16 or f16");
    REFUSED(saet_mixed_linear(c, rows, rows, SAET_NONE, SAET_F64), DTYPE, "f32, bf16 or f16");
    REFUSED(saet_linear_gelu(c, rows, rows, FLOATS(1, 2), SAET_F32), SHAPE, "shape [5]");
    REFUSED(saet_attention(c, q, q, saet_cast(c, q, SAET_F64), NULL), DTYPE, "v must be f32");
    REFUSED(saet_linear_cross_entropy(c, rows, rows, IDS(0, 1), 0), SHAPE,
            "one target for each row");
    REFUSED(saet_linear_cross_entropy(c, rows, rows, IDS(0, 1, 2, 3, 5), 0), INDEX, "5");
    REFUSED(saet_linear_kl(c, rows, rows, saet_slice(c, rows, 0, 0, 4), 0), SHAPE, "x's shape");
}
END_TEST
