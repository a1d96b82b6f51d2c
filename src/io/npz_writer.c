/* Writing .npz files. A zip's members come one after another, while the arrays of a sparse matrix
   grow side by side, so each grows as a .npy in a scratch file, and libzip then joins them. */
#include "io/common.h"
#include "io/npy.h"
#include "io/pieces.h"
#include "io/writer.h"
#include "io/zip_store.h"

#include <stdlib.h>
#include <string.h>

enum { NUMPY_BYTE_STRING = 'S' };

typedef struct {
    char *member_name;
    store npy;
    int kind;
    size_t item_bytes;
    saet_shape shape;
} growing_array;

struct saet_npz {
    char *path;
    growing_array *arrays;
    int count;
};

static void free_npz(saet_ctx *c, void *object) {
    (void)c;
    saet_npz *npz = object;
    for (int i = 0; i < npz->count; i++) {
        saet_store_close(&npz->arrays[i].npy);
        free(npz->arrays[i].member_name);
    }
    free(npz->arrays);
    free(npz->path);
}

static const saet_object_type npz_type = {".npz writer", free_npz};

saet_npz *saet_npz_open(saet_ctx *c, const char *path) {
    /* A path that cannot be written should fail now, and not after hours of appending. */
    saet_writer_discard(c, saet_writer_open(c, path));
    saet_npz *npz = saet_object_new(c, &npz_type, sizeof *npz);
    if (!npz) return NULL;
    npz->path = saet_io_format(c, "%s", path);
    if (npz->path) return npz;
    saet_object_free(c, &npz_type, npz);
    return NULL;
}

static growing_array *find(const saet_npz *npz, const char *name) {
    size_t length = strlen(name);
    for (int i = 0; i < npz->count; i++) {
        const char *member_name = npz->arrays[i].member_name;
        if (strncmp(member_name, name, length) == 0 && strcmp(member_name + length, ".npy") == 0)
            return &npz->arrays[i];
    }
    return NULL;
}

static growing_array *add(saet_ctx *c, saet_npz *npz, const char *name, growing_array array) {
    growing_array *arrays = saet_realloc(c, npz->arrays, (size_t)npz->count + 1, sizeof *arrays);
    if (!arrays) return NULL;
    npz->arrays = arrays;
    array.member_name = saet_io_format(c, "%s.npy", name);
    if (!array.member_name || !saet_store_open_scratch(c, &array.npy, npz->path)) {
        saet_store_close(&array.npy);
        free(array.member_name);
        return NULL;
    }
    array.npy.size = NPY_WRITTEN_HEADER_BYTES;
    arrays[npz->count] = array;
    return &arrays[npz->count++];
}

static bool continues(const growing_array *array, const growing_array *more) {
    bool same = array->kind == more->kind && array->item_bytes == more->item_bytes &&
                array->shape.rank == more->shape.rank && array->shape.rank > 0;
    for (int axis = 1; same && axis < array->shape.rank; axis++)
        same = array->shape.dims[axis] == more->shape.dims[axis];
    return same;
}

/* The array that `more` starts or continues, with its shape brought up to date. */
static growing_array *extend(saet_ctx *c, saet_npz *npz, const char *name, growing_array more) {
    if (!saet_object_check(c, &npz_type, npz)) return NULL;
    if (!name) {
        saet_fail(c, SAET_ERROR_ARGUMENT, "an array for %s has a null name", npz->path);
        return NULL;
    }
    growing_array *array = find(npz, name);
    if (!array) return add(c, npz, name, more);
    if (!continues(array, &more)) {
        saet_fail(c, SAET_ERROR_SHAPE,
                  "cannot append to %s in %s: the dtype and all axes but the first must match",
                  name, npz->path);
        return NULL;
    }
    array->shape.dims[0] += more.shape.dims[0];
    return array;
}

void saet_npz_append(saet_ctx *c, saet_npz *npz, const char *name, saet_tensor t) {
    const element *type = saet_element_of_dtype(saet_dtype_of(c, t));
    growing_array *array = extend(c, npz, name,
                                  (growing_array){.kind = type->kind,
                                                  .item_bytes = (size_t)type->bytes,
                                                  .shape = saet_shape_of(c, t)});
    if (array) saet_pieces_write(c, t, &array->npy, NULL);
}

void saet_npz_add_text(saet_ctx *c, saet_npz *npz, const char *name, const char *text) {
    if (!text) {
        saet_fail(c, SAET_ERROR_ARGUMENT, "the text for a .npz file is null");
        return;
    }
    size_t bytes = *text ? strlen(text) : 1; /* NumPy saves an empty string as one zero */
    growing_array *array =
        extend(c, npz, name, (growing_array){.kind = NUMPY_BYTE_STRING, .item_bytes = bytes});
    if (array) saet_store_write(c, &array->npy, array->npy.size, text, bytes);
}

/* Stored, as deflate would be slower than encoding; and dated alike, so equal arrays give equal
   files. */
static bool add_member(saet_ctx *c, zip_t *zip, growing_array *array) {
    const time_t in_1980 = 316000000;
    if (!saet_npy_write_header(c, &array->npy, array->kind, array->item_bytes, array->shape))
        return false;
    zip_source_t *source = saet_zip_source(c, &array->npy);
    zip_int64_t index = source ? zip_file_add(zip, array->member_name, source, 0) : -1;
    if (index < 0) zip_source_free(source);
    return index >= 0 && zip_set_file_compression(zip, (zip_uint64_t)index, ZIP_CM_STORE, 0) == 0 &&
           zip_file_set_mtime(zip, (zip_uint64_t)index, in_1980, 0) == 0;
}

static void write_archive(saet_ctx *c, saet_npz *npz) {
    if (npz->count == 0) saet_fail(c, SAET_ERROR_STATE, "%s was given no arrays", npz->path);
    saet_writer *writer = saet_writer_open(c, npz->path);
    zip_t *zip = writer ? saet_zip_open(c, &writer->file, ZIP_CREATE | ZIP_TRUNCATE, NULL) : NULL;
    if (zip) {
        int added = 0;
        while (added < npz->count && add_member(c, zip, &npz->arrays[added])) added++;
        if (added < npz->count || zip_close(zip) != 0) {
            saet_fail(c, SAET_ERROR_IO, "cannot write %s: %s", npz->path, zip_strerror(zip));
            zip_discard(zip);
        }
    }
    saet_writer_commit(c, writer);
}

void saet_npz_commit(saet_ctx *c, saet_npz *npz) {
    if (npz && saet_object_check(c, &npz_type, npz)) write_archive(c, npz);
    saet_object_free(c, &npz_type, npz);
}
