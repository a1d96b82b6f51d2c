/* Measuring a model on any number of rows. */
#include "sae/compare_rows.h"
#include "sae/model.h"

#include "saetape/ops.h"
#include "saetape/tape.h"

#include <math.h>
#include <stdlib.h>

enum { ROWS_AT_ONCE = 2048 };

/* One stream's sums, in f64 on the device. Only a batch's offsets are first summed in f32. */
typedef struct {
    /* Distances are taken from the first batch's mean, which is near the mean of all. Taken from 0,
       they would lose the variance of data that lies far out. */
    saet_tensor origin;  /* f32 [width] */
    saet_tensor offset;  /* [width]: of x - origin */
    saet_tensor figures; /* [ROW_FIGURES] */
} stream_sums;

typedef struct {
    const saet_sae *sae;
    saet_evaluate_options options;
    int64_t rows;
    saet_tensor fired;  /* i64 [latents] */
    saet_tensor *batch; /* one for each stream */
    stream_sums *sums;  /* likewise */
} evaluation;

static saet_tensor zeros_for_now(saet_ctx *c, const saet_sae *sae, saet_shape shape,
                                 saet_dtype dtype) {
    return saet_temporary(c, saet_zeros(c, shape, dtype, sae->device));
}

static void start_sums(saet_ctx *c, evaluation *run) {
    const saet_sae *sae = run->sae;
    run->fired = zeros_for_now(c, sae, SAET_SHAPE(sae->shard.count), SAET_I64);
    for (int i = 0; i < sae->arch.streams; i++) {
        saet_shape row = SAET_SHAPE(sae->streams[i].width);
        run->sums[i] =
            (stream_sums){.origin = zeros_for_now(c, sae, row, SAET_F32),
                          .offset = zeros_for_now(c, sae, row, SAET_F64),
                          .figures = zeros_for_now(c, sae, SAET_SHAPE(ROW_FIGURES), SAET_F64)};
    }
}

/* A stream's next rows in the model's units, or null at the end. Stream 0 comes first. */
static saet_tensor next_rows(saet_ctx *c, const evaluation *run, int stream) {
    const saet_evaluate_options *options = &run->options;
    if (options->rows) {
        int64_t left = saet_dim(c, options->rows[stream], 0) - run->rows;
        if (left <= 0) return SAET_NONE;
        return saet_slice(c, options->rows[stream], 0, run->rows,
                          run->rows + (left < ROWS_AT_ONCE ? left : ROWS_AT_ONCE));
    }
    saet_ctx *owner = options->loader_ctx;
    saet_tensor rows;
    if (options->held_out)
        rows = saet_loader_held_out(owner, options->loader, stream, run->rows, ROWS_AT_ONCE);
    else if (stream == 0)
        rows = saet_loader_next(owner, options->loader);
    else
        rows = saet_loader_batch(owner, options->loader, stream);
    rows = saet_sae_borrow(c, owner, rows);
    if (saet_is_none(rows)) return rows;
    double factor =
        run->sae->streams[stream].scale / saet_loader_scale(owner, options->loader, stream);
    return factor == 1 ? rows : saet_scale(c, rows, factor);
}

/* `y` is the reconstruction of the rows `x`. */
static void add_stream(saet_ctx *c, const stream_sums *sums, saet_tensor x, saet_tensor y,
                       bool first_batch) {
    /* A mean in f64 is exact for rows that are all alike, which then have no variance. */
    if (first_batch) saet_assign(c, sums->origin, saet_mean(c, saet_cast(c, x, SAET_F64), 0));
    row_comparison rows = saet_compare_rows(c, x, y, sums->origin);
    saet_accumulate(c, sums->offset, saet_sum(c, rows.offsets, 0));
    saet_accumulate(c, sums->figures, saet_sum(c, rows.figures, 1));
}

/* False at the end of the data. */
static bool add_batch(saet_ctx *c, evaluation *run) {
    const saet_sae *sae = run->sae;
    run->batch[0] = next_rows(c, run, 0);
    if (saet_is_none(run->batch[0])) return false;
    for (int i = 1; i < sae->arch.streams; i++) run->batch[i] = next_rows(c, run, i);
    saet_codes codes = saet_sae_encode(c, sae, run->batch);
    saet_accumulate(c, run->fired, saet_codes_counts(c, codes));
    for (int i = sae->arch.first_target; i < sae->arch.streams; i++)
        add_stream(c, &run->sums[i], run->batch[i], saet_sae_decode(c, sae, codes, run->batch, i),
                   run->rows == 0);
    run->rows += saet_dim(c, run->batch[0], 0);
    return saet_ok(c);
}

