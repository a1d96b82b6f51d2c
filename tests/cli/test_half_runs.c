/* Runs that the first release left half done, with its defaults, end as they did there. Their data
   has an offset, outliers and an attention mask, all of which a new run treats otherwise. */
#include "cli/shell.h"

#include "saetape/io.h"

#define FROM_FILE "train_sae train --device $DEVICE --resume --data rows.safetensors "
#define FROM_PIPE "cat rows.safetensors | train_sae train --device $DEVICE --resume --data - "

static const struct {
    const char *command, *folder, *final;
} runs[] = {
    {FROM_FILE "--out topk", "topk", "topk"},
    {FROM_FILE "--out topk --drop-outliers 0 --k 32", "topk", "topk"},
    {FROM_FILE "--out relu", "relu", "relu"},
    {FROM_FILE "--out relu --arch relu", "relu", "relu"},
    {FROM_FILE "--out curve", "curve", "curve"},
    {FROM_FILE "--out transcoder", "transcoder", "transcoder"},
    {FROM_FILE "--out ordered", "ordered", "ordered"},
    {FROM_FILE "--out sweep", "sweep/k2", "sweep_k2"},
    {FROM_FILE "--out sweep --k 2,4", "sweep/k4", "sweep_k4"},
    {FROM_PIPE "--out pipe", "pipe", "pipe"},
};

static void assert_final_weights(const char *folder, const char *final) {
    saet_file *then = saet_file_open(c, scratch_path(formatted("final/%s.safetensors", final)));
    saet_file *now =
        saet_file_open(c, scratch_path(formatted("%s/sae_weights.safetensors", folder)));
    ck_assert_ptr_nonnull(saet_file_name(c, then, 0));
    for (int i = 0; saet_file_name(c, then, i); i++) {
        const char *name = saet_file_name(c, then, i);
        ASSERT_CLOSE(saet_file_load(c, now, name, dev), saet_file_load(c, then, name, dev), 1e-4);
    }
}

LOOP_TEST(it_ends_with_the_weights_of_that_release, COUNT_OF(runs)) {
    copy_fixture("half-runs-1");
    ASSERT_CONTAINS(shell_ok(runs[_i].command).err, "resuming after step 3");
    assert_final_weights(runs[_i].folder, runs[_i].final);
}
END_TEST

TEST(its_later_checkpoints_keep_its_rules_too) {
    copy_fixture("half-runs-1");
    shell_ok(FROM_FILE "--out transcoder --checkpoint-every 1 && cd transcoder && "
                       "rm checkpoints/step-000000006* sae_weights.safetensors");
    ASSERT_CONTAINS(shell_ok(FROM_FILE "--out transcoder").err, "resuming after step 5");
    assert_final_weights("transcoder", "transcoder");
    /* --keep 9 came from the run as well. */
    ck_assert_int_eq(count_lines(shell_ok("ls transcoder/checkpoints").out), 4);
}
END_TEST

TEST(an_option_that_is_given_must_still_agree) {
    copy_fixture("half-runs-1");
    shell_fails(FROM_FILE "--out topk --k 4", 2, "k was 32, and is now 4");
    shell_fails(FROM_FILE "--out topk --arch relu", 2, "arch was topk");
    shell_fails(FROM_FILE "--out topk --drop-outliers 10", 2, "drop-outliers was 0");
    shell_fails(FROM_FILE "--out sweep --k 2", 2, "the sweep was --k 2,4");
}
END_TEST

TEST(a_damaged_record_of_its_options_is_named) {
    copy_fixture("half-runs-1");
    shell_fails("echo , >>topk/run.json; " FROM_FILE "--out topk", 2, "topk/run.json");
    shell_ok("rm topk/run.json; " FROM_FILE "--out topk");
    assert_final_weights("topk", "topk");
}
END_TEST
