// The loops of a map and of a reduce.
#include "codegen/host/loops.h"

enum {
    TASK_ELEMENTS = 2048, // enough to hide the divisions that find where a task starts
    SUM_BLOCK_STEPS = 256 // a long sum is added up in blocks, so that rounding errors grow slowly
};

// What is computed for each element of the result.
typedef struct {
    const Expr *place; // a load of the result itself, which says where to store
    const Expr *value; // a map's body, or an epilogue
    Reduction reduction;
    Nest space;
    int space_width; // lanes along the innermost loop of the space; 1 if the vector runs along the result instead
} Element;

LLVMValueRef combine(Emitter *e, Reduction r, LLVMValueRef total, LLVMValueRef next) {
    DType dtype = r.body->dtype;
    LLVMValueRef combined = emit_binary(e, r.combiner, dtype, next, total);
    if (r.combiner == EXPR_ADD || r.combiner == EXPR_MUL || !dtype_is_float(dtype))
        return combined;
    return LLVMBuildSelect(e->builder, emit_binary(e, EXPR_NE, dtype, next, next), next, combined, "");
}

LLVMValueRef new_total(Emitter *e, Reduction r, int lanes) {
    return new_variable(
        e, splat(e, scalar_constant(e, r.body->dtype, combiner_identity(r.combiner, r.body->dtype)), lanes));
}

void add_to(Emitter *e, Reduction r, LLVMValueRef total, LLVMValueRef next) {
    LLVMBuildStore(e->builder, combine(e, r, variable_value(e, total), next), total);
}

static LLVMValueRef half_of(Emitter *e, LLVMValueRef vector, int which) {
    int lanes = lanes_of(vector) / 2;
    LLVMValueRef mask = NULL;
    for (int i = 0; i < lanes; i++)
        mask = with_lane(e, mask, lanes, i, scalar_constant(e, DT_I32, (Scalar){which * lanes + i}));
    return LLVMBuildShuffleVector(e->builder, vector, vector, mask, "");
}

LLVMValueRef combine_lanes(Emitter *e, Reduction r, LLVMValueRef vector) {
    while (lanes_of(vector) > 2 && lanes_of(vector) % 2 == 0)
        vector = combine(e, r, half_of(e, vector, 0), half_of(e, vector, 1));
    LLVMValueRef total = lane_of(e, vector, 0);
    for (int lane = 1; lane < lanes_of(vector); lane++)
        total = combine(e, r, total, lane_of(e, vector, lane));
    return total;
}

typedef struct {
    Reduction reduction;
    int width;
    LLVMValueRef wide, narrow; // the totals of the whole vectors, and of the rest
} RowTotals;

static void add_step(Emitter *e, const Point *point, void *context) {
    RowTotals *row = context;
    LLVMValueRef next = emit_expr(e, point, row->reduction.body);
    if (point->lanes == row->width)
        add_to(e, row->reduction, row->wide, next);
    else
        add_to(e, row->reduction, row->narrow, combine_lanes(e, row->reduction, next));
}

static LLVMValueRef reduce_level(Emitter *e, const Element *element, Point point, int level);

static LLVMValueRef reduce_range(Emitter *e, const Element *element, Point point, int level, LLVMValueRef from,
                                 LLVMValueRef to) {
    Reduction r = element->reduction;
    int axis = element->space.axes[level], width = element->space_width;
    if (level == element->space.count - 1 && width > 1) {
        RowTotals row = {r, width, new_total(e, r, width), new_total(e, r, 1)};
        emit_span(e, point, (Span){axis, width, from, to, element->space.extents[level]}, add_step, &row);
        return combine(e, r, combine_lanes(e, r, variable_value(e, row.wide)), variable_value(e, row.narrow));
    }
    LLVMValueRef total = new_total(e, r, point.lanes);
    Loop loop = loop_begin(e, from, to, 1);
    point.indices[axis] = loop.index;
    add_to(e, r, total, reduce_level(e, element, point, level + 1));
    loop_end(e, loop);
    return variable_value(e, total);
}

