/* Copying, converting and checking arrays. */
#include "cuda/device.cuh"

#include <float.h>

namespace {

template <typename real, bool aligned>
__global__ void copy_floats(PARAMETER array_walk walk, tiling tiles, bool add) {
    follow_previous_kernel();
    auto at = tiles.own_columns<aligned>();
    line to = walk_line(walk, 0, tiles.own_line());
    pack<real> values = load_quad<real>(walk_line(walk, 1, tiles.own_line()), at);
    if (add) {
        pack<real> before = load_quad<real>(to, at);
        FOR_QUAD (i) values.at[i] += before.at[i];
    }
    store_quad(to, at, values);
}

__global__ void copy_elements(PARAMETER array_walk walk, bool add) {
    follow_previous_kernel();
    const auto &to = walk.operands[0], &from = walk.operands[1];
    GRID_STRIDE (i, walk.count)
        convert_element(to.data, to.dtype, walk_offset(&walk, 0, i), from.data, from.dtype,
                        walk_offset(&walk, 1, i), add);
}

__global__ void fill_elements(PARAMETER array_walk walk, uint64_t bits) {
    follow_previous_kernel();
    GRID_STRIDE (i, walk.count)
        move_element(walk.operands[0].data, walk_offset(&walk, 0, i), &bits, 0,
                     walk.operands[0].dtype);
}

template <typename real, bool aligned>
__global__ void copy_float_rows(PARAMETER row_copy copy, tiling tiles) {
    follow_previous_kernel();
    auto at = tiles.own_columns<aligned>();
    if (at.count == 0) return;
    pack<real> values = load_quad<real>(
        line{copy.src.data, copy.src.dtype, copy.ids[tiles.own_line()] * tiles.width}, at);
    FOR_QUAD (i) values.at[i] *= (real)copy.scale;
    store_quad(line{copy.dst.data, copy.dst.dtype, tiles.own_line() * tiles.width}, at, values);
}

__global__ void copy_other_rows(PARAMETER row_copy copy, int64_t width) {
    follow_previous_kernel();
    GRID_STRIDE (i, copy.dst.count) {
        int64_t from = copy.ids[i / width] * width + i % width;
        if (copy.scale == 1)
            convert_element(copy.dst.data, copy.dst.dtype, i, copy.src.data, copy.src.dtype, from,
                            false);
        else
            store_f64(copy.dst.data, copy.dst.dtype, i,
                      copy.scale * load_f64(copy.src.data, copy.src.dtype, from));
    }
}

struct checked_arrays {
    static constexpr int MOST = 16, VECTORS_PER_THREAD = 4;
    struct {
        const void *data;
        saet_dtype dtype;
        int64_t count, blocks;
    } of[MOST];
};

/* A block's part of an array, read 16 bytes at a time as far as it can be. */
template <typename T>
DEVICE_INLINE bool holds_bad_value(const T *values, int64_t count, int64_t block, bool nan_only) {
    constexpr int PER_LOAD = 16 / sizeof(T), LOADS = checked_arrays::VECTORS_PER_THREAD,
                  PER_BLOCK = PER_LOAD * LOADS * BLOCK;
    using real = real_for<T>;
    real limit = nan_only ? INFINITY : std::is_same_v<real, double> ? DBL_MAX : FLT_MAX;
    bool bad = false;
    values += block * PER_BLOCK;
    count -= block * PER_BLOCK;
    if (count < PER_BLOCK || reinterpret_cast<uintptr_t>(values) % 16 != 0) {
#pragma unroll 8
        for (int i = threadIdx.x; i < min_i64(count, PER_BLOCK); i += BLOCK)
            bad |= !(fabs((real)values[i]) <= limit);
        return bad;
    }
#pragma unroll
    for (int j = 0; j < LOADS; j++) {
        auto raw = reinterpret_cast<const stored<T, PER_LOAD> *>(values)[j * BLOCK + threadIdx.x];
#pragma unroll
        for (int i = 0; i < PER_LOAD; i++) bad |= !(fabs(widened<T>(raw, i)) <= limit);
    }
    return bad;
}

__global__ void check_arrays(PARAMETER checked_arrays arrays, bool nan_only, fault_site site) {
    follow_previous_kernel();
    const auto *a = arrays.of;
    int64_t block = blockIdx.x;
    for (; block >= a->blocks; a++) block -= a->blocks;
    auto check = [&](auto type) {
        if (holds_bad_value(static_cast<const decltype(type) *>(a->data), a->count, block,
                            nan_only))
            report_fault(site, nan_only ? FAULT_NAN : FAULT_NOT_FINITE, 0, 0);
    };
    a->dtype == SAET_F64 ? check(double{}) : with_stored_type<float>(a->dtype, check);
}

saet_dtype wider(const saet_array &a, const saet_array &b) {
    return a.dtype == SAET_F64 ? a.dtype : b.dtype;
}

} // namespace

