// Einstein sums of one or two tensors. Paddle exports a longer product as a chain of these.
#include "ir/paddle/family.h"

#include <ctype.h>

// A label is a letter. The axes under an ellipsis get the digits, counted from its right end, so that they broadcast.
typedef struct {
    char labels[MAX_RANK]; // one for each axis, and a zero
} Subscripts;

enum { LABEL_COUNT = 128 };

typedef struct {
    Values operands;
    Subscripts inputs[2], output;
    const Dim *extents[LABEL_COUNT];
} Equation;

static int count_of(const Subscripts *s) { return (int)strlen(s->labels); }

static bool has(const Subscripts *s, char label) { return strchr(s->labels, label) != NULL; }

static bool append(Subscripts *s, char label) {
    int count = count_of(s);
    if (count < MAX_RANK - 1)
        s->labels[count] = label;
    return count < MAX_RANK - 1;
}

static bool append_ellipsis(Subscripts *s, int axes) {
    bool fits = true;
    while (axes-- > 0)
        fits &= append(s, (char)('0' + axes));
    return fits;
}

// Reads up to the next comma or arrow. An ellipsis stands for `ellipsis_axes`.
static bool parse_subscripts(const char **text, int ellipsis_axes, Subscripts *s) {
    *s = (Subscripts){0};
    for (bool has_ellipsis = false; **text && **text != ',' && **text != '-'; ++*text) {
        if (text_starts_with(*text, "...") && !has_ellipsis) {
            has_ellipsis = true;
            *text += 2;
            if (!append_ellipsis(s, ellipsis_axes))
                return false;
        } else if (**text != ' ' && !(isascii(**text) && isalpha(**text) && append(s, **text))) {
            return false;
        }
    }
    return true;
}

// Without an arrow, the result has the ellipsis and then, in order, the letters that occur once.
static bool imply_output(Equation *e, const char *text, int ellipsis_axes) {
    bool fits = append_ellipsis(&e->output, ellipsis_axes);
    for (int label = 'A'; label <= 'z'; label++)
        if (strchr(text, label) && strchr(text, label) == strrchr(text, label))
            fits &= append(&e->output, (char)label);
    return fits;
}

static bool parse_equation(const char *whole, Equation *e) {
    const char *text = whole;
    int widest = 0;
    for (int i = 0; i < e->operands.count; i++) {
        if (i && *text++ != ',')
            return false;
        if (!parse_subscripts(&(const char *){text}, 0, &e->inputs[i]))
            return false;
        int unnamed = rank(e->operands.items[i]) - count_of(&e->inputs[i]);
        if (!parse_subscripts(&text, unnamed, &e->inputs[i]) || count_of(&e->inputs[i]) != rank(e->operands.items[i]))
            return false;
        widest = unnamed > widest ? unnamed : widest;
    }
    if (!text_starts_with(text, "->"))
        return !*text && imply_output(e, whole, widest);
    text += 2;
    if (!parse_subscripts(&text, widest, &e->output) || *text)
        return false;
    for (const char *label = e->output.labels; *label; label++)
        if (strchr(label + 1, *label) || !(has(&e->inputs[0], *label) || has(&e->inputs[1], *label)))
            return false;
    return true;
}

static Shape extents_of(const Equation *e, const Subscripts *s) {
    Shape extents = {0};
    for (const char *label = s->labels; *label; label++)
        shape_append(&extents, e->extents[(int)*label]);
    return extents;
}

static bool equation_of(Op *op, Equation *e) {
    *e = (Equation){.operands = list_items(operand(op, 0))};
    if (e->operands.count < 1 || e->operands.count > 2)
        return op_error(op, "it takes one or two tensors, not %d", e->operands.count);
    if (!parse_equation(attr_text(op, "equation"), e))
        return op_error(op, "the equation \"%s\" is malformed, or does not fit the operands' ranks",
                        attr_text(op, "equation"));
    for (int i = 0; i < e->operands.count; i++)
        for (int axis = 0; axis < rank(e->operands.items[i]); axis++) {
            const Dim **known = &e->extents[(int)e->inputs[i].labels[axis]];
            Shape own = SHAPE(extent(e->operands.items[i], axis)), both = own;
            if (*known && !broadcast_shapes(op, SHAPE(*known), own, &both))
                return false;
            *known = both.dims[0];
        }
    return true;
}

