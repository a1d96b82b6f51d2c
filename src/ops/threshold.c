/* The threshold encoder, and dropping a matrix's zeros. */
#include "ops/threshold.h"

#ifndef CPU_VARIANT

/* Past this share of the entries, dense products are faster than sparse kernels. */
enum { DENSE_ABOVE_ONE_IN = 32, CPU_PIECE_BYTES = 128 << 20, GPU_PIECE_BYTES = 512 << 20 };

CPU_DECLARE(threshold, saet_call *call, const threshold_job *job);

static void threshold_shape(saet_call *call) {
    int64_t latents = saet_check_select_inputs(call).dims[1];
    if (!has_input(call, SELECT_THRESHOLD)) return;
    saet_array threshold = matching_input(call, SELECT_THRESHOLD, "the threshold");
    REQUIRE(call, threshold.shape.rank <= 1 && (threshold.count == 1 || threshold.count == latents),
            SHAPE, "the threshold must be a scalar or [%" PRId64 "]", latents);
}

/* A matrix of one piece is computed only once. */
static void run_pieces(const scores *s, threshold_job *job) {
    saet_call *call = s->call;
    for (int64_t first_row = 0; first_row < s->rows && s->columns > 0; first_row += s->piece_rows) {
        if (!job->piece.data || s->piece_rows < s->rows)
            job->piece = saet_score_piece(s, first_row, 0);
        if (failed(call->c)) return;
#ifdef SAETAPE_CUDA
        if (call->device->tag != SAET_CPU) {
            saet_threshold_cuda(call, job);
            continue;
        }
#endif
        CPU_PICK(call->c, threshold, s->dtype)(call, job);
    }
}

/* Selects into temporaries with room for `capacity` entries, and returns how many there are in all.
 */
static int64_t select_sparse(const scores *s, threshold_job *job, int64_t capacity,
                             codes_parts *found) {
    saet_ctx *c = s->call->c;
    saet_device device = s->call->device->tag;
    const saet_dtype dtypes[CODES_PARTS] = {saet_input(s->call, SELECT_X).dtype,
                                            id_dtype_for(s->columns), SAET_I64, SAET_I64};
    for (int i = 0; i < CODES_PARTS; i++)
        found->parts[i] = handle_of(saet_tensor_new(
            c, SAET_SHAPE(i == CODES_OFFSETS ? s->rows + 1 : capacity), dtypes[i], device));
    saet_fill(c, found->parts[CODES_OFFSETS], 0);
    job->values = saet_read(c, found->parts[CODES_VALUES]);
    job->ids = saet_read(c, found->parts[CODES_IDS]);
    job->offsets = saet_read(c, found->parts[CODES_OFFSETS]).data;
    job->row_of = saet_read(c, found->parts[CODES_ROWS]).data;
    job->capacity = capacity;
    run_pieces(s, job);
    double total =
        saet_item(c, saet_slice(c, found->parts[CODES_OFFSETS], 0, s->rows, s->rows + 1));
    return failed(c) ? 0 : (int64_t)total;
}

static void select_dense(const scores *s, threshold_job *job, saet_tensor centred) {
    saet_call *call = s->call;
    saet_declare_output(call, SAET_SHAPE(s->rows, s->columns), saet_input(call, SELECT_X).dtype);
    saet_declare_output(call, SAET_SHAPE(s->rows, s->columns), SAET_BOOL);
    saet_declare_centred(call, centred);
    job->values = saet_output(call, SELECTED_VALUES);
    job->mask = saet_output(call, SELECTED_IDS).data;
    run_pieces(s, job);
}

static void threshold_forward(saet_call *call) {
    saet_ctx *c = call->c;
    const select_attrs *attrs = saet_attrs(call);
    saet_tensor centred = saet_centred_input(call);
    scores s = saet_open_scores(call, centred, false);
    if (!saet_cut_scores(
            &s,
            saet_rows_within(&s, call->device->tag == SAET_CPU ? CPU_PIECE_BYTES : GPU_PIECE_BYTES),
            s.columns))
        return;
    saet_array threshold = saet_input(call, SELECT_THRESHOLD);
    threshold_job job = {.threshold = threshold.data,
                         .threshold_dtype = threshold.dtype,
                         .threshold_stride = threshold.count > 1,
                         .nonzero = s.whole != NULL,
                         .absent = attrs->absent};

    codes_parts found;
    int64_t capacity = s.rows * s.columns / DENSE_ABOVE_ONE_IN,
            count = select_sparse(&s, &job, capacity, &found);
    if (count > capacity && !attrs->always_sparse) {
        select_dense(&s, &job, centred);
        return;
    }
    if (count > capacity) select_sparse(&s, &job, count, &found);
    for (int i = 0; i < CODES_PARTS; i++) {
        if (i == CODES_OFFSETS) saet_declare_centred(call, centred);
        saet_declare_result(call, i == CODES_OFFSETS ? found.parts[i]
                                                     : saet_slice(c, found.parts[i], 0, 0, count));
    }
}

#define THRESHOLD_OP(op_name)                                                                      \
    BUILTIN_OP(op_name, TAKES(select_attrs), .flags = SAET_OP_DATA_SIZED | SAET_OP_OPTIONAL_GRADS, \
               .shape = threshold_shape, .backward = saet_select_backward,                         \
               SHARED_FORWARD(SAET_FLOATS, threshold_forward))
THRESHOLD_OP(linear_threshold);
THRESHOLD_OP(codes_compress);

