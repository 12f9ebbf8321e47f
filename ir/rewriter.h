// The only way to edit the IR. It keeps the use lists true. A Builder is the irc_rewriter of irc_pass.h, whose
// functions add the checks that make a pattern's mistakes errors.
#pragma once

#include "ir/ir.h"

// Where new ops go, and whose location they take.
struct irc_rewriter {
    Module *module;
    Block *block;
    Op *before; // null for the end of the block
    Location location;
};

static inline Builder builder_before(Op *op) { return (Builder){op->module, op->block, op, op->location}; }
static inline Builder builder_after(Op *op) { return (Builder){op->module, op->block, op->next, op->location}; }

Op *build_op(Builder *builder, const OpKind *kind);
// The same, with a first operand.
Op *build_op_on(Builder *builder, const OpKind *kind, Value *x);
void op_set_kind(Op *op, const OpKind *kind);
Value *op_add_result(Op *op, Type type);
void op_add_operand(Op *op, Value *value);
void op_set_operand(Op *op, int index, Value *value);
// Drops the operands from `count` on.
void op_truncate_operands(Op *op, int count);
// Of an `if` or a `while`: drops an unused result, with the argument and the operands that lead to it.
void op_drop_result(Op *op, int index);
Block *op_add_block(Op *op);
Value *block_add_arg(Block *block);

// Sets an expression attribute, and makes the operands after the named ones the tensors that the op now loads.
void op_set_expr(Op *op, const char *name, const Expr *expr);

// Ops that are built only to be looked at. Abandoning the trial erases them, and they do not count as edits.
typedef struct {
    Builder builder;
    Op *previous;
    int64_t edits;
} Trial;
Trial begin_trial(const Builder *builder);
void abandon_trial(Trial trial);

void op_move_before(Op *op, Op *place);
// The op's results must be unused.
void op_erase(Op *op);
// Within one op, its expressions included: `choose` gives the replacement of each operand, or the operand itself.
typedef Value *OperandChoice(Value *value, void *context);
void replace_operands(Op *user, OperandChoice *choose, void *context);
// `replacement` also takes over the name, unless it has one.
void replace_uses(Value *value, Value *replacement);
