// The canonical form of a Dim, and ring arithmetic on it. dim_rules.c simplifies the other operations.
#include "ir/dim_internal.h"

#include <assert.h>
#include <math.h>
#include <stdlib.h>

enum { MAX_TERMS = 2048, LARGEST_TRANSPARENT = 32, SIZE_CEILING = 1 << 20 };

__extension__ typedef __int128 Wide;

static int64_t saturate(Wide value) {
    return value >= INT64_MAX ? INT64_MAX : value <= INT64_MIN ? INT64_MIN : (int64_t)value;
}

static Facts facts_of_product(Facts a, Facts b) {
    Wide corners[] = {(Wide)a.low * b.low, (Wide)a.low * b.high, (Wide)a.high * b.low, (Wide)a.high * b.high};
    Facts product = {INT64_MAX, INT64_MIN, a.axes | b.axes, a.late || b.late};
    for (int i = 0; i < COUNT(corners); i++) {
        int64_t corner = saturate(corners[i]);
        corner = corner == -INT64_MAX ? INT64_MIN : corner; // a negated "no bound" is no bound
        product.low = corner < product.low ? corner : product.low;
        product.high = corner > product.high ? corner : product.high;
    }
    return product;
}

static Facts facts_of_sum(Facts a, Facts b) {
    return (Facts){a.low == INT64_MIN || b.low == INT64_MIN ? INT64_MIN : saturate((Wide)a.low + b.low),
                   a.high == INT64_MAX || b.high == INT64_MAX ? INT64_MAX : saturate((Wide)a.high + b.high),
                   a.axes | b.axes, a.late || b.late};
}

static int compare_dims(const Dim *a, const Dim *b);

// The fingerprint comes last, so that like parts of a program get a like order, and so can share their kernels.
static int compare_opaque_atoms(const Atom *a, const Atom *b) {
    int order = a->depth != b->depth ? a->depth - b->depth : strcmp(a->origin, b->origin);
    order = order ? order : (a->fingerprint > b->fingerprint) - (a->fingerprint < b->fingerprint);
    return order ? order : a->id - b->id;
}

// By what the atoms are rather than by when they were made, so that a program that is printed and read has the same
// form.
static int compare_atoms(const Atom *a, const Atom *b) {
    if (a == b)
        return 0;
    if (a->is_opaque != b->is_opaque)
        return a->is_opaque - b->is_opaque;
    if (a->is_opaque)
        return compare_opaque_atoms(a, b);
    int order = a->kind != b->kind ? (int)a->kind - (int)b->kind
                : a->name          ? strcmp(a->name, b->name)
                                   : a->axis - b->axis;
    for (int i = 0; !order && i < COUNT(a->args) && a->args[i]; i++)
        order = compare_dims(a->args[i], b->args[i]);
    return order ? order : a->id - b->id;
}

// Graded lexicographic order, highest first, as polynomial division needs.
static int compare_terms(const void *left, const void *right) {
    const Term *a = left, *b = right;
    int order = (int)(b->degree - a->degree);
    for (int i = 0; !order && a->atoms != b->atoms && i < a->degree; i++)
        order = compare_atoms(a->atoms[i], b->atoms[i]);
    return order;
}

static int compare_dims(const Dim *a, const Dim *b) {
    int order = a->count - b->count;
    for (int i = 0; !order && a != b && i < a->count; i++) {
        const Term *left = &a->terms[i], *right = &b->terms[i];
        order = compare_terms(left, right);
        order = order ? order : (left->factor > right->factor) - (left->factor < right->factor);
    }
    return order;
}

typedef struct {
    int64_t degree;
    const Atom *atoms[];
} Product;

static bool has_atoms(const void *interned, const void *wanted) {
    const Product *product = interned;
    const Term *term = wanted;
    return product->degree == term->degree &&
           !memcmp((const void *)product->atoms, (const void *)term->atoms, (size_t)term->degree * sizeof(Atom *));
}

static void *add_to_pool(DimPool *pool, Set *set, uint64_t hash, size_t size) {
    void *item = arena_allocate(pool->scratch ? pool->scratch : pool->arena, size);
    if (!pool->scratch)
        set_add(pool->arena, set, hash, item);
    return item;
}

