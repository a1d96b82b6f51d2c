#include "ops/common.h"
#include "tape/row_sum.h"

#include <math.h>

fault_site saet_fault_site_of(const saet_call *call) {
    const saet_call *outermost = call;
    while (outermost->caller) outermost = outermost->caller;
    return saet_fault_site(call->c, call->device->tag, outermost->entry->op.name);
}

void saet_check_optional_vector(saet_call *call, int index, int64_t length, const char *role) {
    if (!saet_has_input(call, index)) return;
    saet_array a = saet_matching_input(call, index, role);
    if (a.shape.rank != 1 || a.count != length)
        saet_fail(call->c, SAET_ERROR_SHAPE, "%s must have shape [%" PRId64 "]", role, length);
}

void saet_check_result_dtype(saet_call *call, saet_dtype dtype) {
    saet_dtype given = saet_input(call, 0).dtype;
    if ((unsigned)dtype > SAET_BOOL || !is_float(dtype) || real_dtype(dtype) != real_dtype(given))
        saet_fail(call->c, SAET_ERROR_DTYPE, "the result must be %s",
                  given == SAET_F64 ? "f64, as x is" : "f32, bf16 or f16");
}

void saet_saves_factors(saet_call *call) {
    if (saet_needs_grad(call, 0)) saet_save_input(call, 1);
    if (saet_needs_grad(call, 1)) saet_save_input(call, 0);
}

saet_tensor saet_as_rows(saet_ctx *c, saet_tensor t) {
    saet_shape shape = saet_shape_of(c, t);
    if (shape.rank == 2 || shape.rank == 0) return t;
    return saet_reshape(
        c, t, SAET_SHAPE(saet_shape_product(shape, 0, shape.rank - 1), shape.dims[shape.rank - 1]));
}

saet_tensor saet_sum_to_shape(saet_ctx *c, saet_tensor t, saet_shape shape) {
    saet_shape wide = saet_shape_of(c, t);
    if (saet_same_shape(wide, shape)) return t;
    saet_dtype dtype = saet_dtype_of(c, t);
    t = saet_widened(c, t);
    for (int axis = 0, summed = 0; axis < wide.rank; axis++) {
        int own = axis - (wide.rank - shape.rank);
        if (wide.dims[axis] != (own < 0 ? 1 : shape.dims[own])) t = saet_sum(c, t, axis - summed++);
    }
    return saet_reshape(c, saet_cast(c, t, dtype), shape);
}

saet_tensor saet_pad_to_shape(saet_ctx *c, saet_tensor t, saet_shape shape, int axis,
                              int64_t start) {
    if (saet_same_shape(saet_shape_of(c, t), shape)) return t;
    saet_tensor padded =
        saet_temporary(c, saet_zeros(c, shape, saet_dtype_of(c, t), saet_device_of(c, t)));
    saet_assign(c, saet_slice(c, padded, axis, start, start + saet_dim(c, t, axis)), t);
    return padded;
}

void saet_add_into_rows(saet_call *call, saet_array dst, saet_tensor base, saet_tensor ids,
                        saet_tensor rows) {
    saet_ctx *c = call->c;
    const char *where = saet_fault_site_of(call).where;
    term terms[] = {
        {.source = saet_lookup_optional(c, base)},
        {.source = saet_lookup(c, rows), .ids = saet_lookup(c, ids), .stop = INT64_MAX}};
    if (failed(c)) return;
    id_sort unused; /* rows of width 0 need no sum, but a sort still checks the ids */
    if (trailing_count(&dst) == 0)
        saet_sort_ids(c, terms[1].ids, dst.shape.dims[0], where, &unused);
    int first = saet_is_none(base);
    saet_sum_terms(c, &dst, terms + first, 2 - first, where);
}

void saet_forward_by_ops(saet_call *call) {
    call->entry->op.forward(call);
}

saet_tensor saet_in_dtype(saet_ctx *c, saet_tensor t, saet_dtype dtype) {
    return dtype == saet_dtype_of(c, t) ? t : saet_cast(c, t, dtype);
}

saet_tensor saet_widened(saet_ctx *c, saet_tensor t) {
    return saet_in_dtype(c, t, real_dtype(saet_dtype_of(c, t)));
}

saet_tensor saet_narrowed(saet_call *call, saet_tensor t) {
    return saet_in_dtype(call->c, t, saet_input(call, 0).dtype);
}

saet_tensor saet_soft_capped(saet_ctx *c, saet_tensor z, double cap) {
    return cap > 0 ? saet_scale(c, saet_tanh(c, saet_scale(c, z, 1 / cap)), cap) : z;
}

saet_tensor saet_soft_cap_backward(saet_ctx *c, saet_tensor g, saet_tensor y, double cap) {
    if (cap == 0) return g;
    return saet_sub(c, g, saet_mul(c, g, saet_square(c, saet_scale(c, y, 1 / cap))));
}

void saet_check_not_negative(saet_call *call, const char *name, double value) {
    if (!(value >= 0 && isfinite(value)))
        saet_fail(saet_call_ctx(call), SAET_ERROR_ARGUMENT, "%s is %g, but must be 0 or more", name,
                  value);
}
