// The structure of an ONNX file: its graphs, the names in them, and the functions that they call, which are inlined.
#include "ir/limits.h"
#include "ir/onnx/onnx.h"
#include "ir/onnx/reader.h"
#include "ir/report.h"

#include <ctype.h>

enum { NEWEST_OPSET = 29, LONGEST_DETOUR = 1000 };

// Large pieces are the bytes of tensors, which so become weights where they lie, or else are released.
static void *allocate(void *module, size_t size) {
    enum { LARGE = 4096 };
    void *memory = size < LARGE ? arena_allocate(&((Module *)module)->arena, size) : module_allocate(module, size);
    if (!memory)
        out_of_memory();
    return memory;
}

static void keep(void *module, void *memory) {}

void *unpack_message(Module *module, const ProtobufCMessageDescriptor *kind, const void *bytes, size_t size) {
    return protobuf_c_message_unpack(kind, &(ProtobufCAllocator){allocate, keep, module}, size, bytes);
}

const Onnx__Model *unpack_model(Module *module, const void *bytes, size_t size) {
    const Onnx__Model *model = unpack_message(module, &onnx__model__descriptor, bytes, size);
    if (model && model->graph && model->n_opsets)
        return model;
    program_error(module, "it is not a whole ONNX model: the file is cut short or damaged");
    return NULL;
}

Value *build_named(Builder *b, const char *kind, int count, Value *const *operands) {
    Op *op = build_op(b, op_kind_named(b->module, kind));
    for (int i = 0; i < count; i++)
        op_add_operand(op, operands[i]);
    return op_add_result(op, (Type){0});
}

Value *build_refusal(Builder *b, const char *format, ...) {
    Op *op = build_op(b, OP_ONNX_REFUSED);
    WITH_ARGUMENTS(format, set_string(op, "cause", arena_vprintf(&b->module->arena, format, arguments)));
    return op_add_result(op, (Type){0});
}

// ---- Names

// What gives a name its value. That is built when the name is first used, if its turn has not come by then.
typedef struct {
    const Onnx__Tensor *tensor;
    const Onnx__Sparse *sparse;
    const Onnx__Node *node;
    int position;
    enum { WAITING, UNDER_WAY, DONE } state;
} Source;

typedef struct {
    Value *value;
    Source *source;
} Binding;

// As the text form can spell it, and apart from the numbers that values without names are given.
static void give_name(Value *value, const char *name) {
    if (!value || value->name || !*name)
        return;
    char *spelt = module_text(module_of(value), "%s%s", isdigit((unsigned char)*name) ? "_" : "",
                              name + (*name == '/' && isalpha((unsigned char)name[1])));
    for (char *c = spelt; *c; c++)
        *c = (char)(isalnum((unsigned char)*c) || *c == '.' ? *c : '_');
    value->name = spelt;
}

static bool declare(Scope *scope, const char *name, Binding binding) {
    Module *module = scope->reader->module;
    if (!*name)
        return true;
    if (map_find_text(&scope->names, name))
        return error_at(module, (Location){.position = binding.source ? binding.source->position : 0},
                        "'%s' is defined twice", name);
    map_put_text(&module->scratch, &scope->names, name,
                 memcpy(NEW(&module->scratch, Binding, 1), &binding, sizeof binding));
    give_name(binding.value, name);
    return true;
}

static Source *new_source(Scope *scope, Source source) {
    return memcpy(NEW(&scope->reader->module->scratch, Source, 1), &source, sizeof source);
}

static bool read_node(Scope *scope, Source *source);

// An empty name is an absent operand.
static bool look_up(Scope *scope, Location location, const char *name, Value **value) {
    Reader *r = scope->reader;
    Binding *binding = NULL;
    while (*name && !(binding = map_find_text(&scope->names, name)) && scope->outer)
        scope = scope->outer;
    *value = NULL;
    if (!binding)
        return !*name || error_at(r->module, location, "nothing defines '%s'", name);
    Source *source = binding->source;
    if (source && source->state == UNDER_WAY)
        return error_at(r->module, location, "'%s' is computed from itself", name);
    if (source && source->state == WAITING && source->node && !read_node(scope, source))
        return false;
    if (source && source->state == WAITING) {
        Builder b = *scope->builder;
        b.location = location;
        source->state = DONE;
        binding->value =
            source->tensor ? read_tensor(r, &b, source->tensor, name) : read_sparse_tensor(r, &b, source->sparse, name);
        give_name(binding->value, name);
    }
    *value = binding->value;
    return !r->module->errors;
}

static bool look_up_all(Scope *scope, Location location, size_t count, char *const *names, Values *values) {
    for (size_t i = 0; i < count; i++) {
        Value *value;
        if (!look_up(scope, location, names[i], &value))
            return false;
        PUSH(&scope->reader->module->scratch, *values, value);
    }
    return true;
}

