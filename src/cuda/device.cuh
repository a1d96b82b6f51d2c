/* The parts of the device interface that have kernels. */
#ifndef SAETAPE_CUDA_DEVICE_CUH
#define SAETAPE_CUDA_DEVICE_CUH

#include "cuda/kernel.cuh"

void saet_cuda_copy(saet_ctx *c, device *d, const saet_array *dst, const saet_array *src, bool add);
void saet_cuda_fill(saet_ctx *c, device *d, const saet_array *dst, double value);
void saet_cuda_copy_rows(saet_ctx *c, device *d, const row_copy *copy);
void saet_cuda_check_finite(saet_ctx *c, device *d, const saet_array *arrays, int count,
                            bool nan_only, fault_site site);
void saet_cuda_sort_ids(saet_ctx *c, device *d, const saet_array *ids, const id_sort *sort,
                        fault_site site);
void saet_cuda_plan_term(saet_ctx *c, device *d, const term_plan *plan);
void saet_cuda_sum_rows(saet_ctx *c, device *d, const saet_array *dst, const row_sum *sum);

struct cuda_state {
    cudaStream_t own_stream;
    int compute_capability; /* 90 for Hopper */
    int multiprocessors;
};

inline const cuda_state &state_of(const device *d) {
    return *static_cast<const cuda_state *>(d->state);
}

#endif
