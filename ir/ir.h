// The IR: a module is one block of ops in SSA form, and an op may hold further blocks.
#pragma once

#include "ir/dtype.h"
#include "ir/shape.h"

#include <stdio.h>

typedef struct Block Block;
typedef struct PluginOp PluginOp;
typedef VEC(const PluginOp *) PluginOps;
// Plugins hold these four as opaque types, by the names of their structs.
typedef struct irc_module Module;
typedef struct irc_op Op;
typedef struct irc_value Value;
typedef struct irc_expr Expr;

// Text has a line and a column. JSON has the op's position in the file, counted from 1. Neither means the whole file.
typedef struct Location {
    int line, column, position;
    const char *op_name, *struct_name; // of the op that the user wrote, however far it has been lowered
    const struct Location *merged;     // where ops were fused: the two locations, the earlier first
} Location;

typedef enum { TYPE_NONE, TYPE_TENSOR, TYPE_LIST, TYPE_ARRAY, TYPE_UNSUPPORTED } TypeKind;

// An array has the dtype and extents of its elements, with -1 where these may differ, and no dtype while it must be
// empty.
typedef struct Type {
    TypeKind kind;
    DType dtype;
    Shape shape; // in a declared type, constants with -1 for an open extent
    VEC(const struct Type *) items;
    const char *spelling; // of a type that was read from text, or is unsupported
} Type;

static inline Type tensor_type(DType dtype, Shape shape) { return (Type){TYPE_TENSOR, dtype, .shape = shape}; }
bool type_equal(const Type *a, const Type *b);

typedef enum { PLACE_HOST, PLACE_GPU } Place;

typedef VEC(Value *) Values;
typedef VEC(const Dim *) Dims;

// In rising order. Paddle declares the types in a loop by its first turn, so those that follow from a value that grows
// have stale extents.
typedef enum { DOUBT_NONE, DOUBT_STALE_EXTENTS, DOUBT_MISDECLARED } Doubt;
static inline Doubt greater_doubt(Doubt a, Doubt b) { return a > b ? a : b; }

struct irc_value {
    Op *op; // null for a block's argument
    Block *block;
    const char *name;
    VEC(Op *) users;    // once for each use
    int latest_dropped; // an index into the users
    Place place;
    Type type;            // inferred
    const Type *declared; // what the file says, if anything
    Doubt doubt;          // about the declared type, and those of all that is computed from this value
    uint32_t pinned_axes; // of an input: those that the file leaves open and --shape settles

    // The elements of a small integer tensor, where inference knows them; this is how shape arithmetic is followed.
    const Dim **contents;
    bool is_read;        // the contents are symbols, which the run reads from the tensor
    Values items;        // of a list that a split makes, its tensors, which are no op's results; see also array.h
    const Dim **symbols; // see bound_symbol
};

typedef enum {
    ATTR_BOOL,
    ATTR_INT,
    ATTR_REAL,
    ATTR_STRING,
    ATTR_WORD, // written without quotes: a dtype, a place, a layout
    ATTR_LIST,
    ATTR_DIM,
    ATTR_EXPR,
    ATTR_DATA,
} AttrKind;

typedef struct Attr {
    const char *name;
    AttrKind kind;
    bool is_rounded; // a real whose text may have lost digits; see lost_digits.h
    union {
        int64_t integer;
        double real;
        const char *text;
        VEC(struct Attr) list;
        const Dim *dim;
        const Expr *expr;
        const void *data;
    };
} Attr;
typedef VEC(Attr) Attrs;

typedef enum {
    OP_UNKNOWN,
#define OP(id, ...) OP_##id,
#include "ir/ops.def"
#undef OP
} OpKind;

typedef enum { CHECK_EQUAL, CHECK_AT_MOST, CHECK_BROADCASTS } Relation;

// Something about extents that inference needed and could not prove. `{0}` and `{1}` in the message stand for a and b.
typedef struct {
    Relation relation;
    const Dim *a, *b;
    const char *message;
    bool after; // it is about the op's results
} Check;

struct irc_op {
    OpKind kind;
    const char *name;
    const PluginOp *plugin; // of OP_PLUGIN
    Location location;
    Values operands, results; // an absent operand is null
    Attrs attrs;
    VEC(Block *) blocks; // one for each region
    VEC(Check) checks;
    bool writes_operand;     // the in-place form, such as `scale_`
    uint32_t doubted_axes;   // of the first result: those that Paddle is known to misdeclare
    uint32_t doubted_dtypes; // the results whose dtypes it is known to misdeclare
    uint32_t doubted_types;  // those whose declared types mean nothing at all
    uint64_t needed_by;      // a set of outputs; see find_needs
    const void *weights;     // of a parameter
    Module *module;
    Block *block; // null once erased
    Op *previous, *next;
};

struct Block {
    Op *owner;
    Values args;
    Op *first, *last;
};

struct irc_module {
    Arena arena;
    DimPool dims;
    Set exprs;
    Map node_lists; // what op_expr_nodes has given for each tuple of expressions
    int64_t expr_walks;
    Block *body;
    VEC(void *) allocations;
    const char *path, *source; // the text is kept for diagnostics
    FILE *diagnostics;
    int errors;    // reported so far
    int64_t edits; // grows with each change to the ops
    PluginOps plugin_ops;
    const char *pass; // the one that is running
    bool explains;    // it is to say why each pattern declines
    const Op *focus;  // the op that a plugin or a pattern is working on
    int64_t next_name;
    bool is_lowered; // to core ops, whose extents may name symbols that no operand of theirs brings
    bool lacks_data; // it was read from text that leaves out the data of a constant
    bool retype;     // take inferred types over declared ones
    bool warned_of_misdeclaration;
};

