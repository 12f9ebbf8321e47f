// Cuts the space of a map into boxes, in each of which it is a copy at constant strides.
#include "passes/layouts.h"
#include "runtime/moves.h"

#include <stdlib.h>

enum { LOOPS = FORMAT_MOVE_LOOPS, MOST_BOXES = 256 };

typedef struct {
    int64_t start, steps[LOOPS];
} Linear;

// A loop that is not in use has a count of 1, and no step in any index.
typedef struct {
    int64_t counts[LOOPS];
    Linear indices[MAX_RANK];
} Box;

// The functions that fail on a box say how to divide it: the loop is cut in two at a turn, or split into an outer loop
// and an inner one of that many turns. With no turn, there is no way.
typedef struct {
    const Box *box;
    int loop;
    int64_t turn;
    bool splits;
} Division;

static Linear plus(Linear a, int64_t factor, Linear b) {
    a.start += factor * b.start;
    for (int i = 0; i < LOOPS; i++)
        a.steps[i] += factor * b.steps[i];
    return a;
}

static Linear shifted(Linear a, int64_t by) { return plus(a, by, (Linear){.start = 1}); }

// The greatest value over the box for a `sign` of 1, and the least for -1.
static int64_t bound(const Box *box, Linear f, int sign) {
    for (int i = 0; i < LOOPS; i++)
        f.start += f.steps[i] * sign > 0 ? f.steps[i] * (box->counts[i] - 1) : 0;
    return f.start;
}

static int steepest(Linear f) {
    int loop = 0;
    for (int i = 1; i < LOOPS; i++)
        loop = llabs(f.steps[i]) > llabs(f.steps[loop]) ? i : loop;
    return loop;
}

static bool is_fixed(Linear f) { return !f.steps[steepest(f)]; }

// Where the loop is at that turn: -1 if f is negative throughout, 1 if nowhere, and else 0.
static int sign_at(const Box *box, Linear f, int loop, int64_t turn) {
    f.start += f.steps[loop] * turn;
    f.steps[loop] = 0;
    return (bound(box, f, -1) >= 0) - (bound(box, f, 1) < 0);
}

static bool settle_sign(Division *d, Linear f, bool *is_negative) {
    *is_negative = bound(d->box, f, 1) < 0;
    if (*is_negative || bound(d->box, f, -1) >= 0)
        return true;
    d->loop = steepest(f);
    int first = sign_at(d->box, f, d->loop, 0);
    int64_t same = 0, other = first ? d->box->counts[d->loop] - 1 : 1;
    while (other - same > 1)
        *(sign_at(d->box, f, d->loop, (same + other) / 2) == first ? &same : &other) = (same + other) / 2;
    d->turn = other;
    return false;
}

static int64_t common_divisor(int64_t a, int64_t b) { return b ? common_divisor(b, a % b) : llabs(a); }

static bool divide(Division *d, Linear a, int64_t divisor, Linear *quotient) {
    *quotient = (Linear){0};
    for (int i = 0; i < LOOPS; i++)
        if (a.steps[i] % divisor == 0)
            quotient->steps[i] = a.steps[i] / divisor, a.steps[i] = 0;
    quotient->start = atom_apply(ATOM_DIV, bound(d->box, a, -1), divisor, 0);
    int loop = steepest(a);
    int64_t period = divisor / common_divisor(a.steps[loop], divisor), count = d->box->counts[loop];
    if (is_fixed(a) || count <= period)
        return settle_sign(d, shifted(a, -(quotient->start + 1) * divisor), &(bool){0});
    *d = (Division){d->box, loop, count % period ? count - count % period : period, count % period == 0};
    return false;
}

static bool linear_dim(Division *d, const Dim *dim, Linear *f);

