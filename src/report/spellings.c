/* Choosing from a whole vocabulary the entries that a page needs. */
#include "report/spellings.h"

#include "io/common.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

json_t *saet_parse_vocabulary(saet_ctx *c, const char *text, const report_job *job) {
    const char *source = "the data's metadata \"vocabulary\"";
    if (!text || !saet_ok(c)) return NULL;
    json_t *vocabulary = saet_json_parse(c, text, strlen(text), source);
    if (json_is_array(vocabulary)) return vocabulary;
    saet_fail(c, SAET_ERROR_INPUT, "%s is not a JSON array", source);
    saet_error_to_warning(c, job, "the report shows token ids");
    json_decref(vocabulary);
    return NULL;
}

static void mark(int64_t id, bool *is_shown, size_t count) {
    if ((size_t)id < count) is_shown[id] = true;
}

void saet_add_spellings(saet_ctx *c, const json_t *vocabulary, const token_effects *effects,
                        json_t *passages) {
    size_t count = json_array_size(vocabulary);
    bool *is_shown = saet_io_zeroed(c, (int64_t)count, sizeof *is_shown);
    if (!is_shown) return;
    const json_t *tokens = json_object_get(passages, "tokens");
    for (size_t i = 0; i < json_array_size(tokens); i++)
        mark(json_integer_value(json_array_get(tokens, i)), is_shown, count);
    for (int64_t i = 0; i < effects->count; i++) {
        mark(effects->promoted[i], is_shown, count);
        mark(effects->suppressed[i], is_shown, count);
    }
    json_t *shown = json_object();
    for (size_t id = 0; id < count; id++) {
        json_t *entry = json_array_get(vocabulary, id);
        if (!is_shown[id] || json_is_null(entry)) continue;
        char key[24];
        (void)snprintf(key, sizeof key, "%zu", id);
        saet_json_set(c, shown, key, json_incref(entry));
    }
    saet_json_set(c, passages, "vocabulary", shown);
    free(is_shown);
}
