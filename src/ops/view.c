/* Views: other shapes and strides over the same memory. They need no kernels. */
#include "ops/op.h"

static void declare_view(saet_call *call, saet_tensor of, const saet_array *view) {
    const tensor *t = saet_lookup(call->c, of);
    if (t) saet_declare_result(call, handle_of(saet_tensor_over(call->c, t->storage, view)));
}

static void reshape_shape(saet_call *call) {
    saet_shape shape = *(const saet_shape *)saet_attrs(call), known = shape;
    saet_array x = saet_input(call, 0);
    int unknown = -1;
    for (int axis = 0; axis < shape.rank && axis < SAET_MAX_RANK && unknown < 0; axis++)
        if (shape.dims[axis] == -1) known.dims[unknown = axis] = 1;
    if (!saet_check_shape(call->c, known)) return;
    int64_t count = saet_shape_product(known, 0, known.rank);
    if (unknown >= 0 && count > 0) count *= known.dims[unknown] = x.count / count;
    REQUIRE(call, count == x.count, SHAPE, "it cannot take shape %s", saet_shape_text(shape).text);
    saet_array view = saet_array_over(x.data, known, x.dtype, x.device);
    declare_view(call, saet_input_tensor(call, 0), &view);
}

static void reshape_backward(saet_call *call) {
    saet_add_grad(
        call, 0,
        saet_reshape(call->c, saet_output_grad_tensor(call, 0), saet_input(call, 0).shape));
}

BUILTIN_OP(reshape, TAKES(saet_shape), .shape = reshape_shape, .backward = reshape_backward);

saet_tensor saet_reshape(saet_ctx *c, saet_tensor x, saet_shape shape) {
    return APPLY(c, reshape, &shape, x);
}

saet_tensor saet_as_rows(saet_ctx *c, saet_tensor t) {
    saet_shape shape = saet_shape_of(c, t);
    if (shape.rank == 2 || shape.rank == 0) return t;
    return saet_reshape(
        c, t, SAET_SHAPE(saet_shape_product(shape, 0, shape.rank - 1), shape.dims[shape.rank - 1]));
}

static void unsqueeze_shape(saet_call *call) {
    saet_array view = saet_input(call, 0);
    int axis = saet_check_axis(call->c, *(const int *)saet_attrs(call), view.shape.rank + 1);
    REQUIRE(call, view.shape.rank < SAET_MAX_RANK, SHAPE, "the rank cannot pass %d", SAET_MAX_RANK);
    for (int i = view.shape.rank++; i > axis; i--) {
        view.shape.dims[i] = view.shape.dims[i - 1];
        view.strides[i] = view.strides[i - 1];
    }
    view.shape.dims[axis] = view.strides[axis] = 1;
    declare_view(call, saet_input_tensor(call, 0), &view);
}

BUILTIN_OP(unsqueeze, TAKES(int), .flags = SAET_OP_STRIDED, .shape = unsqueeze_shape,
           .backward = reshape_backward);

saet_tensor saet_unsqueeze(saet_ctx *c, saet_tensor x, int axis) {
    return APPLY(c, unsqueeze, &axis, x);
}

typedef struct {
    int axis, other_axis;
} transpose_attrs;

static void transpose_shape(saet_call *call) {
    const transpose_attrs *attrs = saet_attrs(call);
    saet_array x = saet_input(call, 0), view = x;
    int one = saet_check_axis(call->c, attrs->axis, x.shape.rank),
        other = saet_check_axis(call->c, attrs->other_axis, x.shape.rank);
    if (one < 0 || other < 0) return;
    view.shape.dims[one] = x.shape.dims[other];
    view.shape.dims[other] = x.shape.dims[one];
    view.strides[one] = x.strides[other];
    view.strides[other] = x.strides[one];
    declare_view(call, saet_input_tensor(call, 0), &view);
}

static void transpose_backward(saet_call *call) {
    const transpose_attrs *attrs = saet_attrs(call);
    saet_add_grad(
        call, 0,
        saet_transpose(call->c, saet_output_grad_tensor(call, 0), attrs->axis, attrs->other_axis));
}

