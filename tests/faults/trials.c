#include "faults/trials.h"

#include <errno.h>
#include <execinfo.h>
#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { MOST_CHOSEN = 1 << 16, MOST_FRAMES = 32, FRAMES_OF_A_PLACE = 6, MOST_FILES = 64 };

static struct {
    fault_kind kind;
    bool every_call;
    int chosen[MOST_CHOSEN], chosen_count; /* the numbers of the calls to fail */
    int trials_begun;
} plan;

static uintptr_t places[MOST_CHOSEN]; /* from which this test has chosen a call */
static int place_count;

static struct trial_state {
    int failing_call; /* or -1 */
    bool lasting, armed;
    int calls, blocks, files;
    const char *failed_function;
    int cause;
    void *frames[MOST_FRAMES];
    int frame_count;
    char checkpoint[PATH_MAX];
} trial;

void start_trials(fault_kind kind) {
    plan.kind = kind;
    plan.every_call = getenv("SAETAPE_EVERY_FAULT") != NULL;
    plan.chosen_count = plan.trials_begun = 0;
}

bool next_trial(void) {
    int index = plan.trials_begun++ - 1, count = plan.chosen_count;
    if (index == 0) EXPECT(trial.calls > 0, "no call reached the wrappers");
    if (index == (plan.every_call ? 2 : 1) * count) {
        (void)fprintf(stderr, "failed %d of %d calls in turn\n", count, trial.calls);
        return false;
    }
    trial = (struct trial_state){.failing_call = index < 0 ? -1 : plan.chosen[index % count],
                                 .lasting = index >= count};
    return true;
}

bool is_faultless_trial(void) {
    return trial.failing_call < 0;
}

static int open_files(void) {
    int count = 0;
    for (int fd = 0; fd < MOST_FILES; fd++) count += fcntl(fd, F_GETFD) >= 0;
    return count;
}

void arm(void) {
    trial.files = open_files();
    trial.blocks = 0;
    trial.armed = true;
}

void recover(void) {
    trial.armed = false;
}

void disarm(void) {
    recover();
    EXPECT(trial.blocks == 0, "%d blocks leaked", trial.blocks);
    EXPECT(open_files() == trial.files, "a file descriptor leaked");
    EXPECT(is_faultless_trial() || trial.failed_function, "the work did not repeat its calls");
}

/* The innermost frames in this program. Jansson's are left out, as its insides are not ours. */
static uintptr_t place_of(void *const *frames, int count) {
    extern char __executable_start, etext; /* NOLINT(bugprone-reserved-identifier) */
    int used = 0;
    uintptr_t place = 0;
    for (int i = 0; i < count && used < FRAMES_OF_A_PLACE; i++) {
        uintptr_t frame = (uintptr_t)frames[i];
        if (frame < (uintptr_t)&__executable_start || frame >= (uintptr_t)&etext) continue;
        place = place * 1000003 + frame;
        used++;
    }
    return place;
}

static bool is_new(uintptr_t place) {
    for (int i = 0; i < place_count; i++)
        if (places[i] == place) return false;
    if (place_count < MOST_CHOSEN) places[place_count++] = place;
    return true;
}

static void choose(int call) {
    EXPECT(plan.chosen_count < MOST_CHOSEN, "the work makes too many calls");
    plan.chosen[plan.chosen_count++] = call;
}

bool must_fail(fault_kind kind, const char *function, int cause) {
    if (!trial.armed || kind != plan.kind) return false;
    int call = trial.calls++;
    if (is_faultless_trial()) {
        void *frames[MOST_FRAMES];
        if (plan.every_call || is_new(place_of(frames, backtrace(frames, MOST_FRAMES))))
            choose(call);
    }
    if (call == trial.failing_call) {
        trial.failed_function = function;
        trial.cause = cause;
        trial.frame_count = backtrace(trial.frames, MOST_FRAMES);
    } else if (!trial.lasting || function != trial.failed_function) {
        return false;
    }
    errno = cause;
    return true;
}

void count_blocks(int change) {
    trial.blocks += change;
}

void note_rename(const char *to) {
    if (strstr(to, "/step-")) (void)snprintf(trial.checkpoint, sizeof trial.checkpoint, "%s", to);
}

const char *last_committed_checkpoint(void) {
    return trial.checkpoint;
}

bool keeps_failing(const char *function) {
    return trial.lasting && strcmp(trial.failed_function, function) == 0;
}

bool names_the_cause(const char *message) {
    const char *own_words = trial.cause == ENOMEM   ? "out of memory"
                            : trial.cause == ENOSPC ? "the disk is full"
                            : trial.cause == EAGAIN ? "cannot start a thread"
                                                    : NULL;
    if (trial.cause == ENOMEM && strstr(message, "no memory for it")) return true;
    return trial.failed_function &&
           (strstr(message, strerror(trial.cause)) || (own_words && strstr(message, own_words)));
}

void fail_trial(const char *format, ...) {
    recover();
    char text[1024];
    va_list values;
    va_start(values, format);
    (void)vsnprintf(text, sizeof text, format, values);
    va_end(values);
    backtrace_symbols_fd(trial.frames, trial.frame_count, STDERR_FILENO);
    ck_abort_msg("with call %d (%s) failing%s: %s", trial.failing_call,
                 trial.failed_function ? trial.failed_function : "none",
                 trial.lasting ? " from then on" : "", text);
    abort();
}
