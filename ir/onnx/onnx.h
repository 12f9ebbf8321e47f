// The ONNX dialect, as the rest of the compiler sees it. docs/onnx.md says what is read, and as what.
#pragma once

#include "ir/ir.h"

// Protobuf can hold no more.
#define MAX_ONNX_BYTES ((int64_t)2 << 30)

// Builds the model's ops, with their weights. `has_folder` is whether `module->path` is a file that external data may
// lie beside.
MUST_CHECK bool read_onnx(Module *module, const void *bytes, size_t size, bool has_folder);
// For --shape. It gives that rank to an input that has none. If `name` is no input's but an extent's, it pins those
// extents and returns true.
bool pin_onnx_extents(Module *module, const char *name, int rank, const int64_t *extents);
