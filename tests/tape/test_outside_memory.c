/* Ops and their backwards on memory and streams that someone else owns. */
#include "saetape/optim.h"
#include "tape/fixtures.h"

/* The owner of some memory is played by a tensor, and `shared` wraps that tensor's memory. */
typedef struct {
    saet_tensor owner, shared;
} outside;

static outside share(saet_tensor owner) {
    saet_array a = saet_read(c, owner);
    return (outside){owner, saet_wrap(c, a.data, a.shape, a.strides, a.dtype, a.device)};
}

DEVICE_TEST(a_forward_and_backward_use_only_the_callers_buffers) {
    outside a = share(FLOATS(1, -1)), b = share(FLOATS(2, 3)), out = share(FLOATS(7, 7)),
            g = share(FLOATS(10, 20)), d_a = share(FLOATS(7, 7)), d_b = share(FLOATS(7, 7));
    saet_grad_into(c, PARAM(a.shared), d_a.shared);
    saet_grad_into(c, PARAM(b.shared), d_b.shared);
    int64_t in_use = counter(SAET_MEMORY_IN_USE);
    saet_output_into(c, &out.shared, 1);
    saet_tensor result = saet_activation_mul(c, a.shared, b.shared, SAET_RELU);
    ck_assert_ptr_eq(saet_read(c, result).data, saet_read(c, out.owner).data);
    saet_backward_from(c, &result, &g.shared, 1);
    ck_assert_int_eq(counter(SAET_MEMORY_IN_USE), in_use);
    ASSERT_VALUES(out.owner, 0, 2, 0);
    ASSERT_VALUES(d_a.owner, 0, 20, 0);
    ASSERT_VALUES(d_b.owner, 0, 10, 0);
    ASSERT_VALUES(g.owner, 0, 10, 20);
}

DEVICE_TEST(wrapped_memory_may_be_strided) {
    saet_tensor owner = FLOATS(1, 2, 3, 4, 5, 6, 7);
    saet_tensor t =
        saet_wrap(c, saet_read(c, owner).data, SAET_SHAPE(2, 2), (int64_t[]){2, 4}, SAET_F32, dev);
    ASSERT_VALUES(saet_matmul(c, t, t), 0, 16, 40, 24, 64);
    saet_fill(c, t, 0);
    ASSERT_VALUES(owner, 0, 0, 2, 0, 4, 0, 6, 0);
}

DEVICE_TEST(output_buffers_serve_one_op_and_may_be_null) {
    saet_tensor x = FLOATS(1, 9, 5), ids = IDS(7, 7);
    saet_output_into(c, (saet_tensor[]){SAET_NONE, ids}, 2);
    ASSERT_VALUES(saet_topk(c, x, 2, SAET_LARGEST).values, 0, 9, 5);
    saet_topk(c, x, 2, SAET_SMALLEST);
    ASSERT_VALUES(ids, 0, 1, 2);
}

DEVICE_TEST(output_buffers_do_not_outlast_an_op_that_failed) {
    saet_tensor x = FLOATS(1, 2), out = FLOATS(7, 7);
    saet_output_into(c, &out, 1);
    saet_topk(c, x, 2, (saet_order)9);
    ASSERT_ERROR(SAET_ERROR_ARGUMENT, "not an order");
    saet_neg(c, x);
    ASSERT_VALUES(out, 0, 7, 7);
}

DEVICE_TEST(an_unfit_buffer_is_refused) {
    saet_tensor w = PARAM(VALUES(SAET_F32, SAET_SHAPE(2, 2), 1, 2, 3, 4));
    saet_tensor unfit[] = {FLOATS(0, 0, 0, 0), saet_zeros(c, SAET_SHAPE(2, 2), SAET_F64, dev),
                           saet_transpose(c, saet_zeros(c, SAET_SHAPE(2, 2), SAET_F32, dev), 0, 1),
                           saet_detach(c, w)};
    for (int i = 0; i < COUNT_OF(unfit); i++) {
        saet_output_into(c, &unfit[i], 1);
        saet_neg(c, w);
        ASSERT_ERROR(i < 3 ? SAET_ERROR_SHAPE : SAET_ERROR_ARGUMENT,
                     i < 3 ? "row-major f32[2,2]" : "overlaps an input");
        saet_grad_into(c, w, unfit[i]);
        ASSERT_ERROR(SAET_ERROR_SHAPE, "separate row-major f32[2,2]");
    }
    saet_output_into(c, (saet_tensor[]){SAET_NONE, unfit[0]}, 2);
    saet_neg(c, w);
    ASSERT_ERROR(SAET_ERROR_ARGUMENT, "the op declared 1");
    ASSERT_VALUES(w, 0, 1, 2, 3, 4);
}

DEVICE_TEST(a_gradient_buffer_adds_up_until_it_is_zeroed_or_taken_away) {
    saet_tensor table = PARAM(FLOATS(0, 0, 0)), ids = IDS(2, 0, 2);
    outside buffer = share(FLOATS(7, 7, 7));
    saet_grad_into(c, table, buffer.shared);
    for (int pass = 1; pass <= 2; pass++) {
        backward_with_ones(saet_gather(c, table, ids));
        saet_tape_reset(c);
        ASSERT_VALUES(buffer.owner, 0, pass, 0, 2 * pass);
    }
    saet_zero_grad(c, table);
    backward_with_ones(saet_activation_mul(c, saet_exp(c, table), table, SAET_RELU));
    ASSERT_VALUES(buffer.owner, 0, 1, 1, 1);
    saet_grad_into(c, table, SAET_NONE);
    backward_with_ones(table);
    ASSERT_VALUES(buffer.owner, 0, 1, 1, 1);
    saet_fill(c, buffer.owner, 7);
    ASSERT_GRAD(table, 0, 2, 2, 2);
}

