// The second step in reading the compiler's own ops. The grammar takes their types and attributes as plain text,
// because an expression needs the types that follow it, and a dim the definitions at the end of the program.
#include "ir/signature.h"
#include "ir/text/read_formula.h"

#include <stdlib.h>

static bool read_data(FormulaReader *r, const Op *op, Attr *attr) {
    const Value *out = result(op, 0);
    *attr = (Attr){.kind = ATTR_DATA};
    if (!out || !shape_is_constant(shape(out)))
        return formula_error(r, "data needs a result of constant extents");
    if (formula_accept(r, '<') && text_starts_with(r->next, "data>")) {
        r->next += strlen("data>");
        return true;
    }
    int64_t count = dim_value(element_count(out));
    // An element takes two characters at least, which keeps a wrong type from claiming much memory.
    void *data = (size_t)count <= bracketed_length(r->next)
                     ? module_allocate(r->module, (size_t)dim_value(byte_count(out)))
                     : NULL;
    bool ok = data && formula_accept(r, '[');
    for (int64_t i = 0; ok && i < count; i++) {
        Attr number;
        if ((ok = (!i || formula_accept(r, ',')) && read_number(r, &number)))
            scalar_store(data, i, dtype(out), attr_scalar(&number, dtype(out)));
    }
    attr->data = data;
    return (ok && formula_accept(r, ']')) || formula_error(r, "expected a list of %ld numbers", count);
}

static bool read_item(FormulaReader *r, bool is_dim, Attr *attr) {
    if (is_dim) {
        *attr = (Attr){.kind = ATTR_DIM, .dim = read_dim(r)};
        return attr->dim != NULL;
    }
    if (read_number(r, attr))
        return true;
    bool is_quoted = *r->next == '"';
    *attr = (Attr){.kind = is_quoted ? ATTR_STRING : ATTR_WORD, .text = is_quoted ? read_quoted(r) : read_name(r)};
    if (!attr->text)
        return false;
    if (!is_quoted && text_is_one_of(attr->text, "true false"))
        *attr = (Attr){.kind = ATTR_BOOL, .integer = *attr->text == 't'};
    return true;
}

static bool read_list(FormulaReader *r, bool of_dims, Attr *attr) {
    *attr = (Attr){.kind = ATTR_LIST};
    if (formula_accept(r, ']'))
        return true;
    do {
        Attr item;
        if (!read_item(r, of_dims, &item))
            return false;
        PUSH(&r->module->arena, attr->list, item);
    } while (formula_accept(r, ','));
    return formula_expect(r, ']');
}

typedef struct {
    const char *name, *text;
} Postponed;
typedef VEC(Postponed) Expressions;

// Where the row does not list the attribute, its text shows the kind.
static bool read_attribute(FormulaReader *r, Op *op, Expressions *expressions) {
    const char *name = read_name(r);
    if (!name || !formula_expect(r, ':'))
        return false;
    if (attr_find(op, name))
        return formula_error(r, "attribute '%s' is given twice", name);
    const char *kind = attribute_kind(op, name);
    Attr attr = {.kind = ATTR_EXPR};
    bool ok;
    if (text_equal(kind, "data")) {
        ok = read_data(r, op, &attr);
    } else if (text_equal(kind, "dims") ||
               (is_core(op) && (text_is_one_of(name, "symbols needed") ||
                                text_equal(name, space_attribute(&r->module->arena, name))))) {
        ok = formula_expect(r, '[') && read_list(r, true, &attr);
    } else if (is_core(op) && (text_equal(kind, "expr") || (!*kind && *r->next == '('))) {
        if ((ok = formula_expect(r, '('))) {
            PUSH(&r->module->arena, *expressions, (Postponed){name, --r->next});
            r->next += bracketed_length(r->next);
        }
    } else {
        ok = formula_accept(r, '[') ? read_list(r, false, &attr) : read_item(r, text_equal(kind, "dim"), &attr);
    }
    attr.name = name;
    if (ok)
        attr_set(op, attr);
    return ok;
}

bool read_attributes(FormulaReader *r, Op *op) {
    Expressions expressions = {0};
    for (bool is_first = true; !formula_accept(r, '}') && *r->next; is_first = false)
        if (!(is_first || formula_expect(r, ',')) || !read_attribute(r, op, &expressions))
            return false;
    FOR_EACH (each, expressions) {
        r->next = each->text;
        if (!(attr_find(op, each->name)->expr = read_expr(r, op, each->name)))
            return false;
    }
    return true;
}

static const Dim *read_extent(FormulaReader *r) {
    if (formula_accept(r, '(')) {
        const Dim *dim = read_dim(r);
        return dim && formula_expect(r, ')') ? dim : NULL;
    }
    char *end;
    int64_t extent = strtoll(r->next, &end, 10);
    r->next = end;
    return extent >= 0 || formula_error(r, "an open extent of a core op needs a name, as in tensor<(x.0)x3xf32>")
               ? dim_constant(&r->module->dims, extent)
               : NULL;
}

static bool read_type(FormulaReader *r, const Op *op, Value *value) {
    const char *spelling = value->declared ? value->declared->spelling : NULL;
    if (!spelling || !strstr(spelling, "tensor<"))
        return op_error(op, "%%%s needs a tensor type, since those of core ops are not inferred", value_name(value));
    formula_start(r, (Passage){strchr(spelling, '<') + 1, op->location, false});
    Shape extents = {0};
    while (strchr("(-0123456789", *r->next) && extents.rank < MAX_RANK) {
        shape_append(&extents, read_extent(r));
        if (!shape_last(extents) || !formula_expect(r, 'x'))
            return false;
    }
    DType dtype = dtype_from_name(arena_copy_text(&r->module->arena, r->next, strcspn(r->next, ">")));
    value->type = tensor_type(dtype, extents);
    value->memory = text_starts_with(spelling, "gpu_") ? "gpu" : NULL;
    value->declared = NULL;
    return (dtype && byte_count(value) && !r->module->dims.overflowed) ||
           op_error(op, "the type %s is not supported", spelling);
}

