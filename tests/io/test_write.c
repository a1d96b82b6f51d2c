/* Saving tensors, and the atomic writer. */
#include "io/files.h"
#include "io/store.h"
#include "saetape/ops.h"
#include "saetape/random.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <zip.h>
#include <zlib.h>

/* A view of `t` with its axes in reverse order. */
static saet_tensor reversed(saet_tensor t) {
    saet_array a = saet_write(c, t), view = a;
    for (int axis = 0; axis < a.shape.rank; axis++) {
        view.shape.dims[axis] = a.shape.dims[a.shape.rank - 1 - axis];
        view.strides[axis] = a.strides[a.shape.rank - 1 - axis];
    }
    return saet_wrap(c, a.data, view.shape, view.strides, a.dtype, a.device);
}

static saet_tensor random_tensor(saet_rng *rng) {
    saet_shape shape = {.rank = (int)saet_rng_below(rng, 5)};
    for (int axis = 0; axis < shape.rank; axis++)
        shape.dims[axis] = (int64_t)saet_rng_below(rng, 7);
    saet_tensor t = saet_empty(c, shape, (saet_dtype)saet_rng_below(rng, SAET_BOOL + 1), dev);
    saet_assign(c, t, saet_normal(c, rng, 1000, shape, SAET_F64, dev));
    return saet_rng_below(rng, 2) ? reversed(t) : t;
}

static void assert_file_has(const char *path, const char *name, saet_tensor expected) {
    saet_file *file = saet_file_open(c, path);
    saet_tensor loaded = saet_file_load(c, file, name, dev);
    ASSERT_CLOSE(loaded, expected, 0);
    ck_assert_int_eq(saet_dtype_of(c, loaded), saet_dtype_of(c, expected));
    saet_file_close(c, file);
}

DEVICE_LOOP_TEST(random_tensors_come_back_from_every_format, 25) {
    saet_rng rng = saet_rng_new((uint64_t)_i, 0);
    saet_named_tensor tensors[6];
    saet_npz *npz = saet_npz_open(c, scratch_path("all.npz"));
    for (int i = 0; i < COUNT_OF(tensors); i++) {
        tensors[i] = (saet_named_tensor){blob_text("é \"%d\"", i).data, random_tensor(&rng)};
        saet_npz_append(c, npz, tensors[i].name, tensors[i].tensor);
    }
    saet_npz_commit(c, npz);
    saet_save_safetensors(c, scratch_path("all.safetensors"), tensors, COUNT_OF(tensors), NULL);
    for (int i = 0; i < COUNT_OF(tensors); i++) {
        saet_save_npy(c, scratch_path("one.npy"), tensors[i].tensor);
        assert_file_has(scratch_path("one.npy"), NULL, tensors[i].tensor);
        assert_file_has(scratch_path("all.npz"), tensors[i].name, tensors[i].tensor);
        assert_file_has(scratch_path("all.safetensors"), tensors[i].name, tensors[i].tensor);
    }
    ck_assert_int_eq(count_files(scratch_path("")), 3);
}
END_TEST

DEVICE_TEST(safetensors_are_padded_and_aligned) {
    saet_named_tensor tensors[] = {{"flag", VALUES(SAET_BOOL, SAET_SHAPE(1), 1)},
                                   {"w", VALUES(SAET_F32, SAET_SHAPE(1, 2), 1, 2)}};
    const char *metadata[] = {"format", "pt", NULL}, *path = scratch_path("x");
    saet_save_safetensors(c, path, tensors, 2, SAET_SAVE(.metadata = metadata));
    blob expected = safetensors_blob(
        "{\"__metadata__\": {\"format\": \"pt\"}, "
        "\"w\": {\"dtype\": \"F32\", \"shape\": [1, 2], \"data_offsets\": [0, 8]}, "
        "\"flag\": {\"dtype\": \"BOOL\", \"shape\": [1], \"data_offsets\": [8, 9]}}     ",
        blob_join(BLOB_OF(float, 1, 2), BLOB("\1")));
    blob saved = blob_read(path);
    ck_assert_int_eq(saved.size, expected.size);
    ck_assert_mem_eq(saved.data, expected.data, saved.size);
    ck_assert_str_eq(saet_file_metadata(c, saet_file_open(c, path), "format"), "pt");
}
END_TEST

