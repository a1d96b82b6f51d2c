/* Codes times a weight. A block takes a row, a tile of columns at a time, and its warps share out
   the row's entries. A warp keeps that tile of its weight rows in registers, so that the inner
   products with the residual need not read them again. Instructions bound this, not memory. */
#include "cuda/device.cuh"
#include "ops/sparse_linear.h"

namespace {

/* A warp holds so many entries, and skips them in batches. */
constexpr int HELD = 16, BATCH = 4, FEWEST_WARPS = 2, MOST_WARPS = 8;

/* A lane has 16 bytes of a weight's row if it can load them at once, and otherwise a quad. In
   shared memory, its quad q has place q * WARP + lane. */
template <typename W, bool aligned>
struct tile {
    static constexpr int PER_LANE = sizeof(W) == 2 && aligned ? 2 : 1, QUADS = PER_LANE * WARP;
    struct alignas(sizeof(stored<W>) * PER_LANE < 16 ? 8 : 16) lane_share {
        stored<W> quad[PER_LANE];
    };

    /* The first column of a place, within the tile. */
    DEVICE_INLINE static int column_of(int place) {
        return aligned ? (place % WARP * PER_LANE + place / WARP) * QUAD : place;
    }
    /* A quad's columns, counted from its first, given how many the row has from there on. */
    DEVICE_INLINE static columns<aligned, int> quad_with(int64_t left) {
        return {0, 0, WARP, (int)min_i64(left, QUAD * WARP)};
    }
};
#define FOR_SHARE(q) _Pragma("unroll") for (int q = 0; q < tile<W, aligned>::PER_LANE; q++)
#define FOR_HELD(j) _Pragma("unroll") for (int j = 0; j < HELD; j++)

/* A warp's entries. Lane j knows the rest of entry j. W is the weight's type, and D the values'. */
template <typename W, typename D, bool aligned>
struct held_entries {
    using real = real_for<W>;
    using tiles = tile<W, aligned>;
    typename tiles::lane_share weights[HELD];
    int64_t window = -1, start = -1; /* the block's first entry, and the tile's first column */
    int64_t entry, offset;           /* the entry is -1 if the lane has none */
    int group;
    real value;

    DEVICE_INLINE void look_up(const decode_job &job, int64_t first, int64_t last) {
        unsigned own = threadIdx.x * blockDim.y + threadIdx.y;
        entry = threadIdx.x < HELD && first + own < last ? first + own : -1;
        value = entry >= 0 && job.values ? (real) static_cast<const D *>(job.values)[entry] : 0;
        int64_t latent = entry >= 0 ? entry_column(&job.codes, entry) : -1;
        group = group_of(&job.groups, latent);
        offset = latent * job.width;
        window = first;
        start = -1;
        FOR_HELD(j) weights[j] = {};
    }

    /* Takes this warp's part of the entries from `first` on. Columns past the row's end keep what
       the tile before left there. */
    DEVICE_INLINE void fetch(const decode_job &job, int64_t first, int64_t last, int64_t column) {
        if (window != first) look_up(job, first, last);
        if (start == column) return;
        start = column;
        column += tiles::column_of(threadIdx.x);
        const W *weight = static_cast<const W *>(job.weight) + column;
        auto at = tiles::quad_with(job.width - column);
        unsigned counted = __ballot_sync(ALL_LANES, group >= 0);
        if (at.count == 0) counted = 0;
        FOR_HELD(j) {
            const W *row = weight + __shfl_sync(ALL_LANES, offset, j);
            if constexpr (aligned) {
                if (counted >> j & 1)
                    weights[j] = *reinterpret_cast<const typename tiles::lane_share *>(row);
            } else {
                auto own = at;
                own.count = counted >> j & 1 ? at.count : 0;
                weights[j].quad[0] = load_raw(row, own);
            }
        }
    }

    /* Out of the compiler's sight, or it would widen all halves ahead of a loop, and spill them. */
    DEVICE_INLINE pack<real> widened_quad(int j, int q) {
        stored<W> &raw = weights[j].quad[q];
        if constexpr (sizeof(W) == 2) asm volatile("" : "+r"(raw.at[0]), "+r"(raw.at[1]));
        pack<real> values;
        FOR_QUAD (i) values.at[i] = widened<W>(raw, i);
        return values;
    }

    /* Calls f(j) for the entries of each batch that has one of the group. */
    template <typename F>
    DEVICE_INLINE void for_batches_with(int wanted, F f) {
        unsigned members = __ballot_sync(ALL_LANES, group == wanted);
#pragma unroll
        for (int first = 0; first < HELD; first += BATCH) {
            if ((members >> first) % (1 << BATCH) == 0) continue;
#pragma unroll
            for (int j = first; j < first + BATCH; j++) f(j);
        }
    }

