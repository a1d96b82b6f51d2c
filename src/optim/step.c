/* An optimiser's step. The host only describes each parameter's update, as an update_job. One
   kernel then sums the gradient's terms and applies the rule, a row at a time: see update.h. */
#include "optim/optim.h"
#include "saetape/dist.h"
#include "saetape/ops.h"
#include "saetape/random.h"
#include "tape/debug/debug.h"
#include "tape/gradient.h"

#include <math.h>

static bool takes_part(const member *m) {
    return !m->param->frozen && m->param->array.count > 0;
}

/* The numbers of the formula in update_math.h, for this step. */
static void set_rule(const saet_optim *o, member *m, double lr) {
    const saet_optim_settings *s = &m->settings;
    double *rule = m->job.rule, t = (double)steps_of(o, m) + 1;
    bool adam = o->kind != SAET_SGD, shrinks = adam && o->kind != SAET_ADAM;
    lr *= s->lr_scale;
    rule[STEP_SIZE] = adam ? lr / (1 - pow(s->beta1, t)) : lr;
    rule[KEEP_FIRST] = adam ? s->beta1 : s->momentum;
    rule[ADD_FIRST] = adam ? 1 - s->beta1 : 1;
    rule[KEEP_SECOND] = s->beta2;
    rule[ADD_SECOND] = 1 - s->beta2;
    rule[SECOND_SCALE] = 1 / sqrt(1 - pow(s->beta2, t));
    rule[EPSILON] = s->eps;
    rule[WEIGHT_PULL] = shrinks ? 0 : s->weight_decay;
    rule[WEIGHT_SHRINK] = shrinks ? 1 - lr * s->weight_decay : 1;
    rule[LOWEST_WEIGHT] = s->minimum;
}

/* The kernels work a row at a time, and short rows are slow. Where only dense terms are summed and
   nothing is done by row, the shape does not matter, so a vector or a narrow matrix is reshaped to
   longer rows. */
static saet_array shape_for_update(const member *m) {
    saet_array a = m->param->array;
    bool rows_matter = m->settings.unit_rows || m->by_row || m->param->storage->byte_copy.result;
    for (int i = 0; i < term_count(m->param); i++)
        rows_matter |= m->param->gradient->terms[i].ids || m->param->gradient->terms[i].coefs;
    if (rows_matter || trailing_count(&a) >= 256) return a;
    int64_t width = a.count % 512 == 0 ? 512 : a.count;
    return saet_array_over(a.data, SAET_SHAPE(a.count / width, width), a.dtype, a.device);
}

static void plan_update(saet_ctx *c, const saet_optim *o, member *m, double lr) {
    tensor *t = m->param;
    update_job *job = &m->job;
    saet_rng noise = saet_rng_new(0, (uint64_t)steps_of(o, m));
    *job = (update_job){.weights = t->array.data,
                        .unit_rows = m->settings.unit_rows,
                        .by_row = m->by_row,
                        .segments = m->segments,
                        .noise = (uint32_t)saet_rng_bits(&noise),
                        .max_norm = o->max_norm,
                        .fault_flag = c->devices[t->array.device]->fault_flag};
    if (m->moments[0]) job->first = m->moments[0]->array.data;
    if (m->moments[1]) job->second = m->moments[1]->array.data;
    set_rule(o, m, lr);
    saet_array like = shape_for_update(m);
    saet_plan_sum(c, &like, t->gradient ? t->gradient->terms : NULL, term_count(t),
                  "a gradient's term", &job->gradient);
}

/* The step overwrites the weights row by row, so any term that reads them is folded first. A term
   in which each row reads only its own old weights can stay. */
static void fold_terms_that_read_params(saet_ctx *c, const member *m) {
    tensor *t = m->param;
    saet_fold_readers_of(c, t->storage, t);
    for (int i = 0; i < term_count(t); i++) {
        const term *own = &t->gradient->terms[i];
        bool reads_other_rows = own->source->storage == t->storage &&
                                (own->ids || own->source->array.data != t->array.data);
        if (reads_other_rows || (own->coefs && own->coefs->storage == t->storage))
            saet_dense_gradient(c, t);
    }
    /* A vector's gradient is made dense: that costs no more, and the GPU's kernel needs it so. */
    for (int i = 0; i < term_count(t) && trailing_count(&t->array) == 1; i++)
        if (t->gradient->terms[i].ids || t->gradient->terms[i].coefs) saet_dense_gradient(c, t);
    for (int i = 0; i < 2; i++)
        if (m->moments[i]) saet_storage_will_write(c, m->moments[i]->storage);
}

