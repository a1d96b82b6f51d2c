/* Summing into rows. */
#include "cuda/row_sum.cuh"

namespace {

constexpr int MOST_WARPS = 16;

/* A row with many entries takes long, and must not be the last to start. Such a row is listed at
   the first run that starts among its entries. Returns that run, or -1. */
DEVICE_INLINE int64_t run_that_lists(const planned_term &t, int64_t row) {
    constexpr int MANY = 16;
    row_entries e = entries_of_row(&t, row);
    return e.last - e.first >= MANY && e.runs_from < e.last ? e.runs_from >> t.run_shift : -1;
}

/* The listed rows of one term get slots of their own, before all rows. */
struct row_order {
    int term = -1;
    int64_t early_slots = 0, slots;

    explicit row_order(const row_sum &sum) {
        for (int i = 0; i < sum.count; i++)
            if (sum.terms[i].runs > early_slots) term = i, early_slots = sum.terms[i].runs;
        slots = early_slots + sum.rows;
    }

    /* -1 if the slot has no row. */
    DEVICE_INLINE int64_t row_in(const row_sum &sum, int64_t slot) const {
        if (slot < early_slots) return sum.terms[term].busy_rows[slot];
        return term >= 0 && run_that_lists(sum.terms[term], slot - early_slots) >= 0
                   ? -1
                   : slot - early_slots;
    }
};

/* A block looks up one run's entries, and sums the run if it has a single id. */
template <typename real, bool aligned>
__global__ void __launch_bounds__(MOST_WARPS *WARP, 1)
    plan_runs(PARAMETER term_plan plan, stretches<real, aligned> cut) {
    follow_previous_kernel();
    const planned_term &t = plan.term;
    int64_t run = blockIdx.x, first = run << t.run_shift,
            last = min_i64(first + ((int64_t)1 << t.run_shift), plan.sort.count);
    bool whole = run_is_whole(&plan, first);
    BLOCK_STRIDE (i, last - first) t.entries[first + i] = look_up_entry(&plan, first + i);
    if (threadIdx.x == 0) {
        bool is_good = first < plan.sort.starts[plan.sort.limit];
        int64_t id =
            is_good ? load_integer(plan.ids.data, plan.ids.dtype, plan.sort.order[first]) : -1;
        t.busy_rows[run] = is_good && run_that_lists(t, id) == run ? id : -1;
    }
    if (!whole) return;
    __syncthreads();
    for (int64_t index = threadIdx.x / WARP; index < cut.count; index += blockDim.x / WARP) {
        span<aligned> at(cut, index);
        stretch<real, aligned> sum = {};
        add_rows(sum, source_rows<real>{t.source, t.source_dtype, t.entries, first, last, 1},
                 plan.width, at);
        FOR_STRETCH(q)
        store_quad(static_cast<real *>(t.run_sums) + run * plan.width + at.start, at.quad(q),
                   sum.quad[q]);
    }
}

template <typename real, bool aligned>
__global__ void __launch_bounds__(WARP, 16)
    write_sum(PARAMETER row_sum sum, row_order order, stretches<real, aligned> cut, void *dst,
              saet_dtype dtype) {
    follow_previous_kernel();
    for (int64_t task = blockIdx.x; task < order.slots * cut.count; task += gridDim.x) {
        int64_t row = order.row_in(sum, task / cut.count);
        if (row < 0) continue;
        span<aligned> at(cut, task % cut.count);
        stretch<real, aligned> total = build_stretch<real>(sum, row, at);
        with_stored_type<real>(dtype, [&](auto type) {
            FOR_STRETCH(q)
            store_quad(static_cast<decltype(type) *>(dst) + row * sum.width + at.start, at.quad(q),
                       total.quad[q]);
        });
    }
}

/* Rows of one element get a thread each. Their entries hold the whole product in place of the
   coefficient, so that a thread reads nothing but adjacent numbers. */
template <typename real>
__global__ void plan_scalar_runs(PARAMETER term_plan plan) {
    follow_previous_kernel();
    const planned_term &t = plan.term;
    int64_t run = (int64_t)blockIdx.x * (BLOCK / WARP) + threadIdx.x / WARP,
            first = run << t.run_shift;
    int64_t last = min_i64(first + ((int64_t)1 << t.run_shift), plan.sort.count);
    real sum = 0;
    for (int64_t i = first + threadIdx.x % WARP; i < last; i += WARP) {
        sorted_entry entry = look_up_entry(&plan, i);
        real product = coef_of<real>(entry) * load<real>(t.source, t.source_dtype, entry.offset);
        reinterpret_cast<real *>(t.entries)[i] = product;
        sum += product;
    }
    sum = warp_sum(sum);
    if (threadIdx.x % WARP == 0 && last - first == (int64_t)1 << t.run_shift)
        static_cast<real *>(t.run_sums)[run] = sum;
}

template <typename real>
DEVICE_INLINE void add_adjacent(real &total, const void *values, int64_t first, int64_t last) {
    constexpr int IN_FLIGHT = 16;
    for (; first < last; first += IN_FLIGHT) {
        real some[IN_FLIGHT];
#pragma unroll
        for (int j = 0; j < IN_FLIGHT; j++)
            some[j] = first + j < last ? static_cast<const real *>(values)[first + j] : 0;
#pragma unroll
        for (int j = 0; j < IN_FLIGHT; j++) total += some[j];
    }
}

template <typename real>
__global__ void write_scalar_sum(PARAMETER row_sum sum, void *dst, saet_dtype dtype) {
    follow_previous_kernel();
    GRID_STRIDE (row, sum.rows) {
        real total = 0;
        for (int index = 0; index < sum.count; index++) {
            const planned_term &t = sum.terms[index];
            if (!t.starts) {
                total += (t.coefs ? load<real>(t.coefs, t.coef_dtype, row) : 1) *
                         load<real>(t.source, t.source_dtype, row);
                continue;
            }
            row_entries e = entries_of_row(&t, row);
            add_adjacent(total, t.entries, e.first, e.runs_from);
            add_adjacent(total, t.run_sums, e.runs_from >> t.run_shift, e.runs_to >> t.run_shift);
            add_adjacent(total, t.entries, e.runs_to, e.last);
        }
        store(dst, dtype, row, total);
    }
}

} // namespace

