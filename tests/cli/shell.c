#include "cli/shell.h"

#include <spawn.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

static void read_text(const char *name, char *text, size_t capacity) {
    FILE *file = fopen(scratch_path(name), "r");
    ck_assert_ptr_nonnull(file);
    text[fread(text, 1, capacity - 1, file)] = '\0';
    (void)fclose(file);
}

shell_result shell(const char *command) {
    const char *script = "PATH=$(cd \"$(dirname \"$1\")\" && pwd):$PATH; cd \"$2\"; DEVICE=$3; "
                         "eval \"$4\" </dev/null >.stdout 2>.stderr";
    const char *words[] = {"sh",
                           "-c",
                           script,
                           "sh",
                           program_path("train_sae"),
                           scratch_path("."),
                           saet_device_name(c, dev),
                           command,
                           NULL};
    pid_t child;
    int status;
    ck_assert_int_eq(posix_spawn(&child, "/bin/sh", NULL, NULL, (char *const *)words, environ), 0);
    ck_assert_int_eq(waitpid(child, &status, 0), child);
    shell_result result = {.status = WIFEXITED(status) ? WEXITSTATUS(status) : -1};
    read_text(".stdout", result.out, sizeof result.out);
    read_text(".stderr", result.err, sizeof result.err);
    return result;
}

static shell_result shell_with_status(const char *command, int status) {
    shell_result result = shell(command);
    ck_assert_msg(result.status == status, "%s ended with %d: %.900s", command, result.status,
                  result.err);
    return result;
}

shell_result shell_ok(const char *command) {
    return shell_with_status(command, 0);
}

shell_result shell_fails(const char *command, int status, const char *cause) {
    shell_result result = shell_with_status(command, status);
    ck_assert_str_eq(result.out, "");
    const char *line = strstr(result.err, "train_sae: ");
    ck_assert_msg(line && count_lines(line) == 1, "no last line of error in: %.900s", result.err);
    ASSERT_CONTAINS(line, cause);
    return result;
}

const char *formatted(const char *format, ...) {
    static char text[2048];
    va_list values;
    va_start(values, format);
    ck_assert_uint_lt((size_t)vsnprintf(text, sizeof text, format, values), sizeof text);
    va_end(values);
    return text;
}

void copy_fixture(const char *name) {
    char *folder = realpath(formatted("tests/fixtures/%s", name), NULL);
    ck_assert_msg(folder, "no fixture %s: run the tests from the repository's root", name);
    shell_ok(formatted("cp -r '%s'/. .", folder));
    free(folder);
}

int count_lines(const char *text) {
    int count = 0;
    for (; *text; text++) count += *text == '\n';
    return count;
}

double number_after(const char *text, const char *label) {
    const char *found = strstr(text, label);
    ck_assert_msg(found, "no \"%s\" in: %.900s", label, text);
    char *end;
    double number = strtod(found + strlen(label), &end);
    ck_assert_msg(end > found + strlen(label), "no number after \"%s\" in: %.900s", label, text);
    return number;
}

const char *with_option(const char *command, const char *option) {
    char name[64];
    (void)snprintf(name, sizeof name, " %.*s ", (int)strcspn(option, " "), option);
    const char *old = strstr(command, name);
    if (!old) return formatted("%s %s", command, option);
    const char *value = old + strlen(name);
    return formatted("%.*s %s%s", (int)(old - command), command, option,
                     value + strcspn(value, " "));
}
