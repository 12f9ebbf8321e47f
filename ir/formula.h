// Dims and expressions as text that reads back exactly. docs/ir.md has the notation.
#pragma once

#include "ir/expr.h"

// What `i0`, `i1`, ... run over in one expression of an op, and the dtype that a plain `result` has.
typedef struct {
    const Dim *extents[MAX_AXES];
    DType result;
} Loops;
// The attribute that holds the further loops of the expression `name`: `space` for `body`, `a_space` for `a_body`.
const char *space_attribute(Arena *arena, const char *name);
Loops loops_of(const Op *op, const char *name);

// Whether a dim and an expression can both be written as `name(...)`.
bool is_ambiguous_call(ExprKind kind);
// The length of the name at `text`.
size_t name_length(const char *text);

// All zeros but for the module is the state at the start of one.
typedef struct {
    Module *module;
    Map spellings;                 // of the atoms that depend on no loop
    VEC(const char *) definitions; // as "e0 = div(x.2,2)", for the caller to print
} FormulaPrinter;

const char *formula_of_dim(FormulaPrinter *printer, const Dim *dim);
const char *formula_of_expr(FormulaPrinter *printer, Loops loops, const Expr *expr);
// With C's escapes for quotes, backslashes and line ends.
const char *quoted_text(Arena *arena, const char *text);

// A stretch of the text being read. Errors point into it if `place` is where it starts, and else at `place`.
typedef struct {
    const char *text;
    Location place;
    bool is_in_place;
} Source;

typedef struct {
    Module *module;
    Map definitions; // name -> Source of what follows `where name =`
    Map names;       // name -> Dim, for the symbols and the definitions that have been met
    Source source;
    const char *next;
    int depth;
} FormulaReader;

static inline void formula_start(FormulaReader *r, Source source) {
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
