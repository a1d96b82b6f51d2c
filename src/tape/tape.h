/* Inside the tape. It knows no op by name. */
#ifndef SAETAPE_TAPE_TAPE_H
#define SAETAPE_TAPE_TAPE_H

#include "saetape/tape.h"
#include "tensor/rows.h"

SAET_BEGIN_DECLS

typedef struct {
    const saet_op *descriptor; /* the caller's, by which it is found */
    saet_op op;                /* at this library's size */
    /* For faults, whose text must outlive the call that queued them. */
    char input_label[96], output_label[96], gradient_label[96];
} registered_op;

/* One input or output of a call. */
typedef struct {
    tensor *given;    /* gets the gradient */
    tensor *used;     /* what kernels see: the same, or a row-major copy */
    uint64_t version; /* of used's storage after the forward */
    bool has_gradient;
    tensor *grad; /* during its backward */
} operand;

/* A call that is recorded stays as a node of the tape. */
struct saet_call {
    saet_ctx *c;
    const registered_op *entry;
    saet_call *caller; /* the op that is running this one, if any */
    struct device *device;
    bool in_backward, needs_forward;
    const void *attrs;
    tensor *destinations[SAET_MAX_OUTPUTS];
    int input_count, output_count;
    operand outputs[SAET_MAX_OUTPUTS];
    operand *inputs;
};

enum { TERM_PARTS = 4 }; /* the tensors that a term can read */

/* An entry in a storage's list of the terms that read it. */
typedef struct term_reader {
    struct gradient *gradient; /* NULL while the entry is in no list */
    struct term_reader *previous, *next;
} term_reader;

/* A tensor's gradient: the sum of its terms. */
typedef struct gradient {
    tensor *owner;
    tensor *buffer; /* where the user wants it */
    int count;
    term terms[MAX_TERMS];
    term_reader readers[MAX_TERMS][TERM_PARTS];
    struct gradient *previous, *next;
} gradient;

struct tape {
    registered_op **ops;
    int64_t op_count, op_capacity;
    saet_call **nodes;
    int64_t node_count, node_capacity;
    gradient *gradients; /* a list of all that exist */
    saet_call *running;
    tensor *next_destinations[SAET_MAX_OUTPUTS];
    int no_grad_depth;
    uint64_t backward_passes;
    uint64_t constant_before; /* tensors of earlier generations need no gradient: see gradcheck */
    bool trap_nans, in_gradcheck;
    void (*after_recording)(const saet_call *node, size_t attr_bytes, void *user); /* or NULL */
    void *after_recording_user;
    struct profile *profile; /* NULL unless it is on */
};

/* The context's tape, made on first use. NULL after an error. */
tape *saet_tape(saet_ctx *c);
void saet_register_builtin_ops(saet_ctx *c);
/* Registers the op if it is new. */
const registered_op *saet_find_op(saet_ctx *c, const saet_op *descriptor);

bool saet_requires_grad(const saet_ctx *c, const tensor *t);
/* True if the running call will be recorded and that input will want a gradient. */
bool saet_will_need_grad(const saet_call *call, int index);
/* The kernels for the call's device, or NULL if they do not take its dtype. */
const saet_kernels *saet_kernels_for(const saet_call *call);
/* Records that the call has no "forward" or "backward" for its device and dtype. */
void saet_fail_missing_kernel(const saet_call *call, const char *which);
/* Like saet_apply_many, but it gives every output that the op declares, but the saved floats. */
void saet_apply_all(saet_ctx *c, const saet_op *op, const saet_tensor *inputs, int input_count,
                    const void *attrs, size_t attr_bytes, saet_tensor *outputs);
void saet_call_free(saet_call *call);
/* Forgets the nodes from `first` on. */
void saet_drop_nodes(saet_ctx *c, int64_t first);
/* While mistakes are sought, fills memory with NaNs, to show what a kernel leaves unwritten. */
void saet_poison(saet_ctx *c, tensor *t);
/* If NaNs are trapped, fails when `t` holds one. */
void saet_trap_nan(saet_ctx *c, tensor *t, const char *label);

static inline int term_count(const tensor *t) {
    return t->gradient ? t->gradient->count : 0;
}
void saet_add_term(saet_ctx *c, tensor *t, term added);
void saet_drop_terms(saet_ctx *c, tensor *t);
/* Folds the terms into one dense term, and returns its tensor. */
tensor *saet_dense_gradient(saet_ctx *c, tensor *t);
/* Folds every gradient that has yet to read `s`, which is about to change, except `spared`'s. */
void saet_fold_readers_of(saet_ctx *c, const storage *s, const tensor *spared);
/* Folds every gradient, so that none depends on anything else, and frees the empty ones. */
void saet_fold_all_gradients(saet_ctx *c);
/* Leaves the gradient in its buffer, for every parameter that has one. */
void saet_fill_gradient_buffers(saet_ctx *c);
/* Drops the terms of every tensor that the backward pass of that number, or a later one, reached.
 */
void saet_drop_gradients_since(saet_ctx *c, uint64_t pass);
void saet_free_gradient(saet_ctx *c, tensor *t);

/* Times what lies between the two, if the profile is on. `name` must outlive the context. */
void saet_timer_start(saet_ctx *c, device *d, const char *name, bool backward);
void saet_timer_stop(saet_ctx *c);

SAET_END_DECLS
#endif
