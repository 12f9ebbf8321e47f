// What the files that implement irc_pass.h share. They check what the rewriter beneath them only asserts.
#pragma once

#include "passes/pass.h"

// At an op, or at the place of a rewriter.
#define REFUSE(where, ...) misuse_at((where)->module, (where)->location, __VA_ARGS__)

bool is_erased(const Value *value);
// These report the mistake, and are false after any earlier one.
MUST_CHECK bool may_use(const Builder *b, const Value *value, const char *role);
MUST_CHECK bool reaches_operands(const Op *op);
MUST_CHECK bool may_change(const Builder *b, const Op *op);
MUST_CHECK bool may_build(Builder *b); // it also moves the rewriter to where new ops can stand
MUST_CHECK bool may_change_model(const Builder *b);

// Core ops carry their types, so from the start of the lowering nothing infers the program again.
static inline bool has_fixed_types(Module *module) { return module->is_lowered || current_pass(module)->is_expanding; }
// After an edit that may change the types of the op's results, and so of all that follows.
void expect_new_types(Op *op);

// Sets the attributes that the IR text names.
MUST_CHECK bool set_attributes(Op *op, const char *text);
// Verifies a core op in what its builder would have ensured too.
MUST_CHECK bool verify_core_op(Op *op);
// With -1 for an open extent, where `may_be_open`.
MUST_CHECK bool take_type(const Builder *b, irc_dtype dtype, int rank, const int64_t *extents, bool may_be_open,
                          Type *type);
// Whether it is a name that no op with one of these traits has.
MUST_CHECK bool is_new_name(const Builder *b, const char *name, unsigned traits);
// The lowering marks each check with the outputs that need it, and a later change of outputs voids the marks.
void note_new_outputs(Module *module);
