/* The parts of the device interface that have kernels. */
#ifndef SAETAPE_CUDA_DEVICE_CUH
#define SAETAPE_CUDA_DEVICE_CUH

#include "cuda/kernel.cuh"
#include "ops/product.h"
#include "ops/sparse_linear.h"

void saet_cuda_copy(saet_ctx *c, device *d, const saet_array *dst, const saet_array *src, bool add);
void saet_cuda_fill(saet_ctx *c, device *d, const saet_array *dst, double value);
void saet_cuda_copy_rows(saet_ctx *c, device *d, const row_copy *copy);
void saet_cuda_check_finite(saet_ctx *c, device *d, const saet_array *arrays, int count,
                            bool nan_only, fault_site site);
void saet_cuda_sort_ids(saet_ctx *c, device *d, const saet_array *ids, const id_sort *sort,
                        fault_site site);
void saet_cuda_plan_term(saet_ctx *c, device *d, const term_plan *plan);
void saet_cuda_sum_rows(saet_ctx *c, device *d, const saet_array *dst, const row_sum *sum);

/* Whether the GPU, which must be current, can run the fused top-k kernel of this build. */
bool saet_cuda_has_fused_topk(const device *d);

/* Does an aligned job of sparse_linear, forward or backward, if its rows are wide. */
bool saet_cuda_decode_wide(saet_call *call, const decode_job &job);

/* Makes what is queued from now on wait for the second stream. */
void saet_cuda_join(device *d);

/* Queues work on a second stream, to run beside whatever is queued next. It may touch only the two
   storages, which are held until the join. */
template <typename F>
void queue_beside(device *d, storage *result, storage *room, F queue) {
    saet_cuda_join(d);
    auto &state = *static_cast<cuda_state *>(d->state);
    void *main_stream = d->stream;
    cudaEventRecord(state.fork, stream_of(d));
    cudaStreamWaitEvent(state.side_stream, state.fork);
    d->stream = state.side_stream;
    queue();
    d->stream = main_stream;
    cudaEventRecord(state.join, state.side_stream);
    state.side_result = saet_storage_retain(result);
    state.side_room = saet_storage_retain(room);
}

/* `m` itself if the tensor cores can read it as [new_rows, new_columns], or else a copy with zeros
 * added. */
matrix saet_cuda_padded(saet_call *call, const matrix &m, int64_t rows, int64_t columns,
                        int64_t new_rows, int64_t new_columns);

#endif
