/* AuxK, the auxiliary loss that revives dead latents. A dead latent is never among the top k, so
   the main loss gives it no gradient. Here the dead latents alone try to explain the residual e:

       a = ReLU of each row's min(d / 2, dead) largest z among the dead latents
       AuxK = weight * mean |a W_dec - e|^2 / Var(e), with e held constant

   The sparse kernels are slow with d / 2 entries a row. So the dense way gathers the dead latents'
   weights, and uses small dense products. If so many are dead that those would take much memory,
   the sparse way runs the fused encoder on all latents, with a bias of minus infinity for the live
   ones. */
#include "io/arguments.h"
#include "io/common.h"
#include "sae/sharded.h"
#include "sae/statistics.h"
#include "sae/trainer.h"
#include "sae/weights.h"
#include "saetape/ops.h"

#include <math.h>

/* The gathered rows come in multiples of this, so that few sizes of memory block and product occur
   while the number of dead latents wanders. */
enum { ROW_MULTIPLE = 128 };

/* [gathered]: 0 for each dead latent, then minus infinity for the live ones that pad them. */
static saet_tensor padding_bias(saet_ctx *c, saet_trainer *trainer, int64_t dead,
                                int64_t gathered) {
    int64_t latents = trainer->sae->shard.count, length = latents + ROW_MULTIPLE;
    /* Each such vector is a slice of this one, which has `latents` zeros and then the padding. */
    if (saet_is_none(trainer->aux_padding)) {
        saet_tensor all = saet_zeros(c, SAET_SHAPE(length), SAET_F32, trainer->sae->device);
        saet_fill(c, saet_slice(c, all, 0, latents, length), -INFINITY);
        if (saet_ok(c))
            trainer->aux_padding = all;
        else
            saet_free(c, all);
    }
    return saet_slice(c, trainer->aux_padding, 0, latents - dead, latents - dead + gathered);
}

/* The dense way needs about 16 bytes for each pair of a row and a dead latent, and four f32 copies
   each of the dead latents' weights and of the batch. It may take 256 MiB, or three quarters
   of the size of the weights. */
static bool fits_dense(const saet_trainer *trainer, int64_t rows, int64_t width, int64_t dead) {
    double bytes = 16 * (double)(dead * rows + (dead + rows) * width);
    return bytes <= fmax(0x1p28, 3 * saet_sae_bytes(trainer->sae, false) / 4);
}

static const dead_latents *dead_of(const saet_trainer *trainer, const saet_aux_k_options *aux) {
    return &trainer->firing[aux->dictionary].dead_before;
}

/* Of a matrix as wide as the decoder, the columns that explain the residual. */
static saet_tensor explaining(saet_ctx *c, const saet_aux_k_options *aux, saet_tensor matrix) {
    int64_t first = aux->first_column, d = saet_dim(c, aux->residual, -1);
    if (first == 0 && d >= saet_dim(c, matrix, -1)) return matrix;
    return saet_slice(c, matrix, -1, first, first + d);
}

static saet_tensor decode_sparsely(saet_ctx *c, const saet_trainer *trainer,
                                   const saet_aux_k_options *aux, int64_t k) {
    saet_tensor bias = saet_where(c, dead_of(trainer, aux)->mask, aux->bias,
                                  saet_constant(c, aux->bias, -INFINITY));
    saet_codes a = saet_all_linear_topk(c, aux->x, aux->encoder, k,
                                        SAET_ENCODER(.bias = bias, .pre_bias = aux->pre_bias));
    return saet_all_sum(c, explaining(c, aux, saet_sparse_linear(c, a, aux->decoder, SAET_NONE)));
}

/* a W_dec. A rank that has no dead latents still joins the exchanges, with padding alone. */
static saet_tensor decode_dead(saet_ctx *c, saet_trainer *trainer, const saet_aux_k_options *aux,
                               int64_t all_dead) {
    int64_t dead = (int64_t)fmax(0, saet_item(c, dead_of(trainer, aux)->count)); /* NaN on error */
    int64_t d = saet_dim(c, aux->residual, -1), k = max_i64(d / 2, 1);
    if (saet_all_max(
            c, !fits_dense(trainer, saet_dim(c, aux->x, 0), saet_dim(c, aux->decoder, -1), dead)))
        return decode_sparsely(c, trainer, aux, k < all_dead ? k : all_dead);

    int64_t gathered = dead > 0 ? (dead + ROW_MULTIPLE - 1) / ROW_MULTIPLE * ROW_MULTIPLE : 1;
    if (gathered > trainer->sae->shard.count) gathered = trainer->sae->shard.count;
    saet_tensor ids = saet_nonzero(c, dead_of(trainer, aux)->mask, gathered);

    saet_tensor bias =
        saet_add(c, saet_gather(c, aux->bias, ids), padding_bias(c, trainer, dead, gathered));
    saet_codes a =
        saet_all_linear_keep_topk(c, aux->x, saet_gather(c, aux->encoder, ids), k, all_dead,
                                  SAET_ENCODER(.bias = bias, .pre_bias = aux->pre_bias));
    saet_tensor decoder = explaining(c, aux, saet_gather(c, aux->decoder, ids));
    return saet_all_sum(c, saet_sparse_linear(c, a, decoder, SAET_NONE));
}

saet_tensor saet_add_aux_k(saet_ctx *c, saet_trainer *trainer, saet_tensor loss,
                           const saet_aux_k_options *options) {
    if (!saet_is_given(c, options, "AuxK's options") || !saet_trainer_check(c, trainer))
        return SAET_NONE;
    if (!(options->weight >= 0))
        saet_fail(c, SAET_ERROR_ARGUMENT, "AuxK's weight must be 0 or more, not %g",
                  options->weight);
    if (options->first_column < 0 || options->first_column > INT32_MAX)
        saet_fail(c, SAET_ERROR_ARGUMENT, "AuxK's first column must be from 0 to %d", INT32_MAX);
    if (!trainer->in_loss || options->dictionary < 0 || options->dictionary >= trainer->counted)
        saet_fail(c, SAET_ERROR_STATE, "AuxK comes after saet_trainer_count_firing");
    if (!saet_ok(c)) return SAET_NONE;

    /* The step before sent this count to the host, so reading it does not wait for this step. */
    double dead =
        options->weight > 0 ? saet_item(c, saet_all_sum(c, dead_of(trainer, options)->count)) : 0;
    if (!saet_ok(c)) return SAET_NONE;
    if (dead == 0) return loss;

    saet_tensor e = saet_detach(c, options->residual);
    saet_tensor error = saet_mse(c, decode_dead(c, trainer, options, (int64_t)dead), e);
    /* A batch of one row, or of equal rows, has no variance, so the divisor needs a floor. */
    double least = 1e-6 * saet_sae_variance(c, trainer->sae, trainer->sae->first_target) /
                   (double)saet_dim(c, e, -1);
    saet_tensor variance = saet_clamp(c, saet_element_variance(c, e), least, INFINITY);
    return saet_add(c, loss, saet_div(c, error, saet_scale(c, variance, 1 / options->weight)));
}
