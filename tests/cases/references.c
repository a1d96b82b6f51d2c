#include "cases/references.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#pragma GCC diagnostic ignored "-Wunused-parameter"
// NOLINTBEGIN(misc-unused-parameters)

// NOLINTNEXTLINE(bugprone-macro-parentheses): `i` is a name being declared
#define EACH(i, n) for (int64_t i = 0; i < (n); i++)

static int64_t product_of(saet_shape shape, int first, int last) {
    int64_t product = 1;
    for (int axis = first; axis < last; axis++) product *= shape.dims[axis];
    return product;
}

plain plain_of(saet_shape shape) {
    int64_t count = product_of(shape, 0, shape.rank);
    return (plain){shape, count, calloc((size_t)count + 1, sizeof(double))};
}

static int64_t width_of(const plain *x) {
    return x->shape.dims[x->shape.rank - 1];
}
static int64_t rows_of(const plain *x) {
    return product_of(x->shape, 0, x->shape.rank - 1);
}

static saet_shape with_width(saet_shape shape, int64_t width) {
    shape.dims[shape.rank - 1] = width;
    return shape;
}

static saet_shape broadcast_of(const plain *in, int count) {
    saet_shape shape = SAET_SCALAR;
    EACH (i, count) shape.rank = in[i].shape.rank > shape.rank ? in[i].shape.rank : shape.rank;
    EACH (axis, shape.rank) shape.dims[axis] = 1;
    EACH (i, count)
        EACH (axis, in[i].shape.rank)
            if (in[i].shape.dims[axis] != 1)
                shape.dims[axis + shape.rank - in[i].shape.rank] = in[i].shape.dims[axis];
    return shape;
}

/* Which of x's elements stands at `index` once x is broadcast to `shape`. */
static int64_t broadcast_index(saet_shape x, saet_shape shape, int64_t index) {
    int64_t at = 0, stride = 1;
    for (int back = 1; back <= x.rank; back++) {
        at += index % shape.dims[shape.rank - back] % x.dims[x.rank - back] * stride;
        stride *= x.dims[x.rank - back];
        index /= shape.dims[shape.rank - back];
    }
    return at;
}

static double broadcast_at(const plain *x, saet_shape shape, int64_t index) {
    return x->at ? x->at[broadcast_index(x->shape, shape, index)] : 0;
}

REFERENCE(formula) {
    *out = plain_of(broadcast_of(in, 2));
    EACH (i, out->count)
        out->at[i] = self->formula(broadcast_at(&in[0], out->shape, i),
                                   broadcast_at(&in[1], out->shape, i), self);
}

REFERENCE(where) {
    *out = plain_of(broadcast_of(in, 3));
    EACH (i, out->count)
        out->at[i] =
            broadcast_at(&in[broadcast_at(&in[0], out->shape, i) != 0 ? 1 : 2], out->shape, i);
}

REFERENCE(constant) {
    *out = plain_of(SAET_SCALAR);
    out->at[0] = self->p;
}

/* An array as lines along one axis. */
typedef struct {
    int64_t lines, length, stride;
    saet_shape reduced;
} axis_view;

static axis_view along(const plain *x, double axis_number) {
    if (axis_number == SAET_ALL_AXES) return (axis_view){1, x->count, 1, SAET_SCALAR};
    int axis = (int)axis_number + (axis_number < 0 ? x->shape.rank : 0);
    axis_view view = {.length = x->shape.dims[axis],
                      .stride = product_of(x->shape, axis + 1, x->shape.rank)};
    EACH (i, x->shape.rank)
        if (i != axis) view.reduced.dims[view.reduced.rank++] = x->shape.dims[i];
    view.lines = product_of(view.reduced, 0, view.reduced.rank);
    return view;
}

static int64_t on_line(axis_view v, int64_t line, int64_t i) {
    return (line / v.stride * v.length + i) * v.stride + line % v.stride;
}

REFERENCE(sum) {
    axis_view v = along(in, self->p);
    *out = plain_of(v.reduced);
    EACH (line, v.lines)
        EACH (i, v.length) out->at[line] += in->at[on_line(v, line, i)];
}

REFERENCE(mean) {
    reference_sum(self, in, out);
    EACH (i, out->count) out->at[i] /= (double)along(in, self->p).length;
}

REFERENCE(max) {
    axis_view v = along(in, self->p);
    *out = plain_of(v.reduced);
    EACH (line, v.lines)
        EACH (i, v.length)
            out->at[line] = fmax(i > 0 ? out->at[line] : -INFINITY, in->at[on_line(v, line, i)]);
}

