/* Small models written on the raw tape, as a user would. None of them touches the test's context
   while it trains, so that they can run on other threads. */
#include "saetape/optim.h"
#include "tape/fixtures.h"

#include <pthread.h>
#include <stdlib.h>

enum { WIDTH = 32, LATENTS = 96, FEATURES = 48, K = 3, BATCH = 256, BATCHES = 8 };

typedef struct model model;
struct model {
    saet_ctx *c;
    saet_tensor (*loss)(const model *m, saet_tensor x);
    saet_tensor data, w_enc, b_enc, w_dec, b_dec;
    saet_optim *adam;
    int step;
};

#define BIASES(m) SAET_ENCODER(.bias = (m)->b_enc, .pre_bias = (m)->b_dec)

static saet_tensor topk_loss(const model *m, saet_tensor x) {
    saet_codes codes = saet_linear_topk(m->c, x, m->w_enc, K, BIASES(m));
    return saet_mse(m->c, saet_sparse_linear(m->c, codes, m->w_dec, m->b_dec), x);
}

static saet_tensor batch_topk_loss(const model *m, saet_tensor x) {
    saet_codes codes = saet_linear_batch_topk(m->c, x, m->w_enc, K, BIASES(m));
    return saet_sparse_linear_mse(m->c, codes, m->w_dec, m->b_dec, x).mse;
}

/* The halves of a row stand for two models' activations. Each has its own error and its own
   decoder norms, whose sum weighs the codes in the penalty. */
static saet_tensor crosscoder_loss(const model *m, saet_tensor x) {
    saet_ctx *own = m->c;
    saet_codes codes = saet_linear_batch_topk(own, x, m->w_enc, K, BIASES(m));
    saet_tensor weighed = saet_constant(own, x, 0), error = weighed;
    for (int start = 0, stop = WIDTH / 2; start < WIDTH; start = stop, stop = WIDTH) {
        saet_tensor w = saet_slice(own, m->w_dec, 1, start, stop);
        saet_fit fit =
            saet_sparse_linear_mse(own, codes, w, saet_slice(own, m->b_dec, 0, start, stop),
                                   saet_slice(own, x, 1, start, stop));
        error = saet_add(own, error, fit.mse);
        weighed = saet_add(own, weighed, saet_codes_gather(own, codes, saet_row_norms(own, w)));
    }
    saet_tensor penalty = saet_mean(own, saet_mul(own, weighed, saet_codes_values(own, codes)), 0);
    return saet_add(own, error, saet_scale(own, penalty, 1e-3));
}

/* One tied matrix explains what is left, a latent at a time. */
static saet_tensor matching_pursuit_loss(const model *m, saet_tensor x) {
    saet_tensor left = saet_sub(m->c, x, m->b_dec);
    for (int round = 0; round < K; round++) {
        saet_codes best = saet_linear_topk(m->c, left, m->w_dec, 1, NULL);
        left = saet_sub(m->c, left, saet_sparse_linear(m->c, best, m->w_dec, SAET_NONE));
    }
    return saet_mean(m->c, saet_square(m->c, left), SAET_ALL_AXES);
}

static saet_tensor (*const losses[])(const model *, saet_tensor) = {
    topk_loss, batch_topk_loss, crosscoder_loss, matching_pursuit_loss};

/* Each row is the sum of two of the planted features. */
static saet_tensor planted_rows(saet_ctx *own, saet_rng *rng) {
    saet_tensor features = saet_normal(own, rng, 1, SAET_SHAPE(FEATURES, WIDTH), SAET_F32, dev),
                ids = saet_uniform(own, rng, 0, FEATURES, SAET_SHAPE((int64_t)BATCH * BATCHES, 2),
                                   SAET_I32, dev);
    return saet_keep(own,
                     saet_sum(own, saet_gather(own, saet_normalize_rows(own, features), ids), 1));
}

static model new_model(saet_ctx *own, int kind, saet_precision precision) {
    saet_set_precision(own, precision);
    saet_rng rng = saet_rng_new(1, 0);
    model m = {.c = own, .loss = losses[kind], .data = planted_rows(own, &rng)};
    m.w_dec = saet_normalize_rows(
        own, saet_normal(own, &rng, 1, SAET_SHAPE(LATENTS, WIDTH), SAET_F32, dev));
    m.w_enc = saet_clone(own, m.w_dec);
    m.b_enc = saet_zeros(own, SAET_SHAPE(LATENTS), SAET_F32, dev);
    m.b_dec = saet_zeros(own, SAET_SHAPE(WIDTH), SAET_F32, dev);
    m.adam = saet_optim_new(own, SAET_ADAM);
    saet_optim_settings unit = saet_optim_defaults();
    unit.unit_rows = true;
    saet_tensor params[] = {m.w_dec, m.w_enc, m.b_enc, m.b_dec};
    for (int i = 0; i < COUNT_OF(params); i++)
        saet_optim_add(own, m.adam, saet_param(own, params[i]), i == 0 ? &unit : NULL);
    saet_optim_clip(own, m.adam, 1);
    saet_tape_reset(own);
    return m;
}

