// What the parts of the ONNX reader share. Each function that can fail reports its own error.
#pragma once

#include "ir/onnx/onnx.pb-c.h"
#include "ir/paddle/family.h"

extern const OpKind OP_ONNX_INPUT[1], OP_ONNX_IF[1], OP_ONNX_REFUSED[1];

typedef struct {
    Module *module;
    bool has_folder, lacks_any; // of the ops that it has met
    Map functions;              // by domain, name and overload
    Map elements;               // for a constant that was widened as it was read, the code of its type in the file
    Map parameter_names;        // those that are taken
    int node_count, depth;
} Reader;

// A graph, or one call of a function.
typedef struct Scope {
    Reader *reader;
    struct Scope *outer; // whose names it sees
    Builder *builder;    // where its next op goes
    Map names;
    const Map *arguments; // the attributes of the call that it lies in
    int64_t opset;        // of the standard's ops
} Scope;

// A node whose attributes that refer to a call's are resolved.
typedef struct {
    const Onnx__Node *text;
    VEC(Onnx__Attribute) attributes;
    Location location;
    Values inputs, outputs;
} Node;

// read_graph.c

// Null where the bytes are no such message.
void *unpack_message(Module *module, const ProtobufCMessageDescriptor *kind, const void *bytes, size_t size);
// Null after an error.
const Onnx__Model *unpack_model(Module *module, const void *bytes, size_t size);
// Builds the graph's ops in the block of `builder`, given its inputs, and gives its outputs.
MUST_CHECK bool read_subgraph(Scope *outer, Builder *builder, const Onnx__Graph *graph, Values inputs, Values *outputs);
const Onnx__Attribute *node_attribute(const Node *node, const char *name);
// An op of the named kind with one result, which it returns. Operands may be null.
Value *build_named(Builder *b, const char *kind, int count, Value *const *operands);
#define BUILD(b, kind, ...) build_named(b, kind, COUNT(((Value *[]){__VA_ARGS__})), (Value *[]){__VA_ARGS__})
// A value that fails when it is inferred, so that the ops that irc lacks are listed first.
Value *build_refusal(Builder *b, const char *format, ...) PRINTF_LIKE(2, 3);

// read_node.c
MUST_CHECK bool read_plain_node(Scope *scope, Node *node);
// Marks the products of integers that are only cast to floats, whose sums may then be rounded as a float's are.
void relax_integer_products(Module *module);

// read_control.c
MUST_CHECK bool read_if(Scope *scope, Node *node);
MUST_CHECK bool read_loop(Scope *scope, Node *node);
MUST_CHECK bool read_scan(Scope *scope, Node *node);
MUST_CHECK bool read_sequence(Scope *scope, Node *node);
MUST_CHECK bool read_split_sequence(Scope *scope, Node *node);
// An op that takes the operands and the attributes of a SplitToSequence, and then a position.
Value *build_on_split(Builder *b, const char *kind, const Node *split, Value *position);

// read_tensor.c

const char *element_name(int64_t code);
// DT_NONE where irc has no such dtype.
DType element_dtype(int64_t code);
Value *build_scalar(Builder *b, DType type, int64_t value);
// These give null after an error. `name` is that of the parameter, if the tensor becomes one.
Value *read_tensor(Reader *r, Builder *b, const Onnx__Tensor *tensor, const char *name);
Value *read_sparse_tensor(Reader *r, Builder *b, const Onnx__Sparse *sparse, const char *name);
// The tensor that an attribute holds, as numbers or in any other way.
Value *read_attribute_tensor(Reader *r, Builder *b, const Onnx__Attribute *attribute, const char *name);

// external_data.c

const char *external_file_name(const Onnx__Tensor *tensor);
// Whether the model has a file of that name, in a place where it may. This reports nothing.
bool is_external_file(Module *module, const char *name);
// `size` bytes that the module owns, or null.
void *read_external_data(Reader *r, Location location, const Onnx__Tensor *tensor, size_t size);

// The kinds of attribute.
enum { HOLDS_REAL = 1, HOLDS_INTEGER, HOLDS_TEXT, HOLDS_TENSOR, HOLDS_GRAPH, HOLDS_REALS, HOLDS_INTEGERS, HOLDS_TEXTS };
