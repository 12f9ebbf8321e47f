#include "ir/paddle/family.h"
#include "ir/print.h"

static Declarations *declarations(Module *module) { return MODULE_TABLE(module, Declarations); }

unsigned doubt_of(const Value *value) {
    return (unsigned)map_find_bits(&declarations(module_of(value))->doubts, value);
}

bool add_doubt(const Value *value, unsigned doubt) {
    return map_add_bits(&module_of(value)->arena, &declarations(module_of(value))->doubts, value, doubt);
}

Misdeclared *misdeclared(const Op *op) {
    Map *all = &declarations(op->module)->misdeclared;
    if (!map_find_pointer(all, op))
        map_put_pointer(&op->module->arena, all, op, NEW(&op->module->arena, Misdeclared, 1));
    return map_find_pointer(all, op);
}

// The axes on which a declared extent is not provably the inferred one; all bits where the ranks differ.
static uint32_t differing_axes(const Type *declared, const Type *inferred) {
    uint32_t axes = declared->shape.rank == inferred->shape.rank ? 0 : ~0U;
    for (int i = 0; axes != ~0U && i < declared->shape.rank; i++)
        if (!dim_is(declared->shape.dims[i], -1) && declared->shape.dims[i] != inferred->shape.dims[i])
            axes |= 1U << i;
    return axes;
}

// As doubts, the parts of a declared type that cannot be right.
static unsigned contradictions(const Type *declared, const Type *inferred) {
    if (declared->kind != inferred->kind || declared->items.count != inferred->items.count)
        return DOUBT_EXTENTS | DOUBT_DTYPE;
    uint32_t axes = differing_axes(declared, inferred);
    unsigned found = (declared->dtype != inferred->dtype ? DOUBT_DTYPE : 0) | (axes == ~0U ? DOUBT_EXTENTS : 0);
    for (int i = 0; axes != ~0U && i < declared->shape.rank; i++)
        if (axes >> i & 1 && (dim_is_constant(inferred->shape.dims[i]) || dim_value(declared->shape.dims[i]) < 0))
            found |= DOUBT_EXTENTS;
    for (int i = 0; i < declared->items.count; i++)
        found |= contradictions(declared->items.items[i], inferred->items.items[i]);
    return found;
}

bool is_computed_in_file(const Value *value) {
    return value && !defined_by(value, OP_FULL) && !defined_by(value, OP_FULL_INT_ARRAY);
}

bool is_open_in_file(const Value *value, int from, int to) {
    const Type *declared = value->declared;
    for (int i = from; i < to; i++)
        if (!dim_is_constant(extent(value, i)) ||
            map_find_bits(&declarations(module_of(value))->pinned_axes, value) >> i & 1 ||
            (declared && i < declared->shape.rank && dim_value(declared->shape.dims[i]) < 0))
            return true;
    return false;
}

static const char *describe(Op *op, Value *value) {
    const char *role = "";
    for (int i = 0; i < op->results.count; i++)
        if (result(op, i) == value && op->results.count > 1 && !op->blocks.count)
            role = module_text(op->module, " ('%s')", signature_name(&op->module->arena, op->kind->results, i));
    return module_text(op->module, "%%%s%s is declared %s, but the op gives %s", value_name(value), role,
                       type_text(op->module, value->declared), type_of(value));
}

static bool is_known_misdeclaration(const Op *op, const Value *value, uint32_t unproved) {
    const Misdeclared *known = map_find_pointer(&declarations(op->module)->misdeclared, op);
    bool has_its_dtype = value->declared->dtype == dtype(value);
    uint32_t doubted = !known ? 0 : !has_its_dtype ? known->dtypes | known->types : unproved ? known->types : 0;
    for (int i = 0; doubted >> i; i++)
        if (doubted >> i & 1 && value == result(op, i))
            return true;
    return known && has_its_dtype && value == result(op, 0) && unproved && !(unproved & ~known->axes);
}

// Doubt goes no further than the part of a type that it has spoilt. A short vector of integers may be a shape, though,
// whose elements Paddle follows.
static unsigned spoilable_parts(const Value *value, uint32_t unproved) {
    if (value->type.kind != TYPE_TENSOR || value->declared->kind != TYPE_TENSOR)
        return DOUBT_ALL;
    return DOUBT_STALE | (value->declared->dtype != dtype(value) ? DOUBT_DTYPE : 0) |
           (unproved || (dtype_is_index(dtype(value)) && rank(value) <= 1) ? DOUBT_EXTENTS : 0);
}

