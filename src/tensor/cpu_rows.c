/* Sorting ids and summing into rows, on the CPU. */
#include "tensor/cpu_rows.h"
#include "tensor/cpu_device.h"

#ifndef CPU_VARIANT

/* A counting sort. Bad ids count as `limit`, which puts them last. */
void saet_cpu_sort_ids(saet_ctx *c, device *d, const saet_array *ids, const id_sort *sort,
                       fault_site site) {
    (void)c, (void)d;
    int64_t *ends = sort->starts;
    memset(ends, 0, (size_t)(sort->limit + 1) * sizeof *ends);
    for (int64_t i = 0; i < sort->count; i++) {
        int64_t id = checked_id(ids->data, ids->dtype, i, sort->limit, site);
        ends[id < 0 ? sort->limit : id]++;
    }
    for (int64_t id = 1; id <= sort->limit; id++) ends[id] += ends[id - 1];
    /* Filling each id's stretch from its end keeps the order, and leaves the starts behind. */
    for (int64_t i = sort->count - 1; i >= 0; i--) {
        int64_t id = checked_id(ids->data, ids->dtype, i, sort->limit, site);
        sort->order[--ends[id < 0 ? sort->limit : id]] = i;
    }
}

CPU_DECLARE(plan_term, saet_ctx *c, const term_plan *plan);
CPU_DECLARE(sum_rows, saet_ctx *c, const saet_array *dst, const row_sum *sum);

void saet_cpu_plan_term(saet_ctx *c, device *d, const term_plan *plan) {
    (void)d;
    CPU_PICK(c, plan_term, plan->real)(c, plan);
}

void saet_cpu_sum_rows(saet_ctx *c, device *d, const saet_array *dst, const row_sum *sum) {
    (void)d;
    CPU_PICK(c, sum_rows, sum->real)(c, dst, sum);
}

#else

CPU_FUNCTION(plan_term, saet_ctx *c, const term_plan *plan) {
    const planned_term *t = &plan->term;
    int64_t length = (int64_t)1 << t->run_shift, count = plan->sort.count;
    PARALLEL_FOR_UNEVEN(c, count * plan->width, 8)
    for (int64_t run = 0; run < t->runs; run++) {
        int64_t first = run * length, last = min_i64(first + length, count);
        for (int64_t i = first; i < last; i++) t->entries[i] = look_up_entry(plan, i);
        if (!run_is_whole(plan, first)) continue;
        for (int64_t i = 0; i < chunk_count(1, plan->width); i++) {
            chunk at = chunk_at(i, plan->width);
            real *sum = (real *)t->run_sums + run * plan->width + at.column;
            fill_reals(sum, 0, at.count);
            add_entries(sum, t, first, last, at);
        }
    }
}

CPU_FUNCTION(sum_rows, saet_ctx *c, const saet_array *dst, const row_sum *sum) {
    PARALLEL_FOR_UNEVEN(c, dst->count * 4, (int)divide_up(32768, min_i64(sum->width, CHUNK) + 16))
    for (int64_t i = 0; i < chunk_count(sum->rows, sum->width); i++) {
        chunk at = chunk_at(i, sum->width);
        real buffer[CHUNK]; /* never in place, since a term may read dst */
        build_chunk(buffer, sum, at);
        store_reals(strip_of(dst, at.row * sum->width + at.column), buffer, at.count);
    }
}

#endif
