/* What is read once, before the first batch: a sample to measure, and the held-out rows. */
#ifndef SAETAPE_IO_LOADER_SURVEY_H
#define SAETAPE_IO_LOADER_SURVEY_H

#include "io/loader/order.h"
#include "io/loader/rows.h"

/* The rows that a sample has, if there are that many. */
int64_t saet_sample_rows(const dataset *data);
/* Sets each stream's median norm, scale, mean and variance, and returns a CRC of the sample. */
uint32_t saet_survey_sample(saet_ctx *c, dataset *data, const row_order *order, double drop_factor,
                            row_warning *warning);
/* Sets each stream's held-out rows. The sample comes first, as it tells what an outlier is. */
void saet_survey_held_out(saet_ctx *c, dataset *data, const row_order *order, double drop_factor,
                          row_warning *warning);
/* The training rows of files that no mask leaves out. */
int64_t saet_count_unmasked(saet_ctx *c, const dataset *data, const row_order *order);

#endif
