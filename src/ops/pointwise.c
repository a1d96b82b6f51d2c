/* The ops that work element by element. Their arithmetic is in pointwise.h. */
#include "ops/pointwise.h"

#ifndef CPU_VARIANT

static bool is_comparison(pointwise_function f) {
    return f >= POINTWISE_EQUAL && f <= POINTWISE_GREATER_EQUAL;
}

static saet_shape joint_shape(saet_call *call) {
    saet_shape shape = SAET_SCALAR;
    for (int i = 0; i < call->input_count; i++)
        if (!saet_broadcast_shapes(&shape, saet_input(call, i).shape))
            saet_fail(call->c, SAET_ERROR_SHAPE, "the shapes do not broadcast");
    return shape;
}

static void pointwise_shape(saet_call *call) {
    const pointwise_attrs *attrs = saet_attrs(call);
    saet_array a = typed_input(call, 0, SAET_ANY_DTYPE, "the first operand");
    if (call->input_count > 1) matching_input(call, 1, "the second operand");
    if (call->input_count > 2) typed_input(call, 2, SAET_DTYPE_BIT(SAET_BOOL), "the condition");
    if (attrs->function == POINTWISE_CLAMP)
        REQUIRE(call, attrs->p <= attrs->q, ARGUMENT, "the bounds %g and %g are out of order",
                attrs->p, attrs->q);
    if (attrs->function == POINTWISE_STEP || attrs->function == POINTWISE_JUMPRELU)
        REQUIRE(call, attrs->p > 0, ARGUMENT, "the bandwidth is %g, but must be positive",
                attrs->p);
    saet_declare_output(call, joint_shape(call),
                        is_comparison(attrs->function) ? SAET_BOOL : a.dtype);
}

/* An input that was broadcast was used many times, so its gradient is the sum over those uses. */
static void add_unbroadcast_grad(saet_call *call, int index, saet_tensor wide) {
    if (saet_needs_grad(call, index))
        saet_add_grad(call, index, saet_sum_to_shape(call->c, wide, saet_input(call, index).shape));
}

static void pointwise_backward(saet_call *call) {
    pointwise_attrs attrs = *(const pointwise_attrs *)saet_attrs(call);
    for (int i = 0; i < 2; i++) attrs.wanted[i] = saet_needs_grad(call, i);
    saet_tensor slopes[2];
    saet_pointwise_slopes(call->c, &attrs, saet_input_tensor(call, 0), saet_input_tensor(call, 1),
                          saet_output_grad_tensor(call, 0), slopes);
    for (int i = 0; i < 2; i++) add_unbroadcast_grad(call, i, slopes[i]);
}

static void add_backward(saet_call *call) {
    for (int i = 0; i < 2; i++) add_unbroadcast_grad(call, i, saet_output_grad_tensor(call, 0));
}

static void sub_backward(saet_call *call) {
    saet_tensor g = saet_output_grad_tensor(call, 0);
    add_unbroadcast_grad(call, 0, g);
    if (saet_needs_grad(call, 1))
        saet_add_grad(call, 1,
                      saet_neg(call->c, saet_sum_to_shape(call->c, g, saet_input(call, 1).shape)));
}

static void where_backward(saet_call *call) {
    saet_ctx *c = call->c;
    saet_tensor g = saet_output_grad_tensor(call, 0), condition = saet_input_tensor(call, 2),
                zero = saet_constant(c, g, 0);
    if (saet_needs_grad(call, 0)) add_unbroadcast_grad(call, 0, saet_where(c, condition, g, zero));
    if (saet_needs_grad(call, 1)) add_unbroadcast_grad(call, 1, saet_where(c, condition, zero, g));
}

DECLARE_KERNEL(pointwise);
DECLARE_KERNEL(slopes);

#define POINTWISE_OP(op_name, dtypes, backward_rule, more_flags)                                   \
    BUILTIN_OP(op_name, TAKES(pointwise_attrs), .flags = SAET_OP_STRIDED | (more_flags),           \
               .shape = pointwise_shape, .backward = (backward_rule), FORWARD(dtypes, pointwise))
#define ATTRS(NAME, first, second)                                                                 \
    (&(pointwise_attrs){.function = POINTWISE_##NAME, .p = (first), .q = (second)})

#define UNARY(op_name, NAME)                                                                       \
    POINTWISE_OP(op_name, SAET_FLOATS, pointwise_backward, 0);                                     \
    saet_tensor saet_##op_name(saet_ctx *c, saet_tensor x) {                                       \
        return APPLY(c, op_name, ATTRS(NAME, 0, 0), x);                                            \
    }
#define BINARY(op_name, NAME, dtypes, backward_rule)                                               \
    POINTWISE_OP(op_name, dtypes, backward_rule, 0);                                               \
    saet_tensor saet_##op_name(saet_ctx *c, saet_tensor a, saet_tensor b) {                        \
        return APPLY(c, op_name, ATTRS(NAME, 0, 0), a, b);                                         \
    }

