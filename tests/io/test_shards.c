/* The loader on files as people really have them, and on bad ones. */
#include "io/loading.h"
#include "saetape/ops.h"

#include <fcntl.h>
#include <math.h>
#include <string.h>
#include <sys/inotify.h>
#include <sys/resource.h>
#include <unistd.h>

static saet_loader *open_stream(const char *path, saet_stream_options *rows) {
    rows->paths = &path;
    rows->path_count = 1;
    rows->scale = 1;
    const saet_stream_options *streams[] = {rows};
    return saet_loader_new(c, streams, 1,
                           SAET_LOADER(.batch = 16, .device = dev, .epochs = 1, .in_order = true));
}

static blob rows_as(saet_dtype dtype, int64_t first, int64_t count) {
    blob rows = blob_copy(NULL, (size_t)count * WIDTH * saet_dtype_size(dtype));
    saet_tensor t = saet_from_host(c, numbered_rows(first, count).data, SAET_SHAPE(count * WIDTH),
                                   SAET_F32, SAET_CPU);
    saet_to_host(c, t, rows.data, dtype, count * WIDTH);
    return rows;
}

static blob big_endian(blob values, size_t size) {
    blob swapped = blob_copy(NULL, values.size);
    for (size_t i = 0; i < values.size; i++) swapped.data[i] = values.data[i ^ (size - 1)];
    return swapped;
}

/* Six rows as [2, 3, 4] in Fortran order. */
static blob column_major_npy(int64_t first) {
    blob rows = numbered_rows(first, 6), values = blob_copy(NULL, rows.size);
    for (int i = 0; i < 24; i++)
        ((float *)values.data)[i / 12 + 2 * (i / 4 % 3) + 6 * (i % 4)] = ((float *)rows.data)[i];
    return npy_with_header(2, "{'descr': '<f4', 'fortran_order': True, 'shape': (2, 3, 4)}",
                           values);
}

DEVICE_TEST(a_folder_of_every_form_reads_as_one_clean_file) {
    blob_write("données d'été/s-1.npy", npy_blob("<f2", "(6, 4)", rows_as(SAET_F16, 0, 6)));
    blob_write("données d'été/s-02.npy", npy_blob("|V2", "(2, 3, 4)", rows_as(SAET_BF16, 6, 6)));
    blob_write("données d'été/s-3.npy",
               npy_blob(">f8", "(6, 4)", big_endian(rows_as(SAET_F64, 12, 6), 8)));
    blob_write("données d'été/s-4.npy", npy_blob("<f8", "(0,)", BLOB("")));
    blob_write("données d'été/s-5.NPY", column_major_npy(18));
    blob_write("données d'été/s-9.safetensors", numbered_shard(24, 6));
    zip_member stored[] = {{"ids.npy", npy_blob("<i8", "(1, 1)", BLOB_OF(int64_t, 1))},
                           {"x.npy", numbered_npy(30, 6)}};
    blob_write("données d'été/s-10.npz", zip_blob(stored, 2, false));
    blob_write("données d'été/s-11.npz",
               zip_blob(&(zip_member){"x.npy", column_major_npy(36)}, 1, true));
    blob_write("données d'été/s-100.npy",
               npy_blob(">f2", "(4,)", big_endian(rows_as(SAET_F16, 42, 1), 2)));
    blob_write("données d'été/README.md", BLOB("notes"));
    blob_write("données d'été/._s-1.npy", BLOB("from a Mac"));
    const char *folder = scratch_path("données d'été/"),
               *clean = blob_write("clean.npy", numbered_npy(0, 43));
    assert_ascending(take_rows(open_stream(folder, SAET_STREAM(.key = NULL)), 99), 0, 43);
    ASSERT_CLOSE(saet_loader_next(c, open_scaled(folder, 0, SAET_LOADER(.batch = 43))),
                 saet_loader_next(c, open_scaled(clean, 0, SAET_LOADER(.batch = 43))), 0);
}
END_TEST

