// Flattens the program into the plan's instruction list.
#include "ir/core/group.h"
#include "passes/plan/buffers.h"

typedef struct {
    const Buffers *buffers;
    Plan *plan;
    Arena *arena;
} Flattener;

// The pointer lasts until the next instruction is added.
static Instr *add(Flattener *l, InstrKind kind, Op *op) {
    PUSH(l->arena, l->plan->instrs, (Instr){kind, .op = op});
    return &l->plan->instrs.items[l->plan->instrs.count - 1];
}

static Slot *slot_of(const Flattener *l, const Value *value) { return buffer_of(l->buffers, value)->slot; }

static Access access_to(const Flattener *l, Value *value) {
    return (Access){slot_of(l, value), byte_count(owner_of(value))};
}

static void reserve(Flattener *l, Op *op, Access needed) {
    if (needed.slot->kind != SLOT_GROWABLE)
        return;
    Instr *instr = add(l, INSTR_RESERVE, op);
    PUSH(l->arena, instr->writes, needed);
}

static void overwrite(Flattener *l, Op *op, Slot *slot, Access source) {
    Instr *instr = add(l, INSTR_COPY, op);
    PUSH(l->arena, instr->reads, source);
    PUSH(l->arena, instr->writes, (Access){slot, source.bytes});
}

static void copy(Flattener *l, Op *op, Slot *slot, Access source) {
    reserve(l, op, (Access){slot, source.bytes});
    overwrite(l, op, slot, source);
}

static void swap(Flattener *l, Op *op, Access a, Access b) {
    Instr *instr = add(l, INSTR_SWAP, op);
    PUSH(l->arena, instr->writes, a);
    PUSH(l->arena, instr->writes, b);
    instr->reads = instr->writes;
}

// The steps that one element of the result takes.
static const Dim *steps_of(const Op *op) {
    return volume(op->module, op->kind->steps ? op->kind->steps(op) : (Shape){0});
}

// In rough units of one vector lane's multiply-add. It is zero only where there is nothing to store.
static const Dim *work_of(const Op *op) {
    // Generated loops wait for memory, and tiled ones do not.
    int64_t step = has_trait(op, IS_TILED) ? 1 : op->kind == OP_CORE_SORT ? 512 : 4;
    if (op->kind == OP_CORE_MAP && place_of(result(op, 0)) == PLACE_HOST) {
        FOR_ALL (node, op_expr_nodes(op))
            step += expr_is_transcendental((*node)->kind) ? 32 : 0;
    }
    const Dim *elements = is_unfilled(op) ? volume(op->module, space_of(op)) : element_count(result(op, 0));
    return dim_mul(elements, dim_times(dim_plus(steps_of(op), 1), step));
}

// The multiplies and adds of a matmul or a conv, were it computed directly.
static const Dim *flops_of(const Op *op) {
    return dim_mul(element_count(result(op, 0)), dim_times(steps_of(op), has_trait(op, IS_PRODUCT) ? 2 : 0));
}

static const Dim *total_of(const Op *op, const Dim *measure(const Op *)) {
    if (!is_group(op))
        return measure(op);
    const Dim *total = constant(op, 0);
    FOR_MEMBERS(member, op)
    total = dim_add(total, measure(member));
    return dim_if_negative(dim_plus(element_count(result(op, 0)), -1), constant(op, 0), total);
}

static void launch(Flattener *l, Op *op) {
    Instr instr = {is_library_call(op) ? INSTR_CALL : INSTR_LAUNCH, op,
                   .symbols = without_own_reads(l->arena, op, launch_symbols(l->arena, op))};
    FOR_EACH (value, op->operands)
        PUSH(l->arena, instr.reads, access_to(l, *value));
    PUSH(l->arena, instr.writes, access_to(l, result(op, 0)));
    PUSH(l->arena, instr.dims, total_of(op, work_of));
    PUSH(l->arena, instr.dims, total_of(op, flops_of));
    if (!is_in_place(&instr))
        reserve(l, op, instr.writes.items[0]);
    PUSH(l->arena, l->plan->instrs, instr);
}

