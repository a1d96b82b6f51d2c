/* train_sae demo: plants more features than there are dimensions, and trains to find them again. */
#include "commands.h"
#include "output.h"
#include "run_folder.h"

#include <saetape/ops.h>
#include <saetape/random.h>

#include <stdio.h>

enum { WIDTH = 128, FEATURES = 512, ACTIVE = 4, LATENTS = 576, HELD_OUT = 8192 };
static const double noise = 0.01, recovered_at_cosine = 0.9;

typedef struct {
    saet_tensor features; /* [FEATURES, WIDTH], unit rows */
    saet_device device;
    saet_rng rng;
} planted;

static saet_tensor draw_normal(saet_ctx *c, planted *data, double deviation, int64_t rows) {
    return saet_temporary(
        c, saet_normal(c, &data->rng, deviation, SAET_SHAPE(rows, WIDTH), SAET_F32, data->device));
}

static saet_tensor draw_picks(saet_ctx *c, planted *data, double low, double high, saet_dtype dtype,
                              int64_t rows) {
    return saet_temporary(
        c, saet_uniform(c, &data->rng, low, high, SAET_SHAPE(rows, ACTIVE), dtype, data->device));
}

/* Each new row is a few features at random strengths, and some noise. */
static saet_tensor draw_rows(saet_ctx *c, planted *data, int64_t rows) {
    saet_tensor ids = draw_picks(c, data, 0, FEATURES, SAET_I32, rows);
    saet_tensor strengths = draw_picks(c, data, 0.5, 1.5, SAET_F32, rows);
    saet_codes codes = saet_codes_from_ids(c, ids, strengths, FEATURES);
    saet_tensor clean = saet_sparse_linear(c, codes, data->features, SAET_NONE);
    return saet_add(c, clean, draw_normal(c, data, noise, rows));
}

/* How many features have a decoder row that points their way. */
static double count_recovered(saet_ctx *c, const planted *data, const saet_sae *sae) {
    saet_set_precision(c, SAET_PRECISION_F32);
    saet_tensor directions = saet_normalize_rows(c, saet_sae_tensor(c, sae, "W_dec"));
    saet_tensor best = saet_max(c, saet_linear(c, data->features, directions, SAET_NONE), 1);
    saet_tensor found = saet_greater_equal(c, best, saet_constant(c, best, recovered_at_cosine));
    return saet_item(c, saet_sum(c, found, SAET_ALL_AXES));
}

static void print_result(saet_ctx *c, const settings *s, planted *data, const saet_sae *sae) {
    saet_tensor unseen = draw_rows(c, data, HELD_OUT);
    saet_evaluation result = {.size = sizeof result};
    saet_sae_evaluate(c, sae, SAET_EVALUATE(.rows = &unseen), &result);
    double recovered = count_recovered(c, data, sae);
    write_run_json(c, s, &result);
    if (!saet_ok(c)) return;
    printf("held-out FVU: %.4f\n", result.fvu);
    printf("features recovered: %.1f%% (%.0f of %d at cosine >= %g)\n", 100 * recovered / FEATURES,
           recovered, FEATURES, recovered_at_cosine);
}

void run_demo(saet_ctx *c, saet_device device, settings *s) {
    s->latents = LATENTS;
    s->k = ACTIVE;
    s->batch = 512;
    s->steps = 1000;
    s->tokens = s->steps * s->batch;
    s->holdout = HELD_OUT;
    s->normalize = "none";
    guard_earlier_run(c, s);

    planted data = {.device = device, .rng = saet_rng_new((uint64_t)s->seed, 0)};
    data.features = saet_keep(c, saet_normalize_rows(c, draw_normal(c, &data, 1, FEATURES)));
    saet_tensor sample = draw_rows(c, &data, HELD_OUT);
    saet_sae *sae = new_model(c, s, NULL, &sample);
    if (saet_ok(c))
        say("planted %d features in %d dimensions, %d in each row", FEATURES, WIDTH, ACTIVE);

    saet_trainer *trainer = start_run(c, device, s, sae);
    progress p = progress_start(s->steps);
    for (int64_t step = 1; step <= s->steps && saet_ok(c); step++) {
        saet_tensor x = draw_rows(c, &data, s->batch);
        saet_trainer_step(c, trainer, &x);
        progress_update(c, &p, trainer, step);
    }
    finish_run(c, s, trainer, &p);
    print_result(c, s, &data, sae);
}
