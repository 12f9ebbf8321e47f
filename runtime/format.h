// The layout of model.bin. It is little-endian, and docs/format.md describes it.
#pragma once

#include <stdint.h>

#define FORMAT_MAGIC "\x89irc\r\n\x1a\n"
enum {
    FORMAT_VERSION = 5,
    FORMAT_ALIGNMENT = 256,
    FORMAT_MAX_RANK = 10,
    FORMAT_MAX_STREAMS = 16,
    FORMAT_GPU_BLOCK = 256
};

// A file holds the model once for each kind of device, as a program with its own sections. An absent one has none.
// Those for CPUs start at PROGRAM_CPU, the best level first.
typedef enum { PROGRAM_CPU, PROGRAM_CUDA = 4, PROGRAM_COUNT } ProgramId;

typedef enum {
    SECTION_CPU,          // the name of the CPU level that the code needs
    SECTION_STRINGS,      // each ends in a zero, and is named by its offset
    SECTION_REGISTERS,    // int64_t: the values that they start with
    SECTION_SLOTS,        // FileSlot
    SECTION_INPUTS,       // FileTensor
    SECTION_OUTPUTS,      // FileTensor
    SECTION_INSTRUCTIONS, // FileInstruction
    SECTION_LAUNCHES,     // FileLaunch
    SECTION_OPERANDS,     // uint32_t: the lists that launches point into
    SECTION_CODE,         // one position-independent image, which starts with a cell for each import
    SECTION_CONSTANTS,    // the stored ones, which the programs may share
    SECTION_GPU_IMAGES,   // FileGpuImage
    SECTION_GPU_CODE,
    SECTION_MOVES, // FileMove: they make the other constants
    SECTION_COUNT
} SectionId;

typedef struct {
    uint64_t offset, size;
} FileSection;

typedef struct {
    char magic[8];
    uint32_t version, section_count;
    uint64_t file_size;
    uint64_t checksum;                                   // XXH3 of everything after it
    FileSection sections[PROGRAM_COUNT * SECTION_COUNT]; // `section_count` for each program; the rest are empty
} FileHeader;

// The functions that code may call, in the order of their cells. The list only ever grows at its end, and with the
// format's version, since an older runtime would leave the new cells empty.
// clang-format off
#define FORMAT_IMPORTS(X) \
    X(memset) X(memcpy) X(memmove) X(sinf) X(cosf) X(sin) X(cos) X(exp) X(erf) X(tanh) \
    X(floor) X(floorf) X(rint) X(rintf) X(log) X(logf) X(log2) X(log2f) X(log10) X(log10f) \
    X(log1p) X(log1pf) X(expm1) X(expm1f) X(tan) X(tanf) X(asin) X(asinf) X(acos) X(acosf) \
    X(atan) X(atanf) X(pow) X(powf) X(atan2) X(atan2f) X(fmod) X(fmodf)
// clang-format on
enum { FORMAT_IMPORT_CELLS = 64 };

// A set of outputs has a bit for each, and those from the 64th on share the last.
typedef uint64_t OutputSet;
static inline OutputSet output_set_of(uint32_t index) { return (OutputSet)1 << (index < 63 ? index : 63); }

// A slot of state is a growable one whose contents last between runs.
typedef enum { FILE_SLOT_INPUT, FILE_SLOT_CONSTANT, FILE_SLOT_ARENA, FILE_SLOT_GROWABLE, FILE_SLOT_STATE } FileSlotKind;

// Where a constant lies: in the file, or in zeroed memory that the program's moves fill before its first run. What a
// program for a GPU makes is only uploaded. Spare memory holds what a chain of moves passes on.
typedef enum { AREA_STORED, AREA_MADE, AREA_SPARE } Area;

typedef struct {
    uint8_t kind, area;
    uint8_t is_on_gpu;
    uint8_t is_exclusive; // it holds one tensor, so a run may put other memory in its place
    uint32_t size;        // of an arena slot or a constant: the register that holds its bytes
    uint64_t offset;      // of a constant: where it lies in its area
} FileSlot;

enum { FORMAT_MOVE_LOOPS = 8, FORMAT_MIXING_LOOPS = 3, FORMAT_MOST_TAPS = 64 };

typedef struct {
    uint32_t area, bits;                       // of an element: 4, 8, 16, 32 or 64
    uint64_t offset;                           // of the tensor in its area
    int64_t start, strides[FORMAT_MOVE_LOOPS]; // in elements
} FileBox;

// Copies each element of one box to another, adding `addend` to its bits and keeping as many as fit.
//
// A move that `mixes` stores sums of f32 in place of copies. Its first loop runs over `to` alone, and the next two,
// the taps, over `from` alone. Each term has a factor, from an f64 table over those three loops.
typedef struct {
    int64_t counts[FORMAT_MOVE_LOOPS];
    FileBox to, from;
    int64_t addend;
    uint64_t factors; // an offset among the stored constants
    uint32_t mixes;
    // Of the first move of a chain: how many it has, and the spare memory that is zeroed for them. They run in order,
    // and chains in any order.
    uint32_t chain;
    uint64_t spare_bytes;
} FileMove;

#define NO_SLOT UINT32_MAX

