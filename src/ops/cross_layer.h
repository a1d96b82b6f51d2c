/* A call of cross_layer_mse, as its kernels see it. cross_layer.c has the formulas. */
#ifndef SAETAPE_OPS_CROSS_LAYER_H
#define SAETAPE_OPS_CROSS_LAYER_H

#include "ops/entries.h"

/* Each layer has these inputs, the first of which are its codes. */
enum { LAYER_WEIGHT = CODES_PARTS, LAYER_BIAS, LAYER_TARGET, LAYER_INPUTS };
/* The dots of all layers lie end to end. They are empty unless values need a gradient. */
enum { CROSS_LOSS, CROSS_RESIDUAL, CROSS_PULLS, CROSS_DOTS };

typedef struct {
    saet_sum_of_shards sharded;
    double scales[SAET_MAX_LAYERS];
} cross_layer_attrs;

static inline int layer_count(const saet_call *call) {
    return saet_input_count(call) / LAYER_INPUTS;
}

static inline saet_array layer_input(const saet_call *call, int layer, int part) {
    return saet_input(call, layer * LAYER_INPUTS + part);
}

static inline saet_tensor layer_tensor(const saet_call *call, int layer, int part) {
    return saet_input_tensor(call, layer * LAYER_INPUTS + part);
}

static inline bool layer_needs_grad(const saet_call *call, int layer, int part) {
    return saet_needs_grad(call, layer * LAYER_INPUTS + part);
}

static inline bool has_dense_codes(const saet_call *call, int layer) {
    return !saet_has_input(call, layer * LAYER_INPUTS + CODES_IDS);
}

static inline entries layer_entries(const saet_call *call, int layer) {
    return saet_entries_from(call, layer * LAYER_INPUTS,
                             layer_input(call, layer, LAYER_TARGET).shape.dims[0],
                             layer_input(call, layer, LAYER_WEIGHT).shape.dims[0]);
}

/* What multiplies a target's squared residuals in the loss: its scale over their number. */
static inline double square_factor(const saet_call *call, int layer) {
    return ((const cross_layer_attrs *)saet_attrs(call))->scales[layer] /
           (double)max_i64(layer_input(call, layer, LAYER_TARGET).count, 1);
}

#endif
