// What the grammar makes of a .rules file; docs/rules.md has the language. The fields after a blank line are left for
// whoever resolves the names.
#pragma once

#include "ir/ir.h"

typedef struct {
    const char *name; // null for an absent operand
    Location location;
    const Type *type; // of a block's argument, where it is given
} Name;
typedef VEC(Name) Names;
typedef VEC(const Type *) Types;

// A value, an attribute or a condition, or a part of one. An operator is a call, and indexing is the call of "[]".
typedef struct Phrase Phrase;
typedef VEC(Phrase *) Phrases;
typedef enum { PHRASE_LITERAL, PHRASE_WORD, PHRASE_VARIABLE, PHRASE_VALUE, PHRASE_LIST, PHRASE_CALL } PhraseKind;
struct Phrase {
    PhraseKind is;
    const char *name; // without its $ or %; null for an absent operand
    Location location;
    Attr literal; // of a word too
    Phrases args;
    int depth;

    int slot;   // of a variable or a value
    bool binds; // it is the first of its name that a match meets
    const struct Function *function;
};

// `key:phrase` among the attributes of an op, or `key:kind=phrase` among those that a definition declares.
typedef struct {
    Name key;
    Phrase *phrase;
    const char *kind;

    const Phrase *operand; // that the entry stands for, in a pattern; or the variable that a `let` defines
} Entry;
typedef VEC(Entry) Entries;

// An op, or else `(%y) = %x`, whose `op` has no name. The body of an op has further kinds.
typedef struct {
    Phrases results;
    Name op;
    Phrases operands;
    Entries entries;
    Types operand_types, result_types;
    Phrase *extents; // of the first result, in place of its type
    enum { STATEMENT_OP, STATEMENT_LET, STATEMENT_REQUIRE, STATEMENT_SKIP } is;
    Phrase *condition;
    int skipped; // so many statements follow that are passed over, unless there is a condition and it holds
    const char *message;

    const OpKind *kind;
} Statement;
typedef VEC(Statement) Statements;

typedef struct {
    Name name;
    bool is_op;
    Name after;         // the pass that a rule follows, if it names one
    Statements pattern; // of a rule
    Names operands;     // of an op, with their marks
    Entries attributes; //
    Phrases results;    //
    Phrases conditions;
    Statements body;
} Definition;
typedef VEC(Definition) Definitions;

// All that it makes lies in the arena of `file`, a module without ops in which errors are reported.
MUST_CHECK bool read_rules(Module *file, const char *text, Definitions *definitions);
