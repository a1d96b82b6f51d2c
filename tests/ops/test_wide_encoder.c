/* The top-k encoder in bf16, at sizes where Hopper selects inside its product. The inputs are small
   integers, so every sum is exact, ties abound, and the ids must equal those of the unfused ops. */
#include "saetape/codes.h"
#include "saetape/ops.h"
#include "saetape/random.h"
#include "support/harness.h"

#include <math.h>

typedef enum { RANDOM, CROWDED, ALL_TIED, NEGATIVE, NOT_FINITE, KINDS } data_kind;

static const struct {
    int64_t rows, width, latents, k;
} sizes[] = {{300, 200, 6000, 8}, {129, 77, 24001, 32}, {4200, 24, 2048, 3}, {5, 72, 40000, 100}};

static saet_tensor integers(saet_rng *rng, saet_shape shape, int bound) {
    return saet_cast(c, saet_uniform(c, rng, -bound, bound + 1, shape, SAET_I32, dev), SAET_F32);
}

DEVICE_LOOP_TEST(it_selects_what_the_unfused_ops_select, KINDS *COUNT_OF(sizes)) {
    data_kind kind = (data_kind)(_i % KINDS);
    int64_t rows = sizes[_i / KINDS].rows, width = sizes[_i / KINDS].width,
            latents = sizes[_i / KINDS].latents, k = sizes[_i / KINDS].k;
    saet_rng rng = saet_rng_new((uint64_t)_i, 0);
    saet_tensor x = integers(&rng, SAET_SHAPE(rows, width), kind == ALL_TIED ? 0 : 2);
    saet_tensor weight = integers(&rng, SAET_SHAPE(latents, width), 2),
                bias = integers(&rng, SAET_SHAPE(latents), kind == ALL_TIED ? 0 : 3);
    if (kind == CROWDED) saet_fill(c, saet_slice(c, bias, 0, latents - 150, latents - 100), 60);
    if (kind == NEGATIVE) saet_fill(c, bias, -120);
    if (kind == NOT_FINITE) {
        saet_fill(c, saet_slice(c, bias, 0, 0, 700), -INFINITY);
        saet_fill(c, saet_slice(c, bias, 0, 1001, 1002), INFINITY);
        saet_fill(c, saet_slice(c, bias, 0, 1500, 1501), NAN);
    }
    saet_selection expected = saet_topk(c, saet_linear(c, x, weight, bias), k, SAET_LARGEST);

    saet_set_precision(c, SAET_PRECISION_BF16);
    saet_codes codes =
        saet_linear_topk(c, x, weight, k, SAET_ENCODER(.bias = bias, .keep_negative = true));
    ASSERT_CLOSE(saet_codes_ids(c, codes), expected.ids, 0);
    ASSERT_CLOSE(saet_codes_values(c, codes), expected.values, 0);
}
