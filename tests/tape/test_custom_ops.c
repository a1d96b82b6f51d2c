/* Ops defined outside the library, with the public headers alone. */
#include "saetape/gradcheck.h"
#include "saetape/optim.h"
#include "tape/fixtures.h"

/* waves(x, phase) gives sin(u) and cos(u), for u = rate * x + phase. It saves u. */
enum { SINE, COSINE, ANGLE };

typedef struct {
    double rate;
    int *input_grads_asked; /* a bit for each input */
} wave_attrs;

static void waves_shape(saet_call *call) {
    saet_array x = saet_input(call, 0), phase = saet_input(call, 1);
    if (phase.data && phase.count != x.count)
        saet_fail(saet_call_ctx(call), SAET_ERROR_SHAPE, "each element needs a phase");
    saet_declare_output(call, x.shape, x.dtype);
    saet_declare_output(call, x.shape, x.dtype);
    saet_declare_saved(call, x.shape, x.dtype);
}

static void waves_forward(saet_call *call) {
    const wave_attrs *attrs = saet_attrs(call);
    int64_t count = saet_input(call, 0).count;
    const double *x = saet_input(call, 0).data, *phase = saet_input(call, 1).data;
    double *sine = saet_output(call, SINE).data, *cosine = saet_output(call, COSINE).data,
           *angle = saet_output(call, ANGLE).data;
    for (int64_t i = 0; i < count; i++) {
        angle[i] = attrs->rate * x[i] + (phase ? phase[i] : 0);
        sine[i] = sin(angle[i]);
        cosine[i] = cos(angle[i]);
    }
}

static void waves_backward(saet_call *call) {
    const wave_attrs *attrs = saet_attrs(call);
    int64_t count = saet_input(call, 0).count;
    const double *angle = saet_output(call, ANGLE).data,
                 *g_sine = saet_output_grad(call, SINE).data,
                 *g_cosine = saet_output_grad(call, COSINE).data;
    double *d_angle = saet_scratch(call, (size_t)count, sizeof *d_angle);
    if (!d_angle) return;
    for (int64_t i = 0; i < count; i++)
        d_angle[i] = g_sine[i] * cos(angle[i]) - g_cosine[i] * sin(angle[i]);
    for (int input = 0; input < 2; input++) {
        double *gradient = saet_input_grad(call, input).data;
        if (gradient && attrs->input_grads_asked) *attrs->input_grads_asked |= 1 << input;
        for (int64_t i = 0; gradient && i < count; i++)
            gradient[i] = d_angle[i] * (input == 0 ? attrs->rate : 1);
    }
}

static const saet_op waves = {.name = "waves",
                              .attr_bytes = sizeof(wave_attrs),
                              .shape = waves_shape,
                              .cpu = {SAET_DTYPE_BIT(SAET_F64), waves_forward, waves_backward}};

static saet_tensor sine_of(saet_tensor x, saet_tensor phase, wave_attrs attrs) {
    return saet_apply(c, &waves, (saet_tensor[]){x, phase}, 2, &attrs, sizeof attrs);
}

TEST(an_op_has_outputs_attributes_saved_tensors_and_scratch) {
    saet_tensor x = PARAM(VALUES(SAET_F64, SAET_SHAPE(2, 2), 0, 1, 2, 3)), out[3];
    wave_attrs attrs = {.rate = 2};
    saet_apply_many(c, &waves, (saet_tensor[]){saet_transpose(c, x, 0, 1), SAET_NONE}, 2, &attrs,
                    sizeof attrs, out, 3);
    attrs.rate = 100; /* the tape has its own copy */
    ASSERT_VALUES(out[SINE], 1e-15, 0, sin(4), sin(2), sin(6));
    ASSERT_VALUES(out[ANGLE], 0, 0, 4, 2, 6);
    saet_backward(c, total(saet_add(c, out[COSINE], out[ANGLE])));
    ASSERT_GRAD(x, 1e-15, 0, -2 * sin(2), -2 * sin(4), -2 * sin(6));

    saet_gradcheck_result result =
        saet_gradcheck_op(c, &waves, (saet_tensor[]){x, x}, 2, &attrs, sizeof attrs, NULL);
    ASSERT_OK();
    ck_assert_int_eq(result.checked, 8);
}

