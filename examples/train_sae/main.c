/* train_sae: trains and evaluates sparse autoencoders. This file picks the subcommand, gives it a
   context and a device, and turns what went wrong into one line and an exit status. */
#include "commands.h"
#include "earlier_run.h"
#include "output.h"
#include "ranks.h"
#include "report/hooks.h"
#include "stops.h"
#include "watch.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

enum { DONE = 0, RUN_FAILED = 1, BAD_INPUT = 2 };

typedef struct {
    const char *name;
    int bit;
    void (*run)(saet_ctx *c, saet_device device, settings *s);
    const char *operands, *summary, *example, *first_phase;
} command;

static const command commands[] = {
    {"train", TRAIN, run_train, "--data PATH... --out DIR [options]",
     "Train a sparse autoencoder for SAELens; with lists such as --k 16,32, one for each value.",
     "--data activations/ --out sae/ --latents 24576 --k 32 --tokens 100M", "opening the data"},
    {"demo", DEMO, run_demo, "[options]",
     "Plant sparse features, train, and count how many are recovered. Needs no files.",
     "--out demo/", "running the demo"},
    {"eval", EVAL, run_eval, "--sae DIR --data PATH... [options]",
     "Measure a saved model: fvu, mse, l0, cosine, dead_fraction and rows.",
     "--sae sae/ --data heldout/ --json", "opening the model and the data"},
    {"encode", ENCODE, run_encode, "--sae DIR --data PATH... --out FILE [options]",
     "Write the rows' codes, in file order, as a matrix for scipy.sparse.load_npz.",
     "--sae sae/ --data activations/ --out codes.npz", "opening the model"},
    {"export", EXPORT, run_export, "--sae DIR --format sparsify|saelens --out DIR [options]",
     "Write a saved model in another tool's format.",
     "--sae sae/ --format sparsify --out for-sparsify/", "exporting"},
    {"report", REPORT, run_report, "DIR [options]",
     "Write report.html for a run or a sweep, which may still be going on.", "sae/",
     "writing the report"},
    {.name = NULL},
};

static void print_command_help(const command *cmd) {
    printf("Usage: train_sae %s %s\n\n%s\n", cmd->name, cmd->operands, cmd->summary);
    print_options(cmd->bit);
    printf("\nExample:\n  train_sae %s %s\n", cmd->name, cmd->example);
}

static void print_help(void) {
    printf("Usage:\n");
    for (const command *cmd = commands; cmd->name; cmd++)
        printf("  train_sae %s %s\n        %s\n", cmd->name, cmd->operands, cmd->summary);
    printf("  train_sae --version\n\ntrain_sae COMMAND --help lists a command's options, with their"
           " defaults.\nA count may end in K, M or B, for thousands, millions or billions.\n");
    printf("\nExamples:\n");
    for (const command *cmd = commands; cmd->name; cmd++)
        printf("  train_sae %s %s\n", cmd->name, cmd->example);
}

static bool asks_for_help(const char *word) {
    return strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0;
}

/* Replaces "auto" in the settings by what it came to. */
static saet_device open_device(saet_ctx *c, settings *s) {
    saet_alone_begin(c);
    saet_device device = saet_device_parse(c, s->device);
    saet_alone_end(c);
    need_one_kind_of_device(c, device);
    if (!saet_ok(c)) return device;
    s->device = saet_device_name(c, device);
    settle_precision(c, device, s);
    s->threads = saet_threads(c);
    return device;
}

static int exit_status(saet_status status) {
    switch (status) {
    case SAET_OK: return DONE;
    case SAET_ERROR_ARGUMENT:
    case SAET_ERROR_SHAPE:
    case SAET_ERROR_DTYPE:
    case SAET_ERROR_INPUT: return BAD_INPUT;
    default: return RUN_FAILED;
    }
}

/* Ranks meet first, so that one says it for all, and none is killed before it has. */
static int refuse_usage(const char *mistake) {
    saet_ctx *c = saet_ctx_new(NULL);
    saet_mpi *mpi = join_ranks(c);
    share_mistake(c, mistake);
    bool status_counts = leave_ranks(c, mpi);
    saet_ctx_free(c);
    complain("%s", mistake);
    return status_counts ? BAD_INPUT : DONE;
}

static int run_command(const command *cmd, int argc, char **argv) {
    for (int i = 0; i < argc; i++)
        if (asks_for_help(argv[i])) {
            print_command_help(cmd);
            return DONE;
        }
    settings s;
    if (!parse_options(cmd->name, cmd->bit, argc, argv, &s)) return refuse_usage(s.mistake);

    saet_ctx *c = saet_ctx_new(SAET_CONTEXT(.threads = s.threads == UNSET ? 0 : (int)s.threads));
    saet_mpi *mpi = join_ranks(c);
    share_mistake(c, NULL);
    need_same_options(c, cmd->bit, &s);
    if (!(cmd->bit & (TRAIN | EVAL | EXPORT))) need_one_rank(c, cmd->name);
    begin_phase(cmd->first_phase, NOTHING_TO_SAVE);
    saet_device device = open_device(c, &s);
    int status = c ? BAD_INPUT : RUN_FAILED;
    if (saet_ok(c)) {
        cmd->run(c, device, &s);
        status = exit_status(saet_wait(c));
    }
    run_outcome outcome = outcome_of(c, device);
    bool status_counts = leave_ranks(c, mpi);
    /* Freeing the context may abort a job of ranks. One process's report may need its memory. */
    if (outcome.ranks > 1) finish_report(&s, &outcome);
    saet_ctx_free(c);
    if (outcome.ranks == 1) finish_report(&s, &outcome);
    end_phases();
    free_earlier_run(s.earlier);
    if (status != DONE) complain("%s", outcome.error);
    if (!status_counts) return DONE;
    return s.stopped_by ? STOPPED_BY_SIGNAL + s.stopped_by : status;
}

static int dispatch(int argc, char **argv) {
    if (argc < 2) return refuse_usage("give a command, such as demo; see train_sae --help");
    for (const command *cmd = commands; cmd->name; cmd++)
        if (strcmp(argv[1], cmd->name) == 0) return run_command(cmd, argc - 2, argv + 2);
    if (asks_for_help(argv[1])) {
        print_help();
    } else if (strcmp(argv[1], "--version") == 0) {
        printf("train_sae %s\n", saet_version());
    } else {
        char mistake[256];
        (void)snprintf(mistake, sizeof mistake, "unknown command %.200s; see train_sae --help",
                       argv[1]);
        return refuse_usage(mistake);
    }
    return DONE;
}

/* A file that took a closed stream's descriptor would be given our messages. These stand-ins are
   open the wrong way round, so that using them still fails. */
static void occupy_closed_streams(void) {
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        if (fcntl(fd, F_GETFD) < 0)
            (void)open("/dev/null", fd == STDIN_FILENO ? O_WRONLY : O_RDONLY);
}

/* The loader keeps as many shards open as it may. */
static void allow_all_descriptors(void) {
    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) != 0) return;
    files.rlim_cur = files.rlim_max;
    (void)setrlimit(RLIMIT_NOFILE, &files);
}

int main(int argc, char **argv) {
    occupy_closed_streams();
    allow_all_descriptors();
    int status = dispatch(argc, argv);
    if (fflush(stdout) == 0 && !ferror(stdout)) return status;
    complain("cannot write the result: %s", strerror(errno));
    return RUN_FAILED;
}
