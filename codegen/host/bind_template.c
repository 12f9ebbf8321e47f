// Defines the functions that a template of kernels/cpu leaves open (see template.h there).
#include "codegen/host/emitter.h"
#include "kernels/problem.h"
#include "kernels/cpu/winograd.h"

#include <math.h>

typedef struct {
#define X(field) const Dim *field;
    PROBLEM_FIELDS(X)
#undef X
} Problem;

const char *template_for(const Op *op) {
    switch (op->kind) {
    case OP_CPU_MATMUL:
    case OP_CPU_CONV: return "gemm";
    case OP_CPU_WINOGRAD: return "winograd";
    case OP_CPU_DEPTHWISE: return "depthwise";
    case OP_CORE_SORT: return "sort";
    default: return NULL;
    }
}

static void describe_window(const Op *op, Problem *p) {
    const Value *x = operand(op, 0), *weights = operand(op, 1), *out = result(op, 0);
    Shape window = shape_range(shape(weights), op->kind == OP_CPU_CONV ? 2 : 0, rank(weights) - 1);
    if (op->kind == OP_CPU_WINOGRAD)
        window = shape_join(attr_shape(op, "window"), SHAPE(extent(x, 3)));
    Shape strides = attr_shape(op, "strides"), dilations = attr_shape(op, "dilations"), pads = attr_shape(op, "pads");
    p->groups = dim_like(p->columns, attr_int(op, "groups"));
    p->columns = dim_div(p->columns, p->groups);
    p->depth = window.dims[2];
    p->in_height = extent(x, 1), p->in_width = extent(x, 2);
    p->out_height = extent(out, 1), p->out_width = extent(out, 2);
    p->window_height = window.dims[0], p->window_width = window.dims[1];
    p->stride_y = strides.dims[0], p->stride_x = strides.dims[1];
    p->dilation_y = dilations.dims[0], p->dilation_x = dilations.dims[1];
    p->pad_top = pads.dims[0], p->pad_left = pads.dims[1];
    bool is_pointwise = true;
    for (int i = 0; i < 2; i++)
        is_pointwise &= dim_is(window.dims[i], 1) && dim_is(strides.dims[i], 1) && dim_is(pads.dims[i], 0) &&
                        extent(x, i + 1) == extent(out, i + 1);
    p->is_pointwise = dim_like(p->columns, is_pointwise);
}

static void describe_patches(Emitter *e, Problem *p) {
    const Value *weights = operand(e->op, 1);
    Shape patch = attr_shape(e->op, "patch"), step = attr_shape(e->op, "step");
    int64_t block = attr_int(e->op, "block");
    p->patch_height = patch.dims[0], p->patch_width = patch.dims[1];
    p->step_y = step.dims[0], p->step_x = step.dims[1];
    p->block = dim_like(p->depth, block);
    p->chunk = extent(weights, 4);
    p->slice = dim_mul(extent(weights, 3), extent(weights, 5));
    p->levels_argument = dim_like(p->depth, tensor_argument(e->op, attr_expr(e->op, "level_body")->tensor));
    p->direct_argument = dim_like(p->depth, tensor_argument(e->op, attr_expr(e->op, "direct_body")->tensor));
    e->kernel->sharing = SHARED_EVENLY;
    e->kernel->scratch_bytes =
        (int64_t)sizeof(float) * dim_value(extent(weights, 2)) *
        (winograd_stride(block, dim_value(p->chunk)) + winograd_stride(block, dim_value(p->slice)));
}

// The tiles that share a panel ask for the next one between them. That costs issue slots, so it pays only for weights
// that are too many to stay in the core's own cache.
static int64_t lines_to_prefetch(const Op *op, const Problem *p) {
    if (!is_cpu_template(op) || byte_count(operand(op, 1))->facts.low <= PRIVATE_CACHE_BYTES / 8)
        return 0;
    if (byte_count(operand(op, 1))->facts.low <= PRIVATE_CACHE_BYTES)
        return 1;
    double lines = (double)dim_value(p->tile_columns) * sizeof(float) / CACHE_LINE_BYTES;
    return (int64_t)ceil(lines / fmax(1, typical_value(p->rows) / (double)dim_value(p->tile_rows)));
}

