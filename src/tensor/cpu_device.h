/* The CPU's side of the device interface. */
#ifndef SAETAPE_TENSOR_CPU_DEVICE_H
#define SAETAPE_TENSOR_CPU_DEVICE_H

#include "tensor/context.h"

void saet_cpu_copy(saet_ctx *c, device *d, const saet_array *dst, const saet_array *src, bool add);
void saet_cpu_copy_rows(saet_ctx *c, device *d, const row_copy *copy);
void saet_cpu_check_finite(saet_ctx *c, device *d, const saet_array *arrays, int count,
                           bool nan_only, fault_site site);
void saet_cpu_sort_ids(saet_ctx *c, device *d, const saet_array *ids, const id_sort *sort,
                       fault_site site);
void saet_cpu_plan_term(saet_ctx *c, device *d, const term_plan *plan);
void saet_cpu_sum_rows(saet_ctx *c, device *d, const saet_array *dst, const row_sum *sum);

void *saet_host_allocate(int index, size_t bytes);
void saet_host_release(int index, void *data);

#endif
