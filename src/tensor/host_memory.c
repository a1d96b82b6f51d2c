/* Host memory. Linux grants more than it has and kills the process later, so large requests are
   checked against what is really there. */
#include "tensor/cpu_device.h"
#include "tensor/machine.h"

#include <stdlib.h>
#include <sys/mman.h>

enum { CACHE_LINE = 64, HUGE_PAGE = 2 << 20, WORTH_CHECKING = 32 << 20 };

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
