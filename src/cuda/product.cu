/* Products by cuBLASLt, which is loaded on first use: linking it would cost every process 200 MB.
 */
#include "cuda/device.cuh"
#include "ops/product.h"

#include <cublasLt.h>
#include <dlfcn.h>

namespace {

// clang-format off
#define CUBLAS_FUNCTIONS(X)                                                                        \
    X(Create) X(Destroy) X(GetStatusString) X(Matmul) X(MatmulAlgoGetHeuristic)                    \
    X(MatmulDescCreate) X(MatmulDescDestroy) X(MatmulDescSetAttribute)                             \
    X(MatmulPreferenceCreate) X(MatmulPreferenceDestroy) X(MatmulPreferenceSetAttribute)           \
    X(MatrixLayoutCreate) X(MatrixLayoutDestroy) X(MatrixLayoutSetAttribute)
// clang-format on

/* All that the choice of an algorithm depends on. It is never chosen by timing, which would make
   runs differ. cuBLAS is column-major, so it computes transpose(out) = transpose(b) * transpose(a).
 */
struct problem {
    int64_t device, m, n, k, batch, epilogue, adds_to_output;
    struct {
        int64_t dtype, transposed, stride, batch_stride, alignment;
    } of[3]; /* b, a and out */
};

struct plan {
    problem solves;
    cublasLtMatmulDesc_t operation;
    cublasLtMatrixLayout_t layouts[3];
    cublasLtMatmulHeuristicResult_t choice;
    int choices;
};

struct cublas {
#define POINTER_TO(name) decltype(&cublasLt##name) name;
    CUBLAS_FUNCTIONS(POINTER_TO)
    bool is_loaded;
    cublasLtHandle_t handles[MAX_DEVICES];
    static constexpr int MOST_PLANS = 64;
    plan plans[MOST_PLANS];
    int next_plan;
};

void forget(const cublas &lt, plan &p) {
    if (p.operation) lt.MatmulDescDestroy(p.operation);
    for (auto layout : p.layouts)
        if (layout) lt.MatrixLayoutDestroy(layout);
    p = {};
}

void close_cublas(saet_ctx *, void *object) {
    auto &lt = *static_cast<cublas *>(object);
    for (plan &p : lt.plans) forget(lt, p);
    for (auto handle : lt.handles)
        if (handle) lt.Destroy(handle);
}

#define AS_TEXT(number) #number
#define LIBRARY_NAME(version) "libcublasLt.so." AS_TEXT(version)

bool load(saet_ctx *c, cublas &lt) {
    void *library = nullptr;
    for (const char *path : {LIBRARY_NAME(CUBLAS_VER_MAJOR),
                             SAETAPE_CUDA_LIBRARY_FOLDER "/" LIBRARY_NAME(CUBLAS_VER_MAJOR)})
        if (!library) library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    lt.is_loaded = library != nullptr;
#define LOOK_UP(name)                                                                              \
    lt.is_loaded =                                                                                 \
        lt.is_loaded &&                                                                            \
        (lt.name = reinterpret_cast<decltype(lt.name)>(dlsym(library, "cublasLt" #name)));
    CUBLAS_FUNCTIONS(LOOK_UP)
    if (!lt.is_loaded)
        saet_fail(c, SAET_ERROR_DEVICE,
                  "cannot load the cuBLASLt of CUDA %d (%s): put its folder on LD_LIBRARY_PATH, "
                  "or if saetape came by pip, run: pip install 'saetape[cuda%d]'",
                  CUBLAS_VER_MAJOR, dlerror(), CUBLAS_VER_MAJOR);
    return lt.is_loaded;
}

bool succeeded(saet_ctx *c, const cublas &lt, cublasStatus_t status) {
    if (status != CUBLAS_STATUS_SUCCESS)
        saet_fail(c, status == CUBLAS_STATUS_ALLOC_FAILED ? SAET_ERROR_MEMORY : SAET_ERROR_DEVICE,
                  "cuBLASLt failed: %s", lt.GetStatusString(status));
    return !failed(c);
}

cublas *open_cublas(saet_ctx *c, const device *d) {
    static const saet_object_type type = {"cuBLASLt", close_cublas};
    auto *lt = static_cast<cublas *>(saet_singleton(c, &type, sizeof(cublas)));
    if (!lt || (!lt->is_loaded && !load(c, *lt))) return nullptr;
    return lt->handles[d->tag] || succeeded(c, *lt, lt->Create(&lt->handles[d->tag])) ? lt
                                                                                      : nullptr;
}

cudaDataType cuda_type(int64_t dtype) {
    return dtype == SAET_F64    ? CUDA_R_64F
           : dtype == SAET_F32  ? CUDA_R_32F
           : dtype == SAET_BF16 ? CUDA_R_16BF
                                : CUDA_R_16F;
}

problem problem_of(const device *d, const product &p, cublasLtEpilogue_t epilogue,
                   bool adds_to_output) {
    problem wanted = {d->tag, p.m, p.n, p.k, p.batch, epilogue, adds_to_output, {}};
    const matrix *matrices[] = {&p.b, &p.a, &p.out};
    /* A line's length counts towards the alignment, or vector loads would run past the last line.
     */
    const int64_t lengths[] = {p.b.transposed ? p.k : p.n, p.a.transposed ? p.m : p.k, p.n};
    for (int i = 0; i < 3; i++) {
        const matrix &m = *matrices[i];
        int64_t batch_stride = p.batch > 1 ? m.batch_stride : 0;
        auto address_bits = (int64_t) reinterpret_cast<uintptr_t>(m.data) |
                            (m.stride | batch_stride | lengths[i]) * element_bytes(m.dtype) | 16;
        wanted.of[i] = {m.dtype, m.transposed, m.stride, batch_stride,
                        address_bits & -address_bits};
    }
    return wanted;
}

bool describe(saet_ctx *c, const cublas &lt, plan &p) {
    const problem &w = p.solves;
    bool f64 = w.of[0].dtype == SAET_F64;
    if (!succeeded(c, lt,
                   lt.MatmulDescCreate(&p.operation, f64 ? CUBLAS_COMPUTE_64F : CUBLAS_COMPUTE_32F,
                                       f64 ? CUDA_R_64F : CUDA_R_32F)))
        return false;
    auto set = [&](cublasLtMatmulDescAttributes_t name, auto value) {
        succeeded(c, lt, lt.MatmulDescSetAttribute(p.operation, name, &value, sizeof value));
    };
    set(CUBLASLT_MATMUL_DESC_TRANSA, w.of[0].transposed ? CUBLAS_OP_T : CUBLAS_OP_N);
    set(CUBLASLT_MATMUL_DESC_TRANSB, w.of[1].transposed ? CUBLAS_OP_T : CUBLAS_OP_N);
    set(CUBLASLT_MATMUL_DESC_EPILOGUE, (cublasLtEpilogue_t)w.epilogue);

    const int64_t sizes[3][2] = {{w.n, w.k}, {w.k, w.m}, {w.n, w.m}};
    for (int i = 0; i < 3 && !failed(c); i++) {
        auto batch = (int32_t)w.batch;
        if (!succeeded(c, lt,
                       lt.MatrixLayoutCreate(&p.layouts[i], cuda_type(w.of[i].dtype),
                                             (uint64_t)sizes[i][w.of[i].transposed],
                                             (uint64_t)sizes[i][!w.of[i].transposed],
                                             w.of[i].stride)) ||
            batch == 1)
            continue;
        succeeded(c, lt,
                  lt.MatrixLayoutSetAttribute(p.layouts[i], CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT,
                                              &batch, sizeof batch));
        succeeded(c, lt,
                  lt.MatrixLayoutSetAttribute(p.layouts[i],
                                              CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET,
                                              &w.of[i].batch_stride, sizeof(int64_t)));
    }
    return !failed(c);
}

void choose_algorithm(saet_ctx *c, const cublas &lt, plan &p) {
    cublasLtMatmulPreference_t preference;
    if (!succeeded(c, lt, lt.MatmulPreferenceCreate(&preference))) return;
    auto prefer = [&](cublasLtMatmulPreferenceAttributes_t name, auto value) {
        succeeded(c, lt, lt.MatmulPreferenceSetAttribute(preference, name, &value, sizeof value));
    };
    prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, uint64_t{32 << 20});
    prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
           uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE}); /* split sums stay in f32 */
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, (uint32_t)p.solves.of[0].alignment);
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, (uint32_t)p.solves.of[1].alignment);
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, (uint32_t)p.solves.of[2].alignment);
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, (uint32_t)p.solves.of[2].alignment);
    cublasStatus_t status = lt.MatmulAlgoGetHeuristic(
        lt.handles[p.solves.device], p.operation, p.layouts[0], p.layouts[1], p.layouts[2],
        p.layouts[2], preference, 1, &p.choice, &p.choices);
    if (status != CUBLAS_STATUS_SUCCESS) p.choices = 0;
    lt.MatmulPreferenceDestroy(preference);
}

