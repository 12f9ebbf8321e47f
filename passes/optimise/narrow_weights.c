// Applies --weights: the weights of dense products, and tables, become codes and the expression that decodes them.
#include "ir/report.h"
#include "passes/coding.h"
#include "passes/kept.h"
#include "passes/quantised.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>

static int bits_of(Weights type) { return type == WEIGHTS_INT4 ? 4 : type == WEIGHTS_INT8 ? 8 : 16; }

static float as_bf16(float value) { return (float)scalar_convert((Scalar){.real = value}, DT_F32, DT_BF16).real; }

// Gives the sum of the squared errors, in steps.
static float round_group(const float *group, float scale, float limit, float *codes) {
    const float inverse = scale != 0 ? 1 / scale : 0, rounder = 0x1.8p23F;
    float errors[GROUP_DEPTH], total = 0;
    for (int i = 0; i < GROUP_DEPTH; i++) {
        float steps = group[i] * inverse, held = steps < -limit ? -limit : steps;
        codes[i] = ((held > limit - 1 ? limit - 1 : held) + rounder) - rounder;
        errors[i] = (codes[i] - steps) * (codes[i] - steps);
    }
    for (int i = 0; i < GROUP_DEPTH; i++)
        total += errors[i];
    return total;
}

// The weight of the greatest magnitude goes to the negative end, which is the longer. With few bits, it pays to try
// scales that clip it a little or fall short of it.
static float encode_group(const float *group, int bits, float *codes) {
    const float limit = (float)(1 << (bits - 1));
    const int tries = bits == 4 ? 7 : 0;
    float peak = 0, best = 0, least_error = INFINITY;
    for (int i = 0; i < GROUP_DEPTH; i++)
        peak = fabsf(group[i]) > fabsf(peak) ? group[i] : peak;
    for (int i = -tries; i <= tries && fabsf(peak) > 4 * limit * FLT_MIN; i++) {
        float scale = as_bf16(-peak / (limit - (bits == 4 ? 0.2F * (float)i : 0.5F)));
        float error = round_group(group, scale, limit, codes) * (scale / peak) * (scale / peak);
        if (error < least_error)
            best = scale, least_error = error;
    }
    round_group(group, best, limit, codes);
    return best;
}

// Both have a row for each column of the matrix. The scales are bf16, which has the range of f32.
typedef struct {
    Value *codes, *scales;
} Encoded;

static bool fits(const float *column, int64_t depth, Weights type) {
    const float greatest = type == WEIGHTS_F16 ? 65519 : FLT_MAX / 2;
    bool all = true;
    for (int64_t k = 0; k < depth; k++)
        all &= fabsf(column[k]) <= greatest;
    return all;
}

// There are no codes if a weight does not fit.
static Encoded encode(Module *module, const Matrix *matrix, Weights type) {
    const DType stored = type == WEIGHTS_F16 ? DT_F16 : type == WEIGHTS_BF16 ? DT_BF16 : DT_I8;
    const int64_t depth = matrix->depth, groups = (depth + GROUP_DEPTH - 1) / GROUP_DEPTH;
    const Dim *columns = dim_constant(&module->dims, matrix->columns);
    void *codes, *scales = NULL;
    Encoded encoded = {.codes = build_blank(module, stored, SHAPE(columns, dim_like(columns, depth)), &codes)};
    if (stored == DT_I8)
        encoded.scales = build_blank(module, DT_BF16, SHAPE(columns, dim_like(columns, groups)), &scales);
    if (!codes || (stored == DT_I8 && !scales))
        out_of_memory();
    float *column = NEW(&module->scratch, float, groups *GROUP_DEPTH), rounded[GROUP_DEPTH];
    for (int64_t n = 0; n < matrix->columns; n++) {
        read_column(matrix, n, column);
        if (!fits(column, depth, type))
            return (Encoded){0};
        for (int64_t k = 0; !scales && k < depth; k++)
            scalar_store(codes, n * depth + k, stored, scalar_convert((Scalar){.real = column[k]}, DT_F32, stored));
        for (int64_t k = 0; scales && k < depth; k += GROUP_DEPTH) {
            float scale = encode_group(column + k, bits_of(type), rounded);
            scalar_store(scales, n * groups + k / GROUP_DEPTH, DT_BF16, (Scalar){.real = scale});
            for (int64_t i = 0; i < GROUP_DEPTH && k + i < depth; i++)
                ((int8_t *)codes)[n * depth + k + i] = (int8_t)rounded[i];
        }
    }
    return encoded;
}

