// The operations on Dims that are not polynomial. Each makes an atom only where no rule gives something simpler.
#include "ir/dim_internal.h"

#include <math.h>

enum { LONGEST_SEARCH = 256, LONGEST_SUM = 15 };

static int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }

static int64_t greatest(int64_t a, int64_t b) { return a > b ? a : b; }

static int64_t floor_divide(int64_t a, int64_t b) {
    if (b == 0 || b == -1)
        return (int64_t)((uint64_t)a * (uint64_t)b);
    return a / b - (a % b != 0 && (a < 0) != (b < 0));
}

static double float_from_bits(int64_t bits) {
    double value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

int64_t atom_apply(AtomKind kind, int64_t a, int64_t b, int64_t c) {
    switch (kind) {
    case ATOM_DIV: return floor_divide(a, b);
    case ATOM_MIN: return least(a, b);
    case ATOM_MAX: return greatest(a, b);
    case ATOM_BROADCAST: return a == 1 ? b : a;
    case ATOM_SCALE: return (int64_t)fmax(fmin((double)a * float_from_bits(b), 0x1p62), -0x1p62);
    case ATOM_GROUP: return a;
    default: return a < 0 ? b : c;
    }
}

const Dim *dim_apply(AtomKind kind, const Dim *a, const Dim *b, const Dim *c) {
    switch (kind) {
    case ATOM_DIV: return dim_div(a, b);
    case ATOM_MIN: return dim_min(a, b);
    case ATOM_MAX: return dim_max(a, b);
    case ATOM_BROADCAST: return dim_broadcast(a, b);
    case ATOM_SCALE: return dim_scale(a, float_from_bits(dim_value(b)));
    case ATOM_GROUP: return dim_group(a);
    default: return dim_if_negative(a, b, c);
    }
}

static const Dim *make(AtomKind kind, const Dim *a, const Dim *b, int64_t low, int64_t high) {
    return dim_intern_atom((Atom){kind, .args = {a, b}, .facts = {.low = low, .high = high}});
}

// The end of an index's range at which `dim` is greatest, or null.
static const Dim *worst_end(const Dim *dim, const Atom *index) {
    const Dim *stride = dim_stride(dim, index->axis);
    if (!stride || stride->facts.axes)
        return NULL;
    return stride->facts.low >= 0 ? dim_plus(index->args[0], -1) : stride->facts.high <= 0 ? dim_like(stride, 0) : NULL;
}

// Only an index that stands in no other atom is moved, so this makes no atom.
static const Dim *at_worst_indices(const Dim *dim) {
    const Dim *ends[MAX_AXES] = {0};
    for (const Term *term = dim->terms; term < dim->terms + dim->count; term++)
        for (int i = 0; i < term->degree; i++)
            if (term->atoms[i]->kind == ATOM_INDEX && !ends[term->atoms[i]->axis])
                ends[term->atoms[i]->axis] = worst_end(dim, term->atoms[i]);
    return dim_substitute(dim, ends);
}

bool dim_proves_at_most(const Dim *a, const Dim *b) {
    if (a->facts.high <= b->facts.low && a->facts.high < INT64_MAX && b->facts.low > INT64_MIN)
        return true;
    if (dim_is_constant(a) && dim_is_constant(b))
        return dim_value(a) <= dim_value(b);
    // A proof that overflows has failed, but leaves no wrong Dim behind.
    DimPool *pool = a->pool;
    bool overflowed = pool->overflowed;
    Arena scratch = {0};
    pool->overflowed = false;
    pool->scratch = &scratch;
    const Dim *excess = dim_sub(a, b);
    if (excess->facts.high > 0 && excess->facts.axes)
        excess = at_worst_indices(excess);
    bool proved = excess->facts.high <= 0 && !pool->overflowed;
    pool->overflowed = overflowed;
    pool->scratch = NULL;
    arena_free(&scratch);
    return proved;
}

static bool divide_term(DimPool *pool, const Term *a, const Term *b, Term *quotient) {
    if (b->factor == -1 ? a->factor == INT64_MIN : a->factor % b->factor)
        return false;
    const Atom *rest[MAX_DEGREE];
    int matched = 0, degree = 0;
    for (int i = 0; i < a->degree; i++) {
        if (matched < b->degree && a->atoms[i] == b->atoms[matched])
            matched++;
        else
            rest[degree++] = a->atoms[i];
    }
    if (matched == b->degree)
        *quotient = term_of(pool, a->factor / b->factor, degree, rest);
    return matched == b->degree;
}

// Polynomial division: returns q and leaves `a - q * b` in `a`.
static const Dim *take_multiples(const Dim **a, const Dim *b) {
    const Dim *quotient = dim_like(b, 0);
    for (int i = 0; i < (*a)->count && !b->pool->overflowed;) {
        Term term;
        if (divide_term(b->pool, &(*a)->terms[i], &b->terms[0], &term)) {
            const Dim *part = dim_of_term(b->pool, term);
            quotient = dim_add(quotient, part);
            *a = dim_sub(*a, dim_mul(part, b)); // removes term i and changes only lower ones
        } else {
            i++;
        }
    }
    return quotient;
}

static int64_t constant_term(const Dim *dim) {
    return dim->count && !dim->terms[dim->count - 1].degree ? dim->terms[dim->count - 1].factor : 0;
}

static int64_t common_factor(const Dim *dim, int64_t factor) {
    for (int i = 0; i < dim->count; i++)
        for (int64_t other = dim->terms[i].factor; other;) {
            int64_t remainder = factor % other;
            factor = other;
            other = remainder;
        }
    return factor < 0 ? -factor : factor;
}

// (variable + offset) / divisor, where no term of `variable` is a multiple of it and 0 <= offset < divisor.
static const Dim *divide_remainder(const Dim *variable, int64_t offset, int64_t divisor) {
    int64_t shared = common_factor(variable, divisor);
    if (shared > 1)
        return dim_over(dim_plus(take_multiples(&variable, dim_like(variable, shared)), offset / shared),
                        divisor / shared);
    const Atom *inner = dim_as_atom(variable);
    int64_t merged;
    if (inner && inner->kind == ATOM_DIV && !inner->is_opaque && dim_is_constant(inner->args[1]) &&
        !__builtin_mul_overflow(dim_value(inner->args[1]), divisor, &merged) && merged < INT32_MAX)
        return dim_over(dim_add(inner->args[0], dim_times(inner->args[1], offset)), merged);
    const Dim *a = dim_plus(variable, offset);
    return make(ATOM_DIV, a, dim_like(a, divisor),
                a->facts.low == INT64_MIN ? INT64_MIN : floor_divide(a->facts.low, divisor),
                a->facts.high == INT64_MAX ? INT64_MAX : floor_divide(a->facts.high, divisor));
}

const Dim *dim_div(const Dim *a, const Dim *b) {
    if (!b->count || (dim_is_constant(a) && dim_is_constant(b)))
        return dim_like(a, floor_divide(dim_value(a), dim_value(b)));
    if (dim_is_constant(b) && dim_value(b) < 0)
        return dim_value(b) == INT64_MIN ? dim_times(b, -1) : dim_div(dim_times(a, -1), dim_times(b, -1));
    const Dim *rest = a, *quotient = take_multiples(&rest, b);
    if (!rest->count || a->pool->overflowed)
        return quotient;
    if (dim_is_constant(b)) {
        int64_t divisor = dim_value(b), offset = constant_term(rest), whole = floor_divide(offset, divisor);
        const Dim *variable = dim_sub(rest, dim_like(a, offset));
        return dim_add(dim_plus(quotient, whole), divide_remainder(variable, offset - whole * divisor, divisor));
    }
    if (rest->facts.low >= 0 && dim_proves_at_most(dim_plus(rest, 1), b))
        return quotient;
    bool natural = a->facts.low >= 0 && b->facts.low >= 0;
    return make(ATOM_DIV, a, b, natural ? 0 : INT64_MIN, natural ? a->facts.high : INT64_MAX);
}

const Dim *dim_mod(const Dim *a, const Dim *b) { return dim_sub(a, dim_mul(dim_div(a, b), b)); }

const Dim *dim_ceil_div(const Dim *a, const Dim *b) { return dim_div(dim_add(a, dim_plus(b, -1)), b); }

static bool is_made_from(AtomKind kind, const Dim *whole, const Dim *part, int *steps_left) {
    const Atom *outer = dim_as_atom(whole), *inner = dim_as_atom(part);
    if (whole == part)
        return true;
    if (!outer || outer->kind != kind || (inner && inner->id > outer->id && inner->kind != kind) || --*steps_left < 0)
        return false;
    if (is_made_from(kind, outer->args[0], part, steps_left) || is_made_from(kind, outer->args[1], part, steps_left))
        return true;
    return inner && inner->kind == kind && outer->args[0] == inner->args[1] && outer->args[1] == inner->args[0];
}

// Whether `whole` was made from `part` by `kind` alone, so that applying it again adds nothing. The search is cut
// short, since `whole` may have been made from every input of the program.
static bool absorbs(AtomKind kind, const Dim *whole, const Dim *part) {
    return is_made_from(kind, whole, part, &(int){LONGEST_SEARCH});
}

// Orders the operands of a commutative atom by their first difference.
static const Dim *make_commutative(AtomKind kind, const Dim *a, const Dim *b, int64_t low, int64_t high) {
    if (absorbs(kind, a, b) || absorbs(kind, b, a))
        return absorbs(kind, a, b) ? a : b;
    bool swap = dim_is_constant(a) || (!dim_is_constant(b) && dim_sub(a, b)->terms[0].factor < 0);
    return make(kind, swap ? b : a, swap ? a : b, low, high);
}

const Dim *dim_min(const Dim *a, const Dim *b) {
    if (dim_proves_at_most(a, b))
        return a;
    if (dim_proves_at_most(b, a))
        return b;
    return make_commutative(ATOM_MIN, a, b, least(a->facts.low, b->facts.low), least(a->facts.high, b->facts.high));
}

const Dim *dim_max(const Dim *a, const Dim *b) {
    if (dim_proves_at_most(a, b))
        return b;
    if (dim_proves_at_most(b, a))
        return a;
    // max(max(c, 0) - k, 0) is max(c - k, 0), so that cropping an axis again and again keeps its extent simple.
    int64_t shift = constant_term(a);
    const Atom *inner = dim_is(b, 0) && shift < 0 && shift > INT32_MIN ? dim_as_atom(dim_plus(a, -shift)) : NULL;
    if (inner && inner->kind == ATOM_MAX && !inner->is_opaque && inner->args[1] == b)
        return dim_max(dim_plus(inner->args[0], shift), b);
    return make_commutative(ATOM_MAX, a, b, greatest(a->facts.low, b->facts.low),
                            greatest(a->facts.high, b->facts.high));
}

const Dim *dim_broadcast(const Dim *a, const Dim *b) {
    if (dim_is(a, 1) || dim_is(b, 1))
        return dim_is(a, 1) ? b : a;
    if (dim_is_constant(a) || dim_is_constant(b))
        return dim_is_constant(a) ? a : b;
    return make_commutative(ATOM_BROADCAST, a, b, least(a->facts.low, b->facts.low),
                            greatest(a->facts.high, b->facts.high));
}

const Dim *dim_scale(const Dim *a, double factor) {
    int64_t bits;
    memcpy(&bits, &factor, sizeof bits);
    if (dim_is_constant(a))
        return dim_like(a, atom_apply(ATOM_SCALE, dim_value(a), bits, 0));
    // With so few significant bits, the product is exact for any extent that an image has.
    if (factor > 0 && factor <= 64 && factor * 16 == floor(factor * 16))
        return dim_over(dim_times(a, (int64_t)(factor * 16)), 16);
    return make(ATOM_SCALE, a, dim_like(a, bits), a->facts.low >= 0 && factor >= 0 ? 0 : INT64_MIN, INT64_MAX);
}

const Dim *dim_if_negative(const Dim *test, const Dim *then, const Dim *otherwise) {
    if (then == otherwise || test->facts.low >= 0 || test->facts.high < 0)
        return test->facts.high < 0 ? then : otherwise;
    Facts facts = {.low = least(then->facts.low, otherwise->facts.low),
                   .high = greatest(then->facts.high, otherwise->facts.high)};
    return dim_intern_atom((Atom){ATOM_IF_NEGATIVE, .args = {test, then, otherwise}, .facts = facts});
}

const Dim *dim_group(const Dim *a) {
    return a->count <= LONGEST_SUM || a->facts.axes ? a : make(ATOM_GROUP, a, NULL, a->facts.low, a->facts.high);
}

const char *atom_kind_name(AtomKind kind) {
    static const char *const names[] = {[ATOM_DIV] = "div",     [ATOM_MIN] = "min",
                                        [ATOM_MAX] = "max",     [ATOM_BROADCAST] = "broadcast",
                                        [ATOM_SCALE] = "scale", [ATOM_IF_NEGATIVE] = "if_negative",
                                        [ATOM_GROUP] = "group"};
    return kind < COUNT(names) ? names[kind] : NULL;
}

const char *atom_spell(const Atom *atom, AtomSpelling *spell, void *context) {
    if (atom->kind == ATOM_SYMBOL)
        return atom->name;
    Arena *arena = atom->args[0]->pool->arena;
    if (atom->kind == ATOM_INDEX)
        return arena_printf(arena, "i%d", atom->axis);
    const char *args = "";
    for (int i = 0; i < 3 && atom->args[i]; i++)
        args = text_append(arena, args, ",",
                           atom->kind == ATOM_SCALE && i ? real_text(arena, float_from_bits(dim_value(atom->args[i])))
                                                         : dim_spell(atom->args[i], spell, context));
    return arena_printf(arena, "%s(%s)", atom_kind_name(atom->kind), args);
}

const char *dim_spell(const Dim *dim, AtomSpelling *spell, void *context) {
    Arena *arena = dim->pool->arena;
    const char *sum = dim->count ? "" : "0";
    for (int i = 0; i < dim->count; i++) {
        const Term *term = &dim->terms[i];
        uint64_t size = term->factor < 0 ? -(uint64_t)term->factor : (uint64_t)term->factor;
        const char *product = size == 1 && term->degree ? "" : arena_printf(arena, "%lu", size);
        for (int j = 0; j < term->degree; j++)
            product = text_append(arena, product, "*", spell(term->atoms[j], context));
        sum = arena_printf(arena, "%s%s%s", sum, term->factor < 0 ? "-" : i ? "+" : "", product);
    }
    return sum;
}

static const char *spell_to_depth(const Atom *atom, void *context) {
    int depth = *(const int *)context;
    if (!depth && atom_kind_name(atom->kind))
        return arena_printf(atom->args[0]->pool->arena, "%s(...)", atom_kind_name(atom->kind));
    return atom_spell(atom, spell_to_depth, &(int){depth - 1});
}

// Shared parts are written out each time, so the depth is cut off before the text grows exponentially.
const char *dim_text(const Dim *dim) {
    Arena drafts = {0}, *arena = dim->pool->arena;
    dim->pool->arena = &drafts;
    const char *text = dim_spell(dim, spell_to_depth, &(int){5});
    dim->pool->arena = arena;
    text = arena_copy_text(arena, text, strlen(text));
    arena_free(&drafts);
    return text;
}
