/* Codes times a weight, alone or together with the squared error of the result. */
#include "ops/sparse_linear.h"
#include "ops/pointwise.h"
#include "ops/product.h"
#include "ops/sum.h"

#include <math.h>

#ifndef CPU_VARIANT

enum { WEIGHT = CODES_PARTS, BIAS, TARGET };
enum { FIT_MSE, FIT_RESIDUAL, FIT_DOTS, FIT_PULLS, FIT_PULL_ROWS, FIT_FIRST_PULL };

typedef struct {
    int64_t rows, latents;
    latent_groups groups;
} decode_attrs;

typedef struct {
    int64_t start, stop;
} range;

static range counted_range(const saet_call *call) {
    const latent_groups *groups = &((const decode_attrs *)saet_attrs(call))->groups;
    return (range){groups->bounds[0], groups->bounds[groups->count]};
}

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
    job.groups = attrs->groups;
    job.width = last_dim(&weight->array);
    job.dtype = saet_input(call, CODES_VALUES).dtype;
    job.weight = weight->array.data;
    job.weight_dtype = weight->array.dtype;
    job.bias = saet_input(call, BIAS).data;
    if (!call->in_backward && saet_will_need_grad(call, WEIGHT))
        saet_sort_ids_ahead(call->c, call->inputs[CODES_IDS].used, attrs->latents,
                            site_of(call).where);
#ifdef SAETAPE_CUDA
    if (call->device->tag != SAET_CPU) {
        saet_decode_cuda(call, &job);
        return;
    }
#endif
    CPU_PICK(call->c, decode, job.dtype)(call, &job);
    saet_collect_fault(call->c, SAET_CPU);
}

/* `caller` starts the message. Inside an op it is empty, as the tape adds the op's name. */
static void check_groups(saet_ctx *c, const char *caller, const latent_groups *groups,
                         int64_t latents) {
    for (const int64_t *at = groups->bounds; at < groups->bounds + groups->count; at++)
        if (at[0] < 0 || at[0] > at[1] || at[1] > latents)
            saet_fail(c, SAET_ERROR_ARGUMENT,
                      "%s[%" PRId64 ", %" PRId64 ") is not a range of the latents", caller, at[0],
                      at[1]);
}

/* Returns the shape of the reconstruction. */
static saet_shape check_inputs(saet_call *call) {
    const decode_attrs *attrs = saet_attrs(call);
    saet_array weight = matching_input(call, WEIGHT, "the weight");
    if (weight.shape.rank != 2 || weight.shape.dims[0] != attrs->latents)
        saet_fail(call->c, SAET_ERROR_SHAPE,
                  "the weight must be [%" PRId64 ", d], with a row for each latent",
                  attrs->latents);
    check_groups(call->c, "", &attrs->groups, attrs->latents);
    check_optional_vector(call, BIAS, weight.shape.dims[1], "the bias");
    return SAET_SHAPE(attrs->rows, weight.shape.dims[1]);
}

static saet_tensor counted_part(saet_call *call, int input, int axis) {
    range counted = counted_range(call);
    return saet_slice(call->c, saet_input_tensor(call, input), axis, counted.start, counted.stop);
}

static saet_tensor decode_dense(saet_call *call) {
    return saet_linear(call->c, counted_part(call, CODES_VALUES, 1),
                       saet_transpose(call->c, counted_part(call, WEIGHT, 0), 0, 1),
                       saet_input_tensor(call, BIAS));
}

static void dense_backward(saet_call *call, saet_tensor g) {
    saet_ctx *c = call->c;
    int64_t start = counted_range(call).start;
    if (saet_needs_grad(call, CODES_VALUES)) {
        saet_tensor part = saet_linear(c, g, counted_part(call, WEIGHT, 0), SAET_NONE);
        saet_add_grad(call, CODES_VALUES,
                      saet_pad_to_shape(c, part, saet_input(call, CODES_VALUES).shape, 1, start));
    }
    if (saet_needs_grad(call, WEIGHT)) {
        saet_tensor part =
            saet_matmul(c, saet_transpose(c, counted_part(call, CODES_VALUES, 1), 0, 1), g);
        saet_add_grad(call, WEIGHT,
                      saet_pad_to_shape(c, part, saet_input(call, WEIGHT).shape, 0, start));
    }
}

