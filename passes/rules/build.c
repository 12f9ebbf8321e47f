// Builds the second block of a rule, or the body of an op.
#include "ir/paddle/family.h"
#include "ir/print.h"
#include "passes/rules/rules.h"

static bool is_expression(const Entry *entry) { return text_equal(entry->kind, "expr"); }

// A list of one item and that item stand for each other.
static bool set_entry(Match *m, Op *op, const Entry *entry) {
    Attr given, attr = {.kind = ATTR_LIST};
    if (!evaluate_phrase(m, entry->phrase, &given))
        return false;
    bool is_of_dims = text_equal(entry->kind, "dims");
    int index = signature_index(op->kind->operands, entry->key.name);
    bool may_be_open = index >= 0 && signature_has_mark(op->kind->operands, index, '#');
    FOR_ALL (each, attr_items(&given)) {
        Attr item = as_scalar(*each);
        if (is_of_dims ? !attr_dim(m->module, item) : item.kind > ATTR_DIM || (item.kind == ATTR_DIM && !may_be_open))
            return give_up(m, entry->phrase->location, "'%s' cannot hold %s", entry->key.name,
                           item.kind == ATTR_DIM ? "an extent that is open" : attr_value_text(m->module, &item));
        PUSH(&m->module->arena, attr.list,
             is_of_dims ? (Attr){.kind = ATTR_DIM, .dim = attr_dim(m->module, item)} : item);
    }
    bool is_list = *entry->kind ? text_is_one_of(entry->kind, "ints reals numbers dims") : given.kind == ATTR_LIST;
    attr = is_list ? attr : as_scalar(attr);
    attr.name = entry->key.name;
    attr_set(op, attr);
    return true;
}

// ---- Operands of integers that hold open extents

static Value *inferred(Op *op) { return infer_new_op(op) ? result(op, 0) : NULL; }

// As a tensor of one element. An open extent is taken from the shape of a value that has one of the first `slots`.
static Value *build_integer(Match *m, Builder *b, Attr item, int slots) {
    if (item.kind != ATTR_DIM) {
        Op *constant = build_op(b, OP_FULL_INT_ARRAY);
        set_ints(constant, "value", 1, &item.integer);
        return inferred(constant);
    }
    for (int slot = 0; slot < slots; slot++) {
        Value *x = m->bound[slot].value;
        for (int axis = 0; x && x->type.kind == TYPE_TENSOR && axis < rank(x); axis++) {
            if (extent(x, axis) != item.dim)
                continue;
            Value *extents = inferred(build_op_on(b, op_kind_named(m->module, "pd_op.shape64"), x));
            Op *slice = build_op_on(b, OP_SLICE, extents);
            set_ints(slice, "axes", 1, (int64_t[]){0});
            attr_set(slice, (Attr){"starts", ATTR_INT, .integer = axis});
            attr_set(slice, (Attr){"ends", ATTR_INT, .integer = axis + 1});
            return inferred(slice);
        }
    }
    give_up(m, b->location, "%s is open, and is not the extent of a value; compute it by ops", dim_text(item.dim));
    return NULL;
}

static Value *build_dims(Match *m, Builder *b, Attr *attr) {
    Dims dims = {0};
    FOR_ALL (item, attr_items(attr)) {
        PUSH(&m->module->scratch, dims, attr_dim(m->module, *item));
        *item = (Attr){item->name, ATTR_INT, .integer = 0};
    }
    const Dim *count = constant(m->root, dims.count);
    return inferred(build_map(b, SHAPE(count), pick_among(m->module, dims.count, dims.items, dim_index(0, count)))->op);
}

// The attribute keeps the operand's place until the op has been conformed. The list stays null where it will do.
static bool build_open_list(Match *m, const Statement *s, Op *op, Attr *attr, Value **list) {
    bool is_open = false, is_whole = true;
    FOR_ALL (item, attr_items(attr)) {
        is_open |= item->kind == ATTR_DIM;
        is_whole &= attr_dim(m->module, *item) != NULL;
    }
    if (!is_open || !is_whole)
        return true;
    Builder b = builder_before(op);
    if (m->rule->text.is_op) // its extents are final, so they can stand in a core op
        return (*list = build_dims(m, &b, attr));
    Op *combine = build_op(&b, OP_COMBINE);
    b = builder_before(combine);
    FOR_ALL (item, attr_items(attr)) {
        Value *integer = build_integer(m, &b, *item, s->results.count ? s->results.items[0]->slot : 0);
        if (!integer)
            return false;
        op_add_operand(combine, integer);
        *item = (Attr){item->name, ATTR_INT, .integer = 0};
    }
    return (*list = inferred(combine));
}

