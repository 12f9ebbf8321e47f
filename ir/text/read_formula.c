// One grammar serves dims and expressions:
//
//   formula = { name "=" sum ";" } sum        sum = product { ("+" | "-") product }
//   product = factor { "*" factor }           factor = number | name | name "(" sums ")" | %value "[" sums "]"
#include "ir/text/read_formula.h"

#include <errno.h>
#include <stdlib.h>

enum { MAX_DEPTH = 1000 };

// What a part of a formula turns out to be. A number waits for its neighbours to give it a dtype.
typedef struct {
    enum { FAILED, NUMBER, DIM, EXPR, MESSAGE } is;
    Attr number;
    const Dim *dim;
    const Expr *expr;
    const char *message;
} Part;

typedef VEC(Part) Parts;

typedef struct {
    FormulaReader *r;
    const Op *op; // null outside an expression
    Loops loops;
    Map bound; // name -> Part
} Scope;

static Part dim_part(const Dim *dim) { return (Part){dim ? DIM : FAILED, .dim = dim}; }

static Part expr_part(const Expr *expr) { return (Part){expr ? EXPR : FAILED, .expr = expr}; }

#define FAIL(...) (formula_error(s->r, __VA_ARGS__), (Part){FAILED})

bool formula_error(FormulaReader *r, const char *format, ...) {
    Location place = r->source.place;
    for (const char *c = r->source.text; r->source.is_in_place && c < r->next; c++) {
        place.line += *c == '\n';
        place.column = *c == '\n' ? 1 : place.column + 1;
    }
    WITH_ARGUMENTS(format, error_at(r->module, place, "%s", arena_vprintf(&r->module->arena, format, arguments)));
    return false;
}

static char peek(FormulaReader *r) {
    r->next += strspn(r->next, " \t\r\n");
    return *r->next;
}

bool formula_accept(FormulaReader *r, char wanted) {
    bool found = peek(r) == wanted;
    r->next += found && wanted;
    return found;
}

bool formula_expect(FormulaReader *r, char wanted) {
    return formula_accept(r, wanted) || formula_error(r, "expected '%c'", wanted);
}

static const char *take(FormulaReader *r, size_t length) {
    r->next += length;
    return arena_copy_text(&r->module->arena, r->next - length, length);
}

const char *read_name(FormulaReader *r) {
    peek(r);
    return name_length(r->next) || formula_error(r, "expected a name or a value") ? take(r, name_length(r->next))
                                                                                  : NULL;
}

// The closing quote, or the end of the text.
const char *string_end(const char *opening) {
    const char *c = opening + 1;
    while (*c && *c != '"')
        c += 1 + (c[0] == '\\' && c[1]);
    return c;
}

const char *read_quoted(FormulaReader *r) {
    if (!formula_expect(r, '"'))
        return NULL;
    const char *end = string_end(r->next - 1);
    char *text = arena_allocate(&r->module->arena, (size_t)(end - r->next) + 1), *out = text;
    for (; r->next < end; r->next++) {
        bool is_escaped = *r->next == '\\' && r->next + 1 < end;
        r->next += is_escaped;
        *out++ = (char)(is_escaped && *r->next == 'n' ? '\n' : *r->next);
    }
    return formula_expect(r, '"') ? text : NULL;
}

size_t bracketed_length(const char *text) {
    int depth = 0;
    for (const char *c = text; *c; c += *c != 0) {
        if (*c == '"')
            c = string_end(c);
        else if (strchr("([{", *c))
            depth++;
        else if (strchr(")]}", *c) && !--depth)
            return (size_t)(c + 1 - text);
    }
    return 0;
}

bool read_number(FormulaReader *r, Attr *number) {
    char *real_end, *integer_end;
    bool is_negative = peek(r) == '-';
    const char *digits = r->next + is_negative;
    double real = strtod(r->next, &real_end);
    errno = 0;
    int64_t integer = strtoll(r->next, &integer_end, 10);
    if (real_end == r->next || (name_length(digits) && digits + name_length(digits) != real_end))
        return false;
    bool is_integer = !errno && integer_end == real_end && (integer || !is_negative);
    *number = is_integer ? (Attr){.kind = ATTR_INT, .integer = integer} : (Attr){.kind = ATTR_REAL, .real = real};
    r->next = real_end;
    return true;
}

static bool is_integer(Part part) { return part.is == NUMBER && part.number.kind == ATTR_INT; }

