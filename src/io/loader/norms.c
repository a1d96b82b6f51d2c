#include "io/loader/norms.h"

#include "tensor/scalar.h"

/* Separate sums in a fixed order let the compiler use vectors without changing the result. */
enum { LANES = 32 };

SHARED_INLINE float squared_norm(const void *row, saet_dtype dtype, int64_t width) {
    float sums[LANES] = {0};
    int64_t i = 0;
    for (; i + LANES <= width; i += LANES)
        for (int lane = 0; lane < LANES; lane++) {
            float value = load_f32(row, dtype, i + lane);
            sums[lane] += value * value;
        }
    for (; i < width; i++) sums[0] += load_f32(row, dtype, i) * load_f32(row, dtype, i);
    for (int half = LANES / 2; half > 0; half /= 2)
        for (int lane = 0; lane < half; lane++) sums[lane] += sums[lane + half];
    return sums[0];
}

void saet_squared_norms(const void *rows, saet_dtype dtype, int64_t count, int64_t width,
                        float *norms) {
    int64_t row_bytes = width * (int64_t)saet_dtype_size(dtype);
    for (int64_t i = 0; i < count; i++) {
        const void *row = (const char *)rows + i * row_bytes;
        /* A constant dtype in each call gives each its own loop. */
        if (dtype == SAET_BF16)
            norms[i] = squared_norm(row, SAET_BF16, width);
        else if (dtype == SAET_F16)
            norms[i] = squared_norm(row, SAET_F16, width);
        else
            norms[i] = squared_norm(row, SAET_F32, width);
    }
}
