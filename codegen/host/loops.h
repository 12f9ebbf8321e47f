// What the kernels that are generated whole share.
#pragma once

#include "codegen/host/emitter.h"
#include "codegen/host/space.h"

static const Point origin = {.lanes = 1};

// emit_rows.c
// Loops over this part's share of the tasks. A task is one step of each of the first `count` loops of the nest, except
// that in the last of them it is `block` steps.
Loop begin_tasks(Emitter *e, const Nest *nest, int count, int64_t block, Point *point);
LLVMValueRef end_of_block(Emitter *e, LLVMValueRef from, int64_t size, LLVMValueRef limit);

// The least that a part takes of the last two loops. With no `columns`, rows are never divided.
typedef struct {
    int64_t rows, columns;
} Grain;
// Calls `body` for this part's share of each row, that is of the last loop. The loop around it steps by `grain.rows`.
typedef void RowBody(Emitter *e, Point point, Span row, void *context);
void share_rows(Emitter *e, Shape extents, Grain grain, RowBody *body, void *context);

// How to cover a span: by whole steps with the context `inside` where those fit in the interior, and elsewhere by
// single registers under a mask, with the context `border`.
typedef struct {
    SpanStep *step;
    void *inside, *border;
    Interior interior;
    bool may_overlap; // no harm comes of doing an element twice
} Cover;
void cover_span(Emitter *e, Point point, Span span, const Cover *cover);

// emit_totals.c
LLVMValueRef combine(Emitter *e, Reduction r, LLVMValueRef total, LLVMValueRef next);
LLVMValueRef combine_lanes(Emitter *e, Reduction r, LLVMValueRef vector);
// A variable that holds the combiner's identity.
LLVMValueRef new_total(Emitter *e, Reduction r, int lanes);
void add_to(Emitter *e, Reduction r, LLVMValueRef total, LLVMValueRef next);
// Lane `i` of the result combines the lanes of `vectors[i]`. There are as many as each has lanes, and they are used up.
LLVMValueRef combine_each(Emitter *e, Reduction r, LLVMValueRef *vectors);

// A running combination of which only the end is wanted, so that a minimum or a maximum can note NaNs on the side.
typedef struct {
    LLVMValueRef value, has_nan; // variables
} Total;
Total begin_total(Emitter *e, Reduction r, int lanes);
void add_term(Emitter *e, Reduction r, Total total, LLVMValueRef next);
// Expressions that stand for the reduction's body: the first goes into the first total, and so on, round and round.
typedef struct {
    Exprs bodies;
    const Total *totals;
    int total_count;
    bool mixes_lanes; // they will be combined with one another, so those that do not exist must add nothing
} Terms;
void add_terms(Emitter *e, Reduction r, const Point *point, Terms terms);
LLVMValueRef end_total(Emitter *e, Reduction r, Total total);

// emit_transpose.c
// Whether the map has loads that are contiguous along another loop than its stores, and both loops are long enough.
bool is_transposing(const Space *space);
void emit_transpose(Emitter *e, const Space *space);

// emit_windows.c: a reduce whose neighbouring rows gain from being computed together. False if it is not one.
bool emit_windows(Emitter *e, const Space *space, Reduction r);

// Fills the result with one of the op's expressions.
void emit_map(Emitter *e, const char *attribute);
void emit_reduce(Emitter *e);
void emit_scan(Emitter *e);
void emit_scatter(Emitter *e);
void emit_sieve(Emitter *e);
