/* One parameter's update, as a kernel is given it. */
#ifndef SAETAPE_OPTIM_UPDATE_H
#define SAETAPE_OPTIM_UPDATE_H

#include "saetape/optim.h"
#include "tape/row_sum.h"
#include "tensor/derived.h"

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
    WEIGHT_PULL,   /* weight decay that is added to the gradient; 0 for AdamW */
    WEIGHT_SHRINK, /* 1 - lr * decay for AdamW, and otherwise 1 */
    LOWEST_WEIGHT,
    RULE_NUMBERS
};

/* The kernels build each row's gradient from its terms and use it at once, so a step is one pass
   over memory. With `unit_rows`, the gradient first loses its part along the row, and the row is
   scaled back to norm 1 at the end. Clipping and the weights' copies are in the same pass. */
typedef struct {
    row_sum gradient;
    void *weights, *first, *second; /* a moment that the rule lacks is NULL */
    weight_copies copies;           /* to keep current */
    double rule[RULE_NUMBERS];
    bool unit_rows;
    bool by_row;                /* `first` is bf16, and `second` is [rows, segments] */
    int64_t segments;           /* equal parts of a row, each updated as if it were a row */
    uint32_t noise;             /* this step's, for rounding that `first` */
    double *row_squares;        /* if set, nothing is updated: gets each row's |gradient|^2 */
    const double *total_square; /* |gradient|^2 of all parameters, for clipping; or NULL */
    double max_norm;
    const int *fault_flag;
} update_job;

/* True if the update of a weight depends on the rest of its row, or segment. */
static inline bool needs_whole_rows(const update_job *job) {
    return job->unit_rows || job->by_row || job->row_squares || job->copies.bytes.values;
}

void saet_update_cpu(saet_ctx *c, device *d, const update_job *job);
void saet_update_cuda(saet_ctx *c, device *d, const update_job *job);

SAET_END_DECLS

#endif
