/* Files that appear whole or not at all: write beside the target, sync, rename, sync the folder. */
#include "io/writer.h"

#include "io/common.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

static void free_writer(saet_ctx *c, void *object) {
    (void)c;
    saet_writer *writer = object;
    saet_lock_release(&writer->partial);
    free(writer->partial_path);
    free(writer->path);
}

static const saet_object_type writer_type = {"writer", free_writer};

void saet_writer_discard(saet_ctx *c, saet_writer *writer) {
    saet_object_free(c, &writer_type, writer);
}

/* The partial file's name is fixed, so what a killed process left is replaced rather than piled up.
   The lock keeps two live writers apart. */
static bool open_partial(saet_ctx *c, saet_writer *writer) {
    struct stat status;
    if (stat(writer->path, &status) == 0 && !S_ISREG(status.st_mode))
        return REFUSE(c, "%s is a folder, a pipe or a device: name a file to write", writer->path);
    writer->file.name = writer->path;
    if (!saet_lock_take(c, &writer->partial, writer->partial_path, LOCK_OWN_CONTENT)) {
        if (errno != EWOULDBLOCK) return saet_store_write_failed(c, &writer->file);
        saet_fail(c, SAET_ERROR_IO, "cannot write %s: something else is writing it", writer->path);
        return false;
    }
    writer->file.fd = writer->partial.fd;
    writer->file.is_open = true;
    return true;
}

saet_writer *saet_writer_open(saet_ctx *c, const char *path) {
    if (!path || !*path) {
        saet_fail(c, SAET_ERROR_ARGUMENT, "the path to write is null or empty");
        return NULL;
    }
    saet_writer *writer = saet_object_new(c, &writer_type, sizeof *writer);
    if (!writer) return NULL;
    int folder = saet_io_folder_length(path);
    writer->path = saet_io_format(c, "%s", path);
    writer->partial_path = saet_io_format(c, "%.*s.%s.partial", folder, path, path + folder);
    if (writer->path && writer->partial_path && open_partial(c, writer)) return writer;
    saet_writer_discard(c, writer);
    return NULL;
}

void saet_writer_write(saet_ctx *c, saet_writer *writer, const void *bytes, size_t count) {
    if (!saet_object_check(c, &writer_type, writer)) return;
    if (!bytes && count > 0)
        saet_fail(c, SAET_ERROR_ARGUMENT, "the bytes to write to %s are null", writer->path);
    else
        saet_store_write(c, &writer->file, writer->file.size, bytes, count);
}

/* Makes the rename last. Some file systems cannot sync a folder, and say EINVAL. */
static void sync_folder(saet_ctx *c, saet_writer *writer) {
    char folder[PATH_MAX];
    (void)snprintf(folder, sizeof folder, "%.*s.", saet_io_folder_length(writer->path),
                   writer->path);
    int fd = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0) return;
    if (fsync(fd) != 0 && errno != EINVAL) saet_store_write_failed(c, &writer->file);
    close(fd);
}

static bool put_in_place(saet_ctx *c, saet_writer *writer) {
    if (fsync(writer->file.fd) != 0) return saet_store_write_failed(c, &writer->file);
    if (saet_lock_is_lost(&writer->partial)) {
        saet_fail(c, SAET_ERROR_IO, "cannot write %s: something else has replaced or removed %s",
                  writer->path, writer->partial_path);
        return false;
    }
    return rename(writer->partial_path, writer->path) == 0 ||
           saet_store_write_failed(c, &writer->file);
}

void saet_writer_commit(saet_ctx *c, saet_writer *writer) {
    if (writer && saet_object_check(c, &writer_type, writer) && put_in_place(c, writer))
        sync_folder(c, writer);
    saet_writer_discard(c, writer);
}
