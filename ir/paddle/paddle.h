// Paddle's dialect, as the rest of the compiler sees it. Each function reports its own errors.
#pragma once

#include "ir/ir.h"

extern const Dialect paddle_dialect;

MUST_CHECK bool read_json(Module *module, const char *text);
// For a module that was just read: lists all unsupported ops, conforms the others to their kinds, checks structure.
MUST_CHECK bool verify_as_read(Module *module);
// For an op that irc lacks: ": " and the reason, if there is more to say.
const char *why_unsupported(const Op *op);
// The first step of verify_as_read. It replaces each pd_op.pylayer by its forward block, and each pd_op.select_input by
// an `if`.
MUST_CHECK bool respell_control_flow(Module *module);
// Its last step, which makes each complex value a pair of real ones.
MUST_CHECK bool split_complex_values(Module *module);
// Prepares an op for that, and for being conformed: a complex dtype or number gives way to its real part.
void take_complex_attributes(Op *op);

// The ops that are in the in-place form, such as `scale_`, until remove_mutation has run.
typedef struct {
    Map ops;
} InPlace;
static inline bool writes_operand(const Op *op) {
    return map_find_pointer(&MODULE_TABLE(op->module, InPlace)->ops, op);
}
static inline void set_writes_operand(const Op *op, bool does) {
    map_put_pointer(&op->module->arena, &MODULE_TABLE(op->module, InPlace)->ops, op, does ? op : NULL);
}

// The parameter ops, sorted by name.
Ops module_parameters(Module *module);
static inline const char *parameter_name(const Op *op) { return attr_text(op, "parameter_name"); }
// Gives a parameter a copy of `data`, after comparing `stored` with its declared type. `path` is for messages.
MUST_CHECK bool bind_parameter(Op *parameter, const char *path, const Type *stored, const void *data);
// False for one that no file holds, such as the dropout state of an rnn.
bool is_stored(const Op *parameter);
// Of the value's type and its elements.
uint64_t data_digest(const Value *value, const void *data);

// A .pdiparams has no names, so printed text gives each parameter its place there, in the attribute `record`. This
// takes those off a module that was just read. If it has none, the places follow from the names, and this is false.
bool take_records(Module *module);
// What a stored parameter is to be printed with.
const char *record_of(const Op *parameter);
// What it has read of a large file is zero afterwards.
MUST_CHECK bool read_pdiparams(Module *module, const char *path, const void *bytes, size_t size);
// Paddle 2 may also store each parameter in a file of its own.
MUST_CHECK bool read_parameter_file(Op *parameter, const char *path, const void *bytes, size_t size);
