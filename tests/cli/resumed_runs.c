#include "cli/resumed_runs.h"

#include "saetape/io.h"

#include <stdio.h>

void make_small_shards(void) {
    shell_ok("mkdir shards");
    save_rows("shards/0.npy", planted_rows(500, 16, 1));
    save_rows("shards/1.npy", planted_rows(400, 16, 2));
    save_rows("targets.npy", planted_rows(900, 12, 3));
}

void make_pipe_pieces(void) {
    for (int i = 0; i < 20; i++) {
        char name[32], position[32];
        (void)snprintf(name, sizeof name, "piece-%02d", i);
        (void)snprintf(position, sizeof position, "{\"piece\": %d}", i);
        const char *metadata[] = {"position", position, NULL};
        saet_named_tensor rows = {"activation", planted_rows(2000, 16, (uint64_t)i)};
        saet_save_safetensors(c, scratch_path(name), &rows, 1, SAET_SAVE(.metadata = metadata));
    }
}

int piece_to_resume_from(void) {
    shell_ok("cp $(ls run/checkpoints/step-* | tail -n 1) newest");
    saet_file *file = saet_file_open(c, scratch_path("newest"));
    int piece = (int)number_after(saet_file_metadata(c, file, "state"), "\"piece\":");
    saet_file_close(c, file);
    return piece;
}

void assert_same_run(const char *one, const char *other) {
    shell_ok(formatted("a=%s b=%s; for f in sae_weights.safetensors sparsity.safetensors cfg.json; "
                       "do cmp $a/$f $b/$f >&2 || exit; done; "
                       "timeless() { sed 's/\"tokens_per_second.*//' $1/metrics.jsonl; }; "
                       "timeless $a >lines && test -s lines && timeless $b | diff lines - >&2",
                       one, other));
}
