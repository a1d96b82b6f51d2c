/* What each op means, in the plainest loops over doubles. They share no code with the library.
   Outputs come from calloc, and the caller frees them. */
#ifndef SAETAPE_TESTS_REFERENCES_H
#define SAETAPE_TESTS_REFERENCES_H

#include "cases/cases.h"

#define REFERENCE(name) void reference_##name(const op_case *self, const plain *in, plain *out)

REFERENCE(formula);
REFERENCE(where);
REFERENCE(constant);
REFERENCE(sum);
REFERENCE(mean);
REFERENCE(max);
REFERENCE(row_norms);
REFERENCE(normalize_rows);
REFERENCE(softmax);
REFERENCE(log_softmax);
REFERENCE(mse);
REFERENCE(matmul);
REFERENCE(transposed_matmul);
REFERENCE(linear);
REFERENCE(linear_gelu);
REFERENCE(norm);
REFERENCE(rotary);
REFERENCE(attention);
REFERENCE(linear_cross_entropy);
REFERENCE(linear_kl);
REFERENCE(same);
REFERENCE(flat);
REFERENCE(unsqueeze);
REFERENCE(transpose);
REFERENCE(slice);
REFERENCE(concat);
REFERENCE(gather);
REFERENCE(index_add);
REFERENCE(scatter_add_cols);
REFERENCE(take_along);
REFERENCE(nonzero);
REFERENCE(topk);
REFERENCE(keep_topk);
REFERENCE(batch_topk);
REFERENCE(linear_topk);
REFERENCE(linear_keep_topk);
REFERENCE(linear_batch_topk);
REFERENCE(linear_threshold);
REFERENCE(residual_em);
REFERENCE(compare_rows);
REFERENCE(sparse_linear);
REFERENCE(sparse_linear_mse);
REFERENCE(nested_mse);
REFERENCE(cross_layer_mse);
REFERENCE(counts);

/* A new array of zeros. */
plain plain_of(saet_shape shape);

#endif