DEVICE_TEST(a_large_transposed_weight_passes_in_pieces) {
    enum { LATENTS = 50021, WIDTH = 769 };
    const int64_t count = (int64_t)LATENTS * WIDTH;
    saet_tensor weight = saet_empty(c, SAET_SHAPE(LATENTS, WIDTH), SAET_I32, SAET_CPU);
    int32_t *values = saet_write(c, weight).data;
    for (int32_t i = 0; i < count; i++) values[i] = i;
    saet_tensor on_device = saet_from_host(c, values, SAET_SHAPE(LATENTS, WIDTH), SAET_I32, dev);
    int64_t peak = saet_device_counter(c, SAET_CPU, SAET_MEMORY_PEAK);
    saet_save_npy(c, scratch_path("w.npy"), reversed(on_device));
    ck_assert_int_lt(saet_device_counter(c, SAET_CPU, SAET_MEMORY_PEAK) - peak, count * 4);

    saet_file *file = saet_file_open(c, scratch_path("w.npy"));
    saet_tensor stored = saet_file_load(c, file, NULL, SAET_CPU);
    saet_fill(c, on_device, 0);
    saet_file_load_into(c, file, NULL, reversed(on_device));
    saet_assign(c, weight, on_device);
    const int32_t *transposed = saet_read(c, stored).data, *restored = saet_read(c, weight).data;
    int64_t right = 0;
    for (int32_t i = 0; i < count; i++)
        right += restored[i] == i && transposed[i] == i % LATENTS * WIDTH + i / LATENTS;
    ck_assert_int_eq(right, count);
}
END_TEST

DEVICE_LOOP_TEST(a_nan_is_refused_on_request_and_the_old_file_stays, SAET_F16 + 1) {
    const char *path = blob_write("model", BLOB("old"));
    for (int i = 0; i < 2; i++) {
        saet_named_tensor bad = {"b_dec",
                                 VALUES((saet_dtype)_i, SAET_SHAPE(2), 1, i ? NAN : INFINITY)};
        saet_save_safetensors(c, path, &bad, 1, SAET_SAVE(.finite_only = true));
        ASSERT_ERROR(SAET_ERROR_NOT_FINITE, "b_dec holds a NaN or an infinity");
    }
    ck_assert_str_eq(blob_read(path).data, "old");
    ck_assert_int_eq(count_files(scratch_path("")), 1);
}
END_TEST

TEST(a_checksum_notices_any_changed_byte) {
    saet_named_tensor w = {"w", VALUES(SAET_F32, SAET_SHAPE(3), 1, 2, 3)};
    const char *metadata[] = {"step", "7", NULL}, *path = scratch_path("x");
    saet_save_safetensors(c, path, &w, 1, SAET_SAVE(.metadata = metadata, .checksum = true));
    saet_file_verify(c, saet_file_open(c, path));
    blob saved = blob_read(path);
    for (size_t i = 0; i < saved.size; i++) {
        saved.data[i] ^= 1;
        saet_file *file = saet_file_open(c, blob_write("changed", saved));
        saet_file_verify(c, file);
        ASSERT_ERROR(SAET_ERROR_INPUT, "changed");
        saet_file_close(c, file);
        saved.data[i] ^= 1;
    }
}
END_TEST

TEST(a_checksum_that_threads_share_is_the_plain_one) {
    saet_rng rng = saet_rng_new(0, 0);
    saet_array numbers =
        saet_read(c, saet_normal(c, &rng, 1, SAET_SHAPE(3000001), SAET_F32, SAET_CPU));
    store bytes = {.name = "the numbers", .memory = numbers.data, .size = 4 * numbers.count};
    saet_set_threads(c, 3);
    ck_assert_uint_eq(saet_store_crc(c, &bytes, 5, bytes.size - 5, 77),
                      crc32_z(77, bytes.memory + 5, (size_t)bytes.size - 5));
}
END_TEST

