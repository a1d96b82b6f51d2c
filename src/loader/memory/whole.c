#include "loader/files/files.h"
#include "loader/memory/given.h"
#include "loader/memory/memory.h"

static void start(saet_ctx *c, dataset *data, const json_t *saved, loader_place *place) {
    if (!saet_memory_ask(c, data, 1) || data->streams->end_row == 0)
        saet_fail(c, SAET_ERROR_INPUT, "%s holds no rows", memory_of(data)->name);
    else
        saet_files_source.start(c, data, saved, place);
}

static void fill(saet_ctx *c, dataset *data, window *w, reader_team *readers) {
    (void)readers;
    saet_rows_begin(&w->list, saet_order_window(&data->order, w->place.number, w->list.rows));
    saet_span_gather(c, data, &memory_of(data)->given,
                     (destination){.list = &w->list, .on_device = w->values}, w->list.count);
    w->is_unfinished = !saet_ok(c);
}

/* So a run may be resumed from a file of the same rows, and the other way round. */
static void add_settings(saet_ctx *c, const dataset *data, json_t *settings) {
    saet_files_source.add_settings(c, data, settings);
}

const source_type saet_whole_memory_source = {
    .fills_in_turn = true,
    .open_stream = saet_memory_open_stream,
    .start = start,
    .fill = fill,
    .locate = saet_memory_locate,
    .add_settings = add_settings,
    .close = saet_memory_close,
    .read_table = saet_memory_read_table,
};
