/* Writing .npz files. A zip's members come one after another, while the arrays of a sparse matrix
   grow side by side. So the first array grows in the archive itself, and each of the others in a
   scratch file, from which it is copied at the end. */
#include "io/common.h"
#include "io/npy.h"
#include "io/pieces.h"
#include "io/spool.h"
#include "io/writer.h"
#include "io/zip_records.h"

#include <stdlib.h>
#include <string.h>
#include <zlib.h>

enum { NUMPY_BYTE_STRING = 'S' };

typedef struct {
    int kind;
    size_t item_bytes;
    saet_shape shape;
} array_type;

typedef struct growing_array {
    array_type type;
    stored_member member;
    store scratch;
    spool *elements; /* into the scratch file if that is open, or else into the archive */
    struct growing_array *next;
} growing_array;

struct saet_npz {
    saet_writer *archive;
    growing_array *first;
    bool lost_elements; /* an append failed part way, and the error may have been cleared */
};

static void free_array(growing_array *array) {
    saet_spool_free(array->elements);
    saet_store_close(&array->scratch);
    free(array->member.name);
    free(array);
}

static void free_npz(saet_ctx *c, void *object) {
    saet_npz *npz = object;
    while (npz->first) {
        growing_array *array = npz->first;
        npz->first = array->next;
        free_array(array);
    }
    saet_writer_discard(c, npz->archive);
}

static const saet_object_type npz_type = {".npz writer", free_npz};

saet_npz *saet_npz_open(saet_ctx *c, const char *path) {
    /* The writer comes first, so that it is there for as long as the spools. */
    saet_writer *archive = saet_writer_open(c, path);
    saet_npz *npz = saet_object_new(c, &npz_type, sizeof *npz);
    if (npz)
        npz->archive = archive;
    else
        saet_writer_discard(c, archive);
    return npz;
}

/* The link to the array of that name, or the null one at the end of the list. */
static growing_array **find(saet_npz *npz, const char *name) {
    size_t length = strlen(name);
    growing_array **link = &npz->first;
    for (; *link; link = &(*link)->next) {
        const char *member_name = (*link)->member.name;
        if (strncmp(member_name, name, length) == 0 && strcmp(member_name + length, ".npy") == 0)
            break;
    }
    return link;
}

/* Leaves room at the end of the archive for a member's two headers, and spools what follows. */
static spool *start_member(saet_ctx *c, store *archive, stored_member *member) {
    int64_t headers = saet_zip_header_bytes(member) + NPY_WRITTEN_HEADER_BYTES;
    spool *elements = saet_spool_new(c, archive, SPOOL_LASTING);
    member->offset = archive->size;
    if (elements) archive->size += headers;
    return elements;
}

static growing_array *new_array(saet_ctx *c, saet_npz *npz, const char *name, array_type type) {
    growing_array *array = saet_io_zeroed(c, 1, sizeof *array);
    if (!array) return NULL;
    array->type = type;
    array->member.name = saet_io_format(c, "%s.npy", name);
    if (array->member.name && !npz->first)
        array->elements = start_member(c, &npz->archive->file, &array->member);
    else if (array->member.name && saet_store_open_scratch(c, &array->scratch, npz->archive->path))
        array->elements = saet_spool_new(c, &array->scratch, SPOOL_SCRATCH);
    if (array->elements) return array;
    free_array(array);
    return NULL;
}

static bool continues(const array_type *array, const array_type *more) {
    bool same = array->kind == more->kind && array->item_bytes == more->item_bytes &&
                array->shape.rank == more->shape.rank && array->shape.rank > 0;
    for (int axis = 1; same && axis < array->shape.rank; axis++)
        same = array->shape.dims[axis] == more->shape.dims[axis];
    return same;
}

