#include "saetape/optim.h"

#include <math.h>

double saet_schedule(int64_t step, int64_t steps, int64_t warmup, double decay) {
    double rise = step < warmup ? (double)(step + 1) / (double)warmup : 1;
    double decay_steps = round(decay * (double)steps), left = fmax((double)(steps - step), 1);
    return fmin(rise, left < decay_steps ? left / decay_steps : 1);
}
