/* The cases: how to run each op, and the table itself. */
#include "cases/references.h"
#include "saetape/dist.h"

#include <math.h>

#pragma GCC diagnostic ignored "-Wunused-parameter"
// NOLINTBEGIN(misc-unused-parameters)

#define FORMULA(name, value)                                                                       \
    static double name##_formula(double a, double b, const op_case *self) {                        \
        return value;                                                                              \
    }
FORMULA(add, a + b)
FORMULA(sub, a - b)
FORMULA(mul, (a * b))
FORMULA(div, a / b)
FORMULA(equal, a == b)
FORMULA(not_equal, a != b)
FORMULA(less, a < b)
FORMULA(less_equal, a <= b)
FORMULA(greater, a > b)
FORMULA(greater_equal, a >= b)
FORMULA(neg, -a)
FORMULA(abs, fabs(a))
FORMULA(square, pow(a, 2))
FORMULA(sqrt, sqrt(a))
FORMULA(exp, exp(a))
FORMULA(log, log(a))
FORMULA(sin, sin(a))
FORMULA(cos, cos(a))
FORMULA(tanh, tanh(a))
FORMULA(sigmoid, 0.5 + 0.5 * tanh(a / 2))
FORMULA(relu, fmax(a, 0))
FORMULA(gelu, 0.5 * a * (1 + tanh(sqrt(2 / M_PI) * (a + 0.044715 * pow(a, 3)))))
FORMULA(gelu_erf, 0.5 * a * erfc(-a / sqrt(2)))
FORMULA(silu, a / (1 + exp(-a)))
FORMULA(scale, (a * self->p))
FORMULA(clamp, fmin(fmax(a, self->p), self->q))
FORMULA(jumprelu, a > b ? a : 0)
FORMULA(first, a)

static double activation_mul_formula(double a, double b, const op_case *self) {
    static double (*const activations[])(double, double, const op_case *) = {
        silu_formula, relu_formula, sigmoid_formula, gelu_formula, gelu_erf_formula};
    return activations[(int)self->p](a, 0, self) * b;
}

#define RUN(name, result)                                                                          \
    static void run_##name(saet_ctx *c, const saet_tensor *in, saet_tensor *out, void *user) {     \
        __attribute__((unused)) const op_case *self = user;                                        \
        out[0] = result;                                                                           \
    }

RUN(unary, self->unary(c, in[0]))
RUN(binary, self->binary(c, in[0], in[1]))
RUN(along_axis, self->along_axis(c, in[0], (int)self->p))
RUN(scale, saet_scale(c, in[0], self->p))
RUN(clamp, saet_clamp(c, in[0], self->p, self->q))
RUN(where, saet_where(c, in[0], in[1], in[2]))
RUN(step, saet_step(c, in[0], in[1], self->p))
RUN(jumprelu, saet_jumprelu(c, in[0], in[1], self->p))
RUN(activation_mul, saet_activation_mul(c, in[0], in[1], (saet_activation)self->p))
RUN(constant, saet_constant(c, in[0], self->p))
RUN(transposed_matmul,
    saet_matmul(c, saet_transpose(c, in[0], 0, 1), saet_transpose(c, in[1], 0, 1)))
RUN(linear, saet_linear(c, in[0], in[1], in[2]))
RUN(mixed_linear,
    saet_mixed_linear(c, in[0], saet_cast(c, in[1], SAET_F64), in[2], saet_dtype_of(c, in[0])))
RUN(linear_gelu, saet_linear_gelu(c, in[0], in[1], in[2], saet_dtype_of(c, in[0])))
RUN(layer_norm, saet_layer_norm(c, in[0], in[1], in[2], self->p, saet_dtype_of(c, in[0])))
RUN(rms_norm, saet_rms_norm(c, in[0], in[1], self->p, saet_dtype_of(c, in[0])))
RUN(attention, saet_attention(c, in[0], in[1], in[2],
                              SAET_ATTENTION(.soft_cap = self->p, .window = (int64_t)self->q)))
