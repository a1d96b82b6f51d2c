/* LayerNorm and RMSNorm, over each row. With u = x - mean(x) for the first, and x for the second:

       s = sqrt(mean(u^2) + eps)        n = u / s        y = n * gain + bias

       d_n = g * gain                   d_u = (d_n - n mean(d_n * n)) / s

   Taking the mean away is its own backward, so d_x comes from d_u as u does from x. */
#include "ops/layer_norm.h"
#include "ops/common.h"

static void norm_shape(saet_call *call) {
    saet_array x = saet_typed_input(call, NORM_X, SAET_FLOATS, "x");
    const norm_attrs *attrs = saet_attrs(call);
    saet_check_not_negative(call, "eps", attrs->eps);
    saet_check_result_dtype(call, attrs->dtype);
    if (x.shape.rank < 1) {
        saet_fail(saet_call_ctx(call), SAET_ERROR_SHAPE, "x needs an axis");
        return;
    }
    saet_check_optional_vector(call, NORM_GAIN, last_dim(&x), "the gain");
    saet_check_optional_vector(call, NORM_BIAS, last_dim(&x), "the bias");
    saet_declare_output(call, x.shape, attrs->dtype);
}

static saet_tensor row_means(saet_ctx *c, saet_tensor t) {
    return saet_unsqueeze(c, saet_mean(c, t, -1), -1);
}

static saet_tensor centred(saet_call *call, saet_tensor t) {
    saet_ctx *c = saet_call_ctx(call);
    return ((const norm_attrs *)saet_attrs(call))->centres ? saet_sub(c, t, row_means(c, t)) : t;
}

/* Gives n, and s in `spread`. */
static saet_tensor normalized(saet_call *call, saet_tensor *spread) {
    saet_ctx *c = saet_call_ctx(call);
    saet_tensor u = centred(call, saet_widened(c, saet_input_tensor(call, NORM_X)));
    saet_tensor eps = saet_constant(c, u, ((const norm_attrs *)saet_attrs(call))->eps);
    *spread = saet_sqrt(c, saet_add(c, row_means(c, saet_square(c, u)), eps));
    return saet_div(c, u, *spread);
}

static saet_tensor times_gain(saet_call *call, saet_tensor t) {
    saet_ctx *c = saet_call_ctx(call);
    if (!saet_has_input(call, NORM_GAIN)) return t;
    return saet_mul(c, t, saet_widened(c, saet_input_tensor(call, NORM_GAIN)));
}

static void norm_forward(saet_call *call) {
    saet_ctx *c = saet_call_ctx(call);
    saet_tensor s, y = times_gain(call, normalized(call, &s));
    if (saet_has_input(call, NORM_BIAS))
        y = saet_add(c, y, saet_widened(c, saet_input_tensor(call, NORM_BIAS)));
    saet_assign(c, saet_output_tensor(call, 0), y);
}

static void add_sum_over_rows(saet_call *call, int index, saet_tensor t) {
    saet_ctx *c = saet_call_ctx(call);
    saet_add_grad(call, index, saet_narrowed(call, saet_sum(c, saet_as_rows(c, t), 0)));
}

static void norm_backward(saet_call *call) {
    saet_ctx *c = saet_call_ctx(call);
    saet_tensor s, n = normalized(call, &s), g = saet_widened(c, saet_output_grad_tensor(call, 0));
    if (saet_needs_grad(call, NORM_GAIN)) add_sum_over_rows(call, NORM_GAIN, saet_mul(c, g, n));
    if (saet_needs_grad(call, NORM_BIAS)) add_sum_over_rows(call, NORM_BIAS, g);
    if (!saet_needs_grad(call, NORM_X)) return;
    saet_tensor d_n = times_gain(call, g);
    saet_tensor along_n = saet_mul(c, n, row_means(c, saet_mul(c, d_n, n)));
    saet_tensor d_u = saet_div(c, saet_sub(c, d_n, along_n), s);
    saet_add_grad(call, NORM_X, saet_narrowed(call, centred(call, d_u)));
}

op_kernel saet_layer_norm_cpu, saet_layer_norm_cuda;

const saet_op saet_layer_norm_op = {
    .name = "layer_norm",
    .attr_bytes = sizeof(norm_attrs),
    .shape = norm_shape,
    .forward = norm_forward,
    .saves = saet_saves_inputs,
    .backward = norm_backward,
    .cpu = {SAET_F32_F64, saet_layer_norm_cpu, NULL},
    .cuda = {SAET_FLOATS, IF_CUDA(saet_layer_norm_cuda), NULL},
};

const saet_op saet_rms_norm_op = {
    .name = "rms_norm",
    .attr_bytes = sizeof(norm_attrs),
    .shape = norm_shape,
    .forward = norm_forward,
    .saves = saet_saves_inputs,
    .backward = norm_backward,
    .cpu = {SAET_F32_F64, saet_layer_norm_cpu, NULL},
    .cuda = {SAET_FLOATS, IF_CUDA(saet_layer_norm_cuda), NULL},
};

saet_tensor saet_layer_norm(saet_ctx *c, saet_tensor x, saet_tensor gain, saet_tensor bias,
                            double eps, saet_dtype dtype) {
    norm_attrs attrs = {.eps = eps, .dtype = dtype, .centres = true};
    return saet_apply(c, &saet_layer_norm_op, (saet_tensor[]){x, gain, bias}, 3, &attrs,
                      sizeof attrs);
}

saet_tensor saet_rms_norm(saet_ctx *c, saet_tensor x, saet_tensor gain, double eps,
                          saet_dtype dtype) {
    norm_attrs attrs = {.eps = eps, .dtype = dtype, .centres = false};
    return saet_apply(c, &saet_rms_norm_op, (saet_tensor[]){x, gain}, 2, &attrs, sizeof attrs);
}
