// If, Loop and Scan, as irc's own branches and loops. A sequence is a tensor array, as is what a loop gathers.
#include "ir/onnx/reader.h"

static const Onnx__Graph *graph_of(const Scope *scope, const Node *node, const char *name) {
    Module *module = scope->reader->module;
    const Onnx__Attribute *attribute = node_attribute(node, name);
    const Onnx__Graph *graph =
        attribute && attribute->has_graph
            ? unpack_message(module, &onnx__graph__descriptor, attribute->graph.data, attribute->graph.len)
            : NULL;
    if (!graph)
        error_at(module, node->location, "its graph '%s' is missing or damaged", name);
    return graph;
}

// What the graph first uses of the scopes around it is built before its owner.
static bool read_block(Scope *scope, Op *owner, Builder *inner, const Onnx__Graph *graph, Values inputs,
                       Values *outputs) {
    Builder outer = *scope->builder;
    scope->builder->before = owner;
    bool ok = read_subgraph(scope, inner, graph, inputs, outputs);
    *scope->builder = outer;
    return ok;
}

static void build_yield(Builder *b, Values values) {
    Op *yield = build_op(b, OP_YIELD);
    FOR_EACH (value, values)
        op_add_operand(yield, *value);
}

bool read_if(Scope *scope, Node *node) {
    Module *module = scope->reader->module;
    Op *op = build_op(scope->builder, OP_ONNX_IF);
    FOR_EACH (input, node->inputs)
        op_add_operand(op, *input);
    for (int i = 0; i < 2; i++) {
        const Onnx__Graph *graph = graph_of(scope, node, i ? "else_branch" : "then_branch");
        Builder inner = {module, op_add_block(op), NULL, node->location};
        Values outputs;
        if (!graph || !read_block(scope, op, &inner, graph, (Values){0}, &outputs))
            return false;
        build_yield(&inner, outputs);
        while (op->results.count < outputs.count)
            PUSH(&module->scratch, node->outputs, op_add_result(op, (Type){0}));
    }
    return true;
}

// A `while` that carries the number of turns made, the node's state, and an array for each output that is gathered.
typedef struct {
    Op *op;
    Builder body;
    Value *limit, *turn;
    int states, gathered;
} Loop;

static Value *build_going_on(Builder *b, Value *turn, Value *limit, Value *condition) {
    return BUILD(b, "onnx.goes_on", turn, limit, condition);
}

static bool begin_loop(Builder *b, Loop *loop, Value *condition, Value *const *states) {
    Values carried = {0};
    Arena *scratch = &b->module->scratch;
    if (loop->gathered < 0)
        return error_at(b->module, b->location, "its graph has too few outputs");
    PUSH(scratch, carried, build_scalar(b, DT_I64, 0));
    for (int i = 0; i < loop->states + loop->gathered; i++)
        PUSH(scratch, carried, i < loop->states ? states[i] : build_named(b, OP_CREATE_ARRAY->name, 0, NULL));
    loop->op = build_op_on(b, OP_WHILE, build_going_on(b, carried.items[0], loop->limit, condition));
    loop->body = (Builder){b->module, op_add_block(loop->op), NULL, b->location};
    FOR_EACH (value, carried) {
        op_add_operand(loop->op, *value);
        op_add_result(loop->op, (Type){0});
        block_add_arg(loop->body.block);
    }
    loop->turn = loop->body.block->args.items[0];
    return true;
}

static void end_loop(Builder *after, Loop *loop, Value *condition, Value *const *next, Values *outputs) {
    Builder *b = &loop->body;
    Arena *scratch = &b->module->scratch;
    Value *turn = BUILD(b, OP_ADD->name, loop->turn, build_scalar(b, DT_I64, 1));
    Values yielded = {0};
    PUSH(scratch, yielded, build_going_on(b, turn, loop->limit, condition));
    PUSH(scratch, yielded, turn);
    for (int i = 0; i < loop->states + loop->gathered; i++) {
        Value *array = b->block->args.items[i + 1], *last = result(loop->op, i + 1);
        PUSH(scratch, yielded, i < loop->states ? next[i] : BUILD(b, OP_ARRAY_WRITE->name, array, next[i], loop->turn));
        PUSH(scratch, *outputs, i < loop->states ? last : BUILD(after, "onnx.gathered", last));
    }
    build_yield(b, yielded);
}

// The graph may declare its first two inputs as vectors of one element.
static Value *as_declared(Builder *b, Value *scalar, const Onnx__Port *port) {
    const Onnx__Port__Dense *dense = port->type ? port->type->dense : NULL;
    if (!dense || !dense->shape || dense->shape->n_extents != 1)
        return scalar;
    Value *vector = BUILD(b, OP_RESHAPE->name, scalar);
    set_ints(vector->op, "shape", 1, (int64_t[]){1});
    return vector;
}

