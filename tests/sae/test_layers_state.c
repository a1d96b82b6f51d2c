/* The state of a model that spans layers, when it is saved and when a step is interrupted. */
#include "sae/layered.h"

#include "saetape/checkpoint.h"
#include "saetape/io.h"
#include "saetape/recipe.h"
#include "tape/fixtures.h"

#include <stdio.h>

enum { STEPS = 8 };

/* The cross-layer transcoders come first. */
enum { CROSS_LAYER_ARCHS = 3 };
static const char *const archs[] = {"batchtopk_cross_layer_transcoder",
                                    "jumprelu_cross_layer_transcoder",
                                    "topk_cross_layer_transcoder",
                                    "batchtopk_crosscoder",
                                    "jumprelu_crosscoder",
                                    "topk_crosscoder"};

/* What a dictionary adds to the model's last streams, from their units to raw ones. */
static saet_tensor in_raw_units(const saet_sae *sae, saet_tensor added) {
    saet_tensor parts[LAYERED_STREAMS];
    int streams = saet_sae_streams(c, sae), first = streams;
    for (int64_t end = saet_dim(c, added, 1), width; end > 0 && first > 0; end -= width) {
        width = saet_sae_width(c, sae, --first);
        parts[first] = saet_scale(c, saet_slice(c, added, 1, end - width, end),
                                  1 / saet_sae_scale(c, sae, first));
    }
    return saet_concat(c, parts + first, streams - first, 1);
}

DEVICE_LOOP_TEST(a_saved_model_does_to_raw_rows_what_the_live_one_does, COUNT_OF(archs)) {
    layered_data data = make_layered_data();
    int streams = saet_arch_find(c, archs[_i])->streams * LAYERED_LAYERS;
    saet_loader *loader = layered_loader(&data, streams, SAET_LOADER(.seed = 1));
    saet_sae *live = layered_model(archs[_i], loader);
    saet_trainer_options options = default_training(live, STEPS, LAYERED_BATCH);
    saet_trainer *trainer = saet_trainer_new(c, live, &options);
    for (int step = 0; step < STEPS; step++) step_on_loader(trainer, loader, streams);
    saet_sae_save(c, live, scratch_path("model"));
    saet_sae *saved = saet_sae_load(c, scratch_path("model"), NULL, dev);
    ASSERT_OK();

    saet_tensor raw[LAYERED_STREAMS], scaled[LAYERED_STREAMS];
    for (int i = 0; i < streams; i++) {
        raw[i] = saet_slice(c, data.rows[i], 0, 0, LAYERED_BATCH);
        scaled[i] = saet_scale(c, raw[i], saet_sae_scale(c, live, i));
        ck_assert_double_gt(fabs(log(saet_sae_scale(c, live, i))), 0.01);
    }
    for (int i = 0; i < saet_sae_dictionaries(c, live); i++) {
        saet_codes f = saet_sae_encode_dictionary(c, live, scaled, i);
        saet_codes raw_f = saet_sae_encode_dictionary(c, saved, raw, i);
        ck_assert_double_gt(saet_item(c, total(saet_codes_counts(c, f))), LAYERED_BATCH);
        /* Dictionary i's codes are in the units of stream i. */
        ASSERT_CLOSE(saet_scale(c, saet_codes_to_dense(c, raw_f), saet_sae_scale(c, live, i)),
                     saet_codes_to_dense(c, f), 1e-5);
        ASSERT_CLOSE(saet_sae_decode_dictionary(c, saved, raw_f, raw, i),
                     in_raw_units(live, saet_sae_decode_dictionary(c, live, f, scaled, i)), 1e-5);
    }
}

static volatile sig_atomic_t flag;
static const saet_arch *bundled;
static enum { NEVER, BEFORE_THE_LOSS, AFTER_THE_LOSS } interrupt;

/* By its end, the loss has moved every dictionary's firing counts, threshold and controller. */
static saet_loss interrupted_loss(saet_ctx *own, const saet_sae *sae, saet_trainer *trainer,
                                  const saet_tensor *rows) {
    flag = interrupt == BEFORE_THE_LOSS;
    saet_loss loss = bundled->loss(own, sae, trainer, rows);
    flag = interrupt != NEVER;
    return loss;
}

/* Returns the last checkpoint. With `interrupts`, each step is first tried twice in vain. */
static saet_file *train(const layered_data *data, const char *folder, bool interrupts) {
    static saet_arch arch;
    arch = *bundled;
    arch.loss = interrupted_loss;
    saet_sae *sae =
        saet_sae_new(c, SAET_SAE(.arch = &arch, .layers = LAYERED_LAYERS, .latents = 80,
                                 .settings = SAET_SETTINGS({"k", 2}), .rows = data->rows));
    saet_trainer_options options = default_training(sae, STEPS, LAYERED_BATCH);
    saet_trainer *trainer = saet_trainer_new(c, sae, &options);
    saet_checkpoints *checkpoints =
        saet_checkpoints_open(c, SAET_CHECKPOINTS(.folder = scratch_path(folder)));
    saet_track_trainer(c, checkpoints, "sae", trainer, NULL);
    saet_checkpoints_start(c, checkpoints);
    saet_interrupt_when(c, &flag);
    for (int64_t step = 0; step < STEPS; step++)
        for (int when = interrupts ? AFTER_THE_LOSS : NEVER; when >= NEVER; when--) {
            saet_tensor rows[LAYERED_STREAMS];
            for (int i = 0; i < LAYERED_STREAMS; i++)
                rows[i] = saet_slice(c, data->rows[i], 0, step * LAYERED_BATCH,
                                     (step + 1) * LAYERED_BATCH);
            interrupt = when;
            saet_trainer_step(c, trainer, rows);
            flag = 0;
            if (when != NEVER) ASSERT_ERROR(SAET_ERROR_INTERRUPTED, "is undone");
        }
    saet_checkpoints_save(c, checkpoints, STEPS);
    saet_checkpoints_close(c, checkpoints);
    ck_assert_double_gt(flushed_metrics(trainer).dead_fraction, 0);
    char path[64];
    (void)snprintf(path, sizeof path, "%s/step-%09d.safetensors", folder, STEPS);
    return saet_file_open(c, scratch_path(path));
}

LOOP_TEST(an_interrupted_step_leaves_no_trace_in_any_layer, CROSS_LAYER_ARCHS) {
    layered_data data = make_layered_data();
    bundled = saet_arch_find(c, archs[_i]);
    saet_file *calm = train(&data, "calm", false), *broken = train(&data, "broken", true);
    int count = 0;
    for (const char *key; (key = saet_file_name(c, calm, count)); count++)
        ASSERT_CLOSE(saet_file_load(c, broken, key, dev), saet_file_load(c, calm, key, dev), 0);
    ck_assert_int_gt(count / LAYERED_LAYERS, 8);
}
END_TEST

/* At the whole rate, a cross-layer transcoder's error on Pythia leapt a hundredfold. */
TEST(a_cross_layer_transcoder_has_half_the_usual_rate) {
    saet_tensor x = normals(1, SAET_SHAPE(16, 192), SAET_F32), rows[] = {x, x, x, x};
    saet_sae *sae =
        saet_sae_new(c, SAET_SAE(.arch = saet_arch_find(c, archs[0]), .layers = 2, .latents = 64,
                                 .settings = SAET_SETTINGS({"k", 3}), .rows = rows, .whiten = 1));
    ck_assert_double_eq(default_training(sae, STEPS, 16).lr, 0.005);
    ck_assert_double_eq(saet_whitened_lr(64, 192, STEPS), 0.01);
}
END_TEST
