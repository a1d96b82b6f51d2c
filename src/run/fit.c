#include "run/fit.h"

#include "io/common.h"
#include "run/layers.h"
#include "sae/memory.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

/* These two start with dense codes, and a step then holds so many matrices [batch, latents]. */
static double dense_matrices(const settings *s) {
    if (s->init || !s->arch) return 0;
    return strcmp(s->arch, "relu") == 0 ? 5 : strcmp(s->arch, "gated") == 0 ? 12 : 0;
}

void saet_add_to_size(saet_ctx *c, const settings *s, const saet_loader *loader, run_size *size) {
    double read = 0, written = 0, columns = 0;
    for (int i = 0; i < s->layer_count; i++) {
        double in = (double)saet_loader_width(c, loader, first_stream(s) + input_stream(s, i));
        double out = (double)saet_loader_width(c, loader, first_stream(s) + target_stream(s, i));
        read += in;
        written += s->cross_layer ? (i + 1) * out : out;
        columns += (has_target(s) ? in + out : in) + out; /* the rows, and a residual */
    }
    bool is_adam = s->optimizer && strcmp(s->optimizer, "adam") == 0;
    /* Saving a model that spans layers takes one more copy, in raw units. */
    double copies =
        1 + saet_copies_for_training(c, is_adam ? SAET_ADAM : SAET_ROW_ADAM) + spans_layers(s);
    size->weights += sizeof(float) * copies * (double)s->latents * (read + written);
    size->batches += sizeof(float) * (double)s->batch * columns;
    size->codes = fmax(size->codes,
                       sizeof(float) * dense_matrices(s) * (double)s->batch * (double)s->latents);
    size->latents = max_i64(size->latents, s->latents);
}

void saet_check_fit(saet_ctx *c, saet_device device, run_size size) {
    memory_room room = saet_memory_room(c, device);
    double shrinking = size.weights + size.codes, own = shrinking / saet_ranks(c),
           left = room.bytes / room.sharers - size.batches;
    if (!saet_ok(c) || own <= left) return;
    /* A fifth is left for what a step needs besides. */
    double latents = floor(0.8 * left / own * (double)size.latents);
    char advice[160] = "; lower --batch or --buffer";
    if (latents >= 1)
        (void)snprintf(advice, sizeof advice,
                       "; it would fit with --latents %.0f, or on %.0f ranks with as much each%s",
                       exp2(floor(log2(latents))), ceil(shrinking / (0.8 * left)),
                       size.codes > size.weights ? ", or a lower --batch may do" : "");
    saet_refuse_for_memory(c, device, room, own + size.batches, "the run", advice);
}
