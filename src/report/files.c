/* Paths in a run's folder, and small helpers for JSON. */
#include "report/files.h"

#include "io/common.h"

#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

file_path saet_child_path(saet_ctx *c, const char *folder, const char *name) {
    file_path path;
    const char *slash = *folder && folder[strlen(folder) - 1] == '/' ? "" : "/";
    if (snprintf(path.text, sizeof path.text, "%s%s%s", folder, slash, name) >=
        (int)sizeof path.text)
        saet_fail(c, SAET_ERROR_ARGUMENT, "the path of the folder that holds %s is too long", name);
    return path;
}

bool saet_folder_has(saet_ctx *c, const char *folder, const char *name) {
    file_path path = saet_child_path(c, folder, name);
    struct stat info; /* reading a device or a pipe might never end */
    return saet_ok(c) && stat(path.text, &info) == 0 &&
           (S_ISREG(info.st_mode) || S_ISDIR(info.st_mode));
}

void saet_remove_if_there(saet_ctx *c, const char *folder, const char *name) {
    file_path path = saet_child_path(c, folder, name);
    if (saet_ok(c) && unlink(path.text) != 0 && errno != ENOENT)
        saet_fail(c, SAET_ERROR_IO, "cannot remove %s: %s", path.text, strerror(errno));
}

json_t *saet_read_object_if_there(saet_ctx *c, const char *folder, const char *name) {
    if (!saet_folder_has(c, folder, name)) return NULL;
    file_path path = saet_child_path(c, folder, name);
    json_t *value = saet_json_read(c, path.text);
    if (json_is_object(value)) return value;
    saet_fail(c, SAET_ERROR_INPUT, "%s does not hold a JSON object", path.text);
    json_decref(value);
    return NULL;
}

double saet_number_in(const json_t *object, const char *key) {
    const json_t *value = json_object_get(object, key);
    return json_is_number(value) ? json_number_value(value) : NAN;
}

char *saet_compact_json(saet_ctx *c, const json_t *value) {
    if (!saet_ok(c)) return NULL;
    char *text = json_dumps(value, JSON_COMPACT | JSON_REAL_PRECISION(5));
    if (!text) saet_fail(c, SAET_ERROR_MEMORY, "out of memory for the report");
    return text;
}

char *saet_json_text_with(saet_ctx *c, const char *object, const char *key, const char *value) {
    if (!saet_ok(c)) return NULL;
    return saet_io_format(c, "{\"%s\":%s,%s", key, value ? value : "null", object + 1);
}
