/* The top-k encoder on Hopper, with no pre-activations in memory.

   After a tile's product, each thread holds 64 of a row's pre-activations: a group. It keeps only
   their three largest, each with its place in the group in its six lowest bits. A second kernel
   selects from those. Only where a group's third is itself a candidate could a fourth be one too,
   and that rare group is computed again. */
#include "cuda/device.cuh"
#include "cuda/hopper.cuh"
#include "cuda/ranking.cuh"

#include <dlfcn.h>
#include <float.h>

namespace {

constexpr int TILE_ROWS = 128, TILE_LATENTS = 256, TILE_DEPTH = 64, STAGES = 4, CLUSTER = 2;
constexpr int X_BYTES = TILE_ROWS * TILE_DEPTH * 2,
              STAGE_BYTES = X_BYTES + TILE_LATENTS * TILE_DEPTH * 2, SWIZZLE_BYTES = 1024;
constexpr int GROUP = 64, GROUPS_PER_TILE = TILE_LATENTS / GROUP, KEPT = 3;

struct encoder {
    const bf16 *x, *weight; /* with rows `depth` apart */
    const void *bias;
    saet_dtype bias_dtype;
    int rows, latents, depth, latent_tiles;
    int64_t first_row;
    float *best; /* [KEPT][latent_tiles][rows][GROUPS_PER_TILE] */

    DEVICE_INLINE float &kept(unsigned rank, unsigned row, unsigned group) const {
        return best[((int64_t)(rank * latent_tiles + group / GROUPS_PER_TILE) * rows + row) *
                        GROUPS_PER_TILE +
                    group % GROUPS_PER_TILE];
    }
    /* Latents past the last must lose to every real one. */
    DEVICE_INLINE float bias_of(int latent) const {
        return latent >= latents ? -FLT_MAX : bias ? load_f32(bias, bias_dtype, latent) : 0;
    }
};

DEVICE_INLINE int latent_of(int group, int place) {
    return group / GROUPS_PER_TILE * TILE_LATENTS + place / 2 * 8 + group % GROUPS_PER_TILE * 2 +
           place % 2;
}
DEVICE_INLINE float with_place(float z, unsigned place) {
    return __uint_as_float((__float_as_uint(z) & ~(GROUP - 1U)) | place);
}

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

/* The blocks of a cluster take neighbouring rows of the same latents, and share the weight's tile.
   Rows come first, so that the weight is read from memory once. */
template <typename F>
DEVICE_INLINE void for_own_tiles(const encoder &e, F f) {
    int row_tiles = (int)round_up(divide_up(e.rows, TILE_ROWS), CLUSTER);
    for (int tile = blockIdx.x; tile < row_tiles * e.latent_tiles; tile += gridDim.x)
        f(tile % row_tiles * TILE_ROWS, tile / row_tiles);
}

struct pipeline {
    phase_barrier *full, *empty;
    uint32_t memory;
    unsigned step = 0;