static const Dim *as_dim(Scope *s, Part part) {
    if (is_integer(part))
        return dim_constant(&s->r->module->dims, part.number.integer);
    if (part.is != DIM && part.is != FAILED)
        formula_error(s->r, "expected a dim: integers, extents and loop indices, with + - * and their own functions");
    return part.dim;
}

// `beside` is the dtype of the value that the part is combined with, if any.
static const Expr *as_expr(Scope *s, Part part, DType beside) {
    if (part.is == NUMBER && beside && beside != DT_I64) {
        if (is_integer(part) || dtype_is_float(beside))
            return expr_constant(s->r->module, beside, attr_scalar(&part.number, beside));
        formula_error(s->r, "a fraction cannot be combined with %s", dtype_name(beside));
    } else if (part.is == DIM || is_integer(part)) {
        return expr_dim(as_dim(s, part));
    } else if (part.is == NUMBER || part.is == MESSAGE) {
        formula_error(s->r, part.is == NUMBER ? "this number needs a dtype, as in f32(0.5)"
                                              : "expected a value, not a string");
    }
    return part.expr;
}

// The number in a name such as `i2`, or -1.
static int numbered(const char *name, const char *prefix) {
    const char *digits = name + strlen(prefix);
    size_t count = text_starts_with(name, prefix) ? strspn(digits, "0123456789") : 0;
    return count && count < 9 && !digits[count] ? (int)strtol(digits, NULL, 10) : -1;
}

static const Dim *remember(FormulaReader *r, const char *name, const Dim *dim) {
    if (dim)
        map_put_text(&r->module->arena, &r->names, name, dim);
    return dim;
}

static const Dim *input_symbol(FormulaReader *r, const char *input, int axis) {
    const char *name = module_text(r->module, "%s.%d", input, axis);
    const Dim *known = map_find_text(&r->names, name);
    return known ? known : remember(r, name, dim_input_symbol(&r->module->dims, input, axis));
}

// The symbol keeps its number, and those made later follow the highest.
static const Dim *late_symbol(DimPool *pool, int number, int64_t low) {
    int count = pool->late_symbol_count;
    pool->late_symbol_count = number;
    const Dim *symbol = dim_late_symbol(pool, low);
    pool->late_symbol_count = count > number ? count : number + 1;
    return symbol;
}

static const Dim *read_definition(FormulaReader *r, const char *name) {
    if (numbered(name, "s") < 0)
        return read_dim(r);
    Attr low = {.kind = ATTR_INT, .integer = INT64_MIN};
    bool is_symbol = peek(r) && text_starts_with(r->next, "symbol(");
    r->next += is_symbol ? strlen("symbol(") : 0;
    read_number(r, &low);
    if (is_symbol && low.kind == ATTR_INT && formula_accept(r, ')'))
        return late_symbol(&r->module->dims, numbered(name, "s"), low.integer);
    formula_error(r, "expected symbol() or symbol(least value)");
    return NULL;
}

static const Dim *defined_dim(FormulaReader *r, const char *name, Passage definition) {
    FormulaReader outer = *r;
    formula_start(r, definition);
    const Dim *dim = read_definition(r, name);
    if (dim && peek(r) && !formula_error(r, "expected the end of the line"))
        dim = NULL;
    r->source = outer.source;
    r->next = outer.next;
    return remember(r, name, dim);
}

// `result` and `total0`, which may be followed by a dtype.
static Part read_accumulated(Scope *s, int stage) {
    DType dtype = s->loops.result;
    if (formula_accept(s->r, ':')) {
        const char *name = read_name(s->r);
        if (!name || !(dtype = dtype_from_name(name)))
            return name ? FAIL("'%s' is not a dtype", name) : (Part){FAILED};
    }
    return expr_part(stage < 0 ? expr_result(s->r->module, dtype) : expr_stage(s->r->module, dtype, stage));
}

static Part read_named(Scope *s, const char *name) {
    FormulaReader *r = s->r;
    size_t length = strlen(name);
    const char *dot = strrchr(name, '.');
    int axis = numbered(name, "i");
    if (map_find(&s->bound, name, length))
        return *(const Part *)map_find(&s->bound, name, length);
    if (map_find(&r->names, name, length))
        return dim_part(map_find(&r->names, name, length));
    if (map_find(&r->definitions, name, length))
        return dim_part(defined_dim(r, name, *(const Passage *)map_find(&r->definitions, name, length)));
    if (dot && numbered(dot, ".") >= 0)
        return dim_part(
            input_symbol(r, arena_copy_text(&r->module->arena, name, (size_t)(dot - name)), numbered(dot, ".")));
    if (numbered(name, "s") >= 0)
        return dim_part(remember(r, name, late_symbol(&r->module->dims, numbered(name, "s"), 0)));
    if (axis >= 0 && axis < MAX_AXES && s->loops.extents[axis])
        return dim_part(dim_index(axis, s->loops.extents[axis]));
    if (s->loops.result && (text_equal(name, "result") || numbered(name, "total") >= 0))
        return read_accumulated(s, numbered(name, "total"));
    r->next -= length;
    return FAIL(axis >= 0 ? "there is no loop %s here" : "'%s' is not defined", name);
}

