#include "ir/ir.h"

#include <stdlib.h>

Module *module_create(const char *path, const Dialect *dialect, const Map *op_kinds) {
    Arena arena = {0};
    Module *module = NEW(&arena, Module, 1);
    module->body = NEW(&arena, Block, 1);
    module->path = arena_copy_text(&arena, path, strlen(path));
    module->dialect = dialect;
    module->op_kinds = op_kinds;
    module->arena = arena;
    module->dims.arena = &module->arena;
    return module;
}

void module_destroy(Module *module) {
    FOR_EACH (allocation, module->allocations)
        free(*allocation);
    arena_free(&module->scratch);
    Arena arena = module->arena;
    arena_free(&arena);
}

void *module_allocate(Module *module, size_t size) {
    void *data = calloc(size ? size : 1, 1);
    if (data)
        PUSH(&module->arena, module->allocations, data);
    return data;
}

void module_release_unused_data(Module *module) {
    Arena scratch = {0};
    Map used = {0};
    FOR_ALL (op, list_ops(&scratch, module->body, 0)) {
        if ((*op)->weights)
            map_put_pointer(&scratch, &used, (*op)->weights, *op);
        FOR_EACH (attr, (*op)->attrs)
            if (attr->kind == ATTR_DATA)
                map_put_pointer(&scratch, &used, attr->data, *op);
    }
    int kept = 0;
    FOR_EACH (allocation, module->allocations) {
        if (map_find_pointer(&used, *allocation))
            module->allocations.items[kept++] = *allocation;
        else
            free(*allocation);
    }
    module->allocations.count = kept;
    arena_free(&scratch);
}

void *find_table(Arena *arena, Map *tables, const char *name, size_t size) {
    void *table = map_find_text(tables, name);
    if (!table)
        map_put_text(arena, tables, name, table = arena_allocate(arena, size));
    return table;
}

bool walk_ops(Block *block, bool (*visit)(Op *op, void *context), void *context) {
    FOR_OPS (op, block) {
        if (!visit(op, context))
            return false;
        for (int i = 0; op->block && i < op->blocks.count; i++)
            if (!walk_ops(op->blocks.items[i], visit, context))
                return false;
    }
    return true;
}

static void collect_ops(Arena *arena, Block *block, unsigned traits, Ops *ops) {
    FOR_OPS (op, block) {
        if (!traits || has_trait(op, traits))
            PUSH(arena, *ops, op);
        FOR_EACH (inner, op->blocks)
            collect_ops(arena, *inner, traits, ops);
    }
}

Ops list_ops(Arena *arena, Block *block, unsigned traits) {
    Ops ops = {0};
    collect_ops(arena, block, traits, &ops);
    return ops;
}

bool block_encloses(const Block *outer, const Block *inner) {
    while (inner && inner != outer)
        inner = inner->owner ? inner->owner->block : NULL;
    return inner != NULL;
}

bool type_equal(const Type *a, const Type *b) {
    bool equal = a->kind == b->kind && a->dtype == b->dtype && shape_equal(a->shape, b->shape) &&
                 a->items.count == b->items.count;
    for (int i = 0; equal && i < a->items.count; i++)
        equal = type_equal(a->items.items[i], b->items.items[i]);
    return equal;
}

Type with_named_dtype(Arena *arena, Type type, const char *element) {
    Type *parts = dtype_of_parts(element) ? NEW(arena, Type, 1) : NULL;
    if (parts)
        *parts = (Type){type.kind, dtype_of_parts(element), .shape = type.shape};
    type.dtype = dtype_from_name(element);
    type.parts = parts;
    return type.dtype || type.kind != TYPE_TENSOR ? type
                                                  : (Type){TYPE_UNSUPPORTED, .spelling = type.spelling, .parts = parts};
}

Module *module_of(const Value *value) { return (value->op ? value->op : value->block->owner)->module; }

void bind_symbol(Value *value, int axis, const Dim *symbol) {
    if (!value->symbols)
        value->symbols = NEW(&module_of(value)->arena, const Dim *, MAX_RANK);
    value->symbols[axis] = symbol;
}

const Dim *element_count(const Value *value) { return volume(module_of(value), shape(value)); }

const Dim *byte_count(const Value *value) { return dim_times(element_count(value), dtype_size(dtype(value))); }

const char *value_name(Value *value) {
    Module *module = module_of(value);
    if (!value->name)
        value->name = module_text(module, "%ld", module->next_name++);
    return value->name;
}

Op *sole_user(const Value *value) {
    FOR_EACH (user, value->users)
        if (*user != value->users.items[0])
            return NULL;
    return value->users.count ? value->users.items[0] : NULL;
}

Value *used_result(const Op *op) {
    FOR_EACH (value, op->results)
        if ((*value)->users.count)
            return *value;
    return NULL;
}

bool is_state(const Value *value) {
    FOR_EACH (user, value->users)
        if (is_store(*user) && operand(*user, 1) == value)
            return true;
    return false;
}

Attr *attr_find(const Op *op, const char *name) {
    FOR_EACH (attr, op->attrs)
        if (text_equal(attr->name, name))
            return attr;
    return NULL;
}

void attr_set(Op *op, Attr attr) {
    op->module->edits++;
    Attr *present = attr_find(op, attr.name);
    if (present)
        *present = attr;
    else
        PUSH(&op->module->arena, op->attrs, attr);
}

void attr_remove(Op *op, const char *name) {
    Attr *attr = attr_find(op, name);
    memmove(attr, attr + 1, (size_t)(op->attrs.items + --op->attrs.count - attr) * sizeof *attr);
}

Shape attr_shape(const Op *op, const char *name) {
    Shape dims = {0};
    FOR_EACH (item, attr_find(op, name)->list)
        shape_append(&dims, item->kind == ATTR_DIM ? item->dim : constant(op, item->integer));
    return dims;
}

void set_dim_list(Op *op, const char *name, int count, const Dim *const *dims) {
    Attr attr = {name, ATTR_LIST, .list = {0}};
    for (int i = 0; i < count; i++)
        PUSH(&op->module->arena, attr.list, (Attr){.kind = ATTR_DIM, .dim = dims[i]});
    attr_set(op, attr);
}

void set_ints(Op *op, const char *name, int count, const int64_t *integers) {
    Attr attr = {name, ATTR_LIST, .list = {0}};
    for (int i = 0; i < count; i++)
        PUSH(&op->module->arena, attr.list, (Attr){.kind = ATTR_INT, .integer = integers[i]});
    attr_set(op, attr);
}
