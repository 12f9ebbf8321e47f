// Declared types are compared with inferred ones, never trusted. Paddle is known to get some wrong, and then infers
// further wrong ones from those.
#pragma once

#include "ir/ir.h"

// What may be wrong with a declared type. Paddle declares the types in a loop by its first turn, so those that follow
// from a value that grows are stale: their extents cannot be checked as the program runs.
enum { DOUBT_STALE = 1, DOUBT_EXTENTS = 2, DOUBT_DTYPE = 4, DOUBT_ALL = 7 };
unsigned doubt_of(const Value *value);
// Returns whether any of it is new.
bool add_doubt(const Value *value, unsigned doubt);
static inline bool is_misdeclared(const Value *value) { return doubt_of(value) & ~DOUBT_STALE; }

// For an inference function to fill in.
typedef struct {
    uint32_t axes;   // of the first result: those that Paddle is known to misdeclare
    uint32_t dtypes; // the results whose dtypes it is known to misdeclare
    uint32_t types;  // those whose declared types mean nothing at all
} Misdeclared;
Misdeclared *misdeclared(const Op *op);

typedef struct {
    bool retype; // take inferred types over declared ones
    bool has_warned;
    Map doubts, misdeclared;
    Map pinned_axes; // of an input: those that the file leaves open and --shape settles
} Declarations;

MUST_CHECK bool check_declared_type(Op *op, Value *value, unsigned inherited_doubt);
MUST_CHECK bool check_declared_result(Op *op, Value *value); // with the doubt of the op's operands
// Whether Paddle did not know one of the extents in [from, to), though inference or --shape may have settled it.
bool is_open_in_file(const Value *value, int from, int to);
// Whether an integer operand is computed, so that Paddle took each of its elements for -1 as it declared the result.
bool is_computed_in_file(const Value *value);

MUST_CHECK bool declared_input_type(Op *op, Type *type);
// Changes an input's declared extents, or the one that is named INPUT.AXIS; -1 opens one.
MUST_CHECK bool pin_input_shape(Module *module, const char *name, int rank, const int64_t *extents);