static double dot(const double *a, const double *b, int64_t n) {
    double sum = 0;
    EACH (i, n) sum += a[i] * b[i];
    return sum;
}

static double row_norm(const plain *x, int64_t row) {
    return sqrt(dot(x->at + row * width_of(x), x->at + row * width_of(x), width_of(x)));
}

REFERENCE(row_norms) {
    *out = plain_of(along(in, -1).reduced);
    EACH (row, out->count) out->at[row] = row_norm(in, row);
}

REFERENCE(normalize_rows) {
    *out = plain_of(in->shape);
    EACH (row, rows_of(in)) {
        double norm = row_norm(in, row);
        EACH (i, width_of(in))
            out->at[row * width_of(in) + i] = in->at[row * width_of(in) + i] / norm;
    }
}

REFERENCE(log_softmax) {
    axis_view v = along(in, self->p);
    *out = plain_of(in->shape);
    EACH (line, v.lines) {
        double total = 0;
        EACH (i, v.length) total += exp(in->at[on_line(v, line, i)]);
        EACH (i, v.length) out->at[on_line(v, line, i)] = in->at[on_line(v, line, i)] - log(total);
    }
}

REFERENCE(softmax) {
    reference_log_softmax(self, in, out);
    EACH (i, out->count) out->at[i] = exp(out->at[i]);
}

REFERENCE(mse) {
    *out = plain_of(SAET_SCALAR);
    EACH (i, in->count) out->at[0] += pow(in[0].at[i] - in[1].at[i], 2);
    out->at[0] /= (double)in->count;
}

REFERENCE(matmul) {
    plain batches[2] = {in[0], in[1]};
    EACH (i, 2) batches[i].shape.rank -= 2;
    saet_shape batch = broadcast_of(batches, 2), shape = batch;
    int64_t m = in[0].shape.dims[in[0].shape.rank - 2], k = width_of(&in[0]), n = width_of(&in[1]);
    shape.dims[shape.rank++] = m;
    shape.dims[shape.rank++] = n;
    *out = plain_of(shape);
    EACH (b, product_of(batch, 0, batch.rank)) {
        const double *left = in[0].at + broadcast_index(batches[0].shape, batch, b) * m * k,
                     *right = in[1].at + broadcast_index(batches[1].shape, batch, b) * k * n;
        EACH (i, m)
            EACH (l, k)
                EACH (j, n) out->at[(b * m + i) * n + j] += left[i * k + l] * right[l * n + j];
    }
}

/* Swaps the first axis with the last. */
REFERENCE(transpose) {
    saet_shape shape = with_width(in->shape, in->shape.dims[0]);
    int64_t first = in->shape.dims[0], last = shape.dims[0] = width_of(in),
            middle = product_of(shape, 1, shape.rank - 1);
    *out = plain_of(shape);
    EACH (i, first)
        EACH (j, middle)
            EACH (k, last)
                out->at[(k * middle + j) * first + i] = in->at[(i * middle + j) * last + k];
}

REFERENCE(transposed_matmul) {
    plain swapped[2];
    EACH (i, 2) reference_transpose(self, &in[i], &swapped[i]);
    reference_matmul(self, swapped, out);
    EACH (i, 2) free(swapped[i].at);
}

/* x, weight, and optionally the bias and then pre_bias. */
REFERENCE(linear) {
    int64_t d = width_of(&in[0]), latents = in[1].shape.dims[0];
    *out = plain_of(with_width(in[0].shape, latents));
    EACH (row, rows_of(&in[0]))
        EACH (j, latents) {
            double z = in[2].at ? in[2].at[j] : 0;
            EACH (i, d)
                z += (in[0].at[row * d + i] - (in[3].at ? in[3].at[i] : 0)) * in[1].at[j * d + i];
            out->at[row * latents + j] = z;
        }
}

REFERENCE(linear_gelu) {
    reference_linear(self, in, out);
    EACH (i, out->count) {
        double z = out->at[i];
        out->at[i] = z / 2 * (1 + tanh(sqrt(2 / M_PI) * (z + 0.044715 * z * z * z)));
    }
}

/* p is eps, and q says whether the mean is taken away. */
REFERENCE(norm) {
    int64_t d = width_of(in);
    *out = plain_of(in->shape);
    EACH (row, rows_of(in)) {
        const double *x = in->at + row * d;
        double mean = 0, variance = 0;
        EACH (i, d) mean += self->q * x[i] / (double)d;
        EACH (i, d) variance += pow(x[i] - mean, 2) / (double)d;
        EACH (i, d)
            out->at[row * d + i] =
                (x[i] - mean) / sqrt(variance + self->p) * (in[1].at ? in[1].at[i] : 1) +
                (in[2].at ? in[2].at[i] : 0);
    }
}

