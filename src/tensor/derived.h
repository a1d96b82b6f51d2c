/* Results that are computed from a tensor and cached with its storage, until that is written.
   There are three: the bf16 copy that products read, the 8-bit copy that an encoder selects by,
   and the sorted order of a tensor of ids. */
#ifndef SAETAPE_TENSOR_DERIVED_H
#define SAETAPE_TENSOR_DERIVED_H

#include "tensor/bytes.h"
#include "tensor/tensor.h"

SAET_BEGIN_DECLS

/* True if `kept` was made from t's storage as it is now. */
bool saet_derived_is_current(const saet_ctx *c, const tensor *t, const derived *kept);
/* Gives `kept` fresh memory for a result derived from `count` elements of `t`. */
bool saet_derived_renew(saet_ctx *c, const tensor *t, derived *kept, int64_t count, size_t bytes);

/* `t` in bf16. */
tensor *saet_bf16_copy(saet_ctx *c, tensor *t);
/* The 8-bit copy of a row-major matrix, if it has one that is current. */
byte_rows saet_byte_copy(const saet_ctx *c, const tensor *t);
/* Fresh memory for that copy, which the caller must fill. */
byte_rows saet_new_byte_copy(saet_ctx *c, const tensor *t);

typedef struct {
    uint16_t *bf16; /* NULL if there is none */
    byte_rows bytes;
} weight_copies;

/* Notes that the optimiser is about to write all of `t`. Returns the copies that it must then write
   in the same pass. The 8-bit one needs `whole_rows`. No gradient term may still read `t`. */
weight_copies saet_write_keeping_copies(saet_ctx *c, tensor *t, bool whole_rows);

SAET_END_DECLS
#endif
