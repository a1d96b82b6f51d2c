/* What an op's functions can ask of their call: inputs, outputs and scratch memory. */
#include "tape/tape.h"

#include <math.h>

static const operand *input_at(const saet_call *call, int index) {
    static const operand absent;
    return call && index >= 0 && index < call->input_count ? &call->inputs[index] : &absent;
}

static const operand *output_at(const saet_call *call, int index) {
    static const operand absent;
    return call && index >= 0 && index < call->output_count ? &call->outputs[index] : &absent;
}

static saet_array array_of(const tensor *t) {
    return t ? t->array : (saet_array){0};
}

saet_ctx *saet_call_ctx(const saet_call *call) {
    return call ? call->c : NULL;
}
const void *saet_attrs(const saet_call *call) {
    return call ? call->attrs : NULL;
}
void *saet_call_stream(const saet_call *call) {
    return call ? call->device->stream : NULL;
}
int saet_input_count(const saet_call *call) {
    return call ? call->input_count : 0;
}
saet_array saet_input(const saet_call *call, int index) {
    return array_of(input_at(call, index)->used);
}
saet_array saet_output(const saet_call *call, int index) {
    return array_of(output_at(call, index)->used);
}
saet_array saet_input_grad(const saet_call *call, int index) {
    if (call && saet_needs_grad(call, index) && call->in_backward && !input_at(call, index)->grad)
        saet_fail(call->c, SAET_ERROR_STATE,
                  "saet_input_grad is for a backward kernel, in .cpu or .cuda; the op's own "
                  ".backward calls saet_add_grad");
    return array_of(input_at(call, index)->grad);
}
saet_array saet_output_grad(const saet_call *call, int index) {
    return array_of(output_at(call, index)->grad);
}
saet_tensor saet_input_tensor(const saet_call *call, int index) {
    return handle_of(input_at(call, index)->used);
}
saet_tensor saet_output_tensor(const saet_call *call, int index) {
    return handle_of(output_at(call, index)->used);
}
saet_tensor saet_output_grad_tensor(const saet_call *call, int index) {
    return handle_of(output_at(call, index)->grad);
}

bool saet_needs_grad(const saet_call *call, int index) {
    const operand *input = input_at(call, index);
    return input->has_gradient && saet_requires_grad(call->c, input->given);
}

void *saet_scratch(saet_call *call, size_t count, size_t element_bytes) {
    if (!call) return NULL;
    return saet_temporary_memory(call->c, call->device->tag,
                                 (int64_t)(count > INT64_MAX ? INT64_MAX : count), element_bytes);
}

static bool can_declare(const saet_call *call) {
    if (!call || failed(call->c)) return false;
    if (call->in_backward)
        saet_fail(call->c, SAET_ERROR_STATE, "a backward cannot declare an output");
    if (call->output_count == SAET_MAX_OUTPUTS)
        saet_fail(call->c, SAET_ERROR_ARGUMENT, "an op has at most %d outputs", SAET_MAX_OUTPUTS);
    return !failed(call->c);
}

/* A new handle to the caller's buffer for the next output, if it suits `wanted`. */
static tensor *use_destination(saet_call *call, const saet_array *wanted) {
    saet_ctx *c = call->c;
    tensor *buffer = call->destinations[call->output_count];
    const saet_array *given = &buffer->array;
    if (!saet_same_shape(given->shape, wanted->shape) || given->dtype != wanted->dtype ||
        given->device != wanted->device || !saet_is_row_major(given))
        saet_fail(c, SAET_ERROR_SHAPE, "the buffer for output %d must be a row-major %s on %s",
                  call->output_count, saet_array_text(wanted).text,
                  c->devices[wanted->device]->name);
    for (int i = 0; i < call->input_count + call->output_count; i++) {
        const tensor *other = i < call->input_count ? call->inputs[i].used
                                                    : call->outputs[i - call->input_count].used;
        if (other && saet_arrays_overlap(given, &other->array))
            saet_fail(c, SAET_ERROR_ARGUMENT,
                      "the buffer for output %d overlaps an input or another output",
                      call->output_count);
    }
    if (!failed(c)) saet_storage_will_write(c, buffer->storage);
    return saet_tensor_over(c, buffer->storage, given);
}

static void add_output(saet_call *call, tensor *t, bool may_have_gradient) {
    if (!t) return;
    call->outputs[call->output_count++] =
        (operand){.given = saet_retain(t),
                  .used = saet_retain(t),
                  .has_gradient = may_have_gradient && is_float(t->array.dtype)};
}

void saet_poison(saet_ctx *c, tensor *t) {
    if (t && is_float(t->array.dtype) && (c->tape->trap_nans || c->tape->in_gradcheck))
        saet_tensor_fill(c, t, NAN);
}

static void declare(saet_call *call, saet_shape shape, saet_dtype dtype, bool may_have_gradient) {
    if (!can_declare(call) || !saet_check_shape(call->c, shape)) return;
    saet_array wanted = saet_array_over(NULL, shape, dtype, call->device->tag);
    tensor *t = call->destinations[call->output_count]
                    ? use_destination(call, &wanted)
                    : saet_tensor_new(call->c, shape, dtype, wanted.device);
    if (may_have_gradient && !call->caller) saet_poison(call->c, t);
    add_output(call, t, may_have_gradient);
    call->needs_forward = true;
}

void saet_declare_output(saet_call *call, saet_shape shape, saet_dtype dtype) {
    declare(call, shape, dtype, true);
}

void saet_declare_saved(saet_call *call, saet_shape shape, saet_dtype dtype) {
    declare(call, shape, dtype, false);
}

void saet_declare_result(saet_call *call, saet_tensor handle) {
    tensor *result = can_declare(call) ? saet_lookup(call->c, handle) : NULL;
    if (!result) return;
    tensor *output;
    if (call->destinations[call->output_count]) {
        output = use_destination(call, &result->array);
        saet_tensor_assign(call->c, output, result);
    } else {
        output = saet_tensor_over(call->c, result->storage, &result->array);
    }
    add_output(call, output, true);
}
