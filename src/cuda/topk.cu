/* The k best of each row. A block takes a row. */
#include "cuda/ranking.cuh"

namespace {

constexpr int MOST_FOR_ONE_READ = BLOCK / 2;

struct topk_job : topk_outputs {
    score_piece piece;
    void *long_lists; /* k candidates for each block, if they outgrow its shared memory */
};

/* Reads the row once. Each thread keeps the maximum of its share, and the k-th of those maxima is a
   floor under the row's k-th value. So only about k shares are read again. Returns how many
   candidates there are, which many ties can take past what the list holds. */
template <typename T>
DEVICE_INLINE int collect_above_floor(const keyed_row<T> &row, int k, candidate<key_for<T>> *list) {
    using key = key_for<T>;
    __shared__ int shares[BLOCK], share_count, count;
    if (threadIdx.x == 0) share_count = count = 0;
    key highest = row.highest(threadIdx.x, BLOCK, row.loads()),
        floor = max(floor_of_block(highest, k), key{1});
    if (highest >= floor) shares[atomicAdd(&share_count, 1)] = threadIdx.x;
    __syncthreads();

    int rounds_at_once = BLOCK / share_count, own_round = threadIdx.x / share_count;
    int64_t step = (int64_t)rounds_at_once * BLOCK,
            first = own_round < rounds_at_once
                        ? own_round * BLOCK + shares[threadIdx.x % share_count]
                        : row.loads();
    /* For k = 1 the floor is the maximum, and a thread's later finds would only lose the tie. */
    bool is_done = false;
    for (int64_t index = first; index < row.loads() && !is_done; index += step) {
        auto keys = row.keys(index);
#pragma unroll
        for (int i = 0; i < row.PER_LOAD; i++) {
            if (keys.at[i] < floor || is_done) continue;
            int place = atomicAdd(&count, 1);
            is_done = k == 1 || place >= MOST_CANDIDATES;
            if (place < MOST_CANDIDATES) list[place] = {keys.at[i], index * row.PER_LOAD + i};
        }
    }
    __syncthreads();
    return count;
}

/* The way for any k and any ties, at the cost of a read for each byte of the key. */
template <typename T>
DEVICE_INLINE cutoff<key_for<T>> find_cutoff(const keyed_row<T> &row, int64_t k) {
    using key = key_for<T>;
    constexpr int64_t COUNTABLE = 1 << 28; /* loads whose keys a 32-bit counter can hold */
    __shared__ unsigned histogram[BLOCK];
    cutoff<key> search = {0, 0, k};
    for (int shift = 8 * sizeof(key) - DIGIT_BITS; shift >= 0; shift -= DIGIT_BITS) {
        int64_t with_own_digit = 0;
        for (int64_t start = 0; start < row.loads(); start += COUNTABLE) {
            histogram[own_digit()] = 0;
            __syncthreads();
            BLOCK_STRIDE (index, min_i64(COUNTABLE, row.loads() - start)) {
                auto keys = row.keys(start + index);
#pragma unroll
                for (int i = 0; i < row.PER_LOAD; i++)
                    if (search.matches(keys.at[i]))
                        atomicAdd(&histogram[digit_of(keys.at[i], shift)], 1);
            }
            __syncthreads();
            with_own_digit += histogram[own_digit()];
        }
        search = narrowed(search, shift, with_own_digit);
    }
    return search;
}

template <typename T>
__global__ void __launch_bounds__(BLOCK, 4) select_rows(PARAMETER topk_job job) {
    follow_previous_kernel();
    using key = key_for<T>;
    __shared__ candidate<key> short_list[MOST_CANDIDATES];
    int64_t k = job.attrs.k;
    for (int64_t index = blockIdx.x; index < job.piece.rows; index += gridDim.x) {
        keyed_row<T> row(job.piece, index, job.attrs.smallest);
        candidate<key> *list = k > MOST_CANDIDATES
                                   ? static_cast<candidate<key> *>(job.long_lists) + blockIdx.x * k
                                   : short_list;
        int64_t count =
            k <= MOST_FOR_ONE_READ ? collect_above_floor(row, (int)k, short_list) : INT64_MAX;
        if (count > MOST_CANDIDATES) {
            visit_in_order(row, 0, job.piece.columns, find_cutoff(row, k), 0, 0,
                           [&](int64_t id, key own, int64_t place) {
                               if (place >= 0) list[place] = {own, id};
                           });
            count = k;
            __syncthreads();
        }
        write_winners(job, job.piece.first_row + index, list, count,
                      [&](candidate<key> own) { return (real_for<T>)row.values[own.id]; });
        __syncthreads();
    }
}

template <typename T>
__global__ void __launch_bounds__(BLOCK) keep_in_rows(PARAMETER topk_job job) {
    follow_previous_kernel();
    for (int64_t index = blockIdx.x; index < job.piece.rows; index += gridDim.x) {
        keyed_row<T> row(job.piece, index, false);
        int64_t start = index * job.piece.columns;
        visit_in_order(row, 0, job.piece.columns, find_cutoff(row, job.attrs.k), 0, 0,
                       [&](int64_t id, key_for<T>, int64_t place) {
                           static_cast<T *>(job.values.data)[start + id] =
                               place >= 0 ? row.values[id] : T{};
                           static_cast<bool *>(job.ids.data)[start + id] = place >= 0;
                       });
    }
}

/* Enough rows for an efficient product, within a bound on memory. */
int64_t rows_per_piece(const scores &s) {
    return std::clamp<int64_t>(2048, saet_rows_within(&s, 96 << 20),
                               saet_rows_within(&s, 512 << 20));
}

} // namespace

extern "C" void saet_topk_cuda(saet_call *call) {
    const device *d = call->device;
    topk_job job = {{*static_cast<const select_attrs *>(saet_attrs(call)),
                     saet_output(call, SELECTED_VALUES), saet_output(call, SELECTED_IDS)},
                    {},
                    nullptr};
    if (job.attrs.k == 0)
        for (int output : {SELECTED_VALUES, SELECTED_IDS})
            saet_fill(call->c, saet_output_tensor(call, output), 0);
    if (job.attrs.k == 0 || job.values.count == 0) return;
    scores s = saet_open_scores(call, saet_output_tensor(call, SELECTED_CENTRED_X), true);
    if (failed(call->c) || saet_cuda_fused_topk(s, job) ||
        !saet_cut_scores(&s, rows_per_piece(s), s.columns))
        return;
    bool keeps = job.ids.dtype == SAET_BOOL, needs_lists = !keeps && job.attrs.k > MOST_CANDIDATES;
    int64_t most_blocks = needs_lists ? min_i64(s.piece_rows, 512) : s.piece_rows;
    if (needs_lists)
        job.long_lists = scratch<candidate<uint64_t>>(call->c, d, most_blocks * job.attrs.k);

    for (int64_t first_row = 0; first_row < s.rows; first_row += s.piece_rows) {
        job.piece = saet_score_piece(&s, first_row, 0);
        if (failed(call->c)) return;
        with_float_type(s.dtype, [&](auto type) {
            launch(d, keeps ? keep_in_rows<decltype(type)> : select_rows<decltype(type)>,
                   blocks_for(min_i64(job.piece.rows, most_blocks), 1), BLOCK, job);
        });
    }
}
