/* The report's files in a run's folder, and the helpers for reading and writing them. */
#ifndef SAETAPE_REPORT_FILES_H
#define SAETAPE_REPORT_FILES_H

#include "io/json.h"

#include <limits.h>

#define PAGE_FILE "report.html"
#define NOTES_FILE "report_notes.json"
#define PASSAGES_FILE "report_passages.json"
#define SAMPLE_FILE "report_sample.safetensors"

typedef struct {
    char text[PATH_MAX];
} file_path;

/* "folder/name". It is returned by value, so there is nothing to free. */
file_path saet_child_path(saet_ctx *c, const char *folder, const char *name);
/* True if the folder has a regular file or a folder of that name. */
bool saet_folder_has(saet_ctx *c, const char *folder, const char *name);
void saet_remove_if_there(saet_ctx *c, const char *folder, const char *name);
/* The JSON object in a file, or NULL with no error if there is no such file. */
json_t *saet_read_object_if_there(saet_ctx *c, const char *folder, const char *name);

/* The number at a key, or NaN, with which every comparison is false. `object` may be NULL. */
double saet_number_in(const json_t *object, const char *key);
/* JSON with no spaces and five digits to a number, which free() releases. NULL on error. */
char *saet_compact_json(saet_ctx *c, const json_t *value);
/* The text of an object that is not empty, with one more member, whose value is JSON text or NULL.
   free() releases it. */
char *saet_json_text_with(saet_ctx *c, const char *object, const char *key, const char *value);

#endif
