/** \file
    The dense ops. Their results live until the tape is reset or their scope ends.

    Each op runs on the CPU and on CUDA, and its inputs share one device. It takes the four float
    dtypes unless it says otherwise. Float operands share a dtype: nothing is promoted, so use
    saet_cast(). Inputs may be strided views, and may be empty. A negative axis counts from the end.
    NaN propagates. A factored gradient lists the rows to change, and is never built in full unless
    it is asked for (see saet_row_term). */
#ifndef SAETAPE_OPS_H
#define SAETAPE_OPS_H

#include "saetape/tensor.h"

SAET_BEGIN_DECLS

/* Element by element. Operands broadcast as in NumPy. */

/** A scalar with the dtype and device of `like`, and no gradient. */
SAET_API saet_tensor saet_constant(saet_ctx *c, saet_tensor like, double value);
/** a + b, for integers too, which wrap around. */
SAET_API saet_tensor saet_add(saet_ctx *c, saet_tensor a, saet_tensor b);
/** a - b, for integers too. */
SAET_API saet_tensor saet_sub(saet_ctx *c, saet_tensor a, saet_tensor b);
/** a * b, for integers and bools too. */
SAET_API saet_tensor saet_mul(saet_ctx *c, saet_tensor a, saet_tensor b);
/** a / b, for floats only. */
SAET_API saet_tensor saet_div(saet_ctx *c, saet_tensor a, saet_tensor b);
/** a == b, as bool. Like the other comparisons, it takes any dtype. */
SAET_API saet_tensor saet_equal(saet_ctx *c, saet_tensor a, saet_tensor b);
/** a != b, as bool. */
SAET_API saet_tensor saet_not_equal(saet_ctx *c, saet_tensor a, saet_tensor b);
/** a < b, as bool. */
SAET_API saet_tensor saet_less(saet_ctx *c, saet_tensor a, saet_tensor b);
/** a <= b, as bool. */
SAET_API saet_tensor saet_less_equal(saet_ctx *c, saet_tensor a, saet_tensor b);
/** a > b, as bool. */
SAET_API saet_tensor saet_greater(saet_ctx *c, saet_tensor a, saet_tensor b);
/** a >= b, as bool. */
SAET_API saet_tensor saet_greater_equal(saet_ctx *c, saet_tensor a, saet_tensor b);
/** -x. */
SAET_API saet_tensor saet_neg(saet_ctx *c, saet_tensor x);
/** |x|, with slope 0 at 0. */
SAET_API saet_tensor saet_abs(saet_ctx *c, saet_tensor x);
/** x * x. */
SAET_API saet_tensor saet_square(saet_ctx *c, saet_tensor x);
/** The square root of x: NaN below 0, and with an infinite slope at 0. */
SAET_API saet_tensor saet_sqrt(saet_ctx *c, saet_tensor x);
/** e^x, which is infinite where that overflows. */
SAET_API saet_tensor saet_exp(saet_ctx *c, saet_tensor x);
/** The natural logarithm: minus infinity at 0, and NaN below. */
SAET_API saet_tensor saet_log(saet_ctx *c, saet_tensor x);
/** The sine of x in radians. */
SAET_API saet_tensor saet_sin(saet_ctx *c, saet_tensor x);
/** The cosine of x in radians. */
SAET_API saet_tensor saet_cos(saet_ctx *c, saet_tensor x);
/** (e^x - e^-x) / (e^x + e^-x), between -1 and 1. */
SAET_API saet_tensor saet_tanh(saet_ctx *c, saet_tensor x);
/** 1 / (1 + exp(-x)). */
SAET_API saet_tensor saet_sigmoid(saet_ctx *c, saet_tensor x);
/** max(x, 0), with slope 0 at 0. NaN stays NaN. */
SAET_API saet_tensor saet_relu(saet_ctx *c, saet_tensor x);
/** GELU in its tanh form: 0.5 x (1 + tanh(sqrt(2 / pi) (x + 0.044715 x^3))). */
SAET_API saet_tensor saet_gelu(saet_ctx *c, saet_tensor x);
/** GELU in its exact form: 0.5 x (1 + erf(x / sqrt(2))). */
SAET_API saet_tensor saet_gelu_erf(saet_ctx *c, saet_tensor x);
/** x * sigmoid(x). */
SAET_API saet_tensor saet_silu(saet_ctx *c, saet_tensor x);
/** x * factor. */
SAET_API saet_tensor saet_scale(saet_ctx *c, saet_tensor x, double factor);
/** x held within [low, high]; either may be infinite. The slope is 1 on the bounds too. */
SAET_API saet_tensor saet_clamp(saet_ctx *c, saet_tensor x, double low, double high);
/** a where the bool `condition` holds, and b elsewhere. It takes any dtype. */
SAET_API saet_tensor saet_where(saet_ctx *c, saet_tensor condition, saet_tensor a, saet_tensor b);
/** 1 where z > threshold, and 0 elsewhere. The slope in z is 0. That in the threshold is a
    straight-through estimate: -1 / bandwidth where |z - threshold| < bandwidth / 2. */
