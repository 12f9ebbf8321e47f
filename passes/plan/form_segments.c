// Cuts the plan into segments, as few as it can: the host's instructions move ahead of the GPU work that they do not
// depend on. So all the sizes and addresses of a segment are known when it starts, and it can replay as a graph.
#include "passes/plan/buffers.h"

// What the segment being gathered does with a slot.
typedef struct {
    int segment; // the entry is stale unless this is the current one
    bool is_written, is_read_first;
} Use;

typedef struct {
    Plan *plan;
    int streams, segment;
    Instrs pending;
    Use *uses;
} Former;

static const Use *use_of(const Former *f, const Access *access) {
    return f->uses[access->slot->id].segment == f->segment ? &f->uses[access->slot->id] : NULL;
}

static void gather(Former *f, const Instr *instr) {
    FOR_EACH (read, instr->reads)
        if (!use_of(f, read))
            f->uses[read->slot->id] = (Use){f->segment, .is_read_first = true};
    FOR_EACH (write, instr->writes)
        f->uses[write->slot->id] = (Use){f->segment, true, use_of(f, write) && use_of(f, write)->is_read_first};
    PUSH(&f->plan->module->arena, f->pending, *instr);
}

static bool can_move_ahead(const Former *f, const Instr *instr) {
    // Growing a slot early loses nothing, unless the segment reads what the slot held before it.
    if (instr->kind == INSTR_RESERVE)
        return !use_of(f, instr->writes.items) || !use_of(f, instr->writes.items)->is_read_first;
    if (is_jump(instr) || instr->kind == INSTR_SET || instr->kind == INSTR_SWAP)
        return false;
    FOR_EACH (read, instr->reads)
        if (use_of(f, read) && use_of(f, read)->is_written)
            return false;
    FOR_EACH (write, instr->writes)
        if (use_of(f, write))
            return false;
    return true;
}

static void end_segment(Former *f) {
    if (!f->pending.count)
        return;
    Arena *arena = &f->plan->module->arena;
    PUSH(arena, f->plan->instrs, (Instr){.kind = INSTR_SEGMENT});
    schedule_streams(f->plan, f->pending, f->streams);
    PUSH(arena, f->plan->instrs, (Instr){.kind = INSTR_SYNC});
    f->pending.count = 0;
    f->segment++;
}

void form_segments(Plan *plan, int streams) {
    Arena *arena = &plan->module->arena;
    Former f = {plan, streams, 1, .uses = NEW(arena, Use, plan->slots.count)};
    const bool *is_target = find_jump_targets(plan);
    Instrs old = plan->instrs;
    int *new_index = NEW(arena, int, old.count + 1);
    plan->instrs = (Instrs){0};
    for (int i = 0; i < old.count; i++) {
        const Instr *instr = &old.items[i];
        if (is_target[i] || (!runs_on_gpu(instr) && !can_move_ahead(&f, instr)))
            end_segment(&f);
        new_index[i] = plan->instrs.count;
        if (runs_on_gpu(instr))
            gather(&f, instr);
        else
            PUSH(arena, plan->instrs, *instr);
    }
    end_segment(&f);
    new_index[old.count] = plan->instrs.count;
    FOR_EACH (instr, plan->instrs)
        if (is_jump(instr))
            instr->target = new_index[instr->target];
}

// Null unless the segment's one dealing with the host is to download memory that it then leaves alone.
static const Instr *only_download(const Instr *segment) {
    const Instr *download = NULL;
    for (const Instr *instr = segment + 1; instr->kind != INSTR_SYNC; instr++) {
        const Slot *written = instr->writes.count ? instr->writes.items[0].slot : NULL;
        if (download && written == download->reads.items[0].slot)
            return NULL;
        if (instr->kind != INSTR_COPY || written->place == instr->reads.items[0].slot->place)
            continue;
        if (download || written->place == PLACE_GPU)
            return NULL;
        download = instr;
    }
    return download;
}

bool is_whole_turn(const Plan *plan, const Instr *segment) {
    if (segment->kind != INSTR_SEGMENT)
        return false;
    const Instr *read = segment, *test = segment, *download = only_download(segment);
    while (read++->kind != INSTR_SYNC)
        ;
    const Instr *jump = read + 1;
    if (!download || jump >= plan->instrs.items + plan->instrs.count || read->kind != INSTR_READ ||
        jump->kind != INSTR_JUMP || !stays_on_gpu(jump->op) ||
        read->reads.items[0].slot != download->writes.items[0].slot)
        return false;
    while (test-- > plan->instrs.items + jump->target + 1)
        if (test->kind != INSTR_RESERVE && test->kind != INSTR_CHECK)
            return false;
    return test->kind == INSTR_JUMP_IF_ZERO && test->symbols.items[0] == read->symbols.items[0];
}
