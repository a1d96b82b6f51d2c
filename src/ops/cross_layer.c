/* cross_layer_mse: the decoders of several layers, each of which writes to its own target and to
   all later ones. W_l has a stretch of d columns for each of those. With n = rows * d:

       e_t = target_t - bias_t - the sum over l <= t of codes_l W_l[its stretch for t]
       loss = the sum over t of scale_t |e_t|^2 / n
       pull_t = scale_t e_t / n, so that the gradient at the reconstruction is -2 g pull_t

   With the pulls side by side, layer l's are the columns from l d on, and for each of its entries:

       d_value = -2 g <those columns of its row, W_l[its id]>
       d_W_l[id] += -2 g value * those columns of its row, as a factored term

   As in sparse_linear_mse, the forward finds those inner products, the dots. All layers' terms
   read one matrix of pulls. */
#include "ops/cross_layer.h"
#include "ops/pointwise.h"
#include "ops/product.h"
#include "ops/sparse_linear.h"

op_kernel saet_cross_layer_mse_cuda;

static int64_t target_width(const saet_call *call) {
    return layer_input(call, 0, LAYER_TARGET).shape.dims[1];
}

static int64_t dots_of(const saet_call *call, int l) {
    return has_dense_codes(call, l) ? 0 : layer_input(call, l, CODES_VALUES).count;
}

static void check_layer(saet_call *call, int l) {
    saet_ctx *c = saet_call_ctx(call);
    int first = l * LAYER_INPUTS;
    saet_matching_input(call, first + CODES_VALUES, "the values");
    saet_array target = saet_matching_input(call, first + LAYER_TARGET, "a target"),
               weight = saet_matching_input(call, first + LAYER_WEIGHT, "a weight");
    if (target.shape.rank != 2 ||
        !saet_same_shape(target.shape, layer_input(call, 0, LAYER_TARGET).shape))
        saet_fail(c, SAET_ERROR_SHAPE, "the targets must be matrices of one shape");
    int64_t reach = (layer_count(call) - l) * target_width(call);
    if (weight.shape.rank != 2 || last_dim(&weight) != reach)
        saet_fail(c, SAET_ERROR_SHAPE, "layer %d's weight must be [latents, %" PRId64 "]", l,
                  reach);
    saet_check_optional_vector(call, first + LAYER_BIAS, target_width(call), "a bias");
}

static void cross_layer_shape(saet_call *call) {
    saet_ctx *c = saet_call_ctx(call);
    saet_dtype dtype = saet_typed_input(call, CODES_VALUES, SAET_F32_F64, "the values").dtype;
    int64_t dots = 0;
    bool needs_dots = false;
    for (int l = 0; l < layer_count(call) && !failed(c); l++) {
        check_layer(call, l);
        dots += dots_of(call, l);
        needs_dots |= layer_needs_grad(call, l, CODES_VALUES);
    }
    if (failed(c)) return;
    saet_shape all_targets = with_last_dim(layer_input(call, 0, LAYER_TARGET).shape,
                                           layer_count(call) * target_width(call));
    saet_declare_output(call, SAET_SCALAR, dtype);
    saet_declare_saved(call, all_targets, dtype);
    saet_declare_saved(call, all_targets,
                       saet_product_dtype(c, layer_tensor(call, 0, LAYER_TARGET)));
    saet_declare_saved(call, SAET_SHAPE(needs_dots ? dots : 0), dtype);
}

/* Of an array with all targets side by side: those from `first` up to `stop`. */
static saet_tensor targets_in(saet_call *call, saet_tensor all, int first, int stop) {
    int64_t d = target_width(call);
    return saet_slice(saet_call_ctx(call), all, -1, first * d, stop * d);
}

static saet_tensor decode_all(saet_call *call) {
    saet_ctx *c = saet_call_ctx(call);
    saet_array like = saet_output(call, CROSS_RESIDUAL);
    saet_tensor sum = saet_temporary(c, saet_zeros(c, like.shape, like.dtype, like.device));
    for (int l = 0; l < layer_count(call); l++) {
        saet_scope scope = saet_scope_begin(c);
        saet_tensor weight = layer_tensor(call, l, LAYER_WEIGHT);
        codes_parts codes = {.rows = like.shape.dims[0], .latents = saet_dim(c, weight, 0)};
        for (int i = 0; i < CODES_PARTS; i++) codes.parts[i] = layer_tensor(call, l, i);
        saet_accumulate(c, targets_in(call, sum, l, layer_count(call)),
                        saet_sparse_linear(c, saet_close_codes(c, &codes), weight, SAET_NONE));
        saet_scope_end(c, scope);
    }
    const cross_layer_attrs *attrs = saet_attrs(call);
    return attrs->sharded ? attrs->sharded(c, sum) : sum;
}