TEST(a_backward_is_asked_only_for_the_gradients_that_are_needed) {
    saet_tensor w = PARAM(VECTOR(SAET_F64, 0)), constant = VECTOR(SAET_F64, 0);
    for (int needed = 1; needed <= 3; needed++) {
        int asked = 0;
        saet_zero_grad(c, w);
        saet_backward(c, sine_of(needed & 1 ? w : constant, needed & 2 ? w : constant,
                                 (wave_attrs){10, &asked}));
        ck_assert_int_eq(asked, needed);
        ASSERT_GRAD(w, 0, (needed & 1 ? 10 : 0) + (needed & 2 ? 1 : 0));
    }
}

TEST(an_op_is_listed_after_the_built_in_ones_once) {
    int built_in = 0;
    while (saet_registered_op(c, built_in)) built_in++;
    saet_register_op(c, &waves);
    saet_register_op(c, &waves);
    ck_assert_ptr_eq(saet_registered_op(c, built_in), &waves);
    ck_assert_ptr_null(saet_registered_op(c, built_in + 1));
    ck_assert_ptr_null(saet_registered_op(c, INT32_MIN));
}

DEVICE_TEST(errors_name_the_op_its_inputs_and_a_missing_kernel) {
    sine_of(FLOATS(1, 2), FLOATS(1), (wave_attrs){0});
    ASSERT_ERROR(SAET_ERROR_SHAPE, "waves(f32[2], f32[1]): each element needs a phase");
    sine_of(VECTOR(dev == SAET_CPU ? SAET_F32 : SAET_F64, 1), SAET_NONE, (wave_attrs){0});
    ASSERT_ERROR(SAET_ERROR_UNSUPPORTED, dev == SAET_CPU
                                             ? "waves has no forward kernel for f32 on cpu"
                                             : "waves has no forward kernel for f64 on cuda:0");
}

/* mix(table, ids, coefs, rows) = the sum of coefs[i] * table[ids[i]], into row rows[i] of two. It
   is written with other ops, so it runs on any device. */
enum { TABLE, MIX_IDS, COEFS, ROWS };

static void mix_shape(saet_call *call) {
    saet_ctx *own = saet_call_ctx(call);
    saet_tensor table = saet_input_tensor(call, TABLE);
    saet_tensor scaled = saet_mul(own, saet_gather(own, table, saet_input_tensor(call, MIX_IDS)),
                                  saet_unsqueeze(own, saet_input_tensor(call, COEFS), 1));
    saet_tensor zeros =
        saet_broadcast(own, saet_constant(own, table, 0), SAET_SHAPE(2, saet_dim(own, table, 1)));
    saet_declare_result(call, saet_index_add(own, zeros, saet_input_tensor(call, ROWS), scaled));
}

static void mix_backward(saet_call *call) {
    saet_add_grad_rows(call, TABLE,
                       SAET_ROW_TERM(.ids = saet_input_tensor(call, MIX_IDS),
                                     .coefs = saet_input_tensor(call, COEFS),
                                     .rows = saet_input_tensor(call, ROWS),
                                     .source = saet_output_grad_tensor(call, 0)));
}

DEVICE_TEST(an_op_made_of_others_emits_a_factored_term) {
    static const saet_op mix = {.name = "mix", .shape = mix_shape, .backward = mix_backward};
    saet_tensor in[] = {PARAM(VALUES(SAET_F32, SAET_SHAPE(3, 2), 1, 2, 3, 4, 5, 6)), IDS(2, 0, 2),
                        FLOATS(1, 10, 100), IDS(1, 1, 0)},
                g = VALUES(SAET_F32, SAET_SHAPE(2, 2), 1, 2, 3, 4);
    ck_assert(
        saet_gradcheck_op(c, &mix, in, 4, NULL, 0, SAET_GRADCHECK(.constant = 1 << COEFS)).ok);
    saet_tensor out = saet_apply(c, &mix, in, 4, NULL, 0);
    ASSERT_VALUES(out, 0, 500, 600, 15, 26);
    saet_optim *sgd = saet_optim_new(c, SAET_SGD);
    saet_optim_add(c, sgd, in[TABLE], NULL);
    saet_backward_from(c, &out, &g, 1);
    saet_optim_step(c, sgd, 1);
    ASSERT_VALUES(in[TABLE], 0, -29, -38, 3, 4, -98, -198);

    saet_fill(c, in[MIX_IDS], 3);
    saet_apply(c, &mix, in, 4, NULL, 0);
    ASSERT_ERROR(SAET_ERROR_INDEX, "mix: id 3 is outside [0, 3)");
}

