/* The curve SAE, against the f64 results that tests/reference/curve.py got in PyTorch. */
#include "sae/models.h"

#include "saetape/curve.h"
#include "saetape/io.h"
#include "saetape/ops.h"

enum { STEPS = 6, BATCH = 8, ATOMS = 5, HARMONICS = 2, K = 3 };
/* A step moves a weight by about 1e-2. */
static const double tolerance = 1e-5;

static saet_tensor stored(const char *name) {
    return saet_file_load(c, saet_file_open(c, "tests/reference/curve.safetensors"), name, dev);
}

static saet_sae *new_curves(int64_t atoms, const saet_setting *settings) {
    saet_tensor rows = stored("rows");
    return saet_sae_new(c, SAET_SAE(.arch = saet_arch_find(c, "curve"), .rows = &rows,
                                    .latents = atoms, .settings = settings));
}

static saet_sae *stored_model(const char *name) {
    saet_sae *sae = new_curves(ATOMS, SAET_SETTINGS({"k", K}, {"harmonics", HARMONICS}));
    saet_assign(c, saet_sae_tensor(c, sae, "B"), stored(name));
    return sae;
}

DEVICE_TEST(six_steps_match_pytorch) {
    saet_sae *sae = stored_model("start");
    saet_trainer_options options = default_training(sae, STEPS, BATCH);
    options.lr = 0.05;
    options.adam_eps = 1; /* so that a step shows the gradient's size */
    saet_trainer *trainer = saet_trainer_new(c, sae, &options);
    saet_tensor rows = stored("rows");
    const double *losses = values_of(stored("losses"));
    for (int step = 0; step < STEPS; step++) {
        train_on_rows(trainer, rows, BATCH, step, step + 1);
        ck_assert_double_eq_tol(flushed_metrics(trainer).loss / losses[step], 1, tolerance);
    }
    ASSERT_CLOSE(saet_sae_tensor(c, sae, "B"), stored("end"), tolerance);
}
END_TEST

DEVICE_TEST(a_saved_models_inference_matches_pytorch) {
    saet_sae_save(c, stored_model("end"), scratch_path("model"));
    saet_sae *sae = saet_sae_load(c, scratch_path("model"), NULL, dev);
    saet_tensor x = saet_slice(c, stored("rows"), 0, 0, BATCH);
    saet_curve_codes codes = saet_curve_encode(c, sae, &x);
    ASSERT_CLOSE(saet_codes_ids(c, codes.amplitudes), stored("atoms"), 0);
    ASSERT_CLOSE(codes.angles, stored("angles"), tolerance);
    ASSERT_CLOSE(saet_codes_values(c, codes.amplitudes), stored("amplitudes"), tolerance);
    ASSERT_CLOSE(saet_sae_decode(c, sae, saet_sae_encode(c, sae, &x), &x, 0),
                 stored("reconstruction"), tolerance);
}
END_TEST

/* With so many atoms, the search takes these rows in two parts. */
DEVICE_TEST(a_rows_code_does_not_depend_on_its_batch) {
    saet_sae *sae = new_curves(8192, SAET_SETTINGS({"k", 1}, {"inference_sweeps", 0}));
    saet_tensor rows = stored("rows"), last = saet_slice(c, rows, 0, 24, 48);
    saet_tensor together = saet_curve_encode(c, sae, &rows).angles;
    ASSERT_CLOSE(saet_slice(c, together, 0, 24, 48), saet_curve_encode(c, sae, &last).angles, 0);
}
END_TEST

DEVICE_TEST(bad_settings_codes_and_models_are_refused) {
    new_curves(ATOMS, SAET_SETTINGS({"k", K}, {"harmonics", 16}));
    ASSERT_ERROR(SAET_ERROR_ARGUMENT, "harmonics is 16, but must be a whole number from 1 to 15");
    new_curves(ATOMS, SAET_SETTINGS({"k", K}, {"inference_sweeps", 0.5}));
    ASSERT_ERROR(SAET_ERROR_ARGUMENT, "sweeps is 0.5");

    saet_tensor rows = stored("rows");
    saet_sae *sae = stored_model("end");
    saet_sae_decode(c, sae, saet_codes_compress(c, saet_sae_encode(c, sae, &rows)), &rows, 0);
    ASSERT_ERROR(SAET_ERROR_SHAPE, "k picks for each row");
    saet_curve_encode(c, topk_from_rows(rows, ATOMS, K), &rows);
    ASSERT_ERROR(SAET_ERROR_ARGUMENT, "a topk model's codes have no angles");
}
END_TEST

TEST(the_default_rate_is_that_of_as_many_directions) {
    saet_sae *curves = new_curves(4096, SAET_SETTINGS({"k", 2}, {"harmonics", 2}));
    ck_assert_double_eq(default_training(curves, 20000, 1024).lr, 2e-4);
}
END_TEST
