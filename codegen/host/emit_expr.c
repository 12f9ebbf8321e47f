// Dims and scalar expressions as LLVM IR.
#include "codegen/host/emitter.h"

typedef struct {
    const void *node; // an Expr or an Atom
    LLVMValueRef value;
} Known;

// One walk over a DAG at one point.
typedef struct {
    Emitter *e;
    const Point *point;
    VEC(Known) known;
} Walk;

static LLVMValueRef recall(const Walk *w, const void *node) {
    FOR_EACH (known, w->known)
        if (known->node == node)
            return known->value;
    return NULL;
}

static LLVMValueRef remember(Walk *w, const void *node, LLVMValueRef value) {
    PUSH(&w->e->scratch, w->known, (Known){node, value});
    return value;
}

// This lets LLVM lift the load out of loops that store.
static LLVMValueRef never_changes(Emitter *e, LLVMValueRef load) {
    const char *name = "invariant.load";
    LLVMSetMetadata(load, LLVMGetMDKindIDInContext(e->context, name, (unsigned)strlen(name)),
                    LLVMMetadataAsValue(e->context, LLVMMDNodeInContext2(e->context, NULL, 0)));
    return load;
}

static LLVMValueRef load_argument(Emitter *e, LLVMTypeRef type, int index) {
    LLVMValueRef address = LLVMBuildInBoundsGEP2(e->builder, e->i64, LLVMGetParam(e->function, 0),
                                                 (LLVMValueRef[]){int64(e, index)}, 1, "");
    return never_changes(e, LLVMBuildLoad2(e->builder, type, address, ""));
}

static LLVMValueRef walk_dim(Walk *w, const Dim *dim);

static LLVMValueRef floor_divide(Emitter *e, const Atom *atom, LLVMValueRef a, LLVMValueRef b) {
    LLVMBuilderRef builder = e->builder;
    LLVMValueRef zero = int64(e, 0), one = int64(e, 1);
    LLVMValueRef by_zero = emit_binary(e, EXPR_EQ, DT_I64, b, zero), quotient;
    if (atom->args[0]->facts.low >= 0 && atom->args[1]->facts.low >= 0) {
        bool is_fixed = dim_is_constant(atom->args[1]);
        quotient =
            LLVMBuildUDiv(builder, a, is_fixed ? b : call_intrinsic(e, "llvm.umax", (LLVMValueRef[]){b, one}, 2), "");
    } else if (dim_is_constant(atom->args[1])) { // always positive; flipping the bits of a negative number rounds down
        LLVMValueRef sign = LLVMBuildAShr(builder, a, int64(e, 63), "");
        quotient = LLVMBuildXor(builder, LLVMBuildUDiv(builder, LLVMBuildXor(builder, a, sign, ""), b, ""), sign, "");
    } else {
        b = LLVMBuildSelect(builder, by_zero, one, b, "");
        quotient = emit_binary(e, EXPR_DIV, DT_I64, a, b);
        LLVMValueRef rest = LLVMBuildSub(builder, a, LLVMBuildMul(builder, quotient, b, ""), "");
        LLVMValueRef rounded_up =
            LLVMBuildAnd(builder, emit_binary(e, EXPR_NE, DT_I64, rest, zero),
                         emit_binary(e, EXPR_LT, DT_I64, LLVMBuildXor(builder, rest, b, ""), zero), "");
        quotient = LLVMBuildSub(builder, quotient, emit_cast(e, rounded_up, DT_BOOL, DT_I64), "");
    }
    return LLVMBuildSelect(builder, by_zero, zero, quotient, "");
}

static LLVMValueRef compute_atom(Walk *w, const Atom *atom) {
    Emitter *e = w->e;
    if (atom->kind == ATOM_INDEX)
        return w->point->indices[atom->axis] ? w->point->indices[atom->axis] : int64(e, 0);
    if (symbol_argument(e->launch, atom) >= 0)
        return load_argument(e, e->i64, e->op->operands.count + 1 + symbol_argument(e->launch, atom));
    if (atom->kind == ATOM_GROUP)
        return walk_dim(w, atom->args[0]);
    LLVMValueRef a = walk_dim(w, atom->args[0]), b = walk_dim(w, atom->args[1]);
    switch (atom->kind) {
    case ATOM_DIV: return floor_divide(e, atom, a, b);
    case ATOM_MIN: return emit_binary(e, EXPR_MIN, DT_I64, a, b);
    case ATOM_MAX: return emit_binary(e, EXPR_MAX, DT_I64, a, b);
    case ATOM_BROADCAST: return LLVMBuildSelect(e->builder, emit_binary(e, EXPR_EQ, DT_I64, a, int64(e, 1)), b, a, "");
    case ATOM_SCALE: {
        LLVMValueRef factor = LLVMBuildBitCast(e->builder, b, value_type(e, DT_F64, 1), "");
        return emit_cast(e, LLVMBuildFMul(e->builder, emit_cast(e, a, DT_I64, DT_F64), factor, ""), DT_F64, DT_I64);
    }
    default: {
        LLVMValueRef c = walk_dim(w, atom->args[2]);
        return LLVMBuildSelect(e->builder, emit_binary(e, EXPR_LT, DT_I64, a, int64(e, 0)), b, c, "");
    }
    }
}

