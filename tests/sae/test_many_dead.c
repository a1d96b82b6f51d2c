/* AuxK with so many dead latents that it cannot hold their codes densely. */
#include "sae/models.h"

#include "saetape/ops.h"
#include "saetape/tape.h"

enum { WIDTH = 4, BATCH = 1024, LIVE = 100 };

typedef struct {
    saet_tensor w_enc, w_dec;
    double loss;
    int64_t peak;
} outcome;

/* One step of a model whose latents from `heard` on are never among any row's largest. */
static outcome step_with(saet_tensor rows, int64_t latents, int64_t heard) {
    saet_sae *sae = topk_from_rows(rows, latents, 1);
    saet_tensor bias = saet_detach(c, saet_sae_tensor(c, sae, "b_enc"));
    if (heard < latents) saet_fill(c, saet_slice(c, bias, 0, heard, latents), -100);
    saet_trainer_options options = default_training(sae, 1, BATCH);
    options.lr = 1e-2;
    options.adam_eps = 1e-4; /* so that a step shows its gradient's size too */
    saet_trainer *trainer = saet_trainer_new(c, sae, &options);
    saet_trainer_mark_dead(c, trainer, 1 - (double)LIVE / (double)latents);
    saet_trainer_step(c, trainer, &rows);
    return (outcome){
        saet_keep(c, saet_slice(c, saet_detach(c, saet_sae_tensor(c, sae, "W_enc")), 0, 0, heard)),
        saet_keep(c, saet_slice(c, saet_detach(c, saet_sae_tensor(c, sae, "W_dec")), 0, 0, heard)),
        flushed_metrics(trainer).loss, saet_device_counter(c, dev, SAET_MEMORY_PEAK)};
}

DEVICE_TEST(it_takes_the_same_step_in_little_memory) {
    saet_tensor rows = planted_rows(BATCH, WIDTH, 1);
    outcome many = step_with(rows, 60000, 300), few = step_with(rows, 300, 300);
    /* One dense array of the dead latents' codes would take 234 MiB. A GPU's pieces are larger. */
    ck_assert_int_lt(many.peak, (dev == SAET_CPU ? 64 : 384) << 20);
    ck_assert_double_eq_tol(many.loss, few.loss, 1e-5);
    ASSERT_CLOSE(many.w_enc, few.w_enc, 1e-5);
    ASSERT_CLOSE(many.w_dec, few.w_dec, 1e-5);
}
END_TEST