static void find_dots(saet_call *call, int l, saet_tensor pulls, void *dots) {
    saet_ctx *c = saet_call_ctx(call);
    saet_scope scope = saet_scope_begin(c);
    saet_array weight = saet_read(c, saet_product_operand(c, layer_tensor(call, l, LAYER_WEIGHT)));
    saet_array own = saet_read(c, saet_clone(c, targets_in(call, pulls, l, layer_count(call))));
    decode_job job = {.codes = layer_entries(call, l),
                      .groups = {1, {0, weight.shape.dims[0]}},
                      .width = weight.shape.dims[1],
                      .dtype = own.dtype,
                      .weight_dtype = weight.dtype,
                      .weight = weight.data,
                      .target = own.data,
                      .dots = dots};
    if (!failed(c)) KERNEL_FOR(weight.device, saet_decode_cpu, saet_decode_cuda)(call, &job);
    saet_scope_end(c, scope);
}

static void cross_layer_forward(saet_call *call) {
    saet_ctx *c = saet_call_ctx(call);
    saet_tensor loss = saet_output_tensor(call, CROSS_LOSS), decoded = decode_all(call);
    saet_tensor pulls = decoded; /* each target's takes the place of its reconstruction */
    saet_fill(c, loss, 0);
    for (int t = 0; t < layer_count(call); t++) {
        saet_scope scope = saet_scope_begin(c);
        saet_tensor bias = layer_tensor(call, t, LAYER_BIAS);
        saet_tensor e =
            saet_sub(c, layer_tensor(call, t, LAYER_TARGET), targets_in(call, decoded, t, t + 1));
        if (!saet_is_none(bias)) e = saet_sub(c, e, bias);
        saet_tensor pull = saet_scale(c, e, square_factor(call, t));
        saet_assign(c, targets_in(call, saet_output_tensor(call, CROSS_RESIDUAL), t, t + 1), e);
        saet_assign(c, targets_in(call, pulls, t, t + 1), pull);
        saet_accumulate(c, loss, saet_sum(c, saet_mul(c, pull, e), SAET_ALL_AXES));
        saet_scope_end(c, scope);
    }
    saet_assign(c, saet_output_tensor(call, CROSS_PULLS), pulls);
    saet_array dots = saet_output(call, CROSS_DOTS);
    int64_t done = 0;
    for (int l = 0; done < dots.count; done += dots_of(call, l++))
        if (dots_of(call, l) > 0)
            find_dots(call, l, pulls, element_at(dots.data, dots.dtype, done));
}

static void cross_layer_saves(saet_call *call) {
    for (int l = 0; l < layer_count(call); l++) {
        if (layer_needs_grad(call, l, LAYER_WEIGHT))
            for (int i = 0; i < CODES_PARTS; i++) saet_save_input(call, l * LAYER_INPUTS + i);
        if (has_dense_codes(call, l) && layer_needs_grad(call, l, CODES_VALUES))
            saet_save_input(call, l * LAYER_INPUTS + LAYER_WEIGHT);
    }
}

/* factor * g * t */
static saet_tensor times_g(saet_call *call, saet_tensor t, double factor) {
    return saet_pointwise(saet_call_ctx(call), POINTWISE_SCALED_MUL, t,
                          saet_output_grad_tensor(call, CROSS_LOSS), factor);
}

static void dense_backward(saet_call *call, int l) {
    saet_ctx *c = saet_call_ctx(call);
    int first = l * LAYER_INPUTS;
    saet_tensor pulls =
        targets_in(call, saet_output_tensor(call, CROSS_PULLS), l, layer_count(call));
    pulls = times_g(call, saet_widened(c, pulls), -2);
    if (layer_needs_grad(call, l, CODES_VALUES))
        saet_add_grad(call, first + CODES_VALUES,
                      saet_linear(c, pulls, layer_tensor(call, l, LAYER_WEIGHT), SAET_NONE));
    if (layer_needs_grad(call, l, LAYER_WEIGHT))
        saet_add_grad(
            call, first + LAYER_WEIGHT,
            saet_matmul(c, saet_transpose(c, layer_tensor(call, l, CODES_VALUES), 0, 1), pulls));
}

