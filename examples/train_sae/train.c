/* train_sae train: from files or a pipe to a saved model. */
#include "architecture.h"
#include "commands.h"
#include "init.h"
#include "output.h"
#include "run_folder.h"
#include "training_data.h"

#include <stdio.h>

/* Returns the number of rows that it trained on. */
static int64_t take_steps(saet_ctx *c, const settings *s, saet_loader *loader,
                          saet_trainer *trainer, progress *p) {
    int64_t rows = 0;
    for (int64_t step = 1; step <= p->steps && saet_ok(c); step++) {
        training_batch batch = next_batch(c, s, loader);
        if (batch.count == 0) break;
        rows += batch.count;
        saet_trainer_step(c, trainer, batch.rows);
        progress_update(c, p, trainer, step);
    }
    return rows;
}

/* Data that breaks off, as a pipe does when its producer dies, must not cost the steps taken so
 * far. */
static void finish_despite_lost_data(saet_ctx *c, const settings *s, saet_trainer *trainer,
                                     const progress *p, int64_t rows) {
    char cause[1024] = "";
    if (rows > 0 && saet_error_status(c) == SAET_ERROR_IO) {
        (void)snprintf(cause, sizeof cause, "%s", saet_error(c));
        saet_clear_error(c);
    }
    finish_run(c, s, trainer, p);
    if (*cause) saet_fail(c, SAET_ERROR_IO, "%s", cause);
}

static void evaluate_held_out(saet_ctx *c, const settings *s, const saet_sae *sae,
                              saet_loader *loader) {
    if (s->holdout == 0 || !saet_ok(c)) return;
    saet_evaluation result = {.size = sizeof result};
    saet_sae_evaluate(c, sae, SAET_EVALUATE(.loader = loader, .held_out = true), &result);
    write_run_json(c, s, &result);
    if (saet_ok(c)) say("on the held-out rows:");
    print_evaluation(c, &result, false);
}

void run_train(saet_ctx *c, saet_device device, settings *s) {
    if (s->list_count > 0) {
        run_sweep(c, device, s);
        return;
    }
    /* These come first, as a pipe can keep the loader waiting. */
    guard_earlier_run(c, s);
    saet_sae *saved = settle_architecture(c, s);
    check_model_options(c, s);

    saet_loader *loader = open_training_data(c, device, s, saved);
    saet_sae *sae = new_model(c, s, loader, NULL);
    saet_trainer *trainer = start_run(c, device, s, sae);
    progress p = progress_start(s->steps);
    int64_t rows = take_steps(c, s, loader, trainer, &p);
    finish_despite_lost_data(c, s, trainer, &p, rows);
    saet_trainer_free(c, trainer);
    evaluate_held_out(c, s, sae, loader);
    check_pipe_length(c, s, rows);
}
