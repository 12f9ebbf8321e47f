// Structure: which ops may stand where, and which values they may use.
#include "ir/verify.h"

#include "ir/infer.h"
#include "ir/paddle/respell.h"
#include "ir/rewriter.h"
#include "ir/signature.h"

#include <string.h>

typedef struct {
    Map seen;
    VEC(Op *) firsts;
} Unsupported;

static bool note_unsupported(Op *op, void *context) {
    Unsupported *found = context;
    if (op->kind == OP_UNKNOWN && !map_find(&found->seen, op->name, strlen(op->name))) {
        map_put(&op->module->arena, &found->seen, op->name, strlen(op->name), op);
        PUSH(&op->module->arena, found->firsts, op);
    }
    return true;
}

static const char *why_not(const Op *op) {
    const char *dot = strchr(op->name, '.'), *start = dot ? dot + 1 : op->name;
    const char *name = arena_copy_text(&op->module->arena, start, strlen(start) - text_ends_with(start, "_"));
    if (text_ends_with(name, "_grad") || text_is_one_of(name, "stack_create tuple_push tuple_pop has_elements"))
        return ": gradients are out of irc's scope; export the model for inference";
    if (text_is_one_of(
            name, "sgd momentum merged_momentum lars_momentum adam merged_adam fused_adam adamw adamax adagrad "
                  "adadelta asgd rmsprop rprop lamb nadam radam ftrl check_finite_and_unscale update_loss_scaling"))
        return ": optimisers are out of irc's scope; export the model for inference";
    if (text_starts_with(name, "fft_") ||
        text_is_one_of(name, "complex as_complex as_real real imag conj angle stft eig eigvals"))
        return ": complex numbers are out of irc's scope";
    if (text_ends_with(name, "_sp") || strstr(op->name, "sparse"))
        return ": sparse tensors are out of irc's scope";
    return "";
}

static bool all_ops_supported(Module *module) {
    Unsupported found = {0};
    walk_ops(module->body, note_unsupported, &found);
    if (found.firsts.count <= 1)
        return !found.firsts.count ||
               op_error(found.firsts.items[0], "this op is not supported%s", why_not(found.firsts.items[0]));
    const char *list = "";
    FOR_EACH (op, found.firsts) {
        Location place = (*op)->location;
        list = arena_printf(&module->arena, "%s\n    %s (first at %s %d)%s", list, (*op)->name,
                            place.line ? "line" : "op", place.line ? place.line : place.position, why_not(*op));
    }
    Location first = found.firsts.items[0]->location;
    first.op_name = NULL;
    return error_at(module, first, "%d kinds of op are not supported:%s", found.firsts.count, list);
}

// Paddle unpacks the lists that einsum keeps for its gradient, even if nothing reads their tensors.
static bool unpacks_for_nothing(const Op *op) {
    const Value *list = operand(op, 0);
    bool is = op->kind == OP_UNPACK && list && defined_by(list, OP_EINSUM) && list != result(list->op, 0);
    FOR_EACH (value, op->results)
        is &= !(*value)->users.count;
    return is;
}

static bool conform(Op *op, void *context) {
    (void)context;
    if (unpacks_for_nothing(op)) {
        op_erase(op);
        return true;
    }
    // An `if` without results may leave out its else, and its yields.
    if (op->kind == OP_IF && !op->results.count) {
        if (op->blocks.count == 1)
            op_add_block(op);
        FOR_EACH (block, op->blocks)
            if (!(*block)->last || (*block)->last->kind != OP_YIELD)
                build_op(&(Builder){op->module, *block, NULL, op->location}, OP_YIELD);
    }
    return is_core(op) || op_conform(op); // reading has conformed the core ops
}

