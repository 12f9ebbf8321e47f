// Sorts and selections. One template takes any core.sort. A long row first gets leaders, which let it skip nearly all
// its blocks, and a few places along an axis that is not the last are found where the keys lie.
#include "kernels/cpu/sort.h"
#include "kernels/cpu/rows.h"

enum {
    SHORT_ROW = 64,
    LONG_ROW = 1 << 13, // a second pass over it would not find it in the first cache
    STEP_WORK = 2       // steps of a generated loop, for each key
};

static const Dim *places_of(const Op *op) { return shape_last(shape(result(op, 0))); }

static Shape rows_of(const Op *op) { return shape_range(shape(result(op, 0)), 0, rank(result(op, 0)) - 1); }

static Shape block_steps(const Op *op) { return SHAPE(constant(op, (int64_t)BLOCK_VECTORS * STEP_WORK)); }

static Shape leader_steps(const Op *op) { return SHAPE(constant(op, 256)); }

static Shape across_steps(const Op *op) { return SHAPE(extent(operand(op, 0), 1)); }

OP(CPU_LEADERS, "cpu.leaders", "keys", "descending:bool", "out", NULL, .traits = KERNEL_TRAITS | IS_CHOSEN, .steps = block_steps)
OP(CPU_SORT_LED, "cpu.sort_led", "keys leaders", "descending:bool", "out", NULL, .traits = KERNEL_TRAITS | IS_CHOSEN, .steps = leader_steps)
OP(CPU_SORT_ACROSS, "cpu.sort_across", "keys", "descending:bool", "out", NULL, .traits = KERNEL_TRAITS | IS_CHOSEN, .steps = across_steps)

static Value *build_like(Builder *b, const Op *sort, const OpKind *kind, Value *keys, Type type) {
    Op *op = build_op_on(b, kind, keys);
    set_bool(op, "descending", attr_bool(sort, "descending"));
    return op_add_result(op, type);
}

static double cost_led(Builder *b, const Op *op) {
    const Value *keys = operand(op, 0);
    const Dim *length = shape_last(shape(keys));
    if (dtype(keys) == DT_BOOL || length->facts.high < LONG_ROW || places_of(op) == length ||
        places_of(op)->facts.low > length->facts.high / (4 * BLOCK_VECTORS))
        return irc_decline(b, "it is for a small part of a long row of numbers");
    return 0.5;
}

static bool build_led(Builder *b, Op *op, void *context) {
    Value *keys = operand(op, 0);
    int64_t lanes = options_of(b->module)->cpu->lanes;
    const Dim *blocks = dim_ceil_div(shape_last(shape(keys)), constant(op, BLOCK_VECTORS * lanes));
    Type type = tensor_type(DT_I32, shape_join(rows_of(op), SHAPE(dim_times(blocks, lanes))));
    Value *leaders = build_like(b, op, OP_CPU_LEADERS, keys, type);
    Value *order = build_like(b, op, OP_CPU_SORT_LED, keys, result(op, 0)->type);
    op_add_operand(order->op, leaders);
    return irc_replace_op(b, op, order);
}

// Whether the keys are a transpose of [batch, key, row], and those extents.
static bool lies_across(const Op *op, Shape *extents) {
    const Value *keys = operand(op, 0);
    return defined_by(keys, OP_CORE_MAP) &&
           reads_as_rows(body_of(keys->op), rows_of(op), SHAPE(shape_last(shape(keys))), extents) &&
           extents->dims[2]->facts.high >= options_of(op->module)->cpu->lanes;
}

// Short rows are worth transposing, so that each has a lane.
static bool has_short_rows(const Op *op) {
    const Dim *rows = volume(op->module, rows_of(op));
    return shape_last(shape(operand(op, 0)))->facts.high <= SHORT_ROW && rows->facts.high >= SHORT_ROW;
}

static double cost_across(Builder *b, const Op *op) {
    const Value *keys = operand(op, 0);
    Shape extents;
    if (!dim_is_constant(places_of(op)) || dim_value(places_of(op)) > MOST_PLACES_ACROSS ||
        dtype_size(dtype(keys)) > 4 || dtype(keys) == DT_BOOL || shape_last(shape(keys))->facts.high > INT32_MAX)
        return irc_decline(b, "it is for a few places among a fixed number of keys of up to 32 bits");
    return lies_across(op, &extents) || has_short_rows(op) ? 0.25 : irc_decline(b, "its rows are long, and lie apart");
}

static Value *keys_across(Builder *b, const Op *op) {
    Value *keys = operand(op, 0);
    Shape extents;
    if (lies_across(op, &extents))
        return build_view(b, body_of(keys->op)->tensor, extents);
    extents = SHAPE(constant(op, 1), volume(op->module, rows_of(op)), shape_last(shape(keys)));
    return build_transpose(b, build_view(b, keys, extents), (int[]){0, 2, 1});
}

static bool build_across(Builder *b, Op *op, void *context) {
    return irc_replace_op(b, op, build_like(b, op, OP_CPU_SORT_ACROSS, keys_across(b, op), result(op, 0)->type));
}

static void describe(const Op *op, Binding *binding) {
    const Value *keys = operand(op, 0);
    DType type = dtype(keys);
    bool is_across = op->kind == OP_CPU_SORT_ACROSS;
    Problem *p = &binding->problem;
    p->batches = extent(keys, 0), p->rows = volume(op->module, rows_of(op)), p->columns = places_of(op);
    p->depth = is_across ? extent(keys, 1) : shape_last(shape(keys));
    const Dim *key_bytes = constant(op, dtype_size(type)), *is_float = constant(op, dtype_is_float(type)),
              *is_signed = constant(op, dtype_is_signed(type)), *is_flag = constant(op, type == DT_BOOL),
              *descends = constant(op, attr_bool(op, "descending")),
              *has_leaders = constant(op, op->kind == OP_CPU_SORT_LED),
              *inner = is_across ? extent(keys, 2) : constant(op, 1);
#define X(field) PUSH(&op->module->arena, binding->own, field);
    SORT_FIELDS(X)
#undef X
    if (IS_ANY_OF(op, OP_CORE_SORT, OP_CPU_SORT_LED) && type != DT_BOOL)
        binding->scratch_bytes = dim_times(dim_plus(p->depth, SPARE_ITEMS), SORT_ITEM_BYTES);
}

extern const Embedded sort_template[], sort_leaders_template[], sort_across_template[];
static const KernelKind kernels[] = {
    {"sort", ON_CPU, .op = OP_CORE_SORT, sort_template, describe},
    {"leaders", ON_CPU, .op = OP_CPU_LEADERS, sort_leaders_template, describe},
    {"sort_led", ON_CPU, "core.sort", .cost = cost_led, build_led, OP_CPU_SORT_LED, sort_template, describe},
    {"sort_across", ON_CPU, "core.sort", .cost = cost_across, build_across, OP_CPU_SORT_ACROSS, sort_across_template,
     describe}};

EXTENSION(registry) {
    for (int i = 0; i < COUNT(kernels); i++)
        add_kernel(registry, &kernels[i]);
}
