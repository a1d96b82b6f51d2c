/* Building a row of a sum on a GPU, for the device's sum_rows and for the optimisers. */
#ifndef SAETAPE_CUDA_ROWS_CUH
#define SAETAPE_CUDA_ROWS_CUH

#include "cuda/device.cuh"

template <typename real>
struct scaled_row {
    int64_t offset;
    real coef;
};

/* sum += coef * source row, for items [first, last) in order. Several rows are asked for before the
   first is used, since each is far away. */
template <int IN_FLIGHT = 4, typename real, typename T, bool aligned, typename F>
DEVICE_INLINE void add_rows(pack<real> &sum, const T *source, int64_t first, int64_t last,
                            columns<aligned> at, F item) {
    for (; first < last; first += IN_FLIGHT) {
        real coefs[IN_FLIGHT];
        pack<T> rows[IN_FLIGHT];
#pragma unroll
        for (int j = 0; j < IN_FLIGHT; j++) {
            scaled_row<real> next = item(min_i64(first + j, last - 1));
            coefs[j] = next.coef;
            rows[j] = {};
            if (first + j < last) rows[j] = load_raw(source + next.offset, at);
        }
#pragma unroll
        for (int j = 0; j < IN_FLIGHT; j++)
            if (first + j < last)
                FOR_QUAD (i) sum.at[i] += coefs[j] * (real)rows[j].at[i];
    }
}

template <typename real, bool aligned>
DEVICE_INLINE void add_entries(pack<real> &sum, const planned_term &t, int64_t first, int64_t last,
                               columns<aligned> at) {
    with_stored_type<real>(t.source_dtype, [&](auto type) {
        add_rows(sum, static_cast<const decltype(type) *>(t.source), first, last, at,
                 [&](int64_t i) {
                     sorted_entry entry = t.entries[i];
                     if constexpr (std::is_same_v<real, double>)
                         return scaled_row<real>{entry.offset, entry.coef.f64};
                     else
                         return scaled_row<real>{entry.offset, entry.coef.f32};
                 });
    });
}

template <typename real, bool aligned>
DEVICE_INLINE pack<real> build_quad(const row_sum &sum, int64_t row, columns<aligned> at) {
    pack<real> total = {};
    for (int index = 0; index < sum.count && at.count > 0; index++) {
        const planned_term &t = sum.terms[index];
        if (!t.starts) {
            real coef = t.coefs ? load<real>(t.coefs, t.coef_dtype, row) : 1;
            pack<real> values =
                load_quad<real>(line{t.source, t.source_dtype, row * sum.width}, at);
            FOR_QUAD (i) total.at[i] += coef * values.at[i];
            continue;
        }
        row_entries e = entries_of_row(&t, row);
        bool has_runs = e.runs_from < e.runs_to;
        add_entries(total, t, e.first, has_runs ? e.runs_from : e.last, at);
        if (!has_runs) continue;
        add_rows(total, static_cast<const real *>(t.run_sums), e.runs_from >> t.run_shift,
                 e.runs_to >> t.run_shift, at, [&](int64_t run) {
                     return scaled_row<real>{run * sum.width, 1};
                 });
        add_entries(total, t, e.runs_to, e.last, at);
    }
    return total;
}

inline bool terms_are_aligned(const row_sum &sum) {
    bool aligned = sum.width % QUAD == 0;
    for (int i = 0; i < sum.count; i++)
        aligned &= starts_aligned(sum.terms[i].source, sum.terms[i].source_dtype);
    return aligned;
}

#endif
