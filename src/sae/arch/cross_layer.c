/* The cross-layer transcoder. Each of L layers has a dictionary, which reads that layer's input x
   and writes to the target y of that layer and of every later one:

       f_l = select(x_l W_enc[l] + b_enc[l])
       y_t is about b_dec[t] + the sum over l <= t of f_l W_dec[l][:, t - l]
       loss = the sum over the layers of (mean |e_t|^2 / variance_t + AuxK)

   The loss is a sum, and not a mean, so that the gradients do not shrink towards Adam's epsilon in
   a deep model. W_dec[l] is [latents, L - l, d], so one sparse decode serves all of a dictionary's
   targets. In training the encoders read whitened rows, as dictionary.h describes. */
#include "sae/arch/bundled.h"
#include "sae/arch/selection.h"
#include "sae/statistics.h"
#include "sae/weights.h"

#include <inttypes.h>

static int64_t target_width(const saet_sae *sae) {
    return sae->streams[sae->first_target].width;
}

static void declare(saet_ctx *c, saet_sae *sae) {
    int64_t d = target_width(sae);
    for (int target = sae->first_target; target < sae->stream_count; target++)
        if (sae->streams[target].width != d)
            saet_fail(c, SAET_ERROR_SHAPE,
                      "a cross-layer transcoder's targets have one width, not %" PRId64
                      " and %" PRId64,
                      d, sae->streams[target].width);
    for (int l = 0; l < sae->layers; l++) {
        int target = sae->first_target + l;
        saet_sae_add_param(c, sae, saet_name_in_dictionary(sae, "W_enc", l).text,
                           SAET_SHAPE(sae->latents, sae->streams[l].width),
                           SAET_WEIGHT(.from = l, .to = l, .per_latent = true));
        if (saet_ok(c)) saet_sae_last_weight(c, sae)->is_whitened = true;
        saet_sae_add_param(c, sae, saet_name_in_dictionary(sae, "W_dec", l).text,
                           SAET_SHAPE(sae->latents, sae->layers - l, d),
                           SAET_WEIGHT(.from = l, .to = SAET_LAST_STREAMS, .per_latent = true));
        saet_sae_add_param(c, sae, saet_name_in_dictionary(sae, "b_dec", l).text, SAET_SHAPE(d),
                           SAET_WEIGHT(.from = SAET_NO_UNITS, .to = target));
        selection_of(c, sae)->declare(c, sae, l);
    }
}

static encoder_input input_of(saet_ctx *c, const saet_sae *sae, saet_tensor x, int l) {
    return (encoder_input){.x = saet_is_none(x) ? x : saet_dictionary_centred(c, sae, x, l),
                           .dictionary = l};
}

/* The decoders stay 0, so the first prediction is the targets' mean. */
static void start(saet_ctx *c, saet_sae *sae, saet_rng *rng) {
    const selection *select = selection_of(c, sae);
    for (int l = 0; l < sae->layers; l++) {
        saet_scope scope = saet_scope_begin(c);
        saet_rng own = *rng; /* ranks draw different amounts, so all skip the whole layer's */
        rng->counter += (uint64_t)(sae->latents * sae->streams[l].width);
        saet_dictionary_start_encoder(c, sae, &own,
                                      saet_sae_sample(c, sae, l, saet_sae_sample_rows(sae)),
                                      sae->streams[l].whitening, l);
        saet_assign(c, saet_dictionary_tensor(c, sae, "b_dec", l),
                    saet_sae_mean(c, sae, sae->first_target + l));
        if (select->start)
            select->start(c, sae,
                          input_of(c, sae, saet_sae_sample(c, sae, l, SELECTION_SAMPLE_ROWS), l));
        saet_scope_end(c, scope);
    }
}

static saet_codes encode(saet_ctx *c, const saet_sae *sae, const saet_tensor *rows, int l) {
    return selection_of(c, sae)->encode(c, sae, input_of(c, sae, rows[l], l));
}

/* [latents, (L - l) d] */
static saet_tensor decoder_of(saet_ctx *c, const saet_sae *sae, int l) {
    return saet_reshape(c, saet_dictionary_tensor(c, sae, "W_dec", l),
                        SAET_SHAPE(sae->shard.count, -1));
}

static saet_tensor zeros_like(saet_ctx *c, saet_tensor like, saet_shape shape) {
    return saet_broadcast(c, saet_constant(c, like, 0), shape);
}

