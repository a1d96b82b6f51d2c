/* Selecting in 8 bits, at sizes where both devices do. On hardware that does not, the selection is
   exact, and passes all the same. */
#include "saetape/optim.h"
#include "tape/fixtures.h"

static const struct {
    int64_t rows, width, latents, k;
} sizes[] = {{300, 200, 6000, 8}, {129, 77, 9001, 32}, {4200, 24, 2048, 3}, {40, 2304, 2048, 8}};

static bool selects_in_8_bits(void) {
    return saet_fastest_precision(c, dev) == SAET_PRECISION_8BIT;
}

/* Rows of norms from e^-1 to e or so, which both bf16 and f32 products read exactly. */
static saet_tensor uneven_rows(uint64_t seed, int64_t rows, int64_t width) {
    saet_tensor norms =
        saet_exp(c, saet_scale(c, normals(seed, SAET_SHAPE(rows, 1), SAET_F32), 0.3));
    saet_tensor exact = saet_mul(c, normals(seed + 1, SAET_SHAPE(rows, width), SAET_F32), norms);
    return saet_keep(c, saet_cast(c, saet_cast(c, exact, SAET_BF16), SAET_F32));
}

static saet_codes best_of(saet_tensor x, saet_tensor weight, saet_tensor bias, int64_t k) {
    return saet_linear_topk(c, x, weight, k, SAET_ENCODER(.bias = bias, .keep_negative = true));
}

static double share_in_common(saet_tensor a, saet_tensor b) {
    saet_tensor pairs = saet_equal(c, saet_unsqueeze(c, a, 1), saet_unsqueeze(c, b, 2));
    return saet_item(c, total(pairs)) / (double)saet_count(c, a);
}

DEVICE_LOOP_TEST(it_finds_nearly_all_winners_and_scores_them_in_full, COUNT_OF(sizes)) {
    int64_t width = sizes[_i].width, latents = sizes[_i].latents, k = sizes[_i].k;
    saet_tensor x = uneven_rows(1, sizes[_i].rows, width),
                weight = PARAM(uneven_rows(3, latents, width)),
                bias =
                    saet_scale(c, normals(5, SAET_SHAPE(latents), SAET_F32), sqrt((double)width));
    saet_tensor z = saet_detach(c, saet_linear(c, x, weight, bias));
    saet_tensor true_ids = saet_cast(c, saet_topk(c, z, k, SAET_LARGEST).ids, SAET_I32);

    saet_set_precision(c, SAET_PRECISION_8BIT);
    saet_codes codes = best_of(x, weight, bias, k);
    saet_tensor ids = saet_codes_ids(c, codes), values = saet_codes_values(c, codes);
    double found = share_in_common(ids, true_ids);
    ck_assert_double_ge(found, 0.97);
    ck_assert(found < 1 || !selects_in_8_bits() || sizes[_i].rows < 100);
    ASSERT_CLOSE(values, saet_take_along(c, z, ids), 2e-5);
    ASSERT_CLOSE(values, saet_topk(c, values, k, SAET_LARGEST).values, 0);

    /* With no gradient to record, it is inference, which selects exactly. */
    saet_no_grad_begin(c);
    saet_tensor inferred = saet_codes_ids(c, best_of(x, weight, bias, k));
    saet_no_grad_end(c);
    ck_assert_double_ge(share_in_common(inferred, true_ids), 0.9995);
    saet_set_precision(c, SAET_PRECISION_BF16);
    ck_assert_double_ge(share_in_common(inferred, saet_codes_ids(c, best_of(x, weight, bias, k))),
                        0.9995);
}

/* Every byte is at its limit, which is where a sum in 16 bits would saturate. */
DEVICE_TEST(the_largest_sums_do_not_saturate) {
    enum { WIDTH = 256, LATENTS = 2048, WINNER = 1234 };
    saet_tensor x = saet_full(c, 1, SAET_SHAPE(64, WIDTH), SAET_F32, dev);
    saet_tensor weight = saet_full(c, 1, SAET_SHAPE(LATENTS, WIDTH), SAET_F32, dev);
    saet_fill(c, saet_slice(c, weight, 1, 0, WIDTH / 32), 0);
    saet_fill(c, saet_slice(c, weight, 0, WINNER, WINNER + 1), 1);
    /* The others win unless the sums differ by the whole 8. */
    saet_tensor bias = saet_zeros(c, SAET_SHAPE(LATENTS), SAET_F32, dev);
    saet_fill(c, saet_slice(c, bias, 0, WINNER, WINNER + 1), -7.5);
    saet_set_precision(c, SAET_PRECISION_8BIT);
    saet_codes codes = best_of(x, PARAM(weight), bias, 1);
    ASSERT_CLOSE(saet_codes_ids(c, codes), saet_full(c, WINNER, SAET_SHAPE(64, 1), SAET_I32, dev),
                 0);
}

