/* train_sae encode. */
#include "cli/shell.h"

#include "saetape/io.h"
#include "saetape/ops.h"

#include <signal.h>

#define ENCODE "train_sae encode --device $DEVICE --threads 1 --sae model "

enum { ROWS = 100, WIDTH = 8, LATENTS = 24, K = 6 };

/* Its bias leaves many of the k best below 0, and so many zeros among the codes. */
static saet_sae *save_model(saet_tensor rows) {
    saet_sae *sae = topk_from_rows(rows, LATENTS, K);
    saet_fill(c, saet_sae_tensor(c, sae, "b_enc"), -0.2);
    saet_sae_save(c, sae, scratch_path("model"));
    return sae;
}

static saet_codes load_codes(saet_file *file) {
    return saet_codes_from_csr(c, saet_file_load(c, file, "indptr", dev),
                               saet_file_load(c, file, "indices", dev),
                               saet_file_load(c, file, "data", dev), LATENTS);
}

DEVICE_LOOP_TEST(the_matrix_has_every_row_in_order_and_no_zeros, 2) {
    saet_tensor rows = planted_rows(ROWS, WIDTH, 1);
    saet_sae *sae = save_model(rows);
    save_rows("a.npy", saet_slice(c, rows, 0, 0, 33));
    save_rows("b.npy", saet_slice(c, rows, 0, 33, ROWS));
    shell_ok(_i == 0 ? ENCODE "--data a.npy b.npy --batch 7 --buffer 20 --out codes.npz"
                     : "cat a.npy b.npy | " ENCODE "--data - --out codes.npz");

    saet_file *file = saet_file_open(c, scratch_path("codes.npz"));
    ASSERT_VALUES(saet_file_load(c, file, "shape", dev), 0, ROWS, LATENTS);
    saet_codes saved = load_codes(file);
    saet_codes expected = saet_sae_encode(c, sae, &rows);
    ASSERT_CLOSE(saet_codes_to_dense(c, saved), saet_codes_to_dense(c, expected), 1e-6);
    double active = saet_item(c, saet_sum(c, saet_codes_counts(c, expected), SAET_ALL_AXES));
    ck_assert(active > 0 && active < ROWS * K);
    ck_assert_double_eq((double)saet_count(c, saet_codes_values(c, saved)), active);
}
END_TEST

/* A high bias makes the encoder give the dense form, and a low one the varying form. */
DEVICE_LOOP_TEST(rows_of_varying_length_are_written_too, 2) {
    saet_tensor rows = planted_rows(ROWS, WIDTH, 1);
    save_rows("a.npy", rows);
    shell_ok("train_sae train --device $DEVICE --threads 1 --data a.npy --out first --arch relu "
             "--latents 24 --batch 10 --steps 1 --holdout 0");
    saet_sae *sae = saet_sae_load(c, scratch_path("first"), NULL, dev);
    saet_tensor bias = saet_sae_tensor(c, sae, "b_enc");
    saet_fill(c, bias, _i ? -100 : 0);
    saet_fill(c, saet_slice(c, bias, 0, 5, 6), -0.01);
    saet_sae_save(c, sae, scratch_path("model"));
    shell_ok(ENCODE "--data a.npy --batch 30 --precision f32 --out codes.npz");

    saet_codes expected = saet_sae_encode(c, sae, &rows);
    ck_assert_int_eq(saet_codes_form_of(c, expected), _i ? SAET_CODES_VARYING : SAET_CODES_DENSE);
    saet_codes saved = load_codes(saet_file_open(c, scratch_path("codes.npz")));
    ck_assert_int_gt(saet_count(c, saet_codes_values(c, saved)), 0);
    ASSERT_CLOSE(saet_codes_to_dense(c, saved), saet_codes_to_dense(c, expected), 1e-6);
}
END_TEST

/* Room for k values a row would take over 1 MB. The limit counts blocks of 512 bytes. */
TEST(codes_that_are_mostly_zero_fit_a_size_limit_that_the_result_fits) {
    saet_tensor rows = planted_rows(20000, WIDTH, 1);
    saet_sae *sae = topk_from_rows(rows, LATENTS, LATENTS);
    saet_fill(c, saet_sae_tensor(c, sae, "b_enc"), -100);
    saet_fill(c, saet_slice(c, saet_sae_tensor(c, sae, "b_enc"), 0, 0, 1), 100);
    saet_sae_save(c, sae, scratch_path("model"));
    save_rows("a.npy", rows);
    shell_ok("ulimit -f 1000; " ENCODE "--data a.npy --out codes.npz");
    ck_assert_int_eq(
        saet_count(c,
                   saet_codes_values(c, load_codes(saet_file_open(c, scratch_path("codes.npz"))))),
        20000);
}
END_TEST

DEVICE_TEST(a_model_that_never_fires_gives_an_empty_matrix) {
    saet_tensor rows = planted_rows(3, WIDTH, 1);
    saet_sae *sae = save_model(rows);
    saet_fill(c, saet_sae_tensor(c, sae, "b_enc"), -100);
    saet_sae_save(c, sae, scratch_path("model"));
    save_rows("a.npy", rows);
    shell_ok(ENCODE "--data a.npy --out codes.npz");
    saet_file *file = saet_file_open(c, scratch_path("codes.npz"));
    ASSERT_VALUES(saet_file_load(c, file, "indptr", dev), 0, 0, 0, 0, 0);
    ck_assert_int_eq(saet_file_shape(c, file, "data").dims[0], 0);
}
END_TEST

TEST(a_file_is_replaced_only_on_request_and_only_by_a_whole_one) {
    saet_tensor rows = planted_rows(ROWS, WIDTH, 1);
    save_model(rows);
    save_rows("a.npy", rows);
    save_rows("narrow.npy", planted_rows(ROWS, 4, 1));
    shell_ok("mkdir out && echo earlier >out/codes.npz");
    shell_fails(ENCODE "--data a.npy --out out/codes.npz", 2, "add --overwrite");
    shell_fails(ENCODE "--data a.npy --out out --overwrite", 2, "out is not a file");
    shell_fails(ENCODE "--data narrow.npy --out out/codes.npz --overwrite", 2, "has width 4");
    ck_assert_str_eq(shell_ok("ls -A out; cat out/codes.npz").out, "codes.npz\nearlier\n");
    shell_ok(ENCODE "--data a.npy --out out/codes.npz --overwrite");
    ck_assert_str_eq(shell_ok("head -c 2 out/codes.npz").out, "PK");
}
END_TEST

DEVICE_TEST(a_signal_leaves_no_file_even_while_the_pipe_is_silent) {
    saet_tensor rows = planted_rows(ROWS, WIDTH, 1);
    save_model(rows);
    save_rows("a.npy", rows);
    shell_fails("mkdir out; mkfifo pipe; " ENCODE "--data - --out out/codes.npz <pipe & "
                "exec 3>pipe; cat a.npy >&3; "
                "until [ -e out/.codes.npz.partial ]; do sleep 0.01; done; kill $!; wait $!",
                128 + SIGTERM, "stopped");
    ck_assert_str_eq(shell_ok("ls -A out").out, "");
}
END_TEST
