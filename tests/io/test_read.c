/* Reading .npy, .npz and safetensors files. */
#include "io/files.h"

#include <string.h>

static saet_file *open_blob(blob content) {
    return saet_file_open(c, blob_write("file", content));
}

static saet_tensor load_blob(blob content) {
    return saet_file_load(c, open_blob(content), NULL, dev);
}

static blob one_to_six(void) {
    return BLOB_OF(float, 1, 2, 3, 4, 5, 6);
}

static const struct {
    int version;
    const char *text;
} headers[] = {
    {1, "{'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }          \n"},
    {2, "{\"shape\":(2,3,),\"fortran_order\":False,\"descr\":\"<f4\"}"},
    {3, " { 'fortran_order' : False ,\r\n 'descr' : '=f4' , 'shape' : ( 2 , 3 ) }\n"},
    {1, "{u'descr': u'<f4', u'fortran_order': False, u'shape': (2L, 3L)}\n"},
};

DEVICE_LOOP_TEST(npy_headers_vary, COUNT_OF(headers)) {
    saet_tensor t = load_blob(npy_with_header(headers[_i].version, headers[_i].text, one_to_six()));
    ASSERT_CLOSE(t, VALUES(SAET_F32, SAET_SHAPE(2, 3), 1, 2, 3, 4, 5, 6), 0);
}
END_TEST

DEVICE_TEST(fortran_order_is_not_read_transposed) {
    saet_tensor t =
        load_blob(npy_with_header(1, "{'descr': '<f4', 'fortran_order': True, 'shape': (2, 3)}",
                                  BLOB_OF(float, 1, 4, 2, 5, 3, 6)));
    ASSERT_CLOSE(t, VALUES(SAET_F32, SAET_SHAPE(2, 3), 1, 2, 3, 4, 5, 6), 0);
}
END_TEST

TEST(a_large_array_in_fortran_order_is_reordered_in_parts) {
    enum { ROWS = 300000, COUNT = 3 * ROWS };
    blob values = blob_copy(NULL, COUNT * sizeof(int32_t));
    for (int i = 0; i < COUNT; i++) ((int32_t *)values.data)[i] = i % ROWS * 3 + i / ROWS;
    const double *loaded = values_of(load_blob(npy_with_header(
        1, "{'descr': '<i4', 'fortran_order': True, 'shape': (300000, 3)}", values)));
    int right = 0;
    for (int i = 0; i < COUNT; i++) right += loaded[i] == i;
    ck_assert_int_eq(right, COUNT);
}
END_TEST

static const struct {
    const char *type, *bytes;
    size_t size;
    saet_dtype dtype;
    double second;
} types[] = {
    {"<V2", "\x80\x3F\x00\xC0", 4, SAET_BF16, -2},
    {"|V2", "\x80\x3F\x00\xC0", 4, SAET_BF16, -2},
    {"<f2", "\x00\x3C\x00\xC0", 4, SAET_F16, -2},
    {">f4", "\x3F\x80\0\0\xC0\0\0\0", 8, SAET_F32, -2},
    {">i2", "\x00\x01\xFF\xFE", 4, SAET_I64, -2},
    {"<u2", "\x01\x00\xFE\xFF", 4, SAET_I64, 65534},
    {"|i1", "\x01\xFE", 2, SAET_I64, -2},
    {"|b1", "\x07\x00", 2, SAET_BOOL, 0},
};

DEVICE_LOOP_TEST(element_types_keep_their_values, COUNT_OF(types)) {
    saet_tensor t =
        load_blob(npy_blob(types[_i].type, "(2,)", blob_copy(types[_i].bytes, types[_i].size)));
    ck_assert_int_eq(saet_dtype_of(c, t), types[_i].dtype);
    ASSERT_VALUES(t, 0, 1, types[_i].second);
}
END_TEST

DEVICE_TEST(safetensors_data_need_not_be_aligned) {
    blob file = safetensors_blob("{\"x\":{\"dtype\":\"F32\",\"shape\":[2],\"data_offsets\":[0,8]}}",
                                 BLOB_OF(float, 1, 2));
    ck_assert_int_eq(file.size - 8, 62);
    ASSERT_VALUES(load_blob(file), 0, 1, 2);
}
END_TEST

DEVICE_LOOP_TEST(npz_members_are_listed_and_loaded, 2) {
    zip_member members[] = {{"notes.txt", BLOB("not an array")},
                            {"W_enc.npy", npy_blob("<f4", "(2, 3)", one_to_six())},
                            {"format.npy", npy_blob("|S3", "()", BLOB("csr"))},
                            {"k.npy", npy_blob("<i8", "()", BLOB_OF(int64_t, 32))}};
    saet_file *file = open_blob(zip_blob(members, COUNT_OF(members), _i));
    ck_assert_str_eq(saet_file_name(c, file, 0), "W_enc");
    ck_assert_ptr_null(saet_file_name(c, file, 3));
    ck_assert(saet_file_has(c, file, "k") && !saet_file_has(c, file, "notes"));
    ck_assert_int_eq(saet_file_shape(c, file, "W_enc").dims[1], 3);
    ASSERT_VALUES(saet_file_load(c, file, "W_enc", dev), 0, 1, 2, 3, 4, 5, 6);
    ASSERT_VALUES(saet_file_load(c, file, "k", dev), 0, 32);
    saet_file_load(c, file, "format", dev);
    ASSERT_ERROR(SAET_ERROR_INPUT, "format has elements of type |S3");
    saet_file_load(c, file, "W_dec", dev);
    ASSERT_ERROR(SAET_ERROR_INPUT, "no tensor named W_dec; it holds W_enc <f4[2,3], format");
    saet_file_load_into(c, file, "W_enc", saet_zeros(c, SAET_SHAPE(3, 2), SAET_F32, dev));
    ASSERT_ERROR(SAET_ERROR_INPUT, "W_enc has shape [2,3], where [3,2] is needed");
}
END_TEST

