/* Codes times a weight, alone or together with the squared error of the result. */
#include "ops/sparse_linear.h"
#include "ops/pointwise.h"
#include "ops/product.h"
#include "ops/sum.h"

#ifndef CPU_VARIANT

enum { WEIGHT = CODES_PARTS, BIAS, TARGET };
enum { FIT_MSE, FIT_RESIDUAL, FIT_DOTS, FIT_ROUNDED_RESIDUAL };

typedef struct {
    int64_t rows, latents, start, stop;
} decode_attrs;

CPU_DECLARE(decode, saet_call *call, const decode_job *job);

static bool is_dense(const saet_call *call) {
    return !has_input(call, CODES_IDS);
}

/* Runs the kernel with the call's codes and weight, and the outputs that `job` names. */
static void decode(saet_call *call, decode_job job) {
    const decode_attrs *attrs = saet_attrs(call);
    const tensor *weight = saet_product_operand(call->c, call->inputs[WEIGHT].used);
    if (failed(call->c) || attrs->rows == 0) return;
    job.codes = saet_entries_of(call, attrs->rows, attrs->latents);
    job.start = attrs->start;
    job.stop = attrs->stop;
    job.width = last_dim(&weight->array);
    job.dtype = saet_input(call, CODES_VALUES).dtype;
    job.weight = weight->array.data;
    job.weight_dtype = weight->array.dtype;
    job.bias = saet_input(call, BIAS).data;
    job.sorts_ahead = !call->in_backward && saet_will_need_grad(call, WEIGHT) &&
                      !saet_ids_are_sorted(call->c, call->inputs[CODES_IDS].used, attrs->latents);
#ifdef SAETAPE_CUDA
    if (call->device->tag != SAET_CPU) {
        saet_decode_cuda(call, &job);
        return;
    }
#endif
    CPU_PICK(call->c, decode, job.dtype)(call, &job);
    saet_collect_fault(call->c, SAET_CPU);
}

/* Returns the shape of the reconstruction. */
static saet_shape check_inputs(saet_call *call) {
    const decode_attrs *attrs = saet_attrs(call);
    saet_array weight = matching_input(call, WEIGHT, "the weight");
    if (weight.shape.rank != 2 || weight.shape.dims[0] != attrs->latents)
        saet_fail(call->c, SAET_ERROR_SHAPE,
                  "the weight must be [%" PRId64 ", d], with a row for each latent",
                  attrs->latents);
    if (attrs->start < 0 || attrs->start > attrs->stop || attrs->stop > attrs->latents)
        saet_fail(call->c, SAET_ERROR_ARGUMENT,
                  "[%" PRId64 ", %" PRId64 ") is not a range of the latents", attrs->start,
                  attrs->stop);
    check_optional_vector(call, BIAS, weight.shape.dims[1], "the bias");
    return SAET_SHAPE(attrs->rows, weight.shape.dims[1]);
}

static saet_tensor counted_part(saet_call *call, int input, int axis) {
    const decode_attrs *attrs = saet_attrs(call);
    return saet_slice(call->c, saet_input_tensor(call, input), axis, attrs->start, attrs->stop);
}

static saet_tensor decode_dense(saet_call *call) {
    return saet_linear(call->c, counted_part(call, CODES_VALUES, 1),
                       saet_transpose(call->c, counted_part(call, WEIGHT, 0), 0, 1),
                       saet_input_tensor(call, BIAS));
}

static void dense_backward(saet_call *call, saet_tensor g) {
    saet_ctx *c = call->c;
    const decode_attrs *attrs = saet_attrs(call);
    if (saet_needs_grad(call, CODES_VALUES)) {
        saet_tensor part = saet_linear(c, g, counted_part(call, WEIGHT, 0), SAET_NONE);
        saet_add_grad(
            call, CODES_VALUES,
            saet_pad_to_shape(c, part, saet_input(call, CODES_VALUES).shape, 1, attrs->start));
    }
    if (saet_needs_grad(call, WEIGHT)) {
        saet_tensor part =
            saet_matmul(c, saet_transpose(c, counted_part(call, CODES_VALUES, 1), 0, 1), g);
        saet_add_grad(call, WEIGHT,
                      saet_pad_to_shape(c, part, saet_input(call, WEIGHT).shape, 0, attrs->start));
    }
}

/* Each entry adds its coefficient times its row of `source` to its latent's row of the weight. */
static void add_weight_term(saet_call *call, saet_tensor coefs, saet_tensor source) {
    const decode_attrs *attrs = saet_attrs(call);
    if (attrs->start == attrs->stop) return;
    saet_add_grad_rows(call, WEIGHT,
                       SAET_ROW_TERM(.ids = saet_input_tensor(call, CODES_IDS),
                                     .rows = saet_input_tensor(call, CODES_ROWS), .coefs = coefs,
                                     .source = source, .start = attrs->start, .stop = attrs->stop));
}

