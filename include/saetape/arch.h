/** \file
    Defining an architecture, as the bundled ones are defined: fill in a saet_arch, and pass it to
    saet_sae_new() and saet_sae_load(). examples/custom_sae.c is a whole one. sae.h explains streams
    and units. */
#ifndef SAETAPE_ARCH_H
#define SAETAPE_ARCH_H

#include "saetape/optim.h"
#include "saetape/random.h"
#include "saetape/trainer.h"

/** In place of a setting's default: the setting must be given. */
#define SAET_REQUIRED (__builtin_nan(""))

SAET_BEGIN_DECLS

/** What a training step's `loss` returns: two scalars, which may be the same tensor. */
typedef struct {
    saet_tensor total; /**< what training minimises */
    saet_tensor fvu;   /**< the batch's squared error over the data's variance, for the metrics */
} saet_loss;

/** Whether a model spans several layers, and how. */
typedef enum {
    SAET_ONE_LAYER = 0,           /**< it does not */
    SAET_SHARED_DICTIONARY = 1,   /**< with one dictionary for all, as a crosscoder does */
    SAET_DICTIONARY_PER_LAYER = 2 /**< with one for each, as a cross-layer transcoder does */
} saet_layering;

/** An architecture's descriptor. It must outlive the models that use it: make it static. To vary a
    bundled one, copy what saet_arch_find() gives. A name, `declare`, `start`, `loss`, and the two
    functions that encode and decode are required. */
struct saet_arch {
    const char *name; /**< "architecture" in cfg.json */
    int streams; /**< sets of rows that it reads or predicts: 2 for a transcoder, 1 for an SAE */
    /** It predicts this stream and all later ones: 1 for a transcoder, and 0 for an SAE or a
        crosscoder. */
    int first_target;
    /** Its named numbers, each with its default or SAET_REQUIRED; or NULL. They are saved in
        cfg.json with no change of units, so a threshold must be a tensor instead. */
    const saet_setting *settings;
    /** A JSON object, or NULL: further keys of cfg.json. Loading refuses other values for them. */
    const char *fixed_config;

    /** Checks the settings, and calls saet_sae_add_param() and saet_sae_add_state(). */
    void (*declare)(saet_ctx *c, saet_sae *sae);
    /** Gives the tensors their first values, where those are not 0. Not called for a loaded
        model. */
    void (*start)(saet_ctx *c, saet_sae *sae, saet_rng *rng);
    /** Inference. A row's code must not depend on the other rows. */
    saet_codes (*encode)(saet_ctx *c, const saet_sae *sae, const saet_tensor *rows);
    /** A predicted stream's reconstruction: f32, in the shape of its rows. */
    saet_tensor (*decode)(saet_ctx *c, const saet_sae *sae, saet_codes codes,
                          const saet_tensor *rows, int stream);
    /** Training. It calls saet_trainer_count_firing() for each dictionary in turn, and may call
       saet_add_aux_k() and assign to state buffers. */
    saet_loss (*loss)(saet_ctx *c, const saet_sae *sae, saet_trainer *trainer,
                      const saet_tensor *rows);

    /** The name of another architecture, with the same tensors and inference, to write in cfg.json;
        or NULL. */
    const char *saved_as;
    /** Any number. A function that serves several descriptors tells them apart by it, through
        saet_sae_arch(). */
    int variant;
    /** Changes what saet_trainer_defaults() gives, where the usual values do not suit; or NULL. */
    void (*adjust_training)(saet_ctx *c, const saet_sae *sae, saet_trainer_options *options);
    /** Its functions work on one rank's shard of the latents. If not, several ranks are an
        error. */
    bool shardable;

    /** With several layers, `streams` is 1 or 2 and `first_target` 0 or 1, for each of them. All
        layers' inputs come before their targets. */
    saet_layering layering;
    /** With several layers, in place of `encode`: what saet_sae_encode_dictionary() calls. */
    saet_codes (*encode_dictionary)(saet_ctx *c, const saet_sae *sae, const saet_tensor *rows,
                                    int dictionary);
    /** Likewise for `decode`. A stream's reconstruction is the sum of what all dictionaries add. */
    saet_tensor (*decode_dictionary)(saet_ctx *c, const saet_sae *sae, saet_codes codes,
                                     const saet_tensor *rows, int dictionary);
};

/** The model's copy of its descriptor. On error it is all zeros. */
SAET_API const saet_arch *saet_sae_arch(saet_ctx *c, const saet_sae *sae);

/* In `declare`. Tensors are f32, and are made once `declare` has returned. */

/** Units, for a weight's `from` and `to`. Besides these, a stream's number stands for that
    stream's units. Codes are in the units of stream 0, and dictionary n's in those of stream n. */
