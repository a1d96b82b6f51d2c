#include "loader/placing.h"

#include "saetape/ops.h"

saet_tensor saet_slots_at(saet_ctx *c, const dataset *data, const stream *s, destination to,
                          int64_t count) {
    int64_t index = s - data->streams;
    void *memory = to.on_device ? to.on_device[index].array.data : to.on_host[index];
    return saet_temporary(c, saet_wrap(c, element_at(memory, s->dtype, to.slot * s->width),
                                       SAET_SHAPE(count, s->width), NULL, s->dtype,
                                       to.on_device ? data->options.device : SAET_CPU));
}

void saet_note_distances(saet_ctx *c, const dataset *data, const stream *s, saet_tensor rows,
                         destination to) {
    if (!stream_is_real(s)) return;
    rows = saet_cast(c, rows, SAET_F32); /* a distance overflows f16 long before its row does */
    if (s->centre) rows = saet_sub(c, rows, saet_to(c, s->gauge.centre, saet_device_of(c, rows)));
    saet_to_host(c, saet_square(c, saet_row_norms(c, rows)),
                 distances_of(to.list, data, s) + to.slot, SAET_F32, saet_dim(c, rows, 0));
}

void saet_place_rows(saet_ctx *c, const dataset *data, const stream *s, saet_tensor rows,
                     destination to) {
    if (!destination_takes(to, s)) return;
    bool moves = saet_device_of(c, rows) != SAET_CPU && !to.on_device; /* a GPU converts faster */
    saet_assign(c, saet_slots_at(c, data, s, to, saet_dim(c, rows, 0)),
                moves ? saet_cast(c, rows, s->dtype) : rows);
    saet_note_distances(c, data, s, rows, to);
}
