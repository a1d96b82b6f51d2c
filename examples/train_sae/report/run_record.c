#include "run_record.h"

static void open_checkpoint_and_rates(saet_ctx *c, run_record *run, const char *name) {
    if (!saet_ok(c)) return;
    run->checkpoint = open_run_checkpoint(c, run->home.text, name);
    run->rates = firing_rates_so_far(c, &run->checkpoint);
    if (!excuse(c, "the report does without the newest checkpoint")) return;
    close_run_checkpoint(c, &run->checkpoint);
    run->rates = (firing_rates){0};
}

void read_run_record(saet_ctx *c, const char *folder, run_record *run) {
    *run = (run_record){.folder = folder};
    run->settings = read_object_if_there(c, folder, "run.json");
    run->config = read_object_if_there(c, folder, "cfg.json");
    run->notes = read_object_if_there(c, folder, NOTES_FILE);
    const char *sweep_name = json_string_value(json_object_get(run->notes, "sweep_name"));
    run->home = path_in(c, folder, sweep_name ? ".." : ".");
    if (has_finished(run))
        run->rates = read_firing_rates(c, folder);
    else
        open_checkpoint_and_rates(c, run, sweep_name ? sweep_name : "sae");
    read_history(c, folder, &run->history);
}

void free_run_record(saet_ctx *c, run_record *run) {
    close_run_checkpoint(c, &run->checkpoint);
    json_decref(run->settings);
    json_decref(run->config);
    json_decref(run->notes);
}

double setting_of(const run_record *run, const char *key) {
    return number_in(run->settings, key);
}

double held_out_figure(const run_record *run, const char *key) {
    return number_in(json_object_get(run->settings, "held_out"), key);
}

double last_figure(const run_record *run, metric which) {
    return mean_at(&run->history.last_line, which);
}

const char *failure_of(const run_record *run) {
    return json_string_value(json_object_get(run->notes, "failure"));
}

bool has_finished(const run_record *run) {
    return run->config && !failure_of(run) && !json_object_get(run->notes, "unfinished");
}

bool has_diverged(const run_record *run) {
    return json_is_true(json_object_get(run->notes, "diverged"));
}

static const char *status_of(const run_record *run) {
    if (failure_of(run)) return has_diverged(run) ? "diverged" : "failed";
    return has_finished(run) ? "finished" : "unfinished";
}

static json_t *last_line_to_json(saet_ctx *c, const run_record *run) {
    json_t *last = json_object();
    saet_json_set(c, last, "step", json_integer(run->history.last_line.step));
    saet_json_set(c, last, "tokens", json_integer(run->history.last_line.tokens));
    saet_json_set(c, last, "fvu", saet_json_number(last_figure(run, FVU)));
    saet_json_set(c, last, "l0", saet_json_number(last_figure(run, L0)));
    saet_json_set(c, last, "dead_fraction", saet_json_number(last_figure(run, DEAD_FRACTION)));
    return last;
}

/* A shell's * can give --data more paths than a page has use for. */
static json_t *shortened(saet_ctx *c, json_t *value) {
    enum { MOST_PATHS = 8 };
    if (json_array_size(value) <= MOST_PATHS) return json_incref(value);
    json_t *first = json_array();
    for (size_t i = 0; i < MOST_PATHS; i++)
        append_value(c, first, json_incref(json_array_get(value, i)));
    append_value(c, first, json_sprintf("and %zu more", json_array_size(value) - MOST_PATHS));
    return first;
}

json_t *run_record_to_json(saet_ctx *c, const run_record *run) {
    json_t *object = json_object(), *shown = json_object(), *value;
    const char *key;
    json_object_foreach(run->settings, key, value)
        saet_json_set(c, shown, key, shortened(c, value));
    saet_json_set(c, object, "settings", shown);
    json_t *origin = json_object_get(run->config, "metadata");
    saet_json_set(c, object, "origin", origin ? json_incref(origin) : json_null());
    saet_json_set(c, object, "status", json_string(status_of(run)));
    saet_json_set(c, object, "last", last_line_to_json(c, run));
    saet_json_set(c, object, "history", history_to_json(c, &run->history));
    saet_json_set(c, object, "firing", firing_rates_to_json(c, &run->rates));
    return object;
}
