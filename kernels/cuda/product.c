// irc's own dense products, for those so small that a library's planning, and a further launch for the epilogue, would
// take longer than their sums. Extents are arguments, and the maps on both sides are fused in.
#include "codegen/cuda/source.h"

// Where the libraries take over. These are estimates, which the kit's race of products is there to correct.
enum {
    MATMUL_WEIGHTS = 1 << 20,
    CONV_WEIGHTS = 1 << 18,   // and those of a matmul in f32, unless it is shallow enough to wait for memory
    SHALLOW = 256,            //
    WINDOW_COLUMNS = 64,      // a window with more results for each pixel fills a library's tiles
    MOST_SUMS = INT32_MAX,    // multiply-adds, at the usual extents
    VECTOR_WEIGHTS = 1 << 17, // of a conv of one pixel, which reads them all for each image
    VECTOR_DEPTH = 1 << 13,
    MOST_TURNS = 8, // the pieces of an operand that a thread holds
};

static const char *why_not_dense(const Op *op) {
    const Value *weights = operand(op, 1);
    if (op->kind == OP_CORE_CONV ? groups_of(op) != 1 : rank(weights) != 2)
        return "it has groups, or a batch of weights";
    if (dtype(weights) != DT_F32 || !shape_is_constant(shape(weights)) || dim_is(element_count(weights), 0) ||
        dim_value(element_count(weights)) > INT32_MAX / 2)
        return "its weights are not of f32 and of a known size";
    return shape_last(shape(operand(op, 0))) == extent(weights, rank(weights) - 2) &&
                   shape_last(shape(result(op, 0))) == shape_last(shape(weights))
               ? NULL
               : "its channels are not known";
}

// Constants, or a map that decodes them.
static bool is_fixed(const Value *weights) {
    bool is = is_constant(weights) || defined_by(weights, OP_CORE_MAP);
    for (int i = 0; is && i < weights->op->operands.count; i++)
        is = is_constant(operand(weights->op, i));
    return is;
}

static bool is_small(const Op *op) {
    Shape weights = shape(operand(op, 1));
    int64_t count = dim_value(element_count(operand(op, 1))), columns = dim_value(shape_last(weights));
    int64_t depth = count / columns;
    if (typical_value(element_count(result(op, 0))) * (double)depth > MOST_SUMS)
        return false;
    if (op->kind == OP_CORE_CONV)
        return count < CONV_WEIGHTS && (columns <= WINDOW_COLUMNS || depth == dim_value(weights.dims[2]));
    bool has_cores = precision_on_gpu(options_of(op->module)) != PRECISION_F32;
    return count < (has_cores || depth <= SHALLOW ? MATMUL_WEIGHTS : CONV_WEIGHTS);
}

static double cost(Builder *b, const Op *op) {
    Products asked = options_of(b->module)->products;
    if (why_not_dense(op))
        return irc_decline(b, "%s", why_not_dense(op));
    if (asked == PRODUCTS_BY_LIBRARIES)
        return irc_decline(b, WHY_LIBRARIES);
    if (asked == PRODUCTS_BY_SIZE && !(is_small(op) && is_fixed(operand(op, 1))))
        return irc_decline(b, "it is large enough for a library, or its weights are not constant");
    return TILED_COST * 0.75;
}

static Op *build_product(Builder *b, const Op *op, bool by_rows) {
    Reduction sum = reduction_of(op);
    Value *weights = operand(op, 1);
    const Expr *weight = sum.body->args[1];
    int64_t columns = dim_value(shape_last(shape(weights))), whole = round_up_to(columns, by_rows ? QUAD : 2 * QUAD);
    if (is_constant(weights) && whole != columns) // so that every row starts on a whole access
        weight = expr_gather(
            build_padded(b, weights, shape_with(shape(weights), rank(weights) - 1, constant(op, whole))), weight->args);
    Op *product = build_op(b, OP_CUDA_PRODUCT);
    op_add_result(product, result(op, 0)->type);
    set_word(product, "factors", "f32");
    set_bool(product, "vector", by_rows);
    Shape space = shape_range(shape(weights), 0, rank(weights) - 1);
    set_dims(product, "source_space", space);
    set_dims(product, "weight_space", space);
    const Expr *source = sum.body->args[0];
    op_set_expr(product, "source_body", is_pointwise_conv(op) && source->kind == EXPR_GUARD ? source->args[1] : source);
    op_set_expr(product, "weight_body", weight);
    set_epilogue(product, epilogue_of(op));
    return product;
}