// Reads the op's first operand.
static Instr *add_read(Flattener *l, Op *op) {
    Instr *instr = add(l, INSTR_READ, op);
    PUSH(l->arena, instr->reads, access_to(l, operand(op, 0)));
    return instr;
}

static void read_condition(Flattener *l, Op *op, const Atom *flag) {
    Instr *instr = add_read(l, op);
    PUSH(l->arena, instr->symbols, flag);
}

// Returns the jump's index, so that its target can be set later.
static int jump_unless(Flattener *l, Op *op, const Atom *flag) {
    Instr *instr = add(l, INSTR_JUMP_IF_ZERO, op);
    PUSH(l->arena, instr->symbols, flag);
    return l->plan->instrs.count - 1;
}

static void land_here(Flattener *l, int jump) { l->plan->instrs.items[jump].target = l->plan->instrs.count; }

// Binds the symbols of `receivers` to the extents of the last operands of `sender`.
static void pass_extents(Flattener *l, Op *sender, Values receivers) {
    Instr set = {INSTR_SET, .op = sender};
    for (int i = 0; i < receivers.count; i++)
        for (int axis = 0; axis < rank(receivers.items[i]); axis++)
            if (bound_symbol(receivers.items[i], axis)) {
                PUSH(l->arena, set.symbols, dim_as_atom(bound_symbol(receivers.items[i], axis)));
                PUSH(l->arena, set.dims, extent(operand(sender, sender->operands.count - receivers.count + i), axis));
            }
    if (set.symbols.count)
        PUSH(l->arena, l->plan->instrs, set);
}

// Gives `receivers` the last operands of `sender`. A loop's body may yield its arguments in any order, so there all new
// values are put together before any replaces an old one.
static void pass_values(Flattener *l, Op *sender, Values receivers) {
    bool is_turn = is_yield(sender) && is_loop(sender->block->owner);
    Value **sources = sender->operands.items + sender->operands.count - receivers.count;
    Slot **staged = NEW(l->arena, Slot *, receivers.count);
    for (int i = 0; i < receivers.count; i++) {
        const Buffer *target = buffer_of(l->buffers, receivers.items[i]);
        if (map_find_pointer(&l->buffers->moves, &sources[i])) {
            staged[i] = slot_of(l, sources[i]);
        } else if (target != buffer_of(l->buffers, sources[i])) {
            staged[i] = is_turn ? target->next->slot : NULL;
            copy(l, sender, is_turn ? staged[i] : target->slot, access_to(l, sources[i]));
        }
    }
    for (int i = 0; i < receivers.count; i++)
        if (staged[i])
            swap(l, sender, access_to(l, receivers.items[i]), (Access){staged[i], byte_count(sources[i])});
    pass_extents(l, sender, receivers);
}

// The same at the end of a turn that the GPU repeats, in which every address must stay as it is.
static void copy_back(Flattener *l, Op *yield, Values carried) {
    Access *sources = NEW(l->arena, Access, carried.count);
    for (int i = 0; i < carried.count; i++) {
        sources[i] = access_to(l, operand(yield, i + 1));
        for (int j = 0; j < carried.count; j++) {
            if (j != i && sources[i].slot == slot_of(l, carried.items[j])) {
                Slot *staged = buffer_of(l->buffers, carried.items[i])->next->slot;
                copy(l, yield, staged, sources[i]);
                sources[i].slot = staged;
            }
        }
    }
    for (int i = 0; i < carried.count; i++)
        if (sources[i].slot != slot_of(l, carried.items[i]))
            overwrite(l, yield, slot_of(l, carried.items[i]), sources[i]);
}

static void lower_block(Flattener *l, Block *block);

static void lower_branch(Flattener *l, Op *op, Block *branch) {
    lower_block(l, branch);
    pass_values(l, branch->last, op->results);
}

static void lower_if(Flattener *l, Op *op, const Atom *flag) {
    read_condition(l, op, flag);
    int to_else = jump_unless(l, op, flag);
    lower_branch(l, op, op->blocks.items[0]);
    int to_end = l->plan->instrs.count;
    add(l, INSTR_JUMP, op);
    land_here(l, to_else);
    lower_branch(l, op, op->blocks.items[1]);
    land_here(l, to_end);
}

