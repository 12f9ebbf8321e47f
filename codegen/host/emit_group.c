// The kernel of a group. For each tile it works out from the last member to the first what each must compute, and then
// calls them from the first to the last. Where the spans of two tiles overlap, the shared rows move up and are kept.
#include "codegen/host/group_code.h"
#include "codegen/host/loops.h"
#include "ir/core/storage.h"

// The loops by which a member's span is given to the Dims of what it reads.
enum { FIRST_LOOP = TILE_LOOP + 1, LAST_LOOP };

// Along a member's span, in this tile: scratch holds it from `start`, and [from, end) is to be computed.
typedef struct {
    LLVMValueRef start, from, end, memory;
} Stretch;

typedef struct {
    Emitter *e;
    const GroupCode *group;
    Point point;
    LLVMValueRef continues; // whether this part has just done the tile before, along the same axis
    Stretch *spans;
} Tiles;

static LLVMValueRef apply(Emitter *e, ExprKind kind, LLVMValueRef a, LLVMValueRef b) {
    return emit_binary(e, kind, DT_I64, a, b);
}

static LLVMValueRef choose(Emitter *e, LLVMValueRef condition, LLVMValueRef a, LLVMValueRef b) {
    return LLVMBuildSelect(e->builder, condition, a, b, "");
}

static LLVMValueRef in_units(Emitter *e, LLVMValueRef steps, int64_t unit) {
    return LLVMBuildExactSDiv(e->builder, steps, int64(e, unit), "");
}

static LLVMValueRef bytes_on(Emitter *e, LLVMValueRef pointer, LLVMValueRef bytes) {
    return LLVMBuildGEP2(e->builder, value_type(e, DT_U8, 1), pointer, &bytes, 1, "");
}

static LLVMValueRef in_scratch(Emitter *e, const Dim *offset) {
    return bytes_on(e, LLVMGetParam(e->function, 4), emit_dim(e, &origin, offset));
}

static LLVMValueRef bytes_of_steps(Emitter *e, const Callee *callee, LLVMValueRef steps) {
    Shape step = shape_range(shape(callee->held), callee->member.box.span + 1, rank(callee->held));
    return apply(e, EXPR_MUL, steps,
                 emit_dim(e, &origin, dim_times(volume(e->module, step), dtype_size(dtype(callee->held)))));
}

// Widens `needed` by what one user reads of the value.
static void add_needs(Tiles *t, int user, int index, Stretch *needed) {
    Emitter *e = t->e;
    const Member *member = &t->group->callees.items[user].member;
    const Stretch *own = &t->spans[user];
    const Dim *any = constant(e->op, INT64_MAX);
    Box box = member->box;
    box.first[box.span] = dim_index(FIRST_LOOP, any);
    box.last = dim_index(LAST_LOOP, any);
    Box read = box_read(t->group->kernels, member->op, &box, index);
    Point point = t->point;
    point.indices[FIRST_LOOP] = own->from;
    point.indices[LAST_LOOP] = apply(e, EXPR_SUB, own->end, int64(e, 1));
    LLVMValueRef works = apply(e, EXPR_LT, own->from, own->end);
    needed->from =
        choose(e, works, apply(e, EXPR_MIN, needed->from, emit_dim(e, &point, read.first[read.span])), needed->from);
    needed->end =
        choose(e, works, apply(e, EXPR_MAX, needed->end, emit_dim(e, &point, dim_plus(read.last, 1))), needed->end);
}