static bool build(Builder *b, Op *op, void *context) {
    Op *product = build_product(b, op, false);
    give_reason(product, "generated: a small product, with its whole epilogue");
    return irc_replace_op(b, op, result(product, 0));
}

static double one_pixel_cost(Builder *b, const Op *op) {
    const Value *out = result(op, 0), *filter = operand(op, 1);
    if (options_of(b->module)->products == PRODUCTS_BY_LIBRARIES)
        return irc_decline(b, WHY_LIBRARIES);
    return dim_is(extent(out, 1), 1) && dim_is(extent(out, 2), 1) && dtype(filter) == DT_F32 &&
                   element_count(filter)->facts.high <= VECTOR_WEIGHTS
               ? TILED_COST / 4
               : irc_decline(b, "it has more pixels, or many weights");
}

static bool build_one_pixel(Builder *b, Op *op, void *context) {
    static const char reason[] = "generated: a conv of one pixel is too small for a library";
    if (why_not_dense(op) || dim_value(volume(op->module, reduction_of(op).space)) > VECTOR_DEPTH)
        return replace_by_loops(b, op, (void *)reason);
    Op *product = build_product(b, op, true);
    give_reason(product, reason);
    return irc_replace_op(b, op, result(product, 0));
}

// Shadows the indices of the result's rows, as far as `used` tells them apart. In a chain, `outside` ends the lambda
// for a pixel that is not in the image.
static void find_row(Source *s, const Expr *used, const char *outside) {
    Shape out = shape(result(s->op, 0));
    if (s->link) {
        line(s, "i64 x1 = top + (base + row) / %ld, x2 = left + (base + row) %% %ld;", s->link->box[1],
             s->link->box[1]);
        line(s, "if (x1 >= %s || x2 >= %s)", dim_code(s, out.dims[1]), dim_code(s, out.dims[2]));
        line(s, "    %s;", outside);
        return;
    }
    const Expr *exprs[] = {used, load_element(result(s->op, 0))};
    Nest rows = merge_loops(shape_range(out, 0, out.rank - 1), 0, (Exprs){exprs, COUNT(exprs), 0});
    for (int axis = 0; axis < out.rank - 1; axis++)
        line(s, "i64 x%d = 0;", axis);
    set_indices(s, &rows, "base + row");
}

static void find_term(Source *s) {
    Shape space = attr_shape(s->op, "weight_space");
    int64_t stride = depth_of(s->op);
    for (int i = 0; i < space.rank; i++) {
        stride /= dim_value(space.dims[i]);
        line(s, "i64 x%d = unsigned(k) / %ld%s;", rank(result(s->op, 0)) + i, stride,
             i ? arena_printf(s->arena, " %% %ld", dim_value(space.dims[i])) : "");
    }
}

static Reading bind_source(Source *s) {
    Shape out = shape(result(s->op, 0)), space = attr_shape(s->op, "source_space");
    const Expr *source = as_factor(s->op, attr_expr(s->op, "source_body"));
    if (s->link && s->link->is_fed) {
        int lanes = dividing_lanes(depth_of(s->op), QUAD);
        line(s,
             "auto source = [&](int row, int k) { return *(const Pack<f32, %d> *)&staged[(base + row) * %ld + k]; };",
             lanes, s->link->pitch);
        return (Reading){.lanes.lanes = lanes};
    }
    int row_axis = out.rank - 2;
    while (row_axis > 0 && dim_is(out.dims[row_axis], 1))
        row_axis--;
    Reading reading = choose_reading(source, out.rank + space.rank - 1, shape_last(space), row_axis);
    line(s, "auto source = [&](int row, int k) -> Pack<%s, %d> {", dtype_name(source->dtype), reading.lanes.lanes);
    find_row(s, source, "return {}");
    find_term(s);
    line(s, "return %s;", emit_pack(s, source, reading.lanes));
    line(s, "};");
    return reading;
}

