#include "sae/checkpoint/folder.h"

#include "sae/model.h"

#include <ctype.h>
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

static bool is_named(int fd, const char *path) {
    struct stat opened, named;
    return fstat(fd, &opened) == 0 && stat(path, &named) == 0 && opened.st_ino == named.st_ino;
}

/* The system drops the lock when its process dies, so a killed run never blocks the next. A file
   system that has no locks gives another error than EWOULDBLOCK, and the run goes without. */
static void lock(saet_ctx *c, checkpoint_folder *folder) {
    int fd = open(folder->lock_path, O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0666);
    if (fd < 0) {
        saet_fail(c, SAET_ERROR_IO, "cannot write %s: %s", folder->lock_path, strerror(errno));
    } else if ((flock(fd, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) ||
               !is_named(fd, folder->lock_path)) {
        saet_fail(c, SAET_ERROR_INPUT, "another run is writing to %s; choose another folder",
                  folder->path);
        close(fd);
    } else {
        folder->lock = fd;
        folder->locked = true;
    }
}

void saet_folder_open(saet_ctx *c, checkpoint_folder *folder, const char *path) {
    folder->lock_path = saet_sae_path(c, path, ".lock");
    folder->path = saet_sae_copy_text(c, path);
    if (saet_alone_begin(c) && saet_ok(c)) {
        folder->levels_made = saet_sae_make_folder(c, path);
        if (saet_ok(c)) lock(c, folder);
    }
    saet_alone_end(c);
}

void saet_folder_close(checkpoint_folder *folder) {
    if (folder->locked) {
        unlink(folder->lock_path);
        close(folder->lock);
    }
    for (int i = 0; i < folder->levels_made && rmdir(folder->path) == 0; i++) {
        char *end = folder->path + strlen(folder->path);
        while (end > folder->path && end[-1] == '/') end--;
        while (end > folder->path && end[-1] != '/') end--;
        *end = '\0';
    }
    free(folder->lock_path);
    free(folder->path);
}

typedef struct {
    char text[64];
} file_name;

static file_name name_of(const char *prefix, int64_t step, const char *suffix) {
    file_name name;
    (void)snprintf(name.text, sizeof name.text, "%sstep-%09" PRId64 ".safetensors%s", prefix, step,
                   suffix);
    return name;
}

/* The step for which name_of gives this name, or -1. */
static int64_t step_of(const char *prefix, const char *name, const char *suffix) {
    const char *digits = strchr(name, '-');
    if (!digits || !isdigit((unsigned char)digits[1])) return -1;
    int64_t step = strtoll(digits + 1, NULL, 10);
    return step < INT64_MAX && strcmp(name, name_of(prefix, step, suffix).text) == 0 ? step : -1;
}

char *saet_folder_file(saet_ctx *c, const checkpoint_folder *folder, int64_t step) {
    return saet_sae_path(c, folder->path, name_of("", step, "").text);
}

typedef struct {
    int64_t *steps; /* newest first */
    size_t count;
} step_list;

static int newest_first(const void *a, const void *b) {
    int64_t one = *(const int64_t *)a, other = *(const int64_t *)b;
    return (one < other) - (one > other);
}

static step_list list_steps(saet_ctx *c, const checkpoint_folder *folder, const char *prefix,
                            const char *suffix) {
    step_list list = {NULL, 0};
    DIR *listing = saet_ok(c) ? opendir(folder->path) : NULL;
    if (!listing) {
        saet_fail(c, SAET_ERROR_IO, "cannot list %s: %s", folder->path, strerror(errno));
        return list;
    }
    for (const struct dirent *entry; saet_ok(c) && (errno = 0, entry = readdir(listing));) {
        int64_t step = step_of(prefix, entry->d_name, suffix);
        int64_t *grown = step < 0 ? NULL : saet_realloc(c, list.steps, list.count + 1, sizeof step);
        if (!grown) continue;
        list.steps = grown;
        list.steps[list.count++] = step;
    }
    /* A listing that broke off would hide the newest checkpoints. */
    if (errno != 0)
        saet_fail(c, SAET_ERROR_IO, "cannot list %s: %s", folder->path, strerror(errno));
    closedir(listing);
    if (list.steps) qsort(list.steps, list.count, sizeof *list.steps, newest_first);
    return list;
}

int64_t saet_folder_newest_before(saet_ctx *c, const checkpoint_folder *folder, int64_t step) {
    step_list list = list_steps(c, folder, "", "");
    size_t i = 0;
    while (i < list.count && list.steps[i] >= step) i++;
    int64_t newest = i < list.count && saet_ok(c) ? list.steps[i] : -1;
    free(list.steps);
    return newest;
}

static double bytes_in_files(saet_ctx *c, const checkpoint_folder *folder, const char *prefix,
                             const char *suffix) {
    step_list list = list_steps(c, folder, prefix, suffix);
    double bytes = 0;
    for (size_t i = 0; i < list.count; i++) {
        char *path = saet_sae_path(c, folder->path, name_of(prefix, list.steps[i], suffix).text);
        struct stat file;
        if (path && stat(path, &file) == 0) bytes += (double)file.st_size;
        free(path);
    }
    free(list.steps);
    return bytes;
}

double saet_folder_room(saet_ctx *c, const checkpoint_folder *folder) {
    /* Some network and FUSE file systems report no size at all. */
    struct statvfs disk;
    if (statvfs(folder->path, &disk) != 0 || disk.f_blocks == 0) return INFINITY;
    return (double)disk.f_bavail * (double)disk.f_frsize + bytes_in_files(c, folder, "", "") +
           bytes_in_files(c, folder, ".", ".partial");
}

static void remove_oldest(saet_ctx *c, const checkpoint_folder *folder, const char *prefix,
                          const char *suffix, size_t keep) {
    step_list list = list_steps(c, folder, prefix, suffix);
    for (size_t i = list.count; i > keep && saet_ok(c); i--) {
        char *path =
            saet_sae_path(c, folder->path, name_of(prefix, list.steps[i - 1], suffix).text);
        if (path && unlink(path) != 0 && errno != ENOENT)
            saet_fail(c, SAET_ERROR_IO, "cannot remove %s: %s", path, strerror(errno));
        free(path);
    }
    free(list.steps);
}

void saet_folder_prune(saet_ctx *c, const checkpoint_folder *folder, int64_t keep) {
    remove_oldest(c, folder, ".", ".partial", 0);
    remove_oldest(c, folder, "", "", (size_t)keep);
}

void saet_folder_set_aside_after(saet_ctx *c, const checkpoint_folder *folder, int64_t step) {
    step_list list = list_steps(c, folder, "", "");
    for (size_t i = 0; i < list.count && list.steps[i] > step && saet_ok(c); i++) {
        char *path = saet_folder_file(c, folder, list.steps[i]);
        char *aside = saet_sae_path(c, folder->path, name_of("", list.steps[i], ".damaged").text);
        if (path && aside && rename(path, aside) != 0)
            saet_fail(c, SAET_ERROR_IO, "cannot rename %s: %s", path, strerror(errno));
        free(aside);
        free(path);
    }
    free(list.steps);
}
