// Paddle prints most numbers to six digits, so from a million on, its text hides which whole number is meant.
#pragma once

#include "ir/ir.h"

// Whether the number is spelled as Paddle spells one of a million or more.
bool may_have_lost_digits(const char *spelling);
// The number as text that reads back exactly, and is not spelled so.
const char *exact_real_text(Arena *arena, double number);

// Fails where an output depends on such digits. The module is verified, and has no in-place ops.
MUST_CHECK bool check_lost_digits(Module *module);
// After an error that such a number may be behind, points at the first.
void note_lost_digits(Module *module);
