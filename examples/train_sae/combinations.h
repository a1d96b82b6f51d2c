/* The runs of a sweep: every combination of the values that were listed on the command line. */
#ifndef TRAIN_SAE_COMBINATIONS_H
#define TRAIN_SAE_COMBINATIONS_H

#include "options.h"

#include <saetape/context.h>

#include <limits.h>

/* How many there are, or 0 with an error if that is unreasonably many. */
int count_combinations(saet_ctx *c, const settings *s);
/* The settings of one of them, as if it were run alone. Their --out is `folder`, which is set to
   a path such as "OUT/k16_lr1e-4". */
settings combination(saet_ctx *c, const settings *s, int index, char folder[PATH_MAX]);

#endif