static bool linear_atom(Division *d, const Atom *atom, Linear *f) {
    if (atom->kind == ATOM_INDEX) {
        *f = d->box->indices[atom->axis];
        return true;
    }
    Linear a, b;
    bool is_less;
    if (atom->kind < ATOM_DIV || atom->kind > ATOM_MAX || !linear_dim(d, atom->args[0], &a) ||
        !linear_dim(d, atom->args[1], &b))
        return false;
    if (atom->kind == ATOM_DIV)
        return is_fixed(b) && b.start > 0 && divide(d, a, b.start, f);
    // Where the two are equal, either will do, and the one that varies makes the longer box.
    if (!settle_sign(d, shifted(plus(a, -1, b), is_fixed(b) == (atom->kind == ATOM_MIN) ? -1 : 0), &is_less))
        return false;
    *f = is_less == (atom->kind == ATOM_MIN) ? a : b;
    return true;
}

// Nothing overflows within these bounds.
static bool is_moderate(Facts facts) { return facts.low > -(1L << 52) && facts.high < 1L << 52; }

static bool linear_dim(Division *d, const Dim *dim, Linear *f) {
    *f = (Linear){0};
    for (const Term *term = dim->terms; term < dim->terms + dim->count; term++) {
        Linear atom = {.start = 1};
        if (!is_moderate(dim->facts) || term->degree > 1 || (term->degree && !linear_atom(d, term->atoms[0], &atom)))
            return false;
        *f = plus(*f, term->factor, atom);
    }
    return true;
}

static bool linear_expr(Division *d, const Expr *expr, Linear *f) {
    return expr->kind == EXPR_DIM && linear_dim(d, expr->dim, f);
}

static bool settle(Division *d, const Expr *condition, bool *holds) {
    Linear a, b;
    switch (condition->kind) {
    case EXPR_MUL:
    case EXPR_ADD:
        return settle(d, condition->args[0], holds) &&
               (*holds == (condition->kind == EXPR_ADD) || settle(d, condition->args[1], holds));
    case EXPR_LT:
    case EXPR_LE:
        return linear_expr(d, condition->args[0], &a) && linear_expr(d, condition->args[1], &b) &&
               settle_sign(d, shifted(plus(a, -1, b), condition->kind == EXPR_LE ? -1 : 0), holds);
    default: return false;
    }
}

static FileBox file_box(Linear offset, DType dtype) {
    FileBox box = {.bits = 8 * (uint32_t)dtype_size(dtype), .start = offset.start};
    memcpy(box.strides, offset.steps, sizeof box.strides);
    return box;
}

typedef struct {
    Shape extents;
    const Dim *place;
    const Expr *element;
    Moves *moves;
    int boxes;
} Search;

static bool add_move(Search *s, Division *d) {
    const Expr *element = s->element;
    for (bool holds; element->kind == EXPR_GUARD; element = element->args[holds ? 1 : 2])
        if (!settle(d, element->args[0], &holds))
            return false;
    if (element->kind != EXPR_LOAD)
        return element->kind == EXPR_CONSTANT && !element->constant.integer;
    const Dim *offset = load_offset(element);
    Linear to = {0}, from;
    for (int axis = 0; !s->place && axis < s->extents.rank; axis++)
        to = plus(d->box->indices[axis], dim_value(s->extents.dims[axis]), to);
    if (!offset || (s->place && !linear_dim(d, s->place, &to)) || !linear_dim(d, offset, &from) ||
        bound(d->box, from, -1) < 0 || bound(d->box, from, 1) >= dim_value(element_count(element->tensor)))
        return false;
    Move move = {{.to = file_box(to, element->dtype), file_box(from, element->dtype)}, .tensor = element->tensor};
    memcpy(move.file.counts, d->box->counts, sizeof move.file.counts);
    arrange_loops(&move.file);
    PUSH(&element->module->scratch, *s->moves, move);
    return true;
}

static Box part_of_box(Box box, int loop, int64_t first, int64_t count) {
    box.counts[loop] = count;
    for (Linear *index = box.indices; index < box.indices + MAX_RANK; index++) {
        index->start += index->steps[loop] * first;
        index->steps[loop] *= count > 1;
    }
    return box;
}

