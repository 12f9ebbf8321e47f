// The part of irc_pass.h that copies ops. A symbol has one definition, so a copy of an op that binds one binds another.
#include "ir/infer.h"
#include "ir/paddle/declared.h"
#include "ir/print.h"
#include "passes/api/api.h"

struct irc_mapping {
    Module *module;
    Map values, symbols;
};

typedef struct {
    irc_mapping *mapping;
    Map atoms; // those that have been worked out for this copy
} Copier;

irc_mapping *irc_new_mapping(irc_module *module) {
    irc_mapping *mapping = NEW(&module->arena, irc_mapping, 1);
    mapping->module = module;
    return mapping;
}

irc_value *irc_mapped(const irc_mapping *mapping, irc_value *value) {
    Value *entry = mapping ? map_find_pointer(&mapping->values, value) : NULL;
    return entry ? entry : value;
}

static const Dim *copy_dim(Copier *c, const Dim *dim);

static const Dim *copy_atom(Copier *c, const Atom *atom) {
    const Dim *copy = map_find_pointer(atom->kind == ATOM_SYMBOL ? &c->mapping->symbols : &c->atoms, atom);
    if (copy || atom->kind == ATOM_SYMBOL)
        return copy ? copy : atom->dim;
    const Dim *args[COUNT(atom->args)] = {0};
    for (int i = 0; i < COUNT(args) && atom->args[i]; i++)
        args[i] = copy_dim(c, atom->args[i]);
    copy = !memcmp(args, atom->args, sizeof args) ? atom->dim
           : atom->kind == ATOM_INDEX             ? dim_index(atom->axis, args[0])
                                                  : dim_apply(atom->kind, args[0], args[1], args[2]);
    map_put_pointer(&c->mapping->module->scratch, &c->atoms, atom, copy);
    return copy;
}

static const Dim *copy_dim(Copier *c, const Dim *dim) {
    if (!c->mapping->symbols.count)
        return dim;
    const Dim *sum = dim_like(dim, 0);
    for (const Term *term = dim->terms; term < dim->terms + dim->count; term++) {
        const Dim *product = dim_like(dim, term->factor);
        for (int i = 0; i < term->degree; i++)
            product = dim_mul(product, copy_atom(c, term->atoms[i]));
        sum = dim_add(sum, product);
    }
    return sum;
}

static Type copy_type(Copier *c, Type type) {
    for (int i = 0; i < type.shape.rank; i++)
        type.shape.dims[i] = copy_dim(c, type.shape.dims[i]);
    return type;
}

static const Expr *copy_node(const Expr *expr, void *context) {
    Copier *c = context;
    return expr->kind == EXPR_LOAD  ? expr_gather(irc_mapped(c->mapping, expr->tensor), expr->args)
           : expr->kind == EXPR_DIM ? expr_dim(copy_dim(c, expr->dim))
                                    : expr;
}

// A list gets items of its own, since conforming an op writes to them.
static Attr copy_attr(Copier *c, Attr attr) {
    Attr copy = attr;
    if (attr.kind == ATTR_DIM)
        copy.dim = copy_dim(c, attr.dim);
    if (attr.kind == ATTR_EXPR)
        copy.expr = expr_rewrite(attr.expr, copy_node, c);
    if (attr.kind == ATTR_LIST) {
        copy = (Attr){attr.name, ATTR_LIST, .list = {0}};
        FOR_EACH (item, attr.list)
            PUSH(&c->mapping->module->arena, copy.list, copy_attr(c, *item));
    }
    return copy;
}

static const Dim *map_symbol(irc_mapping *mapping, const Dim *symbol, const Dim *to) {
    map_put_pointer(&mapping->module->arena, &mapping->symbols, dim_as_atom(symbol), to);
    return to;
}

static const Dim *renew_symbol(irc_mapping *mapping, const Dim *symbol) {
    return map_symbol(mapping, symbol, dim_late_symbol(symbol->pool, symbol->facts.low));
}

