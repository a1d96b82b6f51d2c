/* The demo's data: sparse sums of known features, more of them than there are dimensions. */
#ifndef TRAIN_SAE_PLANTED_H
#define TRAIN_SAE_PLANTED_H

#include <saetape/random.h>

enum { PLANTED_WIDTH = 128, PLANTED_TARGET_WIDTH = 96, PLANTED_FEATURES = 512, PLANTED_ACTIVE = 4 };
enum { PLANTED_PARENTS = 16 };

/* Which features are in a row. Each way gives PLANTED_ACTIVE of them on average. */
typedef enum {
    FIXED_COUNT,
    VARYING_COUNT,
    FAMILIES /* the first features are parents, and each of the others occurs only with its parent
              */
} planted_pattern;

typedef enum {
    NO_TARGET,
    SPARSE_TARGET,           /* each feature writes a direction of its own into a second stream */
    SPARSE_AND_LINEAR_TARGET /* and a linear map of the first stream is added */
} planted_target;

typedef struct {
    planted_pattern pattern;
    planted_target target;
    saet_tensor features;   /* [PLANTED_FEATURES, PLANTED_WIDTH], unit rows */
    saet_tensor written;    /* what a decoder should find: the features, or the target's */
    saet_tensor linear_map; /* [PLANTED_TARGET_WIDTH, PLANTED_WIDTH], or null */
    double scale;           /* multiplies all rows; 1 at first */
    saet_device device;
    saet_rng rng;
} planted;

planted plant(saet_ctx *c, planted_pattern pattern, planted_target target, uint64_t seed,
              saet_device device);
/* New rows, and their target if there is one. They live like an op's result. */
void draw_planted_rows(saet_ctx *c, planted *data, int64_t count, saet_tensor rows[2]);

#endif
