/** \file
    Sparse codes, the fused encoders that make them and the decoders that read them.

    A code is one row's activations of the latents, nearly all of which are 0. The rules of ops.h
    hold here too, and selection settles ties as saet_order says. */
#ifndef SAETAPE_CODES_H
#define SAETAPE_CODES_H

#include "saetape/tensor.h"

SAET_BEGIN_DECLS

/** A batch of codes, which stands for a sparse matrix [rows, latents]. It lives like an op's
    result. */
typedef struct {
    saet_tensor handle; /**< for saet_keep() and saet_free() only: it is no input for an op */
} saet_codes;

/** How codes are stored, which is the shape of their values. */
typedef enum {
    SAET_CODES_FIXED = 0,   /**< values and ids [rows, k] */
    SAET_CODES_VARYING = 1, /**< values and ids [entries], row after row */
    SAET_CODES_DENSE = 2    /**< values [rows, latents], and no ids */
} saet_codes_form;

/** Codes in the fixed form, from ids and values [rows, k]. Repeated ids add. */
SAET_API saet_codes saet_codes_from_ids(saet_ctx *c, saet_tensor ids, saet_tensor values,
                                        int64_t latents);
/** Codes in the varying form, from a CSR matrix: row r has the entries from offsets[r] up to, but
    not including, offsets[r + 1]. */
SAET_API saet_codes saet_codes_from_csr(saet_ctx *c, saet_tensor offsets, saet_tensor ids,
                                        saet_tensor values, int64_t latents);
/** Codes in the dense form over a matrix [rows, latents], with no copy. */
SAET_API saet_codes saet_codes_from_dense(saet_ctx *c, saet_tensor dense);
/** The same entries with other values, of the same shape. */
SAET_API saet_codes saet_codes_with_values(saet_ctx *c, saet_codes codes, saet_tensor values);
/** The same codes in the varying form, without their zeros. Waits once for the count. */
SAET_API saet_codes saet_codes_compress(saet_ctx *c, saet_codes codes);
/** The matrix [rows, latents]. Repeated ids add. */
SAET_API saet_tensor saet_codes_to_dense(saet_ctx *c, saet_codes codes);

/** How they are stored, which for saet_linear_threshold() depends on the data. */
SAET_API saet_codes_form saet_codes_form_of(saet_ctx *c, saet_codes codes);
/** The shape of the matrix that they stand for, whatever their form. */
SAET_API saet_shape saet_codes_shape(saet_ctx *c, saet_codes codes);
/** The values, an ordinary tensor that carries the gradient. Apply any op to it, and put the
    result back with saet_codes_with_values(). */
SAET_API saet_tensor saet_codes_values(saet_ctx *c, saet_codes codes);
/** Each value's latent: i32, unless the caller gave i64. The dense form has none. */
SAET_API saet_tensor saet_codes_ids(saet_ctx *c, saet_codes codes);
/** Where each row's entries start, and then their total: i64 [rows + 1]. Only the varying form has
    them. */
SAET_API saet_tensor saet_codes_offsets(saet_ctx *c, saet_codes codes);
/** Looks up each value's latent in the vector `per_latent` [latents], such as their thresholds. The
    result broadcasts against saet_codes_values(), in any form. */
SAET_API saet_tensor saet_codes_gather(saet_ctx *c, saet_codes codes, saet_tensor per_latent);
/** How many non-zero values each latent has: i64 [latents]. */
SAET_API saet_tensor saet_codes_counts(saet_ctx *c, saet_codes codes);

/** The encoders select from z = (x - pre_bias) * transpose(weight) + bias without storing all of z.
    x is [..., d], whose leading axes are the rows, and weight is [latents, d]. The weight and both
    biases get gradients, and the weight's is factored unless the codes are dense. */
typedef struct {
    saet_tensor bias;     /**< [latents], or null */
    saet_tensor pre_bias; /**< [d], or null */
    /** [latents], or null: select by z times this, which gets no gradient. The values are still
        z. */
    saet_tensor rank_by;
    bool keep_negative; /**< the top-k encoders: no ReLU on the selected values */
    bool always_sparse; /**< the threshold encoder: never the dense form */
    double absent; /**< the threshold encoder: the dense form's value where z is not selected */
} saet_encoder_options;
/** SAET_ENCODER(.bias = b_enc, .pre_bias = b_dec) */
#define SAET_ENCODER(...) SAET_OPTIONS(saet_encoder_options, __VA_ARGS__)

