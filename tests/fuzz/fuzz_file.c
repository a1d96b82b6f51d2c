/* A .npy, .npz or safetensors file: opened, loaded, and read as a shard and as a pipe. */
#include "fuzz.h"
#include "saetape/io.h"
#include "saetape/loader.h"

static void load_every_tensor(saet_ctx *c, const char *path) {
    saet_file *file = saet_file_open(c, path);
    expect_only_bad_input(c);
    if (!file) return;
    for (int i = 0; saet_file_name(c, file, i); i++) {
        saet_free(c, saet_file_load(c, file, saet_file_name(c, file, i), SAET_CPU));
        expect_only_bad_input(c);
    }
    saet_file_verify(c, file);
    expect_only_bad_input(c);
}

static void take_batches(saet_ctx *c, const char *path) {
    const saet_stream_options *streams[] = {
        SAET_STREAM(.paths = &path, .path_count = 1, .dtype = "bf16"),
        SAET_STREAM(.key = "tokens", .integers = true, .optional = true)};
    saet_loader *loader = saet_loader_new(c, streams, 2, SAET_LOADER(.batch = 3, .buffer = 8));
    for (int i = 0; i < 3; i++) saet_loader_next(c, loader);
    saet_loader_state(c, loader);
    saet_loader_free(c, loader);
    expect_only_bad_input(c);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    offer_input(data, size);
    if (dup2(INPUT_FD, STDIN_FILENO) < 0) abort();
    saet_ctx *c = saet_ctx_new(SAET_CONTEXT(.threads = 1));
    load_every_tensor(c, INPUT_PATH);
    take_batches(c, INPUT_PATH);
    take_batches(c, "-");
    saet_ctx_free(c);
    return 0;
}
