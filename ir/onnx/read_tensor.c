// The constants of an ONNX file. Single numbers and short lists of integers become literals, and the rest parameters.
#include "ir/limits.h"
#include "ir/onnx/reader.h"

// Integers that irc has no dtype for are widened to one that holds them, which serves as codes of weights.
typedef struct {
    const char *name;
    DType dtype;
    int bits;
} Element;

static const Element elements[] = {
    {.name = "undefined"},      {"float", DT_F32, 32},    {"uint8", DT_U8, 8},        {"int8", DT_I8, 8},
    {"uint16", DT_I32, 16},     {"int16", DT_I16, 16},    {"int32", DT_I32, 32},      {"int64", DT_I64, 64},
    {.name = "string"},         {"bool", DT_BOOL, 8},     {"float16", DT_F16, 16},    {"double", DT_F64, 64},
    {"uint32", DT_I64, 32},     {.name = "uint64"},       {.name = "complex64"},      {.name = "complex128"},
    {"bfloat16", DT_BF16, 16},  {.name = "float8e4m3fn"}, {.name = "float8e4m3fnuz"}, {.name = "float8e5m2"},
    {.name = "float8e5m2fnuz"}, {"uint4", DT_U8, 4},      {"int4", DT_I8, 4},         {.name = "float4e2m1"},
    {.name = "float8e8m0"},     {"uint2", DT_U8, 2},      {"int2", DT_I8, 2},
};
enum { FLOAT_CODE = 1, INT64_CODE = 7, STRING_CODE = 8 };

static Element element_of(int64_t code) { return code > 0 && code < COUNT(elements) ? elements[code] : elements[0]; }
static bool is_widened(Element element) { return element.dtype && element.bits < 8 * dtype_size(element.dtype); }

const char *element_name(int64_t code) { return element_of(code).name; }
DType element_dtype(int64_t code) { return is_widened(element_of(code)) ? DT_NONE : element_of(code).dtype; }

// The items of the list that holds a tensor without raw bytes. Each is as wide as an element, or as a byte, or wider.
typedef struct {
    const void *items;
    size_t count, width;
} Listed;

static Listed listed_data(const Onnx__Tensor *t) {
    return t->n_singles   ? (Listed){t->singles, t->n_singles, 4}
           : t->n_words   ? (Listed){t->words, t->n_words, 4}
           : t->n_longs   ? (Listed){t->longs, t->n_longs, 8}
           : t->n_doubles ? (Listed){t->doubles, t->n_doubles, 8}
                          : (Listed){t->unsigned_longs, t->n_unsigned_longs, 8};
}

static void *allocate(Module *module, Location location, size_t size) {
    void *data = module_allocate(module, size);
    if (!data)
        error_at(module, location, "out of memory for a tensor of %zu bytes", size);
    return data;
}

static const uint8_t *stored_bytes(Reader *r, Location location, const Onnx__Tensor *t, size_t size) {
    if (t->is_external)
        return read_external_data(r, location, t, size);
    Listed listed = listed_data(t);
    size_t width = (size_t)(element_of(t->element).bits + 7) / 8,
           given = t->raw.len ? t->raw.len : listed.count * width;
    if (given != size || width > listed.width) {
        error_at(r->module, location, "tensor '%s' has %zu bytes of data, but its type takes %zu", t->name, given,
                 size);
        return NULL;
    }
    uint8_t *bytes = t->raw.len ? t->raw.data : allocate(r->module, location, size);
    for (size_t i = 0; bytes && !t->raw.len && i < listed.count; i++)
        memcpy(bytes + i * width, (const char *)listed.items + i * listed.width, width);
    return bytes;
}