SAET_API saet_tensor saet_step(saet_ctx *c, saet_tensor z, saet_tensor threshold, double bandwidth);
/** z where z > threshold, and 0 elsewhere. The slope in the threshold is an estimate likewise:
    -threshold / bandwidth in that window. */
SAET_API saet_tensor saet_jumprelu(saet_ctx *c, saet_tensor z, saet_tensor threshold,
                                   double bandwidth);

/** The activations of saet_activation_mul(). */
typedef enum {
    SAET_SILU = 0,    /**< as saet_silu(), which gives SwiGLU */
    SAET_RELU = 1,    /**< as saet_relu() */
    SAET_SIGMOID = 2, /**< as saet_sigmoid(), which gives GLU */
    SAET_GELU = 3,    /**< as saet_gelu() */
    SAET_GELU_ERF = 4 /**< as saet_gelu_erf() */
} saet_activation;
/** activation(a) * b in one pass each way, for equal shapes. */
SAET_API saet_tensor saet_activation_mul(saet_ctx *c, saet_tensor a, saet_tensor b,
                                         saet_activation activation);

/** In place of a reduction's axis, for a scalar result. Otherwise a reduction drops its axis. */
#define SAET_ALL_AXES INT32_MIN

/** The sum along an axis, in an order that depends only on the shape. Integers and bools sum
    to i64. */
SAET_API saet_tensor saet_sum(saet_ctx *c, saet_tensor x, int axis);
/** The sum along an axis divided by its length, for floats only. */
SAET_API saet_tensor saet_mean(saet_ctx *c, saet_tensor x, int axis);
/** The maximum along an axis, which must not be empty. The gradient goes to the first of equal
    values. */
SAET_API saet_tensor saet_max(saet_ctx *c, saet_tensor x, int axis);
/** The Euclidean norm over the last axis. A zero row has gradient 0, and a matrix gets a factored
    gradient. */
SAET_API saet_tensor saet_row_norms(saet_ctx *c, saet_tensor x);
/** Each row divided by its Euclidean norm; a zero row stays zero. */
SAET_API saet_tensor saet_normalize_rows(saet_ctx *c, saet_tensor x);
/** exp(x) / sum(exp(x)) along an axis. It does not overflow. */
SAET_API saet_tensor saet_softmax(saet_ctx *c, saet_tensor x, int axis);
/** x - log(sum(exp(x))) along an axis, which stays finite where the softmax rounds to 0. */
SAET_API saet_tensor saet_log_softmax(saet_ctx *c, saet_tensor x, int axis);
/** The mean of (a - b)^2 over all elements, for equal shapes. */
SAET_API saet_tensor saet_mse(saet_ctx *c, saet_tensor a, saet_tensor b);

/* Products. Transposed views cost nothing. */

/** [..., n, k] by [..., k, m]; the leading axes broadcast. */
SAET_API saet_tensor saet_matmul(saet_ctx *c, saet_tensor a, saet_tensor b);
/** x [..., in] times the transpose of weight [out, in], plus bias [out], which may be null. */
SAET_API saet_tensor saet_linear(saet_ctx *c, saet_tensor x, saet_tensor weight, saet_tensor bias);

/* The parts of a transformer. Where one takes a `dtype`, that is its result's: f64 for f64 `x`, and
   otherwise any other float. On a GPU, a result that only products will read is faster in bf16. */

/** saet_linear() for operands of any float dtypes, such as a bf16 weight for f32 `x`. The bias is
 * rounded to the result's dtype. */
SAET_API saet_tensor saet_mixed_linear(saet_ctx *c, saet_tensor x, saet_tensor weight,
                                       saet_tensor bias, saet_dtype dtype);
/** saet_gelu() of that. On a GPU a bf16 result takes no pass besides the product's. */
SAET_API saet_tensor saet_linear_gelu(saet_ctx *c, saet_tensor x, saet_tensor weight,
                                      saet_tensor bias, saet_dtype dtype);
