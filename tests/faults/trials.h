/* Running some work again and again, with another of its calls failing each time:

       for (start_trials(MEMORY); next_trial();) {
           arm();
           ... the work, which frees all that it makes ...
           disarm();
           EXPECT(...);
       }

   The first trial has no fault, and lists the calls. Of those that are made from the same place,
   only the first is failed. With SAETAPE_EVERY_FAULT set each one is: alone, and then with all the
   later calls to the same function. */
#ifndef SAETAPE_TESTS_FAULTS_TRIALS_H
#define SAETAPE_TESTS_FAULTS_TRIALS_H

#include "support/harness.h"

typedef enum { MEMORY, FILES, FAULT_KINDS } fault_kind;

void start_trials(fault_kind kind);
bool next_trial(void);
bool is_faultless_trial(void);
void arm(void);
/* Ends the faults, for work that goes on after them. */
void recover(void);
/* Also asserts that no block and no file descriptor has leaked. */
void disarm(void);

/* True if every call to this function fails, from some call on. */
bool keeps_failing(const char *function);
/* True if a message has the cause of this trial's fault. */
bool names_the_cause(const char *message);
/* Fails the test, and says which call failed and where. Check's own assertions are far slower. */
#define EXPECT(condition, ...) ((condition) ? (void)0 : fail_trial(__VA_ARGS__))
void fail_trial(const char *format, ...) SAET_PRINTF(1, 2) __attribute__((noreturn));

/* For wrappers.c. */

/* True, with errno set to `cause`, if this call is to fail. */
bool must_fail(fault_kind kind, const char *function, int cause);
void count_blocks(int change);
void note_rename(const char *to);

/* The checkpoint that this trial last put in place, or "". */
const char *last_committed_checkpoint(void);

#endif
