// Expressions are evaluated for a batch of points at a time, so that walking the DAG costs little per element.
#include "ir/core/core.h"

#include <math.h>
#include <stdlib.h>

enum { BATCH = 256 };

typedef struct {
    Scalar at[BATCH];
} Column;

typedef struct {
    const Expr *expr;
    const Column *column;
} Known;

typedef struct {
    Arena scratch;
    VEC(Column *) columns; // reused from batch to batch
    int columns_used;
    VEC(Known) known;

    int64_t first, total;
    int count; // the batch is the points [first, first + count) of `total`
    Column indices[MAX_AXES], results, everywhere;
    int64_t limits[MAX_AXES], next[MAX_AXES];
    int loop_count;
    bool failed;
} Evaluator;

#define FOR_POINTS(i) for (int i = 0; i < e->count; i++)

static Column *new_column(Evaluator *e) {
    if (e->columns_used == e->columns.count)
        PUSH(&e->scratch, e->columns, NEW(&e->scratch, Column, 1));
    return e->columns.items[e->columns_used++];
}

static const Column *evaluate_dim(Evaluator *e, const Dim *dim);

static const Column *evaluate_atom(Evaluator *e, const Atom *atom) {
    if (atom->kind == ATOM_INDEX)
        return &e->indices[atom->axis];
    const Column *a = evaluate_dim(e, atom->args[0]), *b = evaluate_dim(e, atom->args[1]);
    const Column *c = atom->args[2] ? evaluate_dim(e, atom->args[2]) : b;
    Column *out = new_column(e);
    FOR_POINTS (i)
        out->at[i].integer = atom_apply(atom->kind, a->at[i].integer, b->at[i].integer, c->at[i].integer);
    return out;
}

static const Column *evaluate_dim(Evaluator *e, const Dim *dim) {
    if (dim_as_atom(dim))
        return evaluate_atom(e, dim_as_atom(dim));
    Column *sum = new_column(e), *product = new_column(e);
    *sum = (Column){0};
    for (const Term *term = dim->terms; term < dim->terms + dim->count; term++) {
        FOR_POINTS (i)
            product->at[i].integer = term->factor;
        for (int j = 0; j < term->degree; j++) {
            const Column *atom = evaluate_atom(e, term->atoms[j]);
            FOR_POINTS (i)
                product->at[i].integer *= atom->at[i].integer;
        }
        FOR_POINTS (i)
            sum->at[i].integer += product->at[i].integer;
    }
    return sum;
}

static Scalar apply_to_reals(ExprKind kind, double a, double b) {
    switch (kind) {
    case EXPR_ABS: return (Scalar){.real = fabs(a)};
    case EXPR_SQRT: return (Scalar){.real = sqrt(a)};
    case EXPR_EXP: return (Scalar){.real = exp(a)};
    case EXPR_ERF: return (Scalar){.real = erf(a)};
    case EXPR_SIN: return (Scalar){.real = sin(a)};
    case EXPR_COS: return (Scalar){.real = cos(a)};
    case EXPR_TANH: return (Scalar){.real = tanh(a)};
    case EXPR_FLOOR: return (Scalar){.real = floor(a)};
    case EXPR_RINT: return (Scalar){.real = rint(a)};
    case EXPR_LOG: return (Scalar){.real = log(a)};
    case EXPR_LOG2: return (Scalar){.real = log2(a)};
    case EXPR_LOG10: return (Scalar){.real = log10(a)};
    case EXPR_LOG1P: return (Scalar){.real = log1p(a)};
    case EXPR_EXPM1: return (Scalar){.real = expm1(a)};
    case EXPR_TAN: return (Scalar){.real = tan(a)};
    case EXPR_ASIN: return (Scalar){.real = asin(a)};
    case EXPR_ACOS: return (Scalar){.real = acos(a)};
    case EXPR_ATAN: return (Scalar){.real = atan(a)};
    case EXPR_POW: return (Scalar){.real = pow(a, b)};
    case EXPR_LOG_ADD_EXP: return (Scalar){.real = fmax(a, b) + log1p(exp(a == b ? 0 : -fabs(a - b)))};
    case EXPR_ATAN2: return (Scalar){.real = atan2(a, b)};
    case EXPR_FMOD: return (Scalar){.real = fmod(a, b)};
    case EXPR_ADD: return (Scalar){.real = a + b};
    case EXPR_SUB: return (Scalar){.real = a - b};
    case EXPR_MUL: return (Scalar){.real = a * b};
    case EXPR_DIV: return (Scalar){.real = a / b};
    case EXPR_MIN: return (Scalar){.real = a < b ? a : b};
    case EXPR_MAX: return (Scalar){.real = a > b ? a : b};
    case EXPR_EQ: return (Scalar){a == b};
    case EXPR_NE: return (Scalar){a != b};
    case EXPR_LT: return (Scalar){a < b};
    default: return (Scalar){a <= b};
    }
}

