#include "tensor/derived.h"

bool saet_derived_is_current(const saet_ctx *c, const tensor *t, const derived *kept) {
    /* The user may refill wrapped memory after a tape reset without telling us, unless it is a
       parameter. So what was derived from it is trusted only until then. */
    bool may_have_changed = t->storage->outside_access && !t->is_param && kept->epoch != c->epoch;
    /* Sorting checks the ids. After an error is cleared, they must be checked again. */
    may_have_changed |= kept->errors_cleared != c->errors_cleared;
    return kept->result && kept->version == t->storage->version && !may_have_changed;
}

bool saet_derived_renew(saet_ctx *c, const tensor *t, derived *kept, int64_t count, size_t bytes) {
    device *d = c->devices[t->array.device];
    saet_storage_release(kept->result);
    *kept = (derived){.result = saet_storage_new(c, d, d->memory, bytes),
                      .source = t->array.data,
                      .count = count,
                      .version = t->storage->version,
                      .epoch = c->epoch,
                      .errors_cleared = c->errors_cleared};
    return kept->result != NULL;
}

tensor *saet_bf16_copy(saet_ctx *c, tensor *t) {
    if (!t || failed(c)) return NULL;
    /* The copy covers the view's whole span, so a transpose or a slice of it finds the same one. */
    derived *kept = &t->storage->bf16_copy;
    int64_t span = saet_array_span(&t->array);
    int64_t start =
        ((intptr_t)t->array.data - (intptr_t)kept->source) / element_bytes(t->array.dtype);
    if (!saet_derived_is_current(c, t, kept) || start < 0 || start + span > kept->count) {
        if (!saet_derived_renew(c, t, kept, span, (size_t)span * sizeof(uint16_t))) return NULL;
        start = 0;
        device *d = c->devices[t->array.device];
        saet_array exact = saet_array_over(t->array.data, SAET_SHAPE(span), t->array.dtype, d->tag);
        saet_array rounded = saet_array_over(kept->result->data, exact.shape, SAET_BF16, d->tag);
        saet_storage_settle(c, t->storage);
        if (span > 0) d->interface->copy(c, d, &rounded, &exact, false);
    }
    saet_array view = t->array;
    view.dtype = SAET_BF16;
    view.data = (uint16_t *)kept->result->data + start;
    return saet_tensor_over(c, kept->result, &view);
}

static bool covers_exactly(const saet_ctx *c, const tensor *t, const derived *kept) {
    return saet_derived_is_current(c, t, kept) && kept->source == t->array.data &&
           kept->count == t->array.count;
}

byte_rows saet_byte_copy(const saet_ctx *c, const tensor *t) {
    const derived *kept = &t->storage->byte_copy;
    int64_t width = trailing_count(&t->array);
    bool is_current = covers_exactly(c, t, kept) && kept->parameter == width;
    return byte_rows_in(is_current ? kept->result->data : NULL, t->array.shape.dims[0], width);
}

byte_rows saet_new_byte_copy(saet_ctx *c, const tensor *t) {
    derived *kept = &t->storage->byte_copy;
    int64_t width = trailing_count(&t->array);
    saet_derived_renew(c, t, kept, t->array.count, byte_rows_size(t->array.shape.dims[0], width));
    kept->parameter = width;
    return saet_byte_copy(c, t);
}

weight_copies saet_write_keeping_copies(saet_ctx *c, tensor *t, bool whole_rows) {
    storage *s = t->storage;
    weight_copies copies = {0};
    if (whole_rows) copies.bytes = saet_byte_copy(c, t);
    if (covers_exactly(c, t, &s->bf16_copy) && s->bf16_copy.result->references == 1)
        copies.bf16 = s->bf16_copy.result->data;
    saet_storage_settle(c, s);
    s->version++;
    if (copies.bf16) s->bf16_copy.version = s->version;
    if (copies.bytes.values) s->byte_copy.version = s->version;
    return copies;
}
