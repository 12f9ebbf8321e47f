// From the file to its blocks and variables, and then op by op.
#include "ir/limits.h"
#include "ir/paddle/legacy/pdmodel.h"
#include "ir/paddle/legacy/translator.h"
#include "ir/paddle/paddle.h"

#include <ctype.h>
#include <stdlib.h>

enum { DENSE_TENSOR = 7, TENSOR_ARRAY = 13 }; // kinds of variable

typedef struct {
    Block *outline;
} Origin;

Block *pdmodel_outline(Module *module) { return MODULE_TABLE(module, Origin)->outline; }

// The walk before the translation.
typedef struct {
    Translator *t;
    size_t block_count;
    Map parameters; // by name
    Variables persistent;
    bool lacks_any;
    int op_count;
} Survey;

static Variable *declare(Survey *s, const Saved__Variable *saved) {
    Module *module = s->t->module;
    const Saved__Sequences *dense = saved->type->kind == DENSE_TENSOR ? saved->type->dense : NULL;
    bool is_parameter = dense && saved->is_persistable;
    if (is_parameter && map_find_text(&s->parameters, saved->name))
        return map_find_text(&s->parameters, saved->name);
    Variable *variable = NEW(&module->arena, Variable, 1);
    *variable = (Variable){saved->name, .type.kind = saved->type->kind == TENSOR_ARRAY ? TYPE_ARRAY : TYPE_NONE};
    if (dense) {
        variable->type = saved_type(module, dense->tensor);
        variable->levels_of_sequences = dense->levels;
    }
    if (is_parameter) {
        variable->parameter = make_op(s->t, "builtin.parameter parameter_name=%s", saved->name);
        result(variable->parameter, 0)->declared = &variable->type;
        assign_variable(s->t, variable, result(variable->parameter, 0));
        map_put_text(&module->arena, &s->parameters, saved->name, variable);
        PUSH(&module->arena, s->persistent, variable);
    }
    return variable;
}

// Pruning drops the declarations of some outputs that nothing reads.
Variable *find_variable(Translator *t, const Scope *scope, const char *name) {
    for (; scope; scope = scope->outer)
        if (map_find_text(&scope->by_name, name))
            return map_find_text(&scope->by_name, name);
    Variable *variable = NEW(&t->module->arena, Variable, 1);
    variable->name = name;
    map_put_text(&t->module->arena, &t->scopes[0].by_name, name, variable);
    return variable;
}

static void note_assignment(Translator *t, Scope *scope, Variable *variable) {
    for (; scope->outer && (variable->parameter || map_find_text(&scope->by_name, variable->name) != variable);
         scope = scope->outer) {
        if (!map_find_pointer(&scope->is_assigned, variable))
            PUSH(&t->module->arena, scope->assigned, variable);
        map_put_pointer(&t->module->arena, &scope->is_assigned, variable, variable);
    }
}

static void add_to_outline(Survey *s, const Scope *scope, const Saved__Op *saved, Location location) {
    Module *module = s->t->module;
    bool feeds = text_equal(saved->type, "feed"), fetches = text_is_one_of(saved->type, "fetch fetch_v2");
    bool is_known = recipe_for(module, saved->type).name;
    Op *op = build_op(&(Builder){module, pdmodel_outline(module), NULL, location}, feeds      ? OP_FEED
                                                                                   : fetches  ? OP_FETCH
                                                                                   : is_known ? OP_ASSIGN
                                                                                              : OP_UNKNOWN);
    op->name = saved->type;
    s->lacks_any |= !is_known;
    size_t ports = feeds ? saved->n_outputs : fetches ? saved->n_inputs : 0;
    if (!ports || !(feeds ? saved->outputs : saved->inputs)[0]->n_variables)
        return;
    Variable *variable = find_variable(s->t, scope, (feeds ? saved->outputs : saved->inputs)[0]->variables[0]);
    set_string(op, "name", variable->name);
    op_add_result(op, (Type){0})->declared = &variable->type;
}

static bool survey_block(Survey *s, const Saved__Program *program, int64_t index, Scope *outer, int depth) {
    Translator *t = s->t;
    Scope *scope = &t->scopes[index];
    *scope = (Scope){program->blocks[index], .outer = outer};
    for (size_t i = 0; i < scope->saved->n_variables; i++) {
        Variable *variable = declare(s, scope->saved->variables[i]);
        map_put_text(&t->module->arena, &scope->by_name, variable->name, variable);
        PUSH(&t->module->arena, scope->own, variable);
    }
    for (size_t i = 0; i < scope->saved->n_ops; i++) {
        const Saved__Op *op = scope->saved->ops[i];
        Location location = {.position = s->op_count + 1, .op_name = op->type};
        int64_t inner = block_of(op);
        if (!count_op(t->module, location, &s->op_count))
            return false;
        add_to_outline(s, scope, op, location);
        if (inner >= (int64_t)s->block_count)
            return error_at(t->module, location, "the file lacks its block, number %ld; is it cut short?", inner);
        if (inner >= 0 && t->scopes[inner].saved)
            return error_at(t->module, location, "its block, number %ld, is also that of another op", inner);
        if (inner >= 0 && depth == MAX_NESTING)
            return error_at(t->module, location, "blocks are nested more than %d deep", MAX_NESTING);
        if (inner >= 0 && !survey_block(s, program, inner, scope, depth + 1))
            return false;
        for (size_t j = 0; inner < 0 && j < op->n_outputs; j++) // what an op with a block lists is not to be trusted
            for (size_t k = 0; k < op->outputs[j]->n_variables; k++)
                note_assignment(t, scope, find_variable(t, scope, op->outputs[j]->variables[k]));
    }
    return true;
}

