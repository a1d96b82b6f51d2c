/* Small helpers that all the applications share: arithmetic, allocation and strings. */
#ifndef SAETAPE_IO_COMMON_H
#define SAETAPE_IO_COMMON_H

#include "saetape/tensor.h"

#include <stdio.h>

/* Records that the input is at fault, and is false: `return REFUSE(c, "...", ...);` */
#define REFUSE(c, ...) (saet_fail(c, SAET_ERROR_INPUT, __VA_ARGS__), false)

static inline int64_t min_i64(int64_t a, int64_t b) {
    return a < b ? a : b;
}

static inline int64_t max_i64(int64_t a, int64_t b) {
    return a > b ? a : b;
}

static inline int64_t divide_up(int64_t a, int64_t b) {
    return (a + b - 1) / b;
}

static inline void *element_at(const void *data, saet_dtype dtype, int64_t index) {
    return (char *)data + index * (int64_t)saet_dtype_size(dtype);
}

/* A zeroed array that free() releases, even for a count of 0. NULL on error. */
void *saet_io_zeroed(saet_ctx *c, int64_t count, size_t item_bytes);
/* A new string that free() releases. NULL on error. */
char *saet_io_format(saet_ctx *c, const char *format, ...) SAET_PRINTF(2, 3);
/* What `print` writes, as such a string, or NULL if memory runs out. Any thread may call it. */
typedef void printer(FILE *out, const void *object);
char *saet_io_try_printing(printer *print, const void *object);
/* The same, where running out is an error that names the `purpose`. */
char *saet_io_printed(saet_ctx *c, printer *print, const void *object, const char *purpose);
/* Ignores case. */
bool saet_io_ends_with(const char *text, const char *ending);
/* The length of a path's folder with its last slash: 0 if it has none. */
int saet_io_folder_length(const char *path);

#endif
