#include "course.h"

#include "commands.h"
#include "earlier_run.h"
#include "output.h"
#include "report/hooks.h"
#include "run_folder.h"
#include "stops.h"
#include "watch.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void say_checkpoint_warnings(saet_ctx *c, saet_checkpoints *checkpoints) {
    for (const char *warning; (warning = saet_checkpoints_warning(c, checkpoints));)
        say("warning: %s", warning);
}

/* The library checks what its own objects were given. These are the options that it cannot see, or
   would call by another name. */
static void track_options(saet_ctx *c, const settings *s, saet_checkpoints *checkpoints) {
    for (const option *o = options; o->name; o++) {
        if (!(o->commands & TRAIN) || !o->binds_resume) continue;
        char name[32];
        (void)snprintf(name, sizeof name, "--%s", o->name);
        json_t *value = option_to_json(s, o);
        char *dumped =
            json_is_string(value) || json_is_null(value) ? NULL : saet_json_dump(c, value);
        saet_track_setting(c, checkpoints, name, dumped ? dumped : json_string_value(value));
        free(dumped);
        json_decref(value);
    }
    saet_track_setting(c, checkpoints, "--precision", s->precision_asked);
}

/* "--k 16,32 --lr 1e-3,1e-2" */
static void track_lists(saet_ctx *c, const settings *s, saet_checkpoints *checkpoints) {
    char text[4096] = "";
    size_t length = 0;
    for (const value_list *list = s->lists; list < s->lists + s->list_count; list++)
        for (int i = 0; i < list->count && length < sizeof text; i++)
            length += (size_t)(i > 0 ? snprintf(text + length, sizeof text - length, ",%s",
                                                listed_value(list, i))
                                     : snprintf(text + length, sizeof text - length, " --%s %s",
                                                list->option->name, listed_value(list, i)));
    saet_track_setting(c, checkpoints, "the sweep", length ? text + 1 : NULL);
}

void open_course(saet_ctx *c, saet_device device, settings *s, course *run) {
    catch_stops();
    inherit_saving(c, s);
    *run = (course){.s = s, .checkpoints = claim_folder(c, s)};
    s->precision = s->precision_asked;
    inherit_options(c, s, saet_checkpoints_latest(c, run->checkpoints));
    settle_precision(c, device, s);
    say_checkpoint_warnings(c, run->checkpoints);
    track_lists(c, s, run->checkpoints);
    track_options(c, s, run->checkpoints);
    saet_track_integer(c, run->checkpoints, "rows", &run->rows);
}

void start_course(saet_ctx *c, course *run) {
    begin_phase("starting", SAVES_AT_A_STOP);
    run->step = saet_checkpoints_start(c, run->checkpoints);
    run->sample_rows = saet_loader_held_out_rows(c, run->loader);
    run->saved_step = run->s->resumed ? run->step : -1;
    run->progress = progress_start(run->s->steps, run->step, run->rows);
    say_checkpoint_warnings(c, run->checkpoints);
    if (run->s->resumed && saet_ok(c))
        say("resuming after step %" PRId64 " from %s", run->step,
            saet_checkpoints_latest(c, run->checkpoints));
    if (saet_alone_begin(c)) {
        if (!run->s->resumed) remove_earlier_runs(c, run->s);
        begin_report(c, run->s, run->loader);
    }
    saet_alone_end(c);
}

/* A signal reaches each rank at another moment, or only one of them. */
static int agreed_stop(saet_ctx *c) {
    return (int)saet_all_max(c, stop_signal);
}

/* A pipe's held-out rows come during the run. */
static void refresh_sample(saet_ctx *c, course *run) {
    int64_t rows = saet_loader_held_out_rows(c, run->loader);
    if (rows == run->sample_rows || saet_wait(c) != SAET_OK) return;
    run->sample_rows = rows;
    if (saet_alone_begin(c)) save_report_sample(c, run->s, run->loader);
    saet_alone_end(c);
}

