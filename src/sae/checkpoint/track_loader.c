/* A loader's place in a checkpoint. */
#include "sae/checkpoint/checkpoints.h"

#include "sae/model.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The loader checks its other settings itself. These it could change, but a run could not. */
static json_t *batch_settings(saet_ctx *c, const saet_loader_options *options) {
    json_t *settings = json_object();
    saet_json_set(c, settings, "batch", json_integer(options->batch));
    saet_json_set(c, settings, "epochs", json_integer(options->epochs));
    return settings;
}

static void describe_loader(saet_ctx *c, state_pass *pass, tracked *item) {
    const char *key;
    json_t *value;
    json_object_foreach(item->settings, key, value) {
        saet_pass_setting(pass, key, json_incref(value));
    }
    if (pass->kind != SAVING) return;
    const char *state = saet_loader_state(c, item->object);
    if (!state) return;
    saet_json_set(c, pass->fields, "loader",
                  saet_json_parse(c, state, strlen(state), "the loader's state"));
    if (item->pipe_start) saet_loader_save_pipe_start(c, item->object, item->pipe_start);
    if (!saet_ok(c)) return;
    free(item->pipe_start);
    item->pipe_start = NULL;
}

static char *saved_state(saet_ctx *c, const saet_checkpoints *checkpoints, const char *name) {
    if (!checkpoints->resumed) return NULL;
    const json_t *state = json_object_get(json_object_get(checkpoints->resumed, name), "loader");
    if (state) return saet_json_dump(c, state);
    saet_fail(c, SAET_ERROR_INPUT, "cannot resume: \"%s\" is no loader in %s", name,
              checkpoints->latest);
    return NULL;
}

saet_loader *saet_track_new_loader(saet_ctx *c, saet_checkpoints *checkpoints, const char *name,
                                   const saet_stream_options *const *streams, int count,
                                   const saet_loader_options *options) {
    saet_loader_options how = {0};
    saet_sae_read_struct(c, "the loader's options", &how, sizeof how, options);
    if (!saet_can_track(c, checkpoints, name)) return NULL;
    char file_name[256];
    (void)snprintf(file_name, sizeof file_name, "%s.pipe-start.safetensors", name);
    char *pipe_start = saet_sae_path(c, checkpoints->folder.path, file_name);
    char *state = saved_state(c, checkpoints, name);
    how.resume = state;
    how.pipe_start = pipe_start;
    saet_loader *loader = saet_loader_new(c, streams, count, &how);

    tracked item = {
        .describe = describe_loader, .object = loader, .settings = batch_settings(c, &how)};
    if (state)
        free(pipe_start);
    else
        item.pipe_start = pipe_start;
    free(state);
    saet_track(c, checkpoints, name, item);
    if (saet_ok(c)) return loader;
    saet_loader_free(c, loader);
    return NULL;
}