static const Expr *decoded(Encoded encoded, const Expr *depth, const Expr *column) {
    const Expr *code = expr_cast(expr_gather(encoded.codes, (const Expr *[]){column, depth}), DT_F32);
    const Expr *group = index_quotient(depth, GROUP_DEPTH);
    return encoded.scales ? expr_mul(code, expr_gather(encoded.scales, (const Expr *[]){column, group})) : code;
}

typedef struct {
    Weights type;
    int64_t most_spared; // a matrix of no more weights gets 8 bits in place of 4
    Map kept;
    Map done;   // an Encoded for each element of a product's weights, and for each table
    Map shared; // the tables that products use
} Narrowing;

static Encoded encoded_once(Narrowing *n, const void *key, const Op *user, const Expr *element, Shape extents,
                            Weights type) {
    Module *module = element->module;
    Encoded *encoded = map_find_pointer(&n->done, key);
    if (encoded)
        return *encoded;
    Matrix matrix;
    encoded = NEW(&module->scratch, Encoded, 1);
    map_put_pointer(&module->scratch, &n->done, key, encoded);
    if (read_matrix(element->kind == EXPR_CAST && dtype_is_half(element->args[0]->dtype) ? element->args[0] : element,
                    extents, &matrix) &&
        !(*encoded = encode(module, &matrix, type)).codes)
        op_warning(user, "its weights stay as they are: one is too large for --weights, or is not finite");
    return *encoded;
}

static Encoded encoded_table(Narrowing *n, Value *table, const Op *user, Weights type) {
    Shape extents = SHAPE(extent(table, 1), extent(table, 0)), at = shape_indices(extents, 0);
    return encoded_once(n, table, user, expr_load(table, SHAPE(at.dims[COLUMN_LOOP], at.dims[DEPTH_LOOP])), extents,
                        type);
}

// Whether the weights take more bits than are asked for.
static bool is_wider(const Expr *element, Weights type) {
    int64_t bytes = 0, count = 0;
    FOR_ALL (node, expr_nodes(element))
        if ((*node)->kind == EXPR_LOAD && dim_value(byte_count((*node)->tensor)) > bytes)
            bytes = dim_value(byte_count((*node)->tensor)), count = dim_value(element_count((*node)->tensor));
    return !count || 8 * bytes / count > bits_of(type);
}

static bool narrow_product(Builder *b, Op *op, void *context) {
    Narrowing *n = context;
    Value *weights = operand(op, 1);
    const Expr *element = is_dense_product(op) ? fixed_element(weights) : NULL;
    if (!element || dim_value(element_count(weights)) <= FEW_WEIGHTS)
        return irc_decline(b, "its weights are few, or are not a dense matrix or filter of constants");
    if (map_find_pointer(&n->kept, op) || !is_wider(element, n->type) ||
        (!options_of(b->module)->for_gpu && is_quantised(operand(op, 0))))
        return irc_decline(b, "it is to be kept, or is narrow already");
    const Expr *load = element->kind == EXPR_CAST ? element->args[0] : element, *narrow = NULL;
    if (load->kind == EXPR_LOAD && dtype_is_float(load->dtype) && is_table(load->tensor)) {
        // The errors of a table that also gives the scores count twice, so it gets 8 bits at least.
        Encoded table = encoded_table(n, load->tensor, op, n->type == WEIGHTS_INT4 ? WEIGHTS_INT8 : n->type);
        narrow = table.codes ? decoded(table, load->args[1], load->args[0]) : NULL;
        map_put_pointer(&b->module->scratch, &n->shared, load->tensor, op);
    } else {
        Shape extents = matrix_extents(weights), at = shape_indices(extents, 0);
        bool is_spared = dim_value(element_count(weights)) <= n->most_spared;
        Encoded own = encoded_once(n, element, op, element, extents, is_spared ? WEIGHTS_INT8 : n->type);
        narrow = own.codes ? decoded(own, expr_dim(at.dims[DEPTH_LOOP]), expr_dim(at.dims[COLUMN_LOOP])) : NULL;
    }
    if (narrow)
        op_set_operand(op, 1, build_weights(b, shape(weights), narrow));
    return narrow != NULL;
}

