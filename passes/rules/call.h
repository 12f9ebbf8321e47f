// What the functions of phrases are written with.
#pragma once

#include "ir/paddle/family.h"
#include "ir/print.h"
#include "passes/rules/rules.h"

// A call with its arguments computed. `x` is the first, if the function takes a value.
typedef struct {
    Match *m;
    const Phrase *phrase;
    Value *x;
    Attr args[MAX_RANK + 1], out;
    bool is_required;    // it is a whole condition of an op, so what it cannot decide is checked at run time
    const char *message; // for such a check, in place of the usual one
} Call;

struct Function {
    const char *name;
    const char *takes; // a letter for each argument: value, tensor, number, integer, boolean, list or any
    bool (*compute)(Call *c);
    ExprKind operation;
    const Dim *(*on_dims)(const Dim *, const Dim *);
    double (*on_reals)(double, double), (*on_real)(double);
};

#define GIVE_UP(...) give_up(c->m, c->phrase->location, __VA_ARGS__)
#define ARG_TEXT(index) attr_value_text(c->m->module, &c->args[index])

static inline bool give(Call *c, Attr out) { return c->out = out, true; }
static inline bool give_bool(Call *c, bool is) { return give(c, (Attr){.kind = ATTR_BOOL, .integer = is}); }
static inline bool give_int(Call *c, int64_t n) { return give(c, (Attr){.kind = ATTR_INT, .integer = n}); }
static inline bool is_call(const Phrase *phrase, const char *names) { return text_is_one_of(phrase->name, names); }

static inline Attrs items_of(Call *c, int index) { return attr_items(&c->args[index]); }

// lists.c. The table ends with a row that has no name.
extern const struct Function list_functions[];
// A negative place counts from the end.
MUST_CHECK bool place_among(Call *c, Attr given, int count, int *place);