static void sparse_linear_shape(saet_call *call) {
    saet_shape shape = check_inputs(call);
    if (is_dense(call))
        saet_declare_result(call, decode_dense(call));
    else
        saet_declare_output(call, shape, saet_input(call, CODES_VALUES).dtype);
}

static void sparse_linear_forward(saet_call *call) {
    decode(call, (decode_job){.values = saet_input(call, CODES_VALUES).data,
                              .decoded = saet_output(call, 0).data});
}

static void sparse_linear_backward(saet_call *call) {
    saet_ctx *c = call->c;
    saet_tensor g = saet_output_grad_tensor(call, 0);
    if (saet_needs_grad(call, BIAS)) saet_add_grad(call, BIAS, saet_sum(c, g, 0));
    if (is_dense(call)) {
        dense_backward(call, g);
        return;
    }
    if (saet_needs_grad(call, CODES_VALUES)) {
        saet_array values = saet_input(call, CODES_VALUES);
        const tensor *dots = saet_tensor_new(c, values.shape, values.dtype, values.device);
        if (dots)
            decode(call, (decode_job){.target = saet_output_grad(call, 0).data,
                                      .dots = dots->array.data});
        saet_add_grad(call, CODES_VALUES, handle_of(dots));
    }
    if (saet_needs_grad(call, WEIGHT))
        add_weight_term(call, saet_input_tensor(call, CODES_VALUES),
                        handle_of(saet_product_operand(c, saet_lookup(c, g))));
}

BUILTIN_OP(sparse_linear, TAKES(decode_attrs), .shape = sparse_linear_shape,
           .backward = sparse_linear_backward, SHARED_FORWARD(SAET_FLOATS, sparse_linear_forward));

saet_tensor saet_sparse_linear_range(saet_ctx *c, saet_codes codes, saet_tensor weight,
                                     saet_tensor bias, int64_t start, int64_t stop) {
    codes_parts open = saet_open_codes(c, codes);
    return APPLY(c, sparse_linear, (&(decode_attrs){open.rows, open.latents, start, stop}),
                 CODES_INPUTS(&open), weight, bias);
}

saet_tensor saet_sparse_linear(saet_ctx *c, saet_codes codes, saet_tensor weight,
                               saet_tensor bias) {
    return saet_sparse_linear_range(c, codes, weight, bias, 0, saet_codes_shape(c, codes).dims[1]);
}

/* The forward finds the inner products that the values' gradient will need, while the weight's
   rows are still in cache. */
static void fit_shape(saet_call *call) {
    saet_shape shape = check_inputs(call);
    saet_array target = matching_input(call, TARGET, "the target");
    REQUIRE(call, saet_same_shape(shape, target.shape), SHAPE, "the target must have shape %s",
            saet_shape_text(shape).text);
    saet_dtype rounded = saet_product_dtype(call->c, target.dtype);
    bool saves_dots = !is_dense(call) && saet_will_need_grad(call, CODES_VALUES);
    bool saves_rounded =
        !is_dense(call) && saet_will_need_grad(call, WEIGHT) && rounded != target.dtype;
    saet_declare_output(call, SAET_SCALAR, target.dtype);
    saet_declare_saved(call, shape, target.dtype);
    saet_declare_saved(call, saves_dots ? saet_input(call, CODES_VALUES).shape : SAET_SHAPE(0),
                       target.dtype);
    saet_declare_saved(call, saves_rounded ? shape : SAET_SHAPE(0), rounded);
}

static void *output_if_wanted(const saet_call *call, int index) {
    return saet_output(call, index).count > 0 ? saet_output(call, index).data : NULL;
}

static void fit_forward(saet_call *call) {
    saet_ctx *c = call->c;
    saet_array target = saet_input(call, TARGET);
    saet_tensor mse = saet_output_tensor(call, FIT_MSE);
    if (is_dense(call)) {
        saet_tensor decoded = decode_dense(call);
        saet_pointwise_into(c, POINTWISE_SUB, saet_input_tensor(call, TARGET), decoded,
                            saet_output_tensor(call, FIT_RESIDUAL));
        saet_assign(c, mse, saet_mse(c, decoded, saet_input_tensor(call, TARGET)));
        return;
    }
    const tensor *errors = saet_tensor_new(c, SAET_SHAPE(target.shape.dims[0]),
                                           real_dtype(target.dtype), target.device);
    if (!errors) return;
    decode(call, (decode_job){.values = saet_input(call, CODES_VALUES).data,
                              .target = target.data,
                              .residual = saet_output(call, FIT_RESIDUAL).data,
                              .rounded_residual = output_if_wanted(call, FIT_ROUNDED_RESIDUAL),
                              .dots = output_if_wanted(call, FIT_DOTS),
                              .errors = errors->array.data});
    saet_scaled_sum_into(c, errors->handle, 1 / (double)target.count, mse);
}

/* The gradient of the reconstruction is the residual times one number, which goes into whatever
   is smallest in each product. */
