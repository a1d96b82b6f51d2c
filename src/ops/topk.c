/* The k best of each row: of a tensor, or of an encoder's pre-activations. */
#include "ops/scores.h"

#ifndef CPU_VARIANT

static void check_k(saet_call *call, int64_t columns) {
    const select_attrs *attrs = saet_attrs(call);
    REQUIRE(call, attrs->k >= 0 && attrs->k <= columns, ARGUMENT,
            "k is %" PRId64 ", but must be from 0 to %" PRId64, attrs->k, columns);
}

static void topk_shape(saet_call *call) {
    check_k(call, saet_check_select_inputs(call).dims[1]);
    if (failed(call->c)) return;
    saet_array x = saet_input(call, SELECT_X);
    saet_shape shape = with_last_dim(x.shape, ((const select_attrs *)saet_attrs(call))->k);
    saet_declare_output(call, shape, x.dtype);
    saet_declare_output(call, shape, SAET_I64);
}

static void linear_topk_shape(saet_call *call) {
    saet_shape shape = saet_check_select_inputs(call);
    check_k(call, shape.dims[1]);
    saet_shape selected = with_last_dim(shape, ((const select_attrs *)saet_attrs(call))->k);
    saet_declare_output(call, selected, saet_input(call, SELECT_X).dtype);
    saet_declare_output(call, selected, id_dtype_for(shape.dims[1]));
    saet_declare_centred(call, saet_centred_input(call));
}

/* Its "ids" are a mask. */
static void keep_topk_shape(saet_call *call) {
    check_k(call, saet_check_select_inputs(call).dims[1]);
    saet_array x = saet_input(call, SELECT_X);
    saet_declare_output(call, x.shape, x.dtype);
    saet_declare_output(call, x.shape, SAET_BOOL);
}

static void linear_keep_topk_shape(saet_call *call) {
    saet_shape shape = saet_check_select_inputs(call);
    check_k(call, shape.dims[1]);
    saet_declare_output(call, shape, saet_input(call, SELECT_X).dtype);
    saet_declare_output(call, shape, SAET_BOOL);
    saet_declare_centred(call, saet_centred_input(call));
}

DECLARE_KERNEL(topk);
BUILTIN_OP(topk, TAKES(select_attrs), .shape = topk_shape, .backward = saet_select_backward,
           FORWARD(SAET_FLOATS, topk));
BUILTIN_OP(keep_topk, TAKES(select_attrs), .shape = keep_topk_shape,
           .backward = saet_select_backward, FORWARD(SAET_FLOATS, topk));
BUILTIN_OP(linear_topk, TAKES(select_attrs), .flags = SAET_OP_OPTIONAL_GRADS,
           .shape = linear_topk_shape, .backward = saet_select_backward,
           FORWARD(SAET_FLOATS, topk));
BUILTIN_OP(linear_keep_topk, TAKES(select_attrs), .flags = SAET_OP_OPTIONAL_GRADS,
           .shape = linear_keep_topk_shape, .backward = saet_select_backward,
           FORWARD(SAET_FLOATS, topk));

saet_selection saet_topk(saet_ctx *c, saet_tensor x, int64_t k, saet_order order) {
    if (order != SAET_LARGEST && order != SAET_SMALLEST)
        saet_fail(c, SAET_ERROR_ARGUMENT, "topk: %d is not an order", (int)order);
    select_attrs attrs = {.k = k, .smallest = order == SAET_SMALLEST};
    saet_tensor out[2];
    saet_apply_many(c, &topk_op, &x, 1, &attrs, sizeof attrs, out, 2);
    return (saet_selection){out[SELECTED_VALUES], out[SELECTED_IDS]};
}

saet_tensor saet_keep_topk(saet_ctx *c, saet_tensor x, int64_t k) {
    return APPLY(c, keep_topk, &(select_attrs){.k = k}, x);
}

saet_codes saet_linear_topk(saet_ctx *c, saet_tensor x, saet_tensor weight, int64_t k,
                            const saet_encoder_options *options) {
    return saet_apply_encoder(c, &linear_topk_op, x, weight, SAET_NONE, k, options);
}

