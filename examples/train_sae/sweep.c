/* train_sae train with lists of values: many models from one pass over the data.

   The program's context holds the loader. Each model has a context of its own, so that its tape is
   what it would be in a run alone, and its error stops no other. All read the same batch in place.
 */
#include "architecture.h"
#include "combinations.h"
#include "commands.h"
#include "init.h"
#include "output.h"
#include "run_folder.h"
#include "training_data.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    saet_ctx *c; /* NULL once the run has ended, for better or worse */
    settings s;
    char folder[PATH_MAX];
    saet_sae *sae;
    saet_trainer *trainer;
    saet_status status;
    saet_evaluation result;
} sweep_run;

typedef struct {
    saet_loader *loader;
    sweep_run *runs;
    int count;
} sweep;

static const char *name_of(const sweep_run *run) {
    return strrchr(run->folder, '/') + 1;
}

static saet_ctx *new_context_like(saet_ctx *c, saet_device device) {
    saet_ctx *own =
        saet_ctx_new(SAET_CONTEXT(.threads = saet_threads(c), .precision = saet_get_precision(c)));
    /* On one stream, a batch is ready before any model reads it, and is reused only afterwards. */
    if (device != SAET_CPU) saet_cuda_use_stream(own, device, saet_cuda_stream(c, device));
    return own;
}

/* Before training starts, one run's error is the whole command's. */
static void pass_on_error(saet_ctx *c, const sweep_run *run) {
    if (!saet_ok(run->c))
        saet_fail(c, saet_error_status(run->c), "%s: %s", name_of(run), saet_error(run->c));
}

static void check_runs(saet_ctx *c, const settings *s) {
    char folder[PATH_MAX];
    for (int i = 0; i < count_combinations(c, s); i++) {
        settings alone = combination(c, s, i, folder);
        guard_earlier_run(c, &alone);
        check_model_options(c, &alone);
    }
}

static void start_runs(saet_ctx *c, saet_device device, const settings *s, sweep *all) {
    int wanted = count_combinations(c, s);
    all->runs = wanted > 0 ? saet_realloc(c, NULL, (size_t)wanted, sizeof *all->runs) : NULL;
    for (; all->runs && all->count < wanted && saet_ok(c); all->count++) {
        sweep_run *run = &all->runs[all->count];
        *run = (sweep_run){.c = new_context_like(c, device), .result.size = sizeof run->result};
        run->s = combination(c, s, all->count, run->folder);
        run->sae = new_model_beside(run->c, &run->s, c, all->loader);
        pass_on_error(c, run);
    }
    /* No folder is touched until every model has been made. */
    for (int i = 0; i < all->count && saet_ok(c); i++) {
        sweep_run *run = &all->runs[i];
        run->trainer = start_run(run->c, device, &run->s, run->sae);
        pass_on_error(c, run);
    }
}

static void end_run(sweep_run *run) {
    run->status = saet_wait(run->c);
    if (run->status != SAET_OK) say("warning: %s is retired: %s", name_of(run), saet_error(run->c));
    saet_ctx_free(run->c);
    run->c = NULL;
}

static void step_run(saet_ctx *c, sweep_run *run, const training_batch *batch) {
    training_batch own = {.rows = {SAET_NONE}};
    for (int i = 0; i < MOST_STREAMS && !saet_is_none(batch->rows[i]); i++) {
        saet_array rows = saet_read(c, batch->rows[i]);
        own.rows[i] = saet_temporary(run->c, saet_wrap(run->c, rows.data, rows.shape, rows.strides,
                                                       rows.dtype, rows.device));
    }
    saet_trainer_step(run->c, run->trainer, own.rows);
    if (!saet_ok(run->c)) end_run(run);
}

static const sweep_run *first_running(const sweep *all) {
    for (int i = 0; i < all->count; i++)
        if (all->runs[i].c) return &all->runs[i];
    return NULL;
}

