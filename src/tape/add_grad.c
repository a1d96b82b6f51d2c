/* How an op's backward adds a term to an input's gradient, after checking that the term fits. */
#include "tape/debug/debug.h"
#include "tape/gradient.h"

#include <inttypes.h>

/* One of a term's tensors, row-major, or NULL if its handle is null. */
static tensor *part_of_term(saet_call *call, int index, saet_tensor handle, uint32_t dtypes,
                            const char *role) {
    saet_ctx *c = call->c;
    tensor *t = saet_row_major(c, saet_lookup_optional(c, handle));
    if (!t) return NULL;
    if (t->array.device != call->inputs[index].tensor->array.device)
        saet_fail(c, SAET_ERROR_DEVICE, "the %s for input %d is on another device than that input",
                  role, index);
    if (!dtype_in(t->array.dtype, dtypes))
        saet_fail(c, SAET_ERROR_DTYPE, "the %s for input %d cannot be %s", role, index,
                  saet_array_text(&t->array).text);
    saet_storage_settle(c, t->storage);
    saet_trap_nan(c, t, call->entry->gradient_label);
    return t;
}

/* The input that gets the term, or NULL if it needs no gradient. */
static tensor *receiver(saet_call *call, int index) {
    if (!call || failed(call->c)) return NULL;
    if (!call->in_backward)
        saet_fail(call->c, SAET_ERROR_STATE, "only a backward can add to a gradient");
    return call->in_backward && saet_needs_grad(call, index) ? call->inputs[index].tensor : NULL;
}

static void add_term(saet_call *call, tensor *input, term added) {
    saet_add_term(call->c, input, added);
    saet_trap_nan_in_gradient(call->c, input, call->entry->gradient_label);
}

/* f64 is summed in doubles and the other floats in floats, so the two kinds do not mix. */
static uint32_t dtypes_that_add_to(const tensor *input) {
    uint32_t f64 = SAET_DTYPE_BIT(SAET_F64);
    return input->array.dtype == SAET_F64 ? f64 : SAET_FLOATS & ~f64;
}

void saet_add_grad(saet_call *call, int index, saet_tensor dense) {
    tensor *input = receiver(call, index);
    if (!input || !saet_lookup(call->c, dense)) return;
    tensor *source =
        part_of_term(call, index, dense, SAET_DTYPE_BIT(input->array.dtype), "gradient");
    if (source && !saet_same_shape(source->array.shape, input->array.shape))
        saet_fail(call->c, SAET_ERROR_SHAPE, "the gradient for input %d has shape %s", index,
                  saet_shape_text(source->array.shape).text);
    add_term(call, input, (term){.source = source});
}

void saet_add_grad_rows(saet_call *call, int index, const saet_row_term *given) {
    tensor *input = receiver(call, index);
    if (!input) return;
    saet_row_term rows = given ? *given : (saet_row_term){0};
    saet_ctx *c = call->c;
    if (!saet_lookup(c, rows.source) || !saet_lookup(c, rows.ids)) return;
    term t = {
        .source = part_of_term(call, index, rows.source, dtypes_that_add_to(input), "source"),
        .coefs = part_of_term(call, index, rows.coefs, dtypes_that_add_to(input), "coefficients"),
        .ids = part_of_term(call, index, rows.ids, SAET_INTEGERS, "ids"),
        .rows = part_of_term(call, index, rows.rows, SAET_INTEGERS, "rows"),
        .start = rows.start,
        .stop = rows.stop == 0 ? INT64_MAX : rows.stop,
        .skipped = rows.skipped,
    };
    if (t.skipped < 0 || t.skipped > INT64_MAX / 2)
        saet_fail(c, SAET_ERROR_ARGUMENT, "a term cannot skip %" PRId64 " columns", t.skipped);
    if (failed(c) || !t.ids || !t.source) return;
    int64_t entries = t.ids->array.count, width = trailing_count(&input->array);
    if (entries == 0 || width == 0) return;
    width += t.skipped;
    const saet_array *source = &t.source->array;
    int64_t source_rows = source->count / width;
    bool rows_fit =
        input->array.shape.rank > 0 && source_rows > 0 && source->count % width == 0 &&
        (input->array.shape.rank != 2 || (source->shape.rank > 0 && last_dim(source) == width));
    if (!rows_fit)
        saet_fail(c, SAET_ERROR_SHAPE, "the source %s does not hold rows of input %d",
                  saet_array_text(source).text, index);
    else if ((t.coefs && t.coefs->array.count != entries) ||
             (t.rows && t.rows->array.count != entries))
        saet_fail(c, SAET_ERROR_SHAPE,
                  "a term with %" PRId64 " ids needs as many coefficients and rows", entries);
    else if (!t.rows && entries % source_rows != 0)
        saet_fail(c, SAET_ERROR_SHAPE,
                  "%" PRId64 " ids do not fall evenly to %" PRId64 " source rows", entries,
                  source_rows);
    add_term(call, input, t);
}

void saet_add_grad_scaled_self(saet_call *call, int index, saet_tensor scales) {
    tensor *input = receiver(call, index);
    if (!input || !saet_lookup(call->c, scales)) return;
    tensor *coefs = part_of_term(call, index, scales, dtypes_that_add_to(input), "scales");
    if (coefs && (input->array.shape.rank == 0 || coefs->array.count != input->array.shape.dims[0]))
        saet_fail(call->c, SAET_ERROR_SHAPE, "input %d needs one scale for each row, not %s", index,
                  saet_array_text(&coefs->array).text);
    /* The term gets a new tensor over the input's memory. If it held the input itself, the input's
       own gradient would keep it alive for ever. */
    tensor *values = saet_row_major(call->c, saet_lookup(call->c, saet_input_tensor(call, index)));
    tensor *source = values ? saet_tensor_over(call->c, values->storage, &values->array) : NULL;
    add_term(call, input, (term){.source = source, .coefs = coefs});
}
