/* How often a run's latents fire, as a histogram. */
#ifndef TRAIN_SAE_REPORT_FIRING_H
#define TRAIN_SAE_REPORT_FIRING_H

#include "checkpoint.h"

enum { DECADES = 10, BINS_PER_DECADE = 5, BINS = DECADES * BINS_PER_DECADE };

/* A latent that fires on more than this share of the rows is dense. */
#define DENSE_RATE 0.1

typedef struct {
    int64_t latents;         /* 0 while the folder has neither a model nor a checkpoint */
    int64_t checkpoint_step; /* 0 if the rates are those of the finished model */
    int64_t bins[BINS];      /* by log10 of the rate, from -DECADES to 0 */
    int64_t silent, dense;
    double l0, dense_l0; /* sums of rates */
} firing_rates;

/* Those saved with the model, which are of the run's last fifth. */
firing_rates read_firing_rates(saet_ctx *c, const char *folder);
/* Those since the run's start or, once that has begun, of its last fifth. */
firing_rates firing_rates_so_far(saet_ctx *c, const run_checkpoint *checkpoint);
/* JSON's null if there are no rates. */
json_t *firing_rates_to_json(saet_ctx *c, const firing_rates *rates);

#endif