BINARY(add, ADD, SAET_FLOATS | SAET_INTEGERS, add_backward)
BINARY(sub, SUB, SAET_FLOATS | SAET_INTEGERS, sub_backward)
BINARY(mul, MUL, SAET_ANY_DTYPE, pointwise_backward)
BINARY(div, DIV, SAET_FLOATS, pointwise_backward)
BINARY(equal, EQUAL, SAET_ANY_DTYPE, NULL)
BINARY(not_equal, NOT_EQUAL, SAET_ANY_DTYPE, NULL)
BINARY(less, LESS, SAET_ANY_DTYPE, NULL)
BINARY(less_equal, LESS_EQUAL, SAET_ANY_DTYPE, NULL)
BINARY(greater, GREATER, SAET_ANY_DTYPE, NULL)
BINARY(greater_equal, GREATER_EQUAL, SAET_ANY_DTYPE, NULL)
UNARY(neg, NEG)
UNARY(abs, ABS)
UNARY(square, SQUARE)
UNARY(sqrt, SQRT)
UNARY(exp, EXP)
UNARY(log, LOG)
UNARY(sin, SIN)
UNARY(cos, COS)
UNARY(tanh, TANH)
UNARY(sigmoid, SIGMOID)
UNARY(relu, RELU)
UNARY(gelu, GELU)
UNARY(gelu_erf, GELU_ERF)
UNARY(silu, SILU)
POINTWISE_OP(scale, SAET_FLOATS, pointwise_backward, 0);
POINTWISE_OP(clamp, SAET_FLOATS, pointwise_backward, 0);
POINTWISE_OP(where, SAET_ANY_DTYPE, where_backward, 0);
POINTWISE_OP(step, SAET_FLOATS, pointwise_backward, SAET_OP_STRAIGHT_THROUGH);
POINTWISE_OP(jumprelu, SAET_FLOATS, pointwise_backward, SAET_OP_STRAIGHT_THROUGH);

saet_tensor saet_scale(saet_ctx *c, saet_tensor x, double factor) {
    return APPLY(c, scale, ATTRS(SCALE, factor, 0), x);
}

saet_tensor saet_clamp(saet_ctx *c, saet_tensor x, double low, double high) {
    return APPLY(c, clamp, ATTRS(CLAMP, low, high), x);
}

saet_tensor saet_where(saet_ctx *c, saet_tensor condition, saet_tensor a, saet_tensor b) {
    return APPLY(c, where, ATTRS(WHERE, 0, 0), a, b, condition);
}

saet_tensor saet_step(saet_ctx *c, saet_tensor z, saet_tensor threshold, double bandwidth) {
    return APPLY(c, step, ATTRS(STEP, bandwidth, 0), z, threshold);
}

saet_tensor saet_jumprelu(saet_ctx *c, saet_tensor z, saet_tensor threshold, double bandwidth) {
    return APPLY(c, jumprelu, ATTRS(JUMPRELU, bandwidth, 0), z, threshold);
}

/* As a step of another op, the operands may mix f32 with the halves. */
static void step_shape(saet_call *call) {
    const tensor *out = call->destinations[0];
    saet_declare_output(call, joint_shape(call),
                        out ? out->array.dtype : saet_input(call, 0).dtype);
}
HELPER_OP(pointwise, .flags = SAET_OP_STRIDED, .shape = step_shape,
          FORWARD(SAET_FLOATS, pointwise));

saet_tensor saet_pointwise(saet_ctx *c, pointwise_function function, saet_tensor a, saet_tensor b,
                           double p) {
    return APPLY(c, pointwise, (&(pointwise_attrs){.function = function, .p = p}), a, b);
}

void saet_pointwise_into(saet_ctx *c, pointwise_function function, saet_tensor a, saet_tensor b,
                         saet_tensor out) {
    saet_output_into(c, &out, 1);
    saet_pointwise(c, function, a, b, 0);
}

static void slopes_shape(saet_call *call) {
    const pointwise_attrs *attrs = saet_attrs(call);
    for (int i = 0; i < 2; i++)
        saet_declare_output(call, attrs->wanted[i] ? joint_shape(call) : SAET_SHAPE(0),
                            saet_input(call, 0).dtype);
}
HELPER_OP(slopes, .flags = SAET_OP_STRIDED, .shape = slopes_shape, FORWARD(SAET_FLOATS, slopes));

