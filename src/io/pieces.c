#include "io/pieces.h"

#include "io/common.h"

#include <math.h>

/* Enough that a piece of a transposed matrix with a million columns still uses whole cache lines.
 */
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

static saet_tensor wrap(saet_ctx *c, const saet_array *a) {
    return saet_wrap(c, a->data, a->shape, a->strides, a->dtype, a->device);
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
    saet_tensor view = wrap(c, piece), host = saet_empty(c, piece->shape, piece->dtype, SAET_CPU);
    saet_assign(c, host, view);
    saet_array values = saet_read(c, host);
    if (saet_ok(c) && finite_name && !all_finite(&values))
        saet_fail(c, SAET_ERROR_NOT_FINITE, "%s holds a NaN or an infinity, so %s was not saved",
                  finite_name, file->name);
    if (saet_ok(c))
        saet_store_write(c, file, file->size, values.data,
                         (size_t)values.count * saet_dtype_size(values.dtype));
    saet_free(c, host);
    saet_free(c, view);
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
        saet_tensor view = wrap(c, &piece);
        saet_tensor host = saet_empty(c, piece.shape, from->type->dtype, SAET_CPU);
        saet_array values = saet_write(c, host);
        if (saet_ok(c))
            saet_extent_read(c, file, from, first, piece.count, values.dtype, values.data);
        saet_assign(c, view, host);
        saet_free(c, host);
        saet_free(c, view);
        first += piece.count;
    }
}