DEVICE_TEST(sixteen_bit_integers_need_a_dtype) {
    const char *path = blob_write("bits.npy", npy_blob("<u2", "(9, 4)", rows_as(SAET_BF16, 0, 9)));
    assert_ascending(take_rows(open_stream(path, SAET_STREAM(.dtype = "bf16")), 99), 0, 9);
    OPEN(path, .batch = 1);
    ASSERT_ERROR(SAET_ERROR_INPUT, "give --dtype bf16");
}
END_TEST

DEVICE_TEST(raw_files_need_a_dtype_and_a_width) {
    const char *path = blob_write("raw/0.bin", rows_as(SAET_F16, 0, 9));
    blob_write("raw/1.bin", rows_as(SAET_F16, 9, 3));
    assert_ascending(
        take_rows(open_stream(scratch_path("raw"), SAET_STREAM(.dtype = "f16", .width = WIDTH)),
                  99),
        0, 12);
    OPEN(path, .batch = 1);
    ASSERT_ERROR(SAET_ERROR_INPUT, "raw rows need --dtype and --width");
    open_stream(path, SAET_STREAM(.dtype = "f16", .width = 5));
    ASSERT_ERROR(SAET_ERROR_INPUT, "72 bytes, which is not a whole number of rows of 10 bytes");
}
END_TEST

TEST(an_ambiguous_file_lists_its_tensors) {
    zip_member layers[] = {{"layer0.npy", numbered_npy(0, 3)}, {"layer1.npy", numbered_npy(50, 2)}};
    const char *path = blob_write("layers.npz", zip_blob(layers, 2, false));
    assert_ascending(take_rows(open_stream(path, SAET_STREAM(.key = "layer1")), 99), 50, 2);
    OPEN(path, .batch = 1);
    ASSERT_ERROR(SAET_ERROR_INPUT, "layer0 <f4[3,4], layer1 <f4[2,4]; choose one with --key");
    open_stream(path, SAET_STREAM(.key = "layer2"));
    ASSERT_ERROR(SAET_ERROR_INPUT, "no tensor named layer2");
}
END_TEST

DEVICE_TEST(masked_rows_are_left_out_whatever_they_hold) {
    blob padding = BLOB_OF(float, NAN, 1e30F, 0, 0);
    blob rows =
        blob_join(blob_join(numbered_rows(0, 2), padding), blob_join(numbered_rows(2, 2), padding));
    const char *path = blob_write(
        "cache.safetensors",
        safetensors_blob(
            "{\"mask\":{\"dtype\":\"BOOL\",\"shape\":[2,3],\"data_offsets\":[0,6]},"
            "\"activation\":{\"dtype\":\"F32\",\"shape\":[2,3,4],\"data_offsets\":[6,102]}}",
            blob_join(BLOB_OF(char, 1, 1, 0, 1, 1, 0), rows)));
    saet_loader *loader = OPEN(path, .batch = 3, .epochs = 1);
    ck_assert_int_eq(saet_loader_rows(c, loader), 4);
    assert_each_once(take_rows(loader, 9), 0, 4);
    ASSERT_VALUES(saet_loader_mean(c, loader, 0), 0, 0, 0, 1.5, 100);
}
END_TEST

DEVICE_TEST(rows_are_scaled_to_lie_root_width_from_their_mean) {
    const char *path =
        blob_write("x.npy", npy_blob("<f4", "(2, 4)", BLOB_OF(float, 3, 4, 0, 0, 9, 12, 0, 0)));
    saet_loader *loader = open_scaled(path, 0, SAET_LOADER(.batch = 2, .in_order = true));
    ck_assert_double_eq_tol(saet_loader_scale(c, loader, 0), 0.4, 1e-15);
    ck_assert_double_eq_tol(saet_loader_variance(c, loader, 0), 4, 1e-15);
    ASSERT_VALUES(saet_loader_mean(c, loader, 0), 1e-6, 2.4, 3.2, 0, 0);
    ASSERT_VALUES(saet_loader_next(c, loader), 1e-6, 1.2, 1.6, 0, 0, 3.6, 4.8, 0, 0);
}
END_TEST