static void save(saet_ctx *c, course *run) {
    if (run->data_broke || run->saved_step == run->step) return;
    refresh_sample(c, run);
    begin_phase("saving a checkpoint", SAVES_AT_A_STOP);
    saet_checkpoints_save(c, run->checkpoints, run->step);
    if (saet_ok(c)) run->saved_step = run->step;
    say_checkpoint_warnings(c, run->checkpoints);
}

static void defer_error(saet_ctx *c, course *run) {
    run->failure = saet_error_status(c);
    (void)snprintf(run->cause, sizeof run->cause, "%s", saet_error(c));
    saet_clear_error(c);
}

/* Data that breaks off, as a pipe does when its producer dies, must not cost the steps so far. */
static training_batch batch_after_break(saet_ctx *c, course *run) {
    bool worth_a_model = saet_error_status(c) == SAET_ERROR_IO;
    defer_error(c, run);
    if (run->step > 0 || worth_a_model) save(c, run);
    run->data_broke = true;
    if (!worth_a_model) saet_fail(c, run->failure, "%s", run->cause);
    if (!saet_ok(c) || agreed_stop(c)) return (training_batch){.count = 0};

    /* A pipe that was cut between two arrays still has rows to give. */
    training_batch batch = next_batch(c, run->s, run->loader);
    if (saet_error_status(c) == SAET_ERROR_IO && run->step > 0) defer_error(c, run);
    return batch;
}

bool has_trained(const course *run) {
    return run->step > 0 || !run->stop;
}

bool next_step(saet_ctx *c, course *run, training_batch *batch) {
    if (!saet_ok(c) || run->step >= run->s->steps) return false;
    if (saet_checkpoints_due(c, run->checkpoints, run->step)) save(c, run);
    *batch = (training_batch){.count = 0};
    if (saet_ok(c) && !agreed_stop(c)) {
        begin_phase("waiting for rows", SAVES_AT_A_STOP);
        *batch = next_batch(c, run->s, run->loader);
        saet_status status = saet_error_status(c);
        if (status == SAET_ERROR_IO || status == SAET_ERROR_INPUT)
            *batch = batch_after_break(c, run);
    }
    if (batch->count > 0 && saet_ok(c)) {
        begin_phase("taking a step", SAVES_AT_A_STOP);
        run->step++;
        run->rows += batch->count;
        return true;
    }
    run->stop = agreed_stop(c);
    if (run->stop && has_trained(run)) save(c, run);
    return false;
}

bool take_step(saet_ctx *c, saet_trainer *trainer, const saet_tensor *rows) {
    saet_interrupt_when(c, &stop_is_overdue);
    saet_trainer_step(c, trainer, rows);
    saet_interrupt_when(c, NULL);
    if (saet_error_status(c) != SAET_ERROR_INTERRUPTED) return true;
    saet_clear_error(c);
    return false;
}

void take_back_step(saet_ctx *c, course *run, const training_batch *batch) {
    saet_loader_put_back(c, run->loader);
    run->step--;
    run->rows -= batch->count;
}

bool was_interrupted(const course *run) {
    return run->stop || run->data_broke;
}

void save_finished_course(saet_ctx *c, course *run) {
    refresh_sample(c, run);
    if (!saet_ok(c) || was_interrupted(run) || run->s->checkpoint_every == 0) return;
    save(c, run);
    /* The model is a third of the size, and may still fit. */
    if (saet_error_status(c) == SAET_ERROR_IO) defer_error(c, run);
}

void close_course(saet_ctx *c, const course *run) {
    if (saet_wait(c) != SAET_OK) return;
    const char *checkpoint = saet_checkpoints_latest(c, run->checkpoints);
    if (run->stop) {
        run->s->stopped_by = run->stop;
        if (!checkpoint)
            say("stopped (%s) before the first step; add --resume to start again",
                strsignal(run->stop));
        else
            say("stopped (%s) and saved %s; add --resume to go on", strsignal(run->stop),
                checkpoint);
    } else if (run->failure != SAET_OK) {
        if (run->data_broke) say("saved %s; add --resume to go on", checkpoint);
        saet_fail(c, run->failure, "%s", run->cause);
    } else {
        check_pipe_length(c, run->s, run->loader, run->rows);
    }
}
