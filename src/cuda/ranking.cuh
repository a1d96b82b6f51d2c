/* The last step of a top-k: a block ranks a short list of a row's candidates. */
#ifndef SAETAPE_CUDA_RANKING_CUH
#define SAETAPE_CUDA_RANKING_CUH

#include "cuda/keys.cuh"

constexpr int MOST_CANDIDATES = 1024;

template <typename key>
struct candidate {
    key rank_key;
    int64_t id;
    DEVICE_INLINE bool beats(const candidate &other) const {
        return rank_key > other.rank_key || (rank_key == other.rank_key && id < other.id);
    }
};

struct topk_outputs {
    select_attrs attrs;
    saet_array values, ids; /* bool ids are a mask */
};

/* The k-th highest of the block's keys. Unless k is 1, it may be a lower key that only k reach. */
template <typename key>
DEVICE_INLINE key floor_of_block(key own, int k) {
    __shared__ __align__(16) key all[BLOCK];
    __shared__ key found;
    BLOCK_STRIDE (i, BLOCK) all[i] = i == threadIdx.x ? own : 0;
    __syncthreads();
    if (threadIdx.x < WARP) {
        auto keys = reinterpret_cast<const pack<key, BLOCK / WARP> *>(all)[threadIdx.x];
        key floor = 0;
        for (key bit = key{1} << (8 * sizeof(key) - 1); bit; bit >>= 1) {
            int reached = 0;
            for (key each : keys.at) reached += each >= (floor | bit);
#if __CUDA_ARCH__ >= 800
            reached = __reduce_add_sync(ALL_LANES, reached);
#else
            reached = warp_sum(reached);
#endif
            if (reached >= k) floor |= bit;
            if (reached == k && k > 1) break;
        }
        if (threadIdx.x == 0) found = floor;
    }
    __syncthreads();
    return found;
}

/* A bitonic sort in which every comparison points the same way, so any length will do. */
template <typename key>
DEVICE_INLINE void sort_best_first(candidate<key> *list, int64_t count) {
    for (int64_t size = 2; size < 2 * count; size *= 2) {
        for (int64_t distance = size / 2; distance > 0; distance /= 2) {
            BLOCK_STRIDE (i, count) {
                int64_t other = i ^ (2 * distance == size ? size - 1 : distance);
                if (other < i || other >= count) continue;
                candidate<key> one = list[i], two = list[other];
                if (two.beats(one)) list[i] = two, list[other] = one;
            }
            __syncthreads();
        }
    }
}

/* Writes the k best of the list as a row of the outputs. value_of(candidate) gives its value. */
template <typename key, typename F>
DEVICE_INLINE void write_winners(const topk_outputs &out, int64_t row, candidate<key> *list,
                                 int64_t count, F value_of) {
    bool is_sorted = count > BLOCK;
    if (is_sorted) sort_best_first(list, count);
    BLOCK_STRIDE (i, count) {
        candidate<key> own = list[i];
        auto value = value_of(own);
        int beaten_by = 0;
#pragma unroll 4
        for (int other = 0; other < (is_sorted ? 0 : (int)count); other++)
            beaten_by += list[other].beats(own);
        int64_t rank = is_sorted ? i : beaten_by;
        if (rank >= out.attrs.k) continue;
        store(out.values.data, out.values.dtype, row * out.attrs.k + rank,
              out.attrs.relu && value <= 0 ? 0 : value);
        store_integer(out.ids.data, out.ids.dtype, row * out.attrs.k + rank, own.id);
    }
}

/* An encoder's top-k with no pre-activations in memory. False if it does not suit this GPU or work.
 */
bool saet_cuda_fused_topk(const scores &s, const topk_outputs &out);

#endif
