/* The table of op cases. It drives the reference values, gradcheck, CPU and CUDA parity and each
   instruction set, and the gradcheck program too. It needs only the public headers. */
#ifndef SAETAPE_TESTS_CASES_H
#define SAETAPE_TESTS_CASES_H

#include "saetape/codes.h"
#include "saetape/gradcheck.h"
#include "saetape/ops.h"
#include "saetape/random.h"

enum { MAX_CASE_INPUTS = 6 };

/* A row-major array of doubles, for the references. */
typedef struct {
    saet_shape shape;
    int64_t count;
    double *at;
} plain;

typedef struct op_case op_case;
typedef void (*reference_fn)(const op_case *self, const plain *in, plain *out);

enum {
    NO_GRADIENT = 1,      /* no output carries one */
    STRAIGHT_THROUGH = 2, /* the gradient of input 1 is tested against its formula instead */
    SEVERAL_OPS = 4,      /* the first output is not the first op's */
    NEEDS_ELEMENTS = 8,   /* an empty input is an error */
    TAKES_INTEGERS = 16,  /* its grid inputs may be i32 and i64 too */
    IS_PRODUCT = 32       /* it follows the context's precision */
};

/* `inputs` has a word for each input: a kind, and its sizes as letters (a to d) or digits.
       x  normal numbers          p  positive numbers       m  a bool mask
       g  -1, 0 and 1, whose sums are exact and full of ties (normal numbers in gradcheck)
       iL ids below size L, one of which takes half of the entries
   So "x[ab] ia[c]" is a table [a, b] and c ids of its rows. `run` gets the case as its user data.
 */
struct op_case {
    const char *op; /* the registered op that it tests */
    const char *inputs;
    saet_function run;
    reference_fn reference;
    unsigned flags;
    double p, q; /* the op's own numbers */
    saet_tensor (*unary)(saet_ctx *c, saet_tensor x);
    saet_tensor (*binary)(saet_ctx *c, saet_tensor a, saet_tensor b);
    saet_tensor (*along_axis)(saet_ctx *c, saet_tensor x, int axis);
    double (*formula)(double a, double b, const op_case *self);
};

extern const op_case op_cases[];
extern const int op_case_count;

typedef struct {
    int64_t of[4];
} case_sizes;

/* Makes a case's inputs on the CPU: floats as f64, and ids as i64. Returns how many there are, or
   0 if the case has none at these sizes. They are temporaries. */
int make_case_inputs(saet_ctx *c, const op_case *self, case_sizes sizes, bool for_gradcheck,
                     saet_rng *rng, saet_tensor *inputs);

/* Gradchecks every case of an op at a few sizes, and adds up the results. */
saet_gradcheck_result gradcheck_cases(saet_ctx *c, const char *op, saet_device device);
/* The flags that all of an op's cases share, or -1 if it has no case. */
int flags_of_op(const char *op);

/* The k that a selecting case asks for, of `n` values. */
static inline int64_t case_k(const op_case *self, int64_t n) {
    return (int64_t)(self->p * (double)n + 0.75);
}

#endif