RUN(linear_cross_entropy, saet_linear_cross_entropy(c, in[0], in[1], in[2], self->p))
RUN(linear_kl, saet_linear_kl(c, in[0], in[1], in[2], self->p))
RUN(reshape, saet_reshape(c, in[0], SAET_SHAPE(-1)))
RUN(transpose, saet_transpose(c, in[0], 0, -1))
RUN(slice, saet_slice(c, in[0], -1, saet_dim(c, in[0], -1) / 3, saet_dim(c, in[0], -1)))
RUN(broadcast, saet_broadcast(c, in[0], saet_shape_of(c, in[1])))
RUN(cast, saet_cast(c, in[0], SAET_F64))
RUN(to, saet_to(c, saet_to(c, in[0], SAET_CPU), saet_device_of(c, in[0])))
RUN(concat, saet_concat(c, (saet_tensor[]){in[0], in[1], in[0]}, 3, -1))
RUN(index_add, saet_index_add(c, in[0], in[1], in[2]))
RUN(scatter_add_cols, saet_scatter_add_cols(c, in[1], in[0], saet_dim(c, in[2], 0)))
RUN(nonzero, saet_nonzero(c, in[0], self->p < 0 ? -1 : case_k(self, saet_count(c, in[0]))))
RUN(all_gather, saet_all_gather(c, in[0], (int)self->p))
RUN(keep_topk, saet_keep_topk(c, in[0], case_k(self, saet_dim(c, in[0], -1))))
RUN(batch_topk,
    saet_codes_to_dense(c, saet_batch_topk(c, in[0], case_k(self, saet_dim(c, in[0], -1)))))

static void run_topk(saet_ctx *c, const saet_tensor *in, saet_tensor *out, void *user) {
    const op_case *self = user;
    saet_selection best = saet_topk(c, in[0], case_k(self, saet_dim(c, in[0], -1)),
                                    self->q != 0 ? SAET_SMALLEST : SAET_LARGEST);
    out[0] = best.values;
    out[1] = best.ids;
}

/* It takes only f32, which holds a grid's values exactly. */
static void run_compare_rows(saet_ctx *c, const saet_tensor *in, saet_tensor *out, void *user) {
    saet_row_comparison rows =
        saet_compare_rows(c, saet_cast(c, in[0], SAET_F32), saet_cast(c, in[1], SAET_F32),
                          saet_cast(c, in[2], SAET_F32));
    out[0] = rows.figures;
    out[1] = rows.offsets;
}

static void run_residual_em(saet_ctx *c, const saet_tensor *in, saet_tensor *out, void *user) {
    saet_score score = saet_residual_em_score(c, in[0], in[1], ((const op_case *)user)->p != 0);
    out[0] = score.code;
    out[1] = score.relative_residual;
}

/* Inputs past a case's last are null. */
#define ENCODER                                                                                    \
    SAET_ENCODER(.bias = in[2], .pre_bias = in[3], .rank_by = in[4],                               \
                 .keep_negative = self->q != 0, .always_sparse = self->q != 0)

static void run_linear_topk(saet_ctx *c, const saet_tensor *in, saet_tensor *out, void *user) {
    const op_case *self = user;
    saet_codes codes =
        saet_linear_topk(c, in[0], in[1], case_k(self, saet_dim(c, in[1], 0)), ENCODER);
    out[0] = saet_codes_values(c, codes);
    out[1] = saet_codes_ids(c, codes);
}

static saet_tensor shifted(saet_ctx *c, saet_tensor t, double by) {
    return saet_is_none(t) ? t : saet_add(c, t, saet_constant(c, t, by));
}

RUN(linear_keep_topk,
    saet_codes_values(c, saet_linear_keep_topk(c, in[0], in[1], case_k(self, saet_dim(c, in[1], 0)),
                                               ENCODER)))
RUN(linear_batch_topk,
    saet_codes_to_dense(c, saet_linear_batch_topk(c, in[0], in[1],
                                                  case_k(self, saet_dim(c, in[1], 0)), ENCODER)))
