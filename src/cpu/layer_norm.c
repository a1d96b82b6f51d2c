/* LayerNorm and RMSNorm. A row is read from memory once, and then stays in the cache. */
#include "ops/layer_norm.h"
#include "cpu/kernel.h"
#include "ops/common.h"
#include "ops/math/real.h"

static void normalize_row(const real *x, const real *gain, const real *bias, real *y, int64_t n,
                          const norm_attrs *attrs) {
    real sum = 0, squares = 0;
    VECTORIZE_SUM(sum)
    for (int64_t i = 0; i < n; i++) sum += x[i];
    real mean = attrs->centres ? sum / (real)n : 0;
    VECTORIZE_SUM(squares)
    for (int64_t i = 0; i < n; i++) squares += (x[i] - mean) * (x[i] - mean);
    real factor = 1 / sqrt(squares / (real)n + (real)attrs->eps);
    VECTORIZE
    for (int64_t i = 0; i < n; i++) y[i] = (x[i] - mean) * factor;
    if (gain) {
        VECTORIZE
        for (int64_t i = 0; i < n; i++) y[i] *= gain[i];
    }
    if (bias) {
        VECTORIZE
        for (int64_t i = 0; i < n; i++) y[i] += bias[i];
    }
}

CPU_KERNEL(saet_layer_norm_cpu) {
    saet_array x = saet_input(call, NORM_X), y = saet_output(call, 0);
    if (y.dtype != x.dtype) {
        saet_forward_by_ops(call);
        return;
    }
    const real *gain = saet_input(call, NORM_GAIN).data, *bias = saet_input(call, NORM_BIAS).data;
    const norm_attrs *attrs = saet_attrs(call);
    int64_t width = last_dim(&x), rows = width > 0 ? x.count / width : 0;
    PARALLEL_FOR(call->c, x.count * 2)
    for (int64_t row = 0; row < rows; row++)
        normalize_row((const real *)x.data + row * width, gain, bias, (real *)y.data + row * width,
                      width, attrs);
}
