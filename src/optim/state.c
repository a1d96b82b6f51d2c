/* An optimiser's parameters, settings and moments. */
#include "optim/optim.h"
#include "tape/tape.h"

#include <inttypes.h>
#include <math.h>
#include <search.h>
#include <stdlib.h>

/* The addresses that a member's parameter takes up. No two members' overlap. */
typedef struct {
    uintptr_t start, end;
    int64_t index;
} place;

/* An empty parameter has no memory, so the address of its record stands in. */
static place place_of(const tensor *t, int64_t index) {
    const saet_array *a = &t->array;
    if (a->count == 0) return (place){(uintptr_t)t, (uintptr_t)t + 1, index};
    return (place){(uintptr_t)a->data, (uintptr_t)element_at(a->data, a->dtype, a->count), index};
}

/* Places that overlap compare as equal, so a search of the tree finds any overlap. */
static int compare_places(const void *left, const void *right) {
    const place *a = left, *b = right;
    return (a->start >= b->end) - (b->start >= a->end);
}

static member *member_overlapping(const saet_optim *o, const tensor *t) {
    place wanted = place_of(t, 0);
    place **found = tfind(&wanted, &o->places, compare_places);
    return found ? &o->members[(*found)->index] : NULL;
}

static void add_place(saet_ctx *c, saet_optim *o, const tensor *t) {
    place *added = failed(c) ? NULL : saet_realloc(c, NULL, 1, sizeof *added);
    if (!added) return;
    *added = place_of(t, o->count);
    if (tsearch(added, &o->places, compare_places)) return;
    saet_fail(c, SAET_ERROR_MEMORY, "optimiser: out of memory for another parameter");
    free(added);
}

static void forget_members_steps(saet_ctx *c, const saet_optim *o) {
    saet_forget_steps(c, o->members, (size_t)o->count * sizeof *o->members);
}

static void free_optim(saet_ctx *c, void *object) {
    saet_optim *o = object;
    if (c->steps == &o->steps) c->steps = NULL;
    saet_forget_steps(c, &o->steps, sizeof o->steps);
    forget_members_steps(c, o);
    for (member *m = o->members; m < o->members + o->count; m++) {
        saet_release(c, m->param);
        for (int i = 0; i < 2; i++) saet_release(c, m->moments[i]);
    }
    free(o->members);
    tdestroy(o->places, free);
}

const saet_object_type saet_optim_type = {"optimiser", free_optim};

saet_optim *saet_optim_new(saet_ctx *c, saet_optim_kind kind) {
    if ((unsigned)kind > SAET_ROW_ADAM)
        saet_fail(c, SAET_ERROR_ARGUMENT, "%d is not a kind of optimiser", (int)kind);
    member *none_yet =
        saet_realloc(c, NULL, 0, sizeof *none_yet); /* loops add to it, so it is never NULL */
    saet_optim *o = saet_tape(c) ? saet_object_new(c, &saet_optim_type, sizeof *o) : NULL;
    if (!o) {
        free(none_yet);
        return NULL;
    }
    o->members = none_yet;
    o->kind = kind;
    c->steps = &o->steps;
    return o;
}

void saet_optim_free(saet_ctx *c, saet_optim *o) {
    saet_object_free(c, &saet_optim_type, o);
}

void saet_optim_check_range(saet_ctx *c, const char *name, double value, double below) {
    if (!(value >= 0 && value < below))
        saet_fail(c, SAET_ERROR_ARGUMENT, "optimiser: %s is %g, but must be in [0, %g)", name,
                  value, below);
}