/* Each entry adds its coefficient times its row of `source` to its latent's row of the weight. */
static void add_weight_term(saet_call *call, saet_tensor coefs, saet_tensor source,
                            saet_tensor rows) {
    range counted = counted_range(call);
    if (counted.start == counted.stop) return;
    saet_add_grad_rows(call, WEIGHT,
                       SAET_ROW_TERM(.ids = saet_input_tensor(call, CODES_IDS), .rows = rows,
                                     .coefs = coefs, .source = source, .start = counted.start,
                                     .stop = counted.stop));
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
                        handle_of(saet_product_operand(c, saet_lookup(c, g))),
                        saet_input_tensor(call, CODES_ROWS));
}

BUILTIN_OP(sparse_linear, TAKES(decode_attrs), .shape = sparse_linear_shape,
           .backward = sparse_linear_backward, SHARED_FORWARD(SAET_FLOATS, sparse_linear_forward));

saet_tensor saet_sparse_linear_range(saet_ctx *c, saet_codes codes, saet_tensor weight,
                                     saet_tensor bias, int64_t start, int64_t stop) {
    codes_parts open = saet_open_codes(c, codes);
    return APPLY(c, sparse_linear, (&(decode_attrs){open.rows, open.latents, {1, {start, stop}}}),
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
    /* A single group's pull is the residual, which then serves wherever its dtype will do. */
    int64_t groups = ((const decode_attrs *)saet_attrs(call))->groups.count;
    saet_dtype rounded = saet_product_dtype(call->c, target.dtype);
    saet_shape none = SAET_SHAPE(0), each_entry = saet_input(call, CODES_VALUES).shape,
               pulls = SAET_SHAPE(groups * shape.dims[0], shape.dims[1]);
    bool saves_dots = !is_dense(call) && saet_will_need_grad(call, CODES_VALUES);
    bool saves_pulls = !is_dense(call) && saet_will_need_grad(call, WEIGHT) &&
                       (groups > 1 || rounded != target.dtype);
    bool saves_first =
        groups > 1 && (saet_will_need_grad(call, BIAS) || saet_will_need_grad(call, TARGET));
    saet_declare_output(call, SAET_SCALAR, target.dtype);
    saet_declare_saved(call, shape, target.dtype);
    saet_declare_saved(call, saves_dots ? each_entry : none, target.dtype);
    saet_declare_saved(call, saves_pulls ? pulls : none, rounded);
    saet_declare_saved(call, saves_pulls && groups > 1 ? each_entry : none, SAET_I64);
    saet_declare_saved(call, saves_first ? shape : none, target.dtype);
}

static saet_tensor saved_or(saet_call *call, int index, saet_tensor otherwise) {
    return saet_output(call, index).count > 0 ? saet_output_tensor(call, index) : otherwise;
}

/* How many squares the error is the mean of. */
static double squares_in(const saet_call *call) {
    return (double)saet_output(call, FIT_RESIDUAL).count *
           (double)((const decode_attrs *)saet_attrs(call))->groups.count;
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
                              .first_pull = output_if_wanted(call, FIT_FIRST_PULL),
                              .pulls = output_if_wanted(call, FIT_PULLS),
                              .pull_rows = output_if_wanted(call, FIT_PULL_ROWS),
                              .dots = output_if_wanted(call, FIT_DOTS),
                              .errors = errors->array.data});
    saet_scaled_sum_into(c, errors->handle, 1 / squares_in(call), mse);
}

/* The gradient of a group's reconstruction is its pull times one number, which goes into whatever
   is smallest in each product. */
