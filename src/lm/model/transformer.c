/* A transformer, written with public ops. The residual stream x has a row for each token, and each
   block adds to it twice:

       x = embed[token]
       x += attention(norm(x))        which brings in what earlier tokens hold
       x += mlp(norm(x))              which works on each token alone
       logits = norm(x) unembed^T

   No backward is written here, since the tape has it from the ops. */
#include "io/arguments.h"
#include "io/common.h"
#include "lm/model/model.h"

#include <inttypes.h>
#include <math.h>

/* A block as it runs. */
typedef struct {
    saet_ctx *c;
    const lm_config *config;
    const saet_visitor *visitor;
    int index;
    const block *weights;
    saet_tensor angles; /* of rotary positions, or null */
    saet_dtype inner;   /* of what only products will read. The stream itself is f32 */
} running;

/* A GPU spends as long on moving results as on products. If those round what they read anyway, it
   is stored rounded. */
static saet_dtype inner_dtype(saet_ctx *c, saet_device device) {
    bool rounds = saet_get_precision(c) != SAET_PRECISION_F32 &&
                  saet_fastest_precision(c, device) != SAET_PRECISION_F32;
    return rounds && device != SAET_CPU ? SAET_BF16 : SAET_F32;
}

/* Hands rows to the visitor, if this is one of its hooks. */
static saet_tensor hook(running b, saet_hook_point point, saet_tensor rows) {
    for (int i = 0; b.visitor && i < b.visitor->count && saet_ok(b.c); i++)
        if (b.visitor->hooks[i].block == b.index && b.visitor->hooks[i].point == point)
            rows = b.visitor->visit(b.c, i, saet_cast(b.c, rows, SAET_F32), b.visitor->user);
    return rows;
}

static bool is_hooked(running b, saet_hook_point point) {
    for (int i = 0; b.visitor && i < b.visitor->count; i++)
        if (b.visitor->hooks[i].block == b.index && b.visitor->hooks[i].point == point) return true;
    return false;
}

static saet_tensor linear(saet_ctx *c, layer l, saet_tensor x, saet_dtype dtype) {
    return saet_mixed_linear(c, x, l.weight, l.bias, dtype);
}

static saet_tensor norm(saet_ctx *c, const lm_config *config, layer l, saet_tensor x,
                        saet_dtype dtype) {
    if (is_gpt(config->family)) return saet_layer_norm(c, x, l.weight, l.bias, config->eps, dtype);
    return saet_rms_norm(c, x, l.weight, config->eps, dtype);
}

/* For the norms that only some families have. */
static saet_tensor norm_if_any(running b, layer l, saet_tensor x) {
    return saet_is_none(l.weight) ? x : norm(b.c, b.config, l, x, SAET_F32);
}

/* How far a pair of a head's elements turns for each position. Llama 3 leaves the pairs that turn
   often within its original context, slows those that seldom do, and blends the others. */
static double frequency(const rotary_config *r, int64_t pair, int64_t pairs) {
    double plain = pow(r->theta, -(double)pair / (double)pairs);
    if (r->scaling == UNSCALED) return plain;
    if (r->scaling == LINEAR) return plain / r->factor;
    double turns = r->original_positions * plain / (2 * M_PI);
    double kept = fmin(fmax((turns - r->low) / (r->high - r->low), 0), 1);
    return kept * plain + (1 - kept) * plain / r->factor;
}

/* For the blocks that have one kind of attention. Null if positions are learned. */
static saet_tensor rotary_angles(saet_ctx *c, const saet_lm *lm, attention_kind kind,
                                 int64_t tokens) {
    int64_t pairs = lm->config.rotary_pairs;
    if (pairs == 0) return SAET_NONE;
    saet_tensor angles =
        saet_temporary(c, saet_empty(c, SAET_SHAPE(tokens, pairs), SAET_F32, SAET_CPU));
    float *values = saet_write(c, angles).data;
    for (int64_t pair = 0; values && pair < pairs; pair++) {
        float step = (float)frequency(&lm->config.rotary[kind], pair, pairs);
        for (int64_t position = 0; position < tokens; position++)
            values[position * pairs + pair] = (float)position * step;
    }
    return saet_to(c, angles, lm->device);
}

static saet_tensor attention(running b, saet_tensor x) {
    saet_ctx *c = b.c;
    const block *w = b.weights;
    int64_t contexts = saet_dim(c, x, 0), tokens = saet_dim(c, x, 1);
    saet_shape in_heads = SAET_SHAPE(contexts, tokens, -1, b.config->head_width);

    x = norm(c, b.config, w->norm1, x, b.inner);
    saet_tensor q = saet_reshape(c, linear(c, w->q, x, SAET_F32), in_heads);
    saet_tensor k = saet_reshape(c, linear(c, w->k, x, SAET_F32), in_heads);
    saet_tensor v = saet_reshape(c, linear(c, w->v, x, b.inner), in_heads);
    q = norm_if_any(b, w->q_norm, q);
    k = norm_if_any(b, w->k_norm, k);
    if (!saet_is_none(b.angles)) {
        q = saet_rotary(c, q, b.angles);
        k = saet_rotary(c, k, b.angles);
    }
    saet_tensor z = saet_attention(c, q, k, v, &b.config->attention[b.config->kinds[b.index]]);
    z = hook(b, SAET_HOOK_Z, saet_reshape(c, z, SAET_SHAPE(contexts, tokens, -1)));
    saet_tensor added = norm_if_any(b, w->after_attention, linear(c, w->output, z, SAET_F32));
    return hook(b, SAET_HOOK_ATTN_OUT, added);
}

