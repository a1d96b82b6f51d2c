/* The models whose weights seeds.c writes and fuzz_config.c loads. */
#ifndef SAETAPE_TESTS_FUZZ_TINY_MODELS_H
#define SAETAPE_TESTS_FUZZ_TINY_MODELS_H

#include <stdbool.h>

static const struct {
    const char *folder, *arch;
    bool has_k, for_sparsify;
} tiny_models[] = {
    {"models/topk", "topk", true, false},
    {"models/batchtopk", "batchtopk", true, false},
    {"models/jumprelu", "jumprelu", true, false},
    {"models/gated", "gated", false, false},
    {"models/relu", "relu", false, false},
    {"models/curve", "curve", true, false},
    {"models/transcoder", "topk_skip_transcoder", true, false},
    {"models/sparsify", "topk", true, true},
    {"models/sparsify-transcoder", "topk_skip_transcoder", true, true},
};
enum { TINY_MODELS = sizeof tiny_models / sizeof *tiny_models };

#endif