enum {
    SAET_NO_UNITS = -1,    /**< what a bias or a threshold maps from */
    SAET_EACH_STREAM = -2, /**< the last axis is all streams side by side, each in its own units */
    SAET_LAST_STREAMS = -3 /**< all axes but the first are the last streams so, as many as fit */
};

/** How a tensor is trained and saved.

    The tensor turns values in the units `from` into the units `to`, so saving multiplies it by
    scale(from) / scale(to). A vector or a scalar must state its units.

    | tensor | options |
    | --- | --- |
    | a matrix between stream 0 and the codes | none |
    | a bias or threshold of the codes or of stream 0 | `.from = SAET_NO_UNITS` |
    | a pure number, such as a gain | `.from = SAET_NO_UNITS, .to = SAET_NO_UNITS` |
    | a decoder into stream 1 | `.to = 1` |
    | its bias | `.from = SAET_NO_UNITS, .to = 1` |
    | an encoder of all streams side by side | `.from = SAET_EACH_STREAM` | */
typedef struct {
    int from;                         /**< the units of what it multiplies */
    int to;                           /**< the units of its result */
    bool saved_transposed;            /**< the file holds this matrix's transpose */
    const saet_optim_settings *optim; /**< start from saet_optim_defaults(); NULL: just those */
    bool training_only;               /**< saved models leave it out, and it is 0 in a loaded one */
    bool per_latent; /**< the first axis is the latents, and each rank is given its shard of that */
} saet_weight_options;
/** Builds the options in place: `SAET_WEIGHT(.from = SAET_NO_UNITS)`. */
#define SAET_WEIGHT(...) SAET_OPTIONS(saet_weight_options, __VA_ARGS__)

/** Adds a tensor that the optimiser trains. A name has up to 31 bytes, and `options` may be
    NULL. */
SAET_API void saet_sae_add_param(saet_ctx *c, saet_sae *sae, const char *name, saet_shape shape,
                                 const saet_weight_options *options);
/** Adds a tensor that has no gradient, such as a running average. It is saved like a parameter. */
SAET_API void saet_sae_add_state(saet_ctx *c, saet_sae *sae, const char *name, saet_shape shape,
                                 const saet_weight_options *options);

/* In `start` and `loss`: what the data was like when the model was made. */

/** A stream's mean row when the model was made. The model owns it. A loaded model has none. */
SAET_API saet_tensor saet_sae_mean(saet_ctx *c, const saet_sae *sae, int stream);
/** A stream's mean squared distance from its mean row, kept above 0. */
SAET_API double saet_sae_variance(saet_ctx *c, const saet_sae *sae, int stream);

/* In `loss`. */

/** The number of this step, counted from 0. */
SAET_API int64_t saet_trainer_steps_done(saet_ctx *c, const saet_trainer *trainer);
/** The steps of the whole run, for a schedule of the architecture's own. */
SAET_API int64_t saet_trainer_steps_planned(saet_ctx *c, const saet_trainer *trainer);

/** Tells the trainer which latents fired. Call it straight after the encoder, so that the number of
    dead latents has left the GPU by the time that the next step needs it. */
SAET_API void saet_trainer_count_firing(saet_ctx *c, saet_trainer *trainer, saet_codes codes);

/** What AuxK needs of a linear encoder, z = (x - pre_bias) encoder^T + bias, and its decoder. */
typedef struct {
    double weight;        /**< multiplies the term; 0 turns it off */
    saet_tensor x;        /**< the encoder's input, [rows, d] */
    saet_tensor pre_bias; /**< [d], or null */
    saet_tensor encoder;  /**< [latents, d] */
    saet_tensor bias;     /**< [latents] */
    saet_tensor decoder;  /**< [latents, width] */
    saet_tensor residual; /**< the target minus its reconstruction; it gets no gradient */
    int dictionary;       /**< whose dead latents to revive */
    int64_t first_column; /**< of a decoder wider than the residual: where its part starts */
} saet_aux_k_options;
/** Builds the options in place: `SAET_AUX_K(.weight = 1.0 / 32, .x = x, ...)`. */
#define SAET_AUX_K(...) SAET_OPTIONS(saet_aux_k_options, __VA_ARGS__)

/** `loss` plus AuxK, the auxiliary loss in which the latents that were dead before this batch try
    to explain the residual. While none is dead it returns `loss`, at no cost. Among ranks, pass `x`
    and `pre_bias` through saet_share() if they have gradients. */
SAET_API saet_tensor saet_add_aux_k(saet_ctx *c, saet_trainer *trainer, saet_tensor loss,
                                    const saet_aux_k_options *options);

SAET_END_DECLS
#endif