// ---- Nodes

static bool is_standard(const char *domain) { return !*domain || text_equal(domain, "ai.onnx"); }
static bool is_op(const Onnx__Node *node, const char *names) {
    return is_standard(node->domain) && text_is_one_of(node->op, names);
}

static int64_t standard_opset(size_t count, Onnx__Opset *const *opsets, int64_t otherwise) {
    for (size_t i = 0; i < count; i++)
        if (is_standard(opsets[i]->domain))
            return opsets[i]->version;
    return otherwise;
}

const Onnx__Attribute *node_attribute(const Node *node, const char *name) {
    FOR_EACH (attribute, node->attributes)
        if (text_equal(attribute->name, name))
            return attribute;
    return NULL;
}

// One that refers to an attribute that the call lacks is left out.
static void resolve_attributes(const Scope *scope, Node *node) {
    for (size_t i = 0; i < node->text->n_attributes; i++) {
        const Onnx__Attribute *own = node->text->attributes[i];
        const Onnx__Attribute *meant = *own->reference ? map_find_text(scope->arguments, own->reference) : own;
        if (!meant)
            continue;
        PUSH(&scope->reader->module->scratch, node->attributes, *meant);
        node->attributes.items[node->attributes.count - 1].name = own->name;
    }
}

// Nodes should stand in the order of their use, but some files have them otherwise.
static bool read_nodes(Scope *scope, size_t count, Onnx__Node *const *nodes) {
    Reader *r = scope->reader;
    Source *sources = NEW(&r->module->scratch, Source, count);
    for (size_t i = 0; i < count; i++) {
        if (!count_op(r->module, (Location){0}, &r->node_count))
            return false;
        sources[i] = (Source){.node = nodes[i], r->node_count};
        for (size_t k = 0; k < nodes[i]->n_outputs; k++)
            if (!declare(scope, nodes[i]->outputs[k], (Binding){.source = &sources[i]}))
                return false;
    }
    for (size_t i = 0; i < count; i++)
        if (sources[i].state == WAITING && !is_op(nodes[i], "Constant SplitToSequence") &&
            !read_node(scope, &sources[i]))
            return false;
    return true;
}

static const char *function_key(Module *module, const char *domain, const char *name, const char *overload) {
    return arena_printf(&module->scratch, "%s\n%s\n%s", is_standard(domain) ? "" : domain, name, overload);
}

static bool read_call(Scope *caller, Node *node, const Onnx__Function *function) {
    Module *module = caller->reader->module;
    Map arguments = {0};
    Scope scope = {caller->reader, NULL, caller->builder, .arguments = &arguments,
                   standard_opset(function->n_opsets, function->opsets, caller->opset)};
    if ((size_t)node->inputs.count > function->n_inputs)
        return error_at(module, node->location, "its function takes %zu inputs, not %d", function->n_inputs,
                        node->inputs.count);
    for (size_t i = 0; i < function->n_defaults; i++)
        map_put_text(&module->scratch, &arguments, function->defaults[i]->name, function->defaults[i]);
    FOR_EACH (attribute, node->attributes)
        map_put_text(&module->scratch, &arguments, attribute->name, attribute);
    for (size_t i = 0; i < function->n_inputs; i++)
        if (!declare(&scope, function->inputs[i],
                     (Binding){.value = i < (size_t)node->inputs.count ? node->inputs.items[i] : NULL}))
            return false;
    return read_nodes(&scope, function->n_nodes, function->nodes) &&
           look_up_all(&scope, node->location, function->n_outputs, function->outputs, &node->outputs);
}

// One piece of a tensor that is split is cut from that tensor, and the sequence is never made.
static const Onnx__Node *split_behind(const Scope *scope, const Onnx__Node *node) {
    const Binding *binding =
        is_op(node, "SequenceAt") && node->n_inputs == 2 ? map_find_text(&scope->names, node->inputs[0]) : NULL;
    const Onnx__Node *split = binding && binding->source ? binding->source->node : NULL;
    return split && is_op(split, "SplitToSequence") ? split : NULL;
}

static bool read_piece(Scope *scope, Node *node, const Onnx__Node *text) {
    Node split = {.text = text};
    resolve_attributes(scope, &split);
    if (!look_up_all(scope, node->location, 1, &node->text->inputs[1], &node->inputs) ||
        !look_up_all(scope, node->location, text->n_inputs, text->inputs, &split.inputs))
        return false;
    scope->builder->location = node->location;
    PUSH(&scope->reader->module->scratch, node->outputs,
         build_on_split(scope->builder, "onnx.piece", &split, node->inputs.items[0]));
    return true;
}

