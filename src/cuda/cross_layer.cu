/* cross_layer_mse's forward with bf16 weights, each of which it reads once for each entry.

   A block takes one row of one target, a tile of columns at a time. It keeps that tile of all its
   entries' weights in shared memory, so that the dots need not read them again once the residual is
   known. A launch takes one target. describe_layers lists the calls that are left to the slower
   forward of ops/cross_layer.c. */
#include "cuda/warp_product.cuh"
#include "ops/cross_layer.h"
#include "ops/product.h"
#include "ops/sum.h"

#include <cuda_pipeline.h>

namespace {

/* The tensor cores take 16 entries, a chunk, by 16 columns. A tile's rows are padded by a vector,
   so that they start in different banks. */
constexpr int CHUNK = 16, VECTOR = 8, WIDE_TILE = 64, MOST_WARPS = 8, MOST_LAYERS = 28;
constexpr int WIDE_ENTRIES = 4 * CHUNK,
              WARP_BYTES = WIDE_ENTRIES * (WIDE_TILE + VECTOR) * sizeof(bf16);

struct warp_memory {
    uint4 tile[WARP_BYTES / sizeof(uint4)];
    float sums[WIDE_TILE];
};

struct layer_codes {
    entries codes;
    const float *values;
    float *dots; /* or NULL */
    const bf16 *weight;
    int64_t width;
};

/* For the target that is the last of `count` layers. */
struct target_job {
    layer_codes layers[MOST_LAYERS];
    int count, width;
    const float *target, *bias;
    float *residual, *errors, factor;
    bf16 *pulls;
    int64_t stride; /* of the residual and the pulls */
};
static_assert(sizeof(target_job) <= 4096, "it is a kernel's parameter");

#if __CUDA_ARCH__ >= 800

DEVICE_INLINE int own_lane() {
    return threadIdx.x % WARP;
}

/* The row's entries, counted through layer after layer. Lane l knows where layer l's are. */
struct row_entries_of_layers {
    int first = 0, before, total;

    DEVICE_INLINE explicit row_entries_of_layers(const target_job &job) {
        int count = 0;
        if (own_lane() < job.count) {
            const entries &codes = job.layers[own_lane()].codes;
            first = (int)row_start(&codes, blockIdx.x);
            count = max((int)row_start(&codes, blockIdx.x + 1) - first, 0);
        }
        int through = count;
        for (int distance = 1; distance < WARP; distance *= 2) {
            int earlier = __shfl_up_sync(ALL_LANES, through, distance);
            if (own_lane() >= distance) through += earlier;
        }
        before = through - count;
        total = __shfl_sync(ALL_LANES, through, WARP - 1);
    }

    /* Returns the i-th one's place among its layer's. The whole warp must call this together. */
    DEVICE_INLINE int locate(int i, int &layer) const {
        layer = 0;
        for (int step = WARP / 2; step > 0; step /= 2)
            if (__shfl_sync(ALL_LANES, before, layer + step) <= i) layer += step;
        return i + __shfl_sync(ALL_LANES, first - before, layer);
    }
};

/* A warp's chunks. The block's warps take turns at the chunks of a window, which is as many of the
   row's entries as they can hold. Each lane looks after one entry of each pair of chunks. */
template <int TILE>
struct held_chunks {
    static constexpr int STRIDE = TILE + VECTOR, SLICES = TILE / CHUNK;
    static constexpr int CHUNKS = WARP_BYTES / (CHUNK * STRIDE * sizeof(bf16)),
                         PAIRS = (CHUNKS + 1) / 2;
    const target_job &job;
    const row_entries_of_layers &row;
    bf16 (*tile)[STRIDE];
    int window = -1, count = 0;
    const bf16 *weights[PAIRS];
    float *dot_place[PAIRS] = {}, dots[PAIRS] = {};
    uint32_t values[CHUNKS][2];

    DEVICE_INLINE static int window_size() {
        return blockDim.x / WARP * CHUNKS * CHUNK;
    }
    /* It is a lane that the tensor cores give that entry's dot. */
    DEVICE_INLINE static int lane_for(int chunk, int entry) {
        return entry % 8 * 4 + chunk % 2 * 2 + entry / 8;
    }