static void sparse_backward(saet_call *call, int l, int64_t first_dot) {
    saet_ctx *c = saet_call_ctx(call);
    int first = l * LAYER_INPUTS;
    if (layer_needs_grad(call, l, CODES_VALUES)) {
        saet_tensor dots = saet_slice(c, saet_output_tensor(call, CROSS_DOTS), 0, first_dot,
                                      first_dot + dots_of(call, l));
        saet_add_grad(
            call, first + CODES_VALUES,
            saet_reshape(c, times_g(call, dots, -2), layer_input(call, l, CODES_VALUES).shape));
    }
    if (layer_needs_grad(call, l, LAYER_WEIGHT))
        saet_add_grad_rows(
            call, first + LAYER_WEIGHT,
            SAET_ROW_TERM(.ids = layer_tensor(call, l, CODES_IDS),
                          .rows = layer_tensor(call, l, CODES_ROWS),
                          .coefs = times_g(call, layer_tensor(call, l, CODES_VALUES), -2),
                          .source = saet_output_tensor(call, CROSS_PULLS),
                          .skipped = l * target_width(call)));
}

static void cross_layer_backward(saet_call *call) {
    saet_ctx *c = saet_call_ctx(call);
    saet_tensor e = saet_output_tensor(call, CROSS_RESIDUAL), column_sums = saet_sum(c, e, 0);
    int64_t first_dot = 0;
    for (int l = 0; l < layer_count(call); first_dot += dots_of(call, l++)) {
        saet_scope scope = saet_scope_begin(c);
        double factor = 2 * square_factor(call, l);
        if (layer_needs_grad(call, l, LAYER_TARGET))
            saet_add_grad(call, l * LAYER_INPUTS + LAYER_TARGET,
                          times_g(call, targets_in(call, e, l, l + 1), factor));
        if (layer_needs_grad(call, l, LAYER_BIAS))
            saet_add_grad(call, l * LAYER_INPUTS + LAYER_BIAS,
                          times_g(call, targets_in(call, column_sums, l, l + 1), -factor));
        if (has_dense_codes(call, l))
            dense_backward(call, l);
        else
            sparse_backward(call, l, first_dot);
        saet_scope_end(c, scope);
    }
}

const saet_op saet_cross_layer_mse_op = {
    .name = "cross_layer_mse",
    .attr_bytes = sizeof(cross_layer_attrs),
    .shape = cross_layer_shape,
    .forward = cross_layer_forward,
    .saves = cross_layer_saves,
    .backward = cross_layer_backward,
    .cuda = {SAET_DTYPE_BIT(SAET_F32), IF_CUDA(saet_cross_layer_mse_cuda), NULL},
};

/* The op itself takes no halves, in which the pulls would vanish. */
saet_fit saet_cross_layer_mse(saet_ctx *c, const saet_decoder_layer *layers, int count,
                              saet_sum_of_shards sharded) {
    if (!layers || count < 1 || count > SAET_MAX_LAYERS) {
        saet_fail(c, SAET_ERROR_ARGUMENT, "cross_layer_mse: it needs 1 to %d layers, not %d",
                  SAET_MAX_LAYERS, layers ? count : 0);
        return (saet_fit){SAET_NONE, SAET_NONE};
    }
    cross_layer_attrs attrs = {.sharded = sharded};
    saet_tensor inputs[SAET_MAX_LAYERS][LAYER_INPUTS], out[2];
    for (int l = 0; l < count; l++) {
        codes_parts codes = saet_open_codes(c, layers[l].codes);
        memcpy(inputs[l], codes.parts, sizeof codes.parts);
        inputs[l][LAYER_WEIGHT] = layers[l].weight;
        inputs[l][LAYER_BIAS] = layers[l].bias;
        inputs[l][LAYER_TARGET] = layers[l].target;
        for (saet_tensor *input = inputs[l]; input < inputs[l] + LAYER_INPUTS; input++)
            if (!saet_is_none(*input) && is_float(saet_dtype_of(c, *input)))
                *input = saet_widened(c, *input);
        attrs.scales[l] = layers[l].scale;
        if (codes.rows != saet_dim(c, layers[l].target, 0) ||
            codes.latents != saet_dim(c, layers[l].weight, 0))
            saet_fail(c, SAET_ERROR_SHAPE,
                      "cross_layer_mse: layer %d's codes need its target's rows, and a latent for "
                      "each row of its weight",
                      l);
    }
    saet_apply_many(c, &saet_cross_layer_mse_op, (const saet_tensor *)inputs, count * LAYER_INPUTS,
                    &attrs, sizeof attrs, out, 2);
    saet_dtype dtype = saet_dtype_of(c, layers[0].target);
    return (saet_fit){saet_in_dtype(c, out[CROSS_LOSS], dtype),
                      saet_in_dtype(c, out[CROSS_RESIDUAL], dtype)};
}
