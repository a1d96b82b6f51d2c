/* Finding a bundled architecture by its name. */
#include "sae/bundled.h"

#include <stdio.h>
#include <string.h>

static const saet_arch *const bundled[] = {&saet_topk_arch, NULL};

const saet_arch *saet_arch_find(saet_ctx *c, const char *name) {
    char names[256] = "";
    for (const saet_arch *const *arch = bundled; *arch; arch++) {
        if (name && strcmp(name, (*arch)->name) == 0) return *arch;
        size_t used = strlen(names);
        (void)snprintf(names + used, sizeof names - used, "%s%s", used ? ", " : "", (*arch)->name);
    }
    saet_fail(c, SAET_ERROR_ARGUMENT, "the architecture \"%s\" is not one of these: %s",
              name ? name : "", names);
    return NULL;
}
