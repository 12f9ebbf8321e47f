// Describing ops, and holding ops to their descriptions.
//
// Operands are names: `x?` may be absent, `x[]` is a list of tensors, `x#` holds integers as a tensor or a list,
// `x@` is a tensor array, and `...` stands for any number more. An operand that a program leaves out may be given as an
// attribute of that name.
// Attributes are `name:kind`, or `name:kind=default`. A kind is bool, int, real, number (any of those), string, dtype,
// ints, reals, numbers, or a choice of strings such as `max|avg`. Core ops also have expr, data and dims,
// which as `name:dims=` may be absent.
// A program may leave out all results but the first. Where a dialect has an op in place, a result `name=operand` is
// written to that operand, and if no result has that mark, the first is written to the first.
#pragma once

#include "ir/ir.h"

// Defines the OpKind OP_<id>; the fields from `infer` on follow the three lists. The linker gathers all that a program
// or a plugin defines so, and they are registered when it starts.
#define OP(id, name, operands, attributes, results, ...)                                                               \
    const OpKind OP_##id[1] = {{name, operands, attributes, results, .infer = __VA_ARGS__}};                           \
    GATHERED(const OpKind *, irc_ops, op_##id) = OP_##id;

// That of an op whose name is not registered.
extern const OpKind OP_UNKNOWN[1];
const OpKind *op_kind_named(const Module *module, const char *name);
// The kind that the op's description gives an attribute, such as "dims"; empty where it does not list it.
const char *attribute_kind(const Op *op, const char *name);
int signature_count(const char *names);
static inline int named_operand_count(const Op *op) { return signature_count(op->kind->operands); }
// The name at `index` in a list of operands or results, without its marks.
const char *signature_name(Arena *arena, const char *names, int index);
bool signature_has_mark(const char *names, int index, char mark);
// The place of `name` in any of the three lists, or -1.
int signature_index(const char *names, const char *name);
// The operand that this result is written to when the op works in place, or null.
Value *written_operand(const Op *op, int result_index);

// Brings a newly read op to the form of its kind, with every operand and attribute, or says what it lacks.
MUST_CHECK bool op_conform(Op *op);
// The same for one of its attributes, which may be one that the kind does not have, or may stand for an operand.
MUST_CHECK bool op_conform_attribute(Op *op, const char *name);
// Checks that the operands are tensors or lists as the kind says.
MUST_CHECK bool op_check_operand_kinds(const Op *op);
