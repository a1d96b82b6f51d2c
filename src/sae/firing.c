/* Tracking which latents fire, on the device. */
#include "sae/training.h"

#include "saetape/ops.h"

#include <math.h>

static void free_dead(saet_ctx *c, sae_dead *dead) {
    saet_free(c, dead->mask);
    saet_free(c, dead->count);
    *dead = (sae_dead){SAET_NONE, SAET_NONE};
}

/* Sends the count to the host, and does not wait for it. */
static sae_dead find_dead(saet_ctx *c, const sae_firing *firing) {
    saet_tensor mask = saet_greater_equal(c, firing->silent, firing->dead_after);
    saet_tensor count = saet_to(c, saet_sum(c, mask, SAET_ALL_AXES), SAET_CPU);
    return (sae_dead){saet_keep(c, mask), saet_keep(c, count)};
}

void saet_firing_find_dead(saet_ctx *c, sae_firing *firing) {
    free_dead(c, &firing->dead);
    firing->dead = find_dead(c, firing);
}

void saet_firing_start(saet_ctx *c, saet_trainer *trainer) {
    sae_firing *firing = &trainer->firing;
    saet_device device = trainer->sae->device;
    saet_shape each_latent = SAET_SHAPE(trainer->sae->shard.count);
    firing->fired = saet_zeros(c, each_latent, SAET_I64, device);
    firing->fired_early = saet_zeros(c, each_latent, SAET_I64, device);
    firing->silent = saet_zeros(c, each_latent, SAET_I64, device);
    firing->restart = saet_zeros(c, each_latent, SAET_I64, device);
    firing->zero = saet_zeros(c, SAET_SCALAR, SAET_I64, device);
    firing->batch = saet_zeros(c, SAET_SCALAR, SAET_I64, device);
    firing->dead_after =
        saet_from_host(c, &trainer->options.dead_after, SAET_SCALAR, SAET_I64, device);
    firing->dead = find_dead(c, firing);
}

void saet_firing_free(saet_ctx *c, sae_firing *firing) {
    const saet_tensor owned[] = {firing->fired,   firing->fired_early, firing->silent,
                                 firing->restart, firing->zero,        firing->dead_after,
                                 firing->batch};
    for (size_t i = 0; i < sizeof owned / sizeof *owned; i++) saet_free(c, owned[i]);
    free_dead(c, &firing->dead);
    free_dead(c, &firing->judged);
}

static void count_batch(saet_ctx *c, saet_trainer *trainer, saet_tensor counts, int64_t rows) {
    sae_firing *firing = &trainer->firing;
    if (trainer->step == (int64_t)(0.8 * (double)trainer->options.steps)) {
        saet_assign(c, firing->fired_early, firing->fired);
        firing->early_rows = trainer->tokens;
    }
    saet_accumulate(c, firing->fired, counts);

    if (rows != firing->batch_rows) saet_fill(c, firing->batch, (double)rows);
    saet_tensor silent = saet_where(c, saet_equal(c, counts, firing->zero),
                                    saet_add(c, firing->silent, firing->batch), firing->restart);
    if (!saet_ok(c)) return;
    firing->batch_rows = rows;
    /* Taking the new tensor in place of the old one saves a copy. */
    saet_free(c, firing->silent);
    firing->silent = saet_keep(c, silent);

    sae_dead dead = find_dead(c, firing);
    if (saet_ok(c)) {
        firing->judged = firing->dead;
        firing->dead = dead;
    } else {
        free_dead(c, &dead);
    }
}

void saet_trainer_count_firing(saet_ctx *c, saet_trainer *trainer, saet_codes codes) {
    if (!saet_trainer_check(c, trainer)) return;
    saet_shape shape = saet_codes_shape(c, codes);
    if (!trainer->stepping || !saet_is_none(trainer->firing.judged.mask))
        saet_fail(c, SAET_ERROR_STATE, "firing is counted once a step, in the architecture's loss");
    else if (shape.dims[1] != trainer->sae->shard.count)
        saet_fail(c, SAET_ERROR_SHAPE, "the counted codes do not have the model's latents");
    else
        count_batch(c, trainer, saet_codes_counts(c, codes), shape.dims[0]);
}

void saet_firing_end_step(saet_ctx *c, saet_trainer *trainer) {
    if (saet_is_none(trainer->firing.judged.mask))
        saet_fail(c, SAET_ERROR_STATE, "the loss of %s did not call saet_trainer_count_firing",
                  trainer->sae->arch.name);
    free_dead(c, &trainer->firing.judged);
}

void saet_trainer_mark_dead(saet_ctx *c, saet_trainer *trainer, double share) {
    if (!(share >= 0 && share <= 1))
        saet_fail(c, SAET_ERROR_ARGUMENT, "the dead share must be from 0 to 1, not %g", share);
    if (!saet_trainer_check(c, trainer)) return;
    sae_firing *firing = &trainer->firing;
    const saet_sae *sae = trainer->sae;
    int64_t first = saet_in_shard(sae->shard, sae->latents - llround(share * (double)sae->latents));
    saet_scope scope = saet_scope_begin(c);
    saet_assign(c, saet_slice(c, firing->silent, 0, first, sae->shard.count), firing->dead_after);
    saet_assign(c, saet_slice(c, firing->restart, 0, first, sae->shard.count), firing->dead_after);
    saet_firing_find_dead(c, firing);
    saet_scope_end(c, scope);
}

saet_tensor saet_firing_log_rates(saet_ctx *c, const saet_trainer *trainer) {
    const sae_firing *firing = &trainer->firing;
    saet_tensor fired = saet_cast(c, saet_sub(c, firing->fired, firing->fired_early), SAET_F64);
    double rows = fmax(1, (double)(trainer->tokens - firing->early_rows));
    /* A latent that never fired gets -10, as in SAELens. */
    saet_tensor rates = saet_clamp(c, saet_scale(c, fired, 1 / rows), 1e-10, INFINITY);
    return saet_cast(c, saet_scale(c, saet_log(c, rates), 1 / log(10)), SAET_F32);
}
