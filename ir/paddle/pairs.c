// Makes each complex value of a program that was just read a pair of real ones, so that nothing after the reader has to
// know of them. The value itself becomes the real part. No type has been inferred yet, so what is complex follows from
// the ops that make such values.
#include "ir/paddle/family.h"
#include "ir/paddle/paddle.h"

typedef struct {
    Map imaginary; // by the real part
    Map makers;    // the ops whose attributes were complex, with those that they have for the imaginary part
} Pairs;

static Pairs *pairs_of(Module *module) { return MODULE_TABLE(module, Pairs); }

static Value *imaginary(const Value *x) { return x ? map_find_pointer(&pairs_of(module_of(x))->imaginary, x) : NULL; }

static Attrs *imaginary_attributes(const Op *op) { return map_find_pointer(&pairs_of(op->module)->makers, op); }

static bool is_declared_complex(const Value *x) { return x && x->declared && x->declared->parts; }

static bool is_complex_number(const Attr *attr) {
    return attr->kind == ATTR_LIST && attr->list.count == 2 && attr->list.items[0].kind <= ATTR_REAL &&
           attr->list.items[1].kind <= ATTR_REAL;
}

void take_complex_attributes(Op *op) {
    Arena *arena = &op->module->arena;
    Attr *element = attr_find(op, "dtype"), *values = attr_find(op, "values"),
         others = {"values", ATTR_LIST, .list = {0}};
    bool is_named = element && (element->kind == ATTR_WORD || element->kind == ATTR_STRING);
    DType parts = is_named ? dtype_of_parts(element->text) : DT_NONE;
    if (parts)
        element->text = dtype_name(parts);
    bool is_maker =
        parts || (IS_ANY_OF(op, OP_FULL, OP_ASSIGN_VALUE, OP_CREATE_ARRAY, OP_PARAMETER, OP_DATA, OP_FEED) &&
                  is_declared_complex(result(op, 0)));
    for (int i = 0; values && values->kind == ATTR_LIST && i < values->list.count; i++)
        is_maker |= is_complex_number(&values->list.items[i]);
    if (!is_maker)
        return;
    Attrs *kept = NEW(arena, Attrs, 1);
    map_put_pointer(arena, &pairs_of(op->module)->makers, op, kept);
    if (!values || values->kind != ATTR_LIST)
        return;
    FOR_EACH (number, values->list) {
        PUSH(arena, others.list, is_complex_number(number) ? number->list.items[1] : (Attr){.kind = ATTR_INT});
        *number = is_complex_number(number) ? number->list.items[0] : *number;
    }
    PUSH(arena, *kept, others);
}

static const Type *type_of_parts(Arena *arena, const Type *declared) {
    if (!declared || declared->kind != TYPE_LIST)
        return declared && declared->parts ? declared->parts : declared;
    Type *list = NEW(arena, Type, 1);
    list->kind = TYPE_LIST;
    FOR_EACH (item, declared->items)
        PUSH(arena, list->items, type_of_parts(arena, *item));
    return list;
}

static void make_pair(Value *re, Value *im) {
    Module *module = module_of(re);
    re->declared = im->declared = type_of_parts(&module->arena, re->declared);
    im->name = re->name ? module_text(module, "%s.im", re->name) : NULL;
    re->name = re->name ? module_text(module, "%s.re", re->name) : NULL;
    map_put_pointer(&module->arena, &pairs_of(module)->imaginary, re, im);
}

// The builders put a pd_op before `place`. split_complex_values fills in what they leave out.
static Value *apply(Op *place, const char *name, Value *x, Value *y) {
    Builder b = builder_before(place);
    Op *op = build_op_on(&b, op_kind_named(b.module, module_text(b.module, "pd_op.%s", name)), x);
    if (y)
        op_add_operand(op, y);
    return op_add_result(op, (Type){0});
}

static Value *apply_with(Op *place, const char *name, Value *x, const char *attribute, int64_t number) {
    Value *made = apply(place, name, x, NULL);
    set_int(made->op, attribute, number);
    return made;
}

static Value *list_of(Op *place, int count, Value *const *items) {
    Builder b = builder_before(place);
    Op *op = build_op(&b, OP_COMBINE);
    for (int i = 0; i < count; i++)
        op_add_operand(op, items[i]);
    return op_add_result(op, (Type){0});
}

// Unlike a scale, this turns the sign of a zero.
static Value *negated(Op *place, Value *x) {
    return apply(place, "multiply", x, apply_with(place, "full_like", x, "value", -1));
}

static Value *imaginary_or_zeros(Op *place, Value *x) {
    return !x ? NULL : imaginary(x) ? imaginary(x) : apply_with(place, "full_like", x, "value", 0);
}

