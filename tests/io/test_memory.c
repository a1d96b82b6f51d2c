/* A loader whose rows are the program's own tensors. */
#include "support/harness.h"

#include "saetape/io.h"
#include "saetape/loader.h"
#include "saetape/ops.h"
#include "saetape/tape.h"

enum { ROWS = 3000, WIDTH = 6 };

typedef struct {
    saet_tensor all;
    int64_t each, end; /* rows in a call, and where the data ends */
    int64_t first_asked, last_asked, calls;
} supply;

static bool next_rows(saet_ctx *own, void *user, int64_t first, int64_t wanted,
                      const char *const *keys, saet_tensor *rows, int count) {
    (void)keys, (void)count;
    ck_assert_int_gt(wanted, 0);
    supply *s = user;
    if (s->calls++ == 0) s->first_asked = first;
    if (first >= s->end) return false;
    s->last_asked = first + s->each < s->end ? first + s->each : s->end;
    rows[0] = saet_keep(own, saet_slice(own, s->all, 0, first, s->last_asked));
    return true;
}

/* Row r begins with r. */
static supply numbered_rows(int64_t each) {
    static float values[ROWS][WIDTH];
    for (int r = 0; r < ROWS; r++)
        for (int j = 0; j < WIDTH; j++) values[r][j] = (float)(j == 0 ? r : (r * 37 + j * 11) % 97);
    return (supply){.all = saet_from_host(c, values, SAET_SHAPE(ROWS, WIDTH), SAET_F32, dev),
                    .each = each,
                    .end = ROWS};
}

/* With no supply, it reads the file "rows.npy". */
static saet_loader *open_loader(supply *from, saet_loader_options how) {
    const char *path = from ? "my rows" : scratch_path("rows.npy");
    const saet_stream_options *stream = SAET_STREAM(.paths = &path, .path_count = 1, .scale = 1);
    saet_memory_source source = {
        .next = next_rows, .user = from, .is_whole = from && from->each == ROWS};
    how.memory = from ? &source : NULL;
    how.device = dev;
    how.batch = 64;
    how.buffer = 1000;
    return saet_loader_new(c, &stream, 1, &how);
}

/* Returns how many there were. */
static int assert_same_batches(saet_loader *one, saet_loader *other) {
    for (int count = 0;; count++, saet_tape_reset(c)) {
        saet_tensor x = saet_loader_next(c, one), y = saet_loader_next(c, other);
        ASSERT_OK();
        ck_assert_int_eq(saet_is_none(x), saet_is_none(y));
        if (saet_is_none(x)) return count;
        ASSERT_CLOSE(x, y, 0);
    }
}

DEVICE_TEST(rows_that_come_at_once_give_the_batches_of_their_file) {
    supply whole = numbered_rows(ROWS);
    saet_save_npy(c, scratch_path("rows.npy"), whole.all);
    saet_loader_options how = {.epochs = 2, .holdout = 120, .seed = 3};
    saet_loader *memory = open_loader(&whole, how), *file = open_loader(NULL, how);
    ASSERT_CLOSE(saet_loader_held_out(c, memory, 0, 0, 120),
                 saet_loader_held_out(c, file, 0, 0, 120), 0);
    ck_assert_int_eq(assert_same_batches(memory, file), 2 * (ROWS - 120) / 64);
    ck_assert_int_eq(whole.calls, 1);
}
END_TEST

DEVICE_LOOP_TEST(a_streamed_row_is_either_held_out_or_in_one_batch, 2) {
    supply pieces = numbered_rows(77);
    saet_loader *loader =
        open_loader(&pieces, (saet_loader_options){.holdout = 120, .pipe_rows = _i ? ROWS : 0});
    int times[ROWS] = {0};
    for (saet_tensor x; !saet_is_none(x = saet_loader_next(c, loader)); saet_tape_reset(c)) {
        const double *values = values_of(x);
        for (int64_t r = 0; r < saet_dim(c, x, 0); r++) times[(int)values[r * WIDTH]]++;
    }
    ck_assert_int_eq(saet_loader_held_out_rows(c, loader), 120);
    const double *held = values_of(saet_loader_held_out(c, loader, 0, 0, 120));
    for (ptrdiff_t r = 0; r < 120; r++) times[(int)held[r * WIDTH]]++;
    for (int r = 0; r < ROWS; r++) ck_assert_int_eq(times[r], 1);
    ck_assert_int_eq(held[119L * WIDTH] > 0.9 * ROWS, _i); /* spread, or the first */
}
END_TEST

DEVICE_TEST(a_resumed_stream_is_asked_for_the_window_that_was_in_use) {
    supply first = numbered_rows(77), again = numbered_rows(1000);
    saet_loader_options how = {.holdout = 120, .pipe_rows = ROWS, .reuse = 2};
    saet_loader *loader = open_loader(&first, how);
    for (int i = 0; i < 40; i++) saet_loader_next(c, loader);
    how.pipe_start = scratch_path("start.safetensors");
    how.resume = saet_loader_state(c, loader);
    saet_loader_save_pipe_start(c, loader, how.pipe_start);
    saet_loader *resumed = open_loader(&again, how);
    ck_assert_int_eq(assert_same_batches(loader, resumed), 2 * (ROWS - 120) / 64 - 40);
    ck_assert_int_eq(again.first_asked, 1000);
    ck_assert_ptr_null(saet_loader_warning(c, resumed));
    ASSERT_CLOSE(saet_loader_held_out(c, resumed, 0, 0, 120),
                 saet_loader_held_out(c, loader, 0, 0, 120), 0);
}
END_TEST

TEST(a_stream_is_asked_for_little_more_than_is_planned) {
    supply pieces = numbered_rows(10);
    saet_loader *loader = open_loader(&pieces, (saet_loader_options){.pipe_rows = 700});
    for (int i = 0; i < 11; i++) saet_loader_next(c, loader);
    ck_assert_int_eq(pieces.last_asked, 770);
}
END_TEST

TEST(unfit_rows_in_memory_are_refused_by_cause) {
    supply rows = numbered_rows(100);
    rows.end = 500;
    open_loader(&rows, (saet_loader_options){.pipe_rows = ROWS});
    ASSERT_ERROR(SAET_ERROR_IO, "my rows ended after only 500 rows");
    saet_tensor all = rows.all;
    rows.all = saet_keep(c, saet_cast(c, all, SAET_I32));
    open_loader(&rows, (saet_loader_options){0});
    ASSERT_ERROR(SAET_ERROR_INPUT, "my rows has rows of i32, where real numbers are needed");
    rows.all = saet_keep(c, saet_reshape(c, all, SAET_SHAPE(ROWS, 2, 3)));
    open_loader(&rows, (saet_loader_options){0});
    ASSERT_ERROR(SAET_ERROR_INPUT, "shape [100,2,3]");
}
END_TEST
