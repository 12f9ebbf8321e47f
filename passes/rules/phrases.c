// Computes conditions, attributes and the expressions of core ops. All three are Attrs: a number may be an open extent,
// and within an expression it may be an element.
#include "passes/rules/call.h"

#include <math.h>
#include <stdlib.h>

// ---- Values

static bool rank_of(Call *c) { return give_int(c, rank(c->x)); }
static bool shape_of_value(Call *c) { return give(c, shape_attr(c->m->module, shape(c->x))); }
static bool size_of(Call *c) { return give(c, dim_attr(element_count(c->x))); }
static bool dtype_of(Call *c) { return give(c, (Attr){.kind = ATTR_WORD, .text = dtype_name(dtype(c->x))}); }
static bool is_absent(Call *c) { return give_bool(c, !c->x); }
static bool has_one_user(Call *c) { return give_bool(c, c->x && sole_user(c->x)); }

// As the condition of an op, it says what an inference would. The first slots are the operands.
static bool is_float(Call *c) {
    return (!c->is_required || c->message || require_real(c->m->root, c->phrase->args.items[0]->slot)) &&
           give_bool(c, dtype_is_float(dtype(c->x)));
}

static bool is_known(Call *c) {
    return give_bool(c, irc_constant_data(c->x) ||
                            (c->x && (has_trait(c->x->op, IS_FILL) || constant_attr(c->x, &c->out))));
}

static bool value_of(Call *c) {
    return (c->x && constant_attr(c->x, &c->out)) ||
           GIVE_UP("%%%s is not a constant number or a short list of them", c->phrase->args.items[0]->name);
}

static bool integers_of(Call *c) {
    if (!dtype_is_index(dtype(c->x)) || rank(c->x) > 1 || element_count(c->x)->facts.high > MAX_LISTED ||
        !shape_is_constant(shape(c->x)))
        return GIVE_UP("%%%s is %s, but must hold a fixed number of i32 or i64", c->phrase->args.items[0]->name,
                       type_of(c->x));
    if (!c->m->rule->text.is_op)
        return value_of(c);
    read_contents(c->x);
    c->out = (Attr){.kind = ATTR_LIST};
    for (int i = 0; i < content_count(c->x); i++)
        PUSH(&c->m->module->scratch, c->out.list, dim_attr(c->x->contents[i]));
    return true;
}

static bool count_of(Call *c) {
    return give_int(c, !c->x ? 0 : c->x->type.kind == TYPE_LIST ? list_items(c->x).count : 1);
}

static bool axis_of(Call *c) {
    int axis = 0;
    return place_among(c, c->args[1], rank(c->x), &axis) && give_int(c, axis);
}

static bool extent_of(Call *c) { return axis_of(c) && give(c, dim_attr(extent(c->x, (int)c->out.integer))); }

// ---- Numbers

static double real_add(double a, double b) { return a + b; }
static double real_sub(double a, double b) { return a - b; }
static double real_mul(double a, double b) { return a * b; }
static double real_single(double a) { return (float)a; }
static double real_div(double a, double b) { return a / b; }

static bool calculate(Call *c) {
    const struct Function *f = c->phrase->function;
    Module *module = c->m->module;
    const Attr *a = &c->args[0], *b = &c->args[!f->on_real];
    if (f->on_dims && attr_dim(module, *a) && attr_dim(module, *b)) {
        if (!f->on_reals && dim_is(attr_dim(module, *b), 0))
            return GIVE_UP("%s is divided by zero", ARG_TEXT(0));
        c->out = dim_attr(f->on_dims(attr_dim(module, *a), attr_dim(module, *b)));
        return !module->dims.overflowed || rule_error(c->m, c->phrase->location, "this overflows 64 bits");
    }
    if (a->kind == ATTR_DIM || b->kind == ATTR_DIM)
        return GIVE_UP("%s is known only at run time", ARG_TEXT(a->kind != ATTR_DIM));
    double real = f->on_real ? f->on_real(attr_number(a)) : f->on_reals(attr_number(a), attr_number(b));
    return give(c, (Attr){.kind = ATTR_REAL, .real = real});
}