static Op *copy_before(Op *op, Value *const *operands) {
    Builder b = builder_before(op);
    Op *copy = build_op(&b, op->kind);
    FOR_EACH (attr, op->attrs)
        attr_set(copy, *attr);
    for (int i = 0; i < op->operands.count; i++)
        op_add_operand(copy, operands[i]);
    for (int i = 0; i < op->results.count; i++)
        op_add_result(copy, (Type){0});
    return copy;
}

static bool refuse_in_place(Op *op) {
    return op_error(op, "in place, it cannot make a real tensor complex, or a complex one real");
}

// `im` is null for a real result. Both are new values, which a later op may write to.
static bool replace_by(Op *op, Value *re, Value *im) {
    Value *old = result(op, 0), *variable = writes_operand(op) ? operand(op, 0) : NULL;
    re->declared = old->declared;
    re->name = old->name;
    if (variable && (!im || !imaginary(variable)))
        return refuse_in_place(op);
    if (im)
        make_pair(re, im);
    for (int i = 0; variable && i < 2; i++)
        set_writes_operand(apply(op, "assign_out", i ? im : re, i ? imaginary(variable) : variable)->op, true);
    replace_uses(old, variable ? variable : re);
    if (used_result(op))
        return op_error(op, "only its first result can be used where it is complex");
    op_erase(op);
    return true;
}

static bool replace_by_results(Op *op, Value *re, bool is_complex) {
    return replace_by(op, re, is_complex ? op_add_result(re->op, (Type){0}) : NULL);
}

static bool has_operand(uint32_t operands, int index) { return operands >> (index < 31 ? index : 31) & 1; }

static bool refuse(Op *op) {
    return op_error(op, "it is not supported on complex values here; take them apart with real and imag, or as_real");
}

// A real operand has zeros for its imaginary part, as has a number that the op adds or fills with.
static bool on_each_part(Op *op, uint32_t data) {
    Attrs *own = imaginary_attributes(op);
    DType real = !own && attr_find(op, "dtype") ? attr_dtype(op, "dtype") : DT_NONE;
    if (writes_operand(op) && (real || !imaginary(written_operand(op, 0))))
        return refuse_in_place(op);
    if (real == DT_BOOL && op->kind == OP_CAST)
        return replace_by(op, apply(op, "logical_or", operand(op, 0), imaginary(operand(op, 0))), NULL);
    if (real || (op->kind == OP_EXPAND_AS && !imaginary(operand(op, 0))))
        return true;
    Value **operands = NEW(&op->module->scratch, Value *, op->operands.count);
    for (int i = 0; i < op->operands.count; i++)
        operands[i] = has_operand(data, i) ? imaginary_or_zeros(op, operand(op, i)) : operand(op, i);
    Op *copy = copy_before(op, operands);
    set_writes_operand(copy, writes_operand(op));
    FOR_EACH (attr, copy->attrs) {
        if (text_is_one_of(attr->name, "value bias pad_value padding_value"))
            *attr = (Attr){attr->name, ATTR_INT, .integer = 0};
        if (text_equal(attr->name, "values")) {
            attr->list.items = NEW(&op->module->arena, Attr, attr->list.count);
            attr->list.capacity = attr->list.count;
            FOR_EACH (zero, attr->list)
                zero->kind = ATTR_INT;
        }
    }
    for (int i = 0; own && i < own->count; i++)
        attr_set(copy, own->items[i]);
    for (int i = 0; i < op->results.count; i++)
        if (!i || op->kind == OP_UNPACK || op->kind == OP_ARRAY_REMOVE) // other results describe the first
            make_pair(result(op, i), result(copy, i));
    return true;
}

static bool on_real_part(Op *op, uint32_t data) { return true; }

// The op on other factors, or null where one of them is a real value's imaginary part.
static Value *product_of(Op *op, Value *x, Value *y) {
    Value *factors[] = {x, y};
    if (x && y && op->kind == OP_EINSUM)
        factors[0] = list_of(op, 2, factors);
    return x && y ? result(copy_before(op, factors), 0) : NULL;
}

static Value *joined(Op *place, const char *name, Value *x, Value *y) {
    return x && y ? apply(place, name, x, y) : x ? x : y;
}

static bool as_product(Op *op, uint32_t data) {
    if (op->kind == OP_EINSUM && !defined_by(operand(op, 0), OP_COMBINE))
        return refuse(op);
    const Op *factors = op->kind == OP_EINSUM ? operand(op, 0)->op : op;
    if (factors->operands.count != 2) // one is linear, and inference refuses more
        return on_each_part(op, data);
    Value *x = operand(factors, 0), *y = operand(factors, 1);
    Value *reals = product_of(op, x, y), *imaginaries = product_of(op, imaginary(x), imaginary(y));
    Value *left = product_of(op, imaginary(x), y), *right = product_of(op, x, imaginary(y));
    Value *re = joined(op, "subtract", reals, imaginaries);
    return replace_by(op, re, joined(op, "add", left, right));
}