// In `maximum (%x) {y:0}`, the number is a scalar of the dtype of %x, unless that would lose its fraction.
static Op *like_other_operand(const Op *op, Op *literal) {
    const Value *x = op->operands.count > 1 ? operand(op, op->operands.count - 2) : NULL;
    if (literal->kind != OP_FULL || !text_ends_with(op->kind->operands, "x y") || !x || x->type.kind != TYPE_TENSOR ||
        (!dtype_is_float(dtype(x)) && attr_find(literal, "value")->kind == ATTR_REAL))
        return literal;
    set_word(literal, "dtype", dtype_name(dtype(x)));
    set_ints(literal, "shape", 0, NULL);
    return literal;
}

static bool conform_operands(Match *m, const Statement *s, Op *op) {
    Value **lists = NEW(&m->module->scratch, Value *, named_operand_count(op));
    FOR_EACH (attr, op->attrs) {
        int index = signature_index(op->kind->operands, attr->name);
        if (index >= 0 && !build_open_list(m, s, op, attr, &lists[index]))
            return false;
    }
    Op *previous = op->previous;
    if (!op_conform(op))
        return false;
    for (Op *literal = op->previous; literal != previous; literal = literal->previous)
        if (!infer_op(like_other_operand(op, literal)))
            return false;
    for (int i = 0; i < named_operand_count(op); i++)
        if (lists[i])
            op_set_operand(op, i, lists[i]);
    return true;
}

// ---- Core ops, which have no inference

bool point_of(Match *m, const Op *op, const Entry *entry, Point *point) {
    bool has_space = attr_find(op, "space") && !text_is_one_of(entry->key.name, "epilogue base");
    if (has_space && rank(result(op, 0)) + attr_count(op, "space") > MAX_RANK)
        return give_up(m, entry->key.location, "there are more than %d loops", MAX_RANK);
    DType numbers = dtype_computed(dtype(operand(op, 0) ? operand(op, 0) : result(op, 0)));
    const Expr *start = base_of(op) ? base_of(op) : body_of(op);
    point->loops = shape_join(shape(result(op, 0)), has_space ? space_of(op) : (Shape){0});
    point->numbers = numbers;
    point->result = start ? start->dtype : numbers;
    return true;
}

static bool written_extents(Match *m, const Phrase *phrase, Shape *extents) {
    Attr list;
    if (!evaluate_phrase(m, phrase, &list))
        return false;
    FOR_ALL (item, attr_items(&list)) {
        const Dim *dim = attr_dim(m->module, *item);
        if (!dim || dim->facts.high < 0 || extents->rank == MAX_RANK - 1)
            return give_up(m, phrase->location, "%s is no shape", attr_value_text(m->module, &list));
        shape_append(extents, dim);
    }
    return true;
}

// Those that are written, or those of the value that it replaces, or else what its operands give.
static bool find_extents(Match *m, const Statement *s, Op *op, Shape *extents) {
    if (s->extents)
        return written_extents(m, s->extents, extents);
    const Value *replaced = NULL, *x = operand(op, 0), *y = operand(op, 1);
    FOR_EACH (pair, m->rule->replacements)
        replaced = pair->made == s->results.items[0] ? value_at(m, pair->matched) : replaced;
    if (replaced || (op->kind == OP_CORE_MATMUL && rank(x) && rank(y))) {
        *extents = replaced ? shape(replaced) : shape_with(shape(x), rank(x) - 1, shape_last(shape(y)));
        return true;
    }
    FOR_EACH (value, op->operands)
        if (!broadcast_shapes(op, *extents, shape(*value), extents))
            return false;
    return true;
}

// The result holds what the last expression gives. Where that has only widened the first operand, it narrows again.
static bool set_expressions(Match *m, const Statement *s, Op *op) {
    Value *out = result(op, 0);
    const Entry *last = NULL;
    for (int i = 0; i < signature_count(op->kind->attributes); i++) { // in this order, each may use the one before
        const Entry *entry = entry_named(s->entries, signature_name(&m->module->scratch, op->kind->attributes, i));
        if (!is_expression(entry))
            continue;
        Point point = {.made = op};
        const Expr *expr;
        m->point = &point;
        bool ok = point_of(m, op, entry, &point) && evaluate_expr(m, entry->phrase, &expr);
        m->point = NULL;
        if (!ok)
            return false;
        expr = op->kind == OP_CORE_REDUCE && !last ? expr_widen(expr) : expr;
        attr_set(op, (Attr){entry->key.name, ATTR_EXPR, .expr = expr});
        last = entry;
    }
    if (!last)
        return true;
    const Expr *stored = attr_expr(op, last->key.name);
    bool is_cast = last->phrase->is == PHRASE_CALL && operation_of(last->phrase) == EXPR_CAST;
    if (is_cast || stored->dtype != dtype_computed(dtype(out)))
        out->type.dtype = stored->dtype;
    op_set_expr(op, last->key.name, expr_cast(stored, dtype(out)));
    return true;
}

