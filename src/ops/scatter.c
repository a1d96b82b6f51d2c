/* Adding into columns and taking from columns, row by row. Each is the other's backward. */
#include "ops/entries.h"

#ifndef CPU_VARIANT

/* A row's entries are added in order by one thread or warp. Longer rows are sorted instead. */
enum { LONGEST_UNSORTED_ROW = 4096 };

entries saet_entries_of(const saet_call *call, int64_t rows, int64_t columns) {
    saet_array ids = saet_input(call, CODES_IDS);
    entries e = {.ids = ids.data,
                 .id_dtype = ids.dtype,
                 .offsets = saet_input(call, CODES_OFFSETS).data,
                 .row_of = saet_input(call, CODES_ROWS).data,
                 .rows = rows,
                 .columns = columns,
                 .count = ids.count,
                 .site = site_of(call)};
    if (!e.offsets) {
        e.per_row = last_dim(&ids);
        e.count = rows * e.per_row;
        e.ids_are_shared = ids.count != e.count;
    }
    return e;
}

/* Checks ids [..., K] or [K] against a tensor [..., any]. */
static void check_ids_by_row(saet_call *call, const saet_array *by_row) {
    saet_array ids = typed_input(call, CODES_IDS, SAET_INTEGERS, "the ids");
    REQUIRE(call, by_row->shape.rank > 0 && ids.shape.rank > 0, SHAPE, "a scalar has no columns");
    REQUIRE(call,
            ids.shape.rank == 1 ||
                saet_same_shape(ids.shape, with_last_dim(by_row->shape, last_dim(&ids))),
            SHAPE, "the ids must have the same leading axes, or none");
}

static void take_shape(saet_call *call) {
    saet_array x = typed_input(call, 0, SAET_ANY_DTYPE, "x"), ids = saet_input(call, CODES_IDS);
    bool varying = has_input(call, CODES_OFFSETS);
    REQUIRE(call, varying == has_input(call, CODES_ROWS), ARGUMENT, "it takes x and the ids");
    if (!varying) check_ids_by_row(call, &x);
    if (!failed(call->c))
        saet_declare_output(call, varying ? ids.shape : with_last_dim(x.shape, last_dim(&ids)),
                            x.dtype);
}

static void take_backward(saet_call *call) {
    saet_array x = saet_input(call, 0);
    codes_parts at = saet_input_codes(call, leading_count(&x), last_dim(&x));
    at.parts[CODES_VALUES] = saet_output_grad_tensor(call, 0);
    saet_add_grad(call, 0, saet_scatter_entries(call->c, &at));
}

DECLARE_KERNEL(take_along);
BUILTIN_OP(take_along, .shape = take_shape, .backward = take_backward,
           FORWARD(SAET_ANY_DTYPE, take_along));

saet_tensor saet_take_along(saet_ctx *c, saet_tensor x, saet_tensor ids) {
    return APPLY_PLAIN(c, take_along, x, ids);
}

saet_tensor saet_take_entries(saet_ctx *c, saet_tensor matrix, const codes_parts *codes) {
    codes_parts at = *codes;
    at.parts[CODES_VALUES] = matrix;
    return APPLY_PLAIN(c, take_along, CODES_INPUTS(&at));
}

/* The two ways to scatter. Both take the result's shape as their attribute. */
static void scatter_in_order_shape(saet_call *call) {
    saet_declare_output(call, *(const saet_shape *)saet_attrs(call),
                        real_dtype(saet_input(call, 0).dtype));
}

static void flat_ids_shape(saet_call *call) {
    saet_declare_output(call, saet_input(call, 0).shape, SAET_I64);
}

DECLARE_KERNEL(scatter_in_order);
DECLARE_KERNEL(flat_ids);
HELPER_OP(scatter_in_order, .shape = scatter_in_order_shape,
          FORWARD(SAET_FLOATS, scatter_in_order));
HELPER_OP(flat_ids, .shape = flat_ids_shape, FORWARD(SAET_FLOATS, flat_ids));

