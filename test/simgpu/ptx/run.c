// Runs a launch. Blocks take turns, and so do a block's warps between barriers. Within a warp, the lanes that are at
// the lowest instruction go together, which makes diverged lanes meet again.
#include "test/simgpu/ptx/machine.h"

#include <fenv.h>
#include <inttypes.h>
#include <stdarg.h>

void machine_fault(Machine *machine, const Instruction *instruction, uint32_t thread, const char *format, ...) {
    Launch *launch = machine->launch;
    char problem[MESSAGE_BYTES / 2];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(problem, sizeof problem, format, arguments);
    va_end(arguments);
    snprintf(launch->message, MESSAGE_BYTES, "%s, in %s, block %" PRIu64 ", thread %u, PTX line %u", problem,
             launch->kernel->name, machine->block, thread, instruction->line);
    bool is_access = instruction->opcode >= OP_LOAD && instruction->opcode <= OP_ATOMIC;
    launch->fault = is_access ? FAULT_ACCESS : FAULT_EXECUTION;
    longjmp(machine->failure, 1);
}

static inline uint32_t true_lanes(const Row *predicate) {
    uint32_t mask = 0;
    for (uint32_t l = 0; l < WARP; l++)
        mask |= (predicate->lane[l] & 1) << l;
    return mask;
}

static inline void blend(uint32_t *restrict to, const uint32_t *restrict from, uint32_t mask) {
    for (uint32_t l = 0; l < WARP; l++) {
        uint32_t chosen = -(mask >> l & 1);
        to[l] = (from[l] & chosen) | (to[l] & ~chosen);
    }
}

static inline void compute(Warp *warp, const Instruction *instruction, uint32_t mask) {
    Row *rows = warp->rows, *result = rows + instruction->result, all[2];
    const uint32_t *in = instruction->sources;
    bool is_whole = mask == warp->live;
    instruction->function(is_whole ? result : all, rows + in[0], rows + in[1], rows + in[2], rows + in[3]);
    for (int half = 0; !is_whole && half <= instruction->wide; half++)
        blend(result[half].lane, all[half].lane, mask);
}

static void resume_at(Warp *warp, uint32_t mask, uint32_t position) {
    for (uint32_t l = 0; l < WARP; l++)
        warp->next[l] = mask >> l & 1 ? position : warp->next[l];
}

static uint32_t lanes_at(const Warp *warp, uint32_t position) {
    uint32_t mask = 0;
    for (uint32_t l = 0; l < WARP; l++)
        mask |= (uint32_t)(warp->next[l] == position) << l;
    return mask;
}

static uint32_t lowest_position(const Warp *warp, uint32_t mask) {
    uint32_t lowest = UINT32_MAX;
    for (uint32_t l = 0; l < WARP; l++) {
        uint32_t position = warp->next[l] | ((mask >> l & 1) - 1);
        lowest = position < lowest ? position : lowest;
    }
    return lowest;
}

// The lane that `lane` takes its value from, or -1 if that is out of range.
static int shuffle_source(Shuffle mode, int lane, uint32_t operand, uint32_t control) {
    int amount = (int)(operand & 31), segment = (int)(control >> 8 & 31);
    int bound = (lane & segment) | ((int)(control & 31) & ~segment);
    if (mode == SHUFFLE_UP)
        return lane - amount >= bound ? lane - amount : -1;
    int from = mode == SHUFFLE_DOWN        ? lane + amount
               : mode == SHUFFLE_BUTTERFLY ? lane ^ amount
                                           : (lane & segment) | (amount & ~segment);
    return from <= bound ? from : -1;
}

static void exchange(Warp *warp, const Instruction *instruction, uint32_t mask) {
    Row *rows = warp->rows, values = rows[instruction->sources[0]];
    const uint32_t *in = instruction->sources;
    if (instruction->shuffle.mode == SHUFFLE_BALLOT) {
        FOR_LANES(l, mask)
        rows[instruction->result].lane[l] = true_lanes(&values) & mask & rows[in[3]].lane[l];
        return;
    }
    FOR_LANES(l, mask) {
        int from = shuffle_source(instruction->shuffle.mode, (int)l, rows[in[1]].lane[l], rows[in[2]].lane[l]);
        // What an absent lane gives is undefined, so it is a NaN here.
        rows[instruction->result].lane[l] = from < 0           ? values.lane[l]
                                            : mask >> from & 1 ? values.lane[from]
                                                               : UINT32_MAX;
        rows[instruction->shuffle.in_range].lane[l] = from < 0 ? 0 : UINT32_MAX;
    }
}

