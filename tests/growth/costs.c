/* costs JOB SIZE: one job whose cost must grow no faster than its size. growth.sh counts the
   instructions of `measured`, which unlike times are the same in every run. */
#include <saetape/saetape.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static saet_ctx *c;
static saet_tensor *params;
static int size;

static saet_tensor four_ones(void) {
    return saet_full(c, 1, SAET_SHAPE(4), SAET_F32, SAET_CPU);
}

static void add_to_optimiser(void) {
    saet_optim *adam = saet_optim_new(c, SAET_ADAM);
    for (int i = 0; i < size; i++) saet_optim_add(c, adam, params[i], NULL);
    for (int i = 0; i < size; i++) saet_optim_moment(c, adam, params[i], 0);
}

static void backward_over_sum(void) {
    saet_tensor sum = params[0];
    for (int i = 1; i < size; i++) sum = saet_add(c, sum, params[i]);
    saet_backward(c, saet_sum(c, sum, SAET_ALL_AXES));
    saet_tape_reset(c);
}

static void give_buffers(void) {
    for (int i = 0; i < size; i++) saet_grad_into(c, params[i], four_ones());
    backward_over_sum();
}

static void free_all_but_one(void) {
    for (int i = 1; i < size; i++) saet_free(c, params[i]);
}

/* As many steps as there were tensors, so that a walk over their slots in each is quadratic. */
static void step_on_one(void) {
    for (int i = 0; i < size; i++) {
        saet_backward(c, saet_sum(c, params[0], SAET_ALL_AXES));
        saet_tape_reset(c);
    }
}

static void use_many_objects(void) {
    saet_optim *first = saet_optim_new(c, SAET_ADAM);
    for (int i = 0; i < size; i++) {
        saet_optim_new(c, SAET_ADAM);
        saet_optim_steps(c, first);
    }
}

static const struct {
    const char *name;
    void (*prepare)(void), (*run)(void);
} jobs[] = {{"optimiser", NULL, add_to_optimiser},
            {"buffers", give_buffers, backward_over_sum},
            {"slots", free_all_but_one, step_on_one},
            {"objects", NULL, use_many_objects}};

void measured(void (*run)(void));
__attribute__((noinline)) void measured(void (*run)(void)) {
    run();
    saet_wait(c);
}

int main(int argc, char **argv) {
    if (argc != 3) return 2;
    c = saet_ctx_new(SAET_CONTEXT(.threads = 1));
    size = (int)strtol(argv[2], NULL, 10);
    params = saet_realloc(c, NULL, (size_t)size, sizeof *params);
    for (int i = 0; params && i < size; i++) params[i] = saet_param(c, four_ones());
    for (size_t i = 0; params && i < sizeof jobs / sizeof *jobs; i++) {
        if (strcmp(jobs[i].name, argv[1]) != 0) continue;
        if (jobs[i].prepare) jobs[i].prepare();
        measured(jobs[i].run);
    }
    bool ok = saet_ok(c);
    if (!ok) (void)fprintf(stderr, "%s\n", saet_error(c));
    free(params);
    saet_ctx_free(c);
    return !ok;
}
