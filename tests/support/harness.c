/* Finds the registered tests and runs them, each with a fresh context and scratch folder. */
#include "support/harness.h"

#include <ftw.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { MAX_TESTS = 4096, SKIPPED = 77, TIMEOUT_SECONDS = 600 };

typedef struct {
    char suite[64];
    const TTest *const *test;
    int devices;
    int (*loops)(void);
} registration;

static registration tests[MAX_TESTS];
static int test_count;
static char scratch_folder[PATH_MAX], program_folder[PATH_MAX];

saet_ctx *c;
saet_device dev;

void register_test(const char *file, const TTest *const *test, int devices, int (*loops)(void)) {
    if (test_count == MAX_TESTS) abort();
    const char *name = strrchr(file, '/') + 1, *folder = name - 1;
    while (folder > file && folder[-1] != '/') folder--;
    registration *r = &tests[test_count++];
    *r = (registration){.test = test, .devices = devices, .loops = loops};
    snprintf(r->suite, sizeof r->suite, "%.*s%.*s", (int)(name - folder), folder,
             (int)(strlen(name) - strlen("test_.c")), name + strlen("test_"));
}

static const char *path_in(const char *folder, const char *name) {
    static const saet_object_type text = {.name = "path"};
    static saet_ctx *owner; /* not `c`, which may hold an error */
    if (!owner) owner = saet_ctx_new(NULL);
    size_t bytes = strlen(folder) + strlen(name) + 2;
    char *path = saet_object_new(owner, &text, bytes);
    snprintf(path, bytes, "%s/%s", folder, name);
    return path;
}

const char *scratch_path(const char *name) {
    if (!*scratch_folder) {
        const char *base = getenv("TMPDIR");
        snprintf(scratch_folder, sizeof scratch_folder, "%s/saetape-test-XXXXXX",
                 base ? base : "/tmp");
        ck_assert_ptr_nonnull(mkdtemp(scratch_folder));
    }
    return path_in(scratch_folder, name);
}

const char *program_path(const char *name) {
    return path_in(program_folder, name);
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place) {
    (void)status, (void)kind, (void)place;
    return remove(path);
}

static void clean_up(void) {
    saet_ctx_free(c);
    c = NULL;
    if (*scratch_folder) nftw(scratch_folder, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
    *scratch_folder = '\0';
}

static void set_up(void) {
    clean_up(); /* without forking, a failed test leaves its things behind */
    c = saet_ctx_new(NULL);
    ASSERT_OK();
}

static void tear_down(void) {
    ASSERT_OK();
    clean_up();
}

static bool is_chosen(const char *suite, char **names, int count) {
    for (int i = 0; i < count; i++) {
        size_t length = strlen(names[i]);
        if (strncmp(suite, names[i], length) == 0 &&
            (suite[length] == '\0' || suite[length] == '/'))
            return true;
    }
    return count == 0;
}

static SRunner *runner_for(char **suites, int suite_count, long shard, long shards) {
    long number = 0;
    SRunner *runner = srunner_create(NULL);
    Suite *suite = NULL;
    const char *suite_name = "";
    for (registration *r = tests; r < tests + test_count; r++) {
        if (!(r->devices & (dev == SAET_CPU ? ON_CPU : ON_CUDA)) ||
            !is_chosen(r->suite, suites, suite_count))
            continue;
        if (strcmp(suite_name, r->suite) != 0) {
            suite_name = r->suite;
            suite = suite_create(suite_name);
            srunner_add_suite(runner, suite);
        }
        TCase *test = tcase_create((*r->test)->name);
        tcase_add_checked_fixture(test, set_up, tear_down);
        tcase_set_timeout(test, TIMEOUT_SECONDS);
        for (int i = 0; i < r->loops(); i++)
            if (number++ % shards == shard) tcase_add_loop_test(test, *r->test, i, i + 1);
        suite_add_tcase(suite, test);
    }
    return runner;
}

int main(int argc, char **argv) {
    if (argc < 2 || (strcmp(argv[1], "cpu") != 0 && strcmp(argv[1], "cuda") != 0)) {
        fprintf(stderr, "usage: saetape_tests cpu|cuda [SUITE...]\n");
        return 2;
    }
    dev = strcmp(argv[1], "cpu") == 0 ? SAET_CPU : SAET_CUDA(0);
    if (dev != SAET_CPU && saet_cuda_count() == 0) {
        puts("skipped: no usable GPU");
        return SKIPPED;
    }
    if (!realpath("/proc/self/exe", program_folder)) return 1;
    dirname(program_folder);

    const char *split = getenv("SAETAPE_TEST_SHARD"), *slash = split ? strchr(split, '/') : NULL;
    long shard = slash ? strtol(split, NULL, 10) : 0,
         shards = slash ? strtol(slash + 1, NULL, 10) : 1;
    if (shard < 0 || shard >= shards) {
        fprintf(stderr, "SAETAPE_TEST_SHARD must be I/N, with I from 0 to N - 1\n");
        return 2;
    }

    SRunner *runner = runner_for(argv + 2, argc - 2, shard, shards);
    /* A forked child cannot use its parent's CUDA, and starting it afresh takes a second. */
    if (dev != SAET_CPU) srunner_set_fork_status(runner, CK_NOFORK);
    srunner_run_all(runner, CK_ENV);
    bool passed = srunner_ntests_run(runner) > 0 && srunner_ntests_failed(runner) == 0;
    srunner_free(runner);
    clean_up();
    return passed ? 0 : 1;
}
