// The memory plan: buffers that are never live together share a slot. Which share is fixed here, for every shape.
#include "passes/plan/buffers.h"

#include <stdlib.h>

enum { MOST_TRIES = 256, MOST_PROOFS = 8 };

typedef struct {
    Buffer *buffer;
    double size;
    int order;
} Candidate;

static int largest_first(const void *left, const void *right) {
    const Candidate *a = left, *b = right;
    return a->size != b->size ? (a->size > b->size ? -1 : 1) : a->order - b->order;
}

typedef VEC(const Buffer *) Tenants; // in the order of their lives

static bool can_follow(const Buffer *earlier, const Buffer *later, Sharing sharing) {
    return earlier->last < later->first &&
           (sharing == SHARE_IF_DEAD || !(aged(earlier->users, later->first - 1 - earlier->last) & ~later->ancestors));
}

static int count_earlier(const Tenants *tenants, const Buffer *buffer) {
    int low = 0, high = tenants->count;
    while (low < high) {
        int middle = (low + high) / 2;
        if (tenants->items[middle]->first < buffer->first)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

// Each tenant can follow the one before it, so only the two that the buffer would lie between matter.
static bool is_free_for(const Slot *slot, const Tenants *tenants, const Buffer *buffer, Sharing sharing) {
    if (slot->kind != buffer->kind || slot->place != place_of(buffer->value))
        return false;
    int at = count_earlier(tenants, buffer);
    return (!at || can_follow(tenants->items[at - 1], buffer, sharing)) &&
           (at == tenants->count || can_follow(buffer, tenants->items[at], sharing));
}

static void add_tenant(Arena *arena, Tenants *tenants, const Buffer *buffer) {
    int at = count_earlier(tenants, buffer);
    PUSH(arena, *tenants, buffer);
    memmove((void *)&tenants->items[at + 1], (void *)&tenants->items[at],
            (size_t)(tenants->count - 1 - at) * sizeof(Buffer *));
    tenants->items[at] = buffer;
}

static Slot *new_slot(Plan *plan, const Buffer *buffer) {
    Slot *slot = NEW(&plan->module->arena, Slot, 1);
    *slot = (Slot){plan->slots.count,    buffer->kind,     place_of(buffer->value),
                   buffer->is_exclusive, buffer->is_state, .value = buffer->value};
    PUSH(&plan->module->arena, plan->slots, slot);
    return slot;
}

// Only the first sizes, which are likely the largest, are tried. The run finds the greatest of those that are left.
static void add_size(Slot *slot, const Dim *bytes) {
    for (int i = 0; i < slot->sizes.count && i < MOST_PROOFS; i++)
        if (dim_proves_at_most(bytes, slot->sizes.items[i]))
            return;
    if (!slot->sizes.count || slot->sizes.items[slot->sizes.count - 1] != bytes)
        PUSH(bytes->pool->arena, slot->sizes, bytes);
}

void assign_slots(Buffers *buffers, Plan *plan, Sharing sharing) {
    Arena *arena = &buffers->arena;
    VEC(Candidate) candidates = {0};
    FOR_EACH (buffer, buffers->all) {
        if (!is_writable((*buffer)->kind) || (*buffer)->is_exclusive)
            (*buffer)->slot = new_slot(plan, *buffer);
        else if (!(*buffer)->reuses)
            PUSH(arena, candidates,
                 (Candidate){*buffer, typical_value(byte_count((*buffer)->value)), candidates.count});
    }
    if (candidates.count)
        qsort(candidates.items, (size_t)candidates.count, sizeof(Candidate), largest_first);
    FOR_EACH (slot, plan->slots)
        if ((*slot)->kind == SLOT_ARENA)
            add_size(*slot, byte_count((*slot)->value));
    int first_shared = plan->slots.count;
    Tenants *tenants = NEW(arena, Tenants, first_shared + candidates.count);
    int latest = first_shared;
    FOR_EACH (candidate, candidates) {
        Buffer *buffer = candidate->buffer;
        // A very wide program tries only its first slots, and then those from the latest of the others that it chose.
        for (int i = first_shared, tries = 0;
             sharing != SHARE_NEVER && !buffer->slot && i < plan->slots.count && tries < 2 * MOST_TRIES;
             i = ++tries == MOST_TRIES && latest > i ? latest : i + 1)
            if (is_free_for(plan->slots.items[i], &tenants[i], buffer, sharing))
                buffer->slot = plan->slots.items[i];
        if (buffer->slot && buffer->slot->id >= first_shared + MOST_TRIES)
            latest = buffer->slot->id;
        if (!buffer->slot)
            buffer->slot = new_slot(plan, buffer);
        add_tenant(arena, &tenants[buffer->slot->id], buffer);
        if (buffer->kind == SLOT_ARENA)
            add_size(buffer->slot, byte_count(buffer->value));
    }
}
