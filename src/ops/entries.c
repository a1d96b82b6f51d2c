#include "ops/entries.h"

entries saet_entries_from(const saet_call *call, int first, int64_t rows, int64_t columns) {
    saet_array ids = saet_input(call, first + CODES_IDS);
    entries e = {.ids = ids.data,
                 .id_dtype = ids.dtype,
                 .offsets = saet_input(call, first + CODES_OFFSETS).data,
                 .row_of = saet_input(call, first + CODES_ROWS).data,
                 .rows = rows,
                 .columns = columns,
                 .count = ids.count,
                 .site = saet_fault_site_of(call)};
    if (!e.offsets) {
        e.per_row = last_dim(&ids);
        e.count = rows * e.per_row;
        e.ids_are_shared = ids.count != e.count;
    }
    return e;
}

codes_parts saet_open_codes(saet_ctx *c, saet_codes codes) {
    const tensor *bundle = saet_lookup_bundle(c, codes.handle);
    codes_parts open = {0};
    if (!bundle) return open;
    for (int i = 0; i < CODES_PARTS; i++) open.parts[i] = handle_of(bundle->parts[i]);
    open.rows = bundle->array.shape.dims[0];
    open.latents = bundle->array.shape.dims[1];
    return open;
}

saet_codes saet_close_codes(saet_ctx *c, const codes_parts *codes) {
    tensor *parts[CODES_PARTS];
    for (int i = 0; i < CODES_PARTS; i++) parts[i] = saet_lookup_optional(c, codes->parts[i]);
    return (saet_codes){
        handle_of(saet_bundle_new(c, SAET_SHAPE(codes->rows, codes->latents), parts))};
}

codes_parts saet_at_input_entries(const saet_call *call, saet_tensor values, int64_t rows,
                                  int64_t latents) {
    codes_parts codes = {{values}, rows, latents};
    for (int i = CODES_IDS; i < CODES_PARTS; i++) codes.parts[i] = saet_input_tensor(call, i);
    return codes;
}

void saet_saves_entries(saet_call *call) {
    for (int i = CODES_IDS; i < CODES_PARTS; i++) saet_save_input(call, i);
}
