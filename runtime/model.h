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
} Program;

// The constants on each GPU that has a context. They are uploaded once, and shared.
typedef struct {
    char *data;
    int users;
} ResidentConstants;

typedef struct {
    pthread_mutex_t lock;
    ResidentConstants on_gpu[MAX_GPUS];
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

// `interface` is another program of the same file, or this one.
bool irc_validate(const Program *program, const Program *interface, irc_error *error);

// These return false. In a `message`, {0} and {1} stand for the values shown, and {{ for a brace.
bool irc_fail_showing(irc_error *error, const char *message, const int64_t shown[2]);
bool irc_fail(irc_error *error, irc_status status, const char *format, ...) __attribute__((format(printf, 3, 4)));
static inline bool irc_out_of_memory(irc_error *error) { return irc_fail(error, IRC_OUT_OF_MEMORY, "out of memory"); }
bool irc_fail_further(irc_error *error, const char *format, ...) __attribute__((format(printf, 2, 3)));
