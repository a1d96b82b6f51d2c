/* Every function that takes a tensor, codes or an optimiser, given one that it must not use. */
#include "saetape/debug.h"
#include "saetape/dlpack.h"
#include "saetape/gradcheck.h"
#include "saetape/optim.h"
#include "tape/fixtures.h"

#include <dlpack/dlpack.h>
#include <string.h>

/* Good arguments, of which the one at position `spoiled` in a call is replaced. */
typedef struct {
    saet_tensor matrix, vector, ids, id_matrix, offsets, mask, scalar;
    saet_codes codes;
    saet_optim *optim;
    saet_tensor bad;
    int position, spoiled;
    bool spoiled_is_optional;
} arguments;

static saet_tensor pass(arguments *a, saet_tensor good, bool optional) {
    if (a->position++ != a->spoiled) return good;
    a->spoiled_is_optional = optional;
    return a->bad;
}

static arguments good_arguments(void) {
    arguments a = {.matrix = PARAM(VALUES(SAET_F32, SAET_SHAPE(2, 2), 1, 2, 3, 4)),
                   .vector = PARAM(FLOATS(1, 2)),
                   .ids = IDS(1, 0),
                   .id_matrix = VALUES(SAET_I32, SAET_SHAPE(2, 2), 0, 1, 1, 0),
                   .offsets = IDS(0, 1, 2),
                   .mask = VECTOR(SAET_BOOL, 0, 1),
                   .scalar = PARAM(FLOATS(1)),
                   .optim = saet_optim_new(c, SAET_ADAM)};
    a.codes = saet_codes_from_csr(c, a.offsets, a.ids, a.vector, 2);
    saet_optim_add(c, a.optim, a.vector, NULL);
    return a;
}

static void negate(saet_ctx *own, const saet_tensor *in, saet_tensor *out, void *user) {
    (void)user;
    out[0] = saet_neg(own, in[0]);
}

static void drop(DLManagedTensor *managed) {
    if (managed) managed->deleter(managed);
}

#define THE(name) pass(a, a->name, false)
#define M THE(matrix)
#define V THE(vector)
#define MAYBE(good) pass(a, good, true)
#define CODES ((saet_codes){pass(a, a->codes.handle, false)})
#define ENCODER                                                                                    \
    SAET_ENCODER(.bias = MAYBE(a->vector), .pre_bias = MAYBE(a->vector),                           \
                 .rank_by = MAYBE(a->vector))
#define CALL(...)                                                                                  \
    if (index-- == 0) return (void)(__VA_ARGS__), #__VA_ARGS__

/* Each of these makes one call and returns its text, or NULL past the last. */
static const char *call_dense_op(saet_ctx *own, arguments *a, int index) {
    static saet_tensor (*const unary[])(saet_ctx *, saet_tensor) = {
        saet_neg,      saet_abs,  saet_square,    saet_sqrt,           saet_exp,    saet_log,
        saet_sin,      saet_cos,  saet_tanh,      saet_sigmoid,        saet_relu,   saet_gelu,
        saet_gelu_erf, saet_silu, saet_row_norms, saet_normalize_rows, saet_detach, saet_clone};
    static saet_tensor (*const binary[])(saet_ctx *, saet_tensor, saet_tensor) = {
        saet_add,  saet_sub,        saet_mul,     saet_div,           saet_equal, saet_not_equal,
        saet_less, saet_less_equal, saet_greater, saet_greater_equal, saet_mse,   saet_matmul};
    static saet_tensor (*const along_axis[])(saet_ctx *, saet_tensor, int) = {
        saet_sum, saet_mean, saet_max, saet_softmax, saet_log_softmax, saet_unsqueeze};
    for (int i = 0; i < COUNT_OF(unary); i++) CALL(unary[i](own, M));
    for (int i = 0; i < COUNT_OF(binary); i++) CALL(binary[i](own, M, M));
    for (int i = 0; i < COUNT_OF(along_axis); i++) CALL(along_axis[i](own, M, 1));
    CALL(saet_constant(own, M, 1));
    CALL(saet_scale(own, M, 2));
    CALL(saet_clamp(own, M, 0, 1));
    CALL(saet_where(own, THE(mask), M, M));
    CALL(saet_step(own, M, V, 1));
    CALL(saet_jumprelu(own, M, V, 1));
    CALL(saet_activation_mul(own, M, M, SAET_SILU));
    CALL(saet_linear(own, M, M, MAYBE(a->vector)));
    CALL(saet_reshape(own, M, SAET_SHAPE(4)));
    CALL(saet_transpose(own, M, 0, 1));
    CALL(saet_slice(own, M, 0, 0, 1));
    CALL(saet_broadcast(own, V, SAET_SHAPE(2, 2)));
    CALL(saet_cast(own, M, SAET_F64));
    CALL(saet_to(own, M, SAET_CPU));
    CALL(saet_concat(own, (saet_tensor[]){M, M}, 2, 0));
    CALL(saet_gather(own, M, THE(ids)));
    CALL(saet_index_add(own, M, THE(ids), M));
    CALL(saet_scatter_add_cols(own, THE(ids), M, 2));
    CALL(saet_take_along(own, M, THE(ids)));
    CALL(saet_nonzero(own, THE(mask), -1));
    CALL(saet_topk(own, M, 1, SAET_LARGEST));
    CALL(saet_keep_topk(own, M, 1));
    CALL(saet_residual_em_score(own, M, pass(a, saet_unsqueeze(c, a->matrix, 1), false), true));
    return NULL;
}

