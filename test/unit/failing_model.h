// Runs failing_model.ir.
#pragma once

#include "runtime/irrun.h"
#include "test/unit/unit.h"

#include <string.h>

enum { OUTPUTS = 12 };

static irc_model *model;

static bool run(irc_context *context, float answer[OUTPUTS], irc_error *error) {
    static const float x[24] = {1, -2, 3, 0.5F, 0, 1, 2, 2, -1, 0, 0, 1, -3, 1, 1, 1, 0, 2, 0.25F, 1, -1, 4, 0, -2};
    static const int64_t picks[] = {3, 1};
    const irc_tensor inputs[] = {{IRC_F32, 4, {1, 2, 2, 6}, .data = x}, {IRC_I64, 1, {2}, .data = picks}};
    *error = (irc_error){0};
    if (!irc_run(context, inputs, error))
        return false;
    memcpy(answer, irc_output(context, 0).data, OUTPUTS * sizeof *answer);
    return true;
}