static void check_terms_are_finite(saet_ctx *c, const saet_optim *o, device *d) {
    enum { AT_ONCE = 16 };
    saet_array arrays[AT_ONCE];
    int count = 0;
    const tensor *shared = NULL; /* a source that terms skip columns of is not checked for each */
    fault_site site = saet_fault_site(c, d->tag, "a gradient");
    for (const member *m = o->members; m < o->members + o->count; m++) {
        for (int i = 0; takes_part(m) && i < term_count(m->param); i++) {
            const term *t = &m->param->gradient->terms[i];
            if (t->source->storage != m->param->storage && t->source != shared)
                arrays[count++] = t->source->array;
            if (t->skipped > 0) shared = t->source;
            if (t->coefs) arrays[count++] = t->coefs->array;
            if (count + 2 <= AT_ONCE) continue;
            d->interface->check_finite(c, d, arrays, count, false, site);
            count = 0;
        }
    }
    if (count > 0) d->interface->check_finite(c, d, arrays, count, false, site);
    saet_collect_fault(c, SAET_CPU);
}

static void run(saet_ctx *c, device *d, const update_job *job) {
    if (!failed(c)) KERNEL_FOR(d->tag, saet_update_cpu, saet_update_cuda)(c, d, job);
}

static bool has_shards(const saet_optim *o) {
    for (const member *m = o->members; m < o->members + o->count; m++)
        if (m->settings.sharded) return true;
    return false;
}

/* The squared norm of all gradients together, for clipping. It stays on the device. */
static const double *squared_norm(saet_ctx *c, const saet_optim *o, device *d) {
    /* A parameter that is not sharded is the same on all ranks, so only rank 0 counts it. */
    bool shards_only = has_shards(o) && saet_rank(c) > 0;
    int64_t rows = 0;
    for (const member *m = o->members; m < o->members + o->count; m++)
        if (takes_part(m) && (m->settings.sharded || !shards_only)) rows += m->job.gradient.rows;
    const tensor *squares = saet_tensor_new(c, SAET_SHAPE(rows), SAET_F64, d->tag);
    double *next = squares ? squares->array.data : NULL;
    for (member *m = o->members; next && m < o->members + o->count; m++) {
        if (!takes_part(m) || (shards_only && !m->settings.sharded)) continue;
        update_job measure = m->job;
        measure.row_squares = next;
        measure.segments = 1;
        run(c, d, &measure);
        next += m->job.gradient.rows;
    }
    saet_tensor total = saet_sum(c, handle_of(squares), 0);
    return saet_read(c, has_shards(o) ? saet_all_sum(c, total) : total).data;
}

/* All that can fail comes before the first weight is written. */
static void step(saet_ctx *c, saet_optim *o, device *d, double lr) {
    member *end = o->members + o->count;
    for (member *m = o->members; m < end; m++)
        if (takes_part(m)) fold_terms_that_read_params(c, m);
    for (member *m = o->members; m < end; m++)
        if (takes_part(m)) plan_update(c, o, m, lr);
    if (!failed(c)) check_terms_are_finite(c, o, d);
    const double *total_square = o->max_norm > 0 ? squared_norm(c, o, d) : NULL;
    for (member *m = o->members; m < end && !failed(c); m++) {
        if (!takes_part(m)) continue;
        m->job.total_square = total_square;
        m->job.copies = saet_write_keeping_copies(c, m->param, m->segments == 1);
        run(c, d, &m->job);
    }
}

void saet_optim_step(saet_ctx *c, saet_optim *o, double lr) {
    saet_optim_check_range(c, "the learning rate", lr, INFINITY);
    if (!saet_object_check(c, &saet_optim_type, o)) return;
    c->steps = &o->steps;
    saet_device tag = o->count > 0 ? o->members[0].param->array.device : SAET_CPU;
    if (o->count > 0) {
        device *d = c->devices[tag];
        saet_scope scope = saet_scope_begin(c);
        saet_timer_start(c, d, "optim_step", false);
        step(c, o, d, lr);
        saet_timer_stop(c);
        saet_scope_end(c, scope);
    }
    for (member *m = o->members; m < o->members + o->count; m++) saet_drop_terms(c, m->param);
    if (failed(c)) return;
    saet_count_step(c, tag, &o->steps);
    for (member *m = o->members; m < o->members + o->count; m++)
        if (!m->param->frozen) saet_count_step(c, tag, &m->steps);
}
