// A model as loaded: typed views of the file's bytes.
#pragma once

#include "runtime/format.h"
#include "runtime/irrun.h"

#include <pthread.h>

enum { MAX_GPUS = 64 };

#define SECTION_OF(type)                                                                                               \
    struct {                                                                                                           \
        const type *items;                                                                                             \
        size_t count;                                                                                                  \
    }

typedef struct {
    const char *cpu; // null if the file lacks this program
    bool is_for_gpu;
    void *code;
    size_t code_size;
    SECTION_OF(char) strings, constants, gpu_code;
    SECTION_OF(int64_t) registers;
    SECTION_OF(FileSlot) slots;
    SECTION_OF(FileTensor) inputs, outputs;
    SECTION_OF(FileInstruction) instructions;
    SECTION_OF(FileLaunch) launches;
    SECTION_OF(uint32_t) operands;
    SECTION_OF(FileGpuImage) gpu_images;
    SECTION_OF(FileMove) moves;
    size_t made_bytes, spare_bytes; // that the moves need: in all, and for one chain
} Program;

// The constants on each GPU that has a context. They are uploaded once, and shared.
typedef struct {
    char *data;
    int users;
} ResidentConstants;

typedef struct {
    pthread_mutex_t lock;
    ResidentConstants on_gpu[MAX_GPUS];
    char *made; // by the first context on the CPU, for as long as the model is open
} Residence;

struct irc_model {
    void *file;
    size_t file_size;
    Program programs[PROGRAM_COUNT];
    Residence *residence;
    const Program *interface; // any of them: all have the same inputs and outputs
};

static inline const char *program_string(const Program *program, uint32_t offset) {
    return program->strings.items + offset;
}

// The parts of a launch's operands.
static inline uint32_t launch_tensor_count(const FileLaunch *launch) { return launch->reads + launch->writes; }
static inline const uint32_t *launch_tensors(const Program *program, const FileLaunch *launch) {
    return program->operands.items + launch->first_operand;
}
static inline const uint32_t *launch_registers(const Program *program, const FileLaunch *launch) {
    return launch_tensors(program, launch) + (size_t)2 * launch_tensor_count(launch);
}
// `number` counts from 1.
static inline const char *launch_failure(const Program *program, const FileLaunch *launch, uint32_t number) {
    return program_string(program, launch_registers(program, launch)[launch->registers + number - 1]);
}

static inline size_t round_up(size_t size, size_t unit) { return (size + unit - 1) / unit * unit; }

static inline bool lies_within(uint64_t offset, uint64_t size, uint64_t total) {
    return offset <= total && size <= total - offset;
}

// memory.c. Zeroed pages, huge where the size allows, for munmap to give back; null if there are none.
char *irc_map_pages(size_t bytes);

// constants.c. Runs the moves of a program that has some, on as many threads as an irc_options allows.
char *irc_make_constants(const Program *program, int threads, irc_error *error);
void irc_free_constants(const Program *program, char *made);
static inline size_t constant_bytes(const Program *program, const FileSlot *slot) {
    return slot->kind == FILE_SLOT_CONSTANT ? (size_t)program->registers.items[slot->size] : 0;
}
static inline const char *constant_on_host(const Program *program, const FileSlot *slot, const char *made) {
    return (slot->area == AREA_MADE ? made : program->constants.items) + slot->offset;
}
// On a GPU, the constants follow one another in the order of their slots.
static inline size_t room_on_gpu(const Program *program, const FileSlot *slot) {
    return slot->is_on_gpu ? round_up(constant_bytes(program, slot), FORMAT_ALIGNMENT) : 0;
}
// Of the programs for CPUs, the best that this machine runs, or else the last.
const Program *irc_cpu_program(const irc_model *model);

// Also sets the sizes that the moves need. `interface` is another program of the same file, or this one.
bool irc_validate(Program *program, const Program *interface, irc_error *error);

// These return false. In a `message`, {0} and {1} stand for the values shown, and {{ for a brace.
bool irc_fail_showing(irc_error *error, const char *message, const int64_t shown[2]);
bool irc_fail(irc_error *error, irc_status status, const char *format, ...) __attribute__((format(printf, 3, 4)));
static inline bool irc_out_of_memory(irc_error *error) { return irc_fail(error, IRC_OUT_OF_MEMORY, "out of memory"); }
bool irc_fail_further(irc_error *error, const char *format, ...) __attribute__((format(printf, 2, 3)));
