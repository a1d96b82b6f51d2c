/* The parts of the device interface that have kernels. */
#ifndef SAETAPE_CUDA_DEVICE_CUH
#define SAETAPE_CUDA_DEVICE_CUH

#include "cuda/kernel.cuh"
#include "ops/product.h"

void saet_cuda_copy(saet_ctx *c, device *d, const saet_array *dst, const saet_array *src, bool add);
void saet_cuda_fill(saet_ctx *c, device *d, const saet_array *dst, double value);
void saet_cuda_copy_rows(saet_ctx *c, device *d, const row_copy *copy);
void saet_cuda_check_finite(saet_ctx *c, device *d, const saet_array *arrays, int count,
                            bool nan_only, fault_site site);
void saet_cuda_sort_ids(saet_ctx *c, device *d, const saet_array *ids, const id_sort *sort,
                        fault_site site);
void saet_cuda_plan_term(saet_ctx *c, device *d, const term_plan *plan);
void saet_cuda_sum_rows(saet_ctx *c, device *d, const saet_array *dst, const row_sum *sum);

/* Queues work on a second stream, to run beside what is queued while this object lives. Nothing may
   be allocated meanwhile, since the side work's temporaries would be handed out again. */
class side_work {
  public:
    explicit side_work(device *d) : d_(d) {}
    template <typename F>
    void run(F queue) {
        const cuda_state &state = state_of(d_);
        void *main_stream = d_->stream;
        cudaEventRecord(state.fork, stream_of(d_));
        cudaStreamWaitEvent(state.side_stream, state.fork);
        d_->stream = state.side_stream;
        queue();
        d_->stream = main_stream;
        started_ = cudaEventRecord(state.join, state.side_stream) == cudaSuccess;
    }
    ~side_work() {
        if (started_) cudaStreamWaitEvent(stream_of(d_), state_of(d_).join);
    }

  private:
    device *d_;
    bool started_ = false;
};

/* `m` itself if the tensor cores can read it as [new_rows, new_columns], or else a copy with zeros
 * added. */
matrix saet_cuda_padded(saet_call *call, const matrix &m, int64_t rows, int64_t columns,
                        int64_t new_rows, int64_t new_columns);

#endif
