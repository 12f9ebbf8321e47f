// Holds a plan that a pass or a person has edited to the one that irc made. check_plan then checks the streams.
//
// Launches, calls, copies and reservations may move within a stretch, which any other step of the host ends. Tensors of
// the arena may change slots. Whatever is done, each instruction must still read what it read before.
#include "passes/plan/plan.h"

static bool is_event(const Instr *instr) { return instr->kind == INSTR_RECORD || instr->kind == INSTR_WAIT; }

static bool may_move(const Instr *instr) {
    return is_event(instr) || instr->kind == INSTR_LAUNCH || instr->kind == INSTR_CALL || instr->kind == INSTR_COPY ||
           instr->kind == INSTR_RESERVE;
}

static Accesses copy_of(Arena *arena, Accesses accesses) {
    Accesses copy = {0};
    FOR_EACH (access, accesses)
        PUSH(arena, copy, *access);
    return copy;
}

Instrs begin_edits(Plan *plan, const char *editor) {
    Arena *arena = &plan->module->arena;
    Instrs before = {0};
    plan->editor = editor;
    FOR_EACH (instr, plan->instrs) {
        instr_text(plan->module, instr); // names the values, in an order that no edit changes
        instr->origin = before.count;
        PUSH(arena, before, *instr);
        instr->reads = copy_of(arena, instr->reads);
        instr->writes = copy_of(arena, instr->writes);
    }
    return before;
}

Slot *add_arena_slot(Plan *plan, Place place) {
    Slot *slot = NEW(&plan->module->arena, Slot, 1);
    *slot = (Slot){plan->slots.count, SLOT_ARENA, .place = place};
    PUSH(&plan->module->arena, plan->slots, slot);
    return slot;
}

// Also aims the jumps anew.
static bool check_stretches(Plan *plan, Instrs before, const bool *is_target) {
    Arena *arena = &plan->module->arena;
    int *stretches = NEW(arena, int, before.count + 1), *starts = NEW(arena, int, before.count + 2), reached = 0;
    bool *is_there = NEW(arena, bool, before.count);
    for (int i = 1; i <= before.count; i++)
        stretches[i] = stretches[i - 1] + (i == before.count || is_target[i] || !may_move(&before.items[i]) ||
                                           !may_move(&before.items[i - 1]));
    for (int i = 0; i <= plan->instrs.count; i++) {
        const Instr *instr = i < plan->instrs.count ? &plan->instrs.items[i] : NULL;
        if (instr && is_event(instr))
            continue;
        int stretch = stretches[instr ? instr->origin : before.count];
        if (stretch < reached)
            return object_to(plan, i, "has changed places with a step of the host, a jump or the end of a segment");
        while (reached < stretch)
            starts[++reached] = i;
        if (instr)
            is_there[instr->origin] = true;
    }
    for (int i = 0; i < before.count; i++)
        if (!is_there[i] && !is_event(&before.items[i]))
            return error_in_file(plan->module, plan->editor, "the plan has lost this instruction: %s",
                                 instr_text(plan->module, &before.items[i]));
    FOR_EACH (instr, plan->instrs)
        if (is_jump(instr))
            instr->target = starts[stretches[before.items[instr->origin].target]];
    return true;
}

static const char *why_fixed(const Slot *slot) {
    return slot->kind != SLOT_ARENA ? "is not in an arena"
           : slot->is_exclusive     ? "is kept for an input or an output"
                                    : NULL;
}

static bool may_take_slots(const Plan *plan, int index, Accesses now, Accesses before) {
    Arena *arena = &plan->module->arena;
    for (int i = 0; i < now.count; i++) {
        const Slot *slot = now.items[i].slot, *old = before.items[i].slot, *fixed = why_fixed(old) ? old : slot;
        if (slot != old && (why_fixed(fixed) || slot->place != old->place))
            return object_to(plan, index, "cannot have %s in place of %s, since %s %s", slot_name(arena, slot),
                             slot_name(arena, old), slot_name(arena, fixed),
                             why_fixed(fixed) ? why_fixed(fixed) : "is in the other device's memory");
    }
    return true;
}

static bool check_slots(const Plan *plan, Instrs before) {
    FOR_EACH (instr, plan->instrs) {
        const Instr *old = &before.items[instr->origin];
        int index = (int)(instr - plan->instrs.items);
        if (is_event(instr))
            continue;
        if (!may_take_slots(plan, index, instr->reads, old->reads) ||
            !may_take_slots(plan, index, instr->writes, old->writes))
            return false;
        for (int i = 0; instr->writes.count && i < instr->reads.count; i++)
            if (instr->reads.items[i].slot == instr->writes.items[0].slot &&
                old->reads.items[i].slot != old->writes.items[0].slot)
                return object_to(plan, index, "writes over what it is still reading");
    }
    return true;
}

// What a slot holds: the origin of the instruction that wrote it, or else `~id` of the slot where it lay when the block
// began. Blocks end at jumps and at their targets.
typedef struct {
    int *held, *block_of; // by slot; the first counts only within that block
    VEC(int) written;     // the slots that this block has changed
} Contents;

static int *held_in(Arena *arena, Contents *c, const Slot *slot, int block) {
    if (c->block_of[slot->id] != block) {
        c->block_of[slot->id] = block;
        c->held[slot->id] = ~slot->id;
        PUSH(arena, c->written, slot->id);
    }
    return &c->held[slot->id];
}

