/* The optimisers' kernels. Each weight and moment is read once and written once. */
#include "cuda/bytes.cuh"
#include "cuda/row_sum.cuh"
#include "optim/update_math.h"

namespace {

constexpr int MOST_WARPS = 16;
static_assert(MOST_BYTE_COLUMNS <= MOST_WARPS * quads_in_stretch<float, false> * QUAD_STEP,
              "a block holds any row that has an 8-bit copy");

template <typename real>
struct update_rule {
    real of[RULE_NUMBERS];
};

/* Weights and moments pass through the cache as a stream, so that the gradient's sources stay. */
template <typename T>
using vector_of = std::conditional_t<sizeof(T) == 2, uint2, uint4>;

template <typename T, bool aligned>
DEVICE_INLINE stored<T> stream_in(const T *line, columns<aligned, int> at) {
    if constexpr (aligned) {
        auto *from = reinterpret_cast<const vector_of<T> *>(line + at.first);
        return __builtin_bit_cast(stored<T>, at.count ? __ldcs(from) : vector_of<T>{});
    } else {
        return load_raw(line, at);
    }
}

template <typename T, bool aligned>
DEVICE_INLINE void stream_out(T *line, columns<aligned, int> at, pack<T> v) {
    if constexpr (aligned) {
        if (at.count)
            __stcs(reinterpret_cast<vector_of<T> *>(line + at.first),
                   __builtin_bit_cast(vector_of<T>, v));
    } else {
        store_quad(line, at, v);
    }
}

/* A warp's stretch of a row's weights, with their gradient. `cut` cuts a segment. */
template <typename real, bool aligned>
struct weight_stretch {
    const update_job &job;
    int64_t row, segment, segment_width;
    span<aligned> at;
    stretch<real, aligned> weights, g;
    stretch<bf16, aligned> short_firsts; /* row Adam's moments */
    real second_of_row;

    DEVICE_INLINE weight_stretch(const update_job &of, const stretches<real, aligned> &cut,
                                 int64_t own_row, int64_t own_segment, int64_t index)
        : job(of), row(own_row), segment(own_segment), segment_width(cut.width), at(cut, index) {
        at.start += segment * cut.width;
    }

    DEVICE_INLINE real &stored_second() const {
        return static_cast<real *>(job.second)[row * job.segments + segment];
    }

    template <typename T = real>
    DEVICE_INLINE T *in(void *array) const {
        return static_cast<T *>(array) + row * job.gradient.width + at.start;
    }

    DEVICE_INLINE void load_weights() {
        FOR_STRETCH(q) weights.quad[q] = stream_in(in(job.weights), at.quad(q));
    }

    DEVICE_INLINE real inner(const stretch<real, aligned> &a,
                             const stretch<real, aligned> &b) const {
        real sum = 0;
        FOR_STRETCH(q) sum += dot(a.quad[q], b.quad[q]);
        return sum;
    }

    DEVICE_INLINE void project(real along_row) {
        FOR_STRETCH(q) FOR_QUAD (i) g.quad[q].at[i] -= along_row * weights.quad[q].at[i];
    }

    DEVICE_INLINE stretch<real, aligned> moment(void *array) const {
        stretch<real, aligned> values = {};
        if (array) FOR_STRETCH(q) values.quad[q] = stream_in(in(array), at.quad(q));
        return values;
    }

    DEVICE_INLINE void update(const update_rule<real> &rule) {
        stretch<real, aligned> first = moment(job.first), second = moment(job.second);
        real clip = job.total_square ? (real)clip_factor(&job) : 1;
        FOR_STRETCH(q) {
            FOR_QUAD (i) {
                real updated = updated_weight(rule.of, job.second != nullptr, weights.quad[q].at[i],
                                              clip * g.quad[q].at[i], &first.quad[q].at[i],
                                              &second.quad[q].at[i]);
                weights.quad[q].at[i] = i < at.quad(q).count ? updated : 0;
            }
            if (job.first) stream_out(in(job.first), at.quad(q), first.quad[q]);
            if (job.second) stream_out(in(job.second), at.quad(q), second.quad[q]);
        }
    }

    DEVICE_INLINE void load_row_moments() {
        FOR_STRETCH(q) short_firsts.quad[q] = stream_in(in<bf16>(job.first), at.quad(q));
        second_of_row = stored_second();
    }

