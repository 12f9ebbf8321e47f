#include "tools/irrun/parts.h"

#include <math.h>

enum { SHOWN = 12 };

void print_summary(const Array *array, FILE *out) {
    const irc_tensor *tensor = &array->tensor;
    size_t count = irc_tensor_bytes(tensor) / irc_dtype_size(tensor->dtype), nans = 0;
    int digits = tensor->dtype >= IRC_F16 ? 6 : 19;
    char type[256];
    fprintf(out, "%s: %s =", array->name, irc_tensor_type(tensor, type, sizeof type));
    for (size_t i = 0; i < count && i < SHOWN; i++)
        fprintf(out, " %.*Lg", digits, tensor_element(tensor, i));
    if (count <= SHOWN) {
        fputs(count ? "\n" : " (empty)\n", out);
        return;
    }
    long double lowest = INFINITY, highest = -INFINITY, sum = 0;
    for (size_t i = 0; i < count; i++) {
        long double value = tensor_element(tensor, i);
        nans += isnan(value) != 0;
        lowest = fminl(lowest, value);
        highest = fmaxl(highest, value);
        sum += value;
    }
    fprintf(out, " ...\n    min %.*Lg, max %.*Lg, mean %Lg", digits, lowest, digits, highest, sum / (long double)count);
    if (nans)
        fprintf(out, ", %zu NaN", nans);
    fputc('\n', out);
}
