// NumPy's .npy and .npz files. bf16 travels as uint16, as in Paddle.
#pragma once

#include "runtime/irrun.h"

#include <stdio.h>

typedef struct {
    char *name; // null for the one array of a .npy
    irc_tensor tensor;
} Array;

typedef struct {
    Array *items;
    int count;
    const char *comment; // for write_npz to give the archive, or null
} Arrays;

// Appends the arrays of a file of either kind, in native byte order and row-major. Reports its own errors.
bool read_arrays(const char *path, Arrays *arrays);
void free_arrays(Arrays *arrays);

// Both take an `Arrays *`, to serve as FileWriters. A .npy holds the first array.
bool write_npy(FILE *file, void *arrays);
bool write_npz(FILE *file, void *arrays);
// Whether write_npz keeps this name as it is.
bool is_safe_array_name(const char *name);
bool npz_has_comment(const char *path, const char *comment);

// What npz.c needs of npy.c.

// Reads up to `size` bytes, and fewer only at the end or on an error.
typedef size_t ByteSource(void *source, void *buffer, size_t size);
// `where` names the array in messages. Takes over `name`.
bool read_one_array(ByteSource *read, void *source, const char *where, char *name, Arrays *arrays);
bool read_npz(const char *path, Arrays *arrays);
enum { NPY_MAX_HEADER = 384 };
size_t format_npy_header(const irc_tensor *tensor, char header[NPY_MAX_HEADER]);
