#include "earlier_run.h"

#include "init.h"
#include "run_folder.h"

#include <saetape/io.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct earlier_run {
    json_t *record; /* its run.json, or NULL */
    json_t *state;  /* its checkpoint's fields, by tracked name */
    char *lists;
    const char **targets;
};

void free_earlier_run(struct earlier_run *earlier) {
    if (!earlier) return;
    json_decref(earlier->record);
    json_decref(earlier->state);
    free(earlier->lists);
    free(earlier->targets);
    free(earlier);
}

static bool is_given(const settings *s, const char *name) {
    return s->given[option_named(name, TRAIN) - options];
}

/* A value that the option cannot take is left out, and the checkpoint then refuses the run. */
static void inherit(settings *s, const char *name, const json_t *value) {
    const option *o = option_named(name, TRAIN);
    void *field = (char *)s + o->offset;
    const char *text = json_string_value(value);
    if (is_given(s, name)) return;
    if (text && o->kind == FLAG) {
        *(bool *)field |= strcmp(text, "true") == 0;
    } else if (text) {
        settings tried = *s;
        if (set_option(&tried, o, text)) *s = tried;
    } else if (json_is_number(value) && json_number_value(value) >= o->least) {
        if (o->kind == NUMBER) *(double *)field = json_number_value(value);
        if (o->kind == COUNT)
            *(int64_t *)field = json_is_integer(value) ? json_integer_value(value)
                                                       : (int64_t)json_real_value(value);
    }
}

void inherit_saving(saet_ctx *c, settings *s) {
    s->earlier = s->resume ? saet_realloc(c, NULL, 1, sizeof *s->earlier) : NULL;
    if (!s->earlier) return;
    *s->earlier = (struct earlier_run){.record = read_run_json(c, s)};
    inherit(s, "keep", json_object_get(s->earlier->record, "keep"));
    inherit(s, "checkpoint-every", json_object_get(s->earlier->record, "checkpoint_every"));
}

static const json_t *tracked_setting(const settings *s, const char *name) {
    return json_object_get(json_object_get(s->earlier->state, name), name);
}

static void inherit_tracked_options(settings *s) {
    bool has_length = is_given(s, "steps") || is_given(s, "tokens") || is_given(s, "epochs");
    for (const option *o = options; o->name; o++) {
        char name[32];
        (void)snprintf(name, sizeof name, "--%s", o->name);
        bool is_length = o->offset == offsetof(settings, steps) ||
                         o->offset == offsetof(settings, tokens) ||
                         o->offset == offsetof(settings, epochs);
        if ((o->commands & TRAIN) && !(is_length && has_length))
            inherit(s, o->name, tracked_setting(s, name));
    }
}

/* "--k 16,32 --lr 1e-3,1e-2" */
static void inherit_lists(saet_ctx *c, settings *s) {
    const char *text = json_string_value(tracked_setting(s, "the sweep"));
    char *rest = s->earlier->lists = text ? saet_realloc(c, NULL, strlen(text) + 1, 1) : NULL;
    if (rest) memcpy(rest, text, strlen(text) + 1);
    int placed = 0;
    for (const char *name; (name = strsep(&rest, " ")) && rest;) {
        const option *o = option_named(name + strspn(name, "-"), TRAIN);
        char *values = strsep(&rest, " ");
        if (o && o->sweeps && !s->given[o - options])
            s->given[o - options] = set_list(s, o, values);
        /* The lists' order names the runs. */
        for (int i = placed; i < s->list_count; i++) {
            value_list list = s->lists[i];
            if (list.option != o) continue;
            s->lists[i] = s->lists[placed];
            s->lists[placed++] = list;
        }
    }
}

/* Where it was the data's own files, it moves with them. */
static void inherit_target(saet_ctx *c, settings *s) {
    const json_t *paths = json_object_get(s->earlier->record, "target");
    if (is_given(s, "target") || json_array_size(paths) == 0) return;
    if (json_equal(paths, json_object_get(s->earlier->record, "data"))) {
        s->target = s->data;
        return;
    }
    const char **list = saet_realloc(c, NULL, json_array_size(paths), sizeof *list);
    s->target.paths = s->earlier->targets = list;
    for (size_t i = 0; list && i < json_array_size(paths); i++)
        if ((list[s->target.count] = json_string_value(json_array_get(paths, i))))
            s->target.count++;
}

static json_t *read_state(saet_ctx *c, const char *checkpoint) {
    saet_file *file = saet_file_open(c, checkpoint);
    const char *text = saet_file_metadata(c, file, "state");
    json_t *state = text ? saet_json_parse(c, text, strlen(text), checkpoint) : NULL;
    saet_file_close(c, file);
    return state;
}

static const json_t *loader_setting(const settings *s, const char *name) {
    const json_t *data = s->earlier ? json_object_get(s->earlier->state, "data") : NULL;
    return json_object_get(json_object_get(json_object_get(data, "loader"), "settings"), name);
}

bool began_with_first_release(const settings *s) {
    return json_integer_value(loader_setting(s, "the version of the loader's order")) == 1;
}

void inherit_options(saet_ctx *c, settings *s, const char *checkpoint) {
    if (!checkpoint || !s->earlier) return;
    s->earlier->state = read_state(c, checkpoint);
    inherit_tracked_options(s);
    inherit_lists(c, s);
    static const char *const loaders[] = {"buffer", "holdout", "drop-outliers"};
    for (size_t i = 0; i < sizeof loaders / sizeof *loaders; i++)
        inherit(s, loaders[i], loader_setting(s, loaders[i]));
    inherit(s, "width", json_object_get(s->earlier->record, "width"));
    inherit(s, "target-width", json_object_get(s->earlier->record, "target_width"));
    inherit_target(c, s);
}

void inherit_model_options(saet_ctx *c, settings *s, const char *name) {
    static const char *const keys[][2] = {{"latents", "latents"},
                                          {"lr", "lr"},
                                          {"warmup", "warmup"},
                                          {"decay", "decay"},
                                          {"adam-eps", "adam_eps"},
                                          {"clip", "clip"},
                                          {"dead-after", "dead_after"},
                                          {"k", "the model's k"},
                                          {"l1", "the model's l1"},
                                          {"bandwidth", "the model's bandwidth"},
                                          {"harmonics", "the model's harmonics"},
                                          {"inference-sweeps", "the model's inference_sweeps"},
                                          {"aux-weight", "the model's aux_weight"}};
    const json_t *fields = s->earlier ? json_object_get(s->earlier->state, name) : NULL;
    const char *arch = json_string_value(json_object_get(fields, "arch"));
    if (!arch) return;
    if (!is_given(s, "arch")) name_in_options(c, s, arch);
    /* Another architecture is refused as such, and not for settings that it lacks. */
    if (!s->arch || strncmp(arch, s->arch, strcspn(arch, "_")) != 0) return;
    for (size_t i = 0; i < sizeof keys / sizeof *keys; i++)
        inherit(s, keys[i][0], json_object_get(fields, keys[i][1]));
}
