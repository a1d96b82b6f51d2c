/* Undoing a step that was interrupted. Before the optimiser's turn, a step has changed only the
   counts of firing and the architecture's state buffers. */
#include "sae/training.h"

#include "saetape/ops.h"
#include "saetape/tape.h"

#include <stdlib.h>

enum { FIRING_TENSORS = 3 };

/* Null for a weight that only the optimiser changes. */
static saet_tensor changed_by_loss(const saet_trainer *trainer, int index) {
    const sae_firing *firing = &trainer->firing;
    if (index < FIRING_TENSORS)
        return (saet_tensor[]){firing->fired, firing->fired_early, firing->silent}[index];
    const sae_weight *weight = &trainer->sae->weights[index - FIRING_TENSORS];
    return weight->trained ? SAET_NONE : weight->tensor;
}

step_start saet_note_step_start(saet_ctx *c, const saet_trainer *trainer) {
    step_start start = {.early_rows = trainer->firing.early_rows};
    int count = FIRING_TENSORS + trainer->sae->weight_count;
    start.copies = saet_realloc(c, NULL, (size_t)count, sizeof *start.copies);
    for (; start.copies && start.count < count; start.count++) {
        saet_tensor t = changed_by_loss(trainer, start.count);
        start.copies[start.count] = saet_is_none(t) ? t : saet_keep(c, saet_clone(c, t));
    }
    return start;
}

void saet_end_step(saet_ctx *c, saet_trainer *trainer, step_start start) {
    if (!start.copies) return;
    if (saet_error_status(c) == SAET_ERROR_INTERRUPTED) {
        saet_clear_error(c);
        for (int i = 0; i < start.count; i++)
            if (!saet_is_none(start.copies[i]))
                saet_assign(c, changed_by_loss(trainer, i), start.copies[i]);
        trainer->firing.early_rows = start.early_rows;
        saet_firing_find_dead(c, &trainer->firing);
        saet_tape_reset(c);
        saet_fail(c, SAET_ERROR_INTERRUPTED, "the step was interrupted, and is undone");
    }
    for (int i = 0; i < start.count; i++) saet_free(c, start.copies[i]);
    free(start.copies);
}
