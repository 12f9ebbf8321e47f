#include "ir/text/read_text.h"

#include "ir/print.h"
#include "ir/rewriter.h"
#include "ir/signature.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>

Location text_advance(TextReader *r, size_t length) {
    Location start = {.line = r->line, .column = r->column};
    for (; length; length--) {
        bool line_end = *r->next++ == '\n';
        r->line += line_end;
        r->column = line_end ? 1 : r->column + 1;
    }
    return start;
}

// Paddle escapes quotes but not backslashes, so `\"` may be a string's last character and its end. It is taken so
// where the rest of an attribute list follows.
static bool attribute_ends_at(const char *text) {
    size_t key = strspn(text + (*text == ','), "abcdefghijklmnopqrstuvwxyz0123456789_");
    return text_starts_with(text, "} : (") || (*text == ',' && key && text[key + 1] == ':');
}

const char *text_string_end(const char *start) {
    const char *end = start + 1;
    while (*end && (*end != '"' || (end[-1] == '\\' && !attribute_ends_at(end + 1))))
        end++;
    return end;
}

const char *text_string(TextReader *r, const char *start, size_t *length) {
    const char *end = text_string_end(start);
    if (!*end)
        return NULL;
    *length = (size_t)(end - start) + 1;
    char *text = arena_allocate(&r->module->arena, *length), *out = text;
    for (const char *c = start + 1; c < end; c++)
        if (c[0] != '\\' || c[1] != '"' || c + 1 == end)
            *out++ = *c;
    return text;
}

const Type *text_tensor_type(TextReader *r, const char *spelling) {
    Arena *arena = &r->module->arena;
    Type *type = NEW(arena, Type, 1), tensor = {TYPE_TENSOR, .spelling = spelling};
    *type = (Type){TYPE_UNSUPPORTED, .spelling = spelling};
    const char *cursor = strchr(spelling, '<');
    if (cursor && text_ends_with(arena_copy_text(arena, spelling, (size_t)(cursor - spelling)), "tensor_array")) {
        *type =
            with_named_dtype(arena, (Type){.kind = TYPE_ARRAY}, arena_copy_text(arena, cursor + 1, strlen(cursor) - 2));
        return type;
    }
    if (!cursor || !text_ends_with(arena_copy_text(arena, spelling, (size_t)(cursor - spelling)), "tensor") ||
        strstr(spelling, "sparse"))
        return type;
    for (char *end;; cursor = end) {
        errno = 0;
        int64_t extent = strtoll(++cursor, &end, 10);
        if (end == cursor)
            break;
        if (errno || *end != 'x' || tensor.shape.rank == MAX_FILE_RANK)
            return type;
        shape_append(&tensor.shape, dim_constant(&r->module->dims, extent));
    }
    *type = with_named_dtype(arena, tensor, arena_copy_text(arena, cursor, strlen(cursor) - 1));
    return type;
}

const Type *text_list_type(TextReader *r, Types items) {
    Type *type = NEW(&r->module->arena, Type, 1);
    type->kind = TYPE_LIST;
    FOR_EACH (item, items)
        PUSH(&r->module->arena, type->items, *item);
    return type;
}

Attr text_number(const char *spelling) {
    char *end;
    errno = 0;
    int64_t integer = strtoll(spelling, &end, 10);
    if (!errno && !*end && (integer || spelling[0] != '-'))
        return (Attr){.kind = ATTR_INT, .integer = integer};
    return (Attr){.kind = ATTR_REAL, .is_rounded = may_have_lost_digits(spelling), .real = strtod(spelling, NULL)};
}

bool text_syntax_error(TextReader *r, Location location, const char *message) {
    r->failed = true;
    if (r->is_at_end)
        return error_at(r->module, location, "the %s is cut short here, or a closing bracket is missing",
                        r->definitions ? "file" : "program");
    if (r->definitions) // nobody pastes them from a log
        return error_at(r->module, location, "%s%s", message,
                        strchr("#/;", r->next[-1]) ? "; a comment starts with //" : "");
    return error_at(r->module, location, "%s",
                    explain_syntax_error(&r->module->arena, r->extract.text, location, message));
}

static Value *look_up(const TextReader *r, const char *name) { return map_find_text(&r->values, name); }

static bool define(TextReader *r, Name name, Value *value) {
    if (!name.name)
        return true;
    const Value *earlier = look_up(r, name.name);
    if (earlier && block_encloses(earlier->block, r->block))
        return error_at(r->module, name.location, "%%%s is defined twice, first on line %d", name.name,
                        (earlier->op ? earlier->op : earlier->block->owner)->location.line);
    value->name = name.name;
    map_put_text(&r->scratch, &r->values, name.name, value);
    Attr number = text_number(name.name);
    if (number.kind == ATTR_INT && number.integer >= r->module->next_name && number.integer < INT64_MAX / 2)
        r->module->next_name = number.integer + 1;
    return true;
}

// A keyword argument of the outermost block is an input of the program.
bool text_add_keyword(TextReader *r, Name name) {
    const char *prefix = "kwarg_", *keyword = name.name + (text_starts_with(name.name, prefix) ? strlen(prefix) : 0);
    Op *input = build_op(&(Builder){r->module, r->block, NULL, name.location}, op_kind_named(r->module, "pd_op.feed"));
    set_string(input, "name", keyword);
    return define(r, name, op_add_result(input, (Type){0}));
}

