/* Reverse mode. Ops were recorded in the order in which they ran, so walking the tape from its end
   meets each op only after all that used its outputs, when their gradients are complete. */
#include "tape/tape.h"

static void enter(saet_call *node) {
    node->in_backward = true;
    node->c->tape->running = node;
}

static void leave(saet_call *node) {
    node->c->tape->running = NULL;
}

/* An output that has since been made a parameter keeps its gradient. */
static bool passes_gradient_on(const operand *output) {
    return output->has_gradient && !output->given->is_param;
}

static saet_op_fn backward_kernel(const saet_call *node) {
    const saet_kernels *kernels = saet_kernels_for(node);
    return kernels ? kernels->backward : NULL;
}

static void check_unchanged(saet_call *node, const operand *operands, int count, const char *role) {
    for (int i = 0; i < count; i++)
        if (operands[i].used && operands[i].used->storage->version != operands[i].version)
            saet_fail(node->c, SAET_ERROR_STATE, "%s %d was written after the tape saved it", role,
                      i);
}

/* Checks every node that the pass will reach before any gradient changes. */
static void check_reachable_nodes(saet_ctx *c, uint64_t pass) {
    for (int64_t n = c->tape->node_count - 1; n >= 0; n--) {
        saet_call *node = c->tape->nodes[n];
        bool reached = false;
        for (int i = 0; i < node->output_count; i++)
            reached |=
                passes_gradient_on(&node->outputs[i]) && node->outputs[i].given->reached_in == pass;
        if (!reached) continue;
        enter(node);
        check_unchanged(node, node->inputs, node->input_count, "input");
        check_unchanged(node, node->outputs, node->output_count, "output");
        if (!backward_kernel(node) && !node->entry->op.backward)
            saet_fail_missing_kernel(node, "backward");
        leave(node);
        for (int i = 0; i < node->input_count; i++)
            if (saet_needs_grad(node, i)) node->inputs[i].given->reached_in = pass;
    }
}

/* The user's buffer if the kernel can write there directly, or else new memory. */
static tensor *memory_for_gradient(saet_call *node, int index) {
    tensor *input = node->inputs[index].given;
    tensor *buffer = input->gradient && term_count(input) == 0 ? input->gradient->buffer : NULL;
    for (int i = 0; i < index; i++)
        if (node->inputs[i].given == input) buffer = NULL;
    for (int i = 0; buffer && i < node->output_count; i++)
        if (node->outputs[i].grad &&
            saet_arrays_overlap(&buffer->array, &node->outputs[i].grad->array))
            buffer = NULL;
    if (!buffer)
        return saet_tensor_new(node->c, input->array.shape, input->array.dtype,
                               input->array.device);
    saet_storage_will_write(node->c, buffer->storage);
    return buffer;
}

static void run_backward_kernel(saet_call *node, saet_op_fn kernel) {
    for (int i = 0; i < node->input_count; i++) {
        if (saet_needs_grad(node, i)) node->inputs[i].grad = memory_for_gradient(node, i);
        saet_poison(node->c, node->inputs[i].grad);
    }
    if (!failed(node->c)) node->device->interface->run(node->c, node->device, kernel, node);
    saet_collect_fault(node->c, SAET_CPU);
    for (int i = 0; i < node->input_count; i++) {
        if (node->inputs[i].grad) saet_add_grad(node, i, node->inputs[i].grad->handle);
        node->inputs[i].grad = NULL;
    }
}

static void run_node(saet_call *node) {
    saet_ctx *c = node->c;
    const saet_op *op = &node->entry->op;
    saet_scope scope = saet_scope_begin(c);
    enter(node);
    saet_timer_start(c, node->device, op->name, true);
    for (operand *output = node->outputs; output < node->outputs + node->output_count; output++) {
        tensor *t = output->given;
        if (!output->has_gradient) continue;
        if (passes_gradient_on(output) && term_count(t) > 0) {
            output->grad = saet_dense_gradient(c, t);
        } else if (!(op->flags & SAET_OP_OPTIONAL_GRADS)) {
            output->grad = saet_tensor_new(c, t->array.shape, t->array.dtype, t->array.device);
            saet_tensor_fill(c, output->grad, 0);
        }
    }
    if (!failed(c) && backward_kernel(node))
        run_backward_kernel(node, backward_kernel(node));
    else if (!failed(c))
        node->device->interface->run(c, node->device, op->backward, node);
    for (int i = 0; i < node->output_count; i++) node->outputs[i].grad = NULL;
    saet_timer_stop(c);
    leave(node);
    saet_scope_end(c, scope);
}

