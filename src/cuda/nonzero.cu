/* The positions at which a mask is true. */
#include "cuda/kernel.cuh"

namespace {

__global__ void place_positions(const int64_t *true_so_far, int64_t length, int64_t *out,
                                int64_t wanted) {
    follow_previous_kernel();
    GRID_STRIDE (i, length) {
        int64_t before = i > 0 ? true_so_far[i - 1] : 0;
        int64_t place = true_so_far[i] > before ? before : true_so_far[length - 1] + i - before;
        if (place < wanted) out[place] = i;
    }
}

} // namespace

extern "C" void saet_nonzero_cuda(saet_call *call) {
    saet_array out = saet_output(call, 0);
    saet_array counts =
        saet_read(call->c, saet_cast(call->c, saet_input_tensor(call, 0), SAET_I64));
    if (failed(call->c) || out.count == 0) return;
    saet_cuda_running_sum(call->c, call->device, (int64_t *)counts.data, counts.count);
    if (!failed(call->c))
        launch(call->device, place_positions, blocks_for(counts.count), BLOCK,
               (const int64_t *)counts.data, counts.count, (int64_t *)out.data, out.count);
}
