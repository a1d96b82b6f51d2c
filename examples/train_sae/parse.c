/* Reading the command line into `settings`. */
#include "options.h"

#include <saetape/context.h>

#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

SAET_PRINTF(2, 3) static void note_mistake(settings *s, const char *format, ...) {
    va_list values;
    va_start(values, format);
    (void)vsnprintf(s->mistake, sizeof s->mistake, format, values);
    va_end(values);
}

static void *field_of(settings *s, const option *o) {
    return (char *)s + o->offset;
}

static bool is_one_of(const char *word, const char *choices) {
    for (;; choices++) {
        size_t length = strcspn(choices, "|");
        if (strlen(word) == length && strncmp(word, choices, length) == 0) return true;
        choices += length;
        if (!*choices) return false;
    }
}

/* Reads 4096, 1e6, 64K, 1.5M or 2B. A long double holds every int64_t exactly. */
static bool read_count(const char *text, int64_t *count) {
    char *end;
    long double value = strtold(text, &end);
    if (end == text) return false;
    switch (*end) {
    case 'k':
    case 'K': value *= 1e3L, end++; break;
    case 'M': value *= 1e6L, end++; break;
    case 'B':
    case 'G': value *= 1e9L, end++; break;
    default: break;
    }
    if (*end || !(fabsl(value) <= (long double)INT64_MAX)) return false;
    *count = llroundl(value);
    return fabsl(value - (long double)*count) < 1e-6L;
}

static bool read_number(const char *text, double *number) {
    char *end;
    *number = strtod(text, &end);
    return end != text && !*end && isfinite(*number);
}

static bool check_range(settings *s, const option *o, double value, const char *text) {
    if (value >= o->least && (o->most == 0 || value <= o->most)) return true;
    if (o->most == 0)
        note_mistake(s, "--%s must be %.15g or more, not %s", o->name, o->least, text);
    else
        note_mistake(s, "--%s must be from %.15g to %.15g, not %s", o->name, o->least, o->most,
                     text);
    return false;
}

bool set_option(settings *s, const option *o, const char *text) {
    void *field = field_of(s, o);
    const char *wanted = o->operand;
    if (o->kind == COUNT) {
        if (read_count(text, field)) return check_range(s, o, (double)*(int64_t *)field, text);
        wanted = "a whole number";
    } else if (o->kind == NUMBER) {
        if (read_number(text, field)) return check_range(s, o, *(double *)field, text);
        wanted = "a number";
    } else if (o->kind == CHOICE ? is_one_of(text, o->operand) : text[0] != '\0') {
        *(const char **)field = text;
        return true;
    }
    note_mistake(s, "--%s takes %s, not \"%s\"", o->name, wanted, text);
    return false;
}

const char *listed_value(const value_list *list, int index) {
    const char *value = list->values;
    for (int i = 0; i < index; i++) value += strlen(value) + 1;
    return value;
}

bool set_list(settings *s, const option *o, char *text) {
    if (s->list_count == MOST_LISTS) {
        note_mistake(s, "a sweep has at most %d lists", MOST_LISTS);
        return false;
    }
    value_list *list = &s->lists[s->list_count++];
    *list = (value_list){.option = o, .values = text};
    for (const char *value; (value = strsep(&text, ",")); list->count++) {
        if (!set_option(s, o, value)) return false;
        for (int i = 0; i < list->count; i++)
            if (strcmp(listed_value(list, i), value) == 0) {
                note_mistake(s, "--%s lists %s twice", o->name, value);
                return false;
            }
    }
    return true;
}

/* Other subcommands build on the defaults of `train`. */
static void set_defaults(settings *s, int command) {
    *s = (settings){.out = NULL};
    for (int pass = 0; pass < 2; pass++)
        for (const option *o = options; o->name; o++) {
            if (!(o->commands & (pass == 0 ? TRAIN : command))) continue;
            if (o->initial)
                set_option(s, o, o->initial);
            else if (o->kind == COUNT)
                *(int64_t *)field_of(s, o) = UNSET;
            else if (o->kind == NUMBER)
                *(double *)field_of(s, o) = UNSET;
        }
}

