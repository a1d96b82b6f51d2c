/* cross_layer_mse against dense products, on rows of very different lengths. */
#include "tape/fixtures.h"

enum { VALUES_IN, WEIGHT, BIAS, TARGET, INPUTS, LAYERS = 5, ROWS = 8, ENTRIES = 640 };

typedef struct {
    int64_t latents, width;
    saet_tensor in[LAYERS][INPUTS];
} model;

/* The numbers are small and whole, so that bf16 holds every residual. */
static model draw_model(int64_t latents, int64_t width) {
    model m = {.latents = latents, .width = width};
    for (int l = 0; l < LAYERS; l++) {
        const saet_shape shapes[] = {SAET_SHAPE(ENTRIES), SAET_SHAPE(latents, (LAYERS - l) * width),
                                     SAET_SHAPE(width), SAET_SHAPE(ROWS, width)};
        for (int i = 0; i < INPUTS; i++)
            m.in[l][i] = PARAM(whole_numbers(10ULL * l + i, -1, 1, shapes[i], SAET_F32));
    }
    return m;
}

/* Row 1 has no entry in any layer, and row 2 more than a block of a GPU holds. */
static saet_decoder_layer layer_of(const model *m, int l) {
    saet_tensor offsets = l == 1 ? IDS(0, 3, 3, 300, 300, 450, 451, 579, ENTRIES)
                                 : IDS(0, 1, 1, 401, 417, 450, 450, 579, ENTRIES);
    saet_tensor ids = whole_numbers(l, 0, m->latents - 1, SAET_SHAPE(ENTRIES), SAET_I32);
    const saet_tensor *in = m->in[l];
    return (saet_decoder_layer){saet_codes_from_csr(c, offsets, ids, in[VALUES_IN], m->latents),
                                in[WEIGHT], in[BIAS], in[TARGET],
                                (double)(ROWS * m->width) / (2 << l)};
}

static saet_fit fit_at_once(const model *m) {
    saet_decoder_layer layers[LAYERS];
    for (int l = 0; l < LAYERS; l++) layers[l] = layer_of(m, l);
    return saet_cross_layer_mse(c, layers, LAYERS, NULL);
}

static saet_fit fit_densely(const model *m) {
    saet_tensor decoded[LAYERS], e[LAYERS], loss = total(FLOATS(0));
    for (int t = 0; t < LAYERS; t++) {
        saet_decoder_layer own = layer_of(m, t);
        decoded[t] = saet_matmul(c, saet_codes_to_dense(c, own.codes), own.weight);
        e[t] = saet_sub(c, own.target, own.bias);
        for (int l = 0; l <= t; l++)
            e[t] = saet_sub(
                c, e[t], saet_slice(c, decoded[l], 1, (t - l) * m->width, (t - l + 1) * m->width));
        loss = saet_add(
            c, loss, saet_scale(c, saet_mean(c, saet_square(c, e[t]), SAET_ALL_AXES), own.scale));
    }
    return (saet_fit){loss, saet_concat(c, e, LAYERS, 1)};
}

/* A GPU has a kernel of its own for bf16 and whole tiles of 64 columns. */
DEVICE_LOOP_TEST(the_loss_and_its_gradients_are_those_of_dense_products, 4) {
    model m = draw_model(_i == 3 ? 500 : 50, (int64_t[]){128, 37, 64, 192}[_i]);
    saet_fit expected = fit_densely(&m);
    saet_backward(c, saet_scale(c, expected.mse, 3));
    saet_tensor gradients[LAYERS][INPUTS];
    for (int l = 0; l < LAYERS; l++) {
        for (int i = 0; i < INPUTS; i++) {
            gradients[l][i] = saet_grad(c, m.in[l][i]);
            saet_zero_grad(c, m.in[l][i]);
        }
    }

    if (_i > 0) saet_set_precision(c, SAET_PRECISION_BF16);
    saet_fit found = fit_at_once(&m);
    ASSERT_CLOSE(found.mse, expected.mse, 1e-6);
    ASSERT_CLOSE(found.residual, expected.residual, 0);
    saet_backward(c, saet_scale(c, found.mse, 3));
    for (int l = 0; l < LAYERS; l++)
        for (int i = 0; i < INPUTS; i++)
            ASSERT_CLOSE(saet_grad(c, m.in[l][i]), gradients[l][i], 2e-6);
}

DEVICE_TEST(it_needs_no_gradient_and_no_bias) {
    model m = draw_model(50, 64);
    saet_no_grad_begin(c);
    saet_fill(c, m.in[0][BIAS], 0);
    saet_fit expected = fit_densely(&m);
    m.in[0][BIAS] = SAET_NONE;
    saet_set_precision(c, SAET_PRECISION_BF16);
    ASSERT_CLOSE(fit_at_once(&m).residual, expected.residual, 0);
    saet_no_grad_end(c);
}

DEVICE_TEST(a_bad_id_is_an_error) {
    saet_set_precision(c, SAET_PRECISION_BF16);
    saet_tensor square = normals(1, SAET_SHAPE(2, 64), SAET_F32);
    saet_codes codes = saet_codes_from_ids(c, saet_reshape(c, IDS(0, 2), SAET_SHAPE(2, 1)),
                                           normals(2, SAET_SHAPE(2, 1), SAET_F32), 2);
    saet_cross_layer_mse(c, &(saet_decoder_layer){codes, square, SAET_NONE, square, 1}, 1, NULL);
    ASSERT_ERROR(SAET_ERROR_INDEX, "cross_layer_mse");
}

DEVICE_TEST(layers_that_do_not_fit_together_are_refused) {
    model m = draw_model(50, 4), other = m;
    other.in[1][WEIGHT] = m.in[0][WEIGHT];
    REFUSED(fit_at_once(&other), SHAPE, "layer 1's weight must be [latents, 16]");
    other = m, other.in[2][TARGET] = normals(1, SAET_SHAPE(ROWS, 5), SAET_F32);
    REFUSED(fit_at_once(&other), SHAPE, "the targets must be matrices of one shape");
    other = m, other.in[0][BIAS] = FLOATS(1);
    REFUSED(fit_at_once(&other), SHAPE, "a bias");
    other = m, other.latents++;
    REFUSED(fit_at_once(&other), SHAPE, "layer 0's codes need");
    REFUSED(saet_cross_layer_mse(c, NULL, 1, NULL), ARGUMENT, "1 to 256 layers");
    REFUSED(saet_cross_layer_mse(c, &(saet_decoder_layer){0}, 257, NULL), ARGUMENT, "not 257");
}
