#include "io/catalog.h"

#include "io/common.h"
#include "io/foreign.h"
#include "io/npy.h"
#include "io/npz.h"
#include "io/safetensors.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

file_format saet_format_of(const unsigned char prefix[FORMAT_PREFIX_BYTES]) {
    if (memcmp(prefix, NPY_MAGIC, strlen(NPY_MAGIC)) == 0) return FORMAT_NPY;
    /* safetensors has no magic number: only a length that fits 32 bits, and then an object. */
    if (little_endian(prefix + 4, 4) == 0 && prefix[8] == '{' && prefix[9] &&
        strchr("\"} \t\r\n", prefix[9]))
        return FORMAT_SAFETENSORS;
    if (memcmp(prefix, "PK\3\4", 4) == 0 || memcmp(prefix, "PK\5\6", 4) == 0) return FORMAT_NPZ;
    return FORMAT_UNKNOWN;
}

file_format saet_format_of_store(saet_ctx *c, const store *file) {
    unsigned char prefix[FORMAT_PREFIX_BYTES] = {0};
    saet_store_read(c, file, 0, prefix, (size_t)min_i64(file->size, sizeof prefix));
    return saet_format_of(prefix);
}

static bool read_entries(saet_ctx *c, catalog *cat, store *file) {
    switch (saet_format_of_store(c, file)) {
    case FORMAT_NPY: return saet_npy_read(c, cat);
    case FORMAT_NPZ: return saet_npz_read(c, cat);
    case FORMAT_SAFETENSORS: return saet_safetensors_read(c, cat);
    default: return saet_refuse_unknown(c, file);
    }
}

static int compare_names(const void *left, const void *right) {
    return strcmp((*(const entry *const *)left)->name, (*(const entry *const *)right)->name);
}

bool saet_catalog_read(saet_ctx *c, catalog *cat, store *file) {
    *cat = (catalog){.file = file};
    if (!read_entries(c, cat, file)) return false;
    cat->by_name = saet_io_zeroed(c, cat->count, sizeof(entry *));
    if (!cat->by_name) return false;
    for (int i = 0; i < cat->count; i++) cat->by_name[i] = &cat->entries[i];
    qsort(cat->by_name, (size_t)cat->count, sizeof(entry *), compare_names);
    return true;
}

void saet_catalog_free(catalog *cat) {
    free(cat->by_name);
    for (int i = 0; i < cat->count; i++) free(cat->entries[i].name);
    free(cat->entries);
    json_decref(cat->metadata);
    if (cat->zip) zip_discard(cat->zip);
    *cat = (catalog){0};
}

const entry *saet_catalog_find(const catalog *cat, const char *name) {
    if (cat->by_name) {
        const entry *wanted = &(entry){.name = (char *)name};
        const entry **found =
            bsearch(&wanted, cat->by_name, (size_t)cat->count, sizeof(entry *), compare_names);
        return found ? *found : NULL;
    }
    for (int i = 0; i < cat->count; i++)
        if (strcmp(cat->entries[i].name, name) == 0) return &cat->entries[i];
    return NULL;
}

void saet_catalog_refuse(saet_ctx *c, const catalog *cat, const char *problem, const char *advice) {
    char list[240] = "nothing";
    size_t used = 0;
    for (int i = 0; i < cat->count && used < sizeof list; i++) {
        const entry *e = &cat->entries[i];
        used += (size_t)snprintf(list + used, sizeof list - used, "%s%s %s%s", i ? ", " : "",
                                 *e->name ? e->name : "one array,", e->type_name,
                                 saet_shape_text(e->shape).text);
    }
    saet_fail(c, SAET_ERROR_INPUT, "%s %s; it holds %s%s%s", cat->file->name, problem, list,
              used < sizeof list ? "" : "...", advice);
}

bool saet_entry_count(saet_ctx *c, entry *e, const char *file_name) {
    /* An axis of size 0 does not excuse the others, whose product is a stride. */
    int64_t extent = 1;
    e->count = 1;
    for (int axis = 0; axis < e->shape.rank; axis++) {
        int64_t size = e->shape.dims[axis];
        if (size < 0 || size > MAX_FILE_BYTES / 8 / extent)
            return REFUSE(c, "%s is damaged: its header gives an impossible shape", file_name);
        extent *= max_i64(size, 1);
        e->count *= size;
    }
    return true;
}

bool saet_entry_readable(saet_ctx *c, const entry *e, const char *file_name) {
    return e->type || REFUSE(c,
                             "%s%s%s has elements of type %s, which cannot be read: save a plain "
                             "array of f16, bf16, f32 or f64",
                             file_name, *e->name ? ": " : "", e->name, e->type_name);
}

bool saet_check_file_size(saet_ctx *c, const char *name, int64_t described, int64_t actual) {
    return described == actual ||
           REFUSE(c, "%s has %" PRId64 " bytes, but its header describes %" PRId64 ": %s", name,
                  actual, described,
                  actual < described ? "it was cut short, so copy or make it again"
                                     : "if it is several files in one, send it through a pipe");
}
