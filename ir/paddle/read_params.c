// Weights. A .pdiparams file is a run of unnamed tensors, in the order of the parameters' sorted names.
#include "ir/limits.h"
#include "ir/paddle/paddle.h"
#include "ir/paddle/quantise.h"
#include "ir/paddle/saved_types.h"
#include "ir/print.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <xxhash.h>

// A record is "3/120:9f3a61c2" for the third of 120 tensors and a digest of its name, or else this.
static const char no_record[] = "none";

typedef struct {
    Map by_name, digests; // the second has those of the weights as they were bound
    bool are_taken;
} Records;

static Records *records_of(Module *module) { return MODULE_TABLE(module, Records); }

static int compare_parameters(const void *a, const void *b) {
    return strcmp(parameter_name(*(Op *const *)a), parameter_name(*(Op *const *)b));
}

Ops module_parameters(Module *module) {
    Ops parameters = list_ops(&module->arena, module->body, IS_PARAMETER);
    if (parameters.count)
        qsort(parameters.items, (size_t)parameters.count, sizeof(Op *), compare_parameters);
    return parameters;
}

bool is_stored(const Op *parameter) {
    const Attr *flags = attr_find(parameter, "persistable");
    return !flags || flags->kind != ATTR_LIST || !flags->list.count || flags->list.items[0].integer;
}

uint64_t data_digest(const Value *value, const void *data) {
    const char *type = type_of(value);
    return XXH3_64bits_withSeed(data, (size_t)dim_value(byte_count(value)), XXH3_64bits(type, strlen(type)));
}

static const char *name_digest(const Op *parameter) {
    const char *name = parameter_name(parameter);
    return module_text(parameter->module, ":%08x", XXH32(name, strlen(name), 0));
}

static void number_records(Module *module) {
    Ops distinct = {0};
    FOR_ALL (op, module_parameters(module))
        if (is_stored(*op) && (!distinct.count || compare_parameters(op, &distinct.items[distinct.count - 1])))
            PUSH(&module->scratch, distinct, *op);
    for (int i = 0; i < distinct.count; i++)
        map_put_text(&module->arena, &records_of(module)->by_name, parameter_name(distinct.items[i]),
                     module_text(module, "%d/%d%s", i + 1, distinct.count, name_digest(distinct.items[i])));
}

static bool is_text(const Attr *attr) { return attr && (attr->kind == ATTR_STRING || attr->kind == ATTR_WORD); }

bool take_records(Module *module) {
    Records *records = records_of(module);
    if (records->are_taken) // by its reader
        return false;
    records->are_taken = true;
    FOR_ALL (op, list_ops(&module->scratch, module->body, IS_PARAMETER)) {
        const Attr *record = attr_find(*op, "record");
        if (!is_text(attr_find(*op, "parameter_name")))
            return false; // the verifier has yet to refuse it
        if (!is_text(record))
            continue;
        // Where two ops have one name, a record that was made for another name must not hide behind a sound one.
        if (!map_find_text(&records->by_name, parameter_name(*op)) || !text_ends_with(record->text, name_digest(*op)))
            map_put_text(&module->arena, &records->by_name, parameter_name(*op), record->text);
        attr_remove(*op, "record");
    }
    bool are_printed = records->by_name.count;
    if (!are_printed)
        number_records(module);
    return are_printed;
}

const char *record_of(const Op *parameter) {
    const Records *records = records_of(parameter->module);
    const char *record = map_find_text(&records->by_name, parameter_name(parameter));
    const uint64_t *digest = map_find_text(&records->digests, parameter_name(parameter));
    bool is_changed =
        parameter->weights && (!digest || *digest != data_digest(result(parameter, 0), parameter->weights));
    return record && !is_changed ? record : no_record;
}

// Paddle opens the extents of a parameter that starts a loop's growing value.
static bool fits_declaration(const Type *stored, Type declared) {
    for (int i = 0; i < declared.shape.rank && i < stored->shape.rank; i++)
        if (dim_is(declared.shape.dims[i], -1))
            declared.shape.dims[i] = stored->shape.dims[i];
    return type_equal(&declared, stored);
}

static Shape without_ones(Shape extents) {
    Shape rest = {0};
    for (int i = 0; i < extents.rank; i++)
        if (!dim_is(extents.dims[i], 1))
            shape_append(&rest, extents.dims[i]);
    return rest;
}

// Takes from the stored type what Paddle's quantisers are known to misdeclare.
static void correct_declaration(Op *parameter, const Type *stored) {
    Value *value = result(parameter, 0);
    Type type = *value->declared;
    if (stored->dtype == DT_I8 && dtype_is_float(type.dtype) && is_only_dequantised(value))
        type.dtype = DT_I8;
    if (shape_equal(without_ones(stored->shape), without_ones(type.shape)) && is_only_a_scale(value))
        type.shape = stored->shape;
    if (type_equal(&type, stored) && !type_equal(value->declared, stored))
        value->declared = memcpy(NEW(&parameter->module->arena, Type, 1), &type, sizeof type);
}

