#include "io/loader/outliers.h"

#include "io/common.h"
#include "io/element.h"
#include "io/loader/norms.h"
#include "saetape/random.h"

#include <math.h>
#include <stdlib.h>

enum { CENTRE_ROWS = 127 }; /* a centre need only be near, and each coordinate is sorted */

static int compare_floats(const void *left, const void *right) {
    float a = *(const float *)left, b = *(const float *)right;
    return (a > b) - (a < b);
}

/* Each coordinate's median over some random rows. A mean would be dragged toward the outliers. */
static void find_centre(saet_ctx *c, const char *rows, saet_dtype dtype, int64_t count,
                        int64_t width, float *centre) {
    saet_rng rng = saet_rng_new(0, 0);
    const char *chosen[CENTRE_ROWS];
    int64_t bytes = (int64_t)saet_dtype_size(dtype);
    for (int i = 0; i < CENTRE_ROWS; i++)
        chosen[i] = rows + (int64_t)saet_rng_below(&rng, (uint64_t)count) * width * bytes;
    for (int64_t j = 0; j < width && saet_ok(c); j++) {
        float column[CENTRE_ROWS];
        for (int i = 0; i < CENTRE_ROWS; i++)
            saet_elements_convert(saet_element_of_dtype(dtype), chosen[i] + j * bytes, SAET_F32,
                                  &column[i], 1);
        qsort(column, CENTRE_ROWS, sizeof *column, compare_floats);
        centre[j] = column[CENTRE_ROWS / 2];
    }
}

/* The rows' squared distances from the centre, ascending, or NULL. free() releases them. */
static float *sorted_distances(saet_ctx *c, const void *rows, saet_dtype dtype, int64_t count,
                               saet_tensor centre) {
    saet_array point = saet_read(c, centre);
    float *squared = saet_io_zeroed(c, count, sizeof *squared);
    if (!squared) return NULL;
    saet_squared_norms(c, rows, dtype, count, point.count, point.data, squared);
    qsort(squared, (size_t)count, sizeof *squared, compare_floats);
    return squared;
}

/* Rows that sit at the centre, as padding does, or that are dwarfed by a large part of the data,
   say nothing of how far out the others may lie. The median is that of the rest. */
static double median_distance(const float *squared, int64_t count) {
    double median = 0, factor = USUAL_OUTLIER_FACTOR * USUAL_OUTLIER_FACTOR;
    for (int64_t first = 0;; median = squared[(first + count - 1) / 2]) {
        int64_t among = count - first;
        while (first < count && squared[first] <= factor * median) first++;
        if (first == count || (median > 0 && are_rare(count - first, among))) return sqrt(median);
    }
}

outlier_gauge saet_gauge_rows(saet_ctx *c, const void *rows, saet_dtype dtype, int64_t count,
                              int64_t width) {
    outlier_gauge gauge = {.centre = saet_empty(c, SAET_SHAPE(width), SAET_F32, SAET_CPU)};
    find_centre(c, rows, dtype, count, width, saet_write(c, gauge.centre).data);
    float *squared = sorted_distances(c, rows, dtype, count, gauge.centre);
    if (squared) gauge.distance = median_distance(squared, count);
    free(squared);
    return gauge;
}

outlier_gauge saet_gauge_norms(saet_ctx *c, const void *rows, saet_dtype dtype, int64_t count,
                               int64_t width) {
    outlier_gauge gauge = {.centre = saet_zeros(c, SAET_SHAPE(width), SAET_F32, SAET_CPU)};
    float *squared = sorted_distances(c, rows, dtype, count, gauge.centre);
    if (squared) gauge.distance = sqrt((double)squared[(count - 1) / 2]);
    free(squared);
    return gauge;
}