static bool undecided(Call *c) {
    return c->m->needs_proof
               ? give_bool(c, is_call(c->phrase, "!="))
               : GIVE_UP("only the run can tell whether %s %s %s", ARG_TEXT(0), c->phrase->name, ARG_TEXT(1));
}

static bool assume(Call *c, Relation relation, const Dim *a, const Dim *b) {
    if (!c->is_required || !a || !b)
        return undecided(c);
    const char *message = relation == CHECK_EQUAL ? "it needs {0} to equal {1}" : "it needs {0} to be at most {1}";
    return require(c->m->root, (Check){relation, a, b, .message = c->message ? c->message : message}) &&
           give_bool(c, true);
}

static bool is_text(Attr attr) { return attr.kind == ATTR_STRING || attr.kind == ATTR_WORD; }

static bool equate(Call *c) {
    if (is_text(c->args[0]) != is_text(c->args[1]))
        return rule_error(c->m, c->phrase->location, "%s cannot be compared with %s", ARG_TEXT(0), ARG_TEXT(1));
    Truth truth = attrs_equal(c->args[0], c->args[1]);
    if (truth != IS_OPEN)
        return give_bool(c, truth == is_call(c->phrase, "=="));
    Attrs a = items_of(c, 0), b = items_of(c, 1);
    if (is_call(c->phrase, "!=") || a.count != b.count || !c->is_required)
        return undecided(c);
    for (int i = 0; i < a.count; i++)
        if (!assume(c, CHECK_EQUAL, attr_dim(c->m->module, a.items[i]), attr_dim(c->m->module, b.items[i])))
            return false;
    return true;
}

static bool contains(Call *c) {
    bool is_open = false;
    FOR_ALL (item, items_of(c, 1)) {
        Truth truth = attrs_equal(c->args[0], *item);
        if (truth == IS_TRUE)
            return give_bool(c, true);
        is_open |= truth == IS_OPEN;
    }
    return is_open ? undecided(c) : give_bool(c, false);
}

static bool order(Call *c) {
    bool is_strict = is_call(c->phrase, "< >"), is_turned = is_call(c->phrase, "> >=");
    Attr low = c->args[is_turned], high = c->args[!is_turned];
    if (low.kind != ATTR_DIM && high.kind != ATTR_DIM)
        return give_bool(c, attrs_equal(low, high) ? !is_strict : attr_number(&low) < attr_number(&high));
    const Dim *a = attr_dim(c->m->module, low), *b = attr_dim(c->m->module, high);
    a = a ? dim_plus(a, is_strict) : NULL;
    if (a && b && (dim_proves_at_most(a, b) || dim_proves_at_most(dim_plus(b, 1), a)))
        return give_bool(c, dim_proves_at_most(a, b));
    return assume(c, CHECK_AT_MOST, a, b);
}

// ---- Logic. `and`, `or` and `select` have computed only the arguments that they need.

static bool negate(Call *c) { return give_bool(c, !c->args[0].integer); }

// The argument that gives the result, once the first is known; -1 for other functions.
static int deciding_argument(const Call *c) {
    bool first = c->args[0].integer;
    if (c->args[0].kind != ATTR_BOOL || !is_call(c->phrase, "and or select"))
        return -1;
    return is_call(c->phrase, "select") ? 2 - first : first == is_call(c->phrase, "and");
}

static bool choose(Call *c) { return give(c, c->args[deciding_argument(c)]); }

