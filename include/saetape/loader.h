/** \file
    The loader: shuffled and scaled batches of rows, from files larger than memory, from a pipe,
    from a language model that reads text, or from the program's own tensors.
    The order depends only on the seed, the options and the number of rows.

    A loader has one or more streams, each a set of rows such as activations or their tokens. They
    have equally many rows and are shuffled in step. Functions name one by its index. Each stream's
    scale, mean and variance are measured on up to 16,384 training rows.

    Ranks all get the same batches. Each reads and buffers a part of the files, which all must see.
    A pipe is read by rank 0, which alone has its warnings and its state. */
#ifndef SAETAPE_LOADER_H
#define SAETAPE_LOADER_H

#include "saetape/lm.h"
#include "saetape/tokenizer.h"
#include "saetape/tracking.h"

#include <signal.h>

SAET_BEGIN_DECLS

/** A source of batches. It reads ahead on threads of its own, and belongs to a context. */
typedef struct saet_loader saet_loader;

/** Where one stream's rows are, and how to read them. The first stream needs only a path. */
typedef struct {
    const char *const *paths; /**< files, folders of shards, or one pipe: "-" is standard input */
    int path_count;           /**< 0: the first stream's files or pipe, under another `key` */
    /** The tensor's name. NULL: "activation", or else each file's only one that could be rows. */
    const char *key;
    const char *dtype; /**< "bf16", "f16", "f32" or "f64": for raw files and 16-bit integers */
    int64_t width;     /**< of a raw file's rows; other files must agree with it. 0: any */
    double scale;      /**< multiplies the rows; 0: so that they lie sqrt(width) from their mean */
    bool integers;     /**< one integer a row, such as tokens: batches are i64 [rows], unscaled */
    bool optional;     /**< if a file lacks `key`, the stream has width 0 and gives null tensors */
    /** For `integers`: only the held-out rows are read, so the stream costs a run nothing and has
        no bearing on resuming. If they cannot be used, that is a warning and its width is 0. */
    bool held_out_only;
    /** With the option `model`: another language model to make these rows from the same tokens; or
        NULL. It must outlive the loader. */
    saet_lm *lm;
    bool key_is_hook; /**< so it is the rows' "hook_name", unless their metadata has one */
} saet_stream_options;
/** A pointer to options with these fields set, and the others zero. */
#define SAET_STREAM(...) SAET_OPTIONS(saet_stream_options, __VA_ARGS__)

/** A language model that makes a loader's rows, as bf16 on its device. The first stream's `paths`
   are then text, as for saet_text_open(). Each stream's `key` is a hook's name, or anything for
    `integers`, which are the rows' tokens. BOS, EOS and PAD give no rows.

    With `epochs` of 0 the text has no end, and is mixed unless `in_order`. With 1 it is read once
   in order, up to `pipe_rows` rows unless that is 0. Held-out rows are whole contexts. */
typedef struct {
    saet_lm *lm;                     /**< it must outlive the loader */
    const saet_tokenizer *tokenizer; /**< likewise */
    int64_t context;                 /**< tokens in a context */
    const char *column;              /**< as in saet_text_options */
    /** Called as the model fills the buffer, with the positions done so far, from 0; or NULL. */
    void (*progress)(void *user, int64_t done, int64_t total);
    void *user; /**< is passed to `progress` */
} saet_lm_source;

/** Rows that the program has in memory, or makes as they are wanted, on any device. The first
    stream's path only names them in messages. It needs a single process. */
typedef struct {
    /** Sets rows[i] to the tensor that stream i knows as keys[i], which may be NULL for the first:
        any number of rows [n, width], or [n, 1] for `integers`. They must be the data's rows from
        `first_row` on, which follow the last call's unless a run has just resumed. The loader frees
        the handles, and reads their memory until its next call or its end. It will take at least
        `wanted` rows before it gives another batch, and a GPU does best with few calls.

        It returns false at the end of the data, after it has set `stop`, or after failing `c`. It
        is called on the context's thread. */
    bool (*next)(saet_ctx *c, void *user, int64_t first_row, int64_t wanted,
                 const char *const *keys, saet_tensor *rows, int count);
    void *user; /**< is passed to `next` */
    /** One call gives all rows, and the batches are those of a file that held them. Otherwise they
        are treated as a pipe's, with `pipe_rows` as for a model. */
    bool is_whole;
    const char *sae_lens;   /**< a shard's "sae_lens" metadata, or NULL */
    const char *vocabulary; /**< a shard's "vocabulary" metadata, or NULL */
    /** For a run: the keys that it has, ending with NULL, as `*` in a hook needs them; or NULL. */
    const char *const *keys;
    int64_t usual_reuse; /**< for a run that is not given the option "reuse"; 0: once */
} saet_memory_source;