bool read_loop(Scope *scope, Node *node) {
    Arena *scratch = &scope->reader->module->scratch;
    const Onnx__Graph *graph = graph_of(scope, node, "body");
    while (node->inputs.count < 2)
        PUSH(scratch, node->inputs, NULL);
    if (!graph)
        return false;
    if (graph->n_inputs < 2)
        return error_at(scope->reader->module, node->location, "its graph has too few inputs");
    Loop loop = {.limit = node->inputs.items[0], .states = node->inputs.count - 2};
    loop.gathered = (int)graph->n_outputs - 1 - loop.states;
    if (!begin_loop(scope->builder, &loop, node->inputs.items[1], node->inputs.items + 2))
        return false;
    Values inputs = {0}, outputs;
    PUSH(scratch, inputs, as_declared(&loop.body, loop.turn, graph->inputs[0]));
    PUSH(scratch, inputs, as_declared(&loop.body, build_scalar(&loop.body, DT_BOOL, true), graph->inputs[1]));
    for (int i = 0; i < loop.states; i++)
        PUSH(scratch, inputs, loop.body.block->args.items[i + 1]);
    if (!read_block(scope, loop.op, &loop.body, graph, inputs, &outputs))
        return false;
    end_loop(scope->builder, &loop, outputs.items[0], outputs.items + 1, &node->outputs);
    return true;
}

// Gives the op the axis and the direction that the node lists for one of its inputs or outputs.
static Value *along_listed_axis(Value *value, const Node *node, const char *side, int index) {
    Module *module = module_of(value);
    const Onnx__Attribute *axes = node_attribute(node, module_text(module, "scan_%s_axes", side));
    const Onnx__Attribute *directions = node_attribute(node, module_text(module, "scan_%s_directions", side));
    set_int(value->op, "axis", axes && (size_t)index < axes->n_integers ? axes->integers[index] : 0);
    set_bool(value->op, "backwards",
             directions && (size_t)index < directions->n_integers && directions->integers[index]);
    return value;
}

bool read_scan(Scope *scope, Node *node) {
    Module *module = scope->reader->module;
    Builder *b = scope->builder;
    const Onnx__Attribute *count = node_attribute(node, "num_scan_inputs");
    if (scope->opset < 9)
        return error_at(module, node->location, "its form of opset 8, with a batch axis, is not supported");
    if (!count || count->integer < 1 || count->integer > node->inputs.count)
        return error_at(module, node->location,
                        "attribute 'num_scan_inputs' must be from 1 to the number of its inputs");
    const Onnx__Graph *graph = graph_of(scope, node, "body");
    if (!graph)
        return false;
    Loop loop = {.states = node->inputs.count - (int)count->integer};
    loop.gathered = (int)graph->n_outputs - loop.states;
    Value *const *scanned = node->inputs.items + loop.states;
    for (int i = 0; i < count->integer; i++)
        loop.limit = along_listed_axis(BUILD(b, "onnx.scan_length", scanned[i], loop.limit), node, "input", i);
    if (!begin_loop(b, &loop, NULL, node->inputs.items))
        return false;
    Values inputs = {0}, outputs;
    for (int i = 0; i < loop.states; i++)
        PUSH(&module->scratch, inputs, loop.body.block->args.items[i + 1]);
    for (int i = 0; i < count->integer; i++)
        PUSH(&module->scratch, inputs,
             along_listed_axis(BUILD(&loop.body, "onnx.scan_input", scanned[i], loop.turn), node, "input", i));
    if (!read_block(scope, loop.op, &loop.body, graph, inputs, &outputs))
        return false;
    end_loop(b, &loop, NULL, outputs.items, &node->outputs);
    for (int i = 0; i < loop.gathered; i++) {
        Value **output = &node->outputs.items[loop.states + i];
        *output = along_listed_axis(BUILD(b, "onnx.scan_output", *output, loop.limit), node, "output", i);
    }
    return true;
}

// ---- Sequences

bool read_sequence(Scope *scope, Node *node) {
    Builder *b = scope->builder;
    Value *array = build_named(b, OP_CREATE_ARRAY->name, 0, NULL);
    for (int i = 0; i < node->inputs.count; i++)
        array = BUILD(b, OP_ARRAY_WRITE->name, array, node->inputs.items[i], build_scalar(b, DT_I64, i));
    PUSH(&b->module->scratch, node->outputs, array);
    return true;
}

Value *build_on_split(Builder *b, const char *kind, const Node *split, Value *position) {
    Values inputs = split->inputs;
    Value *value =
        BUILD(b, kind, inputs.count ? inputs.items[0] : NULL, inputs.count > 1 ? inputs.items[1] : NULL, position);
    const Onnx__Attribute *axis = node_attribute(split, "axis"), *keeps = node_attribute(split, "keepdims");
    set_int(value->op, "axis", axis ? axis->integer : 0);
    set_bool(value->op, "keeps_axis", !keeps || keeps->integer);
    return value;
}

bool read_split_sequence(Scope *scope, Node *node) {
    Builder *b = scope->builder;
    Loop loop = {.limit = build_on_split(b, "onnx.piece_count", node, NULL), .states = 1};
    if (!begin_loop(b, &loop, NULL, (Value *[]){build_named(b, OP_CREATE_ARRAY->name, 0, NULL)}))
        return false;
    Value *piece = build_on_split(&loop.body, "onnx.piece", node, loop.turn);
    Value *longer = BUILD(&loop.body, OP_ARRAY_WRITE->name, loop.body.block->args.items[1], piece, loop.turn);
    end_loop(b, &loop, NULL, &longer, &node->outputs);
    return true;
}