static Stretch span_needed(Tiles *t, int number) {
    Emitter *e = t->e;
    const Member *member = &t->group->callees.items[number].member;
    const Box *box = &member->box;
    LLVMValueRef limit = emit_dim(e, &origin, extent(result(member->op, 0), box->span));
    Stretch needed = {.from = int64(e, INT64_MAX / 2), int64(e, 0)};
    if (number == t->group->callees.count - 1)
        needed = (Stretch){.from = emit_dim(e, &t->point, box->first[box->span]),
                           emit_dim(e, &t->point, dim_plus(box->last, 1))};
    for (int user = number + 1; user < t->group->callees.count; user++) {
        const Op *op = t->group->callees.items[user].member.op;
        for (int i = 0; i < op->operands.count; i++)
            if (operand(op, i) == result(member->op, 0))
                add_needs(t, user, i, &needed);
    }
    LLVMValueRef to_unit = int64(e, -member->unit), end = apply(e, EXPR_ADD, needed.end, int64(e, member->unit - 1));
    needed.start = needed.from = apply(e, EXPR_BIT_AND, apply(e, EXPR_MAX, needed.from, int64(e, 0)), to_unit);
    needed.end = apply(e, EXPR_MIN, apply(e, EXPR_BIT_AND, end, to_unit), limit);
    return needed;
}

// The variables hold the span that scratch has from the tile before.
static void keep_shared_rows(Tiles *t, const Callee *callee, Stretch *span, LLVMValueRef held_start,
                             LLVMValueRef held_end) {
    Emitter *e = t->e;
    LLVMValueRef start = variable_value(e, held_start),
                 end = apply(e, EXPR_MIN, variable_value(e, held_end), span->end);
    LLVMValueRef shares =
        LLVMBuildAnd(e->builder, apply(e, EXPR_LE, start, span->start), apply(e, EXPR_LT, span->start, end), "");
    Branch branch = branch_begin(e, LLVMBuildAnd(e->builder, t->continues, shares, ""));
    LLVMValueRef memory = in_scratch(e, callee->offset);
    LLVMBuildMemMove(e->builder, memory, 1,
                     bytes_on(e, memory, bytes_of_steps(e, callee, apply(e, EXPR_SUB, span->start, start))), 1,
                     bytes_of_steps(e, callee, apply(e, EXPR_SUB, end, span->start)));
    branch_else(e, &branch, end);
    span->from = branch_end(e, &branch, span->from);
    LLVMBuildStore(e->builder, span->start, held_start);
    LLVMBuildStore(e->builder, span->end, held_end);
}

static LLVMValueRef memory_of(Tiles *t, Value *value) {
    for (int i = 0; i < t->group->callees.count - 1; i++)
        if (result(t->group->callees.items[i].member.op, 0) == value)
            return t->spans[i].memory;
    return address_of(t->e, owner_of(value), int64(t->e, 0));
}

static void call_member(Tiles *t, int number) {
    Emitter *e = t->e;
    const Callee *callee = &t->group->callees.items[number];
    const Member *member = &callee->member;
    Stretch *span = &t->spans[number];
    if (member->overwrites || !callee->held)
        span->memory = memory_of(t, member->overwrites ? member->overwrites : result(e->op, 0));
    else if (member->box.span < 0)
        span->memory = in_scratch(e, callee->offset);
    else
        span->memory = bytes_on(e, in_scratch(e, callee->offset),
                                bytes_of_steps(e, callee, LLVMBuildNeg(e->builder, span->start, "")));

    VEC(LLVMValueRef) args = {0};
    FOR_EACH (value, member->op->operands)
        PUSH(&e->scratch, args, memory_of(t, *value));
    PUSH(&e->scratch, args, span->memory);
    for (int axis = 0; axis < MAX_RANK; axis++)
        PUSH(&e->scratch, args,
             member->box.points >> axis & 1 ? emit_dim(e, &t->point, member->box.first[axis])
             : axis == member->box.span     ? in_units(e, span->from, member->unit)
                                            : NULL);
    PUSH(&e->scratch, args,
         member->box.span < 0 ? NULL : in_units(e, apply(e, EXPR_SUB, span->end, span->from), length_unit(member)));
    FOR_EACH (symbol, e->launch->symbols)
        PUSH(&e->scratch, args, emit_dim(e, &origin, (*symbol)->dim));
    FOR_EACH (scalar, callee->kernel.scalars)
        PUSH(&e->scratch, args, emit_expr(e, &origin, *scalar));

    LLVMValueRef has_elements =
        apply(e, EXPR_LT, int64(e, 0), emit_dim(e, &origin, element_count(result(member->op, 0))));
    Branch branch =
        branch_begin(e, LLVMBuildAnd(e->builder, has_elements, apply(e, EXPR_LT, span->from, span->end), ""));
    LLVMValueRef array = new_array(e, e->i64, args.count);
    for (int i = 0; i < args.count; i++)
        if (args.items[i])
            LLVMBuildStore(e->builder, args.items[i], array_item(e, array, int64(e, i)));
    LLVMValueRef passed[] = {array, int64(e, 0), int64(e, 1), LLVMGetParam(e->function, 3),
                             in_scratch(e, t->group->held_bytes)};
    LLVMValueRef code = bytes_on(e, e->function, load_argument(e, e->i64, e->op->operands.count + 1 + number));
    LLVMBuildCall2(e->builder, LLVMGlobalGetValueType(e->function), code, passed, COUNT(passed), "");
    branch_else(e, &branch, NULL);
    branch_end(e, &branch, NULL);
}