/** For `batch`: saet_default_batch() of all the rows that `epochs` passes over files will give. */
#define SAET_BATCH_AUTO (-1)
/** For `holdout`: a twentieth of the rows, up to 32,768. A pipe counts as `pipe_rows`, or else as
    its first 131,072 rows. */
#define SAET_HOLDOUT_AUTO (-1)
/** For `drop_outliers`: no row is an outlier. */
#define SAET_KEEP_OUTLIERS (-1)
/** For `drop_outliers`: as 0, but outliers are replaced even with `in_order`. */
#define SAET_REPLACE_OUTLIERS (-2)

/** How rows become batches. All but `batch` may be zero. */
typedef struct {
    int64_t batch;      /**< rows in a batch */
    saet_device device; /**< where the batches and the shuffle buffer are */
    uint64_t seed;      /**< of the order. The held-out rows do not depend on it */
    int64_t epochs;     /**< passes over the files; 0: no end. A pipe has one */
    bool in_order;      /**< no shuffling */
    int64_t buffer;     /**< rows held on the device; 0: 262,144, or 8 times that with `reuse`, and
                           fewer if they are very wide */
    /** How many rows to keep out of all batches. They are short stretches from all over the files,
        or from all over a pipe's `pipe_rows`. Without that, they are the pipe's first rows. */
    int64_t holdout;
    /** Leave out rows that lie this many times as far from the centre as the median row. With 0 the
        factor is 10 and other rows take their place, but `in_order` gives every row. */
    double drop_outliers;
    const char *resume;     /**< what saet_loader_state gave, to go on from there; or NULL */
    const char *pipe_start; /**< to resume a pipe: the file from saet_loader_save_pipe_start */
    const volatile sig_atomic_t *stop; /**< or NULL. Once it is not 0, waiting for rows ends */
    /** The rows that a pipe is sure to bring, or 0. If it ends sooner, that is SAET_ERROR_IO, at
        the last place from which resuming gives the same batches. Clear the error, and the rows
        that are left still come. For a model: the rows that the run will take, so that no more are
        made than it needs. */
    int64_t pipe_rows;
    /** Gives each row this many times, up to 64; 0: once. Half of the buffer is filled while the
        other half is gone through so often, each time in another order. */
    int64_t reuse;
    const saet_lm_source *model; /**< what makes the rows; NULL if they are in files or a pipe */
    /** For several models that each take so many streams in turn; 0: one model takes all. Each gets
        the scale and the batches that a loader of its own would give, if their widths are alike. So
        an outlier gives way only in that model's batch, unless `drop_outliers` is above 0. Streams
       of integers come last, and follow the first model. */
    int streams_each;
    const saet_memory_source *memory; /**< what has the rows, in place of files; or NULL */
} saet_loader_options;
/** A pointer to options with these fields set, as in `SAET_LOADER(.batch = 4096)`. */
#define SAET_LOADER(...) SAET_OPTIONS(saet_loader_options, __VA_ARGS__)

/** The batch that suits a run which trains on so many rows: a power of two from 256 to 4,096. A
    short run learns more from more steps, and a long one is faster with fewer. */
SAET_API int64_t saet_default_batch(int64_t rows);

/** Checks every file, measures a sample, reads the held-out rows and starts reading ahead. The
    context owns the loader. NULL on error; a stop while it waits for a pipe is SAET_ERROR_STATE. */
SAET_API saet_loader *saet_loader_new(saet_ctx *c, const saet_stream_options *const *streams,
                                      int count, const saet_loader_options *options);
/** Frees a loader, without waiting for a silent pipe. NULL is allowed. */
SAET_API void saet_loader_free(saet_ctx *c, saet_loader *loader);

/** The first stream's next batch: f32 [batch, width], scaled, living like an op's result. Only the
    very last batch is short. The null tensor, with no error, means the end or a stop. */
SAET_API saet_tensor saet_loader_next(saet_ctx *c, saet_loader *loader);
/** Any stream's part of the batch that saet_loader_next gave last. */
SAET_API saet_tensor saet_loader_batch(saet_ctx *c, const saet_loader *loader, int stream);
/** Up to `count` rows to start a model from, like a batch: the first that the batches will bring,
    from at most half of the buffer. It waits for them, and takes none away from the batches. The
    null tensor, with no error, means a stop or no rows. */