static void lower_while(Flattener *l, Op *op, const Atom *flag) {
    Block *body = op->blocks.items[0];
    read_condition(l, op, flag);
    pass_values(l, op, body->args);
    int top = jump_unless(l, op, flag);
    lower_block(l, body);
    if (stays_on_gpu(op))
        copy_back(l, body->last, body->args);
    read_condition(l, body->last, flag);
    if (!stays_on_gpu(op))
        pass_values(l, body->last, body->args);
    add(l, INSTR_JUMP, op)->target = top;
    land_here(l, top);
}

// Where a core.state is kept between runs.
static Access kept(const Flattener *l, const Value *state) {
    const Buffer *own = map_find_pointer(&l->buffers->of_value, state);
    return (Access){own->next->slot, byte_count(state)};
}

// A context's registers start at zero, so `started` tells its first run from the later ones.
static void initialise_state(Flattener *l, const Atom *started) {
    int to_first = jump_unless(l, NULL, started), to_end = l->plan->instrs.count;
    add(l, INSTR_JUMP, NULL);
    land_here(l, to_first);
    FOR_OPS (op, l->plan->module->body)
        if (op->kind == OP_CORE_STATE)
            copy(l, op, kept(l, result(op, 0)).slot, access_to(l, operand(op, 0)));
    land_here(l, to_end);
}

// The `set` ends the GPU's segment, so a run that fails on its data leaves the state as it was.
static void store_state(Flattener *l, const Atom *started) {
    Instr *set = add(l, INSTR_SET, NULL);
    PUSH(l->arena, set->symbols, started);
    PUSH(l->arena, set->dims, dim_constant(&l->plan->module->dims, 1));
    FOR_OPS (op, l->plan->module->body)
        if (is_store(op))
            copy(l, op, kept(l, operand(op, 1)).slot, access_to(l, operand(op, 0)));
}

// These come first of all, so that the arena is sized only from extents that make sense.
static bool is_check_of_inputs(const Op *op) {
    return op->kind == OP_CORE_CHECK && !op->block->owner && !check_of(op).a->facts.late && !check_of(op).b->facts.late;
}

static void lower_block(Flattener *l, Block *block) {
    FOR_OPS (op, block) {
        if (is_kernel(op)) {
            launch(l, op);
        } else if (op->kind == OP_CORE_ROOM) {
            reserve(l, op, access_to(l, result(op, 0)));
        } else if (op->kind == OP_CORE_COPY) {
            copy(l, op, slot_of(l, result(op, 0)), access_to(l, operand(op, 0)));
        } else if (op->kind == OP_CORE_STATE) {
            copy(l, op, slot_of(l, result(op, 0)), kept(l, result(op, 0)));
        } else if (op->blocks.count) {
            const Atom *flag = dim_as_atom(dim_late_symbol(&op->module->dims, 0));
            (is_branch(op) ? lower_if : lower_while)(l, op, flag);
        } else if (op->kind == OP_CORE_READ || op->kind == OP_CORE_DRAW) {
            Instr *instr = op->kind == OP_CORE_READ ? add_read(l, op) : add(l, INSTR_DRAW, op);
            FOR_EACH (symbol, symbols_of(op))
                PUSH(l->arena, instr->symbols, dim_as_atom(symbol->dim));
        } else if (op->kind == OP_CORE_CHECK && !is_check_of_inputs(op)) {
            add(l, INSTR_CHECK, op);
        }
    }
}

void lower_to_instructions(const Buffers *buffers, Plan *plan) {
    Flattener l = {buffers, plan, &plan->module->arena};
    const Atom *started = NULL;
    FOR_OPS (op, plan->module->body) {
        if (is_check_of_inputs(op))
            add(&l, INSTR_CHECK, op);
        if (is_store(op) && !started)
            started = dim_as_atom(dim_late_symbol(&op->module->dims, 0));
    }
    add(&l, INSTR_ARENA, NULL);
    if (started)
        initialise_state(&l, started);
    lower_block(&l, plan->module->body);
    if (started)
        store_state(&l, started);
}
