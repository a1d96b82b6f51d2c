/* Each optimiser against its textbook rule, written out here in doubles. */
#include "saetape/optim.h"
#include "tape/fixtures.h"

typedef struct {
    saet_tensor param;
    saet_optim_settings settings;
    int64_t count, width, segment; /* a segment's weights share row Adam's second moment */
    double *weights, *first, *second, *gradient;
} reference;

static double dot(const double *a, const double *b, int64_t n) {
    double sum = 0;
    for (int64_t i = 0; i < n; i++) sum += a[i] * b[i];
    return sum;
}

static void project(reference *r) {
    for (int64_t row = 0; r->settings.unit_rows && row < r->count; row += r->width) {
        double along = dot(r->gradient + row, r->weights + row, r->width);
        for (int64_t i = row; i < row + r->width; i++) r->gradient[i] -= along * r->weights[i];
    }
}

/* Row Adam is AdamW in which a matrix's g^2 is the mean of its row's, or its segment's. */
static double mean_square_of_row(const reference *r, int64_t i, double clip) {
    const double *row = r->gradient + i / r->segment * r->segment;
    return clip * clip * dot(row, row, r->segment) / (double)r->segment;
}

static void update(reference *r, saet_optim_kind kind, int step, double lr, double clip) {
    const saet_optim_settings *s = &r->settings;
    lr *= s->lr_scale;
    double of_row = 0;
    for (int64_t i = 0; i < r->count; i++) {
        double g = clip * r->gradient[i], w = r->weights[i];
        if (i % r->segment == 0) of_row = mean_square_of_row(r, i, clip);
        if (kind == SAET_ADAMW || kind == SAET_ROW_ADAM)
            w *= 1 - lr * s->weight_decay;
        else
            g += s->weight_decay * w;
        if (kind == SAET_SGD) {
            w -= lr * (r->first[i] = s->momentum * r->first[i] + g);
        } else {
            r->first[i] = s->beta1 * r->first[i] + (1 - s->beta1) * g;
            r->second[i] =
                s->beta2 * r->second[i] + (1 - s->beta2) * (kind == SAET_ROW_ADAM ? of_row : g * g);
            w -= lr * r->first[i] / (1 - pow(s->beta1, step)) /
                 (sqrt(r->second[i] / (1 - pow(s->beta2, step))) + s->eps);
        }
        r->weights[i] = fmax(w, s->minimum);
    }
    for (int64_t row = 0; s->unit_rows && row < r->count; row += r->width) {
        double norm = sqrt(dot(r->weights + row, r->weights + row, r->width));
        for (int64_t i = row; i < row + r->width; i++) r->weights[i] /= norm;
    }
}

static void step_references(reference *all, int count, saet_optim_kind kind, int step, double lr,
                            double max_norm) {
    double square = 0;
    for (reference *r = all; r < all + count; r++) {
        project(r);
        square += dot(r->gradient, r->gradient, r->count);
    }
    double clip = max_norm > 0 ? fmin(1, max_norm / (sqrt(square) + 1e-6)) : 1;
    for (reference *r = all; r < all + count; r++) update(r, kind, step, lr, clip);
}

static reference add_param(saet_optim *optim, uint64_t seed, saet_shape shape, saet_dtype dtype,
                           saet_optim_settings settings) {
    saet_tensor t = normals(seed, shape, dtype), zeros = saet_zeros(c, shape, dtype, dev);
    int64_t count = saet_count(c, t), width = shape.rank > 0 ? count / shape.dims[0] : 1;
    if (settings.unit_rows)
        t = saet_reshape(c, saet_normalize_rows(c, saet_reshape(c, t, SAET_SHAPE(-1, width))),
                         shape);
    saet_optim_add(c, optim, PARAM(t), &settings);
    return (reference){t,
                       settings,
                       count,
                       width,
                       shape.rank > 2 && !settings.unit_rows && shape.dims[shape.rank - 1] >= 32
                           ? shape.dims[shape.rank - 1]
                           : width,
                       values_of(t),
                       values_of(zeros),
                       values_of(zeros),
                       values_of(zeros)};
}

/* Adds a dense term to both sides. */
static void add_dense(reference *r, uint64_t seed) {
    saet_tensor g = normals(seed, saet_shape_of(c, r->param), saet_dtype_of(c, r->param));
    saet_backward_from(c, &r->param, &g, 1);
    const double *added = values_of(g);
    for (int64_t i = 0; i < r->count; i++) r->gradient[i] += added[i];
}