void saet_pointwise_slopes(saet_ctx *c, const pointwise_attrs *attrs, saet_tensor a, saet_tensor b,
                           saet_tensor g, saet_tensor slopes[2]) {
    saet_apply_many(c, &slopes_op, TENSOR_LIST(a, b, g), attrs, sizeof *attrs, slopes, 2);
}

array_walk saet_pointwise_walk(const saet_call *call, bool slopes) {
    const pointwise_attrs *attrs = saet_attrs(call);
    saet_array arrays[MAX_OPERANDS] = {saet_input(call, 0), saet_input(call, 1),
                                       saet_input(call, 2)};
    saet_shape shape = SAET_SCALAR;
    for (int i = 0; i < 2; i++) {
        if (slopes ? !attrs->wanted[i] : i > 0) continue;
        arrays[POINTWISE_OUT + i] = saet_output(call, i);
        shape = arrays[POINTWISE_OUT + i].shape;
    }
    return saet_array_walk(shape, arrays, MAX_OPERANDS);
}

#else

typedef struct {
    const real *in[3];
    real *out;
    real p, q;
    int64_t count;
} pointwise_chunk;

typedef enum { VALUE, SLOPE_A, SLOPE_B } result_kind;

/* Inlined with a constant function, so that each loop holds one formula and is vectorised. */
SHARED_INLINE void run_function(pointwise_function function, result_kind kind, pointwise_chunk k) {
    const real *a = k.in[POINTWISE_A], *b = k.in[POINTWISE_B], *third = k.in[POINTWISE_THIRD];
    if (kind == VALUE) { // NOLINT(bugprone-branch-clone): it does not look inside OpenMP loops
        VECTORIZE
        for (int64_t i = 0; i < k.count; i++)
            k.out[i] = pointwise_value(function, a[i], b[i], third[i], k.p, k.q);
    } else if (kind == SLOPE_A) {
        VECTORIZE
        for (int64_t i = 0; i < k.count; i++)
            k.out[i] = pointwise_slope_a(function, a[i], b[i], third[i], k.p, k.q);
    } else {
        VECTORIZE
        for (int64_t i = 0; i < k.count; i++)
            k.out[i] = pointwise_slope_b(function, a[i], b[i], third[i], k.p);
    }
}

static void write_result(pointwise_function function, result_kind kind, pointwise_chunk k,
                         strip to) {
    if (!to.data) return;
    real buffer[CHUNK];
    k.out = reals_for(buffer, to);
    switch (function) {
#define RUN(name)                                                                                  \
    case POINTWISE_##name:                                                                         \
        run_function(POINTWISE_##name, kind, k);                                                   \
        break;
        POINTWISE_FUNCTIONS(RUN)
    default: return;
    }
    store_reals(to, k.out, k.count);
}

static void run_chunks(saet_call *call, const array_walk *walk, bool slopes) {
    const pointwise_attrs *attrs = saet_attrs(call);
    PARALLEL_FOR(call->c, walk->count * 2)
    for (int64_t i = 0; i < walk_chunk_count(walk); i++) {
        chunk at = walk_chunk_at(walk, i);
        real buffers[3][CHUNK];
        pointwise_chunk k = {.p = (real)attrs->p, .q = (real)attrs->q, .count = at.count};
        for (int j = 0; j < 3; j++)
            k.in[j] = j == POINTWISE_A || walk->operands[j].data
                          ? load_reals(buffers[j], walk_strip(walk, j, at), at.count)
                          : k.in[0];
        write_result(attrs->function, slopes ? SLOPE_A : VALUE, k,
                     walk_strip(walk, POINTWISE_OUT, at));
        write_result(attrs->function, SLOPE_B, k, walk_strip(walk, POINTWISE_SECOND_OUT, at));
    }
}

CPU_KERNEL(pointwise) {
    array_walk walk = saet_pointwise_walk(call, false);
    if (is_float(walk.operands[POINTWISE_A].dtype)) {
        run_chunks(call, &walk, false);
        return;
    }
    const pointwise_attrs *attrs = saet_attrs(call);
    PARALLEL_FOR(call->c, walk.count * 4)
    for (int64_t i = 0; i < walk.count; i++) integer_element(&walk, attrs->function, i);
}

CPU_KERNEL(slopes) {
    array_walk walk = saet_pointwise_walk(call, true);
    run_chunks(call, &walk, true);
}

#endif
