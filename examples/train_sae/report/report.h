/* Making report.html from what a run's or a sweep's folder holds. */
#ifndef TRAIN_SAE_REPORT_REPORT_H
#define TRAIN_SAE_REPORT_REPORT_H

#include <saetape/tensor.h>

typedef struct {
    saet_device device;
    bool seeks_passages; /* where the folder does not have them already */
    bool lost_passages;  /* is set if a search fails, which is only a warning */
} report_job;

void write_run_report(saet_ctx *c, const char *folder, report_job *job);
/* A page for each run in a subfolder, and one that compares them. */
void write_sweep_report(saet_ctx *c, const char *folder, report_job *job);

#endif
