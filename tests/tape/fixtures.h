/* Shorthands for the suites of the core. Tensors are made on the device under test. */
#ifndef SAETAPE_TESTS_TAPE_FIXTURES_H
#define SAETAPE_TESTS_TAPE_FIXTURES_H

#include "saetape/codes.h"
#include "saetape/ops.h"
#include "saetape/random.h"
#include "saetape/tape.h"
#include "support/harness.h"

#include <math.h>

#define VECTOR(dtype, ...)                                                                         \
    VALUES(dtype, SAET_SHAPE(COUNT_OF(((double[]){__VA_ARGS__}))), __VA_ARGS__)
#define FLOATS(...) VECTOR(SAET_F32, __VA_ARGS__)
#define IDS(...) VECTOR(SAET_I64, __VA_ARGS__)
#define PARAM(t) saet_param(c, t)
#define ASSERT_GRAD(param, tolerance, ...)                                                         \
    ASSERT_VALUES(saet_grad(c, param), tolerance, __VA_ARGS__)
/* REFUSED(saet_neg(c, ids), UNSUPPORTED, "no forward kernel") */
#define REFUSED(call, status, text) ((void)(call), ASSERT_ERROR(SAET_ERROR_##status, text))

static inline saet_tensor normals(uint64_t seed, saet_shape shape, saet_dtype dtype) {
    saet_rng rng = saet_rng_new(seed, 0);
    return saet_normal(c, &rng, 1, shape, dtype, dev);
}

/* Whole numbers from `low` to `high`. Small ones add up exactly in any order, and often tie. */
static inline saet_tensor whole_numbers(uint64_t seed, int64_t low, int64_t high, saet_shape shape,
                                        saet_dtype dtype) {
    saet_rng rng = saet_rng_new(seed, 0);
    saet_tensor drawn = saet_uniform(c, &rng, (double)low, (double)high + 1, shape, SAET_I64, dev);
    return saet_keep(c, saet_cast(c, saet_temporary(c, drawn), dtype));
}

static inline saet_tensor total(saet_tensor t) {
    return saet_sum(c, t, SAET_ALL_AXES);
}

/* Starts backward with a cotangent of ones, so `t` need not be finite. */
static inline void backward_with_ones(saet_tensor t) {
    saet_tensor ones = saet_full(c, 1, saet_shape_of(c, t), saet_dtype_of(c, t), dev);
    saet_backward_from(c, &t, &ones, 1);
    saet_free(c, ones);
}

static inline int64_t counter(saet_counter which) {
    return saet_device_counter(c, dev, which);
}

/* Every compiled form of a kernel. The first four are f32 and f64. */
enum { FULL_VARIANTS = 4, VARIANTS = 6 };

/* Replaces the context by one that runs that variant, if this CPU can, and returns its dtype. */
static inline saet_dtype start_variant(int variant) {
    if (variant == SAET_ISA_PORTABLE || variant == SAET_ISA_AVX2) {
        saet_ctx_free(c);
        c = saet_ctx_new(SAET_CONTEXT(.isa = (saet_isa)variant));
        saet_clear_error(c);
    }
    return (saet_dtype[]){SAET_F32, SAET_F32, SAET_F32, SAET_F64, SAET_BF16, SAET_F16}[variant];
}

/* A few roundings of the dtype. */
static inline double rounding_of(saet_dtype dtype) {
    return (double[]){
        [SAET_F32] = 1e-6, [SAET_F64] = 1e-14, [SAET_BF16] = 0x1p-8, [SAET_F16] = 0x1p-11}[dtype];
}

#endif
