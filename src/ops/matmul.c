/* Dense products. Their forward only describes the operands to each device's library. */
#include "ops/product.h"

static bool lines_are_adjacent(int64_t lines, int64_t length, int64_t line_stride,
                               int64_t element_stride) {
    return (length <= 1 || element_stride == 1) && (lines <= 1 || line_stride >= length);
}

/* Describes `a` broadcast to the `batch` axes. False if the libraries cannot read it as it lies. */
static bool describe(const saet_array *a, saet_shape batch, matrix *out) {
    int rank = a->shape.rank;
    int64_t rows = a->shape.dims[rank - 2], columns = a->shape.dims[rank - 1],
            row_stride = a->strides[rank - 2], column_stride = a->strides[rank - 1];
    saet_array leading = *a;
    leading.shape.rank -= 2;
    array_walk batches = saet_array_walk(batch, &leading, 1);
    *out = (matrix){a->data, a->dtype, false, rows > 1 ? row_stride : columns,
                    batches.operands[0].strides[0]};
    if (batches.rank > 1) return false;
    if (lines_are_adjacent(rows, columns, row_stride, column_stride)) return true;
    out->transposed = true;
    out->stride = columns > 1 ? column_stride : rows;
    return lines_are_adjacent(columns, rows, column_stride, row_stride);
}

static matrix operand_matrix(saet_ctx *c, saet_tensor handle, saet_shape batch) {
    tensor *t = saet_product_operand(c, saet_lookup(c, handle));
    matrix described = {0};
    if (!t || describe(&t->array, batch, &described)) return described;
    saet_shape whole = batch;
    whole.dims[whole.rank++] = t->array.shape.dims[t->array.shape.rank - 2];
    whole.dims[whole.rank++] = last_dim(&t->array);
    t = saet_lookup(c, saet_clone(c, saet_broadcast(c, t->handle, whole)));
    if (t) describe(&t->array, batch, &described);
    return described;
}

static saet_shape batch_axes(saet_shape shape) {
    shape.rank -= 2;
    return shape;
}

/* Fills output 0 with a * b + bias. */
static void multiply_into_output(saet_call *call, saet_tensor a, saet_tensor b, saet_tensor bias) {
    saet_ctx *c = call->c;
    saet_array out = saet_output(call, 0);
    saet_shape batch = SAET_SCALAR;
    if (saet_shape_of(c, b).rank == 2)
        a = saet_as_rows(c, a); /* one tall product beats a batch */
    else
        batch = batch_axes(out.shape);
    const tensor *bias_values = saet_row_major(c, saet_lookup_optional(c, bias));
    product p = {.a = operand_matrix(c, a, batch),
                 .b = operand_matrix(c, b, batch),
                 .bias = bias_values ? bias_values->array.data : NULL,
                 .m = saet_dim(c, a, -2),
                 .n = last_dim(&out),
                 .k = saet_dim(c, a, -1),
                 .batch = saet_shape_product(batch, 0, batch.rank)};
    p.out = (matrix){out.data, out.dtype, false, p.n, p.m * p.n};
    saet_multiply(call, &p);
}

static void declare_product(saet_call *call, saet_dtype dtype) {
    saet_array a = saet_input(call, 0), b = saet_input(call, 1);
    REQUIRE(call, a.shape.rank >= 2 && b.shape.rank >= 2, SHAPE, "both need at least two axes");
    REQUIRE(call, last_dim(&a) == b.shape.dims[b.shape.rank - 2], SHAPE, "the inner sizes differ");
    saet_shape shape = batch_axes(a.shape);
    REQUIRE(call, saet_broadcast_shapes(&shape, batch_axes(b.shape)), SHAPE,
            "the leading axes do not broadcast");
    shape.dims[shape.rank++] = a.shape.dims[a.shape.rank - 2];
    shape.dims[shape.rank++] = last_dim(&b);
    saet_declare_output(call, shape, dtype);
}

static void matmul_shape(saet_call *call) {
    typed_input(call, 0, SAET_FLOATS, "a");
    declare_product(call, matching_input(call, 1, "b").dtype);
}

static void matmul_as_shape(saet_call *call) {
    declare_product(call, *(const saet_dtype *)saet_attrs(call));
}

