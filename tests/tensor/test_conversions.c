/* Conversions between dtypes. Every f16 and bf16 number is tried, and every point between two. */
#include "tape/fixtures.h"

enum { PATTERNS = 1 << 16, SIGN = 0x8000 };

typedef struct {
    saet_dtype dtype;
    int fraction_bits, bias, infinity;
} format;

static const format formats[] = {{SAET_F16, 10, 15, 0x7C00}, {SAET_BF16, 7, 127, 0x7F80}};

/* Of a positive pattern. Infinity's pattern gives the power of two that would come next. */
static double magnitude_of(format f, int bits) {
    int exponent = bits >> f.fraction_bits, fraction = bits % (1 << f.fraction_bits);
    return exponent == 0
               ? ldexp(fraction, 1 - f.bias - f.fraction_bits)
               : ldexp(fraction + (1 << f.fraction_bits), exponent - f.bias - f.fraction_bits);
}

/* A contiguous tensor takes the vector code, and one with gaps the scalar code. */
static saet_tensor laid_out(saet_tensor vector, bool with_gaps) {
    if (!with_gaps) return vector;
    saet_tensor column = saet_unsqueeze(c, vector, 1);
    return saet_slice(c, saet_concat(c, (saet_tensor[]){column, column}, 2, 1), 1, 0, 1);
}

DEVICE_LOOP_TEST(every_half_widens_exactly, 4 * FULL_VARIANTS) {
    saet_dtype wide = start_variant(_i / 4);
    format f = formats[_i % 2];
    static uint16_t patterns[PATTERNS];
    for (int i = 0; i < PATTERNS; i++) patterns[i] = (uint16_t)i;
    saet_tensor halves = saet_from_host(c, patterns, SAET_SHAPE(PATTERNS), f.dtype, dev);
    const double *found = values_of(saet_cast(c, laid_out(halves, _i & 2), wide));
    for (int i = 0; i < PATTERNS; i++) {
        int bits = i % SIGN;
        double expected = bits == f.infinity ? INFINITY : magnitude_of(f, bits);
        bool right = bits > f.infinity
                         ? isnan(found[i])
                         : fabs(found[i]) == expected && !signbit(found[i]) == (i < SIGN);
        if (!right) ck_abort_msg("%s %04x is %g", saet_dtype_name(f.dtype), i, found[i]);
    }
}

DEVICE_LOOP_TEST(floats_round_to_the_nearest_even_half, 4 * FULL_VARIANTS) {
    enum { PROBES = 8 };
    saet_dtype wide = start_variant(_i / 4);
    format f = formats[_i % 2];
    static float probes[SIGN * PROBES];
    static uint16_t expected[SIGN * PROBES], found[SIGN * PROBES];
    int count = 0;
    for (int bits = 0; bits < f.infinity; bits++) {
        float exact = (float)magnitude_of(f, bits),
              halfway = (float)((exact + magnitude_of(f, bits + 1)) / 2);
        float values[] = {exact, nextafterf(halfway, 0), halfway, nextafterf(halfway, INFINITY)};
        int nearest[] = {bits, bits, bits + bits % 2, bits + 1};
        for (int i = 0; i < PROBES; i++, count++) {
            probes[count] = i % 2 ? -values[i / 2] : values[i / 2];
            expected[count] = (uint16_t)(nearest[i / 2] + i % 2 * SIGN);
        }
    }
    saet_tensor given =
        saet_cast(c, saet_from_host(c, probes, SAET_SHAPE(count), SAET_F32, dev), wide);
    saet_to_host(c, saet_cast(c, laid_out(given, _i & 2), f.dtype), found, f.dtype, count);
    ASSERT_OK();
    for (int i = 0; i < count; i++)
        if (found[i] != expected[i])
            ck_abort_msg("%a rounds to %04x, not %04x", probes[i], found[i], expected[i]);
}

/* The first NaN has only low bits, which are cut off, and the second would carry into the sign. */
DEVICE_LOOP_TEST(nans_and_infinities_survive_narrowing, 2 * FULL_VARIANTS) {
    start_variant(_i / 2);
    static const uint32_t bits[] = {0x7F800001, 0x7FFFFFFF, 0xFFFFFFFF, 0x7F800000,
                                    0xFF800000, 0x7F7FFFFF, 0x00000001, 0x3F800000};
    saet_tensor x = saet_from_host(c, bits, SAET_SHAPE(8), SAET_F32, dev);
    ASSERT_VALUES(saet_cast(c, x, formats[_i % 2].dtype), 0, NAN, NAN, NAN, INFINITY, -INFINITY,
                  INFINITY, 0, 1);
}

DEVICE_TEST(floats_become_integers_towards_zero_and_within_range) {
    saet_tensor x = FLOATS(-1.9, 1.9, 0.25, -0.0, NAN, 1e30, -INFINITY);
    ASSERT_VALUES(saet_cast(c, x, SAET_I32), 0, -1, 1, 0, 0, 0, INT32_MAX, INT32_MIN);
    ASSERT_VALUES(saet_cast(c, x, SAET_I64), 0, -1, 1, 0, 0, 0, 0x1p63, -0x1p63);
    ASSERT_VALUES(saet_cast(c, x, SAET_BOOL), 0, 1, 1, 1, 0, 1, 1, 1);
}

DEVICE_TEST(large_integers_never_pass_through_a_float) {
    int64_t large = (1LL << 62) + 1, found;
    saet_tensor t = saet_from_host(c, &large, SAET_SHAPE(1), SAET_I64, dev);
    saet_accumulate(c, t, VECTOR(SAET_I32, 2));
    saet_to_host(c, total(saet_add(c, saet_gather(c, t, IDS(0)), IDS(4))), &found, SAET_I64, 1);
    ck_assert_int_eq(found, large + 6);
}

DEVICE_TEST(assigning_broadcasts_converts_and_allows_overlap) {
    saet_tensor t = saet_empty(c, SAET_SHAPE(2, 2), SAET_F16, dev);
    saet_assign(c, t, saet_from_host(c, (int32_t[]){1, 2}, SAET_SHAPE(2), SAET_I32, SAET_CPU));
    ASSERT_VALUES(t, 0, 1, 2, 1, 2);
    saet_accumulate(c, t, saet_transpose(c, t, 0, 1));
    ASSERT_VALUES(t, 0, 2, 3, 3, 4);
    saet_tensor row = FLOATS(1, 2, 3, 4);
    saet_assign(c, saet_slice(c, row, 0, 1, 4), saet_slice(c, row, 0, 0, 3));
    ASSERT_VALUES(row, 0, 1, 1, 2, 3);
}