// Any other is read as one op.
static const struct {
    const char *op;
    bool (*read)(Scope *scope, Node *node);
} special_nodes[] = {{"If", read_if},
                     {"Loop", read_loop},
                     {"Scan", read_scan},
                     {"SequenceConstruct", read_sequence},
                     {"SplitToSequence", read_split_sequence}};

static bool build_node(Scope *scope, Node *node) {
    Reader *r = scope->reader;
    const Onnx__Node *text = node->text;
    if (split_behind(scope, text))
        return read_piece(scope, node, split_behind(scope, text));
    resolve_attributes(scope, node);
    if (!look_up_all(scope, node->location, text->n_inputs, text->inputs, &node->inputs))
        return false;
    scope->builder->location = node->location;
    const Onnx__Function *function =
        map_find_text(&r->functions, function_key(r->module, text->domain, text->op, text->overload));
    if (function)
        return read_call(scope, node, function);
    if (is_op(text, "Identity") && node->inputs.count == 1)
        return node->outputs = node->inputs, true;
    for (int i = 0; i < COUNT(special_nodes); i++)
        if (is_op(text, special_nodes[i].op))
            return special_nodes[i].read(scope, node);
    return read_plain_node(scope, node);
}

static bool read_node(Scope *scope, Source *source) {
    Reader *r = scope->reader;
    Module *module = r->module;
    const Onnx__Node *text = source->node;
    Node node = {text,
                 .location = {.position = source->position,
                              module_text(module, "%s.%s", is_standard(text->domain) ? "onnx" : text->domain, text->op),
                              *text->name ? module_text(module, "%s", text->name) : NULL}};
    if (++r->depth > LONGEST_DETOUR)
        return error_at(module, node.location,
                        "over %d nodes in a row are out of order, or functions call each other without end",
                        LONGEST_DETOUR);
    source->state = UNDER_WAY;
    if (!build_node(scope, &node))
        return false;
    source->state = DONE;
    r->depth--;
    for (size_t i = 0; i < text->n_outputs; i++) {
        if (!*text->outputs[i])
            continue;
        if (i >= (size_t)node.outputs.count)
            return error_at(module, node.location, "it names %zu outputs, but has %d", text->n_outputs,
                            node.outputs.count);
        ((Binding *)map_find_text(&scope->names, text->outputs[i]))->value = node.outputs.items[i];
        give_name(node.outputs.items[i], text->outputs[i]);
    }
    return true;
}

// ---- Graphs

// An input of the same name comes first.
static bool declare_initializers(Scope *scope, const Onnx__Graph *graph) {
    for (size_t i = 0; i < graph->n_initializers + graph->n_sparse_initializers; i++) {
        const Onnx__Sparse *sparse =
            i < graph->n_initializers ? NULL : graph->sparse_initializers[i - graph->n_initializers];
        const Onnx__Tensor *named = sparse ? sparse->values : graph->initializers[i];
        const Binding *input = named ? map_find_text(&scope->names, named->name) : NULL;
        if (named && !(input && !input->source) &&
            !declare(scope, named->name,
                     (Binding){.source = new_source(scope, (Source){sparse ? NULL : named, .sparse = sparse})}))
            return false;
    }
    return true;
}

static bool read_body(Scope *scope, const Onnx__Graph *graph, Values *outputs) {
    Location location = scope->builder->location;
    if (!read_nodes(scope, graph->n_nodes, graph->nodes))
        return false;
    for (size_t i = 0; i < graph->n_outputs; i++) {
        if (!look_up_all(scope, location, 1, &graph->outputs[i]->name, outputs))
            return false;
        if (!outputs->items[i])
            return error_at(scope->reader->module, location, "output %zu of graph '%s' has no value", i, graph->name);
    }
    scope->builder->location = location;
    return true;
}

bool read_subgraph(Scope *outer, Builder *builder, const Onnx__Graph *graph, Values inputs, Values *outputs) {
    Scope scope = {outer->reader, outer, builder, .arguments = outer->arguments, outer->opset};
    int depth = 0;
    for (const Block *block = builder->block; block->owner; block = block->owner->block)
        depth++;
    if (depth > MAX_NESTING)
        return error_at(builder->module, builder->location, "graphs are nested more than %d deep", MAX_NESTING);
    if (graph->n_inputs != (size_t)inputs.count)
        return error_at(builder->module, builder->location, "its graph must have %d inputs, not %zu", inputs.count,
                        graph->n_inputs);
    for (int i = 0; i < inputs.count; i++)
        if (!declare(&scope, graph->inputs[i]->name, (Binding){.value = inputs.items[i]}))
            return false;
    *outputs = (Values){0};
    return declare_initializers(&scope, graph) && read_body(&scope, graph, outputs);
}

