// The part of irc_pass.h that reads the IR.
#include "ir/print.h"
#include "passes/api/api.h"

_Static_assert((int)IRC_BOOL == DT_BOOL && (int)IRC_F64 == DT_F64 && (int)IRC_MAX_RANK == MAX_RANK,
               "the two must agree");

bool irc_walk_ops(irc_module *module, bool (*visit)(irc_op *, void *), void *context) {
    return walk_ops(module->body, visit, context);
}

static Op *following(const Op *op) {
    if (op->blocks.count)
        return op->blocks.items[0]->first;
    for (; !op->next && op->block->owner; op = op->block->owner)
        if (op->block != op->block->owner->blocks.items[op->block->owner->blocks.count - 1])
            return op->block->owner->blocks.items[1]->first;
    return op->next;
}

static Op *next_with(Module *module, const Op *after, unsigned traits) {
    if (after && !after->block && !REFUSE(after, "the op to go on from has been erased"))
        return NULL;
    Op *op = after ? following(after) : module->body->first;
    while (op && traits && !has_trait(op, traits))
        op = following(op);
    return op;
}

irc_op *irc_next_op(irc_module *module, const irc_op *after, const char *op_names) {
    Op *op = are_op_names(module, op_names) ? next_with(module, after, 0) : NULL;
    while (op && op_names && !has_name(op, op_names))
        op = following(op);
    return op;
}

irc_op *irc_next_input(irc_module *module, const irc_op *after) { return next_with(module, after, IS_INPUT); }

irc_op *irc_next_output(irc_module *module, const irc_op *after) { return next_with(module, after, IS_OUTPUT); }

irc_op *irc_next_parameter(irc_module *module, const irc_op *after) { return next_with(module, after, IS_PARAMETER); }

bool irc_is_lowered(const irc_module *module) { return module->is_lowered; }

irc_module *irc_module_of(const irc_op *op) { return op ? op->module : NULL; }

bool irc_is_erased(const irc_op *op) { return op && !op->block; }

const char *irc_op_name(const irc_op *op) { return op ? op->name : ""; }

const char *irc_op_sources(const irc_op *op) { return op ? sources_text(op) : ""; }

int irc_operand_count(const irc_op *op) { return op ? op->operands.count : 0; }

int irc_result_count(const irc_op *op) { return op ? op->results.count : 0; }

irc_value *irc_operand(const irc_op *op, int index) { return op && index >= 0 ? operand(op, index) : NULL; }

irc_value *irc_result(const irc_op *op, int index) { return op && index >= 0 ? result(op, index) : NULL; }

const char *irc_value_name(irc_value *value) { return value ? value_name(value) : ""; }

irc_op *irc_defining_op(const irc_value *value) { return value ? value->op : NULL; }

int irc_user_count(const irc_value *value) { return value ? value->users.count : 0; }

irc_op *irc_user(const irc_value *value, int index) {
    return index >= 0 && index < irc_user_count(value) ? value->users.items[index] : NULL;
}

irc_op *irc_sole_user(const irc_value *value) { return value ? sole_user(value) : NULL; }

static bool is_tensor(const Value *value) { return value && value->type.kind == TYPE_TENSOR; }

irc_dtype irc_dtype_of(const irc_value *value) { return (irc_dtype)(is_tensor(value) ? dtype(value) : DT_NONE); }

int irc_rank(const irc_value *value) { return is_tensor(value) ? rank(value) : 0; }

const irc_dim *irc_extent(const irc_value *value, int axis) {
    if (axis >= -irc_rank(value) && axis < irc_rank(value))
        return extent(value, axis < 0 ? axis + rank(value) : axis);
    if (value)
        misuse(module_of(value), "irc_extent asks for axis %d of a value of rank %d", axis, irc_rank(value));
    return NULL;
}

int irc_shape(const irc_value *value, const irc_dim *extents[IRC_MAX_RANK]) {
    for (int i = 0; i < irc_rank(value); i++)
        extents[i] = extent(value, i);
    return irc_rank(value);
}

bool irc_type_equal(const irc_value *a, const irc_value *b) { return a && b && type_equal(&a->type, &b->type); }

const char *irc_type_text(const irc_value *value) { return value ? type_of(value) : ""; }

bool irc_has_attr(const irc_op *op, const char *name) { return op && attr_find(op, name); }

typedef struct {
    unsigned kinds;
    const char *description;
} Wanted;

static const Wanted an_integer = {1 << ATTR_BOOL | 1 << ATTR_INT, "an integer"},
                    a_number = {1 << ATTR_BOOL | 1 << ATTR_INT | 1 << ATTR_REAL, "a number"},
                    a_string = {1 << ATTR_STRING | 1 << ATTR_WORD, "a string"}, a_list = {1 << ATTR_LIST, "a list"},
                    an_expression = {1 << ATTR_EXPR, "an expression"}, a_dim = {1 << ATTR_DIM, "a dim"};

