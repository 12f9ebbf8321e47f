// The IR: a module is one block of ops in SSA form, and an op may hold further blocks.
#pragma once

#include "ir/dtype.h"
#include "ir/shape.h"

typedef struct Block Block;
// irc_pass.h has these five as opaque types, by the names of their structs.
typedef struct irc_rewriter Builder;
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
static inline int location_number(const Location *location) {
    return location->line ? location->line : location->position;
}

typedef enum { TYPE_NONE, TYPE_TENSOR, TYPE_LIST, TYPE_ARRAY, TYPE_UNSUPPORTED } TypeKind;

// An array has the dtype and extents of its elements, with -1 where these may differ, and no dtype while it must be
// empty.
typedef struct Type {
    TypeKind kind;
    DType dtype;
    Shape shape; // in a declared type, constants with -1 for an open extent
    VEC(const struct Type *) items;
    const char *spelling;     // of a type that was read from text, or is unsupported
    const struct Type *parts; // of a complex type, which only a file has: that of its real and its imaginary part
} Type;

static inline Type tensor_type(DType dtype, Shape shape) { return (Type){TYPE_TENSOR, dtype, .shape = shape}; }
bool type_equal(const Type *a, const Type *b);
// For a reader: `type` with the dtype that `element` names. Without one, a tensor is unsupported.
Type with_named_dtype(Arena *arena, Type type, const char *element);

typedef VEC(Op *) Ops;
typedef VEC(Value *) Values;
typedef VEC(const Dim *) Dims;

struct irc_value {
    Op *op; // null for a block's argument
    Block *block;
    const char *name;
    VEC(Op *) users;      // once for each use
    int latest_dropped;   // an index into the users
    bool is_read;         // its contents are symbols, which the run reads from the tensor
    Type type;            // inferred
    const Type *declared; // what the file says, if anything
    const char *memory;   // the memory that it lies in, if that is not the usual one; text has it before the type

