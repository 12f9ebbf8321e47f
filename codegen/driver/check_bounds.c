// Finds accesses out of bounds. Each position that cannot be proved to lie within its tensor is tested as the program
// runs, before it is used, so the outcome does not depend on what lies next to the tensor.
#include "codegen/driver/check.h"
#include "ir/formula.h"
#include "ir/print.h"

#include <stdlib.h>

// A run can fail only with a message, so that carries the number of the access.
static const char mark[] = "out of bounds #";

typedef struct {
    Location location;
    const char *what;
} TestedAccess;
typedef struct {
    VEC(TestedAccess) all;
} TestedAccesses;

static const char *note_access(const Op *op, const char *what) {
    TestedAccesses *accesses = MODULE_TABLE(op->module, TestedAccesses);
    PUSH(&op->module->arena, accesses->all, (TestedAccess){op->location, what});
    return module_text(op->module, "%s%d {0} {1}", mark, accesses->all.count - 1);
}

const char *explain_bounds(Module *module, const irc_error *error, Location *place) {
    char *next = strstr(error->message, mark);
    const TestedAccesses *accesses = MODULE_TABLE(module, TestedAccesses);
    long number = next ? strtol(next + strlen(mark), &next, 10) : -1;
    if (number < 0 || number >= accesses->all.count)
        return NULL;
    long position = strtol(next, &next, 10), limit = strtol(next, NULL, 10);
    *place = accesses->all.items[number].location;
    return module_text(module, "%s %ld, and the extent is %ld", accesses->all.items[number].what, position, limit);
}

static const char *described(const Value *value) {
    return value->name ? module_text(module_of(value), "%%%s", value->name) : type_of(value);
}

static const Expr *test_load(const Expr *load, void *op) {
    if (load->kind != EXPR_LOAD)
        return load;
    const Expr *position[MAX_RANK] = {0};
    for (int axis = 0; axis < load->count; axis++) {
        const Dim *limit = extent(load->tensor, axis);
        const Expr *index = position[axis] = load->args[axis], *is_inside = expr_in_range(index, limit);
        if (is_inside == expr_true(load->module))
            continue;
        const char *what = module_text(load->module, "along axis %d of %s it loads at", axis, described(load->tensor));
        position[axis] = expr_require(is_inside, index, expr_dim(limit), note_access(op, what));
    }
    return expr_gather(load->tensor, position);
}

// An index knows its range from whoever made it, who may have been wrong. So it first takes that of its loop.
static const Expr *with_tested_loads(Op *op, const Attr *attr) {
    return expr_rewrite(with_own_indices(op, attr), test_load, op);
}

// An epilogue cannot fail, so one that might becomes a map after the op.
static void test_epilogue(Op *op, const Expr *epilogue) {
    Value *out = result(op, 0);
    const Expr *total = NULL;
    FOR_ALL (node, expr_nodes(epilogue))
        total = (*node)->kind == EXPR_RESULT ? *node : total;
    if (!epilogue->may_fail || !total)
        return;
    Builder after = builder_after(op);
    Value *map = build_map(&after, shape(out), expr_zero(op->module, dtype(out)));
    replace_uses(out, map);
    out->name = NULL;
    if (op->kind == OP_CORE_REDUCE)
        out->type.dtype = total->dtype;
    set_epilogue(op, expr_cast(total, dtype(out)));
    op_set_expr(map->op, "body", expr_replace(epilogue, total, expr_cast(load_element(out), total->dtype)));
}

// A computed target may be negative, for no store.
static void test_target(Op *op) {
    const Expr *target = target_of(op), *limit = expr_dim(element_count(result(op, 0)));
    const Expr *is_inside = target->kind == EXPR_DIM ? expr_in_range(target, limit->dim) : expr_lt(target, limit);
    op_set_expr(op, "target", expr_require(is_inside, target, limit, note_access(op, "it stores at the offset")));
}

static void test_view(Op *op) {
    const Dim *count = element_count(result(op, 0)), *limit = element_count(operand(op, 0));
    Builder before = builder_before(op);
    if (!dim_proves_at_most(count, limit))
        build_check(&before, (Check){CHECK_AT_MOST, count, limit, .message = note_access(op, "its view ends at")});
}

// The further expressions of a chosen kernel are its template's affair.
static bool test_accesses(Op *op, void *context) {
    if (op->kind == OP_CORE_VIEW)
        test_view(op);
    if (!is_kernel(op) || has_trait(op, HAS_STAGES))
        return true;
    FOR_EACH (attr, op->attrs) {
        if (attr->kind == ATTR_EXPR && text_equal(attr->name, "epilogue"))
            test_epilogue(op, with_tested_loads(op, attr));
        else if (attr->kind == ATTR_EXPR && !has_trait(op, IS_CHOSEN))
            op_set_expr(op, attr->name, with_tested_loads(op, attr));
    }
    if (op->kind == OP_CORE_SCATTER)
        test_target(op);
    return true;
}

bool check_bounds(Module *module) { return walk_ops(module->body, test_accesses, NULL); }
