/* Dense products. Each device's library computes them, through product.h. */
#include "ops/product.h"

/* y = a b        d_a = g b^T        d_b = a^T g, each summed over any axes that were broadcast */

static saet_shape batch_axes(saet_shape shape) {
    shape.rank -= 2;
    return shape;
}

static void declare_product(saet_call *call, saet_dtype dtype) {
    saet_ctx *c = saet_call_ctx(call);
    saet_array a = saet_input(call, 0), b = saet_input(call, 1);
    if (a.shape.rank < 2 || b.shape.rank < 2) {
        saet_fail(c, SAET_ERROR_SHAPE, "both need at least two axes");
        return;
    }
    if (last_dim(&a) != b.shape.dims[b.shape.rank - 2])
        saet_fail(c, SAET_ERROR_SHAPE, "the inner sizes differ");
    saet_shape shape = batch_axes(a.shape);
    if (!saet_broadcast_shapes(&shape, batch_axes(b.shape)))
        saet_fail(c, SAET_ERROR_SHAPE, "the leading axes do not broadcast");
    shape.dims[shape.rank++] = a.shape.dims[a.shape.rank - 2];
    shape.dims[shape.rank++] = last_dim(&b);
    saet_declare_output(call, shape, dtype);
}

static void matmul_shape(saet_call *call) {
    saet_typed_input(call, 0, SAET_FLOATS, "a");
    declare_product(call, saet_matching_input(call, 1, "b").dtype);
}

static void matmul_forward(saet_call *call) {
    product p = saet_product_into_output(call, saet_input_tensor(call, 0),
                                         saet_input_tensor(call, 1), SAET_NONE);
    saet_multiply(call, &p);
}

static saet_tensor transposed(saet_ctx *c, saet_tensor t) {
    return saet_transpose(c, t, -2, -1);
}

static void matmul_backward(saet_call *call) {
    saet_ctx *c = saet_call_ctx(call);
    saet_tensor g = saet_output_grad_tensor(call, 0);
    if (saet_needs_grad(call, 0)) {
        saet_tensor d_a = saet_matmul(c, g, transposed(c, saet_input_tensor(call, 1)));
        saet_add_grad(call, 0, saet_sum_to_shape(c, d_a, saet_input(call, 0).shape));
    }
    if (!saet_needs_grad(call, 1)) return;
    saet_tensor a = saet_input_tensor(call, 0);
    saet_shape b_shape = saet_input(call, 1).shape;
    if (b_shape.rank == 2) { /* then one product over all rows does the sum over the batch too */
        a = saet_as_rows(c, a);
        g = saet_as_rows(c, g);
    }
    saet_add_grad(call, 1, saet_sum_to_shape(c, saet_matmul(c, transposed(c, a), g), b_shape));
}

const saet_op saet_matmul_op = {
    .name = "matmul",
    .flags = SAET_OP_STRIDED,
    .shape = matmul_shape,
    .forward = matmul_forward,
    .saves = saet_saves_factors,
    .backward = matmul_backward,
};

saet_tensor saet_matmul(saet_ctx *c, saet_tensor a, saet_tensor b) {
    return saet_apply(c, &saet_matmul_op, (saet_tensor[]){a, b}, 2, NULL, 0);
}

/* A step of other ops: a product whose dtype is the attribute. */

static void matmul_as_shape(saet_call *call) {
    declare_product(call, *(const saet_dtype *)saet_attrs(call));
}

static const saet_op matmul_as_op = {
    .name = "_matmul_as",
    .flags = SAET_OP_STRIDED,
    .shape = matmul_as_shape,
    .forward = matmul_forward,
};

saet_tensor saet_matmul_as(saet_ctx *c, saet_tensor a, saet_tensor b, saet_dtype dtype) {
    /* The precision may have changed since an operand was saved. */
    if (!failed(c) && saet_product_dtype(c, a) != saet_product_dtype(c, b)) {
        a = saet_cast(c, a, dtype);
        b = saet_cast(c, b, dtype);
    }
    return saet_apply(c, &matmul_as_op, (saet_tensor[]){a, b}, 2, &dtype, sizeof dtype);
}
