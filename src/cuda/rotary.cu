/* Rotary positions' forward. A thread has one pair, or one element past the pairs, in all of a
   token's heads, so that it finds one sine and cosine for them. */
#include "cuda/kernel.cuh"

namespace {

template <typename real>
__global__ void turn(const real *__restrict__ x, const real *angles, real *__restrict__ y,
                     saet_shape shape, int64_t n) {
    follow_previous_kernel();
    int64_t tokens = shape.dims[1], heads = shape.dims[2], width = shape.dims[3];
    GRID_STRIDE (task, shape.dims[0] * tokens * (width - n)) {
        int64_t row = task / (width - n), i = task % (width - n), at = row * heads * width + i;
        if (i >= n) {
            for (int64_t head = 0; head < heads; head++, at += width) y[at + n] = x[at + n];
            continue;
        }
        real t = angles[row % tokens * n + i], cosine = cos(t), sine = sin(t);
#pragma unroll 4
        for (int64_t head = 0; head < heads; head++, at += width) {
            real a = x[at], b = x[at + n];
            y[at] = a * cosine - b * sine;
            y[at + n] = b * cosine + a * sine;
        }
    }
}

} // namespace

extern "C" void saet_rotary_cuda(saet_call *call) {
    saet_array x = saet_input(call, 0), angles = saet_input(call, 1);
    int64_t n = last_dim(&angles), tasks = x.shape.dims[0] * x.shape.dims[1] * (last_dim(&x) - n);
    with_real(x.dtype, [&](auto zero) {
        using real = decltype(zero);
        launch(call->device, turn<real>, blocks_for(tasks), BLOCK, (const real *)x.data,
               (const real *)angles.data, (real *)saet_output(call, 0).data, x.shape, n);
    });
}
