/* Other tools' model files, small enough to work by hand.

   In each, z = (x0 + 1, x0 / 2 + x1) for an input x, b_dec = (2, 0), and the decoder's rows are
   (1, 0) and (0, 4). */
#ifndef SAETAPE_TESTS_SAE_FOREIGN_FILES_H
#define SAETAPE_TESTS_SAE_FOREIGN_FILES_H

#include "sae/models.h"

#define TOPK_OF_2                                                                                  \
    "\"architecture\": \"topk\", \"d_in\": 2, \"d_sae\": 2, \"k\": 1, "                            \
    "\"metadata\": {\"sae_lens_version\": \"6.1.0\"}"

/* Writes a file in the test's folder. */
void save_text_file(const char *name, const char *text);

/* Each of these fills the folder "model". */

void save_saelens(const char *config, bool with_factor);
/* The skip is the identity. */
void save_sparsify(const char *config, bool with_skip);
/* Both thresholds are 4. */
void save_gemma_scope(void);

#endif
