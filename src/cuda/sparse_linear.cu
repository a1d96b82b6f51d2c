/* Codes times a weight. A warp takes a tile of one row's columns. It keeps that tile of the
   weight's rows in shared memory, so that the inner products with the residual need not read them
   again. */
#include "cuda/device.cuh"
#include "ops/sparse_linear.h"

#include <cuda_pipeline.h>

namespace {

constexpr int DOTS_AT_ONCE = 8;

/* Each lane has 16 bytes of a weight's row, or a quad if that is more. */
template <typename W>
constexpr int quads_per_lane = sizeof(W) == 2 ? 2 : 1;
template <typename W>
struct alignas(16) lane_share {
    stored<W> quad[quads_per_lane<W>];
};
#define FOR_SHARE(q) _Pragma("unroll") for (int q = 0; q < quads_per_lane<W>; q++)

template <typename real>
struct held_entry {
    int place; /* in the window */
    real value;
    int64_t offset;
};

template <typename real>
struct tiles {
    unsigned per_row;
    int window;          /* entries that a warp holds at once */
    real *dots, *errors; /* each tile's part: [tiles, entries] and [tiles, rows] */
};

template <typename W, bool aligned>
struct tile {
    using real = real_for<W>;
    const decode_job &job;
    int64_t start;
    lane_share<W> *shares; /* [window][WARP] */
    held_entry<real> *held;
    int count = 0; /* of the held entries */

    DEVICE_INLINE columns<aligned> quad(int q) const {
        if constexpr (aligned)
            return {start + (threadIdx.x * quads_per_lane<W> + q) * QUAD, 0, 1, job.width};
        else
            return {start + q * WARP * QUAD, (int)threadIdx.x, WARP, job.width};
    }

    /* Holds those of entries [first, last) that count. The others' dots are 0. */
    DEVICE_INLINE void fetch(int64_t first, int64_t last, real *dots) {
        __syncwarp();
        count = 0;
        for (int done = 0; first + done < last; done += WARP) {
            int64_t i = first + done + threadIdx.x, id = i < last ? counted_latent(&job, i) : -1;
            real value = i < last && job.values ? load<real>(job.values, job.dtype, i) : 0;
            unsigned counted = __ballot_sync(ALL_LANES, id >= 0);
            if (id >= 0)
                held[count + __popc(counted & ((1U << threadIdx.x) - 1))] = {
                    done + (int)threadIdx.x, value, id * job.width};
            else if (i < last && dots)
                dots[i] = 0;
            count += __popc(counted);
        }
        __syncwarp();
#pragma unroll 4
        for (int j = 0; j < count; j++) {
            const W *row = static_cast<const W *>(job.weight) + held[j].offset;
            lane_share<W> &own = shares[j * WARP + threadIdx.x];
            if (aligned && quad(0).count > 0)
                __pipeline_memcpy_async(&own, row + quad(0).first, 16);
            else
                FOR_SHARE(q) own.quad[q] = load_raw(row, quad(q));
        }
        __pipeline_commit();
        __pipeline_wait_prior(0);
    }

    DEVICE_INLINE void add_held(pack<real> *sum) const {
#pragma unroll 8
        for (int j = 0; j < count; j++) {
            lane_share<W> own = shares[j * WARP + threadIdx.x];
            real value = held[j].value;
            FOR_SHARE(q) FOR_QUAD (i) sum[q].at[i] += value * widened<W>(own.quad[q], i);
        }
    }

