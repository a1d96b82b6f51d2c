/* Running an op, and recording it. */
#include "tape/tape.h"

#include <stdlib.h>

/* One allocation holds the call, its inputs and its copy of the attributes. */
static saet_call *call_new(saet_ctx *c, const registered_op *entry, int input_count,
                           const void *attrs, size_t attr_bytes) {
    size_t attrs_at = (size_t)round_up(
        (int64_t)(sizeof(saet_call) + (size_t)input_count * sizeof(operand)), sizeof(max_align_t));
    saet_call *call = saet_realloc(c, NULL, attrs_at + attr_bytes, 1);
    if (!call) return NULL;
    memset(call, 0, attrs_at);
    call->c = c;
    call->entry = entry;
    call->input_count = input_count;
    call->inputs = (operand *)(call + 1);
    if (attr_bytes > 0) call->attrs = memcpy((char *)call + attrs_at, attrs, attr_bytes);
    memcpy(call->destinations, c->tape->next_destinations, sizeof call->destinations);
    memset(c->tape->next_destinations, 0, sizeof call->destinations);
    return call;
}

static void release_operands(saet_ctx *c, operand *operands, int count) {
    for (int i = 0; i < count; i++) {
        saet_release(c, operands[i].given);
        saet_release(c, operands[i].used);
    }
}

void saet_call_free(saet_call *call) {
    release_operands(call->c, call->inputs, call->input_count);
    release_operands(call->c, call->outputs, call->output_count);
    for (int i = 0; i < SAET_MAX_OUTPUTS; i++) saet_release(call->c, call->destinations[i]);
    free(call);
}

static void take_inputs(saet_call *call, const saet_tensor *handles) {
    saet_ctx *c = call->c;
    for (int i = 0; i < call->input_count; i++)
        call->inputs[i].given = saet_retain(saet_lookup_optional(c, handles[i]));
    for (int i = 0; i < call->input_count && !failed(c); i++) {
        tensor *t = call->inputs[i].given;
        if (!t) continue;
        device *d = c->devices[t->array.device];
        if (call->device && call->device != d)
            saet_fail(c, SAET_ERROR_DEVICE, "the inputs are on %s and %s: move one with saet_to",
                      call->device->name, d->name);
        call->device = d;
        saet_storage_settle(c, t->storage);
        call->inputs[i].used =
            saet_retain(call->entry->op.flags & SAET_OP_STRIDED ? t : saet_row_major(c, t));
    }
    if (!call->device) saet_fail(c, SAET_ERROR_HANDLE, "every input is null");
}

static void run_forward(saet_call *call) {
    saet_ctx *c = call->c;
    const saet_op *op = &call->entry->op;
    call->device->interface->run(c, call->device, op->shape, call);
    if (failed(c) || !(call->needs_forward || op->flags & SAET_OP_DATA_SIZED)) return;
    const saet_kernels *kernels = saet_kernels_for(call);
    if (kernels && kernels->forward)
        call->device->interface->run(c, call->device, kernels->forward, call);
    else
        saet_fail_missing_kernel(call, "forward");
    saet_collect_fault(c, SAET_CPU);
}

static void check_outputs(saet_call *call, int wanted) {
    for (int i = call->output_count; i < SAET_MAX_OUTPUTS; i++)
        if (i < wanted || call->destinations[i])
            saet_fail(call->c, SAET_ERROR_ARGUMENT,
                      "output %d was asked for, but the op declared %d", i, call->output_count);
}

static void trap_nans(saet_call *call, const operand *operands, int count, const char *label) {
    for (int i = 0; i < count && !call->caller; i++)
        saet_trap_nan(call->c, operands[i].used, label);
}

bool saet_will_need_grad(const saet_call *call, int index) {
    return !call->caller && call->c->tape->no_grad_depth == 0 &&
           saet_requires_grad(call->c, call->inputs[index].given);
}

static bool is_worth_recording(const saet_call *call) {
    bool takes_gradient = false, passes_gradient = false;
    for (int i = 0; i < call->output_count; i++) takes_gradient |= call->outputs[i].has_gradient;
    for (int i = 0; i < call->input_count; i++) passes_gradient |= saet_will_need_grad(call, i);
    return takes_gradient && passes_gradient;
}