// Parks the lanes until all that they name have arrived.
static void shuffle(Machine *machine, Warp *warp, uint32_t position, uint32_t mask) {
    const Instruction *instruction = &machine->launch->kernel->code[position];
    uint32_t arrived = mask | (warp->at_shuffle & lanes_at(warp, position)), named = 0;
    FOR_LANES(l, arrived) {
        uint32_t members = warp->rows[instruction->sources[3]].lane[l];
        if (!(members >> l & 1))
            machine_fault(machine, instruction, warp->first_thread + l, "a shuffle's mask lacks the calling lane");
        named |= members;
    }
    if (named & warp->live & ~arrived) {
        warp->at_shuffle |= mask;
        resume_at(warp, mask, position);
        return;
    }
    exchange(warp, instruction, arrived);
    warp->at_shuffle &= ~arrived;
    resume_at(warp, arrived, position + 1);
}

static void meet_for_matrix(Machine *machine, Warp *warp, uint32_t position, uint32_t mask) {
    bool is_whole = (mask | (warp->at_shuffle & lanes_at(warp, position))) == ALL_LANES;
    warp->at_shuffle = is_whole ? 0 : warp->at_shuffle | mask;
    resume_at(warp, is_whole ? ALL_LANES : mask, position + is_whole);
    if (is_whole)
        machine_matrix(machine, warp, &machine->launch->kernel->code[position]);
}

static void note_condition(Launch *launch, const Row *rows, const Instruction *instruction, uint32_t lane) {
    const Row *handle = rows + instruction->sources[0];
    launch->condition = (uint64_t)handle[1].lane[lane] << 32 | handle[0].lane[lane];
    launch->condition_value = rows[instruction->sources[1]].lane[lane];
}

// For an instruction after which the lanes must be grouped anew.
static void transfer(Machine *machine, Warp *warp, uint32_t position, uint32_t mask) {
    const Instruction *instruction = &machine->launch->kernel->code[position];
    switch (instruction->opcode) {
    case OP_BRANCH: resume_at(warp, mask, instruction->target); break;
    case OP_SHUFFLE: shuffle(machine, warp, position, mask); break;
    case OP_MATRIX_ADDRESS:
    case OP_MATRIX_PRODUCT: meet_for_matrix(machine, warp, position, mask); break;
    case OP_SET_CONDITION: note_condition(machine->launch, warp->rows, instruction, __builtin_ctz(mask)); break;
    case OP_BARRIER: warp->at_barrier |= mask; break;
    case OP_EXIT:
        warp->live &= ~mask;
        warp->at_shuffle = 0; // they try again, with fewer lanes to wait for
        break;
    default: machine_fault(machine, instruction, warp->first_thread + __builtin_ctz(mask), "trap");
    }
}

// Runs lanes together until they part, stop, or reach `limit`, where others wait.
static void run_group(Machine *machine, Warp *warp, uint32_t group, uint32_t position, uint32_t limit) {
    const Instruction *code = machine->launch->kernel->code;
    while (position < limit) {
        const Instruction *instruction = &code[position++];
        uint32_t mask = group;
        if (instruction->guard) {
            mask &= true_lanes(warp->rows + instruction->guard) ^ -(uint32_t)instruction->guard_negated;
            if (!mask)
                continue;
        }
        if (instruction->opcode == OP_COMPUTE) {
            compute(warp, instruction, mask);
        } else if (instruction->opcode == OP_ROUNDED) {
            fesetround(instruction->rounding);
            compute(warp, instruction, mask);
            fesetround(FE_TONEAREST);
        } else if (instruction->opcode <= OP_ATOMIC) {
            machine_access(machine, warp, instruction, mask);
        } else if (instruction->opcode == OP_BRANCH && mask == group) {
            position = instruction->target;
        } else {
            resume_at(warp, group, position);
            transfer(machine, warp, position - 1, mask);
            return;
        }
    }
    resume_at(warp, group, position);
}

// Until each lane has ended or is at a barrier.
static void run_warp(Machine *machine, Warp *warp) {
    warp->at_barrier = 0;
    for (uint32_t ready; (ready = warp->live & ~warp->at_barrier & ~warp->at_shuffle);) {
        uint32_t position = lowest_position(warp, ready), group = ready & lanes_at(warp, position);
        run_group(machine, warp, group, position, lowest_position(warp, ready & ~group));
    }
    if (warp->at_shuffle) {
        uint32_t lane = __builtin_ctz(warp->at_shuffle);
        machine_fault(machine, &machine->launch->kernel->code[warp->next[lane]], warp->first_thread + lane,
                      "deadlock: a shuffle or a wmma waits for lanes that never come");
    }
}

static void fill(Row *row, uint32_t value) {
    for (int l = 0; l < WARP; l++)
        row->lane[l] = value;
}

static void fill_wide(Row *rows, uint64_t value) {
    fill(rows, (uint32_t)value);
    fill(rows + 1, value >> 32);
}

