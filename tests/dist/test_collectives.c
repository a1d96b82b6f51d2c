/* The collective ops against one process that holds everything, and the ranks' errors. */
#include "dist/job.h"

#include "saetape/ops.h"
#include "saetape/tape.h"

#include <string.h>

static saet_tensor seeded(saet_ctx *own, uint64_t seed, saet_shape shape, saet_dtype dtype) {
    saet_rng rng = saet_rng_new(seed, 0);
    return saet_normal(own, &rng, 1, shape, dtype, dev);
}

static saet_tensor shard_as_param(saet_ctx *own, saet_tensor whole, int axis) {
    saet_shard part = saet_shard_of(own, saet_dim(own, whole, axis));
    saet_tensor rows = saet_slice(own, whole, axis, part.first, part.first + part.count);
    return saet_param(own, saet_keep(own, saet_clone(own, rows)));
}

enum { LOSS, X_GRAD, UP_GRAD, DOWN_GRAD };

static void two_layers(rank_result *result, const void *argument) {
    (void)argument;
    saet_ctx *own = result->c;
    saet_tensor x = saet_param(own, seeded(own, 1, SAET_SHAPE(5, 4), SAET_F64));
    saet_tensor up = shard_as_param(own, seeded(own, 2, SAET_SHAPE(6, 4), SAET_F64), 0);
    saet_tensor down = shard_as_param(own, seeded(own, 3, SAET_SHAPE(6, 4), SAET_F64), 0);
    saet_tensor hidden = saet_relu(own, saet_linear(own, saet_share(own, x), up, SAET_NONE));
    saet_tensor error = saet_mse(own, saet_all_sum(own, saet_matmul(own, hidden, down)), x);
    saet_tensor target = seeded(own, 4, SAET_SHAPE(5, 6), SAET_F64);
    saet_tensor loss = saet_add(own, error, saet_mse(own, saet_all_gather(own, hidden, 1), target));
    saet_backward(own, loss);
    result->tensors[LOSS] = loss;
    result->tensors[X_GRAD] = saet_grad(own, x);
    result->tensors[UP_GRAD] = saet_grad(own, up);
    result->tensors[DOWN_GRAD] = saet_grad(own, down);
}

DEVICE_LOOP_TEST(a_sharded_network_has_the_loss_and_gradients_of_the_whole, MOST_RANKS) {
    job whole = run_job_ok(0, two_layers, NULL), spread = run_job_ok(_i + 1, two_layers, NULL);
    for (int rank = 0; rank < spread.ranks; rank++) {
        ASSERT_CLOSE(result_of(&spread, rank, LOSS), result_of(&whole, 0, LOSS), 1e-12);
        ASSERT_CLOSE(result_of(&spread, rank, X_GRAD), result_of(&whole, 0, X_GRAD), 1e-12);
    }
    ASSERT_CLOSE(joined_results(&spread, UP_GRAD, 0), result_of(&whole, 0, UP_GRAD), 1e-12);
    ASSERT_CLOSE(joined_results(&spread, DOWN_GRAD, 0), result_of(&whole, 0, DOWN_GRAD), 1e-12);
}
END_TEST

static const saet_dtype dtypes[] = {SAET_F32, SAET_F64, SAET_BF16, SAET_F16, SAET_I32, SAET_I64};

static void exchange_a_view(rank_result *result, const void *dtype) {
    saet_ctx *own = result->c;
    double first = 10 * saet_rank(own), values[] = {first, first + 1, first + 2, first + 3};
    saet_tensor x = saet_from_host(own, values, SAET_SHAPE(2, 2), SAET_F64, dev);
    x = saet_transpose(own, saet_cast(own, x, *(const saet_dtype *)dtype), 0, 1);
    result->tensors[0] = saet_all_sum(own, x);
    result->tensors[1] = saet_all_gather(own, x, 0);
    result->tensors[2] = saet_all_gather(own, x, -1);
    result->tensors[3] = x;
    result->numbers[0] = (double)saet_all_max(own, -saet_rank(own) - 5);
}

DEVICE_LOOP_TEST(collectives_take_views_of_every_dtype, COUNT_OF(dtypes)) {
    job done = run_job_ok(2, exchange_a_view, &dtypes[_i]);
    for (int rank = 0; rank < 2; rank++) {
        ASSERT_VALUES(result_of(&done, rank, 0), 0, 10, 14, 12, 16);
        ASSERT_VALUES(result_of(&done, rank, 1), 0, 0, 2, 1, 3, 10, 12, 11, 13);
        ASSERT_VALUES(result_of(&done, rank, 2), 0, 0, 2, 10, 12, 1, 3, 11, 13);
        ck_assert_int_eq(saet_dtype_of(done.of[rank].c, done.of[rank].tensors[0]), dtypes[_i]);
        ck_assert_double_eq(done.of[rank].numbers[0], -5);
    }
    ASSERT_VALUES(result_of(&done, 0, 3), 0, 0, 2, 1, 3);
}
END_TEST

