/* What the built-in ops share.

   Each op is written as docs/custom-ops.md shows a user's: a shape rule, what it saves, a backward,
   a descriptor and a public function. In the formulas, g is the gradient that arrives at the
   output, and d_x the term that the op adds to the gradient of x. The kernels that a descriptor
   names are in the files of the same name in src/cpu and src/cuda. table.c lists the ops. One whose
   name starts with an underscore is only a step of others, and is not listed. */
#ifndef SAETAPE_OPS_COMMON_H
#define SAETAPE_OPS_COMMON_H

#include "saetape/ops.h"
#include "tape/tape.h"

#include <inttypes.h>

SAET_BEGIN_DECLS

/* To declare kernels: `op_kernel saet_gather_cpu, saet_gather_cuda;` */
typedef void op_kernel(saet_call *call);

/* Where this call's kernels report a bad id or a NaN (base/fault.h). The error names the op that
   the user called. */
fault_site saet_fault_site_of(const saet_call *call);

/* In a shape rule. */

/* Checks an input that is null, or else a vector of `length` with the first input's dtype. */
void saet_check_optional_vector(saet_call *call, int index, int64_t length, const char *role);
/* Checks a dtype that was asked for: f64 if the first input is, and otherwise a narrower float. */
void saet_check_result_dtype(saet_call *call, saet_dtype dtype);

static inline saet_shape with_last_dim(saet_shape shape, int64_t size) {
    shape.dims[shape.rank - 1] = size;
    return shape;
}

/* The .saves of a product of inputs 0 and 1. Each is saved only if the other needs a gradient. */
void saet_saves_factors(saet_call *call);

/* In a forward or a backward. */

/* `t` as [rows, last axis]. */
saet_tensor saet_as_rows(saet_ctx *c, saet_tensor t);
/* The backward of a broadcast: the sum of `t` over the axes along which `shape` was repeated. */
saet_tensor saet_sum_to_shape(saet_ctx *c, saet_tensor t, saet_shape shape);
/* The backward of a slice: zeros of `shape`, with `t` from `start` on along an axis. */
saet_tensor saet_pad_to_shape(saet_ctx *c, saet_tensor t, saet_shape shape, int axis,
                              int64_t start);
/* dst = base, or zeros if that is null; then dst[ids[i]] += rows[i], in a fixed order. All are
   row-major. The device's sum_rows kernel does it: see tape/row_sum.h. */
void saet_add_into_rows(saet_call *call, saet_array dst, saet_tensor base, saet_tensor ids,
                        saet_tensor rows);

/* For a kernel that does not suit the call: fills the outputs by the descriptor's .forward. */
void saet_forward_by_ops(saet_call *call);

/* `t` itself if it has that dtype, or else a cast. */
saet_tensor saet_in_dtype(saet_ctx *c, saet_tensor t, saet_dtype dtype);
/* An op that is made of several others converts bf16 and f16 to f32 first, so that only its result
   is rounded. Other dtypes stay as they are. */
saet_tensor saet_widened(saet_ctx *c, saet_tensor t);
/* Converts that result back to the dtype of the call's first input. */
saet_tensor saet_narrowed(saet_call *call, saet_tensor t);

/* cap * tanh(z / cap), which holds z within the cap. With a cap of 0, z itself. */
saet_tensor saet_soft_capped(saet_ctx *c, saet_tensor z, double cap);
/* Its backward, from the gradient g of its result y: g (1 - (y / cap)^2). */
saet_tensor saet_soft_cap_backward(saet_ctx *c, saet_tensor g, saet_tensor y, double cap);
/* For a shape rule: refuses a setting that is negative or not finite. */
void saet_check_not_negative(saet_call *call, const char *name, double value);

SAET_END_DECLS

#endif