static double total_over_latents(saet_ctx *c, saet_tensor per_latent) {
    return saet_item(c, saet_all_sum(c, saet_sum(c, per_latent, SAET_ALL_AXES)));
}

static saet_evaluation summarise(saet_ctx *c, const evaluation *run) {
    const saet_sae *sae = run->sae;
    double rows = (double)run->rows, error = 0, variation = 0, cosine = 0, width = 0;
    for (int i = sae->arch.first_target; i < sae->arch.streams; i++) {
        const stream_sums *sums = &run->sums[i];
        double to_raw = 1 / (sae->streams[i].scale * sae->streams[i].scale);
        double drift = saet_item(c, saet_row_norms(c, sums->offset));
        double figures[ROW_FIGURES] = {0};
        saet_to_host(c, sums->figures, figures, SAET_F64, ROW_FIGURES);
        variation += to_raw * (figures[ROW_SPREAD] - drift * drift / rows);
        error += to_raw * figures[ROW_ERROR];
        cosine += figures[ROW_COSINE];
        width += (double)sae->streams[i].width;
    }
    saet_tensor silent = saet_equal(c, run->fired, saet_constant(c, run->fired, 0));
    double fired = total_over_latents(c, run->fired), dead = total_over_latents(c, silent);
    return (saet_evaluation){
        .rows = run->rows,
        .fvu = variation > 0 ? error / variation : NAN,
        .mse = error / (rows * width),
        .l0 = fired / rows,
        .cosine = cosine / (rows * (sae->arch.streams - sae->arch.first_target)),
        .dead_fraction = dead / (double)sae->latents,
    };
}

static saet_evaluation measure(saet_ctx *c, evaluation *run) {
    saet_precision precision = saet_get_precision(c);
    saet_set_precision(c, run->options.precision);
    saet_no_grad_begin(c);
    saet_scope whole = saet_scope_begin(c);
    start_sums(c, run);
    for (bool more = true; more;) {
        saet_scope its_rows = saet_scope_begin(run->options.loader_ctx);
        saet_scope one_batch = saet_scope_begin(c);
        more = add_batch(c, run);
        saet_scope_end(c, one_batch);
        saet_scope_end(run->options.loader_ctx, its_rows);
    }
    if (run->rows == 0) saet_fail(c, SAET_ERROR_INPUT, "there are no rows to evaluate");
    saet_evaluation result = summarise(c, run);
    saet_scope_end(c, whole);
    saet_no_grad_end(c);
    saet_set_precision(c, precision);
    return result;
}

void saet_sae_evaluate(saet_ctx *c, const saet_sae *sae, const saet_evaluate_options *options,
                       saet_evaluation *result) {
    evaluation run = {.sae = sae};
    saet_sae_read_struct(c, "the evaluation's options", &run.options, sizeof run.options, options);
    if (!run.options.loader == !run.options.rows)
        saet_fail(c, SAET_ERROR_ARGUMENT, "an evaluation needs either a loader or rows");
    if (!run.options.loader_ctx) run.options.loader_ctx = c;
    if (run.options.loader && !run.options.held_out &&
        saet_loader_is_endless(run.options.loader_ctx, run.options.loader))
        saet_fail(c, SAET_ERROR_ARGUMENT,
                  "an evaluation of this loader would never end: set its .epochs, or .held_out");
    if (run.options.rows) saet_sae_check_rows(c, sae, run.options.rows);
    if (!saet_sae_check(c, sae)) return;

    run.batch = saet_realloc(c, NULL, (size_t)sae->arch.streams, sizeof *run.batch);
    run.sums = saet_realloc(c, NULL, (size_t)sae->arch.streams, sizeof *run.sums);
    if (run.batch && run.sums) {
        saet_evaluation measured = measure(c, &run);
        saet_sae_write_struct(c, "the evaluation", result, &measured, sizeof measured);
    }
    free(run.batch);
    free(run.sums);
}