bool check_declared_type(Op *op, Value *value, unsigned inherited_doubt) {
    Module *module = op->module;
    Declarations *all = declarations(module);
    // Paddle writes junk as the type of a result that nothing uses. An array has the dtype of what is written to it.
    bool is_compared = value->declared && value->users.count && !all->retype &&
                       !(value->declared->kind == TYPE_ARRAY && value->type.kind == TYPE_ARRAY);
    uint32_t unproved = is_compared ? differing_axes(value->declared, &value->type) : 0;
    unsigned spoilable = is_compared ? spoilable_parts(value, unproved) : DOUBT_ALL;
    add_doubt(value, inherited_doubt & spoilable);
    if (!is_compared)
        return true;
    if (is_known_misdeclaration(op, value, unproved)) {
        if (!all->has_warned && !is_misdeclared(value))
            op_warning(op, "%s; Paddle is known to misdeclare this, so the inferred types are used",
                       describe(op, value));
        all->has_warned |= !is_misdeclared(value);
        add_doubt(value, spoilable);
        return true;
    }
    if (contradictions(value->declared, &value->type) & ~doubt_of(value))
        return op_error(op, "%s (--retype takes the inferred types)", describe(op, value));
    for (int i = 0; value->op && !doubt_of(value) && i < rank(value); i++) {
        if (!(unproved >> i & 1))
            continue;
        const char *message = module_text(
            module, "axis %d of the result is declared {1}, but is {0} (irc --retype takes the inferred types)", i);
        if (!require(op, (Check){CHECK_EQUAL, extent(value, i), value->declared->shape.dims[i], message, true}))
            return false;
    }
    return true;
}

static unsigned doubt_of_operands(const Op *op) {
    unsigned doubt = 0;
    FOR_EACH (value, op->operands)
        doubt |= *value ? doubt_of(*value) : 0;
    FOR_EACH (block, op->blocks)
        doubt |= doubt_of_operands((*block)->last);
    return doubt;
}

bool check_declared_result(Op *op, Value *value) { return check_declared_type(op, value, doubt_of_operands(op)); }

// The input and its extents, with the one changed that `name` gives as INPUT.AXIS; null if it names none.
static Op *with_extent_named(Module *module, const char *name, int64_t extent, Type *type, int64_t *extents) {
    FOR_OPS (op, module->body) {
        if (!is_input(op) || !text_starts_with(name, attr_text(op, "name")) || !declared_input_type(op, type))
            continue;
        bool is_named = false;
        for (int i = 0; i < type->shape.rank; i++) {
            bool is_axis = text_equal(name, module_text(module, "%s.%d", attr_text(op, "name"), i));
            extents[i] = is_axis ? extent : dim_value(type->shape.dims[i]);
            is_named |= is_axis;
        }
        if (is_named)
            return op;
    }
    return NULL;
}

bool pin_input_shape(Module *module, const char *name, int rank, const int64_t *extents) {
    const char *others = "";
    Guess guess = {.typed = name};
    FOR_OPS (op, module->body) {
        if (!is_input(op))
            continue;
        others = text_append(&module->arena, others, ", ", attr_text(op, "name"));
        guess_consider(&guess, attr_text(op, "name"));
        if (!attr_is(op, "name", name))
            continue;
        if (module->is_lowered)
            return op_error(op, "--shape cannot change a program that has been lowered");
        Type *type = NEW(&module->arena, Type, 1);
        if (!declared_input_type(op, type))
            return false;
        if (type->shape.rank != rank)
            return op_error(op, "--shape gives %d extents, but input '%s' has %d", rank, name, type->shape.rank);
        for (int i = 0; i < rank; i++) {
            if (!dim_is(type->shape.dims[i], -1) && !dim_is(type->shape.dims[i], extents[i]))
                add_doubt(result(op, 0), DOUBT_STALE | DOUBT_EXTENTS);
            map_add_bits(&module->arena, &declarations(module)->pinned_axes, result(op, 0),
                         (uint64_t)dim_is(type->shape.dims[i], -1) << i);
            type->shape.dims[i] = dim_constant(&module->dims, extents[i]);
        }
        result(op, 0)->declared = type;
        if (op->kind == OP_DATA)
            set_ints(op, "shape", rank, extents);
        return true;
    }
    Type type;
    int64_t all[MAX_RANK];
    const Op *input = rank == 1 && !module->is_lowered ? with_extent_named(module, name, extents[0], &type, all) : NULL;
    if (input)
        return pin_input_shape(module, attr_text(input, "name"), type.shape.rank, all);
    return program_error(module, "--shape names '%s', but the inputs are: %s%s", name, *others ? others : "none",
                         guess.hint);
}
