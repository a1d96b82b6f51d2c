/* Softmax and unit rows. Both directions are written with other ops, so they need no kernels. */
#include "ops/pointwise.h"

static saet_tensor sum_along(saet_ctx *c, saet_tensor t, int axis) {
    return saet_unsqueeze(c, saet_sum(c, t, axis), axis);
}

/* x less its maximum, whose exponential cannot overflow. */
static saet_tensor shifted_input(saet_call *call, int axis) {
    saet_ctx *c = call->c;
    saet_array input = typed_input(call, 0, SAET_FLOATS, "x");
    saet_check_axis(c, axis, input.shape.rank);
    saet_tensor x = as_real(c, saet_input_tensor(call, 0));
    return input.count == 0 ? x : saet_sub(c, x, saet_unsqueeze(c, saet_max(c, x, axis), axis));
}

static void softmax_shape(saet_call *call) {
    int axis = *(const int *)saet_attrs(call);
    saet_tensor e = saet_exp(call->c, shifted_input(call, axis));
    saet_declare_result(call, narrowed(call, saet_div(call->c, e, sum_along(call->c, e, axis))));
}

/* y (g - <g, y>) */
static void softmax_backward(saet_call *call) {
    saet_ctx *c = call->c;
    saet_tensor y = as_real(c, saet_output_tensor(call, 0)),
                g = as_real(c, saet_output_grad_tensor(call, 0));
    saet_tensor along_y = sum_along(c, saet_mul(c, g, y), *(const int *)saet_attrs(call));
    saet_add_grad(call, 0, narrowed(call, saet_mul(c, y, saet_sub(c, g, along_y))));
}

static void log_softmax_shape(saet_call *call) {
    saet_ctx *c = call->c;
    int axis = *(const int *)saet_attrs(call);
    saet_tensor x = shifted_input(call, axis);
    saet_declare_result(
        call, narrowed(call, saet_sub(c, x, saet_log(c, sum_along(c, saet_exp(c, x), axis)))));
}

/* g - softmax(x) sum(g) */
static void log_softmax_backward(saet_call *call) {
    saet_ctx *c = call->c;
    int axis = *(const int *)saet_attrs(call);
    saet_tensor softmax = saet_softmax(c, as_real(c, saet_input_tensor(call, 0)), axis),
                g = as_real(c, saet_output_grad_tensor(call, 0));
    saet_add_grad(call, 0,
                  narrowed(call, saet_sub(c, g, saet_mul(c, softmax, sum_along(c, g, axis)))));
}

static saet_tensor over_row_norms(saet_ctx *c, saet_tensor t, saet_tensor x) {
    return saet_pointwise(c, POINTWISE_DIV_OR_ZERO, t, saet_unsqueeze(c, saet_row_norms(c, x), -1),
                          0);
}

static void normalize_rows_shape(saet_call *call) {
    typed_input(call, 0, SAET_FLOATS, "x");
    saet_tensor x = as_real(call->c, saet_input_tensor(call, 0));
    saet_declare_result(call, narrowed(call, over_row_norms(call->c, x, x)));
}

/* (g - y <g, y>) / |x| */
static void normalize_rows_backward(saet_call *call) {
    saet_ctx *c = call->c;
    saet_tensor y = as_real(c, saet_output_tensor(call, 0)),
                g = as_real(c, saet_output_grad_tensor(call, 0));
    saet_tensor across_y = saet_sub(c, g, saet_mul(c, y, sum_along(c, saet_mul(c, g, y), -1)));
    saet_add_grad(
        call, 0,
        narrowed(call, over_row_norms(c, across_y, as_real(c, saet_input_tensor(call, 0)))));
}

BUILTIN_OP(softmax, TAKES(int), .shape = softmax_shape, .backward = softmax_backward);
BUILTIN_OP(log_softmax, TAKES(int), .shape = log_softmax_shape, .backward = log_softmax_backward);
BUILTIN_OP(normalize_rows, .shape = normalize_rows_shape, .backward = normalize_rows_backward);

saet_tensor saet_softmax(saet_ctx *c, saet_tensor x, int axis) {
    return APPLY(c, softmax, &axis, x);
}

saet_tensor saet_log_softmax(saet_ctx *c, saet_tensor x, int axis) {
    return APPLY(c, log_softmax, &axis, x);
}

saet_tensor saet_normalize_rows(saet_ctx *c, saet_tensor x) {
    return APPLY_PLAIN(c, normalize_rows, x);
}
