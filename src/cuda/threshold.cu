/* Selecting by a threshold. A block takes a row. */
#include "cuda/keys.cuh"
#include "ops/threshold.h"

namespace {

/* Four adjacent scores, and which of them are selected. */
template <typename real>
struct marked_quad {
    pack<real> z;
    unsigned selected = 0;

    DEVICE_INLINE marked_quad(const threshold_job &job, int64_t row, int64_t start, bool aligned) {
        if (aligned)
            mark(job, row, columns<true>(start, 0, 1, job.piece.columns));
        else
            mark(job, row, columns<false>(start, 0, 1, job.piece.columns));
    }

    template <bool aligned>
    DEVICE_INLINE void mark(const threshold_job &job, int64_t row, columns<aligned> at) {
        const score_piece &piece = job.piece;
        z = load_quad<real>(line{piece.data, piece.dtype, row * piece.stride}, at);
        pack<real> multiples = load_quad<real>(line{piece.rank_by, piece.rank_by_dtype, 0}, at);
        pack<real> thresholds =
            load_quad<real>(line{job.threshold, job.threshold_dtype, 0, job.threshold_stride}, at);
        FOR_QUAD (i)
            if (i < at.count && is_selected(job.nonzero, z.at[i],
                                            piece.rank_by ? multiples.at[i] : 1, thresholds.at[i]))
                selected |= 1U << i;
    }
};

template <typename real>
__global__ void __launch_bounds__(BLOCK) count_selected(PARAMETER threshold_job job, bool aligned) {
    follow_previous_kernel();
    for (int64_t row = blockIdx.x; row < job.piece.rows; row += gridDim.x) {
        int64_t count = 0;
        for (int64_t start = threadIdx.x * QUAD; start < job.piece.columns; start += BLOCK * QUAD)
            count += __popc(marked_quad<real>(job, row, start, aligned).selected);
        count = block_sum(count);
        if (threadIdx.x == 0) job.offsets[job.piece.first_row + row + 1] = count;
    }
}

template <typename real>
__global__ void __launch_bounds__(BLOCK) write_sparse(PARAMETER threshold_job job, bool aligned) {
    follow_previous_kernel();
    const int64_t *offsets = job.offsets + job.piece.first_row;
    if (offsets[job.piece.rows] > job.capacity) return;
    for (int64_t row = blockIdx.x; row < job.piece.rows; row += gridDim.x) {
        int64_t position = offsets[row], end = offsets[row + 1];
        for (int64_t first = 0; first < job.piece.columns && position < end;
             first += BLOCK * QUAD) {
            int64_t start = first + threadIdx.x * QUAD;
            marked_quad<real> quad(job, row, start, aligned);
            if (!__syncthreads_or((int)quad.selected)) continue;
            int total;
            int64_t place = position + sum_before(__popc(quad.selected), &total);
            position += total;
            FOR_QUAD (i) {
                if (!(quad.selected >> i & 1)) continue;
                store(job.values.data, job.values.dtype, place, quad.z.at[i]);
                store_integer(job.ids.data, job.ids.dtype, place, start + i);
                job.row_of[place++] = job.piece.first_row + row;
            }
        }
    }
}

template <typename real>
__global__ void __launch_bounds__(BLOCK) write_dense(PARAMETER threshold_job job, bool aligned) {
    follow_previous_kernel();
    for (int64_t row = blockIdx.x; row < job.piece.rows; row += gridDim.x) {
        int64_t offset = (job.piece.first_row + row) * job.piece.columns;
        for (int64_t start = threadIdx.x * QUAD; start < job.piece.columns; start += BLOCK * QUAD) {
            marked_quad<real> quad(job, row, start, aligned);
            pack<bool> mask;
            FOR_QUAD (i) {
                mask.at[i] = quad.selected >> i & 1;
                if (!mask.at[i]) quad.z.at[i] = (real)job.absent;
            }
            auto write = [&](auto at) {
                store_quad(line{job.values.data, job.values.dtype, offset}, at, quad.z);
                store_quad(job.mask + offset, at, mask);
            };
            if (aligned)
                write(columns<true>(start, 0, 1, job.piece.columns));
            else
                write(columns<false>(start, 0, 1, job.piece.columns));
        }
    }
}

} // namespace

void saet_threshold_cuda(saet_call *call, const threshold_job *job) {
    const score_piece &piece = job->piece;
    const device *d = call->device;
    bool aligned = lines_are_aligned(piece.columns, piece, job->values) &&
                   starts_aligned(piece.rank_by, piece.rank_by_dtype) &&
                   starts_aligned(job->threshold, job->threshold_dtype) &&
                   starts_aligned(job->mask, SAET_BOOL);
    unsigned blocks = blocks_for(piece.rows, 1);
    with_real(piece.dtype, [&](auto zero) {
        using real = decltype(zero);
        if (job->mask) return launch(d, write_dense<real>, blocks, BLOCK, *job, aligned);
        launch(d, count_selected<real>, blocks, BLOCK, *job, aligned);
        saet_cuda_running_sum(call->c, d, job->offsets + piece.first_row, piece.rows + 1);
        if (!failed(call->c)) launch(d, write_sparse<real>, blocks, BLOCK, *job, aligned);
    });
}
