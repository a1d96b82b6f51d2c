/* Writing the page, with its data as JSON in a script element. */
#include "report/page.h"

#include "report/files.h"
#include "saetape/io.h"

#include <stdlib.h>
#include <string.h>

/* Only "<" can end a script element or change how it is parsed, and JSON has it only in strings.
   free() releases the result. */
static char *escaped_for_script(saet_ctx *c, const char *json) {
    static const char escape[] = "\\u003c";
    size_t size = 1;
    for (const char *at = json; *at; at++) size += *at == '<' ? strlen(escape) : 1;
    char *escaped = saet_realloc(c, NULL, size, 1), *out = escaped;
    if (!escaped) return NULL;
    for (; *json; json++)
        if (*json == '<')
            out = stpcpy(out, escape);
        else
            *out++ = *json;
    *out = '\0';
    return escaped;
}

void saet_write_page(saet_ctx *c, const char *folder, const json_t *data, const char *passages) {
    char *rest = saet_compact_json(c, data);
    char *json = saet_json_text_with(c, rest, "passages", passages);
    free(rest);
    char *escaped = json ? escaped_for_script(c, json) : NULL;
    free(json);
    if (!escaped) return;
    const char *parts[] = {(const char *)saet_page_before_data, escaped,
                           (const char *)saet_page_after_data};
    saet_writer *writer = saet_writer_open(c, saet_child_path(c, folder, PAGE_FILE).text);
    for (size_t i = 0; i < sizeof parts / sizeof *parts; i++)
        saet_writer_write(c, writer, parts[i], strlen(parts[i]));
    saet_writer_commit(c, writer);
    free(escaped);
}
