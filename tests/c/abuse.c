/* Steps a controller through seeded samples, among them NaNs, infinities, denormals and huge values, and now and
 * then through its other calls. settings.h gives NAMED, real, STEPS, CONTROLS and TAKE_OVER. */
#include "settings.h"

#include <float.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static uint64_t seed = 88172645463325252u;
static NAMED(instance) c, before;
static uint8_t saved[SNAPSHOT_BYTES];

static uint32_t draw(uint32_t below)
{
    seed ^= seed << 13, seed ^= seed >> 7, seed ^= seed << 17;
    return (uint32_t)(seed >> 32) % below;
}

static real strange(void)
{
    const int wide = sizeof(real) == 8;
    const double largest = wide ? DBL_MAX : (double)FLT_MAX, denormal = wide ? 1e-320 : 1e-42;
    const double scaled = pow(10, (double)draw(wide ? 600 : 76) - (wide ? 300 : 38));
    const double values[] = {NAN, INFINITY, 0, denormal, largest, sqrt(largest), scaled, scaled, 1e4};
    return (real)(values[draw(9)] * (draw(2) ? 1 : -1));
}

static void check(const real *control, size_t count, const double *lower, const double *upper)
{
    for (size_t i = 0; i < count; ++i) {
        if (!(isfinite(control[i]) && control[i] >= lower[i] && control[i] <= upper[i])) {
            fprintf(stderr, "a control is %g\n", (double)control[i]);
            exit(1);
        }
    }
}

int main(void)
{
    NAMED(inputs) in;
    NAMED(outputs) out;
    real sample[sizeof in / sizeof(real) + 1] = {0};
    long accepted = 0;
    uint32_t odds = 1;
    NAMED(init)(&c);
    for (long k = 0; k < STEPS; ++k) {
        if (k % 500 == 0) {
            const uint32_t choices[] = {2, 20, 200, 20000};
            odds = choices[draw(4)] * (uint32_t)(sizeof sample / sizeof *sample) / 2;
            NAMED(resume)(&c);
            switch (draw(8)) {
            case 0: NAMED(freeze)(&c); break;
            case 1: (void)NAMED(restore)(&c, saved, NAMED(save)(&c, saved, sizeof saved)); break;
            case 2: NAMED(reset_estimates)(&c); break;
            case 3: (void)TAKE_OVER; break;
            default: NAMED(init)(&c);
            }
        }
        for (size_t i = 0; i < sizeof in / sizeof(real); ++i) {
            sample[i] = (real)(0.98 * sample[i] + (draw(2001) / 1000.0 - 1) / 5);
            const real value = draw(odds) == 0 ? strange() : sample[i];
            memcpy((real *)&in + i, &value, sizeof value);
        }
        SET_INTERVAL;
        const int compared = sizeof c < 4096 || k % 64 == 0;
        if (compared) before = c;
        const int status = (int)NAMED(step)(&c, &in, &out);
        accepted += status != 1 && status != 2;
        CONTROLS
        if (compared && status == 1 && memcmp(&before.estimates, &c.estimates, sizeof c.estimates) != 0) {
            fprintf(stderr, "a rejected sample changed the estimates\n");
            return 1;
        }
    }
    (void)check;
    printf("%ld\n", accepted);
    return 0;
}
