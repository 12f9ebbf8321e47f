// Paddle 3's saved programs. The format versions differ only in the width of numbers and in attributes that have
// defaults, and op_conform evens those out.
#include "ir/limits.h"
#include "ir/paddle/paddle.h"
#include "ir/report.h"
#include "ir/rewriter.h"
#include "ir/signature.h"

#include <jansson.h>
#include <math.h>
#include <stdlib.h>

enum { NEWEST_VERSION = 4 };

typedef struct {
    Module *module;
    Map values; // by their number in the file
    Location location;
    int op_count, arg_count, depth;
} Reader;

static bool malformed(Reader *r, const char *what) {
    return error_at(r->module, r->location, "the file is not as Paddle writes it: %s", what);
}

static const char *copy_string(Reader *r, const json_t *string) {
    if (!json_is_string(string))
        return NULL;
    return arena_copy_text(&r->module->arena, json_string_value(string), json_string_length(string));
}

// "0.t_f32" gives "t_f32".
static const char *tag_of(const json_t *object) {
    const char *tag = json_string_value(json_object_get(object, "#")), *dot = tag ? strchr(tag, '.') : NULL;
    return dot ? dot + 1 : tag ? tag : "";
}

static const Type *read_type(Reader *r, const json_t *json, bool in_list) {
    Arena *arena = &r->module->arena;
    Type *type = NEW(arena, Type, 1);
    const char *tag = tag_of(json);
    const json_t *data = json_object_get(json, "D"), *extents = json_array_get(data, 1);
    if (text_equal(tag, "NULL"))
        return type;
    if (text_equal(tag, "t_vec") && json_is_array(data) && !in_list) {
        type->kind = TYPE_LIST;
        for (size_t i = 0; i < json_array_size(data); i++) {
            PUSH(arena, type->items, read_type(r, json_array_get(data, i), true));
            if (!type->items.items[i])
                return NULL;
        }
        return type;
    }
    const char *element = tag_of(json_array_get(data, 0));
    if (!text_starts_with(tag, "t_") ||
        (text_equal(tag, "t_dtensor") && (!json_is_array(extents) || !text_starts_with(element, "t_"))))
        return NULL;
    const char *name = text_equal(element, "t_ui8") ? "u8" : text_starts_with(element, "t_") ? element + 2 : "";
    if (text_equal(tag, "t_dense_tensor_array")) {
        *type = with_named_dtype(arena, (Type){.kind = TYPE_ARRAY}, name);
        return type;
    }
    type->kind = TYPE_UNSUPPORTED;
    if (!text_equal(tag, "t_dtensor") || !dtype_from_name(name) || json_array_size(extents) > MAX_FILE_RANK)
        type->spelling = arena_printf(arena, "%s<%s> of rank %zu", tag, element, json_array_size(extents));
    if (!text_equal(tag, "t_dtensor") || json_array_size(extents) > MAX_FILE_RANK)
        return type;
    type->kind = TYPE_TENSOR;
    for (size_t i = 0; i < json_array_size(extents); i++) {
        if (!json_is_integer(json_array_get(extents, i)))
            return NULL;
        shape_append(&type->shape, dim_constant(&r->module->dims, json_integer_value(json_array_get(extents, i))));
    }
    *type = with_named_dtype(arena, *type, name);
    return type;
}

static const char *place_text(Reader *r, const json_t *place) {
    static const char *const kinds[] = {"undefined", "cpu", "gpu", "gpu_pinned", "xpu"};
    json_int_t kind = json_integer_value(json_array_get(place, 0));
    const char *name = kind >= 0 && kind < COUNT(kinds) ? kinds[kind] : "custom";
    if (text_is_one_of(name, "cpu gpu_pinned"))
        return module_text(r->module, "Place(%s)", name);
    return module_text(r->module, "Place(%s:%lld)", name, json_integer_value(json_array_get(place, 1)));
}

static Attr word(const char *text) { return (Attr){.kind = ATTR_WORD, .text = text}; }

