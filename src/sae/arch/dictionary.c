#include "sae/arch/dictionary.h"

#include "sae/statistics.h"
#include "sae/weights.h"
#include "saetape/recipe.h"

#include <inttypes.h>
#include <math.h>

static bool is_transcoder(saet_ctx *c, const saet_sae *sae) {
    return saet_sae_arch(c, sae)->variant != AUTOENCODER;
}

static bool has_skip(saet_ctx *c, const saet_sae *sae) {
    return saet_sae_arch(c, sae)->variant == SKIP_TRANSCODER;
}

static int target_stream(saet_ctx *c, const saet_sae *sae) {
    return saet_sae_arch(c, sae)->first_target;
}

void saet_dictionary_declare(saet_ctx *c, saet_sae *sae, decoder_rows rows) {
    int target = target_stream(c, sae);
    int64_t latents = saet_sae_latents(c, sae);
    int64_t d = saet_sae_width(c, sae, 0), d_out = saet_sae_width(c, sae, target);
    saet_optim_settings decoder = saet_optim_defaults();
    decoder.unit_rows = rows == UNIT_DECODER && !is_transcoder(c, sae);

    saet_sae_add_param(c, sae, "W_enc", SAET_SHAPE(latents, d),
                       SAET_WEIGHT(.saved_transposed = true, .per_latent = true));
    if (saet_ok(c)) saet_sae_last_weight(c, sae)->is_whitened = true;
    saet_sae_add_param(c, sae, "W_dec", SAET_SHAPE(latents, d_out),
                       SAET_WEIGHT(.to = target, .optim = &decoder, .per_latent = true));
    saet_sae_add_param(c, sae, "b_dec", SAET_SHAPE(d_out),
                       SAET_WEIGHT(.from = SAET_NO_UNITS, .to = target));
    if (!is_transcoder(c, sae) || !saet_ok(c)) return;
    if (has_skip(c, sae)) {
        saet_sae_last_weight(c, sae)->centred_matrix = (weight_name){"W_skip"};
        saet_sae_add_param(c, sae, "W_skip", SAET_SHAPE(d_out, d), SAET_WEIGHT(.to = target));
    }
    saet_sae_add_state(c, sae, "input_mean", SAET_SHAPE(d), SAET_WEIGHT(.training_only = true));
    if (saet_ok(c)) saet_sae_last_weight(c, sae)->may_be_missing = true;
}

void saet_dictionary_add_bias(saet_ctx *c, saet_sae *sae, const char *name, int dictionary) {
    saet_sae_add_param(c, sae, saet_name_in_dictionary(sae, name, dictionary).text,
                       SAET_SHAPE(saet_sae_latents(c, sae)),
                       SAET_WEIGHT(.from = SAET_NO_UNITS, .to = dictionary, .per_latent = true));
    if (!saet_ok(c)) return;
    saet_sae_last_weight(c, sae)->centred_matrix =
        saet_name_in_dictionary(sae, "W_enc", dictionary);
}

void saet_dictionary_check_k(saet_ctx *c, const saet_sae *sae, int least) {
    int64_t latents = saet_sae_latents(c, sae);
    double k = saet_sae_setting(c, sae, "k");
    if (k < least || k > (double)latents || k != floor(k))
        saet_fail(c, SAET_ERROR_ARGUMENT,
                  "k is %.15g, but must be a whole number from %d to the %" PRId64 " latents", k,
                  least, latents);
}

void saet_dictionary_check_not_negative(saet_ctx *c, const saet_sae *sae, const char *setting) {
    double value = saet_sae_setting(c, sae, setting);
    if (value < 0)
        saet_fail(c, SAET_ERROR_ARGUMENT, "%s is %g, but must be 0 or more", setting, value);
}

static saet_tensor random_directions(saet_ctx *c, const saet_sae *sae, saet_rng *rng, int64_t d) {
    /* Skipping the rows of the ranks before this one gives the same start on any number of them. */
    rng->counter += (uint64_t)(sae->shard.first * d);
    saet_tensor normal =
        saet_normal(c, rng, 1, SAET_SHAPE(sae->shard.count, d), SAET_F32, sae->device);
    return saet_normalize_rows(c, saet_temporary(c, normal));
}

saet_tensor saet_dictionary_start_encoder(saet_ctx *c, const saet_sae *sae, saet_rng *rng,
                                          saet_tensor sample, saet_tensor whitening,
                                          int dictionary) {
    saet_tensor w_enc = saet_dictionary_tensor(c, sae, "W_enc", dictionary);
    bool at_random = saet_is_none(sample);
    saet_tensor directions = at_random
                                 ? random_directions(c, sae, rng, saet_dim(c, w_enc, 1))
                                 : saet_directions_from(c, rng, sample, whitening, sae->shard);
    saet_assign(c, w_enc,
                saet_scale(c, directions, at_random ? RANDOM_ENCODER_NORM : SAET_ENCODER_NORM));
    return directions;
}

void saet_dictionary_start(saet_ctx *c, saet_sae *sae, saet_rng *rng) {
    saet_tensor sample = saet_sae_sample(c, sae, 0, saet_sae_sample_rows(sae));
    saet_tensor directions =
        saet_dictionary_start_encoder(c, sae, rng, sample, sae->streams->whitening, 0);
    saet_assign(c, saet_sae_tensor(c, sae, "b_dec"), saet_sae_mean(c, sae, target_stream(c, sae)));
    /* A transcoder's decoder stays 0, so its first prediction is the target's mean. */
    if (is_transcoder(c, sae))
        saet_assign(c, saet_sae_tensor(c, sae, "input_mean"), saet_sae_mean(c, sae, 0));
    else
        saet_assign(c, saet_sae_tensor(c, sae, "W_dec"), directions);
}