/* Row Adam updates such a weight a segment at a time, and cannot write its rows' 8-bit copy. */
DEVICE_TEST(a_weight_of_three_axes_leaves_no_stale_8_bit_copy) {
    enum { LATENTS = 2048, WIDTH = 256 };
    saet_tensor x = uneven_rows(1, 200, WIDTH);
    saet_tensor weight = PARAM(normals(3, SAET_SHAPE(LATENTS, 2, WIDTH / 2), SAET_F32));
    saet_tensor matrix = saet_reshape(c, weight, SAET_SHAPE(LATENTS, WIDTH));
    saet_set_precision(c, SAET_PRECISION_8BIT);
    saet_optim *optim = saet_optim_new(c, SAET_ROW_ADAM);
    saet_optim_add(c, optim, weight, NULL);
    saet_backward(c, total(saet_codes_values(c, best_of(x, matrix, SAET_NONE, 8))));
    saet_optim_step(c, optim, 1);
    matrix = saet_reshape(c, weight, SAET_SHAPE(LATENTS, WIDTH));
    ASSERT_CLOSE(
        saet_codes_ids(c, best_of(x, matrix, SAET_NONE, 8)),
        saet_codes_ids(c, best_of(x, PARAM(saet_clone(c, saet_detach(c, matrix))), SAET_NONE, 8)),
        0);
}

/* A resumed run rounds its weights afresh, so that must give the bytes that the optimiser wrote. */
DEVICE_LOOP_TEST(the_optimiser_keeps_the_8_bit_copy_current, 2 * COUNT_OF(sizes)) {
    int64_t width = sizes[_i / 2].width, latents = sizes[_i / 2].latents, k = sizes[_i / 2].k;
    saet_tensor x = uneven_rows(1, 200, width), weight = PARAM(uneven_rows(3, latents, width));
    saet_set_precision(c, SAET_PRECISION_8BIT);
    saet_optim *optim = saet_optim_new(c, _i % 2 ? SAET_ROW_ADAM : SAET_ADAM);
    saet_optim_add(c, optim, weight, NULL);
    saet_codes before = best_of(x, weight, SAET_NONE, k);
    saet_backward(c, total(saet_codes_values(c, before)));
    saet_optim_step(c, optim, 0.3);

    saet_codes after = best_of(x, weight, SAET_NONE, k),
               afresh = best_of(x, PARAM(saet_clone(c, saet_detach(c, weight))), SAET_NONE, k);
    ck_assert_double_lt(share_in_common(saet_codes_ids(c, after), saet_codes_ids(c, before)), 0.9);
    ASSERT_CLOSE(saet_codes_ids(c, after), saet_codes_ids(c, afresh), 0);
    ASSERT_CLOSE(saet_codes_values(c, after), saet_codes_values(c, afresh), 0);
}

DEVICE_TEST(zero_rows_score_the_bias_and_a_nan_stays_a_nan) {
    saet_tensor x = uneven_rows(1, 3, 64), weight = PARAM(uneven_rows(3, 2048, 64));
    saet_tensor bias = normals(5, SAET_SHAPE(2048), SAET_F32);
    saet_fill(c, saet_slice(c, x, 0, 0, 1), 0);
    saet_fill(c, saet_slice(c, saet_slice(c, x, 0, 1, 2), 1, 5, 6), NAN);
    saet_set_precision(c, SAET_PRECISION_8BIT);
    saet_tensor values = saet_codes_values(c, best_of(x, weight, bias, 4));
    ASSERT_CLOSE(saet_slice(c, values, 0, 0, 1),
                 saet_topk(c, saet_unsqueeze(c, bias, 0), 4, SAET_LARGEST).values, 0);
    ck_assert(isnan(values_of(values)[4]) && isfinite(values_of(values)[8]));
}
