/* Sparsemax, as an op defined outside the library.

   It gives the nearest point to each row z whose elements are non-negative and sum to `total`:

       f = max(z - tau, 0), with tau chosen for each row so that f sums to total

   As an SAE's activation, it lets each row have as many active latents as it needs, with no k to
   pick and no penalty. A smaller total gives sparser codes. */
#ifndef SPARSEMAX_H
#define SPARSEMAX_H

#include <saetape/op.h>

SAET_BEGIN_DECLS

/* Its input is z [rows, latents] in f32 or f64, and its attribute is the total, a double. */
extern const saet_op sparsemax_op;

saet_tensor sparsemax(saet_ctx *c, saet_tensor z, double total);

void sparsemax_cuda_forward(saet_call *call);
void sparsemax_cuda_backward(saet_call *call);

SAET_END_DECLS
#endif
