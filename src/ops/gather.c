/* Gathering rows and adding into rows. Each is the other's backward. */
#include "ops/op.h"

#ifndef CPU_VARIANT

/* The ids' axes, then those of one of the table's rows. */
static saet_shape rows_shape(saet_call *call, const saet_array *table, const saet_array *ids) {
    saet_shape shape = ids->shape;
    if (table->shape.rank == 0 || shape.rank + table->shape.rank - 1 > SAET_MAX_RANK) {
        saet_fail(call->c, SAET_ERROR_SHAPE,
                  "the table needs an axis of rows, and the rows taken can have at most %d axes",
                  SAET_MAX_RANK);
        return shape;
    }
    for (int axis = 1; axis < table->shape.rank; axis++)
        shape.dims[shape.rank++] = table->shape.dims[axis];
    return shape;
}

static void gather_shape(saet_call *call) {
    saet_array table = typed_input(call, 0, SAET_ANY_DTYPE, "the table"),
               ids = typed_input(call, 1, SAET_INTEGERS, "the ids");
    saet_declare_output(call, rows_shape(call, &table, &ids), table.dtype);
}

static void gather_backward(saet_call *call) {
    saet_add_grad_rows(call, 0,
                       SAET_ROW_TERM(.ids = saet_input_tensor(call, 1),
                                     .source = saet_output_grad_tensor(call, 0)));
}

DECLARE_KERNEL(gather);
BUILTIN_OP(gather, .shape = gather_shape, .backward = gather_backward,
           FORWARD(SAET_ANY_DTYPE, gather));

saet_tensor saet_gather(saet_ctx *c, saet_tensor table, saet_tensor ids) {
    return APPLY_PLAIN(c, gather, table, ids);
}

static void index_add_shape(saet_call *call) {
    saet_array dst = typed_input(call, 0, SAET_FLOATS, "dst"),
               ids = typed_input(call, 1, SAET_INTEGERS, "the ids"),
               src = matching_input(call, 2, "src");
    saet_shape wanted = rows_shape(call, &dst, &ids);
    REQUIRE(call, saet_same_shape(src.shape, wanted), SHAPE, "src must have shape %s",
            saet_shape_text(wanted).text);
    saet_declare_output(call, dst.shape, dst.dtype);
}

/* The result is a sum of two terms, just as a gradient is. */
static void index_add_forward(saet_call *call) {
    saet_array out = saet_output(call, 0);
    term terms[] = {
        {.source = call->inputs[0].used},
        {.source = call->inputs[2].used, .ids = call->inputs[1].used, .stop = INT64_MAX}};
    id_sort unused;
    if (trailing_count(&out) == 0)
        saet_sort_ids(call->c, terms[1].ids, out.shape.dims[0], site_of(call).where,
                      &unused); /* checks them */
    saet_sum_terms(call->c, &out, terms, 2, site_of(call).where);
}

static void index_add_backward(saet_call *call) {
    saet_tensor g = saet_output_grad_tensor(call, 0);
    saet_add_grad(call, 0, g);
    if (saet_needs_grad(call, 2))
        saet_add_grad(call, 2, saet_gather(call->c, g, saet_input_tensor(call, 1)));
}

BUILTIN_OP(index_add, .shape = index_add_shape, .backward = index_add_backward,
           SHARED_FORWARD(SAET_FLOATS, index_add_forward));

saet_tensor saet_index_add(saet_ctx *c, saet_tensor dst, saet_tensor ids, saet_tensor src) {
    return APPLY_PLAIN(c, index_add, dst, ids, src);
}

#else

CPU_KERNEL(gather) {
    enum { LOOK_AHEAD = 4 };
    saet_array table = saet_input(call, 0), ids = saet_input(call, 1), out = saet_output(call, 0);
    int64_t width = trailing_count(&table), rows = table.shape.dims[0];
    fault_site site = site_of(call);
    PARALLEL_FOR(call->c, out.count + ids.count)
    for (int64_t i = 0; i < ids.count; i++) {
        int64_t id = checked_id(ids.data, ids.dtype, i, rows, site);
        int64_t coming = load_integer(ids.data, ids.dtype, min_i64(i + LOOK_AHEAD, ids.count - 1));
        if (coming >= 0 && coming < rows)
            __builtin_prefetch(element_at(table.data, table.dtype, coming * width));
        if (id < 0) continue;
        if (width == 1)
            move_element(out.data, i, table.data, id, table.dtype);
        else
            memcpy(element_at(out.data, out.dtype, i * width),
                   element_at(table.data, table.dtype, id * width),
                   (size_t)(width * element_bytes(table.dtype)));
    }
}

#endif