static int64_t apply_to_integers(ExprKind kind, int bits, int64_t a, int64_t b) {
    switch (kind) {
    case EXPR_SHIFT_LEFT: return (int64_t)((uint64_t)a << (b & (bits - 1)));
    case EXPR_SHIFT_RIGHT: return a >> (b & (bits - 1));
    case EXPR_ABS: return a < 0 ? (int64_t)-(uint64_t)a : a;
    case EXPR_ADD: return (int64_t)((uint64_t)a + (uint64_t)b);
    case EXPR_SUB: return (int64_t)((uint64_t)a - (uint64_t)b);
    case EXPR_MUL: return (int64_t)((uint64_t)a * (uint64_t)b);
    case EXPR_DIV: return b == 0 || b == -1 ? apply_to_integers(EXPR_MUL, bits, a, b) : a / b;
    case EXPR_BIT_AND: return a & b;
    case EXPR_BIT_OR: return a | b;
    case EXPR_BIT_XOR: return a ^ b;
    case EXPR_MIN: return a < b ? a : b;
    case EXPR_MAX: return a > b ? a : b;
    case EXPR_EQ: return a == b;
    case EXPR_NE: return a != b;
    case EXPR_LT: return a < b;
    default: return a <= b;
    }
}

Scalar apply_operation(ExprKind kind, DType operands, Scalar a, Scalar b) {
    bool real = dtype_is_float(operands);
    Scalar exact = real ? apply_to_reals(kind, a.real, b.real)
                        : (Scalar){apply_to_integers(kind, 8 * dtype_size(operands), a.integer, b.integer)};
    return expr_is_comparison(kind) ? exact : scalar_convert(exact, real ? DT_F64 : DT_I64, operands);
}

static Scalar combine(ExprKind combiner, DType dtype, Scalar total, Scalar next) {
    return dtype_is_float(dtype) && isnan(next.real) ? next : apply_operation(combiner, dtype, next, total);
}

static const Column *evaluate_expr(Evaluator *e, const Expr *expr, const Column *active);

// One side of a guard, at the points that take it. What it computes is not valid elsewhere, so it is forgotten.
static const Column *evaluate_side(Evaluator *e, const Expr *expr, const Column *active, const Column *test,
                                   bool side) {
    Column *taken = new_column(e);
    FOR_POINTS (i)
        taken->at[i].integer = active->at[i].integer && test->at[i].integer == side;
    int known = e->known.count;
    const Column *column = evaluate_expr(e, expr, taken);
    e->known.count = known;
    return column;
}

static void evaluate_load(Evaluator *e, const Expr *load, const Column *const *position, const Column *active,
                          Column *out) {
    *out = (Column){0};
    for (int axis = 0; axis < load->count; axis++) {
        uint64_t size = (uint64_t)dim_value(extent(load->tensor, axis));
        FOR_POINTS (i)
            out->at[i].integer =
                (int64_t)((uint64_t)out->at[i].integer * size + (uint64_t)position[axis]->at[i].integer);
    }
    const void *data = constant_data(load->tensor);
    uint64_t count = (uint64_t)dim_value(element_count(load->tensor));
    FOR_POINTS (i) {
        e->failed |= active->at[i].integer && (uint64_t)out->at[i].integer >= count; // a plugin's position may be wrong
        out->at[i] =
            active->at[i].integer && !e->failed ? scalar_load(data, out->at[i].integer, load->dtype) : (Scalar){0};
    }
}

static const Column *evaluate_node(Evaluator *e, const Expr *expr, const Column *active) {
    if (expr->kind == EXPR_DIM || expr->kind == EXPR_RESULT)
        return expr->kind == EXPR_DIM ? evaluate_dim(e, expr->dim) : &e->results;
    Column *out = new_column(e);
    const Column *args[MAX_RANK] = {out, out, out};
    for (int k = 0; k < expr->count; k++)
        args[k] = expr->kind == EXPR_GUARD && k ? evaluate_side(e, expr->args[k], active, args[0], k == 1)
                                                : evaluate_expr(e, expr->args[k], active);
    if (expr->kind == EXPR_LOAD) {
        evaluate_load(e, expr, args, active, out);
        return out;
    }
    FOR_POINTS (i) {
        switch (expr->kind) {
        case EXPR_CONSTANT: out->at[i] = expr->constant; break;
        case EXPR_CAST: out->at[i] = scalar_convert(args[0]->at[i], expr->args[0]->dtype, expr->dtype); break;
        case EXPR_SELECT:
        case EXPR_GUARD: out->at[i] = args[args[0]->at[i].integer ? 1 : 2]->at[i]; break;
        case EXPR_REQUIRE:
            e->failed |= active->at[i].integer && !args[0]->at[i].integer;
            out->at[i] = args[1]->at[i];
            break;
        default: out->at[i] = apply_operation(expr->kind, expr->args[0]->dtype, args[0]->at[i], args[1]->at[i]);
        }
    }
    return out;
}

