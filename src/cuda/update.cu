/* The optimisers' kernels. Each weight and moment is read once and written once. */
#include "cuda/rows.cuh"
#include "optim/update.h"

namespace {

constexpr int MOST_THREADS = 1024;

template <typename real>
struct update_rule {
    real of[RULE_NUMBERS];
};

/* Four weights of a row, with their moments. */
template <typename real, bool aligned>
struct weight_quad {
    const update_job &job;
    int64_t offset;
    columns<aligned> at;
    pack<real> weights, first = {}, second = {};

    DEVICE_INLINE weight_quad(const update_job &of, int64_t row, columns<aligned> own,
                              bool with_moments)
        : job(of), offset(row * of.gradient.width), at(own), weights(load_raw(in(of.weights), at)) {
        if (with_moments && job.first) first = load_raw(in(job.first), at);
        if (with_moments && job.second) second = load_raw(in(job.second), at);
    }

    DEVICE_INLINE real *in(void *array) const {
        return static_cast<real *>(array) + offset;
    }

    DEVICE_INLINE void update(const update_rule<real> &rule, pack<real> g) {
        real clip = job.total_square ? (real)clip_factor(&job) : 1;
        FOR_QUAD (i) {
            real updated = updated_weight(rule.of, job.second != nullptr, weights.at[i],
                                          clip * g.at[i], &first.at[i], &second.at[i]);
            weights.at[i] = i < at.count ? updated : 0;
        }
        if (job.first) store_quad(in(job.first), at, first);
        if (job.second) store_quad(in(job.second), at, second);
    }

    DEVICE_INLINE void store_weights(real factor) {
        FOR_QUAD (i) weights.at[i] *= factor;
        store_quad(in(job.weights), at, weights);
        if (job.bf16_copy)
            store_quad(reinterpret_cast<bf16 *>(job.bf16_copy) + offset, at, weights);
    }
};

template <typename real>
DEVICE_INLINE pack<real> projected(pack<real> g, pack<real> weights, real along_row) {
    FOR_QUAD (i) g.at[i] -= along_row * weights.at[i];
    return g;
}

/* Weights and moments are asked for first, and arrive while the gradient is being built. */
template <typename real, bool aligned>
__global__ void __launch_bounds__(BLOCK)
    update_elements(PARAMETER update_job job, PARAMETER update_rule<real> rule, tiling tiles) {
    auto at = tiles.own_columns<aligned>();
    weight_quad<real, aligned> quad(job, tiles.own_line(), at, true);
    bool frozen = *job.fault_flag;
    pack<real> g = build_quad<real>(job.gradient, tiles.own_line(), at);
    if (frozen) return;
    quad.update(rule, g);
    quad.store_weights(1);
}

/* A block holds a whole unit row in its registers. */
template <typename real, bool aligned>
__global__ void __launch_bounds__(MOST_THREADS)
    update_unit_rows(PARAMETER update_job job, PARAMETER update_rule<real> rule) {
    columns<aligned> at(0, threadIdx.x, blockDim.x, job.gradient.width);
    weight_quad<real, aligned> quad(job, blockIdx.x, at, true);
    bool frozen = *job.fault_flag;
    pack<real> g = build_quad<real>(job.gradient, blockIdx.x, at);
    if (frozen) return;
    quad.update(rule, projected(g, quad.weights, block_sum(dot(g, quad.weights))));
    quad.store_weights(unit_factor(block_sum(dot(quad.weights, quad.weights))));
}

/* Measures rows, or updates unit rows that no block can hold. It builds a gradient once for each
   pass that needs it. */
template <typename real, bool aligned>
__global__ void __launch_bounds__(BLOCK)
    pass_over_rows(PARAMETER update_job job, PARAMETER update_rule<real> rule) {
    int64_t width = job.gradient.width, stretch = blockDim.x * QUAD;
    bool measures = job.row_squares, frozen = *job.fault_flag;
    for (int64_t row = blockIdx.x; row < job.gradient.rows && (measures || !frozen);
         row += gridDim.x) {
        real along_row = 0, square = 0;
        for (int pass = job.unit_rows ? 0 : 1; pass < 2; pass++) {
            real sum = 0;
            for (int64_t start = 0; start < width; start += stretch) {
                columns<aligned> at(start, threadIdx.x, blockDim.x, width), none(0, 0, 0, 0);
                weight_quad<real, aligned> quad(job, row, job.unit_rows ? at : none,
                                                pass == 1 && !measures);
                pack<real> g =
                    projected(build_quad<real>(job.gradient, row, at), quad.weights, along_row);
                if (pass == 0 || measures) {
                    sum += dot(g, pass == 0 ? quad.weights : g);
                    continue;
                }
                quad.update(rule, g);
                quad.store_weights(1);
                sum += dot(quad.weights, quad.weights);
            }
            (pass == 0 ? along_row : square) = block_sum(sum);
        }
        if (measures && threadIdx.x == 0) job.row_squares[row] = square;
        for (int64_t start = 0; start < width && !measures; start += stretch)
            weight_quad<real, aligned>(job, row, {start, (int)threadIdx.x, (int)blockDim.x, width},
                                       false)
                .store_weights(unit_factor(square));
    }
}

template <typename real, bool aligned>
void launch_update(const device *d, const update_job &job) {
    update_rule<real> rule;
    for (int i = 0; i < RULE_NUMBERS; i++) rule.of[i] = (real)job.rule[i];
    int64_t rows = job.gradient.rows, threads = round_up(divide_up(job.gradient.width, QUAD), WARP);
    tiling tiles(rows, job.gradient.width);
    if (job.row_squares || (job.unit_rows && (threads > MOST_THREADS || rows > INT32_MAX)))
        launch(d, pass_over_rows<real, aligned>, blocks_for(rows, 1),
               (unsigned)min_i64(threads, BLOCK), job, rule);
    else if (job.unit_rows)
        launch(d, update_unit_rows<real, aligned>, (unsigned)rows, (unsigned)threads, job, rule);
    else
        launch(d, update_elements<real, aligned>, tiles.grid(), tiles.block(), job, rule, tiles);
}

} // namespace

void saet_update_cuda(saet_ctx *c, device *d, const update_job *job) {
    on_device current(d, c);
    with_real_and_alignment(
        job->gradient.real,
        terms_are_aligned(job->gradient) && starts_aligned(job->weights, job->gradient.real),
        [&](auto real, auto aligned) { launch_update<decltype(real), aligned()>(d, *job); });
}
