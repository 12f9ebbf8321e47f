#include "ir/print.h"

#include "ir/formula.h"

#include <math.h>
#include <stdlib.h>

typedef struct {
    Module *module;
    FILE *out;
    enum { OPEN_EXTENTS, BRIEF_EXTENTS, EXACT_EXTENTS } extents;
    bool shows_all_data;
    FormulaPrinter formulas;
} Printer;

bool may_have_lost_digits(const char *spelling) {
    if (!strstr(spelling, "e+"))
        return false;
    char printed[32];
    snprintf(printed, sizeof printed, "%g", strtod(spelling, NULL));
    return text_equal(printed, spelling);
}

// The number as text that reads back exactly, and does not look rounded.
static const char *exact_real_text(Arena *arena, double number) {
    const char *text = real_text(arena, number), *plus = strchr(text, '+');
    if (!may_have_lost_digits(text))
        return text;
    return fabs(number) < 1e15 ? arena_printf(arena, "%.1f", number)
                               : arena_printf(arena, "%.*s%s", (int)(plus - text), text, plus + 1);
}

static const char *spell_dim(Printer *p, const Dim *dim) {
    return p->extents == EXACT_EXTENTS ? formula_of_dim(&p->formulas, dim) : dim_text(dim);
}

static const char *spell_type(Printer *p, const Type *type) {
    Arena *arena = &p->module->arena;
    const char *text = "";
    switch (type->kind) {
    case TYPE_NONE: return "<<NULL TYPE>>";
    case TYPE_UNSUPPORTED: return type->spelling;
    case TYPE_ARRAY:
        return arena_printf(arena, "%s<%s>", p->module->dialect->array_type,
                            type->dtype ? dtype_name(type->dtype) : "");
    case TYPE_LIST:
        FOR_EACH (item, type->items)
            text = text_append(arena, text, ",", spell_type(p, *item));
        return arena_printf(arena, "vec[%s]", text);
    default: break;
    }
    for (int i = 0; i < type->shape.rank; i++) {
        const Dim *dim = type->shape.dims[i];
        if (dim_is_constant(dim) || p->extents == OPEN_EXTENTS)
            text = arena_printf(arena, "%s%ldx", text, dim_is_constant(dim) ? dim_value(dim) : -1);
        else
            text = arena_printf(arena, "%s(%s)x", text, spell_dim(p, dim));
    }
    return arena_printf(arena, "tensor<%s%s>", text, dtype_name(type->dtype));
}

const char *type_text(Module *module, const Type *type) {
    return spell_type(&(Printer){module, .extents = BRIEF_EXTENTS}, type);
}

const char *open_type_text(Module *module, const Type *type) {
    return spell_type(&(Printer){module, .extents = OPEN_EXTENTS}, type);
}

static void print_data(Printer *p, const Value *value, const void *data) {
    int64_t count = dim_value(element_count(value));
    if (!data || (count > MOST_ELEMENTS_SHOWN && !p->shows_all_data)) {
        fputs("<data>", p->out);
        return;
    }
    fputc('[', p->out);
    for (int64_t i = 0; i < count; i++) {
        Scalar element = scalar_load(data, i, dtype(value));
        fputs(i ? "," : "", p->out);
        if (dtype_is_float(dtype(value)))
            fprintf(p->out, "%.*g", dtype(value) == DT_F64 ? 17 : 9, element.real);
        else
            fprintf(p->out, "%ld", element.integer);
    }
    fputc(']', p->out);
}

// Outside core ops, nothing is escaped but quotes.
static void print_plain_string(const char *text, FILE *out) {
    fputc('"', out);
    for (; *text; text++)
        fprintf(out, "%s%c", *text == '"' ? "\\" : "", *text);
    fputc('"', out);
}

// `op` may be null for an attribute that is not data.
static void print_attr_value(Printer *p, const Op *op, const Attr *attr) {
    FILE *out = p->out;
    switch (attr->kind) {
    case ATTR_BOOL: fputs(attr->integer ? "true" : "false", out); break;
    case ATTR_INT: fprintf(out, "%ld", attr->integer); break;
    case ATTR_REAL: fputs(exact_real_text(&p->module->arena, attr->real), out); break;
    case ATTR_WORD: fputs(attr->text, out); break;
    case ATTR_DIM: fputs(spell_dim(p, attr->dim), out); break;
    case ATTR_EXPR:
        fputs(op ? formula_of_expr(&p->formulas, loops_of(op, attr->name), attr->expr) : "an expression", out);
        break;
    case ATTR_DATA: print_data(p, result(op, 0), attr->data); break;
    case ATTR_STRING:
        if (op && is_core(op))
            fputs(quoted_text(&p->module->arena, attr->text), out);
        else
            print_plain_string(attr->text, out);
        break;
    case ATTR_LIST:
        fputc('[', out);
        FOR_EACH (item, attr->list) {
            fputs(item == attr->list.items ? "" : ",", out);
            print_attr_value(p, op, item);
        }
        fputc(']', out);
    }
}