typedef struct {
    const Value *table;
    Encoded encoded;
    Map decoded; // what has replaced its loads
} Table;

// A table of 16 bits was widened after the load, and what is decoded need not go through 16 bits first.
static const Expr *load_decoded(const Expr *expr, void *context) {
    Table *t = context;
    if (expr->kind == EXPR_CAST && map_find_pointer(&t->decoded, expr->args[0]))
        return expr_cast(map_find_pointer(&t->decoded, expr->args[0]), expr->dtype);
    if (expr->kind != EXPR_LOAD || expr->tensor != t->table)
        return expr;
    const Expr *wide = decoded(t->encoded, expr->args[1], expr->args[0]);
    map_put_pointer(&expr->module->scratch, &t->decoded, expr_cast(wide, expr->dtype), wide);
    return expr_cast(wide, expr->dtype);
}

static bool narrow_table(Builder *b, Op *op, void *context) {
    Narrowing *n = context;
    Value *table = result(op, 0);
    if (!is_table(table) || !dtype_is_float(dtype(table)) || dtype(table) == DT_F64 ||
        !is_wider(load_element(table), n->type))
        return false;
    FOR_EACH (user, table->users)
        if (map_find_pointer(&n->kept, *user))
            return irc_decline(b, "it is to be kept");
    Table t = {table, .encoded = encoded_table(n, table, table->users.items[0], n->type)};
    if (!t.encoded.codes)
        return false;
    rewrite_gathers(table, load_decoded, &t);
    if (n->type == WEIGHTS_INT4 && !map_find_pointer(&n->shared, table)) { // no kernel will pack it
        Shape extents = SHAPE(extent(table, 1), extent(table, 0)), at = shape_indices(extents, 0);
        pack_matrix(expr_load(t.encoded.codes, SHAPE(at.dims[COLUMN_LOOP], at.dims[DEPTH_LOOP])), extents,
                    (Packing){1, GROUP_DEPTH / 2, 1, 4});
    }
    return true;
}

static int compare_sizes(const void *a, const void *b) {
    return (*(const int64_t *)a > *(const int64_t *)b) - (*(const int64_t *)a < *(const int64_t *)b);
}

// A small matrix adds about as much error as a large one, so the smallest are where more bits buy the most.
static int64_t most_spared(Module *module) {
    enum { ONE_IN = 10 };
    VEC(int64_t) sizes = {0};
    int64_t total = 0, spared = 0, most = 0;
    FOR_ALL (op, list_ops(&module->scratch, module->body, IS_KERNEL))
        if (IS_ANY_OF(*op, OP_CORE_MATMUL, OP_CORE_CONV) && is_dense_product(*op) && fixed_element(operand(*op, 1))) {
            PUSH(&module->scratch, sizes, dim_value(element_count(operand(*op, 1))));
            total += sizes.items[sizes.count - 1];
        }
    if (sizes.count)
        qsort(sizes.items, (size_t)sizes.count, sizeof *sizes.items, compare_sizes);
    for (int i = 0; i + 1 < sizes.count && (spared += sizes.items[i]) <= total / ONE_IN; i++)
        most = sizes.items[i] < sizes.items[i + 1] ? sizes.items[i] : most;
    return most;
}

bool narrow_weights(Module *module) {
    Narrowing n = {.type = options_of(module)->weights};
    if (n.type <= WEIGHTS_F32)
        return true;
    n.most_spared = n.type == WEIGHTS_INT4 ? most_spared(module) : 0;
    return find_kept_ops(module, &n.kept) && irc_apply_once(module, "core.matmul core.conv", narrow_product, &n) &&
           irc_apply_once(module, "core.constant", narrow_table, &n);
}
