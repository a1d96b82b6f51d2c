/* Looking inside: tensors, the tape, NaNs and time. */
#ifndef SAETAPE_DEBUG_H
#define SAETAPE_DEBUG_H

#include "saetape/tensor.h"

#include <stdio.h>

SAET_BEGIN_DECLS

/* Names a tensor in messages, prints and graphs. Up to 31 bytes are kept. Returns `t`. */
SAET_API saet_tensor saet_name(saet_ctx *c, saet_tensor t, const char *name);
/* Writes a tensor's type and values, leaving out the middle of long axes. */
SAET_API void saet_print(saet_ctx *c, saet_tensor t, FILE *file);
/* Writes the tape as a Graphviz graph. */
SAET_API void saet_tape_write_dot(saet_ctx *c, FILE *file);
/* While on, the first forward or backward that gives a NaN is an error that names the op. */
SAET_API void saet_trap_nans(saet_ctx *c, bool on);

/* Turning it on clears the times; while on, each op's forward and backward are timed. */
SAET_API void saet_profile(saet_ctx *c, bool on);

typedef struct {
    const char *name; /* NULL past the last entry */
    int64_t forward_calls, backward_calls;
    double forward_ms, backward_ms; /* in all; on a GPU, its own time */
} saet_profile_entry;
/* The op at `index` in order of time, longest first. Waits for the devices. */
SAET_API saet_profile_entry saet_profile_get(saet_ctx *c, int index);
/* Writes the times as a table. */
SAET_API void saet_profile_print(saet_ctx *c, FILE *file);

SAET_END_DECLS
#endif
