/* train_sae train: from files or a pipe to a saved model. */
#include "architecture.h"
#include "commands.h"
#include "output.h"
#include "run_folder.h"

#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>

enum { MOST_HELD_OUT = 32768, LATENTS_PER_DIMENSION = 8 };

static bool reads_a_pipe(const settings *s) {
    const char *path = s->data.paths[0];
    struct stat info;
    return strcmp(path, "-") == 0 || (stat(path, &info) == 0 && S_ISFIFO(info.st_mode));
}

static int64_t rows_in(saet_ctx *c, int64_t count, int64_t rows_each) {
    int64_t rows;
    if (!__builtin_mul_overflow(count, rows_each, &rows)) return rows;
    saet_fail(c, SAET_ERROR_ARGUMENT, "the run is too long to count its rows");
    return 0;
}

/* Leaves the length in --epochs, or else in --tokens. */
static void settle_length(saet_ctx *c, settings *s) {
    int stated = (s->steps != UNSET) + (s->tokens != UNSET) + (s->epochs != UNSET);
    if (stated > 1)
        saet_fail(c, SAET_ERROR_ARGUMENT, "give only one of --steps, --tokens and --epochs");
    if (stated == 0) s->epochs = 1;
    if (s->steps != UNSET) s->tokens = rows_in(c, s->steps, s->batch);
    if (!reads_a_pipe(s)) return;
    if (s->tokens == UNSET)
        saet_fail(c, SAET_ERROR_ARGUMENT, "a pipe needs a stated length: give --tokens or --steps");
    /* The loader cannot tell how long a pipe is, so its share is worked out here. */
    if (s->holdout == UNSET)
        s->holdout = s->tokens / 20 < MOST_HELD_OUT ? s->tokens / 20 : MOST_HELD_OUT;
}

static saet_loader *open_training_data(saet_ctx *c, saet_device device, settings *s) {
    saet_loader_options how = {.device = device,
                               .seed = (uint64_t)s->seed,
                               .epochs = s->epochs == UNSET ? 0 : s->epochs,
                               .in_order = s->no_shuffle,
                               .buffer = s->buffer == UNSET ? 0 : s->buffer,
                               .holdout = s->holdout == UNSET ? SAET_HOLDOUT_AUTO : s->holdout};
    saet_loader *loader = open_data(c, s, strcmp(s->normalize, "none") == 0 ? 1 : 0, how);
    s->holdout = saet_loader_held_out_rows(c, loader);
    if (s->latents == UNSET) s->latents = LATENTS_PER_DIMENSION * saet_loader_width(c, loader, 0);
    if (s->tokens == UNSET) s->tokens = rows_in(c, s->epochs, saet_loader_rows(c, loader));
    s->steps = s->tokens / s->batch + (s->tokens % s->batch > 0);
    return loader;
}

/* Returns the number of rows that it trained on. */
static int64_t take_steps(saet_ctx *c, const settings *s, saet_loader *loader,
                          saet_trainer *trainer, progress *p) {
    int64_t rows = 0;
    for (int64_t step = 1; step <= p->steps && saet_ok(c); step++) {
        saet_tensor x = saet_loader_next(c, loader);
        say_warnings(c, loader);
        if (saet_is_none(x)) break;
        rows += saet_dim(c, x, 0);
        saet_tensor y = s->target.count > 0 ? saet_loader_batch(c, loader, 1) : SAET_NONE;
        saet_trainer_step(c, trainer, (saet_tensor[]){x, y});
        progress_update(c, p, trainer, step);
    }
    return rows;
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

/* A producer that is asked for as many rows as the trainer leaves it short by the held-out rows and
   the outliers. Anything shorter means that the producer failed. */
static void check_pipe_length(saet_ctx *c, const settings *s, int64_t rows) {
    if (rows >= s->tokens || !saet_ok(c) || !reads_a_pipe(s)) return;
    int64_t outliers_at_most = s->drop_outliers > 0 ? s->tokens / 20 : 0;
    if (s->tokens - rows <= s->holdout + outliers_at_most + s->batch)
        say("warning: the pipe ended after %" PRId64 " of %" PRId64 " training rows", rows,
            s->tokens);
    else
        saet_fail(c, SAET_ERROR_IO,
                  "the pipe ended after %" PRId64 " of %" PRId64
                  " training rows; the model so far is in %s",
                  rows, s->tokens, s->out);
}

void run_train(saet_ctx *c, saet_device device, settings *s) {
    /* These come first, as a pipe can keep the loader waiting. */
    guard_earlier_run(c, s);
    check_model_options(c, s);
    settle_length(c, s);

    saet_loader *loader = open_training_data(c, device, s);
    saet_sae *sae = new_model(c, s, loader, NULL);
    saet_trainer *trainer = start_run(c, device, s, sae);
    progress p = progress_start(s->steps);
    int64_t rows = take_steps(c, s, loader, trainer, &p);
    finish_run(c, s, trainer, &p);
    saet_trainer_free(c, trainer);
    evaluate_held_out(c, s, sae, loader);
    check_pipe_length(c, s, rows);
}
