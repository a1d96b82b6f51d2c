/* Codes times a weight. A block takes a tile of one row's columns, and its warps share out the
   row's entries. A warp keeps that tile of its weight rows in registers, so that the inner products
   with the residual need not read them again. */
#include "cuda/device.cuh"
#include "ops/sparse_linear.h"

namespace {

#ifndef HELD
#define HELD 16
#endif
constexpr int FEWEST_WARPS = 2, MOST_WARPS = 128 / HELD;

/* A lane has 16 bytes of a weight's row if it can load them at once, and otherwise a quad. */
template <typename W, bool aligned>
struct tile {
    static constexpr int PER_LANE = sizeof(W) == 2 && aligned ? 2 : 1, QUADS = PER_LANE * WARP;
    struct alignas(sizeof(stored<W>) * PER_LANE < 16 ? 8 : 16) lane_share {
        stored<W> quad[PER_LANE];
    };
    int64_t start, width;

    /* In shared memory, quad q of a lane has place q * WARP + lane. */
    DEVICE_INLINE columns<aligned> quad_at(int place) const {
        return {start, place % WARP * PER_LANE + place / WARP, WARP, width};
    }
};
#define FOR_SHARE(q) _Pragma("unroll") for (int q = 0; q < tile<W, aligned>::PER_LANE; q++)
#define FOR_HELD(j) _Pragma("unroll") for (int j = 0; j < HELD; j++)

/* A warp's entries. Lane j knows the rest of entry j. */
template <typename W, bool aligned>
struct held_entries {
    using real = real_for<W>;
    using share = typename tile<W, aligned>::lane_share;
    share weights[HELD];
    int64_t window = -1, entry; /* -1 if the lane has none */
    int group;
    real value;

    /* Takes this warp's part of the block's window on the entries [first, last). */
    DEVICE_INLINE void look_up(const decode_job &job, int64_t first, int64_t last) {
        unsigned count = (unsigned)min_i64(last - first, HELD * blockDim.y),
                 own = threadIdx.x * blockDim.y + threadIdx.y;
        entry = own < count ? first + own : -1;
        latent = entry >= 0 ? entry_column(&job.codes, entry) : -1;
        value = entry >= 0 && job.values ? load<real>(job.values, job.dtype, entry) : 0;
        group = group_of(&job.groups, latent);
    }

    DEVICE_INLINE void fetch(const decode_job &job, tile<W, aligned> of, int64_t first,
                             int64_t last) {
        if (window == first) return;
        look_up(job, window = first, last);
        columns<aligned> own = of.quad_at(threadIdx.x);
        const W *weight = static_cast<const W *>(job.weight) + own.first;
        int64_t offset = latent * job.width;
        unsigned counted = __ballot_sync(ALL_LANES, group >= 0);
        own.first = 0;
        FOR_HELD(j) {
            const W *row = weight + __shfl_sync(ALL_LANES, offset, j);
            weights[j] = {};
            if constexpr (aligned) {
                if (counted >> j & 1 && own.count)
                    weights[j] = *reinterpret_cast<const share *>(row);
            } else if (counted >> j & 1) {
                weights[j].quad[0] = load_raw(row, own);
            }
        }
    }

    /* Out of the compiler's sight, or it would widen all halves ahead of a loop, and spill them. */
    DEVICE_INLINE pack<real> widened_quad(int j, int q) const {
        stored<W> raw = weights[j].quad[q];
        if constexpr (sizeof(W) == 2) asm volatile("" : "+r"(raw.at[0]), "+r"(raw.at[1]));
        pack<real> values;
        FOR_QUAD (i) values.at[i] = widened<W>(raw, i);
        return values;
    }

    DEVICE_INLINE void add_group(int wanted, pack<real> *sum) const {
        unsigned members = __ballot_sync(ALL_LANES, group == wanted);
        if (!members) return;
        FOR_HELD(j) {
            if (!(members >> j & 1)) continue;
            real factor = __shfl_sync(ALL_LANES, value, j);
            FOR_SHARE(q) {
                pack<real> weight = widened_quad(j, q);
                FOR_QUAD (i) sum[q].at[i] += factor * weight.at[i];
            }
        }
    }

    /* Each lane gets the inner product of its entry's weights and its group's pull. */
    DEVICE_INLINE real dot_with(const pack<real> *pulls, int groups) const {
        real parts[HELD] = {};
        for (int wanted = 0; wanted < groups; wanted++) {
            unsigned members = __ballot_sync(ALL_LANES, group == wanted);
            if (!members) continue;
            pack<real> pull[tile<W, aligned>::PER_LANE];
            FOR_SHARE(q) pull[q] = pulls[wanted * tile<W, aligned>::QUADS + q * WARP + threadIdx.x];
            FOR_HELD(j) {
                if (!(members >> j & 1)) continue;
                FOR_SHARE(q) {
                    pack<real> weight = widened_quad(j, q);
                    FOR_QUAD (i) parts[j] += pull[q].at[i] * weight.at[i];
                }
            }
        }
        /* Lanes trade halves of their parts, until lane j is left with entry j's. */
#pragma unroll
        for (int half = HELD / 2; half > 0; half /= 2) {
            bool upper = threadIdx.x & half;
            FOR_HELD(j)
            if (j < half)
                parts[j] = (upper ? parts[j + half] : parts[j]) +
                           __shfl_xor_sync(ALL_LANES, upper ? parts[j] : parts[j + half], half);
        }
        for (int distance = HELD; distance < WARP; distance *= 2)
            parts[0] += __shfl_xor_sync(ALL_LANES, parts[0], distance);
        return parts[0];
    }

