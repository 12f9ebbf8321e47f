// Dims as LLVM IR: at one point, or in each lane of a vector.
#include "codegen/host/walk.h"

// Two numbers of this size can be added in 32 bits.
enum { SMALL_INDEX = 1 << 29 };

static LLVMValueRef integer(Emitter *e, DType dtype, int lanes, int64_t value) {
    return splat(e, LLVMConstInt(value_type(e, dtype, 1), (uint64_t)value, true), lanes);
}

static LLVMValueRef floor_divide(Emitter *e, const Atom *atom, DType type, LLVMValueRef a, LLVMValueRef b) {
    LLVMBuilderRef builder = e->builder;
    LLVMValueRef zero = LLVMConstNull(LLVMTypeOf(a)), one = integer(e, type, lanes_of(a), 1);
    LLVMValueRef by_zero = emit_binary(e, EXPR_EQ, type, b, zero), quotient;
    if (atom->args[0]->facts.low >= 0 && atom->args[1]->facts.low >= 0) {
        bool is_fixed = dim_is_constant(atom->args[1]);
        quotient =
            LLVMBuildUDiv(builder, a, is_fixed ? b : call_intrinsic(e, "llvm.umax", (LLVMValueRef[]){b, one}, 2), "");
    } else if (dim_is_constant(atom->args[1])) { // always positive; flipping the bits of a negative number rounds down
        LLVMValueRef sign = LLVMBuildAShr(builder, a, integer(e, type, lanes_of(a), 8 * dtype_size(type) - 1), "");
        quotient = LLVMBuildXor(builder, LLVMBuildUDiv(builder, LLVMBuildXor(builder, a, sign, ""), b, ""), sign, "");
    } else {
        b = LLVMBuildSelect(builder, by_zero, one, b, "");
        quotient = emit_binary(e, EXPR_DIV, type, a, b);
        LLVMValueRef rest = LLVMBuildSub(builder, a, LLVMBuildMul(builder, quotient, b, ""), "");
        LLVMValueRef rounded_up =
            LLVMBuildAnd(builder, emit_binary(e, EXPR_NE, type, rest, zero),
                         emit_binary(e, EXPR_LT, type, LLVMBuildXor(builder, rest, b, ""), zero), "");
        quotient = LLVMBuildSub(builder, quotient, emit_cast(e, rounded_up, DT_BOOL, type), "");
    }
    return LLVMBuildSelect(builder, by_zero, zero, quotient, "");
}

static LLVMValueRef apply_atom(Emitter *e, const Atom *atom, DType type, const LLVMValueRef args[3]) {
    LLVMValueRef a = args[0], b = args[1];
    int lanes = lanes_of(a);
    switch (atom->kind) {
    case ATOM_GROUP: return a;
    case ATOM_DIV: return floor_divide(e, atom, type, a, b);
    case ATOM_MIN: return emit_binary(e, EXPR_MIN, type, a, b);
    case ATOM_MAX: return emit_binary(e, EXPR_MAX, type, a, b);
    case ATOM_BROADCAST:
        return LLVMBuildSelect(e->builder, emit_binary(e, EXPR_EQ, type, a, integer(e, type, lanes, 1)), b, a, "");
    case ATOM_SCALE: {
        LLVMValueRef factor = LLVMBuildBitCast(e->builder, b, value_type(e, DT_F64, lanes), "");
        return emit_cast(e, LLVMBuildFMul(e->builder, emit_cast(e, a, DT_I64, DT_F64), factor, ""), DT_F64, DT_I64);
    }
    default:
        return LLVMBuildSelect(e->builder, emit_binary(e, EXPR_LT, type, a, integer(e, type, lanes, 0)), b, args[2],
                               "");
    }
}

static LLVMValueRef compute_atom(Walk *w, const Atom *atom) {
    Emitter *e = w->e;
    if (atom->kind == ATOM_INDEX)
        return w->point->indices[atom->axis] ? w->point->indices[atom->axis] : int64(e, 0);
    if (symbol_argument(e->launch, atom) >= 0)
        return load_argument(e, e->i64, first_symbol(e) + symbol_argument(e->launch, atom));
    LLVMValueRef args[3] = {walk_dim(w, atom->args[0])};
    for (int i = 1; i < 3 && atom->args[i]; i++)
        args[i] = walk_dim(w, atom->args[i]);
    return apply_atom(e, atom, DT_I64, args);
}

// The loop that an atom changes with, counting the innermost highest; 0 for none.
static int depth_of(const Atom *atom) { return atom->facts.axes ? 32 - __builtin_clz(atom->facts.axes) : 0; }

// Multiplies and adds from the outermost loop inwards, so that each partial result can leave the loops within it.
LLVMValueRef walk_dim(Walk *w, const Dim *dim) {
    LLVMValueRef sums[MAX_AXES + 1] = {0}, total = NULL;
    for (const Term *term = dim->terms; term < dim->terms + dim->count; term++) {
        LLVMValueRef product = int64(w->e, term->factor);
        int deepest = 0;
        for (int depth = 0; depth <= MAX_AXES; depth++)
            for (int i = 0; i < term->degree; i++) {
                const Atom *atom = term->atoms[i];
                if (depth_of(atom) != depth)
                    continue;
                LLVMValueRef value = recall(w, atom);
                value = value ? value : remember(w, atom, compute_atom(w, atom));
                product = product == int64(w->e, 1) ? value : LLVMBuildMul(w->e->builder, product, value, "");
                deepest = depth;
            }
        sums[deepest] = sums[deepest] ? LLVMBuildAdd(w->e->builder, sums[deepest], product, "") : product;
    }
    for (int depth = 0; depth <= MAX_AXES; depth++)
        if (sums[depth])
            total = total ? LLVMBuildAdd(w->e->builder, total, sums[depth], "") : sums[depth];
    return total ? total : int64(w->e, 0);
}

