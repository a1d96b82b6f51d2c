/* A language model's losses, from its last rows x. With the logits z = x W^T and q = softmax(z):

       cross-entropy = -log q[target]            d_z = g (q - one_hot(target))
       KL = sum p (log p - log q)                d_z = g (q - p)

   where p comes from the reference as q does from x, and its logits get g p (log p - log q - KL).
   All the logits together would be [rows, vocabulary], the largest tensor in a model. So both
   directions take a few rows at a time, and the backward works them out again. */
#include "ops/product.h"

enum { X, WEIGHT, TARGETS, REFERENCE = TARGETS };
enum { LOGITS_AT_ONCE = 1 << 24 };

static double soft_cap_of(const saet_call *call) {
    return *(const double *)saet_attrs(call);
}

static void declare_losses(saet_call *call) {
    saet_array x = saet_typed_input(call, X, SAET_FLOATS, "x");
    saet_array weight = saet_typed_input(call, WEIGHT, SAET_FLOATS, "the weight");
    saet_check_not_negative(call, "soft_cap", soft_cap_of(call));
    if (x.shape.rank != 2 || weight.shape.rank != 2 || last_dim(&x) != last_dim(&weight) ||
        weight.shape.dims[0] < 1)
        saet_fail(saet_call_ctx(call), SAET_ERROR_SHAPE,
                  "it needs x [n, d], and a weight [vocabulary, d] with a row or more");
    saet_declare_output(call, SAET_SHAPE(x.shape.dims[0]), x.dtype);
}

/* Some of the rows, and what all such pieces of a call share. */
typedef struct {
    saet_call *call;
    int64_t first, end;
    saet_tensor weight;
    saet_tensor grads[3]; /* of each input that needs one, in a backward */
} piece;

static saet_tensor rows_of(const piece *p, saet_tensor t) {
    return saet_slice(saet_call_ctx(p->call), t, 0, p->first, p->end);
}

static saet_tensor input_rows(const piece *p, int index) {
    return saet_widened(saet_call_ctx(p->call), rows_of(p, saet_input_tensor(p->call, index)));
}

static saet_tensor logits_of(const piece *p, int index) {
    saet_ctx *c = saet_call_ctx(p->call);
    saet_tensor x = input_rows(p, index);
    saet_tensor z = saet_mixed_linear(c, x, p->weight, SAET_NONE, saet_dtype_of(c, x));
    return saet_soft_capped(c, z, soft_cap_of(p->call));
}

static void for_each_piece(piece *p, void (*work)(const piece *)) {
    saet_ctx *c = saet_call_ctx(p->call);
    int64_t rows = saet_input(p->call, X).shape.dims[0];
    int64_t at_once = max_i64(LOGITS_AT_ONCE / saet_input(p->call, WEIGHT).shape.dims[0], 1);
    p->weight = saet_weight_for(c, saet_input_tensor(p->call, WEIGHT), input_rows(p, X));
    for (p->first = 0; p->first < rows && saet_ok(c); p->first = p->end) {
        saet_scope scope = saet_scope_begin(c);
        p->end = min_i64(p->first + at_once, rows);
        work(p);
        saet_scope_end(c, scope);
    }
}

/* Passes the gradient of the logits z on, to the input that they came from and to the weight. */
static void pass_back(const piece *p, int index, saet_tensor z, saet_tensor d_z_over_g) {
    saet_ctx *c = saet_call_ctx(p->call);
    saet_tensor g = saet_widened(c, rows_of(p, saet_output_grad_tensor(p->call, 0)));
    saet_tensor d_z = saet_mul(c, d_z_over_g, saet_unsqueeze(c, g, 1));
    d_z = saet_soft_cap_backward(c, d_z, z, soft_cap_of(p->call));
    if (saet_needs_grad(p->call, index))
        saet_assign(c, rows_of(p, p->grads[index]),
                    saet_matmul_as(c, d_z, p->weight, saet_dtype_of(c, d_z)));
    if (saet_needs_grad(p->call, WEIGHT))
        saet_accumulate(c, p->grads[WEIGHT],
                        saet_matmul(c, saet_transpose(c, d_z, 0, 1), input_rows(p, index)));
}

static void backward_in_pieces(saet_call *call, void (*work)(const piece *)) {
    saet_ctx *c = saet_call_ctx(call);
    piece p = {.call = call};
    saet_array x = saet_input(call, X);
    for (int i = X; i <= REFERENCE; i++)
        if (saet_needs_grad(call, i))
            p.grads[i] = saet_temporary(
                c, saet_zeros(c, saet_input(call, i).shape, real_dtype(x.dtype), x.device));
    for_each_piece(&p, work);
    for (int i = X; i <= REFERENCE; i++)
        if (saet_needs_grad(call, i))
            saet_add_grad(call, i, saet_cast(c, p.grads[i], saet_input(call, i).dtype));
}

static void put_losses(const piece *p, saet_tensor losses) {
    saet_assign(saet_call_ctx(p->call), rows_of(p, saet_output_tensor(p->call, 0)), losses);
}