static void apply(Arena *arena, Contents *c, const Instr *instr, int block) {
    FOR_EACH (write, instr->writes)
        *held_in(arena, c, write->slot, block) = instr->origin;
}

typedef struct {
    const Plan *plan;
    Arena *arena;
    Contents old, now;
    int **seen;      // by origin: what each read found before the edits
    bool *is_passed; // by slot: a block reads what another has left there, or the caller does
    VEC(Slot *) changed;
} Flow;

static bool follow_block(Flow *f, Instrs old, int first, int end) {
    int block = old.items[0].origin + 1;
    FOR_EACH (instr, old) {
        int *seen = f->seen[instr->origin] = NEW(f->arena, int, instr->reads.count);
        FOR_EACH (read, instr->reads)
            f->is_passed[read->slot->id] |= (*seen++ = *held_in(f->arena, &f->old, read->slot, block)) < 0;
        apply(f->arena, &f->old, instr, block);
    }
    for (int i = first; i < end; i++) {
        const Instr *instr = &f->plan->instrs.items[i];
        for (int k = 0; k < instr->reads.count; k++)
            if (*held_in(f->arena, &f->now, instr->reads.items[k].slot, block) != f->seen[instr->origin][k])
                return object_to(f->plan, i, "does not find its operand in %s",
                                 slot_name(&f->plan->module->arena, instr->reads.items[k].slot));
        apply(f->arena, &f->now, instr, block);
    }
    for (int side = 0; side < 2; side++) {
        Contents *c = side ? &f->now : &f->old;
        for (int i = 0; i < c->written.count; i++) {
            Slot *slot = f->plan->slots.items[c->written.items[i]];
            if (*held_in(f->arena, &f->old, slot, block) != *held_in(f->arena, &f->now, slot, block))
                PUSH(f->arena, f->changed, slot);
        }
    }
    f->old.written.count = f->now.written.count = 0;
    return true;
}

static bool check_flow(const Plan *plan, Instrs before, const bool *was_target, Arena *arena) {
    int slots = plan->slots.count;
    Flow f = {plan,
              arena,
              {NEW(arena, int, slots), .block_of = NEW(arena, int, slots)},
              {NEW(arena, int, slots), .block_of = NEW(arena, int, slots)},
              NEW(arena, int *, before.count),
              .is_passed = NEW(arena, bool, slots)};
    FOR_EACH (output, plan->outputs)
        f.is_passed[output->slot->id] = true;
    for (int start = 0, stop, first = 0, end = 0; start < before.count; start = stop, first = end) {
        for (stop = start + 1; stop < before.count && !was_target[stop] && !is_jump(&before.items[stop - 1]);)
            stop++;
        while (end < plan->instrs.count &&
               (is_event(&plan->instrs.items[end]) || plan->instrs.items[end].origin < stop))
            end++;
        if (!follow_block(&f, (Instrs){before.items + start, stop - start, 0}, first, end))
            return false;
    }
    FOR_EACH (slot, f.changed)
        if (f.is_passed[(*slot)->id] || (*slot)->is_state)
            return error_in_file(plan->module, plan->editor,
                                 "the plan leaves another tensor in %s, which is read later", slot_name(arena, *slot));
    return true;
}

// A slot that has gained or lost a tensor is as large as those that it now holds.
static void size_slots(Plan *plan, Instrs before, Arena *scratch) {
    Map resized = {0}, sizes = {0};
    FOR_EACH (instr, plan->instrs) {
        Slot *both[] = {instr->writes.count ? instr->writes.items[0].slot : NULL,
                        instr->writes.count ? before.items[instr->origin].writes.items[0].slot : NULL};
        for (int i = 0; both[0] != both[1] && i < 2; i++)
            map_add_bits(scratch, &resized, both[i], 1), both[i]->sizes = (Dims){0};
    }
    FOR_EACH (instr, plan->instrs)
        FOR_EACH (write, instr->writes)
            if (map_find_bits(&resized, write->slot) && !map_find(&sizes, write, sizeof *write)) {
                map_put(scratch, &sizes, write, sizeof *write, write);
                PUSH(&plan->module->arena, write->slot->sizes, write->bytes);
            }
    FOR_EACH (slot, plan->slots)
        if ((*slot)->kind == SLOT_ARENA && !(*slot)->sizes.count)
            PUSH(&plan->module->arena, (*slot)->sizes, dim_constant(&plan->module->dims, 0));
}

static bool is_unchanged(const Plan *plan, Instrs before) {
    bool is = plan->instrs.count == before.count;
    for (int i = 0; is && i < before.count; i++) {
        const Instr *a = &plan->instrs.items[i], *b = &before.items[i];
        is = a->kind == b->kind && a->stream == b->stream && (is_event(a) ? a->event == b->event : a->origin == i) &&
             (!a->writes.count || a->writes.items[0].slot == b->writes.items[0].slot);
    }
    return is;
}

bool check_edits(Plan *plan, Instrs before) {
    Arena scratch = {0};
    const bool *was_target = find_jump_targets(&(Plan){plan->module, .instrs = before});
    bool ok = check_stretches(plan, before, was_target) && check_slots(plan, before) &&
              check_flow(plan, before, was_target, &scratch);
    if (ok)
        size_slots(plan, before, &scratch);
    arena_free(&scratch);
    // That an output may take an input's memory was proved for the old order.
    if (ok && !is_unchanged(plan, before))
        FOR_EACH (output, plan->outputs)
            output->replaces = NULL;
    return ok && check_plan(plan);
}
