/* A thread that watches over long work. It says that the work goes on, and makes a stop prompt. */
#ifndef TRAIN_SAE_WATCH_H
#define TRAIN_SAE_WATCH_H

#include <signal.h>
#include <stdint.h>

/* Set once a stop has waited for a quarter of a second. For saet_interrupt_when. */
extern volatile sig_atomic_t stop_is_overdue;

typedef enum {
    NOTHING_TO_SAVE, /* a stop that has waited for a second ends the process */
    SAVES_AT_A_STOP
} at_a_stop;

/* Says what the program does from now on, such as "scoring the rows". The text must last. */
void begin_phase(const char *doing, at_a_stop kind);
/* The same for a phase that goes through so many rows, or -1 if that is not known. */
void begin_phase_of_rows(const char *doing, at_a_stop kind, int64_t rows);
void note_rows_done(int64_t rows);
/* The thread's own function, which runs until end_phases. */
void *keep_watch(void *unused);
/* Ends the thread. */
void end_phases(void);

#endif
