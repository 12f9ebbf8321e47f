// The plan: the program as a flat list of instructions over slots of memory. Each names what it reads and writes.
//
// The host does one instruction after another. The GPU's instructions stand in segments, within which they run on
// streams and are ordered only by events. All streams meet at the end of a segment, and the host waits nowhere else.
#pragma once

#include "ir/core/own_reads.h"
#include "ir/core/storage.h"
#include "passes/kernel.h"
#include "passes/needs.h"

#include <stdio.h>

typedef enum {
    SLOT_INPUT,    // the caller's memory
    SLOT_CONSTANT, // from model.bin
    SLOT_ARENA,    // sized from the inputs' extents, before anything runs
    SLOT_GROWABLE, // sized by `reserve` as the run goes
} SlotKind;

static inline bool is_writable(SlotKind kind) { return kind == SLOT_ARENA || kind == SLOT_GROWABLE; }

typedef struct {
    int id;
    SlotKind kind;
    Place place;
    bool is_exclusive, is_state;
    Value *value; // of an input or a constant
    Dims sizes;   // of an arena slot: the bytes of the largest buffers that it holds in turn
} Slot;

// The first `bytes` of a slot.
typedef struct {
    Slot *slot;
    const Dim *bytes;
} Access;
typedef VEC(Access) Accesses;

typedef enum {
    INSTR_CHECK,        // fail unless the core.check `op` holds
    INSTR_ARENA,        // lay out the arenas' slots
    INSTR_RESERVE,      // make room for writes[0]; what the slot held is lost if it has to grow
    INSTR_LAUNCH,       // run `op`'s kernel on `reads`, `writes` and `symbols`; `dims` are its work and its flops
    INSTR_CALL,         // the same, by a library
    INSTR_COPY,         //
    INSTR_SWAP,         // exchange the memory of two growable slots
    INSTR_READ,         // bind `symbols` to the elements of reads[0]
    INSTR_DRAW,         // bind symbols[0] to 64 random bits
    INSTR_SET,          // bind `symbols` to `dims`, all at once
    INSTR_JUMP,         // go to `target`
    INSTR_JUMP_IF_ZERO, // the same, if symbols[0] is zero
    INSTR_SEGMENT,      // start a segment
    INSTR_RECORD,       // `event` stands for the work so far on `stream`
    INSTR_WAIT,         // later work on `stream` waits for `event`
    INSTR_SYNC,         // end the segment
} InstrKind;

enum { MAX_STREAMS = 16 };

typedef struct {
    InstrKind kind;
    Op *op;
    Accesses reads, writes;
    Atoms symbols;
    Dims dims;
    int target, stream, event;
    int origin; // its index when edits began
} Instr;
typedef VEC(Instr) Instrs;

// An input or an output. FileTensor, in runtime/format.h, explains the fields.
typedef struct {
    Op *op;
    Slot *slot, *gpu_slot, *pinned_slot;
    bool is_overwritten;
    const Op *replaces;
    int grown_axis;
} Boundary;

typedef struct irc_plan {
    Module *module;
    VEC(Slot *) slots;
    Instrs instrs;
    VEC(Boundary) inputs, outputs;
    Map needs;
    KernelKinds kernels;
    int64_t module_edits; // it holds for the module only as that stood
    const char *editor;   // the file that is to blame for a fault, if not irc
} Plan;

// It is empty until the pass make_plan has run.
static inline Plan *plan_of(Module *module) { return MODULE_TABLE(module, Plan); }
// Shares no code with what makes a plan. It reports an access that is out of order, or larger than its memory.
MUST_CHECK bool check_plan(const Plan *plan);
bool object_to(const Plan *plan, int index, const char *format, ...) PRINTF_LIKE(3, 4);

// Edits go between these two. The first gives the instructions as they stand, which the second holds the plan to.
Instrs begin_edits(Plan *plan, const char *editor);
MUST_CHECK bool check_edits(Plan *plan, Instrs before);
Slot *add_arena_slot(Plan *plan, Place place);
// Makes the plan what a text of print_plan says, as such an edit.
MUST_CHECK bool read_plan(Plan *plan, const char *path, const char *text);

bool runs_on_gpu(const Instr *instr);
// Whether a launch writes over one of its operands. A scatter does so only where that is its base.
bool is_in_place(const Instr *launch);
static inline bool fills_base(const Instr *scatter) { return !is_in_place(scatter) && !is_unfilled(scatter->op); }
static inline bool is_jump(const Instr *instr) {
    return instr->kind == INSTR_JUMP || instr->kind == INSTR_JUMP_IF_ZERO;
}
// Whether the instruction starts a segment that is all that changes in a turn of a loop, so that the GPU may repeat it.
bool is_whole_turn(const Plan *plan, const Instr *segment);
// For each instruction, and for the end, whether a jump leads there.
bool *find_jump_targets(const Plan *plan);

const char *slot_name(Arena *arena, const Slot *slot);
const char *instr_name(const Instr *instr);
const char *instr_text(Module *module, const Instr *instr);
void print_plan(const Plan *plan, FILE *out);