    /* In a launch only this thread adds there. The atomic spares it the wait for the old sum. */
    DEVICE_INLINE void write_dots() const {
        UNROLLED (pair, PAIRS)
            if (dot_place[pair]) atomicAdd(dot_place[pair], dots[pair]);
    }

    /* A value is the sum of two bf16 numbers. Even columns of the factor have the larger, and odd
       ones the rest. */
    DEVICE_INLINE void share_values(int chunk, float own) {
        UNROLLED (half, 2) {
            float two[2];
            UNROLLED (i, 2) {
                two[i] =
                    __shfl_sync(ALL_LANES, own, lane_for(chunk, half * 8 + own_lane() % 4 * 2 + i));
                if (own_lane() / 4 % 2) two[i] -= (float)(bf16)two[i];
            }
            values[chunk][half] = rounded_pair(two[0], two[1]);
        }
    }

    /* The last chunk is filled up with the last entry, at the value 0. A bad id is reported, and
       reads the first row. */
    DEVICE_INLINE void look_up(int from) {
        write_dots();
        int first = from + threadIdx.x / WARP * CHUNK, step = blockDim.x / WARP * CHUNK;
        window = from, count = min((row.total - first + step - 1) / step, CHUNKS);
        float own_values[PAIRS];
        UNROLLED (pair, PAIRS) {
            int chunk = 2 * pair + own_lane() / 2 % 2, l;
            int i = first + chunk * step + own_lane() % 2 * 8 + own_lane() / 4;
            int entry = row.locate(min(i, row.total - 1), l);
            weights[pair] = nullptr, dot_place[pair] = nullptr, dots[pair] = own_values[pair] = 0;
            if (chunk >= count) continue;
            const layer_codes &layer = job.layers[l];
            if (i < row.total) own_values[pair] = layer.values[entry];
            if (i < row.total && layer.dots) dot_place[pair] = layer.dots + entry;
            weights[pair] = layer.weight + (job.count - 1 - l) * job.width +
                            max_i64(entry_column(&layer.codes, entry), 0) * layer.width;
        }
        UNROLLED (chunk, CHUNKS) share_values(chunk, own_values[chunk / 2]);
    }

    DEVICE_INLINE void fetch(int from, int column) {
        constexpr int LANES = TILE / VECTOR, AT_ONCE = WARP / LANES;
        if (window != from) look_up(from);
        int within = own_lane() % LANES * VECTOR;
        __syncwarp();
        UNROLLED (chunk, CHUNKS) {
            if (chunk >= count) break;
            UNROLLED (i, CHUNK / AT_ONCE) {
                int entry = i * AT_ONCE + own_lane() / LANES;
                auto *source = (const bf16 *)__shfl_sync(ALL_LANES, (uintptr_t)weights[chunk / 2],
                                                         lane_for(chunk, entry));
                __pipeline_memcpy_async(&tile[chunk * CHUNK + entry][within],
                                        source + (column + within), sizeof(uint4));
            }
        }
        __pipeline_commit();
        __pipeline_wait_prior(0);
        __syncwarp();
    }

    /* sums [TILE, 8] += transpose(tile) * values */
    DEVICE_INLINE void add_to(float (&sums)[SLICES][4]) const {
        UNROLLED (chunk, CHUNKS) {
            if (chunk >= count) break;
            UNROLLED (slice, SLICES) {
                quarters w = load_quarters<true>(tile + chunk * CHUNK, slice * CHUNK);
                add_product(sums[slice], {w.at[0], w.at[2], w.at[1], w.at[3]}, values[chunk][0],
                            values[chunk][1]);
            }
        }
    }