static bool infer_einsum(Op *op) {
    Equation e;
    if (!equation_of(op, &e))
        return false;
    const Value *first = e.operands.items[0];
    const Type *declared = result(op, 0)->declared;
    // As for matmul, Paddle declares 1 where an open extent meets a 1.
    for (int i = 0; declared && i < declared->shape.rank; i++)
        FOR_EACH (x, e.operands)
            misdeclared(op)->axes |= (uint32_t)(dim_is(declared->shape.dims[i], 1) && is_open_in_file(*x, 0, rank(*x)))
                                     << i;
    return require_same_dtype(op, first, e.operands.items[e.operands.count - 1]) &&
           require_dtype(op, 0, dtype(first) != DT_BOOL, "numbers") &&
           set_result(op, 0, dtype(first), extents_of(&e, &e.output));
}

// The element of `x`, whose axes are `own`, in loops over `loops` and then over `summed`.
static const Expr *load_labelled(const Equation *e, Value *x, const Subscripts *own, const Subscripts *loops,
                                 const Subscripts *summed) {
    Shape at = {0};
    for (const char *label = own->labels; *label; label++) {
        ptrdiff_t axis = has(loops, *label) ? strchr(loops->labels, *label) - loops->labels
                                            : count_of(loops) + (strchr(summed->labels, *label) - summed->labels);
        shape_append(&at, dim_index((int)axis, e->extents[(int)*label]));
    }
    return expr_widen(expr_load(x, shape_broadcast_position(shape(x), extents_of(e, own), at)));
}

// `x` with the axes `wanted`, summed along its others.
static Value *arrange(Builder *b, const Equation *e, Value *x, const Subscripts *own, const Subscripts *wanted) {
    Subscripts summed = {0};
    for (const char *label = own->labels; *label; label++)
        if (!has(wanted, *label) && !has(&summed, *label))
            append(&summed, *label);
    const Expr *element = load_labelled(e, x, own, wanted, &summed);
    return count_of(&summed) ? build_reduce(b, EXPR_ADD, extents_of(e, wanted), extents_of(e, &summed), element)
                             : build_map(b, extents_of(e, wanted), element);
}

// The labels of `from` that are, or are not, in each operand and in the result.
static Subscripts labels_where(const Equation *e, const Subscripts *from, bool in_x, bool in_y, bool in_output) {
    Subscripts s = {0};
    for (const char *label = from->labels; *label; label++)
        if (has(&e->inputs[0], *label) == in_x && has(&e->inputs[1], *label) == in_y &&
            has(&e->output, *label) == in_output && !has(&s, *label))
            append(&s, *label);
    return s;
}

static Subscripts joined(Subscripts first, const Subscripts *second, const Subscripts *third) {
    for (const char *label = second->labels; *label; label++)
        append(&first, *label);
    for (const char *label = third->labels; *label; label++)
        append(&first, *label);
    return first;
}

// One operand as a batch of matrices.
static Value *as_matrices(Builder *b, const Equation *e, int side, const Subscripts *batch, const Subscripts *rows,
                          const Subscripts *columns) {
    DimPool *pool = &b->module->dims;
    Subscripts axes = joined(*batch, rows, columns);
    Shape extents = SHAPE(shape_count(pool, extents_of(e, rows)), shape_count(pool, extents_of(e, columns)));
    if (count_of(batch))
        extents = shape_insert(extents, 0, shape_count(pool, extents_of(e, batch)));
    return build_reshape(b, arrange(b, e, e->operands.items[side], &e->inputs[side], &axes), extents);
}

static Value *lower_einsum(Builder *b, Op *op) {
    Equation e;
    if (!equation_of(op, &e))
        return NULL;
    if (e.operands.count == 1)
        return arrange(b, &e, e.operands.items[0], &e.inputs[0], &e.output);
    Subscripts batch = labels_where(&e, &e.output, true, true, true),
               rows = labels_where(&e, &e.output, true, false, true),
               columns = labels_where(&e, &e.output, false, true, true),
               inner = labels_where(&e, &e.inputs[0], true, true, false);
    Subscripts axes = joined(batch, &rows, &columns);
    Value *x = as_matrices(b, &e, 0, &batch, &rows, &inner), *y = as_matrices(b, &e, 1, &batch, &inner, &columns);
    // With nothing to sum over, a product of elements is quicker than one of matrices.
    Shape both = shape_with(shape(x), rank(x) - 1, shape_last(shape(y)));
    Value *product = count_of(&inner) ? build_matmul(b, x, y)
                                      : build_map(b, both, expr_mul(load_broadcast(x, both), load_broadcast(y, both)));
    return arrange(b, &e, build_reshape(b, product, extents_of(&e, &axes)), &axes, &e.output);
}

OP(EINSUM, "pd_op.einsum", "x[]", "equation:string", "out inner_cache xshape", infer_einsum, lower_einsum)
