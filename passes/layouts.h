// Where each layout of the weights came from, so that model.bin can store one and make the others as it is loaded.
//
// Each target has a module of its own, and a tensor's data may be freed long before the file is written. So a tensor
// is known by its contents alone.
#pragma once

#include "passes/pass.h"
#include "runtime/format.h"

typedef struct {
    uint64_t hash[2], bytes;
} Fingerprint;
Fingerprint fingerprint_of(const void *data, uint64_t bytes);

// Its boxes have no area or offset yet.
typedef struct {
    FileMove file;
    const Value *tensor; // the constant that it reads
    Fingerprint source;  // of that, once it has run
    const double *factors;
} Move;
typedef VEC(Move) Moves;

// What its moves do not reach is zero.
typedef struct {
    Fingerprint made;
    Moves moves;
} Layout;
typedef VEC(Layout) Layouts;
// In the order in which they were made.
static inline Layouts *layouts_of(Module *module) { return MODULE_TABLE(module, Layouts); }

// Appends the moves that store `element` for each point of `extents`, at the offset `place` or else densely. False
// unless it is a load of a constant, zero or a choice of those, and the space falls into a few boxes in which all is
// linear.
bool find_moves(Shape extents, const Dim *place, const Expr *element, Moves *moves);
// Merges the loops, and puts them last in the order that is fastest.
void arrange_loops(FileMove *move);

// Runs the moves into zeroed memory, and remembers them.
void lay_out(Module *module, Moves moves, void *data, size_t bytes);
// As `evaluate`. A map that only rearranges its operands is laid out, which is also far faster.
const void *evaluate_or_lay_out(const Op *op);