static const struct Function functions[] = {
    {"rank", "t", .compute = rank_of},
    {"shape", "t", .compute = shape_of_value},
    {"size", "t", .compute = size_of},
    {"extent", "ti", .compute = extent_of},
    {"axis", "ti", .compute = axis_of},
    {"dtype", "t", .compute = dtype_of},
    {"is_float", "t", .compute = is_float},
    {"is_absent", "v", .compute = is_absent},
    {"has_one_user", "v", .compute = has_one_user},
    {"is_constant", "v", .compute = is_known},
    {"value", "v", .compute = value_of},
    {"integers", "t", .compute = integers_of},
    {"count", "v", .compute = count_of},
    {"+", "nn", calculate, EXPR_ADD, dim_add, .on_reals = real_add},
    {"-", "nn", calculate, EXPR_SUB, dim_sub, .on_reals = real_sub},
    {"*", "nn", calculate, EXPR_MUL, dim_mul, .on_reals = real_mul},
    {"/", "nn", calculate, EXPR_DIV, .on_reals = real_div},
    {"min", "nn", calculate, EXPR_MIN, dim_min, .on_reals = fmin},
    {"max", "nn", calculate, EXPR_MAX, dim_max, .on_reals = fmax},
    {"div", "ii", calculate, EXPR_DIV, .on_dims = dim_div},
    {"mod", "ii", calculate, .on_dims = dim_mod},
    {"pow", "nn", calculate, EXPR_POW, .on_reals = pow},
    {"abs", "n", calculate, EXPR_ABS, .on_real = fabs},
    {"sqrt", "n", calculate, EXPR_SQRT, .on_real = sqrt},
    {"floor", "n", calculate, EXPR_FLOOR, .on_real = floor},
    {"single", "n", calculate, .on_real = real_single},
    {"exp", "n", calculate, EXPR_EXP, .on_real = exp},
    {"log", "n", calculate, EXPR_LOG, .on_real = log},
    {"==", "aa", equate, .operation = EXPR_EQ},
    {"!=", "aa", equate, .operation = EXPR_NE},
    {"in", "aa", .compute = contains},
    {"<", "nn", order, .operation = EXPR_LT},
    {"<=", "nn", order, .operation = EXPR_LE},
    {">", "nn", order, .operation = EXPR_LT},
    {">=", "nn", order, .operation = EXPR_LE},
    {"and", "bb", choose, .operation = EXPR_MUL},
    {"or", "bb", choose, .operation = EXPR_ADD},
    {"not", "b", .compute = negate},
    {"select", "baa", choose, .operation = EXPR_SELECT},
};

// ---- Elements

ExprKind operation_of(const Phrase *call) {
    ExprKind kind = call->function ? call->function->operation : expr_kind_named(call->name);
    return dtype_from_name(call->name) ? EXPR_CAST : kind > EXPR_CAST && kind < EXPR_REQUIRE ? kind : EXPR_CONSTANT;
}

static bool is_load(const Phrase *call) { return is_call(call, "[]") && call->args.items[0]->is == PHRASE_VALUE; }

// A number or an extent takes the dtype that `beside` is computed in.
static bool as_element(Match *m, const Phrase *phrase, Attr attr, DType beside, const Expr **expr) {
    attr = attr.kind == ATTR_LIST ? as_scalar(attr) : attr;
    DType dtype = attr.kind == ATTR_BOOL ? DT_BOOL : dtype_computed(beside);
    bool is_cut = attr.kind == ATTR_REAL && !dtype_is_float(dtype) && attr.real != floor(attr.real);
    *expr = attr.kind == ATTR_EXPR            ? attr.expr
            : attr.kind == ATTR_DIM           ? expr_dim_as(dtype, attr.dim)
            : attr.kind > ATTR_REAL || is_cut ? NULL
                                              : expr_constant(m->module, dtype, attr_scalar(&attr, dtype));
    return *expr || give_up(m, phrase->location, "%s is no %s", attr_value_text(m->module, &attr), dtype_name(dtype));
}

static bool give_expr(Call *c, const Expr *expr) { return give(c, (Attr){.kind = ATTR_EXPR, .expr = expr}); }

