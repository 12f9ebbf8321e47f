// The verifier, and type inference. An op's inference function sets its result types from its operands, and returns
// false after an error.
#pragma once

#include "ir/ir.h"

// Which ops stand where, and which values they use.
MUST_CHECK bool verify_structure(Module *module);
// Checks that, then infers every type and compares it with the declared one.
MUST_CHECK bool verify_module(Module *module);
MUST_CHECK bool infer_op(Op *op);
// For an op that inference or a pattern has built.
MUST_CHECK bool infer_new_op(Op *op);
MUST_CHECK bool infer_block(Block *block);

// Returns true. A result that the program leaves out is skipped.
bool set_result(Op *op, int index, DType dtype, Shape shape);
// An extent of `value` that only the run can give. Inferring again gives the same symbol.
const Dim *late_extent(Value *value, int axis);

// Each is an error if it is provably false, and becomes a check at run time unless it is provably true.
// `{0}` and `{1}` in the message stand for a and b.
MUST_CHECK bool require(Op *op, Check check);
MUST_CHECK bool require_equal(Op *op, const Dim *a, const Dim *b, const char *message);
MUST_CHECK bool require_at_most(Op *op, const Dim *a, const Dim *b, const char *message);
MUST_CHECK bool require_extents(Op *op, Shape extents); // none is negative
MUST_CHECK bool broadcast_shapes(Op *op, Shape a, Shape b, Shape *both);

const char *operand_name(Op *op, int index);
// Reports what the operand "must ...", and returns false.
bool refuse_operand(Op *op, int index, const char *wanted);
MUST_CHECK bool require_rank(Op *op, int index, int lowest, int highest);
MUST_CHECK bool require_dtype(Op *op, int index, bool allowed, const char *wanted);
MUST_CHECK bool require_real(Op *op, int index);
MUST_CHECK bool require_same_dtype(Op *op, const Value *a, const Value *b);
MUST_CHECK bool require_one_element(Op *op, int index);
// `count` values, each at least `lowest`, and none so large that arithmetic on it could overflow.
MUST_CHECK bool require_ints(Op *op, const char *attribute, int count, int64_t lowest);

// A negative axis counts from the end. Rank 0 accepts 0 and -1.
MUST_CHECK bool resolve_axis(Op *op, int64_t given, int rank, int *axis);
// The tensors of a list.
Values list_items(const Value *list);

// Contents (see Value) are followed up to this many elements.
enum { MAX_CONTENTS = 2 * MAX_RANK };
// Room for the contents of the op's first result, or null unless that is such a vector or scalar of i32 or i64.
const Dim **new_contents(Op *op);
static inline int content_count(const Value *value) { return (int)dim_value(element_count(value)); }
bool copy_contents(Op *op);
