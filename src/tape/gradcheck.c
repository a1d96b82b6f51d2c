/* Gradcheck reduces a function's outputs to one number with random cotangents, and compares the
   tape's gradient of that number with central differences, one input element at a time. */
#include "saetape/gradcheck.h"
#include "saetape/random.h"
#include "tape/tape.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>

/* A clear slope is so many times its noise that an error of 1% shows. */
enum { MAX_INPUTS = 64, CLEAR_ABOVE_NOISE = 200 };

typedef struct {
    saet_ctx *c;
    saet_function function;
    void *user;
    saet_gradcheck_options options;
    saet_rng rng;
    saet_tensor inputs[MAX_INPUTS];
    bool varies[MAX_INPUTS];
    saet_tensor cotangents[SAET_MAX_OUTPUTS]; /* on the host; null for an output that is no float */
    saet_tensor baseline[SAET_MAX_OUTPUTS]; /* the outputs at the inputs themselves, on the host */
    bool met_faint_slope, met_clear_slope;  /* beside the differences' noise; zeros are neither */
    saet_gradcheck_result result;
} check;

/* A row-major copy on the host that belongs to the current scope. */
static saet_tensor host_copy(saet_ctx *c, saet_tensor handle) {
    tensor *t = saet_lookup_optional(c, handle);
    return t ? handle_of(saet_tensor_copy(c, t, SAET_F64, SAET_CPU)) : SAET_NONE;
}

static void refuse_estimators(saet_ctx *c, int64_t first_node) {
    for (int64_t n = first_node; n < c->tape->node_count; n++) {
        const saet_op *op = &c->tape->nodes[n]->entry->op;
        if (op->flags & SAET_OP_STRAIGHT_THROUGH)
            saet_fail(c, SAET_ERROR_UNSUPPORTED,
                      "gradcheck: %s has a straight-through gradient, which differences cannot "
                      "check: test it against its formula",
                      op->name);
    }
}

static void run_tape(check *k) {
    saet_ctx *c = k->c;
    int64_t first_node = c->tape->node_count;
    saet_tensor outputs[SAET_MAX_OUTPUTS] = {0}, linked[SAET_MAX_OUTPUTS],
                cotangents[SAET_MAX_OUTPUTS];
    k->function(c, k->inputs, outputs, k->user);
    refuse_estimators(c, first_node);
    int count = 0, floats = 0;
    for (int i = 0; i < SAET_MAX_OUTPUTS; i++) {
        tensor *output = saet_lookup_optional(c, outputs[i]);
        if (!output) continue;
        k->baseline[i] = host_copy(c, outputs[i]);
        if (!is_float(output->array.dtype)) continue;
        if (output->array.dtype != SAET_F64)
            saet_fail(c, SAET_ERROR_DTYPE, "gradcheck: output %d is %s, too coarse for differences",
                      i, saet_dtype_name(output->array.dtype));
        k->cotangents[i] =
            saet_temporary(c, saet_normal(c, &k->rng, 1, output->array.shape, SAET_F64, SAET_CPU));
        floats++;
        if (!saet_requires_grad(c, output)) continue;
        linked[count] = outputs[i];
        cotangents[count++] = handle_of(
            saet_tensor_copy(c, saet_lookup(c, k->cotangents[i]), SAET_F64, output->array.device));
    }
    if (floats == 0)
        saet_fail(c, SAET_ERROR_GRADIENT, "gradcheck: the function gave no float output");
    if (count > 0) saet_backward_from(c, linked, cotangents, count);
    saet_drop_nodes(c, first_node);
}

typedef struct {
    double change;   /* of the reduced number, from its baseline */
    double rounding; /* about how much of that may be rounding */
    bool selects_differently;
} probe_value;

static void compare_output(const check *k, int index, saet_tensor output, probe_value *value) {
    saet_array now = saet_read(k->c, host_copy(k->c, output)),
               before = saet_read(k->c, k->baseline[index]);
    if (failed(k->c)) return;
    value->selects_differently |= now.count != before.count;
    const double *weights =
        saet_is_none(k->cotangents[index]) ? NULL : saet_read(k->c, k->cotangents[index]).data;
    for (int64_t i = 0; i < now.count && !value->selects_differently; i++) {
        double a = ((const double *)now.data)[i], b = ((const double *)before.data)[i];
        if (a == b) continue; /* so the outputs that the probe does not touch add no rounding */
        if (!weights) {
            value->selects_differently = true;
        } else {
            value->change += weights[i] * (a - b);
            value->rounding += 4 * DBL_EPSILON * fabs(weights[i] * b);
        }
    }
}

