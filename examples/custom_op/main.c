/* Checks the sparsemax op, then trains an SAE with it on planted features.

       custom_op [--device cpu|cuda[:N]|auto] */
#include "sparsemax.h"

#include <saetape/codes.h>
#include <saetape/gradcheck.h>
#include <saetape/ops.h>
#include <saetape/optim.h>
#include <saetape/random.h>
#include <saetape/tape.h>

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

enum { PASSED = 0, FAILED = 1, BAD_USAGE = 2, NO_SUCH_GPU = 77 };
enum { WIDTH = 32, FEATURES = 64, ACTIVE = 3, LATENTS = 128, BATCH = 256, STEPS = 500 };

/* Gradcheck shows only that the backward fits the forward, so the forward needs known values. */
static bool has_known_values(saet_ctx *c, saet_device device) {
    const float z[] = {3, -1, 2, 0.5F}, expected[] = {1.5F, 0, 0.5F, 0};
    float f[4] = {0};
    saet_tensor row = saet_temporary(c, saet_from_host(c, z, SAET_SHAPE(1, 4), SAET_F32, device));
    saet_to_host(c, sparsemax(c, row, 2), f, SAET_F32, 4);
    bool same = true;
    for (int i = 0; i < 4; i++) same &= f[i] == expected[i];
    printf("sparsemax([3, -1, 2, 0.5], 2) = [%g, %g, %g, %g]\n", f[0], f[1], f[2], f[3]);
    return same;
}

static bool has_right_gradient(saet_ctx *c, saet_rng *rng, saet_device device) {
    saet_tensor z = saet_temporary(c, saet_normal(c, rng, 1, SAET_SHAPE(5, 77), SAET_F64, device));
    double total = 8;
    saet_gradcheck_result result =
        saet_gradcheck_op(c, &sparsemax_op, &z, 1, &total, sizeof total, NULL);
    printf("gradcheck: worst error %.1e, %" PRId64 " checked, %" PRId64 " skipped\n",
           result.worst_error, result.checked, result.skipped);
    return result.ok;
}

static saet_tensor unit_rows(saet_ctx *c, saet_rng *rng, int64_t rows, saet_device device) {
    saet_tensor normal = saet_normal(c, rng, 1, SAET_SHAPE(rows, WIDTH), SAET_F32, device);
    return saet_normalize_rows(c, saet_temporary(c, normal));
}

/* Each row mixes a few of the features, in shares that sum to 1. */
static saet_tensor planted_batch(saet_ctx *c, saet_rng *rng, saet_tensor features) {
    saet_device device = saet_device_of(c, features);
    saet_shape picks = SAET_SHAPE(BATCH, ACTIVE);
    saet_tensor ids = saet_temporary(c, saet_uniform(c, rng, 0, FEATURES, picks, SAET_I32, device));
    saet_tensor logits = saet_temporary(c, saet_normal(c, rng, 1, picks, SAET_F32, device));
    saet_codes shares = saet_codes_from_ids(c, ids, saet_softmax(c, logits, -1), FEATURES);
    return saet_sparse_linear(c, shares, features, SAET_NONE);
}

/* Returns the share of the last batch's energy that the model leaves unexplained. */
static double train(saet_ctx *c, saet_rng *rng, saet_device device) {
    saet_tensor features = saet_keep(c, unit_rows(c, rng, FEATURES, device));
    saet_tensor w_dec = saet_param(c, unit_rows(c, rng, LATENTS, device));
    saet_tensor w_enc = saet_param(c, saet_clone(c, w_dec));
    saet_optim *adam = saet_optim_new(c, SAET_ADAM);
    saet_optim_settings unit = saet_optim_defaults();
    unit.unit_rows = true;
    saet_optim_add(c, adam, w_dec, &unit);
    saet_optim_add(c, adam, w_enc, NULL);

    double unexplained = NAN;
    for (int step = 0; step < STEPS && saet_ok(c); step++) {
        saet_tensor x = planted_batch(c, rng, features);
        saet_tensor dense = sparsemax(c, saet_linear(c, x, w_enc, SAET_NONE), 1);
        saet_codes f = saet_codes_compress(c, saet_codes_from_dense(c, dense));
        saet_tensor mse = saet_sparse_linear_mse(c, f, w_dec, SAET_NONE, x).mse;
        saet_tensor loss = saet_div(c, mse, saet_mean(c, saet_square(c, x), SAET_ALL_AXES));
        saet_backward(c, loss);
        saet_optim_step(c, adam, 2e-2 * saet_schedule(step, STEPS, 10, 0.3));
        if (step % 100 == 0 || step == STEPS - 1) {
            unexplained = saet_item(c, loss);
            printf("step %3d  unexplained %.4f  active latents a row %.1f\n", step + 1, unexplained,
                   (double)saet_count(c, saet_codes_values(c, f)) / BATCH);
        }
        saet_tape_reset(c);
    }
    return unexplained;
}

static int run(saet_ctx *c, const char *device_name) {
    saet_device device = saet_device_parse(c, device_name);
    if (!saet_ok(c)) return saet_error_status(c) == SAET_ERROR_DEVICE ? NO_SUCH_GPU : BAD_USAGE;
    saet_rng rng = saet_rng_new(0, 0);
    bool ok = has_known_values(c, device) && has_right_gradient(c, &rng, device) &&
              train(c, &rng, device) < 0.1 && saet_wait(c) == SAET_OK;
    puts(ok ? "ok" : "FAIL");
    return ok ? PASSED : FAILED;
}

int main(int argc, char **argv) {
    if (argc != 1 && (argc != 3 || strcmp(argv[1], "--device") != 0)) {
        fputs("usage: custom_op [--device cpu|cuda[:N]|auto]\n", stderr);
        return BAD_USAGE;
    }
    saet_ctx *c = saet_ctx_new(NULL);
    int status = run(c, argc == 3 ? argv[2] : "auto");
    if (!saet_ok(c)) fprintf(stderr, "custom_op: %s\n", saet_error(c));
    saet_ctx_free(c);
    return status;
}
