/* Writing CUDA kernels.

   As on the CPU, arithmetic is written once in the type `real`: double for f64, and float for the
   rest. Most kernels see an array as lines, and give each thread four elements of one line. */
#ifndef SAETAPE_CUDA_KERNEL_CUH
#define SAETAPE_CUDA_KERNEL_CUH

#include "ops/common.h"
#include "tape/row_sum.h"

#include <cuda_runtime.h>

#include <algorithm>
#include <type_traits>

constexpr int WARP = 32, BLOCK = 256, QUAD = 4;
constexpr unsigned ALL_LANES = 0xFFFFFFFFU;

/* Large structs stay in the parameter space, even when their address is taken. */
#define PARAMETER const __grid_constant__
#define DEVICE_INLINE __device__ __forceinline__

#define GRID_STRIDE(i, n)                                                                          \
    for (int64_t i = blockIdx.x * (int64_t)blockDim.x + threadIdx.x; i < (n);                      \
         i += gridDim.x * (int64_t)blockDim.x)
#define BLOCK_STRIDE(i, n) for (int64_t i = threadIdx.x; i < (n); i += blockDim.x)

bool saet_thread_uses_a_gpu(); /* in device.cu */

/* Makes a GPU current for a while, and records a launch that failed meanwhile. */
class on_device {
  public:
    explicit on_device(const device *d, saet_ctx *c = nullptr) : on_device(d->tag - SAET_CUDA(0)) {
        d_ = d;
        c_ = c;
    }
    explicit on_device(int index) {
        /* A thread that has used no GPU is said to be on the first. Going back there would take
           half a gigabyte of that one, for each process of the machine. */
        if (cudaGetDevice(&before_) != cudaSuccess || before_ == index || !saet_thread_uses_a_gpu())
            before_ = -1;
        cudaSetDevice(index);
    }
    ~on_device() {
        /* With no context to tell, leave an earlier launch's error for the op around this. */
        cudaError_t error = c_ || !had_error_ ? cudaGetLastError() : cudaSuccess;
        if (c_ && error != cudaSuccess) saet_device_succeeded(c_, d_, cudaGetErrorString(error));
        if (before_ >= 0) cudaSetDevice(before_);
    }

  private:
    const device *d_ = nullptr;
    saet_ctx *c_ = nullptr;
    int before_ = -1;
    bool had_error_ = cudaPeekAtLastError() != cudaSuccess;
};

inline cudaStream_t stream_of(const device *d) {
    return static_cast<cudaStream_t>(d->stream);
}

struct cuda_state {
    cudaStream_t own_stream, side_stream;
    cudaEvent_t fork, join;
    storage *side_result, *side_room; /* of work on the side stream that is not joined yet */
    int compute_capability;           /* 90 for Hopper */
    bool launches_early;
};

inline const cuda_state &state_of(const device *d) {
    return *static_cast<const cuda_state *>(d->state);
}

/* Every kernel must start with this. From Hopper on, a kernel is launched while the one before is
   still running, which hides the gap between them, and here it waits for that one's results. */
DEVICE_INLINE void follow_previous_kernel() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;\n griddepcontrol.launch_dependents;" ::: "memory");
#endif
}

struct threads_with_memory {
    dim3 threads;
    size_t shared_bytes;
    unsigned cluster;
    constexpr threads_with_memory(dim3 block, size_t bytes = 0, unsigned blocks_together = 1)
        : threads(block), shared_bytes(bytes), cluster(blocks_together) {}
    constexpr threads_with_memory(unsigned count) : threads_with_memory(dim3(count)) {}
};

struct launch_settings {
    cudaLaunchAttribute attributes[2];
    cudaLaunchConfig_t config;

    launch_settings(const device *d, dim3 grid, threads_with_memory block)
        : attributes{}, config{grid,         block.threads, block.shared_bytes,
                               stream_of(d), attributes,    0} {
        if (state_of(d).launches_early) {
            attributes[config.numAttrs].id = cudaLaunchAttributeProgrammaticStreamSerialization;
            attributes[config.numAttrs++].val.programmaticStreamSerializationAllowed = 1;
        }
        if (block.cluster > 1) {
            attributes[config.numAttrs].id = cudaLaunchAttributeClusterDimension;
            attributes[config.numAttrs++].val.clusterDim = {block.cluster, 1, 1};
        }
    }
};

template <typename... Parameters, typename... Arguments>
void launch(const device *d, void (*kernel)(Parameters...), dim3 grid, threads_with_memory block,
            const Arguments &...arguments) {
    launch_settings settings(d, grid, block);
    if (grid.x > 0 && grid.y > 0) cudaLaunchKernelEx(&settings.config, kernel, arguments...);
}

