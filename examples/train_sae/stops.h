/* Signals that ask a run to finish its step, save and exit. */
#ifndef TRAIN_SAE_STOPS_H
#define TRAIN_SAE_STOPS_H

#include <signal.h>

/* The first such signal that came, or 0. */
extern volatile sig_atomic_t stop_signal;

void catch_stops(void);

/* An exit status is this plus the signal. */
enum { STOPPED_BY_SIGNAL = 128 };

#endif
