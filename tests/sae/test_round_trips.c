/* Models and runs of seeded random sizes and settings, saved and taken up again. */
#include "cli/resumed_runs.h"
#include "sae/whole_run.h"

static const char *const archs[] = {"topk",
                                    "batchtopk",
                                    "matryoshka",
                                    "jumprelu",
                                    "gated",
                                    "relu",
                                    "curve",
                                    "topk_transcoder",
                                    "topk_skip_transcoder",
                                    "batchtopk_transcoder",
                                    "batchtopk_skip_transcoder",
                                    "jumprelu_transcoder",
                                    "jumprelu_skip_transcoder"};

static int64_t between(saet_rng *rng, int64_t least, int64_t most) {
    return least + (int64_t)saet_rng_below(rng, (uint64_t)(most - least + 1));
}

/* Each number is drawn in a statement of its own, as C gives no order to initialisers. */
static run_plan random_plan(int seed, const char *folder) {
    saet_rng rng = saet_rng_new((uint64_t)seed, 0);
    run_plan plan = {.arch = archs[seed % COUNT_OF(archs)], .folder = scratch_path(folder)};
    int64_t rows = between(&rng, 40, 200);
    plan.data[0] = save_rows("x.npy", planted_rows(rows, between(&rng, 2, 20), 1));
    plan.data[1] = save_rows("y.npy", planted_rows(rows, between(&rng, 1, 20), 2));
    plan.latents = between(&rng, 16, 70);
    plan.k = between(&rng, 1, 4);
    plan.steps = between(&rng, 4, 24);
    plan.save_every = between(&rng, plan.steps / 3, plan.steps - 1);
    plan.loading.batch = between(&rng, 1, 30);
    plan.loading.buffer = between(&rng, plan.loading.batch, 2 * rows);
    plan.loading.holdout = between(&rng, 0, 8);
    plan.loading.in_order = between(&rng, 0, 3) == 0;
    plan.loading.seed = saet_rng_bits(&rng);
    saet_set_precision(c, (saet_precision)between(&rng, 0, 1));
    return plan;
}

DEVICE_LOOP_TEST(a_run_cut_anywhere_resumes_to_the_same_files, 2 * COUNT_OF(archs)) {
    run_plan plan = random_plan(_i, "whole");
    whole_run run = open_run(c, &plan);
    finish_run(&run, &plan);
    close_run(&run);

    plan.folder = scratch_path("cut");
    run = open_run(c, &plan);
    run_until(&run, plan.save_every + 1);
    close_run(&run);
    run = open_run(c, &plan);
    ASSERT_OK();
    ck_assert_int_ge(run.step, plan.save_every);
    finish_run(&run, &plan);
    ASSERT_OK();
    assert_same_run("whole", "cut");
}
END_TEST

/* The first config may differ: BatchTopK, for one, is loaded as JumpReLU and gets its settings. */
DEVICE_LOOP_TEST(a_loaded_model_is_saved_as_the_same_files, COUNT_OF(archs)) {
    run_plan plan = random_plan(_i, "first");
    whole_run run = open_run(c, &plan);
    finish_run(&run, &plan);
    saet_sae_save(c, saet_sae_load(c, plan.folder, NULL, dev), scratch_path("second"));
    saet_sae_save(c, saet_sae_load(c, scratch_path("second"), NULL, dev), scratch_path("third"));
    ASSERT_OK();
    shell_ok("cmp first/sae_weights.safetensors second/sae_weights.safetensors >&2 && "
             "diff -r second third >&2");
}
END_TEST
