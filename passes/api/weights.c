// The part of irc_pass.h that reads and makes the data of constants and parameters.
#include "ir/infer.h"
#include "ir/limits.h"
#include "ir/paddle/family.h"
#include "ir/paddle/paddle.h"
#include "ir/print.h"
#include "passes/api/api.h"

#include <limits.h>
#include <stdlib.h>

const void *irc_constant_data(const irc_value *value) {
    if (!value || !value->op || is_erased(value) || is_state(value))
        return NULL;
    return is_constant(value) ? constant_data(value) : value->op->weights;
}

// Zero where the value is no tensor of constant extents.
static int64_t known_count(const Value *value) {
    return irc_dtype_of(value) && shape_is_constant(shape(value)) ? dim_value(element_count(value)) : 0;
}

static bool known_element(const Value *value, int64_t offset, Scalar *element) {
    if (offset < 0 || offset >= known_count(value))
        return false;
    if (irc_constant_data(value))
        *element = scalar_load(irc_constant_data(value), offset, dtype(value));
    else if (has_trait(value->op, IS_FILL))
        *element = attr_scalar(attr_find(value->op, "value"), dtype(value));
    else if (defined_by(value, OP_ASSIGN_VALUE) && attr_count(value->op, "values") == known_count(value))
        *element = attr_scalar(attr_item(value->op, "values", (int)offset), dtype(value));
    else if (value->contents && dim_is_constant(value->contents[offset]))
        element->integer = dim_value(value->contents[offset]);
    else
        return false;
    return true;
}

bool irc_constant_element(const irc_value *value, int64_t offset, double *element) {
    Scalar known;
    if (!known_element(value, offset, &known))
        return false;
    *element = scalar_convert(known, dtype(value), DT_F64).real;
    return true;
}

static void *allocate(Module *module, const Dim *bytes) {
    void *data = module_allocate(module, (size_t)dim_value(bytes));
    if (!data)
        misuse(module, "there is no memory for a tensor of %ld bytes", dim_value(bytes));
    return data;
}

const void *irc_known_data(const irc_value *value) {
    Scalar element;
    if (irc_constant_data(value) || !known_element(value, 0, &element))
        return irc_constant_data(value);
    void *data = allocate(module_of(value), byte_count(value));
    for (int64_t i = 0, count = known_count(value); data && i < count; i++) {
        if (!known_element(value, i, &element))
            return NULL;
        scalar_store(data, i, dtype(value), element);
    }
    return data;
}

bool take_type(const Builder *b, irc_dtype dtype, int rank, const int64_t *extents, bool may_be_open, Type *type) {
    *type = tensor_type((DType)dtype, (Shape){0});
    if (!is_dtype(dtype) || rank < 0 || rank > MAX_FILE_RANK)
        return REFUSE(b, "a tensor needs a dtype, and at most %d axes", MAX_FILE_RANK);
    double bytes = dtype_size(type->dtype);
    for (int i = 0; i < rank; i++) {
        if (extents[i] < -may_be_open || (bytes *= extents[i] > 0 ? (double)extents[i] : 1) > MAX_TENSOR_BYTES)
            return REFUSE(b, "an extent of %ld is negative, or makes the tensor too large", extents[i]);
        shape_append(&type->shape, dim_constant(&b->module->dims, extents[i]));
    }
    return true;
}

// A copy of the data that the module owns, or null after an error.
static const void *take_tensor(const Builder *b, const irc_tensor *tensor, Type *type) {
    if (b->module->errors || !tensor || tensor->on_gpu) {
        REFUSE(b, "the tensor is null, or on a GPU");
        return NULL;
    }
    if (!take_type(b, tensor->dtype, tensor->rank, tensor->shape, false, type))
        return NULL;
    const Dim *bytes = dim_times(volume(b->module, type->shape), dtype_size(type->dtype));
    void *data =
        tensor->data || !dim_value(bytes) || REFUSE(b, "the tensor has no data") ? allocate(b->module, bytes) : NULL;
    return data && tensor->data ? memcpy(data, tensor->data, (size_t)dim_value(bytes)) : data;
}

static Value *build_parameter(Builder *b, const char *name, const irc_tensor *tensor) {
    Type type;
    const void *data = take_tensor(b, tensor, &type);
    if (!data)
        return NULL;
    Op *op = build_op(b, OP_PARAMETER);
    set_string(op, "parameter_name", module_text(b->module, "%s", name));
    op->weights = data;
    op_add_result(op, type);
    return infer_op(op) ? result(op, 0) : NULL;
}

irc_value *irc_add_parameter(irc_rewriter *rewriter, const char *name, const irc_tensor *tensor) {
    Module *module = rewriter->module;
    if (!may_change_model(rewriter) || !is_new_name(rewriter, name, IS_PARAMETER) ||
        (module->is_lowered && !REFUSE(rewriter, "after lower_to_core there are constants, and no parameters")))
        return NULL;
    return build_parameter(&(Builder){module, module->body, module->body->first, rewriter->location}, name, tensor);
}

// One past the highest, since a program that has been printed and read again has some already.
static const char *new_constant_name(Module *module) {
    static const char prefix[] = "constant.";
    long next = 0;
    for (Op *op = NULL; (op = irc_next_parameter(module, op));)
        if (text_starts_with(parameter_name(op), prefix)) {
            long number = strtol(parameter_name(op) + strlen(prefix), NULL, 10);
            next = number >= next && number < LONG_MAX ? number + 1 : next;
        }
    return module_text(module, "%s%ld", prefix, next);
}

irc_value *irc_build_constant(irc_rewriter *rewriter, const irc_tensor *tensor) {
    if (!may_build(rewriter))
        return NULL;
    if (!rewriter->module->is_lowered)
        return build_parameter(rewriter, new_constant_name(rewriter->module), tensor);
    Type type;
    const void *data = take_tensor(rewriter, tensor, &type);
    return data ? build_constant(rewriter, type, data) : NULL;
}

// A program may mention one parameter several times.
static bool set_parameter(const Op *parameter, Type type, const void *data) {
    for (Op *op = NULL; (op = irc_next_parameter(parameter->module, op));) {
        if (!text_equal(parameter_name(op), parameter_name(parameter)))
            continue;
        op->module->edits++;
        op->weights = data;
        result(op, 0)->type = type;
        result(op, 0)->declared = NULL;
        expect_new_types(op);
        if (!infer_op(op))
            return false;
    }
    return true;
}

bool irc_set_data(irc_rewriter *rewriter, irc_value *weight, const irc_tensor *tensor) {
    Type type;
    const void *data = may_change_model(rewriter) && may_use(rewriter, weight, "the weight")
                           ? take_tensor(rewriter, tensor, &type)
                           : NULL;
    if (!data)
        return false;
    if (has_trait(weight->op, IS_PARAMETER))
        return set_parameter(weight->op, type, data);
    if (!is_constant(weight))
        return REFUSE(rewriter, "%%%s is neither a parameter nor a core.constant, so it has no data to set",
                      value_name(weight));
    if (!type_equal(&weight->type, &type))
        return REFUSE(weight->op, "%%%s is %s, and must stay so after the lowering, but becomes %s", value_name(weight),
                      type_of(weight), type_text(rewriter->module, &type));
    attr_set(weight->op, (Attr){"data", ATTR_DATA, .data = data});
    return true;
}
