// Weights. A .pdiparams file is a run of unnamed tensors, in the order of the parameters' sorted names.
#include "ir/limits.h"
#include "ir/paddle/paddle.h"
#include "ir/print.h"

#include <stdlib.h>

static int compare_parameters(const void *a, const void *b) {
    return strcmp(parameter_name(*(Op *const *)a), parameter_name(*(Op *const *)b));
}

Ops module_parameters(Module *module) {
    Ops parameters = list_ops(&module->arena, module->body, IS_PARAMETER);
    if (parameters.count)
        qsort(parameters.items, (size_t)parameters.count, sizeof(Op *), compare_parameters);
    return parameters;
}

// Paddle opens the extents of a parameter that starts a loop's growing value.
static bool fits_declaration(const Type *stored, Type declared) {
    for (int i = 0; i < declared.shape.rank && i < stored->shape.rank; i++)
        if (dim_is(declared.shape.dims[i], -1))
            declared.shape.dims[i] = stored->shape.dims[i];
    return type_equal(&declared, stored);
}

bool bind_parameter(Op *parameter, const char *path, const Type *stored, const void *data) {
    Module *module = parameter->module;
    Value *value = result(parameter, 0);
    if (value->declared && !fits_declaration(stored, *value->declared))
        return error_in_file(module, path, "parameter '%s' is stored as %s, but the program declares %s",
                             parameter_name(parameter), type_text(module, stored), type_text(module, value->declared));
    value->type = *stored;
    size_t size = (size_t)dim_value(byte_count(value));
    void *copy = module_allocate(module, size);
    if (!copy)
        return error_in_file(module, path, "out of memory for parameter '%s'", parameter_name(parameter));
    parameter->weights = memcpy(copy, data, size);
    return true;
}

// Reading past the end sets `short_of_bytes` and gives zeros, so a record is checked once.
typedef struct {
    const uint8_t *next;
    size_t left;
    bool short_of_bytes;
} Cursor;

static Cursor take(Cursor *cursor, uint64_t size) {
    cursor->short_of_bytes |= size > cursor->left;
    Cursor part = {cursor->next, cursor->short_of_bytes ? 0 : size, false};
    cursor->next += part.left;
    cursor->left -= part.left;
    return part;
}

static uint64_t take_fixed(Cursor *cursor, size_t size) {
    uint64_t value = 0;
    Cursor part = take(cursor, size);
    memcpy(&value, part.next, part.left);
    return value;
}

static uint64_t take_varint(Cursor *cursor) {
    uint64_t value = 0, byte = 0x80;
    for (int shift = 0; shift < 64 && byte & 0x80; shift += 7) {
        byte = take_fixed(cursor, 1);
        value |= (byte & 0x7f) << shift;
    }
    return value;
}

static bool take_extent(Module *module, Cursor *cursor, Type *type) {
    uint64_t extent = take_varint(cursor);
    if (type->shape.rank == MAX_FILE_RANK || extent > INT64_MAX)
        return false;
    shape_append(&type->shape, dim_constant(&module->dims, (int64_t)extent));
    return true;
}

static DType dtype_from_code(uint64_t code) {
    static const DType dtypes[] = {DT_BOOL, DT_I16, DT_I32,       DT_I64, DT_F16,
                                   DT_F32,  DT_F64, [20] = DT_U8, DT_I8,  DT_BF16};
    return code < COUNT(dtypes) ? dtypes[code] : DT_NONE;
}

// The protobuf message TensorDesc.
static bool parse_description(Module *module, Cursor message, Type *type) {
    enum { DTYPE_TAG = 0x08, EXTENT_TAG = 0x10, PACKED_EXTENTS_TAG = 0x12 };
    bool ok = true;
    while (ok && message.left && !message.short_of_bytes) {
        uint64_t tag = take_varint(&message);
        if (tag == DTYPE_TAG) {
            type->dtype = dtype_from_code(take_varint(&message));
        } else if (tag == PACKED_EXTENTS_TAG) {
            for (Cursor packed = take(&message, take_varint(&message)); ok && packed.left;)
                ok = take_extent(module, &packed, type);
        } else {
            ok = tag == EXTENT_TAG && take_extent(module, &message, type);
        }
    }
    return ok && !message.short_of_bytes && type->dtype;
}

// Returns what is wrong with the record, or null.
static const char *take_tensor(Module *module, Cursor *cursor, Type *type, const void **data) {
    if (take_fixed(cursor, 4) != 0)
        return "the file is not in the .pdiparams format at";
    for (uint64_t levels = take_fixed(cursor, 8); levels && !cursor->short_of_bytes; levels--)
        take(cursor, take_fixed(cursor, 8));
    uint64_t version = take_fixed(cursor, 4);
    Cursor description = take(cursor, take_fixed(cursor, 4));
    *type = (Type){.kind = TYPE_TENSOR};
    if (!cursor->short_of_bytes && (version != 0 || !parse_description(module, description, type)))
        return "the file has a damaged or unsupported type for";
    uint64_t size = (uint64_t)dtype_size(type->dtype);
    for (int i = 0; i < type->shape.rank; i++)
        cursor->short_of_bytes |= __builtin_mul_overflow(size, dim_value(type->shape.dims[i]), &size);
    *data = take(cursor, size).next;
    return cursor->short_of_bytes ? "the file is cut short at" : NULL;
}

static bool is_stored(const Op *parameter) {
    const Attr *flags = attr_find(parameter, "persistable");
    return !flags || flags->kind != ATTR_LIST || !flags->list.count || flags->list.items[0].integer;
}

bool read_pdiparams(Module *module, const char *path, const void *bytes, size_t size) {
    Cursor cursor = {bytes, size, false};
    if (cursor.left && cursor.next[0] == 0x80)
        return error_in_file(module, path, "it is a Python pickle (.pdparams); irc needs the .pdiparams of an export");
    const char *previous = NULL;
    const void *data = NULL;
    Type type;
    FOR_ALL (parameter, module_parameters(module)) {
        const char *name = parameter_name(*parameter), *fault = NULL;
        if (!is_stored(*parameter))
            continue;
        if (!previous || !text_equal(name, previous))
            fault = take_tensor(module, &cursor, &type, &data);
        if (fault)
            return error_in_file(module, path, "%s parameter '%s'", fault, name);
        if (!bind_parameter(*parameter, path, &type, data))
            return false;
        previous = name;
    }
    return !cursor.left ||
           error_in_file(module, path,
                         "%zu bytes are left after the last parameter; are these another model's weights?",
                         cursor.left);
}
