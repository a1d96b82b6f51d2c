/* What LayerNorm's and RMSNorm's kernels are told. */
#ifndef SAETAPE_OPS_LAYER_NORM_H
#define SAETAPE_OPS_LAYER_NORM_H

#include "saetape/tensor.h"

enum { NORM_X, NORM_GAIN, NORM_BIAS };

typedef struct {
    double eps;
    saet_dtype dtype; /* of the result */
    bool centres;     /* LayerNorm does, and RMSNorm does not */
} norm_attrs;

#endif