Term term_of(DimPool *pool, int64_t factor, int degree, const Atom *const *atoms) {
    if (degree <= 1)
        return (Term){factor, degree, degree ? &atoms[0]->self : NULL};
    size_t size = (size_t)degree * sizeof(Atom *);
    uint64_t hash = hash_bytes((const void *)atoms, size);
    Product *product = set_find(&pool->products, hash, has_atoms, &(Term){factor, degree, atoms});
    if (!product) {
        product = add_to_pool(pool, &pool->products, hash, sizeof *product + size);
        product->degree = degree;
        memcpy((void *)product->atoms, (const void *)atoms, size);
    }
    return (Term){factor, degree, product->atoms};
}

typedef struct {
    const Term *items;
    int count;
} Terms;

static bool has_terms(const void *interned, const void *wanted) {
    const Dim *dim = interned;
    const Terms *terms = wanted;
    return dim->count == terms->count && !memcmp(dim->terms, terms->items, (size_t)dim->count * sizeof(Term));
}

const Dim *dim_from_terms(DimPool *pool, Term *terms, int count) {
    if (count > 1)
        qsort(terms, (size_t)count, sizeof *terms, compare_terms);
    int kept = 0;
    for (int i = 0; i < count; i++) {
        Term term = terms[i];
        while (i + 1 < count && !compare_terms(&term, &terms[i + 1]))
            pool->overflowed |= __builtin_add_overflow(term.factor, terms[++i].factor, &term.factor);
        if (term.factor)
            terms[kept++] = term;
    }
    size_t size = (size_t)kept * sizeof *terms;
    uint64_t hash = hash_bytes(terms, size);
    Dim *dim = set_find(&pool->dims, hash, has_terms, &(Terms){terms, kept});
    if (dim)
        return dim;
    dim = add_to_pool(pool, &pool->dims, hash, sizeof *dim + size);
    dim->pool = pool;
    dim->count = kept;
    for (int i = 0; i < kept; i++) {
        dim->terms[i] = terms[i];
        Facts facts = {.low = terms[i].factor, .high = terms[i].factor};
        for (int j = 0; j < terms[i].degree; j++)
            facts = facts_of_product(facts, terms[i].atoms[j]->facts);
        dim->facts = facts_of_sum(dim->facts, facts);
    }
    return dim;
}

const Dim *dim_of_term(DimPool *pool, Term term) { return dim_from_terms(pool, &term, 1); }

const Dim *dim_constant(DimPool *pool, int64_t value) { return dim_of_term(pool, (Term){.factor = value}); }

const Atom *dim_as_atom(const Dim *dim) {
    return dim->count == 1 && dim->terms[0].factor == 1 && dim->terms[0].degree == 1 ? dim->terms[0].atoms[0] : NULL;
}

static int size_of(const Dim *dim, bool only_indexed) {
    int64_t size = dim->count;
    for (const Term *term = dim->terms; term < dim->terms + dim->count; term++)
        for (int i = 0; i < term->degree; i++)
            size += only_indexed && !term->atoms[i]->facts.axes ? 1 : term->atoms[i]->size;
    return size < SIZE_CEILING ? (int)size : SIZE_CEILING;
}

int dim_index_cost(const Dim *dim) { return size_of(dim, true); }

static uint64_t mixed(uint64_t hash, uint64_t more) { return hash_bytes((uint64_t[]){hash, more}, 2 * sizeof hash); }

static void take_in_argument(Atom *atom, const Dim *arg) {
    atom->size += size_of(arg, atom->facts.axes);
    atom->fingerprint = mixed(atom->fingerprint, (uint64_t)arg->count);
    for (const Term *term = arg->terms; term < arg->terms + arg->count; term++) {
        atom->fingerprint = mixed(atom->fingerprint, (uint64_t)term->factor);
        for (int i = 0; i < term->degree; i++) {
            const Atom *part = term->atoms[i];
            atom->fingerprint = mixed(atom->fingerprint, part->fingerprint);
            if (part->depth >= atom->depth) {
                atom->depth = part->depth + 1;
                atom->origin = part->origin;
            }
        }
    }
}

