// Symbolic integers: extents, and indices into tensors.
//
// A Dim is a polynomial over atoms, interned in a canonical form, so equal pointers prove equal values. Unequal
// pointers prove nothing. A remainder is `a - b * (a / b)`, which lets an index that was taken apart by division
// cancel back to itself when it is multiplied out again.
//
// An extent can depend on every op before it. So an atom without loop indices that has grown large is opaque: walks
// and rules stop at it as at a symbol, and a kernel takes its value from the host. That bounds what any Dim costs to
// work with.
#pragma once

#include "ir/support.h"

enum {
    MAX_RANK = 10, // a program's nine, and one for packed weights
    MAX_AXES = 2 * MAX_RANK,
    MAX_DEGREE = 14,
};

typedef struct irc_dim Dim;

typedef struct {
    Arena *arena;
    Arena *scratch; // while set, new Dims go there and are not interned, and no atom may be made
    Set dims, products, atoms;
    int atom_count, late_symbol_count;
    bool overflowed; // some Dim outgrew 64 bits or MAX_DEGREE and is wrong; the verifier reports it
} DimPool;

typedef enum {
    ATOM_SYMBOL,
    ATOM_INDEX,       // the position along loop `axis`, in [0, a)
    ATOM_DIV,         // a / b rounded down, and 0 where b is 0
    ATOM_MIN,         //
    ATOM_MAX,         //
    ATOM_BROADCAST,   // a == 1 ? b : a
    ATOM_SCALE,       // a times the f64 whose bits are b, computed in f64 and truncated
    ATOM_IF_NEGATIVE, // a < 0 ? b : c
    ATOM_GROUP,       // a, a long sum that is not multiplied out; always opaque
} AtomKind;

// What is known about a value without evaluating it.
typedef struct {
    int64_t low, high; // INT64_MIN and INT64_MAX stand for no bound
    uint32_t axes;     // the loop indices that it depends on, one bit each
    bool late;         // it depends on a symbol that only running the program can give
} Facts;

typedef struct Atom {
    AtomKind kind;
    int id, axis;
    bool is_opaque;
    const Dim *args[3];
    const char *name;  // of a symbol
    const char *input; // the input that has this symbol as its extent along `axis`
    Facts facts;
    const Dim *dim;          // that is just this atom
    const struct Atom *self; // the `atoms` of a term that has no other
    int size;                // of its formula written out, in which an opaque atom counts as one
    // These order opaque atoms. They follow from the formula alone, however the atom came to be made.
    int depth;
    const char *origin; // the name of a symbol within it
    uint64_t fingerprint;
} Atom;

static inline bool atom_is_leaf(const Atom *atom) { return atom->kind == ATOM_SYMBOL || atom->is_opaque; }

typedef struct {
    int64_t factor, degree;
    const Atom *const *atoms; // interned, so that terms compare by their bytes; null for a constant
} Term;

struct irc_dim {
    DimPool *pool;
    Facts facts;
    int count;
    Term terms[]; // highest first; zero has none
};

const Dim *dim_constant(DimPool *pool, int64_t value);
const Dim *dim_input_symbol(DimPool *pool, const char *input, int axis);
const Dim *dim_late_symbol(DimPool *pool, int64_t low);
const Dim *dim_index(int axis, const Dim *extent);

const Dim *dim_add(const Dim *a, const Dim *b);
const Dim *dim_sub(const Dim *a, const Dim *b);
const Dim *dim_mul(const Dim *a, const Dim *b);
const Dim *dim_div(const Dim *a, const Dim *b);
const Dim *dim_mod(const Dim *a, const Dim *b);
const Dim *dim_ceil_div(const Dim *a, const Dim *b);
const Dim *dim_min(const Dim *a, const Dim *b);
const Dim *dim_max(const Dim *a, const Dim *b);
const Dim *dim_scale(const Dim *a, double factor);
const Dim *dim_if_negative(const Dim *test, const Dim *then, const Dim *otherwise);
// The extent that `a` and `b` broadcast to, provided that they do.
const Dim *dim_broadcast(const Dim *a, const Dim *b);
// The same value, as one atom if it is a long sum without loop indices.
const Dim *dim_group(const Dim *a);
// The operation above that makes atoms of this kind.
const Dim *dim_apply(AtomKind kind, const Dim *a, const Dim *b, const Dim *c);

static inline const Dim *dim_like(const Dim *other, int64_t value) { return dim_constant(other->pool, value); }
static inline const Dim *dim_plus(const Dim *a, int64_t b) { return dim_add(a, dim_like(a, b)); }
static inline const Dim *dim_times(const Dim *a, int64_t b) { return dim_mul(a, dim_like(a, b)); }
static inline const Dim *dim_over(const Dim *a, int64_t b) { return dim_div(a, dim_like(a, b)); }

static inline bool dim_is_constant(const Dim *dim) { return !dim->count || !dim->terms[0].degree; }
static inline int64_t dim_value(const Dim *constant) { return constant->count ? constant->terms[0].factor : 0; }
static inline bool dim_is(const Dim *dim, int64_t value) { return dim_is_constant(dim) && dim_value(dim) == value; }
// The atom, if the Dim is just that.
const Atom *dim_as_atom(const Dim *dim);

// What it comes to for inputs of a usual size. A poor guess costs memory or time, no more.
double typical_value(const Dim *dim);
bool dim_proves_at_most(const Dim *a, const Dim *b);
// How much `dim` grows with each step along loop `axis`; null where that varies along the loop.
const Dim *dim_stride(const Dim *dim, int axis);

// The size of the formula written out, in which an atom without loop indices counts as one.
int dim_index_cost(const Dim *dim);

// Replaces the index along each loop by `indices[axis]`, where that is not null.
const Dim *dim_substitute(const Dim *dim, const Dim *const indices[MAX_AXES]);

typedef VEC(const Atom *) Atoms;
// Appends the symbols and opaque atoms of `dim` that `symbols` lacks.
void dim_collect_symbols(Arena *arena, const Dim *dim, Atoms *symbols);
// Those of `symbols` that are `wanted`, and those within them in turn, each once and after its parts. A null `wanted`
// takes all.
typedef bool AtomFilter(const Atom *atom, const void *context);
Atoms unfold_symbols(Arena *arena, Atoms symbols, AtomFilter *wanted, const void *context);
// The filter with which a caller that keeps a Map of what it has done meets each atom once.
static inline bool is_not_in_map(const Atom *atom, const void *map) { return !map_find_pointer(map, atom); }
// The value of an atom that is neither a symbol nor an index.
int64_t atom_apply(AtomKind kind, int64_t a, int64_t b, int64_t c);

// For messages: what is nested deeply is left out.
const char *dim_text(const Dim *dim);
// The parts of that, for a caller that spells the atoms within in its own way.
typedef const char *AtomSpelling(const Atom *atom, void *context);
const char *dim_spell(const Dim *dim, AtomSpelling *spell, void *context);
const char *atom_spell(const Atom *atom, AtomSpelling *spell, void *context);
// Null for a symbol, an index, or a kind that does not exist.
const char *atom_kind_name(AtomKind kind);
