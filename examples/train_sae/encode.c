/* train_sae encode: the codes of any number of rows, as a CSR matrix for scipy.sparse.load_npz. */
#include "architecture.h"
#include "commands.h"
#include "output.h"

#include <saetape/curve.h>
#include <saetape/io.h>
#include <saetape/ops.h>
#include <saetape/tape.h>

#include <inttypes.h>
#include <sys/stat.h>

typedef struct {
    saet_npz *file;
    int64_t rows, columns, entries;
} csr_matrix;

static saet_tensor integers(saet_ctx *c, const int64_t *values, saet_shape shape) {
    return saet_temporary(c, saet_from_host(c, values, shape, SAET_I64, SAET_CPU));
}

static csr_matrix start_matrix(saet_ctx *c, const char *path) {
    csr_matrix matrix = {.file = saet_npz_open(c, path)};
    saet_npz_add_text(c, matrix.file, "format", "csr");
    saet_npz_append(c, matrix.file, "indptr", integers(c, &matrix.entries, SAET_SHAPE(1)));
    return matrix;
}

static void append_rows(saet_ctx *c, csr_matrix *matrix, saet_codes codes) {
    codes = saet_codes_compress(c, codes);
    saet_shape shape = saet_codes_shape(c, codes);
    saet_tensor values = saet_codes_values(c, codes);
    saet_npz_append(c, matrix->file, "data", values);
    saet_npz_append(c, matrix->file, "indices", saet_codes_ids(c, codes));

    /* A batch counts its entries from 0, and the file from the start of the first batch. */
    saet_tensor offsets = saet_to(c, saet_codes_offsets(c, codes), SAET_CPU);
    saet_tensor ends = saet_slice(c, offsets, 0, 1, shape.dims[0] + 1);
    saet_npz_append(c, matrix->file, "indptr",
                    saet_add(c, ends, integers(c, &matrix->entries, SAET_SCALAR)));
    matrix->rows += shape.dims[0];
    matrix->columns = shape.dims[1];
    matrix->entries += saet_count(c, values);
}

/* The array "angles" has one for each entry of "data", which leaves out amplitudes of 0. */
static void append_curve_rows(saet_ctx *c, csr_matrix *matrix, saet_curve_codes codes) {
    append_rows(c, matrix, codes.amplitudes);
    saet_tensor values = saet_reshape(c, saet_codes_values(c, codes.amplitudes), SAET_SHAPE(-1));
    saet_tensor kept = saet_nonzero(c, saet_not_equal(c, values, saet_constant(c, values, 0)), -1);
    saet_npz_append(c, matrix->file, "angles",
                    saet_gather(c, saet_reshape(c, codes.angles, SAET_SHAPE(-1)), kept));
}

static void finish_matrix(saet_ctx *c, const csr_matrix *matrix) {
    const int64_t shape[] = {matrix->rows, matrix->columns};
    saet_npz_append(c, matrix->file, "shape", integers(c, shape, SAET_SHAPE(2)));
    saet_npz_commit(c, matrix->file);
}

static void guard_output(saet_ctx *c, const settings *s) {
    struct stat info;
    if (stat(s->out, &info) != 0) return;
    if (!S_ISREG(info.st_mode))
        saet_fail(c, SAET_ERROR_ARGUMENT, "%s is not a file; give --out a name such as codes.npz",
                  s->out);
    else if (!s->overwrite)
        saet_fail(c, SAET_ERROR_ARGUMENT, "%s exists; choose another --out, or add --overwrite",
                  s->out);
}

void run_encode(saet_ctx *c, saet_device device, settings *s) {
    guard_output(c, s);
    saet_sae *sae = saet_sae_load(c, s->sae, NULL, device);
    csr_matrix matrix = start_matrix(c, s->out);
    saet_loader *loader = open_data_for(c, device, s, sae);

    saet_no_grad_begin(c);
    for (bool more = true; more;) {
        saet_scope one_batch = saet_scope_begin(c);
        /* A transcoder's target plays no part in its codes. */
        saet_tensor rows[] = {saet_loader_next(c, loader), SAET_NONE};
        more = !saet_is_none(rows[0]);
        if (more && has_setting(saet_sae_arch(c, sae), "harmonics"))
            append_curve_rows(c, &matrix, saet_curve_encode(c, sae, rows));
        else if (more)
            append_rows(c, &matrix, saet_sae_encode(c, sae, rows));
        saet_scope_end(c, one_batch);
    }
    saet_no_grad_end(c);
    say_warnings(c, loader);

    if (matrix.rows == 0) saet_fail(c, SAET_ERROR_INPUT, "there are no rows to encode");
    saet_wait(c); /* a fault that the GPU has yet to report must keep the file from appearing */
    finish_matrix(c, &matrix);
    if (saet_ok(c))
        say("saved %" PRId64 " rows of %" PRId64 " latents, with %" PRId64 " entries, in %s",
            matrix.rows, matrix.columns, matrix.entries, s->out);
}