static void assert_refused(blob content, const char *message) {
    load_blob(content);
    ASSERT_ERROR(SAET_ERROR_INPUT, message);
}

TEST(bad_npy_files_are_refused) {
    blob whole = npy_blob("<f4", "(2, 3)", one_to_six());
    assert_refused(
        blob_copy(whole.data, whole.size - 1),
        blob_text("has %zu bytes, but its header describes %zu", whole.size - 1, whole.size).data);
    assert_refused(blob_join(whole, whole), "several files in one");
    assert_refused(npy_blob("<f4", "(1000000, 1000000)", BLOB("")), "cut short");
    assert_refused(npy_blob("<f4", "(99999999999999999999, 0)", BLOB("")), "impossible shape");
    assert_refused(npy_blob("<f4", "(1,1,1,1,1,1,1,1,1)", BLOB("1234")), "9 axes");
    assert_refused(npy_blob("<f4", "(-1,)", BLOB("")), "lacks a valid");
    assert_refused(npy_blob("|O", "(1,)", BLOB("pickle")), "type object");
    assert_refused(npy_blob("<c8", "(3,)", one_to_six()), "type <c8");
    assert_refused(npy_with_header(1,
                                   "{'descr': [('a]', '<f4'), ('b', [('c', '<i4')])], "
                                   "'fortran_order': False, 'shape': (3,)}",
                                   one_to_six()),
                   "type record");
    assert_refused(npy_with_header(4, headers[0].text, one_to_six()), "version 4");
    assert_refused(BLOB("\x93NUMPY\2\0\xFF\xFF\xFF\x7F{"), "the limit is 1048576");
}
END_TEST

static blob two_tensors(const char *second) {
    return safetensors_blob(blob_text("{\"a\":{\"dtype\":\"F32\",\"shape\":[3],\"data_offsets\":[0,"
                                      "12]},\"b\":{\"dtype\":\"F32\",%s}}",
                                      second)
                                .data,
                            one_to_six());
}

TEST(bad_safetensors_files_are_refused) {
    assert_refused(two_tensors("\"shape\":[3],\"data_offsets\":[12,24]"), "exactly one tensor");
    assert_refused(two_tensors("\"shape\":[3],\"data_offsets\":[8,20]"), "overlap or leave a gap");
    assert_refused(two_tensors("\"shape\":[2],\"data_offsets\":[16,24]"), "overlap or leave a gap");
    assert_refused(two_tensors("\"shape\":[2],\"data_offsets\":[12,24]"), "b needs 8 bytes");
    assert_refused(two_tensors("\"shape\":[4],\"data_offsets\":[12,28]"), "cut short");
    assert_refused(two_tensors("\"shape\":[-3],\"data_offsets\":[12,24]"), "b lacks a valid");
    assert_refused(two_tensors("\"shape\":[3"), "is not valid JSON");
    assert_refused(blob_join(BLOB_OF(uint64_t, 100000001), BLOB("{}")), "the limit is 100000000");
    assert_refused(blob_join(BLOB_OF(uint64_t, 99999999), BLOB("{}")), "has 10 bytes");
}
END_TEST

/* Overwrites a 32-bit field of a one-member zip, in its local header and in its directory. */
static blob with_zip_field(blob zip, size_t local_at, uint32_t value) {
    blob changed = blob_copy(zip.data, zip.size);
    char *directory = memmem(changed.data, changed.size, "PK\1\2", 4);
    memcpy(changed.data + local_at, &value, sizeof value);
    memcpy(directory + local_at + 2, &value, sizeof value);
    return changed;
}

TEST(bad_npz_files_are_refused) {
    enum { CRC_AT = 14, INFLATED_SIZE_AT = 22 };
    blob zip = zip_blob(&(zip_member){"x.npy", npy_blob("<f4", "(6,)", one_to_six())}, 1, true);
    assert_refused(blob_copy(zip.data, zip.size - 1), "damaged or cut short");
    assert_refused(with_zip_field(zip, CRC_AT, 1), "fails its CRC");
    assert_refused(with_zip_field(zip, INFLATED_SIZE_AT, 1U << 30), "claims more bytes");
    assert_refused(
        zip_blob(&(zip_member){"x.npy", npy_blob("<f4", "(7,)", one_to_six())}, 1, false),
        "size is not that of its shape");
}
END_TEST

TEST(other_kinds_of_file_are_recognised) {
    assert_refused(zip_blob(&(zip_member){"archive/data.pkl", BLOB("\x80\x02")}, 1, false),
                   "is a PyTorch");
    assert_refused(BLOB("\x80\x02\x8A\x0A\x6C\xFC\x9C\x46"), "is a PyTorch");
    assert_refused(BLOB("\xFF\xFF\xFF\xFF\x78\x01\0\0\x10\0\0\0"), "is an Arrow");
    assert_refused(BLOB("version https://git-lfs.github.com/spec/v1\noid sha256:0"),
                   "git lfs pull");
    assert_refused(BLOB("0.5,1.5\r\n2.5,3.5\r\n"), "such as a CSV");
    assert_refused(BLOB(""), "has 0 bytes");
    saet_file_open(c, scratch_path(""));
    ASSERT_ERROR(SAET_ERROR_INPUT, "is a folder");
}
END_TEST
