#include "init.h"

#include "architecture.h"
#include "report/files.h"

#include <stdio.h>
#include <string.h>

void name_in_options(saet_ctx *c, settings *s, const char *name) {
    char first_word[32];
    (void)snprintf(first_word, sizeof first_word, "%.*s", (int)strcspn(name, "_"), name);
    const saet_arch *family = saet_arch_find(c, first_word);
    if (family) s->arch = family->name;
    if (strstr(name, "_skip_")) s->skip = true;
}

/* Other tools' JumpReLU files do not say how they were kept sparse, and L0 would drift. */
static void refuse_unknown_sparsity(saet_ctx *c, const settings *s, const saet_sae *saved) {
    if (s->k != UNSET || s->l1 != UNSET || s->resumed) return;
    if (!has_setting(saet_sae_arch(c, saved), "k") || saet_sae_setting(c, saved, "k") > 0) return;
    json_t *config = read_object_if_there(c, s->init, "cfg.json");
    if (!json_object_get(config, "l1"))
        saet_fail(c, SAET_ERROR_ARGUMENT,
                  "%s does not say how sparse it is to stay: give --k, such as the l0 that eval "
                  "shows, or --l1",
                  s->init);
    json_decref(config);
}

saet_sae *settle_architecture(saet_ctx *c, settings *s) {
    if (!s->init) {
        if (!s->arch) s->arch = "topk";
        return NULL;
    }
    saet_sae *saved = saet_sae_load(c, s->init, NULL, SAET_CPU);
    if (!saved) return NULL;
    check_target(c, s, saet_sae_arch(c, saved));
    if (!s->arch) name_in_options(c, s, saet_sae_arch(c, saved)->name);
    if (s->latents == UNSET) s->latents = saet_sae_latents(c, saved);
    refuse_unknown_sparsity(c, s, saved);
    return saved;
}
