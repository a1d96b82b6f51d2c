#include "io/files.h"

#include <dirent.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zip.h>

blob blob_copy(const void *data, size_t size) {
    static const saet_object_type blob_type = {.name = "blob"};
    blob made = {saet_object_new(c, &blob_type, size + 1), size};
    ck_assert_msg(made.data, "%s", saet_error(c));
    if (data) memcpy(made.data, data, size);
    return made;
}

blob blob_text(const char *format, ...) {
    char text[1024];
    va_list values;
    va_start(values, format);
    int length = vsnprintf(text, sizeof text, format, values);
    va_end(values);
    ck_assert_int_lt(length, sizeof text);
    return blob_copy(text, (size_t)length);
}

blob blob_join(blob first, blob second) {
    blob joined = blob_copy(NULL, first.size + second.size);
    memcpy(joined.data, first.data, first.size);
    memcpy(joined.data + first.size, second.data, second.size);
    return joined;
}

blob blob_read(const char *path) {
    struct stat status;
    ck_assert_msg(stat(path, &status) == 0, "%s is missing", path);
    blob content = blob_copy(NULL, (size_t)status.st_size);
    FILE *file = fopen(path, "rb");
    ck_assert(file && fread(content.data, 1, content.size, file) == content.size);
    ck_assert_int_eq(fclose(file), 0);
    return content;
}

const char *blob_write(const char *name, blob content) {
    const char *slash = strchr(name, '/'), *path = scratch_path(name);
    if (slash) mkdir(scratch_path(blob_text("%.*s", (int)(slash - name), name).data), 0777);
    FILE *file = fopen(path, "wb");
    ck_assert(file && fwrite(content.data, 1, content.size, file) == content.size);
    ck_assert_int_eq(fclose(file), 0);
    return path;
}

blob npy_with_header(int version, const char *header, blob payload) {
    uint32_t length = (uint32_t)strlen(header);
    blob start = blob_join(BLOB("\x93NUMPY"), BLOB_OF(char, (char)version, 0));
    start = blob_join(start, blob_copy(&length, version == 1 ? 2 : 4));
    return blob_join(blob_join(start, blob_copy(header, length)), payload);
}

blob npy_blob(const char *type, const char *shape, blob payload) {
    blob header = blob_text("{'descr': '%s', 'fortran_order': False, 'shape': %s}\n", type, shape);
    return npy_with_header(1, header.data, payload);
}

blob safetensors_blob(const char *header, blob payload) {
    blob text = blob_copy(header, strlen(header));
    return blob_join(blob_join(BLOB_OF(uint64_t, text.size), text), payload);
}

blob zip_blob(const zip_member *members, int count, bool compressed) {
    const char *path = scratch_path("being-built.zip");
    zip_t *zip = zip_open(path, ZIP_CREATE | ZIP_TRUNCATE, NULL);
    ck_assert_ptr_nonnull(zip);
    for (int i = 0; i < count; i++) {
        const blob *content = &members[i].content;
        zip_source_t *source = zip_source_buffer(zip, content->data, content->size, 0);
        ck_assert_int_eq(zip_file_add(zip, members[i].name, source, 0), i);
        zip_set_file_compression(zip, (zip_uint64_t)i, compressed ? ZIP_CM_DEFLATE : ZIP_CM_STORE,
                                 1);
    }
    ck_assert_int_eq(zip_close(zip), 0);
    blob archive = blob_read(path);
    unlink(path);
    return archive;
}

int count_files(const char *folder) {
    DIR *listing = opendir(folder);
    ck_assert_ptr_nonnull(listing);
    int count = 0;
    while (readdir(listing)) count++;
    closedir(listing);
    return count - 2;
}

void limit_file_size(size_t bytes) {
    struct rlimit limit;
    getrlimit(RLIMIT_FSIZE, &limit);
    limit.rlim_cur = bytes ? bytes : limit.rlim_max;
    (void)signal(SIGXFSZ, SIG_IGN);
    setrlimit(RLIMIT_FSIZE, &limit);
}