static bool is_axis(Part part, int limit) {
    return is_integer(part) && part.number.integer >= 0 && part.number.integer < limit;
}

static Part apply_to_dims(Scope *s, AtomKind kind, Parts args) {
    int wanted = kind == ATOM_IF_NEGATIVE ? 3 : kind == ATOM_GROUP ? 1 : 2;
    if (args.count != wanted)
        return FAIL("%s takes %d arguments, not %d", atom_kind_name(kind), wanted, args.count);
    const Dim *dims[3] = {0};
    bool scales = kind == ATOM_SCALE;
    for (int i = 0; i < wanted - scales; i++)
        if (!(dims[i] = as_dim(s, args.items[i])))
            return (Part){FAILED};
    if (scales && args.items[1].is != NUMBER)
        return FAIL("scale takes a dim and a number");
    return dim_part(scales ? dim_scale(dims[0], attr_number(&args.items[1].number))
                           : dim_apply(kind, dims[0], dims[1], dims[2]));
}

static DType dtype_of(Part part) { return part.is == EXPR ? part.expr->dtype : DT_NONE; }

static Part apply_to_exprs(Scope *s, ExprKind kind, Parts args) {
    const char *message = NULL;
    if (kind == EXPR_REQUIRE && args.count && args.items[args.count - 1].is == MESSAGE)
        message = args.items[--args.count].message;
    const Expr *exprs[MAX_RANK] = {0};
    for (int i = 0, first = args.count - 2; i < args.count; i++) {
        DType beside = message || first < 0 || i < first ? DT_NONE : dtype_of(args.items[i == first ? i + 1 : first]);
        if (!(exprs[i] = as_expr(s, args.items[i], beside)))
            return (Part){FAILED};
    }
    const char *misfit =
        kind == EXPR_REQUIRE && !message ? "ends with a message" : expr_misfit(kind, args.count, exprs);
    if (misfit)
        return FAIL("%s %s", expr_kind_name(kind), misfit);
    return expr_part(message ? expr_require(exprs[0], exprs[1], exprs[2], message) : expr_apply(kind, exprs));
}

static Part apply(Scope *s, const char *name, Parts args) {
    const Part *a = args.items;
    DType dtype = dtype_from_name(name);
    ExprKind kind = expr_kind_named(name);
    bool has_expr = false;
    FOR_EACH (arg, args)
        has_expr |= arg->is == EXPR;
    if (dtype && args.count == 1 && a[0].is == NUMBER)
        return expr_part(expr_constant(s->r->module, dtype, attr_scalar(&a[0].number, dtype)));
    if ((dtype || kind == EXPR_DIM) && args.count == 1) {
        const Expr *arg = as_expr(s, a[0], DT_NONE);
        return expr_part(arg && dtype ? expr_cast(arg, dtype) : arg);
    }
    if (text_equal(name, "extent") && args.count == 2 && a[0].is == MESSAGE && is_axis(a[1], MAX_RANK))
        return dim_part(input_symbol(s->r, a[0].message, (int)a[1].number.integer));
    if (text_equal(name, "index") && args.count == 2 && is_axis(a[0], MAX_AXES) && s->op) {
        const Dim *extent = as_dim(s, a[1]);
        return dim_part(extent ? dim_index((int)a[0].number.integer, extent) : NULL);
    }
    for (AtomKind atom = ATOM_DIV; atom_kind_name(atom); atom++)
        if (text_equal(name, atom_kind_name(atom)) && !(has_expr && is_ambiguous_call(kind)))
            return apply_to_dims(s, atom, args);
    return kind > EXPR_CAST ? apply_to_exprs(s, kind, args) : FAIL("there is no function %s of these arguments", name);
}

static Part read_sum(Scope *s);