/** (x - mean) / sqrt(variance + eps) over the last axis, times `gain` and plus `bias`. Those are
    vectors, and either may be null. */
SAET_API saet_tensor saet_layer_norm(saet_ctx *c, saet_tensor x, saet_tensor gain, saet_tensor bias,
                                     double eps, saet_dtype dtype);
/** x / sqrt(mean(x^2) + eps) over the last axis, times the vector `gain`, which may be null. */
SAET_API saet_tensor saet_rms_norm(saet_ctx *c, saet_tensor x, saet_tensor gain, double eps,
                                   saet_dtype dtype);
/** Rotary positions for x [contexts, tokens, heads, width], with angles [tokens, n] in radians.
    Each head's elements i and n + i are turned by angle i, and those from 2 n on stay. */
SAET_API saet_tensor saet_rotary(saet_ctx *c, saet_tensor x, saet_tensor angles);

/** How attention scores a key. All may be zero. */
typedef struct {
    double scale;    /**< multiplies the scores; 0: 1 / sqrt(width) */
    double soft_cap; /**< a score s becomes soft_cap * tanh(s / soft_cap); 0: it stays */
    int64_t window;  /**< a query sees so many keys, up to its own; 0: all up to its own */
} saet_attention_options;
/** A pointer to options with these fields set, and the others zero. */
#define SAET_ATTENTION(...) SAET_OPTIONS(saet_attention_options, __VA_ARGS__)
/** Causal attention, for q, k and v [contexts, tokens, heads, width]. k and v may have fewer heads,
    each of which serves equally many neighbouring heads of q. It takes a few queries at a time, so
    memory grows only in proportion to the tokens. `options` may be NULL.

    The result has v's dtype, which may be bf16 or f16 for f32 q and k. With bf16, a GPU uses its
    tensor cores: it rounds the softmax to bf16, and keeps 16 bits of q and k. */
SAET_API saet_tensor saet_attention(saet_ctx *c, saet_tensor q, saet_tensor k, saet_tensor v,
                                    const saet_attention_options *options);

/** Each row's -log softmax(logits)[target], in nats, for x [n, d] and ids `targets` [n]. The logits
    are saet_mixed_linear() of x and `weight` [vocabulary, d], soft-capped as attention's scores
   are. Only a few rows of them exist at a time. */
SAET_API saet_tensor saet_linear_cross_entropy(saet_ctx *c, saet_tensor x, saet_tensor weight,
                                               saet_tensor targets, double soft_cap);
/** Likewise each row's KL divergence, sum p log(p / q), where p is the softmax of the logits of
    `reference` [n, d], and q that of x's. */
SAET_API saet_tensor saet_linear_kl(saet_ctx *c, saet_tensor x, saet_tensor weight,
                                    saet_tensor reference, double soft_cap);

/* Views share their input's memory. They and the copies take any dtype. */

/** The same elements in a new shape. One size may be -1, and is then worked out. Copies if `x` is
    not row-major. If the first axis keeps its size, a factored gradient stays factored. */
SAET_API saet_tensor saet_reshape(saet_ctx *c, saet_tensor x, saet_shape shape);
/** A view with a new axis of size 1 at `axis`. */
SAET_API saet_tensor saet_unsqueeze(saet_ctx *c, saet_tensor x, int axis);
/** A view with two axes swapped. */
SAET_API saet_tensor saet_transpose(saet_ctx *c, saet_tensor x, int axis, int other_axis);
/** A view of positions [start, stop) along an axis. Along the first, a factored gradient stays
    factored. */
SAET_API saet_tensor saet_slice(saet_ctx *c, saet_tensor x, int axis, int64_t start, int64_t stop);
/** A view repeated to `shape`, as in NumPy. It cannot be written. */
SAET_API saet_tensor saet_broadcast(saet_ctx *c, saet_tensor x, saet_shape shape);
/** A view through which no gradient passes. */
SAET_API saet_tensor saet_detach(saet_ctx *c, saet_tensor x);

/* Copies. */

/** A row-major copy, which passes the gradient back. */
SAET_API saet_tensor saet_clone(saet_ctx *c, saet_tensor x);
/** `x` in another dtype; a view if it has that dtype. */
SAET_API saet_tensor saet_cast(saet_ctx *c, saet_tensor x, saet_dtype dtype);
/** `x` on another device; a view if it is there. A move of up to 64 MiB from a GPU does not wait,
    and reading its result waits only for that move. So to log a value, keep it and read it a step
    later. */
