#include "run/inspection.h"

#include "io/common.h"

#include <stdio.h>
#include <utf8proc.h>

enum { TOKEN_COLUMNS = 18 };

/* In quotes, and with an escape for each character that could steer a terminal. Returns its width.
 */
static int print_quoted(FILE *out, const json_t *string) {
    const utf8proc_uint8_t *at = (const utf8proc_uint8_t *)json_string_value(string);
    int columns = fprintf(out, "\"");
    utf8proc_int32_t letter;
    for (utf8proc_ssize_t bytes; at && *at && (bytes = utf8proc_iterate(at, -1, &letter)) > 0;
         at += bytes) {
        utf8proc_category_t category = utf8proc_category(letter);
        if (letter == '\n' || letter == '"' || letter == '\\') {
            columns += fprintf(out, "\\%c", letter == '\n' ? 'n' : letter);
        } else if (category == UTF8PROC_CATEGORY_CC || category == UTF8PROC_CATEGORY_CF) {
            columns += fprintf(out, "\\u%04x", (unsigned)letter);
        } else {
            (void)fwrite(at, 1, (size_t)bytes, out);
            columns += utf8proc_charwidth(letter);
        }
    }
    return columns + fprintf(out, "\"");
}

static void print_token(FILE *out, const json_t *token) {
    int columns = print_quoted(out, json_object_get(token, "text"));
    const json_t *latents = json_object_get(token, "latents");
    for (size_t i = 0; i < json_array_size(latents); i++) {
        const json_t *one = json_array_get(latents, i);
        (void)fprintf(out, "%*s%lld=%.3g",
                      i == 0 && columns < TOKEN_COLUMNS ? TOKEN_COLUMNS + 2 - columns : 2, "",
                      json_integer_value(json_object_get(one, "latent")),
                      json_number_value(json_object_get(one, "value")));
    }
    (void)fputc('\n', out);
}

static void print_tokens(FILE *out, const json_t *found) {
    const json_t *tokens = json_object_get(found, "tokens");
    for (size_t i = 0; i < json_array_size(tokens); i++)
        print_token(out, json_array_get(tokens, i));
}

static void print_continuation(FILE *out, const json_t *found, const char *key) {
    if (!json_object_get(found, key)) return;
    (void)fprintf(out, "%-*s", TOKEN_COLUMNS + 2, key);
    print_quoted(out, json_object_get(found, key));
    (void)fputc('\n', out);
}

static void print_inspection(FILE *out, const void *found) {
    print_tokens(out, found);
    const json_t *layers = json_object_get(found, "layers");
    for (size_t i = 0; i < json_array_size(layers); i++) {
        const json_t *layer = json_array_get(layers, i);
        (void)fprintf(out, "%s\n", json_string_value(json_object_get(layer, "hook")));
        print_tokens(out, layer);
        (void)fputc('\n', out);
    }
    print_continuation(out, found, "continuation");
    print_continuation(out, found, "steered");
}

char *saet_inspection_as_text(saet_ctx *c, const json_t *found) {
    return saet_io_printed(c, print_inspection, found, "the result");
}