// After a mistake it gives an attribute that reads as zero or empty in every way.
static Attr checked(const Op *op, const char *name, const Attr *attr, Wanted wanted) {
    if (attr && attr->kind == ATTR_DIM && dim_is_constant(attr->dim) && wanted.kinds != a_dim.kinds)
        return checked(op, name, &(Attr){.kind = ATTR_INT, .integer = dim_value(attr->dim)}, wanted);
    if (attr && wanted.kinds >> attr->kind & 1)
        return *attr;
    if (op)
        REFUSE(op, "%s is read from the attribute '%s' of %s, which %s", wanted.description, name, op->name,
               attr ? "holds something else" : "has none");
    return (Attr){.kind = ATTR_INT, .list = {0}};
}

static Attr attribute(const Op *op, const char *name, Wanted wanted) {
    return checked(op, name, op ? attr_find(op, name) : NULL, wanted);
}

static Attr item(const Op *op, const char *name, int index, Wanted wanted) {
    Attr list = attribute(op, name, a_list);
    return checked(op, name, index >= 0 && index < list.list.count ? &list.list.items[index] : NULL, wanted);
}

int64_t irc_attr_int(const irc_op *op, const char *name) { return attribute(op, name, an_integer).integer; }

double irc_attr_real(const irc_op *op, const char *name) {
    Attr attr = attribute(op, name, a_number);
    return attr_number(&attr);
}

const char *irc_attr_text(const irc_op *op, const char *name) {
    const char *text = attribute(op, name, a_string).text;
    return text ? text : "";
}

const irc_expr *irc_attr_expr(const irc_op *op, const char *name) { return attribute(op, name, an_expression).expr; }

int irc_attr_count(const irc_op *op, const char *name) { return attribute(op, name, a_list).list.count; }

int64_t irc_attr_int_item(const irc_op *op, const char *name, int index) {
    return item(op, name, index, an_integer).integer;
}

double irc_attr_real_item(const irc_op *op, const char *name, int index) {
    Attr attr = item(op, name, index, a_number);
    return attr_number(&attr);
}

const char *irc_attr_text_item(const irc_op *op, const char *name, int index) {
    const char *text = item(op, name, index, a_string).text;
    return text ? text : "";
}

const irc_dim *irc_attr_dim(const irc_op *op, const char *name) { return attribute(op, name, a_dim).dim; }

const irc_dim *irc_attr_dim_item(const irc_op *op, const char *name, int index) {
    return item(op, name, index, a_dim).dim;
}

const char *irc_attr_name(const irc_op *op, int index) {
    return op && index >= 0 && index < op->attrs.count ? op->attrs.items[index].name : NULL;
}

static const char *kind_name(const Attr *attr) {
    static const char *const names[] = {
        [ATTR_BOOL] = "bool", [ATTR_INT] = "int", [ATTR_REAL] = "real", [ATTR_STRING] = "text", [ATTR_WORD] = "text",
        [ATTR_LIST] = "list", [ATTR_DIM] = "dim", [ATTR_EXPR] = "expr", [ATTR_DATA] = "data"};
    return attr ? names[attr->kind] : "";
}

const char *irc_attr_kind(const irc_op *op, const char *name) { return kind_name(op ? attr_find(op, name) : NULL); }

const char *irc_attr_kind_item(const irc_op *op, const char *name, int index) {
    Attr list = attribute(op, name, a_list);
    return kind_name(index >= 0 && index < list.list.count ? &list.list.items[index] : NULL);
}

bool irc_op_error(const irc_op *op, const char *format, ...) {
    WITH_ARGUMENTS(format, if (op) op_error(op, "%s", arena_vprintf(&op->module->arena, format, arguments)));
    return false;
}

bool irc_dim_is_constant(const irc_dim *dim, int64_t *value) {
    if (dim && dim_is_constant(dim) && value)
        *value = dim_value(dim);
    return dim && dim_is_constant(dim);
}

const char *irc_dim_text(const irc_dim *dim) { return dim ? dim_text(dim) : ""; }

irc_dtype irc_expr_dtype(const irc_expr *expr) { return (irc_dtype)(expr ? expr->dtype : DT_NONE); }

const char *irc_expr_kind(const irc_expr *expr) { return expr ? expr_kind_name(expr->kind) : ""; }

const irc_expr *irc_expr_arg(const irc_expr *expr, int index) {
    return expr && index >= 0 && index < expr->count ? expr->args[index] : NULL;
}

irc_value *irc_expr_tensor(const irc_expr *load) { return load && load->kind == EXPR_LOAD ? load->tensor : NULL; }

bool irc_expr_is_constant(const irc_expr *expr, double *value) {
    if (expr && expr->kind == EXPR_CONSTANT && value)
        *value = scalar_convert(expr->constant, expr->dtype, DT_F64).real;
    return expr && expr->kind == EXPR_CONSTANT;
}