    DEVICE_INLINE int stage() const {
        return step % STAGES;
    }
    DEVICE_INLINE int parity() const {
        return step / STAGES % 2;
    }
    DEVICE_INLINE uint32_t x_tile() const {
        return memory + stage() * STAGE_BYTES;
    }
    DEVICE_INLINE uint32_t weight_tile() const {
        return x_tile() + X_BYTES;
    }
};

DEVICE_INLINE void feed_tiles(const encoder &e, const CUtensorMap &x, const CUtensorMap &weight,
                              pipeline p) {
    constexpr int SHARE = TILE_LATENTS / CLUSTER;
    int own_share = blockIdx.x % CLUSTER * SHARE;
    for_own_tiles(e, [&](int first_row, int latent_tile) {
        for (int column = 0; column < e.depth; column += TILE_DEPTH, p.step++) {
            phase_barrier &full = p.full[p.stage()];
            p.empty[p.stage()].wait(p.parity() ^ 1);
            full.arrive_expecting(STAGE_BYTES);
            copy_tile(p.x_tile(), x, column, first_row, full);
            share_tile(p.weight_tile() + own_share * TILE_DEPTH * 2, weight, column,
                       latent_tile * TILE_LATENTS + own_share, full, CLUSTER);
        }
    });
}

/* A NaN spreads to all three, and so marks its group to be computed again. */
DEVICE_INLINE void insert(float (&best)[KEPT], float z) {
#pragma unroll
    for (int rank = 0; rank < KEPT; rank++) {
        float lower;
        asm("min.NaN.f32 %0, %1, %2;" : "=f"(lower) : "f"(best[rank]), "f"(z));
        best[rank] = max_keeping_nan(best[rank], z);
        z = lower;
    }
}

DEVICE_INLINE void keep_best_of_groups(const encoder &e, const float (&sums)[128],
                                       const float *bias, int row, int group) {
    float best[2][KEPT] = {{-INFINITY, -INFINITY, -INFINITY}, {-INFINITY, -INFINITY, -INFINITY}};
    unsigned value_bits;
    asm volatile("mov.b32 %0, %1;"
                 : "=r"(value_bits)
                 : "n"(~(GROUP - 1U))); /* in a register, so that marking is one instruction */
#pragma unroll
    for (int place = 0; place < GROUP; place += 2) {
        float2 biases =
            *reinterpret_cast<const float2 *>(bias + latent_of(group % GROUPS_PER_TILE, place));
        FOR_QUAD (i) {
            float z = sums[2 * place + i] + (i % 2 ? biases.y : biases.x);
            insert(best[i / 2],
                   __uint_as_float((__float_as_uint(z) & value_bits) | (place + i % 2)));
        }
    }
#pragma unroll
    for (int i = 0; i < 2 * KEPT; i++)
        if (row + i / KEPT * 8 < e.rows)
            e.kept(i % KEPT, row + i / KEPT * 8, group) = best[i / KEPT][i % KEPT];
}

/* A warpgroup takes half of a tile's rows. */
DEVICE_INLINE void multiply_and_select(const encoder &e, int half, pipeline p) {
    __shared__ __align__(8) float biases[2][2][TILE_LATENTS]; /* two for each half, used in turn */
    int thread = threadIdx.x % WARPGROUP, turn = 0;
    auto release = [&](unsigned step) {
        if (thread < CLUSTER) p.empty[step % STAGES].arrive_in(thread);
    };
    float sums[128] = {};
    for_own_tiles(e, [&](int first_row, int latent_tile) {
        float own_biases[] = {e.bias_of(latent_tile * TILE_LATENTS + thread),
                              e.bias_of(latent_tile * TILE_LATENTS + WARPGROUP + thread)};
        for (int column = 0; column < e.depth; column += TILE_DEPTH, p.step++) {
            p.full[p.stage()].wait(p.parity());
            begin_products();
#pragma unroll
            for (int byte = 0; byte < TILE_DEPTH * 2; byte += 32)
                multiply_tiles(sums, tile_descriptor(p.x_tile() + half * X_BYTES / 2 + byte),
                               tile_descriptor(p.weight_tile() + byte), column + byte > 0);
            end_products();
            wait_for_products<1>();
            if (column > 0) release(p.step - 1);
        }
        float *bias = biases[half][turn ^= 1];
        bias[thread] = own_biases[0];
        bias[WARPGROUP + thread] = own_biases[1];
        sync_warpgroup(half);
        wait_for_products<0>();
        sums_are_ready(sums);
        release(p.step - 1);
        keep_best_of_groups(e, sums, bias,
                            first_row + half * TILE_ROWS / 2 + thread / WARP * 16 +
                                thread % WARP / 4,
                            latent_tile * GROUPS_PER_TILE + thread % GROUPS_PER_TILE);
    });
}
#endif

/* Two warpgroups compute, and one more warp feeds them. */
__global__ void __launch_bounds__(2 * WARPGROUP + WARP, 1)
    find_best_of_groups([[maybe_unused]] PARAMETER encoder e,
                        [[maybe_unused]] PARAMETER CUtensorMap x,
                        [[maybe_unused]] PARAMETER CUtensorMap weight) {
    follow_previous_kernel();
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
    extern __shared__ char stages[];
    __shared__ phase_barrier full[STAGES], empty[STAGES];
    if (threadIdx.x < STAGES) {
        full[threadIdx.x].start(1);
        empty[threadIdx.x].start(2 * CLUSTER);
    }
    sync_cluster();
    pipeline p = {full, empty,
                  (shared_address(stages) + SWIZZLE_BYTES - 1) / SWIZZLE_BYTES * SWIZZLE_BYTES};
    int warpgroup = __shfl_sync(ALL_LANES, threadIdx.x / WARPGROUP, 0);
    if (warpgroup < 2)
        multiply_and_select(e, warpgroup, p);
    else if (threadIdx.x % WARP == 0)
        feed_tiles(e, x, weight, p);
    __syncwarp();
    sync_cluster(); /* the other block may still be arriving at this one's barriers */
#endif
}

/* Appends a group's 64 pre-activations. Four threads share each. */
DEVICE_INLINE void compute_group(const encoder &e, int row, int group, candidate<uint32_t> *to) {
    constexpr int SHARERS = 4, IN_FLIGHT = 8;
    int vectors = e.depth / 8;
    BLOCK_STRIDE (task, GROUP * SHARERS) {
        int latent = latent_of(group, (int)task / SHARERS);
        auto *x = reinterpret_cast<const stored<bf16, 8> *>(e.x + (int64_t)row * e.depth);
        auto *weight = reinterpret_cast<const stored<bf16, 8> *>(
            e.weight + (int64_t)min(latent, e.latents - 1) * e.depth);
        float z = 0;
        for (int first = task % SHARERS; first < vectors; first += IN_FLIGHT * SHARERS) {
            stored<bf16, 8> ws[IN_FLIGHT];
#pragma unroll
            for (int i = 0; i < IN_FLIGHT; i++)
                ws[i] = weight[min(first + i * SHARERS, vectors - 1)];
#pragma unroll
            for (int i = 0; i < IN_FLIGHT; i++) {
                stored<bf16, 8> xs = x[min(first + i * SHARERS, vectors - 1)];
                float part = 0;
#pragma unroll
                for (int j = 0; j < 8; j++) part += widened<bf16>(xs, j) * widened<bf16>(ws[i], j);
                z += first + i * SHARERS < vectors ? part : 0;
            }
        }
        for (int distance : {1, 2}) z += __shfl_xor_sync(ALL_LANES, z, distance);
        z += e.bias_of(latent);
        if (task % SHARERS == 0)
            to[task / SHARERS] = {latent < e.latents ? key_of(z == z ? with_place(z, 0) : z) : 0,
                                  latent};
    }
}

/* A block takes a row. */
__global__ void __launch_bounds__(BLOCK, 4)
    select_from_groups(PARAMETER encoder e, PARAMETER topk_outputs out) {
    follow_previous_kernel();
    constexpr int MOST_LISTED = 512 - GROUP, MOST_DOUBTFUL = 64;
    __shared__ candidate<uint32_t> list[MOST_LISTED + GROUP];
    __shared__ int listed, doubtful[MOST_DOUBTFUL], doubtful_count;
    int row = blockIdx.x, groups = e.latent_tiles * GROUPS_PER_TILE, k = (int)out.attrs.k;
    if (threadIdx.x == 0) listed = doubtful_count = 0;
    auto key_kept = [](float kept) { return kept == kept ? key_of(with_place(kept, 0)) : 0; };

    uint32_t highest = 0;
    bool has_nan = false;
#pragma unroll 4
    for (int group = threadIdx.x; group < groups; group += blockDim.x) {
        float kept = e.kept(0, row, group);
        highest = max(highest, key_kept(kept));
        has_nan |= kept != kept;
    }
    uint32_t floor = floor_of_block(highest, k);
    for (int group = threadIdx.x; group < groups && (highest >= floor || has_nan);
         group += blockDim.x) {
        float kept[KEPT] = {e.kept(0, row, group)};
        if (key_kept(kept[0]) < floor && kept[0] == kept[0]) continue;
        for (int rank : {1, 2}) kept[rank] = e.kept(rank, row, group);
        if (key_kept(kept[2]) >= floor || kept[2] != kept[2]) {
            int place = atomicAdd(&doubtful_count, 1);
            if (place < MOST_DOUBTFUL) doubtful[place] = group;
            continue;
        }
        for (int rank : {0, 1}) {
            int place = key_kept(kept[rank]) >= floor ? atomicAdd(&listed, 1) : MOST_LISTED;
            if (place < MOST_LISTED)
                list[place] = {key_kept(kept[rank]),
                               latent_of(group, __float_as_uint(kept[rank]) % GROUP)};
        }
    }
    __syncthreads();

    /* Only a row full of ties or NaNs overflows the lists, and it is computed again as a whole. */
    bool whole_row = listed > MOST_LISTED || doubtful_count > MOST_DOUBTFUL;
    int count = whole_row ? 0 : listed;
    for (int i = 0; i < (whole_row ? groups : doubtful_count); i++) {
        if (count > MOST_LISTED) {
            sort_best_first(list, count);
            count = k;
        }
        compute_group(e, row, whole_row ? i : doubtful[i], list + count);
        count += GROUP;
        __syncthreads();
    }
    write_winners(out, e.first_row + row, list, count,
                  [](candidate<uint32_t> own) { return value_of_key(own.rank_key); });
}

struct hopper_support {
    decltype(&cuTensorMapEncodeTiled) describe_matrix; /* the driver's */
    int blocks[MAX_DEVICES]; /* that can run at once; -1 if none, 0 if not asked yet */
};

constexpr threads_with_memory PRODUCT_BLOCK = {2 * WARPGROUP + WARP,
                                               STAGES *STAGE_BYTES + SWIZZLE_BYTES, CLUSTER};

int blocks_at_once(hopper_support &support, const device *d) {
    /* Built for any other architecture than 90a, the kernel is empty. */
    cudaFuncAttributes kernel;
    if (state_of(d).compute_capability != 90 ||
        cudaFuncGetAttributes(&kernel, find_best_of_groups) != cudaSuccess ||
        kernel.sharedSizeBytes == 0)
        return -1;
    if (void *driver = dlopen("libcuda.so.1", RTLD_NOW))
        support.describe_matrix = reinterpret_cast<decltype(support.describe_matrix)>(
            dlsym(driver, "cuTensorMapEncodeTiled"));
    cudaFuncSetAttribute(find_best_of_groups, cudaFuncAttributeMaxDynamicSharedMemorySize,
                         (int)PRODUCT_BLOCK.shared_bytes);
    launch_settings settings(d, CLUSTER, PRODUCT_BLOCK);
    int clusters = 0;
    cudaOccupancyMaxActiveClusters(&clusters, find_best_of_groups, &settings.config);
    return support.describe_matrix && clusters > 0 ? clusters * CLUSTER : -1;
}

CUtensorMap tiles_of(saet_ctx *c, const hopper_support &support, const bf16 *data, int rows,
                     int depth, unsigned tile_rows) {
    CUtensorMap map;
    const cuuint64_t sizes[] = {(cuuint64_t)depth, (cuuint64_t)rows},
                     row_bytes[] = {depth * sizeof(bf16)};
    const cuuint32_t tile[] = {TILE_DEPTH, tile_rows}, steps[] = {1, 1};
    CUresult result = support.describe_matrix(
        &map, CU_TENSOR_MAP_DATA_TYPE_BFLOAT16, 2, const_cast<bf16 *>(data), sizes, row_bytes, tile,
        steps, CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
        CU_TENSOR_MAP_L2_PROMOTION_L2_256B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
    if (result != CUDA_SUCCESS)
        saet_fail(c, SAET_ERROR_DEVICE, "the driver cannot describe a matrix's tiles (error %d)",
                  (int)result);
    return map;
}

/* About k^3 / (6 groups^2) groups of a row are computed again, which must stay cheap. */
bool suits(const scores &s, int64_t k) {
    int64_t groups = s.columns / GROUP;
    bool fits =
        s.columns < 1 << 30 && s.z.k > 0 && s.z.k < 1 << 30 && k <= BLOCK / 2 && 2 * k <= groups;
    return !s.whole && s.dtype == SAET_BF16 && !s.rank_by.data && fits &&
           k * k * k <= 4 * groups * groups;
}

} // namespace

bool saet_cuda_fused_topk(const scores &s, const topk_outputs &out) {
    static const saet_object_type type = {"Hopper support", nullptr};
    saet_ctx *c = s.call->c;
    const device *d = s.call->device;
    auto *support =
        suits(s, out.attrs.k)
            ? static_cast<hopper_support *>(saet_singleton(c, &type, sizeof(hopper_support)))
            : nullptr;
    if (support && support->blocks[d->tag] == 0)
        support->blocks[d->tag] = blocks_at_once(*support, d);
    if (!support || support->blocks[d->tag] < 0) return false;

    int64_t depth = round_up(s.z.k, 8), latent_tiles = divide_up(s.columns, TILE_LATENTS),
            kept_per_row = KEPT * latent_tiles * GROUPS_PER_TILE;
    /* A piece's rows stay in the L2 cache while the weight streams past. */
    int64_t piece_rows =
        min_i64(s.rows, std::clamp<int64_t>((64 << 20) / kept_per_row / 256 * 256, 256, 4096));
    auto *x = static_cast<const bf16 *>(
        saet_cuda_padded(s.call, s.z.a, s.rows, s.z.k, s.rows, depth).data);
    saet_array bias = saet_input(s.call, SELECT_BIAS);
    encoder e = {x,
                 static_cast<const bf16 *>(
                     saet_cuda_padded(s.call, s.z.b, s.z.k, s.columns, depth, s.columns).data),
                 bias.data,
                 bias.dtype,
                 0,
                 (int)s.columns,
                 (int)depth,
                 (int)latent_tiles,
                 0,
                 scratch<float>(c, d, piece_rows * kept_per_row)};
    for (; e.first_row < s.rows && !failed(c); e.first_row += piece_rows) {
        e.x = x + e.first_row * depth;
        e.rows = (int)min_i64(piece_rows, s.rows - e.first_row);
        CUtensorMap x_tiles = tiles_of(c, *support, e.x, e.rows, e.depth, TILE_ROWS);
        CUtensorMap weight_tiles =
            tiles_of(c, *support, e.weight, e.latents, e.depth, TILE_LATENTS / CLUSTER);
        if (failed(c)) break;
        launch(d, find_best_of_groups, (unsigned)support->blocks[d->tag], PRODUCT_BLOCK, e, x_tiles,
               weight_tiles);
        launch(d, select_from_groups, (unsigned)e.rows, out.attrs.k <= 32 ? BLOCK / 2 : BLOCK, e,
               out);
    }
    return true;
}
