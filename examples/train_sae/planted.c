#include "planted.h"

#include <saetape/codes.h>
#include <saetape/ops.h>

static saet_tensor draw_normal(saet_ctx *c, planted *data, double deviation, saet_shape shape) {
    return saet_temporary(c, saet_normal(c, &data->rng, deviation, shape, SAET_F32, data->device));
}

static saet_tensor draw_uniform(saet_ctx *c, planted *data, double low, double high,
                                saet_shape shape, saet_dtype dtype) {
    return saet_temporary(c, saet_uniform(c, &data->rng, low, high, shape, dtype, data->device));
}

static saet_tensor draw_directions(saet_ctx *c, planted *data, int64_t count, int64_t width) {
    return saet_keep(c, saet_normalize_rows(c, draw_normal(c, data, 1, SAET_SHAPE(count, width))));
}

planted plant(saet_ctx *c, planted_pattern pattern, planted_target target, uint64_t seed,
              saet_device device) {
    planted data = {.pattern = pattern,
                    .target = target,
                    .scale = 1,
                    .device = device,
                    .rng = saet_rng_new(seed, 0)};
    data.features = data.written = draw_directions(c, &data, PLANTED_FEATURES, PLANTED_WIDTH);
    if (target != NO_TARGET)
        data.written = draw_directions(c, &data, PLANTED_FEATURES, PLANTED_TARGET_WIDTH);
    if (target == SPARSE_AND_LINEAR_TARGET)
        data.linear_map = draw_directions(c, &data, PLANTED_TARGET_WIDTH, PLANTED_WIDTH);
    return data;
}

/* Strengths from 0.5 to 1.5, of which only this share are left and the others are 0. */
static saet_tensor draw_strengths(saet_ctx *c, planted *data, saet_shape shape, double share) {
    saet_tensor strengths = draw_uniform(c, data, 0.5, 1.5, shape, SAET_F32);
    if (share == 1) return strengths;
    saet_tensor lots = draw_uniform(c, data, 0, 1, shape, SAET_F32);
    return saet_where(c, saet_less(c, lots, saet_constant(c, lots, share)), strengths,
                      saet_constant(c, strengths, 0));
}

static saet_codes draw_independent(saet_ctx *c, planted *data, int64_t rows, int64_t picks) {
    saet_shape shape = SAET_SHAPE(rows, picks);
    saet_tensor ids = draw_uniform(c, data, 0, PLANTED_FEATURES, shape, SAET_I32);
    saet_tensor strengths = draw_strengths(c, data, shape, PLANTED_ACTIVE / (double)picks);
    return saet_codes_from_ids(c, ids, strengths, PLANTED_FEATURES);
}

/* Three parents, and a child of one of them on average. Feature j's parent is j % PLANTED_PARENTS.
 */
static saet_codes draw_families(saet_ctx *c, planted *data, int64_t rows) {
    saet_shape shape = SAET_SHAPE(rows, PLANTED_ACTIVE - 1);
    saet_tensor parents = draw_uniform(c, data, 0, PLANTED_PARENTS, shape, SAET_I32);
    saet_tensor place =
        draw_uniform(c, data, 1, (double)PLANTED_FEATURES / PLANTED_PARENTS, shape, SAET_I32);
    saet_tensor children =
        saet_add(c, parents, saet_mul(c, place, saet_constant(c, place, PLANTED_PARENTS)));
    saet_tensor ids[] = {parents, children}, strengths[2];
    strengths[0] = draw_strengths(c, data, shape, 1);
    strengths[1] = draw_strengths(c, data, shape, 1.0 / (PLANTED_ACTIVE - 1));
    return saet_codes_from_ids(c, saet_concat(c, ids, 2, 1), saet_concat(c, strengths, 2, 1),
                               PLANTED_FEATURES);
}

static saet_codes draw_codes(saet_ctx *c, planted *data, int64_t rows) {
    if (data->pattern == FAMILIES) return draw_families(c, data, rows);
    int picks = data->pattern == VARYING_COUNT ? 2 * PLANTED_ACTIVE : PLANTED_ACTIVE;
    return draw_independent(c, data, rows, picks);
}

void draw_planted_rows(saet_ctx *c, planted *data, int64_t count, saet_tensor rows[2]) {
    saet_codes codes = draw_codes(c, data, count);
    saet_tensor clean = saet_sparse_linear(c, codes, data->features, SAET_NONE);
    /* Without noise for the linear part to carry, the features could explain that part too. */
    double noise = data->target == SPARSE_AND_LINEAR_TARGET ? 0.05 : 0.01;
    rows[0] = saet_add(c, clean, draw_normal(c, data, noise, SAET_SHAPE(count, PLANTED_WIDTH)));
    rows[1] = SAET_NONE;
    if (data->target != NO_TARGET) rows[1] = saet_sparse_linear(c, codes, data->written, SAET_NONE);
    if (data->target == SPARSE_AND_LINEAR_TARGET)
        rows[1] = saet_add(c, rows[1], saet_linear(c, rows[0], data->linear_map, SAET_NONE));
    for (int i = 0; i < 2 && !saet_is_none(rows[i]); i++)
        rows[i] = saet_scale(c, rows[i], data->scale);
}