    DEVICE_INLINE void add_group(int wanted, pack<real> *sum) {
        real own_factor = group == wanted ? value : 0;
        for_batches_with(wanted, [&](int j) {
            real factor = __shfl_sync(ALL_LANES, own_factor, j);
            FOR_SHARE(q) {
                pack<real> weight = widened_quad(j, q);
                FOR_QUAD (i) sum[q].at[i] += factor * weight.at[i];
            }
        });
    }

    /* Each lane gets the inner product of its entry's weights and its group's pull. */
    DEVICE_INLINE real dot_with(const pack<real> *pulls, int groups) {
        real parts[HELD] = {};
        for (int wanted = 0; wanted < groups; wanted++) {
            unsigned members = __ballot_sync(ALL_LANES, group == wanted);
            pack<real> pull[tiles::PER_LANE];
            FOR_SHARE(q) pull[q] = pulls[wanted * tiles::QUADS + q * WARP + threadIdx.x];
            for_batches_with(wanted, [&](int j) {
                real part = 0;
                FOR_SHARE(q) {
                    pack<real> weight = widened_quad(j, q);
                    FOR_QUAD (i) part += pull[q].at[i] * weight.at[i];
                }
                if (members >> j & 1) parts[j] = part;
            });
        }
        /* Lanes trade halves of their parts, until lane j is left with entry j's. */
#pragma unroll
        for (int half = HELD / 2; half > 0; half /= 2) {
            bool upper = threadIdx.x & half;
            FOR_HELD(j) {
                if (j >= half) continue;
                parts[j] = (upper ? parts[j + half] : parts[j]) +
                           __shfl_xor_sync(ALL_LANES, upper ? parts[j] : parts[j + half], half);
            }
        }
        static_assert(2 * HELD == WARP, "two lanes are left with each entry's parts");
        return parts[0] + __shfl_xor_sync(ALL_LANES, parts[0], HELD);
    }
};

/* One quad of a row's tile, which one of the block's first threads looks after. */
template <typename W, typename D, bool aligned>
struct quad_keeper {
    using real = real_for<W>;
    static constexpr int QUADS = tile<W, aligned>::QUADS;
    const decode_job &job;
    int place;
    int64_t offset; /* in the arrays that have the target's shape */
    columns<aligned, int> at;
    stored<D> bias, target;
    pack<real> decoded = {}, residual;

    DEVICE_INLINE quad_keeper(const decode_job &of, int own_place, int64_t row, int64_t column)
        : job(of), place(own_place), offset(row * job.width + column),
          at(tile<W, aligned>::quad_with(place < QUADS ? job.width - column : 0)),
          bias(read(job.values ? job.bias : nullptr, column)), target(read(job.target, offset)) {}

    DEVICE_INLINE stored<D> read(const void *array, int64_t from) const {
        return array ? load_raw(static_cast<const D *>(array) + from, at) : stored<D>{};
    }
    template <typename T>
    DEVICE_INLINE void write(void *array, pack<real> values, int64_t skipped = 0) const {
        if (array) store_quad(static_cast<T *>(array) + skipped + offset, at, values);
    }

    /* Adds the warps' sums of the next group, and returns its residual's square. */
    DEVICE_INLINE real take_group(int group, const pack<real> *of_warp, pack<real> *of_group) {
        if (group == 0)
            FOR_QUAD (i) decoded.at[i] = widened<D>(bias, i);
#pragma unroll 1
        for (int warp = 0; warp < (int)blockDim.y; warp++) {
            pack<real> part = of_warp[warp * QUADS + place];
            FOR_QUAD (i) decoded.at[i] += part.at[i];
        }
        FOR_QUAD (i) residual.at[i] = i < at.count ? widened<D>(target, i) - decoded.at[i] : 0;
        of_group[group * QUADS + place] = residual;
        return dot(residual, residual);
    }

