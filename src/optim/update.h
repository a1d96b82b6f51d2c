/* One parameter's update, and its arithmetic for both devices. */
#ifndef SAETAPE_OPTIM_UPDATE_H
#define SAETAPE_OPTIM_UPDATE_H

#include "saetape/optim.h"
#include "tensor/rows.h"

SAET_BEGIN_DECLS

/* The numbers of an update rule. Kernels round the array to their own precision once. */
enum {
    STEP_SIZE,    /* the learning rate, over Adam's first bias correction */
    KEEP_FIRST,   /* beta1, or SGD's momentum */
    ADD_FIRST,    /* 1 - beta1, or 1 for SGD */
    KEEP_SECOND,  /* beta2 */
    ADD_SECOND,   /* 1 - beta2 */
    SECOND_SCALE, /* 1 / sqrt(1 - beta2^t) */
    EPSILON,
    WEIGHT_PULL,   /* weight decay that joins the gradient */
    WEIGHT_SHRINK, /* 1 - lr * decay for AdamW, and otherwise 1 */
    LOWEST_WEIGHT,
    RULE_NUMBERS
};

/* The kernels build each row's gradient from its terms and use it at once, so projection, clipping,
   the update, rescaling and the bf16 copy take one pass over memory. */
typedef struct {
    row_sum gradient;
    void *weights, *first, *second; /* a moment that the rule lacks is NULL */
    uint16_t *bf16_copy;            /* NULL if there is none to keep current */
    double rule[RULE_NUMBERS];
    bool unit_rows;
    double *row_squares;        /* if set, only measure: each row's squared gradient goes here */
    const double *total_square; /* for clipping; NULL if that is off */
    double max_norm;
    const int *fault_flag;
} update_job;

void saet_update_cpu(saet_ctx *c, const update_job *job);
void saet_update_cuda(saet_ctx *c, device *d, const update_job *job);

SAET_END_DECLS

#if defined(CPU_VARIANT) || defined(__CUDACC__)
#include "ops/real_math.h"

SHARED_INLINE double clip_factor(const update_job *job) {
    double factor = job->total_square ? job->max_norm / (sqrt(*job->total_square) + 1e-6) : 1;
    return factor < 1 ? factor : 1;
}

/* Updates the moments, and returns the new weight. Without `adaptive` it is SGD. */
REAL_INLINE real updated_weight(const real *rule, bool adaptive, real weight, real g, real *first,
                                real *second) {
    g += rule[WEIGHT_PULL] * weight;
    real direction = *first = rule[KEEP_FIRST] * *first + rule[ADD_FIRST] * g;
    if (adaptive) {
        *second = rule[KEEP_SECOND] * *second + rule[ADD_SECOND] * g * g;
        real scale = sqrt(*second) * rule[SECOND_SCALE] + rule[EPSILON];
        direction = scale == 0 ? 0 : direction / scale;
    }
    weight = weight * rule[WEIGHT_SHRINK] - rule[STEP_SIZE] * direction;
    return weight < rule[LOWEST_WEIGHT] ? rule[LOWEST_WEIGHT] : weight;
}

/* What makes a row of this squared norm a unit row. A zero row stays zero. */
REAL_INLINE real unit_factor(real square) {
    return square > 0 ? 1 / sqrt(square) : 0;
}

#endif
#endif
