#include "dist/job.h"

#include "saetape/io.h"
#include "saetape/ops.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    const void *data;
    size_t bytes;
    int kind; /* a sum's dtype, or -1 for a gather */
} offer;

typedef struct {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    int ranks, waiting, meetings;
    bool one_has_left;
    offer offers[MOST_RANKS];
} meeting_place;

typedef struct {
    meeting_place *place;
    int rank;
    rank_result *result;
    rank_function *function;
    const void *argument;
    pthread_t thread;
} member;

static bool meet(meeting_place *place) {
    pthread_mutex_lock(&place->lock);
    int meeting = place->meetings;
    if (++place->waiting == place->ranks && !place->one_has_left) {
        place->waiting = 0;
        place->meetings++;
        pthread_cond_broadcast(&place->changed);
    }
    while (meeting == place->meetings && !place->one_has_left)
        pthread_cond_wait(&place->changed, &place->lock);
    bool met = meeting != place->meetings;
    pthread_mutex_unlock(&place->lock);
    return met;
}

static const char *exchange(member *self, offer mine, char *all) {
    meeting_place *place = self->place;
    place->offers[self->rank] = mine;
    self->result->bytes_sent += (int64_t)mine.bytes;
    if (!meet(place)) return "a rank has left";
    bool agree = true;
    for (int rank = 0; rank < place->ranks; rank++) {
        offer theirs = place->offers[rank];
        agree = agree && theirs.bytes == mine.bytes && theirs.kind == mine.kind;
        if (agree) memcpy(all + (size_t)rank * mine.bytes, theirs.data, mine.bytes);
    }
    return meet(place) && agree ? NULL : "the ranks are in different exchanges";
}

static const char *gather(void *state, const void *mine, void *all, size_t bytes) {
    return exchange(state, (offer){mine, bytes, -1}, all);
}

#define ADD_UP(type)                                                                               \
    for (int64_t i = 0; i < count; i++) {                                                          \
        type total = 0;                                                                            \
        for (int rank = 0; rank < ranks; rank++) total += ((type *)all)[rank * count + i];         \
        ((type *)values)[i] = total;                                                               \
    }

static void add_up(void *values, const void *all, int64_t count, int ranks, saet_dtype dtype) {
    if (dtype == SAET_F32) ADD_UP(float)
    if (dtype == SAET_F64) ADD_UP(double)
    if (dtype == SAET_I32) ADD_UP(uint32_t)
    if (dtype == SAET_I64) ADD_UP(uint64_t)
}

static const char *sum(void *state, void *values, int64_t count, saet_dtype dtype) {
    member *self = state;
    size_t bytes = (size_t)count * saet_dtype_size(dtype);
    char *all = calloc((size_t)self->place->ranks, bytes);
    if (!all) return "out of memory";
    const char *cause = exchange(self, (offer){values, bytes, (int)dtype}, all);
    if (!cause) add_up(values, all, count, self->place->ranks, dtype);
    free(all);
    return cause;
}

static void *run_member(void *argument) {
    member *self = argument;
    meeting_place *place = self->place;
    if (place->ranks > 0)
        saet_join(self->result->c,
                  SAET_OPTIONS(saet_transport, .rank = self->rank, .ranks = place->ranks,
                               .local_rank = self->rank, .local_ranks = place->ranks, .state = self,
                               .gather = gather, .sum = sum));
    self->function(self->result, self->argument);
    saet_wait(self->result->c);
    saet_alone_begin(self->result->c); /* the transport goes with this job */
    pthread_mutex_lock(&place->lock);
    place->one_has_left = true;
    pthread_cond_broadcast(&place->changed);
    pthread_mutex_unlock(&place->lock);
    return NULL;
}

static void free_rank(saet_ctx *owner, void *object) {
    (void)owner;
    saet_ctx_free(*(saet_ctx **)object);
}

job run_job(int ranks, rank_function *function, const void *argument) {
    static const saet_object_type rank_type = {"rank", free_rank};
    meeting_place place = {
        .lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER, .ranks = ranks};
    job done = {.ranks = ranks > 0 ? ranks : 1};
    member members[MOST_RANKS];
    for (int rank = 0; rank < done.ranks; rank++) {
        saet_ctx **own = saet_object_new(c, &rank_type, sizeof(saet_ctx *));
        ASSERT_OK();
        *own = done.of[rank].c = saet_ctx_new(SAET_CONTEXT(.threads = 1));
        members[rank] = (member){&place, rank, &done.of[rank], function, argument, 0};
    }
    for (member *m = members; m < members + done.ranks; m++)
        ck_assert_int_eq(pthread_create(&m->thread, NULL, run_member, m), 0);
    for (member *m = members; m < members + done.ranks; m++) pthread_join(m->thread, NULL);
    return done;
}

job run_job_ok(int ranks, rank_function *function, const void *argument) {
    job done = run_job(ranks, function, argument);
    for (int rank = 0; rank < done.ranks; rank++) /* the others' error is only that it left */
        ck_assert_msg(saet_ok(done.of[rank].c) || strstr(saet_error(done.of[rank].c), "has left"),
                      "rank %d: %s", rank, saet_error(done.of[rank].c));
    for (int rank = 0; rank < done.ranks; rank++)
        ck_assert_msg(saet_ok(done.of[rank].c), "rank %d: %s", rank, saet_error(done.of[rank].c));
    return done;
}

void assert_all_failed(const job *done, const char *text) {
    for (int rank = 0; rank < done->ranks; rank++)
        ck_assert_msg(strstr(saet_error(done->of[rank].c), text), "rank %d: \"%s\" lacks \"%s\"",
                      rank, saet_error(done->of[rank].c), text);
}

saet_tensor result_of(const job *done, int rank, int index) {
    saet_ctx *own = done->of[rank].c;
    saet_tensor t = done->of[rank].tensors[index];
    saet_tensor copy = saet_empty(c, saet_shape_of(own, t), SAET_F64, SAET_CPU);
    saet_array values = saet_write(c, copy);
    saet_to_host(own, t, values.data, SAET_F64, values.count);
    ck_assert_msg(saet_ok(own), "rank %d: %s", rank, saet_error(own));
    return copy;
}

saet_tensor joined_results(const job *done, int index, int axis) {
    saet_tensor parts[MOST_RANKS];
    for (int rank = 0; rank < done->ranks; rank++) parts[rank] = result_of(done, rank, index);
    return saet_concat(c, parts, done->ranks, axis);
}

void assert_files_close(const char *path, const char *expected_path, double tolerance) {
    saet_file *file = saet_file_open(c, path), *expected = saet_file_open(c, expected_path);
    int count = 0;
    for (const char *name; (name = saet_file_name(c, expected, count)); count++)
        ASSERT_CLOSE(saet_file_load(c, file, name, SAET_CPU),
                     saet_file_load(c, expected, name, SAET_CPU), tolerance);
    ASSERT_OK();
    ck_assert_int_gt(count, 0);
    ck_assert_ptr_null(saet_file_name(c, file, count));
}
