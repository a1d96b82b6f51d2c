/* train_sae export: a saved model in another tool's format. */
#include "commands.h"
#include "output.h"

#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static bool out_holds(const settings *s, const char *name) {
    char path[PATH_MAX];
    return snprintf(path, sizeof path, "%s/%s", s->out, name) < PATH_MAX && access(path, F_OK) == 0;
}

void run_export(saet_ctx *c, saet_device device, settings *s) {
    bool sparsify = strcmp(s->format, "sparsify") == 0;
    const char *saelens_file = "sae_weights.safetensors", *sparsify_file = "sae.safetensors";
    /* Both formats have a cfg.json, so the other's weights would be left with none. */
    if (out_holds(s, sparsify ? saelens_file : sparsify_file))
        saet_fail(c, SAET_ERROR_ARGUMENT,
                  "%s holds a model in another format; choose another --out", s->out);
    if (!s->overwrite &&
        (out_holds(s, "cfg.json") || out_holds(s, sparsify ? sparsify_file : saelens_file)))
        saet_fail(c, SAET_ERROR_ARGUMENT,
                  "%s already holds a model; choose another --out, or add --overwrite", s->out);

    saet_sae *sae = saet_sae_load(c, s->sae, NULL, device);
    if (sparsify)
        saet_sae_save_sparsify(c, sae, s->out);
    else
        saet_sae_save(c, sae, s->out);
    if (saet_ok(c)) say("saved the model in %s", s->out);
}
