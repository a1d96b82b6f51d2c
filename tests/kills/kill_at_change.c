/* A library to preload. It kills the process just before the rename or unlink whose number, from 1,
   is in KILL_AT_CHANGE. */
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static void count_change(void) {
    static long changes;
    const char *fatal = getenv("KILL_AT_CHANGE");
    if (fatal && ++changes == strtol(fatal, NULL, 10)) (void)raise(SIGKILL);
}

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): glibc's are reserved. */
int rename(const char *from, const char *to) {
    count_change();
    return renameat(AT_FDCWD, from, AT_FDCWD, to);
}

int unlink(const char *path) {
    count_change();
    return unlinkat(AT_FDCWD, path, 0);
}
/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
