/** \file
    Defining an op: a descriptor, and what its functions can call. The built-in ops in src/ops have
    descriptors of this same kind. */
#ifndef SAETAPE_OP_H
#define SAETAPE_OP_H

#include "saetape/tensor.h"

/** The most outputs that an op can declare, saved ones included. */
#define SAET_MAX_OUTPUTS 8

SAET_BEGIN_DECLS

/** One application of an op, as its functions see it. */
typedef struct saet_call saet_call;
/** Any of an op's functions. It reports an error with saet_fail(). */
typedef void (*saet_op_fn)(saet_call *call);

/** An op's kernels for one kind of device. CUDA's run on the host, and queue the GPU's work. */
typedef struct {
    uint32_t dtypes;     /**< which dtypes of the first input they take: SAET_F32_F64, say */
    saet_op_fn forward;  /**< fills every saet_output(); or NULL */
    saet_op_fn backward; /**< fills every saet_input_grad() whose data is not NULL; or NULL */
} saet_kernels;

/** The flags of a descriptor. */
enum {
    /** Inputs arrive as they are, with their strides. Otherwise they arrive row-major. */
    SAET_OP_STRIDED = 1,
    /** The outputs' sizes depend on the data. The forward kernel declares them, and may wait once
        for the device to count. */
    SAET_OP_DATA_SIZED = 2,
    /** The backward is an estimate, which gradcheck cannot compare with differences. */
    SAET_OP_STRAIGHT_THROUGH = 4,
    /** An unused output's gradient is null. Otherwise it is zeros. */
    SAET_OP_OPTIONAL_GRADS = 8,
    /** Other ranks (see dist.h) wait for its backward, which therefore runs even when this rank has
        no gradient for it. */
    SAET_OP_COLLECTIVE = 16
};

/** An op's descriptor. It must outlive the contexts that use it: make it static. */
typedef struct {
    const char *name;  /**< for errors, profiles and graphs */
    uint32_t flags;    /**< SAET_OP_STRIDED and the like, joined with `|` */
    size_t attr_bytes; /**< if not 0, attributes of any other size are an error */
    /** The shape rule: checks the inputs, and declares the outputs that a forward will fill. An op
        with a `forward` and nothing to check may leave it out. */
    saet_op_fn shape;
    /** A forward written with other ops, for any device and dtype without a kernel; or NULL. It
        fills the declared outputs, or hands over results with saet_declare_result(). */
    saet_op_fn forward;
    /** Says which inputs and outputs the backward reads, with saet_save_input() and
        saet_save_output(). The tape lets go of the others. If it is NULL, the tape keeps all. */
    saet_op_fn saves;
    /** A backward written with other ops, for any device and dtype without a kernel; or NULL. It
        calls saet_add_grad() and the like. */
    saet_op_fn backward;
    saet_kernels cpu;  /**< for tensors on the CPU */
    saet_kernels cuda; /**< for tensors on a GPU. A missing kernel is an error, never a copy */
    /** For a view, or NULL. If its rows (see saet_row_term) are a stretch of its input's, this
       gives the first of those, and otherwise -1. A factored gradient then passes through as it is.
     */
    int64_t (*first_row)(const saet_call *call);
} saet_op;

/** Checks a descriptor, and adds it to those that the context lists. saet_apply() does so too. */
SAET_API void saet_register_op(saet_ctx *c, const saet_op *op);
/** The registered op at `index`, or NULL past the last. The built-in ops come first. An op whose
    name starts with an underscore is a step of others, and is not listed. */
SAET_API const saet_op *saet_registered_op(saet_ctx *c, int index);

/** Runs an op, records it if an input needs a gradient, and returns its first output. Optional
    inputs may be null. The attributes are any bytes of the op's own: they are copied, and may be
    NULL. An op that another op's function calls is not recorded. */
SAET_API saet_tensor saet_apply(saet_ctx *c, const saet_op *op, const saet_tensor *inputs,
                                int input_count, const void *attrs, size_t attr_bytes);
/** saet_apply(), storing the first `output_count` outputs. */
SAET_API void saet_apply_many(saet_ctx *c, const saet_op *op, const saet_tensor *inputs,
                              int input_count, const void *attrs, size_t attr_bytes,
                              saet_tensor *outputs, int output_count);

/* In any of an op's functions. */

/** The context, for saet_fail() and for calling other ops. */
SAET_API saet_ctx *saet_call_ctx(const saet_call *call);
/** The call's copy of the attributes that saet_apply() was given, or NULL. */
SAET_API const void *saet_attrs(const saet_call *call);
/** The number of inputs, null ones included. */
SAET_API int saet_input_count(const saet_call *call);
/** False for an input that is null, or past the last. */
SAET_API bool saet_has_input(const saet_call *call, int index);
/** An input's memory; all zeros if there is no such input. In a backward, one that was not saved
    still has its shape, dtype and device, but its `data` is NULL. */
