/* Causal attention. For each head, with a row for each token:

       s = scale * q k^T        p = softmax(s), over the keys that a query may see        y = p v

       d_v = p^T g        d_p = g v^T        d_s = p (d_p - sum(d_p * p))
       d_q = scale * d_s k        d_k = scale * d_s^T q

   s and p would be [tokens, tokens]. So both directions take a block of queries at a time, and the
   backward works out that block's p again instead of saving it. */
#include "ops/attention.h"

#include <math.h>

static void attention_shape(saet_call *call) {
    saet_ctx *c = saet_call_ctx(call);
    const saet_attention_options *options = saet_attrs(call);
    saet_array q = saet_typed_input(call, QUERIES, SAET_FLOATS, "q");
    saet_shape k = saet_matching_input(call, KEYS, "k").shape, like_k = q.shape;
    saet_array v = saet_typed_input(call, VALUES, SAET_FLOATS, "v");
    if (real_dtype(v.dtype) != q.dtype) saet_matching_input(call, VALUES, "v");
    like_k.dims[2] = k.dims[2];
    if (!saet_same_shape(k, v.shape) || k.rank != 4 || !saet_same_shape(k, like_k) ||
        k.dims[2] < 1 || q.shape.dims[2] % k.dims[2] != 0)
        saet_fail(
            c, SAET_ERROR_SHAPE,
            "it needs q, k and v [contexts, tokens, heads, width], where the heads of k and v "
            "divide those of q");
    saet_check_not_negative(call, "scale", options->scale);
    saet_check_not_negative(call, "soft_cap", options->soft_cap);
    saet_check_not_negative(call, "window", (double)options->window);
    saet_declare_output(call, q.shape, v.dtype);
}

/* [contexts, tokens, heads, width] as [contexts, key heads, heads for each, tokens, width], so that
   a key head is broadcast to its queries' heads. */
static saet_tensor by_head(saet_call *call, saet_tensor t) {
    saet_ctx *c = saet_call_ctx(call);
    saet_shape s = saet_shape_of(c, t);
    int64_t key_heads = saet_input(call, KEYS).shape.dims[2];
    return saet_reshape(
        c, saet_transpose(c, saet_widened(c, t), 1, 2),
        SAET_SHAPE(s.dims[0], key_heads, s.dims[2] / key_heads, s.dims[1], s.dims[3]));
}

/* The reverse, for a tensor that goes with an input. */
static saet_tensor by_token(saet_call *call, saet_tensor t, int input) {
    saet_ctx *c = saet_call_ctx(call);
    saet_shape s = saet_input(call, input).shape;
    t = saet_reshape(c, t, SAET_SHAPE(s.dims[0], s.dims[2], s.dims[1], s.dims[3]));
    return saet_in_dtype(c, saet_transpose(c, t, 1, 2), saet_input(call, input).dtype);
}

static saet_tensor zeros_like(saet_ctx *c, saet_tensor t) {
    return saet_temporary(
        c, saet_zeros(c, saet_shape_of(c, t), saet_dtype_of(c, t), saet_device_of(c, t)));
}

static saet_tensor transposed(saet_ctx *c, saet_tensor t) {
    return saet_transpose(c, t, -2, -1);
}

/* The queries [first_query, end), which see keys among [first_key, end). */
typedef struct {
    int64_t first_key, first_query, end;
} block;

static block block_at(saet_call *call, int64_t first_query) {
    return (block){first_key_for(saet_attrs(call), first_query), first_query,
                   min_i64(first_query + QUERIES_AT_ONCE, saet_input(call, QUERIES).shape.dims[1])};
}

static saet_tensor at_queries(saet_ctx *c, saet_tensor t, block b) {
    return saet_slice(c, t, -2, b.first_query, b.end);
}

static saet_tensor at_keys(saet_ctx *c, saet_tensor t, block b) {
    return saet_slice(c, t, -2, b.first_key, b.end);
}

/* bool [queries, keys]: which keys each query may see. */
static saet_tensor visible(saet_call *call, block b) {
    saet_ctx *c = saet_call_ctx(call);
    int64_t keys = b.end - b.first_key;
    saet_tensor mask = saet_temporary(
        c, saet_empty(c, SAET_SHAPE(b.end - b.first_query, keys), SAET_BOOL, SAET_CPU));
    bool *sees = saet_write(c, mask).data;
    for (int64_t query = b.first_query; sees && query < b.end; query++)
        for (int64_t key = b.first_key; key < b.end; key++)
            *sees++ = key >= first_key_for(saet_attrs(call), query) && key <= query;
    return saet_to(c, mask, saet_input(call, QUERIES).device);
}

/* Gives a block's p, and its s after the soft cap in `scores`. */
static saet_tensor weights_of(saet_call *call, saet_tensor q, saet_tensor k, block b,
                              saet_tensor *scores) {
    saet_ctx *c = saet_call_ctx(call);
    const saet_attention_options *options = saet_attrs(call);
    saet_tensor s = saet_matmul(c, at_queries(c, q, b), transposed(c, at_keys(c, k, b)));
    *scores = saet_soft_capped(c, saet_scale(c, s, options->scale), options->soft_cap);
    saet_tensor hidden = saet_constant(c, s, -INFINITY);
    return saet_softmax(c, saet_where(c, visible(call, b), *scores, hidden), -1);
}

