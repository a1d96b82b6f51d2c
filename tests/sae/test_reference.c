/* Ten f32 steps against those that tests/reference/topk.py took in PyTorch. */
#include "sae/models.h"

#include "saetape/io.h"
#include "saetape/ops.h"

#include <stdio.h>

static const char *const cases[] = {"none_dead", "few_dead", "many_dead", "clipped"};
static const char *const weights[] = {"W_enc", "W_dec", "b_enc", "b_dec"};
/* A step moves a weight by about 1e-2. */
static const double tolerance = 1e-5;

typedef struct {
    saet_file *file;
    const char *name;
} golden;

static saet_tensor stored(golden g, const char *prefix, const char *name) {
    char key[64];
    (void)snprintf(key, sizeof key, "%s.%s%s", g.name, prefix, name);
    return saet_file_load(c, g.file, key, dev);
}

static double setting(golden g, const char *name) {
    return saet_item(c, stored(g, "", name));
}

static saet_sae *starting_model(golden g, saet_tensor rows) {
    const saet_setting *settings =
        SAET_SETTINGS({"k", setting(g, "k")}, {"aux_weight", setting(g, "aux_weight")});
    saet_sae *sae =
        saet_sae_new(c, SAET_SAE(.arch = saet_arch_find(c, "topk"), .rows = &rows,
                                 .latents = (int64_t)setting(g, "latents"), .settings = settings));
    for (int i = 0; i < COUNT_OF(weights); i++)
        saet_assign(c, saet_sae_tensor(c, sae, weights[i]), stored(g, "start.", weights[i]));
    return sae;
}

DEVICE_LOOP_TEST(ten_steps_match_pytorch, COUNT_OF(cases)) {
    golden g = {saet_file_open(c, "tests/reference/topk.safetensors"), cases[_i]};
    saet_tensor batches = stored(g, "", "rows");
    int64_t steps = saet_dim(c, batches, 0), batch = saet_dim(c, batches, 1);
    ck_assert_int_eq(steps, 10);
    saet_tensor rows = saet_keep(c, saet_reshape(c, batches, SAET_SHAPE(steps * batch, -1)));
    saet_sae *sae = starting_model(g, rows);
    saet_trainer *trainer = saet_trainer_new(
        c, sae,
        SAET_OPTIONS(saet_trainer_options, .steps = steps, .lr = setting(g, "lr"),
                     .warmup = (int64_t)setting(g, "warmup"), .decay = setting(g, "decay"),
                     .clip = setting(g, "clip"), .dead_after = (int64_t)setting(g, "dead_after"),
                     .report_every = 1));

    const double *expected = values_of(stored(g, "", "loss_fvu_l0_dead"));
    for (int step = 0; step < steps; step++, expected += 4) {
        train_on_rows(trainer, rows, batch, step, step + 1);
        saet_metrics metrics = flushed_metrics(trainer);
        ck_assert_double_eq_tol(metrics.loss / expected[0], 1, tolerance);
        ck_assert_double_eq_tol(metrics.fvu / expected[1], 1, tolerance);
        ck_assert_double_eq(metrics.l0, expected[2]);
        ck_assert_double_eq(metrics.dead_fraction, expected[3] / setting(g, "latents"));
    }
    for (int i = 0; i < COUNT_OF(weights); i++)
        ASSERT_CLOSE(saet_sae_tensor(c, sae, weights[i]), stored(g, "end.", weights[i]), tolerance);
}
END_TEST
