/* Summing terms into the rows of a matrix, with the same bits every time.

   Many entries of a factored term may add to one row. Atomic additions would come in any order, and
   float addition is not associative. So a device takes three stages:

       1. sort_ids     sorts the entries by id, stably, so that each row's entries lie together;
       2. plan_term    looks up each entry's source row and coefficient, in that order;
       3. sum_rows     gives each row to one thread, which adds its entries in that order.

   The optimiser does the third stage itself, and uses each row's sum without ever storing it. */
#ifndef SAETAPE_TAPE_ROW_SUM_H
#define SAETAPE_TAPE_ROW_SUM_H

#include "tensor/tensor.h"

SAET_BEGIN_DECLS

enum { MAX_TERMS = 32 };

/* One term of a sum [rows, width], as the tape holds it. All of its tensors are row-major. An entry
   is one position i in `ids`.

       with ids:      row ids[i] += coefs[i] * source[rows[i]], for the ids in [start, stop)
       without ids:   row j      += coefs[j] * source[j]

   NULL coefs mean 1, so a dense term is just a source. NULL rows mean that each source row has the
   same number k of entries, in order: rows[i] = i / k. With ids, the source may have `skipped` more
   columns at its left, so that terms of several widths can share it. */
typedef struct {
    tensor *source, *coefs, *ids, *rows;
    int64_t start, stop, skipped;
} term;

/* The rest is how kernels see terms. It is not needed to understand the tape. */

/* Entries sorted by id. Those of id j are order[p] for starts[j] <= p < starts[j + 1], in their
   original order. Entries whose id is outside [0, limit) lie from starts[limit] on. */
struct id_sort {
    int64_t count, limit;
    int64_t *starts, *order;
    storage *ahead; /* or NULL: the memory of both arrays, for a sort on a second stream */
};

/* An entry in sorted order, with its lookups done. */
typedef struct __attribute__((aligned(16))) {
    int64_t offset; /* of its row in the source */
    union {
        float f32;
        double f64;
    } coef; /* in the sum's real dtype */
} sorted_entry;

/* A term with its lookups done. One id can take most of the entries, as a latent that always fires
   does, and its thread would hold up the rest. So the sorted entries are cut into runs of equal
   length, and each run that has a single id is summed beforehand, in parallel. */
typedef struct {
    const void *source, *coefs;
    saet_dtype source_dtype, coef_dtype;
    int64_t source_stride; /* from one of its rows to the next */
    const int64_t *starts; /* NULL for a term without ids */
    sorted_entry *entries;
    void *run_sums; /* [entries / run length, width], in the sum's real dtype */
    int run_shift;  /* the logarithm of the run length */
    int64_t start, stop;
    int64_t runs;
    /* On a GPU: for each run, a row with many entries that starts there, or -1. */
    int64_t *busy_rows;
} planned_term;

struct row_sum {
    int64_t rows, width;
    saet_dtype real; /* f32 or f64 */
    int count;
    planned_term terms[MAX_TERMS];
};

/* The second stage's work: filling in a planned term's entries and run sums. */
struct term_plan {
    planned_term term;
    id_sort sort;
    saet_array ids, rows;
    int64_t source_rows, width;
    saet_dtype real;
    fault_site site;
};

/* How many of the rising `values` lie below `bound`. */
SHARED_INLINE int64_t count_below(const int64_t *values, int64_t count, int64_t bound) {
    int64_t low = 0;
    while (low < count) {
        int64_t middle = low + (count - low) / 2;
        if (values[middle] < bound)
            low = middle + 1;
        else
            count = middle;
    }
    return low;
}

/* A row's sorted entries: single ones in [first, runs_from), whole runs in [runs_from, runs_to),
   and single ones again in [runs_to, last). */
typedef struct {
    int64_t first, runs_from, runs_to, last;
} row_entries;

SHARED_INLINE row_entries entries_of_row(const planned_term *t, int64_t row) {
    row_entries e = {0, 0, 0, 0};
    if (row < t->start || row >= t->stop) return e;
    e.first = t->starts[row];
    e.last = t->starts[row + 1];
    int64_t within_run = ((int64_t)1 << t->run_shift) - 1;
    e.runs_from = min_i64((e.first + within_run) & ~within_run, e.last);
    e.runs_to = max_i64(e.last & ~within_run, e.runs_from);
    return e;
}

/* True if the run that starts at this sorted position has a single id, which the term covers. */
SHARED_INLINE bool run_is_whole(const term_plan *plan, int64_t position) {
    int64_t end = position + ((int64_t)1 << plan->term.run_shift);
    if (end > plan->sort.starts[plan->sort.limit]) return false;
    int64_t id = load_integer(plan->ids.data, plan->ids.dtype, plan->sort.order[position]);
    return id >= plan->term.start && id < plan->term.stop && plan->sort.starts[id + 1] >= end;
}

SHARED_INLINE sorted_entry look_up_entry(const term_plan *plan, int64_t position) {
    int64_t i = plan->sort.order[position];
    int64_t row = plan->rows.data ? checked_id(plan->rows.data, plan->rows.dtype, i,
                                               plan->source_rows, plan->site)
                                  : i / (plan->sort.count / plan->source_rows);
    sorted_entry entry = {0, {0}};
    if (row < 0) return entry;
    entry.offset = row * plan->term.source_stride;
    const planned_term *t = &plan->term;
    if (plan->real == SAET_F64)
        entry.coef.f64 = t->coefs ? load_f64(t->coefs, t->coef_dtype, i) : 1;
    else
        entry.coef.f32 = t->coefs ? load_f32(t->coefs, t->coef_dtype, i) : 1;
    return entry;
}

/* Sorts row-major ids in [0, limit). The result is cached with their storage (tensor/derived.h).
   Here and below, `where` names the work in the error for a bad id. */
bool saet_sort_ids(saet_ctx *c, tensor *ids, int64_t limit, const char *where, id_sort *sort);
/* Starts a sort that a backward will need, where the device can run it beside other work. */
void saet_sort_ids_ahead(saet_ctx *c, tensor *ids, int64_t limit, const char *where);
/* The first two stages, for terms whose sum has the shape and dtype of `like`. The plan's memory
   belongs to the current scope. */
bool saet_plan_sum(saet_ctx *c, const saet_array *like, const term *terms, int count,
                   const char *where, row_sum *sum);
/* Overwrites the row-major `dst` with the sum of the terms. */
void saet_sum_terms(saet_ctx *c, const saet_array *dst, const term *terms, int count,
                    const char *where);

SAET_END_DECLS
#endif
