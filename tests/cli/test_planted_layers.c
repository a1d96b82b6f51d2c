/* With its defaults, train_sae finds planted features in the layers and streams that have them. */
#include "cli/shell.h"
#include "saetape/io.h"
#include "tape/fixtures.h"

enum { ROWS = 20000, WIDTH = 32, FEATURES = 64, ACTIVE = 3 };
#define TRAIN "train_sae train --device $DEVICE --threads 1 --data rows.safetensors --out run "

/* [ROWS, FEATURES]: each row has ACTIVE of them, from 0.5 to 1.5 strong. */
static saet_tensor strengths(uint64_t seed) {
    saet_rng rng = saet_rng_new(seed, 0);
    return saet_scatter_add_cols(
        c,
        saet_topk(c, normals(seed, SAET_SHAPE(ROWS, FEATURES), SAET_F32), ACTIVE, SAET_LARGEST).ids,
        saet_uniform(c, &rng, 0.5, 1.5, SAET_SHAPE(ROWS, ACTIVE), SAET_F32, dev), FEATURES);
}

/* [FEATURES, parts * WIDTH]. The features take the non-empty sets of parts in turn, and have a
   direction of norm 1 in each part of their set. */
static saet_tensor directions(uint64_t seed, int parts) {
    saet_tensor all = saet_keep(
        c, saet_normalize_rows(c, normals(seed, SAET_SHAPE(FEATURES, parts, WIDTH), SAET_F32)));
    for (int j = 0; j < FEATURES; j++)
        for (int part = 0; part < parts; part++)
            if (!((j % ((1 << parts) - 1) + 1) >> part & 1))
                saet_fill(c, saet_slice(c, saet_slice(c, all, 0, j, j + 1), 1, part, part + 1), 0);
    return saet_reshape(c, all, SAET_SHAPE(FEATURES, -1));
}

static saet_tensor part_of(saet_tensor rows, int64_t part) {
    return saet_slice(c, rows, 1, part * WIDTH, (part + 1) * WIDTH);
}

/* The share of features that some latent matches over all parts together. A cosine of 0.95 leaves
   under a tenth of its squared norm for parts in which the feature is absent. */
static double share_found(saet_tensor planted, const saet_sae *sae, const char *decoder) {
    saet_tensor learned =
        saet_reshape(c, saet_sae_tensor(c, sae, decoder), SAET_SHAPE(saet_sae_latents(c, sae), -1));
    saet_tensor best = saet_max(
        c,
        saet_linear(c, saet_normalize_rows(c, planted), saet_normalize_rows(c, learned), SAET_NONE),
        1);
    return saet_item(c, total(saet_greater(c, best, saet_constant(c, best, 0.95)))) / FEATURES;
}

static const char *const selections[] = {"batchtopk", "topk", "jumprelu"};

DEVICE_LOOP_TEST(a_cross_layer_transcoder_finds_where_each_feature_writes, COUNT_OF(selections)) {
    enum { LAYERS = 3 };
    saet_named_tensor streams[] = {{"blocks.0.in", {0}},  {"blocks.1.in", {0}},
                                   {"blocks.2.in", {0}},  {"blocks.0.out", {0}},
                                   {"blocks.1.out", {0}}, {"blocks.2.out", {0}}};
    saet_tensor writes[LAYERS];
    for (int l = 0; l < LAYERS; l++) {
        saet_tensor f = strengths(10 + l);
        writes[l] = directions(20 + l, LAYERS - l);
        streams[l].tensor = saet_matmul(c, f, directions(30 + l, 1));
        for (int t = l; t < LAYERS; t++) {
            saet_tensor *sum = &streams[LAYERS + t].tensor;
            saet_tensor own = saet_matmul(c, f, part_of(writes[l], t - l));
            *sum = l == 0 ? own : saet_add(c, *sum, own);
        }
    }
    saet_save_safetensors(c, scratch_path("rows.safetensors"), streams, 2 * LAYERS, NULL);
    shell_ok(formatted(TRAIN "--hook 'blocks.*.in' --target-hook 'blocks.*.out' --cross-layer "
                             "--latents 128 --k 3 --epochs 24 --arch %s",
                       selections[_i]));
    saet_sae *sae = saet_sae_load(c, scratch_path("run"), NULL, dev);
    for (int l = 0; l < LAYERS; l++)
        ck_assert_double_ge(share_found(writes[l], sae, formatted("W_dec_%d", l)), 0.95);
}

DEVICE_LOOP_TEST(a_crosscoder_finds_which_streams_have_each_feature, COUNT_OF(selections)) {
    saet_tensor planted = directions(1, 2), rows = saet_matmul(c, strengths(2), planted);
    saet_named_tensor streams[] = {{"base", part_of(rows, 0)}, {"tuned", part_of(rows, 1)}};
    saet_save_safetensors(c, scratch_path("rows.safetensors"), streams, 2, NULL);
    shell_ok(formatted(TRAIN "--hook base tuned --crosscoder --latents 128 --k 3 --epochs 12 "
                             "--arch %s",
                       selections[_i]));
    saet_sae *sae = saet_sae_load(c, scratch_path("run"), NULL, dev);
    ck_assert_double_ge(share_found(planted, sae, "W_dec"), 0.95);
}
