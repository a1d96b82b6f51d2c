/* train_sae export. */
#include "cli/shell.h"

#define EXPORT "train_sae export --device $DEVICE "

DEVICE_TEST(a_model_comes_back_from_sparsifys_format_with_the_same_bits) {
    saet_sae_save(c, topk_from_rows(planted_rows(8, 4, 1), 6, 2), scratch_path("ours"));
    shell_ok(EXPORT "--sae ours --format sparsify --out theirs");
    ck_assert_str_eq(shell_ok("ls -A theirs").out, "cfg.json\nsae.safetensors\n");
    shell_ok(EXPORT "--sae theirs --format saelens --out back && diff -r ours back");
}
END_TEST

TEST(no_model_is_replaced_unasked_or_left_without_its_config) {
    saet_sae_save(c, topk_from_rows(planted_rows(8, 4, 1), 6, 2), scratch_path("ours"));
    shell_ok("cp -r ours before && " EXPORT "--sae ours --format sparsify --out theirs");
    shell_fails(EXPORT "--sae ours --format sparsify --out theirs", 2, "add --overwrite");
    shell_ok(EXPORT "--sae ours --format sparsify --out theirs --overwrite");
    shell_fails(EXPORT "--sae theirs --format sparsify --out ours --overwrite", 2,
                "another format");
    shell_ok("diff -r ours before");
}
END_TEST

TEST(what_saelens_lacks_is_not_exported_for_it) {
    save_rows("x.npy", planted_rows(200, 8, 1));
    save_rows("y.npy", planted_rows(200, 8, 2));
    shell_ok("train_sae train --device cpu --data x.npy --target y.npy --k 2 --out a");
    shell_fails("train_sae export --sae a --format saelens --out b", 2, "no topk_transcoder");
    shell_ok("test ! -e b");
}
END_TEST

TEST(gemma_scopes_archive_is_not_hidden_behind_another_model) {
    saet_sae_save(c, topk_from_rows(planted_rows(8, 4, 1), 6, 2), scratch_path("ours"));
    save_rows("x.npy", planted_rows(200, 8, 1));
    shell_ok("mkdir gemma && touch gemma/params.npz");
    shell_fails(EXPORT "--sae ours --format saelens --out gemma", 2, "another format");
    shell_fails("train_sae train --device cpu --data x.npy --out gemma", 2, "another format");
}
END_TEST
