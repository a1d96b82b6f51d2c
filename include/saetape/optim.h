/** \file
    Optimisers. They read a factored gradient (see saet_row_term) without making it dense. The
    result is still that of the dense rule: every row is updated, even one with no gradient. */
#ifndef SAETAPE_OPTIM_H
#define SAETAPE_OPTIM_H

#include "saetape/tensor.h"

SAET_BEGIN_DECLS

/** An optimiser, with its parameters and their moments. */
typedef struct saet_optim saet_optim;

/** The first three follow the rule of PyTorch's optimiser of that name. */
typedef enum {
    SAET_ADAM = 0,  /**< its bias correction counts the steps in which that parameter took part */
    SAET_ADAMW = 1, /**< Adam, with weight decay apart from the gradient */
    SAET_SGD = 2,   /**< with optional momentum */
    /** AdamW with a quarter of the state, and half the traffic to memory. A matrix has one second
        moment for each row, from the mean of the row's squared gradient. Its first moment is bf16,
        rounded up or down at random, but in the same way in every run. A vector has AdamW. With
        more axes and no `unit_rows`, each stretch along the last axis has a second moment of its
        own, if that axis is 32 or longer. */
    SAET_ROW_ADAM = 3
} saet_optim_kind;

/** One parameter's settings. Start from saet_optim_defaults(): a zeroed struct is an error. */
typedef struct {
    double lr_scale;     /**< multiplies the step's learning rate */
    double beta1;        /**< the Adams: the decay of the gradient's running mean */
    double beta2;        /**< the Adams: that of the squared gradient's running mean */
    double eps;          /**< the Adams: is added to the update's denominator */
    double momentum;     /**< SGD only */
    double weight_decay; /**< AdamW shrinks the weight; the others add to the gradient */
    double minimum;      /**< a floor on each element, after the update */
    /** Keeps each row (all axes but the first) at norm 1: its gradient loses the part along the
        row, and it is rescaled after the update. */
    bool unit_rows;
    bool sharded; /**< it is this rank's share of the rows; otherwise all ranks hold the same */
} saet_optim_settings;

/** Betas 0.9 and 0.999, eps 1e-8, and no momentum, decay or constraint. */
static inline saet_optim_settings saet_optim_defaults(void) {
    saet_optim_settings settings = {1, 0.9, 0.999, 1e-8, 0, 0, -__builtin_inf(), false, false};
    return settings;
}

/** An optimiser with no parameters yet. The context owns it. NULL on error. */
SAET_API saet_optim *saet_optim_new(saet_ctx *c, saet_optim_kind kind);
/** Frees an optimiser and its state. NULL is allowed. */
SAET_API void saet_optim_free(saet_ctx *c, saet_optim *optim);
/** Adds a row-major f32 or f64 parameter, on the device of any others. NULL settings are the
    defaults. */
SAET_API void saet_optim_add(saet_ctx *c, saet_optim *optim, saet_tensor param,
                             const saet_optim_settings *settings);
/** From now on, steps scale all gradients by min(1, max_norm / (norm + 1e-6)), where the norm is
    over all of them together. 0 turns it off.
    With a sharded parameter, a step is then collective. */
SAET_API void saet_optim_clip(saet_ctx *c, saet_optim *optim, double max_norm);
/** Updates each parameter that is not frozen, taking a missing gradient as zero, and drops the
    gradients. The order is: projection for unit rows, clipping, the update, the floor, rescaling.
    If a term of a gradient is not finite, that is an error: the gradients are dropped, and no
    weight or moment changes. */
SAET_API void saet_optim_step(saet_ctx *c, saet_optim *optim, double lr);

/** The kind that saet_optim_new() was given. This function and those below, up to
    saet_optim_moment(), are for code that saves an optimiser. */
SAET_API saet_optim_kind saet_optim_kind_of(saet_ctx *c, const saet_optim *optim);
/** What saet_optim_clip set, or 0. */
SAET_API double saet_optim_max_norm(saet_ctx *c, const saet_optim *optim);
/** The steps taken so far. One that an error stopped does not count. */
SAET_API int64_t saet_optim_steps(saet_ctx *c, const saet_optim *optim);
/** Sets the steps taken, to resume. Every parameter then counts as having taken them all. */
SAET_API void saet_optim_set_steps(saet_ctx *c, saet_optim *optim, int64_t steps);
/** The parameter that was added at `index`, or null past the last. */
SAET_API saet_tensor saet_optim_param(saet_ctx *c, const saet_optim *optim, int index);
/** Fills `settings` with those that a parameter was added with. */
SAET_API void saet_optim_param_settings(saet_ctx *c, const saet_optim *optim, saet_tensor param,
                                        saet_optim_settings *settings);
/** The steps that a parameter took: not those before it was added, or while it was frozen. */
SAET_API int64_t saet_optim_param_steps(saet_ctx *c, const saet_optim *optim, saet_tensor param);
/** Sets the steps that a parameter took, to at most the optimiser's. */
SAET_API void saet_optim_set_param_steps(saet_ctx *c, saet_optim *optim, saet_tensor param,
                                         int64_t steps);
/** A parameter's first (0) or second (1) moment, to read or assign; null if it has none. The
    optimiser owns it. */
SAET_API saet_tensor saet_optim_moment(saet_ctx *c, const saet_optim *optim, saet_tensor param,
                                       int which);

/** The learning rate's multiplier at `step`, counted from 0, of `steps`: a linear rise over
    `warmup` steps, and a linear fall over the last `decay` share of the run. No step gets 0. */
SAET_API double saet_schedule(int64_t step, int64_t steps, int64_t warmup, double decay);

SAET_END_DECLS
#endif