static void check_settings(saet_ctx *c, const saet_optim_settings *s) {
    if (s->beta1 == 0 && s->beta2 == 0 && s->eps == 0)
        saet_fail(c, SAET_ERROR_ARGUMENT,
                  "optimiser: the settings began as zeros; start from saet_optim_defaults()");
    saet_optim_check_range(c, "lr_scale", s->lr_scale, INFINITY);
    saet_optim_check_range(c, "beta1", s->beta1, 1);
    saet_optim_check_range(c, "beta2", s->beta2, 1);
    saet_optim_check_range(c, "eps", s->eps, INFINITY);
    saet_optim_check_range(c, "momentum", s->momentum, 1);
    saet_optim_check_range(c, "weight_decay", s->weight_decay, INFINITY);
    if (!(s->minimum < INFINITY))
        saet_fail(c, SAET_ERROR_ARGUMENT, "optimiser: the minimum is %g", s->minimum);
}

static void check_param(saet_ctx *c, const saet_optim *o, const tensor *t, bool unit_rows) {
    saet_text name = saet_array_text(&t->array);
    if (!t->is_param)
        saet_fail(c, SAET_ERROR_STATE,
                  "optimiser: %s is not a parameter: pass it through saet_param", name.text);
    if (!dtype_in(t->array.dtype, SAET_F32_F64))
        saet_fail(c, SAET_ERROR_DTYPE,
                  "optimiser: %s would lose small updates: keep weights in f32, and use the bf16 "
                  "precision",
                  name.text);
    if (!saet_is_row_major(&t->array))
        saet_fail(c, SAET_ERROR_SHAPE, "optimiser: %s is not row-major: use saet_clone", name.text);
    if (unit_rows && t->array.shape.rank < 2)
        saet_fail(c, SAET_ERROR_SHAPE, "optimiser: %s has no rows to keep at unit norm", name.text);
    if (o->count > 0 && o->members[0].param->array.device != t->array.device)
        saet_fail(c, SAET_ERROR_DEVICE,
                  "optimiser: its parameters must share a device: use one optimiser for each");
    if (member_overlapping(o, t))
        saet_fail(c, SAET_ERROR_ARGUMENT, "optimiser: %s was added already", name.text);
}

/* Shorter ones would cost the kernels more time than their weights do. */
enum { SHORTEST_SEGMENT = 32 };

static tensor *new_row_moment(saet_ctx *c, const saet_array *param, int64_t segments, int which) {
    if (which == 0) return saet_tensor_new(c, param->shape, SAET_BF16, param->device);
    int64_t rows = param->shape.dims[0];
    return saet_tensor_new(c, segments > 1 ? SAET_SHAPE(rows, segments) : SAET_SHAPE(rows),
                           param->dtype, param->device);
}

void saet_optim_add(saet_ctx *c, saet_optim *o, saet_tensor param,
                    const saet_optim_settings *settings) {
    member added = {.settings = settings ? *settings : saet_optim_defaults()};
    tensor *t = saet_object_check(c, &saet_optim_type, o) ? saet_lookup(c, param) : NULL;
    if (!t) return;
    check_settings(c, &added.settings);
    check_param(c, o, t, added.settings.unit_rows);
    if (o->count == o->capacity) forget_members_steps(c, o);
    member *members =
        failed(c) ? NULL : saet_grow(c, o->members, o->count, &o->capacity, sizeof *members);
    if (!members) return;
    o->members = members;

    saet_scope scope = saet_scope_begin(c);
    int moments = o->kind != SAET_SGD ? 2 : added.settings.momentum > 0;
    added.by_row = o->kind == SAET_ROW_ADAM && trailing_count(&t->array) > 1;
    bool has_segments =
        added.by_row && !added.settings.unit_rows && last_dim(&t->array) >= SHORTEST_SEGMENT;
    added.segments = has_segments ? trailing_count(&t->array) / last_dim(&t->array) : 1;
    for (int i = 0; i < moments; i++) {
        added.moments[i] =
            added.by_row ? new_row_moment(c, &t->array, added.segments, i) : saet_tensor_like(c, t);
        saet_tensor_fill(c, added.moments[i], 0);
    }
    add_place(c, o, t);
    if (!failed(c)) {
        added.param = saet_retain(t);
        for (int i = 0; i < moments; i++) saet_retain(added.moments[i]);
        members[o->count++] = added;
    }
    saet_scope_end(c, scope);
}