/* One hook lies inside this norm, which must then be done in two halves. */
static saet_tensor mlp_input(running b, saet_tensor x) {
    layer l = b.weights->norm2, plain = {SAET_NONE, SAET_NONE};
    if (!is_hooked(b, SAET_HOOK_NORMALIZED)) return norm(b.c, b.config, l, x, b.inner);
    x = hook(b, SAET_HOOK_NORMALIZED, norm(b.c, b.config, plain, x, SAET_F32));
    x = saet_mul(b.c, x, l.weight);
    return saet_is_none(l.bias) ? x : saet_add(b.c, x, l.bias);
}

static saet_tensor neurons(running b, saet_tensor x) {
    saet_ctx *c = b.c;
    const block *w = b.weights;
    saet_activation f = b.config->activation;
    if (!saet_is_none(w->gate.weight))
        return saet_activation_mul(c, linear(c, w->gate, x, b.inner), linear(c, w->up, x, b.inner),
                                   f);
    if (f == SAET_GELU) return saet_linear_gelu(c, x, w->up.weight, w->up.bias, b.inner);
    saet_tensor up = linear(c, w->up, x, b.inner);
    return f == SAET_GELU_ERF ? saet_gelu_erf(c, up)
           : f == SAET_SILU   ? saet_silu(c, up)
                              : saet_relu(c, up);
}

static saet_tensor mlp(running b, saet_tensor x) {
    x = hook(b, SAET_HOOK_MLP_IN, mlp_input(b, x));
    x = hook(b, SAET_HOOK_MLP_POST, neurons(b, x));
    x = norm_if_any(b, b.weights->after_mlp, linear(b.c, b.weights->down, x, SAET_F32));
    return hook(b, SAET_HOOK_MLP_OUT, x);
}

static saet_tensor run_block(running b, saet_tensor x) {
    x = hook(b, SAET_HOOK_RESID_PRE, x);
    saet_tensor middle = hook(b, SAET_HOOK_RESID_MID, saet_add(b.c, x, attention(b, x)));
    saet_tensor added = mlp(b, b.config->is_parallel ? x : middle);
    return hook(b, SAET_HOOK_RESID_POST, saet_add(b.c, middle, added));
}

saet_tensor saet_lm_embed(saet_ctx *c, saet_lm *lm, saet_tensor tokens) {
    if (!saet_lm_need(c, lm, EMBEDDING_STAGE, 0)) return SAET_NONE;
    const lm_config *config = &lm->config;
    saet_shape shape = saet_shape_of(c, tokens);
    if (shape.rank != 2 || saet_count(c, tokens) == 0 || shape.dims[1] > config->positions)
        saet_fail(c, SAET_ERROR_SHAPE,
                  "%s takes ids [contexts, tokens] with 1 to %" PRId64 " tokens, not %s", lm->name,
                  config->positions, saet_shape_text(shape).text);
    saet_tensor x = saet_gather(c, lm->embed.weight, saet_to(c, tokens, lm->device));
    x = saet_cast(c, x, SAET_F32);
    if (is_gemma(config->family)) return saet_scale(c, x, sqrt((double)config->width));
    if (saet_is_none(lm->positions.weight)) return x;
    return saet_add(
        c, x, saet_cast(c, saet_slice(c, lm->positions.weight, 0, 0, shape.dims[1]), SAET_F32));
}

/* A handle of our own to the same rows, which outlives the scope. */
static saet_tensor kept_view(saet_ctx *c, saet_tensor t) {
    return saet_keep(c, saet_reshape(c, t, saet_shape_of(c, t)));
}

saet_tensor saet_lm_blocks(saet_ctx *c, saet_lm *lm, saet_tensor stream, int first, int end,
                           const saet_visitor *visitor) {
    int blocks = saet_lm_describe(c, lm).blocks;
    if (first < 0 || first > end || end > blocks)
        saet_fail(c, SAET_ERROR_ARGUMENT, "cannot run the blocks from %d up to %d of %d", first,
                  end, blocks);
    if (saet_shape_of(c, stream).rank != 3)
        saet_fail(c, SAET_ERROR_SHAPE, "the stream must be [contexts, tokens, width]");
    if (!saet_lm_need(c, lm, first, end)) return SAET_NONE;

    saet_tensor angles[ATTENTION_KINDS] = {SAET_NONE};
    for (int i = first; i < end; i++) {
        attention_kind kind = lm->config.kinds[i];
        if (saet_is_none(angles[kind]))
            angles[kind] = rotary_angles(c, lm, kind, saet_dim(c, stream, 1));
    }

    /* All that a block makes is released as it ends, but for what the tape needs. */
    saet_tensor x = kept_view(c, stream);
    for (int i = first; i < end; i++) {
        saet_scope scope = saet_scope_begin(c);
        running b = {c,
                     &lm->config,
                     visitor,
                     i,
                     &lm->blocks[i],
                     angles[lm->config.kinds[i]],
                     inner_dtype(c, lm->device)};
        x = kept_view(c, run_block(b, saet_temporary(c, x)));
        saet_scope_end(c, scope);
    }
    return saet_temporary(c, x);
}

