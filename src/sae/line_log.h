/* A file that a run adds lines to, and that a resumed run takes back to an earlier length. */
#ifndef SAETAPE_SAE_LINE_LOG_H
#define SAETAPE_SAE_LINE_LOG_H

#include "saetape/context.h"

typedef struct {
    char *path; /* NULL: there is no file */
    int file;
    int64_t lines; /* this run's. What lies past them is cut off at the first write */
    bool trimmed;
    int64_t bytes; /* of those lines, once trimmed */
} line_log;

/* Makes the folder if need be, and changes nothing that is in it. */
void saet_log_open(saet_ctx *c, line_log *log, const char *folder, const char *name);
/* Adds a whole line, or nothing. */
void saet_log_append(saet_ctx *c, line_log *log, const char *line);
/* Waits until the lines are on disk. */
void saet_log_sync(saet_ctx *c, line_log *log);
/* Opening leaves that to this, or to the first write. It does nothing for a log that is not open.
 */
void saet_log_make_file(saet_ctx *c, line_log *log);
void saet_log_close(line_log *log);

#endif
