/* No command writes over what it reads, however the paths are spelt. */
#ifndef TRAIN_SAE_INPUTS_H
#define TRAIN_SAE_INPUTS_H

#include "options.h"

#include <saetape/context.h>

/* True if both exist, and are one file or folder. Either may be NULL. */
bool same_file(const char *a, const char *b);
/* Refuses to write into a folder that the command reads. */
void spare_input_folder(saet_ctx *c, const settings *s, const char *folder);
/* Refuses to write a file that the command reads, or that would lie among its shards. */
void spare_input_file(saet_ctx *c, const settings *s, const char *path);

#endif