static void forward_in_blocks(saet_call *call) {
    saet_ctx *c = saet_call_ctx(call);
    saet_tensor q = by_head(call, saet_input_tensor(call, QUERIES)),
                k = by_head(call, saet_input_tensor(call, KEYS)),
                v = by_head(call, saet_input_tensor(call, VALUES)), y = zeros_like(c, q);
    for (int64_t first = 0; first < saet_dim(c, q, -2); first += QUERIES_AT_ONCE) {
        saet_scope scope = saet_scope_begin(c);
        block b = block_at(call, first);
        saet_tensor s, p = weights_of(call, q, k, b, &s);
        saet_assign(c, at_queries(c, y, b), saet_matmul(c, p, at_keys(c, v, b)));
        saet_scope_end(c, scope);
    }
    saet_assign(c, saet_output_tensor(call, 0), by_token(call, y, QUERIES));
}

/* A key head gets the sum of what its queries' heads give it. */
static void add_at_keys(saet_ctx *c, saet_tensor sum, block b, saet_tensor term) {
    saet_accumulate(c, at_keys(c, sum, b), saet_unsqueeze(c, saet_sum(c, term, 2), 2));
}

static void backward_in_blocks(saet_call *call) {
    saet_ctx *c = saet_call_ctx(call);
    const saet_attention_options *options = saet_attrs(call);
    saet_tensor q = by_head(call, saet_input_tensor(call, QUERIES)),
                k = by_head(call, saet_input_tensor(call, KEYS)),
                v = by_head(call, saet_input_tensor(call, VALUES)),
                all_g = by_head(call, saet_output_grad_tensor(call, 0));
    saet_tensor d_q = zeros_like(c, q), d_k = zeros_like(c, k), d_v = zeros_like(c, v);
    for (int64_t first = 0; first < saet_dim(c, q, -2); first += QUERIES_AT_ONCE) {
        saet_scope scope = saet_scope_begin(c);
        block b = block_at(call, first);
        saet_tensor s, p = weights_of(call, q, k, b, &s), g = at_queries(c, all_g, b);
        saet_tensor d_p = saet_matmul(c, g, transposed(c, at_keys(c, v, b)));
        saet_tensor along_p = saet_unsqueeze(c, saet_sum(c, saet_mul(c, d_p, p), -1), -1);
        saet_tensor d_s = saet_mul(c, p, saet_sub(c, d_p, along_p));
        d_s = saet_scale(c, saet_soft_cap_backward(c, d_s, s, options->soft_cap), options->scale);
        saet_assign(c, at_queries(c, d_q, b), saet_matmul(c, d_s, at_keys(c, k, b)));
        add_at_keys(c, d_k, b, saet_matmul(c, transposed(c, d_s), at_queries(c, q, b)));
        add_at_keys(c, d_v, b, saet_matmul(c, transposed(c, p), g));
        saet_scope_end(c, scope);
    }
    saet_add_grad(call, QUERIES, by_token(call, d_q, QUERIES));
    saet_add_grad(call, KEYS, by_token(call, d_k, KEYS));
    saet_add_grad(call, VALUES, by_token(call, d_v, VALUES));
}

/* Scores can be huge and yet close: Pythia's reach 100,000. Rounding q and k to bf16 would then
 * pick other keys. */
static void without_rounding(saet_call *call, saet_op_fn work) {
    saet_ctx *c = saet_call_ctx(call);
    saet_precision precision = c->precision;
    c->precision = SAET_PRECISION_F32;
    work(call);
    c->precision = precision;
}

static void attention_forward(saet_call *call) {
    without_rounding(call, forward_in_blocks);
}

static void attention_backward(saet_call *call) {
    without_rounding(call, backward_in_blocks);
}

op_kernel saet_attention_cpu, saet_attention_cuda;

const saet_op saet_attention_op = {
    .name = "attention",
    .attr_bytes = sizeof(saet_attention_options),
    .shape = attention_shape,
    .forward = attention_forward,
    .saves = saet_saves_inputs,
    .backward = attention_backward,
    .cpu = {SAET_F32_F64, saet_attention_cpu, NULL},
    .cuda = {SAET_DTYPE_BIT(SAET_F32), IF_CUDA(saet_attention_cuda), NULL},
};

saet_tensor saet_attention(saet_ctx *c, saet_tensor q, saet_tensor k, saet_tensor v,
                           const saet_attention_options *options) {
    saet_attention_options attrs = options ? *options : (saet_attention_options){0};
    saet_shape shape = saet_shape_of(c, q);
    if (attrs.scale == 0) attrs.scale = 1 / sqrt((double)max_i64(shape.dims[3], 1));
    return saet_apply(c, &saet_attention_op, (saet_tensor[]){q, k, v}, 3, &attrs, sizeof attrs);
}