/* Adds a term of each factored kind: from gather, from codes in a range, and from row norms. */
static void add_factored(reference *r, uint64_t seed) {
    enum { BATCH = 40, K = 3, FIRST_COUNTED = 1 };
    saet_dtype dtype = saet_dtype_of(c, r->param);
    int64_t rows = r->count / r->width, width = r->width;
    saet_tensor ids = whole_numbers(seed, 0, rows - 2, SAET_SHAPE(BATCH, K), SAET_I32),
                coefs = normals(seed + 1, SAET_SHAPE(BATCH, K), dtype);
    saet_tensor matrix = saet_reshape(c, r->param, SAET_SHAPE(rows, width));
    saet_tensor outputs[] = {saet_gather(c, matrix, ids),
                             saet_sparse_linear_range(c, saet_codes_from_ids(c, ids, coefs, rows),
                                                      matrix, SAET_NONE, FIRST_COUNTED, rows),
                             saet_row_norms(c, matrix)},
                g[3];
    for (int i = 0; i < 3; i++) g[i] = normals(seed + 2 + i, saet_shape_of(c, outputs[i]), dtype);
    saet_backward_from(c, outputs, g, 3);

    const double *id = values_of(ids), *coef = values_of(coefs), *gathered = values_of(g[0]),
                 *decoded = values_of(g[1]), *of_norms = values_of(g[2]);
    for (int64_t i = 0; i < (int64_t)BATCH * K; i++)
        for (int64_t j = 0; j < width; j++)
            r->gradient[(int64_t)id[i] * width + j] +=
                gathered[i * width + j] +
                (id[i] >= FIRST_COUNTED ? coef[i] * decoded[i / K * width + j] : 0);
    for (int64_t row = 0; row < rows; row++) {
        const double *w = r->weights + row * width;
        double scale = of_norms[row] / sqrt(dot(w, w, width));
        for (int64_t j = 0; j < width; j++) r->gradient[row * width + j] += scale * w[j];
    }
}

static void assert_follows(reference *r, double tolerance) {
    assert_values(__FILE__, __LINE__, r->param, tolerance, r->weights, r->count);
    for (int64_t i = 0; i < r->count; i++) r->gradient[i] = 0;
}

/* Where a gradient nearly cancels, Adam's quotient magnifies its rounding by up to lr / eps. */
static saet_optim_settings steady_settings(void) {
    saet_optim_settings settings = saet_optim_defaults();
    settings.eps = 0.01;
    return settings;
}

static double tolerance_of(saet_dtype dtype) {
    return dtype == SAET_F64 ? 1e-13 : 1e-5;
}

DEVICE_LOOP_TEST(each_parameter_follows_its_own_settings, 3 * FULL_VARIANTS) {
    saet_dtype dtype = start_variant(_i / 3);
    saet_optim_kind kind = (saet_optim_kind)(_i % 3);
    saet_optim_settings plain = steady_settings(), tuned = plain, forgetful = plain,
                        floored = plain;
    tuned.lr_scale = 3, tuned.beta1 = 0.5, tuned.beta2 = 0.75, tuned.momentum = 0.9;
    tuned.weight_decay = 0.2;
    forgetful.beta1 = forgetful.beta2 = 0;
    floored.minimum = 0, floored.momentum = 0.5;
    saet_optim *optim = saet_optim_new(c, kind);
    reference all[] = {add_param(optim, 1, SAET_SHAPE(7, 13), dtype, plain),
                       add_param(optim, 2, SAET_SHAPE(3, 2, 517), dtype, tuned),
                       add_param(optim, 3, SAET_SHAPE(6144), dtype, forgetful),
                       add_param(optim, 4, SAET_SHAPE(1031), dtype, floored),
                       add_param(optim, 5, SAET_SCALAR, dtype, tuned)};
    for (int step = 1; step <= 6; step++) {
        /* Now and then a parameter has no gradient, which counts as zero. */
        for (int i = 0; i < COUNT_OF(all); i++)
            if (step != i + 2) add_dense(&all[i], 100ULL * step + i);
        saet_optim_step(c, optim, 0.01 * step);
        step_references(all, COUNT_OF(all), kind, step, 0.01 * step, 0);
        for (int i = 0; i < COUNT_OF(all); i++) assert_follows(&all[i], tolerance_of(dtype));
    }
    ck_assert_int_eq(saet_optim_steps(c, optim), 6);
    assert_values(__FILE__, __LINE__, saet_optim_moment(c, optim, all[1].param, 0),
                  tolerance_of(dtype), all[1].first, all[1].count);
    ck_assert_int_eq(saet_is_none(saet_optim_moment(c, optim, all[1].param, 1)), kind == SAET_SGD);
}

static const int64_t widths[] = {2, 3, 64, 131, 1025, 4096, 4100, 9001};

