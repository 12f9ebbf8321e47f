// What the kernels that are generated whole share.
#pragma once

#include "codegen/host/emitter.h"
#include "codegen/loop_nest.h"

static const Point origin = {.lanes = 1};

// Loops over this part's share of the tasks. A task is one step of each of the first `count` loops of the nest, except
// that in the last of them it is `block` steps.
Loop begin_tasks(Emitter *e, const Nest *nest, int count, int64_t block, Point *point);
LLVMValueRef end_of_block(Emitter *e, LLVMValueRef from, int64_t size, LLVMValueRef limit);

LLVMValueRef combine(Emitter *e, Reduction r, LLVMValueRef total, LLVMValueRef next);
LLVMValueRef combine_lanes(Emitter *e, Reduction r, LLVMValueRef vector);
// A variable that holds the combiner's identity.
LLVMValueRef new_total(Emitter *e, Reduction r, int lanes);
void add_to(Emitter *e, Reduction r, LLVMValueRef total, LLVMValueRef next);

// Fills the result with one of the op's expressions.
void emit_map(Emitter *e, const char *attribute);
void emit_scan(Emitter *e);
void emit_scatter(Emitter *e);
void emit_sieve(Emitter *e);
