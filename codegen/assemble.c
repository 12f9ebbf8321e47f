#include "codegen/assemble.h"

#include "ir/print.h"

#include <assert.h>

static_assert((int)FORMAT_MAX_RANK == (int)MAX_RANK, "a tensor's record holds all its extents");
static_assert(DT_BOOL == 1 && DT_F64 == 10, "a DType is written as the irc_dtype of the same number");

typedef struct {
    const Plan *plan;
    Arena *arena;
    Tables tables;
    VEC(FileInstruction) segment; // the one being gathered
    bool is_turn;                 // of a loop, the whole
    OutputSet unneeded_by;        // of the instruction being assembled
    Map strings;
    bool has_branched;
    Map fixed;         // the registers of constants and symbols, and of Dims that every run computes once and for all
    Map computed;      // the registers that hold other Dims, on every path to the instruction being added
    Map inputs_behind; // for a symbol or an opaque atom, which of the first 32 inputs it depends on
} Assembler;

// Maps hold pointers, and null means absent.
static void put_number(Assembler *a, Map *map, const void *key, size_t size, uint32_t number) {
    uint32_t *box = NEW(a->arena, uint32_t, 1);
    *box = number;
    map_put(a->arena, map, key, size, box);
}

static uint32_t string(Assembler *a, const char *text) {
    const uint32_t *known = map_find_text(&a->strings, text);
    if (known)
        return *known;
    uint32_t offset = (uint32_t)a->tables.strings.count;
    put_number(a, &a->strings, text, strlen(text), offset);
    for (size_t i = 0; i <= strlen(text); i++)
        PUSH(a->arena, a->tables.strings, text[i]);
    return offset;
}

static uint32_t new_register(Assembler *a, int64_t initial) {
    PUSH(a->arena, a->tables.registers, initial);
    return (uint32_t)a->tables.registers.count - 1;
}

// Arithmetic always runs, since later instructions count on the registers that it has computed.
static void add(Assembler *a, FileInstruction instruction) {
    instruction.unneeded_by =
        instruction.opcode <= OPCODE_IF_NEGATIVE || instruction.opcode == OPCODE_DRAW ? 0 : a->unneeded_by;
    PUSH(a->arena, a->tables.instructions, instruction);
}

static uint32_t compute(Assembler *a, Opcode opcode, uint32_t b, uint32_t c, uint32_t d) {
    uint32_t target = new_register(a, 0);
    add(a, (FileInstruction){opcode, target, b, c, .d = d});
    return target;
}

static uint32_t register_of(Assembler *a, const Dim *dim);

static uint32_t atom_register(Assembler *a, const Atom *atom) { return register_of(a, atom->dim); }

static const uint32_t *known_register(const Assembler *a, const Dim *dim) {
    const uint32_t *known = map_find_pointer(&a->fixed, dim);
    return known ? known : map_find_pointer(&a->computed, dim);
}

static bool is_yet_to_compute(const Atom *atom, const void *assembler) {
    return atom->is_opaque && !known_register(assembler, atom->dim);
}

static uint32_t compute_atom(Assembler *a, const Atom *atom) {
    static const Opcode opcodes[] = {[ATOM_DIV] = OPCODE_DIV,     [ATOM_MIN] = OPCODE_MIN,
                                     [ATOM_MAX] = OPCODE_MAX,     [ATOM_BROADCAST] = OPCODE_BROADCAST,
                                     [ATOM_SCALE] = OPCODE_SCALE, [ATOM_IF_NEGATIVE] = OPCODE_IF_NEGATIVE};
    // The opaque atoms within come first, which keeps the recursion shallow.
    Atoms parts = unfold_symbols(a->arena, (Atoms){&atom, atom->is_opaque, 1}, is_yet_to_compute, a);
    for (int i = 0; i < parts.count - 1; i++)
        atom_register(a, parts.items[i]);
    uint32_t args[3] = {0};
    for (int i = 0; i < 3 && atom->args[i]; i++)
        args[i] = register_of(a, atom->args[i]);
    return atom->kind == ATOM_GROUP ? args[0] : compute(a, opcodes[atom->kind], args[0], args[1], args[2]);
}

static uint32_t compute_polynomial(Assembler *a, const Dim *dim) {
    uint32_t sum = 0;
    for (const Term *term = dim->terms; term < dim->terms + dim->count; term++) {
        int used = term->factor == 1 && term->degree;
        uint32_t product = used ? atom_register(a, term->atoms[0]) : register_of(a, dim_like(dim, term->factor));
        for (int i = used; i < term->degree; i++)
            product = compute(a, OPCODE_MUL, product, atom_register(a, term->atoms[i]), 0);
        sum = term == dim->terms ? product : compute(a, OPCODE_ADD, sum, product, 0);
    }
    return sum;
}