saet_codes saet_linear_keep_topk(saet_ctx *c, saet_tensor x, saet_tensor weight, int64_t k,
                                 const saet_encoder_options *options) {
    return saet_apply_encoder(c, &linear_keep_topk_op, x, weight, SAET_NONE, k, options);
}

/* The maximum is a top-1 along the axis, once that axis is last. */
static saet_tensor with_axis_last(saet_ctx *c, saet_tensor t, int axis) {
    return axis == SAET_ALL_AXES ? saet_reshape(c, t, SAET_SHAPE(saet_count(c, t)))
                                 : saet_transpose(c, t, axis, -1);
}

enum { MAX_VALUES, MAX_IDS, MAX_PART };

/* One thread, or one block of a GPU, takes a row. So a single long one is cut into equal parts. */
static int64_t parts_of(saet_ctx *c, saet_tensor x, int axis) {
    int64_t count = saet_count(c, x);
    return axis == SAET_ALL_AXES && count > 1 << 14 ? min_i64(count & -count, 64) : 1;
}

static void max_shape(saet_call *call) {
    saet_ctx *c = call->c;
    int axis = *(const int *)saet_attrs(call);
    saet_shape shape = typed_input(call, 0, SAET_FLOATS, "x").shape;
    saet_tensor x = saet_input_tensor(call, 0), rows = with_axis_last(c, x, axis);
    REQUIRE(call, saet_dim(c, rows, -1) > 0, SHAPE, "an empty axis has no maximum");
    int64_t parts = parts_of(c, x, axis);
    if (parts > 1) rows = saet_reshape(c, rows, SAET_SHAPE(parts, -1));
    saet_selection in_rows = saet_topk(c, rows, 1, SAET_LARGEST), best = in_rows;
    if (parts > 1) best = saet_topk(c, with_axis_last(c, best.values, axis), 1, SAET_LARGEST);
    shape = axis == SAET_ALL_AXES ? SAET_SCALAR
                                  : saet_without_axis(shape, saet_check_axis(c, axis, shape.rank));
    saet_declare_result(call, saet_reshape(c, with_axis_last(c, best.values, axis), shape));
    saet_declare_result(call, in_rows.ids);
    if (parts > 1) saet_declare_result(call, best.ids);
}

static void max_backward(saet_call *call) {
    saet_ctx *c = call->c;
    int axis = *(const int *)saet_attrs(call);
    saet_tensor x = saet_input_tensor(call, 0), g = saet_output_grad_tensor(call, MAX_VALUES);
    bool all = axis == SAET_ALL_AXES;
    int64_t parts = parts_of(c, x, axis);
    g = with_axis_last(c, all ? g : saet_unsqueeze(c, g, axis), axis);
    if (parts > 1)
        g = saet_unsqueeze(
            c, saet_scatter_add_cols(c, saet_output_tensor(call, MAX_PART), g, parts), 1);
    saet_tensor rows = saet_scatter_add_cols(c, saet_output_tensor(call, MAX_IDS), g,
                                             all ? saet_count(c, x) / parts : saet_dim(c, x, axis));
    saet_add_grad(call, 0, saet_reshape(c, with_axis_last(c, rows, axis), saet_shape_of(c, x)));
}

BUILTIN_OP(max, TAKES(int), .flags = SAET_OP_STRIDED, .shape = max_shape, .backward = max_backward);

saet_tensor saet_max(saet_ctx *c, saet_tensor x, int axis) {
    return APPLY(c, max, &axis, x);
}

#else
#include "ops/selector.h"

#include <stdlib.h>

static int best_first(const void *a, const void *b, void *keys) {
    int64_t i = *(const int64_t *)a, j = *(const int64_t *)b;
    key one = ((const key *)keys)[i], other = ((const key *)keys)[j];
    return one != other ? (one < other) - (one > other) : (i > j) - (i < j);
}