// What keeps an input or an output from being a tensor of irc's, or null.
static const char *foreign_type(const Onnx__Port *port) {
    const Onnx__Port__Type *type = port->type;
    if (type && type->dense)
        return element_dtype(type->dense->element) ? NULL : element_name(type->dense->element);
    if (!type)
        return "undefined";
    return type->has_sequence ? "a sequence" : type->has_map ? "a map" : type->has_maybe ? "an optional" : "undefined";
}

// Of a dense tensor. Its rank is 0 where the file gives none.
static Type *port_type(Module *module, const Onnx__Port *port) {
    const Onnx__Port__Shape *given = port->type->dense->shape;
    Type *type = NEW(&module->arena, Type, 1);
    *type = tensor_type(element_dtype(port->type->dense->element), (Shape){0});
    for (size_t i = 0; given && i < given->n_extents; i++) {
        bool is_fixed = given->extents[i]->has_value && given->extents[i]->value >= 0;
        shape_append(&type->shape, dim_constant(&module->dims, is_fixed ? given->extents[i]->value : -1));
    }
    return type;
}

static Value *read_input(Builder *b, const Onnx__Port *port) {
    Module *module = b->module;
    if (foreign_type(port))
        return build_refusal(b, "the type of input '%s' is %s, which is not supported", port->name, foreign_type(port));
    const Onnx__Port__Shape *given = port->type->dense->shape;
    if (given && given->n_extents > MAX_FILE_RANK)
        return build_refusal(b, "input '%s' has over %d axes", port->name, MAX_FILE_RANK);
    const char *names = "";
    for (size_t i = 0; given && i < given->n_extents; i++)
        names = module_text(module, "%s%s%s", names, i ? "," : "",
                            strpbrk(given->extents[i]->name, ",\\\n") ? "" : given->extents[i]->name);
    Op *op = build_op(b, OP_ONNX_INPUT);
    set_string(op, "name", module_text(module, "%s", port->name));
    set_string(op, "extent_names", names);
    set_bool(op, "lacks_rank", !given);
    op_add_result(op, (Type){0})->declared = port_type(module, port);
    return result(op, 0);
}

// Old files list their weights among the inputs too.
static bool read_main_graph(Scope *scope, const Onnx__Graph *graph) {
    Builder *b = scope->builder;
    Values outputs = {0};
    if (!declare_initializers(scope, graph))
        return false;
    for (size_t i = 0; i < graph->n_inputs; i++) {
        const Binding *weights = map_find_text(&scope->names, graph->inputs[i]->name);
        if (!(weights && weights->source) &&
            !declare(scope, graph->inputs[i]->name, (Binding){.value = read_input(b, graph->inputs[i])}))
            return false;
    }
    if (!read_body(scope, graph, &outputs))
        return false;
    for (int i = 0; i < outputs.count; i++) {
        const Onnx__Port *port = graph->outputs[i];
        const char *foreign = foreign_type(port);
        Value *value =
            foreign && !text_equal(foreign, "undefined")
                ? build_refusal(b, "the type of output '%s' is %s, which is not supported", port->name, foreign)
                : outputs.items[i];
        Op *fetch = build_op_on(b, OP_FETCH, value);
        set_string(fetch, "name", module_text(b->module, "%s", port->name));
        set_int(fetch, "col", i);
        // Exporters get these types wrong, so they serve only where none can be inferred.
        const Onnx__Port__Shape *given = foreign ? NULL : port->type->dense->shape;
        if (scope->reader->lacks_any && given && given->n_extents <= MAX_FILE_RANK)
            op_add_result(fetch, (Type){0})->declared = port_type(b->module, port);
    }
    return true;
}

bool read_onnx(Module *module, const void *bytes, size_t size, bool has_folder) {
    const Onnx__Model *model = unpack_model(module, bytes, size);
    if (!model)
        return false;
    Reader r = {module, .has_folder = has_folder};
    for (size_t i = 0; i < model->n_functions; i++) {
        const Onnx__Function *f = model->functions[i];
        map_put_text(&module->scratch, &r.functions, function_key(module, f->domain, f->name, f->overload), f);
    }
    Scope scope = {&r, NULL, &(Builder){module, .block = module->body}, .arguments = &(Map){0},
                   standard_opset(model->n_opsets, model->opsets, NEWEST_OPSET)};
    if (scope.opset > NEWEST_OPSET && !module->is_quiet)
        warn_that(module->path, "its opset is %ld; irc takes each op to mean what it does in opset %d", scope.opset,
                  NEWEST_OPSET);
    if (!read_main_graph(&scope, model->graph))
        return false;
    relax_integer_products(module);
    return true;
}
