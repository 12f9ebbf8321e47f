#include "ir/signature.h"

#include "ir/print.h"
#include "ir/rewriter.h"

#include <math.h>
#include <stdlib.h>

const OpKind OP_UNKNOWN[1] = {{"", "...", "", .results = "..."}};

const OpKind *op_kind_named(const Module *module, const char *name) {
    const OpKind *kind = map_find_text(module->op_kinds, name);
    return kind ? kind : OP_UNKNOWN;
}

// Steps `cursor` over one blank-separated field of a signature; the length is 0 at the end.
typedef struct {
    const char *start;
    size_t length;
} Field;

static Field next_field(const char **cursor) {
    Field field = {*cursor, strcspn(*cursor, " ")};
    *cursor += field.length + (field.start[field.length] == ' ');
    return field;
}

static bool has_mark(Field field, char mark) { return memchr(field.start, mark, field.length) != NULL; }

static size_t name_length_of(Field field) { return strcspn(field.start, " ?#@[:="); }

static const char *field_name(Arena *arena, Field field) {
    return arena_copy_text(arena, field.start, name_length_of(field));
}

int signature_count(const char *names) {
    int count = 0;
    for (Field field; (field = next_field(&names)).length;)
        count += field.start[0] != '.';
    return count;
}

static Field field_at(const char *names, int index) {
    while (index-- > 0)
        next_field(&names);
    return next_field(&names);
}

const char *signature_name(Arena *arena, const char *names, int index) {
    return field_name(arena, field_at(names, index));
}

bool signature_has_mark(const char *names, int index, char mark) { return has_mark(field_at(names, index), mark); }

int signature_index(const char *names, const char *name) {
    int index = 0;
    for (Field field; (field = next_field(&names)).length; index++)
        if (name_length_of(field) == strlen(name) && text_starts_with(field.start, name))
            return index;
    return -1;
}

Value *written_operand(const Op *op, int result_index) {
    const OpKind *signature = op->kind;
    if (!strchr(signature->results, '='))
        return result_index == 0 ? operand(op, 0) : NULL;
    Arena *arena = &op->module->arena;
    Field field = field_at(signature->results, result_index);
    if (!has_mark(field, '='))
        return NULL;
    return operand(op, signature_index(signature->operands, signature_name(arena, strchr(field.start, '=') + 1, 0)));
}

const char *attribute_kind(const Op *op, const char *name) {
    const char *cursor = op->kind->attributes;
    size_t length = strlen(name);
    for (Field field; (field = next_field(&cursor)).length;)
        if (text_starts_with(field.start, name) && field.start[length] == ':')
            return arena_copy_text(&op->module->arena, field.start + length + 1,
                                   strcspn(field.start + length + 1, " ="));
    return "";
}

static Attr parse_number(const char *text, char **end) {
    Attr integer = {.kind = ATTR_INT, .integer = strtoll(text, end, 10)};
    return strchr(",]", **end) ? integer : (Attr){.kind = ATTR_REAL, .real = strtod(text, end)};
}

static Attr parse_default(Arena *arena, const char *kind, const char *text) {
    char *end;
    if (text_is_one_of(kind, "ints reals numbers")) {
        Attr attr = {.kind = ATTR_LIST};
        for (; text[0] != ']' && text[1] != ']'; text = end)
            PUSH(arena, attr.list, parse_number(text + 1, &end));
        return attr;
    }
    if (text_equal(kind, "bool"))
        return (Attr){.kind = ATTR_BOOL, .integer = text_equal(text, "true")};
    if (text_is_one_of(kind, "int real number"))
        return parse_number(text, &end);
    return (Attr){.kind = text_equal(kind, "dtype") ? ATTR_WORD : ATTR_STRING, .text = text};
}

static bool is_whole(double real) { return real == floor(real) && fabs(real) < 0x1p63; }

// Text shows `1` for integers and reals alike, and releases differ in the width that they store.
static bool coerce(Attr *attr, const char *kind) {
    bool is_text = attr->kind == ATTR_STRING || attr->kind == ATTR_WORD;
    if (text_is_one_of(kind, "ints reals numbers")) {
        bool fits = attr->kind == ATTR_LIST;
        for (int i = 0; fits && i < attr->list.count; i++)
            fits = coerce(&attr->list.items[i], kind[0] == 'i' ? "int" : kind[0] == 'r' ? "real" : "number");
        return fits;
    }
    if (text_equal(kind, "int")) {
        if (attr->kind == ATTR_REAL && is_whole(attr->real))
            *attr = (Attr){attr->name, ATTR_INT, .integer = (int64_t)attr->real};
        return attr->kind == ATTR_INT;
    }
    if (text_is_one_of(kind, "real number"))
        return attr->kind == ATTR_INT || attr->kind == ATTR_REAL || (attr->kind == ATTR_BOOL && kind[0] == 'n');
    if (text_equal(kind, "bool"))
        return attr->kind == ATTR_BOOL;
    if (text_is_one_of(kind, "expr dims data")) // these are read by their kind
        return true;
    if (text_equal(kind, "dtype"))
        return is_text && (dtype_from_name(attr->text) || text_starts_with(attr->text, "Undefined"));
    return is_text && (text_equal(kind, "string") || text_is_one_of(attr->text, kind));
}