TEST(variance_survives_a_large_mean_and_scale_survives_zeros) {
    const char *path = blob_write("x.npy", npy_blob("<f4", "(2, 1)", BLOB_OF(float, 10001, 9999)));
    ck_assert(saet_loader_variance(c, OPEN(path, .batch = 1), 0) == 1);
    path = blob_write("zeros.npy", npy_blob("<f4", "(2, 1)", BLOB_OF(float, 0, 0)));
    ck_assert(saet_loader_scale(c, open_scaled(path, 0, SAET_LOADER(.batch = 1)), 0) == 1);
    path = blob_write("alike.npy", npy_blob("<f4", "(3, 1)", BLOB_OF(float, 4, 4, 4)));
    ck_assert(saet_loader_scale(c, open_scaled(path, 0, SAET_LOADER(.batch = 1)), 0) == 0.25);
}
END_TEST

TEST(the_sample_comes_from_all_files) {
    saet_loader *loader = OPEN(numbered_folder(200000), .batch = 1);
    ASSERT_VALUES(saet_loader_mean(c, loader, 0), 0.03, 9.5, 49.5, 49.5, 100);
}
END_TEST

/* Replaces one value of the third shard of a numbered folder of `total` rows. */
static const char *folder_with(int64_t total, int64_t row, float value) {
    const char *folder = numbered_folder(total);
    blob shard = numbered_npy(total / 2, total / 2);
    memcpy(shard.data + shard.size - (size_t)(total / 2 - row) * WIDTH * sizeof value, &value,
           sizeof value);
    blob_write("data/shard-2.npy", shard);
    return folder;
}

/* All of the first is in the sample, and the second's bad row is met only in training. */
static const int64_t totals[] = {100, 400000};

static double largest_in_an_epoch(saet_loader *loader) {
    double largest = 0;
    for (saet_tensor x; !saet_is_none(x = saet_loader_next(c, loader));)
        largest = fmax(largest, saet_item(c, saet_max(c, x, SAET_ALL_AXES)));
    return largest;
}

DEVICE_LOOP_TEST(an_outlier_is_replaced_dropped_or_kept, COUNT_OF(totals)) {
    int64_t total = totals[_i];
    const char *folder = folder_with(total, 17, 1e5F);
    ck_assert(largest_in_an_epoch(OPEN(folder, .batch = 9000, .epochs = 1)) == 100);
    ck_assert(largest_in_an_epoch(OPEN(folder, .batch = 9000, .epochs = 1, .in_order = true)) ==
              1e5);
    ck_assert(largest_in_an_epoch(OPEN(folder, .batch = 9000, .epochs = 1,
                                       .drop_outliers = SAET_KEEP_OUTLIERS)) == 1e5);

    saet_loader *loader = OPEN(folder, .batch = 1000, .epochs = 2);
    ck_assert_int_eq(take_rows(loader, 2 * total).count, 2 * total);
    const char *warning = saet_loader_warning(c, loader);
    ck_assert(warning && strstr(warning, "shard-2.npy, row 17 lies") &&
              strstr(warning, "left out"));
    ck_assert_ptr_null(saet_loader_warning(c, loader));

    loader = OPEN(folder, .batch = 1000, .epochs = 1, .drop_outliers = 10);
    ck_assert_int_eq(take_rows(loader, total).count, total - 1);
    ck_assert_double_lt(values_of(saet_loader_mean(c, loader, 0))[0], 21);
    ck_assert_double_lt(saet_loader_variance(c, loader, 0), 2000);
}
END_TEST

DEVICE_LOOP_TEST(a_nan_or_an_infinity_is_an_error_with_file_and_row, COUNT_OF(totals)) {
    take_rows(OPEN(folder_with(totals[_i], 17, NAN), .batch = 100, .epochs = 1), totals[_i]);
    ASSERT_ERROR(SAET_ERROR_INPUT, "shard-2.npy, row 17 holds a NaN");
    take_rows(OPEN(folder_with(totals[_i], 18, -INFINITY), .batch = 100, .epochs = 1,
                   .drop_outliers = 10),
              totals[_i]);
    ASSERT_ERROR(SAET_ERROR_INPUT, "shard-2.npy, row 18 holds an infinity");
}
END_TEST

static const struct {
    const char *type;
    uint16_t one, infinity;
} halves[] = {{"<f2", 0x3C00, 0x7C00}, {"<V2", 0x3F80, 0x7F80}};