/* The limit of 30 lies below the norm of these gradients, and the limit of 1e6 above it. */
DEVICE_LOOP_TEST(factored_terms_unit_rows_and_clipping_work_at_any_width, 3 * COUNT_OF(widths)) {
    saet_dtype dtype = start_variant(_i % FULL_VARIANTS);
    saet_optim_kind kind = (saet_optim_kind)((_i + _i / 3) % 3);
    int64_t width = widths[_i / 3];
    double max_norm = (double[]){0, 30, 1e6}[_i % 3];
    saet_optim_settings plain = steady_settings(), unit = plain;
    unit.unit_rows = true, unit.momentum = 0.5;
    saet_optim *optim = saet_optim_new(c, kind);
    saet_optim_clip(c, optim, max_norm);
    reference all[] = {add_param(optim, 1, SAET_SHAPE(5, width), dtype, unit),
                       add_param(optim, 2, SAET_SHAPE(4, width), dtype, plain),
                       add_param(optim, 3, SAET_SHAPE(3, 2, width), dtype, unit)};
    for (int step = 1; step <= 3; step++) {
        for (int i = 0; i < 2; i++) add_factored(&all[i], 100ULL * step + 10ULL * i);
        if (step == 2) {
            saet_tape_reset(c); /* gradients go on adding up */
            add_factored(&all[0], 7);
        }
        for (int i = step % 2; i < COUNT_OF(all); i++) add_dense(&all[i], step + 9ULL * i);
        saet_optim_step(c, optim, 0.003);
        saet_tape_reset(c);
        step_references(all, COUNT_OF(all), kind, step, 0.003, max_norm);
        for (int i = 0; i < COUNT_OF(all); i++) assert_follows(&all[i], tolerance_of(dtype));
    }
}

/* The first moment is one of the two bf16 numbers beside the true one. The reference goes on from
   whichever it is. */
static void adopt_first_moment(reference *r, const saet_optim *optim, double tolerance) {
    saet_tensor moment = saet_optim_moment(c, optim, r->param, 0);
    bool is_matrix = r->width > 1;
    ck_assert_int_eq(saet_dtype_of(c, moment), is_matrix ? SAET_BF16 : saet_dtype_of(c, r->param));
    ck_assert_int_eq(saet_count(c, saet_optim_moment(c, optim, r->param, 1)),
                     r->count / r->segment);
    double *found = values_of(moment), worst = 0;
    for (int64_t i = 0; i < r->count; i++)
        worst = fmax(worst, fabs(found[i] - r->first[i]) - is_matrix * fabs(r->first[i]) / 128);
    ck_assert_double_le(worst, tolerance);
    r->first = found;
}

/* The widest rows are more than a block of a GPU holds. */
static const int64_t row_widths[] = {2, 131, 768, 2304, 9001, 12292};

DEVICE_LOOP_TEST(row_adam_follows_its_rule_at_any_width, 2 * COUNT_OF(row_widths)) {
    saet_dtype dtype = start_variant(_i % FULL_VARIANTS);
    int64_t width = row_widths[_i / 2];
    double max_norm = _i % 2 ? 30 : 0;
    saet_optim_settings plain = steady_settings(), unit = plain, tuned = plain;
    unit.unit_rows = true;
    tuned.lr_scale = 3, tuned.beta1 = 0.5, tuned.weight_decay = 0.2, tuned.minimum = -1;
    saet_optim *optim = saet_optim_new(c, SAET_ROW_ADAM);
    saet_optim_clip(c, optim, max_norm);
    reference all[] = {add_param(optim, 1, SAET_SHAPE(5, width), dtype, unit),
                       add_param(optim, 2, SAET_SHAPE(4, width), dtype, plain),
                       add_param(optim, 3, SAET_SHAPE(3, 2, width), dtype, tuned),
                       add_param(optim, 4, SAET_SHAPE(3, 2, width), dtype, unit),
                       add_param(optim, 5, SAET_SHAPE(width), dtype, plain)};
    for (int step = 1; step <= 3; step++) {
        for (int i = 0; i < 4; i++) add_factored(&all[i], 100ULL * step + 10ULL * i);
        for (int i = step % 2; i < COUNT_OF(all); i++) add_dense(&all[i], step + 9ULL * i);
        saet_optim_step(c, optim, 0.003);
        saet_tape_reset(c);
        step_references(all, COUNT_OF(all), SAET_ROW_ADAM, step, 0.003, max_norm);
        for (int i = 0; i < COUNT_OF(all); i++) {
            assert_follows(&all[i], tolerance_of(dtype));
            adopt_first_moment(&all[i], optim, tolerance_of(dtype));
        }
    }
}