/* A result that depends on an output may still give it no terms, as codes with no entries do. */
static bool has_work(const saet_call *node, const operand *output, uint64_t pass) {
    if (!passes_gradient_on(output)) return false;
    return term_count(output->given) > 0 ||
           (node->entry->op.flags & SAET_OP_COLLECTIVE && output->given->reached_in == pass);
}

static void walk_tape(saet_ctx *c, uint64_t pass) {
    for (int64_t n = c->tape->node_count - 1; n >= 0; n--) {
        saet_call *node = c->tape->nodes[n];
        bool has_gradient = false, is_needed = false;
        for (int i = 0; i < node->output_count; i++)
            has_gradient |= has_work(node, &node->outputs[i], pass);
        for (int i = 0; i < node->input_count; i++) is_needed |= saet_needs_grad(node, i);
        check_for_interrupt(c);
        if (has_gradient && is_needed && !failed(c)) run_node(node);
        for (int i = 0; i < node->output_count; i++)
            if (passes_gradient_on(&node->outputs[i]))
                saet_free_gradient(c, node->outputs[i].given);
    }
}

static void check_cotangent(saet_ctx *c, const tensor *output, const tensor *cotangent) {
    const saet_array *wanted = &output->array, *given = &cotangent->array;
    if (!saet_same_shape(wanted->shape, given->shape) || wanted->dtype != given->dtype)
        saet_fail(c, SAET_ERROR_SHAPE, "backward: the cotangent of %s is %s",
                  saet_array_text(wanted).text, saet_array_text(given).text);
    if (wanted->device != given->device)
        saet_fail(c, SAET_ERROR_DEVICE,
                  "backward: a cotangent is on another device than its output");
    saet_storage_settle(c, cotangent->storage);
}

void saet_backward_from(saet_ctx *c, const saet_tensor *outputs, const saet_tensor *cotangents,
                        int count) {
    if (!saet_tape(c)) return;
    if (c->tape->running) saet_fail(c, SAET_ERROR_STATE, "an op cannot start a backward pass");
    if (!outputs || !cotangents || count < 1) {
        saet_fail(c, SAET_ERROR_ARGUMENT, "backward needs at least one output and its cotangent");
        return;
    }
    uint64_t pass = ++c->tape->backward_passes;
    bool reaches_parameter = false;
    for (int i = 0; i < count; i++) {
        tensor *output = saet_lookup(c, outputs[i]), *cotangent = saet_lookup(c, cotangents[i]);
        if (!output || !cotangent) return;
        check_cotangent(c, output, cotangent);
        saet_trap_nan(c, cotangent, "a cotangent");
        output->reached_in = pass;
        reaches_parameter |= saet_requires_grad(c, output);
    }
    if (!reaches_parameter)
        saet_fail(c, SAET_ERROR_STATE,
                  "backward: nothing on the tape links this result to a parameter (was it made "
                  "before a reset, or without gradients?)");
    if (!failed(c)) check_reachable_nodes(c, pass);
    if (failed(c)) return;

    saet_scope scope = saet_scope_begin(c);
    for (int i = 0; i < count; i++) {
        tensor *output = saet_lookup(c, outputs[i]);
        if (!saet_requires_grad(c, output)) continue;
        tensor *seed = saet_row_major(c, saet_lookup(c, cotangents[i]));
        /* A handle of its own, since the cotangent may be the output itself. */
        if (seed)
            saet_add_term(c, output,
                          (term){.source = saet_tensor_over(c, seed->storage, &seed->array)});
    }
    saet_scope_end(c, scope);
    walk_tape(c, pass);
    saet_fill_gradient_buffers(c);
    /* A pass that failed half way would leave gradients that look whole, so it leaves none. */
    if (failed(c)) saet_drop_gradients_since(c, pass);
}

void saet_backward(saet_ctx *c, saet_tensor loss) {
    saet_array value = saet_read(c, loss);
    if (failed(c)) return;
    if (value.count != 1 || !is_float(value.dtype)) {
        saet_fail(c, SAET_ERROR_SHAPE, "backward: the loss must be one float, not %s",
                  saet_array_text(&value).text);
        return;
    }
    device *d = c->devices[value.device];
    d->interface->check_finite(c, d, &value, 1, false, saet_fault_site(c, d->tag, "the loss"));
    saet_collect_fault(c, SAET_CPU);
    saet_tensor one = saet_full(c, 1, value.shape, value.dtype, value.device);
    saet_backward_from(c, &loss, &one, 1);
    saet_free(c, one);
}
