// Decides which values live on the GPU, and adds the copies between it and the host.
//
// Everything goes to the GPU but the scalar work that steers the run: small integer tensors that lead to a condition or
// an extent, and that can be computed without the GPU. Loop counters are the usual case.
#include "passes/cuda/ops.h"
#include "passes/cuda/places.h"
#include "passes/kernel.h"

enum { MAX_HOST_ELEMENTS = 64 };

typedef struct {
    Module *module;
    Values values;
    Map needs_gpu;
    Map moved; // a value's one copy in the other place
} Placer;

static int index_in(Values values, const Value *value) {
    int index = 0;
    while (values.items[index] != value)
        index++;
    return index;
}

// The values that this one is computed from, or takes its content from.
static Values sources_of(Arena *arena, const Value *value) {
    const Op *op = value->op ? value->op : value->block->owner;
    Values sources = {0};
    if (!op->blocks.count)
        return op->operands;
    int index = index_in(value->op ? op->results : value->block->args, value);
    if (is_branch(op)) {
        FOR_EACH (branch, op->blocks)
            PUSH(arena, sources, operand((*branch)->last, index));
    } else if (value->op) {
        PUSH(arena, sources, op->blocks.items[0]->args.items[index]);
    } else {
        PUSH(arena, sources, operand(op, index + 1));
        PUSH(arena, sources, operand(value->block->last, index + 1));
    }
    return sources;
}

static bool starts_on_host(const Value *value) { return is_constant(value) || defined_by(value, OP_CORE_INPUT); }

bool is_only_for(const Value *value, int device) {
    int devices = 0;
    if (has_trait(value->op, IS_CHOSEN))
        FOR_EACH (kernel, options_of(module_of(value))->registry.kernels)
            devices |= (*kernel)->op == value->op->kind ? (*kernel)->devices : 0;
    return devices == device;
}

// A loop's values depend on each other, so this goes round until nothing changes.
static void find_gpu_work(Placer *p) {
    for (bool changed = true; changed;) {
        changed = false;
        FOR_EACH (value, p->values) {
            if (map_find_pointer(&p->needs_gpu, *value))
                continue;
            bool needs = defined_by(*value, OP_CUDA_ROWS) || defined_by(*value, OP_CORE_STATE) ||
                         stays_on_gpu((*value)->block->owner) || is_only_for(*value, ON_GPU) ||
                         dtype_is_float(dtype(*value)) || element_count(*value)->facts.high > MAX_HOST_ELEMENTS;
            FOR_ALL (source, sources_of(&p->module->scratch, *value))
                needs |= map_find_pointer(&p->needs_gpu, *source) != NULL;
            if (needs)
                map_put_pointer(&p->module->scratch, &p->needs_gpu, *value, *value);
            changed |= needs;
        }
    }
}

static void keep_on_host(Placer *p, Value *value) {
    if (place_of(value) == PLACE_HOST || map_find_pointer(&p->needs_gpu, value))
        return;
    set_place(value, PLACE_HOST);
    FOR_ALL (source, sources_of(&p->module->scratch, value))
        keep_on_host(p, *source);
}

static bool steers_the_run(const Op *op, int index) {
    const Op *owner = is_yield(op) ? op->block->owner : op;
    return index == 0 && (op->kind == OP_CORE_READ || is_branch(op) || is_loop(owner));
}

static Place place_wanted(const Op *op, int index) {
    if (steers_the_run(op, index) || is_output(op))
        return PLACE_HOST;
    if (is_store(op))
        return PLACE_GPU;
    if (!is_yield(op) && !is_loop(op))
        return place_of(result(op, 0));
    const Op *owner = is_yield(op) ? op->block->owner : op;
    return place_of(result(owner, index - (is_loop(owner))));
}

static Value *build_copy(Builder *b, Value *source, Place place) {
    Op *copy = build_op_on(b, OP_CORE_COPY, source);
    set_place(op_add_result(copy, source->type), place);
    return result(copy, 0);
}

// Made right after the value, so that all its users can share it.
static Value *copy_to_other_place(Module *module, Value *value) {
    Builder b = value->op ? builder_after(value->op)
                          : (Builder){module, value->block, value->block->first, value->block->owner->location};
    if (place_of(value) == PLACE_GPU)
        return build_copy(&b, value, PLACE_HOST);
    if (is_constant(value)) {
        Value *uploaded = build_constant(&b, value->type, constant_data(value));
        set_place(uploaded, PLACE_GPU);
        return uploaded;
    }
    // Only pinned memory is copied without holding up the host, and the caller's is not pinned.
    const Value *root = value;
    while (defined_by(root, OP_CORE_VIEW))
        root = operand(root->op, 0);
    return build_copy(&b, starts_on_host(root) ? build_copy(&b, value, PLACE_HOST) : value, PLACE_GPU);
}

static Value *placed(Placer *p, Value *value, Place place) {
    if (place_of(value) == place)
        return value;
    if (!map_find_pointer(&p->moved, value))
        map_put_pointer(&p->module->scratch, &p->moved, value, copy_to_other_place(p->module, value));
    return map_find_pointer(&p->moved, value);
}

static Value *on_host(Value *value, void *placer) { return placed(placer, value, PLACE_HOST); }

static Value *on_gpu(Value *value, void *placer) { return placed(placer, value, PLACE_GPU); }

static bool fetch_operands(Op *op, void *context) {
    if (is_kernel(op))
        replace_operands(op, place_of(result(op, 0)) == PLACE_HOST ? on_host : on_gpu, context);
    for (int i = 0; !is_kernel(op) && op->kind != OP_CORE_COPY && i < op->operands.count; i++)
        op_set_operand(op, i, placed(context, operand(op, i), place_wanted(op, i)));
    if (is_yield(op) && stays_on_gpu(op->block->owner) && defined_by(operand(op, 0), OP_CORE_COPY) &&
        operand(op, 0)->block == op->block) // last, so that the condition is still there when the GPU has to decide
        op_move_before(operand(op, 0)->op, op);
    if (is_kernel(op) && !attr_find(op, "reason"))
        give_reason(op, place_of(result(op, 0)) == PLACE_HOST ? "on the host: scalar work that steers the run"
                                                              : "generated: no library does this in one pass");
    return true;
}

static Placer survey(Module *module) {
    Placer p = {.module = module};
    FOR_ALL (op, list_ops(&module->scratch, module->body, 0)) {
        FOR_EACH (block, (*op)->blocks)
            FOR_EACH (arg, (*block)->args)
                PUSH(&module->scratch, p.values, *arg);
        FOR_EACH (value, (*op)->results)
            PUSH(&module->scratch, p.values, *value);
    }
    find_gpu_work(&p);
    return p;
}

Map find_gpu_values(Module *module) { return survey(module).needs_gpu; }

bool choose_places(Module *module) {
    Placer p = survey(module);
    FOR_EACH (value, p.values)
        set_place(*value, starts_on_host(*value) || is_only_for(*value, ON_CPU) ? PLACE_HOST : PLACE_GPU);
    FOR_ALL (op, list_ops(&module->scratch, module->body, 0))
        if (steers_the_run(*op, 0))
            keep_on_host(&p, operand(*op, 0));
    FOR_EACH (value, p.values) // a loop's result is the last value of its argument, in the same memory
        if (is_loop((*value)->op))
            set_place(*value, place_of(sources_of(&module->scratch, *value).items[0]));
    return walk_ops(module->body, fetch_operands, &p);
}
