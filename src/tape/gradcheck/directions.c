/* Checking many elements at once. Along a direction v, the slope must be gradient . v, and one
   wrong element spoils that sum. Halving the elements that move then finds it.

   Some of so many outputs will cross a kink. Their cotangents are set to 0, and the elements whose
   gradients that changes try again with a smaller step. */
#include "tape/gradcheck/check.h"

#include <math.h>

enum { GROUP_ELEMENTS = 1024, ROUNDS = 3, MOST_SINGLE_PROBES = 256 };

typedef struct {
    double step;
    const double *cotangents, *gradient; /* without the outputs that crossed a kink */
} attempt;

typedef struct {
    double amount, noise;
} mismatch;

/* After a move along that direction. */
static mismatch mismatch_of(const check *k, attempt a, direction along) {
    double taped = 0, squares = 0;
    for (int64_t i = along.first; i < along.end; i++) {
        if (along.speeds[i] == 0) continue;
        double term = a.gradient[i] * saet_check_speed(k, along, i);
        taped += term;
        squares += term * term;
    }
    difference d = saet_check_slope(k, a.cotangents, a.step);
    /* It is only a suspicion, so the bound on the rounding need not be as generous. The inputs are
       rounded too, as they move. */
    double noise = (d.noise + sqrt(squares) * k->precision->rounding / a.step) / 8;
    return (mismatch){taped - d.slope, noise};
}

static void find_wrong_element(check *k, attempt a, direction along, mismatch found) {
    while (!(fabs(found.amount) <= found.noise) && !failed(k->c)) {
        if (along.end - along.first == 1) {
            saet_check_element(k, along.input, along.first);
            return;
        }
        direction left = along;
        left.end = (along.first + along.end) / 2;
        if (!saet_check_move(k, left, a.step)) return;
        mismatch of_left = mismatch_of(k, a, left);
        if (fabs(found.amount - of_left.amount) > fabs(of_left.amount)) {
            along.first = left.end;
            found = (mismatch){found.amount - of_left.amount, found.noise / 2};
        } else {
            along = left;
            found = of_left;
        }
    }
}

/* The cotangents with 0 for each output that is not smooth, or NULL if all are. */
static double *without_kinks(const check *k, double step) {
    double slopes = 0, noises = 0, touched = 0, *cotangents = NULL;
    for (int64_t j = 0; j < k->floats; j++) {
        difference d = saet_check_output_slope(k, j, step);
        if (d.slope == 0 || !isfinite(d.slope + d.noise)) continue;
        slopes += fabs(d.slope);
        noises += d.noise;
        touched++;
    }
    for (int64_t j = 0; j < k->floats && !failed(k->c); j++) {
        /* An output that is near 0 by cancellation has the rounding of its neighbours. */
        difference d = saet_check_output_slope(k, j, step);
        d.noise += noises / fmax(1, touched);
        if (isfinite(d.slope) &&
            saet_check_is_smooth(k, d, fabs(d.slope) + slopes / fmax(1, touched)))
            continue;
        if (!cotangents && (cotangents = saet_check_doubles(k->c, k->floats)))
            memcpy(cotangents, k->cotangents, (size_t)k->floats * sizeof *cotangents);
        if (cotangents) cotangents[j] = 0;
    }
    return cotangents;
}

/* Sets the speed of each element that is settled to 0, and returns how many are left. */
static int64_t try_group(check *k, direction along, double *speeds, double step) {
    saet_scope scope = saet_scope_begin(k->c);
    const double *whole = k->inputs[along.input].gradient;
    attempt a = {step, k->cotangents, NULL};
    if (saet_check_move(k, along, step)) {
        const double *fewer = without_kinks(k, step);
        if (fewer) a.cotangents = fewer;
        a.gradient = fewer ? saet_check_gradient(k, along.input, fewer) : whole;
    }
    if (a.gradient) find_wrong_element(k, a, along, mismatch_of(k, a, along));
    int64_t left = 0;
    for (int64_t i = along.first; i < along.end; i++) {
        if (a.gradient && fabs(a.gradient[i] - whole[i]) <= k->options.tolerance * fabs(whole[i]))
            speeds[i] = 0;
        left += speeds[i] != 0;
    }
    saet_scope_end(k->c, scope);
    return left;
}

int64_t saet_check_directions(check *k, int input) {
    const checked_input *in = &k->inputs[input];
    double *speeds = saet_check_doubles(k->c, in->count);
    if (!speeds) return 0;
    int64_t groups = min_i64(divide_up(in->count, GROUP_ELEMENTS), k->precision->most_groups);
    int64_t left = 0, not_finite = 0, probes = 0;
    for (int64_t i = 0; i < in->count; i++) {
        bool is_finite = isfinite(in->gradient[i]) && isfinite(in->values[i]);
        speeds[i] = is_finite ? saet_check_cotangent(&k->rng) / 2.5 : 0;
        if (!is_finite && !failed(k->c))
            not_finite += probes++ >= MOST_SINGLE_PROBES || !saet_check_element(k, input, i);
    }
    for (int64_t group = 0; group < groups && !failed(k->c); group++) {
        direction along = {input, group * in->count / groups, (group + 1) * in->count / groups,
                           speeds};
        double step = k->options.step;
        int64_t unsettled = try_group(k, along, speeds, step);
        for (int round = 1; round < ROUNDS && unsettled > 0 && !failed(k->c); round++)
            unsettled = try_group(k, along, speeds, step /= k->precision->step_ratio);
        left += unsettled;
    }
    /* An element at a kink, or at a tie, keeps its whole group from being settled. */
    if (left > MOST_SINGLE_PROBES) return left + not_finite;
    for (int64_t i = 0; i < in->count && !failed(k->c); i++)
        if (speeds[i] != 0) left -= saet_check_element(k, input, i);
    return left + not_finite;
}
