// A file that embed.sh has built into a program: a text, or a host template as LLVM bitcode for each target.
#pragma once

#include <stddef.h>
#include <string.h>

typedef struct {
    const char *name; // of the target, as "x86_64-8"
    const unsigned char *bytes;
    size_t size;
} Embedded;

// The target must be among them.
static inline const Embedded *find_embedded(const Embedded *file, const char *name) {
    while (strcmp(file->name, name) != 0)
        file++;
    return file;
}
