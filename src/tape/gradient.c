/* A gradient is a short list of terms. They are folded into one dense tensor only when something
   needs it dense, or when one of them is about to lose what it reads. */
#include "tape/tape.h"

#include <stdlib.h>

/* Dense terms are as large as their tensor, so few may wait. */
enum { MAX_DENSE_TERMS = 4 };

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
    /* The terms and readers are many, and each is set when it comes into use. */
    g->owner = t;
    g->buffer = NULL;
    g->count = 0;
    g->previous = NULL;
    g->next = c->tape->gradients;
    if (g->next) g->next->previous = g;
    return c->tape->gradients = g;
}

/* What has been summed into the user's buffer is the gradient itself, and follows their writes. */
static bool is_in_buffer(const gradient *g, const term *t) {
    return is_dense(t) && t->source == g->buffer;
}

static void start_reading(term_reader *r, gradient *g, storage *s) {
    *r = (term_reader){.gradient = g, .next = s->readers};
    if (r->next) r->next->previous = r;
    s->readers = r;
}

static void stop_reading(const term_reader *r, storage *s) {
    *(r->previous ? &r->previous->next : &s->readers) = r->next;
    if (r->next) r->next->previous = r->previous;
}

static void append(gradient *g, term t) {
    for (int i = 0; i < TERM_PARTS; i++) {
        tensor *read = saet_retain(part(&t, i));
        term_reader *r = &g->readers[g->count][i];
        r->gradient = NULL;
        if (read && !is_in_buffer(g, &t)) start_reading(r, g, read->storage);
    }
    g->terms[g->count++] = t;
}

void saet_drop_terms(saet_ctx *c, tensor *t) {
    while (term_count(t) > 0) {
        gradient *g = t->gradient;
        term dropped = g->terms[--g->count];
        for (int i = 0; i < TERM_PARTS; i++) {
            const term_reader *r = &g->readers[g->count][i];
            if (r->gradient) stop_reading(r, part(&dropped, i)->storage);
        }
        for (int i = 0; i < TERM_PARTS; i++) saet_release(c, part(&dropped, i));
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

/* Sums the terms into new memory, so that the gradient reads nothing of what it read before. */
static void fold_apart(saet_ctx *c, gradient *g) {
    const saet_array *like = &g->owner->array;
    saet_scope scope = saet_scope_begin(c);
    tensor *sum = saet_tensor_new(c, like->shape, like->dtype, like->device);
    if (sum) fold(c, g, sum);
    saet_scope_end(c, scope);
}

/* A folded gradient leaves the list, and may take others with it, so each search starts anew. */
void saet_fold_readers_of(saet_ctx *c, const storage *s, const tensor *spared) {
    while (!failed(c)) {
        const term_reader *r = s->readers;
        while (r && r->gradient->owner == spared) r = r->next;
        if (!r) return;
        tensor *owner = saet_retain(r->gradient->owner);
        fold_apart(c, owner->gradient);
        saet_release(c, owner);
    }
}

/* A visit can free tensors and their gradients, so the list is walked with each owner held. */
static void visit_gradients(saet_ctx *c, void (*visit)(saet_ctx *c, gradient *g, uint64_t pass),
                            uint64_t pass) {
    tensor *owner = c->tape->gradients ? saet_retain(c->tape->gradients->owner) : NULL;
    while (owner) {
        const gradient *after = owner->gradient->next;
        tensor *next = after ? saet_retain(after->owner) : NULL;
        visit(c, owner->gradient, pass);
        saet_release(c, owner);
        owner = next;
    }
}

static bool leans_on_others(const gradient *g) {
    if (!is_folded(g)) return g->count > 0;
    return g->terms[0].source->storage->outside_access && g->terms[0].source != g->buffer;
}

static void fold_or_free(saet_ctx *c, gradient *g, uint64_t unused) {
    (void)unused;
    if (leans_on_others(g))
        fold(c, g, NULL);
    else if (g->count == 0 && !g->buffer)
        saet_free_gradient(c, g->owner);
}

void saet_fold_all_gradients(saet_ctx *c) {
    visit_gradients(c, fold_or_free, 0);
}

static void fill_buffer(saet_ctx *c, gradient *g, uint64_t unused) {
    (void)unused;
    if (g->buffer && saet_requires_grad(c, g->owner)) saet_dense_gradient(c, g->owner);
}

void saet_fill_gradient_buffers(saet_ctx *c) {
    visit_gradients(c, fill_buffer, 0);
}

static void drop_if_reached(saet_ctx *c, gradient *g, uint64_t pass) {
    if (g->owner->reached_in >= pass) saet_drop_terms(c, g->owner);
}

void saet_drop_gradients_since(saet_ctx *c, uint64_t pass) {
    visit_gradients(c, drop_if_reached, pass);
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