  private:
    int64_t latent;
};

template <typename real>
struct tiles {
    unsigned per_row;
    real *dots, *errors; /* each tile's part: [tiles, entries] and [tiles * 2, rows] */
};

/* Besides its warp's entries, each of the first threads looks after one quad of the tile. */
template <typename W, bool aligned>
__global__ void __launch_bounds__(MOST_WARPS *WARP, sizeof(W) == 8 ? 1 : 2)
    decode_tiles(PARAMETER decode_job job, tiles<real_for<W>> cut) {
    follow_previous_kernel();
    using real = real_for<W>;
    constexpr int QUADS = tile<W, aligned>::QUADS;
    extern __shared__ uint4 memory[];
    auto *of_warp = reinterpret_cast<pack<real> *>(memory),
         *of_group = of_warp + blockDim.y * QUADS;
    int groups = (int)job.groups.count, place = threadIdx.y * WARP + threadIdx.x;
    int64_t row = blockIdx.x / cut.per_row, index = blockIdx.x % cut.per_row,
            offset = row * job.width, first = row_start(&job.codes, row),
            last = row_start(&job.codes, row + 1), window = HELD * blockDim.y;
    tile<W, aligned> own = {index * QUADS * QUAD, job.width};
    columns<aligned> at = own.quad_at(place);
    if (place >= QUADS) at.count = 0;

    pack<real> decoded = load_quad<real>(line{job.values ? job.bias : nullptr, job.dtype, 0}, at),
               target = load_quad<real>(line{job.target, job.dtype, offset}, at), residual;
    held_entries<W, aligned> held;
    real error = 0;
    for (int group = 0; group < groups; group++) {
        pack<real> sum[tile<W, aligned>::PER_LANE] = {};
        for (int64_t from = first; from < last && job.values; from += window) {
            held.fetch(job, own, from, last);
            held.add_group(group, sum);
        }
        if (group > 0) __syncthreads(); /* the last group's sums may still be being read */
        FOR_SHARE(q) of_warp[threadIdx.y * QUADS + q * WARP + threadIdx.x] = sum[q];
        __syncthreads();
        if (place >= QUADS) continue;
#pragma unroll 2
        for (int warp = 0; warp < (int)blockDim.y; warp++) {
            pack<real> part = of_warp[warp * QUADS + place];
            FOR_QUAD (i) decoded.at[i] += part.at[i];
        }
        FOR_QUAD (i) residual.at[i] = i < at.count ? target.at[i] - decoded.at[i] : 0;
        of_group[group * QUADS + place] = residual;
        error += dot(residual, residual);
    }
    if (place < QUADS) {
        store_quad(line{job.decoded, job.dtype, offset}, at, decoded);
        store_quad(line{job.residual, job.dtype, offset}, at, residual);
        pack<real> pull = {};
        for (int group = groups - 1; group >= 0; group--) {
            pack<real> &kept = of_group[group * QUADS + place];
            FOR_QUAD (i) pull.at[i] += kept.at[i];
            kept = pull;
            if (job.pulls)
                store_quad(static_cast<W *>(job.pulls) + group * job.codes.rows * job.width +
                               offset,
                           at, pull);
        }
        store_quad(line{job.first_pull, job.dtype, offset}, at, pull);
    }
    error = warp_sum(error);
    if (cut.errors && threadIdx.x == 0 && threadIdx.y < FEWEST_WARPS)
        cut.errors[(index * FEWEST_WARPS + threadIdx.y) * job.codes.rows + row] = error;
    if (!cut.dots && !job.pull_rows) return;
    __syncthreads();

    /* The last window is still held, and any before it are fetched again. */
    int64_t from = held.window >= 0 ? held.window : first + (last - first - 1) / window * window;
    for (; from >= first && first < last; from -= window) {
        held.fetch(job, own, from, last);
        real product = held.dot_with(of_group, groups);
        if (held.entry < 0) continue;
        if (cut.dots) cut.dots[index * job.codes.count + held.entry] = product;
        if (job.pull_rows && index == 0)
            job.pull_rows[held.entry] = max(held.group, 0) * job.codes.rows + row;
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
            for (int warp = 0; has_error && warp < FEWEST_WARPS; warp++)
                error += cut.errors[(index * FEWEST_WARPS + warp) * job.codes.rows + i];
        }
        if (has_dot) store(job.dots, job.dtype, i, dot_sum);
        if (has_error) static_cast<real *>(job.errors)[i] = error;
    }
}

template <typename W, bool aligned>
void launch_decode(saet_call *call, const decode_job &job) {
    using real = real_for<W>;
    constexpr int QUADS = tile<W, aligned>::QUADS;
    device *d = call->device;
    int64_t usual =
        job.codes.offsets ? job.codes.count / job.codes.rows * 3 / 2 : job.codes.per_row;
    auto warps = (unsigned)std::clamp<int64_t>(divide_up(usual, HELD), FEWEST_WARPS, MOST_WARPS);
    tiles<real> cut = {(unsigned)max_i64(1, divide_up(job.width, QUADS * QUAD)), nullptr, nullptr};
    if (job.dots) cut.dots = scratch<real>(call->c, d, cut.per_row * job.codes.count);
    if (job.errors)
        cut.errors = scratch<real>(call->c, d, cut.per_row * FEWEST_WARPS * job.codes.rows);
    if (failed(call->c)) return;
    size_t shared_bytes = (size_t)(warps + job.groups.count) * QUADS * sizeof(pack<real>);
    launch(d, decode_tiles<W, aligned>, (unsigned)(job.codes.rows * cut.per_row),
           threads_with_memory{dim3(WARP, warps), shared_bytes}, job, cut);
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