static const char *call_on_codes(saet_ctx *own, arguments *a, int index) {
    CALL(saet_codes_from_ids(own, THE(id_matrix), M, 2));
    CALL(saet_codes_from_csr(own, THE(offsets), THE(ids), V, 2));
    CALL(saet_codes_from_dense(own, M));
    CALL(saet_codes_with_values(own, CODES, V));
    CALL(saet_codes_compress(own, CODES));
    CALL(saet_codes_to_dense(own, CODES));
    CALL(saet_codes_form_of(own, CODES));
    CALL(saet_codes_shape(own, CODES));
    CALL(saet_codes_values(own, CODES));
    CALL(saet_codes_ids(own, CODES));
    CALL(saet_codes_offsets(own, CODES));
    CALL(saet_codes_gather(own, CODES, V));
    CALL(saet_codes_counts(own, CODES));
    CALL(saet_linear_topk(own, M, M, 1, ENCODER));
    CALL(saet_linear_batch_topk(own, M, M, 1, ENCODER));
    CALL(saet_linear_threshold(own, M, M, MAYBE(a->vector), ENCODER));
    CALL(saet_batch_topk(own, M, 1));
    CALL(saet_sparse_linear(own, CODES, M, MAYBE(a->vector)));
    CALL(saet_sparse_linear_range(own, CODES, M, MAYBE(a->vector), 0, 1));
    CALL(saet_sparse_linear_mse(own, CODES, M, MAYBE(a->vector), M));
    CALL(saet_cross_layer_mse(own, &(saet_decoder_layer){CODES, M, MAYBE(a->vector), M, 1}, 1,
                              NULL));
    return NULL;
}

static const char *call_on_tensors(saet_ctx *own, arguments *a, int index) {
    static char sink[256];
    FILE *file = NULL;
    CALL(saet_shape_of(own, M));
    CALL(saet_dim(own, M, 0));
    CALL(saet_count(own, M));
    CALL(saet_dtype_of(own, M));
    CALL(saet_device_of(own, M));
    CALL(saet_item(own, THE(scalar)));
    CALL(saet_to_host(own, M, (float[4]){0}, SAET_F32, 4));
    CALL(saet_read(own, M));
    CALL(saet_write(own, M));
    CALL(saet_assign(own, M, V));
    CALL(saet_accumulate(own, M, M));
    CALL(saet_fill(own, M, 1));
    CALL(saet_name(own, M, "m"));
    CALL(saet_print(own, M, file = fmemopen(sink, sizeof sink, "w")), fclose(file));
    CALL(drop(saet_to_dlpack(own, M)));
    CALL(saet_param(own, M));
    CALL(saet_freeze(own, M, false));
    CALL(saet_backward(own, THE(scalar)));
    CALL(saet_backward_from(own, (saet_tensor[]){M}, (saet_tensor[]){M}, 1));
    CALL(saet_grad(own, M));
    CALL(saet_zero_grad(own, M));
    CALL(saet_output_into(own, (saet_tensor[]){MAYBE(a->matrix)}, 1),
         saet_output_into(own, NULL, 0));
    CALL(saet_grad_into(own, THE(scalar), MAYBE(FLOATS(0))));
    CALL(saet_gradcheck(own, negate, NULL, (saet_tensor[]){M}, 1, NULL));
    CALL(saet_optim_add(own, saet_optim_new(own, SAET_SGD), M, NULL));
    CALL(saet_optim_moment(own, a->optim, V, 0));
    return NULL;
}

static const char *(*const callers[])(saet_ctx *, arguments *, int) = {call_dense_op, call_on_codes,
                                                                       call_on_tensors};

static const char *call(int caller, saet_ctx *own, arguments *a, int index, int spoiled) {
    a->position = 0;
    a->spoiled = spoiled;
    return callers[caller](own, a, index);
}

/* Spoils each argument of each call in turn, and then makes the call with good ones. */
static void assert_refused_everywhere(int caller, arguments *a, const char *cause) {
    const char *text;
    for (int index = 0; (text = call(caller, c, a, index, -1)); index++) {
        ck_assert_msg(saet_wait(c) == SAET_OK, "%s: %s", text, saet_error(c));
        for (int spoiled = 0, count = a->position; spoiled < count; spoiled++) {
            call(caller, c, a, index, spoiled);
            bool allowed = a->spoiled_is_optional && saet_is_none(a->bad);
            ck_assert_msg(allowed
                              ? saet_wait(c) == SAET_OK
                              : saet_wait(c) == SAET_ERROR_HANDLE && strstr(saet_error(c), cause),
                          "%s, argument %d: '%s'", text, spoiled, saet_error(c));
            saet_clear_error(c);
        }
    }
}