BUILTIN_OP(transpose, TAKES(transpose_attrs), .flags = SAET_OP_STRIDED, .shape = transpose_shape,
           .backward = transpose_backward);

saet_tensor saet_transpose(saet_ctx *c, saet_tensor x, int axis, int other_axis) {
    return APPLY(c, transpose, (&(transpose_attrs){axis, other_axis}), x);
}

typedef struct {
    int axis;
    int64_t start, stop;
} slice_attrs;

static void slice_shape(saet_call *call) {
    const slice_attrs *attrs = saet_attrs(call);
    saet_array view = saet_input(call, 0);
    int axis = saet_check_axis(call->c, attrs->axis, view.shape.rank);
    REQUIRE(call,
            0 <= attrs->start && attrs->start <= attrs->stop &&
                attrs->stop <= view.shape.dims[axis],
            SHAPE, "[%" PRId64 ", %" PRId64 ") is not a range of axis %d", attrs->start,
            attrs->stop, axis);
    view.shape.dims[axis] = attrs->stop - attrs->start;
    view.count = saet_shape_product(view.shape, 0, view.shape.rank);
    if (view.count > 0)
        view.data = element_at(view.data, view.dtype, attrs->start * view.strides[axis]);
    declare_view(call, saet_input_tensor(call, 0), &view);
}

saet_tensor saet_pad_to_shape(saet_ctx *c, saet_tensor t, saet_shape shape, int axis,
                              int64_t start) {
    if (saet_same_shape(saet_shape_of(c, t), shape)) return t;
    saet_tensor padded =
        saet_temporary(c, saet_zeros(c, shape, saet_dtype_of(c, t), saet_device_of(c, t)));
    saet_assign(c, saet_slice(c, padded, axis, start, start + saet_dim(c, t, axis)), t);
    return padded;
}

static void slice_backward(saet_call *call) {
    const slice_attrs *attrs = saet_attrs(call);
    saet_add_grad(call, 0,
                  saet_pad_to_shape(call->c, saet_output_grad_tensor(call, 0),
                                    saet_input(call, 0).shape, attrs->axis, attrs->start));
}

BUILTIN_OP(slice, TAKES(slice_attrs), .flags = SAET_OP_STRIDED, .shape = slice_shape,
           .backward = slice_backward);

saet_tensor saet_slice(saet_ctx *c, saet_tensor x, int axis, int64_t start, int64_t stop) {
    return APPLY(c, slice, (&(slice_attrs){axis, start, stop}), x);
}

static void broadcast_shape(saet_call *call) {
    saet_shape shape = *(const saet_shape *)saet_attrs(call), joint = shape;
    saet_array x = saet_input(call, 0);
    saet_check_shape(call->c, shape);
    REQUIRE(call, saet_broadcast_shapes(&joint, x.shape) && saet_same_shape(joint, shape), SHAPE,
            "it does not broadcast to %s", saet_shape_text(shape).text);
    saet_array view = saet_array_broadcast(&x, shape);
    declare_view(call, saet_input_tensor(call, 0), &view);
}

static void broadcast_backward(saet_call *call) {
    saet_add_grad(
        call, 0,
        saet_sum_to_shape(call->c, saet_output_grad_tensor(call, 0), saet_input(call, 0).shape));
}

BUILTIN_OP(broadcast, TAKES(saet_shape), .flags = SAET_OP_STRIDED, .shape = broadcast_shape,
           .backward = broadcast_backward);

saet_tensor saet_broadcast(saet_ctx *c, saet_tensor x, saet_shape shape) {
    return APPLY(c, broadcast, &shape, x);
}

static void detach_shape(saet_call *call) {
    saet_declare_result(call, saet_input_tensor(call, 0));
}

BUILTIN_OP(detach, .flags = SAET_OP_STRIDED, .shape = detach_shape);

saet_tensor saet_detach(saet_ctx *c, saet_tensor x) {
    saet_no_grad_begin(c);
    saet_tensor view = APPLY_PLAIN(c, detach, x);
    saet_no_grad_end(c);
    return view;
}