static saet_tensor next_loss(const model *m) {
    int64_t first = (int64_t)(m->step % BATCHES) * BATCH;
    return m->loss(m, saet_slice(m->c, m->data, 0, first, first + BATCH));
}

static void train(model *m, int steps) {
    for (int end = m->step + steps; m->step < end && saet_ok(m->c); m->step++) {
        saet_backward(m->c, next_loss(m));
        saet_optim_step(m->c, m->adam, 0.01);
        saet_tape_reset(m->c);
    }
}

DEVICE_LOOP_TEST(each_model_learns_planted_features, 2 * COUNT_OF(losses)) {
    model m = new_model(c, _i / 2, (saet_precision)(_i % 2));
    double before = saet_item(c, next_loss(&m));
    train(&m, 200);
    double after = saet_item(c, next_loss(&m));
    ASSERT_OK();
    ck_assert_double_lt(after, before / 5);
    ASSERT_CLOSE(saet_row_norms(c, m.w_dec), saet_full(c, 1, SAET_SHAPE(LATENTS), SAET_F32, dev),
                 1e-6);
}

DEVICE_LOOP_TEST(a_steady_step_takes_no_memory_and_never_drains_the_stream, 2 * COUNT_OF(losses)) {
    model m = new_model(c, _i / 2, (saet_precision)(_i % 2));
    train(&m, 3);
    int64_t allocations = counter(SAET_MEMORY_ALLOCATIONS), drains = counter(SAET_DEVICE_DRAINS),
            in_use = counter(SAET_MEMORY_IN_USE);
    train(&m, 3 * BATCHES);
    ck_assert_int_eq(counter(SAET_DEVICE_DRAINS), drains);
    ck_assert_int_eq(counter(SAET_MEMORY_IN_USE), in_use);
    if (!getenv("SAETAPE_EXACT_MEMORY"))
        ck_assert_int_eq(counter(SAET_MEMORY_ALLOCATIONS), allocations);
    ASSERT_OK();
    ck_assert_int_eq(saet_optim_steps(c, m.adam), 3 + 3 * BATCHES);
}

/* Reading a gradient turns it dense, which must not change the update. */
DEVICE_LOOP_TEST(factored_and_dense_gradients_give_the_same_update, COUNT_OF(losses)) {
    model factored = new_model(c, _i, SAET_PRECISION_F32),
          dense = new_model(c, _i, SAET_PRECISION_F32);
    train(&factored, 5);
    for (; dense.step < 5; dense.step++) {
        saet_backward(c, next_loss(&dense));
        saet_grad(c, dense.w_enc);
        saet_grad(c, dense.w_dec);
        saet_optim_step(c, dense.adam, 0.01);
        saet_tape_reset(c);
    }
    ASSERT_CLOSE(dense.w_enc, factored.w_enc, 0);
    ASSERT_CLOSE(dense.w_dec, factored.w_dec, 0);
}

typedef struct {
    int kind;
    saet_precision precision;
    saet_status status;
    float decoder[LATENTS * WIDTH];
} run;

static void *run_in_own_context(void *argument) {
    run *r = argument;
    model m = new_model(saet_ctx_new(SAET_CONTEXT(.threads = 2)), r->kind, r->precision);
    train(&m, 30);
    saet_to_host(m.c, m.w_dec, r->decoder, SAET_F32, COUNT_OF(r->decoder));
    r->status = saet_wait(m.c);
    saet_ctx_free(m.c);
    return NULL;
}

DEVICE_LOOP_TEST(runs_repeat_bit_for_bit_alone_and_on_two_threads, 2) {
    run alone[2], again[2], together[2];
    pthread_t threads[2];
    for (int i = 0; i < 2; i++) {
        alone[i] = again[i] = together[i] = (run){.kind = i, .precision = (saet_precision)_i};
        run_in_own_context(&alone[i]);
        run_in_own_context(&again[i]);
    }
    for (int i = 0; i < 2; i++)
        ck_assert_int_eq(pthread_create(&threads[i], NULL, run_in_own_context, &together[i]), 0);
    for (int i = 0; i < 2; i++) pthread_join(threads[i], NULL);
    for (int i = 0; i < 2; i++) {
        ck_assert_int_eq(alone[i].status, SAET_OK);
        ck_assert_mem_eq(again[i].decoder, alone[i].decoder, sizeof alone[i].decoder);
        ck_assert_mem_eq(together[i].decoder, alone[i].decoder, sizeof alone[i].decoder);
    }
}

TEST(settings_that_began_as_zeros_are_refused) {
    saet_optim_add(c, saet_optim_new(c, SAET_SGD),
                   saet_param(c, VALUES(SAET_F32, SAET_SHAPE(1), -1)),
                   SAET_OPTIONS(saet_optim_settings, .lr_scale = 1, .momentum = 0.9));
    ASSERT_ERROR(SAET_ERROR_ARGUMENT, "start from saet_optim_defaults");
}
END_TEST
