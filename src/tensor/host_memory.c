/* Host memory. Linux grants more than it has and kills the process later, so large requests are
   checked against what is really there. */
#include "tensor/cpu_device.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

enum { CACHE_LINE = 64, HUGE_PAGE = 2 << 20, WORTH_CHECKING = 32 << 20 };

/* The number after `key` on the first line that starts with it, or -1. */
static int64_t read_number(const char *folder, const char *name, const char *key) {
    char path[1024], line[256];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    FILE *file = fopen(path, "re");
    if (!file) return -1;
    int64_t number = -1;
    while (number < 0 && fgets(line, sizeof line, file)) {
        char *start = line + strlen(key), *end = start;
        if (strncmp(line, key, strlen(key)) == 0) number = strtoll(start, &end, 10);
        if (end == start) number = -1;
    }
    fclose(file);
    return number;
}

/* What the control groups around this process allow, as a container or Slurm sets them. */
static int64_t group_memory_available(void) {
    char line[512], folder[sizeof line + 16] = "";
    FILE *file = fopen("/proc/self/cgroup", "re");
    while (file && fgets(line, sizeof line, file))
        if (strncmp(line, "0::", 3) == 0)
            snprintf(folder, sizeof folder, "/sys/fs/cgroup%.*s", (int)strcspn(line + 3, "\n"),
                     line + 3);
    if (file) fclose(file);

    int64_t available = INT64_MAX;
    while (strlen(folder) >= strlen("/sys/fs/cgroup")) {
        int64_t limit = read_number(folder, "memory.max", "");
        if (limit >= 0)
            available =
                min_i64(available, limit - max_i64(0, read_number(folder, "memory.stat", "anon ")));
        *strrchr(folder, '/') = '\0';
    }
    return max_i64(available, 0);
}

int64_t saet_host_memory_available(void) {
    int64_t memory_kib = read_number("/proc", "meminfo", "MemAvailable:");
    int64_t swap_kib = max_i64(0, read_number("/proc", "meminfo", "SwapFree:"));
    return min_i64(memory_kib < 0 ? INT64_MAX : (memory_kib + swap_kib) * 1024,
                   group_memory_available());
}

void *saet_host_allocate(int index, size_t bytes) {
    (void)index;
    if (bytes >= WORTH_CHECKING && (int64_t)bytes > saet_host_memory_available()) return NULL;
    bool large = bytes >= (size_t)2 * HUGE_PAGE;
    void *data;
    if (posix_memalign(&data, large ? HUGE_PAGE : CACHE_LINE, bytes) != 0) return NULL;
    /* Sparse kernels jump between rows, and small pages would cost a TLB miss for each. */
    if (large) madvise(data, bytes, MADV_HUGEPAGE);
    return data;
}

void saet_host_release(int index, void *data) {
    (void)index;
    free(data);
}
