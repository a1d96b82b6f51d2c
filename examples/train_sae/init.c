#include "init.h"

#include "architecture.h"
#include "output.h"

#include <stdio.h>
#include <string.h>

/* The options that choose this architecture: "topk_skip_transcoder" is --arch topk --skip. */
static void name_in_options(saet_ctx *c, settings *s, const char *name) {
    char first_word[32];
    (void)snprintf(first_word, sizeof first_word, "%.*s", (int)strcspn(name, "_"), name);
    const saet_arch *family = saet_arch_find(c, first_word);
    if (family) s->arch = family->name;
    if (strstr(name, "_skip_")) s->skip = true;
}

/* Other tools' JumpReLU files do not say how they were kept sparse. */
static void warn_of_unknown_sparsity(saet_ctx *c, const settings *s, const saet_sae *saved) {
    if (s->k != UNSET || s->l1 != UNSET || !has_setting(saet_sae_arch(c, saved), "k")) return;
    if (saet_sae_setting(c, saved, "k") == 0)
        say("warning: %s states no k, so its L0 may drift; give --k to hold it", s->init);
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
    warn_of_unknown_sparsity(c, s, saved);
    return saved;
}
