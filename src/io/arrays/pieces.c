#include "io/arrays/pieces.h"

#include "io/common.h"
#include "saetape/dist.h"
#include "saetape/feed.h"

#include <math.h>

/* Enough that a piece of a transpose with a million columns still uses whole cache lines. */
enum { PIECE_ELEMENTS = 1 << 24 };

/* A rectangular part of an array. */
typedef struct {
    int64_t corner[SAET_MAX_RANK];
    saet_shape shape;
    int64_t count;
} box;

/* The largest box of `whole` that starts at the row-major position `first`, is contiguous in that
   order and fits a piece. `first` is where the piece before it ended. */
static box piece_at(saet_shape whole, int64_t first) {
    box piece = {.shape = whole, .count = 1};
    bool growing = true;
    for (int axis = whole.rank - 1; axis >= 0; axis--) {
        int64_t size = whole.dims[axis], index = first % size;
        int64_t taken = growing ? min_i64(size - index, PIECE_ELEMENTS / piece.count) : 1;
        growing = growing && taken == size;
        piece.corner[axis] = index;
        piece.shape.dims[axis] = taken;
        piece.count *= taken;
        first /= size;
    }
    return piece;
}

static saet_array view_of(saet_array a, box part) {
    a.shape = part.shape;
    a.count = part.count;
    for (int axis = 0; axis < a.shape.rank; axis++)
        a.data = element_at(a.data, a.dtype, part.corner[axis] * a.strides[axis]);
    return a;
}

static int64_t count_from_axis(saet_shape shape, int axis) {
    int64_t count = 1;
    while (axis < shape.rank) count *= shape.dims[axis++];
    return count;
}

bool saet_pieces_check_split(saet_ctx *c, int axis, saet_shape shape) {
    if (axis < SAET_NOT_SPLIT || axis >= shape.rank)
        saet_fail(c, SAET_ERROR_ARGUMENT, "a tensor of shape %s cannot be split along axis %d",
                  saet_shape_text(shape).text, axis);
    return saet_ok(c);
}

