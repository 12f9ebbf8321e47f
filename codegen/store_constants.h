// Which constants model.bin stores, and how its programs make the others from those.
#pragma once

#include "codegen/assemble.h"

typedef struct {
    const void *data;
    uint64_t size;
} Piece;

// All zeros is empty.
typedef struct {
    Arena arena;
    VEC(Piece) stored; // each starts on a multiple of the alignment
    uint64_t stored_bytes;
    Map tensors; // by fingerprint
} Store;

// Lets the store make what the module has laid out. All modules come before the first program's constants.
void learn_layouts(Store *store, Module *module);
// Gives the slots of the constants their places, and the tables the moves that make those that are not stored.
// Beside a GPU, those on the host are all stored.
void store_constants(Store *store, Tables *tables, bool is_for_gpu);
