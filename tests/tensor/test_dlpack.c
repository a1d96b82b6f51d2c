/* Tensors that cross to and from other libraries. A second context stands in for one. */
#include "saetape/dlpack.h"
#include "tape/fixtures.h"

#include <dlpack/dlpack.h>
#include <pthread.h>

DEVICE_LOOP_TEST(every_dtype_crosses_as_a_view_with_no_copy, SAET_BOOL + 1) {
    saet_dtype dtype = (saet_dtype)_i;
    saet_tensor whole = VALUES(dtype, SAET_SHAPE(2, 3), 0, 1, 1, 1, 0, 1),
                view = saet_transpose(c, saet_slice(c, whole, 1, 1, 3), 0, 1);
    DLManagedTensor *managed = saet_to_dlpack(c, view);
    const DLTensor *t = &managed->dl_tensor;
    ck_assert_int_eq(t->device.device_type, dev == SAET_CPU ? kDLCPU : kDLCUDA);
    ck_assert_int_eq(t->dtype.bits, 8 * saet_dtype_size(dtype));
    ck_assert_int_eq(t->dtype.code,
                     ((int[]){kDLFloat, kDLFloat, kDLBfloat, kDLFloat, kDLInt, kDLInt, 6})[_i]);
    ck_assert(t->ndim == 2 && t->shape[0] == 2 && t->strides[0] == 1 && t->strides[1] == 3);

    saet_tensor back = saet_from_dlpack(c, managed);
    ck_assert_int_eq(saet_dtype_of(c, back), dtype);
    ck_assert_ptr_eq(saet_read(c, back).data, saet_read(c, view).data);
    ASSERT_VALUES(back, 0, 1, 0, 1, 1);
}

DEVICE_TEST(an_export_outlives_its_tensor_and_its_context) {
    saet_ctx *maker = saet_ctx_new(NULL);
    saet_tensor t = saet_scale(maker, saet_full(maker, 2, SAET_SHAPE(3), SAET_F32, dev), 2);
    DLManagedTensor *managed = saet_to_dlpack(maker, t);
    saet_tape_reset(maker);
    saet_full(maker, 9, SAET_SHAPE(3), SAET_F32, dev); /* would take the memory, were it free */
    saet_ctx_free(maker);
    ASSERT_VALUES(saet_from_dlpack(c, managed), 0, 4, 4, 4);
}

static void *drop(void *argument) {
    DLManagedTensor *managed = argument;
    managed->deleter(managed);
    return NULL;
}

DEVICE_TEST(an_export_may_be_dropped_on_another_thread) {
    saet_tensor t = FLOATS(1, 2);
    DLManagedTensor *managed = saet_to_dlpack(c, t);
    saet_free(c, t);
    ck_assert_int_gt(counter(SAET_MEMORY_IN_USE), 0);
    pthread_t thread;
    ck_assert_int_eq(pthread_create(&thread, NULL, drop, managed), 0);
    pthread_join(thread, NULL);
    ck_assert_int_eq(counter(SAET_MEMORY_IN_USE), 0);
}

static void count_deletion(DLManagedTensor *managed) {
    ++*(int *)managed->manager_ctx;
}

static DLManagedTensor foreign_vector(float *values, int64_t *length, int *deletions) {
    return (DLManagedTensor){
        {values, {kDLCPU, 0}, 1, {kDLFloat, 32, 1}, length, NULL, sizeof(float)},
        deletions,
        count_deletion};
}

TEST(an_import_is_deleted_once_when_nothing_uses_it) {
    int deletions = 0;
    DLManagedTensor managed = foreign_vector((float[]){9, 1, 2}, (int64_t[]){2}, &deletions);
    saet_tensor x = saet_from_dlpack(c, &managed), w = PARAM(FLOATS(0, 0)),
                loss = total(saet_mul(c, w, x));
    saet_free(c, x);
    saet_backward(c, loss);
    ck_assert_int_eq(deletions, 0);
    saet_tape_reset(c);
    ck_assert_int_eq(deletions, 1);
    ASSERT_GRAD(w, 0, 1, 2);

    saet_ctx *other = saet_ctx_new(NULL);
    saet_from_dlpack(other, &managed);
    saet_ctx_free(other);
    ck_assert_int_eq(deletions, 2);
}

static void assert_refused(DLManagedTensor managed, saet_status status, const char *text) {
    ck_assert(saet_is_none(saet_from_dlpack(c, &managed)));
    ASSERT_ERROR(status, text);
}

TEST(a_refused_import_stays_the_callers) {
    int deletions = 0;
    DLManagedTensor bad[8];
    for (int i = 0; i < COUNT_OF(bad); i++) {
        static float values[3];
        static int64_t lengths[SAET_MAX_RANK + 1] = {2};
        bad[i] = foreign_vector(values, lengths, &deletions);
    }
    bad[0].dl_tensor.dtype.code = kDLUInt;
    assert_refused(bad[0], SAET_ERROR_DTYPE, "no dtype has code 1");
    bad[1].dl_tensor.dtype.lanes = 4;
    assert_refused(bad[1], SAET_ERROR_DTYPE, "4 lanes");
    bad[2].dl_tensor.device.device_type = kDLOpenCL;
    assert_refused(bad[2], SAET_ERROR_DEVICE, "not a CPU or a CUDA GPU");
    bad[3].dl_tensor.ndim = SAET_MAX_RANK + 1;
    assert_refused(bad[3], SAET_ERROR_SHAPE, "rank 9");
    bad[4].dl_tensor.strides = (int64_t[]){-1};
    assert_refused(bad[4], SAET_ERROR_ARGUMENT, "negative");
    bad[5].dl_tensor.byte_offset = 1;
    assert_refused(bad[5], SAET_ERROR_ARGUMENT, "not aligned");
    bad[6].dl_tensor.data = NULL;
    assert_refused(bad[6], SAET_ERROR_ARGUMENT, "NULL");
    bad[7].dl_tensor.shape = NULL;
    assert_refused(bad[7], SAET_ERROR_ARGUMENT, "NULL");
    ck_assert_int_eq(deletions, 0);
}