/* As when a caller averages the gradients of several machines in one flat buffer. */
DEVICE_TEST(a_write_to_a_gradient_buffer_changes_the_gradient) {
    saet_tensor a = PARAM(FLOATS(1, 2)), b = PARAM(FLOATS(3, 4)), flat = FLOATS(7, 7, 7, 7);
    saet_grad_into(c, a, saet_slice(c, flat, 0, 0, 2));
    saet_grad_into(c, b, saet_slice(c, flat, 0, 2, 4));
    saet_optim *sgd = saet_optim_new(c, SAET_SGD);
    saet_optim_add(c, sgd, a, NULL);
    backward_with_ones(saet_activation_mul(c, a, b, SAET_RELU));
    ASSERT_VALUES(flat, 0, 3, 4, 1, 2);
    saet_accumulate(c, flat, FLOATS(10, 20, 30, 40));
    saet_optim_step(c, sgd, 1);
    ASSERT_VALUES(a, 0, -12, -22);
    ASSERT_GRAD(b, 0, 31, 42);
}

DEVICE_LOOP_TEST(the_cotangent_may_be_the_gradient_buffer, 2) {
    saet_tensor w = PARAM(FLOATS(1, 1, 1)), both = FLOATS(10, 20, 30);
    saet_tensor out = _i ? saet_gather(c, w, IDS(2, 1, 0))
                         : saet_activation_mul(c, w, FLOATS(3, 1, -1), SAET_RELU);
    saet_grad_into(c, w, both);
    saet_backward_from(c, &out, &both, 1);
    ASSERT_VALUES(both, 0, 30, 20, _i ? 10 : -30);
}

DEVICE_LOOP_TEST(a_reset_ends_all_use_of_wrapped_memory, 2) {
    saet_tensor table = PARAM(FLOATS(0, 0));
    outside ids = share(IDS(1, 0)), g = share(FLOATS(3, 4));
    saet_tensor out = _i ? saet_gather(c, table, ids.shared) : table;
    saet_backward_from(c, &out, &g.shared, 1);
    saet_tape_reset(c);
    saet_fill(c, ids.owner, 0);
    saet_fill(c, g.owner, 0);
    ASSERT_GRAD(table, 0, _i ? 4 : 3, _i ? 3 : 4);
}

DEVICE_TEST(nothing_derived_from_outside_memory_goes_stale) {
    saet_set_precision(c, SAET_PRECISION_BF16);
    outside x = share(VALUES(SAET_F32, SAET_SHAPE(1, 1), 2)),
            w = share(VALUES(SAET_F32, SAET_SHAPE(1, 1), 3));
    PARAM(w.shared);
    ASSERT_VALUES(saet_matmul(c, x.shared, w.shared), 0, 6);
    saet_write(c, w.shared);
    saet_fill(c, w.owner, 5);
    ASSERT_VALUES(saet_matmul(c, x.shared, w.shared), 0, 10);
    saet_tape_reset(c);
    saet_fill(c, x.owner, 4); /* an input refilled between steps, without a word */
    ASSERT_VALUES(saet_matmul(c, x.shared, w.shared), 0, 20);
}

/* Neither side waits on the host. Only the order of one stream makes the result right. */
CUDA_TEST(work_is_queued_in_order_on_the_callers_stream) {
    enum { LENGTH = 1 << 24, ROUNDS = 50 };
    saet_shape shape = SAET_SHAPE(LENGTH);
    saet_ctx *caller = saet_ctx_new(NULL);
    saet_tensor theirs = saet_zeros(caller, shape, SAET_F32, dev),
                their_ones = saet_full(caller, 1, shape, SAET_F32, dev),
                ours = saet_zeros(c, shape, SAET_F32, dev),
                ones = saet_full(c, 1, shape, SAET_F32, dev),
                shared = saet_wrap(c, saet_read(caller, theirs).data, shape, NULL, SAET_F32, dev);
    for (int i = 0; i < ROUNDS; i++) saet_accumulate(c, ours, ones);
    void *own_stream = saet_cuda_stream(c, dev), *their_stream = saet_cuda_stream(caller, dev);
    ck_assert_ptr_ne(own_stream, their_stream);
    saet_cuda_use_stream(c, dev, their_stream);
    ck_assert_ptr_eq(saet_cuda_stream(c, dev), their_stream);
    for (int i = 0; i < ROUNDS; i++) {
        saet_accumulate(c, shared, ours);
        saet_accumulate(caller, theirs, their_ones);
    }
    saet_cuda_use_stream(c, dev, own_stream);
    ASSERT_VALUES(total(saet_equal(c, shared, saet_constant(c, shared, ROUNDS * (ROUNDS + 1)))), 0,
                  LENGTH);
    saet_ctx_free(caller);
    saet_cuda_use_stream(c, dev, NULL);
    ASSERT_VALUES(saet_max(c, ours, 0), 0, ROUNDS);
}
