#include "stops.h"

#include <stddef.h>

volatile sig_atomic_t stop_signal;

static void note(int signal) {
    if (!stop_signal) stop_signal = signal;
}

void catch_stops(void) {
    struct sigaction stop = {.sa_handler = note, .sa_flags = SA_RESTART}, hangup;
    sigaction(SIGINT, &stop, NULL);
    sigaction(SIGTERM, &stop, NULL);
    sigaction(SIGUSR1, &stop, NULL);
    if (sigaction(SIGHUP, NULL, &hangup) == 0 && hangup.sa_handler != SIG_IGN) /* as under nohup */
        sigaction(SIGHUP, &stop, NULL);

    /* Ctrl-C also ends the `tee` that takes the messages, and a file size limit is a write error
       like any other. Neither may kill the run before it has saved. */
    struct sigaction ignore = {.sa_handler = SIG_IGN};
    sigaction(SIGPIPE, &ignore, NULL);
    sigaction(SIGXFSZ, &ignore, NULL);
}
