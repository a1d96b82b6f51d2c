/* Products on any device. What its library cannot take is broken into products that it can. */
#include "ops/product.h"
#include "tensor/derived.h"

saet_dtype saet_product_dtype(saet_ctx *c, saet_tensor t) {
    saet_dtype dtype = saet_dtype_of(c, t);
    bool rounds = c->precision == SAET_PRECISION_8BIT
                      ? saet_bf16_pays(c, c->devices[saet_device_of(c, t)])
                      : c->precision == SAET_PRECISION_BF16;
    return dtype == SAET_F32 && rounds ? SAET_BF16 : dtype;
}

saet_tensor saet_product_operand(saet_ctx *c, saet_tensor t) {
    if (saet_product_dtype(c, t) == saet_dtype_of(c, t)) return t;
    return handle_of(saet_bf16_copy(c, saet_lookup(c, t)));
}

saet_array saet_matrix_array(const matrix *of, int64_t batch, int64_t rows, int64_t columns,
                             saet_device device) {
    saet_array a = saet_array_over(of->data, SAET_SHAPE(batch, rows, columns), of->dtype, device);
    a.strides[0] = of->batch_stride;
    a.strides[1] = of->transposed ? 1 : of->stride;
    a.strides[2] = of->transposed ? of->stride : 1;
    return a;
}

void saet_start_from_bias(saet_call *call, const product *p) {
    device *d = call->device;
    saet_array out = saet_matrix_array(&p->out, p->batch, p->m, p->n, d->tag);
    saet_array bias = saet_matrix_array(&(matrix){.data = (void *)p->bias, .dtype = out.dtype},
                                        p->batch, p->m, p->n, d->tag);
    if (p->bias)
        d->interface->copy(call->c, d, &out, &bias, false);
    else
        d->interface->fill(call->c, d, &out, 0);
}

void saet_copy_matrix(saet_call *call, const matrix *to, const matrix *from, int64_t rows,
                      int64_t columns) {
    /* Both are row-major, or both column-major, so copy whole rows or columns. */
    int64_t lines = from->transposed ? columns : rows, length = from->transposed ? rows : columns;
    saet_device tag = call->device->tag;
    saet_array dst = saet_matrix_array(&(matrix){to->data, to->dtype, false, to->stride, 0}, 1,
                                       lines, length, tag);
    saet_array src = saet_matrix_array(&(matrix){from->data, from->dtype, false, from->stride, 0},
                                       1, lines, length, tag);
    if (!failed(call->c)) call->device->interface->copy(call->c, call->device, &dst, &src, false);
}

static matrix f32_matrix_like(saet_call *call, const matrix *like, int64_t rows, int64_t columns) {
    return (matrix){saet_scratch(call, (size_t)(rows * columns), sizeof(float)), SAET_F32,
                    like->transposed, like->transposed ? rows : columns, 0};
}

static matrix widened(saet_call *call, const matrix *from, int64_t rows, int64_t columns) {
    matrix wide = f32_matrix_like(call, from, rows, columns);
    saet_copy_matrix(call, &wide, from, rows, columns);
    return wide;
}

static void multiply_in_simpler_steps(saet_call *call, const product *p) {
    product simpler = *p;
    if (p->batch > 1) {
        simpler.batch = 1;
        for (int64_t i = 0; i < p->batch; i++) {
            simpler.a.data = element_at(p->a.data, p->a.dtype, i * p->a.batch_stride);
            simpler.b.data = element_at(p->b.data, p->b.dtype, i * p->b.batch_stride);
            simpler.out.data = element_at(p->out.data, p->out.dtype, i * p->out.batch_stride);
            saet_multiply(call, &simpler);
        }
    } else if (p->out.dtype != real_dtype(p->out.dtype)) {
        simpler.out = f32_matrix_like(call, &p->out, p->m, p->n);
        if (p->bias)
            simpler.bias =
                widened(call, &(matrix){(void *)p->bias, p->out.dtype, false, p->n, 0}, 1, p->n)
                    .data;
        saet_multiply(call, &simpler);
        saet_copy_matrix(call, &p->out, &simpler.out, p->m, p->n);
    } else if (p->a.dtype != p->out.dtype) {
        simpler.a = widened(call, &p->a, p->m, p->k);
        simpler.b = widened(call, &p->b, p->k, p->n);
        saet_multiply(call, &simpler);
    } else {
        saet_fail(call->c, SAET_ERROR_UNSUPPORTED,
                  "the library on %s has no product of these sizes", call->device->name);
    }
}

void saet_multiply(saet_call *call, const product *p) {
    check_for_interrupt(call->c);
    if (failed(call->c) || p->batch == 0 || p->m == 0 || p->n == 0) return;
    saet_scope scope = saet_scope_begin(call->c);
    if (p->k == 0)
        saet_start_from_bias(call, p);
    else if (!KERNEL_FOR(call->device->tag, saet_multiply_cpu, saet_multiply_cuda)(call, p))
        multiply_in_simpler_steps(call, p);
    saet_scope_end(call->c, scope);
}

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
    tensor *t = saet_lookup(c, saet_product_operand(c, handle));
    matrix described = {0};
    if (!t || describe(&t->array, batch, &described)) return described;
    saet_shape whole = batch;
    whole.dims[whole.rank++] = t->array.shape.dims[t->array.shape.rank - 2];
    whole.dims[whole.rank++] = last_dim(&t->array);
    t = saet_lookup(c, saet_clone(c, saet_broadcast(c, t->handle, whole)));
    if (t) describe(&t->array, batch, &described);
    return described;
}

product saet_product_into_output(saet_call *call, saet_tensor a, saet_tensor b, saet_tensor bias) {
    saet_ctx *c = call->c;
    saet_array out = saet_output(call, 0);
    bool is_batched = saet_shape_of(c, b).rank > 2;
    if (!is_batched) a = saet_as_rows(c, a); /* one tall product is faster than a batch */
    saet_shape batch = out.shape;
    batch.rank = is_batched ? batch.rank - 2 : 0;
    const tensor *bias_values = saet_row_major(c, saet_lookup_optional(c, bias));
    product p = {.a = operand_matrix(c, a, batch),
                 .b = operand_matrix(c, b, batch),
                 .bias = bias_values ? bias_values->array.data : NULL,
                 .m = saet_dim(c, a, -2),
                 .n = last_dim(&out),
                 .k = saet_dim(c, a, -1),
                 .batch = saet_shape_product(batch, 0, batch.rank)};
    p.out = (matrix){out.data, out.dtype, false, p.n, p.m * p.n};
    return p;
}