const char *attr_value_text(Module *module, const Attr *attr) {
    char text[80] = "";
    FILE *out = fmemopen(text, sizeof text - 1, "w");
    if (out) {
        print_attr_value(&(Printer){module, out, .extents = BRIEF_EXTENTS}, NULL, attr);
        fclose(out);
    }
    return module_text(module, "%s%s", text, strlen(text) >= sizeof text - 2 ? "..." : "");
}

static void print_values(Printer *p, const Values *values, int first) {
    for (int i = first; i < values->count; i++) {
        Value *value = values->items[i];
        fprintf(p->out, "%s%s%s", i > first ? ", " : "", value ? "%" : "",
                value ? value_name(value) : "<<NULL VALUE>>");
    }
}

static void print_type_of(Printer *p, const Value *value) {
    fprintf(p->out, "%s%s%s", value && value->memory ? value->memory : "", value && value->memory ? "_" : "",
            spell_type(p, value ? &value->type : &(Type){0}));
}

static void print_types(Printer *p, const Values *values) {
    for (int i = 0; i < values->count; i++) {
        fputs(i ? ", " : "", p->out);
        print_type_of(p, values->items[i]);
    }
}

static int compare_names(const void *a, const void *b) {
    return strcmp(((const Attr *)a)->name, ((const Attr *)b)->name);
}

static void print_attrs(Printer *p, const Op *op) {
    Attr *sorted = NEW(&p->module->arena, Attr, op->attrs.count);
    for (int i = 0; i < op->attrs.count; i++)
        sorted[i] = op->attrs.items[i];
    qsort(sorted, (size_t)op->attrs.count, sizeof *sorted, compare_names);
    fputs(" {", p->out);
    for (int i = 0; i < op->attrs.count; i++) {
        fprintf(p->out, "%s%s:", i ? "," : "", sorted[i].name);
        print_attr_value(p, op, &sorted[i]);
    }
    fputc('}', p->out);
}

static void print_block(Printer *p, const Block *block, int depth);

static void print_op(Printer *p, const Op *op, int depth) {
    FILE *out = p->out;
    fprintf(out, "%*s(", 4 * depth, "");
    print_values(p, &op->results, 0);
    fprintf(out, ") = \"%s\" (", op->name);
    if (is_loop(op))
        fprintf(out, "cond=%%%s, inputs=", value_name(operand(op, 0)));
    print_values(p, &op->operands, is_loop(op));
    fputc(')', out);
    if (!is_loop(op))
        print_attrs(p, op);
    if (!op->blocks.count) {
        fputs(" : (", out);
        print_types(p, &op->operands);
        fputc(')', out);
    }
    if (!is_loop(op)) {
        fputs(op->results.count ? " -> " : " ->", out);
        print_types(p, &op->results);
    }
    for (int i = 0; i < op->blocks.count; i++) {
        fputs(i ? " else " : " ", out);
        print_block(p, op->blocks.items[i], depth);
    }
    fputc('\n', out);
}

// The arguments of a lowered loop bring symbols, so they show their types.
static void print_args(Printer *p, Values args, int depth) {
    for (int i = 0; i < args.count; i++) {
        fprintf(p->out, "%*s%s%%%s", i ? 0 : 4 * depth, "", i ? ", " : "^", value_name(args.items[i]));
        if (p->module->is_lowered) {
            fputs(": ", p->out);
            print_type_of(p, args.items[i]);
        }
    }
    fputs(args.count ? "\n" : "", p->out);
}

static void print_block(Printer *p, const Block *block, int depth) {
    fputs("{\n", p->out);
    print_args(p, block->args, depth);
    FOR_OPS (op, block)
        print_op(p, op, depth + 1);
    for (int i = 0; !block->owner && i < p->formulas.definitions.count; i++)
        fprintf(p->out, "    where %s\n", p->formulas.definitions.items[i]);
    fprintf(p->out, "%*s}", 4 * depth, "");
}

static void name_apart(Map *taken, Values values) {
    FOR_EACH (each, values) {
        Value *value = *each;
        if (value->name && map_find_text(taken, value->name))
            value->name = NULL;
        map_put_text(&module_of(value)->arena, taken, value_name(value), value);
    }
}

void name_values(Module *module) {
    Map taken = {0};
    FOR_ALL (op, list_ops(&module->scratch, module->body, 0)) {
        name_apart(&taken, (*op)->results);
        FOR_EACH (block, (*op)->blocks)
            name_apart(&taken, (*block)->args);
    }
}

void print_module(Module *module, bool shows_all_data, FILE *out) {
    name_values(module);
    Printer p = {module, out, module->is_lowered ? EXACT_EXTENTS : OPEN_EXTENTS, shows_all_data, {.module = module}};
    print_block(&p, module->body, 0);
    fputc('\n', out);
}
