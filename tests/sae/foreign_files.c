#include "sae/foreign_files.h"

#include "saetape/io.h"

#include <string.h>
#include <sys/stat.h>

#define VECTOR(...) VALUES(SAET_F32, SAET_SHAPE(2), __VA_ARGS__)
#define MATRIX(...) VALUES(SAET_F32, SAET_SHAPE(2, 2), __VA_ARGS__)

void save_text_file(const char *name, const char *text) {
    saet_writer *writer = saet_writer_open(c, scratch_path(name));
    saet_writer_write(c, writer, text, strlen(text));
    saet_writer_commit(c, writer);
}

static void save_config(const char *text) {
    mkdir(scratch_path("model"), 0777);
    save_text_file("model/cfg.json", text);
}

void save_saelens(const char *config, bool with_factor) {
    save_config(config);
    saet_named_tensor tensors[] = {{"W_enc", MATRIX(1, 0.5, 0, 1)},
                                   {"b_enc", VECTOR(1, 0)},
                                   {"W_dec", MATRIX(1, 0, 0, 4)},
                                   {"b_dec", VECTOR(2, 0)},
                                   {"scaling_factor", VECTOR(1, 1)}};
    saet_save_safetensors(c, scratch_path("model/sae_weights.safetensors"), tensors,
                          4 + with_factor, NULL);
}

void save_sparsify(const char *config, bool with_skip) {
    save_config(config);
    saet_named_tensor tensors[] = {{"encoder.weight", MATRIX(1, 0, 0.5, 1)},
                                   {"encoder.bias", VECTOR(1, 0)},
                                   {"W_dec", MATRIX(1, 0, 0, 4)},
                                   {"b_dec", VECTOR(2, 0)},
                                   {"W_skip", MATRIX(1, 0, 0, 1)}};
    saet_save_safetensors(c, scratch_path("model/sae.safetensors"), tensors, 4 + with_skip, NULL);
}

void save_gemma_scope(void) {
    mkdir(scratch_path("model"), 0777);
    saet_npz *npz = saet_npz_open(c, scratch_path("model/params.npz"));
    saet_npz_append(c, npz, "W_enc", MATRIX(1, 0.5, 0, 1));
    saet_npz_append(c, npz, "b_enc", VECTOR(1, 0));
    saet_npz_append(c, npz, "W_dec", MATRIX(1, 0, 0, 4));
    saet_npz_append(c, npz, "b_dec", VECTOR(2, 0));
    saet_npz_append(c, npz, "threshold", VECTOR(4, 4));
    saet_npz_commit(c, npz);
}