SAET_API saet_array saet_input(const saet_call *call, int index);
/** An output's memory, in the same way. */
SAET_API saet_array saet_output(const saet_call *call, int index);
/** An input's handle, to give to other ops; null if there is no such input. In a backward, one that
    was not saved is SAET_ERROR_STATE. */
SAET_API saet_tensor saet_input_tensor(const saet_call *call, int index);
/** An output's handle, in the same way. */
SAET_API saet_tensor saet_output_tensor(const saet_call *call, int index);
/** True if the call is recorded, and something needs this input's gradient. */
SAET_API bool saet_needs_grad(const saet_call *call, int index);
/** Memory on the op's device, valid for the work that this one function queues. NULL on error. */
SAET_API void *saet_scratch(saet_call *call, size_t count, size_t element_bytes);
/** The cudaStream_t to queue kernels on, without waiting for them. Its device is current. */
SAET_API void *saet_call_stream(const saet_call *call);

/* In the shape rule, or a forward. Outputs are numbered in the order of their declaration. */

/** saet_input(), and an error unless the input is there and its dtype is in the set. `role` names
    it in that error, as in "the ids". */
SAET_API saet_array saet_typed_input(const saet_call *call, int index, uint32_t dtypes,
                                     const char *role);
/** The same for an input that must have the dtype of input 0. */
SAET_API saet_array saet_matching_input(const saet_call *call, int index, const char *role);
/** Adds a row-major output on the inputs' device, to be filled. A float one carries a gradient. */
SAET_API void saet_declare_output(saet_call *call, saet_shape shape, saet_dtype dtype);
/** The same with no gradient, for something that only the backward needs. The tape keeps it. */
SAET_API void saet_declare_saved(saet_call *call, saet_shape shape, saet_dtype dtype);
/** Adds an output that other ops have made already, with no copy. */
SAET_API void saet_declare_result(saet_call *call, saet_tensor result);

/* In `saves`, which runs after the forward if the call is recorded. */

/** Has the tape keep an input's values for the backward. A null input is passed over. */
SAET_API void saet_save_input(saet_call *call, int index);
/** The same for an output. */
SAET_API void saet_save_output(saet_call *call, int index);
/** A ready-made `saves`, for a backward that reads the inputs and no output. */
SAET_API void saet_saves_inputs(saet_call *call);
/** A ready-made `saves`, for a backward that reads only gradients and shapes. */
SAET_API void saet_saves_nothing(saet_call *call);

/* In a backward kernel. */

/** The row-major gradient that arrives at an output. */
SAET_API saet_array saet_output_grad(const saet_call *call, int index);
/** Memory to overwrite with an input's gradient, or NULL data if nothing needs it. The tape adds
    it to what that input has from elsewhere. */
SAET_API saet_array saet_input_grad(const saet_call *call, int index);

/* In a backward written with other ops. */

/** The gradient that arrives at an output, as a handle to give to other ops. */
SAET_API saet_tensor saet_output_grad_tensor(const saet_call *call, int index);
/** Adds a dense term, of the input's shape and dtype, to its gradient. Like the two below, it does
    nothing if that gradient is not needed. */
SAET_API void saet_add_grad(saet_call *call, int index, saet_tensor term);

/** A factored term, which gives a gradient as the rows to change: "row ids[i] += coefs[i] *
    source[rows[i]]". An optimiser reads it directly, so no dense gradient is ever built. */
typedef struct {
    saet_tensor ids;    /**< i32 or i64, of any shape */
    saet_tensor source; /**< [n, width] for a [D, width] input, or [n] for a [D] input */
    saet_tensor coefs;  /**< one for each id; null means 1 */
    saet_tensor rows;   /**< each id's row of `source`; null: equally many ids a row, in order */
    int64_t start;      /**< ids below this are left out */
    int64_t stop;       /**< ids from this on are left out; 0: none is */
    int64_t skipped;    /**< columns to pass over at the start of each row of a wider `source` */
} saet_row_term;
/** SAET_ROW_TERM(.ids = ids, .source = g) */
#define SAET_ROW_TERM(...) SAET_OPTIONS(saet_row_term, __VA_ARGS__)
/** Adds a factored term to an input's gradient. */
SAET_API void saet_add_grad_rows(saet_call *call, int index, const saet_row_term *term);
/** Adds the factored term "row j += scales[j] * row j of the input itself", which must be saved. */
SAET_API void saet_add_grad_scaled_self(saet_call *call, int index, saet_tensor scales);

SAET_END_DECLS
#endif
