/* libzip over a store, so that its reads and writes are ours, with our errors. */
#ifndef SAETAPE_IO_ZIP_STORE_H
#define SAETAPE_IO_ZIP_STORE_H

#include "io/store.h"

#include <zip.h>

/* A source that reads and writes `file`, which must outlive it. NULL on error. */
zip_source_t *saet_zip_source(saet_ctx *c, store *file);
/* Opens the archive in `file`, with zip_open's flags. NULL on error. If `read_end` is not NULL,
   it is pointed at a number that always says where in the file libzip's latest read ended. */
zip_t *saet_zip_open(saet_ctx *c, store *file, int flags, const int64_t **read_end);

#endif
