#include "cli/report_page.h"

#include "saetape/io.h"

#include <stdio.h>
#include <stdlib.h>

json_t *page_data(const char *folder) {
    static json_t *data;
    shell_ok(formatted(
        "sed -n 's|</script.*||; s|^<script id=\"data\"[^>]*>||p' %s/report.html >data", folder));
    json_decref(data);
    return data = read_json_file("data");
}

json_t *at(json_t *value, const char *path) {
    char parts[128], *rest = parts;
    (void)snprintf(parts, sizeof parts, "%s", path);
    for (const char *key; (key = strsep(&rest, "/"));)
        value = json_is_array(value) ? json_array_get(value, strtoul(key, NULL, 10))
                                     : json_object_get(value, key);
    ck_assert_msg(value, "the page has no %s", path);
    return value;
}

const char *titles_of(json_t *run) {
    static char titles[1024];
    char *end = stpcpy(titles, "");
    for (size_t i = 0; i < json_array_size(at(run, "findings")); i++) {
        json_t *finding = json_array_get(at(run, "findings"), i);
        end = stpcpy(stpcpy(end, json_string_value(at(finding, "title"))), ";");
    }
    return titles;
}

void make_up(made_up_run run, int lines, int64_t latents) {
    shell_ok(
        formatted("mkdir run && cd run && echo '{\"d_in\": 1000}' >cfg.json && "
                  "echo '{\"steps\": 100, \"decay\": 0.2, \"k\": 10%s}' >run.json && "
                  "awk 'BEGIN { for (s = 1; s <= %d; s++) printf \"{\\\"step\\\": %%d, "
                  "\\\"tokens\\\": %%d, \\\"lr\\\": 0.01, \\\"fvu\\\": %%g, \\\"l0\\\": %%g, "
                  "\\\"dead_fraction\\\": %%g}\\n\", s, 8 * s, (%s), (%s), (%s) }' >metrics.jsonl",
                  run.settings, lines, run.fvu, run.l0, run.dead));
    saet_named_tensor rates = {"sparsity",
                               saet_full(c, run.log_rate, SAET_SHAPE(latents), SAET_F32, dev)};
    saet_save_safetensors(c, scratch_path("run/sparsity.safetensors"), &rates, 1, NULL);
}
