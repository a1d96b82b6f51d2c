/* Tensors of more than 2^31 elements. On the CPU only their last pages are ever touched. */
#include "saetape/optim.h"
#include "tape/fixtures.h"

#include <sys/mman.h>

enum { WIDTH = 1024, ROWS = (1 << 21) + 3, LAST = ROWS - 1 };

static saet_tensor rows_from(saet_tensor t, int64_t first, int64_t count) {
    return saet_slice(c, t, 0, first, first + count);
}

static void assert_row_is(saet_tensor t, int64_t row, double value) {
    ASSERT_CLOSE(rows_from(t, row, 1),
                 saet_full(c, value, SAET_SHAPE(1, saet_dim(c, t, 1)), SAET_F32, SAET_CPU), 0);
}

static void unmap(saet_ctx *unused, void *object) {
    (void)unused;
    munmap(*(void **)object, (size_t)ROWS * WIDTH * sizeof(uint16_t));
}

/* bf16 zeros, but for a last row of threes. */
static saet_tensor huge_table(void) {
    static const saet_object_type mapping = {"mapping", unmap};
    saet_shape shape = SAET_SHAPE(ROWS, WIDTH);
    saet_tensor table;
    if (dev == SAET_CPU) {
        void **pages = saet_object_new(c, &mapping, sizeof *pages);
        *pages = mmap(NULL, (size_t)ROWS * WIDTH * sizeof(uint16_t), PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
        ck_assert_ptr_ne(*pages, MAP_FAILED);
        table = saet_wrap(c, *pages, shape, NULL, SAET_BF16, dev);
    } else {
        table = saet_zeros(c, shape, SAET_BF16, dev);
    }
    saet_fill(c, rows_from(table, LAST, 1), 3);
    return table;
}

DEVICE_TEST(the_last_row_of_a_huge_table_is_right) {
    saet_tensor table = huge_table(), ids = VALUES(SAET_I32, SAET_SHAPE(1, 2), LAST, 2);
    saet_tensor rows = saet_gather(c, table, saet_reshape(c, ids, SAET_SHAPE(2)));
    assert_row_is(rows, 0, 3);
    assert_row_is(rows, 1, 0);
    saet_codes codes = saet_codes_from_ids(c, ids, VALUES(SAET_BF16, SAET_SHAPE(1, 2), 2, 5), ROWS);
    assert_row_is(saet_sparse_linear(c, codes, table, SAET_NONE), 0, 6);

    saet_tensor flat = saet_reshape(c, table, SAET_SHAPE(-1)),
                ends = IDS((double)ROWS * WIDTH - 1, (double)LAST * WIDTH - 1);
    ASSERT_VALUES(saet_gather(c, flat, ends), 0, 3, 0);
    ASSERT_VALUES(saet_take_along(c, flat, ends), 0, 3, 0);
    ASSERT_VALUES(total(saet_slice(c, saet_transpose(c, table, 0, 1), 1, LAST, ROWS)), 0,
                  3 * WIDTH);
}

CUDA_TEST(elementwise_ops_and_sums_reach_the_end_of_a_huge_tensor) {
    saet_tensor table = huge_table(), squares = saet_activation_mul(c, table, table, SAET_RELU);
    assert_row_is(squares, LAST, 9);
    saet_free(c, squares);
    saet_tensor shifted = saet_add(c, table, saet_constant(c, table, 1));
    assert_row_is(shifted, LAST, 4);
    assert_row_is(shifted, LAST - 1, 1);
    ASSERT_VALUES(total(table), 0, 3 * WIDTH);
    ASSERT_VALUES(rows_from(saet_sum(c, table, 1), LAST - 1, 2), 0, 0, 3 * WIDTH);
    ASSERT_VALUES(total(saet_greater(c, shifted, table)), 0, (double)ROWS * WIDTH);
}

CUDA_TEST(topk_reaches_the_end_of_a_huge_tensor) {
    saet_tensor table = huge_table(), flat = saet_reshape(c, table, SAET_SHAPE(-1));
    saet_fill(c, rows_from(flat, (int64_t)ROWS * WIDTH - 1, 1), 5);
    saet_selection of_rows = saet_topk(c, table, 2, SAET_LARGEST);
    ASSERT_VALUES(rows_from(of_rows.ids, LAST - 1, 2), 0, 0, 1, WIDTH - 1, 0);
    ASSERT_VALUES(rows_from(of_rows.values, LAST, 1), 0, 5, 3);
    ASSERT_VALUES(saet_topk(c, flat, 2, SAET_LARGEST).ids, 0, (double)ROWS * WIDTH - 1,
                  (double)LAST * WIDTH);
    /* The last row's entries win, and ties at zero fill the rest from the start. */
    saet_codes of_batch = saet_batch_topk(c, table, 1);
    ASSERT_VALUES(rows_from(saet_codes_offsets(c, of_batch), LAST, 2), 0, ROWS - WIDTH, ROWS);
    ASSERT_VALUES(rows_from(saet_codes_values(c, of_batch), ROWS - 2, 2), 0, 3, 5);
}

CUDA_TEST(a_factored_gradient_reaches_the_last_row_of_a_huge_table) {
    saet_tensor table = PARAM(huge_table());
    backward_with_ones(saet_gather(c, table, VECTOR(SAET_I32, LAST, 1, LAST)));
    saet_tensor gradient = saet_grad(c, table);
    assert_row_is(gradient, LAST, 2);
    assert_row_is(gradient, 1, 1);
    ASSERT_VALUES(total(gradient), 0, 3 * WIDTH);
}

CUDA_TEST(an_update_reaches_the_last_row_of_a_huge_table) {
    saet_tensor table = PARAM(saet_zeros(c, SAET_SHAPE(ROWS, WIDTH), SAET_F32, dev));
    saet_optim *sgd = saet_optim_new(c, SAET_SGD);
    saet_optim_add(c, sgd, table, NULL);
    backward_with_ones(saet_gather(c, table, VECTOR(SAET_I32, LAST, LAST)));
    saet_optim_step(c, sgd, 0.25);
    assert_row_is(table, LAST, -0.5);
    ASSERT_VALUES(total(table), 0, -0.5 * WIDTH);
}
