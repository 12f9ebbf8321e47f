// The text form, which reads back as the same module. Floats are exact.
#pragma once

#include "ir/ir.h"

#include <stdio.h>

// Without `shows_all_data`, a constant of more elements than this prints as `<data>`.
enum { MOST_ELEMENTS_SHOWN = 16 };
void print_module(Module *module, bool shows_all_data, FILE *out);
// Gives every value the name that it would be printed with, which no other has.
void name_values(Module *module);
// With symbolic extents spelt out.
const char *type_text(Module *module, const Type *type);
static inline const char *type_of(const Value *value) { return type_text(module_of(value), &value->type); }
// With -1 for each of them.
const char *open_type_text(Module *module, const Type *type);
// Whether the number is spelled as %g spells one of a million or more, which is to six digits.
bool may_have_lost_digits(const char *spelling);
const char *attr_value_text(Module *module, const Attr *attr);
