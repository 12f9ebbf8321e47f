// A node that holds no graph becomes one op, in the form that the newest opset gives it.
#include "ir/onnx/reader.h"

// What an op meant before an opset changed it, as the defaults of the new form's attributes.
static const struct {
    const char *ops;
    int changed_in;
    Attr attr;
} old_defaults[] = {
    {"Softmax LogSoftmax Hardmax", 13, {"axis", ATTR_INT, .integer = 1}},
    {"Softmax LogSoftmax Hardmax", 13, {"flatten", ATTR_INT, .integer = 1}},
    {"RoiAlign", 16, {"coordinate_transformation_mode", ATTR_STRING, .text = "output_half_pixel"}},
    {"DFT", 20, {"axis", ATTR_INT, .integer = 1}},
    {"HammingWindow", 29, {"alpha", ATTR_REAL, .real = 25.0 / 46}},
    {"HammingWindow", 29, {"beta", ATTR_REAL, .real = 21.0 / 46}},
};

static const char *text_of(Module *module, ProtobufCBinaryData bytes) {
    return bytes.len ? arena_copy_text(&module->arena, (const char *)bytes.data, bytes.len) : "";
}

// A list of strings is one string, with commas. What irc has no kind for is a word, which no op takes.
static Attr attr_of(Module *module, const Onnx__Attribute *a) {
    Attr attr = {module_text(module, "%s", a->name), .kind = ATTR_LIST};
    switch (a->kind) {
    case HOLDS_REAL: return (Attr){attr.name, ATTR_REAL, .real = a->real};
    case HOLDS_INTEGER: return (Attr){attr.name, ATTR_INT, .integer = a->integer};
    case HOLDS_TEXT: return (Attr){attr.name, ATTR_STRING, .text = text_of(module, a->text)};
    case HOLDS_REALS:
        for (size_t i = 0; i < a->n_reals; i++)
            PUSH(&module->arena, attr.list, (Attr){.kind = ATTR_REAL, .real = a->reals[i]});
        return attr;
    case HOLDS_INTEGERS:
        for (size_t i = 0; i < a->n_integers; i++)
            PUSH(&module->arena, attr.list, (Attr){.kind = ATTR_INT, .integer = a->integers[i]});
        return attr;
    case HOLDS_TEXTS: {
        VEC(char) joined = {0};
        for (size_t i = 0; i < a->n_texts; i++)
            for (size_t k = 0; k <= a->texts[i].len; k++)
                PUSH(&module->arena, joined,
                     (char)(k < a->texts[i].len  ? a->texts[i].data[k]
                            : i + 1 < a->n_texts ? ','
                                                 : 0));
        return (Attr){attr.name, ATTR_STRING, .text = joined.count ? joined.items : ""};
    }
    default: return (Attr){attr.name, ATTR_WORD, .text = "<#AttrNotImplemented>"};
    }
}

static bool set_attribute(Op *op, Attr attr) {
    if (attr_find(op, attr.name))
        return op_error(op, "attribute '%s' is given twice", attr.name);
    if (attr.kind == ATTR_INT && text_equal(attribute_kind(op, attr.name), "dtype")) {
        if (attr.integer && !element_dtype(attr.integer))
            return op_error(op, "attribute '%s' names the type %s, which is not supported", attr.name,
                            element_name(attr.integer));
        attr =
            (Attr){attr.name, ATTR_WORD, .text = attr.integer ? dtype_name(element_dtype(attr.integer)) : "Undefined"};
    }
    attr_set(op, attr);
    return true;
}

// Older opsets have as attributes much that is now an operand.
static bool read_attribute(Reader *r, Op *op, const Onnx__Attribute *attribute) {
    const char *name =
        text_equal(op->name, "onnx.Pad") && text_equal(attribute->name, "value") ? "constant_value" : attribute->name;
    int index = signature_index(op->kind->operands, name);
    if (index < 0 || operand(op, index))
        return set_attribute(op, attr_of(r->module, attribute));
    Builder b = builder_before(op);
    while (op->operands.count <= index)
        op_add_operand(op, NULL);
    op_set_operand(op, index, read_attribute_tensor(r, &b, attribute, NULL));
    return operand(op, index);
}

static void apply_old_defaults(Op *op, const char *name, int64_t opset) {
    for (int i = 0; i < COUNT(old_defaults); i++) {
        Attr attr = old_defaults[i].attr;
        if (opset < old_defaults[i].changed_in && text_is_one_of(name, old_defaults[i].ops) &&
            !attr_find(op, attr.name) && !operand(op, signature_index(op->kind->operands, attr.name) & INT32_MAX))
            attr_set(op, attr);
    }
}