    /* `square` is the whole segment's |gradient|^2. */
    DEVICE_INLINE void update_by_row(const update_rule<real> &rule, real square) {
        real clip = job.total_square ? (real)clip_factor(&job) : 1;
        real step =
            step_of_row(rule.of, clip * clip * square / (real)segment_width, &second_of_row);
        FOR_STRETCH(q) {
            pack<uint16_t> rounded;
            FOR_QUAD (i) {
                real first = widened<bf16>(short_firsts.quad[q], i);
                real updated = updated_in_row(rule.of, step, weights.quad[q].at[i],
                                              clip * g.quad[q].at[i], &first);
                weights.quad[q].at[i] = i < at.quad(q).count ? updated : 0;
                rounded.at[i] =
                    rounded_at_random((float)first, job.noise, (uint32_t)at.start + at.quad(q)[i]);
            }
            stream_out(in<uint16_t>(job.first), at.quad(q), rounded);
        }
    }

    DEVICE_INLINE void store_weights(real factor) {
        FOR_STRETCH(q) {
            FOR_QUAD (i) weights.quad[q].at[i] *= factor;
            stream_out(in(job.weights), at.quad(q), weights.quad[q]);
            if (job.copies.bf16) store_quad(in<bf16>(job.copies.bf16), at.quad(q), weights.quad[q]);
        }
    }

