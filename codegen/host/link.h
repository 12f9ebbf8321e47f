// Relocates LLVM's objects into one position-independent image, so that irc needs no linker on the user's machine.
#pragma once

#include "codegen/codegen.h"

typedef struct {
    Module *module;
    const CpuTarget *cpu;
    VEC(uint8_t) bytes;
    size_t first_stub;
    Map own_kernels; // the first launch of each, by its source
} Image;

// An image that holds the cells for the imports, and a stub that jumps through each.
Image image_create(Module *module, const CpuTarget *cpu);
bool is_object_for(const CpuTarget *cpu, const void *object, size_t size);
// Adds an ELF object, and gives the offset of one of its functions. Returns what stands in the way, or null.
MUST_CHECK const char *image_add(Image *image, const void *object, const char *function, uint32_t *entry);
// Compiles a plugin's own kernel into the image.
MUST_CHECK bool add_own_code(Image *image, const Op *op, KernelInfo *kernel);