REFERENCE(rotary) {
    int64_t d = width_of(in), n = width_of(&in[1]);
    *out = plain_of(in->shape);
    EACH (row, rows_of(in)) {
        const double *x = in->at + row * d,
                     *angles = in[1].at + row / in->shape.dims[2] % in->shape.dims[1] * n;
        EACH (i, d)
            out->at[row * d + i] = i < n ? x[i] * cos(angles[i]) - x[i + n] * sin(angles[i])
                                   : i < 2 * n
                                       ? x[i] * cos(angles[i - n]) + x[i - n] * sin(angles[i - n])
                                       : x[i];
    }
}

static double capped(double z, double cap) {
    return cap > 0 ? cap * tanh(z / cap) : z;
}

/* p is the soft cap, and q the window. */
REFERENCE(attention) {
    int64_t tokens = in->shape.dims[1], heads = in->shape.dims[2], key_heads = in[1].shape.dims[2],
            d = width_of(in);
    *out = plain_of(in->shape);
    EACH (row, rows_of(in)) {
        int64_t context = row / heads / tokens, query = row / heads % tokens;
        double sum = 0;
        EACH (key, query + 1) {
            if (self->q > 0 && (double)(query - key) >= self->q) continue;
            int64_t at =
                ((context * tokens + key) * key_heads + row % heads * key_heads / heads) * d;
            double weight =
                exp(capped(dot(in->at + row * d, in[1].at + at, d) / sqrt((double)d), self->p));
            EACH (i, d) out->at[row * d + i] += weight * in[2].at[at + i];
            sum += weight;
        }
        EACH (i, d) out->at[row * d + i] /= sum;
    }
}

/* A row's log-probabilities. p is the soft cap. */
static plain predictions(const op_case *self, const plain *x, int64_t row, const plain *weight) {
    int64_t d = width_of(x);
    plain z = plain_of(SAET_SHAPE(rows_of(weight)));
    double sum = 0;
    EACH (j, z.count) {
        z.at[j] = capped(dot(x->at + row * d, weight->at + j * d, d), self->p);
        sum += exp(z.at[j]);
    }
    EACH (j, z.count) z.at[j] -= log(sum);
    return z;
}

REFERENCE(linear_cross_entropy) {
    *out = plain_of(in[2].shape);
    EACH (row, out->count) {
        plain log_q = predictions(self, in, row, &in[1]);
        out->at[row] = -log_q.at[(int64_t)in[2].at[row]];
        free(log_q.at);
    }
}

REFERENCE(linear_kl) {
    *out = plain_of(SAET_SHAPE(rows_of(in)));
    EACH (row, out->count) {
        plain log_q = predictions(self, in, row, &in[1]),
              log_p = predictions(self, &in[2], row, &in[1]);
        EACH (j, log_p.count) out->at[row] += exp(log_p.at[j]) * (log_p.at[j] - log_q.at[j]);
        free(log_q.at);
        free(log_p.at);
    }
}

static plain reshaped(const plain *x, saet_shape shape) {
    plain copy = plain_of(shape);
    memcpy(copy.at, x->at, (size_t)x->count * sizeof(double));
    return copy;
}

REFERENCE(same) {
    *out = reshaped(in, in->shape);
}
REFERENCE(flat) {
    *out = reshaped(in, SAET_SHAPE(in->count));
}
REFERENCE(unsqueeze) {
    *out = reshaped(in, SAET_SHAPE(in->shape.dims[0], 1, in->shape.dims[1]));
}

/* The later two thirds of the last axis. */
REFERENCE(slice) {
    int64_t start = width_of(in) / 3, width = width_of(in) - start;
    *out = plain_of(with_width(in->shape, width));
    EACH (row, rows_of(in))
        EACH (i, width) out->at[row * width + i] = in->at[row * width_of(in) + start + i];
}

/* Parts 0, 1 and 0 again, along the last axis. */
REFERENCE(concat) {
    *out = plain_of(with_width(in->shape, 2 * width_of(&in[0]) + width_of(&in[1])));
    double *next = out->at;
    EACH (row, rows_of(in))
        EACH (part, 3)
            EACH (i, width_of(&in[part % 2]))
                *next++ = in[part % 2].at[row * width_of(&in[part % 2]) + i];
}

REFERENCE(gather) {
    saet_shape shape = in[1].shape;
    if (in[0].shape.rank == 2) shape.dims[shape.rank++] = width_of(&in[0]);
    int64_t width = product_of(in[0].shape, 1, in[0].shape.rank);
    *out = plain_of(shape);
    EACH (i, in[1].count)
        EACH (j, width) out->at[i * width + j] = in[0].at[(int64_t)in[1].at[i] * width + j];
}

