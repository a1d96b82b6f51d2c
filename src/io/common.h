/* Small things that the files of this folder share. */
#ifndef SAETAPE_IO_COMMON_H
#define SAETAPE_IO_COMMON_H

#include "tensor/array.h"

/* Records that the input is at fault, and is false: `return REFUSE(c, "...", ...);` */
#define REFUSE(c, ...) (saet_fail(c, SAET_ERROR_INPUT, __VA_ARGS__), false)

static inline uint64_t little_endian(const unsigned char *bytes, int count) {
    uint64_t value = 0;
    while (count-- > 0) value = value << 8 | bytes[count];
    return value;
}

/* A zeroed array that free() releases, even for a count of 0. NULL on error. */
void *saet_io_zeroed(saet_ctx *c, int64_t count, size_t item_bytes);
/* A new string that free() releases. NULL on error. */
char *saet_io_format(saet_ctx *c, const char *format, ...) SAET_PRINTF(2, 3);
bool saet_io_ends_with(const char *text, const char *ending);
/* The length of a path's folder with its last slash: 0 if it has none. */
int saet_io_folder_length(const char *path);

#endif