static saet_tensor pre_bias(saet_ctx *c, const saet_sae *sae) {
    if (is_transcoder(c, sae)) return saet_sae_tensor(c, sae, "input_mean");
    return saet_share(c, saet_sae_tensor(c, sae, "b_dec"));
}

saet_tensor saet_dictionary_centred(saet_ctx *c, const saet_sae *sae, saet_tensor rows,
                                    int stream) {
    const sae_stream *s = &sae->streams[stream];
    if (saet_is_none(s->mean)) return rows;
    saet_tensor centred = saet_sub(c, rows, s->mean);
    if (sae->whiten == 0) return centred;
    saet_tensor whitened = saet_matmul(c, centred, s->whitening);
    saet_free(c, centred); /* with many layers, these would add up */
    return whitened;
}

encoder_input saet_dictionary_input(saet_ctx *c, const saet_sae *sae, const saet_tensor *rows) {
    if (sae->whiten == 0) return (encoder_input){.x = rows[0], .pre_bias = pre_bias(c, sae)};
    return (encoder_input){.x = saet_dictionary_centred(c, sae, rows[0], 0)};
}

saet_encoder_options saet_dictionary_encoder(saet_ctx *c, const saet_sae *sae, encoder_input in,
                                             const char *bias) {
    return *SAET_ENCODER(.bias = saet_dictionary_tensor(c, sae, bias, in.dictionary),
                         .pre_bias = in.pre_bias, .rank_by = in.rank_by);
}

saet_codes saet_dictionary_above_threshold(saet_ctx *c, const saet_sae *sae, encoder_input in) {
    /* A model from another tool may have negative thresholds, but codes are never negative. */
    saet_tensor threshold =
        saet_relu(c, saet_detach(c, saet_dictionary_tensor(c, sae, "threshold", in.dictionary)));
    saet_encoder_options z = saet_dictionary_encoder(c, sae, in, "b_enc");
    return saet_linear_threshold(c, in.x, saet_dictionary_tensor(c, sae, "W_enc", in.dictionary),
                                 threshold, &z);
}

saet_codes saet_dictionary_encode_above_threshold(saet_ctx *c, const saet_sae *sae,
                                                  const saet_tensor *rows) {
    return saet_dictionary_above_threshold(c, sae, saet_dictionary_input(c, sae, rows));
}

static saet_tensor skip(saet_ctx *c, const saet_sae *sae, saet_tensor x) {
    return saet_linear(c, saet_sub(c, x, pre_bias(c, sae)), saet_sae_tensor(c, sae, "W_skip"),
                       SAET_NONE);
}

saet_tensor saet_dictionary_decode(saet_ctx *c, const saet_sae *sae, saet_codes f,
                                   const saet_tensor *rows, int stream) {
    (void)stream;
    saet_tensor decoded = saet_all_sparse_linear(c, f, saet_sae_tensor(c, sae, "W_dec"),
                                                 saet_sae_tensor(c, sae, "b_dec"));
    return has_skip(c, sae) ? saet_add(c, decoded, skip(c, sae, rows[0])) : decoded;
}

dictionary_fit saet_dictionary_fit(saet_ctx *c, const saet_sae *sae, saet_codes f,
                                   const saet_tensor *rows) {
    int target = target_stream(c, sae);
    /* Subtracting the skip from the target gives the same error, and suits the fused decoder. */
    saet_tensor y = rows[target];
    if (has_skip(c, sae)) y = saet_sub(c, y, skip(c, sae, rows[0]));
    saet_fit fit = saet_all_sparse_linear_mse(c, f, saet_sae_tensor(c, sae, "W_dec"),
                                              saet_sae_tensor(c, sae, "b_dec"), y);
    double d = (double)saet_sae_width(c, sae, target);
    return (dictionary_fit){.residual = fit.residual,
                            .error = saet_scale(c, fit.mse, d),
                            .fvu = saet_scale(c, fit.mse, d / saet_sae_variance(c, sae, target))};
}

saet_tensor saet_dictionary_add_aux_k(saet_ctx *c, const saet_sae *sae, saet_trainer *trainer,
                                      saet_tensor loss, encoder_input in, saet_tensor residual) {
    const saet_aux_k_options *aux_k =
        SAET_AUX_K(.weight = saet_sae_setting(c, sae, "aux_weight"), .x = in.x,
                   .pre_bias = saet_is_none(in.pre_bias) ? SAET_NONE : pre_bias(c, sae),
                   .encoder = saet_sae_tensor(c, sae, "W_enc"),
                   .bias = saet_sae_tensor(c, sae, "b_enc"),
                   .decoder = saet_sae_tensor(c, sae, "W_dec"), .residual = residual);
    return saet_add_aux_k(c, trainer, loss, aux_k);
}

saet_tensor saet_dictionary_l1_penalty(saet_ctx *c, const saet_sae *sae,
                                       const saet_trainer *trainer, saet_codes f) {
    /* At full strength from the start, the penalty would kill latents before they had learned. */
    int64_t steps = saet_trainer_steps_planned(c, trainer);
    double lambda = saet_sae_setting(c, sae, "l1") *
                    saet_schedule(saet_trainer_steps_done(c, trainer), steps, steps / 20, 0);
    /* Without the norms, the model could shrink the penalty by scaling W_dec up and f down. */
    saet_tensor norms = saet_row_norms(c, saet_sae_tensor(c, sae, "W_dec"));
    saet_tensor weighted = saet_mul(c, saet_codes_values(c, f), saet_codes_gather(c, f, norms));
    double rows = (double)saet_codes_shape(c, f).dims[0];
    return saet_scale(c, saet_all_sum(c, saet_sum(c, weighted, SAET_ALL_AXES)), lambda / rows);
}