// Sets the rows that stay the same throughout a launch.
static void prepare_rows(const Launch *launch, Row *rows) {
    const Kernel *kernel = launch->kernel;
    fill_wide(rows + ROW_ZERO, 0);
    for (int axis = 0; axis < 3; axis++) {
        fill(rows + ROW_BLOCK_SIZE + axis, launch->block[axis]);
        fill(rows + ROW_GRID_SIZE + axis, launch->grid[axis]);
    }
    for (int l = 0; l < WARP; l++)
        rows[ROW_LANE].lane[l] = l;
    for (size_t i = 0; i < kernel->parameter_count; i++) {
        bool is_pointer = launch->windows[WINDOW_PARAMETERS + i].host;
        fill_wide(rows + ROW_PARAMETERS + 2 * i,
                  is_pointer ? window_address(launch, WINDOW_PARAMETERS + i) : launch->parameters[i]);
    }
    for (uint32_t i = 0; i < kernel->constant_count; i++)
        fill_wide(rows + kernel->constants[i].row, kernel->constants[i].value);
}

static void start_warp(const Machine *machine, Warp *warp, uint32_t threads) {
    const uint32_t *grid = machine->launch->grid, *block = machine->launch->block;
    Row *rows = warp->rows;
    fill(rows + ROW_BLOCK, machine->block % grid[0]);
    fill(rows + ROW_BLOCK + 1, machine->block / grid[0] % grid[1]);
    fill(rows + ROW_BLOCK + 2, machine->block / grid[0] / grid[1]);
    fill_wide(rows + ROW_THREAD + 1, 0);
    for (uint32_t l = 0; l < WARP; l++)
        rows[ROW_THREAD].lane[l] = warp->first_thread + l;
    for (uint32_t l = 0; threads != block[0] && l < WARP; l++) {
        uint32_t thread = warp->first_thread + l;
        rows[ROW_THREAD].lane[l] = thread % block[0];
        rows[ROW_THREAD + 1].lane[l] = thread / block[0] % block[1];
        rows[ROW_THREAD + 2].lane[l] = thread / block[0] / block[1];
    }
    warp->live = (uint32_t)bits_in_word(0, threads - warp->first_thread);
    memset(warp->next, 0, sizeof warp->next);
}

static void run_block(Machine *machine, Warp *warps, uint32_t threads) {
    uint32_t warp_count = (threads + WARP - 1) / WARP;
    machine->first_phase = machine->phase + 1;
    for (bool is_running = true; is_running;) {
        is_running = false;
        machine->phase++;
        for (uint32_t i = 0; i < warp_count; i++) {
            Warp *warp = &warps[machine->launch->reverse_warps ? warp_count - 1 - i : i];
            if (machine->phase == machine->first_phase)
                start_warp(machine, warp, threads);
            run_warp(machine, warp);
            is_running |= warp->live != 0;
        }
    }
}

static __attribute__((noinline)) void run_grid(Machine *machine, Warp *warps, uint32_t threads) {
    const Launch *launch = machine->launch;
    uint64_t blocks = (uint64_t)launch->grid[0] * launch->grid[1] * launch->grid[2];
    for (uint64_t i = 0; i < blocks; i++) {
        machine->block = launch->reverse_blocks ? blocks - 1 - i : i;
        run_block(machine, warps, threads);
    }
}

static void run_until_fault(Machine *machine, Warp *warps, uint32_t threads) {
    if (!setjmp(machine->failure))
        run_grid(machine, warps, threads);
}

void ptx_run(Launch *launch) {
    const Kernel *kernel = launch->kernel;
    uint32_t threads = launch->block[0] * launch->block[1] * launch->block[2], warp_count = (threads + WARP - 1) / WARP;
    // Without barriers each warp ends before the next starts, so all can use the same registers.
    size_t file_count = kernel->has_barrier ? warp_count : 1, file_rows = kernel->row_count + 1;
    Machine machine = {.launch = launch, .local_stride = kernel->local_bytes};
    Row *rows = must_have(aligned_alloc(64, file_count * file_rows * sizeof(Row)));
    uint8_t *local = zeroed(file_count * WARP * kernel->local_bytes, 1), *shared = zeroed(kernel->shared_bytes, 1);
    machine.grains = zeroed(kernel->shared_bytes + 1, sizeof(SharedGrain));
    machine.grain_bytes = 16;
    launch->windows[WINDOW_SHARED] = (Window){.host = shared, .bytes = kernel->shared_bytes};
    launch->windows[WINDOW_LOCAL] = (Window){.bytes = kernel->local_bytes};
    launch->windows[WINDOW_MODULE] = (Window){.host = launch->program->data, .bytes = launch->program->data_bytes};

    Warp warps[1024 / WARP];
    memset(rows, 0xff, file_count * file_rows * sizeof(Row));
    for (size_t file = 0; file < file_count; file++)
        prepare_rows(launch, rows + file * file_rows);
    for (uint32_t i = 0; i < warp_count; i++) {
        size_t file = i % file_count;
        warps[i] = (Warp){.rows = rows + file * file_rows,
                          .local = local + file * WARP * kernel->local_bytes,
                          .first_thread = i * WARP};
    }
    run_until_fault(&machine, warps, threads);
    free(rows);
    free(local);
    free(shared);
    free(machine.grains);
}
