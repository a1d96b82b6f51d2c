/* Linear layers:

       y = x W^T + bias        d_x = g W        d_W = g^T x        d_bias = g, summed over the rows
 */
#include "ops/pointwise.h"
#include "ops/product.h"

enum { X, WEIGHT, BIAS };

static void declare_linear(saet_call *call, saet_dtype dtype) {
    saet_array x = saet_typed_input(call, X, SAET_FLOATS, "x");
    saet_array weight = saet_typed_input(call, WEIGHT, SAET_FLOATS, "the weight");
    if (x.shape.rank < 1 || weight.shape.rank != 2 || last_dim(&x) != last_dim(&weight)) {
        saet_fail(saet_call_ctx(call), SAET_ERROR_SHAPE,
                  "it needs x [..., in] and a weight [out, in]");
        return;
    }
    saet_declare_output(call, with_last_dim(x.shape, weight.shape.dims[0]), dtype);
}

static void linear_shape(saet_call *call) {
    saet_dtype dtype = saet_typed_input(call, X, SAET_FLOATS, "x").dtype;
    int64_t outputs = saet_matching_input(call, WEIGHT, "the weight").shape.dims[0];
    declare_linear(call, dtype);
    saet_check_optional_vector(call, BIAS, outputs, "the bias");
}

static void mixed_linear_shape(saet_call *call) {
    saet_dtype dtype = *(const saet_dtype *)saet_attrs(call);
    saet_check_result_dtype(call, dtype);
    declare_linear(call, dtype);
    saet_shape outputs = SAET_SHAPE(saet_input(call, WEIGHT).shape.dims[0]);
    if (saet_has_input(call, BIAS) &&
        !saet_same_shape(saet_typed_input(call, BIAS, SAET_FLOATS, "the bias").shape, outputs))
        saet_fail(saet_call_ctx(call), SAET_ERROR_SHAPE, "the bias must have shape %s",
                  saet_shape_text(outputs).text);
}

saet_tensor saet_weight_for(saet_ctx *c, saet_tensor weight, saet_tensor x) {
    saet_dtype wanted = saet_product_dtype(c, x);
    return saet_product_dtype(c, weight) == wanted ? weight : saet_cast(c, weight, wanted);
}

product saet_linear_product(saet_call *call) {
    saet_ctx *c = saet_call_ctx(call);
    saet_tensor x = saet_input_tensor(call, X), bias = saet_input_tensor(call, BIAS);
    saet_tensor weight = saet_weight_for(c, saet_input_tensor(call, WEIGHT), x);
    if (!saet_is_none(bias)) bias = saet_in_dtype(c, bias, saet_output(call, 0).dtype);
    return saet_product_into_output(call, x, saet_transpose(c, weight, 0, 1), bias);
}

static void linear_forward(saet_call *call) {
    product p = saet_linear_product(call);
    saet_multiply(call, &p);
}

static void add_grad(saet_call *call, int index, saet_tensor term) {
    saet_add_grad(call, index,
                  saet_in_dtype(saet_call_ctx(call), term, saet_input(call, index).dtype));
}

static void pass_back(saet_call *call, saet_tensor g) {
    saet_ctx *c = saet_call_ctx(call);
    saet_array x = saet_input(call, X);
    g = saet_as_rows(c, g);
    if (saet_needs_grad(call, X)) {
        saet_tensor d_x = saet_matmul_as(c, g, saet_input_tensor(call, WEIGHT), x.dtype);
        saet_add_grad(call, X, saet_reshape(c, d_x, x.shape));
    }
    if (saet_needs_grad(call, WEIGHT))
        add_grad(call, WEIGHT,
                 saet_matmul_as(c, saet_transpose(c, g, 0, 1),
                                saet_as_rows(c, saet_input_tensor(call, X)), real_dtype(x.dtype)));
    if (saet_needs_grad(call, BIAS)) add_grad(call, BIAS, saet_sum(c, g, 0));
}

static void linear_backward(saet_call *call) {
    pass_back(call, saet_output_grad_tensor(call, 0));
}

const saet_op saet_linear_op = {
    .name = "linear",
    .flags = SAET_OP_STRIDED,
    .shape = linear_shape,
    .forward = linear_forward,
    .saves = saet_saves_factors,
    .backward = linear_backward,
};

saet_tensor saet_linear(saet_ctx *c, saet_tensor x, saet_tensor weight, saet_tensor bias) {
    return saet_apply(c, &saet_linear_op, (saet_tensor[]){x, weight, bias}, 3, NULL, 0);
}

const saet_op saet_mixed_linear_op = {
    .name = "mixed_linear",
    .flags = SAET_OP_STRIDED,
    .attr_bytes = sizeof(saet_dtype),
    .shape = mixed_linear_shape,
    .forward = linear_forward,
    .saves = saet_saves_factors,
    .backward = linear_backward,
};

saet_tensor saet_mixed_linear(saet_ctx *c, saet_tensor x, saet_tensor weight, saet_tensor bias,
                              saet_dtype dtype) {
    return saet_apply(c, &saet_mixed_linear_op, (saet_tensor[]){x, weight, bias}, 3, &dtype,
                      sizeof dtype);
}

/* y = gelu(z), for z = x W^T + bias. A GPU's product applies the function before it stores its
   sums, so z never reaches memory, and the backward works it out again. */

static saet_tensor before_gelu(saet_call *call) {
    return saet_mixed_linear(saet_call_ctx(call), saet_input_tensor(call, X),
                             saet_input_tensor(call, WEIGHT), saet_input_tensor(call, BIAS),
                             real_dtype(saet_input(call, X).dtype));
}

static void linear_gelu_forward(saet_call *call) {
    saet_pointwise_into(saet_call_ctx(call), POINTWISE_GELU, before_gelu(call), SAET_NONE,
                        saet_output_tensor(call, 0));
}

static void linear_gelu_backward(saet_call *call) {
    saet_tensor slopes[2];
    saet_pointwise_slopes(saet_call_ctx(call),
                          &(pointwise_attrs){.function = POINTWISE_GELU, .wanted = {true}},
                          before_gelu(call), SAET_NONE, saet_output_grad_tensor(call, 0), slopes);
    pass_back(call, slopes[0]);
}

op_kernel saet_linear_gelu_cuda;

const saet_op saet_linear_gelu_op = {
    .name = "linear_gelu",
    .flags = SAET_OP_STRIDED,
    .attr_bytes = sizeof(saet_dtype),
    .shape = mixed_linear_shape,
    .forward = linear_gelu_forward,
    .saves = saet_saves_inputs,
    .backward = linear_gelu_backward,
    .cuda = {SAET_FLOATS, IF_CUDA(saet_linear_gelu_cuda), NULL},
};

saet_tensor saet_linear_gelu(saet_ctx *c, saet_tensor x, saet_tensor weight, saet_tensor bias,
                             saet_dtype dtype) {
    return saet_apply(c, &saet_linear_gelu_op, (saet_tensor[]){x, weight, bias}, 3, &dtype,
                      sizeof dtype);
}