static bool complete_core_op(Match *m, const Statement *s, Op *op) {
    Shape extents = {0};
    FOR_EACH (value, op->operands)
        if (!*value)
            return op_error(op, "an operand is absent");
    if (!op_check_operand_kinds(op) || !find_extents(m, s, op, &extents))
        return false;
    DType element = op->kind == OP_CORE_SORT ? DT_I64 : operand(op, 0) ? dtype(operand(op, 0)) : DT_F32;
    result(op, 0)->type = tensor_type(element, extents);
    if (!set_expressions(m, s, op))
        return false;
    build_checks(op);
    return op_conform(op);
}

// ---- Statements

// A body within a body takes its op's place at once, so that the core ops after it get its final extents.
static bool write_out(Op *op, Value ***results) {
    *results = NEW(&op->module->scratch, Value *, signature_count(op->kind->results));
    if (!op_check_operand_kinds(op) || !instantiate(op, *results))
        return false;
    build_checks(op);
    op_erase(op);
    return true;
}

// What only the run can decide becomes a check.
static bool build_requirement(Match *m, const Statement *s, Builder *b) {
    int earlier = m->root->checks.count;
    bool holds = requirement_holds(m, s->condition, s->message);
    for (int i = earlier; i < m->root->checks.count; i++)
        build_check(b, m->root->checks.items[i]);
    m->root->checks.count = earlier;
    return holds;
}

static bool define_variables(Match *m, const Statement *s) {
    FOR_EACH (entry, s->entries) {
        Attr value;
        if (!evaluate_phrase(m, entry->phrase, &value))
            return false;
        m->bound[entry->operand->slot].attr = value;
    }
    return true;
}

static bool build_statement(Match *m, const Statement *s, Builder *b) {
    if (s->is != STATEMENT_OP)
        return s->is == STATEMENT_LET ? define_variables(m, s) : build_requirement(m, s, b);
    FOR_EACH (value, s->operands)
        if ((*value)->name && m->bound[(*value)->slot].is_left_out)
            return give_up(m, (*value)->location, "the program leaves out the result %%%s", (*value)->name);
    if (!s->kind) {
        int chosen = value_at(m, s->operands.items[0]) ? 0 : s->operands.count - 1;
        m->bound[s->results.items[0]->slot] = m->bound[s->operands.items[chosen]->slot];
        return true;
    }
    Op *op = build_op(b, s->kind);
    FOR_EACH (value, s->operands)
        op_add_operand(op, value_at(m, *value));
    for (int i = 0; i < s->results.count; i++)
        op_add_result(op, (Type){0});
    FOR_EACH (entry, s->entries)
        if (!is_expression(entry) && !set_entry(m, op, entry))
            return false;
    if (!(is_core(op) ? complete_core_op : conform_operands)(m, s, op))
        return false;
    Value **results = op->results.items;
    if (!(m->rule->text.is_op && rule_of(op->kind) ? write_out(op, &results) : infer_op(op)))
        return false;
    for (int i = 0; i < s->results.count; i++) {
        const Phrase *value = s->results.items[i];
        if (value->name)
            m->bound[value->slot] = (Bound){.value = results[i]};
        if (s->result_types.count && !has_written_type(results[i], s->result_types.items[i]))
            return op_error(op, "result %d is declared %s, but the op gives %s", i, s->result_types.items[i]->spelling,
                            type_of(results[i]));
    }
    return true;
}

// While an op is built it stands at its line of the rule, so that whatever inference reports points there.
bool build_body(Match *m) {
    const Rule *rule = m->rule;
    Op *previous = m->root->previous;
    Builder b = builder_before(m->root);
    Origin outer = {m->module->path, m->module->source};
    report_in(m->module, rule->path ? (Origin){rule->path, rule->source} : outer);
    bool ok = true;
    for (int i = 0; ok && i < rule->text.body.count; i++) {
        const Statement *s = &rule->text.body.items[i];
        bool holds = false;
        b.location = rule->path ? s->op.location : b.location;
        ok = s->is == STATEMENT_SKIP ? !s->condition || is_proved(m, s->condition, &holds) : build_statement(m, s, &b);
        i += holds ? 0 : s->skipped;
    }
    report_in(m->module, outer);
    for (Op *made = m->root->previous; made != previous; made = made->previous)
        made->location = m->root->location;
    return ok;
}

static bool tells_the_same(const Value *value, Value *replacement) {
    if (!type_equal(&value->type, &replacement->type))
        return false;
    if (value->is_read && !replacement->contents) {
        replacement->is_read = true;
        replacement->contents = value->contents;
    }
    return !value->contents ||
           (replacement->contents && !memcmp((const void *)value->contents, (const void *)replacement->contents,
                                             (size_t)content_count(value) * sizeof(Dim *)));
}

bool replace_value(Value *value, Value *replacement) {
    Module *module = module_of(value);
    if (!module->is_lowered)
        module->dialect->note_replacement(value, replacement);
    replace_uses(value, replacement);
    return !module->is_lowered && !tells_the_same(value, replacement);
}