static const Column *evaluate_expr(Evaluator *e, const Expr *expr, const Column *active) {
    FOR_EACH (known, e->known)
        if (known->expr == expr)
            return known->column;
    const Column *column = evaluate_node(e, expr, active);
    PUSH(&e->scratch, e->known, (Known){expr, column});
    return column;
}

static const Column *evaluate_batch(Evaluator *e, const Expr *expr) { return evaluate_expr(e, expr, &e->everywhere); }

// Sets up loops over `outer` and, within them, `inner`. Loops from `skipped` to the end of `outer` run once.
static void start_loops(Evaluator *e, Shape outer, int skipped, Shape inner) {
    e->loop_count = outer.rank + inner.rank;
    e->first = e->count = 0;
    e->total = 1;
    for (int i = 0; i < e->loop_count; i++) {
        e->limits[i] = i >= outer.rank ? dim_value(inner.dims[i - outer.rank])
                       : i < skipped   ? dim_value(outer.dims[i])
                                       : 1;
        e->next[i] = 0;
        e->total *= e->limits[i];
    }
}

static bool next_batch(Evaluator *e, int most) {
    e->first += e->count;
    e->count = (int)(e->total - e->first < most ? e->total - e->first : most);
    e->columns_used = e->known.count = 0;
    FOR_POINTS (i) {
        e->everywhere.at[i].integer = true;
        for (int axis = 0; axis < e->loop_count; axis++)
            e->indices[axis].at[i].integer = e->next[axis];
        for (int axis = e->loop_count - 1; axis >= 0 && ++e->next[axis] == e->limits[axis]; axis--)
            e->next[axis] = 0;
    }
    return e->count && !e->failed;
}

static void fill(Evaluator *e, const Value *out, const Expr *expr, const Scalar *results, void *data) {
    for (start_loops(e, shape(out), rank(out), (Shape){0}); next_batch(e, BATCH);) {
        for (int i = 0; results && i < e->count; i++)
            e->results.at[i] = results[e->first + i];
        const Column *column = evaluate_batch(e, expr);
        FOR_POINTS (i)
            scalar_store(data, e->first + i, dtype(out), column->at[i]);
    }
}

static void reduce(Evaluator *e, const Op *op, void *data) {
    const Value *out = result(op, 0);
    Reduction r = reduction_of(op);
    int64_t count = dim_value(element_count(out)), each = dim_value(volume(op->module, r.space));
    DType element = r.body->dtype, wide = dtype_is_float(element) ? DT_F64 : element; // long sums stay accurate
    Scalar *totals = calloc((size_t)count + 1, sizeof *totals);
    if ((e->failed = !totals))
        return;
    for (int64_t i = 0; i < count; i++)
        totals[i] = combiner_identity(r.combiner, element);
    for (start_loops(e, shape(out), rank(out), r.space); next_batch(e, BATCH);) {
        const Column *column = evaluate_batch(e, r.body);
        FOR_POINTS (i)
            totals[(e->first + i) / each] = combine(r.combiner, wide, totals[(e->first + i) / each], column->at[i]);
    }
    for (int64_t i = 0; i < count; i++)
        totals[i] = scalar_convert(totals[i], wide, element);
    fill(e, out, epilogue_of(op), totals, data);
    free(totals);
}

static void scan(Evaluator *e, const Op *op, void *data) {
    const Value *out = result(op, 0);
    fill(e, out, body_of(op), NULL, data);
    int axis = scanned_axis(op);
    int64_t stride = dim_value(volume(op->module, shape_range(shape(out), axis + 1, rank(out))));
    for (int64_t i = 0; i < e->total; i++)
        if (i / stride % dim_value(extent(out, axis)))
            scalar_store(data, i, dtype(out),
                         combine(combiner_of(op), dtype(out), scalar_load(data, i - stride, dtype(out)),
                                 scalar_load(data, i, dtype(out))));
}