/* NULL if cuBLASLt has no algorithm for it. */
const plan *plan_for(saet_ctx *c, cublas &lt, const problem &wanted) {
    for (const plan &p : lt.plans)
        if (p.operation && memcmp(&p.solves, &wanted, sizeof wanted) == 0)
            return p.choices > 0 ? &p : nullptr;
    plan &p = lt.plans[lt.next_plan++ % cublas::MOST_PLANS];
    lt.next_plan %= cublas::MOST_PLANS;
    forget(lt, p);
    p.solves = wanted;
    if (describe(c, lt, p)) choose_algorithm(c, lt, p);
    if (failed(c)) forget(lt, p);
    return p.choices > 0 ? &p : nullptr;
}

bool multiply(saet_call *call, const product &p, bool applies_gelu = false) {
    saet_ctx *c = call->c;
    const device *d = call->device;
    cublas *lt = open_cublas(c, d);
    if (!lt) return true;
    bool fuses_bias =
        p.bias && p.out.dtype != SAET_F64 && reinterpret_cast<uintptr_t>(p.bias) % 16 == 0;
    auto with_bias = applies_gelu ? CUBLASLT_EPILOGUE_GELU_BIAS : CUBLASLT_EPILOGUE_BIAS,
         without_bias = applies_gelu ? CUBLASLT_EPILOGUE_GELU : CUBLASLT_EPILOGUE_DEFAULT;
    const plan *chosen =
        fuses_bias ? plan_for(c, *lt, problem_of(d, p, with_bias, false)) : nullptr;
    if (!chosen) chosen = plan_for(c, *lt, problem_of(d, p, without_bias, p.bias != nullptr));
    if (!chosen) return failed(c);

    bool adds = chosen->solves.adds_to_output;
    if (adds) saet_start_from_bias(call, &p);
    if (p.bias && !adds)
        succeeded(c, *lt,
                  lt->MatmulDescSetAttribute(chosen->operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER,
                                             &p.bias, sizeof p.bias));
    size_t workspace_bytes = chosen->choice.workspaceSize;
    void *workspace = workspace_bytes > 0 ? scratch<char>(c, d, (int64_t)workspace_bytes) : nullptr;
    if (failed(c)) return true;
    with_real(p.out.dtype, [&](auto zero) {
        decltype(zero) one = 1;
        succeeded(c, *lt,
                  lt->Matmul(lt->handles[d->tag], chosen->operation, &one, p.b.data,
                             chosen->layouts[0], p.a.data, chosen->layouts[1], adds ? &one : &zero,
                             p.out.data, chosen->layouts[2], p.out.data, chosen->layouts[2],
                             &chosen->choice.algo, workspace, workspace_bytes, stream_of(d)));
    });
    return true;
}

