/* Keeping the k best of a stream of values, on the CPU.

   Nearly every value is beaten by k that came before it. So the selector holds a floor, compares
   whole vectors with it, and keeps only what passes. When its buffer fills it drops all but the k
   best, and raises the floor. Candidates stay in the order of their ids, which settles ties. */
#ifndef SAETAPE_OPS_SELECTOR_H
#define SAETAPE_OPS_SELECTOR_H

#include "ops/scores.h"

typedef __typeof__(_Generic((real)0, double : (uint64_t)0, default : (uint32_t)0)) key;

enum { MASK_BITS = 64 };

typedef struct {
    int64_t k, count, capacity;
    key floor; /* a lower key cannot be among the k best */
    key *keys;
    int64_t *ids;
    real *values;
} selector;

/* `count` empty selectors in the call's scratch memory, for streams of at most `length` values. */
static inline selector *new_selectors(saet_call *call, int64_t count, int64_t k, int64_t length) {
    int64_t capacity = round_up(min_i64(3 * k, length) + 2 * (int64_t)MASK_BITS, 16);
    selector *all = saet_scratch(call, (size_t)count, sizeof *all);
    key *keys = saet_scratch(call, (size_t)(count * capacity), sizeof *keys);
    int64_t *ids = saet_scratch(call, (size_t)(count * capacity), sizeof *ids);
    real *values = saet_scratch(call, (size_t)(count * capacity), sizeof *values);
    if (failed(call->c)) return NULL;
    for (int64_t i = 0; i < count; i++)
        all[i] = (selector){
            k, 0, capacity, 0, keys + i * capacity, ids + i * capacity, values + i * capacity};
    return all;
}

static inline void restart(selector *s, key floor) {
    s->count = 0;
    s->floor = floor;
}

static inline int64_t count_at_least(const key *keys, int64_t n, key floor) {
    int64_t total = 0;
    for (int64_t start = 0; start < n; start += INT32_MAX) {
        int32_t count = 0;
        for (int64_t i = start; i < min_i64(start + INT32_MAX, n); i++) count += keys[i] >= floor;
        total += count;
    }
    return total;
}

/* A key that k of the keys reach, and that fewer than k exceed unless exactly k reach it. It is
   found a bit at a time: counting is so cheap in vectors that this beats a sort's branches. */
static inline key cutoff_for(const key *keys, int64_t n, int64_t k) {
    key cutoff = 0;
    for (key bit = (key)1 << (8 * sizeof(key) - 1); bit; bit >>= 1) {
        int64_t reached = count_at_least(keys, n, cutoff | bit);
        cutoff |= reached >= k ? bit : 0;
        if (reached == k) break;
    }
    return cutoff;
}

static inline void keep_best(selector *s) {
    if (s->count <= s->k) return;
    key cutoff = cutoff_for(s->keys, s->count, s->k), lowest = ~(key)0;
    int64_t ties_to_keep = s->k - count_at_least(s->keys, s->count, cutoff + 1), kept = 0;
    for (int64_t i = 0; i < s->count; i++) {
        key candidate = s->keys[i];
        s->keys[kept] = candidate;
        s->ids[kept] = s->ids[i];
        s->values[kept] = s->values[i];
        bool is_tie = candidate == cutoff;
        kept += (candidate > cutoff) | (is_tie & (ties_to_keep > 0));
        ties_to_keep -= is_tie;
    }
    for (int64_t i = 0; i < kept; i++) lowest = s->keys[i] < lowest ? s->keys[i] : lowest;
    s->count = kept;
    s->floor = lowest + 1; /* later ids lose ties */
}

static inline void add_candidate(selector *s, key candidate, int64_t id, real value) {
    s->keys[s->count] = candidate;
    s->ids[s->count] = id;
    s->values[s->count++] = value;
}

