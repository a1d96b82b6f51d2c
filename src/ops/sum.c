/* Sums over an axis: sum, mean, row norms and the mean squared error. */
#include "ops/sum.h"
#include "ops/pointwise.h"

#ifndef CPU_VARIANT

static void sum_shape(saet_call *call) {
    const sum_attrs *attrs = saet_attrs(call);
    saet_array x = typed_input(call, 0, SAET_ANY_DTYPE, "x");
    saet_shape shape = SAET_SCALAR;
    if (attrs->axis != SAET_ALL_AXES) {
        int axis = saet_check_axis(call->c, attrs->axis, x.shape.rank);
        if (axis < 0) return;
        shape = saet_without_axis(x.shape, axis);
    }
    if (attrs->summand == SUM_SQUARED_DIFFERENCES) {
        saet_array other = matching_input(call, 1, "the second operand");
        REQUIRE(call, saet_same_shape(x.shape, other.shape), SHAPE, "the shapes must be equal");
    }
    saet_dtype dtype = attrs->summand == SUM_WEIGHTED ? saet_input(call, 1).dtype : x.dtype;
    saet_declare_output(call, shape, is_float(dtype) ? dtype : SAET_I64);
}

sum_job saet_sum_job(const saet_call *call) {
    const sum_attrs *attrs = saet_attrs(call);
    sum_job job = {saet_input(call, 0), saet_input(call, 1), saet_output(call, 0), 1, 0, 1,
                   attrs->summand,      attrs->scale,        attrs->root};
    saet_shape shape = job.x.shape;
    job.length = job.x.count;
    if (attrs->axis != SAET_ALL_AXES) {
        int axis = saet_check_axis(call->c, attrs->axis, shape.rank);
        job.outer = saet_shape_product(shape, 0, axis);
        job.length = shape.dims[axis];
        job.inner = saet_shape_product(shape, axis + 1, shape.rank);
    }
    if (attrs->mean) job.scale /= (double)job.length;
    return job;
}

/* Every element took part once, so each gets the gradient of its sum. */
static void sum_backward(saet_call *call) {
    saet_ctx *c = call->c;
    const sum_attrs *attrs = saet_attrs(call);
    saet_tensor g = saet_output_grad_tensor(call, 0);
    if (attrs->mean) g = saet_scale(c, g, saet_sum_job(call).scale);
    if (attrs->axis != SAET_ALL_AXES) g = saet_unsqueeze(c, g, attrs->axis);
    saet_add_grad(call, 0, saet_broadcast(c, g, saet_input(call, 0).shape));
}

/* The slope of a row's norm is the row over that norm, so a matrix needs only a scale for each row.
 */
static void row_norms_backward(saet_call *call) {
    saet_ctx *c = call->c;
    saet_tensor scales =
        saet_pointwise(c, POINTWISE_DIV_OR_ZERO, as_real(c, saet_output_grad_tensor(call, 0)),
                       as_real(c, saet_output_tensor(call, 0)), 0);
    if (saet_input(call, 0).shape.rank == 2)
        saet_add_grad_scaled_self(call, 0, scales);
    else
        saet_add_grad(call, 0,
                      narrowed(call, saet_mul(c, as_real(c, saet_input_tensor(call, 0)),
                                              saet_unsqueeze(c, scales, -1))));
}

static void mse_backward(saet_call *call) {
    pointwise_attrs attrs = {.function = POINTWISE_SCALED_SQUARED_DIFFERENCE,
                             .p = saet_sum_job(call).scale,
                             .wanted = {saet_needs_grad(call, 0), saet_needs_grad(call, 1)}};
    saet_tensor slopes[2];
    saet_pointwise_slopes(call->c, &attrs, saet_input_tensor(call, 0), saet_input_tensor(call, 1),
                          saet_output_grad_tensor(call, 0), slopes);
    for (int i = 0; i < 2; i++) saet_add_grad(call, i, slopes[i]);
}