static bool load(Call *c) {
    const Expr *position[MAX_RANK] = {0};
    Phrases args = c->phrase->args;
    if (args.count - 1 != rank(c->x))
        return GIVE_UP("%%%s has %d axes, not %d", args.items[0]->name, rank(c->x), args.count - 1);
    for (int i = 1; i < args.count; i++) {
        const Dim *index = attr_dim(c->m->module, c->args[i]);
        if (!index && c->args[i].kind != ATTR_EXPR)
            return GIVE_UP("%s is no index", ARG_TEXT(i));
        position[i - 1] = index ? expr_dim(index) : expr_cast(c->args[i].expr, DT_I64);
    }
    return give_expr(c, expr_gather(c->x, position));
}

static bool operate(Call *c) {
    ExprKind kind = operation_of(c->phrase);
    int count = c->phrase->args.count;
    if (!c->m->point || !kind)
        return GIVE_UP("'%s' meets an expression, not a number", c->phrase->name);
    DType beside = kind == EXPR_CAST ? dtype_from_name(c->phrase->name) : c->m->point->numbers;
    for (int i = count == 3; i < count; i++)
        beside = c->args[i].kind == ATTR_DIM && kind != EXPR_CAST ? DT_I64 : beside;
    for (int i = count == 3; i < count; i++)
        beside = c->args[i].kind == ATTR_EXPR ? c->args[i].expr->dtype : beside;
    const Expr *args[3] = {0};
    for (int i = 0; i < count; i++)
        if (!as_element(c->m, c->phrase->args.items[i], c->args[i], beside, &args[is_call(c->phrase, "> >=") ? !i : i]))
            return false;
    if (kind == EXPR_CAST)
        return give_expr(c, expr_cast(args[0], dtype_from_name(c->phrase->name)));
    const char *misfit = expr_misfit(kind, count, args);
    return misfit ? GIVE_UP("%s %s", c->phrase->name, misfit) : give_expr(c, expr_apply(kind, args));
}

static bool tensor_of(Match *m, const Phrase *phrase, Value **x) {
    *x = m->bound[phrase->slot].value;
    return (*x && (*x)->type.kind == TYPE_TENSOR) ||
           give_up(m, phrase->location, "%%%s is %s", phrase->name, *x ? "not a tensor" : "absent");
}

// The element that is broadcast to the point.
static bool load_here(Match *m, const Phrase *phrase, Attr *out) {
    Value *x;
    if (!tensor_of(m, phrase, &x))
        return false;
    Shape loops = m->point->loops;
    bool fits = rank(x) <= loops.rank;
    for (int i = 0; fits && i < rank(x); i++) {
        const Dim *own = extent(x, i), *loop = loops.dims[loops.rank - rank(x) + i];
        fits = own == loop || dim_is(own, 1) ||
               (dim_broadcast(own, loop) == loop && !(dim_is_constant(own) && dim_is_constant(loop)));
        Check check = {CHECK_BROADCASTS, own, loop, .message = "extents {0} and {1} do not broadcast"};
        bool is_open = !fits && m->rule->text.is_op && m->point->made && !shape_is_constant(SHAPE(own, loop));
        if (is_open)
            check = (Check){CHECK_EQUAL, if_zero(dim_plus(own, -1), loop, own), loop,
                            .message = "extent {0} does not broadcast to {1}"};
        fits |= is_open;
        if (fits && m->point->made && !require(m->point->made, check))
            return false;
    }
    if (!fits)
        return give_up(m, phrase->location, "%%%s is %s, which does not broadcast to the loops", phrase->name,
                       type_of(x));
    *out = (Attr){.kind = ATTR_EXPR, .expr = load_broadcast(x, loops)};
    return true;
}