/** The ReLU of each row's k largest z, best first, in the fixed form. In SAET_PRECISION_8BIT, a
    few of those near the k-th place may give way to the next best. The values are still z's. */
SAET_API saet_codes saet_linear_topk(saet_ctx *c, saet_tensor x, saet_tensor weight, int64_t k,
                                     const saet_encoder_options *options);
/** The same in the dense form, for a k too large for the sparse kernels. */
SAET_API saet_codes saet_linear_keep_topk(saet_ctx *c, saet_tensor x, saet_tensor weight, int64_t k,
                                          const saet_encoder_options *options);
/** The ReLU of the k * rows largest z of the whole batch, in the varying form. */
SAET_API saet_codes saet_linear_batch_topk(saet_ctx *c, saet_tensor x, saet_tensor weight,
                                           int64_t k, const saet_encoder_options *options);
/** Keeps each z above its latent's `threshold`, which is [latents], a scalar, or null for 0, and
    gets no gradient. Waits once for the count, and gives the dense form when over 1/32 of z is
    selected. */
SAET_API saet_codes saet_linear_threshold(saet_ctx *c, saet_tensor x, saet_tensor weight,
                                          saet_tensor threshold,
                                          const saet_encoder_options *options);
/** The k * rows largest of x [..., n] over all rows together, in the varying form. */
SAET_API saet_codes saet_batch_topk(saet_ctx *c, saet_tensor x, int64_t k);

/** Decodes: codes * weight [latents, d] + bias [d], which may be null. Unless the codes are dense,
    the weight gets a factored gradient (see saet_row_term). */
SAET_API saet_tensor saet_sparse_linear(saet_ctx *c, saet_codes codes, saet_tensor weight,
                                        saet_tensor bias);
/** The same from latents [start, stop) alone. `weight` still has every latent's row. */
SAET_API saet_tensor saet_sparse_linear_range(saet_ctx *c, saet_codes codes, saet_tensor weight,
                                              saet_tensor bias, int64_t start, int64_t stop);

/** What the decoders that measure their own error give. */
typedef struct {
    saet_tensor mse;      /**< a scalar, which carries the gradient */
    saet_tensor residual; /**< target minus the reconstruction; carries no gradient */
} saet_fit;
/** saet_mse() of saet_sparse_linear() against `target` [rows, d]. It is faster than those two,
    since the forward and the backward together read the weights once. */
SAET_API saet_fit saet_sparse_linear_mse(saet_ctx *c, saet_codes codes, saet_tensor weight,
                                         saet_tensor bias, saet_tensor target);
/** A limit of saet_sparse_linear_nested_mse(). */
enum {
    SAET_MAX_PREFIXES = 16 /**< the most nested dictionaries */
};
/** Matryoshka's loss: the mean of saet_sparse_linear_mse() over nested dictionaries, the i-th of
    which is the first prefixes[i] latents. No prefix may be shorter than the one before. The
    residual is the last one's. */
SAET_API saet_fit saet_sparse_linear_nested_mse(saet_ctx *c, saet_codes codes, saet_tensor weight,
                                                saet_tensor bias, saet_tensor target,
                                                const int64_t *prefixes, int count);

/** A limit. */
enum {
    SAET_MAX_LAYERS = 256 /**< in a model or a suite */
};
/** Layer l of L, for saet_cross_layer_mse(). */
typedef struct {
    saet_codes codes;   /**< [rows, latents] */
    saet_tensor weight; /**< [latents, (L - l) d]: what it adds to its own and all later targets */
    saet_tensor bias;   /**< [d], for its own target; or null */
    saet_tensor target; /**< [rows, d] */
    double scale;       /**< multiplies that target's error */
} saet_decoder_layer;
/** saet_all_sum(), where each rank has some of the latents (see dist.h); otherwise NULL. */
typedef saet_tensor (*saet_sum_of_shards)(saet_ctx *c, saet_tensor x);
/** A cross-layer transcoder's loss: the sum over the layers of `scale` times the saet_mse() of the
    target's reconstruction. The residual is [rows, L d]. With `sharded`, it is collective. */
SAET_API saet_fit saet_cross_layer_mse(saet_ctx *c, const saet_decoder_layer *layers, int count,
                                       saet_sum_of_shards sharded);

SAET_END_DECLS
#endif
