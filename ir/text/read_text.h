// Reading the text form. All but the first function are the actions of the lexer and the grammar.
#pragma once

#include "ir/limits.h"
#include "ir/report.h"
#include "ir/text/pasted_text.h"
#include "ir/text/read_formula.h"
#include "ir/text/rule_syntax.h"

MUST_CHECK bool read_text(Module *module, const char *text);

typedef struct {
    Module *module;
    Arena scratch;    // for what only the parser needs
    const char *next; // the first character that the lexer has not matched
    int line, column;
    Block *block;
    Op *op;     // the one being read
    Map values; // by name
    FormulaReader formulas;
    Map core_attributes; // op -> Passage
    bool expects_core_attributes;
    Location token_start;
    int depth, op_count;
    Extract extract;
    Definitions *definitions; // if the text is rules rather than a program
    bool has_begun, is_at_end, failed;
} TextReader;

// The place of a token of `length` characters, after which the reader's position then is.
Location text_advance(TextReader *r, size_t length);
// The closing quote of the string at `start`, or else the end of the text.
const char *text_string_end(const char *start);
// Reads the quoted string at `start`, and gives its length in the source; null if it does not end.
const char *text_string(TextReader *r, const char *start, size_t *length);
const Type *text_tensor_type(TextReader *r, const char *spelling);
const Type *text_list_type(TextReader *r, Types items);
Attr text_number(const char *spelling);

// These return false after reporting an error.
bool text_syntax_error(TextReader *r, Location location, const char *message);
bool text_add_keyword(TextReader *r, Name name);
bool text_begin_op(TextReader *r, Names results, Name name, Names operands);
bool text_add_attr(TextReader *r, Name name, Attr attr);
bool text_add_definition(TextReader *r, const char *line, Location location);
void text_add_core_attrs(TextReader *r, const char *text, Location location);
bool text_check_operand_types(TextReader *r, Types types);
bool text_declare_results(TextReader *r, Types types);
bool text_enter_block(TextReader *r, Names args);
void text_leave_block(TextReader *r);

// For rules. Those that take other phrases give null after an error.
Phrase *text_phrase(TextReader *r, PhraseKind is, const char *name, Location location);
Phrase *text_literal(TextReader *r, Attr literal, Location location);
Phrase *text_call(TextReader *r, const char *name, Location location, Phrases args);
Phrase *text_list(TextReader *r, Location location, Phrases items);
Phrase *text_negation(TextReader *r, Location location, Phrase *x);
Statements text_choice(TextReader *r, Location location, Phrase *condition, Statements then, Statements otherwise);
Phrases text_values(TextReader *r, Names names);

bool text_parse(TextReader *r);