static void fit_backward(saet_call *call) {
    saet_ctx *c = call->c;
    saet_tensor g = saet_output_grad_tensor(call, FIT_MSE),
                residual = saet_output_tensor(call, FIT_RESIDUAL);
    saet_tensor pull = saved_or(call, FIT_FIRST_PULL, residual);
    double factor = -2 / fmax(squares_in(call), 1);
    if (saet_needs_grad(call, TARGET))
        saet_add_grad(call, TARGET, saet_pointwise(c, POINTWISE_SCALED_MUL, pull, g, -factor));
    if (saet_needs_grad(call, BIAS))
        saet_add_grad(
            call, BIAS,
            narrowed(call, saet_pointwise(c, POINTWISE_SCALED_MUL, saet_sum(c, as_real(c, pull), 0),
                                          as_real(c, g), factor)));
    if (is_dense(call)) {
        dense_backward(call, saet_pointwise(c, POINTWISE_SCALED_MUL, pull, g, factor));
        return;
    }
    if (saet_needs_grad(call, CODES_VALUES))
        saet_add_grad(
            call, CODES_VALUES,
            saet_pointwise(c, POINTWISE_SCALED_MUL, saet_output_tensor(call, FIT_DOTS), g, factor));
    if (saet_needs_grad(call, WEIGHT))
        add_weight_term(call,
                        saet_pointwise(c, POINTWISE_SCALED_MUL,
                                       as_real(c, saet_input_tensor(call, CODES_VALUES)),
                                       as_real(c, g), factor),
                        saved_or(call, FIT_PULLS, residual),
                        saved_or(call, FIT_PULL_ROWS, saet_input_tensor(call, CODES_ROWS)));
}

BUILTIN_OP(sparse_linear_mse, TAKES(decode_attrs), .shape = fit_shape, .backward = fit_backward,
           SHARED_FORWARD(SAET_FLOATS, fit_forward));

static saet_fit fit(saet_ctx *c, const codes_parts *codes, saet_tensor weight, saet_tensor bias,
                    saet_tensor target, latent_groups groups) {
    decode_attrs attrs = {codes->rows, codes->latents, groups};
    saet_tensor out[2];
    saet_apply_many(c, &sparse_linear_mse_op,
                    TENSOR_LIST(CODES_INPUTS(codes), weight, bias, target), &attrs, sizeof attrs,
                    out, 2);
    return (saet_fit){out[FIT_MSE], out[FIT_RESIDUAL]};
}

saet_fit saet_sparse_linear_mse(saet_ctx *c, saet_codes codes, saet_tensor weight, saet_tensor bias,
                                saet_tensor target) {
    codes_parts open = saet_open_codes(c, codes);
    return fit(c, &open, weight, bias, target, (latent_groups){1, {0, open.latents}});
}

saet_fit saet_sparse_linear_nested_mse(saet_ctx *c, saet_codes codes, saet_tensor weight,
                                       saet_tensor bias, saet_tensor target,
                                       const int64_t *prefixes, int count) {
    codes_parts open = saet_open_codes(c, codes);
    if (!prefixes || count < 1 || count > SAET_MAX_PREFIXES) {
        saet_fail(c, SAET_ERROR_ARGUMENT,
                  "sparse_linear_nested_mse: it needs 1 to %d prefixes, not %d", SAET_MAX_PREFIXES,
                  prefixes ? count : 0);
        return (saet_fit){SAET_NONE, SAET_NONE};
    }
    latent_groups groups = {.count = count};
    memcpy(groups.bounds + 1, prefixes, (size_t)count * sizeof *prefixes);
    if (!saet_is_none(open.parts[CODES_IDS])) return fit(c, &open, weight, bias, target, groups);

    /* Dense codes go to the libraries' products, one for each prefix. */
    check_groups(c, "sparse_linear_nested_mse: ", &groups, open.latents);
    saet_fit all = {SAET_NONE, SAET_NONE};
    for (int i = 0; i < count; i++) {
        saet_fit one = fit(c, &open, weight, bias, target, (latent_groups){1, {0, prefixes[i]}});
        all = (saet_fit){i == 0 ? one.mse : saet_add(c, all.mse, one.mse), one.residual};
    }
    return (saet_fit){saet_scale(c, all.mse, 1.0 / count), all.residual};
}

#else

