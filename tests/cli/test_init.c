/* train_sae train --init. */
#include "cli/shell.h"

#include "saetape/ops.h"

#include <stdio.h>

#define TRAIN                                                                                      \
    "train_sae train --device $DEVICE --precision f32 --threads 1 --batch 64 --data a.npy "

static const struct {
    const char *model, *data;
} kinds[] = {{"--arch topk --k 3", ""},
             {"--arch batchtopk --k 3", ""},
             {"--arch gated --l1 0.1", ""},
             {"--arch relu --l1 0.1", ""},
             {"--arch jumprelu --k 3 --skip", "--target b.npy"}};

static saet_tensor codes_of(const char *folder, saet_tensor rows) {
    saet_sae *sae = saet_sae_load(c, scratch_path(folder), NULL, dev);
    return saet_codes_to_dense(c, saet_sae_encode(c, sae, (saet_tensor[]){rows, SAET_NONE}));
}

DEVICE_LOOP_TEST(a_rate_of_0_leaves_the_codes_and_the_config_as_they_were, COUNT_OF(kinds)) {
    saet_tensor rows = saet_scale(c, planted_rows(600, 8, 1), 14);
    save_rows("a.npy", rows);
    save_rows("b.npy", planted_rows(600, 4, 1));
    char command[512];
    (void)snprintf(command, sizeof command,
                   TRAIN "%s %s --latents 24 --out first && " TRAIN
                         "%s --init first --lr 0 --seed 5 --out second",
                   kinds[_i].model, kinds[_i].data, kinds[_i].data);
    shell_ok(command);
    ASSERT_CLOSE(codes_of("second", rows), codes_of("first", rows), 1e-5);
    json_t *first = read_json_file("first/cfg.json"), *second = read_json_file("second/cfg.json");
    const char *keys[] = {"architecture", "d_sae", strstr(kinds[_i].model, "--k") ? "k" : "l1"};
    for (int i = 0; i < COUNT_OF(keys); i++)
        ck_assert(json_equal(json_object_get(first, keys[i]), json_object_get(second, keys[i])));
    json_decref(first);
    json_decref(second);
}
END_TEST

TEST(options_may_change_the_sparsity_but_not_the_model) {
    save_rows("a.npy", planted_rows(600, 8, 1));
    shell_ok(TRAIN "--k 3 --latents 24 --out first");
    ck_assert_double_le(number_after(shell_ok(TRAIN "--init first --k 1 --out k1").out, "l0"), 1);
    shell_fails(TRAIN "--init first --latents 32 --out run", 2, "has 24 latents, not 32");
    shell_fails(TRAIN "--init first --arch gated --out run", 2, "\"topk\", not \"gated\"");
    shell_fails(TRAIN "--init first --out ./first --overwrite", 2, "the model of --init");
    shell_ok("test ! -e run && test -e first/cfg.json");
}
END_TEST

TEST(a_penalty_alone_ends_a_saved_models_steering) {
    save_rows("x.npy", planted_rows(200, 8, 1));
    shell_ok("train_sae train --device cpu --data x.npy --arch jumprelu --k 2 --out a && "
             "train_sae train --device cpu --data x.npy --init a --l1 3 --out b");
    json_t *config = read_json_file("b/cfg.json");
    ck_assert_double_eq(number_at(config, "k"), 0);
    ck_assert_double_eq(number_at(config, "l1"), 3);
    json_decref(config);
}
END_TEST

TEST(a_jumprelu_file_that_states_no_sparsity_keeps_its_l0) {
    save_rows("a.npy", planted_rows(2000, 8, 1));
    shell_ok(TRAIN "--arch jumprelu --k 6 --latents 64 --steps 400 --out first");
    json_t *config = read_json_file("first/cfg.json");
    json_object_del(config, "k");
    json_object_del(config, "l1");
    saet_json_write(c, scratch_path("first/cfg.json"), config);
    json_decref(config);
    shell_ok("train_sae export --sae first --format saelens --out theirs");

    shell_result run = shell_ok(TRAIN "--init theirs --steps 400 --out run");
    ck_assert_double_eq_tol(number_after(run.out, "l0"), 6, 1);
    ck_assert_ptr_null(strstr(run.err, "warning"));
    ck_assert_str_eq(shell_ok(TRAIN "--init theirs --steps 400 --out run --resume").out, run.out);
    shell_fails("cat a.npy | train_sae train --device cpu --data - --init theirs --steps 1 "
                "--holdout 0 --out piped",
                2, "states no sparsity");
}
END_TEST

TEST(a_target_that_does_not_suit_the_saved_model_is_refused) {
    save_rows("a.npy", planted_rows(200, 8, 1));
    save_rows("b.npy", planted_rows(200, 8, 2));
    shell_ok(TRAIN "--k 2 --out sae && " TRAIN "--k 2 --target b.npy --out transcoder");
    shell_fails(TRAIN "--init transcoder --out run", 2, "needs --target");
    shell_fails(TRAIN "--init sae --target b.npy --out run", 2, "takes no --target");
}
END_TEST
