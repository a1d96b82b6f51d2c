#include "tape/row_sum.h"
#include "tensor/derived.h"

static bool are_sorted(const saet_ctx *c, const tensor *ids, int64_t limit) {
    const derived *kept = &ids->storage->id_sort;
    return saet_derived_is_current(c, ids, kept) && kept->source == ids->array.data &&
           kept->count == ids->array.count && kept->parameter == limit;
}

static bool sort_ids(saet_ctx *c, tensor *ids, int64_t limit, const char *where, bool ahead,
                     id_sort *sort) {
    if (!ids || failed(c)) return false;
    derived *kept = &ids->storage->id_sort;
    int64_t count = ids->array.count;
    bool current = are_sorted(c, ids, limit);
    if (!current &&
        !saet_derived_renew(c, ids, kept, count, (size_t)(limit + 1 + count) * sizeof(int64_t)))
        return false;
    int64_t *memory = kept->result->data;
    *sort = (id_sort){.count = count,
                      .limit = limit,
                      .starts = memory,
                      .order = memory + limit + 1,
                      .ahead = ahead ? kept->result : NULL};
    if (!current) {
        device *d = c->devices[ids->array.device];
        saet_scope scope = saet_scope_begin(c);
        d->interface->sort_ids(c, d, &ids->array, sort, saet_fault_site(c, d->tag, where));
        saet_scope_end(c, scope);
        saet_collect_fault(c, SAET_CPU);
        kept->parameter = failed(c) ? -1 : limit;
    }
    /* The scope gets a reference, as sorting these ids for another limit would drop the cache's. */
    return saet_tensor_over(c, kept->result, &(saet_array){0}) != NULL;
}

bool saet_sort_ids(saet_ctx *c, tensor *ids, int64_t limit, const char *where, id_sort *sort) {
    return sort_ids(c, ids, limit, where, false, sort);
}

void saet_sort_ids_ahead(saet_ctx *c, tensor *ids, int64_t limit, const char *where) {
    id_sort unused;
    if (ids && ids->array.device != SAET_CPU && ids->array.count > 0)
        sort_ids(c, ids, limit, where, true, &unused);
}

/* The log2 of a run's length: 32 entries, or up to 1,024 where that would give over 4,096 runs, or
   over 8M sums. */
static int run_shift_for(int64_t entries, int64_t width) {
    int64_t most_runs = min_i64(4096, (1 << 23) / width);
    int shift = 5;
    while (shift < 10 && entries >> shift > most_runs) shift++;
    return shift;
}

static void plan_entries(saet_ctx *c, const term *t, const row_sum *sum, const char *where,
                         planned_term *planned) {
    device *d = c->devices[t->ids->array.device];
    term_plan plan = {.ids = t->ids->array,
                      .source_rows = t->source->array.count / planned->source_stride,
                      .width = sum->width,
                      .real = sum->real,
                      .site = saet_fault_site(c, d->tag, where)};
    if (t->rows) plan.rows = t->rows->array;
    if (!saet_sort_ids(c, t->ids, sum->rows, where, &plan.sort)) return;
    planned->starts = plan.sort.starts;
    planned->start = t->start;
    planned->stop = t->stop;
    planned->run_shift = run_shift_for(plan.sort.count, sum->width);
    planned->runs = divide_up(plan.sort.count, (int64_t)1 << planned->run_shift);
    if (d->tag != SAET_CPU)
        planned->busy_rows = saet_temporary_memory(c, d->tag, planned->runs, sizeof(int64_t));
    planned->entries = saet_temporary_memory(c, d->tag, plan.sort.count, sizeof(sorted_entry));
    planned->run_sums =
        saet_temporary_memory(c, d->tag, (plan.sort.count >> planned->run_shift) * sum->width,
                              saet_dtype_size(sum->real));
    plan.term = *planned;
    if (!failed(c) && plan.sort.count > 0) d->interface->plan_term(c, d, &plan);
    saet_collect_fault(c, SAET_CPU);
}

bool saet_plan_sum(saet_ctx *c, const saet_array *like, const term *terms, int count,
                   const char *where, row_sum *sum) {
    sum->rows = like->shape.rank > 0 ? like->shape.dims[0] : 1;
    sum->width = trailing_count(like);
    sum->real = real_dtype(like->dtype);
    sum->count = sum->width > 0 ? count : 0;
    for (int i = 0; i < sum->count && !failed(c); i++) {
        const term *t = &terms[i];
        planned_term *planned = &sum->terms[i];
        const saet_array *source = &t->source->array;
        *planned = (planned_term){.source = element_at(source->data, source->dtype, t->skipped),
                                  .source_dtype = source->dtype,
                                  .source_stride = t->skipped + sum->width};
        if (t->coefs) {
            planned->coefs = t->coefs->array.data;
            planned->coef_dtype = t->coefs->array.dtype;
        }
        if (t->ids) plan_entries(c, t, sum, where, planned);
    }
    return !failed(c);
}

void saet_sum_terms(saet_ctx *c, const saet_array *dst, const term *terms, int count,
                    const char *where) {
    if (failed(c)) return;
    saet_scope scope = saet_scope_begin(c);
    device *d = c->devices[dst->device];
    row_sum sum;
    if (saet_plan_sum(c, dst, terms, count, where, &sum) && dst->count > 0)
        d->interface->sum_rows(c, d, dst, &sum);
    saet_scope_end(c, scope);
}
