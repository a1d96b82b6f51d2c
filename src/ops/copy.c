/* Ops that only move or convert elements, through the device interface. */
#include "ops/op.h"

static void clone_shape(saet_call *call) {
    saet_declare_output(call, saet_input(call, 0).shape, saet_input(call, 0).dtype);
}

static void clone_forward(saet_call *call) {
    saet_assign(call->c, saet_output_tensor(call, 0), saet_input_tensor(call, 0));
}

/* The gradient goes back the way the values came: to the input's dtype and device. */
static void copy_backward(saet_call *call) {
    saet_array x = saet_input(call, 0);
    saet_add_grad(
        call, 0,
        saet_to(call->c, saet_cast(call->c, saet_output_grad_tensor(call, 0), x.dtype), x.device));
}

BUILTIN_OP(clone, .flags = SAET_OP_STRIDED, .shape = clone_shape, .backward = copy_backward,
           SHARED_FORWARD(SAET_ANY_DTYPE, clone_forward));

saet_tensor saet_clone(saet_ctx *c, saet_tensor x) {
    return APPLY_PLAIN(c, clone, x);
}

static void declare_converted(saet_call *call, saet_dtype dtype, saet_device device) {
    tensor *x = call->inputs[0].used;
    bool same = x->array.dtype == dtype && x->array.device == device;
    saet_declare_result(call, handle_of(same ? x : saet_tensor_copy(call->c, x, dtype, device)));
}

static void cast_shape(saet_call *call) {
    declare_converted(call, *(const saet_dtype *)saet_attrs(call), call->device->tag);
}

static void to_shape(saet_call *call) {
    declare_converted(call, saet_input(call, 0).dtype, *(const saet_device *)saet_attrs(call));
}

BUILTIN_OP(cast, TAKES(saet_dtype), .flags = SAET_OP_STRIDED, .shape = cast_shape,
           .backward = copy_backward);
BUILTIN_OP(to, TAKES(saet_device), .flags = SAET_OP_STRIDED, .shape = to_shape,
           .backward = copy_backward);

saet_tensor saet_cast(saet_ctx *c, saet_tensor x, saet_dtype dtype) {
    return APPLY(c, cast, &dtype, x);
}

saet_tensor saet_to(saet_ctx *c, saet_tensor x, saet_device device) {
    return APPLY(c, to, &device, x);
}

static void constant_shape(saet_call *call) {
    saet_declare_saved(call, SAET_SCALAR, saet_input(call, 0).dtype);
}

static void constant_forward(saet_call *call) {
    saet_fill(call->c, saet_output_tensor(call, 0), *(const double *)saet_attrs(call));
}

BUILTIN_OP(constant, TAKES(double), .flags = SAET_OP_STRIDED, .shape = constant_shape,
           SHARED_FORWARD(SAET_ANY_DTYPE, constant_forward));

saet_tensor saet_constant(saet_ctx *c, saet_tensor like, double value) {
    return APPLY(c, constant, &value, like);
}

static void concat_shape(saet_call *call) {
    saet_array first = typed_input(call, 0, SAET_ANY_DTYPE, "a part");
    int axis = saet_check_axis(call->c, *(const int *)saet_attrs(call), first.shape.rank);
    saet_shape joined = first.shape;
    for (int i = 1; i < call->input_count; i++) {
        saet_shape part = matching_input(call, i, "a part").shape;
        REQUIRE(call,
                part.rank == joined.rank &&
                    saet_same_shape(saet_without_axis(part, axis), saet_without_axis(joined, axis)),
                SHAPE, "part %d differs from the first off axis %d", i, axis);
        joined.dims[axis] += part.dims[axis];
        saet_check_shape(call->c, joined);
    }
    saet_declare_output(call, joined, first.dtype);
}

/* The stretch of `whole` that belongs to the next part. */
static saet_tensor next_stretch(saet_call *call, saet_tensor whole, int part, int64_t *position) {
    int axis = *(const int *)saet_attrs(call);
    int64_t start = *position;
    *position += saet_dim(call->c, saet_input_tensor(call, part), axis);
    return saet_slice(call->c, whole, axis, start, *position);
}

static void concat_forward(saet_call *call) {
    int64_t position = 0;
    for (int i = 0; i < call->input_count; i++)
        saet_assign(call->c, next_stretch(call, saet_output_tensor(call, 0), i, &position),
                    saet_input_tensor(call, i));
}

static void concat_backward(saet_call *call) {
    int64_t position = 0;
    for (int i = 0; i < call->input_count; i++)
        saet_add_grad(call, i, next_stretch(call, saet_output_grad_tensor(call, 0), i, &position));
}

BUILTIN_OP(concat, TAKES(int), .flags = SAET_OP_STRIDED, .shape = concat_shape,
           .backward = concat_backward, SHARED_FORWARD(SAET_ANY_DTYPE, concat_forward));

saet_tensor saet_concat(saet_ctx *c, const saet_tensor *parts, int count, int axis) {
    return saet_apply(c, &concat_op, parts, count, &axis, sizeof axis);
}
