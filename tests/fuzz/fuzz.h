/* What the libFuzzer targets share. scripts/fuzz builds and runs them. */
#ifndef SAETAPE_TESTS_FUZZ_H
#define SAETAPE_TESTS_FUZZ_H

#include "saetape/context.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* A file in memory, to which seeds.c links the files that a target replaces. */
#define INPUT_PATH "/dev/fd/100"
enum { INPUT_FD = 100 };

static inline void offer_input(const uint8_t *data, size_t size) {
    int fd = memfd_create("input", 0);
    if (pwrite(fd, data, size, 0) != (ssize_t)size || dup2(fd, INPUT_FD) < 0) abort();
    close(fd);
}

/* Whatever the bytes, the only complaint may be about them, and it must be one line. */
static inline void expect_only_bad_input(saet_ctx *c) {
    saet_status status = saet_error_status(c);
    bool cut_pipe = status == SAET_ERROR_IO && strstr(saet_error(c), "was cut");
    if ((status != SAET_OK && status != SAET_ERROR_INPUT && !cut_pipe) ||
        strchr(saet_error(c), '\n')) {
        (void)fprintf(stderr, "status %d: %s\n", (int)status, saet_error(c));
        abort();
    }
    saet_clear_error(c);
}

#endif
