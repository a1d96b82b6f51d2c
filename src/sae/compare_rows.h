/* Comparing rows x with their reconstructions y, for an evaluation. As separate ops, these sums
   would take a GPU a third as long as the encoder. The arithmetic here serves both devices. */
#ifndef SAETAPE_SAE_COMPARE_ROWS_H
#define SAETAPE_SAE_COMPARE_ROWS_H

#include "saetape/op.h"

#include <math.h>

SAET_BEGIN_DECLS

/* A row's figures: |x - y|^2, |x - origin|^2, and the cosine of x and y. */
enum { ROW_ERROR, ROW_SPREAD, ROW_COSINE, ROW_FIGURES };

typedef struct {
    saet_tensor figures; /* f64 [ROW_FIGURES, rows] */
    saet_tensor offsets; /* f32 [rows, width]: x - origin */
} row_comparison;

/* x and y are f32 [rows, width], and the origin is f32 [width]. It has no gradient. */
row_comparison saet_compare_rows(saet_ctx *c, saet_tensor x, saet_tensor y, saet_tensor origin);

typedef struct {
    const float *x, *y, *origin;
    double *figures;
    float *offsets;
    int64_t rows, width;
} comparison_job;

void saet_compare_rows_cuda(saet_call *call, const comparison_job *job);

SAET_END_DECLS

#ifdef __CUDACC__
#define ON_BOTH_DEVICES __device__ static inline
#else
#define ON_BOTH_DEVICES static inline
#endif

/* In doubles, no square of a float overflows or vanishes. */
typedef struct {
    double error, spread, xx, yy, xy;
} row_sums;

/* Returns the element's offset. */
ON_BOTH_DEVICES float compare_element(row_sums *sums, double x, double y, double origin) {
    sums->error += (x - y) * (x - y);
    sums->spread += (x - origin) * (x - origin);
    sums->xx += x * x;
    sums->yy += y * y;
    sums->xy += x * y;
    return (float)(x - origin);
}

/* The cosine with a row of zeros is 0. */
ON_BOTH_DEVICES void write_figures(const comparison_job *job, int64_t row, row_sums sums) {
    double norms = sqrt(sums.xx * sums.yy);
    job->figures[ROW_ERROR * job->rows + row] = sums.error;
    job->figures[ROW_SPREAD * job->rows + row] = sums.spread;
    job->figures[ROW_COSINE * job->rows + row] = norms == 0 ? 0 : sums.xy / norms;
}

#endif
