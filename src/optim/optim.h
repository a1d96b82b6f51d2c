/* Inside an optimiser. state.c keeps its parameters and settings, and step.c takes a step. */
#ifndef SAETAPE_OPTIM_OPTIM_H
#define SAETAPE_OPTIM_OPTIM_H

#include "optim/update.h"

/* A parameter, with what the optimiser keeps for it. */
typedef struct {
    tensor *param, *moments[2];
    saet_optim_settings settings;
    bool by_row;      /* its moments are those of SAET_ROW_ADAM */
    int64_t segments; /* how many second moments a row then has; otherwise 1 */
    int64_t steps;    /* that it took: none before it was added, or while frozen */
    update_job job;   /* during a step */
} member;

struct saet_optim {
    saet_optim_kind kind;
    int64_t steps;
    double max_norm;
    member *members;
    int64_t count, capacity;
    void *places; /* a search tree of the members' addresses */
};

extern const saet_object_type saet_optim_type;

/* An error unless 0 <= value < below. */
void saet_optim_check_range(saet_ctx *c, const char *name, double value, double below);

/* After a fault, the optimiser's own count may have been lowered where a member's was not. */
static inline int64_t steps_of(const saet_optim *o, const member *m) {
    return min_i64(m->steps, o->steps);
}

#endif
