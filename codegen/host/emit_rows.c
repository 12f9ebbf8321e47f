// Dealing a kernel's loops out to its parts, and covering a row with vectors.
#include "codegen/host/loops.h"

LLVMValueRef end_of_block(Emitter *e, LLVMValueRef from, int64_t size, LLVMValueRef limit) {
    return emit_binary(e, EXPR_MIN, DT_I64, LLVMBuildNSWAdd(e->builder, from, int64(e, size), ""), limit);
}

static LLVMValueRef block_count(Emitter *e, const Dim *extent, int64_t block) {
    return emit_dim(e, &origin, dim_ceil_div(extent, dim_like(extent, block)));
}

// This part's share of the tasks is [range[0], range[1]).
static void find_share(Emitter *e, const LLVMValueRef *counts, int count, LLVMValueRef range[2]) {
    LLVMBuilderRef b = e->builder;
    LLVMValueRef tasks = int64(e, 1), part = LLVMGetParam(e->function, 1), parts = LLVMGetParam(e->function, 2);
    for (int i = 0; i < count; i++)
        tasks = LLVMBuildMul(b, tasks, counts[i], "");
    LLVMValueRef first = LLVMBuildMul(b, tasks, part, "");
    range[0] = LLVMBuildUDiv(b, first, parts, "");
    range[1] = LLVMBuildUDiv(b, LLVMBuildAdd(b, first, tasks, ""), parts, "");
}

static void locate_task(Emitter *e, LLVMValueRef task, const LLVMValueRef *counts, int count, LLVMValueRef *steps) {
    for (int i = count - 1; i >= 0; i--) {
        steps[i] = i ? LLVMBuildURem(e->builder, task, counts[i], "") : task;
        task = i ? LLVMBuildUDiv(e->builder, task, counts[i], "") : NULL;
    }
}

static LLVMValueRef times(Emitter *e, LLVMValueRef value, int64_t factor) {
    return LLVMBuildNSWMul(e->builder, value, int64(e, factor), "");
}

Loop begin_tasks(Emitter *e, const Nest *nest, int count, int64_t block, Point *point) {
    LLVMValueRef counts[MAX_RANK] = {0}, steps[MAX_RANK], range[2];
    for (int i = 0; i < count; i++)
        counts[i] = block_count(e, nest->extents[i], i == count - 1 ? block : 1);
    find_share(e, counts, count, range);
    Loop loop = loop_begin(e, range[0], range[1], 1);
    locate_task(e, loop.index, counts, count, steps);
    for (int i = 0; i < count; i++)
        point->indices[nest->axes[i]] = times(e, steps[i], i == count - 1 ? block : 1);
    return loop;
}

// A loop that lasts as long as the variable is below `end`. Its body moves the variable on.
static Loop begin_until(Emitter *e, LLVMValueRef variable, LLVMValueRef end) {
    Loop loop = loop_begin(e, int64(e, 0), int64(e, 1), 0);
    loop_leave_unless(e, loop, emit_binary(e, EXPR_LT, DT_I64, variable_value(e, variable), end));
    return loop;
}

// Divisions find where the part starts, and again only when the loop around the row has run out.
void share_rows(Emitter *e, Shape extents, Grain grain, RowBody *body, void *context) {
    LLVMBuilderRef b = e->builder;
    int last = extents.rank - 1;
    Span row = {last, .from = int64(e, 0), emit_dim(e, &origin, extents.dims[last]), extents.dims[last]};
    bool is_whole = !grain.columns || row.extent->facts.high <= grain.columns;
    LLVMValueRef counts[MAX_RANK], steps[MAX_RANK], range[2];
    for (int i = 0; i < last; i++)
        counts[i] = block_count(e, extents.dims[i], i == last - 1 ? grain.rows : 1);
    counts[last] = is_whole ? int64(e, 1) : block_count(e, row.extent, grain.columns);
    find_share(e, counts, extents.rank, range);
    LLVMValueRef next = new_variable(e, range[0]);
    Loop runs = begin_until(e, next, range[1]);
    LLVMValueRef first = variable_value(e, next), left = LLVMBuildNSWSub(b, range[1], first, "");
    locate_task(e, first, counts, extents.rank, steps);
    // The run is counted in tasks from the start of its first row.
    LLVMValueRef from = last ? steps[last - 1] : int64(e, 0), to = last ? counts[last - 1] : int64(e, 1);
    LLVMValueRef end = emit_binary(e, EXPR_MIN, DT_I64, LLVMBuildNSWAdd(b, steps[last], left, ""),
                                   LLVMBuildNSWMul(b, LLVMBuildNSWSub(b, to, from, ""), counts[last], ""));
    LLVMBuildStore(b, LLVMBuildNSWAdd(b, first, LLVMBuildNSWSub(b, end, steps[last], ""), ""), next);
    Loop rows = loop_begin(e, from, is_whole ? LLVMBuildNSWAdd(b, from, end, "") : to, 1);
    if (!is_whole) {
        LLVMValueRef passed = LLVMBuildNSWMul(b, LLVMBuildNSWSub(b, rows.index, from, ""), counts[last], "");
        loop_leave_unless(e, rows, emit_binary(e, EXPR_LT, DT_I64, passed, end));
        LLVMValueRef start = emit_binary(e, EXPR_MAX, DT_I64, LLVMBuildNSWSub(b, steps[last], passed, ""), row.from);
        row.from = times(e, start, grain.columns);
        row.to = emit_binary(e, EXPR_MIN, DT_I64, times(e, LLVMBuildNSWSub(b, end, passed, ""), grain.columns), row.to);
    }
    Point point = origin;
    for (int i = 0; i < last; i++)
        point.indices[i] = i == last - 1 ? times(e, rows.index, grain.rows) : steps[i];
    body(e, point, row, context);
    loop_end(e, rows);
    loop_end(e, runs);
}