// `result`, or a loop such as `i0`.
static bool read_point(Match *m, const Phrase *word, Attr *out) {
    long axis = strtol(word->name + 1, NULL, 10);
    if (text_equal(word->name, "result"))
        *out = (Attr){.kind = ATTR_EXPR, .expr = expr_result(m->module, m->point->result)};
    else if (axis < m->point->loops.rank)
        *out = dim_attr(dim_index((int)axis, m->point->loops.dims[axis]));
    else
        return give_up(m, word->location, "there is no loop %s here", word->name);
    return true;
}

static bool read_variable(Match *m, const Phrase *variable, Attr *out) {
    const Bound *bound = &m->bound[variable->slot];
    *out = bound->attr;
    uint32_t axes = out->kind == ATTR_EXPR ? out->expr->axes : out->kind == ATTR_DIM ? out->dim->facts.axes : 0;
    Shape loops = m->point ? m->point->loops : (Shape){0};
    for (int i = 0; axes >> i; i++)
        if (axes >> i & 1 && (i >= loops.rank || loops.dims[i] != bound->loops.dims[i]))
            return give_up(m, variable->location, "$%s was found within other loops", variable->name);
    return true;
}

// ---- Calls

bool takes_value(const Phrase *call, int index) {
    return !index && call->function && (strchr("vt", *call->function->takes) || is_load(call));
}

static const struct Function *function_named(const char *name, Guess *guess) {
    for (int i = 0; i < COUNT(functions) || list_functions[i - COUNT(functions)].name; i++) {
        const struct Function *f = i < COUNT(functions) ? &functions[i] : &list_functions[i - COUNT(functions)];
        if (text_equal(name, f->name))
            return f;
        if (guess)
            guess_consider(guess, f->name);
    }
    return NULL;
}

bool resolve_call(Module *file, Phrase *call, bool is_in_expression) {
    call->function = function_named(call->name, NULL);
    ExprKind kind = is_in_expression ? operation_of(call) : EXPR_CONSTANT;
    Guess guess = {.typed = call->name};
    if (!call->function && !kind && !function_named(call->name, &guess))
        return error_at(file, call->location, "there is no function '%s'%s", call->name, guess.hint);
    if (is_load(call) && !is_in_expression)
        return error_at(file, call->location, "only the expression of a core op loads an element; try value(%%%s)",
                        call->args.items[0]->name);
    if (is_load(call))
        return call->args.count <= MAX_RANK + 1 || error_at(file, call->location, "there are too many indices");
    int wanted = call->function ? (int)strlen(call->function->takes) : kind == EXPR_CAST ? 1 : expr_arity(kind);
    if (call->args.count != wanted)
        return error_at(file, call->location, "'%s' takes %d arguments, not %d", call->name, wanted, call->args.count);
    return !takes_value(call, 0) || call->args.items[0]->is == PHRASE_VALUE ||
           error_at(file, call->args.items[0]->location, "'%s' takes a %%value here", call->name);
}

static bool take_argument(Call *c, int index, char wanted) {
    Attr *arg = &c->args[index];
    *arg = wanted == 'a' ? *arg : as_scalar(*arg);
    if (wanted == 'i' && arg->kind == ATTR_REAL && arg->real == floor(arg->real) && fabs(arg->real) < 0x1p63)
        *arg = (Attr){.kind = ATTR_INT, .integer = (int64_t)arg->real};
    bool is_whole = arg->kind == ATTR_INT || arg->kind == ATTR_DIM;
    if (wanted == 'a' ||
        (wanted == 'b' ? arg->kind == ATTR_BOOL : is_whole || (wanted == 'n' && arg->kind == ATTR_REAL)))
        return true;
    // How long a list is depends on the program.
    return (arg->kind == ATTR_LIST ? give_up : rule_error)(c->m, c->phrase->args.items[index]->location,
                                                           "'%s' takes %s here, not %s", c->phrase->name,
                                                           wanted == 'b'   ? "true or false"
                                                           : wanted == 'i' ? "an integer"
                                                                           : "a number",
                                                           ARG_TEXT(index));
}

