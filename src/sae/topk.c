/* The TopK SAE:

       f = ReLU of the k largest of (x - b_dec) W_enc + b_enc
       e = x - (f W_dec + b_dec), where each row of W_dec has norm 1
       loss = mean |e|^2 / variance + AuxK */
#include "sae/bundled.h"

#include "saetape/ops.h"

#include <inttypes.h>
#include <math.h>

static void declare(saet_ctx *c, saet_sae *sae) {
    int64_t latents = saet_sae_latents(c, sae), d = saet_sae_width(c, sae, 0);
    double k = saet_sae_setting(c, sae, "k");
    if (k < 1 || k > (double)latents || k != floor(k))
        saet_fail(c, SAET_ERROR_ARGUMENT,
                  "k is %.15g, but must be a whole number from 1 to the %" PRId64 " latents", k,
                  latents);

    saet_optim_settings unit = saet_optim_defaults();
    unit.unit_rows = true;
    const saet_weight_options *bias = SAET_WEIGHT(.from = SAET_NO_UNITS);
    saet_sae_add_param(c, sae, "W_enc", SAET_SHAPE(latents, d),
                       SAET_WEIGHT(.saved_transposed = true));
    saet_sae_add_param(c, sae, "W_dec", SAET_SHAPE(latents, d), SAET_WEIGHT(.optim = &unit));
    saet_sae_add_param(c, sae, "b_enc", SAET_SHAPE(latents), bias);
    saet_sae_add_param(c, sae, "b_dec", SAET_SHAPE(d), bias);
}

static void start(saet_ctx *c, saet_sae *sae, saet_rng *rng) {
    saet_tensor w_dec = saet_sae_tensor(c, sae, "W_dec");
    saet_tensor normal =
        saet_normal(c, rng, 1, saet_shape_of(c, w_dec), SAET_F32, saet_device_of(c, w_dec));
    saet_assign(c, w_dec, saet_normalize_rows(c, saet_temporary(c, normal)));
    /* Adam turns short rows sooner. On GPT-2, unit ones end a short run with a tenth more error. */
    saet_assign(c, saet_sae_tensor(c, sae, "W_enc"), saet_scale(c, w_dec, 0.3));
    saet_assign(c, saet_sae_tensor(c, sae, "b_dec"), saet_sae_mean(c, sae, 0));
}

static saet_codes encode(saet_ctx *c, const saet_sae *sae, const saet_tensor *rows) {
    return saet_linear_topk(c, rows[0], saet_sae_tensor(c, sae, "W_enc"),
                            (int64_t)saet_sae_setting(c, sae, "k"),
                            SAET_ENCODER(.bias = saet_sae_tensor(c, sae, "b_enc"),
                                         .pre_bias = saet_sae_tensor(c, sae, "b_dec")));
}

static saet_tensor decode(saet_ctx *c, const saet_sae *sae, saet_codes f, const saet_tensor *rows,
                          int stream) {
    (void)rows, (void)stream;
    return saet_sparse_linear(c, f, saet_sae_tensor(c, sae, "W_dec"),
                              saet_sae_tensor(c, sae, "b_dec"));
}

static saet_loss loss(saet_ctx *c, const saet_sae *sae, saet_trainer *trainer,
                      const saet_tensor *rows) {
    saet_tensor x = rows[0];
    saet_tensor w_dec = saet_sae_tensor(c, sae, "W_dec"), b_dec = saet_sae_tensor(c, sae, "b_dec");
    saet_codes f = encode(c, sae, rows);
    saet_trainer_count_firing(c, trainer, f);

    saet_fit fit = saet_sparse_linear_mse(c, f, w_dec, b_dec, x);
    double d = (double)saet_sae_width(c, sae, 0);
    saet_tensor fvu = saet_scale(c, fit.mse, d / saet_sae_variance(c, sae, 0));
    const saet_aux_k_options *aux_k =
        SAET_AUX_K(.weight = saet_sae_setting(c, sae, "aux_weight"), .x = x, .pre_bias = b_dec,
                   .encoder = saet_sae_tensor(c, sae, "W_enc"),
                   .bias = saet_sae_tensor(c, sae, "b_enc"), .decoder = w_dec,
                   .residual = fit.residual);
    return (saet_loss){.total = saet_add_aux_k(c, trainer, fvu, aux_k), .fvu = fvu};
}

const saet_arch saet_topk_arch = {
    .size = sizeof(saet_arch),
    .name = "topk",
    .streams = 1,
    .settings = SAET_SETTINGS({"k", SAET_REQUIRED}, {"aux_weight", 1.0 / 32}),
    .fixed_config = "{\"apply_b_dec_to_input\": true, \"rescale_acts_by_decoder_norm\": false}",
    .declare = declare,
    .start = start,
    .encode = encode,
    .decode = decode,
    .loss = loss,
};