static bool record(saet_call *call) {
    saet_ctx *c = call->c;
    tape *tp = c->tape;
    saet_call **nodes =
        saet_grow(c, tp->nodes, tp->node_count, &tp->node_capacity, sizeof(saet_call *));
    if (!nodes) return false;
    tp->nodes = nodes;
    tp->nodes[tp->node_count++] = call;
    for (operand *input = call->inputs; input < call->inputs + call->input_count; input++) {
        input->has_gradient = saet_requires_grad(c, input->given);
        if (input->used) input->version = input->used->storage->version;
    }
    for (operand *output = call->outputs; output < call->outputs + call->output_count; output++) {
        output->version = output->used->storage->version;
        if (output->has_gradient) output->given->recorded_in = c->epoch + 1;
    }
    return true;
}

static bool check_arguments(saet_ctx *c, const saet_op *op, const saet_tensor *inputs,
                            int input_count, const void *attrs, size_t attr_bytes,
                            const saet_tensor *outputs, int output_count) {
    enum { MOST_ATTR_BYTES = 1 << 20 };
    if (!inputs || input_count < 1)
        saet_fail(c, SAET_ERROR_ARGUMENT, "%s: an op needs at least one input", op->name);
    if ((!attrs && attr_bytes > 0) || attr_bytes > MOST_ATTR_BYTES)
        saet_fail(c, SAET_ERROR_ARGUMENT, "%s: the attributes are NULL, or over %d bytes", op->name,
                  MOST_ATTR_BYTES);
    if (op->attr_bytes > 0 && attr_bytes != op->attr_bytes)
        saet_fail(c, SAET_ERROR_ARGUMENT, "%s: it takes %zu bytes of attributes, not %zu", op->name,
                  op->attr_bytes, attr_bytes);
    if (!outputs || output_count < 1 || output_count > SAET_MAX_OUTPUTS)
        saet_fail(c, SAET_ERROR_ARGUMENT, "%s: it needs room for 1 to %d outputs", op->name,
                  SAET_MAX_OUTPUTS);
    return !failed(c);
}

/* With `all`, it gives whichever outputs carry a gradient or are no floats, however many they are.
 */
static void apply(saet_ctx *c, const saet_op *op, const saet_tensor *inputs, int input_count,
                  const void *attrs, size_t attr_bytes, saet_tensor *outputs, int output_count,
                  bool all) {
    check_for_interrupt(c);
    const registered_op *entry = saet_find_op(c, op);
    saet_call *call = entry && check_arguments(c, &entry->op, inputs, input_count, attrs,
                                               attr_bytes, outputs, output_count)
                          ? call_new(c, entry, input_count, attrs, attr_bytes)
                          : NULL;
    if (call) {
        saet_scope scope = saet_scope_begin(c);
        call->caller = c->tape->running;
        c->tape->running = call;
        take_inputs(call, inputs);
        trap_nans(call, call->inputs, input_count, entry->input_label);
        if (!failed(c)) {
            saet_timer_start(c, call->device, entry->op.name, false);
            run_forward(call);
            saet_timer_stop(c);
        }
        check_outputs(call, all ? 1 : output_count);
        trap_nans(call, call->outputs, call->output_count, entry->output_label);
        c->tape->running = call->caller;
        saet_scope_end(c, scope);
    }
    bool recorded = call && !failed(c) && is_worth_recording(call) && record(call);
    for (int i = 0; outputs && i < output_count && i < SAET_MAX_OUTPUTS; i++) {
        const tensor *t = call ? call->outputs[i].given : NULL;
        bool is_hidden = !t || (all && is_float(t->array.dtype) && !call->outputs[i].has_gradient);
        outputs[i] = is_hidden ? SAET_NONE : saet_temporary(c, t->handle);
    }
    if (call && !recorded) saet_call_free(call);
    if (recorded && c->tape->after_recording)
        c->tape->after_recording(call, attr_bytes, c->tape->after_recording_user);
}

void saet_apply_many(saet_ctx *c, const saet_op *op, const saet_tensor *inputs, int input_count,
                     const void *attrs, size_t attr_bytes, saet_tensor *outputs, int output_count) {
    apply(c, op, inputs, input_count, attrs, attr_bytes, outputs, output_count, false);
}

void saet_apply_all(saet_ctx *c, const saet_op *op, const saet_tensor *inputs, int input_count,
                    const void *attrs, size_t attr_bytes, saet_tensor *outputs) {
    apply(c, op, inputs, input_count, attrs, attr_bytes, outputs, SAET_MAX_OUTPUTS, true);
}

saet_tensor saet_apply(saet_ctx *c, const saet_op *op, const saet_tensor *inputs, int input_count,
                       const void *attrs, size_t attr_bytes) {
    saet_tensor output;
    saet_apply_many(c, op, inputs, input_count, attrs, attr_bytes, &output, 1);
    return output;
}
