// Laying codes and scales out for a kernel; coding.h describes the layout.
#include "passes/coding.h"
#include "passes/layouts.h"

// Neither a constant that nothing uses yet nor a new layout counts as an edit, so a pattern may still decline.
Value *build_blank(Module *module, DType dtype, Shape extents, void **data) {
    Builder b = {module, module->body, module->body->first, {0}};
    int64_t edits = module->edits;
    *data = module_allocate(module, (size_t)dim_value(volume(module, extents)) * (size_t)dtype_size(dtype));
    Value *blank = *data ? build_constant(&b, tensor_type(dtype, extents), *data) : NULL;
    module->edits = edits;
    return blank;
}

// A load at constant strides is read where it lies.
bool read_matrix(const Expr *element, Shape extents, Matrix *matrix) {
    *matrix = (Matrix){.dtype = element->dtype, dim_value(extents.dims[0]), dim_value(extents.dims[1])};
    const Dim *offset = element->kind == EXPR_LOAD ? load_offset(element) : NULL, *start = offset;
    for (int loop = 0; start && loop < 2; loop++) {
        const Dim *stride = dim_stride(offset, loop);
        matrix->strides[loop] = stride ? dim_value(stride) : 0;
        start = dim_sub(start, dim_times(dim_index(loop, extents.dims[loop]), matrix->strides[loop]));
    }
    if (start && dim_is_constant(start) && offset->facts.low >= 0 &&
        offset->facts.high < dim_value(element_count(element->tensor))) {
        matrix->data = (const char *)constant_data(element->tensor) + dim_value(start) * dtype_size(element->dtype);
        matrix->load = element;
        return true;
    }
    Builder b = {element->module, element->module->body, NULL, {0}};
    Trial trial = begin_trial(&b);
    Value *computed = build_evaluated(&b, extents, element);
    matrix->load = computed ? load_element(computed) : NULL;
    matrix->data = computed ? constant_data(computed) : NULL;
    matrix->strides[DEPTH_LOOP] = matrix->columns, matrix->strides[COLUMN_LOOP] = 1;
    abandon_trial(trial);
    return matrix->data;
}

static int64_t place_in(const Matrix *matrix, int64_t k, int64_t column) {
    return k * matrix->strides[DEPTH_LOOP] + column * matrix->strides[COLUMN_LOOP];
}

static int64_t integer_at(const Matrix *matrix, int64_t k, int64_t column) {
    int64_t place = place_in(matrix, k, column);
    return matrix->dtype == DT_I8 ? ((const int8_t *)matrix->data)[place]
                                  : scalar_load(matrix->data, place, matrix->dtype).integer;
}

void read_column(const Matrix *matrix, int64_t column, float *to) {
    for (int64_t k = 0; k < matrix->depth; k++)
        to[k] = matrix->dtype == DT_F32
                    ? ((const float *)matrix->data)[place_in(matrix, k, column)]
                    : (float)scalar_load(matrix->data, place_in(matrix, k, column), matrix->dtype).real;
}

static bool choose_bits(const Matrix *matrix, Packed *packed) {
    int64_t low = 0, high = 0;
    for (int64_t column = 0; column < matrix->columns; column++)
        for (int64_t k = 0; k < matrix->depth; k++) {
            int64_t code = integer_at(matrix, k, column);
            low = code < low ? code : low, high = code > high ? code : high;
        }
    if (low < -UINT8_MAX || high > low + UINT8_MAX)
        return false;
    packed->bits = high - low < 16 && packed->packing.least_bits <= 4 ? 4 : 8;
    packed->zero = (int)(packed->bits == 4 ? low : low < INT8_MIN || high > INT8_MAX ? low - INT8_MIN : 0);
    return true;
}

int code_bits(const Expr *element, Shape extents) {
    Matrix matrix;
    Packed packed = {0};
    return read_matrix(element, extents, &matrix) && choose_bits(&matrix, &packed) ? packed.bits : 0;
}

