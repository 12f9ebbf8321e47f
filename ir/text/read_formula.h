// Reading what ir/formula.h prints.
#pragma once

#include "ir/formula.h"

// A stretch of the text being read. Errors point into it if `place` is where it starts, and else at `place`.
typedef struct {
    const char *text;
    Location place;
    bool is_in_place;
} Passage;

typedef struct {
    Module *module;
    Map definitions; // name -> Passage of what follows `where name =`
    Map names;       // name -> Dim, for the symbols and the definitions that have been met
    Passage source;
    const char *next;
    int depth;
} FormulaReader;

static inline void formula_start(FormulaReader *r, Passage source) {
    r->source = source;
    r->next = source.text;
}
// These report errors at `next`, and return false or null.
bool formula_error(FormulaReader *r, const char *format, ...) PRINTF_LIKE(2, 3);
bool formula_accept(FormulaReader *r, char wanted);
MUST_CHECK bool formula_expect(FormulaReader *r, char wanted);
const char *read_name(FormulaReader *r);
const char *read_quoted(FormulaReader *r);
// An ATTR_INT or an ATTR_REAL. It reports nothing where no number stands.
bool read_number(FormulaReader *r, Attr *number);
const Dim *read_dim(FormulaReader *r);
// The expression attribute `name` of an op that has its operands, its result's type and its other attributes.
const Expr *read_expr(FormulaReader *r, const Op *op, const char *name);
// The closing quote of a string with escapes, or else the end of the text.
const char *string_end(const char *opening);
// The length of the bracketed text at `text`; 0 if it does not end.
size_t bracketed_length(const char *text);

// Reads `name:value, ...` up to the end of the text or a closing brace, each value by the kind in the op's row.
MUST_CHECK bool read_attributes(FormulaReader *r, Op *op);
// `attributes` gives the Passage of each core op that has any. Does nothing to a module without core ops.
MUST_CHECK bool read_core_ops(FormulaReader *r, const Map *attributes);
