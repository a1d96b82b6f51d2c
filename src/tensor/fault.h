/* Faults that only a kernel can find. It notes the first one and carries on, harming nothing. */
#ifndef SAETAPE_TENSOR_FAULT_H
#define SAETAPE_TENSOR_FAULT_H

#include "tensor/scalar.h"

SAET_BEGIN_DECLS

typedef enum { FAULT_NONE, FAULT_BAD_ID, FAULT_BAD_OFFSET, FAULT_NOT_FINITE, FAULT_NAN } fault_kind;

typedef struct {
    int kind; /* written last, so the host sees a whole record or none */
    int64_t value, limit;
    int64_t steps;          /* the step log's total when it was queued */
    const int64_t *counter; /* the optimiser in use then; only ever compared */
    const char *where;      /* a string on the host, which a GPU only passes along */
} fault_record;

/* What a kernel needs to report a fault. */
typedef struct {
    int *flag;
    fault_record *record;
    int64_t steps;
    const int64_t *counter;
    const char *where;
} fault_site;

SHARED_INLINE void report_fault(fault_site site, fault_kind kind, int64_t value, int64_t limit) {
#ifdef __CUDA_ARCH__
    if (atomicExch(site.flag, 1)) return;
#else
    if (__atomic_exchange_n(site.flag, 1, __ATOMIC_RELAXED)) return;
#endif
    site.record->value = value;
    site.record->limit = limit;
    site.record->steps = site.steps;
    site.record->counter = site.counter;
    site.record->where = site.where;
#ifdef __CUDA_ARCH__
    __threadfence_system();
#endif
    *(volatile int *)&site.record->kind = kind;
}

/* ids[i], or -1 after reporting that it is outside [0, limit). */
SHARED_INLINE int64_t checked_id(const void *ids, saet_dtype dtype, int64_t i, int64_t limit,
                                 fault_site site) {
    int64_t id = load_integer(ids, dtype, i);
    if (id >= 0 && id < limit) return id;
    report_fault(site, FAULT_BAD_ID, id, limit);
    return -1;
}

/* `where` must outlive the context. The device must be open. */
fault_site saet_fault_site(saet_ctx *c, saet_device tag, const char *where);
/* Turns a fault that the device has reported into the context's error. */
void saet_collect_fault(saet_ctx *c, saet_device tag);
/* Lowers the flag of a device whose work is done. */
void saet_clear_fault(saet_ctx *c, saet_device tag);

SAET_END_DECLS
#endif
