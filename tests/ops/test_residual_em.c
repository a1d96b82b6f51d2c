/* The residual-EM score at its known values, its floors and a close fit. */
#include "tape/fixtures.h"

static saet_tensor as_atom(saet_tensor r) {
    return PARAM(saet_reshape(c, r, SAET_SHAPE(1, 1, -1)));
}

static saet_tensor as_row(saet_tensor x) {
    return PARAM(saet_reshape(c, x, SAET_SHAPE(1, -1)));
}

DEVICE_LOOP_TEST(an_aligned_atom_has_its_known_gradients, VARIANTS) {
    saet_dtype dtype = start_variant(_i);
    double tolerance = rounding_of(dtype);
    for (int nonneg = 0; nonneg < 2; nonneg++) {
        saet_tensor x = as_row(VECTOR(dtype, 2, 1)), r = as_atom(VECTOR(dtype, 1, 0));
        saet_score score = saet_residual_em_score(c, x, r, nonneg);
        ASSERT_VALUES(score.code, 0, 2);
        ASSERT_VALUES(score.relative_residual, tolerance, 0.2);
        saet_backward(c, score.code);
        ASSERT_GRAD(r, tolerance, -2, 1);
        ASSERT_GRAD(x, tolerance, 1, 0);
        saet_zero_grad(c, r);
        saet_zero_grad(c, x);
        saet_backward(c, score.relative_residual);
        ASSERT_GRAD(r, tolerance, 0, -0.8);
        ASSERT_GRAD(x, tolerance, -0.16, 0.32);
    }
}

DEVICE_LOOP_TEST(an_opposed_atom_counts_only_when_signed, VARIANTS) {
    saet_dtype dtype = start_variant(_i);
    saet_tensor x = as_row(VECTOR(dtype, 2, 1)), r = as_atom(VECTOR(dtype, -1, 0));
    saet_score score = saet_residual_em_score(c, x, r, false);
    ASSERT_VALUES(score.code, 0, -2);
    ASSERT_VALUES(score.relative_residual, rounding_of(dtype), 0.2);
    score = saet_residual_em_score(c, x, r, true);
    ASSERT_VALUES(score.code, 0, 0);
    ASSERT_VALUES(score.relative_residual, 0, 1);
    saet_backward(c, saet_add(c, score.code, score.relative_residual));
    ASSERT_GRAD(r, 0, 0, 0);
    ASSERT_GRAD(x, rounding_of(dtype), 0, 0);
}

DEVICE_LOOP_TEST(a_tiny_atom_meets_the_floor, FULL_VARIANTS) {
    saet_dtype dtype = start_variant(_i);
    const double xs[] = {1, -2, 0.5}, rs[] = {1e-8, -2e-8, 1e-8}, code = 55000, energy = 5.25;
    double e[3], along_r = 0, d_r[3];
    for (int i = 0; i < 3; i++) along_r += (e[i] = code * rs[i] - xs[i]) * rs[i];
    for (int i = 0; i < 3; i++) d_r[i] = 2 / energy * (along_r * xs[i] / 1e-12 + code * e[i]);
    for (int nonneg = 0; nonneg < 2; nonneg++) {
        saet_tensor r = as_atom(tensor_of(dtype, SAET_SHAPE(3), rs, 3));
        saet_score score =
            saet_residual_em_score(c, tensor_of(dtype, SAET_SHAPE(1, 3), xs, 3), r, nonneg);
        ASSERT_VALUES(score.code, rounding_of(dtype), code);
        ASSERT_VALUES(score.relative_residual, rounding_of(dtype), 0.9988479647619046);
        saet_backward(c, score.relative_residual);
        ASSERT_GRAD(r, rounding_of(dtype), d_r[0], d_r[1], d_r[2]);
    }
}

DEVICE_LOOP_TEST(a_zero_row_or_atom_gives_finite_results, VARIANTS) {
    saet_dtype dtype = start_variant(_i);
    saet_tensor x = PARAM(VALUES(dtype, SAET_SHAPE(2, 2), 0, 0, 3, 4)),
                r = VALUES(dtype, SAET_SHAPE(2, 1, 2), 1, 2, 0, 0);
    saet_score score = saet_residual_em_score(c, x, r, false);
    ASSERT_VALUES(score.code, 0, 0, 0);
    ASSERT_VALUES(score.relative_residual, 0, 0, 1);
    saet_backward(c, total(score.relative_residual));
    ASSERT_GRAD(x, rounding_of(dtype), 0, 0, 0, 0);
}

/* In f32, 1 - cos^2 would give 0 here. */
DEVICE_LOOP_TEST(a_close_fit_keeps_its_residual, FULL_VARIANTS) {
    saet_dtype dtype = start_variant(_i);
    double gap = 0x1p-16, expected = gap * gap / (25 + gap * gap);
    saet_score score = saet_residual_em_score(c, as_row(VECTOR(dtype, 3, 4, gap)),
                                              as_atom(VECTOR(dtype, 6, 8, 0)), false);
    ASSERT_VALUES(saet_scale(c, score.relative_residual, 1 / expected), rounding_of(dtype), 1);
}

typedef struct {
    saet_tensor of[4]; /* the two outputs and the two gradients */
} results;

static results score_on(saet_device device, const saet_tensor *given, bool nonneg) {
    saet_tensor in[4];
    for (int i = 0; i < 4; i++) in[i] = saet_clone(c, saet_to(c, given[i], device));
    saet_score score = saet_residual_em_score(c, PARAM(in[0]), PARAM(in[1]), nonneg);
    saet_backward_from(c, (saet_tensor[]){score.code, score.relative_residual}, in + 2, 2);
    return (results){
        {score.code, score.relative_residual, saet_grad(c, in[0]), saet_grad(c, in[1])}};
}

static void assert_agreement(saet_tensor t, saet_tensor on_cpu, double relative, double absolute) {
    const double *found = values_of(t), *expected = values_of(on_cpu);
    for (int64_t i = 0; i < saet_count(c, t); i++)
        if (!(fabs(found[i] - expected[i]) <= absolute + relative * fabs(expected[i])))
            ck_abort_msg("%.17g on the GPU, but %.17g on the CPU", found[i], expected[i]);
}

CUDA_TEST(the_devices_agree) {
    static const int64_t sizes[][3] = {{7, 5, 13}, {33, 64, 768}, {3, 17, 5001}};
    for (int i = 0; i < 4 * COUNT_OF(sizes); i++) {
        int64_t rows = sizes[i / 4][0], atoms = sizes[i / 4][1], width = sizes[i / 4][2];
        saet_dtype dtype = i % 2 ? SAET_F64 : SAET_F32;
        saet_tensor given[] = {normals(1, SAET_SHAPE(rows, width), dtype),
                               normals(2, SAET_SHAPE(rows, atoms, width), dtype),
                               normals(3, SAET_SHAPE(rows, atoms), dtype),
                               normals(4, SAET_SHAPE(rows, atoms), dtype)};
        results gpu = score_on(dev, given, i & 2), cpu = score_on(SAET_CPU, given, i & 2);
        for (int j = 0; j < 4; j++)
            assert_agreement(gpu.of[j], cpu.of[j], i % 2 ? 5e-12 : 3e-5, i % 2 ? 5e-12 : 5e-6);
    }
}