static bool is_keyword(const Op *op) { return is_input(op) && !op->location.op_name; }

bool text_begin_op(TextReader *r, Names results, Name name, Names operands) {
    if (!count_op(r->module, name.location, &r->op_count))
        return false;
    if (strchr(name.name, '\n'))
        return error_at(r->module, name.location,
                        "this name runs into the next line; is its line cut short, wrapped, or broken by a log line?");
    r->op = build_op(&(Builder){r->module, r->block, NULL, name.location}, op_kind_named(r->module, name.name));
    r->op->location.op_name = name.name;
    if (!is_core(r->op))
        r->module->dialect->identify(r->op, name.name);
    r->expects_core_attributes = is_core(r->op) && !has_trait(r->op, IS_CONTROL_FLOW);
    FOR_EACH (used, operands) {
        Value *value = used->name ? look_up(r, used->name) : NULL;
        if (used->name && !value)
            return error_at(r->module, used->location, "%%%s is not defined before this use%s", used->name,
                            isdigit((unsigned char)*used->name) ? "; is part of the dump cut off?" : "");
        op_add_operand(r->op, value);
    }
    FOR_EACH (defined, results)
        if (!define(r, *defined, op_add_result(r->op, (Type){0})))
            return false;
    return true;
}

bool text_add_attr(TextReader *r, Name name, Attr attr) {
    if (attr_find(r->op, name.name))
        return error_at(r->module, name.location, "attribute '%s' is given twice", name.name);
    attr.name = name.name;
    attr_set(r->op, attr);
    return true;
}

bool text_add_definition(TextReader *r, const char *line, Location location) {
    const char *name = line + strlen("where "), *text = strchr(name, '=') + 1;
    if (map_find(&r->formulas.definitions, name, name_length(name)))
        return error_at(r->module, location, "%.*s is defined twice", (int)name_length(name), name);
    Passage *source = NEW(&r->module->arena, Passage, 1);
    *source = (Passage){text, location, true};
    source->place.column += (int)(text - line);
    map_put(&r->module->arena, &r->formulas.definitions, name, name_length(name), source);
    return true;
}

void text_add_core_attrs(TextReader *r, const char *text, Location location) {
    Passage *source = NEW(&r->module->arena, Passage, 1);
    *source = (Passage){text, location, true};
    source->place.op_name = r->op->name;
    map_put_pointer(&r->module->arena, &r->core_attributes, r->op, source);
}

// Types with symbolic extents are still text here.
static bool are_alike(const Type *a, const Type *b) {
    return type_equal(a, b) &&
           (a->kind != TYPE_UNSUPPORTED || !strchr(a->spelling, '(') || text_equal(a->spelling, b->spelling));
}

bool text_check_operand_types(TextReader *r, Types types) {
    const Op *op = r->op;
    if (types.count != op->operands.count)
        return op_error(op, "it has %d operands but lists %d operand types", op->operands.count, types.count);
    for (int i = 0; i < types.count; i++) {
        Value *value = operand(op, i);
        if (value && value->declared && !are_alike(value->declared, types.items[i]))
            return op_error(op, "operand %%%s is listed as %s, but is defined as %s", value->name,
                            type_text(r->module, types.items[i]), type_text(r->module, value->declared));
        // The text of a `while` or a keyword argument shows no types, so its values are declared by their uses.
        if (value && (!value->op || is_loop(value->op) || is_keyword(value->op)))
            value->declared = types.items[i];
    }
    return true;
}

bool text_declare_results(TextReader *r, Types types) {
    if (!types.count && has_trait(r->op, IS_BRANCH | IS_LOOP)) // the arrow only leads to the blocks
        return true;
    if (types.count != r->op->results.count)
        return op_error(r->op, "it has %d results but lists %d result types%s", r->op->results.count, types.count,
                        types.count ? "" : "; is its line cut short, wrapped, or broken by a log line?");
    for (int i = 0; i < types.count; i++)
        result(r->op, i)->declared = types.items[i];
    return true;
}

bool text_enter_block(TextReader *r, Names args) {
    if (++r->depth > MAX_NESTING)
        return op_error(r->op, "blocks are nested more than %d deep", MAX_NESTING);
    r->block = op_add_block(r->op);
    FOR_EACH (name, args) {
        Value *arg = block_add_arg(r->block);
        arg->declared = name->type;
        if (!define(r, *name, arg))
            return false;
    }
    return true;
}

void text_leave_block(TextReader *r) {
    r->depth--;
    r->op = r->block->owner;
    r->block = r->op->block;
}

bool read_text(Module *module, const char *text) {
    Extract extract = extract_program(&module->arena, text);
    if (!extract.text)
        return program_error(module, "the file holds no program: no line has an op, such as (%%1) = ...");
    module->source = extract.text;
    TextReader r = {
        module, .next = extract.text, 1, 1, .block = module->body, .formulas.module = module, .extract = extract};
    bool is_parsed = text_parse(&r);
    arena_free(&r.scratch);
    if (!is_parsed || !read_core_ops(&r.formulas, &r.core_attributes))
        return false;
    FOR_OPS (op, module->body) // an unused keyword argument has no type, and cannot be fed
        if (is_keyword(op) && !result(op, 0)->users.count)
            op_erase(op);
    return true;
}