static Atom *new_atom(DimPool *pool, Atom model) {
    assert(!pool->scratch);
    Atom *atom = NEW(pool->arena, Atom, 1);
    *atom = model;
    atom->id = pool->atom_count++;
    atom->size = 1;
    atom->origin = atom->name ? atom->name : "";
    atom->fingerprint = mixed(atom->kind, hash_bytes(atom->origin, strlen(atom->origin)));
    for (int i = 0; i < 3 && atom->args[i] && atom->kind != ATOM_INDEX; i++)
        take_in_argument(atom, atom->args[i]);
    atom->is_opaque = atom->kind == ATOM_GROUP || (!atom->facts.axes && atom->size > LARGEST_TRANSPARENT);
    atom->size = atom->is_opaque ? 1 : atom->size;
    atom->self = atom;
    atom->dim = dim_of_term(pool, term_of(pool, 1, 1, &atom->self));
    return atom;
}

static bool is_same_atom(const void *interned, const void *wanted) {
    const Atom *a = interned, *b = wanted;
    return a->kind == b->kind && a->axis == b->axis && a->args[0] == b->args[0] && a->args[1] == b->args[1] &&
           a->args[2] == b->args[2];
}

const Dim *dim_intern_atom(Atom model) {
    DimPool *pool = model.args[0]->pool;
    if (model.facts.low == model.facts.high)
        return dim_constant(pool, model.facts.low);
    for (int i = 0; i < 3 && model.args[i] && model.kind != ATOM_INDEX; i++) {
        model.facts.axes |= model.args[i]->facts.axes;
        model.facts.late |= model.args[i]->facts.late;
    }
    uintptr_t key[] = {model.kind, (uintptr_t)model.axis, (uintptr_t)model.args[0], (uintptr_t)model.args[1],
                       (uintptr_t)model.args[2]};
    uint64_t hash = hash_bytes(key, sizeof key);
    Atom *atom = set_find(&pool->atoms, hash, is_same_atom, &model);
    if (!atom) {
        atom = new_atom(pool, model);
        set_add(pool->arena, &pool->atoms, hash, atom);
    }
    return atom->dim;
}

const Dim *dim_input_symbol(DimPool *pool, const char *input, int axis) {
    const char *name = arena_printf(pool->arena, "%s.%d", input, axis);
    return new_atom(pool, (Atom){.name = name, .input = input, .axis = axis, .facts.high = INT64_MAX})->dim;
}

const Dim *dim_late_symbol(DimPool *pool, int64_t low) {
    const char *name = arena_printf(pool->arena, "s%d", pool->late_symbol_count++);
    return new_atom(pool, (Atom){.name = name, .facts = {low, INT64_MAX, 0, true}})->dim;
}

const Dim *dim_index(int axis, const Dim *extent) {
    int64_t high = extent->facts.high;
    high = high == INT64_MAX ? high : high < 1 ? 0 : high - 1;
    return dim_intern_atom((Atom){ATOM_INDEX, .axis = axis, .args = {extent}, .facts = {0, high, 1U << axis, false}});
}

static bool fits(DimPool *pool, int64_t term_count) {
    pool->overflowed |= term_count > MAX_TERMS;
    return term_count <= MAX_TERMS;
}

static const Dim *add_multiple(const Dim *a, const Dim *b, int64_t factor) {
    if (!b->count || !fits(a->pool, a->count + b->count))
        return a;
    Term terms[a->count + b->count], *added = terms + a->count;
    memcpy(terms, a->terms, (size_t)a->count * sizeof(Term));
    for (int i = 0; i < b->count; i++) {
        added[i] = b->terms[i];
        a->pool->overflowed |= __builtin_mul_overflow(added[i].factor, factor, &added[i].factor);
    }
    return dim_from_terms(a->pool, terms, a->count + b->count);
}

const Dim *dim_add(const Dim *a, const Dim *b) { return a->count ? add_multiple(a, b, 1) : b; }

const Dim *dim_sub(const Dim *a, const Dim *b) { return a == b ? dim_like(a, 0) : add_multiple(a, b, -1); }

static Term multiply_terms(DimPool *pool, const Term *a, const Term *b) {
    int64_t factor;
    if (a->degree + b->degree > MAX_DEGREE || __builtin_mul_overflow(a->factor, b->factor, &factor)) {
        pool->overflowed = true;
        return (Term){.factor = 1};
    }
    if (!a->degree || !b->degree)
        return (Term){factor, a->degree + b->degree, a->degree ? a->atoms : b->atoms};
    const Atom *atoms[MAX_DEGREE] = {0};
    int degree = 0;
    for (int i = 0, j = 0; i < a->degree || j < b->degree;) {
        bool left = j == b->degree || (i < a->degree && compare_atoms(a->atoms[i], b->atoms[j]) < 0);
        atoms[degree++] = left ? a->atoms[i++] : b->atoms[j++];
    }
    return term_of(pool, factor, degree, atoms);
}