DECLARE_KERNEL(sum);
BUILTIN_OP(sum, TAKES(sum_attrs), .shape = sum_shape, .backward = sum_backward,
           FORWARD(SAET_ANY_DTYPE, sum));
BUILTIN_OP(mean, TAKES(sum_attrs), .shape = sum_shape, .backward = sum_backward,
           FORWARD(SAET_FLOATS, sum));
BUILTIN_OP(row_norms, TAKES(sum_attrs), .shape = sum_shape, .backward = row_norms_backward,
           FORWARD(SAET_FLOATS, sum));
BUILTIN_OP(mse, TAKES(sum_attrs), .shape = sum_shape, .backward = mse_backward,
           FORWARD(SAET_FLOATS, sum));
HELPER_OP(weighted_row_sum, .shape = sum_shape, FORWARD(SAET_FLOATS, sum));

saet_tensor saet_sum(saet_ctx *c, saet_tensor x, int axis) {
    return APPLY(c, sum, (&(sum_attrs){.axis = axis, .scale = 1}), x);
}

saet_tensor saet_mean(saet_ctx *c, saet_tensor x, int axis) {
    return APPLY(c, mean, (&(sum_attrs){.axis = axis, .scale = 1, .mean = true}), x);
}

saet_tensor saet_row_norms(saet_ctx *c, saet_tensor x) {
    return APPLY(c, row_norms,
                 (&(sum_attrs){.axis = -1, .summand = SUM_SQUARES, .scale = 1, .root = true}), x);
}

saet_tensor saet_mse(saet_ctx *c, saet_tensor a, saet_tensor b) {
    return APPLY(
        c, mse,
        (&(sum_attrs){
            .axis = SAET_ALL_AXES, .summand = SUM_SQUARED_DIFFERENCES, .scale = 1, .mean = true}),
        a, b);
}

saet_tensor saet_weighted_row_sum(saet_ctx *c, saet_tensor weights, saet_tensor matrix,
                                  double scale) {
    return APPLY(c, weighted_row_sum,
                 (&(sum_attrs){.axis = 0, .summand = SUM_WEIGHTED, .scale = scale}), matrix,
                 weights);
}

void saet_scaled_sum_into(saet_ctx *c, saet_tensor x, double scale, saet_tensor out) {
    bool same_dtype = saet_dtype_of(c, x) == saet_dtype_of(c, out);
    if (same_dtype) saet_output_into(c, &out, 1);
    saet_tensor sum = APPLY(c, sum, (&(sum_attrs){.axis = SAET_ALL_AXES, .scale = scale}), x);
    if (!same_dtype) saet_assign(c, out, sum);
}

saet_tensor saet_sum_to_shape(saet_ctx *c, saet_tensor t, saet_shape shape) {
    saet_shape wide = saet_shape_of(c, t);
    if (saet_same_shape(wide, shape)) return t;
    saet_dtype dtype = saet_dtype_of(c, t);
    t = as_real(c, t);
    for (int axis = 0, summed = 0; axis < wide.rank; axis++) {
        int own = axis - (wide.rank - shape.rank);
        if (wide.dims[axis] != (own < 0 ? 1 : shape.dims[own])) t = saet_sum(c, t, axis - summed++);
    }
    return saet_reshape(c, saet_cast(c, t, dtype), shape);
}

#else

/* A long axis is cut into parts that depend on the shape alone, so that any number of threads
   gives the same bits. Parts add up in doubles. */
enum { MOST_PARTS = 64, ROWS_BEFORE_WIDENING = 64 };

static void add_summands(real *restrict sums, const sum_job *job, int64_t offset, int64_t position,
                         int64_t n) {
    strip from = strip_of(&job->x, offset);
    if (job->summand == SUM_VALUES || job->summand == SUM_WEIGHTED) {
        add_scaled(
            sums,
            job->summand == SUM_VALUES ? 1 : load_real(job->other.data, job->other.dtype, position),
            from, n);
        return;
    }
    real buffers[2][CHUNK];
    const real *x = load_reals(buffers[0], from, n);
    if (job->summand == SUM_SQUARES) {
        for (int64_t i = 0; i < n; i++) sums[i] += summand_of(SUM_SQUARES, x[i], 0);
    } else {
        const real *other = load_reals(buffers[1], strip_of(&job->other, offset), n);
        for (int64_t i = 0; i < n; i++)
            sums[i] += summand_of(SUM_SQUARED_DIFFERENCES, x[i], other[i]);
    }
}

