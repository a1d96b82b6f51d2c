/* Summing into rows. */
#include "cuda/rows.cuh"

namespace {

/* A block looks up one run's entries, and sums the run if it has a single id. */
template <typename real, bool aligned>
__global__ void plan_runs(PARAMETER term_plan plan) {
    const planned_term &t = plan.term;
    int64_t run = blockIdx.x, first = run << t.run_shift,
            last = min_i64(first + ((int64_t)1 << t.run_shift), plan.sort.count);
    bool whole = run_is_whole(&plan, first);
    BLOCK_STRIDE (i, last - first) t.entries[first + i] = look_up_entry(&plan, first + i);
    if (!whole) return;
    __syncthreads();
    for (int64_t start = 0; start < plan.width; start += blockDim.x * QUAD) {
        columns<aligned> at(start, threadIdx.x, blockDim.x, plan.width);
        pack<real> sum = {};
        add_entries(sum, t, first, last, at);
        store_quad(static_cast<real *>(t.run_sums) + run * plan.width, at, sum);
    }
}

template <typename real, bool aligned>
__global__ void write_sum(PARAMETER row_sum sum, tiling tiles, void *dst, saet_dtype dtype) {
    auto at = tiles.own_columns<aligned>();
    store_quad(line{dst, dtype, tiles.own_line() * sum.width}, at,
               build_quad<real>(sum, tiles.own_line(), at));
}

} // namespace

void saet_cuda_plan_term(saet_ctx *c, device *d, const term_plan *plan) {
    on_device current(d, c);
    auto runs = (unsigned)divide_up(plan->sort.count, (int64_t)1 << plan->term.run_shift);
    auto threads = (unsigned)round_up(tiling(1, plan->width).threads_x, WARP);
    with_real_and_alignment(
        plan->real,
        plan->width % QUAD == 0 && starts_aligned(plan->term.source, plan->term.source_dtype),
        [&](auto real, auto aligned) {
            launch(d, plan_runs<decltype(real), aligned()>, runs, threads, *plan);
        });
}

void saet_cuda_sum_rows(saet_ctx *c, device *d, const saet_array *dst, const row_sum *sum) {
    on_device current(d, c);
    tiling tiles(sum->rows, sum->width);
    with_real_and_alignment(sum->real,
                            terms_are_aligned(*sum) && starts_aligned(dst->data, dst->dtype),
                            [&](auto real, auto aligned) {
                                launch(d, write_sum<decltype(real), aligned()>, tiles.grid(),
                                       tiles.block(), *sum, tiles, dst->data, dst->dtype);
                            });
}
