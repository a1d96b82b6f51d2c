/* A gradient is a short list of terms. They are folded into one dense tensor only when something
   needs it dense, or when one of them is about to lose what it reads. */
#include "tape/tape.h"

#include <stdlib.h>

/* Dense terms are as large as their tensor, so few may wait. */
enum { MAX_DENSE_TERMS = 4, TERM_PARTS = 4 };

static tensor *part(const term *t, int index) {
    return (tensor *[TERM_PARTS]){t->source, t->coefs, t->ids, t->rows}[index];
}

static bool is_dense(const term *t) {
    return !t->ids && !t->coefs;
}

static gradient *gradient_of(saet_ctx *c, tensor *t) {
    if (t->gradient) return t->gradient;
    gradient *g = t->gradient = saet_realloc(c, NULL, 1, sizeof *g);
    if (!g) return NULL;
    *g = (gradient){.owner = t, .next = c->tape->gradients};
    if (g->next) g->next->previous = g;
    return c->tape->gradients = g;
}

static void append(gradient *g, term t) {
    for (int i = 0; i < TERM_PARTS; i++)
        if (part(&t, i)) saet_retain(part(&t, i))->storage->term_readers++;
    g->terms[g->count++] = t;
}

void saet_drop_terms(saet_ctx *c, tensor *t) {
    while (term_count(t) > 0) {
        term dropped = t->gradient->terms[--t->gradient->count];
        for (int i = 0; i < TERM_PARTS; i++) {
            if (part(&dropped, i)) part(&dropped, i)->storage->term_readers--;
            saet_release(c, part(&dropped, i));
        }
    }
}

void saet_free_gradient(saet_ctx *c, tensor *t) {
    gradient *g = t->gradient;
    if (!g) return;
    saet_retain(t); /* in case a term holds the last other reference */
    saet_drop_terms(c, t);
    saet_release(c, g->buffer);
    t->references--;
    *(g->previous ? &g->previous->next : &c->tape->gradients) = g->next;
    if (g->next) g->next->previous = g->previous;
    t->gradient = NULL;
    free(g);
}

static bool is_folded(const gradient *g) {
    return g->count == 1 && is_dense(&g->terms[0]);
}

/* A dense term that nothing else can see, so that the sum can overwrite it. */
static tensor *reusable_term(const gradient *g) {
    for (const term *t = g->terms; t < g->terms + g->count; t++) {
        const storage *s = t->source->storage;
        if (is_dense(t) && t->source->references == 1 && s->references == 1 && !s->outside_access)
            return t->source;
    }
    return NULL;
}

/* Sums the terms into `into`, or into any memory if that is NULL. */
static void fold(saet_ctx *c, gradient *g, tensor *into) {
    const tensor *owner = g->owner;
    saet_scope scope = saet_scope_begin(c);
    if (into)
        saet_fold_readers_of(c, into->storage, owner);
    else
        into = reusable_term(g);
    if (!into)
        into = saet_tensor_new(c, owner->array.shape, owner->array.dtype, owner->array.device);
    if (into) saet_sum_terms(c, &into->array, g->terms, g->count, "a gradient's term");
    if (into && !failed(c)) {
        into->storage->version++;
        saet_retain(into);
        saet_drop_terms(c, g->owner);
        append(g, (term){.source = into});
        saet_release(c, into);
    }
    saet_scope_end(c, scope);
}

/* What has been summed into the user's buffer is the gradient itself, and follows their writes. */
static bool is_in_buffer(const gradient *g, const term *t) {
    return is_dense(t) && t->source == g->buffer;
}

static bool would_overwrite_a_term(const gradient *g) {
    for (const term *t = g->terms; t < g->terms + g->count; t++)
        for (int i = 0; i < TERM_PARTS && !is_in_buffer(g, t); i++)
            if (part(t, i) && saet_arrays_overlap(&part(t, i)->array, &g->buffer->array))
                return true;
    return false;
}

tensor *saet_dense_gradient(saet_ctx *c, tensor *t) {
    gradient *g = failed(c) ? NULL : gradient_of(c, t);
    if (!g) return NULL;
    if (g->buffer && would_overwrite_a_term(g)) fold(c, g, NULL);
    if (!is_folded(g) || (g->buffer && g->terms[0].source != g->buffer)) fold(c, g, g->buffer);
    return failed(c) ? NULL : g->terms[0].source;
}

