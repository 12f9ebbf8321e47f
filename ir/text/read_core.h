// The second step in reading the compiler's own ops. The grammar takes their types and attributes as plain text,
// because an expression needs the types that follow it, and a dim the definitions at the end of the program.
#pragma once

#include "ir/text/read_formula.h"

// Reads `name:value, ...` up to the end of the text or a closing brace, each value by the kind in the op's row.
MUST_CHECK bool read_attributes(FormulaReader *r, Op *op);
// `attributes` gives the Passage of each core op that has any. Does nothing to a module without core ops.
MUST_CHECK bool read_core_ops(FormulaReader *r, const Map *attributes);