static bool read_arguments(Scope *s, char closing, Parts *args) {
    if (formula_accept(s->r, closing))
        return true;
    do {
        if (args->count == MAX_RANK)
            return formula_error(s->r, "there are too many arguments");
        PUSH(&s->r->module->arena, *args, read_sum(s));
        if (args->items[args->count - 1].is == FAILED)
            return false;
    } while (formula_accept(s->r, ','));
    return formula_expect(s->r, closing);
}

static Part read_load(Scope *s) {
    const char *name = take(s->r, strcspn(s->r->next, "[](),; \n"));
    Value *tensor = NULL;
    for (int i = 0; s->op && i < s->op->operands.count; i++)
        if (operand(s->op, i) && text_equal(value_name(operand(s->op, i)), name))
            tensor = operand(s->op, i);
    if (!tensor) {
        s->r->next -= strlen(name) + 1;
        return FAIL("%%%s is not among the op's operands", name);
    }
    Parts args = {0};
    if (!formula_expect(s->r, '[') || !read_arguments(s, ']', &args))
        return (Part){FAILED};
    if (args.count != rank(tensor))
        return FAIL("%%%s has %d axes, not %d", name, rank(tensor), args.count);
    const Expr *position[MAX_RANK] = {0};
    for (int i = 0; i < args.count; i++) {
        if (!(position[i] = as_expr(s, args.items[i], DT_NONE)))
            return (Part){FAILED};
        if (position[i]->dtype != DT_I64)
            return FAIL("index %d of %%%s is %s, but must be i64", i, name, dtype_name(position[i]->dtype));
    }
    return expr_part(expr_gather(tensor, position));
}

static Part read_factor(Scope *s) {
    Part part = {NUMBER, .number = {0}};
    if (read_number(s->r, &part.number))
        return part;
    if (formula_accept(s->r, '%'))
        return read_load(s);
    if (peek(s->r) == '"')
        return (part.message = read_quoted(s->r)) ? (Part){MESSAGE, .message = part.message} : (Part){FAILED};
    bool is_negated = formula_accept(s->r, '-');
    const char *name = read_name(s->r);
    Parts args = {0};
    if (name && *s->r->next == '(')
        part = formula_accept(s->r, '(') && read_arguments(s, ')', &args) ? apply(s, name, args) : (Part){FAILED};
    else
        part = name ? read_named(s, name) : (Part){FAILED};
    const Dim *negated = is_negated ? as_dim(s, part) : NULL;
    return is_negated ? dim_part(negated ? dim_times(negated, -1) : NULL) : part;
}

static Part combine(Scope *s, Part left, const Dim *operation(const Dim *, const Dim *), Part read_right(Scope *)) {
    const Dim *a = as_dim(s, left), *b = a ? as_dim(s, read_right(s)) : NULL;
    return dim_part(b ? operation(a, b) : NULL);
}

static Part read_product(Scope *s) {
    Part product = read_factor(s);
    while (product.is != FAILED && formula_accept(s->r, '*'))
        product = combine(s, product, dim_mul, read_factor);
    return product;
}

// A minus sign is left to the factor that follows it, which lets the lowest integer be written.
static Part read_sum(Scope *s) {
    peek(s->r);
    Part sum = ++s->r->depth > MAX_DEPTH ? FAIL("this is nested too deep, or defined by itself") : read_product(s);
    while (sum.is != FAILED && (formula_accept(s->r, '+') || peek(s->r) == '-'))
        sum = combine(s, sum, dim_add, read_product);
    s->r->depth--;
    return sum.is != FAILED && s->r->module->dims.overflowed ? FAIL("this overflows 64 bits") : sum;
}

const Dim *read_dim(FormulaReader *r) {
    Scope s = {.r = r};
    return as_dim(&s, read_sum(&s));
}

static bool is_at_binding(FormulaReader *r) {
    const char *after = peek(r) ? r->next + name_length(r->next) : r->next;
    return after > r->next && after[strspn(after, " ")] == '=';
}

const Expr *read_expr(FormulaReader *r, const Op *op, const char *name) {
    Scope s = {r, op, .loops = loops_of(op, name)};
    if (!formula_expect(r, '('))
        return NULL;
    while (is_at_binding(r)) {
        const char *bound = read_name(r);
        Part *part = NEW(&r->module->arena, Part, 1);
        if (!formula_expect(r, '=') || (*part = read_sum(&s)).is == FAILED || !formula_expect(r, ';'))
            return NULL;
        map_put_text(&r->module->arena, &s.bound, bound, part);
    }
    const Expr *expr = as_expr(&s, read_sum(&s), DT_NONE);
    return expr && formula_expect(r, ')') ? expr : NULL;
}
