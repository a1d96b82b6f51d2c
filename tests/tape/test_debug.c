/* Printing, the graph, trapping NaNs and the profile. */
#include "saetape/debug.h"
#include "saetape/optim.h"
#include "tape/fixtures.h"

#include <string.h>

static char text[8192];

static FILE *capture(void) {
    memset(text, 0, sizeof text);
    FILE *file = fmemopen(text, sizeof text - 1, "w");
    ck_assert_ptr_nonnull(file);
    return file;
}

static void assert_prints(saet_tensor t, const char *heading, const char *values) {
    FILE *file = capture();
    saet_print(c, t, file);
    fclose(file);
    char expected[512];
    snprintf(expected, sizeof expected, "%s on %s\n%s\n", heading, saet_device_name(c, dev),
             values);
    ck_assert_str_eq(text, expected);
}

static int occurrences(const char *part) {
    int count = 0;
    for (const char *at = text; (at = strstr(at, part)); at++) count++;
    return count;
}

DEVICE_TEST(print_shows_the_name_type_and_values) {
    saet_tensor w = VALUES(SAET_BF16, SAET_SHAPE(2, 2), 1, -2.5, INFINITY, 0);
    assert_prints(saet_name(c, w, "w"), "w: bf16[2,2]", "[[1, -2.5],\n [inf, 0]]");
    assert_prints(saet_transpose(c, w, 0, 1), "bf16[2,2]", "[[1, inf],\n [-2.5, 0]]");
    assert_prints(IDS(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 1e12), "i64[11]",
                  "[0, 1, 2, ..., 8, 9, 1000000000000]");
    assert_prints(VALUES(SAET_BOOL, SAET_SCALAR, 1), "bool[]", "1");
    assert_prints(saet_empty(c, SAET_SHAPE(2, 0), SAET_F32, dev), "f32[2,0]", "[[],\n []]");
}

DEVICE_TEST(the_graph_has_each_recorded_op_and_its_edges) {
    saet_tensor w = saet_name(c, PARAM(FLOATS(1, 2)), "a \"w\"");
    total(saet_mul(c, w, saet_exp(c, FLOATS(3, 4))));
    FILE *file = capture();
    saet_tape_write_dot(c, file);
    fclose(file);
    ck_assert_ptr_eq(strstr(text, "digraph tape {\n"), text);
    ck_assert_str_eq(text + strlen(text) - 2, "}\n");
    ck_assert_int_eq(occurrences("shape=box"), 2);
    ck_assert_int_eq(occurrences("label=\"mul\"") + occurrences("label=\"sum\""), 2);
    ck_assert_int_eq(occurrences("[label=\"a \\\"w\\\"\\nf32[2]\", style=filled]"), 1);
    ck_assert_int_eq(occurrences(" -> "), 5);
    ck_assert_int_eq(occurrences("dashed"), 1);
}

DEVICE_TEST(the_trap_names_the_first_op_to_make_or_meet_a_nan) {
    saet_tensor x = PARAM(FLOATS(0, -1));
    saet_trap_nans(c, true);
    ASSERT_VALUES(saet_log(c, saet_abs(c, x)), 0, -INFINITY, 0);
    saet_exp(c, saet_log(c, x));
    ASSERT_ERROR(SAET_ERROR_NOT_FINITE, "the output of log holds a NaN");
    saet_softmax(c, FLOATS(INFINITY, 1), 0);
    ASSERT_ERROR(SAET_ERROR_NOT_FINITE, "the output of softmax holds a NaN");
    saet_neg(c, FLOATS(NAN));
    ASSERT_ERROR(SAET_ERROR_NOT_FINITE, "an input of neg holds a NaN");
    saet_backward(c, total(saet_sqrt(c, saet_square(c, x))));
    ASSERT_ERROR(SAET_ERROR_NOT_FINITE, "a gradient from the backward of square holds a NaN");
    saet_trap_nans(c, false);
    ASSERT_VALUES(saet_log(c, x), 0, -INFINITY, NAN);
}