/* Cross-entropy. */

static void cross_entropy_shape(saet_call *call) {
    declare_losses(call);
    saet_shape targets = saet_typed_input(call, TARGETS, SAET_INTEGERS, "the targets").shape;
    if (!saet_same_shape(targets, SAET_SHAPE(saet_input(call, X).shape.dims[0])))
        saet_fail(saet_call_ctx(call), SAET_ERROR_SHAPE, "it needs one target for each row");
}

static saet_tensor targets_of(const piece *p) {
    saet_tensor targets = rows_of(p, saet_input_tensor(p->call, TARGETS));
    return saet_unsqueeze(saet_call_ctx(p->call), targets, 1);
}

static void cross_entropy_of_piece(const piece *p) {
    saet_ctx *c = saet_call_ctx(p->call);
    saet_tensor log_q = saet_log_softmax(c, logits_of(p, X), 1);
    put_losses(p, saet_neg(c, saet_sum(c, saet_take_along(c, log_q, targets_of(p)), 1)));
}

static void cross_entropy_back_from_piece(const piece *p) {
    saet_ctx *c = saet_call_ctx(p->call);
    saet_tensor z = logits_of(p, X), targets = targets_of(p);
    saet_tensor ones = saet_broadcast(c, saet_constant(c, z, 1), saet_shape_of(c, targets));
    saet_tensor one_hot = saet_scatter_add_cols(c, targets, ones, saet_dim(c, z, 1));
    pass_back(p, X, z, saet_sub(c, saet_softmax(c, z, 1), one_hot));
}

static void cross_entropy_forward(saet_call *call) {
    for_each_piece(&(piece){.call = call}, cross_entropy_of_piece);
}

static void cross_entropy_backward(saet_call *call) {
    backward_in_pieces(call, cross_entropy_back_from_piece);
}

const saet_op saet_linear_cross_entropy_op = {
    .name = "linear_cross_entropy",
    .flags = SAET_OP_STRIDED,
    .attr_bytes = sizeof(double),
    .shape = cross_entropy_shape,
    .forward = cross_entropy_forward,
    .saves = saet_saves_inputs,
    .backward = cross_entropy_backward,
};

saet_tensor saet_linear_cross_entropy(saet_ctx *c, saet_tensor x, saet_tensor weight,
                                      saet_tensor targets, double soft_cap) {
    return saet_apply(c, &saet_linear_cross_entropy_op, (saet_tensor[]){x, weight, targets}, 3,
                      &soft_cap, sizeof soft_cap);
}

/* KL divergence. */

static void kl_shape(saet_call *call) {
    declare_losses(call);
    if (!saet_same_shape(saet_matching_input(call, REFERENCE, "the reference").shape,
                         saet_input(call, X).shape))
        saet_fail(saet_call_ctx(call), SAET_ERROR_SHAPE, "the reference must have x's shape");
}

static void kl_of_piece(const piece *p) {
    saet_ctx *c = saet_call_ctx(p->call);
    saet_tensor log_p = saet_log_softmax(c, logits_of(p, REFERENCE), 1);
    saet_tensor log_ratio = saet_sub(c, log_p, saet_log_softmax(c, logits_of(p, X), 1));
    put_losses(p, saet_sum(c, saet_mul(c, saet_exp(c, log_p), log_ratio), 1));
}

static void kl_back_from_piece(const piece *p) {
    saet_ctx *c = saet_call_ctx(p->call);
    saet_tensor z = logits_of(p, X), reference_z = logits_of(p, REFERENCE);
    saet_tensor reference_p = saet_softmax(c, reference_z, 1);
    pass_back(p, X, z, saet_sub(c, saet_softmax(c, z, 1), reference_p));
    if (!saet_needs_grad(p->call, REFERENCE) && !saet_needs_grad(p->call, WEIGHT)) return;
    saet_tensor log_ratio =
        saet_sub(c, saet_log_softmax(c, reference_z, 1), saet_log_softmax(c, z, 1));
    saet_tensor kl = saet_unsqueeze(c, saet_sum(c, saet_mul(c, reference_p, log_ratio), 1), 1);
    pass_back(p, REFERENCE, reference_z, saet_mul(c, reference_p, saet_sub(c, log_ratio, kl)));
}

static void kl_forward(saet_call *call) {
    for_each_piece(&(piece){.call = call}, kl_of_piece);
}

static void kl_backward(saet_call *call) {
    backward_in_pieces(call, kl_back_from_piece);
}

const saet_op saet_linear_kl_op = {
    .name = "linear_kl",
    .flags = SAET_OP_STRIDED,
    .attr_bytes = sizeof(double),
    .shape = kl_shape,
    .forward = kl_forward,
    .saves = saet_saves_inputs,
    .backward = kl_backward,
};

saet_tensor saet_linear_kl(saet_ctx *c, saet_tensor x, saet_tensor weight, saet_tensor reference,
                           double soft_cap) {
    return saet_apply(c, &saet_linear_kl_op, (saet_tensor[]){x, weight, reference}, 3, &soft_cap,
                      sizeof soft_cap);
}
