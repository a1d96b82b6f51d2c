/* An evaluation's comparison of rows. */
#include "cuda/kernel.cuh"
#include "sae/compare_rows.h"

namespace {

/* A warp takes a row. */
template <bool aligned>
__global__ void __launch_bounds__(BLOCK) compare_rows(PARAMETER comparison_job job) {
    follow_previous_kernel();
    int64_t row = (int64_t)blockIdx.x * (BLOCK / WARP) + threadIdx.x / WARP;
    int lane = threadIdx.x % WARP;
    if (row >= job.rows) return;

    row_sums sums = {};
    for (int64_t start = 0; start < job.width; start += WARP * QUAD) {
        columns<aligned> at(start, lane, WARP, job.width);
        pack<float> x = load_quad<float>(job.x + row * job.width, at),
                    y = load_quad<float>(job.y + row * job.width, at),
                    origin = load_quad<float>(job.origin, at), offsets;
        FOR_QUAD (i) offsets.at[i] = compare_element(&sums, x.at[i], y.at[i], origin.at[i]);
        store_quad(job.offsets + row * job.width, at, offsets);
    }
    sums = {warp_sum(sums.error), warp_sum(sums.spread), warp_sum(sums.xx), warp_sum(sums.yy),
            warp_sum(sums.xy)};
    if (lane == 0) write_figures(job.figures + row * ROW_FIGURES, sums);
}

} // namespace

extern "C" void saet_compare_rows_cuda(saet_call *call, const comparison_job *job) {
    bool aligned = job->width % QUAD == 0;
    for (const float *rows : {job->x, job->y, job->origin, (const float *)job->offsets})
        aligned &= starts_aligned(rows, SAET_F32);
    with_bool(aligned, [&](auto is_aligned) {
        launch(call->device, compare_rows<is_aligned()>,
               (unsigned)divide_up(job->rows, BLOCK / WARP), BLOCK, *job);
    });
}
