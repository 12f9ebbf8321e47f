#include "codegen/driver/picture.h"
#include "ir/formula.h"
#include "ir/paddle/family.h"
#include "ir/print.h"

typedef struct {
    Arena *arena;
    Graph graph;
    Map numbers; // op -> the number of its node, plus 1
} Drawing;

static bool is_left_out(const Drawing *d, const Op *op) {
    if (op->kind == OP_RESHAPE || op->kind == OP_COMBINE || op->kind == OP_CORE_VIEW) {
        FOR_EACH (value, op->operands)
            if (*value && (!(*value)->op || map_find_pointer(&d->numbers, (*value)->op)))
                return false;
        return true;
    }
    return op->kind == OP_PARAMETER || op->kind == OP_FULL || op->kind == OP_FULL_INT_ARRAY ||
           op->kind == OP_CORE_CONSTANT || op->kind == OP_CORE_CHECK;
}

static const char *detail_of(const Op *op) {
    if (is_input(op) || is_output(op))
        return attr_text(op, op->kind == OP_SHADOW_OUTPUT ? "output_name" : "name");
    if (op->module->is_lowered)
        return op->blocks.count || is_yield(op) ? "" : sources_text(op);
    return op->location.struct_name ? op->location.struct_name : "";
}

static void add_node(Drawing *d, const Op *op, int depth) {
    Value *out = result(op, 0);
    Node node = {op->name,
                 out ? arena_printf(d->arena, "%%%s", value_name(out)) : "",
                 out ? open_type_text(op->module, &out->type) : "",
                 detail_of(op),
                 depth,
                 .sources = op_sources(d->arena, op)};
    FOR_EACH (value, op->operands) {
        int input =
            *value ? (int)map_find_bits(&d->numbers, (*value)->op ? (*value)->op : (*value)->block->owner) - 1 : -1;
        FOR_EACH (known, node.inputs)
            input = input == *known ? -1 : input;
        if (input >= 0)
            PUSH(d->arena, node.inputs, input);
    }
    map_add_bits(d->arena, &d->numbers, op, (uint64_t)d->graph.count + 1);
    PUSH(d->arena, d->graph, node);
}

static void add_block(Drawing *d, const Block *block, int depth) {
    FOR_OPS (op, block) {
        if (!is_left_out(d, op))
            add_node(d, op, depth);
        FOR_EACH (inner, op->blocks)
            add_block(d, *inner, depth + 1);
    }
}

Graph graph_of(Module *module) {
    Drawing d = {.arena = &module->arena};
    add_block(&d, module->body, 0);
    return d.graph;
}

// Graphviz reads HTML's entities even in plain strings.
static void print_label(Arena *arena, const Node *node, FILE *out) {
    const char *label = arena_printf(arena, "%s %s\n%s\n%s", node->op, node->name, node->detail, node->type);
    for (const char *c = quoted_text(arena, label); *c; c++)
        fprintf(out, "%c%s", *c, *c == '&' ? "amp;" : "");
}

void print_dot(Module *module, FILE *out) {
    Graph graph = graph_of(module);
    fputs("digraph {\n    node [shape=box, fontname=monospace]\n", out);
    for (int i = 0, depth = 0; i <= graph.count; i++) {
        for (; depth > (i < graph.count ? graph.items[i].depth : 0); depth--)
            fputs("    }\n", out);
        if (i == graph.count)
            break;
        for (; depth < graph.items[i].depth; depth++)
            fprintf(out, "    subgraph cluster%d {\n", i);
        fprintf(out, "    n%d [label=", i);
        print_label(&module->arena, &graph.items[i], out);
        fputs("]\n", out);
    }
    for (int i = 0; i < graph.count; i++)
        FOR_EACH (input, graph.items[i].inputs)
            fprintf(out, "    n%d -> n%d\n", *input, i);
    fputs("}\n", out);
}