static const char *short_name(const Op *op) { return strrchr(op->kind->name, '.') + 1; }

static bool as_function(Op *op, uint32_t data) {
    Value *parts[4] = {0};
    bool is_given_parts = op->kind == OP_COMPLEX, has_exponent = attr_find(op, "y");
    if (has_exponent) {
        op_add_operand(op, apply(op, "full_like", operand(op, 0), NULL));
        Attr exponent = *attr_find(op, "y");
        exponent.name = "value";
        attr_set(operand(op, 1)->op, exponent);
    }
    int count = 0;
    FOR_EACH (x, op->operands) {
        parts[count++] = *x;
        if (!is_given_parts)
            parts[count++] = imaginary_or_zeros(op, *x);
    }
    Value *re = apply(op, "on_parts", parts[0], parts[1]);
    for (int i = 2; i < count; i++)
        op_add_operand(re->op, parts[i]);
    set_string(re->op, "function", has_exponent ? "elementwise_pow" : short_name(op));
    return replace_by_results(op, re, !text_is_one_of(short_name(op), "abs angle"));
}

static bool as_comparison(Op *op, uint32_t data) {
    Value *x = operand(op, 0), *y = operand(op, 1);
    Value *re = apply(op, short_name(op), x, y);
    Value *im = apply(op, short_name(op), imaginary_or_zeros(op, x), imaginary_or_zeros(op, y));
    bool needs_both = text_is_one_of(short_name(op), "equal isfinite");
    return replace_by(op, apply(op, needs_both ? "logical_and" : "logical_or", re, im), NULL);
}

static bool as_fourier(Op *op, uint32_t data) {
    bool ends_real = attr_find(op, "last_dim_size");
    Builder b = builder_before(op);
    Value *length = ends_real && attr_int(op, "last_dim_size") > 0
                        ? b.module->dialect->build_literal(&b, *attr_find(op, "last_dim_size"))
                        : NULL;
    Value *re = apply(op, "fourier", operand(op, 0), NULL);
    op_add_operand(re->op, imaginary(operand(op, 0)));
    op_add_operand(re->op, length);
    FOR_EACH (attr, op->attrs)
        if (text_is_one_of(attr->name, "axes forward normalization"))
            attr_set(re->op, *attr);
    set_string(re->op, "half", ends_real ? "operand" : has_flag(op, "onesided") ? "result" : "none");
    return replace_by_results(op, re, !ends_real);
}

static bool take_part(Op *op, uint32_t data) {
    Value *re = operand(op, 0), *im = imaginary_or_zeros(op, re);
    if (op->kind == OP_AS_REAL)
        return replace_by(op, apply_with(op, "stack", list_of(op, 2, (Value *[]){re, im}), "axis", -1), NULL);
    Value *first = apply(op, "assign", op->kind == OP_IMAG ? im : re, NULL);
    return replace_by(op, first, op->kind == OP_CONJ ? negated(op, im) : NULL);
}

static bool from_last_axis(Op *op, uint32_t data) {
    Value *list = apply_with(op, "unstack", operand(op, 0), "axis", -1);
    set_int(list->op, "num", 2);
    Builder b = builder_before(op);
    return replace_by_results(op, op_add_result(build_op_on(&b, OP_UNPACK, list), (Type){0}), true);
}

// Its weights are real, with a last axis for the parts, as they lie in a file.
static bool split_parameter(Op *op, uint32_t data) {
    Value *stored = result(op, 0);
    if (!is_declared_complex(stored) || stored->declared->parts->kind != TYPE_TENSOR)
        return true;
    Builder b = builder_after(op);
    Op *pair = build_op(&b, OP_AS_COMPLEX);
    op_add_result(pair, (Type){0})->declared = stored->declared;
    replace_uses(stored, result(pair, 0));
    op_add_operand(pair, stored);
    Type *real = memcpy(NEW(&b.module->arena, Type, 1), stored->declared->parts, sizeof(Type));
    shape_append(&real->shape, constant(op, 2));
    stored->declared = real;
    return from_last_axis(pair, 0);
}

static bool refuse_boundary(Op *op, uint32_t data) {
    return op_error(op, is_input(op) ? "an input cannot be complex; feed its parts along a last axis, and take "
                                       "paddle.as_complex of that"
                                     : "an output cannot be complex; return paddle.as_real of it, which "
                                       "paddle.as_complex undoes");
}

typedef struct {
    const char *names;
    bool (*split)(Op *op, uint32_t data);
    uint32_t data; // the operands that may be complex, one bit each
} Rule;