// The last panel is padded with copies of the last column, and the depth with zeros.
static bool fill_panels(const Matrix *matrix, Packed packed, void *data) {
    Module *module = matrix->load->module;
    const int64_t paired = packed.bits == 4 ? 2 : 1;
    Shape layout = shape(packed.tensor);
    const Dim *width = layout.dims[2], *run = layout.dims[3];
    Shape extents = SHAPE(dim_like(run, matrix->depth), dim_mul(layout.dims[0], width)), at = shape_indices(extents, 0);
    const Dim *k = at.dims[DEPTH_LOOP], *column = at.dims[COLUMN_LOOP], *step = dim_div(k, run);
    const Dim *element = offset_in(
        module, layout, SHAPE(dim_div(column, width), dim_over(step, paired), dim_mod(column, width), dim_mod(k, run)));
    const Dim *indices[MAX_AXES] = {k, dim_min(column, dim_like(k, matrix->columns - 1))};
    Moves moves = {0};
    if (!find_moves(extents, dim_add(dim_times(element, paired), dim_mod(step, dim_like(k, paired))),
                    expr_substitute(matrix->load, indices), &moves))
        return false;
    FOR_EACH (move, moves) {
        move->file.to.bits = (uint32_t)packed.bits, move->file.addend = -packed.zero;
        arrange_loops(&move->file);
    }
    lay_out(module, moves, data, (size_t)dim_value(byte_count(packed.tensor)));
    return true;
}

static const Expr *modulo(const Expr *index, int64_t divisor) {
    if (divisor == 1)
        return expr_dim(dim_constant(&index->module->dims, 0));
    return index->kind == EXPR_DIM
               ? expr_dim(dim_mod(index->dim, dim_like(index->dim, divisor)))
               : expr_sub(index, expr_mul(index_quotient(index, divisor), expr_like(index, (double)divisor)));
}

const Expr *load_packed(Packed packed, const Expr *depth, const Expr *column) {
    const int64_t width = packed.packing.width, run = packed.packing.run;
    const Expr *step = index_quotient(depth, run);
    const Expr *stored = expr_gather(packed.tensor, (const Expr *[]){index_quotient(column, width),
                                                                     index_quotient(step, packed.bits == 4 ? 2 : 1),
                                                                     modulo(column, width), modulo(depth, run)});
    if (dtype_is_float(stored->dtype))
        return stored;
    const Expr *code = expr_cast(stored, DT_I32);
    if (packed.bits == 4) {
        const Expr *shift = expr_mul(expr_cast(modulo(step, 2), DT_I32), expr_like(code, 4));
        code = expr_binary(EXPR_BIT_AND, expr_binary(EXPR_SHIFT_RIGHT, code, shift), expr_like(code, 15));
    }
    return expr_cast(expr_add(code, expr_like(code, packed.zero)), DT_F32);
}

typedef struct {
    const Value *table;
    int depth_axis;
    Packed packed;
} MovedTable;

static const Expr *load_moved(const Expr *expr, void *context) {
    const MovedTable *move = context;
    if (expr->kind != EXPR_LOAD || expr->tensor != move->table)
        return expr;
    return expr_cast(load_packed(move->packed, expr->args[move->depth_axis], expr->args[!move->depth_axis]),
                     expr->dtype);
}

static void move_gathers(const Expr *element, Shape extents, Packed packed) {
    if (element->kind != EXPR_LOAD || rank(element->tensor) != 2)
        return;
    Value *table = element->tensor;
    Shape at = shape_indices(extents, 0);
    MovedTable move = {table, element != expr_load(table, at), packed};
    if (move.depth_axis && element != expr_load(table, SHAPE(at.dims[1], at.dims[0])))
        return;
    if (extent(table, move.depth_axis) == extents.dims[0] && extent(table, !move.depth_axis) == extents.dims[1])
        rewrite_gathers(table, load_moved, &move);
}

typedef struct {
    Map done; // so that products which share their weights share them packed
} Packings;

