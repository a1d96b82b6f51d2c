#include "io/loading.h"

#include <stdlib.h>
#include <string.h>

blob numbered_rows(int64_t first, int64_t count) {
    blob rows = blob_copy(NULL, (size_t)count * WIDTH * sizeof(float));
    for (int64_t i = 0; i < count; i++) {
        int64_t number = first + i,
                digits[WIDTH] = {number / 10000, number / 100 % 100, number % 100, 100};
        for (int j = 0; j < WIDTH; j++) ((float *)rows.data)[i * WIDTH + j] = (float)digits[j];
    }
    return rows;
}

blob numbered_npy(int64_t first, int64_t count) {
    return npy_blob("<f4", blob_text("(%d, %d)", (int)count, WIDTH).data,
                    numbered_rows(first, count));
}

static blob as_bf16(blob floats, float factor) {
    blob halves = blob_copy(NULL, floats.size / 2);
    for (size_t i = 0; i < floats.size / sizeof(float); i++) {
        float value = factor * ((float *)floats.data)[i];
        memcpy(halves.data + 2 * i, (char *)&value + 2, 2);
    }
    return halves;
}

blob numbered_shard(int64_t first, int64_t count) {
    blob rows = numbered_rows(first, count), tokens = blob_copy(NULL, (size_t)count * 4);
    for (int64_t i = 0; i < count; i++) ((int32_t *)tokens.data)[i] = (int32_t)(first + i);
    int n = (int)count;
    blob header =
        blob_text("{\"__metadata__\":{\"model\":\"tiny\",\"position\":\"{\\\"first_row\\\": %d}\"},"
                  "\"tokens\":{\"dtype\":\"I32\",\"shape\":[%d],\"data_offsets\":[0,%d]},"
                  "\"activation\":{\"dtype\":\"BF16\",\"shape\":[%d,4],\"data_offsets\":[%d,%d]},"
                  "\"target\":{\"dtype\":\"BF16\",\"shape\":[%d,4],\"data_offsets\":[%d,%d]}}",
                  (int)first, n, 4 * n, n, 4 * n, 12 * n, n, 12 * n, 20 * n);
    return safetensors_blob(header.data,
                            blob_join(tokens, blob_join(as_bf16(rows, 1), as_bf16(rows, 2))));
}

const char *numbered_folder(int64_t count) {
    int64_t ends[] = {0, count / 7, count / 2, count};
    for (int i = 0; i < 3; i++)
        blob_write(blob_text("data/shard-%d.npy", i).data,
                   numbered_npy(ends[i], ends[i + 1] - ends[i]));
    return scratch_path("data");
}

saet_loader *open_scaled(const char *path, double scale, saet_loader_options *options) {
    const saet_stream_options *rows = SAET_STREAM(.paths = &path, .path_count = 1, .scale = scale);
    options->device = dev;
    return saet_loader_new(c, &rows, 1, options);
}

static row_numbers no_numbers(int64_t room) {
    return (row_numbers){(int64_t *)blob_copy(NULL, (size_t)room * sizeof(int64_t)).data, 0};
}

static void append_numbers(row_numbers *to, saet_tensor batch) {
    int64_t count = saet_dim(c, batch, 0), whole = 0;
    ck_assert(saet_dtype_of(c, batch) == SAET_F32 && saet_device_of(c, batch) == dev);
    float *rows = saet_realloc(c, NULL, (size_t)count * WIDTH, sizeof *rows);
    saet_to_host(c, batch, rows, SAET_F32, count * WIDTH);
    for (const float *row = rows; row < rows + count * WIDTH; row += WIDTH) {
        to->numbers[to->count++] = (int64_t)(row[0] * 10000 + row[1] * 100 + row[2]);
        whole += row[3] == 100;
    }
    free(rows);
    ck_assert_int_eq(whole, count);
}

row_numbers numbers_in(saet_tensor batch) {
    row_numbers rows = no_numbers(saet_dim(c, batch, 0));
    append_numbers(&rows, batch);
    return rows;
}

row_numbers take_rows(saet_loader *loader, int64_t most) {
    if (!loader) return (row_numbers){0};
    row_numbers rows = no_numbers(most);
    while (rows.count < most) {
        saet_tensor batch = saet_loader_next(c, loader);
        if (saet_is_none(batch)) break;
        ck_assert_int_le(rows.count + saet_dim(c, batch, 0), most);
        append_numbers(&rows, batch);
        saet_free(c, batch);
    }
    return rows;
}

row_numbers held_out_numbers(saet_loader *loader) {
    row_numbers rows = no_numbers(saet_loader_held_out_rows(c, loader));
    for (saet_tensor x; !saet_is_none(x = saet_loader_held_out(c, loader, 0, rows.count, 700));)
        append_numbers(&rows, x);
    ck_assert_int_eq(rows.count, saet_loader_held_out_rows(c, loader));
    return rows;
}

void assert_each_once(row_numbers rows, int64_t first, int64_t count) {
    ASSERT_OK();
    ck_assert_int_eq(rows.count, count);
    char *seen = blob_copy(NULL, (size_t)count).data;
    for (int64_t i = 0; i < count; i++) {
        int64_t index = rows.numbers[i] - first;
        if (index < 0 || index >= count || seen[index]++)
            ck_abort_msg("row %d is a stray or a repeat", (int)rows.numbers[i]);
    }
}

void assert_ascending(row_numbers rows, int64_t first, int64_t count) {
    ASSERT_OK();
    ck_assert_int_eq(rows.count, count);
    for (int64_t i = 0; i < count; i++)
        if (rows.numbers[i] != first + i)
            ck_abort_msg("row %d came in place of %d", (int)rows.numbers[i], (int)(first + i));
}

bool same_numbers(row_numbers a, row_numbers b) {
    return a.count == b.count &&
           memcmp(a.numbers, b.numbers, (size_t)a.count * sizeof(int64_t)) == 0;
}
