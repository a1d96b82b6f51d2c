/* A histogram of positive values, made in one pass with no knowledge of their range. */
#ifndef SAETAPE_REPORT_HISTOGRAM_H
#define SAETAPE_REPORT_HISTOGRAM_H

#include <stdint.h>
#include <stdio.h>

enum { VALUE_BINS = 24 };

/* It begins as zeros. The bins start at 0, and over half of them are in use. */
typedef struct {
    double bin_width;
    int32_t counts[VALUE_BINS];
} value_histogram;

/* The value must be finite. */
void saet_count_value(value_histogram *h, double value);
/* A JSON array: the bins' width divided by `scale`, and then their counts up to the last that is
 * not 0. */
void saet_print_histogram(FILE *out, const value_histogram *h, double scale);

#endif
