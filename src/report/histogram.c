/* Counting values in bins that widen as larger ones come. */
#include "report/histogram.h"

static void double_the_range(value_histogram *h) {
    value_histogram wider = {.bin_width = 2 * h->bin_width};
    for (int bin = 0; bin < VALUE_BINS; bin++) wider.counts[bin / 2] += h->counts[bin];
    *h = wider;
}

void saet_count_value(value_histogram *h, double value) {
    if (h->bin_width == 0) h->bin_width = value / (VALUE_BINS - 0.5);
    while (value / h->bin_width >= VALUE_BINS) double_the_range(h);
    h->counts[(int)(value / h->bin_width)]++;
}

void saet_print_histogram(FILE *out, const value_histogram *h, double scale) {
    int used = VALUE_BINS;
    while (used > 0 && h->counts[used - 1] == 0) used--;
    (void)fprintf(out, "[%.5g", h->bin_width / scale);
    for (int bin = 0; bin < used; bin++) (void)fprintf(out, ",%d", h->counts[bin]);
    (void)fputc(']', out);
}