void emit_span(Emitter *e, Point point, Span span, SpanStep *step, void *context) {
    LLVMBuilderRef b = e->builder;
    bool is_known = dim_is_constant(span.extent);
    int rest = is_known ? (int)(dim_value(span.extent) % span.width) : span.width > 1;
    LLVMValueRef whole_end = span.to;
    if (rest) {
        LLVMValueRef length = LLVMBuildNSWSub(b, span.to, span.from, "");
        whole_end = LLVMBuildNSWSub(b, span.to, LLVMBuildURem(b, length, int64(e, span.width), ""), "");
    }
    point.axis = span.axis;
    if (!is_known || dim_value(span.extent) >= span.width) {
        Loop whole = loop_begin(e, span.from, whole_end, span.width);
        point.indices[span.axis] = whole.index;
        point.lanes = span.width;
        step(e, &point, context);
        loop_end(e, whole);
    }
    if (rest) { // one short vector where its length is known, or else an element at a time
        Loop tail = loop_begin(e, whole_end, span.to, rest);
        point.indices[span.axis] = tail.index;
        point.lanes = rest;
        step(e, &point, context);
        loop_end(e, tail);
    }
}

// One register's worth of lanes from `at`, or up to the end of the span.
static void emit_border_step(Emitter *e, Point point, Span span, const Cover *cover, LLVMValueRef at) {
    point.axis = span.axis;
    point.lanes = span.width < e->cpu->lanes ? span.width : e->cpu->lanes;
    if (cover->may_overlap) {
        at = emit_binary(e, EXPR_MIN, DT_I64, at, LLVMBuildNSWSub(e->builder, span.to, int64(e, point.lanes), ""));
        at = emit_binary(e, EXPR_MAX, DT_I64, at, int64(e, 0));
    }
    point.indices[span.axis] = at;
    bool is_full = (cover->may_overlap && span.extent->facts.low >= point.lanes) ||
                   dim_is(dim_mod(span.extent, dim_like(span.extent, point.lanes)), 0);
    if (!is_full)
        point.mask = first_lanes(e, LLVMBuildNSWSub(e->builder, span.to, at, ""), point.lanes);
    cover->step(e, &point, cover->border);
}

// As many whole steps as fit in [from, to). Gives where they end.
static LLVMValueRef emit_inner_steps(Emitter *e, Point point, Span span, const Cover *cover) {
    if (span.extent->facts.high < span.width)
        return span.from;
    LLVMValueRef length =
        emit_binary(e, EXPR_MAX, DT_I64, LLVMBuildNSWSub(e->builder, span.to, span.from, ""), int64(e, 0));
    LLVMValueRef whole =
        LLVMBuildNSWSub(e->builder, length, LLVMBuildURem(e->builder, length, int64(e, span.width), ""), "");
    LLVMValueRef end = LLVMBuildNSWAdd(e->builder, span.from, whole, "");
    Loop loop = loop_begin(e, span.from, end, span.width);
    point.axis = span.axis;
    point.lanes = span.width;
    point.indices[span.axis] = loop.index;
    cover->step(e, &point, cover->inside);
    loop_end(e, loop);
    return end;
}

// The borders on both sides share one copy of the code.
void cover_span(Emitter *e, Point point, Span span, const Cover *cover) {
    int lanes = span.width < e->cpu->lanes ? span.width : e->cpu->lanes;
    if (!cover->interior.from) {
        LLVMValueRef end = emit_inner_steps(e, point, span, cover);
        if (dim_is(dim_mod(span.extent, dim_like(span.extent, span.width)), 0))
            return;
        Loop rest = loop_begin(e, end, span.to, lanes);
        emit_border_step(e, point, span, cover, rest.index);
        loop_end(e, rest);
        return;
    }
    LLVMValueRef from = emit_dim(e, &point, cover->interior.from), next = new_variable(e, span.from);
    LLVMValueRef to = emit_binary(e, EXPR_MIN, DT_I64, emit_dim(e, &point, cover->interior.to), span.to);
    Loop turns = begin_until(e, next, span.to);
    Span inner = span;
    inner.from = variable_value(e, next);
    inner.to = LLVMBuildSelect(e->builder, emit_binary(e, EXPR_LT, DT_I64, inner.from, from), inner.from, to, "");
    LLVMValueRef at = emit_inner_steps(e, point, inner, cover);
    loop_leave_unless(e, turns, emit_binary(e, EXPR_LT, DT_I64, at, span.to));
    emit_border_step(e, point, span, cover, at);
    LLVMBuildStore(e->builder, LLVMBuildNSWAdd(e->builder, at, int64(e, lanes), ""), next);
    loop_end(e, turns);
}

void emit_masked_span(Emitter *e, Point point, Span span, SpanStep *step, void *context) {
    if (dim_is_constant(span.extent) || span.width == 1)
        emit_span(e, point, span, step, context);
    else
        cover_span(e, point, span, &(Cover){step, context, .border = context});
}
