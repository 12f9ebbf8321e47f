// From files to a module. Each function reports its own errors.
#pragma once

#include "ir/ir.h"
#include "ir/limits.h"

// Reads the program that `module->path` names: text, JSON, or a folder that holds one. The path becomes the file's.
MUST_CHECK bool read_program(Module *module);
MUST_CHECK bool read_text(Module *module, const char *text);
MUST_CHECK bool read_json(Module *module, const char *text);

// The whole file with a zero after it, for the caller to free; null after an error.
char *read_file(Module *module, const char *path, int64_t limit, size_t *size);

// The parameter ops, sorted by name.
typedef VEC(Op *) Ops;
Ops module_parameters(Module *module);
// Gives a parameter a copy of `data`, after comparing `stored` with its declared type.
MUST_CHECK bool bind_parameter(Op *parameter, const char *path, const Type *stored, const void *data);
MUST_CHECK bool read_pdiparams(Module *module, const char *path);

// For the readers: fails once a file has given too many ops.
MUST_CHECK bool count_op(Module *module, Location location, int *count);