void saet_optim_clip(saet_ctx *c, saet_optim *o, double max_norm) {
    saet_optim_check_range(c, "the clipping norm", max_norm, INFINITY);
    if (saet_object_check(c, &saet_optim_type, o)) o->max_norm = max_norm;
}

saet_optim_kind saet_optim_kind_of(saet_ctx *c, const saet_optim *o) {
    return saet_object_check(c, &saet_optim_type, o) ? o->kind : SAET_ADAM;
}

double saet_optim_max_norm(saet_ctx *c, const saet_optim *o) {
    return saet_object_check(c, &saet_optim_type, o) ? o->max_norm : 0;
}

int64_t saet_optim_steps(saet_ctx *c, const saet_optim *o) {
    return saet_object_check(c, &saet_optim_type, o) ? o->steps : 0;
}

void saet_optim_set_steps(saet_ctx *c, saet_optim *o, int64_t steps) {
    if (steps < 0)
        saet_fail(c, SAET_ERROR_ARGUMENT, "optimiser: the steps cannot be %" PRId64, steps);
    if (!saet_object_check(c, &saet_optim_type, o)) return;
    saet_forget_steps(c, &o->steps, sizeof o->steps);
    forget_members_steps(c, o);
    o->steps = steps;
    for (member *m = o->members; m < o->members + o->count; m++) m->steps = steps;
}

saet_tensor saet_optim_param(saet_ctx *c, const saet_optim *o, int index) {
    if (!saet_object_check(c, &saet_optim_type, o) || index < 0 || index >= o->count)
        return SAET_NONE;
    return handle_of(o->members[index].param);
}

static member *member_for(saet_ctx *c, const saet_optim *o, saet_tensor param) {
    const tensor *t = saet_object_check(c, &saet_optim_type, o) ? saet_lookup(c, param) : NULL;
    if (!t) return NULL;
    member *m = member_overlapping(o, t);
    if (m && m->param == t) return m;
    saet_fail(c, SAET_ERROR_ARGUMENT, "optimiser: %s is not one of its parameters",
              saet_array_text(&t->array).text);
    return NULL;
}

void saet_optim_param_settings(saet_ctx *c, const saet_optim *o, saet_tensor param,
                               saet_optim_settings *settings) {
    if (!settings) saet_fail(c, SAET_ERROR_ARGUMENT, "optimiser: the settings to fill are NULL");
    const member *m = member_for(c, o, param);
    if (m && settings) *settings = m->settings;
}

int64_t saet_optim_param_steps(saet_ctx *c, const saet_optim *o, saet_tensor param) {
    const member *m = member_for(c, o, param);
    return m ? steps_of(o, m) : 0;
}

void saet_optim_set_param_steps(saet_ctx *c, saet_optim *o, saet_tensor param, int64_t steps) {
    member *m = member_for(c, o, param);
    if (m && (steps < 0 || steps > o->steps))
        saet_fail(c, SAET_ERROR_ARGUMENT,
                  "optimiser: a parameter cannot have taken %" PRId64 " of its %" PRId64 " steps",
                  steps, o->steps);
    if (!m || failed(c)) return;
    saet_forget_steps(c, &m->steps, sizeof m->steps);
    m->steps = steps;
}

saet_tensor saet_optim_moment(saet_ctx *c, const saet_optim *o, saet_tensor param, int which) {
    const tensor *t = saet_object_check(c, &saet_optim_type, o) ? saet_lookup(c, param) : NULL;
    if (!t) return SAET_NONE;
    const member *m = member_overlapping(o, t);
    if (m && m->param == t && (which == 0 || which == 1)) return handle_of(m->moments[which]);
    saet_fail(c, SAET_ERROR_ARGUMENT, "optimiser: it has no moment %d for %s", which,
              saet_array_text(&t->array).text);
    return SAET_NONE;
}