Packed pack_matrix(const Expr *element, Shape extents, Packing packing) {
    Module *module = element->module;
    const struct {
        const void *element, *depth, *columns;
        Packing packing;
    } key = {element, extents.dims[0], extents.dims[1], packing};
    Map *done = &PASS_TABLE(module, Packings)->done;
    const Packed *known = map_find(done, &key, sizeof key);
    if (known && known->tensor->op->block)
        return *known;
    Matrix matrix;
    Packed packed = {NULL, packing, .bits = 8 * dtype_size(element->dtype)};
    if (!read_matrix(element, extents, &matrix) || (!dtype_is_float(element->dtype) && !choose_bits(&matrix, &packed)))
        return packed;
    const Dim *width = dim_like(extents.dims[0], packing.width), *run = dim_like(width, packing.run);
    const Dim *depth = dim_times(dim_ceil_div(extents.dims[0], dim_like(run, packing.padding)), packing.padding);
    Shape layout = SHAPE(dim_ceil_div(extents.dims[1], width),
                         dim_ceil_div(depth, dim_times(run, packed.bits == 4 ? 2 : 1)), width, run);
    void *data;
    packed.tensor = build_blank(module,
                                packed.bits == 4   ? DT_U8
                                : packed.bits == 8 ? DT_I8
                                                   : element->dtype,
                                layout, &data);
    if (!packed.tensor || !fill_panels(&matrix, packed, data))
        return (Packed){0};
    int64_t edits = module->edits;
    move_gathers(element, extents, packed);
    module->edits = edits;
    map_put(&module->scratch, done, &key, sizeof key, memcpy(NEW(&module->scratch, Packed, 1), &packed, sizeof packed));
    return packed;
}

// A part of the decoding that does not use the code has one element for each group of the depth, or each column.
static const Expr *packed_part(const Expr *part, Shape whole, int64_t width, const Dim *depth, const Dim *column) {
    const Expr *stored = part->kind == EXPR_CAST && dtype_is_half(part->args[0]->dtype) ? part->args[0] : part;
    const Dim *grain = dim_like(depth, grain_of(part, whole.dims[DEPTH_LOOP]));
    bool by_column = part->axes >> COLUMN_LOOP & 1;
    Shape extents = SHAPE(dim_ceil_div(whole.dims[DEPTH_LOOP], grain), by_column ? whole.dims[1] : dim_like(depth, 1));
    const Dim *indices[MAX_AXES] = {dim_mul(dim_index(DEPTH_LOOP, extents.dims[0]), grain)};
    Packed packed = pack_matrix(expr_substitute(stored, indices), extents, (Packing){by_column ? width : 1, 1, 1, 8});
    const Dim *group = dim_is(extents.dims[0], 1) ? dim_like(depth, 0) : dim_div(depth, grain);
    return packed.tensor
               ? expr_cast(load_packed(packed, expr_dim(group), expr_dim(by_column ? column : dim_like(depth, 0))),
                           part->dtype)
               : NULL;
}

static const Expr *with_packed_parts(const Expr *expr, Shape whole, int64_t width, const Dim *depth,
                                     const Dim *column) {
    if (!expr->uses_result)
        return expr->loads || expr->axes ? packed_part(expr, whole, width, depth, column) : expr;
    const Expr *args[3] = {0};
    for (int i = 0; i < expr->count; i++)
        if (expr->kind == EXPR_LOAD || !(args[i] = with_packed_parts(expr->args[i], whole, width, depth, column)))
            return NULL;
    return !expr->count              ? expr
           : expr->kind == EXPR_CAST ? expr_cast(args[0], expr->dtype)
                                     : expr_apply(expr->kind, args);
}

const Expr *packed_decode(const Coding *coding, int64_t width, const Dim *depth, const Dim *column) {
    enum { MOST_NODES = 32 }; // what is shared within it is walked once for each use
    return expr_node_count(coding->decode) > MOST_NODES
               ? NULL
               : with_packed_parts(coding->decode, coding->extents, width, depth, column);
}