DEVICE_TEST(the_trap_sees_a_nan_that_only_a_sum_of_terms_makes) {
    saet_trap_nans(c, true);
    saet_tensor w = PARAM(VALUES(SAET_F32, SAET_SHAPE(1, 2), 1, 1));
    saet_codes zero = saet_codes_from_ids(c, VALUES(SAET_I32, SAET_SHAPE(1, 1), 0),
                                          VALUES(SAET_F32, SAET_SHAPE(1, 1), 0), 1);
    saet_backward(c, total(saet_sqrt(c, saet_sparse_linear(c, zero, w, SAET_NONE))));
    ASSERT_ERROR(SAET_ERROR_NOT_FINITE, "from the backward of sparse_linear holds a NaN");

    saet_tensor x = PARAM(FLOATS(0)), twice = saet_gather(c, x, IDS(0, 0));
    saet_backward_from(c, &twice, (saet_tensor[]){FLOATS(INFINITY, -INFINITY)}, 1);
    ASSERT_ERROR(SAET_ERROR_NOT_FINITE, "from the backward of gather holds a NaN");
    saet_backward_from(c, &twice, (saet_tensor[]){FLOATS(NAN, 1)}, 1);
    ASSERT_ERROR(SAET_ERROR_NOT_FINITE, "a cotangent holds a NaN");

    saet_tensor y = saet_scale(c, x, 1), root = saet_sqrt(c, y);
    saet_backward(c, saet_sub(c, root, saet_sqrt(c, y)));
    ASSERT_ERROR(SAET_ERROR_NOT_FINITE, "from the backward of sqrt holds a NaN");
    saet_backward(c, total(twice));
    ASSERT_GRAD(x, 0, 2);
}

static saet_profile_entry entry_of(const char *name) {
    saet_profile_entry entry;
    for (int i = 0; (entry = saet_profile_get(c, i)).name; i++)
        if (strcmp(entry.name, name) == 0) break;
    return entry;
}

DEVICE_TEST(the_profile_counts_the_calls_that_the_user_made) {
    enum { MORE_THAN_ONE_BATCH_OF_EVENTS = 5000 };
    saet_tensor w = PARAM(FLOATS(1, 2)), x = FLOATS(1);
    saet_optim *sgd = saet_optim_new(c, SAET_SGD);
    saet_optim_add(c, sgd, w, NULL);
    saet_profile(c, true);
    for (int i = 0; i < MORE_THAN_ONE_BATCH_OF_EVENTS; i++) saet_free(c, saet_neg(c, x));
    saet_backward(c, total(saet_softmax(c, saet_softmax(c, w, 0), 0)));
    saet_optim_step(c, sgd, 1);
    saet_profile(c, false);
    saet_neg(c, x);

    ck_assert_int_eq(entry_of("neg").forward_calls, MORE_THAN_ONE_BATCH_OF_EVENTS);
    ck_assert(entry_of("neg").forward_ms > 0 && entry_of("neg").backward_ms == 0);
    ck_assert(entry_of("softmax").forward_calls == 2 && entry_of("softmax").backward_calls == 2);
    ck_assert_int_eq(entry_of("optim_step").forward_calls, 1);
    ck_assert_ptr_null(entry_of("exp").name);
    for (int i = 1; i < 4; i++) {
        saet_profile_entry longer = saet_profile_get(c, i - 1), shorter = saet_profile_get(c, i);
        ck_assert(longer.forward_ms + longer.backward_ms >=
                  shorter.forward_ms + shorter.backward_ms);
    }
    FILE *file = capture();
    saet_profile_print(c, file);
    fclose(file);
    ck_assert(occurrences("\n") == 5 && occurrences("\nsoftmax ") == 1);
    saet_profile(c, true);
    ck_assert_ptr_null(saet_profile_get(c, 0).name);
}

TEST(a_missing_or_failing_file_is_an_error) {
    saet_tensor x = FLOATS(1);
    saet_print(c, x, NULL);
    ASSERT_ERROR(SAET_ERROR_ARGUMENT, "the file is NULL");
    saet_tape_write_dot(c, NULL);
    ASSERT_ERROR(SAET_ERROR_ARGUMENT, "the file is NULL");
    saet_profile_print(c, NULL);
    ASSERT_ERROR(SAET_ERROR_ARGUMENT, "the file is NULL");
    FILE *read_only = fmemopen(text, sizeof text, "r");
    saet_tape_write_dot(c, read_only);
    fclose(read_only);
    ASSERT_ERROR(SAET_ERROR_IO, "the write failed");
}
