// Structure: which ops may stand where, and which values they may use.
#include "ir/infer.h"

static bool verify_blocks_of(const Op *op) {
    int wanted = is_branch(op) ? 2 : has_trait(op, IS_LOOP | HAS_BODY);
    if (op->blocks.count != wanted)
        return op_error(op, "it must have %d blocks, not %d", wanted, op->blocks.count);
    if (is_loop(op) && op->results.count != op->operands.count - 1)
        return op_error(op, "it carries %d values but has %d results", op->operands.count - 1, op->results.count);
    FOR_EACH (block, op->blocks) {
        const Op *yield = (*block)->last;
        if ((*block)->args.count != is_loop(op) * op->results.count)
            return op_error(op, "its block must have %d arguments, not %d", is_loop(op) * op->results.count,
                            (*block)->args.count);
        if (!is_yield(yield))
            return op_error(op, "each of its blocks must end in a yield");
        if (yield->operands.count != op->results.count + is_loop(op))
            return op_error(yield, "it must yield %d values, not %d", op->results.count + is_loop(op),
                            yield->operands.count);
    }
    return true;
}

typedef struct {
    Arena scratch;
    Map defined, inputs;
} Scope;

static bool verify_place(Scope *scope, const Op *op) {
    if (is_yield(op) && (op->next || !op->block->owner))
        return op_error(op, "it may only end the block of an if, a while or a group");
    if ((is_input(op) || is_output(op)) && op->block->owner)
        return op_error(op, "inputs and outputs belong in the outermost block");
    if (is_input(op)) {
        const char *name = attr_text(op, "name");
        if (map_find_text(&scope->inputs, name))
            return op_error(op, "another input is also named '%s'", name);
        map_put_text(&scope->scratch, &scope->inputs, name, op);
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

bool verify_structure(Module *module) {
    Scope scope = {0};
    bool ok = verify_block(&scope, module->body);
    arena_free(&scope.scratch);
    return ok;
}

bool verify_module(Module *module) { return verify_structure(module) && infer_block(module->body); }