// A value that has no use to us becomes a word, which op_conform refuses if the op needs it.
static Attr read_attr_value(Reader *r, const json_t *json) {
    const char *tag = tag_of(json), *special = json_string_value(json_object_get(json, "VD"));
    const json_t *data = json_is_object(json) ? json_object_get(json, "D") : json;
    if (special && text_is_one_of(special, "NaN INF -INF"))
        return (Attr){.kind = ATTR_REAL, .real = special[0] == 'N' ? NAN : special[0] == 'I' ? INFINITY : -INFINITY};
    if (text_equal(tag, "a_place"))
        return word(place_text(r, data));
    if (text_equal(tag, "a_scalar"))
        data = json_array_get(data, 1);
    if (json_is_boolean(data))
        return (Attr){.kind = ATTR_BOOL, .integer = json_is_true(data)};
    if (json_is_integer(data))
        return (Attr){.kind = ATTR_INT, .integer = json_integer_value(data)};
    if (json_is_real(data))
        return (Attr){.kind = ATTR_REAL, .real = json_real_value(data)};
    if (json_is_string(data) && text_is_one_of(tag, "a_dtype a_layout"))
        return word(text_starts_with(json_string_value(data), "Undefined") ? "Undefined" : copy_string(r, data));
    if (json_is_string(data))
        return (Attr){.kind = ATTR_STRING, .text = copy_string(r, data)};
    if (!json_is_array(data))
        return word("<#AttrNotImplemented>");
    Attr attr = {.kind = ATTR_LIST};
    for (size_t i = 0; i < json_array_size(data); i++)
        PUSH(&r->module->arena, attr.list, read_attr_value(r, json_array_get(data, i)));
    return attr;
}

static bool read_attrs(Reader *r, Op *op, const json_t *entries) {
    if (entries && !json_is_array(entries))
        return malformed(r, "the attributes are not a list");
    for (size_t i = 0; i < json_array_size(entries); i++) {
        const json_t *entry = json_array_get(entries, i);
        Attr attr = read_attr_value(r, json_object_get(entry, "AT"));
        attr.name = copy_string(r, json_object_get(entry, "N"));
        if (!attr.name)
            return malformed(r, "an attribute has no name");
        if (attr_find(op, attr.name))
            return error_at(r->module, r->location, "attribute '%s' is given twice", attr.name);
        if (text_equal(attr.name, "struct_name") && attr.kind == ATTR_STRING)
            r->location.struct_name = op->location.struct_name = attr.text;
        attr_set(op, attr);
    }
    return true;
}

// A parameter's attributes are stored by position.
static bool read_parameter_attrs(Reader *r, Op *op, const json_t *json) {
    const char *name = copy_string(r, json_array_get(json_object_get(json, "A"), 3));
    if (!name)
        return malformed(r, "a parameter has no name");
    set_string(op, "parameter_name", name);
    const json_t *persistable = json_array_get(json_object_get(json, "OA"), 0);
    Attr flags = {"persistable", ATTR_LIST, .list = {0}};
    PUSH(&r->module->arena, flags.list,
         (Attr){.kind = ATTR_BOOL, .integer = !json_is_integer(persistable) || json_integer_value(persistable)});
    attr_set(op, flags);
    return true;
}

// Values are named as Paddle's printer would name them, not by their numbers in the file.
static bool define(Reader *r, Value *value, const json_t *json) {
    const json_t *number = json_object_get(json, value->op ? "%" : "#");
    value->declared = read_type(r, json_object_get(json, "TT"), false);
    if (!json_is_integer(number) || !value->declared)
        return malformed(r, "a value lacks its number or its type");
    json_int_t id = json_integer_value(number);
    if (id && map_find(&r->values, &id, sizeof id))
        return error_at(r->module, r->location, "value number %lld is defined twice", id);
    if (id)
        map_put(&r->module->arena, &r->values, &id, sizeof id, value);
    value->name = value->op ? value_name(value) : module_text(r->module, "arg_%d", r->arg_count++);
    return true;
}

static bool read_operands(Reader *r, Op *op, const json_t *operands) {
    for (size_t i = 0; i < json_array_size(operands); i++) {
        const json_t *number = json_object_get(json_array_get(operands, i), "%");
        if (!json_is_integer(number))
            return malformed(r, "an operand lacks its number");
        json_int_t id = json_integer_value(number);
        Value *value = map_find(&r->values, &id, sizeof id);
        if (id && !value)
            return error_at(r->module, r->location, "it uses value number %lld, which no earlier op defines", id);
        op_add_operand(op, value);
    }
    return true;
}