/* For kernels that loop with GRID_STRIDE, or over blocks. */
inline unsigned blocks_for(int64_t items, int64_t per_block = BLOCK) {
    return (unsigned)min_i64(divide_up(items, per_block), 1 << 24);
}

template <typename T>
T *scratch(saet_ctx *c, const device *d, int64_t count) {
    return static_cast<T *>(saet_temporary_memory(c, d->tag, count, sizeof(T)));
}

/* Choosing a template at run time. Each calls `f` with a value of the chosen type. */

using bf16 = __nv_bfloat16;
template <typename T>
using real_for = std::conditional_t<std::is_same_v<T, double>, double, float>;
template <typename real>
constexpr saet_dtype dtype_of = std::is_same_v<real, double> ? SAET_F64 : SAET_F32;

template <typename F>
void with_real(saet_dtype dtype, F f) {
    dtype == SAET_F64 ? f(double{}) : f(float{});
}

template <typename F>
void with_bool(bool value, F f) {
    value ? f(std::true_type{}) : f(std::false_type{});
}

/* f64 is for checking, not for speed, and gets no second kernel for aligned lines. */
template <typename F>
void with_real_and_alignment(saet_dtype dtype, bool aligned, F f) {
    if (dtype == SAET_F64)
        f(double{}, std::false_type{});
    else
        with_bool(aligned, [&](auto is_aligned) { f(float{}, is_aligned); });
}

template <typename F>
void with_float_type(saet_dtype dtype, F f) {
    if (dtype == SAET_BF16)
        f(bf16{});
    else if (dtype == SAET_F16)
        f(__half{});
    else
        with_real(dtype, f);
}

template <typename F>
void with_type_and_alignment(saet_dtype dtype, bool aligned, F f) {
    if (dtype == SAET_BF16)
        with_bool(aligned, [&](auto is_aligned) { f(bf16{}, is_aligned); });
    else if (dtype == SAET_F16)
        with_bool(aligned, [&](auto is_aligned) { f(__half{}, is_aligned); });
    else
        with_real_and_alignment(dtype, aligned, f);
}

/* On the device, for the stored types that are summed in `real`. */
template <typename real, typename F>
DEVICE_INLINE void with_stored_type(saet_dtype dtype, F f) {
    if constexpr (std::is_same_v<real, double>)
        f(double{});
    else if (dtype == SAET_F32)
        f(float{});
    else if (dtype == SAET_BF16)
        f(bf16{});
    else
        f(__half{});
}

/* One element of any dtype. */
template <typename real>
DEVICE_INLINE real load(const void *data, saet_dtype dtype, int64_t i) {
    if constexpr (std::is_same_v<real, double>)
        return load_f64(data, dtype, i);
    else if constexpr (std::is_same_v<real, int64_t>)
        return load_integer(data, dtype, i);
    else
        return is_float(dtype) ? load_f32(data, dtype, i) : (float)load_integer(data, dtype, i);
}

template <typename real>
DEVICE_INLINE void store(void *data, saet_dtype dtype, int64_t i, real value) {
    if constexpr (std::is_same_v<real, double>)
        store_f64(data, dtype, i, value);
    else if constexpr (std::is_same_v<real, int64_t>)
        store_integer(data, dtype, i, value);
    else if (is_float(dtype))
        store_f32(data, dtype, i, value);
    else
        store_integer(data, dtype, i, value != 0);
}

template <typename T, int N = QUAD>
struct alignas(sizeof(T) * N < 16 ? sizeof(T) * N : 16) pack {
    T at[N];
};

/* Elements as they lie in memory. Halves stay two to a register until they are used. */
template <typename T, int N = QUAD>
using stored = std::conditional_t<sizeof(T) == 2, pack<uint32_t, N / 2>, pack<T, N>>;

template <typename T, typename Stored>
DEVICE_INLINE real_for<T> widened(const Stored &raw, int i) {
    if constexpr (std::is_same_v<T, bf16>)
        return __uint_as_float(i % 2 ? raw.at[i / 2] & 0xFFFF0000U : raw.at[i / 2] << 16);
    else if constexpr (std::is_same_v<T, __half>)
        return f16_to_f32((uint16_t)(raw.at[i / 2] >> i % 2 * 16));
    else
        return raw.at[i];
}