static void fit_backward(saet_call *call) {
    saet_ctx *c = call->c;
    saet_tensor g = saet_output_grad_tensor(call, FIT_MSE),
                residual = saet_output_tensor(call, FIT_RESIDUAL);
    double factor = -2 / (double)max_i64(saet_count(c, residual), 1);
    if (saet_needs_grad(call, TARGET))
        saet_add_grad(call, TARGET, saet_pointwise(c, POINTWISE_SCALED_MUL, residual, g, -factor));
    if (saet_needs_grad(call, BIAS))
        saet_add_grad(call, BIAS,
                      saet_pointwise(c, POINTWISE_SCALED_MUL, saet_sum(c, residual, 0), g, factor));
    if (is_dense(call)) {
        dense_backward(call, saet_pointwise(c, POINTWISE_SCALED_MUL, residual, g, factor));
        return;
    }
    if (saet_needs_grad(call, CODES_VALUES))
        saet_add_grad(
            call, CODES_VALUES,
            saet_pointwise(c, POINTWISE_SCALED_MUL, saet_output_tensor(call, FIT_DOTS), g, factor));
    if (saet_needs_grad(call, WEIGHT))
        add_weight_term(call,
                        saet_pointwise(c, POINTWISE_SCALED_MUL,
                                       saet_input_tensor(call, CODES_VALUES), g, factor),
                        output_if_wanted(call, FIT_ROUNDED_RESIDUAL)
                            ? saet_output_tensor(call, FIT_ROUNDED_RESIDUAL)
                            : residual);
}

BUILTIN_OP(sparse_linear_mse, TAKES(decode_attrs), .shape = fit_shape, .backward = fit_backward,
           SHARED_FORWARD(SAET_FLOATS, fit_forward));

saet_fit saet_sparse_linear_mse(saet_ctx *c, saet_codes codes, saet_tensor weight, saet_tensor bias,
                                saet_tensor target) {
    codes_parts open = saet_open_codes(c, codes);
    decode_attrs attrs = {open.rows, open.latents, 0, open.latents};
    saet_tensor out[2];
    saet_apply_many(c, &sparse_linear_mse_op,
                    TENSOR_LIST(CODES_INPUTS(&open), weight, bias, target), &attrs, sizeof attrs,
                    out, 2);
    return (saet_fit){out[FIT_MSE], out[FIT_RESIDUAL]};
}

#else

static void decode_chunk(const decode_job *job, real *sum, int64_t first, int64_t last, chunk at) {
    row_adder adder;
    start_adding(&adder, sum, at.count, job->weight, job->weight_dtype);
    fill_reals(sum, 0, at.count);
    for (int64_t i = first; i < last; i++) {
        int64_t id = counted_latent(job, i);
        if (id >= 0)
            add_row(&adder, load_real(job->values, job->dtype, i), id * job->width + at.column);
    }
    finish_adding(&adder);
    if (job->bias) add_scaled(sum, 1, strip_at(job->bias, job->dtype, at.column), at.count);
}

/* `row` is room for one row of reals. */
static void run_row(const decode_job *job, int64_t index, real *row) {
    int64_t first = row_start(&job->codes, index), last = row_start(&job->codes, index + 1);
    for (int64_t i = 0; i < chunk_count(1, job->width); i++) {
        chunk at = chunk_at(i, job->width);
        int64_t offset = index * job->width + at.column;
        real *sum = row + at.column, buffer[CHUNK];
        if (job->values)
            decode_chunk(job, sum, first, last, at);
        else
            fill_reals(sum, 0, at.count);
        store_reals(strip_at(job->decoded, job->dtype, offset), sum, at.count);
        if (!job->target) continue;
        const real *target =
            load_reals(buffer, strip_at(job->target, job->dtype, offset), at.count);
        for (int64_t j = 0; j < at.count; j++) sum[j] = target[j] - sum[j];
        store_reals(strip_at(job->residual, job->dtype, offset), sum, at.count);
        store_reals(strip_at(job->rounded_residual, job->weight_dtype, offset), sum, at.count);
    }
    if (job->errors) ((real *)job->errors)[index] = dot_reals(row, row, job->width);
    for (int64_t i = first; i < last && (job->dots || job->width == 0); i++) {
        int64_t id = counted_latent(job, i);
        if (job->dots)
            store_real(job->dots, job->dtype, i,
                       id < 0
                           ? 0
                           : dot_strips(strip_at(row, REAL, 0),
                                        strip_at(job->weight, job->weight_dtype, id * job->width),
                                        job->width));
    }
}

CPU_FUNCTION(decode, saet_call *call, const decode_job *job) {
    int64_t room = round_up(job->width, 32);
    real *rows = saet_scratch(call, (size_t)(call->c->threads * room), sizeof *rows);
    if (!rows) return;
    PARALLEL_FOR_UNEVEN(call->c, (job->codes.count + job->codes.rows) * job->width, 16)
    for (int64_t row = 0; row < job->codes.rows; row++)
        run_row(job, row, rows + omp_get_thread_num() * room);
}

#endif