    /* Turns the groups' residuals into pulls, and writes the outputs. */
    DEVICE_INLINE void finish(pack<real> *of_group) const {
        write<D>(job.decoded, decoded);
        write<D>(job.residual, residual);
        pack<real> pull = residual;
#pragma unroll 1
        for (int group = (int)job.groups.count - 1;; group--) {
            write<W>(job.pulls, pull, group * job.codes.rows * job.width);
            if (group == 0) break;
            pack<real> &earlier = of_group[(group - 1) * QUADS + place];
            FOR_QUAD (i) pull.at[i] += earlier.at[i];
            earlier = pull;
        }
        write<D>(job.first_pull, pull);
    }
};

template <typename W, typename D, bool aligned>
__global__ void __launch_bounds__(MOST_WARPS *WARP, sizeof(W) == 8 ? 1 : 2)
    decode_rows(PARAMETER decode_job job, real_for<W> *dots) {
    follow_previous_kernel();
    using real = real_for<W>;
    using tiles = tile<W, aligned>;
    extern __shared__ uint4 memory[];
    auto *of_warp = reinterpret_cast<pack<real> *>(memory),
         *of_group = of_warp + blockDim.y * tiles::QUADS;
    int groups = (int)job.groups.count, place = threadIdx.y * WARP + threadIdx.x,
        window = HELD * blockDim.y;
    int64_t row = blockIdx.x, first = row_start(&job.codes, row),
            last = row_start(&job.codes, row + 1);
    int64_t last_window = first - window;
    while (last_window + window < last) last_window += window;
    held_entries<W, D, aligned> held;
    real error = 0;
    for (int64_t start = 0; start == 0 || start < job.width; start += tiles::QUADS * QUAD) {
        quad_keeper<W, D, aligned> own(job, place, row, start + tiles::column_of(place));
        for (int group = 0; group < groups; group++) {
            pack<real> sum[tiles::PER_LANE] = {};
            for (int64_t from = first; from < last && job.values; from += window) {
                held.fetch(job, from, last, start);
                held.add_group(group, sum);
            }
            FOR_SHARE(q) of_warp[threadIdx.y * tiles::QUADS + q * WARP + threadIdx.x] = sum[q];
            __syncthreads();
            if (place < tiles::QUADS) error += own.take_group(group, of_warp, of_group);
            if (place < tiles::QUADS && group == groups - 1) own.finish(of_group);
            __syncthreads();
        }
        /* The last window is still held, and any before it are fetched again. */
        for (int64_t from = last_window; from >= first && (dots || job.pull_rows); from -= window) {
            held.fetch(job, from, last, start);
            real product = held.dot_with(of_group, groups);
            if (held.entry < 0) continue;
            /* Only this thread adds there. The atomic spares it the wait for the old sum. */
            if (dots && start > 0) atomicAdd(&dots[held.entry], product);
            if (dots && start == 0) dots[held.entry] = product;
            if (job.pull_rows && start == 0)
                job.pull_rows[held.entry] = max(held.group, 0) * job.codes.rows + row;
        }
    }
    if (!job.errors) return;
    __shared__ real of_second_warp;
    error = warp_sum(error);
    if (place == WARP) of_second_warp = error;
    __syncthreads();
    if (place == 0) static_cast<real *>(job.errors)[row] = error + of_second_warp;
}

template <typename W, typename D, bool aligned>
void launch_decode(saet_call *call, const decode_job &job) {
    using real = real_for<W>;
    device *d = call->device;
    saet_array dots = saet_array_over(job.dots, SAET_SHAPE(job.codes.count), job.dtype, d->tag),
               sums = dots;
    if (job.dots && !std::is_same_v<D, real>) {
        sums.data = scratch<real>(call->c, d, job.codes.count);
        sums.dtype = dtype_of<real>;
    }
    if (failed(call->c)) return;
    /* Rows of varying length get room for twice their mean, since a second window is slow. */
    int64_t usual = job.codes.offsets ? job.codes.count / job.codes.rows * 2 : job.codes.per_row;
    auto warps = (unsigned)std::clamp<int64_t>(divide_up(usual, HELD), FEWEST_WARPS, MOST_WARPS);
    size_t shared_bytes =
        (size_t)(warps + job.groups.count) * tile<W, aligned>::QUADS * sizeof(pack<real>);
    launch(d, decode_rows<W, D, aligned>, (unsigned)job.codes.rows,
           threads_with_memory{dim3(WARP, warps), shared_bytes}, job,
           static_cast<real *>(sums.data));
    if (sums.data != dots.data && dots.count > 0) saet_cuda_copy(call->c, d, &dots, &sums, false);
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
    if (aligned && saet_cuda_decode_wide(call, *job)) return;
    if (job->dtype != job->weight_dtype)
        with_bool(aligned,
                  [&](auto is_aligned) { launch_decode<bf16, float, is_aligned()>(call, *job); });
    else
        with_type_and_alignment(job->dtype, aligned, [&](auto type, auto is_aligned) {
            launch_decode<decltype(type), decltype(type), is_aligned()>(call, *job);
        });
}