static const Rule rules[] = {
    {"assign cast concat crop cumsum diag diag_embed diagonal expand flatten flip frame gather gather_nd index_sample "
     "index_select mean memcpy memcpy_d2h memcpy_h2d overlap_add pad3d print repeat_interleave reshape reverse roll "
     "scale set_value share_data slice split split_with_num squeeze stack strided_slice sum take_along_axis tile trace "
     "transpose tril triu unbind unsqueeze unstack add_n broadcast_tensors masked_select full_with_tensor assign_value "
     "repeat_interleave_with_tensor_index assign_array array_read array_remove array_to_tensor slice_array "
     "slice_array_dense empty_like",
     on_each_part, 1},
    {"add subtract assign_out expand_as pad fill full_like set_value_with_tensor array_write", on_each_part, 3},
    {"masked_fill index_put index_add scatter scatter_nd_add", on_each_part, 5},
    {"where", on_each_part, 6},
    {"full empty create_array", on_each_part, 0},
    {"combine", on_each_part, ~0U},
    {"shape shape64 numel is_empty array_length", on_real_part, 1},
    {"matmul bmm mv dot kron einsum", as_product, 3},
    {"abs angle multiply square divide reciprocal exp log sqrt pow elementwise_pow", as_function, 3},
    {"complex", as_function, 0},
    {"equal not_equal isnan isinf isfinite", as_comparison, 3},
    {"fft_c2c fft_c2r", as_fourier, 1},
    {"fft_r2c", as_fourier, 0},
    {"real imag conj as_real", take_part, 1},
    {"as_complex", from_last_axis, 0},
    {"parameter", split_parameter, 0},
    {"data feed fetch shadow_output", refuse_boundary, 1},
};

// It would have to be stored again, as one tensor.
static bool writes_parameter(const Op *op) {
    const Value *x = writes_operand(op) && op->kind != OP_SHARE_DATA ? written_operand(op, 0) : NULL;
    const Value *list = imaginary(x) && defined_by(x, OP_UNPACK) ? operand(x->op, 0) : NULL;
    return list && defined_by(list, OP_UNSTACK) && defined_by(operand(list->op, 0), OP_PARAMETER);
}

static bool split_op(Op *op) {
    bool is_concerned = imaginary_attributes(op) || op->kind->infer == infer_unsplit;
    FOR_EACH (x, op->operands)
        is_concerned |= imaginary(*x) != NULL;
    if (!is_concerned || is_yield(op))
        return true;
    const Rule *rule = rules;
    while (rule < rules + COUNT(rules) && !text_is_one_of(short_name(op), rule->names))
        rule++;
    bool is_own = text_starts_with(op->kind->name, "pd_op.") || text_starts_with(op->kind->name, "builtin.");
    if (rule == rules + COUNT(rules) || !is_own)
        return refuse(op);
    for (int i = 0; i < op->operands.count; i++)
        if (imaginary(operand(op, i)) && !has_operand(rule->data, i))
            return op_error(op, "operand '%s' is complex, but must be real", operand_name(op, i));
    if (writes_parameter(op))
        return op_error(op, "a complex parameter cannot be written to");
    return rule->split(op, rule->data);
}

static bool split_block(Block *block);

// The imaginary parts go after the other values that are carried or yielded.
static bool split_control_flow(Op *op) {
    int count = op->results.count, first = is_loop(op);
    for (int i = 0; is_loop(op) && i < count; i++) {
        if (!imaginary(operand(op, i + 1)))
            continue;
        op_add_operand(op, imaginary(operand(op, i + 1)));
        make_pair(op->blocks.items[0]->args.items[i], block_add_arg(op->blocks.items[0]));
    }
    FOR_EACH (block, op->blocks)
        if (!split_block(*block))
            return false;
    for (int i = 0; i < count; i++) {
        int complex_ways = is_loop(op) && imaginary(operand(op, i + 1));
        FOR_EACH (block, op->blocks)
            complex_ways += imaginary(operand((*block)->last, i + first)) != NULL;
        if (complex_ways == 1)
            return op_error(op, "value %d is complex on one way in, and real on the other", i);
        if (!complex_ways)
            continue;
        FOR_EACH (block, op->blocks)
            op_add_operand((*block)->last, imaginary(operand((*block)->last, i + first)));
        make_pair(result(op, i), op_add_result(op, (Type){0}));
    }
    return true;
}

static bool split_block(Block *block) {
    FOR_OPS (op, block)
        if (!(op->blocks.count && !is_core(op) ? split_control_flow : split_op)(op))
            return false;
    return true;
}

static bool conform_made(Op *op, void *context) { return is_core(op) || op_conform(op); }

bool split_complex_values(Module *module) {
    int64_t edits = module->edits;
    return split_block(module->body) && (module->edits == edits || walk_ops(module->body, conform_made, NULL));
}