/* An identity on f32[3,2], whose backward makes the mistake that its attribute picks. */
static const struct {
    saet_status status;
    const char *message;
} mistakes[] = {
    {SAET_ERROR_SHAPE, "backward of faulty(f32[3,2]): the gradient for input 0 has shape [2,3]"},
    {SAET_ERROR_DTYPE, "cannot be f64[3,2]"},
    {SAET_ERROR_HANDLE, "null"},
    {SAET_ERROR_SHAPE, "does not hold rows of input 0"},
    {SAET_ERROR_SHAPE, "2 ids do not fall evenly to 3 source rows"},
    {SAET_ERROR_SHAPE, "needs as many coefficients"},
    {SAET_ERROR_DTYPE, "the ids for input 0 cannot be f32"},
    {SAET_ERROR_HANDLE, "null"},
    {SAET_ERROR_SHAPE, "one scale for each row"},
    {SAET_ERROR_INDEX, "id 3 is outside [0, 3)"},
    {SAET_ERROR_INDEX, "id -1 is outside [0, 3)"},
    {SAET_ERROR_STATE, "cannot declare an output"},
    {SAET_ERROR_STATE, "cannot reset the tape"},
    {SAET_ERROR_STATE, "cannot start a backward pass"},
    {SAET_ERROR_ARGUMENT, "cannot skip -1 columns"},
    {SAET_ERROR_SHAPE, "does not hold rows"},
    {SAET_ERROR_MEMORY, "overflows"},
};

static void identity_shape(saet_call *call) {
    saet_declare_result(call, saet_input_tensor(call, 0));
}

static void faulty_backward(saet_call *call) {
    saet_tensor g = saet_output_grad_tensor(call, 0), ids = IDS(0, 1, 2);
    switch (*(const int *)saet_attrs(call)) {
    case 0: saet_add_grad(call, 0, saet_transpose(c, g, 0, 1)); break;
    case 1: saet_add_grad(call, 0, saet_cast(c, g, SAET_F64)); break;
    case 2: saet_add_grad(call, 0, SAET_NONE); break;
    case 3:
        saet_add_grad_rows(call, 0,
                           SAET_ROW_TERM(.ids = ids, .source = saet_transpose(c, g, 0, 1)));
        break;
    case 4: saet_add_grad_rows(call, 0, SAET_ROW_TERM(.ids = IDS(0, 1), .source = g)); break;
    case 5: saet_add_grad_rows(call, 0, SAET_ROW_TERM(.ids = ids, .source = g, .coefs = g)); break;
    case 6: saet_add_grad_rows(call, 0, SAET_ROW_TERM(.ids = g, .source = g)); break;
    case 7: saet_add_grad_rows(call, 0, NULL); break;
    case 8: saet_add_grad_scaled_self(call, 0, g); break;
    case 9: saet_add_grad_rows(call, 0, SAET_ROW_TERM(.ids = IDS(0, 3, 1), .source = g)); break;
    case 10:
        saet_add_grad_rows(call, 0, SAET_ROW_TERM(.ids = ids, .source = g, .rows = IDS(0, -1, 1)));
        break;
    case 11: saet_declare_output(call, SAET_SCALAR, SAET_F32); break;
    case 12: saet_tape_reset(c); break;
    case 13: saet_backward_from(c, &g, &g, 1); break;
    case 14:
        saet_add_grad_rows(call, 0, SAET_ROW_TERM(.ids = ids, .source = g, .skipped = -1));
        break;
    case 15:
        saet_add_grad_rows(call, 0, SAET_ROW_TERM(.ids = ids, .source = g, .skipped = 1));
        break;
    default: saet_scratch(call, SIZE_MAX, 8);
    }
}