// The loop that an atom changes with, counting the innermost highest; 0 for none.
static int depth_of(const Atom *atom) { return atom->facts.axes ? 32 - __builtin_clz(atom->facts.axes) : 0; }

// Multiplies and adds from the outermost loop inwards, so that each partial result can leave the loops within it.
static LLVMValueRef walk_dim(Walk *w, const Dim *dim) {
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

static DType stored_as(DType dtype) { return dtype == DT_BOOL ? DT_U8 : dtype; }

LLVMValueRef address_of(Emitter *e, const Value *tensor, LLVMValueRef offset) {
    int index = tensor_argument(e->op, tensor);
    return LLVMBuildGEP2(e->builder, value_type(e, stored_as(dtype(tensor)), 1), load_argument(e, e->pointer, index),
                         &offset, 1, "");
}

LLVMValueRef load_elements(Emitter *e, const Value *tensor, LLVMValueRef offset, int lanes) {
    DType stored = stored_as(dtype(tensor));
    LLVMValueRef load = LLVMBuildLoad2(e->builder, value_type(e, stored, lanes), address_of(e, tensor, offset), "");
    LLVMSetAlignment(load, (unsigned)dtype_size(stored));
    return emit_cast(e, is_constant(tensor) ? never_changes(e, load) : load, stored, dtype(tensor));
}

void store_result(Emitter *e, LLVMValueRef offset, LLVMValueRef value) {
    const Value *out = result(e->op, 0);
    value = emit_cast(e, value, dtype(out), stored_as(dtype(out)));
    LLVMSetAlignment(LLVMBuildStore(e->builder, value, address_of(e, out, offset)), (unsigned)dtype_size(dtype(out)));
}

static bool varies(const Walk *w, const Expr *expr) {
    return w->point->lanes > 1 && (expr->axes >> w->point->axis & 1 || expr->uses_result);
}

static LLVMValueRef walk_expr(Walk *w, const Expr *expr);

static LLVMValueRef by_lanes(Walk *w, const Expr *expr) {
    Emitter *e = w->e;
    LLVMValueRef vector = NULL;
    for (int lane = 0; lane < w->point->lanes; lane++) {
        Point one = *w->point;
        one.lanes = 1;
        one.indices[one.axis] = LLVMBuildNSWAdd(e->builder, one.indices[one.axis], int64(e, lane), "");
        one.result = one.result ? lane_of(e, one.result, lane) : NULL;
        vector = with_lane(e, vector, w->point->lanes, lane, emit_expr(e, &one, expr));
    }
    return vector;
}

// For a load, how far its offset moves with each step along the vector's loop; null where that is not fixed.
static const Dim *load_stride(const Walk *w, const Expr *load) {
    const Dim *stride = dim_constant(&load->module->dims, 0);
    for (int i = 0; i < load->count; i++) {
        const Expr *index = load->args[i];
        if (index->kind != EXPR_DIM && varies(w, index))
            return NULL;
        const Dim *step = index->kind == EXPR_DIM ? dim_stride(index->dim, w->point->axis) : dim_like(stride, 0);
        if (!step) // divisions in several indices may cancel in their sum
            return load_offset(load) ? dim_stride(load_offset(load), w->point->axis) : NULL;
        stride = dim_add(dim_mul(stride, extent(load->tensor, i)), step);
    }
    return stride;
}

// At the first lane.
static LLVMValueRef offset_of(Walk *w, const Expr *load) {
    if (load_offset(load))
        return walk_dim(w, load_offset(load));
    LLVMValueRef offset = int64(w->e, 0);
    for (int i = 0; i < load->count; i++) {
        const Expr *index = load->args[i];
        offset = LLVMBuildMul(w->e->builder, offset, walk_dim(w, extent(load->tensor, i)), "");
        offset = LLVMBuildAdd(w->e->builder, offset,
                              index->kind == EXPR_DIM ? walk_dim(w, index->dim) : walk_expr(w, index), "");
    }
    return offset;
}

static LLVMValueRef walk_load(Walk *w, const Expr *load) {
    Emitter *e = w->e;
    if (!varies(w, load))
        return load_elements(e, load->tensor, offset_of(w, load), 1);
    const Dim *stride = load_stride(w, load);
    int lanes = w->point->lanes;
    if (!stride)
        return by_lanes(w, load);
    LLVMValueRef offset = offset_of(w, load), step = walk_dim(w, stride), vector = NULL;
    if (dim_is(stride, 1))
        return load_elements(e, load->tensor, offset, lanes);
    // A broadcast that only the run shows has a stride of 0 or 1, and nearly always 1.
    bool may_be_one = !dim_is_constant(stride) && stride->facts.high <= 1;
    Branch branch = {0};
    if (may_be_one) {
        branch = branch_begin(e, emit_binary(e, EXPR_EQ, DT_I64, step, int64(e, 1)));
        branch_else(e, &branch, load_elements(e, load->tensor, offset, lanes));
    }
    for (int lane = 0; lane < lanes; lane++, offset = LLVMBuildAdd(e->builder, offset, step, ""))
        vector = with_lane(e, vector, lanes, lane, load_elements(e, load->tensor, offset, 1));
    return may_be_one ? branch_end(e, &branch, vector) : vector;
}

// What a side computes exists only within it.
static LLVMValueRef walk_side(Walk *w, const Expr *side, int lanes) {
    int known = w->known.count;
    LLVMValueRef value = splat(w->e, walk_expr(w, side), lanes);
    w->known.count = known;
    return value;
}

static LLVMValueRef walk_guard(Walk *w, const Expr *guard, int lanes) {
    Branch branch = branch_begin(w->e, walk_expr(w, guard->args[0]));
    branch_else(w->e, &branch, walk_side(w, guard->args[1], lanes));
    return branch_end(w->e, &branch, walk_side(w, guard->args[2], lanes));
}

static LLVMValueRef walk_require(Walk *w, const Expr *require) {
    Emitter *e = w->e;
    LLVMValueRef holds = walk_expr(w, require->args[0]),
                 shown[] = {walk_expr(w, require->args[1]), walk_expr(w, require->args[2])};
    LLVMBasicBlockRef fine = LLVMAppendBasicBlockInContext(e->context, e->function, "");
    LLVMBasicBlockRef failed = LLVMAppendBasicBlockInContext(e->context, e->function, "");
    LLVMBuildCondBr(e->builder, holds, fine, failed);
    LLVMPositionBuilderAtEnd(e->builder, failed);
    for (int i = 0; i < 2; i++)
        LLVMBuildStore(
            e->builder, emit_cast(e, shown[i], require->args[i + 1]->dtype, DT_I64),
            LLVMBuildGEP2(e->builder, e->i64, LLVMGetParam(e->function, 3), (LLVMValueRef[]){int64(e, i)}, 1, ""));
    LLVMBuildRet(e->builder,
                 scalar_constant(e, DT_I32, (Scalar){failure_number(&e->module->arena, e->kernel, require->message)}));
    LLVMPositionBuilderAtEnd(e->builder, fine);
    return shown[0];
}

static LLVMValueRef walk_constant(Emitter *e, const Expr *constant) {
    if (!suits_argument(constant))
        return scalar_constant(e, constant->dtype, constant->constant);
    int index = 0;
    while (index < e->kernel->scalars.count && e->kernel->scalars.items[index] != constant)
        index++;
    if (index == e->kernel->scalars.count)
        PUSH(&e->module->arena, e->kernel->scalars, constant);
    return load_argument(e, value_type(e, DT_F32, 1), e->op->operands.count + 1 + e->launch->symbols.count + index);
}

static LLVMValueRef compute_expr(Walk *w, const Expr *expr) {
    Emitter *e = w->e;
    int lanes = varies(w, expr) ? w->point->lanes : 1;
    switch (expr->kind) {
    case EXPR_CONSTANT: return walk_constant(e, expr);
    case EXPR_RESULT: return w->point->result;
    case EXPR_LOAD: return walk_load(w, expr);
    case EXPR_DIM: return lanes > 1 ? by_lanes(w, expr) : walk_dim(w, expr->dim);
    case EXPR_REQUIRE: return lanes > 1 ? by_lanes(w, expr) : walk_require(w, expr);
    case EXPR_GUARD: return varies(w, expr->args[0]) ? by_lanes(w, expr) : walk_guard(w, expr, lanes);
    default: break;
    }
    LLVMValueRef args[3] = {0};
    for (int i = 0; i < expr->count; i++)
        args[i] = splat(e, walk_expr(w, expr->args[i]), lanes);
    DType operands = expr->args[0]->dtype;
    if (expr->kind == EXPR_SELECT)
        return LLVMBuildSelect(e->builder, args[0], args[1], args[2], "");
    if (expr->kind == EXPR_CAST)
        return emit_cast(e, args[0], operands, expr->dtype);
    return expr->count == 1 ? emit_unary(e, expr->kind, operands, args[0])
                            : emit_binary(e, expr->kind, operands, args[0], args[1]);
}

static LLVMValueRef walk_expr(Walk *w, const Expr *expr) {
    LLVMValueRef known = recall(w, expr);
    return known ? known : remember(w, expr, compute_expr(w, expr));
}

LLVMValueRef emit_expr(Emitter *e, const Point *point, const Expr *expr) {
    return splat(e, walk_expr(&(Walk){e, .point = point}, expr), point->lanes);
}