static uint32_t register_of(Assembler *a, const Dim *dim) {
    const Atom *atom = dim_as_atom(dim);
    bool is_fixed = dim_is_constant(dim) || (atom && atom->kind == ATOM_SYMBOL);
    Map *map = is_fixed || !(a->has_branched || dim->facts.late) ? &a->fixed : &a->computed;
    const uint32_t *known = known_register(a, dim);
    if (known)
        return *known;
    uint32_t number = is_fixed ? new_register(a, atom ? 0 : dim_value(dim))
                      : atom ? compute_atom(a, atom)
                               : compute_polynomial(a, dim);
    put_number(a, map, &dim, sizeof(const Dim *), number);
    return number;
}

static uint32_t slot_number(const Slot *slot) { return slot ? (uint32_t)slot->id : NO_SLOT; }

static FileTensor tensor_record(Assembler *a, const Boundary *boundary) {
    const Op *op = boundary->op;
    const Value *value = is_input(op) ? result(op, 0) : operand(op, 0);
    FileTensor record = {string(a, attr_text(op, "name")),
                         slot_number(boundary->slot),
                         dtype(value),
                         (uint32_t)rank(value),
                         .gpu_slot = slot_number(boundary->gpu_slot),
                         slot_number(boundary->pinned_slot),
                         boundary->is_overwritten,
                         .grown_axis = (uint32_t)boundary->grown_axis,
                         .unneeded_by = is_input(op) ? ~outputs_needing(&a->plan->needs, op) : 0};
    for (int i = 0; boundary->replaces && i < a->plan->inputs.count; i++)
        if (a->plan->inputs.items[i].op == boundary->replaces)
            record.replaces = (uint32_t)i + 1;
    Shape extents = boundary_extents(op);
    for (int i = 0; i < extents.rank; i++) {
        record.extents[i] = register_of(a, extents.dims[i]);
        record.extent_texts[i] = string(a, dim_text(extents.dims[i]));
        record.open_axes |= (uint32_t)!dim_is_constant(extents.dims[i]) << i;
    }
    if (is_input(op) && boundary->grown_axis)
        record.extents[extents.rank] = register_of(a, attr_shape(op, "fed_back").dims[0]);
    return record;
}

static void add_slots(Assembler *a) {
    static const FileSlotKind kinds[] = {[SLOT_INPUT] = FILE_SLOT_INPUT,
                                         [SLOT_CONSTANT] = FILE_SLOT_CONSTANT,
                                         [SLOT_ARENA] = FILE_SLOT_ARENA,
                                         [SLOT_GROWABLE] = FILE_SLOT_GROWABLE};
    Tables *tables = &a->tables;
    FOR_EACH (slot, a->plan->slots) {
        FileSlot record = {.kind = (uint8_t)((*slot)->is_state ? FILE_SLOT_STATE : kinds[(*slot)->kind]),
                           .is_on_gpu = (*slot)->place == PLACE_GPU,
                           .is_exclusive = (*slot)->is_exclusive};
        if ((*slot)->kind == SLOT_CONSTANT) {
            record.size = register_of(a, byte_count((*slot)->value));
            PUSH(a->arena, tables->constants, *slot);
        }
        PUSH(a->arena, tables->slots, record);
    }
}

static void add_arena(Assembler *a) {
    FOR_EACH (slot, a->plan->slots) {
        uint32_t *largest = &a->tables.slots.items[(*slot)->id].size;
        FOR_EACH (size, (*slot)->sizes)
            *largest = size == (*slot)->sizes.items ? register_of(a, *size)
                                                    : compute(a, OPCODE_MAX, *largest, register_of(a, *size), 0);
    }
    add(a, (FileInstruction){.opcode = OPCODE_ARENA});
}

static uint32_t inputs_behind(Assembler *a, Atoms symbols) {
    uint32_t inputs = 0;
    FOR_EACH (symbol, symbols)
        inputs |= *(const uint32_t *)map_find_pointer(&a->inputs_behind, *symbol);
    return inputs;
}

static void trace_to_inputs(Assembler *a, Arena *scratch, const Atom *symbol) {
    Atoms parts = {0};
    for (int i = 0; i < 3 && symbol->args[i]; i++)
        dim_collect_symbols(scratch, symbol->args[i], &parts);
    uint32_t inputs = inputs_behind(a, parts);
    for (int i = 0; symbol->input && i < a->tables.inputs.count && i < 32; i++)
        inputs |= (uint32_t)(string(a, symbol->input) == a->tables.inputs.items[i].name) << i;
    put_number(a, &a->inputs_behind, (const void *)&symbol, sizeof(const Atom *), inputs);
}