static void widen(Element element, const uint8_t *bytes, int64_t count, void *data) {
    for (int64_t i = 0; i < count; i++) {
        uint64_t word = 0;
        memcpy(&word, bytes + i * element.bits / 8, (size_t)(element.bits + 7) / 8);
        word <<= 64 - element.bits - i * element.bits % 8;
        int64_t number =
            element.dtype == DT_I8 ? (int64_t)word >> (64 - element.bits) : (int64_t)(word >> (64 - element.bits));
        scalar_store(data, i, element.dtype, (Scalar){element.dtype == DT_BOOL ? number != 0 : number});
    }
}

// The count of elements, or -1 after an error.
static int64_t read_extents(Module *module, Location location, const char *name, size_t rank, const int64_t *given,
                            Shape *extents) {
    int64_t count = 1, bound = 1;
    bool fits = rank <= MAX_FILE_RANK;
    *extents = (Shape){0};
    for (size_t i = 0; fits && i < rank; i++) {
        fits = given[i] >= 0 && !__builtin_mul_overflow(bound, given[i] ? given[i] : 1, &bound) &&
               bound <= MAX_WEIGHTS_BYTES;
        count = fits ? count * given[i] : count;
        shape_append(extents, dim_constant(&module->dims, given[i]));
    }
    if (!fits)
        error_at(module, location, "tensor '%s' has a negative extent, over %d axes, or over 2^40 elements", name,
                 MAX_FILE_RANK);
    return fits ? count : -1;
}

static const void *read_data(Reader *r, Location location, const Onnx__Tensor *t, Type *type) {
    Element element = element_of(t->element);
    *type = (Type){TYPE_TENSOR, .dtype = element.dtype};
    int64_t count = read_extents(r->module, location, t->name, t->n_extents, t->extents, &type->shape);
    const uint8_t *bytes = count < 0 ? NULL : stored_bytes(r, location, t, (size_t)(count * element.bits + 7) / 8);
    if (!bytes || !(is_widened(element) || element.dtype == DT_BOOL))
        return bytes;
    void *data = allocate(r->module, location, (size_t)(count * dtype_size(element.dtype)));
    if (data)
        widen(element, bytes, count, data);
    return data;
}

static Attr number_attr(const char *name, Scalar number, DType type) {
    return (Attr){name, dtype_is_float(type) ? ATTR_REAL : ATTR_INT, .integer = number.integer};
}

static Value *build_literal(Builder *b, Type type, int count, const void *data) {
    Op *op = build_op(b, count == 1 ? OP_FULL : OP_ASSIGN_VALUE);
    Attr values = {"values", .kind = ATTR_LIST};
    for (int i = 0; i < count; i++)
        PUSH(&b->module->arena, values.list, number_attr("value", scalar_load(data, i, type.dtype), type.dtype));
    attr_set(op, count == 1 ? values.list.items[0] : values);
    int64_t extents[MAX_RANK] = {0};
    for (int i = 0; i < type.shape.rank; i++)
        extents[i] = dim_value(type.shape.dims[i]);
    set_ints(op, "shape", type.shape.rank, extents);
    set_word(op, "dtype", dtype_name(type.dtype));
    return op_add_result(op, (Type){0});
}

Value *build_scalar(Builder *b, DType type, int64_t value) {
    return build_literal(b, tensor_type(type, (Shape){0}), 1, &value);
}

// Graphs and calls may each have a tensor of one name.
static Value *build_data(Reader *r, Builder *b, Type type, const void *data, const char *name) {
    int64_t count = dim_value(volume(r->module, type.shape));
    if (count <= (dtype_is_float(type.dtype) && name ? 1 : MAX_CONTENTS))
        return build_literal(b, type, (int)count, data);
    name = name ? name : "constant";
    const char *own = module_text(r->module, map_find_text(&r->parameter_names, name) ? "%s.%zu" : "%s", name,
                                  r->parameter_names.count);
    while (map_find_text(&r->parameter_names, own))
        own = module_text(r->module, "%s_", own);
    map_put_text(&r->module->scratch, &r->parameter_names, own, own);
    Op *op = build_op(b, OP_PARAMETER);
    set_string(op, "parameter_name", own);
    op->weights = data;
    return op_add_result(op, type);
}

