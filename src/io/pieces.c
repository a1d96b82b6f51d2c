#include "io/pieces.h"

#include "io/common.h"

#include <math.h>

/* Enough that a piece of a transpose with a million columns still uses whole cache lines. */
enum { PIECE_ELEMENTS = 1 << 24 };

/* The largest box of `whole` that starts at the row-major position `first`, is contiguous in that
   order and fits a piece. `first` is where the piece before it ended. */
static saet_array piece_at(const saet_array *whole, int64_t first) {
    saet_array piece = *whole;
    piece.count = 1;
    int64_t offset = 0;
    bool growing = true;
    for (int axis = whole->shape.rank - 1; axis >= 0; axis--) {
        int64_t size = whole->shape.dims[axis], index = first % size;
        int64_t taken = growing ? min_i64(size - index, PIECE_ELEMENTS / piece.count) : 1;
        growing = growing && taken == size;
        piece.shape.dims[axis] = taken;
        piece.count *= taken;
        offset += index * whole->strides[axis];
        first /= size;
    }
    piece.data = element_at(whole->data, whole->dtype, offset);
    return piece;
}

static void assign(saet_ctx *c, saet_array dst, saet_array src) {
    saet_tensor to = saet_wrap(c, dst.data, dst.shape, dst.strides, dst.dtype, dst.device);
    saet_tensor from = saet_wrap(c, src.data, src.shape, src.strides, src.dtype, src.device);
    saet_assign(c, to, from);
    saet_free(c, from);
    saet_free(c, to);
}

/* Bands of a matrix's columns, from column `first` on: [count, rows, width]. */
static saet_array bands(saet_array matrix, int64_t first, int64_t count, int64_t width) {
    int64_t down = matrix.strides[0], across = matrix.strides[1];
    return (saet_array){.data = element_at(matrix.data, matrix.dtype, first * across),
                        .dtype = matrix.dtype,
                        .device = matrix.device,
                        .shape = SAET_SHAPE(count, matrix.shape.dims[0], width),
                        .strides = {width * across, down, across}};
}

/* Transposing whole rows on the host would fetch each cache line once for every element in it.
   Going down one narrow band after another fetches it once. */
static void copy_piece(saet_ctx *c, saet_array dst, saet_array src) {
    enum { BAND = 64 };
    if (dst.shape.rank != 2 || dst.device != src.device || dst.strides[1] == src.strides[1]) {
        assign(c, dst, src);
        return;
    }
    int64_t count = dst.shape.dims[1] / BAND, rest = dst.shape.dims[1] % BAND;
    if (count > 0) assign(c, bands(dst, 0, count, BAND), bands(src, 0, count, BAND));
    if (rest > 0) assign(c, bands(dst, count * BAND, 1, rest), bands(src, count * BAND, 1, rest));
}

static bool any_half_has(const uint16_t *values, int64_t count, uint16_t bits) {
    int found = 0;
    for (int64_t i = 0; i < count; i++) found |= (values[i] & bits) == bits;
    return found;
}

static bool all_finite(const saet_array *a) {
    enum { BF16_EXPONENT = 0x7F80, F16_EXPONENT = 0x7C00 };
    if (a->dtype == SAET_BF16) return !any_half_has(a->data, a->count, BF16_EXPONENT);
    if (a->dtype == SAET_F16) return !any_half_has(a->data, a->count, F16_EXPONENT);
    int finite = 1;
    if (a->dtype == SAET_F32)
        for (int64_t i = 0; i < a->count; i++) finite &= isfinite(((float *)a->data)[i]) != 0;
    if (a->dtype == SAET_F64)
        for (int64_t i = 0; i < a->count; i++) finite &= isfinite(((double *)a->data)[i]) != 0;
    return finite;
}

static void write_piece(saet_ctx *c, const saet_array *piece, store *file,
                        const char *finite_name) {
    saet_tensor host = saet_empty(c, piece->shape, piece->dtype, SAET_CPU);
    saet_array values = saet_write(c, host);
    copy_piece(c, values, *piece);
    if (saet_ok(c) && finite_name && !all_finite(&values))
        saet_fail(c, SAET_ERROR_NOT_FINITE, "%s holds a NaN or an infinity, so %s was not saved",
                  finite_name, file->name);
    if (saet_ok(c))
        saet_store_write(c, file, file->size, values.data,
                         (size_t)values.count * saet_dtype_size(values.dtype));
    saet_free(c, host);
}

void saet_pieces_write(saet_ctx *c, saet_tensor t, store *file, const char *finite_name) {
    saet_array whole = saet_read(c, t);
    for (int64_t first = 0; first < whole.count && saet_ok(c);) {
        saet_array piece = piece_at(&whole, first);
        write_piece(c, &piece, file, finite_name);
        first += piece.count;
    }
}

void saet_pieces_read(saet_ctx *c, saet_tensor t, const store *file, const extent *from) {
    saet_array whole = saet_write(c, t);
    for (int64_t first = 0; first < whole.count && saet_ok(c);) {
        saet_array piece = piece_at(&whole, first);
        saet_tensor host = saet_empty(c, piece.shape, from->type->dtype, SAET_CPU);
        saet_array values = saet_write(c, host);
        if (saet_ok(c))
            saet_extent_read(c, file, from, first, piece.count, values.dtype, values.data);
        copy_piece(c, piece, values);
        saet_free(c, host);
        first += piece.count;
    }
}