/* Which four columns of a line are this thread's. Where lines are aligned they are adjacent, and
   move as one vector. Otherwise they lie a block apart, so that a warp's accesses still join up. */
template <bool aligned, typename index = int64_t>
struct columns {
    index first;
    int spacing, count;

    /* Of the stretch from `start` on that `threads` threads cover. */
    DEVICE_INLINE columns(index start, int thread, int threads, index width)
        : first(start + (aligned ? QUAD * thread : thread)), spacing(aligned ? 1 : threads),
          count(0) {
        for (int i = 0; i < (aligned ? 1 : QUAD); i++)
            if (first + i * spacing < width) count += aligned ? QUAD : 1;
    }
    DEVICE_INLINE index operator[](int i) const {
        return first + i * spacing;
    }
};

#define UNROLLED(i, n) _Pragma("unroll") for (int i = 0; i < (n); i++)
#define FOR_QUAD(i) UNROLLED (i, QUAD)

/* Zeros where the line has ended. */
template <typename T, bool aligned, typename index>
DEVICE_INLINE stored<T> load_raw(const T *line, columns<aligned, index> at) {
    stored<T> raw = {};
    if constexpr (aligned) {
        if (at.count) raw = *reinterpret_cast<const stored<T> *>(line + at.first);
    } else if constexpr (sizeof(T) == 2) {
        uint32_t halves[QUAD];
        FOR_QUAD (i) halves[i] = i < at.count ? reinterpret_cast<const uint16_t *>(line)[at[i]] : 0;
        for (int i : {0, 1}) raw.at[i] = __byte_perm(halves[2 * i], halves[2 * i + 1], 0x5410);
    } else {
        FOR_QUAD (i)
            if (i < at.count) raw.at[i] = line[at[i]];
    }
    return raw;
}

template <typename real, typename T, bool aligned>
DEVICE_INLINE pack<real> load_quad(const T *line, columns<aligned> at) {
    stored<T> raw = load_raw(line, at);
    pack<real> values;
    FOR_QUAD (i) values.at[i] = widened<T>(raw, i);
    return values;
}

template <typename T, typename real, bool aligned, typename index>
DEVICE_INLINE void store_quad(T *line, columns<aligned, index> at, pack<real> values) {
    pack<T> raw;
    FOR_QUAD (i) raw.at[i] = (T)values.at[i];
    if constexpr (aligned) {
        if (at.count) *reinterpret_cast<pack<T> *>(line + at.first) = raw;
    } else {
        FOR_QUAD (i)
            if (i < at.count) line[at[i]] = raw.at[i];
    }
}

/* A line of an array whose dtype is known only at run time. */
struct line {
    const void *data;
    saet_dtype dtype;
    int64_t offset, stride = 1;
};

template <typename real>
DEVICE_INLINE bool moves_as_vectors(const line &l) {
    return l.stride == 1 && is_float(l.dtype) && real_dtype(l.dtype) == dtype_of<real>;
}

template <typename real, bool aligned>
DEVICE_INLINE pack<real> load_quad(const line &from, columns<aligned> at) {
    pack<real> values = {};
    if (!from.data) return values;
    if constexpr (std::is_floating_point_v<real>) {
        if (moves_as_vectors<real>(from)) {
            with_stored_type<real>(from.dtype, [&](auto type) {
                values = load_quad<real>(
                    static_cast<const decltype(type) *>(from.data) + from.offset, at);
            });
            return values;
        }
    }
    if (from.stride == 0) {
        real value = at.count > 0 ? load<real>(from.data, from.dtype, from.offset) : 0;
        FOR_QUAD (i) values.at[i] = i < at.count ? value : 0;
    } else if (from.dtype == SAET_BOOL) {
        FOR_QUAD (i)
            if (i < at.count)
                values.at[i] =
                    static_cast<const uint8_t *>(from.data)[from.offset + at[i] * from.stride] != 0;
    } else {
        FOR_QUAD (i)
            if (i < at.count)
                values.at[i] = load<real>(from.data, from.dtype, from.offset + at[i] * from.stride);
    }
    return values;
}

template <typename real, bool aligned>
DEVICE_INLINE void store_quad(const line &to, columns<aligned> at, pack<real> values) {
    void *data = const_cast<void *>(to.data);
    if (!data) return;
    if (moves_as_vectors<real>(to)) {
        with_stored_type<real>(to.dtype, [&](auto type) {
            store_quad(static_cast<decltype(type) *>(data) + to.offset, at, values);
        });
    } else {
        FOR_QUAD (i)
            if (i < at.count) store(data, to.dtype, to.offset + at[i] * to.stride, values.at[i]);
    }
}