static probe_value evaluate(check *k) {
    saet_scope scope = saet_scope_begin(k->c);
    saet_tensor outputs[SAET_MAX_OUTPUTS] = {0};
    saet_no_grad_begin(k->c);
    k->function(k->c, k->inputs, outputs, k->user);
    saet_no_grad_end(k->c);
    probe_value value = {0};
    for (int i = 0; i < SAET_MAX_OUTPUTS; i++)
        if (!saet_is_none(k->baseline[i])) compare_output(k, i, outputs[i], &value);
    saet_scope_end(k->c, scope);
    return value;
}

static void set_element(saet_ctx *c, saet_tensor handle, int64_t index, double value) {
    saet_array all = saet_write(c, handle);
    if (failed(c)) return;
    saet_array one = saet_array_over((double *)all.data + index, SAET_SCALAR, SAET_F64, all.device);
    c->devices[all.device]->interface->fill(c, c->devices[all.device], &one, value);
}

typedef struct {
    double slope, rounding;
    bool is_smooth;
} difference;

/* Uses two step sizes. Where the function is smooth, both give one slope, and the bend between the
   left and right slopes halves with the step. A kink or a jump breaks one of the two. */
static difference differentiate(check *k, int input, int64_t index, double x) {
    static const double offsets[] = {-1, 1, -0.5, 0.5};
    double h = k->options.step * fmax(1, fabs(x)), f[4];
    difference d = {.is_smooth = true};
    for (int i = 0; i < 4; i++) {
        set_element(k->c, k->inputs[input], index, x + offsets[i] * h);
        probe_value value = evaluate(k);
        f[i] = value.change;
        d.rounding += value.rounding / h;
        d.is_smooth &= !value.selects_differently;
    }
    set_element(k->c, k->inputs[input], index, x);
    double wide_slope = (f[1] - f[0]) / (2 * h), narrow_slope = (f[3] - f[2]) / h;
    double wide_bend = (f[1] + f[0]) / h, narrow_bend = (f[3] + f[2]) / (h / 2);
    double allowed = k->options.tolerance / 4 * fabs(narrow_slope) + 8 * d.rounding + h * h;
    d.is_smooth &=
        fabs(wide_slope - narrow_slope) <= allowed && fabs(wide_bend - 2 * narrow_bend) <= allowed;
    d.slope = (4 * narrow_slope - wide_slope) / 3; /* cancels the error in h squared */
    return d;
}

static saet_shape position_of(saet_shape shape, int64_t index) {
    for (int axis = shape.rank - 1; axis >= 0; axis--) {
        int64_t size = shape.dims[axis];
        shape.dims[axis] = index % size;
        index /= size;
    }
    return shape;
}

/* All elements if they are few. Otherwise one from each equal stretch, and every second time one
   whose gradient is not zero, so that a sparse gradient is put to the test too. A NaN comes first.
 */
static int64_t pick_element(check *k, const saet_array *gradient, int64_t probe, int64_t probes) {
    int64_t first = probe * gradient->count / probes,
            length = (probe + 1) * gradient->count / probes - first;
    int64_t start = (int64_t)saet_rng_below(&k->rng, (uint64_t)length);
    for (int64_t i = first; i < first + length; i++)
        if (isnan(((const double *)gradient->data)[i])) return i;
    for (int64_t i = 0; probe % 2 == 1 && i < length; i++)
        if (((const double *)gradient->data)[first + (start + i) % length] != 0)
            return first + (start + i) % length;
    return first + start;
}

static void check_input(check *k, int input) {
    saet_ctx *c = k->c;
    saet_array values = saet_read(c, host_copy(c, k->inputs[input]));
    saet_array gradient = saet_read(c, host_copy(c, saet_grad(c, k->inputs[input])));
    int64_t probes = min_i64(gradient.count, k->options.probes), skipped = 0;
    for (int64_t probe = 0; probe < probes && !failed(c); probe++) {
        int64_t index = pick_element(k, &gradient, probe, probes);
        difference d = differentiate(k, input, index, ((const double *)values.data)[index]);
        if (!d.is_smooth) {
            skipped++;
            continue;
        }
        double taped = ((const double *)gradient.data)[index];
        /* A slope near the differences' own noise is judged against that noise. */
        double noise = 8 * d.rounding + k->options.step * k->options.step;
        double size = fmax(fabs(taped), fabs(d.slope));
        double error = fabs(taped - d.slope) / fmax(size, noise / k->options.tolerance);
        if (size > CLEAR_ABOVE_NOISE * noise)
            k->met_clear_slope = true;
        else if (size > 0)
            k->met_faint_slope = true;
        k->result.checked++;
        if (!(error <= k->result.worst_error)) k->result.worst_error = error;
        if (!(error <= k->options.tolerance))
            saet_fail(
                c, SAET_ERROR_GRADIENT,
                "gradcheck: input %d, element %s: backward gives %.9g, but differences give %.9g%s",
                input, saet_shape_text(position_of(gradient.shape, index)).text, taped, d.slope,
                isnan(taped) ? "; a kernel must overwrite every element" : "");
    }
    k->result.skipped += skipped;
    if (2 * skipped > probes)
        saet_fail(c, SAET_ERROR_GRADIENT,
                  "gradcheck: input %d: %" PRId64 " of %" PRId64
                  " probes met a kink, a NaN, a change of selection or a bend that needs a smaller "
                  "step, so too little was checked",
                  input, skipped, probes);
}