static void scatter(Evaluator *e, const Op *op, void *data) {
    const Value *out = result(op, 0);
    const Expr *body = body_of(op);
    int64_t count = dim_value(element_count(out));
    fill(e, out, base_of(op), NULL, data);
    for (start_loops(e, shape(out), 0, space_of(op)); next_batch(e, body->uses_result ? 1 : BATCH);) {
        const Column *targets = evaluate_batch(e, target_of(op));
        Column *stored = new_column(e);
        FOR_POINTS (i) {
            e->failed |= targets->at[i].integer >= count;
            stored->at[i].integer = !e->failed && targets->at[i].integer >= 0;
            if (stored->at[i].integer)
                e->results.at[i] = scalar_load(data, targets->at[i].integer, dtype(out));
        }
        const Column *column = evaluate_expr(e, body, stored);
        FOR_POINTS (i)
            if (stored->at[i].integer)
                scalar_store(data, targets->at[i].integer, dtype(out), column->at[i]);
    }
}

static void sieve(Evaluator *e, const Op *op, void *data) {
    bool *is_kept = data;
    const Value *out = result(op, 0);
    int64_t length = dim_value(shape_last(shape(out))), *kept = &e->results.at[0].integer;
    fill(e, out, base_of(op), NULL, is_kept);
    for (start_loops(e, shape(out), rank(out), space_of(op)); next_batch(e, 1);) {
        int64_t element = e->first / length, own = element % length, earlier = e->first % length;
        if (!earlier)
            *kept = own ? *kept + is_kept[element - 1] : 0;
        if (earlier < own && is_kept[element] && is_kept[element - own + earlier])
            is_kept[element] = !evaluate_batch(e, body_of(op))->at[0].integer;
    }
}

typedef struct {
    const void *keys;
    DType dtype;
    bool descends;
    int64_t first;
} SortRow;

static int compare_keys(const void *left, const void *right, void *context) {
    const SortRow *row = context;
    int64_t i = *(const int64_t *)left, j = *(const int64_t *)right;
    Scalar a = scalar_load(row->keys, row->first + i, row->dtype),
           b = scalar_load(row->keys, row->first + j, row->dtype);
    int order =
        (int)(apply_operation(EXPR_LT, row->dtype, b, a).integer - apply_operation(EXPR_LT, row->dtype, a, b).integer);
    if (!order && dtype_is_float(row->dtype))
        order = !isnan(b.real) - !isnan(a.real);
    return !order ? (i > j) - (i < j) : row->descends ? -order : order;
}

static void sort(Evaluator *e, const Op *op, void *data) {
    const Value *keys = operand(op, 0);
    int64_t length = dim_value(shape_last(shape(keys))), count = dim_value(element_count(keys));
    int64_t places = dim_value(shape_last(shape(result(op, 0)))),
            *indices = calloc((size_t)length + 1, sizeof *indices);
    if ((e->failed = !indices))
        return;
    for (SortRow row = {constant_data(keys), dtype(keys), attr_bool(op, "descending"), 0}; row.first < count;
         row.first += length) {
        for (int64_t i = 0; i < length; i++)
            indices[i] = i;
        qsort_r(indices, (size_t)length, sizeof *indices, compare_keys, &row);
        memcpy((int64_t *)data + row.first / length * places, indices, (size_t)places * sizeof *indices);
    }
    free(indices);
}

bool can_evaluate(const Op *op) {
    if ((!is_kernel(op) && op->kind != OP_CORE_VIEW) || has_trait(op, IS_CHOSEN))
        return false;
    FOR_EACH (value, op->operands)
        if (!is_constant(*value))
            return false;
    return !op_symbols(&op->module->arena, op).count;
}

const void *evaluate(const Op *op) {
    if (op->kind == OP_CORE_VIEW)
        return constant_data(operand(op, 0));
    void *data = module_allocate(op->module, (size_t)dim_value(byte_count(result(op, 0))));
    if (!data)
        return NULL;
    Evaluator e = {0};
    if (op->kind == OP_CORE_MAP)
        fill(&e, result(op, 0), body_of(op), NULL, data);
    else
        (epilogue_of(op)             ? reduce
         : op->kind == OP_CORE_SCAN  ? scan
         : op->kind == OP_CORE_SIEVE ? sieve
         : op->kind == OP_CORE_SORT  ? sort
                                     : scatter)(&e, op, data);
    arena_free(&e.scratch);
    return e.failed ? NULL : data;
}

Value *build_evaluated(Builder *b, Shape extents, const Expr *body) {
    Value *map = build_map(b, extents, body);
    const void *data = can_evaluate(map->op) ? evaluate(map->op) : NULL;
    op_erase(map->op);
    return data ? build_constant(b, map->type, data) : NULL;
}
