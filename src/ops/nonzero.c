/* The positions at which a mask is true. */
#include "ops/op.h"

#include <math.h>

static void nonzero_shape(saet_call *call) {
    int64_t count = *(const int64_t *)saet_attrs(call);
    saet_array mask = typed_input(call, 0, SAET_DTYPE_BIT(SAET_BOOL), "the mask");
    REQUIRE(call, mask.shape.rank == 1, SHAPE, "the mask must be a vector");
    REQUIRE(call, count >= -1 && count <= mask.count, ARGUMENT,
            "the count is %" PRId64 ", but must be from -1 to %" PRId64, count, mask.count);
    if (count < 0) /* fmax turns an error's NaN into 0 */
        count =
            (int64_t)fmax(0, saet_item(call->c, saet_sum(call->c, saet_input_tensor(call, 0), 0)));
    saet_declare_output(call, SAET_SHAPE(count), SAET_I64);
}

static void nonzero_cpu(saet_call *call) {
    saet_array mask = saet_input(call, 0), out = saet_output(call, 0);
    int64_t *positions = out.data, found = 0;
    for (int wanted = 1; wanted >= 0; wanted--)
        for (int64_t i = 0; i < mask.count && found < out.count; i++)
            if (load_integer(mask.data, SAET_BOOL, i) == wanted) positions[found++] = i;
}

void saet_nonzero_cuda(saet_call *call);
BUILTIN_OP(nonzero, TAKES(int64_t), .flags = SAET_OP_DATA_SIZED, .shape = nonzero_shape,
           FORWARD(SAET_DTYPE_BIT(SAET_BOOL), nonzero));

saet_tensor saet_nonzero(saet_ctx *c, saet_tensor mask, int64_t count) {
    return APPLY(c, nonzero, &count, mask);
}