    DEVICE_INLINE void write_held_dots(const pack<real> *residual, real *dots) const {
        for (int first = 0; first < count; first += DOTS_AT_ONCE) {
            real parts[DOTS_AT_ONCE] = {};
#pragma unroll
            for (int j = 0; j < DOTS_AT_ONCE; j++) {
                lane_share<W> own = shares[min(first + j, count - 1) * WARP + threadIdx.x];
                FOR_SHARE(q)
                FOR_QUAD (i) parts[j] += residual[q].at[i] * widened<W>(own.quad[q], i);
            }
            /* Lanes trade halves of their parts, until each four lanes share one entry. */
#pragma unroll
            for (int half = DOTS_AT_ONCE / 2; half > 0; half /= 2) {
                int distance = half * WARP / DOTS_AT_ONCE;
                bool upper = threadIdx.x & distance;
#pragma unroll
                for (int j = 0; j < half; j++)
                    parts[j] =
                        (upper ? parts[j + half] : parts[j]) +
                        __shfl_xor_sync(ALL_LANES, upper ? parts[j] : parts[j + half], distance);
            }
            for (int distance : {2, 1}) parts[0] += __shfl_xor_sync(ALL_LANES, parts[0], distance);
            int own = first + threadIdx.x / 4;
            if (threadIdx.x % 4 == 0 && own < count) dots[held[own].place] = parts[0];
        }
    }
};

template <typename W, bool aligned>
__global__ void __launch_bounds__(WARP)
    decode_tiles(PARAMETER decode_job job, tiles<real_for<W>> cut) {
    follow_previous_kernel();
    using real = real_for<W>;
    extern __shared__ uint4 memory[];
    auto *shares = reinterpret_cast<lane_share<W> *>(memory);
    int64_t row = blockIdx.x / cut.per_row, index = blockIdx.x % cut.per_row,
            offset = row * job.width;
    tile<W, aligned> own = {job, index * WARP * QUAD * quads_per_lane<W>, shares,
                            reinterpret_cast<held_entry<real> *>(shares + cut.window * WARP)};
    int64_t first = row_start(&job.codes, row), last = row_start(&job.codes, row + 1),
            held_from = last;
    real *dots = cut.dots ? cut.dots + index * job.codes.count : nullptr;

    pack<real> sum[quads_per_lane<W>], target[quads_per_lane<W>];
    FOR_SHARE(q) {
        sum[q] = load_quad<real>(line{job.values ? job.bias : nullptr, job.dtype, 0}, own.quad(q));
        target[q] = load_quad<real>(line{job.target, job.dtype, offset}, own.quad(q));
    }
    for (int64_t from = first; from < last && job.values; from += cut.window) {
        own.fetch(held_from = from, min_i64(from + cut.window, last), dots);
        own.add_held(sum);
    }
    real error = 0;
    FOR_SHARE(q) {
        auto at = own.quad(q);
        store_quad(line{job.decoded, job.dtype, offset}, at, sum[q]);
        FOR_QUAD (i) sum[q].at[i] = i < at.count ? target[q].at[i] - sum[q].at[i] : 0;
        store_quad(line{job.residual, job.dtype, offset}, at, sum[q]);
        if (job.rounded_residual)
            store_quad(static_cast<W *>(job.rounded_residual) + offset, at, sum[q]);
        error += dot(sum[q], sum[q]);
    }
    error = warp_sum(error);
    if (cut.errors && threadIdx.x == 0) cut.errors[index * job.codes.rows + row] = error;

    /* The last window is still held, and any before it are fetched again. */
    for (int64_t from = held_from, next = first; dots; from = next, next += cut.window) {
        if (from != held_from) own.fetch(from, min_i64(from + cut.window, last), dots);
        own.write_held_dots(sum, dots + from);
        if (next >= held_from) break;
    }
}

template <typename real>
__global__ void add_up_tiles(PARAMETER decode_job job, tiles<real> cut) {
    follow_previous_kernel();
    GRID_STRIDE (i, max_i64(job.codes.count, job.codes.rows)) {
        bool has_dot = job.dots && i < job.codes.count,
             has_error = job.errors && i < job.codes.rows;
        real dot_sum = 0, error = 0;
        for (int64_t index = 0; index < cut.per_row; index++) {
            if (has_dot) dot_sum += cut.dots[index * job.codes.count + i];
            if (has_error) error += cut.errors[index * job.codes.rows + i];
        }
        if (has_dot) store(job.dots, job.dtype, i, dot_sum);
        if (has_error) static_cast<real *>(job.errors)[i] = error;
    }
}

template <typename W, bool aligned>
void launch_decode(saet_call *call, const decode_job &job) {
    using real = real_for<W>;
    device *d = call->device;
    constexpr int64_t ENTRY_BYTES = sizeof(lane_share<W>) * WARP + sizeof(held_entry<real>),
                      MOST_ENTRIES = (48 << 10) / ENTRY_BYTES;
    int64_t usual =
        job.codes.offsets ? job.codes.count / job.codes.rows * 5 / 4 : job.codes.per_row;
    if (!job.dots || !job.values)
        usual = min_i64(usual, 16); /* nothing is used twice, and more warps fit */
    tiles<real> cut = {(unsigned)max_i64(1, divide_up(job.width, WARP * QUAD * quads_per_lane<W>)),
                       (int)std::clamp<int64_t>(usual, DOTS_AT_ONCE, MOST_ENTRIES), nullptr,
                       nullptr};
    if (job.dots) cut.dots = scratch<real>(call->c, d, cut.per_row * job.codes.count);
    if (job.errors) cut.errors = scratch<real>(call->c, d, cut.per_row * job.codes.rows);
    if (failed(call->c)) return;

    /* The backward will need the sort, whose small kernels leave most of the GPU idle. */
    side_work beside(d);
    if (id_sort unused; job.sorts_ahead)
        beside.run([&] {
            saet_sort_ids(call->c, call->inputs[CODES_IDS].used, job.codes.columns,
                          job.codes.site.where, &unused);
        });
    launch(d, decode_tiles<W, aligned>, (unsigned)(job.codes.rows * cut.per_row),
           threads_with_memory{WARP, (size_t)(cut.window * ENTRY_BYTES)}, job, cut);
    if (job.dots || job.errors)
        launch(d, add_up_tiles<real>, blocks_for(max_i64(job.codes.count, job.codes.rows)), BLOCK,
               job, cut);
}

} // namespace

void saet_decode_cuda(saet_call *call, const decode_job *job) {
    bool aligned = (job->width * element_bytes(job->weight_dtype) |
                    (int64_t) reinterpret_cast<uintptr_t>(job->weight)) %
                       16 ==
                   0;
    for (const void *data :
         {job->bias, job->target, (const void *)job->decoded, (const void *)job->residual})
        aligned &= starts_aligned(data, job->dtype);
    with_type_and_alignment(job->weight_dtype, aligned, [&](auto type, auto is_aligned) {
        launch_decode<decltype(type), is_aligned()>(call, *job);
    });
}