/* Host memory for a piece on its way to or from a device. Pinning it pays only for a large one. */
static saet_tensor room_for(saet_ctx *c, box piece, saet_dtype dtype, saet_device device) {
    return saet_pinned(c, piece.shape, dtype,
                       piece.count >= PIECE_ELEMENTS / 4 ? device : SAET_CPU);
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

static bool all_finite(const saet_ctx *c, const saet_array *a) {
    enum { BF16_EXPONENT = 0x7F80, F16_EXPONENT = 0x7C00 };
    if (a->dtype == SAET_BF16) return !any_half_has(a->data, a->count, BF16_EXPONENT);
    if (a->dtype == SAET_F16) return !any_half_has(a->data, a->count, F16_EXPONENT);
    int finite = 1;
    if (a->dtype == SAET_F32) {
#pragma omp parallel for reduction(& : finite) num_threads(saet_threads(c))
        for (int64_t i = 0; i < a->count; i++) finite &= isfinite(((float *)a->data)[i]) != 0;
    }
    if (a->dtype == SAET_F64)
        for (int64_t i = 0; i < a->count; i++) finite &= isfinite(((double *)a->data)[i]) != 0;
    return finite;
}

static void append(saet_ctx *c, const saet_array *values, store *file, const char *finite_name) {
    if (saet_ok(c) && finite_name && !all_finite(c, values))
        saet_fail(c, SAET_ERROR_NOT_FINITE, "%s holds a NaN or an infinity, so %s was not saved",
                  finite_name, file->name);
    if (saet_ok(c))
        saet_store_write(c, file, file->size, values->data,
                         (size_t)values->count * saet_dtype_size(values->dtype));
}

void saet_pieces_write(saet_ctx *c, saet_tensor t, store *file, const char *finite_name) {
    saet_array whole = saet_read(c, t);
    for (int64_t first = 0; first < whole.count && saet_ok(c);) {
        box piece = piece_at(whole.shape, first);
        saet_tensor host = room_for(c, piece, whole.dtype, whole.device);
        saet_array values = saet_write(c, host);
        copy_piece(c, values, view_of(whole, piece));
        append(c, &values, file, finite_name);
        saet_free(c, host);
        first += piece.count;
    }
}

static bool spool_values(saet_ctx *c, const saet_array *values, spool *out) {
    size_t bytes = (size_t)values->count * saet_dtype_size(values->dtype);
    return saet_ok(c) && saet_spool_write(c, out, values->data, bytes);
}

bool saet_pieces_spool(saet_ctx *c, saet_tensor t, spool *out) {
    saet_array whole = saet_read(c, t);
    if (whole.device == SAET_CPU && saet_is_row_major(&whole)) return spool_values(c, &whole, out);
    for (int64_t first = 0; first < whole.count && saet_ok(c);) {
        box piece = piece_at(whole.shape, first);
        saet_tensor host = room_for(c, piece, whole.dtype, whole.device);
        saet_array values = saet_write(c, host);
        copy_piece(c, values, view_of(whole, piece));
        spool_values(c, &values, out);
        saet_free(c, host);
        first += piece.count;
    }
    return saet_ok(c);
}

/* Copies whatever this rank has of a piece into the piece's `values`. */
static void contribute(saet_ctx *c, saet_array values, box piece, saet_array part,
                       placement place) {
    int axis = place.axis;
    int64_t start = max_i64(piece.corner[axis], place.first);
    int64_t stop =
        min_i64(piece.corner[axis] + piece.shape.dims[axis], place.first + part.shape.dims[axis]);
    if (start >= stop) return;
    box in_part = piece;
    in_part.corner[axis] = start - place.first;
    in_part.shape.dims[axis] = stop - start;
    in_part.count = count_from_axis(in_part.shape, 0);
    box in_piece = {.shape = in_part.shape, .count = in_part.count};
    in_piece.corner[axis] = start - piece.corner[axis];
    copy_piece(c, view_of(values, in_piece), view_of(part, in_part));
}

void saet_pieces_write_joined(saet_ctx *c, saet_tensor t, placement place, store *file,
                              const char *finite_name) {
    saet_array part = saet_read(c, t);
    for (int64_t first = 0; first < count_from_axis(place.whole, 0) && saet_ok(c);) {
        box piece = piece_at(place.whole, first);
        saet_tensor host = saet_zeros(c, piece.shape, part.dtype, SAET_CPU);
        saet_array values = saet_write(c, host);
        if (saet_ok(c)) contribute(c, values, piece, part, place);
        saet_merge_tensor(c, host);
        if (saet_alone_begin(c)) append(c, &values, file, finite_name);
        saet_alone_end(c);
        saet_free(c, host);
        first += piece.count;
    }
}

/* In the file, a part is one run of elements for each index of the axes before the split one. */
static void read_runs(saet_ctx *c, saet_array values, int64_t first, saet_shape part,
                      placement place, const store *file, const extent *from) {
    int axis = place.axis == SAET_NOT_SPLIT ? 0 : place.axis;
    int64_t run = count_from_axis(part, axis), spacing = count_from_axis(place.whole, axis);
    int64_t skipped = place.first * count_from_axis(part, axis + 1);
    if (run == spacing) run = spacing = count_from_axis(part, 0);
    for (int64_t done = 0; done < values.count && saet_ok(c);) {
        int64_t at = first + done, count = min_i64(values.count - done, run - at % run);
        saet_extent_read(c, file, from, at / run * spacing + skipped + at % run, count,
                         values.dtype, element_at(values.data, values.dtype, done));
        done += count;
    }
}

void saet_pieces_read(saet_ctx *c, saet_tensor t, placement place, const store *file,
                      const extent *from) {
    saet_array part = saet_write(c, t);
    for (int64_t first = 0; first < part.count && saet_ok(c);) {
        box piece = piece_at(part.shape, first);
        saet_tensor host = room_for(c, piece, from->type->dtype, part.device);
        saet_array values = saet_write(c, host);
        read_runs(c, values, first, part.shape, place, file, from);
        copy_piece(c, view_of(part, piece), values);
        saet_free(c, host);
        first += piece.count;
    }
}
