/* Rotary positions. A pair of elements (a, b) is turned by an angle t that grows with the token's
   position, so the product of a query and a key depends only on how far apart they are.

       (y_a, y_b) = (a cos t - b sin t, b cos t + a sin t)

   A rotation's transpose is its inverse, so d_x is g turned by -t. And d_t = a d_b - b d_a. */
#include "ops/common.h"

enum { X, ANGLES };

static void rotary_shape(saet_call *call) {
    saet_array x = saet_typed_input(call, X, SAET_FLOATS, "x");
    saet_array angles = saet_matching_input(call, ANGLES, "the angles");
    if (x.shape.rank != 4 || angles.shape.rank != 2 || angles.shape.dims[0] != x.shape.dims[1] ||
        2 * angles.shape.dims[1] > x.shape.dims[3])
        saet_fail(saet_call_ctx(call), SAET_ERROR_SHAPE,
                  "it needs x [contexts, tokens, heads, width], and angles [tokens, n] with 2 n at "
                  "most the width");
    saet_declare_output(call, x.shape, x.dtype);
}

typedef struct {
    saet_tensor a, b, rest;
} pairs;

static pairs pairs_of(saet_call *call, saet_tensor t) {
    saet_ctx *c = saet_call_ctx(call);
    int64_t n = saet_input(call, ANGLES).shape.dims[1];
    t = saet_widened(c, t);
    return (pairs){saet_slice(c, t, -1, 0, n), saet_slice(c, t, -1, n, 2 * n),
                   saet_slice(c, t, -1, 2 * n, saet_dim(c, t, -1))};
}

static saet_tensor turned(saet_call *call, saet_tensor t, double direction) {
    saet_ctx *c = saet_call_ctx(call);
    saet_tensor angles = saet_widened(c, saet_unsqueeze(c, saet_input_tensor(call, ANGLES), 1));
    saet_tensor cosine = saet_cos(c, angles), sine = saet_scale(c, saet_sin(c, angles), direction);
    pairs p = pairs_of(call, t);
    saet_tensor parts[] = {saet_sub(c, saet_mul(c, p.a, cosine), saet_mul(c, p.b, sine)),
                           saet_add(c, saet_mul(c, p.b, cosine), saet_mul(c, p.a, sine)), p.rest};
    return saet_concat(c, parts, 3, -1);
}

static void rotary_forward(saet_call *call) {
    saet_tensor y = turned(call, saet_input_tensor(call, X), 1);
    saet_assign(saet_call_ctx(call), saet_output_tensor(call, 0), y);
}

static void rotary_saves(saet_call *call) {
    saet_save_input(call, ANGLES);
    if (saet_needs_grad(call, ANGLES)) saet_save_input(call, X);
}

static void rotary_backward(saet_call *call) {
    saet_ctx *c = saet_call_ctx(call);
    saet_tensor d_x = turned(call, saet_output_grad_tensor(call, 0), -1);
    saet_add_grad(call, X, saet_narrowed(call, d_x));
    if (!saet_needs_grad(call, ANGLES)) return;
    pairs x = pairs_of(call, saet_input_tensor(call, X)), d = pairs_of(call, d_x);
    saet_tensor d_t = saet_sub(c, saet_mul(c, x.a, d.b), saet_mul(c, x.b, d.a));
    saet_add_grad(call, ANGLES, saet_narrowed(call, saet_sum(c, saet_sum(c, d_t, 2), 0)));
}

op_kernel saet_rotary_cpu, saet_rotary_cuda;

const saet_op saet_rotary_op = {
    .name = "rotary",
    .shape = rotary_shape,
    .forward = rotary_forward,
    .saves = rotary_saves,
    .backward = rotary_backward,
    .cpu = {SAET_F32_F64, saet_rotary_cpu, NULL},
    .cuda = {SAET_F32_F64, IF_CUDA(saet_rotary_cuda), NULL},
};

saet_tensor saet_rotary(saet_ctx *c, saet_tensor x, saet_tensor angles) {
    return saet_apply(c, &saet_rotary_op, (saet_tensor[]){x, angles}, 2, NULL, 0);
}
