/* The optimisers' kernel. */
#include "cpu/bytes.h"
#include "cpu/row_sum.h"
#include "optim/update_math.h"

/* The moments of a latent that never fires decay into subnormal numbers, which are very slow, and
   too small to move a weight. They are flushed to zero while the update runs. */
#ifdef __x86_64__
#include <xmmintrin.h>
static unsigned flush_subnormals(void) {
    enum { FLUSH_RESULTS = 0x8000, FLUSH_INPUTS = 0x40 };
    unsigned before = _mm_getcsr();
    _mm_setcsr(before | FLUSH_RESULTS | FLUSH_INPUTS);
    return before;
}
static void restore_float_mode(unsigned mode) {
    _mm_setcsr(mode);
}
#else
static unsigned flush_subnormals(void) {
    return 0;
}
static void restore_float_mode(unsigned mode) {
    (void)mode;
}
#endif

static inline void prefetch(const void *array, size_t element, int64_t first, int64_t count) {
    for (size_t byte = 0; array && byte < (size_t)count * element; byte += 64)
        __builtin_prefetch((const char *)array + (size_t)first * element + byte, 1, 2);
}

/* Memory bandwidth is the limit. So while a span of weights is updated, a block at a time, the next
   is prefetched, and arrives while its gradient is being summed. */
enum { BLOCK = 64 };

static inline void prefetch_block(const update_job *job, int64_t offset) {
    prefetch(job->weights, sizeof(real), offset, BLOCK);
    prefetch(job->first, job->by_row ? sizeof(uint16_t) : sizeof(real), offset, BLOCK);
    if (job->by_row) return; /* any more would only make its short update wait */
    prefetch(job->second, sizeof(real), offset, BLOCK);
    prefetch(job->copies.bf16, sizeof(uint16_t), offset, BLOCK);
}

/* Updates n weights from `offset` on, given their gradient. */
static void update_span(const update_job *job, int64_t offset, real *g, int64_t n, real clip) {
    real rule[RULE_NUMBERS], *restrict weights = (real *)job->weights + offset;
    for (int i = 0; i < RULE_NUMBERS; i++) rule[i] = (real)job->rule[i];
    /* SGD without momentum has no first moment, so the gradient's own memory stands in. Its old
       value is multiplied by 0. */
    real *first = job->first ? (real *)job->first + offset : g;
    real *second = job->second ? (real *)job->second + offset : NULL;
    for (int64_t start = 0; start < n; start += BLOCK) {
        int64_t stop = min_i64(start + BLOCK, n);
        prefetch_block(job, offset + n + start);
        if (second) {
            VECTORIZE
            for (int64_t i = start; i < stop; i++)
                weights[i] =
                    updated_weight(rule, true, weights[i], clip * g[i], &first[i], &second[i]);
        } else {
            VECTORIZE
            for (int64_t i = start; i < stop; i++)
                weights[i] = updated_weight(rule, false, weights[i], clip * g[i], &first[i], NULL);
        }
    }
}

/* The same for a whole row or segment, by row Adam's rule. */
static void update_by_row(const update_job *job, chunk at, const real *restrict g, real clip) {
    int64_t n = at.count, offset = at.row * job->gradient.width + at.column;
    real rule[RULE_NUMBERS], *restrict weights = (real *)job->weights + offset;
    for (int i = 0; i < RULE_NUMBERS; i++) rule[i] = (real)job->rule[i];
    uint16_t *restrict firsts = (uint16_t *)job->first + offset;
    uint32_t noise = job->noise;
    real mean_square = clip * clip * dot_reals(g, g, n) / (real)n;
    real step = step_of_row(rule, mean_square, (real *)job->second + offset / n);
    for (int64_t start = 0; start < n; start += BLOCK) {
        int64_t stop = min_i64(start + BLOCK, n);
        prefetch_block(job, offset + n + start);
        for (int64_t i = start; i < stop; i++) {
            real first = bf16_to_f32(firsts[i]);
            weights[i] = updated_in_row(rule, step, weights[i], clip * g[i], &first);
            firsts[i] = rounded_at_random((float)first, noise, (uint32_t)(at.column + i));
        }
    }
}

static void store_bf16_copy(const update_job *job, int64_t offset, int64_t n) {
    store_reals(strip_at(job->copies.bf16, SAET_BF16, offset), (real *)job->weights + offset, n);
}

/* `g` is room for one row. */
static void run_whole_row(const update_job *job, int64_t row, real *g, real clip) {
    int64_t width = job->gradient.width;
    for (int64_t column = 0; column < width; column += CHUNK)
        build_chunk(g + column, &job->gradient,
                    (chunk){row, column, min_i64(CHUNK, width - column)});
    real *weights = (real *)job->weights + row * width;
    if (job->unit_rows) {
        real along_row = dot_reals(g, weights, width);
        for (int64_t i = 0; i < width; i++) g[i] -= along_row * weights[i];
    }
    if (job->row_squares) {
        job->row_squares[row] = dot_reals(g, g, width);
        return;
    }
    if (job->by_row) {
        for (int64_t n = width / job->segments, column = 0; column < width; column += n)
            update_by_row(job, (chunk){row, column, n}, g + column, clip);
    } else {
        update_span(job, row * width, g, width, clip);
    }
    if (job->unit_rows) {
        real factor = unit_factor(dot_reals(weights, weights, width));
        for (int64_t i = 0; i < width; i++) weights[i] *= factor;
    }
    store_bf16_copy(job, row * width, width);
    if (job->copies.bytes.values)
        store_as_bytes(job->copies.bytes, row, weights, width, WEIGHT_LEVELS);
}

CPU_FUNCTION(saet_update_cpu, (saet_ctx * c, device *d, const update_job *job), (c, d, job), c,
             job->gradient.real) {
    (void)d;
    int64_t rows = job->gradient.rows, width = job->gradient.width;
    bool whole_rows = needs_whole_rows(job);
    int threads = threads_for(c, rows * width * 8),
        grain = (int)divide_up(32768, min_i64(width, CHUNK) + 16);
    int64_t room = whole_rows ? round_up(width, 32) : CHUNK,
            tasks = whole_rows ? rows : chunk_count(rows, width);
    real *gradients = saet_temporary_memory(c, SAET_CPU, threads * room, sizeof(real)),
         clip = (real)clip_factor(job);
    if (!gradients) return;
    PRAGMA(omp parallel num_threads(threads))
    {
        unsigned mode = flush_subnormals();
        real *g = gradients + omp_get_thread_num() * room;
        PRAGMA(omp for schedule(dynamic, grain))
        for (int64_t task = 0; task < tasks; task++) {
            if (whole_rows) {
                run_whole_row(job, task, g, clip);
            } else {
                chunk at = chunk_at(task, width);
                build_chunk(g, &job->gradient, at);
                update_span(job, at.row * width + at.column, g, at.count, clip);
                store_bf16_copy(job, at.row * width + at.column, at.count);
            }
        }
        restore_float_mode(mode);
    }
}