/* Returns the number of rows that it trained on. */
static int64_t take_steps(saet_ctx *c, const settings *s, const sweep *all, progress *p) {
    int64_t rows = 0;
    for (int64_t step = 1; step <= p->steps && saet_ok(c); step++) {
        saet_scope one_batch = saet_scope_begin(c);
        training_batch batch = next_batch(c, s, all->loader);
        if (batch.count == 0) break;
        rows += batch.count;
        for (int i = 0; i < all->count; i++)
            if (all->runs[i].c) step_run(c, &all->runs[i], &batch);
        saet_scope_end(c, one_batch);
        const sweep_run *shown = first_running(all);
        if (!shown) break;
        progress_update(shown->c, p, shown->trainer, step);
    }
    return rows;
}

/* With no held-out rows, the result is the last report of training. */
static void finish_and_measure(saet_ctx *c, saet_loader *loader, sweep_run *run,
                               const progress *p) {
    finish_run(run->c, &run->s, run->trainer, p);
    if (run->s.holdout > 0) {
        saet_sae_evaluate(run->c, run->sae,
                          SAET_EVALUATE(.loader = loader, .held_out = true, .loader_ctx = c),
                          &run->result);
        write_run_json(run->c, &run->s, &run->result);
    } else {
        saet_metrics last = {.size = sizeof last};
        saet_trainer_metrics(run->c, run->trainer, &last);
        run->result =
            (saet_evaluation){.fvu = last.fvu, .l0 = last.l0, .dead_fraction = last.dead_fraction};
    }
    end_run(run);
}

static void print_table(const settings *s, const sweep *all) {
    int width = (int)strlen("run");
    for (int i = 0; i < all->count; i++)
        if ((int)strlen(name_of(&all->runs[i])) > width)
            width = (int)strlen(name_of(&all->runs[i]));
    say(s->holdout > 0 ? "on the held-out rows:" : "on the last rows of training:");
    printf("%-*s  %10s  %10s  %13s\n", width, "run", "l0", "fvu", "dead_fraction");
    for (int i = 0; i < all->count; i++) {
        const sweep_run *run = &all->runs[i];
        printf("%-*s  ", width, name_of(run));
        if (run->status == SAET_OK)
            printf("%10.2f  %10.6f  %13.4f\n", run->result.l0, run->result.fvu,
                   run->result.dead_fraction);
        else
            printf("%10s\n", run->status == SAET_ERROR_NOT_FINITE ? "diverged" : "failed");
    }
}

/* Finding out what diverges is part of a sweep's job, so that alone is no failure. */
static void judge_runs(saet_ctx *c, const sweep *all) {
    int finished = 0, diverged = 0;
    for (int i = 0; i < all->count; i++) {
        finished += all->runs[i].status == SAET_OK;
        diverged += all->runs[i].status == SAET_ERROR_NOT_FINITE;
    }
    if (diverged == all->count)
        saet_fail(c, SAET_ERROR_NOT_FINITE, "every run of the sweep diverged");
    else if (finished + diverged < all->count)
        saet_fail(c, SAET_ERROR_STATE, "%d of the sweep's %d runs failed",
                  all->count - finished - diverged, all->count);
}

void run_sweep(saet_ctx *c, saet_device device, settings *s) {
    saet_sae *saved = settle_architecture(c, s);
    check_runs(c, s);
    sweep all = {.loader = open_training_data(c, device, s, saved)};
    start_runs(c, device, s, &all);

    progress p = progress_start(s->steps);
    int64_t rows = take_steps(c, s, &all, &p);
    bool lost_data = rows > 0 && saet_error_status(c) == SAET_ERROR_IO;
    for (int i = 0; i < all.count && saet_ok(c); i++)
        if (all.runs[i].c) finish_and_measure(c, all.loader, &all.runs[i], &p);
    /* Data that breaks off fails the sweep, but the runs' own contexts can still save. */
    for (int i = 0; i < all.count && lost_data; i++)
        if (all.runs[i].c) finish_run(all.runs[i].c, &all.runs[i].s, all.runs[i].trainer, &p);
    if (saet_ok(c)) {
        print_table(s, &all);
        judge_runs(c, &all);
        check_pipe_length(c, s, rows);
    }
    for (int i = 0; i < all.count; i++) saet_ctx_free(all.runs[i].c);
    free(all.runs);
}