Value *read_tensor(Reader *r, Builder *b, const Onnx__Tensor *tensor, const char *name) {
    Element element = element_of(tensor->element);
    if (!element.dtype)
        return build_refusal(b, "tensor '%s' holds %s, which is not supported", name ? name : tensor->name,
                             element.name);
    Type type;
    const void *data = read_data(r, b->location, tensor, &type);
    Value *value = data ? build_data(r, b, type, data, name) : NULL;
    if (value && is_widened(element))
        map_add_bits(&r->module->scratch, &r->elements, value, (uint64_t)tensor->element);
    return value;
}

// An index is an offset, or a row with a position.
Value *read_sparse_tensor(Reader *r, Builder *b, const Onnx__Sparse *sparse, const char *name) {
    if (!sparse->values || !sparse->indices || !element_dtype(sparse->values->element) ||
        sparse->indices->element != INT64_CODE)
        return build_refusal(b, "sparse tensor '%s' is incomplete, or of a type that is not supported", name);
    Type values, indices, dense = {TYPE_TENSOR, .dtype = element_dtype(sparse->values->element)};
    int64_t count = read_extents(r->module, b->location, name, sparse->n_extents, sparse->extents, &dense.shape);
    const char *from = count < 0 ? NULL : read_data(r, b->location, sparse->values, &values);
    const int64_t *places = from ? read_data(r, b->location, sparse->indices, &indices) : NULL;
    if (!places)
        return NULL;
    size_t width = (size_t)dtype_size(dense.dtype);
    int64_t given = dim_value(volume(r->module, values.shape)), depth = indices.shape.rank == 2 ? dense.shape.rank : 1;
    bool fits = dim_is(volume(r->module, indices.shape), given * depth) && count * (int64_t)width <= FOLDING_BYTES;
    char *data = fits ? allocate(r->module, b->location, (size_t)count * width) : NULL;
    for (int64_t i = 0; data && fits && i < given; i++) {
        int64_t offset = 0;
        for (int axis = 0; fits && axis < depth; axis++) {
            int64_t size = indices.shape.rank == 2 ? sparse->extents[axis] : count, index = places[i * depth + axis];
            offset = (fits = index >= 0 && index < size) ? offset * size + index : 0;
        }
        if (fits)
            memcpy(data + (size_t)offset * width, from + (size_t)i * width, width);
    }
    if (!fits)
        error_at(r->module, b->location, "sparse tensor '%s' is over %ld MiB, or its indices do not fit it", name,
                 FOLDING_BYTES >> 20);
    return fits && data ? build_data(r, b, dense, data, name) : NULL;
}

Value *read_attribute_tensor(Reader *r, Builder *b, const Onnx__Attribute *a, const char *name) {
    if (a->tensor || a->sparse)
        return a->tensor ? read_tensor(r, b, a->tensor, name)
                         : read_sparse_tensor(r, b, a->sparse, name ? name : a->name);
    bool is_list = a->kind == HOLDS_REALS || a->kind == HOLDS_INTEGERS;
    int64_t count = !is_list ? 1 : (int64_t)(a->kind == HOLDS_REALS ? a->n_reals : a->n_integers);
    float real = a->real;
    int64_t integer = a->integer;
    Onnx__Tensor tensor = {.name = a->name, .element = STRING_CODE, .n_extents = is_list, .extents = &count};
    if (a->kind == HOLDS_REAL || a->kind == HOLDS_REALS)
        tensor.element = FLOAT_CODE, tensor.n_singles = (size_t)count, tensor.singles = is_list ? a->reals : &real;
    if (a->kind == HOLDS_INTEGER || a->kind == HOLDS_INTEGERS)
        tensor.element = INT64_CODE, tensor.n_longs = (size_t)count, tensor.longs = is_list ? a->integers : &integer;
    return read_tensor(r, b, &tensor, name);
}