void open_next_op(Translator *t) {
    const Saved__Op *saved = t->scope->saved->ops[t->next++];
    t->op = (OldOp){saved, .location = {.position = ++t->op_count, .op_name = saved->type}};
    t->b.location = t->op.location;
    read_fields(t);
}

// Before 2.5 Paddle had no rank 0, and declared one element where these ops now give a scalar.
static bool may_give_scalar(const Op *op) {
    static const char names[] =
        "slice split squeeze sum mean max min prod all any amax amin argmax argmin mean_all numel matmul dot p_norm "
        "dist "
        "logsumexp frobenius_norm l1_norm trace equal_all allclose is_empty gather_nd kthvalue mode median einsum";
    return *op->kind->name && text_is_one_of(strchr(op->kind->name, '.') + 1, names);
}

// Inference gives the types. The declared one goes only to ops that cannot do without, as a hint.
static Value *as_declared(Translator *t, Value *value, const Type *declared) {
    static const Type scalar = {.kind = TYPE_TENSOR};
    if (!value->op || value->op->location.position != t->op.location.position || declared->kind != TYPE_TENSOR)
        return value;
    if (text_is_one_of(value->op->name, "pd_op.squeeze pd_op.array_read pd_op.slice_array_dense pd_op.array_to_tensor"))
        value->declared = declared;
    add_doubt(value, DOUBT_ALL);
    if (declared->shape.rank != 1 || !dim_is(declared->shape.dims[0], 1) || !may_give_scalar(value->op))
        return value;
    Field *axes = take(t, ATTRIBUTE, "axes");
    int squeezed = attr_items(axes ? &axes->attr : NULL).count;
    if (value->declared && (!squeezed || squeezed == input_rank(t, "X")))
        value->declared = &scalar;
    return make(t, "reshape %v [-1]", value);
}

void name_after(Module *module, Value *value, const char *variable) {
    char *name = module_text(module, "%s", variable);
    for (char *c = name; *c; c++)
        *c = isalnum((unsigned char)*c) || *c == '.' ? *c : '_';
    if (!value->name && *name && !isdigit((unsigned char)*name))
        value->name = name;
}

void close_op(Translator *t) {
    check_fields_taken(t);
    FOR_EACH (field, t->op.fields)
        for (int i = 0; !t->has_failed && i < field->values.count && i < field->variables.count; i++) {
            Variable *variable = field->variables.items[i];
            Value *value = as_declared(t, field->values.items[i], &variable->type);
            name_after(t->module, value, variable->name);
            inherit_lengths(t, value);
            assign_variable(t, variable, value);
        }
}

void translate_scope(Translator *t, Scope *scope, Block *block) {
    Translator outer = *t;
    t->scope = scope, t->b.block = block, t->next = 0;
    FOR_EACH (variable, scope->own)
        if ((*variable)->type.kind == TYPE_ARRAY)
            assign_variable(t, *variable, make(t, "create_array"));
    while (!t->has_failed && t->next < scope->saved->n_ops) {
        open_next_op(t);
        Recipe recipe = recipe_for(t->module, t->op.saved->type);
        if (recipe.translate)
            recipe.translate(t, &recipe);
        else
            follow(t, &recipe);
        close_op(t);
    }
    t->scope = outer.scope, t->b = outer.b, t->next = outer.next, t->op = outer.op;
}

static int by_column(const void *a, const void *b) {
    const Op *x = *(Op *const *)a, *y = *(Op *const *)b;
    int64_t order = attr_int(x, "col") - attr_int(y, "col");
    return order ? (order > 0) - (order < 0) : x->location.position - y->location.position;
}

// Paddle 2 stores the inputs backwards, and here their places give their order.
static void order_inputs(Module *module) {
    Ops feeds = list_ops(&module->scratch, module->body, IS_INPUT);
    if (feeds.count)
        qsort((void *)feeds.items, (size_t)feeds.count, sizeof(Op *), by_column);
    for (int i = feeds.count - 1; i >= 0; i--)
        if (feeds.items[i] != module->body->first && !feeds.items[i]->block->owner)
            op_move_before(feeds.items[i], module->body->first);
}

// The weights hold every parameter, so the unused ones go only once all have their places there.
static void settle_parameters(Translator *t, Variables persistent) {
    take_records(t->module);
    FOR_EACH (each, persistent) {
        Variable *variable = *each;
        Value *stored = result(variable->parameter, 0);
        name_after(t->module, stored, variable->name);
        if (!stored->users.count)
            op_erase(variable->parameter);
        else if (read_variable(t, variable) != stored)
            make_op(t, "builtin.set_parameter %v parameter_name=%s", read_variable(t, variable), variable->name);
    }
}

bool read_pdmodel(Module *module, const void *bytes, size_t size) {
    ProtobufCAllocator allocator = allocator_in(&module->arena);
    const Saved__Program *program = saved__program__unpack(&allocator, size, bytes);
    if (!program || !program->n_blocks)
        return program_error(module, "it starts as a Paddle 2 program, but is cut short or damaged");
    MODULE_TABLE(module, Origin)->outline = NEW(&module->arena, Block, 1);
    Translator t = {module, {module, .block = module->body}, .scopes = NEW(&module->arena, Scope, program->n_blocks)};
    Survey survey = {&t, .block_count = program->n_blocks};
    if (!survey_block(&survey, program, 0, NULL, 0))
        return false;
    if (survey.lacks_any) { // the outline is enough to refuse it, or to describe it
        module->body = pdmodel_outline(module);
        return true;
    }
    translate_scope(&t, t.scopes, module->body);
    if (t.has_failed)
        return false;
    settle_parameters(&t, survey.persistent);
    drop_idle_carries(module);
    order_inputs(module);
    return !t.has_failed;
}
