/* A step that is interrupted is undone. */
#include "sae/models.h"

#include "saetape/checkpoint.h"
#include "saetape/ops.h"
#include "saetape/tape.h"

static volatile sig_atomic_t flag;
static saet_arch inner;
static bool raises_flag;

/* By its end, a loss has counted the firing and moved its own state. */
static saet_loss loss_then_flag(saet_ctx *own, const saet_sae *sae, saet_trainer *trainer,
                                const saet_tensor *rows) {
    saet_loss loss = inner.loss(own, sae, trainer, rows);
    flag = raises_flag;
    return loss;
}

static const char *const with_state[] = {"batchtopk", "jumprelu", "topk"};

static void train(const char *name, const char *folder, bool interrupted) {
    enum { STEPS = 10, BATCH = 32 };
    inner = *saet_arch_find(c, name);
    saet_arch arch = inner;
    arch.loss = loss_then_flag;
    const char *data = scratch_path("rows.npy");
    const saet_stream_options *file = SAET_STREAM(.paths = &data, .path_count = 1);
    for (int64_t step = 0; step < STEPS && saet_ok(c);) {
        saet_checkpoints *checkpoints =
            saet_checkpoints_open(c, SAET_CHECKPOINTS(.folder = folder, .resume = true));
        saet_loader *loader = saet_track_new_loader(c, checkpoints, "data", &file, 1,
                                                    SAET_LOADER(.batch = BATCH, .buffer = 100));
        saet_sae *sae = saet_sae_new(c, SAET_SAE(.arch = &arch, .latents = 64, .loader = loader,
                                                 .settings = SAET_SETTINGS({"k", 2})));
        saet_trainer_options options = default_training(sae, STEPS, BATCH);
        saet_trainer *trainer = saet_trainer_new(c, sae, &options);
        saet_track_trainer(c, checkpoints, "sae", trainer, NULL);
        step = saet_checkpoints_start(c, checkpoints);

        saet_interrupt_when(c, &flag);
        for (int taken = 0; step < STEPS && saet_ok(c); taken++) {
            saet_tensor x = saet_loader_next(c, loader);
            raises_flag = interrupted && taken == 2;
            saet_trainer_step(c, trainer, &x);
            step += !raises_flag;
        }
        if (raises_flag) {
            flag = 0;
            ASSERT_ERROR(SAET_ERROR_INTERRUPTED, "is undone");
            saet_loader_put_back(c, loader);
        }
        ck_assert_int_eq(saet_trainer_steps_done(c, trainer), step);
        saet_checkpoints_save(c, checkpoints, step);
        saet_checkpoints_close(c, checkpoints);
    }
}

LOOP_TEST(a_run_that_is_interrupted_again_and_again_ends_with_the_same_bits, COUNT_OF(with_state)) {
    save_rows("rows.npy", planted_rows(500, 8, 1));
    train(with_state[_i], scratch_path("whole"), false);
    train(with_state[_i], scratch_path("run"), true);
    saet_file *whole = saet_file_open(c, scratch_path("whole/step-000000010.safetensors"));
    saet_file *run = saet_file_open(c, scratch_path("run/step-000000010.safetensors"));
    ck_assert_ptr_nonnull(saet_file_name(c, whole, 0));
    for (int i = 0; saet_file_name(c, whole, i); i++) {
        const char *name = saet_file_name(c, whole, i);
        ASSERT_CLOSE(saet_file_load(c, run, name, dev), saet_file_load(c, whole, name, dev), 0);
    }
}
END_TEST

DEVICE_TEST(ops_fail_while_the_flag_is_up) {
    saet_tensor x = VALUES(SAET_F32, SAET_SHAPE(1), 2);
    saet_interrupt_when(c, &flag);
    flag = 1;
    saet_neg(c, x);
    flag = 0;
    ASSERT_ERROR(SAET_ERROR_INTERRUPTED, "interrupted");
    ASSERT_VALUES(saet_neg(c, x), 0, -2);
}
END_TEST
