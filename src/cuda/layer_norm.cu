/* LayerNorm and RMSNorm. A block reads its row once, and holds it in registers. */
#include "cuda/kernel.cuh"
#include "ops/layer_norm.h"

namespace {

constexpr int QUADS_HELD = 6, MOST_THREADS = 512;

/* Rounded on its own, never fused with an addition, so that the result has the same bits when a
   caller applies the gain and the bias itself. */
DEVICE_INLINE float times(float a, float b) {
    return __fmul_rn(a, b);
}
DEVICE_INLINE double times(double a, double b) {
    return __dmul_rn(a, b);
}

template <typename T, bool aligned>
__global__ __launch_bounds__(MOST_THREADS) void normalize(const T *x, const T *gain, const T *bias,
                                                          line y, int64_t width, norm_attrs attrs) {
    follow_previous_kernel();
    using real = real_for<T>;
    auto at = [&](int j) {
        return columns<aligned>(j * QUAD * blockDim.x, threadIdx.x, blockDim.x, width);
    };
    y.offset = blockIdx.x * width;
    pack<real> u[QUADS_HELD];
    real sum = 0, squares = 0;
    UNROLLED (j, QUADS_HELD) u[j] = load_quad<real>(x + y.offset, at(j));
    UNROLLED (j, QUADS_HELD)
        FOR_QUAD (i) sum += u[j].at[i];
    real mean = attrs.centres ? block_sum(sum) / (real)width : 0;
    UNROLLED (j, QUADS_HELD) {
        FOR_QUAD (i) u[j].at[i] = i < at(j).count ? u[j].at[i] - mean : 0;
        squares += dot(u[j], u[j]);
    }
    real factor = 1 / sqrt(block_sum(squares) / (real)width + (real)attrs.eps);
    UNROLLED (j, QUADS_HELD) {
        FOR_QUAD (i) u[j].at[i] = times(u[j].at[i], factor);
        if (gain) {
            pack<real> gains = load_quad<real>(gain, at(j));
            FOR_QUAD (i) u[j].at[i] = times(u[j].at[i], gains.at[i]);
        }
        if (bias) {
            pack<real> biases = load_quad<real>(bias, at(j));
            FOR_QUAD (i) u[j].at[i] += biases.at[i];
        }
    }
    with_stored_type<real>(y.dtype, [&](auto type) {
        auto *row = static_cast<decltype(type) *>(const_cast<void *>(y.data)) + y.offset;
        UNROLLED (j, QUADS_HELD) store_quad(row, at(j), u[j]);
    });
}

} // namespace

extern "C" void saet_layer_norm_cuda(saet_call *call) {
    saet_array x = saet_input(call, NORM_X), gain = saet_input(call, NORM_GAIN),
               bias = saet_input(call, NORM_BIAS), y = saet_output(call, 0);
    if (x.count == 0) return;
    int64_t width = last_dim(&x), rows = x.count / width;
    int64_t threads = round_up(divide_up(width, QUADS_HELD * QUAD), WARP);
    if (threads > MOST_THREADS || rows > INT32_MAX) return saet_forward_by_ops(call);
    with_type_and_alignment(x.dtype, lines_are_aligned(width, x, gain, bias, y),
                            [&](auto type, auto aligned) {
                                using T = decltype(type);
                                launch(call->device, normalize<T, aligned()>, (unsigned)rows,
                                       (unsigned)threads, (const T *)x.data, (const T *)gain.data,
                                       (const T *)bias.data, line{y.data, y.dtype, 0}, width,
                                       *static_cast<const norm_attrs *>(saet_attrs(call)));
                            });
}
