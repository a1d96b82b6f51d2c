/* Keeping each latent's strongest passages. A peak is the strongest activation in a passage. */
#include "report/peaks.h"

#include "io/c_locale.h"
#include "io/common.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

/* These bound the size of the page. */
enum { MOST_LATENTS = 32768, MOST_PEAKS = 5 * MOST_LATENTS, MOST_PEAKS_EACH = 10 };

struct peak {
    float value; /* 0 in an empty place */
    int32_t row;
    char levels[PASSAGE_TOKENS]; /* each token's activation in ninths of `value`, as a digit */
};

typedef struct {
    int32_t row;
    float value;
} activation;

bool saet_new_peak_table(saet_ctx *c, int64_t model_latents, peak_table *table) {
    *table = (peak_table){0};
    if (model_latents < 1) return false;
    table->stride = (model_latents + MOST_LATENTS - 1) / MOST_LATENTS;
    table->latents = (model_latents + table->stride - 1) / table->stride;
    table->peaks_each = (int)fmin(MOST_PEAKS_EACH, MOST_PEAKS / (double)table->latents);
    table->peaks = saet_io_zeroed(c, table->latents * table->peaks_each, sizeof *table->peaks);
    table->fired = saet_io_zeroed(c, table->latents, sizeof *table->fired);
    table->values = saet_io_zeroed(c, table->latents, sizeof *table->values);
    return table->peaks && table->fired && table->values;
}

void saet_free_peak_table(peak_table *table) {
    free(table->peaks);
    free(table->fired);
    free(table->values);
    *table = (peak_table){0};
}

/* Fills in the passage around `top`, one of a latent's activations [first, end) in row order. False
   if a stronger one is in that passage, so that no passage is listed for two of its tokens. */
static bool make_peak(const activation *first, const activation *top, const activation *end,
                      const int64_t *numbers, peak *made) {
    *made = (peak){.value = top->value, .row = top->row};
    memset(made->levels, '0', sizeof made->levels);
    const activation *near = top;
    while (near > first && near[-1].row >= top->row - TOKENS_BEFORE) near--;
    for (; near < end && near->row <= top->row + TOKENS_AFTER; near++) {
        if (numbers[near->row] - numbers[top->row] != near->row - top->row) continue;
        if (near->value > top->value || (near->value == top->value && near < top)) return false;
        made->levels[TOKENS_BEFORE + near->row - top->row] =
            (char)('0' + (int)ceilf(near->value / top->value * 9));
    }
    made->levels[TOKENS_BEFORE] = '*';
    return true;
}

static void add_latent(peak_table *table, int64_t latent, const activation *first,
                       const activation *end, text_chunk chunk) {
    peak *peaks = table->peaks + latent * table->peaks_each, made;
    for (const activation *top = first; top < end; top++) {
        if (top->row < chunk.own.start || top->row >= chunk.own.stop) continue;
        table->fired[latent]++;
        saet_count_value(&table->values[latent], top->value);
        int place = table->peaks_each - 1;
        if (top->value <= peaks[place].value || !make_peak(first, top, end, chunk.numbers, &made))
            continue;
        for (; place > 0 && peaks[place - 1].value < made.value; place--)
            peaks[place] = peaks[place - 1];
        peaks[place] = made;
    }
}

/* Codes on the host, in the varying form. */
typedef struct {
    int64_t rows, entries;
    int64_t *offsets;
    int32_t *ids;
    float *values;
} host_codes;

static void *copy_to_host(saet_ctx *c, saet_tensor t, saet_dtype dtype) {
    int64_t count = saet_count(c, t);
    void *values = saet_io_zeroed(c, count, saet_dtype_size(dtype));
    saet_to_host(c, t, values, dtype, count);
    return values;
}

/* The table's latent for an entry, or -1 if the entry is of no use. */
static int64_t latent_of(const peak_table *table, const host_codes *codes, int64_t entry) {
    bool active = codes->values[entry] > 0 && isfinite(codes->values[entry]);
    int32_t id = codes->ids[entry], stride = (int32_t)table->stride;
    return active && id % stride == 0 ? id / stride : -1;
}

/* A counting sort. `ends`, which is zeroed, gets where each latent's activations end. */
static void sort_by_latent(const peak_table *table, const host_codes *codes, int64_t first_row,
                           activation *sorted, int64_t *ends) {
    for (int64_t entry = 0; entry < codes->entries; entry++) {
        int64_t latent = latent_of(table, codes, entry);
        if (latent >= 0) ends[latent + 1]++;
    }
    for (int64_t latent = 0; latent < table->latents; latent++) ends[latent + 1] += ends[latent];
    for (int64_t row = 0; row < codes->rows; row++)
        for (int64_t entry = codes->offsets[row]; entry < codes->offsets[row + 1]; entry++) {
            int64_t latent = latent_of(table, codes, entry);
            if (latent >= 0)
                sorted[ends[latent]++] =
                    (activation){(int32_t)(first_row + row), codes->values[entry]};
        }
}

