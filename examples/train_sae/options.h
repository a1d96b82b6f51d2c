/* The command line: one table of options drives parsing, --help and run.json. */
#ifndef TRAIN_SAE_OPTIONS_H
#define TRAIN_SAE_OPTIONS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* No option takes a negative number, so this stands for one that is left to be worked out. */
enum { UNSET = -1 };

typedef struct {
    const char *const *paths;
    int count;
} path_list;

typedef struct option option;

/* The values of an option that a sweep goes through. */
typedef struct {
    const option *option;
    const char *values; /* strings, one after another */
    int count;
} value_list;

enum { MOST_LISTS = 8, MOST_OPTIONS = 96 };

/* Each option's value. Text that was not given is NULL. */
typedef struct {
    path_list data;
    const char *out, *sae, *arch, *device, *precision, *normalize;
    const char *key, *dtype, *model_name, *hook_name;
    const char *format, *init;
    int64_t latents, k, batch, seed, steps, tokens, epochs, warmup, dead_after;
    int64_t threads, buffer, holdout, width;
    double lr, decay, adam_eps, clip, aux_weight, drop_outliers;
    bool no_shuffle, overwrite, json;
    int64_t checkpoint_every, keep;
    bool resume, retune;
    /* For some architectures only. */
    path_list target;
    const char *target_key;
    int64_t target_width;
    double l1, bandwidth;
    int64_t harmonics, inference_sweeps;
    bool skip;
    /* The options that were given a list. Their fields above hold its last value. */
    value_list lists[MOST_LISTS];
    int list_count;
    bool given[MOST_OPTIONS]; /* on the command line, for each entry of the table */
    /* Not options, but what a command finds out. */
    const char *precision_asked; /* before "auto" is worked out */
    struct earlier_run *earlier; /* what a resumed run was given, or NULL */
    bool resumed;                /* there is a checkpoint to go on from */
    bool owes_report;            /* a run has started in --out */
    int stopped_by;              /* the signal after which the run saved and stopped, or 0 */
    char mistake[512];           /* why the command line was refused */
} settings;

/* One bit for each subcommand. */
enum { TRAIN = 1, DEMO = 2, EVAL = 4, ENCODE = 8, EXPORT = 16, REPORT = 32 };

typedef enum {
    FLAG,   /* bool */
    TEXT,   /* const char * */
    CHOICE, /* const char *: one of the words in `operand`, which are joined by | */
    PATHS,  /* path_list */
    COUNT,  /* int64_t */
    NUMBER  /* double */
} option_kind;

struct option {
    const char *name; /* without its dashes; NULL ends the table */
    size_t offset;    /* in `settings` */
    option_kind kind;
    const char *operand;
    int commands;
    const char *help;
    const char *heading;   /* starts a group in --help */
    const char *initial;   /* the default, as it would be typed */
    const char *otherwise; /* or the default in words */
    int required_by;
    double least, most;  /* a `most` of 0 is no limit */
    bool positional;     /* TEXT that is typed without the option's name */
    bool sweeps;         /* takes a list, as it has no bearing on the batches */
    bool binds_resume;   /* a resumed run must be given it as the first was */
    bool each_ranks_own; /* ranks need not agree on it */
};

extern const option options[];

/* Reads the words after the subcommand, and may change them. If they are wrong, it returns
   false, with the reason in `mistake`. */
bool parse_options(const char *command_name, int command, int argc, char **argv, settings *s);
/* Sets one option from its text. It fails in the same way. */
bool set_option(settings *s, const option *o, const char *text);
/* Gives an option a list of values, which it splits in place. It fails in the same way. */
bool set_list(settings *s, const option *o, char *text);
/* The entry of a subcommand's option, whose name ends at any "=". NULL if it has none. */
const option *option_named(const char *name, int command);
/* A list's value at `index`, as it was typed. */
const char *listed_value(const value_list *list, int index);
/* Lists a subcommand's options with their defaults. */
void print_options(int command);

#endif
