/* Matrix products, by each device's library. */
#ifndef SAETAPE_OPS_PRODUCT_H
#define SAETAPE_OPS_PRODUCT_H

#include "ops/common.h"

SAET_BEGIN_DECLS

/* A matrix that is row-major, or column-major if `transposed`, with `stride` elements from each
   row (or column) to the next. */
typedef struct {
    void *data;
    saet_dtype dtype;
    bool transposed;
    int64_t stride, batch_stride;
} matrix;

/* out [m, n] = a [m, k] * b [k, n] + bias [n], `batch` times. a and b share a dtype. out is
   row-major, and has that dtype or the one in which sums are made. The bias has out's dtype. */
typedef struct {
    matrix a, b, out;
    const void *bias;
    int64_t m, n, k, batch;
} product;

/* The product that fills the call's first output with a * b + bias, for tensors with any strides.
 */
product saet_product_into_output(saet_call *call, saet_tensor a, saet_tensor b, saet_tensor bias);
/* The same for a call whose inputs are a linear layer's. */
product saet_linear_product(saet_call *call);
void saet_multiply(saet_call *call, const product *p);
/* False if the device's library cannot take the product as it is. */
bool saet_multiply_cpu(saet_call *call, const product *p);
bool saet_multiply_cuda(saet_call *call, const product *p);
/* Sets the output to the bias, or to zeros. */
void saet_start_from_bias(saet_call *call, const product *p);
void saet_copy_matrix(saet_call *call, const matrix *to, const matrix *from, int64_t rows,
                      int64_t columns);

/* The dtype that products read `t` in, at the context's precision. */
saet_dtype saet_product_dtype(saet_ctx *c, saet_tensor t);
/* `t` in that dtype: itself, or its bf16 copy. */
saet_tensor saet_product_operand(saet_ctx *c, saet_tensor t);
/* `weight` itself if a product with `x` can read it, or else a copy that it can. */
saet_tensor saet_weight_for(saet_ctx *c, saet_tensor weight, saet_tensor x);
/* A batch of `rows` by `columns` matrices as an array of rank 3. */
saet_array saet_matrix_array(const matrix *of, int64_t batch, int64_t rows, int64_t columns,
                             saet_device device);
/* a * b as a step of another op, with the result in `dtype`. Either may be bf16 already. */
saet_tensor saet_matmul_as(saet_ctx *c, saet_tensor a, saet_tensor b, saet_dtype dtype);

SAET_END_DECLS
#endif