/* A dictionary adds the bias of its own layer's target. */
static saet_tensor decode(saet_ctx *c, const saet_sae *sae, saet_codes f, const saet_tensor *rows,
                          int l) {
    (void)rows;
    saet_tensor own = saet_dictionary_tensor(c, sae, "b_dec", l);
    saet_tensor later = zeros_like(c, own, SAET_SHAPE((sae->layers - 1 - l) * target_width(sae)));
    return saet_all_sparse_linear(c, f, decoder_of(c, sae, l),
                                  saet_concat(c, (saet_tensor[]){own, later}, 2, 0));
}

/* A dictionary's dead latents try to explain the residual of one of its targets, each in its turn.
   All at once would revive them no better, and cost half as much as the rest of the step. */
static saet_tensor add_aux_k(saet_ctx *c, const saet_sae *sae, saet_trainer *trainer,
                             saet_tensor loss, encoder_input in, saet_tensor e) {
    int l = in.dictionary;
    int64_t d = target_width(sae);
    int64_t turn = saet_trainer_steps_done(c, trainer) % (sae->layers - l);
    return saet_add_aux_k(
        c, trainer, loss,
        SAET_AUX_K(.weight = saet_sae_setting(c, sae, "aux_weight"), .x = in.x,
                   .encoder = saet_dictionary_tensor(c, sae, "W_enc", l),
                   .bias = saet_dictionary_tensor(c, sae, "b_enc", l),
                   .decoder = decoder_of(c, sae, l),
                   .residual = saet_slice(c, e, 1, (l + turn) * d, (l + turn + 1) * d),
                   .first_column = turn * d, .dictionary = l));
}

static saet_loss loss(saet_ctx *c, const saet_sae *sae, saet_trainer *trainer,
                      const saet_tensor *rows) {
    encoder_input in[SAET_MAX_LAYERS];
    training_codes f[SAET_MAX_LAYERS] = {0};
    saet_decoder_layer decoders[SAET_MAX_LAYERS];
    for (int l = 0; l < sae->layers; l++) {
        in[l] = input_of(c, sae, rows[l], l);
        f[l] = selection_of(c, sae)->train(c, sae, trainer, in[l]);
        int target = sae->first_target + l;
        decoders[l] = (saet_decoder_layer){.codes = f[l].codes,
                                           .weight = decoder_of(c, sae, l),
                                           .bias = saet_dictionary_tensor(c, sae, "b_dec", l),
                                           .target = rows[target],
                                           .scale = (double)target_width(sae) /
                                                    saet_sae_variance(c, sae, target)};
    }
    saet_fit fit =
        saet_cross_layer_mse(c, decoders, sae->layers, saet_ranks(c) > 1 ? saet_all_sum : NULL);
    saet_tensor total = fit.mse; /* the sum of the FVUs */
    for (int l = 0; l < sae->layers; l++) {
        double variance = saet_sae_variance(c, sae, sae->first_target + l);
        if (!saet_is_none(f[l].penalty))
            total = saet_add(c, total, saet_scale(c, f[l].penalty, 1 / variance));
        total = add_aux_k(c, sae, trainer, total, in[l], fit.residual);
    }
    return (saet_loss){.total = total, .fvu = saet_scale(c, fit.mse, 1.0 / sae->layers)};
}

#define SHARED_FIELDS                                                                              \
    .streams = 2, .first_target = 1, .layering = SAET_DICTIONARY_PER_LAYER, .declare = declare,    \
    .start = start, .encode_dictionary = encode, .decode_dictionary = decode, .loss = loss,        \
    .shardable = true

const saet_arch saet_topk_cross_layer_arch = {
    .name = "topk_cross_layer_transcoder",
    .variant = BY_TOPK,
    .settings = saet_topk_settings,
    SHARED_FIELDS,
};

const saet_arch saet_batchtopk_cross_layer_arch = {
    .name = "batchtopk_cross_layer_transcoder",
    .saved_as = "jumprelu_cross_layer_transcoder",
    .variant = BY_BATCHTOPK,
    .settings = saet_topk_settings,
    SHARED_FIELDS,
};

const saet_arch saet_jumprelu_cross_layer_arch = {
    .name = "jumprelu_cross_layer_transcoder",
    .variant = BY_JUMPRELU,
    .settings = saet_jumprelu_settings,
    SHARED_FIELDS,
};
