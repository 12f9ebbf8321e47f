// What the C source of a plugin's own kernel is compiled after.
#include <math.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

static inline double irc_real(int64_t bits) {
    double real;
    memcpy(&real, &bits, sizeof real);
    return real;
}

// The usual functions that model.bin cannot import, in terms of those that it can.
static inline double irc_ceil(double x) { return -floor(-x); }
static inline double irc_trunc(double x) { return copysign(floor(fabs(x)), x); }
static inline double irc_round(double x) { return copysign(floor(fabs(x)) + (fabs(x) - floor(fabs(x)) >= 0.5), x); }
static inline double irc_fmax(double x, double y) { return x > y || isnan(y) ? x : y; }
static inline double irc_fmin(double x, double y) { return x < y || isnan(y) ? x : y; }
#define ceil irc_ceil
#define trunc irc_trunc
#define round irc_round
#define fmax irc_fmax
#define fmin irc_fmin
#define ceilf(x) ((float)ceil((float)(x)))
#define truncf(x) ((float)trunc((float)(x)))
#define roundf(x) ((float)round((float)(x)))
#define fmaxf(x, y) ((float)fmax((float)(x), (float)(y)))
#define fminf(x, y) ((float)fmin((float)(x), (float)(y)))
#define expf(x) ((float)exp((float)(x)))
#define erff(x) ((float)erf((float)(x)))
#define tanhf(x) ((float)tanh((float)(x)))
