/* Checks the gradient of every built-in op, or of those named, against central differences. */
#include "cases/cases.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

enum { PASSED = 0, FAILED = 1, BAD_USAGE = 2 };

static const char usage[] =
    "usage: gradcheck [--device cpu|cuda[:N]] [OP...]\n"
    "Checks each built-in op's backward against central differences in f64,\n"
    "and its f32 kernels against those in f64.\n";

static bool check_op(saet_ctx *c, const char *name, saet_device device) {
    int flags = flags_of_op(name);
    if (flags >= 0 && flags & NO_GRADIENT) {
        printf("%-20s not checked: it has no gradient\n", name);
        return true;
    }
    saet_gradcheck_result result = gradcheck_cases(c, name, device);
    printf("%-20s worst error %.1e %5" PRId64 " checked %3" PRId64 " skipped  %s%s\n", name,
           result.worst_error, result.checked, result.skipped, result.ok ? "ok" : "FAIL",
           flags >= 0 && flags & STRAIGHT_THROUGH
               ? " (not the threshold, whose gradient is an estimate)"
               : "");
    if (!result.ok) fprintf(stderr, "%s: %s\n", name, flags < 0 ? "it has no case" : saet_error(c));
    saet_clear_error(c);
    return result.ok;
}

static int run(saet_ctx *c, int argc, char **argv) {
    const char *device_name = "cpu";
    int named = 0; /* the ops named are moved to the front of argv */
    for (int i = 1; i < argc; i++) {
        if (strcmp(argv[i], "--help") == 0 || strcmp(argv[i], "-h") == 0)
            return fputs(usage, stdout) < 0;
        if (strncmp(argv[i], "--device=", strlen("--device=")) == 0)
            device_name = strchr(argv[i], '=') + 1;
        else if (strcmp(argv[i], "--device") == 0)
            device_name = i + 1 < argc ? argv[++i] : "";
        else if (argv[i][0] == '-')
            saet_fail(c, SAET_ERROR_ARGUMENT, "unknown option %s: see --help", argv[i]);
        else if (flags_of_op(argv[i]) < 0)
            saet_fail(c, SAET_ERROR_ARGUMENT,
                      "no built-in op is named '%s': with no names, all are listed", argv[i]);
        else
            argv[named++] = argv[i];
    }
    saet_device device = saet_device_parse(c, device_name);
    if (!saet_ok(c)) {
        fprintf(stderr, "gradcheck: %s\n", saet_error(c));
        return BAD_USAGE;
    }
    bool ok = true;
    for (int i = 0; i < named; i++) ok &= check_op(c, argv[i], device);
    for (int i = 0; named == 0 && saet_registered_op(c, i); i++)
        ok &= check_op(c, saet_registered_op(c, i)->name, device);
    return ok ? PASSED : FAILED;
}

int main(int argc, char **argv) {
    saet_ctx *c = saet_ctx_new(NULL);
    int status = run(c, argc, argv);
    saet_ctx_free(c);
    return status;
}
