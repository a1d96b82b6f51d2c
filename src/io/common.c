#include "io/common.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

void *saet_io_zeroed(saet_ctx *c, int64_t count, size_t item_bytes) {
    void *array = saet_realloc(c, NULL, (size_t)max_i64(count, 1), item_bytes);
    if (array) memset(array, 0, (size_t)count * item_bytes);
    return array;
}

char *saet_io_format(saet_ctx *c, const char *format, ...) {
    va_list values;
    va_start(values, format);
    size_t bytes = (size_t)vsnprintf(NULL, 0, format, values) + 1;
    va_end(values);
    char *text = saet_realloc(c, NULL, bytes, 1);
    if (!text) return NULL;
    va_start(values, format);
    (void)vsnprintf(text, bytes, format, values);
    va_end(values);
    return text;
}

char *saet_io_try_printing(printer *print, const void *object) {
    char *text = NULL;
    size_t length;
    FILE *out = open_memstream(&text, &length);
    if (!out) return NULL;
    print(out, object);
    bool is_whole = !ferror(out);
    if (fclose(out) == 0 && is_whole) return text;
    free(text);
    return NULL;
}

char *saet_io_printed(saet_ctx *c, printer *print, const void *object, const char *purpose) {
    if (!saet_ok(c)) return NULL;
    char *text = saet_io_try_printing(print, object);
    if (!text) saet_fail(c, SAET_ERROR_MEMORY, "out of memory for %s", purpose);
    return text;
}

bool saet_io_ends_with(const char *text, const char *ending) {
    size_t length = strlen(text), ending_length = strlen(ending);
    return length >= ending_length && strcasecmp(text + length - ending_length, ending) == 0;
}

int saet_io_folder_length(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? (int)(slash - path) + 1 : 0;
}
