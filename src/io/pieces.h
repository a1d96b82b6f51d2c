/* Moving a tensor of any size, strides and device between a file and itself, a piece at a time. */
#ifndef SAETAPE_IO_PIECES_H
#define SAETAPE_IO_PIECES_H

#include "io/extent.h"

/* Appends a tensor's elements to `file` in row-major order. If `finite_name` is not NULL, a NaN or
   an infinity is an error that calls the tensor by that name. */
void saet_pieces_write(saet_ctx *c, saet_tensor t, store *file, const char *finite_name);
/* Fills a tensor from an extent of the same shape. */
void saet_pieces_read(saet_ctx *c, saet_tensor t, const store *file, const extent *from);

#endif
