#include "output.h"

#include <errno.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

static _Atomic bool is_silent;

double clock_seconds(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

void set_silent(bool silent) {
    is_silent = silent;
}

bool on_terminal(void) {
    const char *terminal = getenv("TERM");
    return !is_silent && isatty(STDERR_FILENO) && !(terminal && strcmp(terminal, "dumb") == 0);
}

void say(const char *format, ...) {
    if (is_silent) return;
    flockfile(stderr);
    if (on_terminal()) (void)fputs("\r\033[K", stderr);
    va_list values;
    va_start(values, format);
    (void)vfprintf(stderr, format, values);
    va_end(values);
    (void)fputc('\n', stderr);
    funlockfile(stderr);
}

void say_warnings(saet_ctx *c, saet_loader *loader) {
    for (const char *warning; (warning = saet_loader_warning(c, loader));)
        say("warning: %s", warning);
}

json_t *evaluation_to_json(saet_ctx *c, const saet_evaluation *result) {
    json_t *object = json_object();
    saet_json_set(c, object, "fvu", saet_json_number(result->fvu));
    saet_json_set(c, object, "mse", saet_json_number(result->mse));
    saet_json_set(c, object, "l0", saet_json_number(result->l0));
    saet_json_set(c, object, "cosine", saet_json_number(result->cosine));
    saet_json_set(c, object, "dead_fraction", saet_json_number(result->dead_fraction));
    saet_json_set(c, object, "dead_by_chance", saet_json_number(result->dead_by_chance));
    saet_json_set(c, object, "rows", json_integer(result->rows));
    saet_json_set(c, object, "outlier_rows", json_integer(result->outlier_rows));
    saet_json_set(c, object, "outlier_fvu", saet_json_number(result->outlier_fvu));
    return object;
}

void print_evaluation(saet_ctx *c, const saet_evaluation *result, bool as_json) {
    if (!saet_ok(c) || is_silent) return;
    if (as_json) {
        json_t *object = evaluation_to_json(c, result);
        char *text = saet_json_dump(c, object);
        if (text) puts(text);
        free(text);
        json_decref(object);
        return;
    }
    printf("fvu            %.6g\n", result->fvu);
    printf("mse            %.6g\n", result->mse);
    printf("l0             %.6g\n", result->l0);
    printf("cosine         %.6g\n", result->cosine);
    printf("dead_fraction  %.6g\n", result->dead_fraction);
    printf("dead_by_chance %.6g\n", result->dead_by_chance);
    printf("rows           %" PRId64 "\n", result->rows);
    if (result->outlier_rows > 0)
        printf("outlier_rows   %" PRId64 "\noutlier_fvu    %.6g\n", result->outlier_rows,
               result->outlier_fvu);
    /* Now, or in a log of both streams the table would come after later messages. */
    if (fflush(stdout) != 0 || ferror(stdout))
        saet_fail(c, SAET_ERROR_IO, "cannot write the result: %s", strerror(errno));
    clearerr(stdout);
}