LOOP_TEST(the_scan_sees_every_column_of_16_bit_rows, COUNT_OF(halves)) {
    for (int column = 0; column < 70; column++) {
        uint16_t row[70];
        for (int i = 0; i < 70; i++) row[i] = i == column ? halves[_i].infinity : halves[_i].one;
        OPEN(blob_write("x.npy", npy_blob(halves[_i].type, "(1, 70)", blob_copy(row, sizeof row))),
             .batch = 1);
        ASSERT_ERROR(SAET_ERROR_INPUT, "row 0 holds an infinity");
    }
}
END_TEST

DEVICE_LOOP_TEST(a_shard_that_shrinks_is_an_error_and_one_that_is_removed_is_still_read, 2) {
    saet_loader *loader = OPEN(numbered_folder(900), .batch = 10, .in_order = true, .buffer = 100);
    const char *last = scratch_path("data/shard-2.npy");
    ck_assert_int_eq(_i ? unlink(last) : truncate(last, 100), 0);
    ck_assert_int_eq(take_rows(loader, 900).count, _i ? 900 : 450);
    if (!_i) ASSERT_ERROR(SAET_ERROR_IO, "to 100 bytes");
}
END_TEST

TEST(a_shard_is_opened_once_however_many_windows_read_it) {
    enum { SHARDS = 40 };
    for (int64_t i = 0; i < SHARDS; i++)
        blob_write(blob_text("many/%d.npy", (int)i).data, numbered_npy(50 * i, 50));
    int watch = inotify_init1(IN_NONBLOCK), opens = 0;
    ck_assert_int_ge(inotify_add_watch(watch, scratch_path("many"), IN_OPEN), 0);
    take_rows(OPEN(scratch_path("many"), .batch = 64, .epochs = 1, .buffer = 200), 2000);
    blob events = blob_copy(NULL, 1 << 20);
    ssize_t size = read(watch, events.data, events.size);
    close(watch);
    for (struct inotify_event *e = (void *)events.data; (char *)e < events.data + size;
         e = (void *)(e->name + e->len))
        opens += !(e->mask & IN_ISDIR);
    ck_assert_int_eq(opens, SHARDS);
}
END_TEST

TEST(there_may_be_more_shards_than_file_descriptors) {
    for (int64_t i = 0; i < 300; i++)
        blob_write(blob_text("many/%d.npy", (int)i).data, numbered_npy(3 * i, 3));
    ck_assert_int_eq(setrlimit(RLIMIT_NOFILE, &(struct rlimit){32, 32}), 0);
    assert_each_once(take_rows(OPEN(scratch_path("many"), .batch = 64, .epochs = 1), 999), 0, 900);
    saet_loader *loader = OPEN(scratch_path("many"), .batch = 3, .in_order = true, .buffer = 6);
    ck_assert_int_eq(unlink(scratch_path("many/299.npy")), 0);
    take_rows(loader, 900);
    ASSERT_ERROR(SAET_ERROR_IO, "299.npy: No such file");
}
END_TEST

TEST(the_last_row_of_more_than_2_to_the_31_elements_is_right) {
    const int64_t rows = (INT64_C(1) << 29) + 8, windows = (INT64_C(1) << 26) + 1;
    blob header = npy_blob("<f4", "(536870920, 4)", BLOB("")), last = numbered_rows(0, 8);
    const char *path = blob_write("holes.npy", header);
    int fd = open(path, O_WRONLY);
    ck_assert_int_eq(pwrite(fd, last.data, last.size, (off_t)header.size + (rows - 8) * 16),
                     last.size);
    close(fd);
    /* Skips to the last window through the state. */
    saet_loader_options *options =
        SAET_LOADER(.batch = 8, .epochs = 1, .in_order = true, .buffer = 16);
    const char *offset = strstr(saet_loader_state(c, open_scaled(path, 1, options)), "\"offset\"");
    options->resume = blob_text("{\"window\": %d, %s", (int)windows - 1, offset).data;
    assert_ascending(take_rows(open_scaled(path, 1, options), 99), 0, 8);
}
END_TEST