bool bind_parameter(Op *parameter, const char *path, const Type *stored, const void *data) {
    Module *module = parameter->module;
    Value *value = result(parameter, 0);
    if (value->declared)
        correct_declaration(parameter, stored);
    if (value->declared && !fits_declaration(stored, *value->declared))
        return error_in_file(module, path, "parameter '%s' is stored as %s, but the program declares %s",
                             parameter_name(parameter), type_text(module, stored), type_text(module, value->declared));
    value->type = *stored;
    size_t size = (size_t)dim_value(byte_count(value));
    void *copy = module_allocate(module, size);
    if (!copy)
        return error_in_file(module, path, "out of memory for parameter '%s'", parameter_name(parameter));
    parameter->weights = memcpy(copy, data, size);
    uint64_t *digest = NEW(&module->arena, uint64_t, 1);
    *digest = data_digest(value, copy);
    map_put_text(&module->arena, &records_of(module)->digests, parameter_name(parameter), digest);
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

static void *allocate(void *arena, size_t size) { return arena_allocate(arena, size); }

static void leave_allocated(void *arena, void *memory) {}

ProtobufCAllocator allocator_in(Arena *arena) { return (ProtobufCAllocator){allocate, leave_allocated, arena}; }

DType dtype_from_code(int64_t code) {
    static const DType dtypes[] = {DT_BOOL, DT_I16, DT_I32,       DT_I64, DT_F16,
                                   DT_F32,  DT_F64, [20] = DT_U8, DT_I8,  DT_BF16};
    return code >= 0 && code < COUNT(dtypes) ? dtypes[code] : DT_NONE;
}

Type saved_type(Module *module, const Saved__Tensor *saved) {
    Type type = {TYPE_TENSOR, .dtype = dtype_from_code(saved->dtype)};
    if (!type.dtype || saved->n_extents > MAX_FILE_RANK)
        return (Type){TYPE_UNSUPPORTED,
                      .spelling = module_text(module, "<dtype %d> of rank %zu", saved->dtype, saved->n_extents)};
    for (size_t i = 0; i < saved->n_extents; i++)
        shape_append(&type.shape, dim_constant(&module->dims, saved->extents[i]));
    return type;
}

// A complex tensor is read as a real one, with a last axis for the parts.
static bool parse_description(Module *module, Cursor message, Type *type) {
    enum { F32 = 5, COMPLEX64 = 23, COMPLEX128 };
    ProtobufCAllocator allocator = allocator_in(&module->scratch);
    Saved__Tensor *saved = saved__tensor__unpack(&allocator, message.left, message.next);
    if (!saved)
        return false;
    bool is_complex = saved->dtype == COMPLEX64 || saved->dtype == COMPLEX128;
    saved->dtype -= is_complex ? COMPLEX64 - F32 : 0;
    *type = saved_type(module, saved);
    if (is_complex)
        shape_append(&type->shape, dim_constant(&module->dims, 2));
    for (size_t i = 0; i < saved->n_extents; i++)
        if (saved->extents[i] < 0)
            return false;
    return type->kind == TYPE_TENSOR;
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

// Gives the parameter's place among the file's tensors, from 1, and their number; or why it has none.
static const char *place_in_file(const Op *parameter, long *place, long *count) {
    char *end = map_find_text(&records_of(parameter->module)->by_name, parameter_name(parameter));
    if (!end || text_equal(end, no_record))
        return "was added or changed since the export";
    *place = strtol(end, &end, 10);
    *count = *end == '/' ? strtol(end + 1, &end, 10) : 0;
    if (*place < 1 || *place > *count)
        return "has a damaged 'record'";
    return text_equal(end, name_digest(parameter)) ? NULL : "was renamed since the text was printed";
}

// So that the file and its copies are not held side by side, which a further target would add to.
static void give_back(uintptr_t *from, const void *end) {
    enum { UNIT = 32 << 20 };
    uintptr_t first = (*from + UNIT - 1) / UNIT * UNIT, last = (uintptr_t)end / UNIT * UNIT;
    if (first < last && madvise((char *)end - ((uintptr_t)end - first), last - first, MADV_DONTNEED) == 0)
        *from = last;
}

bool read_pdiparams(Module *module, const char *path, const void *bytes, size_t size) {
    uintptr_t held = (uintptr_t)bytes;
    Cursor cursor = {bytes, size, false};
    if (cursor.left && cursor.next[0] == 0x80)
        return error_in_file(module, path, "it is a Python pickle (.pdparams); irc needs the .pdiparams of an export");
    take_records(module);
    const char *fault = NULL;
    const void *data = NULL;
    Type type;
    long taken = 0, place = 0, count = 0;
    FOR_ALL (parameter, module_parameters(module)) {
        const char *name = parameter_name(*parameter);
        if (!is_stored(*parameter))
            continue;
        long previous = place;
        if ((fault = place_in_file(*parameter, &place, &count)) || place < previous)
            return op_error(*parameter, "parameter '%s' %s, and %s has no names; give the weights by name, in an .npz",
                            name, fault ? fault : "has the 'record' of another export", path);
        for (; taken < place && !fault; taken++)
            fault = take_tensor(module, &cursor, &type, &data);
        if (fault)
            return error_in_file(module, path, "%s parameter '%s'", fault, name);
        give_back(&held, data);
        if (!bind_parameter(*parameter, path, &type, data))
            return false;
    }
    for (; taken < count; taken++) // those of parameters that have been cut from the program
        if ((fault = take_tensor(module, &cursor, &type, &data)))
            return error_in_file(module, path, "%s tensor %ld of %ld", fault, taken + 1, count);
    return !cursor.left || !count ||
           error_in_file(module, path,
                         "%zu bytes are left after the last parameter; are these another model's weights?",
                         cursor.left);
}

bool read_parameter_file(Op *parameter, const char *path, const void *bytes, size_t size) {
    Cursor cursor = {bytes, size, false};
    const void *data;
    Type type;
    const char *fault = take_tensor(parameter->module, &cursor, &type, &data);
    if (fault || cursor.left)
        return error_in_file(parameter->module, path, "%s parameter '%s'", fault ? fault : "the file holds more than",
                             parameter_name(parameter));
    return bind_parameter(parameter, path, &type, data);
}