REFERENCE(index_add) {
    int64_t width = product_of(in[0].shape, 1, in[0].shape.rank);
    reference_same(self, in, out);
    EACH (i, in[1].count)
        EACH (j, width) out->at[(int64_t)in[1].at[i] * width + j] += in[2].at[i * width + j];
}

/* values, ids, and a tensor whose first axis gives the columns. */
REFERENCE(scatter_add_cols) {
    int64_t columns = in[2].shape.dims[0];
    *out = plain_of(with_width(in[0].shape, columns));
    EACH (i, in[0].count)
        out->at[i / width_of(&in[0]) * columns + (int64_t)in[1].at[i % in[1].count]] += in[0].at[i];
}

REFERENCE(take_along) {
    *out = plain_of(with_width(in[0].shape, width_of(&in[1])));
    EACH (i, out->count)
        out->at[i] =
            in[0].at[i / width_of(out) * width_of(&in[0]) + (int64_t)in[1].at[i % in[1].count]];
}

REFERENCE(nonzero) {
    int64_t found = 0;
    *out = plain_of(in->shape);
    EACH (i, in->count)
        if (in->at[i] != 0) out->at[found++] = (double)i;
    int64_t wanted = self->p < 0 ? found : case_k(self, in->count);
    EACH (i, in->count)
        if (in->at[i] == 0) out->at[found++] = (double)i;
    out->shape.dims[0] = out->count = wanted;
}

typedef struct {
    double rank_value;
    int64_t id;
} ranked;

static int by_rank(const void *a, const void *b) {
    const ranked *one = a, *other = b;
    if (one->rank_value != other->rank_value) return one->rank_value > other->rank_value ? -1 : 1;
    return one->id < other->id ? -1 : 1;
}

/* Sorts by value times the column's multiple, or times `sign`. */
static ranked *sorted(const double *values, int64_t n, const plain *multiples, double sign) {
    ranked *order = calloc((size_t)n + 1, sizeof *order);
    EACH (i, n)
        order[i] = (ranked){
            values[i] * (multiples && multiples->at ? multiples->at[i % multiples->count] : sign),
            i};
    qsort(order, (size_t)n, sizeof *order, by_rank);
    return order;
}

static void select_per_row(const plain *z, int64_t k, const plain *multiples, double sign,
                           plain *out) {
    EACH (i, 2) out[i] = plain_of(with_width(z->shape, k));
    EACH (row, rows_of(z)) {
        ranked *order = sorted(z->at + row * width_of(z), width_of(z), multiples, sign);
        EACH (i, k) {
            out[0].at[row * k + i] = z->at[row * width_of(z) + order[i].id];
            out[1].at[row * k + i] = (double)order[i].id;
        }
        free(order);
    }
}

/* Zeros all but the best k of each stretch. */
static void keep_best(plain *z, int64_t stretch, int64_t k, const plain *multiples) {
    for (int64_t start = 0; start < z->count; start += stretch) {
        ranked *order = sorted(z->at + start, stretch, multiples, 1);
        for (int64_t i = k; i < stretch; i++) z->at[start + order[i].id] = 0;
        free(order);
    }
}

REFERENCE(topk) {
    select_per_row(in, case_k(self, width_of(in)), NULL, self->q != 0 ? -1 : 1, out);
}

REFERENCE(keep_topk) {
    reference_same(self, in, out);
    keep_best(out, width_of(in), case_k(self, width_of(in)), NULL);
}

REFERENCE(batch_topk) {
    *out = reshaped(in, SAET_SHAPE(rows_of(in), width_of(in)));
    keep_best(out, out->count, rows_of(in) * case_k(self, width_of(in)), NULL);
}

/* The encoders take x, weight, bias, pre_bias and rank_by. q turns their ReLU off. */
static void rectify(const op_case *self, plain *values) {
    EACH (i, self->q != 0 ? 0 : values->count) values->at[i] = fmax(values->at[i], 0);
}

REFERENCE(linear_topk) {
    plain z;
    reference_linear(self, in, &z);
    select_per_row(&z, case_k(self, width_of(&z)), &in[4], 1, out);
    rectify(self, out);
    free(z.at);
}

REFERENCE(linear_keep_topk) {
    reference_linear(self, in, out);
    keep_best(out, width_of(out), case_k(self, width_of(out)), &in[4]);
    rectify(self, out);
}

