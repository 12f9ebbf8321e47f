// From values to memory: the steps that make a plan.
#pragma once

#include "passes/plan/plan.h"

// The memory of a value and its views. It is live from step `first` to step `last`, both included.
typedef struct Buffer {
    Value *value;
    SlotKind kind;
    bool is_exclusive; // its slot holds nothing else
    bool is_state, is_overwritten;
    int first, last;
    VEC(const Op *) uses;  // in program order
    uint64_t ancestors;    // bit k: the step `first - 1 - k` must finish before this is written
    uint64_t users;        // bit k: the step `last - k` touches this
    struct Buffer *reuses; // the earlier buffer that this one takes over in place
    struct Buffer *next;   // where the value for a loop's next turn is put together, or state is kept for the next run
    Slot *slot;
} Buffer;

typedef struct {
    Module *module;
    Arena arena;       // holds the buffers, which the plan does not refer to
    VEC(Buffer *) all; // in the order of their definitions
    Map of_value;
    Map moves; // the operands, by their address in the op, that hand their memory over rather than being copied
} Buffers;

// The buffer that the value ends up in, after reuse.
Buffer *buffer_of(const Buffers *buffers, const Value *value);
// Whether nothing that may run after `user` needs the value, or a view of it.
bool dies_at(const Buffers *buffers, const Value *value, const Op *user);

// A set of recent steps, as seen from `steps` later. Steps that fall out of it count as long finished.
static inline uint64_t aged(uint64_t set, int64_t steps) { return steps < 64 ? set << steps : 0; }

Buffers find_buffers(Module *module);
void reuse_in_place(Buffers *buffers);
// Whether `op` could write its result over this operand, were that its own to write.
bool could_overwrite(const Buffers *buffers, const Op *op, const Value *value);
void move_in_loops(Buffers *buffers);
// Gives inputs and outputs slots of their own, so that a run can put the caller's memory in their place.
void isolate_boundaries(Buffers *buffers);
void list_boundaries(const Buffers *buffers, Plan *plan);
// Sharing between branches that could run side by side would make one wait for the other.
typedef enum { SHARE_NEVER, SHARE_IF_DEAD, SHARE_IF_ORDERED } Sharing;
void assign_slots(Buffers *buffers, Plan *plan, Sharing sharing);
void lower_to_instructions(const Buffers *buffers, Plan *plan);
// Gathers the GPU's instructions into segments, and has each scheduled.
void form_segments(Plan *plan, int streams);
// Appends `work` to the plan, spread over streams, with the events that order it.
void schedule_streams(Plan *plan, Instrs work, int streams);