void saet_cuda_plan_term(saet_ctx *c, device *d, const term_plan *plan) {
    on_device current(d, c);
    saet_cuda_join(d); /* the sort may have been started ahead */
    int64_t runs = plan->term.runs;
    with_real_and_alignment(plan->real, plan->width % QUAD == 0 && source_is_aligned(plan->term),
                            [&](auto zero, auto aligned) {
                                using real = decltype(zero);
                                stretches<real, aligned()> cut(plan->width);
                                if (plan->width == 1)
                                    launch(d, plan_scalar_runs<real>,
                                           (unsigned)divide_up(runs, BLOCK / WARP), BLOCK, *plan);
                                else
                                    launch(d, plan_runs<real, aligned()>, (unsigned)runs,
                                           (unsigned)min_i64(cut.count, MOST_WARPS) * WARP, *plan,
                                           cut);
                            });
}

void saet_cuda_sum_rows(saet_ctx *c, device *d, const saet_array *dst, const row_sum *sum) {
    on_device current(d, c);
    with_real_and_alignment(
        sum->real, terms_are_aligned(*sum) && starts_aligned(dst->data, dst->dtype),
        [&](auto zero, auto aligned) {
            using real = decltype(zero);
            stretches<real, aligned()> cut(sum->width);
            if (sum->width == 1)
                launch(d, write_scalar_sum<real>, blocks_for(sum->rows, 2 * WARP), 2 * WARP, *sum,
                       dst->data, dst->dtype);
            else
                launch(d, write_sum<real, aligned()>,
                       blocks_for(row_order(*sum).slots * cut.count, 1), WARP, *sum,
                       row_order(*sum), cut, dst->data, dst->dtype);
        });
}
