/* Adding into columns and taking from columns, row by row. */
#include "cuda/kernel.cuh"
#include "ops/entries.h"

namespace {

__global__ void take_entries(PARAMETER entries e, const void *x, void *out, saet_dtype dtype) {
    follow_previous_kernel();
    GRID_STRIDE (i, e.count) {
        int64_t position = flat_entry(&e, i);
        if (position >= 0) move_element(out, i, x, position, dtype);
    }
}

/* A warp takes a row, 32 entries at a time. Those that share a column take turns, in order. */
template <typename real>
__global__ void add_entries_in_order(PARAMETER entries e, const void *values, saet_dtype dtype,
                                     real *out) {
    follow_previous_kernel();
    int lane = threadIdx.x % WARP;
    for (int64_t row = (int64_t)blockIdx.x * (BLOCK / WARP) + threadIdx.x / WARP; row < e.rows;
         row += (int64_t)gridDim.x * (BLOCK / WARP)) {
        int64_t end = row_start(&e, row + 1);
        for (int64_t first = row_start(&e, row); first < end; first += WARP) {
            int64_t column = first + lane < end ? entry_column(&e, first + lane) : -1;
            unsigned sharers = __match_any_sync(ALL_LANES, column);
            int turn = column < 0 ? -1 : __popc(sharers & ((1U << lane) - 1));
            for (; __any_sync(ALL_LANES, turn >= 0); turn--) {
                if (turn == 0)
                    out[row * e.columns + column] += load<real>(values, dtype, first + lane);
                __syncwarp();
            }
        }
    }
}

__global__ void flatten_ids(PARAMETER entries e, int64_t *flat) {
    follow_previous_kernel();
    GRID_STRIDE (i, e.count) flat[i] = flat_entry(&e, i);
}

} // namespace

extern "C" void saet_take_along_cuda(saet_call *call) {
    saet_array x = saet_input(call, 0);
    entries e = saet_entries_of(call, leading_count(&x), last_dim(&x));
    launch(call->device, take_entries, blocks_for(e.count), BLOCK, e, x.data,
           saet_output(call, 0).data, x.dtype);
}

extern "C" void saet_scatter_in_order_cuda(saet_call *call) {
    saet_array values = saet_input(call, 0), out = saet_output(call, 0);
    entries e = saet_entries_of(call, leading_count(&out), last_dim(&out));
    if (out.count > 0) call->device->interface->fill(call->c, call->device, &out, 0);
    with_real(out.dtype, [&](auto zero) {
        using real = decltype(zero);
        launch(call->device, add_entries_in_order<real>, blocks_for(e.rows, BLOCK / WARP), BLOCK, e,
               values.data, values.dtype, (real *)out.data);
    });
}

extern "C" void saet_flat_ids_cuda(saet_call *call) {
    const auto &shape = *static_cast<const saet_shape *>(saet_attrs(call));
    entries e = saet_entries_of(call, saet_shape_product(shape, 0, shape.rank - 1),
                                shape.dims[shape.rank - 1]);
    launch(call->device, flatten_ids, blocks_for(e.count), BLOCK, e,
           (int64_t *)saet_output(call, 0).data);
}