saet_codes saet_linear_threshold(saet_ctx *c, saet_tensor x, saet_tensor weight,
                                 saet_tensor threshold, const saet_encoder_options *options) {
    return saet_apply_encoder(c, &linear_threshold_op, x, weight, threshold, -1, options);
}

/* Sparse codes lose their zeros without becoming a matrix on the way. */
static saet_codes compress_sparse(saet_ctx *c, const codes_parts *codes) {
    saet_tensor values = saet_reshape(c, codes->parts[CODES_VALUES],
                                      SAET_SHAPE(saet_count(c, codes->parts[CODES_VALUES])));
    saet_tensor kept = saet_nonzero(c, saet_not_equal(c, values, saet_constant(c, values, 0)), -1);
    saet_tensor latents = saet_reshape(c, codes->parts[CODES_IDS], saet_shape_of(c, values));
    codes_parts fewer = {
        {saet_gather(c, values, kept), saet_gather(c, latents, kept)}, codes->rows, codes->latents};
    saet_rows_of_kept_entries(c, codes, kept, &fewer);
    return saet_close_codes(c, &fewer);
}

saet_codes saet_codes_compress(saet_ctx *c, saet_codes codes) {
    codes_parts parts = saet_open_codes(c, codes);
    if (!saet_is_none(parts.parts[CODES_IDS])) return compress_sparse(c, &parts);
    return saet_apply_encoder(c, &codes_compress_op, parts.parts[CODES_VALUES], SAET_NONE,
                              SAET_NONE, -1, SAET_ENCODER(.always_sparse = true));
}

#else

/* Sets a flag for each selected value of a chunk of one of the piece's rows, and returns the
 * values. */
static const real *mark_chunk(const threshold_job *job, int64_t row, chunk at, real *buffer,
                              bool *restrict selected) {
    const score_piece *piece = &job->piece;
    static const real one = 1, zero = 0;
    real buffers[2][CHUNK];
    strip multiples = piece->rank_by ? strip_at(piece->rank_by, piece->rank_by_dtype, at.column)
                                     : (strip){(void *)&one, REAL, 0, 0};
    strip thresholds = job->threshold
                           ? (strip){(void *)job->threshold, job->threshold_dtype,
                                     at.column * job->threshold_stride, job->threshold_stride}
                           : (strip){(void *)&zero, REAL, 0, 0};
    const real *z = load_reals(
        buffer, strip_at(piece->data, piece->dtype, row * piece->stride + at.column), at.count);
    const real *multiple = load_reals(buffers[0], multiples, at.count),
               *threshold = load_reals(buffers[1], thresholds, at.count);
    if (job->nonzero)
        for (int64_t i = 0; i < at.count; i++) selected[i] = is_selected(true, z[i], 1, 0);
    else
        for (int64_t i = 0; i < at.count; i++)
            selected[i] = is_selected(false, z[i], multiple[i], threshold[i]);
    return z;
}

static void write_dense_row(const threshold_job *job, int64_t row) {
    for (int64_t i = 0; i < chunk_count(1, job->piece.columns); i++) {
        chunk at = chunk_at(i, job->piece.columns);
        int64_t start = (job->piece.first_row + row) * job->piece.columns + at.column;
        real buffer[CHUNK], values[CHUNK], absent = (real)job->absent;
        const real *z = mark_chunk(job, row, at, buffer, job->mask + start);
        const uint8_t *selected = (const uint8_t *)job->mask + start;
        for (int64_t j = 0; j < at.count; j++) {
            real value = z[j];
            values[j] = selected[j] ? value : absent;
        }
        store_reals(strip_of(&job->values, start), values, at.count);
    }
}

/* Counts a row's entries, and writes them from `position` on unless that is negative. */
static int64_t scan_row(const threshold_job *job, int64_t row, int64_t position) {
    int64_t count = 0;
    for (int64_t i = 0; i < chunk_count(1, job->piece.columns); i++) {
        chunk at = chunk_at(i, job->piece.columns);
        real buffer[CHUNK];
        bool selected[CHUNK];
        const real *z = mark_chunk(job, row, at, buffer, selected);
        if (position < 0) {
            int32_t in_chunk = 0;
            for (int64_t j = 0; j < at.count; j++) in_chunk += ((const uint8_t *)selected)[j];
            count += in_chunk;
            continue;
        }
        for (const bool *next = selected;
             (next = memchr(next, true, (size_t)(selected + at.count - next))); next++, count++) {
            store_real(job->values.data, job->values.dtype, position + count, z[next - selected]);
            store_integer(job->ids.data, job->ids.dtype, position + count,
                          at.column + (next - selected));
            job->row_of[position + count] = job->piece.first_row + row;
        }
    }
    return count;
}

CPU_FUNCTION(threshold, saet_call *call, const threshold_job *job) {
    int64_t rows = job->piece.rows, work = rows * job->piece.columns,
            *offsets = job->offsets + job->piece.first_row;
    PARALLEL_FOR(call->c, work)
    for (int64_t row = 0; row < rows; row++) {
        if (job->mask)
            write_dense_row(job, row);
        else
            offsets[row + 1] = scan_row(job, row, -1);
    }
    if (job->mask) return;
    for (int64_t row = 0; row < rows; row++) offsets[row + 1] += offsets[row];
    if (offsets[rows] > job->capacity) return;
    PARALLEL_FOR(call->c, work)
    for (int64_t row = 0; row < rows; row++) scan_row(job, row, offsets[row]);
}

#endif
