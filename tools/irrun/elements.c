#include "tools/irrun/parts.h"

#include "ir/dtype.h"

#include <math.h>
#include <stdlib.h>

_Static_assert((int)DT_BOOL == IRC_BOOL && (int)DT_F64 == IRC_F64, "the two enumerations of dtypes must agree");

static long double widened(Scalar value, DType dtype) {
    return dtype_is_float(dtype) ? (long double)value.real : (long double)value.integer;
}

long double tensor_element(const irc_tensor *tensor, size_t index) {
    return widened(scalar_load(tensor->data, (int64_t)index, (DType)tensor->dtype), (DType)tensor->dtype);
}

void *cast_input(const char *name, const irc_tensor *tensor, irc_dtype dtype) {
    DType from = (DType)tensor->dtype, to = (DType)dtype;
    int64_t count = (int64_t)(irc_tensor_bytes(tensor) / irc_dtype_size(tensor->dtype));
    void *data = calloc((size_t)count + 1, irc_dtype_size(dtype));
    if (!data)
        complain("irrun", "out of memory");
    for (int64_t i = 0; data && i < count; i++) {
        Scalar given = scalar_load(tensor->data, i, from), made = scalar_convert(given, from, to);
        long double before = widened(given, from), after = widened(made, to);
        scalar_store(data, i, to, made);
        if (dtype_is_float(to) ? isinf(after) && !isinf(before) : after != before) {
            complain("irrun", "--cast: input '%s' is %s, which cannot hold element %ld of its feed, %.19Lg", name,
                     irc_dtype_name(dtype), i, before);
            free(data);
            return NULL;
        }
    }
    return data;
}
