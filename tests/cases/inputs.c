/* Making a case's inputs from its description, and gradchecking it. */
#include "cases/cases.h"

#include <math.h>
#include <string.h>

static int64_t size_named(char letter, case_sizes sizes) {
    return letter >= 'a' ? sizes.of[letter - 'a'] : letter - '0';
}

static double draw(char kind, int64_t limit, bool for_gradcheck, saet_rng *rng) {
    switch (kind) {
    case 'p': return 0.5 + 2 * saet_rng_uniform(rng);
    case 'm': return (double)saet_rng_below(rng, 2);
    case 'i':
        return (double)(saet_rng_below(rng, 2) ? (uint64_t)limit / 3
                                               : saet_rng_below(rng, (uint64_t)limit));
    case 'g': return for_gradcheck ? saet_rng_normal(rng) : (double)saet_rng_below(rng, 3) - 1;
    default: return saet_rng_normal(rng);
    }
}

int make_case_inputs(saet_ctx *c, const op_case *self, case_sizes sizes, bool for_gradcheck,
                     saet_rng *rng, saet_tensor *inputs) {
    int count = 0;
    for (const char *at = self->inputs; *at; at += strspn(at, "] ")) {
        char kind = *at++;
        int64_t limit = kind == 'i' ? size_named(*at++, sizes) : 1;
        saet_shape shape = SAET_SCALAR;
        for (at++; *at != ']'; at++) shape.dims[shape.rank++] = size_named(*at, sizes);
        saet_tensor t = saet_temporary(c, saet_empty(c, shape, SAET_F64, SAET_CPU));
        saet_array values = saet_write(c, t);
        if (values.count == 0 ? self->flags & NEEDS_ELEMENTS : limit == 0) return 0;
        for (int64_t i = 0; i < values.count; i++)
            ((double *)values.data)[i] = draw(kind, limit, for_gradcheck, rng);
        inputs[count++] = saet_cast(c, t,
                                    kind == 'i'   ? SAET_I64
                                    : kind == 'm' ? SAET_BOOL
                                                  : SAET_F64);
    }
    return count;
}

int flags_of_op(const char *op) {
    int flags = -1;
    for (const op_case *self = op_cases; self < op_cases + op_case_count; self++)
        if (strcmp(self->op, op) == 0) flags &= (int)self->flags;
    return flags;
}

saet_gradcheck_result gradcheck_cases(saet_ctx *c, const char *op, saet_device device) {
    static const case_sizes sizes[] = {{{3, 5, 7, 2}}, {{4, 8, 40, 3}}};
    saet_gradcheck_result total = {.ok = true};
    saet_rng rng = saet_rng_new(1, 0);
    for (const op_case *self = op_cases; self < op_cases + op_case_count; self++) {
        if (strcmp(self->op, op) != 0 || self->flags & NO_GRADIENT) continue;
        uint64_t threshold = self->flags & STRAIGHT_THROUGH ? 1 << 1 : 0;
        for (size_t s = 0; s < sizeof sizes / sizeof sizes[0] && total.ok; s++) {
            saet_scope scope = saet_scope_begin(c);
            saet_tensor inputs[MAX_CASE_INPUTS] = {0};
            int count = make_case_inputs(c, self, sizes[s], true, &rng, inputs);
            for (int i = 0; i < count; i++) inputs[i] = saet_to(c, inputs[i], device);
            saet_gradcheck_result one =
                saet_gradcheck(c, self->run, (void *)self, inputs, MAX_CASE_INPUTS,
                               SAET_GRADCHECK(.probes = 12, .constant = threshold));
            total =
                (saet_gradcheck_result){one.ok, fmax(total.worst_error, one.worst_error),
                                        total.checked + one.checked, total.skipped + one.skipped};
            saet_scope_end(c, scope);
        }
    }
    total.ok &= total.checked > 0;
    return total;
}