void saet_add_peaks(saet_ctx *c, peak_table *table, saet_codes codes, text_chunk chunk) {
    codes = saet_codes_compress(c, codes);
    host_codes host = {.rows = saet_codes_shape(c, codes).dims[0],
                       .entries = saet_count(c, saet_codes_values(c, codes)),
                       .offsets = copy_to_host(c, saet_codes_offsets(c, codes), SAET_I64),
                       .ids = copy_to_host(c, saet_codes_ids(c, codes), SAET_I32),
                       .values = copy_to_host(c, saet_codes_values(c, codes), SAET_F32)};
    activation *sorted = saet_io_zeroed(c, host.entries, sizeof *sorted);
    int64_t *ends = saet_io_zeroed(c, table->latents + 1, sizeof *ends);
    if (saet_wait(c) == SAET_OK && host.offsets && host.ids && host.values && sorted && ends) {
        sort_by_latent(table, &host, chunk.first_row, sorted, ends);
#pragma omp parallel for num_threads(saet_threads(c))
        for (int64_t latent = 0; latent < table->latents; latent++)
            add_latent(table, latent, sorted + (latent > 0 ? ends[latent - 1] : 0),
                       sorted + ends[latent], chunk);
    }
    free(ends);
    free(sorted);
    free(host.values);
    free(host.ids);
    free(host.offsets);
}

text_sample saet_keep_shown_rows(saet_ctx *c, peak_table *table, const text_sample *text) {
    text_sample shown = saet_empty_sample(c, text->rows);
    /* For each row, first whether it is shown, and then where it has moved to. */
    int32_t *places = saet_ok(c) ? saet_io_zeroed(c, text->rows, sizeof *places) : NULL;
    if (!places) return shown;
    peak *end = table->peaks + table->latents * table->peaks_each;
    for (const peak *p = table->peaks; p < end; p++)
        for (int64_t row = max_i64(p->row - TOKENS_BEFORE, 0);
             p->value > 0 && row <= p->row + TOKENS_AFTER && row < text->rows; row++)
            places[row] = 1;
    for (int64_t row = 0; row < text->rows; row++) {
        if (!places[row]) continue;
        shown.tokens[shown.rows] = text->tokens[row];
        shown.numbers[shown.rows] = text->numbers[row];
        places[row] = (int32_t)shown.rows++;
    }
    for (peak *p = table->peaks; p < end; p++)
        if (p->value > 0) p->row = places[p->row];
    free(places);
    return shown;
}

static void print_peak(FILE *out, const peak *p, double scale) {
    const char *first = p->levels, *end = p->levels + PASSAGE_TOKENS;
    while (*first == '0') first++;
    while (end[-1] == '0') end--;
    (void)fprintf(out, "[%d,%.5g,\"%.*s\"]", p->row, p->value / scale, (int)(end - first), first);
}

static void print_latent(FILE *out, const peak_table *table, int64_t latent, double scale) {
    const peak *peaks = table->peaks + latent * table->peaks_each;
    (void)fprintf(out, ",[%" PRId64 ",%" PRId64 ",[", latent * table->stride, table->fired[latent]);
    for (int i = 0; i < table->peaks_each && peaks[i].value > 0; i++) {
        if (i > 0) (void)fputc(',', out);
        print_peak(out, &peaks[i], scale);
    }
    (void)fputs("],", out);
    saet_print_histogram(out, &table->values[latent], scale);
    (void)fputc(']', out);
}

enum { PARTS = 64 }; /* of the table, which threads print apart */

typedef struct {
    const peak_table *table;
    int64_t dictionary_size;
    const double *scales; /* a dictionary's codes are in the units of its stream */
    int index;
} table_part;

/* Each latent comes after a comma. */
static void print_part(FILE *out, const void *object) {
    const table_part *part = object;
    const peak_table *table = part->table;
    int64_t stop = table->latents * (part->index + 1) / PARTS;
    locale_t before = use_c_locale();
    for (int64_t latent = table->latents * part->index / PARTS; latent < stop; latent++)
        if (table->fired[latent] > 0)
            print_latent(out, table, latent,
                         part->scales[latent * table->stride / part->dictionary_size]);
    restore_locale(before);
}

static void print_array(FILE *out, const void *texts) {
    char *const *parts = texts;
    bool is_first = true; /* whose comma is left out */
    (void)fputc('[', out);
    for (int i = 0; i < PARTS; i++) {
        if (!*parts[i]) continue;
        (void)fputs(parts[i] + is_first, out);
        is_first = false;
    }
    (void)fputc(']', out);
}

/* These are a million numbers. Making a Jansson value of each would take several times as long. */
char *saet_peaks_as_json(saet_ctx *c, const peak_table *table, const saet_sae *sae) {
    double scales[SAET_MAX_LAYERS] = {0};
    int64_t dictionary_size = saet_sae_latents(c, sae);
    for (int i = 0; i < saet_sae_dictionaries(c, sae); i++) scales[i] = saet_sae_scale(c, sae, i);
    if (!saet_ok(c)) return NULL;
    char *parts[PARTS];
#pragma omp parallel for schedule(dynamic) num_threads(saet_threads(c))
    for (int i = 0; i < PARTS; i++)
        parts[i] =
            saet_io_try_printing(print_part, &(table_part){table, dictionary_size, scales, i});
    for (int i = 0; i < PARTS; i++)
        if (!parts[i]) saet_fail(c, SAET_ERROR_MEMORY, "out of memory for the report");
    char *text = saet_io_printed(c, print_array, parts, "the report");
    for (int i = 0; i < PARTS; i++) free(parts[i]);
    return text;
}