/* True if lines of this width, in arrays at these addresses, can move as vectors. */
inline bool starts_aligned(const void *data, saet_dtype dtype) {
    return reinterpret_cast<uintptr_t>(data) %
               (uintptr_t)min_i64(16, QUAD * element_bytes(dtype)) ==
           0;
}

template <typename... Arrays>
bool lines_are_aligned(int64_t width, const Arrays &...arrays) {
    return width % QUAD == 0 && (starts_aligned(arrays.data, arrays.dtype) && ...);
}

/* Covers [lines, width] with blocks: x runs along a line, and y over several short ones. */
struct tiling {
    int64_t lines, width;
    unsigned tiles_per_line, threads_x, threads_y;

    tiling(int64_t line_count, int64_t line_width) : lines(line_count), width(line_width) {
        int64_t quads = max_i64(1, divide_up(width, QUAD));
        tiles_per_line = (unsigned)divide_up(quads, BLOCK);
        threads_x =
            (unsigned)(quads < WARP ? quads : round_up(divide_up(quads, tiles_per_line), WARP));
        threads_y = BLOCK / threads_x;
    }
    dim3 block() const {
        return {threads_x, threads_y};
    }
    dim3 grid() const {
        return {width > 0 ? (unsigned)(divide_up(lines, threads_y) * tiles_per_line) : 0};
    }
    DEVICE_INLINE int64_t own_line() const {
        return (int64_t)(blockIdx.x / tiles_per_line) * threads_y + threadIdx.y;
    }
    template <bool aligned>
    DEVICE_INLINE columns<aligned> own_columns() const {
        return {(int64_t)(blockIdx.x % tiles_per_line) * threads_x * QUAD, (int)threadIdx.x,
                (int)threads_x, own_line() < lines ? width : 0};
    }
};

/* A walk's last axis gives its lines. */
inline tiling tiling_of(const array_walk &walk) {
    int64_t width = walk.dims[walk.rank - 1];
    return {width > 0 ? walk.count / width : 0, width};
}

inline bool walk_is_aligned(const array_walk &walk) {
    bool aligned = walk.dims[walk.rank - 1] % QUAD == 0;
    for (const auto &operand : walk.operands) {
        if (!operand.data || operand.strides[walk.rank - 1] != 1) continue;
        aligned &= starts_aligned(operand.data, operand.dtype);
        for (int axis = 0; axis < walk.rank - 1; axis++)
            aligned &= operand.strides[axis] % QUAD == 0;
    }
    return aligned;
}

DEVICE_INLINE line walk_line(const array_walk &walk, int operand, int64_t index) {
    const auto &o = walk.operands[operand];
    int last = walk.rank - 1;
    return {o.data, o.dtype,
            last == 0   ? 0
            : last == 1 ? index * o.strides[0]
                        : walk_offset(&walk, operand, index * walk.dims[last]),
            o.strides[last]};
}

/* Reductions in a fixed order, whose result every thread gets. Combining with 0 must change
 * nothing. */
template <typename T, typename F>
DEVICE_INLINE T warp_reduce(T value, F combine) {
    for (int distance = WARP / 2; distance > 0; distance /= 2)
        value = combine(value, __shfl_xor_sync(ALL_LANES, value, distance));
    return value;
}

template <typename T, typename F>
DEVICE_INLINE T block_reduce(T value, F combine) {
    __shared__ T of_warp[WARP];
    value = warp_reduce(value, combine);
    if (blockDim.x == WARP) return value;
    __syncthreads(); /* an earlier result may still be being read */
    if (threadIdx.x % WARP == 0) of_warp[threadIdx.x / WARP] = value;
    __syncthreads();
    return warp_reduce(threadIdx.x % WARP < blockDim.x / WARP ? of_warp[threadIdx.x % WARP] : T{},
                       combine);
}

template <typename T>
DEVICE_INLINE T warp_sum(T value) {
    return warp_reduce(value, [](T a, T b) { return a + b; });
}

template <typename T>
DEVICE_INLINE T block_sum(T value) {
    return block_reduce(value, [](T a, T b) { return a + b; });
}

template <typename real>
DEVICE_INLINE real dot(pack<real> a, pack<real> b) {
    real sum = 0;
    FOR_QUAD (i) sum += a.at[i] * b.at[i];
    return sum;
}

/* values[i] becomes the sum of values[0] to values[i]. */
void saet_cuda_running_sum(saet_ctx *c, const device *d, int64_t *values, int64_t count);

#endif
