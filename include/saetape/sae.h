/** \file
    Sparse autoencoders: making, loading, saving, running and evaluating one. trainer.h trains it,
    and arch.h defines new kinds.

    A stream is one set of rows that a model reads or predicts. An autoencoder has one, and a
    transcoder has two: its input and its target. `rows` is always an array with one f32 tensor [n,
    width] for each stream.

    A model may span several layers. A crosscoder then has a stream for each, and one dictionary for
    all. A cross-layer transcoder has each layer's input, then each layer's target, and a dictionary
    for each layer. A suite is several models, one after another.

    Rows are in the model's units: raw activations times the stream's scale, just as the loader that
    the model was made from gives them. A saved or loaded model has scale 1.

    Among several ranks, each holds a shard of the latents, and its codes are those of its shard. */
#ifndef SAETAPE_SAE_H
#define SAETAPE_SAE_H

#include "saetape/codes.h"
#include "saetape/dist.h"
#include "saetape/loader.h"

SAET_BEGIN_DECLS

/** A model: an architecture with its settings and weights. */
typedef struct saet_sae saet_sae;
/** A kind of model, such as TopK. arch.h has its fields. */
typedef struct saet_arch saet_arch;

/** The bundled architecture of that name, such as "topk". Otherwise an error that lists them. */
SAET_API const saet_arch *saet_arch_find(saet_ctx *c, const char *name);

/** A number that an architecture reads, such as "k". A list of them ends with a NULL name. */
typedef struct {
    const char *name; /**< one of the architecture's `settings` */
    double value;     /**< must be finite */
} saet_setting;
/** Builds such a list in place: `SAET_SETTINGS({"k", 32}, {"aux_weight", 0})`. */
#define SAET_SETTINGS(...) ((const saet_setting[]){__VA_ARGS__, {NULL, 0}})

/** What to make. Set either `loader` or `rows`: the data gives the model its device, and each
    stream's width, mean and variance. The bundled architectures but "curve" also start from its
   rows, as recipe.h describes. A copy of a bundled descriptor counts as your own. */
typedef struct {
    const saet_arch *arch;        /**< from saet_arch_find(), or your own */
    int64_t latents;              /**< in each dictionary, on all ranks together */
    const saet_setting *settings; /**< those left out take the architecture's defaults */
    uint64_t seed;                /**< for the first weights */
    /** Its first streams become the model's, with their scales and metadata. */
    const saet_loader *loader;
    const saet_tensor *rows; /**< a sample, taken at scale 1 */
    /** The loader's context, or NULL if it is the model's. On a GPU, the two must share a CUDA
        stream. */
    saet_ctx *loader_ctx;
    /** The path of a saved model to start from, as for saet_sae_load(); or NULL. `arch` and
        `latents` may then be left out, and `settings` replace the saved ones. If its decoder's rows
        do not have norm 1, training does not force them to. */
    const char *init;
    /** How far those architectures whiten what the encoder reads, from 0 to 1. Give 1, as a run
        does: it learns from far fewer rows. Saving folds it into the weights. */
    double whiten;
    /** A checkpoint will replace the first weights, so no time is spent on rows for them. */
    bool is_resumed;
    int layers;       /**< for an architecture that spans several */
    int first_stream; /**< for a member of a suite: where the loader's streams for it begin */
} saet_sae_options;
/** Builds the options in place: `SAET_SAE(.arch = topk, .latents = 4096, .loader = loader)`. */
#define SAET_SAE(...) SAET_OPTIONS(saet_sae_options, __VA_ARGS__)

/** A model at the start of training. The context owns it. NULL on error. */
SAET_API saet_sae *saet_sae_new(saet_ctx *c, const saet_sae_options *options);
/** Loads the model in a folder of SAELens, sparsify, Gemma Scope 1 or 2, Llama Scope or
    circuit-tracer, or in a params.npz, or in one layer_N.safetensors of circuit-tracer's. What
   cannot be converted exactly is refused. `arch` is NULL unless it is the caller's own, or a
    transcoder's for a file that does not say whether it holds one. */
SAET_API saet_sae *saet_sae_load(saet_ctx *c, const char *path, const saet_arch *arch,
                                 saet_device device);