/* Rounded to the nearest, the moment would stay at 1. It should decay to 0.999^500. */
DEVICE_TEST(row_adams_first_moment_keeps_small_changes_on_average) {
    saet_tensor w = PARAM(normals(1, SAET_SHAPE(2, 512), SAET_F32));
    saet_optim_settings slow = saet_optim_defaults();
    slow.beta1 = 0.999;
    saet_optim *optim = saet_optim_new(c, SAET_ROW_ADAM);
    saet_optim_add(c, optim, w, &slow);
    saet_tensor first = saet_optim_moment(c, optim, w, 0);
    saet_fill(c, first, 1);
    for (int step = 0; step < 500; step++) saet_optim_step(c, optim, 0);
    ASSERT_VALUES(saet_mean(c, saet_cast(c, first, SAET_F32), SAET_ALL_AXES), 0.005, 0.6064);
}

DEVICE_TEST(adam_with_its_defaults_first_moves_by_the_learning_rate) {
    saet_tensor w = PARAM(FLOATS(1, 1, 1, 1)), g = FLOATS(1000, -0.01, 1e-8, 0);
    saet_optim *adam = saet_optim_new(c, SAET_ADAM);
    saet_optim_add(c, adam, w, NULL);
    saet_backward_from(c, &w, &g, 1);
    saet_optim_step(c, adam, 0.1);
    ASSERT_VALUES(w, 1e-6, 0.9, 1.1, 0.95, 1);
    ASSERT_VALUES(saet_optim_moment(c, adam, w, 0), 1e-6, 100, -0.001, 0, 0);
    ASSERT_VALUES(saet_optim_moment(c, adam, w, 1), 1e-6, 1000, 0, 0, 0);
    ASSERT_GRAD(w, 0, 0, 0, 0, 0);
}

/* The gradient (100, 4) leaves (0, 4) once projected, and that is what the limit of 2 halves. */
DEVICE_TEST(clipping_comes_after_the_projection) {
    saet_tensor w = PARAM(VALUES(SAET_F64, SAET_SHAPE(1, 2), 1, 0)),
                g = VALUES(SAET_F64, SAET_SHAPE(1, 2), 100, 4);
    saet_optim_settings unit = saet_optim_defaults();
    unit.unit_rows = true;
    saet_optim *sgd = saet_optim_new(c, SAET_SGD);
    saet_optim_add(c, sgd, w, &unit);
    saet_optim_clip(c, sgd, 2);
    saet_backward_from(c, &w, &g, 1);
    saet_optim_step(c, sgd, 0.375);
    ASSERT_VALUES(w, 1e-6, 0.8, -0.6);
}

DEVICE_TEST(a_zero_row_or_a_zero_epsilon_leaves_finite_weights) {
    saet_tensor w = PARAM(VALUES(SAET_F32, SAET_SHAPE(2, 2), 0, 0, 3, 4));
    saet_optim_settings settings = saet_optim_defaults();
    settings.unit_rows = true, settings.eps = 0;
    saet_optim *adam = saet_optim_new(c, SAET_ADAM);
    saet_optim_add(c, adam, w, &settings);
    saet_optim_clip(c, adam, 1);
    saet_optim_step(c, adam, 0.1);
    ASSERT_VALUES(w, 1e-7, 0, 0, 0.6, 0.8);
}

/* A bf16 moment would stay at 1, since 0.999 rounds to it. */
DEVICE_TEST(moments_keep_full_precision_in_the_bf16_precision) {
    saet_set_precision(c, SAET_PRECISION_BF16);
    saet_tensor w = PARAM(FLOATS(1));
    saet_optim *adam = saet_optim_new(c, SAET_ADAM);
    saet_optim_add(c, adam, w, NULL);
    saet_fill(c, saet_optim_moment(c, adam, w, 1), 1);
    for (int step = 0; step < 1000; step++) saet_optim_step(c, adam, 0.1);
    ASSERT_VALUES(saet_optim_moment(c, adam, w, 1), 5e-5, 0.3677);
    ASSERT_VALUES(w, 0, 1);
}

TEST(the_schedule_rises_holds_and_falls_without_reaching_zero) {
    static const double expected[] = {0.25, 0.5, 0.75, 1, 1, 1, 0.8, 0.6, 0.4, 0.2};
    for (int step = 0; step < 10; step++)
        ck_assert_double_eq_tol(saet_schedule(step, 10, 4, 0.5), expected[step], 1e-15);
    ck_assert_double_eq(saet_schedule(0, 1, 0, 0), 1);
    ck_assert_double_eq(saet_schedule(0, 1, 1, 1), 1);
    ck_assert_double_eq(saet_schedule(3, 4, 8, 1), 0.25);
    ck_assert_double_eq(saet_schedule(99, 10, 0, 0.5), 0.2);
}