/* order[rank] = candidate. A few are ranked by counting those that beat them. */
static void rank_candidates(const selector *s, int64_t *order) {
    enum { FEW = 512 };
    for (int64_t i = 0; i < s->count; i++) {
        int64_t rank = s->count > FEW
                           ? i
                           : count_at_least(s->keys, i, s->keys[i]) +
                                 count_at_least(s->keys + i, s->count - i, s->keys[i] + 1);
        order[rank] = i;
    }
    if (s->count > FEW) qsort_r(order, (size_t)s->count, sizeof *order, best_first, s->keys);
}

typedef struct {
    select_attrs attrs;
    saet_array values, ids;
    int64_t columns;
    int64_t *orders; /* k for each thread */
} row_results;

static void write_row(const row_results *out, selector *s, int64_t row) {
    keep_best(s);
    if (out->ids.dtype == SAET_BOOL) {
        int64_t start = row * out->columns;
        memset(element_at(out->values.data, out->values.dtype, start), 0,
               (size_t)(out->columns * element_bytes(out->values.dtype)));
        memset((bool *)out->ids.data + start, 0, (size_t)out->columns);
        for (int64_t i = 0; i < s->count; i++) {
            if (out->attrs.relu && s->values[i] <= 0) continue;
            store_real(out->values.data, out->values.dtype, start + s->ids[i], s->values[i]);
            ((bool *)out->ids.data)[start + s->ids[i]] = true;
        }
        return;
    }
    int64_t *order = out->orders + omp_get_thread_num() * s->k;
    rank_candidates(s, order);
    for (int64_t rank = 0; rank < s->count; rank++) {
        real value = s->values[order[rank]];
        store_real(out->values.data, out->values.dtype, row * s->k + rank,
                   out->attrs.relu && value <= 0 ? 0 : value);
        store_integer(out->ids.data, out->ids.dtype, row * s->k + rank, s->ids[order[rank]]);
    }
}

/* Tall, narrow pieces stay in cache, and let the product prepare each weight only once. So a row's
   selector lives on from piece to piece. */
enum { PIECE_ROWS = 2048, PIECE_COLUMNS = 2048, MOST_CANDIDATES = 1 << 20 };

CPU_KERNEL(topk) {
    const select_attrs *attrs = saet_attrs(call);
    scores s = saet_open_scores(call, saet_output_tensor(call, SELECTED_CENTRED_X), false);
    row_results out = {*attrs, saet_output(call, SELECTED_VALUES), saet_output(call, SELECTED_IDS),
                       s.columns, NULL};
    if (out.values.count == 0 ||
        !saet_cut_scores(&s,
                         max_i64(64, min_i64(PIECE_ROWS, MOST_CANDIDATES / max_i64(attrs->k, 1))),
                         PIECE_COLUMNS))
        return;
    bool whole_rows = s.piece_columns == s.columns;
    int threads = (int)min_i64(threads_for(call->c, s.rows * s.columns), s.rows);
    selector *selectors =
        new_selectors(call, whole_rows ? threads : s.piece_rows, attrs->k, s.columns);
    out.orders = saet_scratch(call, (size_t)(threads * attrs->k), sizeof *out.orders);

    for (int64_t first_row = 0; first_row < s.rows; first_row += s.piece_rows) {
        for (int64_t first_column = 0; first_column < s.columns; first_column += s.piece_columns) {
            score_piece piece = saet_score_piece(&s, first_row, first_column);
            if (failed(call->c)) return;
            PRAGMA(omp parallel for schedule(static) num_threads(threads))
            for (int64_t row = 0; row < piece.rows; row++) {
                selector best = selectors[whole_rows ? omp_get_thread_num() : row];
                if (first_column == 0)
                    restart(&best, floor_from_groups(&piece, row, attrs->k, attrs->smallest));
                else if (best.count >= 2 * attrs->k)
                    keep_best(&best);
                if (attrs->k > 0) offer_row(&best, &piece, row, first_column, attrs->smallest);
                if (first_column + piece.columns == s.columns)
                    write_row(&out, &best, first_row + row);
                else
                    selectors[row] = best;
            }
        }
    }
}

#endif
