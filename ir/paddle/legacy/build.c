// Builds pd_ops, from a line of text or from a recipe.
#include "ir/paddle/legacy/translator.h"
#include "ir/print.h"

#include <ctype.h>
#include <stdlib.h>

// What an operand or an attribute is given: tensors, or else `attr`.
typedef struct {
    Attr attr;
    Values values;
} Source;

// Steps over the text up to one of the `ends`, and over that.
static char *next_word(Translator *t, const char **cursor, const char *ends) {
    size_t length = strcspn(*cursor, ends);
    char *word = arena_copy_text(&t->module->arena, *cursor, length);
    *cursor += length + ((*cursor)[length] != 0);
    return word;
}

// Anything that is no number and no truth value is a string.
static Attr parse_literal(const char *text) {
    char *end;
    if (text_is_one_of(text, "true false"))
        return (Attr){.kind = ATTR_BOOL, .integer = *text == 't'};
    if (text_equal(text, "[]"))
        return (Attr){.kind = ATTR_LIST};
    Attr attr = {.kind = ATTR_INT, .integer = strtoll(text, &end, 10)};
    if (*end || attr.integer == INT64_MAX || attr.integer == INT64_MIN) {
        Attr real = {.kind = ATTR_REAL, .real = strtod(text, &end)};
        attr = real.real == 0x1p63 || real.real == -0x1p63 ? attr : real;
    }
    return *end || !*text ? (Attr){.kind = ATTR_STRING, .text = text + (*text == '\'')} : attr;
}

static Op *begin_op(Translator *t, const char *name) {
    Op *op = build_op(&t->b, OP_UNKNOWN);
    t->module->dialect->identify(op, strchr(name, '.') ? name : module_text(t->module, "pd_op.%s", name));
    while (op->operands.count < named_operand_count(op))
        op_add_operand(op, NULL);
    if (*op->kind->results)
        op_add_result(op, (Type){0});
    return op;
}

Value *result_at(Op *op, int index) {
    while (op->results.count <= index)
        op_add_result(op, (Type){0});
    return result(op, index);
}

Values unpack(Translator *t, Value *list, int count) {
    Op *op = build_op_on(&t->b, OP_UNPACK, list);
    result_at(op, count - 1);
    return op->results;
}

static void give_operand(Op *op, int index, Source source) {
    Builder b = builder_before(op);
    Value *value = source.values.count ? source.values.items[0] : NULL;
    bool is_empty = source.attr.kind == ATTR_LIST && !source.attr.list.count;
    if (source.values.count > 1 || (value && signature_has_mark(op->kind->operands, index, '['))) {
        Op *list = build_op(&b, OP_COMBINE);
        FOR_EACH (item, source.values)
            op_add_operand(list, *item);
        value = op_add_result(list, (Type){0});
    } else if (!source.values.count && !(is_empty && signature_has_mark(op->kind->operands, index, '?'))) {
        value = op->module->dialect->build_literal(&b, source.attr);
    }
    op_set_operand(op, index, value);
}

// Paddle 2 has codes for dtypes, and strings for numbers that an f32 would round.
static void give(Translator *t, Op *op, const char *name, Source source) {
    int index = signature_index(op->kind->operands, name);
    const char *kind = attribute_kind(op, name);
    Attr *attr = &source.attr;
    if (attr->kind == ATTR_STRING && (index >= 0 || text_equal(kind, "number")))
        *attr = parse_literal(attr->text);
    if (index >= 0) {
        give_operand(op, index, source);
        return;
    }
    if (source.values.count)
        refuse(t, "'%s' is given as a tensor, but must be a constant", name);
    if (attr->kind == ATTR_INT && text_equal(kind, "bool"))
        attr->kind = ATTR_BOOL;
    if (attr->kind == ATTR_INT && text_equal(kind, "dtype")) {
        DType type = dtype_from_code(attr->integer);
        if (!type && attr->integer >= 0)
            refuse(t, "attribute '%s' has the code %ld, which is no dtype that irc supports", name, attr->integer);
        *attr = (Attr){.kind = ATTR_WORD, .text = type ? dtype_name(type) : "Undefined"};
    }
    attr->name = name;
    if (attr->kind != ATTR_STRING || !text_equal(attr->text, "AnyLayout")) // which is the default one
        attr_set(op, *attr);
}

static Source parse_item(Translator *t, const char *text, va_list *arguments) {
    Source source = {0};
    switch (text[0] == '%' ? text[1] : 0) {
    case 'v': PUSH(&t->module->arena, source.values, va_arg(*arguments, Value *)); return source;
    case 'V': return (Source){.values = va_arg(*arguments, Values)};
    case 'd': return (Source){.attr = {.kind = ATTR_INT, .integer = va_arg(*arguments, int)}};
    case 'l': return (Source){.attr = {.kind = ATTR_INT, .integer = va_arg(*arguments, int64_t)}};
    case 'f': return (Source){.attr = {.kind = ATTR_REAL, .real = va_arg(*arguments, double)}};
    case 's': return (Source){.attr = {.kind = ATTR_STRING, .text = va_arg(*arguments, const char *)}};
    case 'a': return (Source){.attr = *va_arg(*arguments, const Attr *)};
    default: return (Source){.attr = parse_literal(text)};
    }
}