SAET_API saet_tensor saet_loader_sample(saet_ctx *c, const saet_loader *loader, int stream,
                                        int64_t count);
/** Held-out rows from `first` on, as a batch: at most `count`, and null past the last. No outlier
    is among them. */
SAET_API saet_tensor saet_loader_held_out(saet_ctx *c, saet_loader *loader, int stream,
                                          int64_t first, int64_t count);
/** Each held-out row's number in the data: i64 on the CPU, which the loader owns until the next
    batch. It may be null for a resumed pipe. */
SAET_API saet_tensor saet_loader_held_out_numbers(saet_ctx *c, const saet_loader *loader);

/** For a model's loader, in place of saet_loader_next(): the next `count` contexts, as i32 ids on
   the CPU that live like an op's result. The last of a text that ends may be fewer, and padded with
    BOS. Null at the end, or at a stop. Do not take both contexts and rows from one loader. */
SAET_API saet_tensor saet_loader_next_contexts(saet_ctx *c, saet_loader *loader, int64_t count);
/** The contexts that it has held out so far, likewise. */
SAET_API saet_tensor saet_loader_held_out_contexts(saet_ctx *c, const saet_loader *loader);

/** The rows in a whole batch. */
SAET_API int64_t saet_loader_batch_rows(saet_ctx *c, const saet_loader *loader);
/** The rows in one epoch, before a `drop_outliers` above 0 drops any; -1 for a pipe or a model. */
SAET_API int64_t saet_loader_rows(saet_ctx *c, const saet_loader *loader);
/** True if its batches never end, as with files and `epochs` of 0. */
SAET_API bool saet_loader_is_endless(saet_ctx *c, const saet_loader *loader);
/** The number of held-out rows, without the outliers. A pipe's may grow as it is read. */
SAET_API int64_t saet_loader_held_out_rows(saet_ctx *c, const saet_loader *loader);
/** The values in one of a stream's rows: 1 for integers, and 0 for a stream that is absent. */
SAET_API int64_t saet_loader_width(saet_ctx *c, const saet_loader *loader, int stream);
/** What a stream's rows are multiplied by. */
SAET_API double saet_loader_scale(saet_ctx *c, const saet_loader *loader, int stream);
/** A stream's mean row after scaling: f32 [width], living like an op's result. */
SAET_API saet_tensor saet_loader_mean(saet_ctx *c, const saet_loader *loader, int stream);
/** A stream's mean squared distance from its mean row, after scaling. */
SAET_API double saet_loader_variance(saet_ctx *c, const saet_loader *loader, int stream);
/** A value of the metadata of a stream's first file, or NULL. Lives as long as the loader. */
SAET_API const char *saet_loader_metadata(saet_ctx *c, const saet_loader *loader, int stream,
                                          const char *key);
/** Where a stream's rows came from, such as its "model_name" or its own "hook_name", as its files'
    "sae_lens" metadata says; or NULL. Lives as long as the loader. */
SAET_API const char *saet_loader_source(saet_ctx *c, const saet_loader *loader, int stream,
                                        const char *key);
/** The next warning not yet fetched, as one line, or NULL. Lives as long as the loader. */
SAET_API const char *saet_loader_warning(saet_ctx *c, saet_loader *loader);

/** The loader's place in its data, for the option `resume`: a small JSON object that lives until
    the next such call. It has the options and a checksum of some rows, so that resuming with
    others is refused. For a pipe, its "position" is where the producer must restart. After a failed
    read, clear the error first: the state is still that of the last whole batch. */
SAET_API const char *saet_loader_state(saet_ctx *c, saet_loader *loader);
/** Takes saet_loader_state() back to before the last batch, so that a resumed loader gives that
    batch again. */
SAET_API void saet_loader_put_back(saet_ctx *c, saet_loader *loader);
/** Saves what a resumed pipe does not repeat: the scale, mean and variance, and the held-out rows
    so far. With `pipe_rows`, call it with each state; otherwise once. For files it does nothing. */
SAET_API void saet_loader_save_pipe_start(saet_ctx *c, const saet_loader *loader, const char *path);

/** saet_loader_new() for a loader that is saved in a run's checkpoints, under `name`. When the run
    resumes, it starts where the checkpoint was. It sets `resume` and `pipe_start` itself. */
SAET_API saet_loader *saet_track_new_loader(saet_ctx *c, saet_checkpoints *checkpoints,
                                            const char *name,
                                            const saet_stream_options *const *streams, int count,
                                            const saet_loader_options *options);

SAET_END_DECLS
#endif
