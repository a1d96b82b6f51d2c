/* Six f32 steps of each architecture against those that tests/reference/architectures.py took in
   PyTorch. */
#include "sae/models.h"

#include "saetape/io.h"
#include "saetape/ops.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

enum { STEPS = 6, PLANNED_STEPS = 60, BATCH = 16, LATENTS = 64 };
/* A step moves a weight by up to 1e-2. */
static const double tolerance = 1e-5;

typedef struct {
    const char *name, *arch;
} reference_case;

static const reference_case cases[] = {
    {"batchtopk", "batchtopk"},
    {"matryoshka", "matryoshka"},
    {"relu_dense", "relu"},
    {"relu_sparse", "relu"},
    {"gated_dense", "gated"},
    {"gated_sparse", "gated"},
    {"jumprelu_dense", "jumprelu"},
    {"jumprelu_sparse", "jumprelu"},
    {"jumprelu_steered", "jumprelu"},
    {"topk_transcoder", "topk_transcoder"},
    {"topk_skip", "topk_skip_transcoder"},
    {"batchtopk_transcoder", "batchtopk_transcoder"},
    {"batchtopk_skip", "batchtopk_skip_transcoder"},
    {"jumprelu_transcoder", "jumprelu_transcoder"},
    {"jumprelu_skip", "jumprelu_skip_transcoder"},
};

/* A case's tensors whose keys are "case.group.name". */
typedef struct {
    int count;
    saet_named_tensor members[8];
} group;

static group stored_group(saet_file *file, reference_case which, const char *name) {
    char prefix[64];
    size_t length = (size_t)snprintf(prefix, sizeof prefix, "%s.%s.", which.name, name);
    group found = {0};
    for (int i = 0; saet_file_name(c, file, i); i++) {
        const char *key = saet_file_name(c, file, i);
        if (strncmp(key, prefix, length) != 0) continue;
        ck_assert_int_lt(found.count, COUNT_OF(found.members));
        found.members[found.count++] =
            (saet_named_tensor){key + length, saet_file_load(c, file, key, dev)};
    }
    ck_assert_int_gt(found.count, 0);
    return found;
}

static saet_tensor stored(saet_file *file, reference_case which, const char *name) {
    char key[64];
    (void)snprintf(key, sizeof key, "%s.%s", which.name, name);
    return saet_file_load(c, file, key, dev);
}

static saet_sae *starting_model(saet_file *file, reference_case which, const saet_tensor *rows) {
    group given = stored_group(file, which, "setting"), start = stored_group(file, which, "start");
    saet_setting settings[COUNT_OF(given.members) + 1] = {{NULL, 0}};
    for (int i = 0; i < given.count; i++)
        settings[i] = (saet_setting){given.members[i].name, saet_item(c, given.members[i].tensor)};
    saet_sae *sae = saet_sae_new(c, SAET_SAE(.arch = saet_arch_find(c, which.arch), .rows = rows,
                                             .latents = LATENTS, .settings = settings));
    for (int i = 0; i < start.count; i++)
        saet_assign(c, saet_sae_tensor(c, sae, start.members[i].name), start.members[i].tensor);
    return sae;
}

DEVICE_LOOP_TEST(six_steps_match_pytorch, COUNT_OF(cases)) {
    reference_case which = cases[_i];
    saet_file *file = saet_file_open(c, "tests/reference/architectures.safetensors");
    saet_tensor inputs = stored(file, which, "inputs");
    saet_tensor targets =
        strstr(which.arch, "transcoder") ? stored(file, which, "targets") : inputs;
    saet_sae *sae = starting_model(file, which, (saet_tensor[]){inputs, targets});
    if (strstr(which.name, "_dense") || strstr(which.name, "_sparse")) {
        saet_tensor first = saet_slice(c, inputs, 0, 0, BATCH);
        ck_assert_int_eq(saet_codes_form_of(c, saet_sae_encode(c, sae, &first)),
                         strstr(which.name, "_dense") ? SAET_CODES_DENSE : SAET_CODES_VARYING);
    }
    saet_trainer *trainer =
        saet_trainer_new(c, sae,
                         SAET_OPTIONS(saet_trainer_options, .steps = PLANNED_STEPS, .lr = 0.01,
                                      .adam_eps = 0.1, .dead_after = BATCH, .report_every = 1));

    const double *expected = values_of(stored(file, which, "loss_fvu_l0"));
    for (int64_t step = 0; step < STEPS; step++, expected += 3) {
        saet_tensor batch[] = {saet_slice(c, inputs, 0, step * BATCH, (step + 1) * BATCH),
                               saet_slice(c, targets, 0, step * BATCH, (step + 1) * BATCH)};
        saet_trainer_step(c, trainer, batch);
        saet_metrics metrics = flushed_metrics(trainer);
        ck_assert_double_eq_tol(metrics.loss, expected[0], tolerance * fabs(expected[0]));
        ck_assert_double_eq_tol(metrics.fvu, expected[1], tolerance * expected[1]);
        ck_assert_double_eq(metrics.l0, expected[2]);
    }
    group end = stored_group(file, which, "end");
    for (int i = 0; i < end.count; i++)
        ASSERT_CLOSE(saet_sae_tensor(c, sae, end.members[i].name), end.members[i].tensor,
                     tolerance);
}
END_TEST
