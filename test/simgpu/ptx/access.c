// Loads, stores and atomics, with their checks.
#include "test/simgpu/ptx/machine.h"

#include <inttypes.h>

enum { SEVERAL_THREADS = UINT16_MAX, DENSE_SPAN = 2048 };

// One instruction's lanes that fall in one window.
typedef struct {
    Machine *machine;
    Warp *warp;
    const Instruction *instruction;
    uint32_t mask, bytes;
    Use use;
    uint64_t window;
    int64_t offsets[WARP]; // into the window, then into its allocation. Idle lanes repeat an active one
} Access;

static _Noreturn void fault(const Access *access, uint32_t lane, const char *problem, int64_t offset) {
    static const char *const uses[] = {"read", "write", "atomic update"};
    static const char *const spaces[] = {"no tensor", "shared memory", "local memory", "the module's variables"};
    const Launch *launch = access->machine->launch;
    char place[48];
    if (access->window < WINDOW_PARAMETERS)
        snprintf(place, sizeof place, "%s", spaces[access->window]);
    else
        snprintf(place, sizeof place, "parameter %" PRIu64, access->window - WINDOW_PARAMETERS);
    machine_fault(access->machine, access->instruction, access->warp->first_thread + lane,
                  "%s: %s of %u bytes at offset %" PRId64 " of %s (%" PRIu64 " bytes)", problem, uses[access->use],
                  access->bytes, offset, place, launch->windows[access->window].bytes);
}

static void find_bad_lane(const Access *access, const Window *window) {
    FOR_LANES(l, access->mask) {
        uint64_t offset = access->offsets[l];
        if (offset > window->bytes || window->bytes - offset < access->bytes)
            fault(access, l, "out of bounds", access->offsets[l]);
        if ((window->begin + offset) % access->bytes)
            fault(access, l, "misaligned", access->offsets[l]);
    }
}

// An aligned access lies within one sector.
static void count_sectors(const Access *access, Window *window) {
    uint64_t sorted[WARP], distinct = 1;
    for (int l = 0, at; l < WARP; l++) {
        uint64_t address = window->begin + access->offsets[l];
        for (at = l; at > 0 && sorted[at - 1] > address; at--)
            sorted[at] = sorted[at - 1];
        sorted[at] = address;
    }
    window->sectors[access->use]++;
    for (int l = 1; l < WARP; l++) {
        distinct += sorted[l] != sorted[l - 1];
        window->sectors[access->use] += sorted[l] / SECTOR_BYTES != sorted[l - 1] / SECTOR_BYTES;
    }
    window->filled_sectors += (distinct * access->bytes + SECTOR_BYTES - 1) / SECTOR_BYTES;
}

static void track_tensor(const Access *access, Window *window, Interval span) {
    Interval *used = &window->used[access->use];
    if (!used->end || span.begin < used->begin)
        used->begin = span.begin;
    if (span.end > used->end)
        used->end = span.end;
    if (access->machine->launch->counts_sectors)
        count_sectors(access, window);
    if (!window->written)
        return;
    // An aligned access lies within one word.
    uint64_t bits = ((1ull << access->bytes) - 1) & ~(uint64_t)access->instruction->memory.unused;
    if (access->use == USE_WRITE) {
        for (int l = 0; l < WARP; l++) {
            uint64_t at = window->begin + access->offsets[l];
            window->written[at / 64] |= bits << at % 64;
        }
        return;
    }
    if (span.end - span.begin <= DENSE_SPAN && first_clear_bit(window->written, span.begin, span.end) == span.end)
        return;
    FOR_LANES(l, access->mask) {
        uint64_t at = window->begin + access->offsets[l];
        if (~window->written[at / 64] >> at % 64 & bits)
            fault(access, l, "unwritten memory", access->offsets[l]);
    }
}

static void refine_grains(Machine *machine, uint32_t bytes) {
    for (uint32_t i = machine->launch->kernel->shared_bytes / bytes; i--;)
        machine->grains[i] = machine->grains[i * bytes / machine->grain_bytes];
    machine->grain_bytes = bytes;
}

static void track_shared(const Access *access) {
    Machine *machine = access->machine;
    uint32_t unused = access->instruction->memory.unused;
    uint32_t finest = unused ? access->instruction->memory.element_bytes : access->bytes;
    if (finest < machine->grain_bytes)
        refine_grains(machine, finest);
    uint64_t phase = machine->phase;
    int shift = __builtin_ctz(machine->grain_bytes);
    bool is_atomic = access->use == USE_ATOMIC;
    FOR_LANES(l, access->mask) {
        uint16_t thread = access->warp->first_thread + l;
        SharedGrain *grain = machine->grains + (access->offsets[l] >> shift);
        for (uint32_t byte = 0; byte < access->bytes; byte += machine->grain_bytes, grain++) {
            if (unused >> byte & 1)
                continue;
            bool other_wrote = grain->write_phase == phase && grain->writer != thread;
            bool other_read = grain->read_phase == phase && grain->reader != thread;
            if ((other_wrote && !(is_atomic && grain->is_atomic)) || (other_read && access->use != USE_READ))
                fault(access, l, "race with another thread since the last barrier", access->offsets[l]);
            if (access->use != USE_WRITE && grain->write_phase < machine->first_phase)
                fault(access, l, "unwritten memory", access->offsets[l]);
            if (access->use == USE_READ) {
                grain->reader = other_read ? SEVERAL_THREADS : thread;
                grain->read_phase = phase;
            } else {
                grain->writer = other_wrote ? SEVERAL_THREADS : thread;
                grain->write_phase = phase;
                grain->is_atomic = is_atomic;
            }
        }
    }
}