static bool is_option(const char *word) {
    return strncmp(word, "--", 2) == 0;
}

const option *option_named(const char *name, int command) {
    size_t length = strcspn(name, "=");
    for (const option *o = options; o->name; o++)
        if ((o->commands & command) && !o->positional && strlen(o->name) == length &&
            strncmp(o->name, name, length) == 0)
            return o;
    return NULL;
}

/* The option that a bare word would be the value of, or NULL. */
static const option *vacant_position(settings *s, int command) {
    for (const option *o = options; o->name; o++)
        if ((o->commands & command) && o->positional && !*(char **)field_of(s, o)) return o;
    return NULL;
}

static bool has_same_value(settings *a, settings *b, const option *o) {
    if (o->kind == COUNT) return *(int64_t *)field_of(a, o) == *(int64_t *)field_of(b, o);
    if (o->kind == NUMBER) return *(double *)field_of(a, o) == *(double *)field_of(b, o);
    return strcmp(*(const char **)field_of(a, o), *(const char **)field_of(b, o)) == 0;
}

/* Whoever gives two values may mean the later, or both. */
static bool take_repeat(settings *s, const option *o, const char *text) {
    bool is_single = o->kind != PATHS;
    for (int i = 0; i < s->list_count; i++) is_single = is_single && s->lists[i].option != o;
    settings again = *s;
    if (is_single && set_option(&again, o, text) && has_same_value(s, &again, o)) return true;
    note_mistake(s, "--%s is given twice; %s", o->name,
                 o->kind == PATHS ? "list all the paths after one"
                 : o->sweeps      ? "give it once, or list a sweep's values with commas"
                                  : "give it once");
    return false;
}

/* Gives an option its operands, out of `available` words. Returns how many it took, or -1. */
static int take_operands(settings *s, const option *o, char **words, int available) {
    if (o->kind == FLAG) {
        *(bool *)field_of(s, o) = true;
        return 0;
    }
    int count = 0;
    while (count < available && !is_option(words[count])) count++;
    if (count == 0) {
        note_mistake(s, "--%s needs a value: --%s %s", o->name, o->name, o->operand);
        return -1;
    }
    if (s->given[o - options]) return take_repeat(s, o, words[0]) ? 1 : -1;
    s->given[o - options] = true;
    if (o->sweeps && strchr(words[0], ',')) return set_list(s, o, words[0]) ? 1 : -1;
    if (o->kind != PATHS) return set_option(s, o, words[0]) ? 1 : -1;
    *(path_list *)field_of(s, o) = (path_list){(const char *const *)words, count};
    return count;
}

static bool has_required(settings *s, const char *command_name, int command) {
    for (const option *o = options; o->name; o++) {
        if (!(o->required_by & command)) continue;
        void *field = field_of(s, o);
        if (o->kind == PATHS ? ((path_list *)field)->count > 0 : *(char **)field != NULL) continue;
        if (o->positional)
            note_mistake(s, "%s needs %s, %s", command_name, o->operand, o->help);
        else
            note_mistake(s, "%s needs --%s %s", command_name, o->name, o->operand);
        return false;
    }
    return true;
}

bool parse_options(const char *command_name, int command, int argc, char **argv, settings *s) {
    set_defaults(s, command);
    for (int next = 0; next < argc;) {
        const option *o = argv[next][0] == '-' ? NULL : vacant_position(s, command);
        if (o) {
            if (!set_option(s, o, argv[next++])) return false;
            continue;
        }
        o = is_option(argv[next]) ? option_named(argv[next] + 2, command) : NULL;
        if (!o) {
            note_mistake(s, "%s %s; see train_sae %s --help",
                         argv[next][0] == '-' ? "unknown option" : "unexpected word", argv[next],
                         command_name);
            return false;
        }
        char *equals = strchr(argv[next], '=');
        if (equals && o->kind == FLAG) {
            note_mistake(s, "--%s takes no value", o->name);
            return false;
        }
        if (equals)
            argv[next] = equals + 1;
        else
            next++;
        int taken = take_operands(s, o, argv + next, argc - next);
        if (taken < 0) return false;
        next += taken;
    }
    return has_required(s, command_name, command);
}
