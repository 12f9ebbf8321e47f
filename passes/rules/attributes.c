// Attributes as rules see them: what counts as equal, and what a constant operand stands for.
#include "ir/paddle/family.h"
#include "passes/rules/rules.h"

#include <math.h>

enum { LONGEST_CONSTANT = 256 };

Attr dim_attr(const Dim *dim) {
    return dim_is_constant(dim) ? (Attr){.kind = ATTR_INT, .integer = dim_value(dim)}
                                : (Attr){.kind = ATTR_DIM, .dim = dim};
}

const Dim *attr_dim(Module *module, Attr attr) {
    return attr.kind == ATTR_DIM ? attr.dim : attr.kind == ATTR_INT ? dim_constant(&module->dims, attr.integer) : NULL;
}

Attr shape_attr(Module *module, Shape extents) {
    Attr list = {.kind = ATTR_LIST};
    for (int i = 0; i < extents.rank; i++)
        PUSH(&module->scratch, list.list, dim_attr(extents.dims[i]));
    return list;
}

static Attr element_attr(Scalar element, DType dtype) {
    return (Attr){.kind = dtype_is_float(dtype) ? ATTR_REAL
                          : dtype == DT_BOOL    ? ATTR_BOOL
                                                : ATTR_INT,
                  .integer = element.integer};
}

Attr as_scalar(Attr attr) {
    if (attr.kind == ATTR_LIST && attr.list.count == 1)
        return as_scalar(attr.list.items[0]);
    if (attr.kind == ATTR_EXPR && attr.expr->kind == EXPR_CONSTANT)
        return element_attr(attr.expr->constant, attr.expr->dtype);
    if (attr.kind == ATTR_EXPR && attr.expr->kind == EXPR_DIM)
        return dim_attr(attr.expr->dim);
    return attr.kind == ATTR_DIM ? dim_attr(attr.dim) : attr;
}

// An export holds the f32 that is nearest to what its author wrote.
static bool reals_equal(double a, double b) {
    return a == b || (isnan(a) && isnan(b)) || (isnormal((float)a) && ((float)a == b || a == (float)b));
}

static bool texts_equal(const char *a, const char *b) {
    return text_equal(a, b) || (dtype_from_name(a) && dtype_from_name(a) == dtype_from_name(b)) ||
           (text_starts_with(a, "Undefined") && text_starts_with(b, "Undefined"));
}

static Truth lists_equal(Attr a, Attr b) {
    Truth all = a.list.count == b.list.count;
    for (int i = 0; all && i < a.list.count; i++) {
        Truth one = attrs_equal(a.list.items[i], b.list.items[i]);
        all = one == IS_TRUE ? all : one;
    }
    return all;
}

Truth attrs_equal(Attr a, Attr b) {
    a = as_scalar(a);
    b = as_scalar(b);
    if (a.kind > b.kind)
        return attrs_equal(b, a);
    switch (b.kind) {
    case ATTR_BOOL:
    case ATTR_INT: return a.integer == b.integer;
    case ATTR_REAL: return reals_equal(attr_number(&a), b.real);
    case ATTR_STRING:
    case ATTR_WORD: return a.kind >= ATTR_STRING && texts_equal(a.text, b.text);
    case ATTR_LIST: return a.kind == ATTR_LIST ? lists_equal(a, b) : IS_FALSE;
    case ATTR_DIM: break;
    default: return a.kind == b.kind && a.data == b.data;
    }
    const Dim *other = attr_dim(module_of_dim(b.dim), a);
    if (!other || other == b.dim)
        return other ? IS_TRUE : IS_OPEN;
    bool differ = dim_proves_at_most(dim_plus(other, 1), b.dim) || dim_proves_at_most(dim_plus(b.dim, 1), other);
    return differ ? IS_FALSE : IS_OPEN;
}

static bool known_element(const Value *value, int index, Scalar *element) {
    const Op *op = value->op;
    if (value->contents && dim_is_constant(value->contents[index]))
        element->integer = dim_value(value->contents[index]);
    else if (value->reals)
        element->real = value->reals[index];
    else if (irc_constant_data(value))
        *element = scalar_load(irc_constant_data(value), index, dtype(value));
    else if (has_trait(op, IS_FILL))
        *element = attr_scalar(attr_find(op, "value"), dtype(value));
    else if (defined_by(value, OP_FULL_INT_ARRAY))
        *element = attr_scalar(attr_item(op, "value", index), dtype(value));
    else if (defined_by(value, OP_ASSIGN_VALUE) && index < attr_count(op, "values"))
        *element = attr_scalar(attr_item(op, "values", index), dtype(value));
    else
        return false;
    return true;
}

static bool append_elements(const Value *value, Attr *list) {
    if (value->type.kind != TYPE_TENSOR || !shape_is_constant(shape(value)) ||
        dim_value(element_count(value)) > (rank(value) == 1 ? LONGEST_CONSTANT : 1))
        return false;
    for (int i = 0; i < content_count(value); i++) {
        Scalar element;
        if (!known_element(value, i, &element))
            return false;
        PUSH(&module_of(value)->scratch, list->list, element_attr(element, dtype(value)));
    }
    return true;
}

bool constant_attr(const Value *value, Attr *attr) {
    *attr = (Attr){.kind = ATTR_LIST};
    bool is_list = value->type.kind == TYPE_LIST;
    FOR_ALL (part, is_list ? list_items(value) : ((Values){(Value **)&value, 1, 0}))
        if (!append_elements(*part, attr))
            return false;
    if (!is_list && !defined_by(value, OP_FULL_INT_ARRAY))
        *attr = as_scalar(*attr);
    return true;
}

bool has_written_type(const Value *value, const Type *type) {
    if (type->kind != TYPE_TENSOR || !value || value->type.kind == TYPE_NONE)
        return true;
    bool has = value->type.kind == TYPE_TENSOR && dtype(value) == type->dtype && rank(value) == type->shape.rank;
    for (int i = 0; has && i < rank(value); i++)
        has = dim_is(type->shape.dims[i], -1) || dim_is(extent(value, i), dim_value(type->shape.dims[i]));
    return has;
}
