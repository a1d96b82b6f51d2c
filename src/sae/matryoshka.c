/* The Matryoshka SAE: BatchTopK in which each of five nested prefixes of the latents must explain
   the input alone, so that the first latents learn the most general features.

       e_i = x - (f W_dec + b_dec), with only the latents of prefix i
       loss = mean over i of (mean |e_i|^2 / variance) + AuxK of the last e_i */
#include "sae/bundled.h"
#include "sae/dictionary.h"

enum { PREFIXES = 5 };
static const int64_t thirty_seconds_in_prefix[PREFIXES] = {1, 3, 7, 15, 32};

static saet_loss loss(saet_ctx *c, const saet_sae *sae, saet_trainer *trainer,
                      const saet_tensor *rows) {
    saet_tensor x = rows[0], w_dec = saet_sae_tensor(c, sae, "W_dec");
    saet_codes f = saet_batchtopk_training_codes(c, sae, trainer, x);

    /* Each prefix adds one group to the prefix before it, so every entry is decoded once. */
    saet_tensor decoded = saet_sae_tensor(c, sae, "b_dec"), mse = SAET_NONE, sum = SAET_NONE;
    int64_t start = 0;
    for (int i = 0; i < PREFIXES; i++) {
        int64_t prefix = saet_sae_latents(c, sae) * thirty_seconds_in_prefix[i] / 32;
        int64_t stop = saet_in_shard(saet_sae_shard(c, sae), prefix);
        saet_tensor group = saet_sparse_linear_range(c, f, w_dec, SAET_NONE, start, stop);
        decoded = saet_add(c, decoded, saet_all_sum(c, group));
        mse = saet_mse(c, decoded, x);
        sum = i == 0 ? mse : saet_add(c, sum, mse);
        start = stop;
    }

    double to_fvu = (double)saet_sae_width(c, sae, 0) / saet_sae_variance(c, sae, 0);
    saet_tensor mean_fvu = saet_scale(c, sum, to_fvu / PREFIXES), e = saet_sub(c, x, decoded);
    return (saet_loss){.total = saet_dictionary_add_aux_k(c, sae, trainer, mean_fvu, x, e),
                       .fvu = saet_scale(c, mse, to_fvu)};
}

const saet_arch saet_matryoshka_arch = {
    .size = sizeof(saet_arch),
    .name = "matryoshka",
    .saved_as = "jumprelu",
    AUTOENCODER_FIELDS,
    .settings = SAET_SETTINGS({"k", SAET_REQUIRED}, {"aux_weight", 1.0 / 32}),
    .declare = saet_batchtopk_declare,
    .start = saet_dictionary_start,
    .encode = saet_dictionary_encode_above_threshold,
    .decode = saet_dictionary_decode,
    .loss = loss,
};
