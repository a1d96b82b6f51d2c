/* Making files for the tests of src/io, byte by byte and without the code under test. */
#ifndef SAETAPE_TESTS_IO_FILES_H
#define SAETAPE_TESTS_IO_FILES_H

#include "saetape/io.h"
#include "support/harness.h"

/* Memory that lives as long as the test's context. */
typedef struct {
    char *data;
    size_t size;
} blob;

/* The bytes of a string literal, or of a list: BLOB_OF(float, 1, 2). */
#define BLOB(literal) blob_copy(literal, sizeof(literal) - 1)
#define BLOB_OF(type, ...) blob_copy((type[]){__VA_ARGS__}, sizeof((type[]){__VA_ARGS__}))

/* With NULL `data`, zeros. One more zero always follows. */
blob blob_copy(const void *data, size_t size);
blob blob_text(const char *format, ...) SAET_PRINTF(1, 2);
blob blob_join(blob first, blob second);
blob blob_read(const char *path);
/* Writes a file in the scratch folder, making the folder in its name if any. Returns its path. */
const char *blob_write(const char *name, blob content);

/* A .npy file with exactly this header, unpadded. */
blob npy_with_header(int version, const char *header, blob payload);
blob npy_blob(const char *type, const char *shape, blob payload);
blob safetensors_blob(const char *header, blob payload);

typedef struct {
    const char *name;
    blob content;
} zip_member;
blob zip_blob(const zip_member *members, int count, bool compressed);

/* The entries of a folder, hidden ones included. */
int count_files(const char *folder);
/* Makes writes beyond this size fail, as on a full disk. 0 lifts the limit. */
void limit_file_size(size_t bytes);

#endif