LLVMValueRef end_of_block(Emitter *e, LLVMValueRef from, int64_t size, LLVMValueRef limit) {
    return emit_binary(e, EXPR_MIN, DT_I64, LLVMBuildNSWAdd(e->builder, from, int64(e, size), ""), limit);
}

static LLVMValueRef reduce_level(Emitter *e, const Element *element, Point point, int level) {
    Reduction r = element->reduction;
    if (level == element->space.count)
        return emit_expr(e, &point, r.body);
    const Dim *extent = element->space.extents[level];
    LLVMValueRef limit = emit_dim(e, &origin, extent);
    int64_t block = (int64_t)SUM_BLOCK_STEPS * (level == element->space.count - 1 ? element->space_width : 1);
    if (r.combiner != EXPR_ADD || r.body->dtype != DT_F32 || extent->facts.high <= block)
        return reduce_range(e, element, point, level, int64(e, 0), limit);
    // The blocks' sums are added in f64, which no length exhausts.
    LLVMValueRef total = new_variable(e, LLVMConstNull(value_type(e, DT_F64, point.lanes)));
    Loop blocks = loop_begin(e, int64(e, 0), limit, block);
    LLVMValueRef sum =
        reduce_range(e, element, point, level, blocks.index, end_of_block(e, blocks.index, block, limit));
    LLVMBuildStore(e->builder,
                   LLVMBuildFAdd(e->builder, variable_value(e, total), emit_cast(e, sum, DT_F32, DT_F64), ""), total);
    loop_end(e, blocks);
    return emit_cast(e, variable_value(e, total), DT_F64, DT_F32);
}

static void store_element(Emitter *e, const Point *at, void *context) {
    const Element *element = context;
    Point point = *at;
    if (element->reduction.body)
        point.result = reduce_level(e, element, point, 0);
    store_result(e, emit_dim(e, &point, load_offset(element->place)), emit_expr(e, &point, element->value));
}

// The whole innermost loop of a map, piece by piece.
static void emit_pieces(Emitter *e, Point point, const Element *element, Span whole, Cuts cuts) {
    for (int i = 0; i <= cuts.count; i++) {
        int64_t start = i ? cuts.items[i - 1] : 0, end = i < cuts.count ? cuts.items[i] : dim_value(whole.extent);
        const Dim *indices[MAX_AXES] = {0}, *length = dim_like(whole.extent, end - start);
        indices[whole.axis] = dim_plus(dim_index(whole.axis, length), start);
        Element piece = *element;
        if (cuts.count) {
            piece.place = expr_substitute(element->place, indices);
            piece.value = expr_substitute(element->value, indices);
        }
        emit_span(e, point, (Span){whole.axis, whole.width, int64(e, 0), int64(e, end - start), length}, store_element,
                  &piece);
    }
}

Loop begin_tasks(Emitter *e, const Nest *nest, int count, int64_t block, Point *point) {
    LLVMBuilderRef b = e->builder;
    LLVMValueRef steps[MAX_RANK], tasks = int64(e, 1), part = LLVMGetParam(e->function, 1),
                                  parts = LLVMGetParam(e->function, 2);
    for (int i = 0; i < count; i++) {
        steps[i] = emit_dim(e, &origin,
                            dim_ceil_div(nest->extents[i], dim_like(nest->extents[i], i == count - 1 ? block : 1)));
        tasks = LLVMBuildMul(b, tasks, steps[i], "");
    }
    LLVMValueRef first = LLVMBuildMul(b, tasks, part, ""), end = LLVMBuildAdd(b, first, tasks, "");
    Loop loop = loop_begin(e, LLVMBuildUDiv(b, first, parts, ""), LLVMBuildUDiv(b, end, parts, ""), 1);
    LLVMValueRef rest = loop.index;
    for (int i = count - 1; i >= 0; i--) {
        LLVMValueRef step = i ? LLVMBuildURem(b, rest, steps[i], "") : rest;
        rest = i ? LLVMBuildUDiv(b, rest, steps[i], "") : NULL;
        point->indices[nest->axes[i]] = LLVMBuildNSWMul(b, step, int64(e, i == count - 1 ? block : 1), "");
    }
    return loop;
}