static void copy_inputs(check *k, const saet_tensor *inputs, int count) {
    for (int i = 0; i < count; i++) {
        tensor *t = saet_lookup_optional(k->c, inputs[i]);
        k->inputs[i] = inputs[i];
        if (!t || !is_float(t->array.dtype)) continue;
        tensor *copy = saet_tensor_copy(k->c, t, SAET_F64, t->array.device);
        k->varies[i] = !(k->options.constant >> i & 1);
        if (copy) copy->is_param = k->varies[i];
        k->inputs[i] = handle_of(copy);
    }
}

static bool read_options(check *k, const saet_gradcheck_options *given) {
    saet_gradcheck_options *o = &k->options;
    if (!saet_read_options(k->c, o, sizeof *o, given, "saet_gradcheck_options")) return false;
    if (!(o->step >= 0 && o->tolerance >= 0 && o->probes >= 0))
        saet_fail(k->c, SAET_ERROR_ARGUMENT,
                  "gradcheck: the step, the tolerance and the probes cannot be negative");
    if (o->step == 0) o->step = 1e-5;
    if (o->tolerance == 0) o->tolerance = 1e-5;
    if (o->probes == 0) o->probes = 64;
    k->rng = saet_rng_new(o->seed, 0);
    return !failed(k->c);
}

saet_gradcheck_result saet_gradcheck(saet_ctx *c, saet_function function, void *user,
                                     const saet_tensor *inputs, int input_count,
                                     const saet_gradcheck_options *options) {
    check k = {.c = c, .function = function, .user = user};
    if (!function || !inputs || input_count < 1 || input_count > MAX_INPUTS) {
        saet_fail(c, SAET_ERROR_ARGUMENT, "gradcheck needs a function and 1 to %d inputs",
                  MAX_INPUTS);
        return k.result;
    }
    tape *tp = saet_tape(c);
    if (!tp || !read_options(&k, options)) return k.result;

    /* The caller's own parameters and history are constants here, and keep their gradients. */
    uint64_t constant_before = tp->constant_before;
    int no_grad_depth = tp->no_grad_depth;
    tp->constant_before = c->tensors.clock + 1;
    tp->no_grad_depth = 0;
    saet_scope scope = saet_scope_begin(c);
    copy_inputs(&k, inputs, input_count);
    tp->in_gradcheck = true;
    if (!failed(c)) run_tape(&k);
    tp->in_gradcheck = false;
    for (int i = 0; i < input_count; i++)
        if (k.varies[i]) check_input(&k, i);
    if (k.result.checked == 0)
        saet_fail(c, SAET_ERROR_GRADIENT, "gradcheck: there is no float input element to check");
    if (k.met_faint_slope && !k.met_clear_slope)
        saet_fail(c, SAET_ERROR_GRADIENT,
                  "gradcheck: every slope is lost in the differences' noise, so too little was "
                  "checked: bring the outputs and their slopes nearer to 1");
    saet_scope_end(c, scope);
    tp->constant_before = constant_before;
    tp->no_grad_depth = no_grad_depth;
    k.result.ok = saet_wait(c) == SAET_OK;
    return k.result;
}

typedef struct {
    const saet_op *op;
    int input_count;
    const void *attrs;
    size_t attr_bytes;
} op_under_check;

static void apply_op(saet_ctx *c, const saet_tensor *inputs, saet_tensor *outputs, void *user) {
    const op_under_check *u = user;
    saet_apply_all(c, u->op, inputs, u->input_count, u->attrs, u->attr_bytes, outputs);
}

saet_gradcheck_result saet_gradcheck_op(saet_ctx *c, const saet_op *op, const saet_tensor *inputs,
                                        int input_count, const void *attrs, size_t attr_bytes,
                                        const saet_gradcheck_options *options) {
    op_under_check user = {op, input_count, attrs, attr_bytes};
    return saet_gradcheck(c, apply_op, &user, inputs, input_count, options);
}
