/* The bundled architectures, one to a file. bundled.c lists them. */
#ifndef SAETAPE_SAE_BUNDLED_H
#define SAETAPE_SAE_BUNDLED_H

#include "saetape/arch.h"

extern const saet_arch saet_topk_arch;

#endif
