/* The work of the kernels that multiply sparse codes by a weight. */
#ifndef SAETAPE_OPS_SPARSE_LINEAR_H
#define SAETAPE_OPS_SPARSE_LINEAR_H

#include "ops/entries.h"

/* A row at a time, as far as its outputs are there:

       decoded  = the sum of value * weight[id], over the ids in [start, stop), plus the bias
       residual = target - decoded                 (without values, the residual is the target)
       errors   = |residual|^2
       dots     = <residual, weight[id]> for each entry, or 0 outside [start, stop)             */
typedef struct {
    entries codes;
    int64_t start, stop, width;
    saet_dtype dtype;        /* of everything but the three below */
    saet_dtype weight_dtype; /* also of rounded_residual */
    const void *values, *weight, *bias, *target;
    void *decoded, *residual, *rounded_residual, *dots;
    void *errors;     /* in the dtype of sums */
    bool sorts_ahead; /* the backward will sort the ids, which a GPU can do meanwhile */
} decode_job;

SAET_BEGIN_DECLS
void saet_decode_cuda(saet_call *call, const decode_job *job);
SAET_END_DECLS

/* Entry i's latent, or -1 if it does not count. */
SHARED_INLINE int64_t counted_latent(const decode_job *job, int64_t i) {
    int64_t id = entry_column(&job->codes, i);
    return id >= job->start && id < job->stop ? id : -1;
}

#endif