static bool verify_blocks_of(const Op *op) {
    int wanted = op->kind == OP_IF ? 2 : op->kind == OP_WHILE, is_loop = op->kind == OP_WHILE;
    if (op->blocks.count != wanted)
        return op_error(op, "it must have %d blocks, not %d", wanted, op->blocks.count);
    if (is_loop && op->results.count != op->operands.count - 1)
        return op_error(op, "it carries %d values but has %d results", op->operands.count - 1, op->results.count);
    FOR_EACH (block, op->blocks) {
        const Op *yield = (*block)->last;
        if ((*block)->args.count != is_loop * op->results.count)
            return op_error(op, "its block must have %d arguments, not %d", is_loop * op->results.count,
                            (*block)->args.count);
        if (!yield || yield->kind != OP_YIELD)
            return op_error(op, "each of its blocks must end in cf.yield");
        if (yield->operands.count != op->results.count + is_loop)
            return op_error(yield, "it must yield %d values, not %d", op->results.count + is_loop,
                            yield->operands.count);
    }
    return true;
}

typedef struct {
    Arena scratch;
    Map defined, inputs;
} Scope;

static bool verify_place(Scope *scope, const Op *op) {
    if (op->kind == OP_YIELD && (op->next || !op->block->owner))
        return op_error(op, "it may only end the block of an if or a while");
    if ((is_input(op) || is_output(op)) && op->block->owner)
        return op_error(op, "inputs and outputs belong in the outermost block");
    if (is_input(op)) {
        const char *name = attr_text(op, "name");
        if (map_find(&scope->inputs, name, strlen(name)))
            return op_error(op, "another input is also named '%s'", name);
        map_put(&scope->scratch, &scope->inputs, name, strlen(name), op);
    }
    FOR_EACH (value, op->operands)
        if (*value && !(map_find_pointer(&scope->defined, *value) && block_encloses((*value)->block, op->block)))
            return op_error(op, "%%%s is out of scope: it is defined later, or inside another block",
                            value_name(*value));
    return true;
}

static bool verify_block(Scope *scope, const Block *block) {
    FOR_EACH (arg, block->args)
        map_put_pointer(&scope->scratch, &scope->defined, *arg, *arg);
    FOR_OPS (op, block) {
        if (!verify_place(scope, op) || !verify_blocks_of(op))
            return false;
        FOR_EACH (inner, op->blocks)
            if (!verify_block(scope, *inner))
                return false;
        FOR_EACH (value, op->results)
            map_put_pointer(&scope->scratch, &scope->defined, *value, *value);
    }
    return true;
}

static bool verify_structure(Module *module) {
    Scope scope = {0};
    bool ok = verify_block(&scope, module->body);
    arena_free(&scope.scratch);
    return ok;
}

bool verify_as_read(Module *module) {
    return respell_control_flow(module) && all_ops_supported(module) && walk_ops(module->body, conform, NULL) &&
           verify_structure(module);
}

bool verify_module(Module *module) { return verify_structure(module) && infer_block(module->body); }

bool pin_input_shape(Module *module, const char *name, int rank, const int64_t *extents) {
    const char *others = "";
    Guess guess = {.typed = name};
    FOR_OPS (op, module->body) {
        if (!is_input(op))
            continue;
        others = text_append(&module->arena, others, ", ", attr_text(op, "name"));
        guess_consider(&guess, attr_text(op, "name"));
        if (!attr_is(op, "name", name))
            continue;
        if (module->is_lowered)
            return op_error(op, "--shape cannot change a program that has been lowered");
        Type *type = NEW(&module->arena, Type, 1);
        if (!declared_input_type(op, type))
            return false;
        if (type->shape.rank != rank)
            return op_error(op, "--shape gives %d extents, but input '%s' has %d", rank, name, type->shape.rank);
        for (int i = 0; i < rank; i++) {
            if (!dim_is(type->shape.dims[i], -1) && !dim_is(type->shape.dims[i], extents[i]))
                result(op, 0)->doubt = DOUBT_MISDECLARED;
            result(op, 0)->pinned_axes |= (uint32_t)dim_is(type->shape.dims[i], -1) << i;
            type->shape.dims[i] = dim_constant(&module->dims, extents[i]);
        }
        result(op, 0)->declared = type;
        if (op->kind == OP_DATA)
            attr_set(op, attr_of_ints(module, "shape", rank, extents));
        return true;
    }
    return error_at(module, (Location){0}, "--shape names '%s', but the inputs are: %s%s", name,
                    *others ? others : "none", guess.hint);
}