static inline __attribute__((always_inline)) void move_lane(Row *row, uint32_t l, uint8_t *memory, int bytes,
                                                            bool loads, bool is_signed) {
    uint64_t value = 0;
    if (!loads) {
        value = bytes == 8 ? (uint64_t)row[1].lane[l] << 32 | row->lane[l] : row->lane[l];
        memcpy(memory, &value, bytes);
        return;
    }
    memcpy(&value, memory, bytes);
    row->lane[l] = !is_signed || bytes >= 4 ? (uint32_t)value : (uint32_t)(bytes == 1 ? (int8_t)value : (int16_t)value);
    if (bytes == 8)
        row[1].lane[l] = value >> 32;
}

// Inlined so that each element size and direction has a loop of its own.
static inline __attribute__((always_inline)) void move_elements(const Access *access, uint8_t *host, int bytes,
                                                                bool loads) {
    const Instruction *instruction = access->instruction;
    bool is_signed = instruction->is_signed;
    for (int i = 0; i < instruction->memory.count; i++, host += bytes) {
        Row *row = access->warp->rows + instruction->memory.data[i];
        if (access->mask == ALL_LANES)
            for (uint32_t l = 0; l < WARP; l++)
                move_lane(row, l, host + access->offsets[l], bytes, loads, is_signed);
        else
            FOR_LANES(l, access->mask)
        move_lane(row, l, host + access->offsets[l], bytes, loads, is_signed);
    }
}

static inline __attribute__((always_inline)) void move(const Access *access, uint8_t *host, bool loads) {
    switch (access->instruction->memory.element_bytes) {
    case 1: move_elements(access, host, 1, loads); break;
    case 2: move_elements(access, host, 2, loads); break;
    case 4: move_elements(access, host, 4, loads); break;
    default: move_elements(access, host, 8, loads);
    }
}

static void update_atomically(const Access *access, uint8_t *host) {
    const Instruction *instruction = access->instruction;
    Row *rows = access->warp->rows, old[2] = {0}, updated[2];
    FOR_LANES(l, access->mask) {
        uint8_t *memory = host + access->offsets[l];
        move_lane(old, l, memory, (int)access->bytes, true, false);
        instruction->function(updated, old, rows + instruction->sources[1], rows + instruction->sources[2], rows);
        move_lane(rows + instruction->memory.data[0], l, memory, (int)access->bytes, true, false);
        move_lane(updated, l, memory, (int)access->bytes, false, false);
    }
}

// Fills in the window and the offsets, and leaves in the mask the lanes that share the first one's window.
static void locate(Access *access) {
    const Instruction *instruction = access->instruction;
    const Launch *launch = access->machine->launch;
    const Row *address = access->warp->rows + instruction->sources[0];
    uint64_t offset = instruction->memory.offset, first = __builtin_ctz(access->mask);
    access->window = instruction->memory.window;
    if (access->window) {
        for (int l = 0; l < WARP; l++)
            access->offsets[l] = (int32_t)(address->lane[l] + offset);
    } else {
        uint32_t window = address[1].lane[first] >> (WINDOW_SHIFT - 32), elsewhere = 0;
        access->window = window < WINDOW_PARAMETERS + launch->kernel->parameter_count ? window : WINDOW_NONE;
        offset -= access->window ? window_address(launch, window) : 0;
        for (uint32_t l = 0; l < WARP; l++) {
            access->offsets[l] = (int64_t)(((uint64_t)address[1].lane[l] << 32 | address->lane[l]) + offset);
            elsewhere |= (uint32_t)(address[1].lane[l] >> (WINDOW_SHIFT - 32) != window) << l;
        }
        access->mask &= ~elsewhere;
    }
    FOR_LANES(l, ~access->mask)
    access->offsets[l] = access->offsets[first];
}

static void perform(Access *access) {
    Window *window = &access->machine->launch->windows[access->window];
    int64_t low = INT64_MAX, high = INT64_MIN;
    uint64_t any_bits = 0;
    for (int l = 0; l < WARP; l++) {
        low = access->offsets[l] < low ? access->offsets[l] : low;
        high = access->offsets[l] > high ? access->offsets[l] : high;
        any_bits |= access->offsets[l] + window->begin;
    }
    if (low < 0 || (uint64_t)high + access->bytes > window->bytes || any_bits & (access->bytes - 1))
        find_bad_lane(access, window);

    uint8_t *host = access->window == WINDOW_LOCAL ? access->warp->local : window->host + window->begin;
    if (access->window == WINDOW_SHARED)
        track_shared(access);
    else if (access->window == WINDOW_LOCAL)
        for (int l = 0; l < WARP; l++)
            access->offsets[l] += (int64_t)l * access->machine->local_stride;
    else
        track_tensor(access, window, (Interval){window->begin + low, window->begin + high + access->bytes});

    if (access->use == USE_READ)
        move(access, host, true);
    else if (access->use == USE_WRITE)
        move(access, host, false);
    else
        update_atomically(access, host);
}

void machine_access(Machine *machine, Warp *warp, const Instruction *instruction, uint32_t mask) {
    Access access; // not initialised as a whole, which would clear the offsets each time
    access.machine = machine;
    access.warp = warp;
    access.instruction = instruction;
    access.bytes = instruction->memory.element_bytes * instruction->memory.count;
    access.use = instruction->opcode == OP_LOAD ? USE_READ : instruction->opcode == OP_STORE ? USE_WRITE : USE_ATOMIC;
    for (; mask; mask &= ~access.mask) {
        access.mask = mask;
        locate(&access);
        perform(&access);
    }
}