static Nest tile_loops(const Op *group) {
    Tiling tiling = tiling_of(group);
    Shape extents = shape(result(group, 0));
    Nest nest = {0};
    for (int axis = 0; axis <= tiling.axis; axis++) {
        nest.axes[nest.count] = axis == tiling.axis ? TILE_LOOP : axis;
        nest.extents[nest.count] = axis == tiling.axis
                                       ? dim_ceil_div(extents.dims[axis], dim_times(tiling.tile, tiling.grain))
                                       : extents.dims[axis];
        nest.count += axis == tiling.axis || tiling.outer_axes >> axis & 1;
    }
    return nest;
}

void emit_group(Emitter *e, const GroupCode *group) {
    int count = group->callees.count;
    e->kernel->integers = (Dims){NEW(&e->module->arena, const Dim *, count), count, count};
    begin_kernel_function(e);
    LLVMSetVisibility(e->function, LLVMHiddenVisibility); // so that it finds its own address with no table
    LLVMValueRef has_begun = new_variable(e, int64(e, 0)), *held = NEW(&e->scratch, LLVMValueRef, 2 * count);
    for (int i = 0; i < 2 * count; i++)
        held[i] = new_variable(e, int64(e, 0));
    Tiles t = {e, group, origin, .spans = NEW(&e->scratch, Stretch, count)};
    Nest nest = tile_loops(e->op);
    Loop tasks = begin_tasks(e, &nest, nest.count, 1, &t.point);
    LLVMValueRef tile = nest.count ? t.point.indices[TILE_LOOP] : int64(e, 0);
    t.continues = apply(e, EXPR_LT, int64(e, 0), apply(e, EXPR_MIN, tile, variable_value(e, has_begun)));
    t.point.indices[TILE_LOOP] = apply(e, EXPR_MUL, tile, emit_dim(e, &origin, tiling_of(e->op).tile));
    LLVMBuildStore(e->builder, int64(e, 1), has_begun);

    const Dim *own_bytes = constant(e->op, 0);
    for (int i = count - 1; i >= 0; i--) {
        const Callee *callee = &group->callees.items[i];
        own_bytes = callee->kernel.scratch_bytes ? dim_max(own_bytes, callee->kernel.scratch_bytes) : own_bytes;
        if (callee->member.box.span < 0) // it serves all the tiles along the axis
            t.spans[i] = (Stretch){.from = emit_cast(e, t.continues, DT_BOOL, DT_I64), int64(e, 1)};
        else
            t.spans[i] = span_needed(&t, i);
        if (callee->member.overlaps && is_contiguous(&callee->member.box, result(callee->member.op, 0))) {
            keep_shared_rows(&t, callee, &t.spans[i], held[2L * i], held[2 * i + 1]);
            e->kernel->sharing = SHARED_EVENLY; // each part computes the rows before its first anew
        }
    }
    for (int i = 0; i < count; i++)
        call_member(&t, i);
    loop_end(e, tasks);
    LLVMBuildRet(e->builder, LLVMConstNull(value_type(e, DT_I32, 1)));
    e->kernel->scratch_bytes = dim_add(group->held_bytes, own_bytes);
}
