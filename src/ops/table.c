/* The table of built-in ops, for programs that list them. Applying an op does not need it. */
#include "tape/tape.h"

extern const saet_op saet_add_op, saet_sub_op, saet_mul_op, saet_div_op, saet_neg_op, saet_scale_op;
extern const saet_op saet_equal_op, saet_not_equal_op, saet_less_op, saet_less_equal_op,
    saet_greater_op, saet_greater_equal_op, saet_where_op;
extern const saet_op saet_abs_op, saet_square_op, saet_sqrt_op, saet_exp_op, saet_log_op,
    saet_sin_op, saet_cos_op, saet_tanh_op, saet_sigmoid_op, saet_relu_op, saet_gelu_op,
    saet_gelu_erf_op, saet_silu_op, saet_clamp_op;
extern const saet_op saet_step_op, saet_jumprelu_op;
extern const saet_op saet_activation_mul_op;
extern const saet_op saet_sum_op, saet_mean_op, saet_row_norms_op, saet_mse_op;
extern const saet_op saet_max_op;
extern const saet_op saet_softmax_op, saet_log_softmax_op, saet_normalize_rows_op;
extern const saet_op saet_matmul_op;
extern const saet_op saet_linear_op, saet_mixed_linear_op, saet_linear_gelu_op;
extern const saet_op saet_layer_norm_op, saet_rms_norm_op;
extern const saet_op saet_rotary_op;
extern const saet_op saet_attention_op;
extern const saet_op saet_linear_cross_entropy_op, saet_linear_kl_op;
extern const saet_op saet_reshape_op, saet_unsqueeze_op, saet_transpose_op, saet_slice_op,
    saet_broadcast_op, saet_detach_op;
extern const saet_op saet_clone_op, saet_cast_op, saet_to_op, saet_constant_op, saet_concat_op;
extern const saet_op saet_gather_op, saet_index_add_op;
extern const saet_op saet_take_along_op, saet_scatter_add_cols_op;
extern const saet_op saet_nonzero_op;
extern const saet_op saet_topk_op, saet_keep_topk_op;
extern const saet_op saet_linear_topk_op, saet_linear_keep_topk_op;
extern const saet_op saet_batch_topk_op, saet_linear_batch_topk_op;
extern const saet_op saet_linear_threshold_op, saet_codes_compress_op;
extern const saet_op saet_codes_from_csr_op, saet_codes_counts_op;
extern const saet_op saet_sparse_linear_op, saet_sparse_linear_mse_op;
extern const saet_op saet_cross_layer_mse_op;
extern const saet_op saet_residual_em_score_op;
extern const saet_op saet_compare_rows_op;
extern const saet_op saet_all_sum_op, saet_share_op, saet_all_gather_op;

// clang-format off
static const saet_op *const built_in[] = {
    /* arithmetic.c */
    &saet_add_op, &saet_sub_op, &saet_mul_op, &saet_div_op, &saet_neg_op, &saet_scale_op,
    /* compare.c */
    &saet_equal_op, &saet_not_equal_op, &saet_less_op, &saet_less_equal_op, &saet_greater_op,
    &saet_greater_equal_op, &saet_where_op,
    /* functions.c */
    &saet_abs_op, &saet_square_op, &saet_sqrt_op, &saet_exp_op, &saet_log_op, &saet_sin_op,
    &saet_cos_op, &saet_tanh_op, &saet_sigmoid_op, &saet_relu_op, &saet_gelu_op, &saet_gelu_erf_op,
    &saet_silu_op, &saet_clamp_op,
    /* jumps.c */
    &saet_step_op, &saet_jumprelu_op,
    /* activation_mul.c */
    &saet_activation_mul_op,
    /* sum.c */
    &saet_sum_op, &saet_mean_op, &saet_row_norms_op, &saet_mse_op,
    /* max.c */
    &saet_max_op,
    /* normalize.c */
    &saet_softmax_op, &saet_log_softmax_op, &saet_normalize_rows_op,
    /* matmul.c */
    &saet_matmul_op,
    /* linear.c */
    &saet_linear_op, &saet_mixed_linear_op, &saet_linear_gelu_op,
    /* layer_norm.c */
    &saet_layer_norm_op, &saet_rms_norm_op,
    /* rotary.c */
    &saet_rotary_op,
    /* attention.c */
    &saet_attention_op,
    /* cross_entropy.c */
    &saet_linear_cross_entropy_op, &saet_linear_kl_op,
    /* view.c */
    &saet_reshape_op, &saet_unsqueeze_op, &saet_transpose_op, &saet_slice_op, &saet_broadcast_op,
    &saet_detach_op,
    /* copy.c */
    &saet_clone_op, &saet_cast_op, &saet_to_op, &saet_constant_op, &saet_concat_op,
    /* gather.c */
    &saet_gather_op, &saet_index_add_op,
    /* scatter.c */
    &saet_take_along_op, &saet_scatter_add_cols_op,
    /* nonzero.c */
    &saet_nonzero_op,
    /* topk.c */
    &saet_topk_op, &saet_keep_topk_op,
    /* linear_topk.c */
    &saet_linear_topk_op, &saet_linear_keep_topk_op,
    /* batch_topk.c */
    &saet_batch_topk_op, &saet_linear_batch_topk_op,
    /* threshold.c */
    &saet_linear_threshold_op, &saet_codes_compress_op,
    /* codes.c */
    &saet_codes_from_csr_op, &saet_codes_counts_op,
    /* sparse_linear.c */
    &saet_sparse_linear_op, &saet_sparse_linear_mse_op,
    /* cross_layer.c */
    &saet_cross_layer_mse_op,
    /* residual_em.c */
    &saet_residual_em_score_op,
    /* compare_rows.c */
    &saet_compare_rows_op,
    /* dist/collectives.c */
    &saet_all_sum_op, &saet_share_op, &saet_all_gather_op,
};
// clang-format on
enum { BUILT_IN_COUNT = sizeof built_in / sizeof built_in[0] };

static bool is_users_own(const registered_op *entry) {
    for (int i = 0; i < BUILT_IN_COUNT; i++)
        if (built_in[i] == entry->descriptor) return false;
    return entry->op.name[0] != '_';
}

const saet_op *saet_registered_op(saet_ctx *c, int index) {
    const tape *tp = saet_tape(c);
    if (!tp || index < 0) return NULL;
    if (index < BUILT_IN_COUNT) return built_in[index];
    index -= BUILT_IN_COUNT;
    for (int64_t i = 0; i < tp->op_count; i++)
        if (is_users_own(tp->ops[i]) && index-- == 0) return tp->ops[i]->descriptor;
    return NULL;
}
