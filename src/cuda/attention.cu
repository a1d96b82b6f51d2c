/* Attention's forward on the tensor cores, for f32 q and k and bf16 v.

   A block has 128 queries of one head, 16 to a warp, and goes through their keys a tile at a time.
   As in FlashAttention (Dao et al., 2022), each query keeps its largest score so far, and the sums
   of exp(s - largest) and of exp(s - largest) v, which shrink whenever the largest grows.

   One bf16 is too coarse for q and k (see ops/attention.c). So each is two, high + low, and
   q k = high high + high low + low high, to 16 bits. */
#include "cuda/warp_product.cuh"
#include "ops/attention.h"

namespace {

constexpr int QUERIES_IN_BLOCK = 16 * BLOCK / WARP;

struct heads {
    const float *q, *k;
    const bf16 *v;
    bf16 *y;
    int tokens, count, key_count, width;
    int window; /* at most the tokens */
    float scale, soft_cap;
};

/* Narrower heads are filled up with zeros. The 8 more elements put rows in different banks. */
template <int WIDTH>
struct tiles {
    static constexpr int TILE = WIDTH <= 64 ? 64 : 32; /* keys */
    bf16 q_high[QUERIES_IN_BLOCK][WIDTH + 8], q_low[QUERIES_IN_BLOCK][WIDTH + 8];
    bf16 k_high[TILE][WIDTH + 8], k_low[TILE][WIDTH + 8], v[TILE][WIDTH + 8];
};

#if __CUDA_ARCH__ >= 800

/* A thread's share of a tile on its way from global to shared memory. */
template <typename T, int ROWS, int WIDTH>
struct in_transit {
    static constexpr int ROWS_AT_ONCE = BLOCK * QUAD / WIDTH;
    stored<T> quads[ROWS / ROWS_AT_ONCE];

    DEVICE_INLINE static int row(int j) {
        return j * ROWS_AT_ONCE + threadIdx.x / (WIDTH / QUAD);
    }
    DEVICE_INLINE static int column() {
        return threadIdx.x % (WIDTH / QUAD) * QUAD;
    }
    DEVICE_INLINE void fetch(const T *head, int first, int stride, const heads &h) {
        UNROLLED (j, ROWS / ROWS_AT_ONCE) {
            int token = first + row(j);
            quads[j] = load_raw(head + (int64_t)token * stride,
                                columns<true, int>(column(), 0, 0, token < h.tokens ? h.width : 0));
        }
    }
    DEVICE_INLINE void put(bf16 (*to)[WIDTH + 8]) const {
        UNROLLED (j, ROWS / ROWS_AT_ONCE)
            *reinterpret_cast<stored<bf16> *>(&to[row(j)][column()]) = quads[j];
    }
    DEVICE_INLINE void split(bf16 (*high)[WIDTH + 8], bf16 (*low)[WIDTH + 8]) const {
        UNROLLED (j, ROWS / ROWS_AT_ONCE) {
            const float *x = quads[j].at;
            stored<bf16> highs = {{rounded_pair(x[0], x[1]), rounded_pair(x[2], x[3])}};
            auto rest = [&](int i) { return x[i] - widened<bf16>(highs, i); };
            *reinterpret_cast<stored<bf16> *>(&high[row(j)][column()]) = highs;
            *reinterpret_cast<stored<bf16> *>(&low[row(j)][column()]) = {
                {rounded_pair(rest(0), rest(1)), rounded_pair(rest(2), rest(3))}};
        }
    }
};

/* Four lanes share a query. */
template <typename F>
DEVICE_INLINE float over_query(float value, F combine) {
    value = combine(value, __shfl_xor_sync(ALL_LANES, value, 1));
    return combine(value, __shfl_xor_sync(ALL_LANES, value, 2));
}

/* A warp's 16 queries. A lane has two of them, 8 apart, laid out as add_product's sums are. */
template <int WIDTH>
struct warp_of_queries {
    static constexpr int TILE = tiles<WIDTH>::TILE;
    using scores = float[TILE / 8][4];
    int first;
    float largest[2] = {-INFINITY, -INFINITY}, total[2] = {}, y[WIDTH / 8][4] = {};

    DEVICE_INLINE int query(int half) const {
        return first + threadIdx.x % WARP / 4 + 8 * half;
    }

