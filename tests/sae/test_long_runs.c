/* Whole runs that last long, or share their process. */
#include "cli/resumed_runs.h"
#include "io/files.h"
#include "sae/whole_run.h"

#include <malloc.h>
#include <pthread.h>

/* NOLINTNEXTLINE(bugprone-reserved-identifier): ASan's heap is not the one that mallinfo2 sees */
size_t __sanitizer_get_current_allocated_bytes(void) __attribute__((weak));

static int64_t heap_bytes(void) {
    if (__sanitizer_get_current_allocated_bytes)
        return (int64_t)__sanitizer_get_current_allocated_bytes();
    struct mallinfo2 heap = mallinfo2();
    return (int64_t)(heap.uordblks + heap.hblkhd);
}

DEVICE_TEST(a_hundred_thousand_steps_hold_memory_flat) {
    /* Under ASan all of them would take half a minute. */
    int64_t steps = __sanitizer_get_current_allocated_bytes ? 5000 : 100000;
    run_plan plan = {.arch = "topk",
                     .folder = scratch_path("run"),
                     .data = {save_rows("rows.npy", planted_rows(1000, 4, 1))},
                     .latents = 8,
                     .k = 1,
                     .steps = steps,
                     .save_every = 1000,
                     .loading = {.batch = 2, .buffer = 400}};
    saet_ctx *own = saet_ctx_new(SAET_CONTEXT(.threads = 1));
    whole_run run = open_run(own, &plan);
    run_until(&run, 2000);
    int64_t heap = heap_bytes(), reserved = saet_device_counter(own, dev, SAET_MEMORY_RESERVED);
    int files = count_files("/proc/self/fd");
    ck_assert_int_gt(heap, 0);
    run_until(&run, steps);
    ck_assert_msg(saet_wait(own) == SAET_OK, "%s", saet_error(own));

    /* In 100,000 steps, a byte for each would show. The slack is for what the allocator caches. */
    ck_assert_int_lt(heap_bytes() - heap, 64 << 10);
    ck_assert_int_eq(saet_device_counter(own, dev, SAET_MEMORY_RESERVED), reserved);
    close_run(&run);
    ck_assert_int_lt(count_files("/proc/self/fd"), files);
    saet_ctx_free(own);
}
END_TEST

typedef struct {
    run_plan plan;
    saet_precision precision;
    pthread_barrier_t *each_step; /* or NULL */
    saet_ctx *c;
} job;

static void *do_job(void *argument) {
    job *j = argument;
    j->c = saet_ctx_new(SAET_CONTEXT(.threads = 2, .precision = j->precision));
    whole_run run = open_run(j->c, &j->plan);
    for (int64_t step = 1; j->each_step && step <= j->plan.steps; step++) {
        pthread_barrier_wait(j->each_step);
        run_until(&run, step);
    }
    finish_run(&run, &j->plan);
    return NULL;
}

static void end_job(const job *j) {
    ck_assert_msg(saet_wait(j->c) == SAET_OK, "%s", saet_error(j->c));
    saet_ctx_free(j->c);
}

static job job_for(const char *arch, const char *folder, saet_precision precision) {
    return (job){.plan = {.arch = arch,
                          .folder = scratch_path(folder),
                          .data = {scratch_path("shards")},
                          .latents = 512,
                          .k = 4,
                          .steps = 20,
                          .save_every = 10,
                          .loading = {.batch = 128, .buffer = 300}},
                 .precision = precision};
}

/* The threads come first, so that they also share whatever the library sets up only once. */
DEVICE_LOOP_TEST(two_runs_on_two_threads_write_the_files_that_they_write_alone, 2) {
    make_small_shards();
    job jobs[] = {job_for("topk", "first", (saet_precision)_i),
                  job_for("jumprelu", "second", SAET_PRECISION_F32)};
    pthread_t threads[2];
    pthread_barrier_t each_step;
    pthread_barrier_init(&each_step, NULL, 2);
    for (int i = 0; i < 2; i++) {
        jobs[i].each_step = &each_step;
        ck_assert_int_eq(pthread_create(&threads[i], NULL, do_job, &jobs[i]), 0);
    }
    for (int i = 0; i < 2; i++) pthread_join(threads[i], NULL);
    pthread_barrier_destroy(&each_step);

    for (int i = 0; i < 2; i++) {
        end_job(&jobs[i]);
        job alone = job_for(jobs[i].plan.arch, "alone", jobs[i].precision);
        do_job(&alone);
        end_job(&alone);
        assert_same_run("alone", jobs[i].plan.folder);
        shell_ok("rm -r alone");
    }
}
END_TEST
