/* A whole TopK sparse autoencoder trainer on the raw tape.

       minimal_sae                      trains on planted features
       minimal_sae ACTIVATIONS [OUT]    one pass over a file or folder; OUT is a .safetensors file

   train_sae takes this same step, and adds AuxK, metrics and a folder that SAELens loads. */
#include <saetape/codes.h>
#include <saetape/io.h>
#include <saetape/loader.h>
#include <saetape/ops.h>
#include <saetape/optim.h>
#include <saetape/random.h>
#include <saetape/tape.h>

#include <stdio.h>
#include <unistd.h>

enum { BATCH = 1024, PLANTED_WIDTH = 64, PLANTED_FEATURES = 256, PLANTED_ACTIVE = 4 };

static saet_tensor random_unit_rows(saet_ctx *c, saet_rng *rng, saet_shape shape, saet_device on) {
    return saet_normalize_rows(c, saet_temporary(c, saet_normal(c, rng, 1, shape, SAET_F32, on)));
}

/* Each row is the sum of a few of the features, at random strengths. */
static saet_tensor planted_batch(saet_ctx *c, saet_rng *rng, saet_tensor features, saet_device on) {
    saet_shape picks = SAET_SHAPE(BATCH, PLANTED_ACTIVE);
    saet_tensor ids = saet_uniform(c, rng, 0, PLANTED_FEATURES, picks, SAET_I32, on);
    saet_tensor strengths = saet_uniform(c, rng, 0.5, 1.5, picks, SAET_F32, on);
    saet_codes codes = saet_codes_from_ids(c, saet_temporary(c, ids), saet_temporary(c, strengths),
                                           PLANTED_FEATURES);
    return saet_sparse_linear(c, codes, features, SAET_NONE);
}

int main(int argc, char **argv) {
    saet_ctx *c = saet_ctx_new(NULL);
    if (argc > 3 || (argc > 1 && argv[1][0] == '-') || (argc > 2 && access(argv[2], F_OK) == 0))
        saet_fail(c, SAET_ERROR_ARGUMENT, "usage: minimal_sae [ACTIVATIONS [OUT]], with OUT new");
    saet_device device = saet_device_parse(c, "auto");
    saet_set_precision(c, saet_fastest_precision(c, device));
    saet_rng rng = saet_rng_new(0, 0);

    int64_t d = PLANTED_WIDTH, k = PLANTED_ACTIVE, steps = 600;
    double lr = 1e-2, variance = PLANTED_ACTIVE * 13.0 / 12; /* a strength's mean square is 13/12 */
    saet_tensor features =
        saet_keep(c, random_unit_rows(c, &rng, SAET_SHAPE(PLANTED_FEATURES, d), device));
    saet_loader *loader = NULL;
    if (argc > 1) {
        const saet_stream_options *file =
            SAET_STREAM(.paths = (const char *const *)argv + 1, .path_count = 1);
        loader = saet_loader_new(c, &file, 1, SAET_LOADER(.batch = BATCH, .device = device));
        d = saet_loader_width(c, loader, 0), k = d < 32 ? d : 32;
        steps = (saet_loader_rows(c, loader) + BATCH - 1) / BATCH;
        lr = 2e-3, variance = saet_loader_variance(c, loader, 0);
        if (steps == 0) saet_fail(c, SAET_ERROR_INPUT, "%s has no known length", argv[1]);
    }

    /* The encoder starts as a smaller copy of the decoder. Each has a row for every latent. */
    int64_t latents = 8 * d;
    saet_tensor w_dec = saet_param(c, random_unit_rows(c, &rng, SAET_SHAPE(latents, d), device));
    saet_tensor w_enc = saet_param(c, saet_scale(c, w_dec, 0.3));
    saet_tensor b_enc = saet_param(c, saet_zeros(c, SAET_SHAPE(latents), SAET_F32, device));
    saet_tensor b_dec = saet_param(c, saet_zeros(c, SAET_SHAPE(d), SAET_F32, device));
    if (loader) saet_assign(c, b_dec, saet_loader_mean(c, loader, 0));

    saet_optim *adam = saet_optim_new(c, SAET_ADAM);
    saet_optim_settings unit = saet_optim_defaults();
    unit.unit_rows = true;
    saet_optim_add(c, adam, w_dec, &unit);
    saet_optim_add(c, adam, w_enc, NULL);
    saet_optim_add(c, adam, b_enc, NULL);
    saet_optim_add(c, adam, b_dec, NULL);

    /* After an error every call does nothing, so one check a step is enough. */
    for (int64_t step = 0; step < steps && saet_ok(c); step++) {
        saet_tensor x =
            loader ? saet_loader_next(c, loader) : planted_batch(c, &rng, features, device);
        saet_codes f =
            saet_linear_topk(c, x, w_enc, k, SAET_ENCODER(.bias = b_enc, .pre_bias = b_dec));
        saet_tensor mse = saet_sparse_linear_mse(c, f, w_dec, b_dec, x).mse;
        saet_tensor fvu = saet_scale(c, mse, (double)d / variance);
        saet_backward(c, fvu);
        saet_optim_step(c, adam, lr * saet_schedule(step, steps, steps / 20, 0.2));
        if (step % 100 == 0 || step == steps - 1) /* reading a number waits for the GPU */
            printf("step %lld  fvu %.4f\n", (long long)step + 1, saet_item(c, fvu));
        saet_tape_reset(c);
    }

    if (argc > 2) {
        /* The loader scaled the rows. With the biases scaled back, the model takes raw ones. */
        double to_raw = 1 / saet_loader_scale(c, loader, 0);
        saet_named_tensor weights[] = {{"W_enc", saet_transpose(c, w_enc, 0, 1)},
                                       {"W_dec", w_dec},
                                       {"b_enc", saet_scale(c, b_enc, to_raw)},
                                       {"b_dec", saet_scale(c, b_dec, to_raw)}};
        saet_save_safetensors(c, argv[2], weights, 4, NULL);
    }
    bool failed = saet_wait(c) != SAET_OK;
    if (failed) (void)fprintf(stderr, "minimal_sae: %s\n", saet_error(c));
    saet_ctx_free(c);
    return failed;
}