void saet_add_term(saet_ctx *c, tensor *t, term added) {
    gradient *g = failed(c) ? NULL : gradient_of(c, t);
    if (!g) return;
    int dense_terms = 0;
    for (int i = 0; i < g->count; i++) dense_terms += is_dense(&g->terms[i]);
    if (g->count == MAX_TERMS || dense_terms == MAX_DENSE_TERMS) fold(c, g, NULL);
    if (!failed(c)) append(g, added);
}

static bool reads(const gradient *g, const storage *s) {
    for (const term *t = g->terms; t < g->terms + g->count; t++)
        for (int i = 0; i < TERM_PARTS && !is_in_buffer(g, t); i++)
            if (part(t, i) && part(t, i)->storage == s) return true;
    return false;
}

/* Folding can free tensors and their gradients, so the list is walked with each owner held. */
static void fold_where(saet_ctx *c, bool (*chosen)(const gradient *g, const storage *s),
                       const storage *s, const tensor *spared) {
    tensor *owner = c->tape->gradients ? saet_retain(c->tape->gradients->owner) : NULL;
    while (owner) {
        gradient *g = owner->gradient;
        if (owner != spared && chosen(g, s)) fold(c, g, NULL);
        tensor *next = g->next ? saet_retain(g->next->owner) : NULL;
        saet_release(c, owner);
        owner = next;
    }
}

void saet_fold_readers_of(saet_ctx *c, const storage *s, const tensor *spared) {
    if (s->term_readers > 0) fold_where(c, reads, s, spared);
}

static bool leans_on_others(const gradient *g, const storage *unused) {
    (void)unused;
    if (!is_folded(g)) return g->count > 0;
    return g->terms[0].source->storage->outside_access && g->terms[0].source != g->buffer;
}

void saet_fold_all_gradients(saet_ctx *c) {
    fold_where(c, leans_on_others, NULL, NULL);
}

void saet_drop_all_gradients(saet_ctx *c) {
    for (uint32_t slot = 0; slot < c->tensors.count; slot++) {
        tensor *t = c->tensors.slots[slot];
        if (term_count(t) == 0) continue;
        saet_drop_terms(c, saet_retain(t));
        saet_release(c, t);
    }
}

static tensor *look_up_param(saet_ctx *c, saet_tensor handle) {
    tensor *t = saet_lookup(c, handle);
    if (!t || t->is_param) return t;
    saet_fail(c, SAET_ERROR_STATE,
              "%s is not a parameter: pass it through saet_param before using it",
              saet_array_text(&t->array).text);
    return NULL;
}

saet_tensor saet_grad(saet_ctx *c, saet_tensor param) {
    tensor *t = look_up_param(c, param);
    tensor *dense = t ? saet_dense_gradient(c, t) : NULL;
    /* A term that passed through unchanged may be the caller's cotangent, or another's gradient. */
    if (dense && !t->gradient->buffer && !reusable_term(t->gradient)) {
        fold(c, t->gradient, NULL);
        dense = saet_dense_gradient(c, t);
    }
    return dense ? handle_of(saet_tensor_over(c, dense->storage, &dense->array)) : SAET_NONE;
}

void saet_zero_grad(saet_ctx *c, saet_tensor param) {
    tensor *t = look_up_param(c, param);
    if (t) saet_drop_terms(c, t);
}

void saet_freeze(saet_ctx *c, saet_tensor param, bool frozen) {
    tensor *t = look_up_param(c, param);
    if (t) t->frozen = frozen;
}

void saet_grad_into(saet_ctx *c, saet_tensor param, saet_tensor buffer_handle) {
    tensor *t = look_up_param(c, param), *buffer = saet_lookup_optional(c, buffer_handle);
    gradient *g = failed(c) ? NULL : gradient_of(c, t);
    if (!g) return;
    const saet_array *wanted = &t->array, *given = buffer ? &buffer->array : NULL;
    if (given && (!saet_same_shape(given->shape, wanted->shape) || given->dtype != wanted->dtype ||
                  given->device != wanted->device || !saet_is_row_major(given) ||
                  saet_arrays_overlap(given, wanted))) {
        saet_fail(c, SAET_ERROR_SHAPE,
                  "the buffer for a gradient must be a separate row-major %s on %s",
                  saet_array_text(wanted).text, c->devices[wanted->device]->name);
        return;
    }
    if (g->buffer && g->count > 0) fold(c, g, NULL);
    saet_retain(buffer);
    saet_release(c, g->buffer);
    g->buffer = buffer;
}
