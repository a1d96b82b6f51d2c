/* The op's CUDA kernels: the same arithmetic, with a warp for each row. */
#include "sparsemax.h"

#include <math.h>

namespace {

constexpr int WARP = 32;

/* Every lane gets the same bits, so all of them leave a loop together. */
__device__ double warp_sum(double value) {
    for (int lanes = WARP / 2; lanes > 0; lanes /= 2) value += __shfl_xor_sync(~0U, value, lanes);
    return value;
}

template <typename T>
__global__ void forward(int64_t width, const T *z, T *f, double total) {
    int64_t first = blockIdx.x * width + threadIdx.x, end = (blockIdx.x + 1) * width;
    double tau = -INFINITY;
    for (double active = double(width) + 1, before = INFINITY; active < before;) {
        double sum = 0, count = 0;
        for (int64_t i = first; i < end; i += WARP)
            if (!(z[i] <= tau)) sum += z[i], count++;
        before = active, active = warp_sum(count);
        tau = (warp_sum(sum) - total) / active;
    }
    for (int64_t i = first; i < end; i += WARP) f[i] = T(z[i] <= tau ? 0 : z[i] - tau);
}

template <typename T>
__global__ void backward(int64_t width, const T *f, const T *g, T *d_z) {
    int64_t first = blockIdx.x * width + threadIdx.x, end = (blockIdx.x + 1) * width;
    double sum = 0, active = 0;
    for (int64_t i = first; i < end; i += WARP)
        if (f[i] != 0) sum += g[i], active++;
    double mean = warp_sum(sum) / warp_sum(active);
    for (int64_t i = first; i < end; i += WARP) d_z[i] = T(f[i] != 0 ? g[i] - mean : 0);
}

/* This program has a CUDA runtime of its own, whose errors the library cannot see. */
template <typename... Parameters, typename... Arguments>
void launch(saet_call *call, void (*kernel)(int64_t, Parameters...), Arguments... arguments) {
    saet_array z = saet_input(call, 0);
    if (z.count == 0) return;
    if (z.shape.dims[0] > INT32_MAX)
        return saet_fail(saet_call_ctx(call), SAET_ERROR_SHAPE, "a grid cannot hold so many rows");
    auto stream = static_cast<cudaStream_t>(saet_call_stream(call));
    kernel<<<unsigned(z.shape.dims[0]), WARP, 0, stream>>>(z.shape.dims[1],
                                                           static_cast<Parameters>(arguments)...);
    if (cudaError_t error = cudaGetLastError())
        saet_fail(saet_call_ctx(call), SAET_ERROR_DEVICE, "%s", cudaGetErrorString(error));
}

} // namespace

void sparsemax_cuda_forward(saet_call *call) {
    saet_array z = saet_input(call, 0), f = saet_output(call, 0);
    double total = *static_cast<const double *>(saet_attrs(call));
    if (z.dtype == SAET_F64)
        launch(call, forward<double>, z.data, f.data, total);
    else
        launch(call, forward<float>, z.data, f.data, total);
}

void sparsemax_cuda_backward(saet_call *call) {
    saet_array f = saet_output(call, 0), g = saet_output_grad(call, 0);
    saet_array d_z = saet_input_grad(call, 0);
    if (f.dtype == SAET_F64)
        launch(call, backward<double>, f.data, g.data, d_z.data);
    else
        launch(call, backward<float>, f.data, g.data, d_z.data);
}
