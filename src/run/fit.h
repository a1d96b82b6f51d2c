/* Refusing a run that will not fit in memory, before any of its models is made. */
#ifndef SAETAPE_RUN_FIT_H
#define SAETAPE_RUN_FIT_H

#include "run/options.h"

/* What a run's models take at the least, in bytes. It begins as zeros. */
typedef struct {
    double weights;  /* with the optimiser's state: they shrink with --latents, and over ranks */
    double codes;    /* of the largest step, as models take turns; they shrink likewise */
    double batches;  /* which do neither */
    int64_t latents; /* the most that any model has */
} run_size;

/* Adds one model, whose --latents is settled. */
void saet_add_to_size(saet_ctx *c, const settings *s, const saet_loader *loader, run_size *size);
/* Collective: an error, which says what would fit, unless the device has room. */
void saet_check_fit(saet_ctx *c, saet_device device, run_size size);

#endif