static const char *describe_kind(Arena *arena, const char *kind) {
    static const char *const kinds[][2] = {{"bool", "true or false"},
                                           {"int", "an integer"},
                                           {"real", "a number"},
                                           {"number", "a number"},
                                           {"ints", "a list of integers"},
                                           {"reals", "a list of numbers"},
                                           {"numbers", "a list of numbers"},
                                           {"string", "a string"},
                                           {"dtype", "a boolean, integer or real dtype"}};
    for (int i = 0; i < COUNT(kinds); i++)
        if (text_equal(kind, kinds[i][0]))
            return kinds[i][1];
    return text_is_one_of(kind, "expr dims data") ? kind : arena_printf(arena, "one of: %s", kind);
}

static bool conform_attribute(Op *op, Field field) {
    Arena *arena = &op->module->arena;
    const char *name = field_name(arena, field);
    char *kind = arena_copy_text(arena, field.start, field.length) + strlen(name) + 1, *fallback = strchr(kind, '=');
    if (fallback)
        *fallback++ = 0;
    for (char *bar; (bar = strchr(kind, '|'));)
        *bar = ' ';
    if (!attr_find(op, name)) {
        if (!fallback)
            return op_error(op, "attribute '%s' is missing; it must be %s", name, describe_kind(arena, kind));
        if (text_equal(kind, "dims"))
            return true;
        Attr attr = parse_default(arena, kind, fallback);
        attr.name = name;
        attr_set(op, attr);
    }
    Attr *attr = attr_find(op, name);
    return coerce(attr, kind) || op_error(op, "attribute '%s' is %s, but must be %s", name,
                                          attr_value_text(op->module, attr), describe_kind(arena, kind));
}

// Passes hang further attributes on core ops.
static bool require_known(Op *op, const char *name) {
    const char *attributes = op->kind->attributes, *known = "";
    if (is_core(op) || signature_index(attributes, name) >= 0 ||
        text_is_one_of(name, op->module->dialect->inert_attributes))
        return true;
    for (Field field; (field = next_field(&attributes)).length;)
        known = text_append(&op->module->arena, known, " ", field_name(&op->module->arena, field));
    return op_error(op, "attribute '%s' is unknown; it takes %s", name, *known ? known : "none");
}

static bool conform_attributes(Op *op) {
    const char *cursor = op->kind->attributes;
    for (Field field; (field = next_field(&cursor)).length;)
        if (!conform_attribute(op, field))
            return false;
    FOR_EACH (attr, op->attrs)
        if (!require_known(op, attr->name))
            return false;
    return true;
}

static bool conform_literal(Op *op, Attr *value, bool integers) {
    return coerce(value, value->kind == ATTR_LIST ? "ints"
                         : integers               ? "int"
                                                  : "number") ||
           op_error(op, "attribute '%s' is %s, but must be %s", value->name, attr_value_text(op->module, value),
                    integers ? "an integer or a list of them" : "a number");
}

bool op_conform_attribute(Op *op, const char *name) {
    int index = signature_index(op->kind->attributes, name), place = signature_index(op->kind->operands, name);
    if (index >= 0)
        return conform_attribute(op, field_at(op->kind->attributes, index));
    return place < 0 ? require_known(op, name)
                     : conform_literal(op, attr_find(op, name), signature_has_mark(op->kind->operands, place, '#'));
}

// Turns the attribute that stands for an operand into a constant op.
static bool materialise(Op *op, const char *name, bool integers) {
    Attr value = *attr_find(op, name);
    if (!conform_literal(op, &value, integers))
        return false;
    attr_remove(op, name);
    Builder b = builder_before(op);
    op_add_operand(op, op->module->dialect->build_literal(&b, value));
    return true;
}

static bool conform_operands(Op *op) {
    const char *cursor = op->kind->operands;
    int index = 0;
    for (Field field; (field = next_field(&cursor)).length; index++) {
        if (field.start[0] == '.') {
            for (; index < op->operands.count; index++)
                if (!operand(op, index))
                    return op_error(op, "operand %d is absent", index);
            return true;
        }
        const char *name = field_name(&op->module->arena, field);
        if (index == op->operands.count && !attr_find(op, name))
            op_add_operand(op, NULL);
        if (index == op->operands.count && !materialise(op, name, has_mark(field, '#')))
            return false;
        if (!operand(op, index) && !has_mark(field, '?'))
            return op_error(op, "operand '%s' is absent, but is required", name);
    }
    return index == op->operands.count || op_error(op, "it takes %d operands, not %d", index, op->operands.count);
}

static bool conform_results(Op *op) {
    const char *results = op->kind->results;
    int most = signature_count(results), least = strchr(results, '=') ? most : most > 0;
    while (op->results.count < least)
        op_add_result(op, (Type){0});
    return results[0] == '.' || op->results.count <= most ||
           op_error(op, "it has %d results, not %d", most, op->results.count);
}

bool op_conform(Op *op) { return conform_operands(op) && conform_attributes(op) && conform_results(op); }

bool op_check_operand_kinds(const Op *op) {
    const char *cursor = op->kind->operands;
    Field field = {"", 0};
    FOR_EACH (value, op->operands) {
        if (*cursor)
            field = next_field(&cursor);
        TypeKind wanted = has_mark(field, '[') ? TYPE_LIST : has_mark(field, '@') ? TYPE_ARRAY : TYPE_TENSOR;
        TypeKind also = has_mark(field, '#')                                         ? TYPE_LIST
                        : field.start[0] == '.' && has_trait(op, IS_YIELD | IS_LOOP) ? TYPE_ARRAY
                                                                                     : wanted;
        if (*value && (*value)->type.kind != wanted && (*value)->type.kind != also)
            return op_error(op, "operand %%%s is %s, but must be %s", value_name(*value), type_of(*value),
                            wanted == TYPE_LIST    ? "a list"
                            : wanted == TYPE_ARRAY ? "a tensor array"
                                                   : "a tensor");
    }
    return true;
}
