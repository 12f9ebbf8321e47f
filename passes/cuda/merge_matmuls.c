// Library matmuls of one input by constant weights, such as attention's three projections, become one with their
// columns side by side. Each user then reads its own part of the result.
#include "passes/cuda/ops.h"

typedef VEC(Op *) Group;

// A generated kernel reads a part as cheaply as the whole. Any other user would need a copy.
static bool is_read_by_generated_code(const Value *value) {
    FOR_EACH (user, value->users)
        if (!is_kernel(*user) || is_library_call(*user) || (*user)->kind == OP_CORE_SORT)
            return false;
    return true;
}

static bool may_merge(const Op *op) {
    if (op->kind != OP_CUDA_MATMUL || rank(operand(op, 1)) != 2 || attr_bool(op, "residual"))
        return false;
    for (int i = 1; i < op->operands.count; i++)
        if (!is_constant(operand(op, i)))
            return false;
    return is_read_by_generated_code(result(op, 0));
}

static int64_t columns_of(const Op *op) { return dim_value(extent(operand(op, 1), 1)); }

// One operand of all the group, side by side in `rows` rows. Null if memory runs out.
static const void *join_columns(Group group, int index, int64_t rows, int64_t columns) {
    float *joined = module_allocate(group.items[0]->module, (size_t)(rows * columns) * sizeof(float)), *next = joined;
    for (int64_t row = 0; joined && row < rows; row++) {
        FOR_EACH (op, group) {
            const float *part = constant_data(operand(*op, index));
            memcpy(next, part + row * columns_of(*op), (size_t)columns_of(*op) * sizeof(float));
            next += columns_of(*op);
        }
    }
    return joined;
}

static void hand_out_parts(Group group, Value *whole) {
    int64_t first = 0;
    FOR_EACH (op, group) {
        Shape extents = shape(result(*op, 0)), at = shape_indices(extents, 0);
        Builder b = builder_before(*op);
        at = shape_with(at, at.rank - 1, dim_plus(shape_last(at), first));
        first += columns_of(*op);
        if (op != group.items)
            op_absorb_location(whole->op, (*op)->location);
        irc_replace_op(&b, *op, build_map(&b, extents, expr_load(whole, at)));
    }
}

static bool merge(irc_rewriter *r, Op *op, void *context) {
    if (!may_merge(op))
        return irc_decline(r, "its weights are not a constant matrix, or a user needs its result whole");
    Value *x = operand(op, 0);
    Group group = {0};
    int64_t columns = 0, depth = dim_value(extent(operand(op, 1), 0));
    int unseen = x->users.count;
    for (Op *other = op; other && unseen; other = other->next) {
        unseen -= operand(other, 0) == x;
        if (operand(other, 0) == x && may_merge(other) && other->operands.count == op->operands.count &&
            attr_bool(other, "relu") == attr_bool(op, "relu") &&
            extent(operand(other, 1), 0) == extent(operand(op, 1), 0)) {
            PUSH(&op->module->scratch, group, other);
            columns += columns_of(other);
        }
    }
    if (group.count < 2)
        return irc_decline(r, "no later matmul of the same input is like it");
    const void *weights = join_columns(group, 1, depth, columns),
               *bias = op->operands.count > 2 ? join_columns(group, 2, 1, columns) : NULL;
    if (!weights || (op->operands.count > 2 && !bias))
        return irc_decline(r, "there is no memory for the joined weights");

    const Dim *width = constant(op, columns);
    Value *operands[] = {x,
                         build_constant(r, tensor_type(DT_F32, shape_with(shape(operand(op, 1)), 1, width)), weights),
                         bias ? build_constant(r, tensor_type(DT_F32, SHAPE(width)), bias) : NULL};
    Op *merged = build_op(r, OP_CUDA_MATMUL);
    for (int i = 0; i < COUNT(operands) && operands[i]; i++)
        op_add_operand(merged, operands[i]);
    FOR_EACH (attr, op->attrs)
        attr_set(merged, *attr);
    give_reason(merged, "cuBLASLt: several matmuls of one input");
    hand_out_parts(group, op_add_result(merged, tensor_type(DT_F32, shape_with(shape(x), rank(x) - 1, width))));
    return true;
}

bool merge_matmuls(Module *module) { return irc_apply_once(module, "cuda.matmul", merge, NULL); }
