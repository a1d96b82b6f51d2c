/* Seeded random numbers, the same on every device and at every thread count. */
#ifndef SAETAPE_RANDOM_H
#define SAETAPE_RANDOM_H

#include "saetape/tensor.h"

SAET_BEGIN_DECLS

/* The whole state. Each number drawn adds 1 to `counter`, so adding to it skips ahead. */
typedef struct {
    uint64_t key;
    uint64_t counter;
} saet_rng;

/* A generator. Different streams of one seed are independent. */
SAET_API saet_rng saet_rng_new(uint64_t seed, uint64_t stream);
/* 64 random bits. */
SAET_API uint64_t saet_rng_bits(saet_rng *rng);
/* An integer in [0, bound). */
SAET_API uint64_t saet_rng_below(saet_rng *rng, uint64_t bound);
/* A number in [0, 1). */
SAET_API double saet_rng_uniform(saet_rng *rng);
/* A standard normal number. */
SAET_API double saet_rng_normal(saet_rng *rng);

/* A buffer of normal numbers with mean 0. */
SAET_API saet_tensor saet_normal(saet_ctx *c, saet_rng *rng, double deviation, saet_shape shape,
                                 saet_dtype dtype, saet_device device);
/* A buffer of uniform numbers from `low` to `high`. Integers are below `high`. */
SAET_API saet_tensor saet_uniform(saet_ctx *c, saet_rng *rng, double low, double high,
                                  saet_shape shape, saet_dtype dtype, saet_device device);

SAET_END_DECLS
#endif