typedef struct {
    FormulaReader *r;
    const Map *attributes;
    Map bound; // the symbols that have a value by now
} Reading;

// Whether `dim` is a symbol that gets its value here.
static bool binds(Reading *reading, const Dim *dim) {
    const Atom *symbol = dim_as_atom(dim);
    if (!symbol || symbol->kind != ATOM_SYMBOL || map_find_pointer(&reading->bound, symbol))
        return false;
    map_put_pointer(dim->pool->arena, &reading->bound, symbol, symbol);
    return true;
}

// The values that control flow joins.
static bool read_joined(Reading *reading, const Op *op, Values values) {
    FOR_EACH (each, values) {
        Value *value = *each;
        if (!read_type(reading->r, op, value))
            return false;
        for (int i = 0; i < rank(value); i++)
            if (extent(value, i)->facts.late && binds(reading, extent(value, i)))
                bind_symbol(value, i, extent(value, i));
    }
    return true;
}

static bool bind_symbols(Reading *reading, const Op *op) {
    for (int i = 0; is_input(op) && i < rank(result(op, 0)); i++) {
        const Dim *dim = extent(result(op, 0), i);
        const char *own = module_text(op->module, "%s.%d", attr_text(op, "name"), i);
        const Atom *atom = dim_as_atom(dim);
        if (!dim_is_constant(dim) && !(atom && atom->input && (!binds(reading, dim) || text_equal(atom->name, own))))
            return op_error(op, "extent %d must be a number or %s, unless an earlier input has it", i, own);
    }
    FOR_ALL (flag, attr_items(is_input(op) ? attr_find(op, "fed_back") : NULL))
        if (flag->kind != ATTR_DIM || !binds(reading, flag->dim))
            return op_error(op, "'fed_back' must be a new symbol");
    for (int i = 0; attr_find(op, "symbols") && i < attr_count(op, "symbols"); i++) {
        const Dim *dim = attr_item(op, "symbols", i)->dim;
        if (!dim->facts.late || !dim_as_atom(dim) || dim_as_atom(dim)->kind != ATOM_SYMBOL)
            return op_error(op, "it binds %s, which is not a symbol such as s0", dim_text(dim));
        binds(reading, dim);
    }
    FOR_ALL (symbol,
             unfold_symbols(&op->module->arena, op_symbols(&op->module->arena, op), is_not_in_map, &reading->bound)) {
        if (!(*symbol)->is_opaque)
            return op_error(op, "it uses %s, which nothing has given a value", (*symbol)->name);
        map_put_pointer(&op->module->arena, &reading->bound, *symbol, *symbol);
    }
    return true;
}

static bool read_core_op(Reading *reading, Op *op) {
    const Passage *attributes = map_find_pointer(reading->attributes, op);
    int results = signature_count(op->kind->results);
    if (op->results.count < results)
        return op_error(op, "it has %d results, not %d", results, op->results.count);
    FOR_EACH (value, op->results)
        if (!read_type(reading->r, op, *value))
            return false;
    if (attributes) {
        formula_start(reading->r, *attributes);
        if (!formula_expect(reading->r, '{') || !read_attributes(reading->r, op))
            return false;
    }
    if (op->operands.count < named_operand_count(op))
        return op_error(op, "it takes %d operands, not %d", named_operand_count(op), op->operands.count);
    return op_conform(op) && (!op->module->is_lowered || bind_symbols(reading, op));
}

static void take_types(Values results, Values args) {
    for (int i = 0; i < results.count && i < args.count; i++) {
        results.items[i]->type = args.items[i]->type;
        results.items[i]->memory = args.items[i]->memory;
        results.items[i]->declared = NULL;
    }
}

static bool read_block(Reading *reading, Block *block) {
    if (!read_joined(reading, block->owner, block->args))
        return false;
    FOR_OPS (op, block) {
        if (op->kind == OP_UNKNOWN)
            return op_error(op, "this op is not supported");
        if (!is_core(op) && !has_trait(op, IS_CONTROL_FLOW))
            return op_error(op, "it cannot stand among core ops: a program is lowered as a whole");
        if (!has_trait(op, IS_CONTROL_FLOW) && !read_core_op(reading, op))
            return false;
        FOR_EACH (inner, op->blocks)
            if (!read_block(reading, *inner))
                return false;
        if (is_branch(op) && !read_joined(reading, op, op->results))
            return false;
        if (is_loop(op) && op->blocks.count)
            take_types(op->results, op->blocks.items[0]->args);
    }
    return true;
}

bool read_core_ops(FormulaReader *r, const Map *attributes) {
    Reading reading = {r, attributes, {0}};
    Module *module = r->module;
    FOR_ALL (op, list_ops(&module->scratch, module->body, IS_CORE))
        module->is_lowered |= !is_output(*op); // choose_outputs runs before the lowering
    if (module->is_lowered)
        return read_block(&reading, module->body);
    FOR_OPS (op, module->body)
        if (is_core(op) && !read_core_op(&reading, op))
            return false;
    return true;
}