bool irc_map_value(irc_mapping *mapping, irc_value *from, irc_value *to) {
    if (!mapping)
        return false;
    Module *module = mapping->module;
    const Builder b = {.module = module};
    if (!may_use(&b, from, "the value to map") || !may_use(&b, to, "what a value is mapped to"))
        return false;
    map_put_pointer(&module->arena, &mapping->values, from, to);
    if (!module->is_lowered)
        return true;
    for (int i = 0; i < rank(from) && i < rank(to); i++)
        if (bound_symbol(from, i))
            map_symbol(mapping, bound_symbol(from, i), extent(to, i));
    Type wanted = copy_type(&(Copier){.mapping = mapping}, from->type);
    return type_equal(&wanted, &to->type) ||
           REFUSE(from->op ? from->op : from->block->owner, "%%%s is %s, but is mapped to %s", value_name(from),
                  type_text(module, &wanted), type_of(to));
}

// Before the lowering, inference gives the copy its symbols and its type, which need not be the declared one.
static void copy_value(Copier *c, const Value *value, Value *copy) {
    Module *module = c->mapping->module;
    for (int i = 0; module->is_lowered && i < rank(value); i++)
        if (bound_symbol(value, i))
            bind_symbol(copy, i, renew_symbol(c->mapping, bound_symbol(value, i)));
    copy->type = copy_type(c, value->type);
    copy->declared = value->declared;
    if (!module->is_lowered)
        add_doubt(copy, DOUBT_ALL);
    map_put_pointer(&module->arena, &c->mapping->values, value, copy);
}

static bool may_copy(Copier *c, const Builder *b, const Op *op) {
    if (has_trait(op, IS_BOUNDARY) || (op->results.count && is_state(result(op, 0))))
        return REFUSE(op, "an input, an output or state cannot be cloned");
    FOR_EACH (value, op->operands) {
        const Value *mapped = irc_mapped(c->mapping, *value);
        if (mapped && !may_use(b, mapped, "an operand of the clone"))
            return false;
        Type wanted = mapped && is_core(op) ? copy_type(c, (*value)->type) : (Type){0};
        if (wanted.kind && !type_equal(&wanted, &mapped->type))
            return REFUSE(op, "its clone needs %s for %%%s, not %s", type_text(b->module, &wanted), value_name(*value),
                          type_of(mapped));
    }
    return true;
}

static Op *copy_op(Copier *c, Builder *b, const Op *op) {
    if (!may_copy(c, b, op))
        return NULL;
    Op *copy = build_op(b, op->kind);
    copy->location = op->location;
    copy->weights = op->weights;
    FOR_EACH (value, op->operands)
        op_add_operand(copy, irc_mapped(c->mapping, *value));
    if (!reaches_operands(copy))
        return NULL;
    FOR_ALL (symbol, is_core(op) ? symbols_of(op) : (Attrs){0})
        renew_symbol(c->mapping, symbol->dim);
    FOR_EACH (attr, op->attrs)
        attr_set(copy, copy_attr(c, *attr));
    FOR_EACH (attr, copy->attrs) // two operands may have become one
        if (attr->kind == ATTR_EXPR)
            op_set_expr(copy, attr->name, attr->expr);
    FOR_EACH (block, op->blocks) {
        Builder inside = {b->module, op_add_block(copy), NULL, op->location};
        FOR_EACH (arg, (*block)->args)
            copy_value(c, *arg, block_add_arg(inside.block));
        FOR_OPS (inner, *block)
            if (!copy_op(c, &inside, inner))
                return NULL;
    }
    FOR_EACH (value, op->results)
        copy_value(c, *value, op_add_result(copy, (Type){0}));
    return copy;
}

irc_op *irc_clone_op(irc_rewriter *rewriter, irc_op *op, irc_mapping *mapping) {
    if (!may_build(rewriter) || !may_change(rewriter, op))
        return NULL;
    bool is_within = false;
    FOR_EACH (block, op->blocks)
        is_within |= block_encloses(*block, rewriter->block);
    if ((is_within || is_yield(op)) && !REFUSE(op, "a yield cannot be cloned, nor an op into its own block"))
        return NULL;
    Op *copy = copy_op(&(Copier){.mapping = mapping ? mapping : irc_new_mapping(op->module)}, rewriter, op);
    return copy && (is_core(copy) ? verify_core_op(copy) : infer_op(copy)) ? copy : NULL;
}
