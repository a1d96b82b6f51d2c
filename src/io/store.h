/* A store: bytes that can be read at any offset, in a file or in memory. */
#ifndef SAETAPE_IO_STORE_H
#define SAETAPE_IO_STORE_H

#include "saetape/context.h"

typedef struct {
    const char *name; /* for messages; borrowed */
    bool is_open;     /* `fd` is valid */
    int fd;
    const unsigned char *memory; /* if not NULL, read in place of a file; borrowed */
    int64_t size;
} store;

/* Opens a regular file to read. */
bool saet_store_open(saet_ctx *c, store *s, const char *path);
/* Opens an empty file that has no name and vanishes when closed: in the folder of the path
   `beside`, or for NULL in the system's folder for temporary files. */
bool saet_store_open_scratch(saet_ctx *c, store *s, const char *beside);
/* A zeroed store is allowed. */
void saet_store_close(store *s);

/* Reads exactly `count` bytes. Several threads may read one store, each with its own context. */
bool saet_store_read(saet_ctx *c, const store *s, int64_t offset, void *bytes, size_t count);
bool saet_store_write(saet_ctx *c, store *s, int64_t offset, const void *bytes, size_t count);
/* The same for a thread with no context. Returns 0, or else `errno`. */
int saet_write_at(int fd, int64_t offset, const void *bytes, size_t count);
/* Records `errno` as the cause of a failed write. Returns false. */
bool saet_store_write_failed(saet_ctx *c, const store *s);
/* The CRC-32 of `count` bytes from `offset`, going on from `crc`. */
uint32_t saet_store_crc(saet_ctx *c, const store *s, int64_t offset, int64_t count, uint32_t crc);

#endif
