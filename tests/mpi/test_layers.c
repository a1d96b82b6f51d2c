/* Suites, cross-layer transcoders and crosscoders under mpirun. */
#include "cli/layered_runs.h"
#include "dist/job.h"
#include "mpi/mpirun.h"
#include "saetape/io.h"
#include "tape/fixtures.h"

/* With the usual eps, a gradient that is all rounding would take a whole step. */
#define TEN_STEPS                                                                                  \
    TRAIN FROM_TEXT "--precision f32 --adam-eps 1e-4 --optimizer adam --steps 10 --batch 96 "      \
                    "--holdout 60 --buffer 230 --dead-after 96 "

static const int kinds[] = {0, 2, 4};

DEVICE_LOOP_TEST(ranks_give_the_models_of_one_process_and_resume, COUNT_OF(kinds)) {
    make_two_models_and_text();
    const char *options = layered_runs[kinds[_i]].options;
    shell_ok(formatted(TEN_STEPS "%s --out one", options));
    shell_ok(formatted(MPIRUN "-n 3 " TEN_STEPS "%s --out many --checkpoint-every 6", options));
    shell_ok(
        formatted("cp %s/sae_weights.safetensors of_many; cp %s/sae_weights.safetensors of_one",
                  last_model_in("many", kinds[_i]), last_model_in("one", kinds[_i])));
    assert_files_close(scratch_path("of_many"), scratch_path("of_one"), 1e-4);

    shell_ok("cp -r many again; rm again/checkpoints/step-*10.*");
    ASSERT_CONTAINS(shell_ok(MPIRUN "-n 3 " TRAIN "--text text.jsonl --out again --resume").err,
                    "after step 6");
    assert_same_run(last_model_in("many", kinds[_i]), last_model_in("again", kinds[_i]));
}

#define MOSTLY_DEAD                                                                                \
    "train_sae train --device $DEVICE --threads 1 --data rows.safetensors --hook x0 x1 "           \
    "--target-hook y0 y1 --cross-layer --precision f32 --adam-eps 1e-4 --optimizer adam --steps "  \
    "4 "                                                                                           \
    "--batch 2048 --holdout 0 --dead-after 2048 --k 1 "

/* So many latents are dead that one process takes AuxK's sparse way. Two ranks take the dense way
   with 12,000 latents, and the sparse way with 24,000. */
DEVICE_LOOP_TEST(ranks_revive_very_many_latents_as_one_process_does, 2) {
    saet_named_tensor streams[] = {{"x0", {0}}, {"x1", {0}}, {"y0", {0}}, {"y1", {0}}};
    for (int i = 0; i < 4; i++) streams[i].tensor = normals(i, SAET_SHAPE(8192, 8), SAET_F32);
    saet_save_safetensors(c, scratch_path("rows.safetensors"), streams, 4, NULL);
    shell_ok(formatted(MOSTLY_DEAD "--latents %d --out one", 12000 << _i));
    shell_ok(formatted(MPIRUN "-n 2 " MOSTLY_DEAD "--latents %d --out two", 12000 << _i));
    assert_files_close(scratch_path("two/sae_weights.safetensors"),
                       scratch_path("one/sae_weights.safetensors"), 1e-4);
}