TEST(a_write_that_fails_anywhere_leaves_the_old_file) {
    const char *path = blob_write("x", BLOB("old"));
    saet_named_tensor w = {"w", saet_zeros(c, SAET_SHAPE(100), SAET_F32, dev)};
    for (size_t room = 1; room < 750; room += 23) {
        limit_file_size(room);
        if (room < 400) {
            saet_save_safetensors(c, path, &w, 1, NULL);
        } else {
            saet_npz *npz = saet_npz_open(c, path);
            saet_npz_append(c, npz, w.name, w.tensor);
            saet_npz_commit(c, npz);
        }
        limit_file_size(0);
        ASSERT_ERROR(SAET_ERROR_IO, "cannot write");
        ck_assert_str_eq(blob_read(path).data, "old");
        ck_assert_int_eq(count_files(scratch_path("")), 1);
    }
}
END_TEST

TEST(a_file_appears_only_when_committed) {
    const char *path = blob_write("x", BLOB("old"));
    blob_write(".x.partial", BLOB("left by a process that was killed"));
    saet_writer *writer = saet_writer_open(c, path);
    saet_writer_write(c, writer, "new", 3);
    ck_assert_str_eq(blob_read(path).data, "old");
    saet_writer_open(c, path);
    ASSERT_ERROR(SAET_ERROR_IO, "something else is writing it");
    saet_writer_commit(c, writer);
    ck_assert_str_eq(blob_read(path).data, "new");
    ck_assert_int_eq(count_files(scratch_path("")), 1);
}
END_TEST

TEST(paths_that_cannot_be_written_fail_at_once) {
    ck_assert_ptr_null(saet_npz_open(c, scratch_path("no/such/folder.npz")));
    ASSERT_ERROR(SAET_ERROR_IO, "folder.npz: No such file");
    ck_assert_ptr_null(saet_writer_open(c, scratch_path("")));
    ASSERT_ERROR(SAET_ERROR_INPUT, "name a file to write");
}
END_TEST

DEVICE_TEST(npz_arrays_grow_side_by_side) {
    const char *path = scratch_path("codes.npz");
    saet_npz *npz = saet_npz_open(c, path);
    saet_npz_add_text(c, npz, "format", "csr");
    for (int i = 0; i < 3; i++) {
        saet_npz_append(c, npz, "data", VALUES(SAET_F32, SAET_SHAPE(1, 2), i, -i));
        saet_npz_append(c, npz, "indptr", saet_full(c, i, SAET_SHAPE(i), SAET_I64, dev));
    }
    saet_npz_append(c, npz, "data", VALUES(SAET_F32, SAET_SHAPE(1, 3), 1, 2, 3));
    ASSERT_ERROR(SAET_ERROR_SHAPE, "cannot append to data");
    saet_npz_commit(c, npz);
    assert_file_has(path, "data", VALUES(SAET_F32, SAET_SHAPE(3, 2), 0, 0, 1, -1, 2, -2));
    assert_file_has(path, "indptr", VALUES(SAET_I64, SAET_SHAPE(3), 1, 2, 2));
    blob saved = blob_read(path);
    ck_assert(memmem(saved.data, saved.size, "S3'", 3) &&
              memmem(saved.data, saved.size, "\ncsr", 4));
}
END_TEST

/* libzip compares each header with the directory, and checks a member's CRC at its end. */
static void assert_sound_zip(const char *path, int members) {
    zip_t *zip = zip_open(path, ZIP_RDONLY | ZIP_CHECKCONS, NULL);
    ck_assert_ptr_nonnull(zip);
    ck_assert_int_eq(zip_get_num_entries(zip, 0), members);
    for (int i = 0; i < members; i++) {
        zip_file_t *member = zip_fopen_index(zip, (zip_uint64_t)i, 0);
        char block[1 << 16];
        zip_int64_t got = 1;
        while (got > 0) got = zip_fread(member, block, sizeof block);
        ck_assert_msg(got == 0, "%s", zip_file_strerror(member));
        zip_fclose(member);
    }
    zip_discard(zip);
}