/* The array that `more` starts or continues, with its shape brought up to date. */
static growing_array *extend(saet_ctx *c, saet_npz *npz, const char *name, array_type more) {
    if (!saet_object_check(c, &npz_type, npz)) return NULL;
    if (!name || strlen(name) + strlen(".npy") > ZIP_MAX_NAME_BYTES) {
        saet_fail(c, SAET_ERROR_ARGUMENT, "an array for %s has %s", npz->archive->path,
                  name ? "too long a name" : "a null name");
        return NULL;
    }
    growing_array **link = find(npz, name);
    if (!*link) return *link = new_array(c, npz, name, more);
    if (!continues(&(*link)->type, &more)) {
        saet_fail(c, SAET_ERROR_SHAPE,
                  "cannot append to %s in %s: the dtype and all axes but the first must match",
                  name, npz->archive->path);
        return NULL;
    }
    (*link)->type.shape.dims[0] += more.shape.dims[0];
    return *link;
}

void saet_npz_append(saet_ctx *c, saet_npz *npz, const char *name, saet_tensor t) {
    const element *type = saet_element_of_dtype(saet_dtype_of(c, t));
    growing_array *array =
        extend(c, npz, name, (array_type){type->kind, (size_t)type->bytes, saet_shape_of(c, t)});
    if (array && !saet_pieces_spool(c, t, array->elements)) npz->lost_elements = true;
}

void saet_npz_add_text(saet_ctx *c, saet_npz *npz, const char *name, const char *text) {
    if (!text) {
        saet_fail(c, SAET_ERROR_ARGUMENT, "the text for a .npz file is null");
        return;
    }
    size_t bytes = *text ? strlen(text) : 1; /* NumPy saves an empty string as one zero */
    growing_array *array =
        extend(c, npz, name, (array_type){.kind = NUMPY_BYTE_STRING, .item_bytes = bytes});
    if (array && !saet_spool_write(c, array->elements, text, bytes)) npz->lost_elements = true;
}

static bool move_into_archive(saet_ctx *c, store *archive, growing_array *array) {
    if (!saet_spool_flush(c, array->elements)) return false;
    saet_spool_free(array->elements);
    array->elements = start_member(c, archive, &array->member);
    return array->elements && saet_spool_copy(c, array->elements, &array->scratch, 0);
}

/* Fills in the headers of the archive's last member. */
static bool finish_member(saet_ctx *c, store *archive, growing_array *array) {
    const array_type *type = &array->type;
    stored_member *member = &array->member;
    int64_t npy_at = member->offset + saet_zip_header_bytes(member);
    if (!saet_spool_flush(c, array->elements) ||
        !saet_npy_write_header(c, archive, npy_at, type->kind, type->item_bytes, type->shape))
        return false;
    member->bytes = archive->size - npy_at;
    uint32_t header_crc = saet_store_crc(c, archive, npy_at, NPY_WRITTEN_HEADER_BYTES, 0);
    member->crc = (uint32_t)crc32_combine(header_crc, saet_spool_crc(array->elements),
                                          member->bytes - NPY_WRITTEN_HEADER_BYTES);
    return saet_ok(c) && saet_zip_write_header(c, archive, member);
}

static void finish_archive(saet_ctx *c, saet_npz *npz) {
    store *archive = &npz->archive->file;
    if (!npz->first) saet_fail(c, SAET_ERROR_STATE, "%s was given no arrays", archive->name);
    if (npz->lost_elements)
        saet_fail(c, SAET_ERROR_STATE, "cannot write %s: an append to it failed", archive->name);
    for (growing_array *array = npz->first; array && saet_ok(c); array = array->next) {
        if (array == npz->first || move_into_archive(c, archive, array))
            finish_member(c, archive, array);
        saet_spool_free(array->elements);
        array->elements = NULL;
        saet_store_close(&array->scratch); /* now, before the system writes it to the disk */
    }

    int64_t directory_offset = archive->size, members = 0;
    for (growing_array *array = npz->first; array && saet_ok(c); array = array->next)
        members += saet_zip_append_entry(c, archive, &array->member);
    if (saet_ok(c)) saet_zip_append_end(c, archive, directory_offset, members);
}

void saet_npz_commit(saet_ctx *c, saet_npz *npz) {
    if (npz && saet_object_check(c, &npz_type, npz)) {
        finish_archive(c, npz);
        if (saet_ok(c)) {
            saet_writer_commit(c, npz->archive);
            npz->archive = NULL;
        }
    }
    saet_object_free(c, &npz_type, npz);
}