    /* dots += tile * pull, which is every column of the factor. */
    DEVICE_INLINE void add_dots(const bf16 *pull) {
        const auto *pairs = reinterpret_cast<const uint32_t *>(pull) + own_lane() % 4;
        uint32_t factor[2 * SLICES];
        UNROLLED (i, 2 * SLICES) factor[i] = pairs[4 * i];
        UNROLLED (chunk, CHUNKS) {
            if (chunk >= count) break;
            float sums[4] = {};
            UNROLLED (slice, SLICES)
                add_product(sums, load_quarters(tile + chunk * CHUNK, slice * CHUNK),
                            factor[2 * slice], factor[2 * slice + 1]);
            if (own_lane() / 2 % 2 == chunk % 2)
                dots[chunk / 2] += own_lane() % 2 ? sums[2] : sums[0];
        }
    }
};

/* A lane of the first warp turns the warps' sums at two columns into their residual and pull.
   Returns the residual's square. */
DEVICE_INLINE float finish_pair(const target_job &job, const warp_memory *warps, int column,
                                float2 e, bf16 *pull) {
    for (const warp_memory *warp = warps; warp < warps + blockDim.x / WARP; warp++)
        e.x -= warp->sums[2 * threadIdx.x], e.y -= warp->sums[2 * threadIdx.x + 1];
    uint32_t rounded = rounded_pair(job.factor * e.x, job.factor * e.y);
    reinterpret_cast<uint32_t *>(pull)[threadIdx.x] = rounded;
    __stcs(reinterpret_cast<uint32_t *>(job.pulls + blockIdx.x * job.stride + column), rounded);
    __stcs(reinterpret_cast<float2 *>(job.residual + blockIdx.x * job.stride + column), e);
    return e.x * e.x + e.y * e.y;
}

template <int TILE>
DEVICE_INLINE void fit_row(const target_job &job, const row_entries_of_layers &row, bf16 *pull) {
    extern __shared__ warp_memory warps[];
    warp_memory &own = warps[threadIdx.x / WARP];
    held_chunks<TILE> held = {job, row, reinterpret_cast<bf16(*)[TILE + VECTOR]>(own.tile)};
    float error = 0;
    for (int column = 0; column < job.width; column += TILE) {
        int pair = column + 2 * threadIdx.x;
        float2 target = {}, bias = {};
        if (threadIdx.x < TILE / 2) {
            target = __ldcs(reinterpret_cast<const float2 *>(
                job.target + (int64_t)blockIdx.x * job.width + pair));
            if (job.bias) bias = *reinterpret_cast<const float2 *>(job.bias + pair);
        }
        float sums[TILE / CHUNK][4] = {};
        int from = 0;
        do {
            held.fetch(from, column);
            held.add_to(sums);
        } while ((from += held.window_size()) < row.total);
        if (own_lane() % 4 == 0)
            UNROLLED (slice, TILE / CHUNK)
                UNROLLED (half, 2)
                    own.sums[slice * CHUNK + half * 8 + own_lane() / 4] =
                        sums[slice][2 * half] + sums[slice][2 * half + 1];
        __syncthreads();
        if (threadIdx.x < TILE / 2)
            error += finish_pair(job, warps, pair, {target.x - bias.x, target.y - bias.y}, pull);
        __syncthreads();
        /* The last window is still held, and any before it are fetched again. */
        held.add_dots(pull);
        while (held.window > 0) {
            held.fetch(held.window - held.window_size(), column);
            held.add_dots(pull);
        }
    }
    held.write_dots();
    error = warp_sum(error);
    if (threadIdx.x == 0) atomicAdd(&job.errors[blockIdx.x], job.factor * error);
}

#endif

/* A long row takes narrow tiles, which saves it a second window. */
__global__ void __launch_bounds__(MOST_WARPS *WARP, 3) fit_target(PARAMETER target_job job) {
    follow_previous_kernel();
#if __CUDA_ARCH__ >= 800
    __shared__ alignas(sizeof(uint32_t)) bf16 pull[WIDE_TILE];
    row_entries_of_layers row(job);
    if (row.total <= held_chunks<WIDE_TILE>::window_size())
        fit_row<WIDE_TILE>(job, row, pull);
    else
        fit_row<WIDE_TILE / 2>(job, row, pull);
#endif
}

/* Fills in the layers. False if the kernel cannot take the call. */
bool describe_layers(saet_call *call, target_job &job) {
    saet_ctx *c = call->c;
    saet_array dots = saet_output(call, CROSS_DOTS), pulls = saet_output(call, CROSS_PULLS);
    int64_t width = layer_input(call, 0, LAYER_TARGET).shape.dims[1], done = 0;
    cudaFuncAttributes built = {};
    cudaFuncGetAttributes(&built, fit_target);
    if (built.ptxVersion < 80 || pulls.dtype != SAET_BF16 || pulls.count == 0 ||
        width % WIDE_TILE != 0 || max_i64(pulls.shape.dims[0], pulls.shape.dims[1]) > INT32_MAX ||
        layer_count(call) > MOST_LAYERS ||
        static_cast<const cross_layer_attrs *>(saet_attrs(call))->sharded)
        return false;
    for (int l = 0; l < layer_count(call); l++) {
        if (has_dense_codes(call, l)) return false;
        saet_array weight =
            saet_read(c, saet_product_operand(c, layer_tensor(call, l, LAYER_WEIGHT)));
        job.layers[l] = {layer_entries(call, l),
                         static_cast<const float *>(layer_input(call, l, CODES_VALUES).data),
                         dots.count > 0 ? static_cast<float *>(dots.data) + done : nullptr,
                         static_cast<const bf16 *>(weight.data), weight.shape.dims[1]};
        done += job.layers[l].codes.count;
        for (const void *data : {weight.data, layer_input(call, l, LAYER_TARGET).data,
                                 layer_input(call, l, LAYER_BIAS).data})
            if (!starts_aligned(data, SAET_F32)) return false;
        if (weight.count == 0 || done > INT32_MAX / 2) return false;
    }
    job.width = (int)width;
    job.stride = pulls.shape.dims[1];
    return true;
}

void launch_target(saet_call *call, target_job &job, int t) {
    int64_t rows = job.layers[0].codes.rows, entries = 0;
    for (int l = 0; l <= t; l++) entries += job.layers[l].codes.count;
    job.count = t + 1;
    job.target = static_cast<const float *>(layer_input(call, t, LAYER_TARGET).data);
    job.bias = static_cast<const float *>(layer_input(call, t, LAYER_BIAS).data);
    job.residual = static_cast<float *>(saet_output(call, CROSS_RESIDUAL).data) + t * job.width;
    job.pulls = static_cast<bf16 *>(saet_output(call, CROSS_PULLS).data) + t * job.width;
    job.factor = (float)square_factor(call, t);

    /* Rows of varying length get room for a third more than their mean. */
    int64_t usual = (job.layers[t].codes.offsets ? entries * 4 / 3 : entries) / rows;
    auto warps = (unsigned)std::clamp<int64_t>(divide_up(usual, WIDE_ENTRIES), 1, MOST_WARPS);
    launch(call->device, fit_target, (unsigned)rows, {warps * WARP, warps * sizeof(warp_memory)},
           job);
}

} // namespace

