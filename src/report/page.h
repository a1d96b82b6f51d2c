/* report.html: the files of page/, joined at build time, with data for their scripts to draw. */
#ifndef SAETAPE_REPORT_PAGE_H
#define SAETAPE_REPORT_PAGE_H

#include "io/json.h"

/* Made by cmake/embed_page.cmake. */
extern const unsigned char saet_page_before_data[], saet_page_after_data[];

/* `passages` is JSON text, or NULL. */
void saet_write_page(saet_ctx *c, const char *folder, const json_t *data, const char *passages);

#endif
