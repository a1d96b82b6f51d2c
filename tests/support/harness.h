/* What every test file includes. Tests register themselves, and run from the repository's root:

       build/saetape_tests cpu|cuda [SUITE...]       for example: cpu tensor/handles

   CK_RUN_CASE=name picks one test, and SAETAPE_TEST_SHARD=I/N every N-th from the I-th on.
   On the CPU each test runs in a process of its own. */
#ifndef SAETAPE_TESTS_HARNESS_H
#define SAETAPE_TESTS_HARNESS_H

#include "saetape/tensor.h"

#include <check.h>

/* A fresh context for each test, and the device under test. A test that ends with an error
   recorded in `c` fails. */
extern saet_ctx *c;
extern saet_device dev;

enum { ON_CPU = 1, ON_CUDA = 2 };
void register_test(const char *file, const TTest *const *test, int devices, int (*loops)(void));

#define REGISTERED_TEST(name, devices, loop_count)                                                 \
    static const TTest *name;                                                                      \
    static int name##_loops(void) {                                                                \
        return (int)(loop_count);                                                                  \
    }                                                                                              \
    __attribute__((constructor)) static void name##_register(void) {                               \
        register_test(__FILE__, &(name), devices, name##_loops);                                   \
    }                                                                                              \
    START_TEST(name)

/* On the CPU only, on both devices, and on a GPU only. */
#define TEST(name) REGISTERED_TEST(name, ON_CPU, 1)
#define DEVICE_TEST(name) REGISTERED_TEST(name, ON_CPU | ON_CUDA, 1)
#define CUDA_TEST(name) REGISTERED_TEST(name, ON_CUDA, 1)
/* The same, once for each `_i` in [0, count). */
#define LOOP_TEST(name, count) REGISTERED_TEST(name, ON_CPU, count)
#define DEVICE_LOOP_TEST(name, count) REGISTERED_TEST(name, ON_CPU | ON_CUDA, count)

#define COUNT_OF(array) ((int)(sizeof(array) / sizeof((array)[0])))

/* A path in a folder that is empty when the test starts and removed when it ends. */
const char *scratch_path(const char *name);
/* The path of one of the built programs, such as "train_sae". */
const char *program_path(const char *name);

#define ASSERT_OK() ck_assert_msg(saet_wait(c) == SAET_OK, "%s", saet_error(c))
/* Asserts that the error has this status and contains this text, then clears it. */
#define ASSERT_ERROR(status, text) assert_error(__FILE__, __LINE__, status, text)
/* Asserts that a tensor holds these values, within `tolerance` times the larger of 1 and each. */
#define ASSERT_VALUES(t, tolerance, ...)                                                           \
    assert_values(__FILE__, __LINE__, t, tolerance, (double[]){__VA_ARGS__},                       \
                  COUNT_OF(((double[]){__VA_ARGS__})))
/* The same against another tensor of the same shape, on any device. */
#define ASSERT_CLOSE(t, expected, tolerance)                                                       \
    assert_close(__FILE__, __LINE__, t, expected, tolerance)
/* A buffer on the device under test: VALUES(SAET_F32, SAET_SHAPE(2), 1.5, -2). */
#define VALUES(dtype, shape, ...)                                                                  \
    tensor_of(dtype, shape, (double[]){__VA_ARGS__}, COUNT_OF(((double[]){__VA_ARGS__})))

void assert_error(const char *file, int line, saet_status status, const char *text);
void assert_values(const char *file, int line, saet_tensor t, double tolerance,
                   const double *expected, int64_t count);
void assert_close(const char *file, int line, saet_tensor t, saet_tensor expected,
                  double tolerance);
saet_tensor tensor_of(saet_dtype dtype, saet_shape shape, const double *values, int64_t count);
/* All of a tensor's elements. The memory lives until the test ends. */
double *values_of(saet_tensor t);

#endif
