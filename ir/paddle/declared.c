// Declared types are compared with inferred ones, never trusted.
#include "ir/infer.h"
#include "ir/print.h"
#include "ir/signature.h"

// The axes on which a declared extent is not provably the inferred one; all bits where the ranks differ.
static uint32_t differing_axes(const Type *declared, const Type *inferred) {
    uint32_t axes = declared->shape.rank == inferred->shape.rank ? 0 : ~0U;
    for (int i = 0; axes != ~0U && i < declared->shape.rank; i++)
        if (!dim_is(declared->shape.dims[i], -1) && declared->shape.dims[i] != inferred->shape.dims[i])
            axes |= 1U << i;
    return axes;
}

static bool contradicts(const Type *declared, const Type *inferred) {
    uint32_t axes = differing_axes(declared, inferred);
    if (declared->kind != inferred->kind || declared->dtype != inferred->dtype || axes == ~0U ||
        declared->items.count != inferred->items.count)
        return true;
    for (int i = 0; i < declared->shape.rank; i++)
        if (axes >> i & 1 && (dim_is_constant(inferred->shape.dims[i]) || dim_value(declared->shape.dims[i]) < 0))
            return true;
    for (int i = 0; i < declared->items.count; i++)
        if (contradicts(declared->items.items[i], inferred->items.items[i]))
            return true;
    return false;
}

bool is_open_in_file(const Value *value, int from, int to) {
    const Type *declared = value->declared;
    for (int i = from; i < to; i++)
        if (!dim_is_constant(extent(value, i)) || value->pinned_axes >> i & 1 ||
            (declared && i < declared->shape.rank && dim_value(declared->shape.dims[i]) < 0))
            return true;
    return false;
}

static const char *describe(Op *op, Value *value) {
    const char *role = "";
    for (int i = 0; i < op->results.count; i++)
        if (result(op, i) == value && op->results.count > 1 && !op->blocks.count)
            role = arena_printf(&op->module->arena, " ('%s')",
                                signature_name(&op->module->arena, signature_of(op)->results, i));
    return arena_printf(&op->module->arena, "%%%s%s is declared %s, but the op gives %s", value_name(value), role,
                        type_text(op->module, value->declared), type_text(op->module, &value->type));
}

static bool is_known_misdeclaration(const Op *op, const Value *value, uint32_t unproved) {
    bool has_its_dtype = value->declared->dtype == dtype(value);
    uint32_t doubted = !has_its_dtype ? op->doubted_dtypes | op->doubted_types : unproved ? op->doubted_types : 0;
    for (int i = 0; doubted >> i; i++)
        if (doubted >> i & 1 && value == result(op, i))
            return true;
    return has_its_dtype && value == result(op, 0) && unproved && !(unproved & ~op->doubted_axes);
}

bool check_declared_type(Op *op, Value *value, Doubt inherited) {
    Module *module = op->module;
    value->doubt = greater_doubt(value->doubt, inherited);
    // Paddle writes junk as the type of a result that nothing uses.
    if (!value->declared || !value->users.count || value->doubt == DOUBT_MISDECLARED || module->retype)
        return true;
    // An array has the dtype of what is written to it, whatever it was made with.
    if (value->declared->kind == TYPE_ARRAY && value->type.kind == TYPE_ARRAY)
        return true;
    uint32_t unproved = differing_axes(value->declared, &value->type);
    if (is_known_misdeclaration(op, value, unproved)) {
        if (!module->warned_of_misdeclaration)
            op_warning(op, "%s; Paddle is known to misdeclare this, so the inferred types are used",
                       describe(op, value));
        value->doubt = DOUBT_MISDECLARED;
        return module->warned_of_misdeclaration = true;
    }
    if (contradicts(value->declared, &value->type))
        return op_error(op, "%s (--retype takes the inferred types)", describe(op, value));
    for (int i = 0; value->op && value->doubt == DOUBT_NONE && i < rank(value); i++) {
        if (!(unproved >> i & 1))
            continue;
        const char *message = arena_printf(
            &module->arena, "axis %d of the result is declared {1}, but is {0} (irc --retype takes the inferred types)",
            i);
        if (!require(op, (Check){CHECK_EQUAL, extent(value, i), value->declared->shape.dims[i], message, true}))
            return false;
    }
    return true;
}
