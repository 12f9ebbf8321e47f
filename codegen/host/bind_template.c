// Defines the functions that a template of kernels/cpu leaves open (see template.h there).
#include "codegen/host/emitter.h"
#include "ir/core/storage.h"

static bool begin_hook(Emitter *e, LLVMModuleRef template, const char *name) {
    LLVMValueRef declared = LLVMGetNamedFunction(template, name);
    if (!declared)
        return false;
    LLVMSetLinkage(LLVMAddFunction(e->unit, name, LLVMGlobalGetValueType(declared)), LLVMLinkOnceODRLinkage);
    begin_function(e, name, NULL, NULL, 0);
    add_attribute(e, e->function, LLVMAttributeFunctionIndex, "alwaysinline", 0);
    return true;
}

static void define_describe(Emitter *e, const Binding *binding) {
#define X(field) binding->problem.field,
    const Dim *fields[] = {PROBLEM_FIELDS(X)};
#undef X
    for (int i = 0; i < COUNT(fields) + binding->own.count; i++)
        LLVMBuildStore(
            e->builder,
            emit_dim(e, &(Point){.lanes = 1}, i < COUNT(fields) ? fields[i] : binding->own.items[i - COUNT(fields)]),
            LLVMBuildGEP2(e->builder, e->i64, LLVMGetParam(e->function, 1), (LLVMValueRef[]){int64(e, i)}, 1, ""));
    LLVMBuildRetVoid(e->builder);
}

static void define_operand_at(Emitter *e, int batch_rank) {
    Point point = {.indices = {LLVMGetParam(e->function, 2)}, .lanes = 1};
    LLVMValueRef start = LLVMConstNull(e->pointer);
    for (int i = 0; i < named_operand_count(e->op); i++) {
        Value *value = operand(e->op, i);
        Shape batches = shape_range(shape(value), 0, batch_rank);
        Shape batch = shape_position(batches, dim_index(0, volume(e->module, batches)));
        const Dim *indices[MAX_AXES] = {0};
        for (int axis = 0; axis < rank(value); axis++)
            indices[axis] = axis < batch_rank ? batch.dims[axis] : constant(e->op, 0);
        LLVMValueRef own = address_of(e, value, emit_dim(e, &point, dim_substitute(stored_offset(value), indices)));
        start = LLVMBuildSelect(e->builder, emit_binary(e, EXPR_EQ, DT_I64, LLVMGetParam(e->function, 1), int64(e, i)),
                                own, start, "");
    }
    LLVMBuildRet(e->builder, start);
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
static Epilogue flat_epilogue(const Emitter *e) {
    Shape out = shape(result(e->op, 0)), rows = shape_range(out, 0, out.rank - 1);
    const Dim *row = dim_index(0, volume(e->module, rows)), *column = dim_index(1, shape_last(out));
    const Dim *indices[MAX_AXES] = {0};
    Shape position = shape_join(shape_position(rows, row), SHAPE(column));
    for (int i = 0; i < position.rank; i++)
        indices[i] = position.dims[i];
    return (Epilogue){expr_substitute(epilogue_of(e->op), indices), dim_substitute(load_offset(e->place), indices)};
}

static void prefetch_row(Emitter *e, const Problem *p, const Value *tensor, const Dim *offset) {
    Point point = {.indices = {LLVMGetParam(e->function, 1), LLVMGetParam(e->function, 2)}, .lanes = 1};
    prefetch(e, tensor, emit_dim(e, &point, offset), dim_value(p->tile_columns), 1);
}

static bool is_large(const Value *tensor) { return typical_value(byte_count(tensor)) > PRIVATE_CACHE_BYTES; }

// A tile touches a short run in each of several rows. With more than one panel, the hardware does not foresee that.
static void define_foresee(Emitter *e, const Problem *p) {
    const Value *out = result(e->op, 0);
    Epilogue epilogue = flat_epilogue(e);
    if (!dim_proves_at_most(shape_last(shape(out)), p->tile_columns)) {
        if (is_large(e->place->tensor))
            prefetch_row(e, p, out, epilogue.offset);
        FOR_ALL (node, expr_nodes(epilogue.value)) {
            const Dim *offset = (*node)->kind == EXPR_LOAD ? load_offset(*node) : NULL;
            if (offset && is_large((*node)->tensor) && !dim_sub(offset, epilogue.offset)->facts.axes)
                prefetch_row(e, p, (*node)->tensor, offset);
        }
    }
    LLVMBuildRetVoid(e->builder);
}

static void define_finish(Emitter *e, const Problem *p, const Dim *columns) {
    Epilogue epilogue = flat_epilogue(e);
    Point point = {.indices = {LLVMGetParam(e->function, 1), LLVMGetParam(e->function, 2)}, .axis = 1};
    LLVMValueRef count = LLVMGetParam(e->function, 3), end = LLVMBuildNSWAdd(e->builder, point.indices[1], count, "");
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

static void define_decode(Emitter *e, const Problem *p) {
    const Expr *body = expr_if_any(attr_find(e->op, "weight_body"));
    int first = rank(result(e->op, 0));
    Point point = {.axis = first + 2, .lanes = (int)dim_value(p->tile_columns)};
    point.indices[first] = LLVMGetParam(e->function, 1);
    point.indices[first + 1] = LLVMGetParam(e->function, 2);
    point.indices[first + 2] = int64(e, 0);
    if (body)
        LLVMSetAlignment(LLVMBuildStore(e->builder, emit_expr(e, &point, body), LLVMGetParam(e->function, 3)),
                         sizeof(float));
    LLVMBuildRetVoid(e->builder);
}

void bind_template(Emitter *e, const KernelKind *kind, LLVMModuleRef template) {
    Binding binding = binding_of(kind, e->op, e->cpu);
    e->kernel->features = binding.features;
    e->kernel->scratch_bytes = binding.scratch_bytes;
    if (binding.shares_evenly)
        e->kernel->sharing = SHARED_EVENLY;
    if (begin_hook(e, template, "describe"))
        define_describe(e, &binding);
    if (begin_hook(e, template, "operand_at"))
        define_operand_at(e, binding.batch_rank);
    if (begin_hook(e, template, "decode"))
        define_decode(e, &binding.problem);
    if (begin_hook(e, template, "finish"))
        define_finish(e, &binding.problem, binding.span ? binding.span : binding.problem.columns);
    if (begin_hook(e, template, "foresee"))
        define_foresee(e, &binding.problem);
}