    // The elements of a small integer tensor, where inference knows them; this is how shape arithmetic is followed.
    const Dim **contents;
    const double *reals; // likewise of floats, which are then constant
    Values items;        // of a list that a split makes, its tensors, which are no op's results; of an array, its parts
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
    bool is_rounded; // a real whose text may have lost digits; see may_have_lost_digits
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

// What code may ask about an op that it does not know.
enum {
    IS_INPUT = 1 << 0,     // with the attribute `name`
    IS_OUTPUT = 1 << 1,    //
    IS_PARAMETER = 1 << 2, // it has `weights`
    IS_STORE = 1 << 3,     // it keeps its first operand for the next run, as the value of its second
    IS_BRANCH = 1 << 4,    // it takes a condition, and has two blocks
    IS_LOOP = 1 << 5,      // it takes a condition and the values that it carries, and its block yields the same
    IS_YIELD = 1 << 6,     //
    IS_LIST = 1 << 7,      // its result is the list of its operands
    IS_FILL = 1 << 8,      // each element is its attribute `value`
    HAS_EFFECT = 1 << 9,   // it stays though nothing uses it
    IS_CORE = 1 << 10,     // it is lowered: it carries its types, and its expressions load its further operands
    HAS_BODY = 1 << 11,    // it has one block, which runs once and yields its results
    FIRST_CORE_TRAIT = 1 << 12,
    FIRST_SOURCE_TRAIT = 1 << 22, // where the dialects go on
    IS_CONTROL_FLOW = IS_BRANCH | IS_LOOP | IS_YIELD,
    IS_BOUNDARY = IS_INPUT | IS_OUTPUT | IS_STORE,
    IS_STRUCTURE = IS_BOUNDARY | IS_CONTROL_FLOW | IS_PARAMETER | IS_LIST | HAS_EFFECT,
};

// Sets the types of an op's results, or checks those of a core op; see infer.h. Returns false after an error.
typedef bool Inference(Op *op);
// Builds core ops before the op and returns its first result, or null after an error.
typedef Value *Lowering(Builder *b, Op *op);

// The description of an op. signature.h explains the three lists, and has the macro that defines one.
typedef struct {
    const char *name, *operands, *attributes, *results;
    Inference *infer; // null where there is nothing to do, as is the next
    Lowering *lower;
    unsigned traits;
    bool (*expand)(Builder *b, Op *op, void *context); // in place of `lower`: a pattern that may build ops of any kind
    Shape (*steps)(const Op *op); // of a kernel: the loops that each element of the result takes, if any
    const char *source_name;      // of a core op that another dialect has as well: patterns match it by that name too
} OpKind;

// The habits of the files in which a program came.
typedef struct {
    // Gives a newly read op its kind, from a name in any spelling.
    void (*identify)(Op *op, const char *name);
    // An op that stands for the number or the list that a file gives as an attribute in place of an operand.
    Value *(*build_literal)(Builder *b, Attr value);
    // Compares a result's declared type with its inferred one.
    bool (*check_declared)(Op *op, Value *value);
    // Gives the first result of an op that was just inferred its contents, if those follow from its operands'.
    void (*follow_elements)(Op *op);
    void (*note_replacement)(const Value *value, Value *replacement);
    const char *inert_attributes; // that any op may have, and that have no bearing on its results
    const char *array_type;       // as it is printed
} Dialect;

typedef enum { CHECK_EQUAL, CHECK_AT_MOST, CHECK_BROADCASTS } Relation;

// Something about extents that inference needed and could not prove. `{0}` and `{1}` in the message stand for a and b.
typedef struct {
    Relation relation;
    const Dim *a, *b;
    const char *message;
    bool after; // it is about the op's results
} Check;

struct irc_op {
    const OpKind *kind;
    const char *name;
    Location location;
    Values operands, results; // an absent operand is null
    Attrs attrs;
    VEC(Block *) blocks; // one for each region
    VEC(Check) checks;
    const void *weights; // of a parameter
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
    Strings further_paths;     // of the files that the program has had read, such as external weights
    const Dialect *dialect;
    const Map *op_kinds; // by name
    int errors;          // reported so far
    bool is_quiet;       // they are only counted
    int64_t edits;       // grows with each change to the ops
    int64_t next_name;
    bool is_lowered; // to core ops, whose extents may name symbols that no operand of theirs brings
    const Op *focus; // the op that an inference or a pattern is working on
    Arena scratch;   // emptied after each pass
    Map tables, pass_tables;
};

Module *module_create(const char *path, const Dialect *dialect, const Map *op_kinds);
void module_destroy(Module *module);
// Zeroed memory for tensor data, or null if there is not enough.
void *module_allocate(Module *module, size_t size);
#define module_text(module, ...) arena_printf(&(module)->arena, __VA_ARGS__)
// Frees the tensor data that no op refers to.
void module_release_unused_data(Module *module);

// What a dialect or a pass learns, it keeps in a struct of its own, which these give it, zeroed at first. The second
// lasts until the pass ends.
#define MODULE_TABLE(module, type) ((type *)find_table(&(module)->arena, &(module)->tables, #type, sizeof(type)))
#define PASS_TABLE(module, type) ((type *)find_table(&(module)->scratch, &(module)->pass_tables, #type, sizeof(type)))
void *find_table(Arena *arena, Map *tables, const char *name, size_t size);

// Diagnostics. Those for errors return false, so that a caller can return them.
bool error_at(Module *module, Location location, const char *format, ...) PRINTF_LIKE(3, 4);
#define program_error(module, ...) error_at(module, (Location){0}, __VA_ARGS__)
bool error_in_file(Module *module, const char *path, const char *format, ...) PRINTF_LIKE(3, 4);
bool op_error(const Op *op, const char *format, ...) PRINTF_LIKE(2, 3);
void op_warning(const Op *op, const char *format, ...) PRINTF_LIKE(2, 3);
void note_at(Module *module, Location location, const char *format, ...) PRINTF_LIKE(3, 4);
// Between these two, errors are neither shown nor counted. The second returns whether there was none.
typedef struct {
    Module *module;
    int errors;
    bool was_quiet;
} Quiet;
Quiet begin_quiet(Module *module);
bool end_quiet(Quiet quiet);
// `message` prefixed with the op's name and place, for a failure at run time.
const char *runtime_message(Module *module, Location location, const char *message);
// `text` with each { doubled, so that a name in a check's message is not taken for a mark.
const char *message_literal(Arena *arena, const char *text);
// The op and its place, as plain text.
const char *runtime_name(const Op *op);
// Records that `op` now also does the work of the op at `other`. Messages keep pointing where they did.
void op_absorb_location(Op *op, Location other);
// The ops that the user wrote and that this one came from.
typedef VEC(const Location *) Locations;
Locations op_sources(Arena *arena, const Op *op);
// The first few of them, as "conv2d:12 relu:14".
const char *sources_text(const Op *op);

// The loop variable may be erased or moved in the body. Ops that the body inserts next to it are not visited.
#define FOR_OPS(op, block) for (Op *op = (block)->first, *op##_next; op && (op##_next = op->next, 1); op = op##_next)
#define FOR_OPS_BACKWARDS(op, block)                                                                                   \
    for (Op *op = (block)->last, *op##_next; op && (op##_next = op->previous, 1); op = op##_next)

// Calls `visit` on every op in program order, an op before those inside it, until it returns false.
bool walk_ops(Block *block, bool (*visit)(Op *op, void *context), void *context);
// The ops that have any of the traits, or all if that is 0, in the same order.
Ops list_ops(Arena *arena, Block *block, unsigned traits);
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
static inline const Dim *constant(const Op *op, int64_t value) { return dim_constant(&op->module->dims, value); }
static inline const Dim *volume(Module *module, Shape extents) { return shape_count(&module->dims, extents); }
static inline const Dim *offset_in(Module *m, Shape extents, Shape at) { return shape_offset(&m->dims, extents, at); }
// The loop indices over a tensor.
static inline Shape indices_of(const Value *value) { return shape_indices(shape(value), 0); }
static inline bool has_trait(const Op *op, unsigned any) { return op && op->kind->traits & any; }
static inline bool is_input(const Op *op) { return has_trait(op, IS_INPUT); }
static inline bool is_output(const Op *op) { return has_trait(op, IS_OUTPUT); }
static inline bool is_store(const Op *op) { return has_trait(op, IS_STORE); }
static inline bool is_branch(const Op *op) { return has_trait(op, IS_BRANCH); }
static inline bool is_loop(const Op *op) { return has_trait(op, IS_LOOP); }
static inline bool is_yield(const Op *op) { return has_trait(op, IS_YIELD); }
static inline bool is_core(const Op *op) { return has_trait(op, IS_CORE); }
static inline bool is_any_of(const Op *op, const OpKind *const *kinds) {
    while (*kinds && *kinds != op->kind)
        kinds++;
    return *kinds;
}
#define IS_ANY_OF(op, ...) is_any_of(op, (const OpKind *[]){__VA_ARGS__, NULL})
static inline bool defined_by(const Value *value, const OpKind *kind) { return value->op && value->op->kind == kind; }
// The extent along `axis` if this value brings it into the program, and otherwise null.
static inline const Dim *bound_symbol(const Value *value, int axis) {
    return value->symbols ? value->symbols[axis] : NULL;
}
void bind_symbol(Value *value, int axis, const Dim *symbol);
Module *module_of(const Value *value);
static inline Module *module_of_dim(const Dim *dim) { return (Module *)((char *)dim->pool - offsetof(Module, dims)); }
const Dim *element_count(const Value *value);
const Dim *byte_count(const Value *value);
// The name after the `%`; a value that has none gets a number that no other has.
const char *value_name(Value *value);
// The op that is the value's only user, however often it uses it.
Op *sole_user(const Value *value);
// The first of the op's results that has a user, or null.
Value *used_result(const Op *op);
// Whether the value is a parameter that the program writes.
bool is_state(const Value *value);

// Attributes. The typed getters are for verified ops, which have every attribute of their kind.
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
// A list's items, or else the attribute itself, if there is one.
static inline Attrs attr_items(Attr *attr) {
    return attr && attr->kind == ATTR_LIST ? (Attrs){attr->list.items, attr->list.count, 0}
                                           : (Attrs){attr, attr != NULL, 0};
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
static inline void set_int(Op *op, const char *name, int64_t n) { attr_set(op, (Attr){name, ATTR_INT, .integer = n}); }
static inline void set_bool(Op *op, const char *name, bool is) { attr_set(op, (Attr){name, ATTR_BOOL, .integer = is}); }
static inline void set_word(Op *op, const char *name, const char *s) {
    attr_set(op, (Attr){name, ATTR_WORD, .text = s});
}
static inline void set_string(Op *op, const char *key, const char *s) {
    attr_set(op, (Attr){key, ATTR_STRING, .text = s});
}
void set_ints(Op *op, const char *name, int count, const int64_t *integers);
void set_dim_list(Op *op, const char *name, int count, const Dim *const *dims);
static inline void set_dims(Op *op, const char *name, Shape dims) { set_dim_list(op, name, dims.rank, dims.dims); }