static void add_check(Assembler *a, const Op *op) {
    static const Opcode opcodes[] = {[CHECK_EQUAL] = OPCODE_CHECK_EQUAL,
                                     [CHECK_AT_MOST] = OPCODE_CHECK_AT_MOST,
                                     [CHECK_BROADCASTS] = OPCODE_CHECK_BROADCASTS};
    Check check = check_of(op);
    Arena scratch = {0};
    Atoms symbols = op_symbols(&scratch, op),
          untraced = unfold_symbols(&scratch, symbols, is_not_in_map, &a->inputs_behind);
    FOR_EACH (symbol, untraced)
        trace_to_inputs(a, &scratch, *symbol);
    uint32_t inputs = inputs_behind(a, symbols), left = register_of(a, check.a), right = register_of(a, check.b);
    arena_free(&scratch);
    add(a,
        (FileInstruction){opcodes[check.relation], string(a, runtime_message(op->module, op->location, check.message)),
                          left, right, .d = inputs});
}

static void add_operand(Assembler *a, uint32_t number) { PUSH(a->arena, a->tables.operands, number); }

static FileInstruction launch(Assembler *a, const Instr *instr, const KernelInfo *kernel) {
    Dims integers = kernel->integers;
    for (int i = 0; instr->kind != INSTR_CALL && i < instr->symbols.count; i++)
        PUSH(a->arena, integers, instr->symbols.items[i]->dim);
    FOR_EACH (scalar, kernel->scalars) {
        uint32_t bits;
        scalar_store(&bits, 0, DT_F32, (*scalar)->constant);
        PUSH(a->arena, integers, dim_constant(&a->plan->module->dims, bits));
    }
    const Dim *scratch = kernel->scratch_bytes;
    bool is_scratch_open = scratch && !(dim_is_constant(scratch) && dim_value(scratch) <= UINT32_MAX);
    FileLaunch record = {.entry = kernel->name ? string(a, kernel->name) : kernel->entry,
                         .first_operand = (uint32_t)a->tables.operands.count,
                         .reads = (uint32_t)instr->reads.count,
                         .writes = (uint32_t)instr->writes.count,
                         .registers = (uint32_t)integers.count,
                         .messages = (uint32_t)kernel->failures.count,
                         .sharing = kernel->sharing,
                         .scratch_bytes = scratch && !is_scratch_open ? (uint32_t)dim_value(scratch) : 0,
                         .phases = (uint32_t)kernel->phases};
    record.name = string(a, runtime_name(instr->op));
    record.description = string(
        a, arena_printf(a->arena, "%s %s", instr->op->name, type_text(a->plan->module, &result(instr->op, 0)->type)));
    record.sources = string(a, sources_text(instr->op));
    record.flops = register_of(a, instr->dims.items[1]);
    for (int i = 0; i < instr->reads.count + instr->writes.count; i++) {
        Access access = i < instr->reads.count ? instr->reads.items[i] : instr->writes.items[i - instr->reads.count];
        add_operand(a, (uint32_t)access.slot->id);
        add_operand(a, register_of(a, access.bytes));
    }
    FOR_EACH (integer, integers)
        add_operand(a, register_of(a, *integer));
    FOR_EACH (message, kernel->failures)
        add_operand(a, string(a, *message));
    PUSH(a->arena, a->tables.launches, record);
    Opcode opcode = instr->kind == INSTR_CALL ? OPCODE_CALL : runs_on_gpu(instr) ? OPCODE_GPU_LAUNCH : OPCODE_LAUNCH;
    uint32_t amount = register_of(a, kernel->blocks ? kernel->blocks : instr->dims.items[0]);
    const Dim *further = is_scratch_open ? scratch : kernel->more_phases;
    return (FileInstruction){opcode, (uint32_t)a->tables.launches.count - 1, amount,
                             further && !dim_is(further, 0) ? register_of(a, further) + 1 : 0,
                             .d = (uint32_t)instr->stream};
}

// The arithmetic of a segment's instructions has gone out already, so the host is done before the segment starts.
static void add_segment(Assembler *a) {
    add(a, (FileInstruction){OPCODE_SEGMENT, .a = (uint32_t)a->segment.count, a->is_turn});
    FOR_EACH (instruction, a->segment)
        PUSH(a->arena, a->tables.instructions, *instruction);
    a->segment.count = 0;
}