static saet_tensor note_rows(saet_ctx *c, int index, saet_tensor rows, void *user) {
    ((saet_tensor *)user)[index] = kept_view(c, rows);
    return rows;
}

void saet_lm_rows(saet_ctx *c, saet_lm *lm, saet_tensor tokens, const saet_hook *hooks, int count,
                  saet_tensor *rows) {
    if (!saet_is_given(c, hooks, "the hooks") || !saet_is_given(c, rows, "the place for the rows"))
        return;
    int end = 0;
    for (int i = 0; i < count; i++) {
        rows[i] = SAET_NONE;
        end = (int)max_i64(end, hooks[i].block + (hooks[i].point != SAET_HOOK_RESID_PRE));
    }
    saet_scope scope = saet_scope_begin(c);
    saet_visitor visitor = {hooks, count, note_rows, rows};
    saet_tensor x = saet_lm_blocks(c, lm, saet_lm_embed(c, lm, tokens), 0, end, &visitor);
    for (int i = 0; i < count; i++)
        if (hooks[i].block == end) rows[i] = kept_view(c, x);
    saet_scope_end(c, scope);
    for (int i = 0; i < count; i++) saet_temporary(c, rows[i]);
}

/* The head: a last norm, and then a score for each token that could come next. */

static saet_tensor unembedding(saet_ctx *c, saet_lm *lm) {
    int head = saet_lm_describe(c, lm).blocks;
    if (!saet_lm_need(c, lm, EMBEDDING_STAGE, 0) || !saet_lm_need(c, lm, head, head + 1))
        return SAET_NONE;
    return lm->config.is_tied ? lm->embed.weight : lm->unembed.weight;
}

static saet_tensor last_rows(saet_ctx *c, const saet_lm *lm, saet_tensor stream) {
    return saet_reshape(c, norm(c, &lm->config, lm->final_norm, stream, SAET_F32),
                        SAET_SHAPE(-1, lm->config.width));
}

saet_tensor saet_lm_logits(saet_ctx *c, saet_lm *lm, saet_tensor stream) {
    saet_tensor unembed = unembedding(c, lm);
    if (!saet_ok(c)) return SAET_NONE;
    saet_tensor logits = saet_mixed_linear(
        c, norm(c, &lm->config, lm->final_norm, stream, SAET_F32), unembed, SAET_NONE, SAET_F32);
    double cap = lm->config.logit_cap;
    return cap > 0 ? saet_scale(c, saet_tanh(c, saet_scale(c, logits, 1 / cap)), cap) : logits;
}

saet_tensor saet_lm_direct_logits(saet_ctx *c, saet_lm *lm, saet_tensor directions) {
    saet_tensor unembed = unembedding(c, lm), x = directions;
    if (!saet_ok(c)) return SAET_NONE;
    if (is_gpt(lm->config.family)) { /* LayerNorm takes the mean out */
        saet_shape column = saet_shape_of(c, x);
        if (column.rank > 0) column.dims[column.rank - 1] = 1;
        x = saet_sub(c, x, saet_reshape(c, saet_mean(c, x, -1), column));
    }
    return saet_mixed_linear(c, saet_mul(c, x, lm->final_norm.weight), unembed, SAET_NONE,
                             SAET_F32);
}

saet_tensor saet_lm_cross_entropy(saet_ctx *c, saet_lm *lm, saet_tensor stream,
                                  saet_tensor tokens) {
    saet_tensor unembed = unembedding(c, lm);
    if (!saet_ok(c)) return SAET_NONE;
    int64_t length = saet_dim(c, stream, 1);
    saet_tensor x = last_rows(c, lm, saet_slice(c, stream, 1, 0, length - 1));
    saet_tensor next = saet_slice(c, saet_to(c, tokens, lm->device), 1, 1, saet_dim(c, tokens, 1));
    saet_tensor losses = saet_linear_cross_entropy(
        c, x, unembed, saet_reshape(c, next, SAET_SHAPE(-1)), lm->config.logit_cap);
    return saet_reshape(c, losses, SAET_SHAPE(saet_dim(c, stream, 0), length - 1));
}

saet_tensor saet_lm_kl(saet_ctx *c, saet_lm *lm, saet_tensor stream, saet_tensor reference) {
    saet_tensor unembed = unembedding(c, lm);
    if (!saet_ok(c)) return SAET_NONE;
    saet_tensor kl = saet_linear_kl(c, last_rows(c, lm, stream), unembed,
                                    last_rows(c, lm, reference), lm->config.logit_cap);
    return saet_reshape(c, kl, SAET_SHAPE(saet_dim(c, stream, 0), saet_dim(c, stream, 1)));
}
