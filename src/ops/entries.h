/* Sparse codes, as ops and kernels see them. An entry is one stored value, with its row and its
   column (its id, or latent). In the fixed form every row has equally many entries. In the varying
   form there are `offsets`, as in a CSR matrix, and also each entry's row. */
#ifndef SAETAPE_OPS_ENTRIES_H
#define SAETAPE_OPS_ENTRIES_H

#include "ops/common.h"
#include "saetape/codes.h"

SAET_BEGIN_DECLS

/* The parts of a batch of codes. An op that reads codes takes them as its first four inputs. */
enum { CODES_VALUES, CODES_IDS, CODES_OFFSETS, CODES_ROWS, CODES_PARTS };

typedef struct {
    /* The dense form has only values, and the fixed form only values and ids. */
    saet_tensor parts[CODES_PARTS];
    int64_t rows, latents;
} codes_parts;

typedef struct {
    const void *ids;
    saet_dtype id_dtype;
    bool ids_are_shared;    /* every row has the same ids */
    const int64_t *offsets; /* NULL if every row has `per_row` entries */
    const int64_t *row_of;  /* each entry's row, where there are offsets */
    int64_t rows, columns, count, per_row;
    fault_site site;
} entries;

/* A row's first entry. It is clamped, since offsets can come from a user, and a GPU runs on after
   finding a bad one. */
SHARED_INLINE int64_t row_start(const entries *e, int64_t row) {
    return e->offsets ? max_i64(0, min_i64(e->offsets[row], e->count)) : row * e->per_row;
}

SHARED_INLINE int64_t entry_row(const entries *e, int64_t i) {
    return e->offsets ? e->row_of[i] : i / e->per_row;
}

/* Entry i's column, or -1 after reporting it. */
SHARED_INLINE int64_t entry_column(const entries *e, int64_t i) {
    return checked_id(e->ids, e->id_dtype, e->ids_are_shared ? i % e->per_row : i, e->columns,
                      e->site);
}

/* Entry i's position in the row-major matrix, or -1 after reporting its column. */
SHARED_INLINE int64_t flat_entry(const entries *e, int64_t i) {
    int64_t column = entry_column(e, i);
    return column < 0 ? -1 : entry_row(e, i) * e->columns + column;
}

/* The entries of a matrix [rows, columns], whose parts are the inputs from `first` on. */
entries saet_entries_from(const saet_call *call, int first, int64_t rows, int64_t columns);
static inline entries saet_entries_of(const saet_call *call, int64_t rows, int64_t columns) {
    return saet_entries_from(call, 0, rows, columns);
}

/* From a handle to the parts, which are all zeros after an error, and back. */
codes_parts saet_open_codes(saet_ctx *c, saet_codes codes);
saet_codes saet_close_codes(saet_ctx *c, const codes_parts *codes);
/* Codes with these values, at the entries that the call's inputs CODES_IDS to CODES_ROWS give. */
codes_parts saet_at_input_entries(const saet_call *call, saet_tensor values, int64_t rows,
                                  int64_t latents);
/* The .saves of an op whose backward reads only those three. */
void saet_saves_entries(saet_call *call);
/* Sets the offsets and rows of `fewer`, which has only some entries of `codes`: those at the
   positions `kept` (i64, rising). */
void saet_rows_of_kept_entries(saet_ctx *c, const codes_parts *codes, saet_tensor kept,
                               codes_parts *fewer);
/* The dense matrix that sparse codes stand for. */
saet_tensor saet_scatter_entries(saet_ctx *c, const codes_parts *codes);

SAET_END_DECLS
#endif
