/* Writes the first inputs for the fuzzers, into the folders npy, npz and safetensors. */
#include "saetape/io.h"

#include <stdio.h>
#include <zip.h>

static bool write_compressed(const char *path, const char *member) {
    zip_t *zip = zip_open(path, ZIP_CREATE | ZIP_TRUNCATE, NULL);
    return zip && zip_file_add(zip, "x.npy", zip_source_file(zip, member, 0, 0), 0) == 0 &&
           zip_close(zip) == 0;
}

int main(void) {
    saet_ctx *c = saet_ctx_new(NULL);
    saet_named_tensor tensors[] = {
        {"activation", saet_full(c, 1, SAET_SHAPE(2, 3, 2), SAET_BF16, SAET_CPU)},
        {"tokens", saet_full(c, 7, SAET_SHAPE(2, 3), SAET_I32, SAET_CPU)},
        {"mask", saet_full(c, 1, SAET_SHAPE(2, 3), SAET_BOOL, SAET_CPU)}};
    const char *metadata[] = {"position", "{\"first_row\": 0}", NULL};
    saet_save_safetensors(c, "safetensors/seed", tensors, 3,
                          SAET_SAVE(.metadata = metadata, .checksum = true));
    saet_save_npy(c, "npy/seed", tensors[0].tensor);
    saet_npz *npz = saet_npz_open(c, "npz/stored");
    for (int i = 0; i < 3; i++) saet_npz_append(c, npz, tensors[i].name, tensors[i].tensor);
    saet_npz_commit(c, npz);
    if (saet_ok(c) && !write_compressed("npz/compressed", "npy/seed"))
        saet_fail(c, SAET_ERROR_IO, "cannot write npz/compressed");

    bool ok = saet_ok(c);
    if (!ok) (void)fprintf(stderr, "%s\n", saet_error(c));
    saet_ctx_free(c);
    return ok ? 0 : 1;
}