void saet_cuda_copy(saet_ctx *c, device *d, const saet_array *dst, const saet_array *src,
                    bool add) {
    on_device current(d, c);
    const saet_array arrays[] = {*dst, *src};
    array_walk walk = saet_array_walk(dst->shape, arrays, 2);
    if (!is_float(dst->dtype) || !(is_float(src->dtype) || src->dtype == SAET_BOOL))
        return launch(d, copy_elements, blocks_for(walk.count), BLOCK, walk, add);
    tiling tiles = tiling_of(walk);
    with_real_and_alignment(wider(*dst, *src), walk_is_aligned(walk), [&](auto real, auto aligned) {
        launch(d, copy_floats<decltype(real), aligned()>, tiles.grid(), tiles.block(), walk, tiles,
               add);
    });
}

void saet_cuda_fill(saet_ctx *c, device *d, const saet_array *dst, double value) {
    on_device current(d, c);
    union {
        uint64_t bits;
        double f64;
        float f32;
        int32_t i32;
        uint16_t half;
    } element = {};
    store_f64(&element, dst->dtype, 0, value);
    /* A memset is faster, but breaks a chain of kernels that are launched early. */
    if (element.bits == 0 && saet_is_row_major(dst) && dst->count > 1 << 20)
        cudaMemsetAsync(dst->data, 0, (size_t)(dst->count * element_bytes(dst->dtype)),
                        stream_of(d));
    else
        launch(d, fill_elements, blocks_for(dst->count, BLOCK * QUAD), BLOCK,
               saet_array_walk(dst->shape, dst, 1), element.bits);
}

void saet_cuda_copy_rows(saet_ctx *c, device *d, const row_copy *copy) {
    on_device current(d, c);
    tiling tiles(copy->dst.shape.dims[0], trailing_count(&copy->dst));
    if (!is_float(copy->dst.dtype) || !is_float(copy->src.dtype))
        return launch(d, copy_other_rows, blocks_for(copy->dst.count), BLOCK, *copy, tiles.width);
    with_real_and_alignment(wider(copy->dst, copy->src),
                            lines_are_aligned(tiles.width, copy->dst, copy->src),
                            [&](auto real, auto aligned) {
                                launch(d, copy_float_rows<decltype(real), aligned()>, tiles.grid(),
                                       tiles.block(), *copy, tiles);
                            });
}

void saet_cuda_check_finite(saet_ctx *c, device *d, const saet_array *arrays, int count,
                            bool nan_only, fault_site site) {
    on_device current(d, c);
    for (int first = 0; first < count; first += checked_arrays::MOST) {
        checked_arrays some = {};
        int in_launch = std::min(count - first, checked_arrays::MOST);
        int64_t blocks = 0;
        for (int i = 0; i < in_launch; i++) {
            const saet_array &a = arrays[first + i];
            some.of[i] = {a.data, a.dtype, a.count,
                          divide_up(a.count * element_bytes(a.dtype),
                                    16 * checked_arrays::VECTORS_PER_THREAD * BLOCK)};
            blocks += some.of[i].blocks;
        }
        launch(d, check_arrays, (unsigned)blocks, BLOCK, some, nan_only, site);
    }
}