/* Bit i is set if keys[i] reaches the floor. */
static inline uint64_t reaching(const key *keys, key floor) {
    uint64_t mask = 0;
#if defined(__AVX512F__)
    for (int i = 0; i < MASK_BITS; i += 16)
        mask |= (uint64_t)_mm512_cmpge_epu32_mask(_mm512_loadu_si512(keys + i),
                                                  _mm512_set1_epi32((int)floor))
                << i;
#elif defined(__AVX2__)
    for (int i = 0; i < MASK_BITS; i += 8) {
        __m256i some = _mm256_loadu_si256((const __m256i *)(keys + i));
        __m256i reach =
            _mm256_cmpeq_epi32(_mm256_max_epu32(some, _mm256_set1_epi32((int)floor)), some);
        mask |= (uint64_t)_mm256_movemask_ps(_mm256_castsi256_ps(reach)) << i;
    }
#else
    if (count_at_least(keys, MASK_BITS, floor) == 0) return 0;
    for (int i = 0; i < MASK_BITS; i++) mask |= (uint64_t)(keys[i] >= floor) << i;
#endif
    return mask;
}

/* A chunk of one of a piece's rows. */
typedef struct {
    const real *values;
    int64_t count;
    real buffer[CHUNK];
    key keys[CHUNK];
} keyed_chunk;

SHARED_INLINE key key_of(real value) {
    return REAL == SAET_F64 ? (key)key_of_f64(value) : key_of_f32((float)value);
}

static inline void load_keys(keyed_chunk *k, const score_piece *piece, int64_t row, int64_t column,
                             bool smallest) {
    int64_t n = k->count = min_i64(CHUNK, piece->columns - column);
    const real *values = k->values =
        load_reals(k->buffer, strip_at(piece->data, piece->dtype, row * piece->stride + column), n);
    key flip = smallest ? ~(key)0 : 0, *restrict keys = k->keys;
    if (piece->rank_by) {
        real buffer[CHUNK];
        const real *multiples = load_reals(
            buffer, strip_at(piece->rank_by, piece->rank_by_dtype, piece->first_column + column),
            n);
        for (int64_t i = 0; i < n; i++) keys[i] = key_of(values[i] * multiples[i]) ^ flip;
    } else {
        for (int64_t i = 0; i < n; i++) keys[i] = key_of(values[i]) ^ flip;
    }
    for (int64_t i = n; i % MASK_BITS != 0; i++) keys[i] = 0;
}

/* Offers one of a piece's rows, whose ids start at `first_id`. */
static inline void offer_row(selector *s, const score_piece *piece, int64_t row, int64_t first_id,
                             bool smallest) {
    keyed_chunk k;
    for (int64_t column = 0; column < piece->columns; column += CHUNK) {
        load_keys(&k, piece, row, column, smallest);
        for (int64_t start = 0; start < k.count; start += MASK_BITS) {
            if (s->count + MASK_BITS > s->capacity) keep_best(s);
            for (uint64_t mask = reaching(k.keys + start, s->floor); mask; mask &= mask - 1) {
                int64_t i = start + __builtin_ctzll(mask);
                if (i < k.count) add_candidate(s, k.keys[i], first_id + column + i, k.values[i]);
            }
        }
    }
}

/* A first floor. Deal the start of the row into groups: k of the groups' maxima reach the k-th of
   them, so k of the row's values do. */
static inline key floor_from_groups(const score_piece *piece, int64_t row, int64_t k,
                                    bool smallest) {
    enum { SAMPLE = 8 * CHUNK };
    int64_t groups = MASK_BITS;
    while (groups < 2 * k) groups *= 2;
    if (groups > CHUNK || piece->columns < 2 * groups) return 0;
    key maxima[CHUNK];
    keyed_chunk chunk_keys;
    memset(maxima, 0, (size_t)groups * sizeof maxima[0]);
    for (int64_t column = 0; column < min_i64(piece->columns, SAMPLE); column += CHUNK) {
        load_keys(&chunk_keys, piece, row, column, smallest);
        for (int64_t start = 0; start + groups <= chunk_keys.count; start += groups)
            for (int64_t i = 0; i < groups; i++)
                maxima[i] =
                    chunk_keys.keys[start + i] > maxima[i] ? chunk_keys.keys[start + i] : maxima[i];
    }
    return cutoff_for(maxima, groups, k);
}

#endif