/* The tensor cores' fast kernels need every line to start on a 16-byte boundary and fill whole
 * ones. */
bool suits_tensor_cores(const matrix &m, int64_t rows, int64_t columns) {
    return (((m.transposed ? rows : columns) | m.stride) * element_bytes(m.dtype) |
            (int64_t) reinterpret_cast<uintptr_t>(m.data)) %
               16 ==
           0;
}

bool is_ragged(const product &p) {
    return !suits_tensor_cores(p.a, p.m, p.k) || !suits_tensor_cores(p.b, p.k, p.n) ||
           !suits_tensor_cores(p.out, p.m, p.n);
}

/* Copies lines of halves into longer ones, which are whole vectors, and fills the rest with zeros.
 */
__global__ void pad_lines(const uint16_t *from, int64_t stride, int64_t lines, int64_t length,
                          uint16_t *to, tiling padded) {
    follow_previous_kernel();
    int64_t line = padded.own_line();
    columns<true> at = padded.own_columns<true>();
    stored<uint16_t> values =
        load_raw(from + line * stride, columns<false>(at.first, 0, 1, line < lines ? length : 0));
    if (at.count)
        *reinterpret_cast<stored<uint16_t> *>(to + line * padded.width + at.first) = values;
}

matrix blank_matrix(saet_call *call, const matrix &like, int64_t rows, int64_t columns) {
    return {saet_scratch(call, (size_t)(rows * columns), saet_dtype_size(like.dtype)), like.dtype,
            like.transposed, like.transposed ? rows : columns, 0};
}