// A list holds only numbers or only tensors.
static Source parse_source(Translator *t, const char *text, va_list *arguments) {
    if (*text != '[' || text[1] == ']')
        return parse_item(t, text, arguments);
    Source list = {.attr.kind = ATTR_LIST};
    for (text++; *text;) {
        Source item = parse_item(t, next_word(t, &text, ",]"), arguments);
        PUSH(&t->module->arena, list.attr.list, item.attr);
        FOR_EACH (value, item.values)
            PUSH(&t->module->arena, list.values, *value);
    }
    return list;
}

static Op *parse_op(Translator *t, const char *format, va_list *arguments) {
    Op *op = begin_op(t, next_word(t, &format, " "));
    for (int index = 0; *format; index++) {
        const char *word = next_word(t, &format, " ");
        const char *name =
            strchr(word, '=') ? next_word(t, &word, "=") : signature_name(&t->module->arena, op->kind->operands, index);
        give(t, op, name, parse_source(t, word, arguments));
    }
    return op;
}

Op *make_op(Translator *t, const char *format, ...) {
    WITH_ARGUMENTS(format, Op *op = parse_op(t, format, &arguments));
    return op;
}

static bool are_alike(const char *a, const char *b) {
    for (;; a++, b++) {
        a += strspn(a, "_"), b += strspn(b, "_");
        if (!*a || tolower((unsigned char)*a) != tolower((unsigned char)*b))
            return !*a && !*b;
    }
}

// Inputs come before attributes.
static Field *take_alike(Translator *t, bool is_output, const char *name, const char *other_names) {
    FOR_EACH (field, t->op.fields)
        if ((field->role == OUTPUT) == is_output && are_alike(field->name, name))
            return field->is_taken = true, field;
    while (*other_names) {
        Field *field = take(t, is_output ? OUTPUT : INPUT, next_word(t, &other_names, " "));
        if (field)
            return field;
    }
    return NULL;
}

static bool is_blank(const Attr *attr) {
    return attr->kind == ATTR_LIST ? !attr->list.count : attr->kind == ATTR_STRING && !*attr->text;
}

static void give_field(Translator *t, Op *op, const char *name, const Field *field) {
    if (field)
        give(t, op, name, (Source){field->attr, values_of(t, field)});
}

// A blank attribute serves only if nothing else does.
static void give_first(Translator *t, Op *op, const char *name, const char *choices) {
    Field chosen = {0};
    while (*choices) {
        const char *choice = next_word(t, &choices, "|");
        Field literal = {choice, .attr = parse_literal(choice)}, *field = take(t, INPUT, choice);
        if (!field)
            field = literal.attr.kind != ATTR_STRING || *choice == '\'' ? &literal : take(t, ATTRIBUTE, choice);
        if (field && (!chosen.name || (!chosen.variables.count && is_blank(&chosen.attr))))
            chosen = *field;
    }
    give_field(t, op, name, chosen.name ? &chosen : NULL);
}

static void require_value(Translator *t, const char *name, const char *wanted) {
    const Field *field = take(t, ATTRIBUTE, name);
    const char *given = field ? attr_value_text(t->module, &field->attr) : wanted;
    if (!text_equal(given, wanted))
        refuse(t, "attribute '%s' is %s, but only %s is supported", name, given, wanted);
}

static void give_result(Translator *t, Op *op, int index, Field *output, bool is_list) {
    if (output && is_list)
        output->values = unpack(t, result_at(op, index), output->variables.count);
    else if (output)
        set_output(t, output->name, result_at(op, index));
}

// What an op leaves in a parameter by the way, such as a running mean, is for training.
static void give_results(Translator *t, Op *op, const char *listed) {
    for (int i = 0; listed && *listed; i++) {
        const char *word = next_word(t, &listed, ",");
        bool is_list = strchr(word, '[');
        give_result(t, op, i, take(t, OUTPUT, next_word(t, &word, "[")), is_list);
    }
    for (int i = 0; !listed && i < signature_count(op->kind->results); i++) {
        const char *name = signature_name(&t->module->arena, op->kind->results, i);
        Field *output = take_alike(t, true, name, i ? "" : "Out Output Y Result");
        if (output && !(i && output->variables.items[0]->parameter) && !text_equal(name, "xshape"))
            give_result(t, op, i, output, false);
    }
}

Op *follow(Translator *t, const Recipe *recipe) {
    Arena *arena = &t->module->arena;
    Op *op = begin_op(t, recipe->name);
    const char *settled = "", *results = NULL;
    for (const char *cursor = recipe->mapping ? recipe->mapping : ""; *cursor;) {
        const char *rest = next_word(t, &cursor, " "), *name = next_word(t, &rest, "=");
        if (*name == '>')
            results = name + 1;
        else if (*name == '-')
            take_alike(t, false, ++name, "");
        else if (*rest == '=')
            require_value(t, name, rest + 1);
        else
            give_first(t, op, name, rest);
        settled = text_append(arena, settled, " ", name);
    }
    for (int i = 0, operands = op->operands.count; i < operands + signature_count(op->kind->attributes); i++) {
        const char *name = i < operands ? signature_name(arena, op->kind->operands, i)
                                        : signature_name(arena, op->kind->attributes, i - operands);
        if (!text_is_one_of(name, settled))
            give_field(t, op, name, take_alike(t, false, name, i || !operands ? "" : "X Input"));
    }
    give_results(t, op, results);
    return op;
}