// False if every loop is in use.
static bool add_loop(Box *box, int64_t count, int *loop) {
    for (*loop = 0; *loop < LOOPS && box->counts[*loop] > 1;)
        ++*loop;
    if (*loop < LOOPS)
        box->counts[*loop] = count;
    return *loop < LOOPS;
}

static bool cover(Search *s, Box box) {
    Division d = {.box = &box};
    if (add_move(s, &d))
        return true;
    if (!d.turn || ++s->boxes > MOST_BOXES)
        return false;
    if (!d.splits)
        return cover(s, part_of_box(box, d.loop, 0, d.turn)) &&
               cover(s, part_of_box(box, d.loop, d.turn, box.counts[d.loop] - d.turn));
    int outer;
    if (!add_loop(&box, box.counts[d.loop] / d.turn, &outer))
        return false;
    for (Linear *index = box.indices; index < box.indices + MAX_RANK; index++)
        index->steps[outer] = index->steps[d.loop] * d.turn;
    return cover(s, part_of_box(box, d.loop, 0, d.turn));
}

bool find_moves(Shape extents, const Dim *place, const Expr *element, Moves *moves) {
    Box box = {0};
    for (int i = 0; i < LOOPS; i++)
        box.counts[i] = 1;
    for (int axis = 0, loop; axis < extents.rank; axis++) {
        int64_t count = dim_value(extents.dims[axis]);
        if (!count)
            return true;
        if (count > 1 && !add_loop(&box, count, &loop))
            return false;
        if (count > 1)
            box.indices[axis].steps[loop] = 1;
    }
    return cover(&(Search){extents, place, element, moves, 0}, box);
}

typedef struct {
    int64_t count, to, from;
} Loop;

static int widest_stride_first(const void *left, const void *right) {
    const Loop *a = left, *b = right;
    return (llabs(a->to) < llabs(b->to)) - (llabs(a->to) > llabs(b->to));
}

// Of the first `count` loops, moves the one with the nearest stores or loads to the end, if any is long enough to pay
// for starting it.
static void sink_nearest(Loop *loops, int count, bool by_loads) {
    enum { LONG_ENOUGH = 8 };
    int best = -1;
    for (int i = 0; i < count; i++)
        if (loops[i].count >= LONG_ENOUGH && (best < 0 || !by_loads || llabs(loops[i].from) <= llabs(loops[best].from)))
            best = i;
    for (; best >= 0 && best + 1 < count; best++) {
        Loop nearest = loops[best];
        loops[best] = loops[best + 1], loops[best + 1] = nearest;
    }
}

// The stores run in order, but for the two innermost loops. A row that is contiguous on both sides counts as one
// element.
void arrange_loops(FileMove *move) {
    Loop loops[LOOPS];
    int count = 0, kept = 0;
    for (int i = 0; i < LOOPS; i++)
        if (move->counts[i] > 1)
            loops[count++] = (Loop){move->counts[i], move->to.strides[i], move->from.strides[i]};
    qsort(loops, (size_t)count, sizeof *loops, widest_stride_first);
    for (const Loop *next = loops; next < loops + count; next++) {
        bool continues =
            kept && loops[kept - 1].to == next->to * next->count && loops[kept - 1].from == next->from * next->count;
        Loop loop = {continues ? loops[--kept].count * next->count : next->count, next->to, next->from};
        loops[kept++] = loop;
    }
    int outside_row = kept - (kept && loops[kept - 1].to == 1 && loops[kept - 1].from == 1 && irc_moves_bytes(move));
    if (!move->mixes) {
        sink_nearest(loops, outside_row, false);
        sink_nearest(loops, outside_row - 1, true);
    }
    for (int i = 0; i < LOOPS; i++) {
        Loop loop = i < LOOPS - kept ? (Loop){1, 0, 0} : loops[i - (LOOPS - kept)];
        move->counts[i] = loop.count, move->to.strides[i] = loop.to, move->from.strides[i] = loop.from;
    }
}
