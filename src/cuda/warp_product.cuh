/* Small bf16 products by one warp on the tensor cores, from Ampere on. */
#ifndef SAETAPE_CUDA_WARP_PRODUCT_CUH
#define SAETAPE_CUDA_WARP_PRODUCT_CUH

#include "cuda/kernel.cuh"

/* A warp's [16, 16] matrix as four of [8, 8]. Of each, a lane holds row lane / 4, at the columns
   2 * (lane % 4) and the next. */
using quarters = pack<uint32_t>;

DEVICE_INLINE uint32_t rounded_pair(float first, float second) {
    __nv_bfloat162 pair = __floats2bfloat162_rn(first, second);
    return *reinterpret_cast<uint32_t *>(&pair);
}

#if __CUDA_ARCH__ >= 800

/* Reads one from shared memory, in the order top left, bottom left, top right, bottom right. With
   `transposed`, each quarter is transposed in its place. */
template <bool transposed = false, int stride>
DEVICE_INLINE quarters load_quarters(const bf16 (*rows)[stride], int column) {
    unsigned lane = threadIdx.x % WARP;
    auto address = (uint32_t)__cvta_generic_to_shared(&rows[lane % 16][column + lane / 16 * 8]);
    quarters q;
    if constexpr (transposed)
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(q.at[0]), "=r"(q.at[1]), "=r"(q.at[2]), "=r"(q.at[3])
                     : "r"(address)
                     : "memory");
    else
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(q.at[0]), "=r"(q.at[1]), "=r"(q.at[2]), "=r"(q.at[3])
                     : "r"(address)
                     : "memory");
    return q;
}

/* sums [16, 8] += a [16, 16] * transpose(b [8, 16]), where b is given as its left and right half.
   A lane's sums are its two columns of the top half, and then of the bottom half. */
DEVICE_INLINE void add_product(float (&sums)[4], const quarters &a, uint32_t b_left,
                               uint32_t b_right) {
    asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, "
        "{%8, %9}, {%0, %1, %2, %3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(a.at[0]), "r"(a.at[1]), "r"(a.at[2]), "r"(a.at[3]), "r"(b_left), "r"(b_right));
}

#endif
#endif