static const char *op_name(Reader *r, const char *tag) {
    static const char *const dialects[] = {"builtin", "pd_op", "cf", "custom_op", "pd_dist"};
    if (text_equal(tag, "p"))
        return "builtin.parameter";
    if (tag[0] >= '0' && tag[0] < '0' + COUNT(dialects) && tag[1] == '.')
        return module_text(r->module, "%s%s", dialects[tag[0] - '0'], tag + 1);
    return tag;
}

static bool read_region(Reader *r, Block *block, const json_t *region);

static bool read_op(Reader *r, Block *block, const json_t *json) {
    r->location = (Location){.position = r->op_count + 1};
    if (!count_op(r->module, r->location, &r->op_count))
        return false;
    const char *tag = copy_string(r, json_object_get(json, "#"));
    if (!tag)
        return malformed(r, "the op has no name");
    Op *op = build_op(&(Builder){r->module, block, NULL, r->location}, OP_UNKNOWN);
    r->module->dialect->identify(op, op_name(r, tag));
    r->location = op->location;
    bool ok = text_equal(tag, "p")
                  ? read_parameter_attrs(r, op, json)
                  : read_attrs(r, op, json_object_get(json, "A")) && read_attrs(r, op, json_object_get(json, "OA"));
    ok = ok && read_operands(r, op, json_object_get(json, "I"));
    const json_t *results = json_object_get(json, "O"), *regions = json_object_get(json, "regions");
    if (json_is_object(results))
        ok = ok && define(r, op_add_result(op, (Type){0}), results);
    for (size_t i = 0; ok && i < json_array_size(results); i++)
        ok = define(r, op_add_result(op, (Type){0}), json_array_get(results, i));
    for (size_t i = 0; ok && i < json_array_size(regions); i++)
        ok = read_region(r, op_add_block(op), json_array_get(regions, i));
    return ok;
}

static bool read_region(Reader *r, Block *block, const json_t *region) {
    const json_t *blocks = json_object_get(region, "blocks"), *json = json_array_get(blocks, 0);
    const json_t *args = json_object_get(json, "args"), *ops = json_object_get(json, "ops");
    if (block->owner && json_is_array(blocks) && !json_array_size(blocks))
        return true; // an `if` without an else
    if (json_array_size(blocks) != 1 || !json_is_array(ops))
        return malformed(r, "a region must be one block with a list of ops");
    if (!block->owner && json_array_size(args))
        return malformed(r, "the outermost block has arguments");
    if (++r->depth > MAX_NESTING)
        return error_at(r->module, r->location, "blocks are nested more than %d deep", MAX_NESTING);
    bool ok = true;
    for (size_t i = 0; ok && i < json_array_size(args); i++)
        ok = define(r, block_add_arg(block), json_array_get(args, i));
    for (size_t i = 0; ok && i < json_array_size(ops); i++)
        ok = read_op(r, block, json_array_get(ops, i));
    r->depth--;
    return ok;
}

static bool read_root(Reader *r, json_t *root) {
    const char *magic;
    json_int_t version;
    json_t *region;
    if (json_unpack(root, "{s:{s:s,s:I},s:{s:[o!]}}", "base_code", "magic", &magic, "version", &version, "program",
                    "regions", &region) != 0 ||
        !text_equal(magic, "pir"))
        return error_at(r->module, r->location, "this JSON is not a Paddle program: it lacks 'base_code' or 'program'");
    if (version < 0 || version > NEWEST_VERSION)
        return error_at(r->module, r->location, "format version %lld is unknown; irc reads up to %d (Paddle 3.3)",
                        version, NEWEST_VERSION);
    return read_region(r, r->module->body, region);
}

// Jansson would report some failures to allocate as faults in the file.
static void *allocate(size_t size) {
    void *memory = malloc(size);
    if (!memory)
        out_of_memory();
    return memory;
}

bool read_json(Module *module, const char *text) {
    json_error_t error;
    json_set_alloc_funcs(allocate, free);
    json_t *root = json_loads(text, JSON_REJECT_DUPLICATES, &error);
    if (!root) {
        Location location = {.line = error.line > 0 ? error.line : 1, .column = error.column > 0 ? error.column : 1};
        bool cut_short = json_error_code(&error) == json_error_premature_end_of_input;
        return error_at(module, location, "%s: %s", cut_short ? "the file is cut short" : "invalid JSON", error.text);
    }
    bool ok = read_root(&(Reader){.module = module}, root);
    json_decref(root);
    return ok;
}
