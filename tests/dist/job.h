/* Ranks as threads of the test, with a transport that notices when they fall out of step. */
#ifndef SAETAPE_TESTS_DIST_JOB_H
#define SAETAPE_TESTS_DIST_JOB_H

#include "sae/models.h"

enum { MOST_RANKS = 3, MOST_RESULTS = 8 };

/* What a rank leaves behind. It must not assert, as it is not the test's thread. */
typedef struct {
    saet_ctx *c; /* its own, which the test's context frees */
    saet_tensor tensors[MOST_RESULTS];
    double numbers[MOST_RESULTS];
    int64_t bytes_sent;
} rank_result;

typedef struct {
    int ranks;
    rank_result of[MOST_RANKS];
} job;

typedef void rank_function(rank_result *own, const void *argument);

/* Runs the function on each rank, and waits for them. With 0 ranks it runs once, unjoined. */
job run_job(int ranks, rank_function *function, const void *argument);
/* The same, and asserts that no rank has an error. */
job run_job_ok(int ranks, rank_function *function, const void *argument);
/* Asserts that every rank has an error with this text. */
void assert_all_failed(const job *done, const char *text);
/* A copy of a rank's tensor in the test's context. */
saet_tensor result_of(const job *done, int rank, int index);
/* The ranks' tensors joined along an axis. */
saet_tensor joined_results(const job *done, int index, int axis);
/* Asserts that two files have the same tensors, within a tolerance. */
void assert_files_close(const char *path, const char *expected_path, double tolerance);

#endif
