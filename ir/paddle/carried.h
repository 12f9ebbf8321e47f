// Paddle lets a value leave a loop with another dtype or rank than it entered with, and its misdeclarations hide the
// same between two branches. In irc a value has one of each, so inference edits such a loop or branch with these.
#pragma once

#include "ir/ir.h"

// Whether the two types differ in no more than extents.
bool are_joinable(const Value *a, const Value *b);
// Whether any op uses the value, or what branches and loops hand it on as.
bool is_ever_read(const Value *value);
// Whether it is the constant that Paddle's exporter stands in for a variable that only a loop or the other branch
// assigns.
bool is_unassigned_variable(const Value *value);
// Such a constant takes its declared type, with 0 for an open extent.
MUST_CHECK bool infer_unassigned_variable(Op *op);

// Gives both branches one type for a result that Paddle took to have one, where no answer depends on which.
MUST_CHECK bool reconcile_branches(Op *branch, int index);
// Makes what a loop gives after no turn joinable with `after_turns`; the run fails if that changes what an op reads.
// The loop may have been peeled.
MUST_CHECK bool reconcile_no_turn(Op *loop, int index, Value *after_turns);

bool can_peel(Op *loop);
// Turns the loop into an `if` on its condition, which makes the first turn and then loops. Returns that loop.
Op *peel_first_turn(Op *loop);
