// The inputs, attributes and outputs of the op being translated.
#include "ir/paddle/legacy/translator.h"
#include "ir/print.h"

void refuse(Translator *t, const char *format, ...) {
    WITH_ARGUMENTS(format, const char *message = arena_vprintf(&t->module->arena, format, arguments));
    if (!t->has_failed)
        error_at(t->module, t->b.location, "%s", message);
    t->has_failed = true;
}

static Attr whole(int64_t number) { return (Attr){.kind = ATTR_INT, .integer = number}; }
static Attr real(double number) { return (Attr){.kind = ATTR_REAL, .real = number}; }
static Attr string(const char *text) { return (Attr){.kind = ATTR_STRING, .text = text}; }
static Attr scalar(const Saved__Scalar *s) { return s->has_real ? real(s->real) : whole(s->integer | s->truth); }

static Attr value_of_attribute(Arena *arena, const Saved__Attribute *a) {
    if (a->has_truth)
        return (Attr){.kind = ATTR_BOOL, .integer = a->truth};
    if (a->has_i32 || a->has_i64)
        return whole(a->has_i32 ? a->i32 : a->i64);
    if (a->has_f32 || a->has_f64)
        return real(a->has_f32 ? a->f32 : a->f64);
    if (a->text || a->scalar)
        return a->text ? string(a->text) : scalar(a->scalar);
    Attr attr = {.kind = ATTR_LIST};
#define ADD_ITEMS(member, convert)                                                                                     \
    for (size_t i = 0; i < a->n_##member; i++)                                                                         \
    PUSH(arena, attr.list, convert(a->member[i]))
    ADD_ITEMS(i32s, whole);
    ADD_ITEMS(i64s, whole);
    ADD_ITEMS(truths, whole);
    ADD_ITEMS(f32s, real);
    ADD_ITEMS(f64s, real);
    ADD_ITEMS(texts, string);
    ADD_ITEMS(scalars, scalar);
    return attr;
}

static void add_field(Translator *t, Field field, char *const *names, size_t count) {
    for (size_t i = 0; i < count; i++)
        PUSH(&t->module->arena, field.variables, find_variable(t, t->scope, names[i]));
    if (count || field.role == ATTRIBUTE)
        PUSH(&t->module->arena, t->op.fields, field);
}

void read_fields(Translator *t) {
    const Saved__Op *op = t->op.saved;
    for (size_t i = 0; i < op->n_inputs; i++)
        add_field(t, (Field){op->inputs[i]->name, .role = INPUT}, op->inputs[i]->variables, op->inputs[i]->n_variables);
    for (size_t i = 0; i < op->n_attributes; i++) {
        const Saved__Attribute *a = op->attributes[i];
        if (!text_starts_with(a->name, "op_")) // where and why Python made the op
            add_field(t, (Field){a->name, ATTRIBUTE, .attr = value_of_attribute(&t->module->arena, a)},
                      a->variable ? &a->variable : a->variables, a->variable ? 1 : a->n_variables);
    }
    for (size_t i = 0; i < op->n_outputs; i++)
        add_field(t, (Field){op->outputs[i]->name, .role = OUTPUT}, op->outputs[i]->variables,
                  op->outputs[i]->n_variables);
}

// They choose among Paddle's kernels, serve training, or are notes that its quantisers leave for other engines.
static bool is_inert(const char *name) {
    static const char names[] =
        "use_cudnn use_mkldnn use_onednn use_quantizer use_addto mkldnn_data_type onednn_data_type force_fp32_output "
        "force_cpu place_type workspace_size_MB exhaustive_search is_test data_format x_data_format y_data_format "
        "in_dtype fix_seed seed moving_rate is_sparse is_distributed remote_prefetch grad_inplace entry table_class "
        "trainer_id slot fuse_brelu_threshold Scale_in Scale_in_eltwise Scale_weights Scale_out Scale_x Scale_y "
        "scale_x scale_y scale_out with_quant_attr skip_quant quantization_type bit_length activation_bits weight_bits "
        "enable_int8 support_int8 Input_scale X_scale weight_scale skip_eager_deletion_vars struct_name";
    return text_is_one_of(name, names) || text_ends_with(name, "_threshold") || name[0] == '@' || name[0] == '_';
}

static bool is_unset(const Field *field) {
    const Attr *attr = &field->attr;
    return !field->variables.count && (attr->kind == ATTR_LIST     ? !attr->list.count
                                       : attr->kind == ATTR_STRING ? !*attr->text
                                                                   : !attr_number(attr));
}

// Paddle passes over attributes that it does not know, and tools leave their notes so.
void check_fields_taken(Translator *t) {
    Declarations *declarations = MODULE_TABLE(t->module, Declarations);
    FOR_EACH (field, t->op.fields) {
        if (field->is_taken || field->role == OUTPUT ||
            (field->role == ATTRIBUTE && (is_inert(field->name) || is_unset(field))))
            continue;
        if (field->variables.count)
            refuse(t, "its input '%s' is not supported", field->name);
        else if (text_starts_with(field->name, "fuse"))
            refuse(t, "attribute '%s' is %s, as in a model that Paddle has optimised for one device; give the export",
                   field->name, attr_value_text(t->module, &field->attr));
        else if (!t->has_failed && !declarations->has_warned) {
            op_warning(&(Op){.module = t->module, .location = t->b.location},
                       "attribute '%s' is not one that Paddle 2.6 reads here, and is ignored", field->name);
            declarations->has_warned = true;
        }
    }
}

Field *take(Translator *t, int role, const char *name) {
    FOR_EACH (field, t->op.fields)
        if ((int)field->role == role && text_equal(field->name, name)) {
            field->is_taken = true;
            return field;
        }
    return NULL;
}

Values values_of(Translator *t, const Field *field) {
    Values values = {0};
    for (int i = 0; field && i < field->variables.count; i++)
        PUSH(&t->module->arena, values, read_variable(t, field->variables.items[i]));
    return values;
}

Values inputs(Translator *t, const char *slot) { return values_of(t, take(t, INPUT, slot)); }

Value *optional_input(Translator *t, const char *slot) {
    Values values = inputs(t, slot);
    if (values.count > 1)
        refuse(t, "its input '%s' has %d variables, but must have one", slot, values.count);
    return values.count ? values.items[0] : NULL;
}

Value *input(Translator *t, const char *slot) {
    Value *value = optional_input(t, slot);
    if (!value)
        refuse(t, "its input '%s' is missing", slot);
    return value;
}

const Variable *variable_in(Translator *t, int role, const char *slot) {
    static const Variable none = {.name = ""};
    const Field *field = take(t, role, slot);
    return field ? field->variables.items[0] : &none;
}

void set_output(Translator *t, const char *slot, Value *value) {
    Field *field = take(t, OUTPUT, slot);
    if (!field)
        return;
    field->values = (Values){0};
    PUSH(&t->module->arena, field->values, value);
}

static const Attr *attribute_of(Translator *t, const char *name, bool is_text) {
    const Field *field = take(t, ATTRIBUTE, name);
    if (!field || (field->attr.kind != ATTR_LIST && (field->attr.kind == ATTR_STRING) == is_text))
        return field ? &field->attr : NULL;
    refuse(t, "attribute '%s' must be a %s", name, is_text ? "string" : "constant number");
    return NULL;
}

int64_t integer_attribute(Translator *t, const char *name, int64_t fallback) {
    const Attr *attr = attribute_of(t, name, false);
    if (attr && (attr->kind == ATTR_REAL || attr->integer != (int32_t)attr->integer))
        refuse(t, "attribute '%s' is %s, but must be an integer of 32 bits", name, attr_value_text(t->module, attr));
    return attr && !t->has_failed ? attr->integer : fallback;
}

double real_attribute(Translator *t, const char *name, double fallback) {
    const Attr *attr = attribute_of(t, name, false);
    return attr ? attr_number(attr) : fallback;
}

const char *text_attribute(Translator *t, const char *name, const char *fallback) {
    const Attr *attr = attribute_of(t, name, true);
    return attr ? attr->text : fallback;
}

Attrs numbers_attribute(Translator *t, const char *name, int count) {
    Field *field = take(t, ATTRIBUTE, name);
    Attrs items = attr_items(field ? &field->attr : NULL);
    bool fits = field && !field->variables.count && (count < 0 || items.count == count);
    FOR_EACH (item, items)
        fits &= item->kind != ATTR_STRING;
    if (fits)
        return items;
    refuse(t, "attribute '%s' must be a list of%s numbers", name,
           count < 0 ? "" : module_text(t->module, " %d", count));
    return (Attrs){NEW(&t->module->arena, Attr, count + 1), count < 0 ? 0 : count, 0};
}