REFERENCE(linear_batch_topk) {
    reference_linear(self, in, out);
    keep_best(out, out->count, rows_of(out) * case_k(self, width_of(out)), &in[4]);
    rectify(self, out);
}

/* The sixth input, plus p, is the threshold. */
REFERENCE(linear_threshold) {
    reference_linear(self, in, out);
    EACH (i, out->count) {
        int64_t j = i % width_of(out);
        if (out->at[i] * (in[4].at ? in[4].at[j] : 1) <= (in[5].at ? in[5].at[j] + self->p : 0))
            out->at[i] = 0;
    }
}

REFERENCE(residual_em) {
    int64_t atoms = in[1].shape.dims[1], d = width_of(&in[0]);
    EACH (i, 2) out[i] = plain_of(SAET_SHAPE(in[0].shape.dims[0], atoms));
    EACH (i, out->count) {
        const double *x = in[0].at + i / atoms * d, *r = in[1].at + i * d;
        double s = dot(r, x, d) / fmax(dot(r, r, d), 1e-12);
        out[0].at[i] = self->p != 0 ? fmax(s, 0) : s;
        EACH (j, d) out[1].at[i] += pow(out[0].at[i] * r[j] - x[j], 2);
        out[1].at[i] /= fmax(dot(x, x, d), 1e-12);
    }
}

/* values, ids, weight and bias. With p, only the later two thirds of the latents count. */
static void decode_range(const plain *in, int64_t start, int64_t stop, plain *out) {
    int64_t d = width_of(&in[2]);
    *out = plain_of(with_width(in[0].shape, d));
    EACH (i, out->count) out->at[i] = in[3].at[i % d];
    EACH (i, in[0].count) {
        int64_t id = (int64_t)in[1].at[i];
        EACH (j, id >= start && id < stop ? d : 0)
            out->at[i / width_of(&in[0]) * d + j] += in[0].at[i] * in[2].at[id * d + j];
    }
}

REFERENCE(sparse_linear) {
    decode_range(in, self->p != 0 ? in[2].shape.dims[0] / 3 : 0, INT64_MAX, out);
}

REFERENCE(nested_mse) {
    *out = plain_of(SAET_SCALAR);
    for (int quarters = 1; quarters <= 3; quarters++) {
        plain pair[2] = {in[4]}, mse;
        decode_range(in, 0, quarters * in[2].shape.dims[0] / 4, &pair[1]);
        reference_mse(self, pair, &mse);
        out->at[0] += mse.at[0] / 3;
        free(pair[1].at);
        free(mse.at);
    }
}

REFERENCE(sparse_linear_mse) {
    plain pair[2] = {in[4]};
    reference_sparse_linear(self, in, &pair[1]);
    reference_mse(self, pair, out);
    free(pair[1].at);
}

REFERENCE(cross_layer_mse) {
    plain own, later;
    decode_range(in, 0, INT64_MAX, &own);
    decode_range((plain[]){in[0], in[1], in[5], in[3]}, 0, INT64_MAX, &later);
    *out = plain_of(SAET_SCALAR);
    EACH (i, own.count) {
        double second = own.at[i] + later.at[i] - 2 * in[3].at[i % width_of(&own)];
        out->at[0] += (pow(in[4].at[i] - own.at[i], 2) + 0.25 * pow(in[4].at[i] - second, 2)) /
                      (double)own.count;
    }
    free(own.at);
    free(later.at);
}

REFERENCE(compare_rows) {
    int64_t rows = in[0].shape.dims[0], width = in[0].shape.dims[1];
    out[0] = plain_of(SAET_SHAPE(SAET_ROW_FIGURES, rows));
    out[1] = plain_of(in[0].shape);
    for (int64_t row = 0; row < rows; row++) {
        double xx = 0, yy = 0, xy = 0;
        for (int64_t j = 0; j < width; j++) {
            double x = in[0].at[row * width + j], y = in[1].at[row * width + j];
            out[1].at[row * width + j] = x - in[2].at[j];
            out[0].at[SAET_ROW_ERROR * rows + row] += pow(x - y, 2);
            out[0].at[SAET_ROW_SPREAD * rows + row] += pow(x - in[2].at[j], 2);
            xx += x * x;
            yy += y * y;
            xy += x * y;
        }
        out[0].at[SAET_ROW_COSINE * rows + row] = xy == 0 ? 0 : xy / sqrt(xx) / sqrt(yy);
    }
}

REFERENCE(counts) {
    *out = plain_of(SAET_SHAPE(in[2].shape.dims[0]));
    EACH (i, in[0].count) out->at[(int64_t)in[1].at[i]] += in[0].at[i] != 0;
}
// NOLINTEND(misc-unused-parameters)