/** Loads a suite's folder into `saes`, which has room for SAET_MAX_LAYERS, and returns how many
    models it has, or 0 on error. circuit-tracer's set of transcoders is a suite. One model's
    path gives that model. */
SAET_API int saet_suite_load(saet_ctx *c, const char *path, saet_device device, saet_sae **saes);
/** NULL, unless the model was read as an SAE from a file that may as well hold a transcoder, as
    Gemma Scope's and early sparsify's may. Then it is the `arch` that loads the file as one. */
SAET_API const saet_arch *saet_sae_possible_transcoder(saet_ctx *c, const saet_sae *sae);
/** Writes a SAELens folder, making it if need be. The saved model works on raw activations, and the
    live one is unchanged. A model in the folder is replaced: if the save is cut short, the folder
    holds that one, or this one, or refuses to load. */
SAET_API void saet_sae_save(saet_ctx *c, const saet_sae *sae, const char *folder);
/** The same in sparsify's format, which has only TopK models whose output is as wide as the
    input. */
SAET_API void saet_sae_save_sparsify(saet_ctx *c, const saet_sae *sae, const char *folder);
/** Writes circuit-tracer's folder, for one cross-layer transcoder or a transcoder for each layer.
    They must be BatchTopK or JumpReLU, and their metadata must name the MLPs of all the blocks of
    one language model, whose config.json is read. Anything else is refused. Such files already in
    the folder are replaced, as by saet_sae_save(). */
SAET_API void saet_suite_save_circuit_tracer(saet_ctx *c, saet_sae *const *saes, int count,
                                             const char *folder);
/** Frees a model and its tensors. NULL is allowed. */
SAET_API void saet_sae_free(saet_ctx *c, saet_sae *sae);

/** The layers that it spans: 1, unless it is a crosscoder or the like. */
SAET_API int saet_sae_layers(saet_ctx *c, const saet_sae *sae);
/** Its dictionaries: 1, or one for each layer. */
SAET_API int saet_sae_dictionaries(saet_ctx *c, const saet_sae *sae);
/** The streams of all its layers. */
SAET_API int saet_sae_streams(saet_ctx *c, const saet_sae *sae);
/** The number of latents in each dictionary, on all ranks together. */
SAET_API int64_t saet_sae_latents(saet_ctx *c, const saet_sae *sae);
/** The latents that this rank holds. */
SAET_API saet_shard saet_sae_shard(saet_ctx *c, const saet_sae *sae);
/** The number of values in one row of a stream. */
SAET_API int64_t saet_sae_width(saet_ctx *c, const saet_sae *sae, int stream);
/** What raw activations of a stream must be multiplied by, to be in the model's units. */
SAET_API double saet_sae_scale(saet_ctx *c, const saet_sae *sae, int stream);
/** A setting's value in this model. A name that the architecture lacks is an error. */
SAET_API double saet_sae_setting(saet_ctx *c, const saet_sae *sae, const char *name);
/** The strength of the model's whitening, from 0 for none to 1. */
SAET_API double saet_sae_whiten(saet_ctx *c, const saet_sae *sae);
/** A parameter or state buffer, such as "W_dec", to read or assign. The model owns it. "W_enc" is
    [latents, width] here, and transposed in the saved file. With whitening, it reads
    (x - saet_sae_mean()) times the tensor "whitening", in place of x - b_dec. With a dictionary for
    each layer, names end in its number, as in "W_dec_3". */
SAET_API saet_tensor saet_sae_tensor(saet_ctx *c, const saet_sae *sae, const char *name);

/** Sets a string, such as "hook_name", in the metadata that is saved with the model. */
SAET_API void saet_sae_set_metadata(saet_ctx *c, saet_sae *sae, const char *key, const char *value);
/** The hook whose rows one of its layers reads, as its metadata says; or NULL. It lives until the
    metadata changes. */
SAET_API const char *saet_sae_hook(saet_ctx *c, const saet_sae *sae, int layer);
/** A one-line warning if the loader's metadata names another hook than the model's, or else NULL.
    It lives until the next such call. */
SAET_API const char *saet_sae_data_warning(saet_ctx *c, saet_sae *sae, const saet_loader *loader);

/** The codes of rows, as at inference. A transcoder's target may be the null tensor. A loaded model
    takes raw rows, so give a loader's stream a `scale` of 1. The codes of several dictionaries come
    side by side, with no gradient. */