    DEVICE_INLINE void multiply(scores &s, const tiles<WIDTH> &t) const {
        int own = threadIdx.x / WARP * 16;
        UNROLLED (i, WIDTH / 16) {
            quarters q_high = load_quarters(t.q_high + own, 16 * i),
                     q_low = load_quarters(t.q_low + own, 16 * i);
            UNROLLED (j, TILE / 16) {
                quarters k_high = load_quarters(t.k_high + 16 * j, 16 * i),
                         k_low = load_quarters(t.k_low + 16 * j, 16 * i);
                UNROLLED (n, 2) add_product(s[2 * j + n], q_low, k_high.at[n], k_high.at[n + 2]);
                UNROLLED (n, 2) add_product(s[2 * j + n], q_high, k_low.at[n], k_low.at[n + 2]);
                UNROLLED (n, 2) add_product(s[2 * j + n], q_high, k_high.at[n], k_high.at[n + 2]);
            }
        }
    }

    DEVICE_INLINE void scale_and_mask(scores &s, int first_key, const heads &h) const {
        if (h.soft_cap > 0) {
            float factor = 2 * h.scale / h.soft_cap; /* tanh(x) = 1 - 2 / (1 + exp(2 x)) */
            UNROLLED (j, TILE / 8)
                FOR_QUAD (i)
                    s[j][i] = h.soft_cap * (1 - __fdividef(2, 1 + __expf(s[j][i] * factor)));
        } else {
            UNROLLED (j, TILE / 8)
                FOR_QUAD (i) s[j][i] *= h.scale;
        }
        if (first_key + TILE - 1 <= first && first + 15 - first_key < h.window)
            return; /* all are seen */
        UNROLLED (j, TILE / 8)
            FOR_QUAD (i) {
                int behind = query(i / 2) - (first_key + 8 * j + 2 * (threadIdx.x % 4) + i % 2);
                if (behind < 0 || behind >= h.window) s[j][i] = -INFINITY;
            }
    }

    DEVICE_INLINE void exponentiate(scores &s) {
        UNROLLED (half, 2) {
            float most = largest[half];
            UNROLLED (j, TILE / 8) most = fmaxf(most, fmaxf(s[j][2 * half], s[j][2 * half + 1]));
            most = over_query(most, [](float a, float b) { return fmaxf(a, b); });
            float shift = most == -INFINITY ? 0 : most; /* its window may start in a later tile */
            float shrink = __expf(largest[half] - shift);
            largest[half] = most;
            total[half] *= shrink;
            UNROLLED (n, 2) {
                int i = 2 * half + n;
                UNROLLED (j, WIDTH / 8) y[j][i] *= shrink;
                UNROLLED (j, TILE / 8) total[half] += s[j][i] = __expf(s[j][i] - shift);
            }
        }
    }

    DEVICE_INLINE void add_values(const scores &s, const tiles<WIDTH> &t) {
        UNROLLED (j, TILE / 16) {
            quarters p;
            FOR_QUAD (i)
                p.at[i] =
                    rounded_pair(s[2 * j + i / 2][i % 2 * 2], s[2 * j + i / 2][i % 2 * 2 + 1]);
            UNROLLED (i, WIDTH / 16) {
                quarters v = load_quarters<true>(t.v + 16 * j, 16 * i);
                UNROLLED (n, 2) add_product(y[2 * i + n], p, v.at[2 * n], v.at[2 * n + 1]);
            }
        }
    }

    DEVICE_INLINE void attend(const tiles<WIDTH> &t, int first_key, const heads &h) {
        if (first_key > first + 15 || first - (first_key + TILE - 1) >= h.window) return;
        scores s = {};
        multiply(s, t);
        scale_and_mask(s, first_key, h);
        exponentiate(s);
        add_values(s, t);
    }