static void scatter_shape(saet_call *call) {
    int64_t columns = *(const int64_t *)saet_attrs(call);
    saet_array values = typed_input(call, 0, SAET_FLOATS, "the values"),
               ids = saet_input(call, CODES_IDS);
    if (has_input(call, CODES_OFFSETS)) {
        saet_declare_output(call, SAET_SHAPE(saet_input(call, CODES_OFFSETS).count - 1, columns),
                            values.dtype);
        return;
    }
    check_ids_by_row(call, &values);
    REQUIRE(call, last_dim(&ids) == last_dim(&values), SHAPE, "each value needs one id");
    saet_declare_output(call, with_last_dim(values.shape, columns), values.dtype);
}

static void scatter_forward(saet_call *call) {
    saet_ctx *c = call->c;
    saet_array out = saet_output(call, 0);
    saet_tensor result = saet_output_tensor(call, 0);
    codes_parts codes = saet_input_codes(call, leading_count(&out), last_dim(&out));
    if (saet_input(call, 0).count > codes.rows * LONGEST_UNSORTED_ROW) {
        saet_array flat = saet_array_over(out.data, SAET_SHAPE(out.count), out.dtype, out.device);
        term added = {.source = call->inputs[0].used,
                      .ids = saet_lookup(c, APPLY(c, flat_ids, &out.shape, CODES_INPUTS(&codes))),
                      .stop = INT64_MAX};
        saet_sum_terms(c, &flat, &added, 1, site_of(call).where);
    } else if (out.dtype == real_dtype(out.dtype)) {
        saet_output_into(c, &result, 1);
        APPLY(c, scatter_in_order, &out.shape, CODES_INPUTS(&codes));
    } else {
        saet_assign(c, result, APPLY(c, scatter_in_order, &out.shape, CODES_INPUTS(&codes)));
    }
}

static void scatter_backward(saet_call *call) {
    codes_parts at = saet_input_codes(call, 0, 0);
    saet_add_grad(call, 0, saet_take_entries(call->c, saet_output_grad_tensor(call, 0), &at));
}

BUILTIN_OP(scatter_add_cols, TAKES(int64_t), .shape = scatter_shape, .backward = scatter_backward,
           SHARED_FORWARD(SAET_FLOATS, scatter_forward));

saet_tensor saet_scatter_add_cols(saet_ctx *c, saet_tensor ids, saet_tensor values,
                                  int64_t columns) {
    return APPLY(c, scatter_add_cols, &columns, values, ids);
}

saet_tensor saet_scatter_entries(saet_ctx *c, const codes_parts *codes) {
    return APPLY(c, scatter_add_cols, &codes->latents, CODES_INPUTS(codes));
}

#else

CPU_KERNEL(take_along) {
    saet_array x = saet_input(call, 0), out = saet_output(call, 0);
    entries e = saet_entries_of(call, leading_count(&x), last_dim(&x));
    PARALLEL_FOR(call->c, e.count * 8)
    for (int64_t i = 0; i < e.count; i++) {
        int64_t position = flat_entry(&e, i);
        if (position >= 0) move_element(out.data, i, x.data, position, x.dtype);
    }
}

CPU_KERNEL(scatter_in_order) {
    saet_array values = saet_input(call, 0), out = saet_output(call, 0);
    entries e = saet_entries_of(call, leading_count(&out), last_dim(&out));
    PARALLEL_FOR(call->c, out.count + e.count * 4)
    for (int64_t row = 0; row < e.rows; row++) {
        real *sums = (real *)out.data + row * e.columns;
        fill_reals(sums, 0, e.columns);
        for (int64_t i = row_start(&e, row), end = row_start(&e, row + 1); i < end; i++) {
            int64_t column = entry_column(&e, i);
            if (column >= 0) sums[column] += load_real(values.data, values.dtype, i);
        }
    }
}

CPU_KERNEL(flat_ids) {
    const saet_shape *shape = saet_attrs(call);
    entries e = saet_entries_of(call, saet_shape_product(*shape, 0, shape->rank - 1),
                                shape->dims[shape->rank - 1]);
    int64_t *flat = saet_output(call, 0).data;
    PARALLEL_FOR(call->c, e.count * 8)
    for (int64_t i = 0; i < e.count; i++) flat[i] = flat_entry(&e, i);
}

#endif
