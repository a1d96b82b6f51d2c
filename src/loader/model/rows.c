#include "loader/model/rows.h"

#include "loader/placing.h"
#include "saetape/ops.h"
#include "saetape/tape.h"

#include <stdlib.h>

/* Runs one model for all the streams that it makes, of which `stream` is the first. */
static void run_model(saet_ctx *c, const dataset *data, const row_maker *model, int stream,
                      saet_tensor contexts, int64_t first, int64_t end, destination to) {
    saet_lm *lm = model->models[stream];
    saet_hook *hooks = saet_io_zeroed(c, data->count, sizeof *hooks);
    saet_tensor *rows = saet_io_zeroed(c, data->count, sizeof *rows);
    int count = 0;
    for (int i = stream; hooks && i < data->count; i++)
        if (model->models[i] == lm) hooks[count++] = model->hooks[i];
    saet_scope scope = saet_scope_begin(c);
    saet_lm_rows(c, lm, contexts, hooks, count, rows);
    for (int i = stream, next = 0; rows && i < data->count; i++) {
        if (model->models[i] != lm) continue;
        saet_scope one_stream = saet_scope_begin(c);
        saet_tensor flat = saet_reshape(c, rows[next++], SAET_SHAPE(-1, data->streams[i].width));
        saet_place_rows(c, data, &data->streams[i], saet_slice(c, flat, 0, first, end), to);
        saet_scope_end(c, one_stream);
    }
    saet_scope_end(c, scope);
    free(rows);
    free(hooks);
}

static bool is_first_of_its_model(const row_maker *model, int stream) {
    for (int i = 0; i < stream; i++)
        if (model->models[i] == model->models[stream]) return false;
    return true;
}

static void run(saet_ctx *c, const dataset *data, const row_maker *model, saet_tensor contexts,
                int64_t first, int64_t end, destination to) {
    saet_scope scope = saet_scope_begin(c);
    saet_no_grad_begin(c);
    saet_tensor tokens = saet_slice(c, saet_reshape(c, contexts, SAET_SHAPE(-1, 1)), 0, first, end);
    for (int i = 0; i < data->count; i++)
        if (data->streams[i].integers)
            saet_place_rows(c, data, &data->streams[i], tokens, to);
        else if (is_first_of_its_model(model, i))
            run_model(c, data, model, i, contexts, first, end, to);

    const int32_t *ids = saet_read(c, tokens).data;
    for (int64_t i = 0; ids && i < end - first; i++)
        to.list->kinds[to.slot + i] =
            saet_token_is_special(c, model->given.tokenizer, ids[i]) ? LEFT_OUT : USUAL_ROW;
    saet_no_grad_end(c);
    saet_scope_end(c, scope);
}

void saet_model_fill_slots(saet_ctx *c, const dataset *data, const row_maker *model,
                           saet_tensor contexts, int64_t first, int64_t end, window *w,
                           int64_t slot) {
    int64_t length = model->given.context, skipped = first / length;
    saet_tensor needed = saet_slice(c, contexts, 0, skipped, divide_up(end, length));
    run(c, data, model, needed, first - skipped * length, end - skipped * length,
        (destination){.list = &w->list, .slot = slot, .on_device = w->values});
}

bool saet_model_table(saet_ctx *c, const dataset *data, const row_maker *model,
                      saet_tensor contexts, int64_t first, int64_t end, int64_t first_row,
                      row_table *table) {
    int64_t count = end - first;
    if (!saet_table_new(c, table, data, count)) return false;
    for (int64_t i = 0; i < count; i++) table->list.rows[i] = first_row + i;
    saet_rows_begin(&table->list, count);
    run(c, data, model, contexts, first, end,
        (destination){.list = &table->list, .on_host = table->values});
    return saet_ok(c);
}

json_t *saet_model_origin(saet_ctx *c, const row_maker *model, const saet_lm *lm,
                          const char *hook_name) {
    json_t *special = json_array();
    for (int64_t id = 0, size = saet_tokenizer_size(c, model->given.tokenizer); id < size; id++)
        if (saet_token_is_special(c, model->given.tokenizer, id))
            saet_json_append(c, special, json_integer(id));
    /* Without a version, SAELens takes a file for one older than 6.0. Centring the weights would
     * take each row's mean out of the stream. */
    json_t *origin =
        json_pack("{ss so so sI sb s{sb} so}", "sae_lens_version", "6.0.0", "model_name",
                  saet_json_string(saet_lm_describe(c, lm).name), "hook_name",
                  saet_json_string(hook_name), "context_size", (json_int_t)model->given.context,
                  "prepend_bos", true, "model_from_pretrained_kwargs", "center_writing_weights",
                  false, "exclude_special_tokens", special);
    if (!origin) saet_fail(c, SAET_ERROR_MEMORY, "out of memory for the rows' metadata");
    return origin;
}