Module *module_create(const char *path, FILE *diagnostics);
void module_destroy(Module *module);
// Zeroed memory for tensor data, or null if there is not enough.
void *module_allocate(Module *module, size_t size);
// Frees the tensor data that no op refers to.
void module_release_unused_data(Module *module);

// Diagnostics. Those for errors return false, so that a caller can return them.
bool error_at(Module *module, Location location, const char *format, ...) PRINTF_LIKE(3, 4);
bool error_in_file(Module *module, const char *path, const char *format, ...) PRINTF_LIKE(3, 4);
bool op_error(const Op *op, const char *format, ...) PRINTF_LIKE(2, 3);
void op_warning(const Op *op, const char *format, ...) PRINTF_LIKE(2, 3);
void note_at(Module *module, Location location, const char *format, ...) PRINTF_LIKE(3, 4);
// `message` prefixed with the op's name and place, for a failure at run time.
const char *runtime_message(Module *module, Location location, const char *message);
// `text` with each { doubled, so that a name in a check's message is not taken for a mark.
const char *message_literal(Arena *arena, const char *text);
// The op and its place, as plain text.
const char *runtime_name(const Op *op);
// Records that `op` now also does the work of the op at `other`. Messages keep pointing where they did.
void op_absorb_location(Op *op, Location other);
// The ops that the user wrote and that this one came from, as "conv2d:12 relu:14", by line or position.
const char *sources_text(const Op *op);

// The loop variable may be erased or moved in the body. Ops that the body inserts next to it are not visited.
#define FOR_OPS(op, block) for (Op *op = (block)->first, *op##_next; op && (op##_next = op->next, 1); op = op##_next)
#define FOR_OPS_BACKWARDS(op, block)                                                                                   \
    for (Op *op = (block)->last, *op##_next; op && (op##_next = op->previous, 1); op = op##_next)

// Calls `visit` on every op in program order, an op before those inside it, until it returns false.
bool walk_ops(Block *block, bool (*visit)(Op *op, void *context), void *context);
bool block_encloses(const Block *outer, const Block *inner);

static inline Value *operand(const Op *op, int index) {
    return index < op->operands.count ? op->operands.items[index] : NULL;
}
static inline Value *result(const Op *op, int index) {
    return index < op->results.count ? op->results.items[index] : NULL;
}
static inline Shape shape(const Value *value) { return value->type.shape; }
static inline int rank(const Value *value) { return value->type.shape.rank; }
static inline DType dtype(const Value *value) { return value->type.dtype; }
static inline const Dim *extent(const Value *value, int axis) { return value->type.shape.dims[axis]; }
static inline bool is_input(const Op *op) {
    return op->kind == OP_DATA || op->kind == OP_FEED || op->kind == OP_CORE_INPUT;
}
static inline bool is_output(const Op *op) {
    return op->kind == OP_FETCH || op->kind == OP_SHADOW_OUTPUT || op->kind == OP_CORE_OUTPUT;
}
// Whether the op keeps its first operand for the next run, as the value of its second.
static inline bool is_store(const Op *op) { return op->kind == OP_SET_PARAMETER || op->kind == OP_CORE_STORE; }
static inline bool defined_by(const Value *value, OpKind kind) { return value->op && value->op->kind == kind; }
// The extent along `axis` if this value brings it into the program, and otherwise null.
static inline const Dim *bound_symbol(const Value *value, int axis) {
    return value->symbols ? value->symbols[axis] : NULL;
}
void bind_symbol(Value *value, int axis, const Dim *symbol);
Module *module_of(const Value *value);
const Dim *element_count(const Value *value);
const Dim *byte_count(const Value *value);
// The name after the `%`; a value that has none gets a number that no other has.
const char *value_name(Value *value);
// The op that is the value's only user, however often it uses it.
Op *sole_user(const Value *value);

// Attributes. The typed getters are for verified ops, which have every attribute of their table row.
Attr *attr_find(const Op *op, const char *name);
void attr_set(Op *op, Attr attr);
void attr_remove(Op *op, const char *name);
static inline int64_t attr_int(const Op *op, const char *name) { return attr_find(op, name)->integer; }
static inline bool attr_bool(const Op *op, const char *name) { return attr_int(op, name) != 0; }
static inline const char *attr_text(const Op *op, const char *name) { return attr_find(op, name)->text; }
static inline const Expr *attr_expr(const Op *op, const char *name) { return attr_find(op, name)->expr; }
static inline int attr_count(const Op *op, const char *name) { return attr_find(op, name)->list.count; }
static inline const Attr *attr_item(const Op *op, const char *name, int index) {
    return &attr_find(op, name)->list.items[index];
}
static inline double attr_number(const Attr *attr) {
    return attr->kind == ATTR_REAL ? attr->real : (double)attr->integer;
}
// A number as an element of a tensor; an integer keeps all its bits.
static inline Scalar attr_scalar(const Attr *attr, DType dtype) {
    return scalar_convert((Scalar){attr->integer}, attr->kind == ATTR_REAL ? DT_F64 : DT_I64, dtype);
}
static inline double attr_real(const Op *op, const char *name) { return attr_number(attr_find(op, name)); }
static inline bool attr_is(const Op *op, const char *name, const char *text) {
    return text_equal(attr_text(op, name), text);
}
// DT_NONE where it is left undefined.
static inline DType attr_dtype(const Op *op, const char *name) { return dtype_from_name(attr_text(op, name)); }
Shape attr_shape(const Op *op, const char *name);
Attr attr_of_dims(Module *module, const char *name, int count, const Dim *const *dims);
Attr attr_of_ints(Module *module, const char *name, int count, const int64_t *integers);