LLVMValueRef emit_dim(Emitter *e, const Point *point, const Dim *dim) {
    return walk_dim(&(Walk){e, .point = point}, dim);
}

// The terms that have a loop index of `axes` in them.
static const Dim *terms_along(const Dim *dim, uint32_t axes) {
    const Dim *sum = dim_like(dim, 0);
    for (const Term *term = dim->terms; term < dim->terms + dim->count; term++) {
        const Dim *product = dim_like(dim, term->factor);
        for (int i = 0; i < term->degree; i++)
            product = dim_mul(product, term->atoms[i]->dim);
        sum = product->facts.axes & axes ? dim_add(sum, product) : sum;
    }
    return sum;
}

static LLVMValueRef in_all_lanes(Walk *w, const Dim *dim, DType dtype) {
    return splat(w->e, emit_cast(w->e, walk_dim(w, dim), DT_I64, dtype), w->point->lanes);
}

// Sums and products may wrap on the way, but an atom needs its arguments whole.
static LLVMValueRef atom_lanes(Walk *w, const Atom *atom, DType dtype) {
    if (atom->kind == ATOM_INDEX || !(atom->facts.axes >> w->point->axis & 1))
        return walk_dim_lanes(w, atom->dim, dtype);
    DType own = atom->kind == ATOM_SCALE ? DT_I64 : index_type(atom->facts);
    for (int i = 0; i < 3 && atom->args[i]; i++)
        own = index_type(atom->args[i]->facts) == DT_I64 ? DT_I64 : own;
    LLVMValueRef value = recall(w, atom->dim); // the atom itself is the key of its first lane
    if (!value) {
        LLVMValueRef args[3] = {walk_dim_lanes(w, atom->args[0], own)};
        for (int i = 1; i < 3 && atom->args[i]; i++)
            args[i] = walk_dim_lanes(w, atom->args[i], own);
        value = remember(w, atom->dim, apply_atom(w->e, atom, own, args));
    }
    return emit_cast(w->e, value, own, dtype);
}

LLVMValueRef walk_dim_lanes(Walk *w, const Dim *dim, DType dtype) {
    LLVMBuilderRef b = w->e->builder;
    int lanes = w->point->lanes;
    const Dim *stride = dim_stride(dim, w->point->axis);
    if (stride)
        return LLVMBuildAdd(b, in_all_lanes(w, dim, dtype),
                            LLVMBuildMul(b, ramp(w->e, dtype, lanes, 1), in_all_lanes(w, stride, dtype), ""), "");
    const Dim *varying = terms_along(dim, 1U << w->point->axis);
    LLVMValueRef sum = in_all_lanes(w, dim_sub(dim, varying), dtype);
    for (const Term *term = varying->terms; term < varying->terms + varying->count; term++) {
        LLVMValueRef product = integer(w->e, dtype, lanes, term->factor);
        for (int i = 0; i < term->degree; i++)
            product = LLVMBuildMul(b, product, atom_lanes(w, term->atoms[i], dtype), "");
        sum = LLVMBuildAdd(b, sum, product, "");
    }
    return sum;
}

static bool is_within(const Dim *dim, int64_t limit) { return dim->facts.low >= -limit && dim->facts.high <= limit; }

// Where the lanes lie close together, the first can be clamped to 32 bits without a change of any sign. The small steps
// of the loops further in are added last, so that the rest can leave those loops.
LLVMValueRef walk_is_negative(Walk *w, const Dim *dim) {
    Emitter *e = w->e;
    int lanes = w->point->lanes;
    const Dim *stride = dim_stride(dim, w->point->axis), *inner = terms_along(dim, ~1U << w->point->axis);
    if (!stride || !dim_is_constant(stride) || !is_within(stride, SMALL_INDEX / 2 / lanes)) {
        DType type = index_type(dim->facts);
        return emit_binary(e, EXPR_LT, type, walk_dim_lanes(w, dim, type), integer(e, type, lanes, 0));
    }
    if (!is_within(inner, SMALL_INDEX / 4))
        inner = dim_like(dim, 0);
    const Dim *first = dim_sub(dim, inner);
    LLVMValueRef clamped = walk_dim(w, first);
    if (!is_within(first, SMALL_INDEX))
        clamped = emit_binary(e, EXPR_MIN, DT_I64, emit_binary(e, EXPR_MAX, DT_I64, clamped, int64(e, -SMALL_INDEX)),
                              int64(e, SMALL_INDEX));
    LLVMValueRef outer = LLVMBuildAdd(e->builder, splat(e, emit_cast(e, clamped, DT_I64, DT_I32), lanes),
                                      ramp(e, DT_I32, lanes, dim_value(stride)), "");
    return emit_binary(e, EXPR_LT, DT_I32, outer, in_all_lanes(w, dim_times(inner, -1), DT_I32));
}