SAET_API saet_codes saet_sae_encode(saet_ctx *c, const saet_sae *sae, const saet_tensor *rows);
/** A predicted stream's reconstruction from the codes of `rows`, which a skip connection or a curve
    model reads again. A transcoder's target may be the null tensor. */
SAET_API saet_tensor saet_sae_decode(saet_ctx *c, const saet_sae *sae, saet_codes codes,
                                     const saet_tensor *rows, int stream);

/** False if decoding reads only the shapes of `rows`. It is always true for an architecture of your
    own. */
SAET_API bool saet_sae_decoding_reads_rows(saet_ctx *c, const saet_sae *sae);

/** One dictionary's codes. A stream that it does not read may be the null tensor. */
SAET_API saet_codes saet_sae_encode_dictionary(saet_ctx *c, const saet_sae *sae,
                                               const saet_tensor *rows, int dictionary);
/** What those codes add to the reconstructions of the model's last streams, which are side by side
    in the result. In a cross-layer transcoder, those are the targets from that layer on. */
SAET_API saet_tensor saet_sae_decode_dictionary(saet_ctx *c, const saet_sae *sae, saet_codes codes,
                                                const saet_tensor *rows, int dictionary);

/** A model's figures. */
typedef struct saet_evaluation saet_evaluation;

/** What to measure a model on. Set either `loader` or `rows`. */
typedef struct {
    saet_loader *loader;     /**< read to its end, so its epochs must not be 0; any scale will do */
    bool held_out;           /**< read the loader's held-out rows instead */
    const saet_tensor *rows; /**< any number of them, in the model's units */
    saet_precision precision; /**< in place of the context's */
    saet_ctx *loader_ctx;     /**< as in saet_sae_options */
    /** A row that lies this many times as far from the centre as the median row is scored apart. 0:
        the loader's `drop_outliers`, or else 10. SAET_KEEP_OUTLIERS: none is. */
    double outlier_factor;
    /** Called after each batch with the rows so far; or NULL. */
    void (*progress)(void *user, int64_t rows);
    void *user;              /**< is passed to `progress` */
    int first_stream;        /**< as in saet_sae_options */
    saet_evaluation *layers; /**< room for the figures of each layer alone; or NULL */
} saet_evaluate_options;
/** Builds the options in place: `SAET_EVALUATE(.loader = loader, .held_out = true)`. */
#define SAET_EVALUATE(...) SAET_OPTIONS(saet_evaluate_options, __VA_ARGS__)

/** A model's figures over all its predicted streams, in raw units, summed in f64. The outliers have
    figures of their own. For several layers, each figure is the mean of theirs. */
struct saet_evaluation {
    int64_t rows; /**< that were scored */
    /** The fraction of variance unexplained: the squared error over the squared distance from the
        mean. NaN if that distance is 0. */
    double fvu;
    double mse;            /**< the mean squared error of one element */
    double l0;             /**< the mean number of non-zero codes in a row */
    double cosine;         /**< the mean cosine between a row and its reconstruction */
    double dead_fraction;  /**< the share of latents that fired on none of these rows */
    double dead_by_chance; /**< how much of that share is likely alive, but missed by so few rows */
    int64_t outlier_rows;  /**< that were scored apart */
    double outlier_fvu;    /**< their squared error over squared distance from the centre, or NaN */

    /** The tokens that a language model has predicted for the figures below, which are in nats a
        token. It is 0 until saet_splice_evaluate() measures some. */
    int64_t predictions;
    double ce_clean;   /**< the model's cross-entropy with its own rows */
    double ce_spliced; /**< with the reconstructions in their place */
    double ce_zeroed;  /**< with zeros in their place */
    double kl;         /**< the KL divergence from the first of those predictions to the second */
    double top1;       /**< the share of tokens at which those two have the same best guess */
};

/** Measures a model. The result does not depend on the batch size. */
SAET_API void saet_sae_evaluate(saet_ctx *c, const saet_sae *sae,
                                const saet_evaluate_options *options, saet_evaluation *result);
/** The same for a suite, in one pass over the rows. Its models take the streams in turn. */
SAET_API void saet_suite_evaluate(saet_ctx *c, saet_sae *const *saes, int count,
                                  const saet_evaluate_options *options, saet_evaluation *result);

SAET_END_DECLS
#endif