static bool read_constant(Scope *scope, Node *node) {
    Module *module = scope->reader->module;
    if (node->attributes.count != 1 || node->text->n_outputs != 1)
        return error_at(module, node->location, "it must have one attribute and one output");
    PUSH(&module->scratch, node->outputs,
         read_attribute_tensor(scope->reader, scope->builder, node->attributes.items, node->text->outputs[0]));
    return node->outputs.items[0];
}

// After the result's scale and zero point, each piece comes with its own. They become one list of floats.
static Values with_pieces_decoded(Builder *b, Values inputs) {
    Arena *scratch = &b->module->scratch;
    Values operands = {0}, pieces = {0};
    for (int i = 0; i < inputs.count && i < 2; i++)
        PUSH(scratch, operands, inputs.items[i]);
    for (int i = 2; i < inputs.count; i += 3)
        PUSH(scratch, pieces,
             build_named(b, "onnx.DequantizeLinear", inputs.count - i < 3 ? inputs.count - i : 3, inputs.items + i));
    PUSH(scratch, operands, build_named(b, OP_COMBINE->name, pieces.count, pieces.items));
    return operands;
}

bool read_plain_node(Scope *scope, Node *node) {
    Reader *r = scope->reader;
    Module *module = r->module;
    Builder *b = scope->builder;
    const char *name = node->location.op_name;
    bool is_standard = text_starts_with(name, "onnx.");
    b->location = node->location;
    if (text_equal(name, "onnx.Constant"))
        return read_constant(scope, node);
    if (is_standard)
        name = module_text(module, "onnx.%s",
                           text_equal(node->text->op, "Resize") && scope->opset < 11 ? "Upsample" : node->text->op);
    const OpKind *kind = op_kind_named(module, name);
    kind = kind->traits & (IS_CORE | (IS_STRUCTURE & ~HAS_EFFECT)) ? OP_UNKNOWN : kind;
    r->lacks_any |= kind == OP_UNKNOWN;
    Values inputs = node->inputs;
    while (inputs.count && !inputs.items[inputs.count - 1])
        inputs.count--;
    if (text_equal(name, "com.microsoft.QLinearConcat"))
        inputs = with_pieces_decoded(b, inputs);
    Value *list = signature_has_mark(kind->operands, 0, '[')
                      ? build_named(b, OP_COMBINE->name, inputs.count, inputs.items)
                      : NULL;
    Op *op = build_op(b, kind);
    op->name = name;
    FOR_ALL (input, list ? ((Values){&list, 1, 0}) : inputs)
        op_add_operand(op, *input);
    size_t results = node->text->n_outputs;
    while (results > 1 && !*node->text->outputs[results - 1] && *kind->results != '.')
        results--;
    while (results--)
        PUSH(&module->scratch, node->outputs, op_add_result(op, (Type){0}));
    FOR_EACH (attribute, node->attributes)
        if (!read_attribute(r, op, attribute))
            return false;
    if (is_standard)
        apply_old_defaults(op, node->text->op, scope->opset);
    if (text_ends_with(name, ".QuantizeLinear") && map_find_bits(&r->elements, operand(op, 2)))
        set_int(op, "output_dtype", (int64_t)map_find_bits(&r->elements, operand(op, 2)));
    if (text_ends_with(name, ".GatherBlockQuantized"))
        set_int(op, "code", (int64_t)map_find_bits(&r->elements, operand(op, 0)));
    return true;
}

static bool casts_to_float(const Op *op) {
    const Attr *to = text_equal(op->name, "onnx.Cast") ? attr_find(op, "to") : NULL;
    return to && to->kind == ATTR_WORD && dtype_computed(dtype_from_name(to->text)) == DT_F32;
}

// Quantisers add a conv's bias in integers first.
static bool becomes_floats(const Value *sums, bool may_get_bias) {
    for (int i = 0; sums && i < sums->users.count; i++) {
        Op *user = sums->users.items[i];
        if (!casts_to_float(user) &&
            !(may_get_bias && text_equal(user->name, "onnx.Add") && becomes_floats(result(user, 0), false)))
            return false;
    }
    return sums;
}

void relax_integer_products(Module *module) {
    FOR_ALL (op, list_ops(&module->scratch, module->body, 0))
        if (text_is_one_of((*op)->name, "onnx.MatMulInteger onnx.ConvInteger") && *attribute_kind(*op, "may_round") &&
            becomes_floats(result(*op, 0), true))
            set_bool(*op, "may_round", true);
}