const Dim *dim_mul(const Dim *a, const Dim *b) {
    if (!a->count || dim_is(b, 1))
        return a;
    if (a->count * b->count > MAX_TERMS && !a->pool->scratch) {
        a = dim_group(a);
        b = dim_group(b);
    }
    if (!b->count || dim_is(a, 1) || !fits(a->pool, (int64_t)a->count * b->count))
        return b;
    Term terms[a->count * b->count];
    for (int i = 0; i < a->count; i++)
        for (int j = 0; j < b->count; j++)
            terms[i * b->count + j] = multiply_terms(a->pool, &a->terms[i], &b->terms[j]);
    return dim_from_terms(a->pool, terms, a->count * b->count);
}

const Dim *dim_stride(const Dim *dim, int axis) {
    Term steps[dim->count + 1];
    int count = 0;
    for (const Term *term = dim->terms; term < dim->terms + dim->count; term++) {
        const Atom *rest[MAX_DEGREE];
        int degree = 0;
        for (int j = 0; j < term->degree; j++) {
            if (!(term->atoms[j]->facts.axes >> axis & 1))
                rest[degree++] = term->atoms[j];
            else if (term->atoms[j]->kind != ATOM_INDEX)
                return NULL;
        }
        if (term->degree - degree > 1)
            return NULL;
        if (term->degree > degree)
            steps[count++] = term_of(dim->pool, term->factor, degree, rest);
    }
    return dim_from_terms(dim->pool, steps, count);
}

typedef struct {
    const Dim *const *indices;
    uint32_t axes; // those that are replaced
    Arena scratch;
    Map done;
} Replacement;

static const Dim *replace(Replacement *r, const Dim *dim);

static const Dim *replace_atom(Replacement *r, const Atom *atom) {
    if (atom->kind == ATOM_INDEX)
        return r->indices[atom->axis];
    const Dim *replaced = map_find_pointer(&r->done, atom);
    if (!replaced) {
        const Dim *args[3] = {0};
        bool changed = false;
        for (int i = 0; i < 3 && atom->args[i]; i++)
            changed |= (args[i] = replace(r, atom->args[i])) != atom->args[i];
        replaced = changed ? dim_apply(atom->kind, args[0], args[1], args[2]) : atom->dim;
        map_put_pointer(&r->scratch, &r->done, atom, replaced);
    }
    return replaced;
}

static const Dim *replace_in_term(Replacement *r, DimPool *pool, const Term *term) {
    const Atom *fixed[MAX_DEGREE];
    int degree = 0;
    const Dim *product = dim_constant(pool, 1);
    for (int i = 0; i < term->degree; i++) {
        if (term->atoms[i]->facts.axes & r->axes)
            product = dim_mul(product, replace_atom(r, term->atoms[i]));
        else
            fixed[degree++] = term->atoms[i];
    }
    return dim_mul(product, dim_of_term(pool, term_of(pool, term->factor, degree, fixed)));
}

// The atoms are replaced first, so that the partial products and sums need not be interned.
static const Dim *replace(Replacement *r, const Dim *dim) {
    DimPool *pool = dim->pool;
    if (!(dim->facts.axes & r->axes))
        return dim;
    for (const Term *term = dim->terms; term < dim->terms + dim->count; term++)
        for (int i = 0; i < term->degree; i++)
            if (term->atoms[i]->facts.axes & r->axes)
                replace_atom(r, term->atoms[i]);
    Arena *outer = pool->scratch;
    pool->scratch = &r->scratch;
    const Dim *sum = dim_constant(pool, 0);
    for (int i = 0; i < dim->count; i++)
        sum = dim_add(sum, replace_in_term(r, pool, &dim->terms[i]));
    pool->scratch = outer;
    Term terms[sum->count + 1];
    for (int i = 0; i < sum->count; i++)
        terms[i] = term_of(pool, sum->terms[i].factor, (int)sum->terms[i].degree, sum->terms[i].atoms);
    return dim_from_terms(pool, terms, sum->count);
}

