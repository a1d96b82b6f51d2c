/* Building a row of a sum on a GPU, for the device's sum_rows and for the optimisers.

   A warp holds a stretch of up to 768 columns in its registers. Finding a row's entries takes a
   chain of loads that each wait for the last, so a GPU must have many rows under way at once. With
   a warp to a row it has, and the chain's instructions are shared by many columns. */
#ifndef SAETAPE_CUDA_ROW_SUM_CUH
#define SAETAPE_CUDA_ROW_SUM_CUH

#include "cuda/device.cuh"

constexpr int QUAD_STEP = WARP * QUAD;

/* One lane's share of a stretch. Halves that do not move as vectors arrive in a register each.
   Doubles take twice the registers, and f64 needs no speed. */
template <typename T, bool aligned>
constexpr int quads_in_stretch = sizeof(T) == 8 ? 1
                                 : aligned      ? 6
                                                : 4;
template <typename T, bool aligned>
struct stretch {
    stored<T> quad[quads_in_stretch<T, aligned>];
};
#define FOR_STRETCH(q) _Pragma("unroll") for (int q = 0; q < quads_in_stretch<real, aligned>; q++)

/* Cuts a row into equal stretches. */
template <typename real, bool aligned>
struct stretches {
    int64_t width, count;
    int length;

    explicit stretches(int64_t row_width)
        : width(row_width), count(divide_up(width, quads_in_stretch<real, aligned> * QUAD_STEP)),
          length((int)round_up(divide_up(width, count), aligned ? QUAD_STEP : WARP)) {}
};

/* Which columns of a row are this lane's. They count from its own first, so that the compiler knows
   every offset. */
template <bool aligned>
struct span {
    int64_t start;
    int length;

    template <typename real>
    DEVICE_INLINE span(const stretches<real, aligned> &of, int64_t index) {
        int before = (int)(threadIdx.x % WARP) * (aligned ? QUAD : 1);
        start = index * of.length + before;
        length = (int)min_i64(of.length - before, of.width - start);
    }
    DEVICE_INLINE columns<aligned, int> quad(int q) const {
        return {q * QUAD_STEP, 0, WARP, length};
    }
};

template <typename real>
struct scaled_row {
    int64_t offset;
    real coef;
};

/* sum += coef * source row, for `count` items in order. Each lane looks up one item, and several
   rows are asked for before the first is used. */
template <typename real, typename T, bool aligned, typename F>
DEVICE_INLINE void add_rows(stretch<real, aligned> &sum, const T *source, int64_t count,
                            span<aligned> at, F item) {
    constexpr int IN_FLIGHT = sizeof(T) == 2 && aligned ? 3 : 2;
    for (int64_t done = 0; done < count; done += WARP) {
        int in_warp = (int)min_i64(WARP, count - done);
        scaled_row<real> own = item(done + min((int)threadIdx.x % WARP, in_warp - 1));
#pragma unroll 1
        for (int first = 0; first < in_warp; first += IN_FLIGHT) {
            stretch<T, aligned> rows[IN_FLIGHT];
#pragma unroll
            for (int j = 0; j < IN_FLIGHT; j++) {
                const T *row = source + at.start +
                               __shfl_sync(ALL_LANES, own.offset, min(first + j, in_warp - 1));
                FOR_STRETCH(q) rows[j].quad[q] = load_raw(row, at.quad(q));
            }
#pragma unroll
            for (int j = 0; j < IN_FLIGHT; j++) {
                real coef = __shfl_sync(ALL_LANES, own.coef, first + j);
                if (first + j < in_warp) FOR_STRETCH(q)
                FOR_QUAD (i) sum.quad[q].at[i] += coef * widened<T>(rows[j].quad[q], i);
            }
        }
    }
}

template <typename real>
DEVICE_INLINE real coef_of(const sorted_entry &entry) {
    if constexpr (std::is_same_v<real, double>)
        return entry.coef.f64;
    else
        return entry.coef.f32;
}

/* Rows of a source: sorted entries, or else rows `width` apart that share a coefficient. */
template <typename real>
struct source_rows {
    const void *source;
    saet_dtype dtype;
    const sorted_entry *entries;
    int64_t first, last;
    real coef;
};

template <typename real, bool aligned>
DEVICE_INLINE void add_rows(stretch<real, aligned> &sum, const source_rows<real> &rows,
                            int64_t width, span<aligned> at) {
    with_stored_type<real>(rows.dtype, [&](auto type) {
        add_rows(sum, static_cast<const decltype(type) *>(rows.source), rows.last - rows.first, at,
                 [&](int64_t i) {
                     if (!rows.entries)
                         return scaled_row<real>{(rows.first + i) * width, rows.coef};
                     sorted_entry entry = rows.entries[rows.first + i];
                     return scaled_row<real>{entry.offset, coef_of<real>(entry)};
                 });
    });
}

/* The whole warp must call this together. */
template <typename real, bool aligned>
DEVICE_INLINE stretch<real, aligned> build_stretch(const row_sum &sum, int64_t row,
                                                   span<aligned> at) {
    stretch<real, aligned> total = {};
    for (int index = 0; index < sum.count; index++) {
        const planned_term &t = sum.terms[index];
        row_entries e = t.starts ? entries_of_row(&t, row) : row_entries{row, row, row, row + 1};
        real coef = !t.starts && t.coefs ? load<real>(t.coefs, t.coef_dtype, row) : 1;
        /* The entries before the runs, the runs, and the rest; or all at once if there are no runs.
         */
        bool has_runs = e.runs_from < e.runs_to;
#pragma unroll 1
        for (int part = has_runs ? 0 : 2; part < 3; part++) {
            source_rows<real> rows = {t.source,
                                      t.source_dtype,
                                      t.entries,
                                      part == 2 && has_runs ? e.runs_to : e.first,
                                      part == 2 ? e.last : e.runs_from,
                                      coef};
            if (part == 1)
                rows = {t.run_sums,
                        dtype_of<real>,
                        nullptr,
                        e.runs_from >> t.run_shift,
                        e.runs_to >> t.run_shift,
                        1};
            add_rows(total, rows, sum.width, at);
        }
    }
    return total;
}

inline bool source_is_aligned(const planned_term &t) {
    return t.source_stride % QUAD == 0 && starts_aligned(t.source, t.source_dtype);
}

inline bool terms_are_aligned(const row_sum &sum) {
    bool aligned = sum.width % QUAD == 0;
    for (int i = 0; i < sum.count; i++) aligned &= source_is_aligned(sum.terms[i]);
    return aligned;
}

#endif
