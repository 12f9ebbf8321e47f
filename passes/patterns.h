// The public interface for passes, with what the built-in ones and the files that implement it know beyond it.
#pragma once

#include "ir/core/core.h"
#include "passes/irc_pass.h"

struct irc_rewriter {
    Builder builder;
    bool is_lowering;   // the op of a plugin, which may be replaced by core ops and pd_ops alike
    const char *reason; // why the pattern declined
};

// Replaces every op that a plugin added by its lowering.
MUST_CHECK bool lower_plugin_ops(Module *module);

// The two enums have the same values, and a plugin may pass any integer.
static inline bool is_dtype(irc_dtype dtype) { return dtype >= IRC_BOOL && dtype <= IRC_F64; }
// Reports a mistake in the use of the interface at the op being worked on, unless an earlier one explains it.
bool misuse(Module *module, const char *format, ...) PRINTF_LIKE(2, 3);
MUST_CHECK bool take_shape(Module *module, int rank, const Dim *const *dims, Shape *shape);