const Dim *dim_substitute(const Dim *dim, const Dim *const indices[MAX_AXES]) {
    Replacement r = {.indices = indices};
    for (int axis = 0; axis < MAX_AXES; axis++)
        r.axes |= (uint32_t)(indices[axis] != NULL) << axis;
    dim = replace(&r, dim);
    arena_free(&r.scratch);
    return dim;
}

typedef struct {
    Arena scratch;
    Map seen;
    Atoms leaves;
} Collection;

static void collect(Collection *c, const Dim *dim);

static void collect_parts(Collection *c, const Atom *atom) {
    for (int i = 0; i < 3 && atom->args[i]; i++)
        collect(c, atom->args[i]);
}

static void collect_atom(Collection *c, const Atom *atom) {
    if (atom->kind == ATOM_INDEX || map_find_pointer(&c->seen, atom))
        return;
    map_put_pointer(&c->scratch, &c->seen, atom, atom);
    if (atom_is_leaf(atom))
        PUSH(&c->scratch, c->leaves, atom);
    else
        collect_parts(c, atom);
}

static void collect(Collection *c, const Dim *dim) {
    for (const Term *term = dim->terms; term < dim->terms + dim->count; term++)
        for (int i = 0; i < term->degree; i++)
            collect_atom(c, term->atoms[i]);
}

void dim_collect_symbols(Arena *arena, const Dim *dim, Atoms *symbols) {
    Collection c = {0};
    collect(&c, dim);
    FOR_EACH (leaf, c.leaves) {
        bool is_new = true;
        FOR_EACH (symbol, *symbols)
            is_new &= *symbol != *leaf;
        if (is_new)
            PUSH(arena, *symbols, *leaf);
    }
    arena_free(&c.scratch);
}

static int oldest_first(const void *a, const void *b) {
    return (*(const Atom *const *)a)->id - (*(const Atom *const *)b)->id;
}

// Opaque atoms can nest as deeply as the program is long, so this does not recurse through them.
Atoms unfold_symbols(Arena *arena, Atoms symbols, AtomFilter *wanted, const void *context) {
    Collection c = {0};
    Atoms unfolded = {0};
    FOR_EACH (symbol, symbols)
        collect_atom(&c, *symbol);
    for (int i = 0; i < c.leaves.count; i++) {
        const Atom *leaf = c.leaves.items[i];
        if (wanted && !wanted(leaf, context))
            continue;
        PUSH(arena, unfolded, leaf);
        collect_parts(&c, leaf);
    }
    arena_free(&c.scratch);
    if (unfolded.count)
        qsort((void *)unfolded.items, (size_t)unfolded.count, sizeof(Atom *), oldest_first);
    return unfolded;
}

// An input's first axis is mostly a batch, and mostly small.
enum { TYPICAL_EXTENT = 256, TYPICAL_BATCH = 2 };

static double guess(const Dim *dim, int depth);

static double guess_atom(const Atom *atom, int depth) {
    if (atom->kind == ATOM_SYMBOL || !depth)
        return atom->input && atom->axis == 0 ? TYPICAL_BATCH : fmin(TYPICAL_EXTENT, (double)atom->facts.high);
    double first = guess(atom->args[0], depth - 1);
    switch (atom->kind) {
    case ATOM_DIV: return first / fmax(guess(atom->args[1], depth - 1), 1);
    case ATOM_MIN: return fmin(first, guess(atom->args[1], depth - 1));
    case ATOM_MAX: return fmax(first, guess(atom->args[1], depth - 1));
    case ATOM_IF_NEGATIVE: return guess(atom->args[first < 0 ? 1 : 2], depth - 1);
    default: return first;
    }
}

// Atoms share their parts, so a walk without a limit could take exponential time.
static double guess(const Dim *dim, int depth) {
    double sum = 0;
    for (const Term *term = dim->terms; term < dim->terms + dim->count; term++) {
        double product = (double)term->factor;
        for (int i = 0; i < term->degree; i++)
            product *= guess_atom(term->atoms[i], depth);
        sum += product;
    }
    return sum;
}

double typical_value(const Dim *dim) { return guess(dim, 6); }