DEVICE_LOOP_TEST(a_shards_rows_may_start_at_any_byte, 4) {
    blob header =
        blob_text("{\"x\":{\"dtype\":\"F32\",\"shape\":[5,4],\"data_offsets\":[0,80]}}%*s", _i, "");
    const char *path =
        blob_write("rows.safetensors", safetensors_blob(header.data, numbered_rows(0, 5)));
    assert_each_once(take_rows(OPEN(path, .batch = 2, .epochs = 1), 100), 0, 5);
}
END_TEST

LOOP_TEST(a_shard_one_byte_short_is_refused_at_the_start_with_both_sizes, 2) {
    const char *folder = numbered_folder(20);
    blob whole = _i == 0 ? numbered_npy(20, 5) : numbered_shard(20, 5);
    const char *path = blob_write(_i == 0 ? "data/shard-99.npy" : "data/shard-99.safetensors",
                                  blob_copy(whole.data, whole.size - 1));
    blob sizes = blob_text("%s has %zu bytes, but its header describes %zu", path, whole.size - 1,
                           whole.size);
    ck_assert_ptr_null(OPEN(folder, .batch = 1));
    ASSERT_ERROR(SAET_ERROR_INPUT, sizes.data);
}
END_TEST

TEST(bad_data_is_refused_in_one_line) {
    OPEN(scratch_path("missing.npy"), .batch = 1);
    ASSERT_ERROR(SAET_ERROR_INPUT, "missing.npy: No such file");
    OPEN(scratch_path(""), .batch = 1);
    ASSERT_ERROR(SAET_ERROR_INPUT, "holds no .npy, .npz or .safetensors file");
    blob_write("acts.pt", BLOB("PK\3\4"));
    OPEN(scratch_path(""), .batch = 1);
    ASSERT_ERROR(SAET_ERROR_INPUT, "acts.pt is a PyTorch");
    OPEN(blob_write("empty.npy", numbered_npy(0, 0)), .batch = 1);
    ASSERT_ERROR(SAET_ERROR_INPUT, "empty.npy holds no rows");
    OPEN(blob_write("ids.npy", npy_blob("<i4", "(1, 1)", BLOB_OF(int32_t, 1))), .batch = 1);
    ASSERT_ERROR(SAET_ERROR_INPUT, "elements of type <i4");

    const char *folder = numbered_folder(20), *fewer = blob_write("fewer.npy", numbered_npy(0, 19));
    OPEN(folder, .batch = 1, .holdout = 20);
    ASSERT_ERROR(SAET_ERROR_INPUT, "holding out 20 of 20 rows");
    const saet_stream_options *streams[] = {SAET_STREAM(.paths = &folder, .path_count = 1),
                                            SAET_STREAM(.paths = &fewer, .path_count = 1)};
    saet_loader_new(c, streams, 2, SAET_LOADER(.batch = 1));
    ASSERT_ERROR(SAET_ERROR_INPUT, "fewer.npy has 19");
    blob_write("data/shard-3.npy", npy_blob("<f4", "(2, 2)", numbered_rows(0, 1)));
    OPEN(folder, .batch = 1);
    ASSERT_ERROR(SAET_ERROR_INPUT, "shard-3.npy has rows of width 2, but");
}
END_TEST

TEST(bad_arguments_are_errors) {
    const char *folder = numbered_folder(20);
    OPEN(folder, .batch = 0);
    ASSERT_ERROR(SAET_ERROR_ARGUMENT, "batch must be");
    OPEN(folder, .batch = 1, .drop_outliers = 0.5);
    ASSERT_ERROR(SAET_ERROR_ARGUMENT, "must be above 1");
    OPEN(NULL, .batch = 1);
    ASSERT_ERROR(SAET_ERROR_ARGUMENT, "null path");
    saet_loader_new(c, NULL, 1, SAET_LOADER(.batch = 1));
    ASSERT_ERROR(SAET_ERROR_ARGUMENT, "streams are missing");
    saet_loader *loader = OPEN(folder, .batch = 1);
    saet_loader_batch(c, loader, 1);
    ASSERT_ERROR(SAET_ERROR_ARGUMENT, "none numbered 1");
    saet_loader_free(c, loader);
    saet_loader_next(c, loader);
    ASSERT_ERROR(SAET_ERROR_HANDLE, "the loader is freed");
}
END_TEST
