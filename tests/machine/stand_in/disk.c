/* A stand-in for other file systems, to preload. What it does depends on:

   FLOCK=ERRNO        every flock fails so. With 0 it succeeds and locks nothing, as it seems to
                      from another machine where locks are local
   MACHINE=NAME       the host's name
   HURRY=1            pauses take no time
   the file "room"    the bytes that the safetensors files in the folder "run" may take
   QUOTA=1            that room is a quota, which statvfs does not show */
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/statvfs.h>
#include <time.h>
#include <unistd.h>

#define REAL(name) ((__typeof__(&(name)))dlsym(RTLD_NEXT, #name))

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): glibc's names are reserved
int flock(int fd, int operation) {
    const char *error = getenv("FLOCK");
    if (!error) return REAL(flock)(fd, operation);
    errno = (int)strtol(error, NULL, 10);
    return errno ? -1 : 0;
}

int gethostname(char *name, size_t bytes) {
    const char *machine = getenv("MACHINE");
    if (!machine) return REAL(gethostname)(name, bytes);
    (void)snprintf(name, bytes, "%s", machine);
    return 0;
}

int nanosleep(const struct timespec *pause, struct timespec *left) {
    return getenv("HURRY") ? 0 : REAL(nanosleep)(pause, left);
}

static _Thread_local long bytes_free;

static int subtract_file(const char *path, const struct stat *file, int kind) {
    if (kind == FTW_F && strstr(path, ".safetensors")) bytes_free -= file->st_size;
    return 0;
}

/* Sets `bytes_free`, or is 0 if there is no limit. */
static long measure_disk(void) {
    char text[32] = "";
    FILE *file = fopen("room", "re");
    if (!file) return 0;
    long room = fgets(text, sizeof text, file) ? strtol(text, NULL, 10) : 0;
    (void)fclose(file);
    bytes_free = room;
    ftw("run", subtract_file, 4);
    return room;
}

int statvfs64(const char *path, struct statvfs64 *disk) {
    long room = measure_disk();
    if (!room || getenv("QUOTA")) return REAL(statvfs64)(path, disk);
    *disk = (struct statvfs64){
        .f_frsize = 1, .f_blocks = room, .f_bavail = bytes_free > 0 ? bytes_free : 0};
    return 0;
}

static int no_room(void) {
    errno = getenv("QUOTA") ? EDQUOT : ENOSPC;
    return -1;
}

int fallocate64(int fd, int mode, off64_t offset, off64_t bytes) {
    if (!measure_disk()) return REAL(fallocate64)(fd, mode, offset, bytes);
    return bytes > bytes_free ? no_room() : 0;
}

ssize_t pwrite64(int fd, const void *bytes, size_t count, off64_t offset) {
    ssize_t written = REAL(pwrite64)(fd, bytes, count, offset);
    return written >= 0 && measure_disk() && bytes_free < 0 ? no_room() : written;
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
