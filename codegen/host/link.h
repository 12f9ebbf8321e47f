// Relocates LLVM's objects into one position-independent image, so that irc needs no linker on the user's machine.
#pragma once

#include "ir/ir.h"
#include "passes/target.h"

typedef struct {
    Module *module;
    const CpuTarget *cpu;
    VEC(uint8_t) bytes;
    size_t first_stub;
} Image;

// An image that holds the cells for the imports, and a stub that jumps through each.
Image image_create(Module *module, const CpuTarget *cpu);
// Adds an ELF object, and gives the offset of its function `kernel`.
MUST_CHECK bool image_add(Image *image, const void *object, uint32_t *entry);