static void keep_the_best(rank_result *result, const void *k) {
    saet_ctx *own = result->c;
    saet_tensor x = shard_as_param(own, seeded(own, 1, SAET_SHAPE(2, 4, 11), SAET_F32), 2);
    result->tensors[0] = saet_all_keep_topk(own, x, *(const int64_t *)k);
    saet_tensor squares = saet_sum(own, saet_square(own, result->tensors[0]), SAET_ALL_AXES);
    saet_backward(own, saet_all_sum(own, squares));
    result->tensors[1] = saet_grad(own, x);
}

/* The parts have 4, 4 and 3 columns. */
static const int64_t ks[] = {1, 3, 4, 7, 11};

DEVICE_LOOP_TEST(the_best_of_uneven_parts_are_the_best_of_the_whole, COUNT_OF(ks)) {
    job whole = run_job_ok(0, keep_the_best, &ks[_i]),
        spread = run_job_ok(3, keep_the_best, &ks[_i]);
    for (int i = 0; i < 2; i++)
        ASSERT_CLOSE(joined_results(&spread, i, 2), result_of(&whole, 0, i), 0);
}
END_TEST

static void fail_alone_then_go_on(rank_result *result, const void *argument) {
    (void)argument;
    saet_ctx *own = result->c;
    int rank = saet_rank(own);
    result->numbers[0] = saet_alone_begin(own);
    result->numbers[1] = saet_ranks(own);
    if (rank > 0) saet_fail(own, SAET_ERROR_IO, "rank %d's disk", rank);
    saet_alone_end(own);
    result->numbers[2] = saet_error_is_shared(own) && saet_error_status(own) == SAET_ERROR_IO &&
                         strcmp(saet_error(own), "rank 1's disk") == 0;
    saet_clear_error(own);
    result->numbers[3] = (double)saet_all_max(own, rank);
}

TEST(an_error_met_alone_is_shared_and_can_be_cleared) {
    job done = run_job_ok(3, fail_alone_then_go_on, NULL);
    for (int rank = 0; rank < 3; rank++) {
        const double *seen = done.of[rank].numbers;
        ck_assert(seen[0] == (rank == 0) && seen[1] == 1 && seen[2] == 1 && seen[3] == 2);
    }
}
END_TEST

static void hide_an_error(rank_result *result, const void *argument) {
    (void)argument;
    saet_ctx *own = result->c;
    if (saet_rank(own) == 1) saet_fail(own, SAET_ERROR_IO, "unshared");
    saet_all_max(own, 1);
    if (saet_rank(own) == 1) saet_clear_error(own);
    saet_all_max(own, 2);
}

TEST(a_rank_that_skipped_an_exchange_cannot_join_the_next) {
    job done = run_job(2, hide_an_error, NULL);
    ck_assert(!saet_error_is_shared(done.of[1].c));
    ck_assert_ptr_nonnull(strstr(saet_error(done.of[1].c), "rank 1 is out of step"));
    ck_assert_ptr_nonnull(strstr(saet_error(done.of[0].c), "failed: a rank has left"));
}
END_TEST

static void join_again(rank_result *result, const void *argument) {
    saet_join(result->c, argument);
}

static void end_too_often(rank_result *result, const void *argument) {
    (void)argument;
    saet_alone_end(result->c);
}

TEST(misuse_is_refused) {
    const saet_transport *empty = SAET_OPTIONS(saet_transport, .ranks = 1, .local_ranks = 1);
    saet_join(c, empty);
    ASSERT_ERROR(SAET_ERROR_ARGUMENT, "needs its functions");
    job done = run_job(1, join_again, empty);
    assert_all_failed(&done, "joined its ranks already");
    done = run_job(1, end_too_often, NULL);
    assert_all_failed(&done, "no saet_alone_begin");
    saet_all_gather(c, VALUES(SAET_F32, SAET_SHAPE(1), 1), 1);
    ASSERT_ERROR(SAET_ERROR_SHAPE, "no axis 1");
}
END_TEST

static void note_route(rank_result *result, const void *argument) {
    (void)argument;
    result->numbers[0] = strstr(saet_route(result->c, dev), "through the host") != NULL;
}

CUDA_TEST(nccl_carries_one_rank_but_not_two_on_one_gpu) {
    ck_assert_double_eq(run_job_ok(2, note_route, NULL).of[0].numbers[0], 1);
#ifdef SAETAPE_NCCL
    ck_assert_double_eq(run_job_ok(1, note_route, NULL).of[0].numbers[0], 0);
#endif
}
END_TEST
