#include "support/harness.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#define ASSERT_AT(file, line, condition, ...)                                                      \
    ((condition) ? (void)0 : _ck_assert_failed(file, line, #condition, __VA_ARGS__, NULL))

#pragma GCC diagnostic ignored "-Wformat-extra-args"

void assert_error(const char *file, int line, saet_status status, const char *text) {
    saet_status found = saet_wait(c);
    ASSERT_AT(file, line, found == status && strstr(saet_error(c), text),
              "expected error %d with '%s', but got %d: '%s'", status, text, found, saet_error(c));
    saet_clear_error(c);
}

double *values_of(saet_tensor t) {
    static const saet_object_type values_type = {.name = "values"};
    int64_t count = saet_count(c, t);
    double *values = saet_object_new(c, &values_type, (size_t)count * sizeof *values);
    saet_to_host(c, t, values, SAET_F64, count);
    ASSERT_OK();
    return values;
}

void assert_values(const char *file, int line, saet_tensor t, double tolerance,
                   const double *expected, int64_t count) {
    ASSERT_AT(file, line, saet_wait(c) == SAET_OK, "%s", saet_error(c));
    ASSERT_AT(file, line, saet_count(c, t) == count, "%" PRId64 " elements in place of %" PRId64,
              saet_count(c, t), count);
    const double *found = values_of(t);
    for (int64_t i = 0; i < count; i++) {
        bool same = found[i] == expected[i] || (isnan(found[i]) && isnan(expected[i]));
        bool close = isfinite(expected[i]) &&
                     fabs(found[i] - expected[i]) <= tolerance * fmax(1, fabs(expected[i]));
        ASSERT_AT(file, line, same || close, "element %" PRId64 " is %.17g in place of %.17g", i,
                  found[i], expected[i]);
    }
}

void assert_close(const char *file, int line, saet_tensor t, saet_tensor expected,
                  double tolerance) {
    saet_shape shape = saet_shape_of(c, t), expected_shape = saet_shape_of(c, expected);
    ASSERT_AT(file, line, saet_wait(c) == SAET_OK, "%s", saet_error(c));
    ASSERT_AT(file, line,
              shape.rank == expected_shape.rank &&
                  !memcmp(shape.dims, expected_shape.dims, sizeof shape.dims),
              "%s", "the shapes differ");
    assert_values(file, line, t, tolerance, values_of(expected), saet_count(c, expected));
}

saet_tensor tensor_of(saet_dtype dtype, saet_shape shape, const double *values, int64_t count) {
    saet_tensor t = saet_empty(c, shape, dtype, dev);
    ASSERT_OK();
    ck_assert_int_eq(saet_count(c, t), count);
    saet_tensor exact = saet_from_host(c, values, shape, SAET_F64, SAET_CPU);
    saet_assign(c, t, exact);
    saet_free(c, exact);
    return t;
}