/* One row's work. */
typedef struct {
    const decode_job *job;
    int64_t index, first, last; /* the row, and its entries */
    real *of_group;             /* a line for each group: its residual, and then its pull */
    int64_t line_length;
} row_work;

static void add_group(const row_work *row, int group, real *sum, chunk at) {
    const decode_job *job = row->job;
    row_adder adder;
    start_adding(&adder, sum, at.count, job->weight, job->weight_dtype);
    for (int64_t i = row->first; i < row->last; i++) {
        int64_t id = entry_column(&job->codes, i);
        if (group_of(&job->groups, id) == group)
            add_row(&adder, load_real(job->values, job->dtype, i), id * job->width + at.column);
    }
    finish_adding(&adder);
}

static void find_residuals(const row_work *row, chunk at) {
    const decode_job *job = row->job;
    int64_t offset = row->index * job->width + at.column;
    real sum[CHUNK], buffer[CHUNK], *residual = NULL;
    const real *target =
        job->target ? load_reals(buffer, strip_at(job->target, job->dtype, offset), at.count)
                    : NULL;
    fill_reals(sum, 0, at.count);
    for (int group = 0; group < job->groups.count; group++) {
        if (job->values) add_group(row, group, sum, at);
        if (job->values && job->bias && group == 0)
            add_scaled(sum, 1, strip_at(job->bias, job->dtype, at.column), at.count);
        residual = row->of_group + group * row->line_length + at.column;
        for (int64_t j = 0; target && j < at.count; j++) residual[j] = target[j] - sum[j];
    }
    store_reals(strip_at(job->decoded, job->dtype, offset), sum, at.count);
    store_reals(strip_at(job->residual, job->dtype, offset), residual, at.count);
}

/* Turns the residuals into pulls, and returns the error. */
static real find_pulls(const row_work *row) {
    const decode_job *job = row->job;
    real error = 0;
    for (int64_t group = job->groups.count - 1; group >= 0; group--) {
        real *line = row->of_group + group * row->line_length;
        if (job->errors) error += dot_reals(line, line, job->width);
        if (group < job->groups.count - 1)
            for (int64_t j = 0; j < job->width; j++) line[j] += line[row->line_length + j];
        store_reals(strip_at(job->pulls, job->weight_dtype,
                             (group * job->codes.rows + row->index) * job->width),
                    line, job->width);
    }
    store_reals(strip_at(job->first_pull, job->dtype, row->index * job->width), row->of_group,
                job->width);
    return error;
}

static void run_row(const row_work *row) {
    const decode_job *job = row->job;
    for (int64_t i = 0; i < chunk_count(1, job->width); i++)
        find_residuals(row, chunk_at(i, job->width));
    real error = job->target ? find_pulls(row) : 0;
    if (job->errors) ((real *)job->errors)[row->index] = error;
    /* With no columns, this is where the ids are checked. */
    for (int64_t i = row->first; i < row->last && (job->dots || job->pull_rows || job->width == 0);
         i++) {
        int64_t id = entry_column(&job->codes, i), group = group_of(&job->groups, id);
        if (job->pull_rows) job->pull_rows[i] = max_i64(group, 0) * job->codes.rows + row->index;
        if (job->dots)
            store_real(job->dots, job->dtype, i,
                       group < 0
                           ? 0
                           : dot_strips(strip_at(row->of_group, REAL, group * row->line_length),
                                        strip_at(job->weight, job->weight_dtype, id * job->width),
                                        job->width));
    }
}

CPU_FUNCTION(decode, saet_call *call, const decode_job *job) {
    int64_t line_length = round_up(job->width, 32), room = job->groups.count * line_length;
    real *rows = saet_scratch(call, (size_t)(call->c->threads * room), sizeof *rows);
    if (!rows) return;
    PARALLEL_FOR_UNEVEN(call->c, (job->codes.count + job->codes.rows) * job->width, 16)
    for (int64_t row = 0; row < job->codes.rows; row++)
        run_row(&(row_work){job, row, row_start(&job->codes, row), row_start(&job->codes, row + 1),
                            rows + omp_get_thread_num() * room, line_length});
}

#endif