DEVICE_TEST(npz_arrays_larger_than_the_writers_memory_keep_their_order_and_checksums) {
    enum { PART = 1000003, PARTS = 6 };
    saet_rng rng = saet_rng_new(1, 0);
    saet_tensor all = saet_normal(c, &rng, 1, SAET_SHAPE((int64_t)PARTS * PART), SAET_F32, dev);
    const char *path = scratch_path("large.npz");
    saet_npz *npz = saet_npz_open(c, path);
    for (int64_t i = 0; i < PARTS; i++) {
        saet_tensor part = saet_slice(c, all, 0, i * PART, (i + 1) * PART);
        saet_npz_append(c, npz, "first", part);
        saet_npz_append(c, npz, "second", saet_to(c, saet_neg(c, part), SAET_CPU));
        saet_npz_append(c, npz, "empty", saet_slice(c, all, 0, 0, 0));
    }
    saet_npz_commit(c, npz);
    assert_file_has(path, "first", all);
    assert_file_has(path, "second", saet_neg(c, all));
    assert_sound_zip(path, 3);
}
END_TEST

static blob small_npz(const char *time_zone) {
    setenv("TZ", time_zone, 1);
    tzset();
    saet_npz *npz = saet_npz_open(c, scratch_path("x"));
    saet_npz_add_text(c, npz, "format", "csr");
    saet_npz_commit(c, npz);
    return blob_read(scratch_path("x"));
}

TEST(a_npz_has_one_date_in_every_time_zone) {
    enum { TIME_AND_DATE_AT = 10 };
    blob west = small_npz("WWW+11"), east = small_npz("EEE-13");
    ck_assert_mem_eq(west.data + TIME_AND_DATE_AT, "\0\0\x21\0", 4); /* 1980 begins */
    ck_assert_int_eq(west.size, east.size);
    ck_assert_mem_eq(west.data, east.data, west.size);
}
END_TEST

TEST(an_interrupted_npz_commit_leaves_the_old_file) {
    const char *path = blob_write("x", BLOB("old"));
    saet_npz *npz = saet_npz_open(c, path);
    saet_npz_add_text(c, npz, "format", "csr");
    static const volatile sig_atomic_t stop = 1;
    saet_interrupt_when(c, &stop);
    saet_npz_commit(c, npz);
    ASSERT_ERROR(SAET_ERROR_INTERRUPTED, "interrupted while writing");
    ck_assert_ptr_eq((void *)saet_interrupt_when(c, NULL), (void *)&stop);
    ck_assert_str_eq(blob_read(path).data, "old");
    ck_assert_int_eq(count_files(scratch_path("")), 1);
}
END_TEST

DEVICE_TEST(a_write_that_fails_in_the_background_is_reported_and_spoils_the_npz) {
    const char *path = blob_write("x", BLOB("old"));
    saet_tensor part = saet_zeros(c, SAET_SHAPE(1 << 20), SAET_F32, dev);
    saet_npz *npz = saet_npz_open(c, path);
    limit_file_size(1 << 20);
    for (int i = 0; i < 8; i++) saet_npz_append(c, npz, "data", part);
    limit_file_size(0);
    ASSERT_ERROR(SAET_ERROR_IO, "x: File too large");
    saet_npz_commit(c, npz);
    ASSERT_ERROR(SAET_ERROR_STATE, "an append to it failed");
    ck_assert_str_eq(blob_read(path).data, "old");
    ck_assert_int_eq(count_files(scratch_path("")), 1);
}
END_TEST

TEST(tensors_to_save_need_distinct_names) {
    saet_tensor t = VALUES(SAET_F32, SAET_SHAPE(1), 1);
    saet_save_safetensors(c, scratch_path("x"), (saet_named_tensor[]){{"a", t}, {"a", t}}, 2, NULL);
    ASSERT_ERROR(SAET_ERROR_ARGUMENT, "a name of its own");
    ck_assert_int_eq(count_files(scratch_path("")), 0);
}
END_TEST