static void matmul_forward(saet_call *call) {
    multiply_into_output(call, saet_input_tensor(call, 0), saet_input_tensor(call, 1), SAET_NONE);
}

static saet_tensor transposed(saet_ctx *c, saet_tensor t) {
    return saet_transpose(c, t, -2, -1);
}

static void matmul_backward(saet_call *call) {
    saet_ctx *c = call->c;
    saet_tensor a = saet_input_tensor(call, 0), b = saet_input_tensor(call, 1),
                g = saet_output_grad_tensor(call, 0);
    if (saet_needs_grad(call, 0))
        saet_add_grad(
            call, 0,
            saet_sum_to_shape(c, saet_matmul(c, g, transposed(c, b)), saet_shape_of(c, a)));
    if (!saet_needs_grad(call, 1)) return;
    if (saet_shape_of(c, b).rank == 2) {
        a = saet_as_rows(c, a);
        g = saet_as_rows(c, g);
    }
    saet_add_grad(call, 1,
                  saet_sum_to_shape(c, saet_matmul(c, transposed(c, a), g), saet_shape_of(c, b)));
}

BUILTIN_OP(matmul, .flags = SAET_OP_STRIDED, .shape = matmul_shape, .backward = matmul_backward,
           SHARED_FORWARD(SAET_FLOATS, matmul_forward));
HELPER_OP(matmul_as, .flags = SAET_OP_STRIDED, .shape = matmul_as_shape,
          SHARED_FORWARD(SAET_FLOATS, matmul_forward));

saet_tensor saet_matmul(saet_ctx *c, saet_tensor a, saet_tensor b) {
    return APPLY_PLAIN(c, matmul, a, b);
}

saet_tensor saet_matmul_as(saet_ctx *c, saet_tensor a, saet_tensor b, saet_dtype dtype) {
    /* The precision may have changed since an operand was saved. */
    if (!failed(c) &&
        saet_product_dtype(c, saet_dtype_of(c, a)) != saet_product_dtype(c, saet_dtype_of(c, b))) {
        a = saet_cast(c, a, dtype);
        b = saet_cast(c, b, dtype);
    }
    return APPLY(c, matmul_as, &dtype, a, b);
}

static void linear_shape(saet_call *call) {
    saet_array x = typed_input(call, 0, SAET_FLOATS, "x"),
               weight = matching_input(call, 1, "the weight");
    REQUIRE(call, x.shape.rank >= 1 && weight.shape.rank == 2 && last_dim(&x) == last_dim(&weight),
            SHAPE, "it needs x [..., in] and a weight [out, in]");
    check_optional_vector(call, 2, weight.shape.dims[0], "the bias");
    saet_declare_output(call, with_last_dim(x.shape, weight.shape.dims[0]), x.dtype);
}

static void linear_forward(saet_call *call) {
    multiply_into_output(call, saet_input_tensor(call, 0),
                         transposed(call->c, saet_input_tensor(call, 1)),
                         saet_input_tensor(call, 2));
}

static void linear_backward(saet_call *call) {
    saet_ctx *c = call->c;
    saet_tensor x = saet_input_tensor(call, 0),
                g = saet_as_rows(c, saet_output_grad_tensor(call, 0));
    if (saet_needs_grad(call, 0))
        saet_add_grad(
            call, 0,
            saet_reshape(c, saet_matmul(c, g, saet_input_tensor(call, 1)), saet_shape_of(c, x)));
    if (saet_needs_grad(call, 1))
        saet_add_grad(call, 1, saet_matmul(c, transposed(c, g), saet_as_rows(c, x)));
    if (saet_needs_grad(call, 2)) saet_add_grad(call, 2, saet_sum(c, g, 0));
}

BUILTIN_OP(linear, .flags = SAET_OP_STRIDED, .shape = linear_shape, .backward = linear_backward,
           SHARED_FORWARD(SAET_FLOATS, linear_forward));

saet_tensor saet_linear(saet_ctx *c, saet_tensor x, saet_tensor weight, saet_tensor bias) {
    return APPLY_PLAIN(c, linear, x, weight, bias);
}
