/* Running the built programs as a user would. */
#ifndef SAETAPE_TESTS_CLI_SHELL_H
#define SAETAPE_TESTS_CLI_SHELL_H

#include "sae/models.h"

#include <string.h>

typedef struct {
    int status;
    char out[16384], err[16384];
} shell_result;

/* Runs a command line in the test's folder, with the programs on the PATH, nothing on standard
   input, and the device under test in $DEVICE. */
shell_result shell(const char *command);
/* The same, and asserts that it succeeds. */
shell_result shell_ok(const char *command);
/* Asserts that a command ends with this status, no result, and a last line that has this text. */
shell_result shell_fails(const char *command, int status, const char *cause);

/* Copies what is in a folder of tests/fixtures into the test's folder. */
void copy_fixture(const char *name);
/* As printf would write it. The text lives until the next such call. */
const char *formatted(const char *format, ...) SAET_PRINTF(1, 2);
/* A command with one option and its value added, in place of any that it has of that name. */
const char *with_option(const char *command, const char *option);

#define ASSERT_CONTAINS(text, part)                                                                \
    ck_assert_msg(strstr(text, part), "no \"%s\" in: %.900s", part, text)
int count_lines(const char *text);
/* The number after the first `label` in `text`. */
double number_after(const char *text, const char *label);

#endif
