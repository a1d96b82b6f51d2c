/* Every architecture's model and checkpoint, as format 1 stored them, must open for good. */
#include "cli/shell.h"

#include "saetape/io.h"

/* The options are all those that have a default which a later release might tune. */
#define TRAIN                                                                                      \
    "train_sae train --device $DEVICE --data rows.npy --latents 32 --batch 16 --steps 8 "          \
    "--lr 0.01 --warmup 2 --decay 0.2 --dead-after 32 --buffer 64 --holdout 8 --precision f32 "
#define TOP_2 " --k 2 --aux-weight 0.03125"
#define JUMPRELU "--arch jumprelu --l1 1 --bandwidth 0.05" TOP_2
#define TARGET " --target target.npy"

static const struct {
    const char *name, *options, *target;
} runs[] = {
    {"topk", "--arch topk" TOP_2, ""},
    {"batchtopk", "--arch batchtopk" TOP_2, ""},
    {"matryoshka", "--arch matryoshka" TOP_2, ""},
    {"jumprelu", JUMPRELU, ""},
    {"gated", "--arch gated --l1 2", ""},
    {"relu", "--arch relu --l1 2", ""},
    {"curve", "--arch curve --k 2 --harmonics 1 --inference-sweeps 2", ""},
    {"topk_transcoder", "--arch topk" TOP_2, TARGET},
    {"topk_skip_transcoder", "--arch topk --skip" TOP_2, TARGET},
    {"batchtopk_transcoder", "--arch batchtopk" TOP_2, TARGET},
    {"batchtopk_skip_transcoder", "--arch batchtopk --skip" TOP_2, TARGET},
    {"jumprelu_transcoder", JUMPRELU, TARGET},
    {"jumprelu_skip_transcoder", JUMPRELU " --skip", TARGET},
};

DEVICE_LOOP_TEST(a_model_of_format_1_gives_the_figures_that_it_gave, COUNT_OF(runs)) {
    copy_fixture("runs-1");
    shell_result now = shell_ok(formatted("train_sae eval --device $DEVICE --data rows.npy --json "
                                          "--sae %s%s",
                                          runs[_i].name, runs[_i].target));
    json_t *then = read_json_file(formatted("%s/eval.json", runs[_i].name));
    const char *figures[] = {"fvu", "l0", "cosine"};
    for (int i = 0; i < COUNT_OF(figures); i++)
        ck_assert_double_eq_tol(number_after(now.out, formatted("\"%s\":", figures[i])),
                                number_at(then, figures[i]), 1e-4);
    json_decref(then);
}
END_TEST

DEVICE_LOOP_TEST(a_last_checkpoint_of_format_1_gives_its_model_again, COUNT_OF(runs)) {
    copy_fixture("runs-1");
    shell_ok(formatted("mv %s then && mkdir now && mv then/checkpoints now", runs[_i].name));
    shell_result run =
        shell_ok(formatted(TRAIN "--out now --resume %s%s", runs[_i].options, runs[_i].target));
    ASSERT_CONTAINS(run.err, "step 8");
    saet_file *then = saet_file_open(c, scratch_path("then/sae_weights.safetensors")),
              *now = saet_file_open(c, scratch_path("now/sae_weights.safetensors"));
    ck_assert_ptr_nonnull(saet_file_name(c, then, 0));
    for (int i = 0; saet_file_name(c, then, i); i++) {
        const char *name = saet_file_name(c, then, i);
        ASSERT_CLOSE(saet_file_load(c, now, name, dev), saet_file_load(c, then, name, dev), 1e-6);
    }
}
END_TEST
