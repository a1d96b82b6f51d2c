/* Threads that read and write files beside the context's own. */
#ifndef SAETAPE_IO_THREAD_H
#define SAETAPE_IO_THREAD_H

#include <pthread.h>
#include <signal.h>
#include <stdbool.h>

/* Starts a thread that takes no signals, which belong to the program's own threads. */
static inline bool start_thread(pthread_t *thread, void *(*run)(void *), void *argument) {
    sigset_t all, callers;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &callers);
    bool started = pthread_create(thread, NULL, run, argument) == 0;
    pthread_sigmask(SIG_SETMASK, &callers, NULL);
    return started;
}

#endif
