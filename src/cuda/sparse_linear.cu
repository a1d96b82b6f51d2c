/* Codes times a weight. A block takes a row of the codes. */
#include "cuda/kernel.cuh"
#include "ops/sparse_linear.h"

namespace {

/* Each warp reads 32 entries at once, and passes them round. */
template <typename real, typename W, bool aligned>
DEVICE_INLINE pack<real> decode_quad(const decode_job &job, int64_t first, int64_t last,
                                     columns<aligned> at) {
    constexpr int IN_FLIGHT = 8;
    pack<real> sum = {};
    for (; first < last; first += WARP) {
        int64_t i = first + threadIdx.x % WARP, own_id = i < last ? counted_latent(&job, i) : -1,
                own_offset = own_id * job.width;
        real own_value = own_id >= 0 ? load<real>(job.values, job.dtype, i) : 0;
        for (unsigned left = __ballot_sync(ALL_LANES, own_id >= 0); left;) {
            real values[IN_FLIGHT];
            pack<W> rows[IN_FLIGHT];
#pragma unroll
            for (int j = 0; j < IN_FLIGHT; j++, left &= left - 1) {
                int lane = __ffs((int)left) - 1;
                int64_t offset = __shfl_sync(ALL_LANES, own_offset, lane);
                values[j] = __shfl_sync(ALL_LANES, own_value, lane);
                rows[j] = {};
                if (left)
                    rows[j] = load_raw(static_cast<const W *>(job.weight) + offset, at);
                else
                    values[j] = 0;
            }
#pragma unroll
            for (int j = 0; j < IN_FLIGHT; j++)
                FOR_QUAD (k) sum.at[k] += values[j] * (real)rows[j].at[k];
        }
    }
    return sum;
}

/* A warp takes an entry. */
template <typename real, typename W, typename T, bool aligned>
DEVICE_INLINE void write_dots(const decode_job &job, const T *residual, int64_t first,
                              int64_t last) {
    constexpr int IN_FLIGHT = 6;
    int lane = threadIdx.x % WARP;
    for (int64_t i = first + threadIdx.x / WARP; i < last; i += blockDim.x / WARP) {
        int64_t id = counted_latent(&job, i);
        real sum = 0;
        for (int64_t start = 0; start < job.width && id >= 0; start += IN_FLIGHT * WARP * QUAD) {
            pack<W> raw[IN_FLIGHT];
#pragma unroll
            for (int j = 0; j < IN_FLIGHT; j++)
                raw[j] = load_raw(static_cast<const W *>(job.weight) + id * job.width,
                                  columns<aligned>(start + j * WARP * QUAD, lane, WARP, job.width));
#pragma unroll
            for (int j = 0; j < IN_FLIGHT; j++) {
                pack<real> e = load_quad<real>(
                    residual, columns<aligned>(start + j * WARP * QUAD, lane, WARP, job.width));
                FOR_QUAD (k) sum += e.at[k] * (real)raw[j].at[k];
            }
        }
        sum = warp_sum(sum);
        if (lane == 0 && job.dots) store(job.dots, job.dtype, i, sum);
    }
}

template <typename W, bool aligned>
__global__ void __launch_bounds__(BLOCK) decode_rows(PARAMETER decode_job job) {
    using real = real_for<W>;
    for (int64_t row = blockIdx.x; row < job.codes.rows; row += gridDim.x) {
        int64_t first = row_start(&job.codes, row), last = row_start(&job.codes, row + 1),
                offset = row * job.width;
        real error = 0;
        for (int64_t start = 0; start < job.width && job.values; start += blockDim.x * QUAD) {
            columns<aligned> at(start, threadIdx.x, blockDim.x, job.width);
            pack<real> target = load_quad<real>(line{job.target, job.dtype, offset}, at),
                       bias = load_quad<real>(line{job.bias, job.dtype, 0}, at);
            pack<real> sum = decode_quad<real, W>(job, first, last, at);
            FOR_QUAD (i) sum.at[i] += bias.at[i];
            store_quad(line{job.decoded, job.dtype, offset}, at, sum);
            FOR_QUAD (i) sum.at[i] = i < at.count ? target.at[i] - sum.at[i] : 0;
            store_quad(line{job.residual, job.dtype, offset}, at, sum);
            if (job.rounded_residual)
                store_quad(static_cast<W *>(job.rounded_residual) + offset, at, sum);
            error += dot(sum, sum);
        }
        if (job.errors) {
            error = block_sum(error); /* whose barrier also lets every warp read the residual */
            if (threadIdx.x == 0) static_cast<real *>(job.errors)[row] = error;
        }
        if (!job.dots && job.width > 0) continue;
        const void *residual = job.values ? job.residual : job.target;
        if (job.dtype == dtype_of<real>)
            write_dots<real, W, real, aligned>(job, static_cast<const real *>(residual) + offset,
                                               first, last);
        else
            write_dots<real, W, W, aligned>(job, static_cast<const W *>(residual) + offset, first,
                                            last);
    }
}

} // namespace

void saet_decode_cuda(saet_call *call, const decode_job *job) {
    bool aligned = job->width % QUAD == 0 && starts_aligned(job->weight, job->weight_dtype);
    for (const void *data :
         {job->bias, job->target, (const void *)job->decoded, (const void *)job->residual})
        aligned &= starts_aligned(data, job->dtype);
    auto threads = (unsigned)round_up(tiling(1, job->width).threads_x, WARP);
    with_type_and_alignment(job->weight_dtype, aligned, [&](auto type, auto is_aligned) {
        launch(call->device, decode_rows<decltype(type), is_aligned()>,
               blocks_for(job->codes.rows, 1), threads, *job);
    });
}