static Problem problem_of(const Op *op) {
    DimPool *pool = &op->module->dims;
#define X(field) .field = dim_constant(pool, 1),
    Problem p = {PROBLEM_FIELDS(X)};
#undef X
    Shape out = shape(result(op, 0));
    int batch_rank = op->kind == OP_CPU_MATMUL ? rank(operand(op, 1)) - 3 : 0;
    p.batches = shape_count(pool, shape_range(out, 0, batch_rank));
    p.rows = shape_count(pool, shape_range(out, batch_rank, out.rank - 1));
    p.columns = shape_last(out);
    p.depth = shape_last(shape(operand(op, 0)));
    if (attr_find(op, "tile"))
        p.tile_rows = attr_shape(op, "tile").dims[0], p.tile_columns = attr_shape(op, "tile").dims[1];
    p.is_whole = dim_constant(pool, op->kind != OP_CPU_WINOGRAD &&
                                        (dim_is(dim_mod(p.rows, p.tile_rows), 0) ||
                                         typical_value(p.rows) > 64 * (double)dim_value(p.tile_rows)));
    p.prefetches = dim_constant(pool, lines_to_prefetch(op, &p));
    if (attr_find(op, "strides"))
        describe_window(op, &p);
    return p;
}

static bool begin_hook(Emitter *e, const char *name) {
    if (!LLVMGetNamedFunction(e->unit, name))
        return false;
    begin_function(e, name, NULL, NULL, 0);
    LLVMSetLinkage(e->function, LLVMInternalLinkage);
    add_attribute(e, e->function, LLVMAttributeFunctionIndex, "alwaysinline", 0);
    return true;
}

static void define_describe(Emitter *e, const Problem *p) {
#define X(field) p->field,
    const Dim *fields[] = {PROBLEM_FIELDS(X)};
#undef X
    for (int i = 0; i < COUNT(fields); i++)
        LLVMBuildStore(
            e->builder, emit_dim(e, &(Point){.lanes = 1}, fields[i]),
            LLVMBuildGEP2(e->builder, e->i64, LLVMGetParam(e->function, 1), (LLVMValueRef[]){int64(e, i)}, 1, ""));
    LLVMBuildRetVoid(e->builder);
}

// The epilogue over two loops: 0 for the row and 1 for the column.
typedef struct {
    const Expr *value;
    const Dim *offset;
} Epilogue;

static void finish_step(Emitter *e, const Point *at, void *context) {
    const Epilogue *epilogue = context;
    Point point = *at;
    LLVMValueRef lane = LLVMBuildNSWSub(e->builder, point.indices[1], LLVMGetParam(e->function, 2), "");
    LLVMValueRef sums = LLVMBuildGEP2(e->builder, value_type(e, DT_F32, 1), LLVMGetParam(e->function, 4), &lane, 1, "");
    point.result = LLVMBuildLoad2(e->builder, value_type(e, DT_F32, point.lanes), sums, "");
    LLVMSetAlignment(point.result, sizeof(float));
    store_result(e, emit_dim(e, &point, epilogue->offset), emit_expr(e, &point, epilogue->value));
}

// A row is taken apart into the result's indices by division; in the usual loads, that cancels out again.
static Epilogue epilogue_of(const Emitter *e) {
    Shape out = shape(result(e->op, 0)), rows = shape_range(out, 0, out.rank - 1);
    const Dim *row = dim_index(0, shape_count(&e->module->dims, rows)), *column = dim_index(1, shape_last(out));
    const Dim *indices[MAX_AXES] = {0};
    Shape position = shape_join(shape_position(rows, row), SHAPE(column));
    for (int i = 0; i < position.rank; i++)
        indices[i] = position.dims[i];
    return (Epilogue){expr_substitute(attr_expr(e->op, "epilogue"), indices),
                      dim_add(dim_mul(row, shape_last(out)), column)};
}