static bool run_call(Call *c) {
    const Phrase *call = c->phrase;
    const struct Function *f = call->function;
    bool is_of_elements = !f;
    for (int i = 0; i < call->args.count; i++) {
        const Phrase *arg = call->args.items[i];
        if (takes_value(call, i)) {
            c->x = c->m->bound[arg->slot].value;
            if (*f->takes != 'v' && !tensor_of(c->m, arg, &c->x))
                return false;
        } else if (i && deciding_argument(c) >= 0 && deciding_argument(c) != i) {
            c->args[i] = c->args[0];
        } else if (!evaluate_phrase(c->m, arg, &c->args[i])) {
            return false;
        }
        is_of_elements |= c->args[i].kind == ATTR_EXPR ||
                          (c->m->point && c->args[i].kind == ATTR_DIM && expr_is_comparison(operation_of(call)));
    }
    if (is_load(call))
        return load(c);
    if (is_of_elements && !(is_call(call, "select") && deciding_argument(c) >= 0))
        return operate(c);
    for (int i = takes_value(call, 0); i < call->args.count; i++)
        if (!take_argument(c, i, f->takes[i]))
            return false;
    return f->compute(c);
}

bool evaluate_phrase(Match *m, const Phrase *phrase, Attr *value) {
    *value = phrase->literal;
    switch (phrase->is) {
    case PHRASE_LITERAL: return true;
    case PHRASE_WORD: return !m->point || dtype_from_name(phrase->name) || read_point(m, phrase, value);
    case PHRASE_VARIABLE: return read_variable(m, phrase, value);
    case PHRASE_VALUE: return load_here(m, phrase, value);
    case PHRASE_LIST:
        *value = (Attr){.kind = ATTR_LIST};
        FOR_EACH (part, phrase->args) {
            Attr item;
            if (!evaluate_phrase(m, *part, &item))
                return false;
            if ((item = as_scalar(item)).kind == ATTR_EXPR)
                return give_up(m, (*part)->location, "an item of a list must be a number, a word or a list");
            FOR_ALL (each, attr_items(&item))
                PUSH(&m->module->scratch, value->list, *each);
        }
        return true;
    default: break;
    }
    Call call = {m, .phrase = phrase};
    return run_call(&call) && (*value = call.out, true);
}

bool evaluate_expr(Match *m, const Phrase *phrase, const Expr **expr) {
    Attr value;
    return evaluate_phrase(m, phrase, &value) && as_element(m, phrase, value, m->point->numbers, expr);
}

static bool decide(Call *c) {
    if (!(c->phrase->is == PHRASE_CALL ? run_call(c) : evaluate_phrase(c->m, c->phrase, &c->out)))
        return false;
    return c->out.kind == ATTR_BOOL ||
           rule_error(c->m, c->phrase->location, "this condition is neither true nor false");
}

bool is_proved(Match *m, const Phrase *condition, bool *holds) {
    Call call = {m, .phrase = condition};
    m->needs_proof = true;
    bool ok = decide(&call);
    m->needs_proof = false;
    *holds = call.out.integer;
    return ok;
}

bool requirement_holds(Match *m, const Phrase *condition, const char *message) {
    Call call = {m, condition, .is_required = m->rule->text.is_op}, *c = &call;
    call.message = message ? message_literal(&m->module->arena, message) : NULL;
    if (!decide(c))
        return false;
    if (c->out.integer)
        return true;
    if (message)
        return GIVE_UP("%s", message);
    if (condition->is == PHRASE_CALL && is_call(condition, "== != < <= > >= in"))
        return GIVE_UP("the condition fails: it is not so that %s %s %s", ARG_TEXT(0), condition->name, ARG_TEXT(1));
    return GIVE_UP("the condition fails");
}

bool conditions_hold(Match *m) {
    FOR_EACH (condition, m->rule->text.conditions) {
        m->progress++;
        if (!requirement_holds(m, *condition, NULL))
            return false;
    }
    return true;
}
