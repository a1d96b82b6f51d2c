#include "watch.h"

#include "output.h"
#include "stops.h"

#include <inttypes.h>
#include <math.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum { FIRST_WORD_SECONDS = 5, LONGEST_SILENCE_SECONDS = 60, STACK_BYTES = 1 << 18 };

volatile sig_atomic_t stop_is_overdue;

static struct {
    pthread_mutex_t lock;
    pthread_cond_t ended;
    pthread_t thread;
    bool running;
    const char *doing; /* NULL ends the thread */
    at_a_stop kind;
    int64_t rows, rows_done;
    double began, next_word;
} watch = {.lock = PTHREAD_MUTEX_INITIALIZER, .ended = PTHREAD_COND_INITIALIZER};

static void say_that_it_goes_on(double now) {
    char rows[64] = "";
    double seconds = now - watch.began;
    if (watch.rows > 0)
        (void)snprintf(rows, sizeof rows, ", %" PRId64 " of %" PRId64 " rows", watch.rows_done,
                       watch.rows);
    else if (watch.rows_done > 0)
        (void)snprintf(rows, sizeof rows, ", %" PRId64 " rows", watch.rows_done);
    say("%s: %.0f s so far%s", watch.doing, seconds, rows);
    watch.next_word = now + fmin(seconds, LONGEST_SILENCE_SECONDS);
}

static void hasten_stop(double waited) {
    if (waited >= 0.25) stop_is_overdue = 1;
    if (waited < 1 || watch.kind != NOTHING_TO_SAVE) return;
    say("stopped (%s) while %s", strsignal(stop_signal), watch.doing);
    _exit(STOPPED_BY_SIGNAL + stop_signal);
}

void *keep_watch(void *unused) {
    pthread_mutex_lock(&watch.lock);
    for (double stopped_at = INFINITY; watch.doing;) {
        double now = clock_seconds();
        if (stop_signal) stopped_at = fmin(stopped_at, now);
        /* A phase that comes after the stop has its own second. */
        if (stop_signal)
            hasten_stop(now - fmax(stopped_at, watch.kind == NOTHING_TO_SAVE ? watch.began : 0));
        if (now >= watch.next_word) say_that_it_goes_on(now);
        struct timespec until;
        clock_gettime(CLOCK_REALTIME, &until);
        until.tv_sec += until.tv_nsec >= 900000000;
        until.tv_nsec = (until.tv_nsec + 100000000) % 1000000000;
        pthread_cond_timedwait(&watch.ended, &watch.lock, &until);
    }
    pthread_mutex_unlock(&watch.lock);
    return unused;
}

/* The work is the same without the thread, so it is no error if there cannot be one. */
static bool start_watching(void) {
    pthread_attr_t small;
    pthread_attr_init(&small);
    pthread_attr_setstacksize(&small, STACK_BYTES);
    bool started = pthread_create(&watch.thread, &small, keep_watch, NULL) == 0;
    pthread_attr_destroy(&small);
    return started;
}

void begin_phase_of_rows(const char *doing, at_a_stop kind, int64_t rows) {
    pthread_mutex_lock(&watch.lock);
    watch.doing = doing;
    watch.kind = kind;
    watch.rows = rows;
    watch.rows_done = 0;
    watch.began = clock_seconds();
    watch.next_word = watch.began + FIRST_WORD_SECONDS;
    if (!watch.running) watch.running = start_watching();
    pthread_mutex_unlock(&watch.lock);
}

void begin_phase(const char *doing, at_a_stop kind) {
    begin_phase_of_rows(doing, kind, -1);
}

void note_rows_done(int64_t rows) {
    pthread_mutex_lock(&watch.lock);
    watch.rows_done = rows;
    pthread_mutex_unlock(&watch.lock);
}

void end_phases(void) {
    pthread_mutex_lock(&watch.lock);
    watch.doing = NULL;
    pthread_cond_signal(&watch.ended);
    pthread_mutex_unlock(&watch.lock);
    if (watch.running) pthread_join(watch.thread, NULL);
    watch.running = false;
}