static void prefetch_row(Emitter *e, const Problem *p, const Value *tensor, const Dim *offset) {
    Point point = {.indices = {LLVMGetParam(e->function, 1), LLVMGetParam(e->function, 2)}, .lanes = 1};
    LLVMTypeRef word = value_type(e, DT_I32, 1);
    for (int64_t i = 0; i < dim_value(p->tile_columns); i += CACHE_LINE_BYTES / dtype_size(dtype(tensor)))
        call_intrinsic(e, "llvm.prefetch",
                       (LLVMValueRef[]){address_of(e, tensor, emit_dim(e, &point, dim_plus(offset, i))),
                                        LLVMConstInt(word, 0, false), LLVMConstInt(word, 3, false),
                                        LLVMConstInt(word, 1, false)},
                       4);
}

// A tile touches a short run in each of several rows. With more than one panel, the hardware does not foresee that.
static void define_foresee(Emitter *e, const Problem *p) {
    const Value *out = result(e->op, 0);
    Epilogue epilogue = epilogue_of(e);
    Exprs nodes = expr_nodes(epilogue.value);
    if (typical_value(byte_count(out)) > PRIVATE_CACHE_BYTES &&
        !dim_proves_at_most(shape_last(shape(out)), p->tile_columns)) {
        prefetch_row(e, p, out, epilogue.offset);
        FOR_EACH (node, nodes)
            if ((*node)->kind == EXPR_LOAD && load_offset(*node) == epilogue.offset)
                prefetch_row(e, p, (*node)->tensor, epilogue.offset);
    }
    LLVMBuildRetVoid(e->builder);
}

static void define_finish(Emitter *e, const Problem *p) {
    Epilogue epilogue = epilogue_of(e);
    Point point = {.indices = {LLVMGetParam(e->function, 1), LLVMGetParam(e->function, 2)}, .axis = 1};
    LLVMValueRef count = LLVMGetParam(e->function, 3), end = LLVMBuildNSWAdd(e->builder, point.indices[1], count, "");
    const Dim *columns = e->op->kind == OP_CPU_DEPTHWISE ? p->groups : p->columns;
    point.lanes = (int)dim_value(p->tile_columns);
    Branch is_whole = branch_begin(e, emit_binary(e, EXPR_EQ, DT_I64, count, int64(e, point.lanes)));
    if (columns->facts.high >= point.lanes)
        finish_step(e, &point, &epilogue);
    branch_else(e, &is_whole, NULL);
    Span rest = {1, e->cpu->lanes, point.indices[1], end, dim_mod(columns, p->tile_columns)};
    emit_span(e, point, rest, finish_step, &epilogue);
    branch_end(e, &is_whole, NULL);
    LLVMBuildRetVoid(e->builder);
}

static void define_precedes(Emitter *e) {
    const Value *keys = operand(e->op, 0);
    DType type = dtype(keys);
    LLVMValueRef a = load_elements(e, keys, LLVMGetParam(e->function, 1), 1),
                 b = load_elements(e, keys, LLVMGetParam(e->function, 2), 1);
    LLVMValueRef only_b_is_nan =
        LLVMBuildAnd(e->builder, emit_binary(e, EXPR_EQ, type, a, a), emit_binary(e, EXPR_NE, type, b, b), "");
    LLVMBuildRet(
        e->builder,
        emit_cast(e, LLVMBuildOr(e->builder, emit_binary(e, EXPR_LT, type, a, b), only_b_is_nan, ""), DT_BOOL, DT_I32));
}

void bind_template(Emitter *e) {
    Problem problem = problem_of(e->op);
    if (e->op->kind == OP_CPU_WINOGRAD)
        describe_patches(e, &problem);
    if (begin_hook(e, "describe"))
        define_describe(e, &problem);
    if (begin_hook(e, "finish"))
        define_finish(e, &problem);
    if (begin_hook(e, "foresee"))
        define_foresee(e, &problem);
    if (begin_hook(e, "precedes"))
        define_precedes(e);
}