RUN(linear_threshold,
    saet_codes_to_dense(c, saet_linear_threshold(c, in[0], in[1], shifted(c, in[5], self->p),
                                                 ENCODER)))

/* Codes in the form that q names, from values and ids [rows, k] and a tensor [latents, ...]. */
static saet_codes codes_in_form(saet_ctx *c, const saet_tensor *in, const op_case *self) {
    int64_t rows = saet_dim(c, in[0], 0), k = saet_dim(c, in[0], 1),
            latents = saet_dim(c, in[2], 0);
    saet_codes fixed = saet_codes_from_ids(c, in[1], in[0], latents);
    if (self->q == SAET_CODES_FIXED) return fixed;
    if (self->q == SAET_CODES_DENSE) return saet_codes_from_dense(c, saet_codes_to_dense(c, fixed));
    saet_tensor offsets =
        saet_temporary(c, saet_empty(c, SAET_SHAPE(rows + 1), SAET_I32, SAET_CPU));
    saet_array starts = saet_write(c, offsets);
    for (int64_t row = 0; row < starts.count; row++)
        ((int32_t *)starts.data)[row] = (int32_t)(row * k);
    return saet_codes_from_csr(c, saet_to(c, offsets, saet_device_of(c, in[0])),
                               saet_reshape(c, in[1], SAET_SHAPE(-1)),
                               saet_reshape(c, in[0], SAET_SHAPE(-1)), latents);
}

RUN(to_dense, saet_codes_to_dense(c, codes_in_form(c, in, self)))
RUN(compress, saet_codes_to_dense(c, saet_codes_compress(c, codes_in_form(c, in, self))))
RUN(counts, saet_codes_counts(c, codes_in_form(c, in, self)))
RUN(sparse_linear,
    saet_sparse_linear_range(c, codes_in_form(c, in, self), in[2], in[3],
                             self->p != 0 ? saet_dim(c, in[2], 0) / 3 : 0, saet_dim(c, in[2], 0)))
RUN(sparse_linear_mse,
    saet_sparse_linear_mse(c, codes_in_form(c, in, self), in[2], in[3], in[4]).mse)
/* The prefixes are each a quarter of the latents longer, so the last quarter is in none. */
RUN(nested_mse,
    saet_sparse_linear_nested_mse(c, codes_in_form(c, in, self), in[2], in[3], in[4],
                                  (int64_t[]){saet_dim(c, in[2], 0) / 4, saet_dim(c, in[2], 0) / 2,
                                              3 * saet_dim(c, in[2], 0) / 4},
                                  3)
        .mse)
/* Two layers with the same codes and target. Input 5 is what the first adds to the second. */
RUN(cross_layer_mse,
    saet_cross_layer_mse(c,
                         (saet_decoder_layer[]){
                             {codes_in_form(c, in, self),
                              saet_concat(c, (saet_tensor[]){in[2], in[5]}, 2, 1), in[3], in[4], 1},
                             {codes_in_form(c, in, self), in[2], SAET_NONE, in[4], 0.25}},
                         2, NULL)
        .mse)
// NOLINTEND(misc-unused-parameters)

#define CASE(name, spec, runner, meaning, ...)                                                     \
    {                                                                                              \
        .op = #name, .inputs = spec, .run = run_##runner, .reference = reference_##meaning,        \
        __VA_ARGS__                                                                                \
    }