extern "C" void saet_cross_layer_mse_cuda(saet_call *call) {
    saet_ctx *c = call->c;
    target_job job = {};
    if (!describe_layers(call, job)) return saet_forward_by_ops(call);
    cudaFuncSetAttribute(fit_target, cudaFuncAttributeMaxDynamicSharedMemorySize,
                         MOST_WARPS * sizeof(warp_memory));
    saet_shape each_row = {1, {job.layers[0].codes.rows}};
    saet_tensor errors = saet_temporary(c, saet_zeros(c, each_row, SAET_F32, call->device->tag));
    job.errors = static_cast<float *>(saet_write(c, errors).data);
    saet_fill(c, saet_output_tensor(call, CROSS_DOTS), 0);
    for (int t = 0; t < layer_count(call) && !failed(c); t++) {
        /* The weight's gradient will need the ids sorted, which can be done beside the kernels. */
        const entries &codes = job.layers[t].codes;
        if (layer_needs_grad(call, t, LAYER_WEIGHT))
            saet_sort_ids_ahead(c, saet_lookup(c, layer_tensor(call, t, CODES_IDS)), codes.columns,
                                codes.site.where);
        launch_target(call, job, t);
    }
    saet_scaled_sum_into(c, errors, 1, saet_output_tensor(call, CROSS_LOSS));
}
