/* Attention's forward. A thread takes one block of one head's queries from scores to results, so
   that the scores never leave its cache. */
#include "ops/attention.h"
#include "cpu/kernel.h"
#include "ops/math/real.h"

#include <cblas.h>

#define GEMM _Generic((real)0, float : cblas_sgemm, double : cblas_dgemm)

/* Turns a query's products with `count` keys into weights that sum to 1. */
static void weigh(real *s, int64_t count, const saet_attention_options *options) {
    real cap = (real)options->soft_cap, largest = -INFINITY, sum = 0;
    if (cap > 0) {
        VECTORIZE
        for (int64_t i = 0; i < count; i++) s[i] = cap * tanh(s[i] / cap);
    }
    PRAGMA(omp simd reduction(max : largest))
    for (int64_t i = 0; i < count; i++) largest = s[i] > largest ? s[i] : largest;
    VECTORIZE_SUM(sum)
    for (int64_t i = 0; i < count; i++) {
        s[i] = exp(s[i] - largest);
        sum += s[i];
    }
    real share = 1 / sum;
    VECTORIZE
    for (int64_t i = 0; i < count; i++) s[i] *= share;
}

/* One head of one context: its first token's elements, and the strides from token to token. */
typedef struct {
    const real *q, *k, *v;
    real *y;
    int width, query_stride, key_stride;
} head;

static void attend(head h, int64_t first, int64_t end, const saet_attention_options *options,
                   real *scores) {
    int64_t first_key = first_key_for(options, first);
    int queries = (int)(end - first), keys = (int)(end - first_key);
    GEMM(CblasRowMajor, CblasNoTrans, CblasTrans, queries, keys, h.width, (real)options->scale,
         h.q + first * h.query_stride, h.query_stride, h.k + first_key * h.key_stride, h.key_stride,
         0, scores, keys);
    for (int64_t query = first; query < end; query++) {
        real *row = scores + (query - first) * keys;
        int64_t from = first_key_for(options, query) - first_key, to = query + 1 - first_key;
        fill_reals(row, 0, from);
        weigh(row + from, to - from, options);
        fill_reals(row + to, 0, keys - to);
    }
    GEMM(CblasRowMajor, CblasNoTrans, CblasNoTrans, queries, h.width, keys, 1, scores, keys,
         h.v + first_key * h.key_stride, h.key_stride, 0, h.y + first * h.query_stride,
         h.query_stride);
}

CPU_KERNEL(saet_attention_cpu) {
    saet_array q = saet_input(call, QUERIES), k = saet_input(call, KEYS);
    if (q.count == 0) return;
    if (saet_input(call, VALUES).dtype != q.dtype) {
        saet_forward_by_ops(call);
        return;
    }
    const real *v = saet_input(call, VALUES).data;
    real *y = saet_output(call, 0).data;
    int64_t tokens = q.shape.dims[1], heads = q.shape.dims[2], width = q.shape.dims[3],
            key_heads = k.shape.dims[2], blocks = divide_up(tokens, QUERIES_AT_ONCE);
    if (tokens > INT32_MAX || heads * width > INT32_MAX)
        saet_fail(call->c, SAET_ERROR_SHAPE, "the tokens or a token's elements are 2^31 or more");
    int64_t room = QUERIES_AT_ONCE * tokens;
    real *scores = saet_scratch(call, (size_t)(call->c->threads * room), sizeof *scores);
    if (!scores) return;
    PARALLEL_FOR_UNEVEN(call->c, q.count * 16, 1)
    for (int64_t task = 0; task < q.shape.dims[0] * heads * blocks; task++) {
        omp_set_num_threads(1); /* for the BLAS, and only within this loop */
        int64_t context = task / blocks / heads, index = task / blocks % heads;
        int64_t query_at = (context * tokens * heads + index) * width,
                key_at = (context * tokens * key_heads + index / (heads / key_heads)) * width;
        head h = {(const real *)q.data + query_at,
                  (const real *)k.data + key_at,
                  v + key_at,
                  y + query_at,
                  (int)width,
                  (int)(heads * width),
                  (int)(key_heads * width)};
        int64_t first = task % blocks * QUERIES_AT_ONCE;
        attend(h, first, min_i64(first + QUERIES_AT_ONCE, tokens), saet_attrs(call),
               scores + omp_get_thread_num() * room);
    }
}