#define PLAIN_CASE(name, spec, ...) CASE(name, spec, name, name, __VA_ARGS__)
#define UNARY_CASE(name, spec)                                                                     \
    CASE(name, spec, unary, formula, .unary = saet_##name, .formula = name##_formula)
#define BINARY_CASE(name, spec, more)                                                              \
    CASE(name, spec, binary, formula, .binary = saet_##name, .formula = name##_formula,            \
         .flags = (more))
#define COMPARISON_CASE(name) BINARY_CASE(name, "g[ab] g[b]", NO_GRADIENT | TAKES_INTEGERS)
#define AXIS_CASE(name, spec, axis, more)                                                          \
    CASE(name, spec, along_axis, name, .along_axis = saet_##name, .p = (axis), .flags = (more))
#define ACTIVATION_CASE_OF(activation)                                                             \
    CASE(activation_mul, "x[ab] x[ab]", activation_mul, formula,                                   \
         .formula = activation_mul_formula, .p = (activation))
#define FULL_ENCODER "g[ac] g[bc] g[b] g[c] g[b]"
#define DECODER "x[ad] ib[ad] x[bc] x[c]"

const op_case op_cases[] = {
    BINARY_CASE(add, "g[ab] g[ab]", TAKES_INTEGERS),
    BINARY_CASE(add, "x[a1c] x[d1]", 0),
    BINARY_CASE(sub, "g[] g[ab]", TAKES_INTEGERS),
    BINARY_CASE(sub, "x[ab] x[b]", 0),
    BINARY_CASE(mul, "g[ab] g[a1]", TAKES_INTEGERS),
    BINARY_CASE(mul, "x[ab] x[ab]", 0),
    BINARY_CASE(div, "x[b] p[ab]", 0),
    BINARY_CASE(div, "x[ab] p[a1]", 0),
    COMPARISON_CASE(equal),
    COMPARISON_CASE(not_equal),
    COMPARISON_CASE(less),
    COMPARISON_CASE(less_equal),
    COMPARISON_CASE(greater),
    COMPARISON_CASE(greater_equal),
    UNARY_CASE(neg, "x[ab]"),
    UNARY_CASE(abs, "x[ab]"),
    UNARY_CASE(square, "x[ab]"),
    UNARY_CASE(sqrt, "p[ab]"),
    UNARY_CASE(exp, "x[ab]"),
    UNARY_CASE(log, "p[ab]"),
    UNARY_CASE(sin, "x[ab]"),
    UNARY_CASE(cos, "x[ab]"),
    UNARY_CASE(tanh, "x[ab]"),
    UNARY_CASE(sigmoid, "x[ab]"),
    UNARY_CASE(relu, "x[ab]"),
    UNARY_CASE(gelu, "x[ab]"),
    UNARY_CASE(gelu_erf, "x[ab]"),
    UNARY_CASE(silu, "x[ab]"),
    CASE(scale, "x[ab]", scale, formula, .formula = scale_formula, .p = -1.5),
    CASE(clamp, "x[ab]", clamp, formula, .formula = clamp_formula, .p = -0.5, .q = 0.75),
    PLAIN_CASE(where, "m[ab] g[b] g[a1]", .flags = TAKES_INTEGERS),
    CASE(step, "x[ab] x[b]", step, formula, .formula = greater_formula, .p = 0.5,
         .flags = STRAIGHT_THROUGH),
    CASE(jumprelu, "x[ab] x[b]", jumprelu, formula, .formula = jumprelu_formula, .p = 0.5,
         .flags = STRAIGHT_THROUGH),
    ACTIVATION_CASE_OF(SAET_SILU),
    ACTIVATION_CASE_OF(SAET_RELU),
    ACTIVATION_CASE_OF(SAET_SIGMOID),
    ACTIVATION_CASE_OF(SAET_GELU),
    ACTIVATION_CASE_OF(SAET_GELU_ERF),
    PLAIN_CASE(constant, "g[a]", .p = 3, .flags = NO_GRADIENT | TAKES_INTEGERS),

    AXIS_CASE(sum, "g[ab]", SAET_ALL_AXES, TAKES_INTEGERS),
    AXIS_CASE(sum, "g[abd]", 1, TAKES_INTEGERS),
    AXIS_CASE(sum, "x[ab]", 0, 0),
    AXIS_CASE(sum, "x[ab]", -1, 0),
    AXIS_CASE(mean, "x[ab]", SAET_ALL_AXES, 0),
    AXIS_CASE(mean, "x[bc]", 0, 0),
    AXIS_CASE(max, "g[ab]", SAET_ALL_AXES, NEEDS_ELEMENTS),
    AXIS_CASE(max, "x[adc]", 0, NEEDS_ELEMENTS),
    AXIS_CASE(max, "x[ab]", -1, NEEDS_ELEMENTS),
    AXIS_CASE(softmax, "x[ab]", -1, 0),
    AXIS_CASE(softmax, "x[acd]", 1, 0),
    AXIS_CASE(log_softmax, "x[ab]", 0, 0),
    CASE(row_norms, "x[ab]", unary, row_norms, .unary = saet_row_norms),
    CASE(row_norms, "x[adc]", unary, row_norms, .unary = saet_row_norms),
    CASE(normalize_rows, "p[ab]", unary, normalize_rows, .unary = saet_normalize_rows),
    CASE(mse, "x[ab] x[ab]", binary, mse, .binary = saet_mse),

    CASE(matmul, "x[ab] x[bc]", binary, matmul, .binary = saet_matmul, .flags = IS_PRODUCT),
    CASE(matmul, "x[2ac] x[cd]", binary, matmul, .binary = saet_matmul, .flags = IS_PRODUCT),
    CASE(matmul, "x[3ac] x[3cd]", binary, matmul, .binary = saet_matmul, .flags = IS_PRODUCT),
    CASE(matmul, "x[21ad] x[3dc]", binary, matmul, .binary = saet_matmul, .flags = IS_PRODUCT),
    CASE(matmul, "x[ba] x[cb]", transposed_matmul, transposed_matmul,
         .flags = IS_PRODUCT | SEVERAL_OPS),
    PLAIN_CASE(linear, "x[2ac] x[bc] x[b]", .flags = IS_PRODUCT),
    PLAIN_CASE(linear, "x[c] x[bc]", .flags = IS_PRODUCT),
    CASE(mixed_linear, "x[2ac] x[dc] x[d]", mixed_linear, linear,
         .flags = IS_PRODUCT | SEVERAL_OPS),
    PLAIN_CASE(linear_gelu, "g[2ac] g[bc] x[b]", .flags = IS_PRODUCT),
    PLAIN_CASE(linear_gelu, "g[ac] g[dc]", .flags = IS_PRODUCT),

    CASE(layer_norm, "x[ab] x[b] x[b]", layer_norm, norm, .p = 0.01, .q = 1),
    CASE(layer_norm, "x[adc]", layer_norm, norm, .p = 0.01, .q = 1),
    CASE(rms_norm, "x[ab] x[b]", rms_norm, norm, .p = 0.01),
    CASE(rotary, "x[dc36] x[c3]", binary, rotary, .binary = saet_rotary),
    CASE(rotary, "x[2ad7] x[a2]", binary, rotary, .binary = saet_rotary),
    PLAIN_CASE(attention, "x[2c2d] x[2c2d] x[2c2d]", .flags = 0),
    PLAIN_CASE(attention, "x[dc43] x[dc23] x[dc23]", .p = 2, .q = 3),
    PLAIN_CASE(linear_cross_entropy, "x[ad] x[cd] ic[a]", .flags = IS_PRODUCT | NEEDS_ELEMENTS),
    PLAIN_CASE(linear_cross_entropy, "x[ad] x[9d] i9[a]", .p = 2, .flags = IS_PRODUCT),
    PLAIN_CASE(linear_kl, "x[ad] x[cd] x[ad]", .flags = IS_PRODUCT | NEEDS_ELEMENTS),
    PLAIN_CASE(linear_kl, "x[ad] x[9d] x[ad]", .p = 2, .flags = IS_PRODUCT),

    CASE(reshape, "g[ab]", reshape, flat, .flags = TAKES_INTEGERS),
    AXIS_CASE(unsqueeze, "x[ab]", 1, 0),
    PLAIN_CASE(transpose, "g[adc]", .flags = TAKES_INTEGERS),
    PLAIN_CASE(slice, "g[ab]", .flags = TAKES_INTEGERS),
    CASE(broadcast, "x[d1] m[adc]", broadcast, formula, .formula = first_formula),
    CASE(detach, "x[ab]", unary, same, .unary = saet_detach, .flags = NO_GRADIENT),
    /* On the only rank. tests/dist has several. */
    CASE(all_sum, "g[ab]", unary, same, .unary = saet_all_sum, .flags = TAKES_INTEGERS),
    CASE(share, "x[ab]", unary, same, .unary = saet_share),
    CASE(all_gather, "g[ab]", all_gather, same, .p = 1, .flags = TAKES_INTEGERS),
    CASE(clone, "g[ab]", unary, same, .unary = saet_clone, .flags = TAKES_INTEGERS),
    CASE(cast, "g[ab]", cast, same, .flags = TAKES_INTEGERS),
    CASE(to, "x[ab]", to, same, .flags = SEVERAL_OPS),
    PLAIN_CASE(concat, "g[ab] g[ac]", .flags = TAKES_INTEGERS),

    CASE(gather, "g[ac] ia[b]", binary, gather, .binary = saet_gather, .flags = TAKES_INTEGERS),
    CASE(gather, "x[db] id[c]", binary, gather, .binary = saet_gather),
    CASE(gather, "x[c] ic[ab]", binary, gather, .binary = saet_gather),
    PLAIN_CASE(index_add, "x[ac] ia[b] x[bc]", .p = 0),
    PLAIN_CASE(index_add, "x[c] ic[b] x[b]", .p = 0),
    PLAIN_CASE(scatter_add_cols, "x[ab] ic[ab] m[c]", .p = 0),
    PLAIN_CASE(scatter_add_cols, "x[ac] ib[c] m[b]", .p = 0),
    CASE(take_along, "g[ab] ib[ac]", binary, take_along, .binary = saet_take_along,
         .flags = TAKES_INTEGERS),
    CASE(take_along, "x[adc] ic[d]", binary, take_along, .binary = saet_take_along),
    PLAIN_CASE(nonzero, "m[b]", .p = -1, .flags = NO_GRADIENT),
    PLAIN_CASE(nonzero, "m[b]", .p = 0.8, .flags = NO_GRADIENT),

    PLAIN_CASE(topk, "x[ab]", .p = 0.06),
    PLAIN_CASE(topk, "g[ab]", .p = 0.06),
    PLAIN_CASE(topk, "x[adc]", .p = 0.4, .q = SAET_SMALLEST),
    PLAIN_CASE(topk, "x[ab]", .p = 1),
    PLAIN_CASE(keep_topk, "x[ab]", .p = 0.2),
    PLAIN_CASE(keep_topk, "g[ab]", .p = 0.5),
    PLAIN_CASE(batch_topk, "x[2ab]", .p = 0.06, .flags = SEVERAL_OPS),
    PLAIN_CASE(batch_topk, "g[ab]", .p = 0.5, .flags = SEVERAL_OPS),
    PLAIN_CASE(linear_topk, FULL_ENCODER, .p = 0.06, .flags = IS_PRODUCT),
    PLAIN_CASE(linear_topk, "g[ac] g[bc] g[b] g[c]", .p = 0.7, .flags = IS_PRODUCT),
    PLAIN_CASE(linear_topk, "g[ac] g[bc]", .p = 0.06, .q = 1, .flags = IS_PRODUCT),
    PLAIN_CASE(linear_keep_topk, FULL_ENCODER, .p = 0.7, .flags = IS_PRODUCT),
    PLAIN_CASE(linear_keep_topk, "g[ac] g[bc]", .p = 0.06, .q = 1, .flags = IS_PRODUCT),
    PLAIN_CASE(linear_batch_topk, FULL_ENCODER, .p = 0.06, .flags = IS_PRODUCT | SEVERAL_OPS),
    PLAIN_CASE(linear_batch_topk, "g[ac] g[bc] g[b]", .p = 0.7, .q = 1,
               .flags = IS_PRODUCT | SEVERAL_OPS),
    PLAIN_CASE(linear_threshold, "g[ac] g[bc] g[b] g[c]", .flags = IS_PRODUCT | SEVERAL_OPS),
    PLAIN_CASE(linear_threshold, "g[ac] g[bc]", .q = 1, .flags = IS_PRODUCT | SEVERAL_OPS),
    PLAIN_CASE(linear_threshold, FULL_ENCODER " g[b]", .p = 12, .flags = IS_PRODUCT | SEVERAL_OPS),
    CASE(residual_em_score, "p[ab] p[adb]", residual_em, residual_em, .flags = NEEDS_ELEMENTS),
    CASE(residual_em_score, "x[d8] x[dc8]", residual_em, residual_em, .p = 1,
         .flags = NEEDS_ELEMENTS),
    PLAIN_CASE(compare_rows, "g[ab] g[ab] g[b]", .flags = NO_GRADIENT | SEVERAL_OPS),

    CASE(codes_from_csr, "x[ac] ib[ac] m[b]", to_dense, scatter_add_cols, .q = SAET_CODES_VARYING,
         .flags = SEVERAL_OPS),
    CASE(codes_compress, "x[ad] ib[ad] m[b]", compress, scatter_add_cols, .q = SAET_CODES_DENSE,
         .flags = SEVERAL_OPS),
    CASE(codes_compress, "x[ac] ib[ac] m[b]", compress, scatter_add_cols, .q = SAET_CODES_FIXED,
         .flags = SEVERAL_OPS),
    CASE(codes_compress, "x[ac] ib[ac] m[b]", compress, scatter_add_cols, .q = SAET_CODES_VARYING,
         .flags = SEVERAL_OPS),
    CASE(codes_counts, "g[ac] ib[ac] m[b]", counts, counts, .flags = NO_GRADIENT),
    CASE(codes_counts, "g[a1] ib[a1] m[b]", counts, counts, .q = SAET_CODES_DENSE,
         .flags = NO_GRADIENT | SEVERAL_OPS),
    PLAIN_CASE(sparse_linear, DECODER, .flags = IS_PRODUCT),
    PLAIN_CASE(sparse_linear, "x[ac] id[ac] x[db] x[b]", .flags = IS_PRODUCT),
    PLAIN_CASE(sparse_linear, DECODER, .p = 1, .q = SAET_CODES_VARYING,
               .flags = IS_PRODUCT | SEVERAL_OPS),
    PLAIN_CASE(sparse_linear, DECODER, .p = 1, .q = SAET_CODES_DENSE,
               .flags = IS_PRODUCT | SEVERAL_OPS),
    PLAIN_CASE(sparse_linear_mse, DECODER " x[ac]", .flags = IS_PRODUCT),
    PLAIN_CASE(sparse_linear_mse, "x[ac] id[ac] x[db] x[b] x[ab]", .q = SAET_CODES_VARYING,
               .flags = IS_PRODUCT | SEVERAL_OPS),
    PLAIN_CASE(sparse_linear_mse, DECODER " x[ac]", .q = SAET_CODES_DENSE,
               .flags = IS_PRODUCT | SEVERAL_OPS),
    CASE(sparse_linear_mse, DECODER " x[ac]", nested_mse, nested_mse, .flags = IS_PRODUCT),
    CASE(sparse_linear_mse, "x[ac] id[ac] x[db] x[b] x[ab]", nested_mse, nested_mse,
         .q = SAET_CODES_VARYING, .flags = IS_PRODUCT | SEVERAL_OPS),
    CASE(sparse_linear_mse, DECODER " x[ac]", nested_mse, nested_mse, .q = SAET_CODES_DENSE,
         .flags = IS_PRODUCT | SEVERAL_OPS),
    PLAIN_CASE(cross_layer_mse, DECODER " x[ac] x[bc]", .flags = IS_PRODUCT | SEVERAL_OPS),
    PLAIN_CASE(cross_layer_mse, "x[ac] id[ac] x[db] x[b] x[ab] x[db]", .q = SAET_CODES_VARYING,
               .flags = IS_PRODUCT | SEVERAL_OPS),
    PLAIN_CASE(cross_layer_mse, DECODER " x[ac] x[bc]", .q = SAET_CODES_DENSE,
               .flags = IS_PRODUCT | SEVERAL_OPS),
};
const int op_case_count = sizeof op_cases / sizeof op_cases[0];
