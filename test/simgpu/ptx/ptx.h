// A PTX interpreter. Text is decoded once, into instructions that each act on the 32 lanes of a warp.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { WARP = 32, SECTOR_BYTES = 32, MESSAGE_BYTES = 512 };

// 32 bits of each lane. A 64-bit register is two rows, the low halves first. A true predicate has every bit set.
typedef struct {
    uint32_t lane[WARP];
} Row;

// The start of each warp's register file. Parameters follow, then registers and constants as they appear.
enum {
    ROW_ZERO = 0,
    ROW_THREAD = 2, // this and the next three have a row each for x, y and z
    ROW_BLOCK_SIZE = 5,
    ROW_BLOCK = 8,
    ROW_GRID_SIZE = 11,
    ROW_LANE = 14,
    ROW_CARRY = 15,
    ROW_TEMPORARIES = 16,
    ROW_PARAMETERS = 40,
};

// A kernel sees each tensor through a window of its own, so an address tells which parameter it was derived from, and
// an overrun is caught even where it lands in another tensor.
enum { WINDOW_NONE, WINDOW_SHARED, WINDOW_LOCAL, WINDOW_MODULE, WINDOW_PARAMETERS, WINDOW_SHIFT = 48 };
static inline uint64_t window_base(uint64_t window) { return window << WINDOW_SHIFT | 1ull << (WINDOW_SHIFT - 1); }

typedef void LaneFunction(Row *result, const Row *a, const Row *b, const Row *c, const Row *d);

typedef struct LaneOperation {
    const char *name;
    LaneFunction *function;
    bool wide; // the result has 64 bits
    struct LaneOperation *next;
} LaneOperation;

typedef enum {
    OP_COMPUTE,
    OP_ROUNDED, // computes under a directed rounding mode
    OP_LOAD,
    OP_STORE,
    OP_ATOMIC,
    OP_BRANCH,
    OP_SHUFFLE,
    OP_MATRIX_ADDRESS, // of the 16 bytes of a wmma operand that each lane then loads or stores
    OP_MATRIX_PRODUCT,
    OP_SET_CONDITION, // cudaGraphSetConditional
    OP_BARRIER,
    OP_EXIT,
    OP_TRAP,
} Opcode;

typedef enum { SHUFFLE_UP, SHUFFLE_DOWN, SHUFFLE_BUTTERFLY, SHUFFLE_INDEX, SHUFFLE_BALLOT } Shuffle;
typedef enum { MATRIX_A, MATRIX_B, MATRIX_SUMS } MatrixOperand;
typedef enum { FACTOR_F16, FACTOR_BF16, FACTOR_TF32 } Factor;

typedef struct {
    uint8_t opcode;
    bool wide, guard_negated, is_signed;
    uint32_t guard; // a predicate's row, or 0
    LaneFunction *function;
    uint32_t result, sources[4]; // a memory access has its address in sources[0]
    uint32_t line;
    union {
        uint32_t target;
        int rounding;
        struct {
            Shuffle mode;
            uint32_t in_range;
        } shuffle;
        struct {
            MatrixOperand operand;
            Factor factor;
            int64_t offset;
            uint8_t element_bytes, columns, piece;
            bool is_turned; // B was loaded by columns
        } matrix;
        struct {
            int64_t offset;
            uint32_t data[8];
            uint32_t unused;                      // a bit for each byte that a load takes only to be wider
            uint8_t element_bytes, count, window; // the window is given where the address is relative to it
        } memory;
    };
} Instruction;

typedef struct {
    uint32_t row;
    uint64_t value;
} Constant;

typedef struct {
    char *name;
    Instruction *code;
    Constant *constants;
    uint32_t code_count, constant_count, row_count, parameter_count;
    uint32_t shared_bytes, local_bytes, max_threads;
    bool has_barrier;
} Kernel;

typedef struct {
    Kernel *kernels;
    uint32_t kernel_count;
    uint8_t *data; // .global and .const variables
    size_t data_bytes;
    int version, target; // 90 for PTX 9.0; 75 for sm_75
    bool exact_target;   // sm_90a runs on nothing else
} Program;

typedef enum { USE_READ, USE_WRITE, USE_ATOMIC, USE_COUNT } Use;

typedef struct {
    uint64_t begin, end;
} Interval;

typedef struct {
    uint8_t *host;     // of the allocation, like the offsets below
    uint64_t *written; // a bit for each byte; null where that is not tracked
    uint64_t begin, bytes;
    // Filled by the run. Each access by a warp adds the sectors that it touches, and the fewest that its bytes fill.
    Interval used[USE_COUNT];
    uint64_t sectors[USE_COUNT], filled_sectors;
} Window;

typedef struct {
    const Program *program;
    const Kernel *kernel;
    uint32_t grid[3], block[3];
    const uint64_t *parameters;
    Window *windows; // WINDOW_PARAMETERS, then one for each parameter; the pointers are those that have a host
    bool reverse_blocks, reverse_warps, counts_sectors;
    uint64_t condition; // the last that the kernel has set, if any
    bool condition_value;
    enum { FAULT_NONE, FAULT_ACCESS, FAULT_EXECUTION } fault;
    char message[MESSAGE_BYTES];
} Launch;

// False, with a message, for text that cannot be interpreted. The program must be freed either way.
bool ptx_parse(const char *text, Program *program, char message[MESSAGE_BYTES]);
void ptx_free(Program *program);
// Stops at the first fault.
void ptx_run(Launch *launch);
// By a name such as "mul.wide.s32", with .b types written as .u. Null if there is none.
const LaneOperation *ptx_lane_operation(const char *name);
