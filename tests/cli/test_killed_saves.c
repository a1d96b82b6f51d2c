/* A save over another model, killed before each of its renames and unlinks in turn. */
#include "cli/shell.h"
#include "sae/foreign_files.h"

#include "saetape/io.h"

#include <signal.h>

/* A sanitizer would refuse to start behind another library. */
#define KILLED_AT                                                                                  \
    "ASAN_OPTIONS=verify_asan_link_order=0 LD_PRELOAD=kill_at_change.so "                          \
    "LD_LIBRARY_PATH=${PATH%%%%:*} KILL_AT_CHANGE=%d "

/* Models of one size that differ in their weights, their k and their firing rates. */
static void save_model_of(int k, const char *folder) {
    saet_sae_save(c, topk_from_rows(planted_rows(8, 4, (uint64_t)k), 6, k), scratch_path(folder));
    saet_named_tensor rates = {"sparsity", saet_full(c, -k, SAET_SHAPE(6), SAET_F32, dev)};
    saet_save_safetensors(c, scratch_path(formatted("%s/sparsity.safetensors", folder)), &rates, 1,
                          NULL);
    ASSERT_OK();
}

/* Saves again whatever loads from a folder. False if it is refused. */
static bool read_back(const char *folder, const char *copy) {
    saet_sae *sae = saet_sae_load(c, scratch_path(folder), NULL, dev);
    if (!sae) {
        ASSERT_ERROR(SAET_ERROR_INPUT, "cfg.json");
        return false;
    }
    saet_sae_save(c, sae, scratch_path(copy));
    ASSERT_OK();
    return true;
}

#define EXPORT "train_sae export --sae new --out out --overwrite --format "
#define AS_SPARSIFY "copy_model old sparsify before"
#define SAELENS_FILES "cfg.json\nsae_weights.safetensors\nsparsity.safetensors\n"
#define SPARSIFY_FILES "cfg.json\nsae.safetensors\n"

static const struct {
    const char *make_before, *save, *files_after;
} saves[] = {
    {"cp -r old before", EXPORT "saelens", SAELENS_FILES},
    {AS_SPARSIFY, EXPORT "sparsify", SPARSIFY_FILES},
    {"cp -r old before", "copy_model new sparsify out", SPARSIFY_FILES},
    {AS_SPARSIFY, "copy_model new saelens out", SAELENS_FILES},
    {"cp -r old before && rm new/sparsity.safetensors", "copy_model new saelens out",
     "cfg.json\nsae_weights.safetensors\n"},
    {"cp -r old before && cp model/params.npz before", "copy_model new sparsify out",
     "cfg.json\nparams.npz\nsae.safetensors\n"},
};

LOOP_TEST(a_kill_leaves_the_old_model_or_the_new_or_a_folder_that_is_refused, COUNT_OF(saves)) {
    save_model_of(1, "old");
    save_model_of(2, "new");
    save_gemma_scope();
    shell_ok(formatted("%s && cp -r before out && %s", saves[_i].make_before, saves[_i].save));
    ck_assert(read_back("before", "was") && read_back("out", "will_be"));
    ck_assert_str_eq(shell_ok("LC_ALL=C ls -A out").out, saves[_i].files_after);

    int kills = 0;
    for (;; kills++) {
        shell_result run = shell(formatted("rm -rf out is; cp -r before out; " KILLED_AT "%s",
                                           kills + 1, saves[_i].save));
        if (run.status == 0) break;
        ck_assert_msg(run.status == 128 + SIGKILL, "%d: %.900s", run.status, run.err);
        if (read_back("out", "is")) shell_ok("diff -r is was || diff -r is will_be >&2");
    }
    ck_assert_int_ge(kills, 2);
}
END_TEST

TEST(the_next_save_clears_what_a_killed_one_left) {
    save_model_of(1, "out");
    save_model_of(2, "new");
    ck_assert_int_eq(shell(formatted(KILLED_AT "copy_model new saelens out", 4)).status,
                     128 + SIGKILL);
    ck_assert_str_eq(shell_ok("copy_model new sparsify out && LC_ALL=C ls -A out").out,
                     SPARSIFY_FILES);
}
END_TEST

TEST(a_save_during_another_is_refused_and_changes_nothing) {
    save_model_of(1, "out");
    save_model_of(2, "new");
    shell_ok("cp -r out before");
    saet_writer *other = saet_writer_open(c, scratch_path("out/cfg.json"));
    ck_assert_ptr_nonnull(other);
    shell_fails(EXPORT "saelens", 1, "something else is writing");
    shell_ok("diff -r -x '.*' before out >&2");
}
END_TEST