DEVICE_LOOP_TEST(a_null_stale_or_foreign_handle_is_named, COUNT_OF(callers)) {
    arguments a = good_arguments();
    assert_refused_everywhere(_i, &a, "null");
    a.bad = FLOATS(1);
    saet_free(c, a.bad);
    assert_refused_everywhere(_i, &a, "stale");
    saet_ctx *other = saet_ctx_new(NULL);
    a.bad = saet_zeros(other, SAET_SHAPE(2, 2), SAET_F32, SAET_CPU);
    saet_ctx_free(other);
    assert_refused_everywhere(_i, &a, "another context");
}

/* Whatever stands in for an argument, the call either works or explains itself. */
DEVICE_LOOP_TEST(a_tensor_of_any_other_kind_does_no_harm, COUNT_OF(callers)) {
    const saet_shape shapes[] = {SAET_SCALAR,      SAET_SHAPE(0),
                                 SAET_SHAPE(2),    SAET_SHAPE(3),
                                 SAET_SHAPE(2, 2), SAET_SHAPE(0, 2),
                                 SAET_SHAPE(2, 0), SAET_SHAPE(3, 2),
                                 SAET_SHAPE(2, 3), SAET_SHAPE(1, 1, 1, 1, 1, 1, 2, 2)};
    const saet_dtype dtypes[] = {SAET_F32, SAET_F64, SAET_BF16, SAET_I32, SAET_BOOL};
    arguments a = good_arguments();
    saet_keep(c, a.codes.handle);
    const char *text;
    for (int kind = 0; kind < COUNT_OF(shapes) * COUNT_OF(dtypes); kind++) {
        a.bad =
            saet_full(c, 1, shapes[kind / COUNT_OF(dtypes)], dtypes[kind % COUNT_OF(dtypes)], dev);
        for (int index = 0; (text = call(_i, NULL, &a, index, -1)); index++) {
            for (int spoiled = 0, count = a.position; spoiled < count; spoiled++) {
                call(_i, c, &a, index, spoiled);
                saet_status status = saet_wait(c);
                if (status == SAET_ERROR_DEVICE || status == SAET_ERROR_MEMORY ||
                    (status == SAET_OK) != (*saet_error(c) == '\0'))
                    ck_abort_msg("%s, argument %d, kind %d: '%s'", text, spoiled, kind,
                                 saet_error(c));
                saet_clear_error(c);
            }
        }
        saet_tape_reset(c);
    }
    ASSERT_VALUES(saet_neg(c, FLOATS(1)), 0, -1);
}

LOOP_TEST(a_null_or_failed_context_makes_every_call_do_nothing, COUNT_OF(callers)) {
    arguments a = good_arguments();
    saet_ctx *failed = saet_ctx_new(NULL);
    saet_fail(failed, SAET_ERROR_IO, "the first error");
    for (int index = 0; call(_i, NULL, &a, index, -1); index++) call(_i, failed, &a, index, -1);
    ck_assert_str_eq(saet_error(failed), "the first error");
    ck_assert_int_eq(saet_device_counter(failed, SAET_CPU, SAET_MEMORY_PEAK), 0);
    saet_ctx_free(failed);
    ASSERT_VALUES(a.matrix, 0, 1, 2, 3, 4);
}

TEST(codes_and_tensors_do_not_stand_in_for_each_other) {
    arguments a = good_arguments();
    saet_neg(c, a.codes.handle);
    ASSERT_ERROR(SAET_ERROR_HANDLE, "codes was given in place of a tensor");
    saet_codes_to_dense(c, (saet_codes){a.matrix});
    ASSERT_ERROR(SAET_ERROR_HANDLE, "a tensor was given in place of codes");
}

CUDA_TEST(an_op_never_moves_an_input_between_devices_by_itself) {
    arguments a = good_arguments();
    saet_tensor on_host = saet_to(c, a.matrix, SAET_CPU);
    saet_matmul(c, a.matrix, on_host);
    ASSERT_ERROR(SAET_ERROR_DEVICE, "the inputs are on cuda:0 and cpu");
    saet_sparse_linear(c, a.codes, on_host, SAET_NONE);
    ASSERT_ERROR(SAET_ERROR_DEVICE, "the inputs are on cuda:0 and cpu");
    saet_codes_from_ids(c, a.id_matrix, on_host, 2);
    ASSERT_ERROR(SAET_ERROR_DEVICE, "different devices");
    saet_accumulate(c, a.matrix, on_host);
    ASSERT_ERROR(SAET_ERROR_DEVICE, "a tensor on cpu into one on cuda:0");
    saet_backward_from(c, &a.matrix, &on_host, 1);
    ASSERT_ERROR(SAET_ERROR_DEVICE, "another device");
    saet_optim_add(c, a.optim, PARAM(on_host), NULL);
    ASSERT_ERROR(SAET_ERROR_DEVICE, "must share a device");
    saet_wrap(c, (float[1]){0}, SAET_SHAPE(1), NULL, SAET_F32, dev);
    ASSERT_ERROR(SAET_ERROR_DEVICE, "the memory is not on cuda:0");
}
