// Scalar expressions as LLVM IR.
#include "codegen/host/walk.h"
#include "codegen/loop_nest.h"
#include "ir/range.h"

enum { CHEAP_NODES = 16 }; // a side of a guard that is sooner computed than jumped over

static LLVMValueRef within_mask(const Walk *w, LLVMValueRef lanes) {
    return w->mask ? LLVMBuildSelect(w->e->builder, w->mask, lanes, LLVMConstNull(LLVMTypeOf(lanes)), "") : lanes;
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

static bool divides_integers(const Expr *expr) { return expr->kind == EXPR_DIV && !dtype_is_float(expr->dtype); }

// What is scalar within a side is safe only if some lane takes that side.
static bool may_run_without_lanes(const Walk *w, const Expr *side) {
    FOR_ALL (node, expr_nodes(side))
        if (divides_integers(*node) || ((*node)->kind == EXPR_LOAD && !is_masked_wholly(w, *node)))
            return false;
    return !side->may_fail && expr_node_count(side) <= CHEAP_NODES;
}

static LLVMValueRef walk_masked_side(Walk *w, const Expr *side, LLVMValueRef mask) {
    LLVMValueRef outer = w->mask;
    bool branches = !may_run_without_lanes(w, side);
    Branch branch = branches ? branch_begin(w->e, any_lane(w->e, mask)) : (Branch){0};
    w->mask = mask;
    LLVMValueRef value = walk_side(w, side, w->point->lanes);
    w->mask = outer;
    if (!branches)
        return value;
    branch_else(w->e, &branch, value);
    return branch_end(w->e, &branch, LLVMConstNull(LLVMTypeOf(value)));
}

static LLVMValueRef walk_varying_guard(Walk *w, const Expr *guard) {
    LLVMValueRef holds = walk_expr(w, guard->args[0]), taken = within_mask(w, holds);
    LLVMValueRef then = walk_masked_side(w, guard->args[1], taken);
    LLVMValueRef otherwise =
        walk_masked_side(w, guard->args[2], within_mask(w, LLVMBuildNot(w->e->builder, holds, "")));
    return LLVMBuildSelect(w->e->builder, taken, then, otherwise, "");
}

static LLVMValueRef in_first_lane_of(Emitter *e, LLVMValueRef mask, LLVMValueRef value) {
    if (lanes_of(value) == 1)
        return value;
    LLVMValueRef bits =
        LLVMBuildBitCast(e->builder, mask, LLVMIntTypeInContext(e->context, (unsigned)lanes_of(mask)), "");
    LLVMValueRef lane =
        call_intrinsic(e, "llvm.cttz", (LLVMValueRef[]){bits, scalar_constant(e, DT_BOOL, (Scalar){0})}, 2);
    return LLVMBuildExtractElement(e->builder, value, lane, "");
}

static LLVMValueRef walk_require(Walk *w, const Expr *require, int lanes) {
    Emitter *e = w->e;
    LLVMValueRef fails = LLVMBuildNot(e->builder, splat(e, walk_expr(w, require->args[0]), lanes), ""),
                 shown[] = {walk_expr(w, require->args[1]), walk_expr(w, require->args[2])};
    fails = lanes > 1 ? within_mask(w, fails) : fails;
    LLVMBasicBlockRef fine = LLVMAppendBasicBlockInContext(e->context, e->function, "");
    LLVMBasicBlockRef failed = LLVMAppendBasicBlockInContext(e->context, e->function, "");
    LLVMBuildCondBr(e->builder, any_lane(e, fails), failed, fine);
    LLVMPositionBuilderAtEnd(e->builder, failed);
    for (int i = 0; i < 2; i++)
        LLVMBuildStore(
            e->builder, emit_cast(e, in_first_lane_of(e, fails, shown[i]), require->args[i + 1]->dtype, DT_I64),
            LLVMBuildGEP2(e->builder, e->i64, LLVMGetParam(e->function, 3), (LLVMValueRef[]){int64(e, i)}, 1, ""));
    LLVMBuildRet(e->builder,
                 scalar_constant(e, DT_I32, (Scalar){failure_number(&e->module->arena, e->kernel, require->message)}));
    LLVMPositionBuilderAtEnd(e->builder, fine);
    return splat(e, shown[0], lanes);
}

static LLVMValueRef walk_constant(Emitter *e, const Expr *constant) {
    if (!suits_argument(constant))
        return scalar_constant(e, constant->dtype, constant->constant);
    int index = 0;
    while (index < e->kernel->scalars.count && e->kernel->scalars.items[index] != constant)
        index++;
    if (index == e->kernel->scalars.count)
        PUSH(&e->module->arena, e->kernel->scalars, constant);
    return load_argument(e, value_type(e, DT_F32, 1), first_symbol(e) + e->launch->symbols.count + index);
}

// Few CPUs convert vectors of i64, so it pays to start from 32 bits.
static LLVMValueRef walk_varying_dim(Walk *w, const Dim *dim, DType to) {
    DType type = to == DT_I32 ? to : index_type(dim->facts);
    Emitter *e = w->e;
    LLVMValueRef whole = walk_dim_lanes(w, dim, type);
    if (type == DT_I32 || !dtype_is_float(to))
        return emit_cast(e, whole, type, to);
    LLVMValueRef narrow = emit_cast(e, whole, DT_I64, DT_I32);
    Branch is_large =
        branch_begin(e, any_lane(e, emit_binary(e, EXPR_NE, DT_I64, emit_cast(e, narrow, DT_I32, DT_I64), whole)));
    branch_else(e, &is_large, emit_cast(e, whole, DT_I64, to));
    return branch_end(e, &is_large, emit_cast(e, narrow, DT_I32, to));
}

// As what is quantised has been clamped already.
static bool needs_no_saturation(const Expr *real) {
    Range range = expr_range(real);
    return !range.may_be_nan && range.low >= INT16_MIN && range.high <= INT16_MAX;
}

static LLVMValueRef walk_operation(Walk *w, const Expr *expr, int lanes) {
    Emitter *e = w->e;
    if (lanes > 1 && expr->kind == EXPR_CAST && expr->args[0]->kind == EXPR_DIM)
        return walk_varying_dim(w, expr->args[0]->dim, expr->dtype);
    if (lanes > 1 && shortfall_of(expr))
        return walk_is_negative(w, shortfall_of(expr));
    LLVMValueRef args[3] = {0};
    for (int i = 0; i < expr->count; i++)
        args[i] = splat(e, walk_expr(w, expr->args[i]), lanes);
    DType operands = expr->args[0]->dtype;
    if (expr->kind == EXPR_SELECT)
        return LLVMBuildSelect(e->builder, args[0], args[1], args[2], "");
    if (expr->kind == EXPR_CAST && operands == DT_F32 && dtype_size(expr->dtype) == 1 && expr->dtype != DT_BOOL &&
        needs_no_saturation(expr->args[0]))
        return emit_cast(e, LLVMBuildFPToSI(e->builder, args[0], value_type(e, DT_I32, lanes), ""), DT_I32,
                         expr->dtype);
    if (expr->kind == EXPR_CAST)
        return emit_cast(e, args[0], operands, expr->dtype);
    if (divides_integers(expr) && varies(w, expr->args[1]) && w->mask)
        args[1] = LLVMBuildSelect(e->builder, w->mask, args[1],
                                  splat(e, scalar_constant(e, operands, (Scalar){1}), lanes), "");
    return expr->count == 1 ? emit_unary(e, expr->kind, operands, args[0])
                            : emit_binary(e, expr->kind, operands, args[0], args[1]);
}

static LLVMValueRef compute_expr(Walk *w, const Expr *expr) {
    int lanes = varies(w, expr) ? w->point->lanes : 1;
    switch (expr->kind) {
    case EXPR_CONSTANT: return walk_constant(w->e, expr);
    case EXPR_RESULT: return w->point->result;
    case EXPR_LOAD: return walk_load(w, expr);
    case EXPR_DIM: return lanes > 1 ? walk_varying_dim(w, expr->dim, DT_I64) : walk_dim(w, expr->dim);
    case EXPR_REQUIRE: return walk_require(w, expr, lanes);
    case EXPR_GUARD: return varies(w, expr->args[0]) ? walk_varying_guard(w, expr) : walk_guard(w, expr, lanes);
    default: return walk_operation(w, expr, lanes);
    }
}

LLVMValueRef walk_expr(Walk *w, const Expr *expr) {
    LLVMValueRef known = recall(w, expr);
    return known ? known : remember(w, expr, compute_expr(w, expr));
}

void emit_exprs(Emitter *e, const Point *point, int count, const Expr *const *exprs, LLVMValueRef *values) {
    Walk w = begin_walk(e, point);
    for (int i = 0; i < count; i++)
        values[i] = splat(e, walk_expr(&w, exprs[i]), point->lanes);
}

LLVMValueRef emit_expr(Emitter *e, const Point *point, const Expr *expr) {
    LLVMValueRef value;
    emit_exprs(e, point, 1, &expr, &value);
    return value;
}
