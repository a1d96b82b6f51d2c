#include "sae/defaults.h"

#include "io/arguments.h"
#include "sae/model.h"
#include "saetape/recipe.h"

#include <math.h>

static double clamp(double value, double low, double high) {
    return fmin(fmax(value, low), high);
}

/* The field's usual values suit runs of billions of rows: a rate of 2e-4 at 16,384 latents, 1,000
   steps of warm-up, and death after 10 million silent rows. A short run needs larger steps, and
   would end before that warm-up did or a latent could count as dead. So these shrink with the run,
   and the rate grows as 1 / sqrt(steps) below 20,000 steps. */

static double plain_lr(double decoder_rows, int64_t steps) {
    return 2e-4 * sqrt(16384 / fmax(1, decoder_rows)) * fmax(1, sqrt(2e4 / fmax(1, (double)steps)));
}

/* So that a user can type it exactly. */
static double rounded(double lr) {
    return round(lr * 1e7) / 1e7;
}

double saet_default_lr(double decoder_rows, int64_t steps) {
    return rounded(fmin(plain_lr(decoder_rows, steps), 1e-2));
}

/* A step moves a row of norm 1 by about lr sqrt(width), so narrow rows bear a higher rate. */
static double share_of_whitened_lr(double share, int64_t latents, int64_t width, int64_t steps) {
    double most = 5e-3 * fmax(sqrt(768 / fmax(1, (double)width)), 1);
    return rounded(fmin(share * fmin(6 * plain_lr((double)latents, steps), most), 1e-2));
}

double saet_whitened_lr(int64_t latents, int64_t width, int64_t steps) {
    return share_of_whitened_lr(1, latents, width, steps);
}

static void follow_recipe(saet_ctx *c, const saet_sae *sae, saet_trainer_options *options) {
    options->optimizer = SAET_ROW_ADAM;
    options->decay = SAET_DECAY;
    /* An average latent fires on k rows in `latents`. One that misses 200 such turns is dead. */
    double k = saet_sae_has_setting(sae, "k") ? saet_sae_setting(c, sae, "k") : 0;
    if (k > 0)
        options->dead_after =
            (int64_t)fmin((double)options->dead_after, 200 * (double)sae->latents / k);
}

/* Many dictionaries of a cross-layer transcoder write to one target. At the full rate they
   overshoot together on rare rows, and the error leaps. */
static double default_lr(const saet_sae *sae, int64_t steps) {
    if (!saet_sae_has_fast_start(sae)) return saet_default_lr((double)sae->latents, steps);
    return share_of_whitened_lr(sae->dictionaries > 1 ? 0.5 : 1, sae->latents,
                                sae->streams[0].width, steps);
}

void saet_trainer_defaults(saet_ctx *c, const saet_sae *sae, int64_t steps, int64_t batch,
                           saet_trainer_options *options) {
    if (!saet_sae_check(c, sae)) return;
    double length = fmax(1, (double)steps);
    saet_trainer_options defaults = {
        .steps = steps,
        .lr = default_lr(sae, steps),
        .warmup = (int64_t)clamp(length / 20, 0, 1000),
        .decay = 0.2,
        .dead_after = (int64_t)clamp(length * (double)batch / 10, 1, 1e7),
        .report_every = (int64_t)clamp(length / 100, 1, 100),
    };
    if (sae->has_recipe) follow_recipe(c, sae, &defaults);
    if (sae->arch.adjust_training) sae->arch.adjust_training(c, sae, &defaults);
    if (saet_is_given(c, options, "the trainer's options")) *options = defaults;
}