DEVICE_LOOP_TEST(a_mistake_in_a_backward_is_an_error_that_spares_the_weights, COUNT_OF(mistakes)) {
    static const saet_op faulty = {
        .name = "faulty", .shape = identity_shape, .backward = faulty_backward};
    saet_tensor w = PARAM(saet_zeros(c, SAET_SHAPE(3, 2), SAET_F32, dev));
    saet_optim *sgd = saet_optim_new(c, SAET_SGD);
    saet_optim_add(c, sgd, w, NULL);
    saet_backward(c, total(saet_add(c, saet_apply(c, &faulty, &w, 1, &_i, sizeof _i), w)));
    saet_optim_step(c, sgd, 1);
    ASSERT_ERROR(mistakes[_i].status, mistakes[_i].message);
    saet_backward(c, total(w));
    saet_optim_step(c, sgd, 1);
    ASSERT_VALUES(w, 0, -1, -1, -1, -1, -1, -1);
}

DEVICE_TEST(an_op_with_no_backward_says_so_when_one_is_needed) {
    static const saet_op one_way = {.name = "one_way", .shape = identity_shape};
    saet_tensor w = PARAM(FLOATS(2)), out = saet_apply(c, &one_way, &w, 1, NULL, 0);
    ASSERT_VALUES(out, 0, 2);
    saet_backward(c, out);
    ASSERT_ERROR(SAET_ERROR_UNSUPPORTED, "one_way has no backward kernel for f32 on ");
}

static void too_many_outputs(saet_call *call) {
    for (int i = 0; i <= SAET_MAX_OUTPUTS; i++) identity_shape(call);
}

TEST(a_bad_descriptor_or_call_is_refused) {
    static const struct {
        saet_op op;
        const char *message;
    } bad[] = {
        {{.shape = identity_shape}, "no name"},
        {{.name = "a"}, "no shape rule"},
        {{.name = "a", .shape = identity_shape, .cpu.forward = waves_forward}, "takes no dtype"},
        {{.name = "a", .shape = too_many_outputs}, "at most 8 outputs"},
    };
    saet_tensor x = VECTOR(SAET_F64, 1), out[SAET_MAX_OUTPUTS + 1];
    for (int i = 0; i < COUNT_OF(bad); i++) {
        saet_apply(c, &bad[i].op, &x, 1, NULL, 0);
        ASSERT_ERROR(SAET_ERROR_ARGUMENT, bad[i].message);
    }
    wave_attrs attrs = {0};
    saet_apply(c, NULL, &x, 1, NULL, 0);
    ASSERT_ERROR(SAET_ERROR_ARGUMENT, "the op is NULL");
    saet_apply(c, &waves, &x, 0, &attrs, sizeof attrs);
    ASSERT_ERROR(SAET_ERROR_ARGUMENT, "at least one input");
    saet_apply(c, &waves, &x, 1, NULL, sizeof attrs);
    ASSERT_ERROR(SAET_ERROR_ARGUMENT, "the attributes are NULL");
    saet_apply(c, &waves, &x, 1, &attrs, 1);
    ASSERT_ERROR(SAET_ERROR_ARGUMENT, "waves: it takes 16 bytes of attributes, not 1");
    saet_apply_many(c, &waves, &x, 1, &attrs, sizeof attrs, out, 4);
    ASSERT_ERROR(SAET_ERROR_ARGUMENT, "the op declared 3");
    saet_apply_many(c, &waves, &x, 1, &attrs, sizeof attrs, out, COUNT_OF(out));
    ASSERT_ERROR(SAET_ERROR_ARGUMENT, "1 to 8 outputs");
}

/* The registry hands out their descriptors, but not the layout of their attributes. */
TEST(a_built_in_op_applied_without_its_attributes_is_an_error) {
    saet_tensor x = VALUES(SAET_F32, SAET_SHAPE(2, 2), 1, 2, 3, 4), inputs[] = {x, x, x};
    const saet_op *op;
    for (int i = 0; (op = saet_registered_op(c, i)); i++) {
        for (int count = 1; count <= COUNT_OF(inputs); count++) {
            saet_tensor out = saet_apply(c, op, inputs, count, NULL, 0);
            ck_assert_int_eq(saet_is_none(out), !saet_ok(c));
            if (op->attr_bytes > 0) ASSERT_ERROR(SAET_ERROR_ARGUMENT, "bytes of attributes");
            saet_clear_error(c);
        }
    }
}