typedef struct {
    uint32_t name, slot, dtype, rank; // the dtype is an irc_dtype
    uint32_t open_axes;               // of an input: the axes whose registers the feed sets, rather than has to match
    uint32_t extents[FORMAT_MAX_RANK], extent_texts[FORMAT_MAX_RANK];
    // Where the host does nothing with the tensor but copy it, these are the exclusive slots that it passes through:
    // one on the GPU, and for an input one of pinned memory. Otherwise they are NO_SLOT.
    uint32_t gpu_slot, pinned_slot;
    uint32_t is_overwritten; // of an input: a kernel writes to its gpu_slot
    uint32_t replaces;       // of an output: 1 + the input whose memory it may share, or 0
    // Of an output that extends the input that it `replaces`, and of that input: 1 + the axis, or else 0. The register
    // after the input's extents says whether the output's slot holds the old rows already, and has room to spare.
    uint32_t grown_axis;
    OutputSet unneeded_by; // of an input
} FileTensor;

// All of a program's GPU kernels, as a cubin or as PTX.
typedef struct {
    uint32_t architecture, is_ptx;
    uint64_t offset;
} FileGpuImage;

// r[] is the registers, s[] the slots.
typedef enum {
    OPCODE_MOVE,             // r[a] = r[b]
    OPCODE_ADD,              // r[a] = r[b] + r[c]; overflow fails the run
    OPCODE_MUL,              // r[a] = r[b] * r[c]; likewise
    OPCODE_DIV,              // r[a] = r[b] / r[c], rounded down; 0 if r[c] is 0
    OPCODE_MIN,              // r[a] = min(r[b], r[c])
    OPCODE_MAX,              // r[a] = max(r[b], r[c])
    OPCODE_BROADCAST,        // r[a] = r[b] == 1 ? r[c] : r[b]
    OPCODE_SCALE,            // r[a] = r[b] times the f64 whose bits are r[c], computed in f64 and truncated
    OPCODE_IF_NEGATIVE,      // r[a] = r[b] < 0 ? r[c] : r[d]
    OPCODE_CHECK_EQUAL,      // fail with message a unless r[b] == r[c]; the bits of d are the inputs behind them
    OPCODE_CHECK_AT_MOST,    // likewise, unless r[b] <= r[c]
    OPCODE_CHECK_BROADCASTS, // likewise, unless r[b] == r[c] or either is 1
    OPCODE_READ,             // r[a] = element c of s[b], which has dtype d: bool, i32 or i64
    OPCODE_DRAW,             // r[a] = the next 64 bits of the context's generator
    OPCODE_ARENA,            // lay out the arena's slots
    OPCODE_RESERVE,          // make s[a] hold r[b] bytes
    OPCODE_COPY,             // copy r[c] bytes from s[b] to s[a], unless they are the same memory
    OPCODE_SWAP,             // exchange the memory of s[a] and s[b]
    OPCODE_LAUNCH,           // run launch a, whose work is about r[b], unless that is 0; r[c - 1] adds to its scratch
    OPCODE_JUMP,             // go to instruction a
    OPCODE_JUMP_IF_ZERO,     // the same, if r[b] is 0
    // Queue the next `a` instructions; they are done before the host needs them. If b is 1, they are all of a loop's
    // turn that ever changes, and their one download is its condition, so the GPU may repeat them.
    OPCODE_SEGMENT,

    // Only within a segment, on stream d:
    OPCODE_GPU_LAUNCH, // run launch a on up to r[b] blocks of FORMAT_GPU_BLOCK threads; skipped if that is 0; r[c - 1]
                       // adds to its phases
    OPCODE_CALL,       // run launch a through a library; skipped if r[b] is 0
    OPCODE_GPU_COPY,   // as OPCODE_COPY, with one or both slots on the GPU
    OPCODE_RECORD,     // record event a
    OPCODE_WAIT,       // wait for event a
} Opcode;

typedef struct {
    uint32_t opcode, a, b, c, d, unused;
    OutputSet unneeded_by; // a run that wants no other outputs skips it
} FileInstruction;

typedef enum {
    SHARED_FINELY, // in several parts for each thread, so that a slow thread can be helped
    SHARED_EVENLY, // in one part for each thread, since every part reads all the weights
    SHARED_NOT,
} WorkSharing;

// The first register of a library call.
typedef enum { CALL_MATMUL, CALL_CONV, CALL_RNN, CALL_KIND_COUNT } CallKind;

// What a matmul or a conv takes and gives. TF32 is stored as f32. All sum in f32.
typedef enum { CALL_F32, CALL_TF32, CALL_F16, CALL_BF16, CALL_PRECISION_COUNT } CallPrecision;

// Its operands are, in turn: a slot and the register of its bytes for each tensor read, and for each written; its
// registers; and its failure messages. The registers of a library call are the fields of a LibraryProblem, in order.
typedef struct {
    uint32_t entry;                       // an offset in the code, or the name of a GPU kernel
    uint32_t name;                        // for messages
    uint32_t description, sources, flops; // for profiles: two strings, and a register
    uint32_t first_operand, reads, writes, registers, messages;
    uint32_t sharing, scratch_bytes; // of a host kernel: a WorkSharing, and the memory that each thread needs
    uint32_t phases;                 // how many times in a row a GPU kernel is launched
} FileLaunch;
