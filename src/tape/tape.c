/* The tape's life: parameters, no-grad scopes and resets. */
#include "tape/tape.h"
#include "saetape/debug.h"

#include <stdio.h>
#include <stdlib.h>

static void before_write(saet_ctx *c, storage *s) {
    saet_fold_readers_of(c, s, NULL);
}

/* "matmul(f32[2,3], f32[4,5]): ", for the op that the user called. */
static void describe_running_op(saet_ctx *c, char *text, size_t bytes) {
    const saet_call *call = c->tape->running;
    while (call && call->caller) call = call->caller;
    FILE *file = call ? fmemopen(text, bytes, "w") : NULL;
    if (!file) return;
    fprintf(file, "%s%s(", call->in_backward ? "backward of " : "", call->entry->op.name);
    const char *separator = "";
    for (int i = 0; i < call->input_count && i < 8; i++) {
        const tensor *t = call->inputs[i].given;
        if (!t) continue;
        fprintf(file, "%s%s%s%s", separator, t->name, *t->name ? ": " : "",
                saet_array_text(&t->array).text);
        separator = ", ";
    }
    fputs("): ", file);
    fclose(file);
}

static void drop_destinations(saet_ctx *c) {
    for (int i = 0; i < SAET_MAX_OUTPUTS; i++) {
        saet_release(c, c->tape->next_destinations[i]);
        c->tape->next_destinations[i] = NULL;
    }
}

static void free_tape(saet_ctx *c) {
    tape *tp = c->tape;
    saet_drop_nodes(c, 0);
    while (tp->gradients) saet_free_gradient(c, tp->gradients->owner);
    for (int64_t i = 0; i < tp->op_count; i++) free(tp->ops[i]);
    free(tp->ops);
    free(tp->nodes);
    free(tp);
    c->hooks = NULL;
}

tape *saet_tape(saet_ctx *c) {
    static const tape_hooks hooks = {before_write, saet_free_gradient, describe_running_op,
                                     drop_destinations, free_tape};
    if (failed(c)) return NULL;
    if (c->tape) return c->tape;
    c->tape = saet_realloc(c, NULL, 1, sizeof *c->tape);
    if (!c->tape) return NULL;
    *c->tape = (tape){0};
    c->hooks = &hooks;
    saet_register_builtin_ops(c);
    return failed(c) ? NULL : c->tape;
}

bool saet_requires_grad(const saet_ctx *c, const tensor *t) {
    if (!t || t->handle.generation < c->tape->constant_before) return false;
    return t->is_param ? !t->frozen : t->recorded_in == c->epoch + 1;
}

saet_tensor saet_param(saet_ctx *c, saet_tensor handle) {
    tensor *t = saet_tape(c) ? saet_lookup(c, handle) : NULL;
    if (!t) return SAET_NONE;
    if (!is_float(t->array.dtype)) {
        saet_fail(c, SAET_ERROR_DTYPE, "a parameter must be a float, not %s",
                  saet_array_text(&t->array).text);
        return SAET_NONE;
    }
    t->is_param = true;
    return saet_keep(c, handle);
}

void saet_no_grad_begin(saet_ctx *c) {
    saet_tape(c);
    if (c && c->tape)
        c->tape->no_grad_depth++; /* after an error too, to stay paired with the end */
}

void saet_no_grad_end(saet_ctx *c) {
    if (c && c->tape && c->tape->no_grad_depth > 0)
        c->tape->no_grad_depth--;
    else
        saet_fail(c, SAET_ERROR_STATE, "saet_no_grad_end has no saet_no_grad_begin before it");
}

void saet_drop_nodes(saet_ctx *c, int64_t first) {
    while (c->tape->node_count > first) saet_call_free(c->tape->nodes[--c->tape->node_count]);
}

void saet_tape_reset(saet_ctx *c) {
    if (!c) return;
    if (c->tape && c->tape->running) {
        saet_fail(c, SAET_ERROR_STATE, "an op cannot reset the tape");
        return;
    }
    if (c->tape) {
        saet_drop_nodes(c, 0);
        drop_destinations(c);
        saet_fold_all_gradients(c);
        /* They belong to the step that failed, and may still read memory that is about to go. */
        if (failed(c)) saet_drop_gradients_since(c, 0);
    }
    saet_scope_end(c, (saet_scope){0});
    for (device **d = c->devices; d < c->devices + MAX_DEVICES; d++)
        if (*d && (*d)->interface->join) (*d)->interface->join(*d);
    c->epoch++;
}

void saet_output_into(saet_ctx *c, const saet_tensor *buffers, int count) {
    if (!saet_tape(c)) return;
    drop_destinations(c);
    if (count < 0 || count > SAET_MAX_OUTPUTS || (count > 0 && !buffers)) {
        saet_fail(c, SAET_ERROR_ARGUMENT, "output_into takes an array of at most %d buffers",
                  SAET_MAX_OUTPUTS);
        return;
    }
    for (int i = 0; i < count; i++)
        c->tape->next_destinations[i] = saet_retain(saet_lookup_optional(c, buffers[i]));
    if (failed(c)) drop_destinations(c);
}

void saet_trap_nans(saet_ctx *c, bool on) {
    if (saet_tape(c)) c->tape->trap_nans = on;
}

void saet_trap_nan(saet_ctx *c, tensor *t, const char *label) {
    if (failed(c) || !c->tape->trap_nans || !t || !is_float(t->array.dtype)) return;
    saet_scope scope = saet_scope_begin(c);
    saet_array values = saet_read(c, handle_of(saet_row_major(c, t)));
    if (!failed(c)) {
        device *d = c->devices[values.device];
        d->interface->check_finite(c, d, &values, 1, true, saet_fault_site(c, d->tag, label));
        saet_wait(c);
    }
    saet_scope_end(c, scope);
}
