/* Gathering a page's data for a run, or for a suite or a sweep and each of its runs. */
#include "report/report.h"

#include "io/c_locale.h"
#include "io/common.h"
#include "report/files.h"
#include "report/findings.h"
#include "report/page.h"
#include "report/passages.h"
#include "report/two_models.h"
#include "sae/formats/suite.h"

#include <dirent.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

static json_t *name_of(const char *folder) {
    char whole[PATH_MAX];
    return saet_json_string(realpath(folder, whole) ? strrchr(whole, '/') + 1 : folder);
}

/* The page links to this name, which is not the folder's own behind a symbolic link. */
static json_t *last_part_of(const char *path) {
    const char *slash = strrchr(path, '/');
    return saet_json_string(slash ? slash + 1 : path);
}

/* Returns what the page above shows of the run. */
static json_t *write_run_page(saet_ctx *c, const run_record *run, search *found) {
    json_t *summary = saet_run_record_to_json(c, run), *data = json_object();
    saet_json_set(c, summary, "name", name_of(run->folder));
    saet_json_set(c, summary, "findings", saet_find_problems(c, run));
    saet_json_set(c, data, "run", json_incref(summary));
    char *passages = saet_passages_of(c, run, found);
    json_t *comparison = saet_compare_two_models(c, run, found->job);
    if (comparison) saet_json_set(c, data, "two_models", comparison);
    saet_write_page(c, run->folder, data, passages);
    free(passages);
    json_decref(data);
    saet_json_set(c, summary, "name", last_part_of(run->folder));
    return summary;
}

/* Appends each run's summary. One search serves all the members of a suite that trained together.
 */
static void write_run_pages(saet_ctx *c, const char *const *folders, int count, report_job *job,
                            json_t *summaries) {
    run_record *runs = saet_ok(c) && count > 0 ? saet_io_zeroed(c, count, sizeof *runs) : NULL;
    if (!runs) return;
    for (int i = 0; i < count; i++) saet_read_run_record(c, folders[i], job, &runs[i]);
    for (int first = 0, end = 1; first < count && saet_ok(c); first = end++) {
        while (end < count && runs[first].is_member && runs[end].is_member) end++;
        search found = {.count = 0};
        saet_seek_passages(c, runs + first, end - first, job, &found);
        for (int i = first; i < end; i++)
            saet_json_append(c, summaries, write_run_page(c, &runs[i], &found));
        saet_end_search(c, &found);
    }
    for (int i = 0; i < count; i++) saet_free_run_record(c, &runs[i]);
    free(runs);
}

void saet_write_run_report(saet_ctx *c, const char *folder, report_job *job) {
    json_t *unused = json_array();
    write_run_pages(c, &folder, 1, job, unused);
    json_decref(unused);
}

static json_t *write_member_pages(saet_ctx *c, const char *folder, report_job *job) {
    json_t *paths = saet_suite_paths(c, folder), *members = json_array();
    const char *folders[SAET_MAX_LAYERS];
    int count = 0;
    for (size_t i = 0; i < json_array_size(paths) && saet_ok(c); i++) {
        folders[count] = json_string_value(json_array_get(paths, i));
        count += saet_folder_has(c, folders[count], "run.json");
    }
    write_run_pages(c, folders, count, job, members);
    json_decref(paths);
    /* The curves stay on the members' own pages: a sweep of suites may have thousands. */
    for (size_t i = 0; i < json_array_size(members); i++) {
        json_object_del(json_array_get(members, i), "history");
        json_object_del(json_array_get(members, i), "firing");
    }
    return members;
}

/* Takes over `runs` and `suites`. */
static void write_overview_page(saet_ctx *c, const char *folder, json_t *runs, json_t *suites) {
    size_t count = json_array_size(runs);
    for (size_t i = 0; i < json_array_size(suites); i++)
        count += json_array_size(json_object_get(json_array_get(suites, i), "members"));
    json_t *data = json_object();
    saet_json_set(c, data, "name", name_of(folder));
    saet_json_set(c, data, "runs", runs);
    saet_json_set(c, data, "suites", suites);
    if (count == 0)
        saet_fail(c, SAET_ERROR_INPUT,
                  "%s holds no run: there is no run.json in it, or in a folder of it", folder);
    saet_write_page(c, folder, data, NULL);
    json_decref(data);
}

/* Returns what the page above shows of the suite. It gains a "name" there. */
static json_t *write_suite_pages(saet_ctx *c, const char *folder, report_job *job) {
    json_t *file = saet_read_object_if_there(c, folder, SUITE_FILE), *suite = json_object();
    json_t *held_out = json_object_get(file, "held_out"), *only = json_array();
    saet_json_set(c, suite, "held_out", held_out ? json_incref(held_out) : json_null());
    json_decref(file);
    saet_json_set(c, suite, "members", write_member_pages(c, folder, job));
    saet_json_append(c, only, json_incref(suite));
    write_overview_page(c, folder, json_array(), only);
    return suite;
}

static int is_visible(const struct dirent *entry) {
    return entry->d_name[0] != '.';
}

static void write_sweep_pages(saet_ctx *c, const char *folder, report_job *job) {
    struct dirent **entries = NULL;
    int count = scandir(folder, &entries, is_visible, versionsort);
    if (count < 0) saet_fail(c, SAET_ERROR_INPUT, "cannot open %s: %s", folder, strerror(errno));
    for (int i = 0; i < count; i++) {
        file_path below = saet_child_path(c, folder, entries[i]->d_name);
        job->runs_in_sweep += saet_folder_has(c, below.text, "run.json") ||
                              saet_folder_has(c, below.text, SUITE_FILE);
    }
    json_t *runs = json_array(), *suites = json_array();
    for (int i = 0; i < count; i++) {
        file_path below = saet_child_path(c, folder, entries[i]->d_name);
        if (saet_folder_has(c, below.text, "run.json")) {
            write_run_pages(c, (const char *[]){below.text}, 1, job, runs);
        } else if (saet_folder_has(c, below.text, SUITE_FILE)) {
            json_t *suite = write_suite_pages(c, below.text, job);
            saet_json_set(c, suite, "name", last_part_of(below.text));
            saet_json_append(c, suites, suite);
        }
        free(entries[i]);
    }
    free(entries);
    write_overview_page(c, folder, runs, suites);
}

void saet_write_overview(saet_ctx *c, const char *folder, report_job *job) {
    if (saet_folder_has(c, folder, SUITE_FILE))
        json_decref(write_suite_pages(c, folder, job));
    else
        write_sweep_pages(c, folder, job);
}

void saet_report_write(saet_ctx *c, const char *folder, const saet_report_options *options) {
    if (!folder || !*folder) saet_fail(c, SAET_ERROR_ARGUMENT, "a report needs a folder");
    if (!folder || !saet_ok(c)) return;
    report_job job = {.seeks_passages = true};
    if (options) job.options = *options;
    locale_t callers = use_c_locale();
    if (saet_folder_has(c, folder, "run.json"))
        saet_write_run_report(c, folder, &job);
    else
        saet_write_overview(c, folder, &job);
    restore_locale(callers);
}
