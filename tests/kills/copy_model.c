/* copy_model FROM saelens|sparsify TO: a save by the library, with none of train_sae's guards. */
#include <saetape/sae.h>

#include <stdio.h>
#include <string.h>

int main(int argc, char **argv) {
    if (argc != 4) return 2;
    saet_ctx *c = saet_ctx_new(SAET_CONTEXT(.threads = 1));
    saet_sae *sae = saet_sae_load(c, argv[1], NULL, SAET_CPU);
    if (strcmp(argv[2], "sparsify") == 0)
        saet_sae_save_sparsify(c, sae, argv[3]);
    else
        saet_sae_save(c, sae, argv[3]);
    bool saved = saet_ok(c);
    if (!saved) (void)fprintf(stderr, "%s\n", saet_error(c));
    saet_ctx_free(c);
    return !saved;
}