    DEVICE_INLINE void store(bf16 *head, const heads &h) const {
        UNROLLED (half, 2) {
            float share = 1 / over_query(total[half], [](float a, float b) { return a + b; });
            bf16 *row = head + (int64_t)query(half) * h.count * h.width;
            UNROLLED (j, WIDTH / 8) {
                int column = 8 * j + 2 * (threadIdx.x % 4);
                if (query(half) < h.tokens && column < h.width)
                    *reinterpret_cast<uint32_t *>(row + column) =
                        rounded_pair(y[j][2 * half] * share, y[j][2 * half + 1] * share);
            }
        }
    }
};

#endif

template <int WIDTH>
__global__ __launch_bounds__(BLOCK, WIDTH <= 64 ? 2 : 1) void attend(PARAMETER heads h) {
    follow_previous_kernel();
#if __CUDA_ARCH__ >= 800
    extern __shared__ uint4 shared_memory[];
    auto &t = *reinterpret_cast<tiles<WIDTH> *>(shared_memory);
    constexpr int TILE = tiles<WIDTH>::TILE;
    /* A head's blocks run together, to share its keys in the cache, and the longest starts first.
     */
    int blocks = (h.tokens + QUERIES_IN_BLOCK - 1) / QUERIES_IN_BLOCK;
    int first = (blocks - 1 - blockIdx.x % blocks) * QUERIES_IN_BLOCK;
    int head = blockIdx.x / blocks % h.count;
    int64_t rows_before = (int64_t)(blockIdx.x / blocks / h.count) * h.tokens;
    int64_t query_at = (rows_before * h.count + head) * h.width,
            key_at = (rows_before * h.key_count + head / (h.count / h.key_count)) * h.width;

    in_transit<float, TILE, WIDTH> k;
    in_transit<bf16, TILE, WIDTH> v;
    auto fetch = [&](int first_key) {
        k.fetch(h.k + key_at, first_key, h.key_count * h.width, h);
        v.fetch(h.v + key_at, first_key, h.key_count * h.width, h);
    };
    int first_key = max(first + 1 - h.window, 0), end = min(first + QUERIES_IN_BLOCK, h.tokens);
    fetch(first_key);
    in_transit<float, QUERIES_IN_BLOCK, WIDTH> q;
    q.fetch(h.q + query_at, first, h.count * h.width, h);
    q.split(t.q_high, t.q_low);

    warp_of_queries<WIDTH> own = {first + (int)threadIdx.x / WARP * 16};
    for (; first_key < end; first_key += TILE) {
        k.split(t.k_high, t.k_low);
        v.put(t.v);
        __syncthreads();
        if (first_key + TILE < end) fetch(first_key + TILE); /* it arrives during the products */
        own.attend(t, first_key, h);
        __syncthreads();
    }
    own.store(h.y + query_at, h);
#endif
}

/* False if the kernel was built for a GPU before Ampere, or this one has too little shared memory.
 */
template <int WIDTH>
bool try_to_attend(const device *d, const heads &h, unsigned blocks) {
    constexpr int BYTES = sizeof(tiles<WIDTH>);
    int room = 0;
    cudaFuncAttributes built = {};
    cudaDeviceGetAttribute(&room, cudaDevAttrMaxSharedMemoryPerBlockOptin, d->tag - SAET_CUDA(0));
    cudaFuncGetAttributes(&built, attend<WIDTH>);
    if (built.ptxVersion < 80 || room < BYTES) return false;
    cudaFuncSetAttribute(attend<WIDTH>, cudaFuncAttributeMaxDynamicSharedMemorySize, BYTES);
    launch(d, attend<WIDTH>, blocks, {BLOCK, BYTES}, h);
    return true;
}

} // namespace

extern "C" void saet_attention_cuda(saet_call *call) {
    saet_array q = saet_input(call, QUERIES), k = saet_input(call, KEYS),
               v = saet_input(call, VALUES), y = saet_output(call, 0);
    if (q.count == 0) return;
    const auto &options = *static_cast<const saet_attention_options *>(saet_attrs(call));
    int64_t tokens = q.shape.dims[1], count = q.shape.dims[2], width = q.shape.dims[3];
    int64_t blocks = q.shape.dims[0] * count * divide_up(tokens, QUERIES_IN_BLOCK);
    if (v.dtype != SAET_BF16 || width > 256 || !lines_are_aligned(width, q, k, v, y) ||
        std::max({tokens, count * width, blocks}) > INT32_MAX / 2)
        return saet_forward_by_ops(call);
    heads h = {.q = (const float *)q.data,
               .k = (const float *)k.data,
               .v = (const bf16 *)v.data,
               .y = (bf16 *)y.data,
               .tokens = (int)tokens,
               .count = (int)count,
               .key_count = (int)k.shape.dims[2],
               .width = (int)width,
               .window = (int)(options.window > 0 ? min_i64(options.window, tokens) : tokens),
               .scale = (float)options.scale,
               .soft_cap = (float)options.soft_cap};
    auto *try_it = width <= 64    ? try_to_attend<64>
                   : width <= 128 ? try_to_attend<128>
                                  : try_to_attend<256>;
    if (!try_it(call->device, h, (unsigned)blocks)) saet_forward_by_ops(call);
}
