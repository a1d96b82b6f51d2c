/* Codes times a weight with very wide rows, such as a cross-layer transcoder's. Such a weight is
   far larger than the cache, but one stretch of its columns fits. So all rows take a stretch before
   any takes the next, with a warp to each, and the weight comes from memory once. */
#include "cuda/row_sum.cuh"
#include "ops/sparse_linear.h"

namespace {

constexpr bool aligned = true;
using real = float;

DEVICE_INLINE int64_t own_row() {
    return (int64_t)blockIdx.x * (BLOCK / WARP) + threadIdx.x / WARP;
}

/* Where an entry's weights start. A bad id is reported, and reads the first row. */
DEVICE_INLINE int64_t offset_of(const decode_job &job, int64_t entry) {
    return max_i64(entry_column(&job.codes, entry), 0) * job.width;
}

__global__ void __launch_bounds__(BLOCK)
    decode_stretches(PARAMETER decode_job job, stretches<real, aligned> cut) {
    follow_previous_kernel();
    int64_t row = own_row();
    if (row >= job.codes.rows) return;
    span<aligned> at(cut, blockIdx.y);
    int64_t first = row_start(&job.codes, row);
    stretch<real, aligned> sum = {};
    if (job.bias) FOR_STRETCH(q)
    sum.quad[q] = load_raw(static_cast<const real *>(job.bias) + at.start, at.quad(q));
    add_rows(sum, static_cast<const bf16 *>(job.weight), row_start(&job.codes, row + 1) - first, at,
             [&](int64_t i) {
                 return scaled_row<real>{offset_of(job, first + i),
                                         static_cast<const real *>(job.values)[first + i]};
             });
    real *decoded = static_cast<real *>(job.decoded) + row * job.width + at.start;
    FOR_STRETCH(q) store_quad(decoded, at.quad(q), sum.quad[q]);
}

/* parts [stretches, entries]: each stretch's share of the inner products. */
__global__ void __launch_bounds__(BLOCK)
    dot_stretches(PARAMETER decode_job job, stretches<real, aligned> cut, real *parts) {
    follow_previous_kernel();
    constexpr int IN_FLIGHT = 4;
    int64_t row = own_row();
    if (row >= job.codes.rows) return;
    span<aligned> at(cut, blockIdx.y);
    stretch<real, aligned> pull;
    const real *target = static_cast<const real *>(job.target) + row * job.width + at.start;
    FOR_STRETCH(q) pull.quad[q] = load_raw(target, at.quad(q));
    int64_t last = row_start(&job.codes, row + 1);
    for (int64_t first = row_start(&job.codes, row); first < last; first += WARP) {
        int lane = threadIdx.x % WARP, count = (int)min_i64(WARP, last - first);
        int64_t offset = offset_of(job, first + min(lane, count - 1));
        real own = 0;
        for (int done = 0; done < count; done += IN_FLIGHT) {
            stretch<bf16, aligned> weights[IN_FLIGHT];
            UNROLLED (j, IN_FLIGHT) {
                const bf16 *from = static_cast<const bf16 *>(job.weight) + at.start +
                                   __shfl_sync(ALL_LANES, offset, done + j);
                FOR_STRETCH(q) weights[j].quad[q] = load_raw(from, at.quad(q));
            }
            UNROLLED (j, IN_FLIGHT) {
                real part = 0;
                FOR_STRETCH(q)
                FOR_QUAD (i) part += pull.quad[q].at[i] * widened<bf16>(weights[j].quad[q], i);
                part = warp_sum(part);
                if (lane == done + j) own = part;
            }
        }
        if (lane < count) parts[blockIdx.y * job.codes.count + first + lane] = own;
    }
}

__global__ void sum_parts(const real *parts, int64_t stretch_count, int64_t count, real *dots) {
    follow_previous_kernel();
    GRID_STRIDE (i, count) {
        real sum = 0;
        for (int64_t j = 0; j < stretch_count; j++) sum += parts[j * count + i];
        dots[i] = sum;
    }
}

} // namespace

bool saet_cuda_decode_wide(saet_call *call, const decode_job &job) {
    stretches<real, aligned> cut(max_i64(job.width, 1));
    bool counts_all = job.groups.count == 1 && job.groups.bounds[0] == 0 &&
                      job.groups.bounds[1] == job.codes.columns && job.codes.columns > 0;
    if (cut.count < 2 || cut.count > UINT16_MAX || job.errors || !counts_all ||
        job.dtype != SAET_F32 || job.weight_dtype != SAET_BF16)
        return false;
    const device *d = call->device;
    dim3 grid((unsigned)divide_up(job.codes.rows, BLOCK / WARP), (unsigned)cut.count);
    if (job.decoded) {
        launch(d, decode_stretches, grid, BLOCK, job, cut);
    } else if (real *parts = scratch<real>(call->c, d, cut.count * job.codes.count)) {
        launch(d, dot_stretches, grid, BLOCK, job, cut, parts);
        launch(d, sum_parts, blocks_for(job.codes.count), BLOCK, parts, cut.count, job.codes.count,
               static_cast<real *>(job.dots));
    }
    return true;
}