static Reading bind_weight(Source *s) {
    Shape out = shape(result(s->op, 0));
    const Expr *weight = as_factor(s->op, attr_expr(s->op, "weight_body"));
    const Dim *columns = shape_last(weight->kind == EXPR_LOAD && weight->count ? shape(weight->tensor) : out);
    Reading reading = choose_reading(weight, out.rank - 1, dim_is_constant(columns) ? columns : shape_last(out),
                                     out.rank + attr_count(s->op, "weight_space") - 1);
    line(s, "auto weight = [&](int k, int column) {");
    line(s, "i64 x%d = first + column;", out.rank - 1);
    find_term(s);
    line(s, "return %s;", emit_pack(s, weight, reading.lanes));
    line(s, "};");
    return reading;
}

// The tile starts at the row `base` and the column `first`, and has so many `rows` and `channels`.
static void multiply(Source *s, ProductTile tile) {
    Reading source = bind_source(s), weight = bind_weight(s);
    int lanes = dividing_lanes(columns_of(s->op), QUAD);
    while (!is_vector(s->op) && tile.slab > FRAGMENT &&
           (tile.slab * tile.rows / source.lanes.lanes > (int64_t)MOST_TURNS * FORMAT_GPU_BLOCK ||
            tile.slab * tile.columns / weight.lanes.lanes > (int64_t)MOST_TURNS * FORMAT_GPU_BLOCK))
        tile.slab -= FRAGMENT;
    line(s, "auto store = [&](int row, int column, const Pack<f32, %d> sums) {", lanes);
    find_row(s, epilogue_of(s->op), "return");
    line(s, "i64 x%d = first + column;", rank(result(s->op, 0)) - 1);
    store_sums(s, lanes);
    line(s, "};");
    line(s, "auto sizes = [] { return ProductTiling{%ld, %ld, %ld, %ld, %d, {%s}, {%s}}; };", tile.rows, tile.columns,
         depth_of(s->op), tile.slab, lanes, reading_code(s, source), reading_code(s, weight));
    line(s, "%s(sizes, scratch, rows, channels, source, weight, store);",
         is_vector(s->op) ? "multiply_vector"
                          : arena_printf(s->arena, "multiply_matrices<%s>", attr_text(s->op, "factors")));
}

static void emit_link(Source *s) {
    int64_t pixels = s->link->box[0] * s->link->box[1], rows = s->link->tile.rows;
    line(s, "#pragma unroll 1");
    line(s, "for (int base = 0; base < %ld; base += %ld) {", pixels, rows);
    line(s, "const int rows = op_min(%ld - base, %ld);", pixels, rows);
    multiply(s, s->link->tile);
    line(s, "}");
}

static void emit(Source *s) {
    if (s->link) {
        emit_link(s);
        return;
    }
    const Op *op = s->op;
    ProductTile tile = choose_product_tile(op);
    const Dim *rows = volume(op->module, shape_range(shape(result(op, 0)), 0, rank(result(op, 0)) - 1));
    int64_t across = round_up_to(columns_of(op), tile.columns) / tile.columns;
    s->kernel->blocks = dim_times(dim_ceil_div(rows, constant(op, tile.rows)), across);
    line(s, "__shared__ __align__(128) char scratch[%ld];", product_scratch(op, tile));
    line(s, "FOR_BLOCKS(tile, %s) {", dim_code(s, s->kernel->blocks));
    line(s, "const i64 base = u64(tile) / %ld * %ld, first = u64(tile) %% %ld * %ld;", across, tile.rows, across,
         tile.columns);
    line(s, "const int rows = dim_min(%s - base, %ld), channels = dim_min(%ld - first, %ld);", dim_code(s, rows),
         tile.rows, columns_of(op), tile.columns);
    multiply(s, tile);
    line(s, "}");
}

extern const Embedded product_template[];
static const KernelKind product = {"product", ON_GPU,          "core.matmul core.conv", "generate_products", cost,
                                   build,     OP_CUDA_PRODUCT, product_template,        .emit = emit};
static const KernelKind one_pixel = {"one_pixel",      ON_GPU,         "core.conv",
                                     "generate_convs", one_pixel_cost, .build = build_one_pixel};

EXTENSION(registry) { add_kernel(registry, &product), add_kernel(registry, &one_pixel); }
