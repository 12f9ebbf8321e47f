// Checks a finished plan, trusting nothing that made it.
//
// It keeps a vector clock for each stream, and for each slot the last write and each stream's last read. The host
// touches memory only between segments, and no jump enters or leaves one, so work of different segments is always
// ordered: across turns of a loop and across runs too.
#include "passes/plan/plan.h"

// For each stream, the number (from 1) of the latest instruction on it that is known to be done; 0 for none.
typedef struct {
    int latest[MAX_STREAMS];
} Times;

typedef struct {
    int writer;
    Times readers;
    Dims reserved;
} SlotState;

typedef struct {
    const Plan *plan;
    Arena *scratch;
    int number;  // of the instruction being checked
    int segment; // the number of the instruction that started it; 0 between segments
    Times streams[MAX_STREAMS];
    Times *events;
    int *recorded_at;
    SlotState *slots;
    Map rooms; // each Access that a slot's sizes or reservations name exactly, which needs no proof
} Checker;

bool object_to(const Plan *plan, int index, const char *format, ...) {
    Module *module = plan->module;
    WITH_ARGUMENTS(format, const char *complaint = arena_vprintf(&module->arena, format, arguments));
    if (!plan->editor)
        return program_error(module, "this is a fault in irc: instruction %d of the plan %s", index, complaint);
    return error_in_file(module, plan->editor, "instruction %d of the plan %s: %s", index, complaint,
                         index < plan->instrs.count ? instr_text(module, &plan->instrs.items[index]) : "sync");
}

static bool object(const Checker *c, const char *complaint) {
    return object_to(c->plan, c->number - 1, "%s", complaint);
}

static bool is_ordered_after(const Checker *c, const Instr *instr, int earlier, const Slot *slot) {
    if (earlier <= c->segment || c->streams[instr->stream].latest[c->plan->instrs.items[earlier - 1].stream] >= earlier)
        return true;
    Arena *arena = &c->plan->module->arena;
    return object(c, arena_printf(arena, "races with instruction %d on %s", earlier - 1, slot_name(arena, slot)));
}

static bool check_order(Checker *c, const Instr *instr) {
    c->streams[instr->stream].latest[instr->stream] = c->number;
    FOR_EACH (read, instr->reads) {
        SlotState *state = &c->slots[read->slot->id];
        if (!is_ordered_after(c, instr, state->writer, read->slot))
            return false;
        state->readers.latest[instr->stream] = c->number;
    }
    FOR_EACH (write, instr->writes) {
        SlotState *state = &c->slots[write->slot->id];
        for (int i = 0; i <= MAX_STREAMS; i++)
            if (!is_ordered_after(c, instr, i < MAX_STREAMS ? state->readers.latest[i] : state->writer, write->slot))
                return false;
        state->writer = c->number;
    }
    return true;
}

static bool check_event(Checker *c, const Instr *instr) {
    Times *stream = &c->streams[instr->stream], *event = &c->events[instr->event];
    if (instr->kind == INSTR_RECORD) {
        *event = *stream;
        c->recorded_at[instr->event] = c->number;
        return true;
    }
    for (int i = 0; i < MAX_STREAMS; i++)
        stream->latest[i] = event->latest[i] > stream->latest[i] ? event->latest[i] : stream->latest[i];
    return c->recorded_at[instr->event] > c->segment ||
           object(c, "waits for an event that its segment has not recorded");
}

static void note_room(Checker *c, Access room) { map_put(c->scratch, &c->rooms, &room, sizeof room, room.slot); }

static bool has_room(const Checker *c, const Access *access) {
    const Slot *slot = access->slot;
    if (!is_writable(slot->kind))
        return false;
    if (map_find(&c->rooms, access, sizeof *access))
        return true;
    Dims sizes = slot->kind == SLOT_ARENA ? slot->sizes : c->slots[slot->id].reserved;
    FOR_EACH (size, sizes)
        if (dim_proves_at_most(access->bytes, *size))
            return true;
    return false;
}

static bool check_memory(Checker *c, const Instr *instr) {
    const Access *write = instr->writes.items;
    if (instr->kind == INSTR_RESERVE && write->slot->kind == SLOT_GROWABLE) {
        PUSH(c->scratch, c->slots[write->slot->id].reserved, write->bytes);
        note_room(c, *write);
    }
    if (instr->kind != INSTR_LAUNCH && instr->kind != INSTR_CALL && instr->kind != INSTR_COPY)
        return true;
    bool is_copy = instr->kind == INSTR_COPY, is_in_place = false;
    bool is_whole =
        write->bytes == (is_copy ? instr->reads.items[0].bytes : byte_count(owner_of(result(instr->op, 0))));
    for (int i = 0; !is_copy && i < instr->reads.count; i++) {
        const Access *read = &instr->reads.items[i];
        is_whole &= read->bytes == byte_count(owner_of(operand(instr->op, i)));
        is_in_place |= read->slot == write->slot && read->bytes == write->bytes && write->slot->kind == SLOT_GROWABLE;
        if (read->slot->place != write->slot->place)
            return object(c, "mixes memory of the host and of the GPU");
    }
    if (!is_whole)
        return object(c, "is given a buffer that is not the size of its tensor");
    return is_in_place || has_room(c, write) || object(c, "writes to a slot that is read-only or too small");
}

static bool check_instr(Checker *c, const Instr *instr, bool is_jump_target) {
    if ((runs_on_gpu(instr) || instr->kind == INSTR_SYNC) != (c->segment != 0) || (is_jump_target && c->segment))
        return object(c, "is on the wrong side of a segment's boundary");
    if (instr->kind == INSTR_SEGMENT || instr->kind == INSTR_SYNC)
        c->segment = instr->kind == INSTR_SEGMENT ? c->number : 0;
    if (instr->kind == INSTR_RECORD || instr->kind == INSTR_WAIT)
        return check_event(c, instr);
    return check_memory(c, instr) && (!runs_on_gpu(instr) || check_order(c, instr));
}

bool check_plan(const Plan *plan) {
    Arena scratch = {0};
    const bool *is_target = find_jump_targets(plan);
    int events = 1;
    FOR_EACH (instr, plan->instrs)
        events = instr->event >= events ? instr->event + 1 : events;
    Checker c = {plan, &scratch, .events = NEW(&scratch, Times, events), .recorded_at = NEW(&scratch, int, events),
                 .slots = NEW(&scratch, SlotState, plan->slots.count)};
    FOR_EACH (slot, plan->slots)
        for (int i = 0; (*slot)->kind == SLOT_ARENA && i < (*slot)->sizes.count; i++)
            note_room(&c, (Access){*slot, (*slot)->sizes.items[i]});
    bool ok = true;
    for (c.number = 1; ok && c.number <= plan->instrs.count; c.number++)
        ok = check_instr(&c, &plan->instrs.items[c.number - 1], is_target[c.number - 1]);
    arena_free(&scratch);
    return ok && (!c.segment || object(&c, "is missing: the last segment does not end"));
}