    DEVICE_INLINE void store_byte_copy(byte_rows to) const {
        uint32_t largest = 0;
        FOR_STRETCH(q) largest = largest_magnitude(largest, weights.quad[q]);
        byte_scale of_row = settle_scale(to, row, largest, WEIGHT_LEVELS);
        FOR_STRETCH(q)
        store_bytes(to.values + row * to.stride + at.start, at.quad(q), weights.quad[q], of_row);
    }
};

/* A block is one warp, or all the warps of a segment if the update needs whole rows. All rows have
   one segment updated before the next, so that those columns of the sources stay in the cache. */
template <typename real, bool aligned, bool by_row, bool full = false>
__global__ void __launch_bounds__(MOST_WARPS *WARP, 1)
    update_stretches(PARAMETER update_job job, PARAMETER update_rule<real> rule,
                     stretches<real, aligned> cut) {
    follow_previous_kernel();
    unsigned task = blockIdx.x * (blockDim.x / WARP) + threadIdx.x / WARP,
             part = task / (unsigned)cut.count, rows = (unsigned)job.gradient.rows;
    weight_stretch<real, aligned> own(job, cut, part % rows, part / rows,
                                      task % (unsigned)cut.count);
    if constexpr (full) own.at.length = INT_MAX; /* so that no column is tested against the end */
    bool frozen = *job.fault_flag;
    own.g = build_stretch<real>(job.gradient, own.row, own.at);
    if (frozen) return;
    own.load_weights();
    if constexpr (by_row) own.load_row_moments();
    if (job.unit_rows) own.project(block_sum(own.inner(own.g, own.weights)));
    if constexpr (by_row) {
        own.update_by_row(rule, block_sum(own.inner(own.g, own.g)));
        if (threadIdx.x == 0) own.stored_second() = own.second_of_row;
    } else {
        own.update(rule);
    }
    own.store_weights(job.unit_rows ? unit_factor(block_sum(own.inner(own.weights, own.weights)))
                                    : 1);
    if (job.copies.bytes.values) own.store_byte_copy(job.copies.bytes);
}

/* Measures rows, or updates whole rows that no block can hold. It builds a gradient once for each
   pass that needs it. Each pass ends with a sum over the row. */
template <typename real, bool aligned>
__global__ void __launch_bounds__(BLOCK)
    pass_over_rows(PARAMETER update_job job, PARAMETER update_rule<real> rule,
                   stretches<real, aligned> cut) {
    follow_previous_kernel();
    enum { PROJECT, MEASURE, UPDATE, RESCALE, PASSES };
    bool measures = job.row_squares, frozen = *job.fault_flag;
    unsigned passes = job.unit_rows << PROJECT | (measures || job.by_row) << MEASURE |
                      !measures << UPDATE | (!measures && job.unit_rows) << RESCALE;
    for (int64_t part = blockIdx.x;
         part < job.gradient.rows * job.segments && (measures || !frozen); part += gridDim.x) {
        int64_t row = part / job.segments;
        real along_row = 0, last_sum = 0, new_second = 0;
#pragma unroll 1
        for (int pass = 0; pass < PASSES; pass++) {
            if (!(passes >> pass & 1)) continue;
            real sum = 0;
            for (int64_t index = threadIdx.x / WARP; index < cut.count;
                 index += blockDim.x / WARP) {
                weight_stretch<real, aligned> own(job, cut, row, part % job.segments, index);
                own.weights = own.g = {};
                if (pass != RESCALE) own.g = build_stretch<real>(job.gradient, row, own.at);
                if (job.unit_rows || pass == UPDATE) own.load_weights();
                if (job.unit_rows) own.project(along_row);
                if (pass == UPDATE && job.by_row) {
                    own.load_row_moments();
                    own.update_by_row(rule, last_sum);
                    new_second = own.second_of_row;
                } else if (pass == UPDATE) {
                    own.update(rule);
                }
                if (pass >= UPDATE) own.store_weights(pass == RESCALE ? unit_factor(last_sum) : 1);
                sum += pass == PROJECT   ? own.inner(own.g, own.weights)
                       : pass == MEASURE ? own.inner(own.g, own.g)
                                         : own.inner(own.weights, own.weights);
            }
            last_sum = block_sum(sum);
            if (pass == PROJECT) along_row = last_sum;
        }
        if (threadIdx.x > 0) continue;
        if (measures)
            job.row_squares[row] = last_sum;
        else if (job.by_row)
            static_cast<real *>(job.second)[part] = new_second;
    }
}

/* A bias is too short to fill the GPU, and is done soonest by a thread for each weight. */
template <typename real>
__global__ void update_elements(PARAMETER update_job job, PARAMETER update_rule<real> rule) {
    follow_previous_kernel();
    auto *weights = static_cast<real *>(job.weights), *firsts = static_cast<real *>(job.first),
         *seconds = static_cast<real *>(job.second);
    GRID_STRIDE (i, job.gradient.rows * job.gradient.width) {
        bool frozen = *job.fault_flag;
        real weight = weights[i], first = firsts ? firsts[i] : 0, second = seconds ? seconds[i] : 0,
             g = 0;
        for (int t = 0; t < job.gradient.count; t++)
            g += load<real>(job.gradient.terms[t].source, job.gradient.terms[t].source_dtype, i);
        if (frozen) return;
        weights[i] = weight = updated_weight(rule.of, seconds != nullptr, weight,
                                             (real)clip_factor(&job) * g, &first, &second);
        if (firsts) firsts[i] = first;
        if (seconds) seconds[i] = second;
        if (job.copies.bf16) reinterpret_cast<bf16 *>(job.copies.bf16)[i] = (bf16)weight;
    }
}

bool is_short_and_plain(const update_job &job) {
    const row_sum &sum = job.gradient;
    return sum.rows * sum.width <= 1 << 18 && !needs_whole_rows(&job) &&
           std::none_of(sum.terms, sum.terms + sum.count,
                        [](const planned_term &t) { return t.starts || t.coefs; });
}

template <typename real, bool aligned>
auto *kernel_for(const update_job &job, const stretches<real, aligned> &cut) {
    bool full = aligned && cut.width % (quads_in_stretch<real, aligned> * QUAD_STEP) == 0;
    if (!job.by_row) return update_stretches<real, aligned, false>;
    return full ? update_stretches<real, aligned, true, aligned>
                : update_stretches<real, aligned, true>;
}

template <typename real, bool aligned>
void launch_update(const device *d, const update_job &job) {
    update_rule<real> rule;
    for (int i = 0; i < RULE_NUMBERS; i++) rule.of[i] = (real)job.rule[i];
    stretches<real, aligned> cut(job.gradient.width / job.segments);
    int64_t rows = job.gradient.rows, warps = needs_whole_rows(&job) ? cut.count : 1;
    if (is_short_and_plain(job))
        launch(d, update_elements<real>, blocks_for(rows * job.gradient.width), BLOCK, job, rule);
    else if (job.row_squares || warps > MOST_WARPS)
        launch(d, pass_over_rows<real, aligned>, blocks_for(rows * job.segments, 1),
               (unsigned)min_i64(cut.count * WARP, BLOCK), job, rule, cut);
    else
        launch(d, kernel_for(job, cut), (unsigned)(job.segments * rows * cut.count / warps),
               (unsigned)warps * WARP, job, rule, cut);
}

} // namespace

void saet_update_cuda(saet_ctx *c, device *d, const update_job *job) {
    on_device current(d, c);
    with_real_and_alignment(
        job->gradient.real,
        terms_are_aligned(job->gradient) && job->gradient.width / job->segments % QUAD == 0 &&
            starts_aligned(job->weights, job->gradient.real),
        [&](auto real, auto aligned) { launch_update<decltype(real), aligned()>(d, *job); });
}
