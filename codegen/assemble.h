// Turns a plan into the tables of model.bin. Its symbolic integers become arithmetic on registers.
#pragma once

#include "codegen/codegen.h"

typedef struct {
    VEC(char) strings;
    VEC(int64_t) registers;
    VEC(FileSlot) slots;
    VEC(FileTensor) inputs, outputs;
    VEC(FileInstruction) instructions;
    VEC(FileLaunch) launches;
    VEC(uint32_t) operands;
    VEC(const Slot *) constants; // store_constants.h places them, and adds the moves
    VEC(FileMove) moves;
} Tables;

Tables assemble(const Plan *plan, const Code *code);

static inline uint64_t file_aligned(uint64_t offset) {
    return (offset + FORMAT_ALIGNMENT - 1) / FORMAT_ALIGNMENT * FORMAT_ALIGNMENT;
}