// Covers the result: the innermost loop in vectors of `width`, and the others as tasks of about `task_size` elements.
static void emit_elements(Emitter *e, Element *element, Nest nest, int width, int64_t task_size) {
    Point point = origin;
    if (!nest.count) {
        Loop once = begin_tasks(e, &nest, 0, 1, &point);
        store_element(e, &point, element);
        loop_end(e, once);
        return;
    }
    Span row = {nest.axes[nest.count - 1], width, .extent = nest.extents[nest.count - 1]};
    Cuts cuts = element->reduction.body ? (Cuts){0} : find_cuts(element->value, row.axis, row.extent);
    bool whole_rows = dim_is_constant(row.extent) && (dim_value(row.extent) <= task_size || cuts.count);
    int count = nest.count - whole_rows;
    int64_t block = whole_rows ? task_size / (dim_value(row.extent) + 1) + 1 : (task_size + width - 1) / width * width;
    Loop tasks = begin_tasks(e, &nest, count, block, &point), rows = {0};
    if (count) {
        row.from = point.indices[nest.axes[count - 1]];
        row.to = end_of_block(e, row.from, block, emit_dim(e, &origin, nest.extents[count - 1]));
    }
    if (count && whole_rows) {
        rows = loop_begin(e, row.from, row.to, 1);
        point.indices[nest.axes[count - 1]] = rows.index;
    }
    if (whole_rows)
        emit_pieces(e, point, element, row, cuts);
    else
        emit_span(e, point, row, store_element, element);
    if (rows.index)
        loop_end(e, rows);
    loop_end(e, tasks);
}

static Nest nest_for(Shape extents, int first_axis, const Element *element) {
    const Expr *exprs[] = {element->place, element->value, element->reduction.body};
    return merge_loops(extents, first_axis, (Exprs){exprs, exprs[2] ? 3 : 2, 3});
}

static Element element_of(const Emitter *e, const char *attribute) {
    return (Element){.place = e->place, .value = attr_expr(e->op, attribute), .space_width = 1};
}

void emit_map(Emitter *e, const char *attribute) {
    Element element = element_of(e, attribute);
    emit_elements(e, &element, nest_for(shape(result(e->op, 0)), 0, &element), e->cpu->lanes, TASK_ELEMENTS);
}

// The vector runs along whichever innermost loop, the result's or the space's, the loads are contiguous in.
static void emit_reduce(Emitter *e) {
    Element element = element_of(e, "epilogue");
    Reduction r = element.reduction = reduction_of(e->op);
    Shape extents = shape(result(e->op, 0));
    Nest nest = nest_for(extents, 0, &element), space = element.space = nest_for(r.space, extents.rank, &element);
    int lanes = e->cpu->lanes, width = lanes;
    if (nest.count && walks_contiguously(r.body, nest.axes[nest.count - 1])) {
        // Several registers at once, so that a pass over the space takes whole cache lines.
        width = dim_is_constant(nest.extents[nest.count - 1]) ? 4 * lanes : lanes;
    } else if (space.count && (!nest.count || walks_contiguously(r.body, space.axes[space.count - 1]))) {
        element.space_width = dim_is_constant(space.extents[space.count - 1]) ? 2 * lanes : lanes;
        width = 1;
    }
    const Dim *steps = volume(e->module, r.space);
    emit_elements(e, &element, nest, width, dim_is_constant(steps) ? TASK_ELEMENTS / (dim_value(steps) + 1) + 1 : 1);
}

void emit_loop_kernel(Emitter *e) {
    begin_function(e, "kernel", value_type(e, DT_I32, 1),
                   (LLVMTypeRef[]){e->pointer, e->i64, e->i64, e->pointer, e->pointer}, 5);
    const OpKind *kind = e->op->kind;
    if (kind == OP_CORE_MAP)
        emit_map(e, "body");
    else
        (kind == OP_CORE_REDUCE  ? emit_reduce
         : kind == OP_CORE_SCAN  ? emit_scan
         : kind == OP_CORE_SIEVE ? emit_sieve
                                 : emit_scatter)(e);
    LLVMBuildRet(e->builder, LLVMConstNull(value_type(e, DT_I32, 1)));
}
