// Rules and ops with bodies, from a file's text to their work on a program. docs/rules.md has the language.
#pragma once

#include "ir/text/rule_syntax.h"
#include "passes/pass.h"

// Adds the ops and passes of a file. One without a `path` is built in: it holds ops alone, and their errors are
// reported at the program's op.
MUST_CHECK bool add_rules(irc_registry *registry, const char *path, const char *text);

// How a match gets to the op of a statement: as the definer or a user of a value that it has bound, or else at the
// root.
typedef struct {
    const Statement *statement;
    const Phrase *from;
    bool is_user;
} Link;

typedef struct {
    const Phrase *matched, *made;
} Replacement;

// A definition whose names are resolved. Each value and variable has a slot; an op's operands and attributes are first.
typedef struct {
    OpKind kind; // of an op
    Definition text;
    const char *path, *source;
    int slot_count;
    VEC(Link) search;
    VEC(Replacement) replacements;
    bool is_core;    // it is a rule on core ops
    int size, depth; // of an op's body, with those of its ops written out; the size is -1 while it is being found
} Rule;
typedef VEC(Rule *) Rules;

typedef struct {
    Value *value;
    bool is_left_out; // it is a result that the program does not give its op
    Attr attr;
    Shape loops; // within which an expression was found
} Bound;

// The point at which an expression of a core op is computed.
typedef struct {
    Shape loops;
    DType numbers, result; // of a number that stands beside no value, and of `result`
    Op *made;              // the op, if it is being built
} Point;

// One use of a rule, or of an op's body.
typedef struct {
    const Rule *rule;
    Op *root;
    Module *module;
    Bound *bound;       // by slot
    Op **ops;           // by the place in the search
    const Point *point; // within an expression
    int tries, progress, furthest;
    bool needs_proof;     // of the comparisons that only the run can decide, `!=` holds and the others do not
    bool has_failed;      // an error has been reported in the rule's file
    const char *obstacle; // the one that was met furthest on, if reasons are kept
    Location place;       // of that
} Match;

static inline Value *value_at(const Match *m, const Phrase *value) {
    return value->name ? m->bound[value->slot].value : NULL;
}

// resolve.c: errors are reported in `file`.

// Fills in the kind of an op, so that the file's other definitions can name it.
MUST_CHECK bool declare_op(Module *file, Rule *rule);
MUST_CHECK bool resolve_rule(Module *file, Rule *rule);
Entry *entry_named(Entries entries, const char *name);

// phrases.c

// Gives a call its function, and checks the number and the form of its arguments.
MUST_CHECK bool resolve_call(Module *file, Phrase *call, bool is_in_expression);
// Whether that argument of a resolved call is a value itself, rather than one of its elements.
bool takes_value(const Phrase *call, int index);
// The operation on elements that a call stands for, or EXPR_CONSTANT.
ExprKind operation_of(const Phrase *call);
// These give false where the rule does not apply, and after an error.
MUST_CHECK bool evaluate_phrase(Match *m, const Phrase *phrase, Attr *value);
MUST_CHECK bool evaluate_expr(Match *m, const Phrase *phrase, const Expr **expr);
MUST_CHECK bool conditions_hold(Match *m);
// For `require`, which reports `message` where the condition fails; and for `if`, whose `holds` needs a proof.
MUST_CHECK bool requirement_holds(Match *m, const Phrase *condition, const char *message);
MUST_CHECK bool is_proved(Match *m, const Phrase *condition, bool *holds);

// attributes.c

typedef enum { IS_FALSE, IS_TRUE, IS_OPEN } Truth;
Truth attrs_equal(Attr a, Attr b);
// A constant Dim or expression as a number, and a list of one item as that item.
Attr as_scalar(Attr attr);
Attr dim_attr(const Dim *dim);
// Null unless it is an integer or a Dim.
const Dim *attr_dim(Module *module, Attr attr);
Attr shape_attr(Module *module, Shape extents);
// The number or the short list that a value is known to hold.
bool constant_attr(const Value *value, Attr *attr);
// Whether the value has a type that the text gives, in which -1 is any extent.
bool has_written_type(const Value *value, const Type *type);

// match.c

// Binds the pattern to the ops around the root, such that the conditions hold.
bool match_pattern(Match *m);
// The rule does not apply here. For an op's body that is an error. Both return false.
bool give_up(Match *m, Location place, const char *format, ...) PRINTF_LIKE(3, 4);
bool rule_error(Match *m, Location place, const char *format, ...) PRINTF_LIKE(3, 4);
// Until it is called again with what it returns, errors at a location are taken to be in that text.
typedef struct {
    const char *path, *source;
} Origin;
Origin report_in(Module *module, Origin origin);

// build.c

// Builds the ops of the body before the root, and binds their results.
MUST_CHECK bool build_body(Match *m);
MUST_CHECK bool point_of(Match *m, const Op *op, const Entry *entry, Point *point);
// Returns whether the program must be inferred again, which irc_replace_uses would do far more often.
bool replace_value(Value *value, Value *replacement);

// bodies.c

// Builds the body before the op. `results` gets one for each that the kind has.
MUST_CHECK bool instantiate(Op *op, Value **results);
Inference infer_by_body;
irc_pattern expand_body;
static inline Rule *rule_of(const OpKind *kind) { return kind->infer == infer_by_body ? (Rule *)kind : NULL; }

// rewrite.c: a pass whose context is its Rules.
irc_pass apply_rules;