/* Sums `rows` stretches of n elements, `stride` apart, into totals[0..n). */
static void sum_stretches(double *totals, const sum_job *job, int64_t offset, int64_t position,
                          int64_t rows, int64_t stride, int64_t n) {
    for (int64_t i = 0; i < n; i++) totals[i] = 0;
    for (int64_t first = 0; first < rows; first += ROWS_BEFORE_WIDENING) {
        real sums[CHUNK];
        fill_reals(sums, 0, n);
        for (int64_t row = first; row < min_i64(first + ROWS_BEFORE_WIDENING, rows); row++)
            add_summands(sums, job, offset + row * stride, position + row, n);
        for (int64_t i = 0; i < n; i++) totals[i] += sums[i];
    }
}

/* Adjacent elements are summed as rows of LANES, and then across. */
static double sum_adjacent(const sum_job *job, int64_t offset, int64_t length) {
    enum { LANES = 64 };
    double lanes[LANES], total = 0;
    int64_t rows = length / LANES, rest = length % LANES;
    if (rows > 0) sum_stretches(lanes, job, offset, 0, rows, LANES, LANES);
    for (int i = 0; rows > 0 && i < LANES; i++) total += lanes[i];
    sum_stretches(lanes, job, offset + rows * LANES, 0, 1, 0, rest);
    for (int i = 0; i < rest; i++) total += lanes[i];
    return total;
}

static void sum_integers(saet_ctx *c, const sum_job *job) {
    PARALLEL_FOR(c, job->x.count)
    for (int64_t i = 0; i < job->out.count; i++) {
        int64_t start = i / job->inner * job->length * job->inner + i % job->inner;
        uint64_t total = 0;
        for (int64_t j = 0; j < job->length; j++)
            total += (uint64_t)load_integer(job->x.data, job->x.dtype, start + j * job->inner);
        ((int64_t *)job->out.data)[i] = (int64_t)total;
    }
}

CPU_KERNEL(sum) {
    sum_job job = saet_sum_job(call);
    if (!is_float(job.x.dtype)) {
        sum_integers(call->c, &job);
        return;
    }
    int64_t chunks = chunk_count(job.outer, job.inner), outputs = job.out.count;
    if (outputs == 0) return;
    int64_t parts =
        max_i64(1, min_i64(MOST_PARTS / chunks, job.length / 64 * min_i64(job.inner, 64) / 64));
    int64_t part_length = divide_up(job.length, parts);
    double *totals = saet_scratch(call, (size_t)(parts * outputs), sizeof *totals);
    if (!totals) return;

    PARALLEL_FOR(call->c, job.x.count)
    for (int64_t task = 0; task < parts * chunks; task++) {
        chunk at = chunk_at(task % chunks, job.inner);
        int64_t part = task / chunks, first = min_i64(part * part_length, job.length);
        int64_t length = min_i64(part_length, job.length - first),
                offset = (at.row * job.length + first) * job.inner + at.column;
        double *to = totals + part * outputs + at.row * job.inner + at.column;
        if (job.inner == 1 && job.summand != SUM_WEIGHTED)
            *to = sum_adjacent(&job, offset, length);
        else
            sum_stretches(to, &job, offset, first, length, job.inner, at.count);
    }
    PARALLEL_FOR(call->c, parts * outputs)
    for (int64_t i = 0; i < outputs; i++) {
        double total = 0;
        for (int64_t part = 0; part < parts; part++) total += totals[part * outputs + i];
        store_f64(job.out.data, job.out.dtype, i, job.root ? sqrt(total) : total * job.scale);
    }
}

#endif