// The new values may depend on the old ones, so all are set aside before any is bound.
static void add_set(Assembler *a, const Instr *instr) {
    uint32_t *values = NEW(a->arena, uint32_t, instr->dims.count);
    for (int i = 0; i < instr->dims.count; i++)
        values[i] = compute(a, OPCODE_MOVE, register_of(a, instr->dims.items[i]), 0, 0);
    for (int i = 0; i < instr->dims.count; i++)
        add(a, (FileInstruction){OPCODE_MOVE, atom_register(a, instr->symbols.items[i]), .b = values[i]});
    a->computed = (Map){0};
}

static void add_for_device(Assembler *a, const Instr *instr, FileInstruction instruction) {
    instruction.unneeded_by = a->unneeded_by;
    if (runs_on_gpu(instr))
        PUSH(a->arena, a->segment, instruction);
    else
        add(a, instruction);
}

// A jump's target is left as an index into the plan.
static void add_instr(Assembler *a, const Instr *instr, const KernelInfo *kernel) {
    const Access *write = instr->writes.items;
    uint32_t from = instr->reads.count ? (uint32_t)instr->reads.items[0].slot->id : 0;
    uint32_t to = write ? (uint32_t)write->slot->id : 0, stream = (uint32_t)instr->stream;
    a->unneeded_by =
        instr->op ? ~outputs_needing(&a->plan->needs, instr->op) : 0; // an event has no op, and always counts
    a->has_branched |= is_jump(instr);
    switch (instr->kind) {
    case INSTR_CHECK: add_check(a, instr->op); break;
    case INSTR_ARENA: add_arena(a); break;
    case INSTR_SET: add_set(a, instr); break;
    case INSTR_SEGMENT: a->is_turn = is_whole_turn(a->plan, instr); break;
    case INSTR_SYNC: add_segment(a); break;
    case INSTR_LAUNCH:
    case INSTR_CALL: add_for_device(a, instr, launch(a, instr, kernel)); break;
    case INSTR_COPY:
        add_for_device(a, instr,
                       (FileInstruction){runs_on_gpu(instr) ? OPCODE_GPU_COPY : OPCODE_COPY, to, from,
                                         register_of(a, instr->writes.items[0].bytes), .d = stream});
        break;
    case INSTR_RECORD:
    case INSTR_WAIT:
        add_for_device(a, instr,
                       (FileInstruction){instr->kind == INSTR_WAIT ? OPCODE_WAIT : OPCODE_RECORD,
                                         (uint32_t)instr->event, .d = stream});
        break;
    case INSTR_RESERVE:
        add(a, (FileInstruction){OPCODE_RESERVE, to, .b = register_of(a, instr->writes.items[0].bytes)});
        break;
    case INSTR_SWAP: add(a, (FileInstruction){OPCODE_SWAP, to, .b = (uint32_t)instr->writes.items[1].slot->id}); break;
    case INSTR_JUMP: add(a, (FileInstruction){OPCODE_JUMP, .a = (uint32_t)instr->target}); break;
    case INSTR_JUMP_IF_ZERO:
        add(a, (FileInstruction){OPCODE_JUMP_IF_ZERO, (uint32_t)instr->target,
                                 .b = atom_register(a, instr->symbols.items[0])});
        break;
    case INSTR_DRAW: add(a, (FileInstruction){OPCODE_DRAW, .a = atom_register(a, instr->symbols.items[0])}); break;
    case INSTR_READ:
        for (int i = 0; i < instr->symbols.count; i++)
            add(a, (FileInstruction){OPCODE_READ, atom_register(a, instr->symbols.items[i]), from, (uint32_t)i,
                                     .d = dtype(operand(instr->op, 0))});
    }
}

Tables assemble(const Plan *plan, const Code *code) {
    Assembler a = {.plan = plan, .arena = &plan->module->arena};
    const bool *is_target = find_jump_targets(plan);
    uint32_t *starts = NEW(a.arena, uint32_t, plan->instrs.count + 1);

    add_slots(&a);
    FOR_EACH (input, plan->inputs)
        PUSH(a.arena, a.tables.inputs, tensor_record(&a, input));
    for (int i = 0; i <= plan->instrs.count; i++) {
        if (is_target[i])
            a.computed = (Map){0};
        starts[i] = (uint32_t)a.tables.instructions.count;
        if (i < plan->instrs.count)
            add_instr(&a, &plan->instrs.items[i], &code->kernels[i]);
    }
    FOR_EACH (instruction, a.tables.instructions)
        if (instruction->opcode == OPCODE_JUMP || instruction->opcode == OPCODE_JUMP_IF_ZERO)
            instruction->a = starts[instruction->a];
    FOR_EACH (output, plan->outputs)
        PUSH(a.arena, a.tables.outputs, tensor_record(&a, output));
    return a.tables;
}
