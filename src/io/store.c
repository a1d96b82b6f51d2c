/* Files are read with pread and never mapped: a mapped file that shrinks kills the process. */
#include "io/store.h"

#include "io/cannot_open.h"
#include "io/common.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

bool saet_store_open(saet_ctx *c, store *s, const char *path) {
    /* Without O_NONBLOCK, opening a named pipe would wait for its writer. */
    *s = (store){.name = path, .fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK)};
    s->is_open = s->fd >= 0;
    struct stat status;
    if (!s->is_open || fstat(s->fd, &status) != 0) return saet_cannot_open(c, path);
    if (!S_ISREG(status.st_mode))
        return REFUSE(c, "%s is %s, where a file is needed", path,
                      S_ISDIR(status.st_mode) ? "a folder" : "a pipe or a device");
    s->size = status.st_size;
    return true;
}

bool saet_store_open_scratch(saet_ctx *c, store *s, const char *beside) {
    const char *folder = getenv("TMPDIR");
    if (!folder || !*folder) folder = "/tmp";
    char *path =
        beside ? saet_io_format(c, "%.*s.saetape-XXXXXX", saet_io_folder_length(beside), beside)
               : saet_io_format(c, "%s/saetape-XXXXXX", folder);
    if (!path) return false;
    *s = (store){.name = beside ? beside : "a scratch file in $TMPDIR (by default /tmp)",
                 .fd = mkostemp(path, O_CLOEXEC)};
    s->is_open = s->fd >= 0;
    if (!s->is_open || unlink(path) != 0) saet_store_write_failed(c, s);
    free(path);
    return saet_ok(c);
}

void saet_store_close(store *s) {
    if (s->is_open) close(s->fd);
    s->is_open = false;
}

enum { ENDED_EARLY = -1 };

/* Returns 0, or else ENDED_EARLY or `errno`. */
static int read_at(const store *s, int64_t offset, void *bytes, size_t count) {
    int64_t end = offset + (int64_t)count;
    if (s->memory) {
        if (end > s->size) return ENDED_EARLY;
        memcpy(bytes, s->memory + offset, count);
        return 0;
    }
    for (int64_t at = offset; at < end;) {
        ssize_t got = pread(s->fd, (char *)bytes + (at - offset), (size_t)(end - at), at);
        if (got == 0) return ENDED_EARLY;
        if (got < 0 && errno != EINTR) return errno;
        at += max_i64(got, 0);
    }
    return 0;
}

static bool was_read(saet_ctx *c, const store *s, int64_t end, int error) {
    if (error == ENDED_EARLY)
        saet_fail(c, SAET_ERROR_IO,
                  "%s ends before byte %" PRId64 ": it has shrunk since it was opened", s->name,
                  end);
    else if (error != 0)
        saet_fail(c, SAET_ERROR_IO, "cannot read %s: %s", s->name, strerror(error));
    return error == 0;
}

bool saet_store_read(saet_ctx *c, const store *s, int64_t offset, void *bytes, size_t count) {
    return was_read(c, s, offset + (int64_t)count, read_at(s, offset, bytes, count));
}

bool saet_store_write_failed(saet_ctx *c, const store *s) {
    bool full = errno == ENOSPC || errno == EDQUOT;
    saet_fail(c, SAET_ERROR_IO, "cannot write %s: %s", s->name,
              full ? "the disk is full, or over its quota; free some space" : strerror(errno));
    return false;
}

int saet_write_at(int fd, int64_t offset, const void *bytes, size_t count) {
    int64_t end = offset + (int64_t)count;
    for (int64_t at = offset; at < end;) {
        ssize_t put = pwrite(fd, (const char *)bytes + (at - offset), (size_t)(end - at), at);
        if (put < 0 && errno != EINTR) return errno;
        at += max_i64(put, 0);
    }
    return 0;
}

bool saet_store_write(saet_ctx *c, store *s, int64_t offset, const void *bytes, size_t count) {
    if (saet_write_at(s->fd, offset, bytes, count) != 0) return saet_store_write_failed(c, s);
    s->size = max_i64(s->size, offset + (int64_t)count);
    return true;
}

typedef struct {
    int64_t start, end;
    uLong crc;
    int error;
} checked_part;

static void check_part(const store *s, checked_part *part) {
    unsigned char block[1 << 16];
    for (int64_t at = part->start; at < part->end; at += (int64_t)sizeof block) {
        size_t bytes = (size_t)min_i64(part->end - at, sizeof block);
        if ((part->error = read_at(s, at, block, bytes)) != 0) return;
        part->crc = crc32_z(part->crc, block, bytes);
    }
}

/* One thread would take longer to check a checkpoint than to write it. */
uint32_t saet_store_crc(saet_ctx *c, const store *s, int64_t offset, int64_t count, uint32_t crc) {
    enum { MOST_PARTS = 16, FEWEST_BYTES = 1 << 22 };
    checked_part parts[MOST_PARTS];
    int n =
        (int)min_i64(1 + count / FEWEST_BYTES, min_i64(MOST_PARTS, max_i64(saet_threads(c), 1)));
    for (int i = 0; i < n; i++)
        parts[i] = (checked_part){.start = offset + count / n * i,
                                  .end = offset + (i + 1 < n ? count / n * (i + 1) : count)};
#pragma omp parallel for num_threads(n)
    for (int i = 0; i < n; i++) check_part(s, &parts[i]);
    for (int i = 0; i < n && was_read(c, s, parts[i].end, parts[i].error); i++)
        crc = (uint32_t)crc32_combine(crc, parts[i].crc, parts[i].end - parts[i].start);
    return crc;
}
