// What the parts of the translator share. A Paddle 2 op has named slots of variables, which may be assigned many times.
//
// The first error is reported, and sets `has_failed`. Functions then give nulls or defaults, which all others take, so
// that an op is checked once.
#pragma once

#include "ir/paddle/family.h"
#include "ir/paddle/saved_types.h"

// What a variable holds. A result of a branch or a loop that lacks a value on one way in is made only if it is read.
typedef struct Binding {
    Value *value;
    Op *join;
    struct Binding *sides[2]; // at the end of each block of `join`; null where nothing is assigned
} Binding;

typedef struct {
    const char *name;
    Type type; // as declared, which is often wrong in its extents
    int levels_of_sequences;
    Op *parameter; // if it is persistable
    Binding *binding;
} Variable;
typedef VEC(Variable *) Variables;

typedef struct Scope {
    const Saved__Block *saved;
    struct Scope *outer;
    Map by_name;
    Variables own, assigned; // the second are those of outer blocks
    Map is_assigned;
} Scope;

// An input, an attribute or an output of the op being translated. An attribute too may name variables.
typedef struct {
    const char *name;
    enum { INPUT, ATTRIBUTE, OUTPUT } role;
    Attr attr;
    Variables variables;
    Values values; // of an output, which its variables get once the op is done
    bool is_taken;
} Field;

typedef struct {
    const Saved__Op *saved;
    Location location;
    VEC(Field) fields;
} OldOp;

typedef struct {
    Module *module;
    Builder b;
    Scope *scopes, *scope; // one for each block, and that of the current op
    OldOp op;
    size_t next; // the place in its block of the op after it
    int op_count;
    Map types;   // of a value: that of the first variable that holds it
    Map lengths; // of the sequences in a value's rows
    bool has_lost_lengths, has_assumed_one_sequence;
    bool has_failed;
} Translator;

// How an op is translated: by `translate`, or else as `follow` does it.
typedef struct Recipe {
    const char *types; // of the old ops
    const char *name;  // of the pd_op; null where it is the same
    const char *mapping;
    void (*translate)(Translator *t, const struct Recipe *recipe);
} Recipe;
typedef void Translation(Translator *t, const Recipe *recipe);

// recipes.c. The recipe has no name if irc lacks the op.
Recipe recipe_for(Module *module, const char *type);

// read_pdmodel.c
Variable *find_variable(Translator *t, const Scope *scope, const char *name);
// So that --fetch takes a variable's name.
void name_after(Module *module, Value *value, const char *variable);
// Makes the next op of the block the current one.
void open_next_op(Translator *t);
// Assigns its outputs, and checks that nothing of it was overlooked.
void close_op(Translator *t);
// Appends the ops of the scope to `block`.
void translate_scope(Translator *t, Scope *scope, Block *block);

// fields.c. Each function that names a field marks it as taken.
void refuse(Translator *t, const char *format, ...) PRINTF_LIKE(2, 3);
void read_fields(Translator *t);
void check_fields_taken(Translator *t);
// Null for one that is absent, or a slot that is empty.
Field *take(Translator *t, int role, const char *name);
Values values_of(Translator *t, const Field *field);
Values inputs(Translator *t, const char *slot);
Value *optional_input(Translator *t, const char *slot);
Value *input(Translator *t, const char *slot);
// The first variable of an input or an output; one without a type if there is none.
const Variable *variable_in(Translator *t, int role, const char *slot);
static inline int input_rank(Translator *t, const char *slot) { return variable_in(t, INPUT, slot)->type.shape.rank; }
void set_output(Translator *t, const char *slot, Value *value);
int64_t integer_attribute(Translator *t, const char *name, int64_t fallback);
double real_attribute(Translator *t, const char *name, double fallback);
const char *text_attribute(Translator *t, const char *name, const char *fallback);
// A list of `count` numbers, or of any count if that is negative.
Attrs numbers_attribute(Translator *t, const char *name, int count);

// build.c
//
// Builds an op, as in "slice %v axes=[0] starts=[%d] ends=[%v]". Operands come first or by name, and may be numbers.
// The marks take a Value, a Values (%V), an int, an int64_t (%l), a double, a string or a pointer to an Attr (%a).
Op *make_op(Translator *t, const char *format, ...);
#define make(t, ...) result(make_op(t, __VA_ARGS__), 0)
Value *result_at(Op *op, int index);
Values unpack(Translator *t, Value *list, int count);
// Builds the recipe's op from the fields of the old one, and gives it the outputs. A field goes to what has its name
// but for case and underscores; X or Input is the first operand, and Out, Output, Y or Result the first result. The
// words of the mapping say what differs:
//   new=Old|old|1   the operand or attribute `new` is the first of these that is given. The last may be a number, a
//   list
//                   of none, true, false or a 'word
//   old==1          the attribute must have this value, if it is given
//   -old            it has no bearing on the results, or is dealt with elsewhere
//   >Old,Olds[]     the outputs that the results go to; the second is a list
Op *follow(Translator *t, const Recipe *recipe);

// control_flow.c
Value *read_variable(Translator *t, Variable *variable);
void assign_variable(Translator *t, Variable *variable, Value *value);
// The block that the op holds, or -1.
int64_t block_of(const Saved__Op *op);
void drop_idle_carries(Module *module);
// A loop over the first axis of some tensors. A step replaces the states, and gives what is stacked.
typedef Values Step(Translator *t, Values slices, Values states, void *context);
Values build_steps(Translator *t, Values sequences, Values states, Step *step, void *context);
Translation translate_branch, translate_select, translate_while, translate_recurrent, translate_pylayer;

// sequences.c
void inherit_lengths(Translator *t, const Value *value);
// For a value that enters or leaves a block, where its lengths do not follow.
void lose_lengths(Translator *t, const Value *value);
Translation translate_lstm, translate_gru, translate_crf, translate_ctc_align, translate_im2sequence,
    translate_lod_reset, translate_sequence_conv, translate_sequence_expand, translate_sequence_pad,
    translate_sequence_pool, translate_sequence_reverse, translate_sequence_softmax, translate_sequence_unpad;

// boxes.c
Translation translate_anchors, translate_box_clip, translate_collect_proposals, translate_first_nms,
    translate_first_proposals;