SAET_API saet_tensor saet_to(saet_ctx *c, saet_tensor x, saet_device device);
/** Tensors of one dtype joined along an axis. Their other axes must be equal. */
SAET_API saet_tensor saet_concat(saet_ctx *c, const saet_tensor *parts, int count, int axis);

/* Indexing. Ids are i32 or i64, and one outside its range, or negative, is SAET_ERROR_INDEX.
   Repeated ids add in a fixed order. */

/** out[i] = table[ids[i]], for a table [D, H] or [D] of any dtype, and ids of any shape. The table
    gets a factored gradient. */
SAET_API saet_tensor saet_gather(saet_ctx *c, saet_tensor table, saet_tensor ids);
/** A copy of dst [D, H] or [D], with src[i] added to row ids[i]. */
SAET_API saet_tensor saet_index_add(saet_ctx *c, saet_tensor dst, saet_tensor ids, saet_tensor src);
/** Zeros [N, columns], with values[n, j] added at [n, ids[n, j]]. `ids` is [N, K] or [K]. */
SAET_API saet_tensor saet_scatter_add_cols(saet_ctx *c, saet_tensor ids, saet_tensor values,
                                           int64_t columns);
/** out[..., j] = x[..., ids[..., j]], for any dtype. `ids` has x's leading axes, or none. */
SAET_API saet_tensor saet_take_along(saet_ctx *c, saet_tensor x, saet_tensor ids);
/** The positions (i64) at which a bool vector is true. With `count` -1 it waits to learn how many.
    Otherwise it gives exactly `count`, going on to the false positions if the true ones run out. */
SAET_API saet_tensor saet_nonzero(saet_ctx *c, saet_tensor mask, int64_t count);

/* Selection. The gradient goes to the selected elements. */

/** Which values are best. Equal ones come lowest id first, -0 equals +0, and NaN is the largest. */
typedef enum {
    SAET_LARGEST = 0, /**< in falling order */
    SAET_SMALLEST = 1 /**< in rising order */
} saet_order;
/** What saet_topk() gives. Both have the input's shape, with k for its last axis. */
typedef struct {
    saet_tensor values; /**< these carry the gradient */
    saet_tensor ids;    /**< i64: each value's position along that axis */
} saet_selection;
/** The k best of the last axis, best first, for any k from 0 to its length. Of [3, 2, 3, 2, 1, 1],
    the 3 largest have the ids [0, 2, 1]. */
SAET_API saet_selection saet_topk(saet_ctx *c, saet_tensor x, int64_t k, saet_order order);
/** `x`, with zeros in place of all but the k largest of the last axis. */
SAET_API saet_tensor saet_keep_topk(saet_ctx *c, saet_tensor x, int64_t k);

/** What saet_residual_em_score() gives. Both are [n, atoms], and carry gradients to both inputs. */
typedef struct {
    saet_tensor code; /**< c = dot(r, x) / max(|r|^2, 1e-12); with `nonneg`, at least 0 */
    saet_tensor relative_residual; /**< |c r - x|^2 / max(|x|^2, 1e-12), accurate for a close fit */
} saet_score;
/** How much of each row of x [n, d] is explained by each of its vectors r in recon [n, atoms, d]
    alone. It gives the best multiple c of r, and the share of the row's squared norm that is left.
    For x = [2, 1] and r = [1, 0] those are 2 and 0.2. `atoms` and `d` must be positive. */
SAET_API saet_score saet_residual_em_score(saet_ctx *c, saet_tensor x, saet_tensor recon,
                                           bool nonneg);

/** The figures of a row x and its reconstruction y. */
enum {
    SAET_ROW_ERROR = 0,  /**< |x - y|^2 */
    SAET_ROW_SPREAD = 1, /**< |x - origin|^2 */
    SAET_ROW_COSINE = 2, /**< of the angle between x and y; 0 if either is zero */
    SAET_ROW_FIGURES = 3 /**< how many there are */
};
/** What saet_compare_rows() gives. Neither carries a gradient. */
typedef struct {
    saet_tensor figures; /**< f64 [SAET_ROW_FIGURES, rows] */
    saet_tensor offsets; /**< f32 [rows, width]: x - origin */
} saet_row_comparison;
/** All that an evaluation needs of f32 rows x and y [rows, width] and an origin [width], in one
    pass. Sums are made in f64. */
SAET_API saet_row_comparison saet_compare_rows(saet_ctx *c, saet_tensor x, saet_tensor y,
                                               saet_tensor origin);

SAET_END_DECLS
#endif