bool multiply_padded(saet_call *call, const product &p) {
    product even = p;
    even.m = p.a.transposed ? round_up(p.m, 8) : p.m;
    even.n = round_up(p.n, 8);
    even.k = p.a.transposed && !p.b.transposed ? p.k : round_up(p.k, 8);
    even.a = saet_cuda_padded(call, p.a, p.m, p.k, even.m, even.k);
    even.b = saet_cuda_padded(call, p.b, p.k, p.n, even.k, even.n);
    even.bias = saet_cuda_padded(call, {const_cast<void *>(p.bias), p.out.dtype, false, even.n, 0},
                                 1, p.n, 1, even.n)
                    .data;
    /* An output whose lines lie further apart than their length has room for the extra columns. */
    bool in_place =
        even.m == p.m && p.out.stride >= even.n && suits_tensor_cores(p.out, even.m, even.n);
    if (!in_place) even.out = blank_matrix(call, p.out, even.m, even.n);
    if (failed(call->c)) return true;
    if (!multiply(call, even)) return false;
    if (!in_place) saet_copy_matrix(call, &p.out, &even.out, p.m, p.n);
    return true;
}

} // namespace

matrix saet_cuda_padded(saet_call *call, const matrix &m, int64_t rows, int64_t columns,
                        int64_t new_rows, int64_t new_columns) {
    if (!m.data ||
        (rows == new_rows && columns == new_columns && suits_tensor_cores(m, rows, columns)))
        return m;
    matrix copy = blank_matrix(call, m, new_rows, new_columns);
    if (m.transposed) std::swap(rows, columns), std::swap(new_rows, new_columns);
    int64_t halves = element_bytes(m.dtype) / 2; /* in an element */
    tiling padded(new_rows, new_columns * halves);
    if (copy.data)
        launch(call->device, pad_lines, padded.grid(), padded.block(),
               static_cast<const uint16_t *>(m.data), m.stride * halves, rows, columns * halves,
               static_cast<uint16_t *>(copy.data), padded);
    return copy;
}

bool saet_multiply_cuda(saet_call *call, const product *p) {
    if (p->batch > 65535 || (p->a.dtype == SAET_BF16 && !call->device->has_bf16_products))
        return false;
    bool is_large_in_halves = element_bytes(p->a.dtype) == 2 && p->batch == 1 &&
                              (double)p->m * (double)p->n * (double)p->k > 1e6;
    return is_large_in_halves && is_ragged(*p) ? multiply_padded(call, *p) : multiply(call, *p);
}

/* cuBLASLt's GELU is only as exact as bf16. */
extern "C" void saet_linear_gelu_cuda(saet_call *call) {
    if (saet_output(call, 0).dtype != SAET_BF16 || !call->device->has_bf16_products)
        return saet_forward_by_ops(call);
    product p = saet_linear_product(call);
    bool suits = p.a.dtype == SAET_BF16 && p.m > 0 && p.n > 0 && p.k > 0 && !is_ragged(p);
    if (!failed(call->c) && !(suits && multiply(call, p, true))) saet_forward_by_ops(call);
}
