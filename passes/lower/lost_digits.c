// Paddle prints most numbers to six digits, so from a million on, its text hides which whole number is meant. This
// follows each such number to its uses. As a float it is as good as any that Paddle prints,
// unless it reaches a step that needs its last digit. As an integer it is good only where all that print so act alike.
#include "ir/paddle/family.h"

#include <math.h>

typedef struct {
    double low, high;
} Span;

// The numbers that print as this one does.
static Span span_of(double printed) {
    double half = pow(10, floor(log10(fabs(printed))) - 5) / 2;
    return (Span){printed - half, printed + half};
}

// What some elements of a value may be.
typedef enum {
    FLOAT_COPY,   // the number itself
    FLOAT_RESULT, // a sum or a product with it
    INTEGER_COPY, // the number itself, which is or has been an integer
    UNKNOWN,      // anything: the lost digits have mattered
    NO_TRACE,
} Trace;

typedef struct {
    Value *value;
    Trace trace;
    const Op *use; // where it became unknown
} Visit;

typedef struct {
    Arena *scratch;
    Map seen;
    VEC(Visit) pending;
    const Op *origin;
    const char *attribute;
    double printed;
    Span span;
} Search;

// Which operands' elements an op passes on as they are, one bit each.
static uint32_t copied_operands(const Op *op) {
    if (has_trait(op, COPIES_ALL))
        return ~0U;
    if (IS_ANY_OF(op, OP_FULL_LIKE, OP_FILL))
        return 2;
    if (IS_ANY_OF(op, OP_WHERE, OP_MASKED_FILL, OP_SET_VALUE_WITH_TENSOR))
        return op->kind == OP_WHERE ? 6 : op->kind == OP_MASKED_FILL ? 5 : 3;
    return has_trait(op, COPIES_FIRST);
}

static bool reads_only_extents(const Op *op, int index) {
    return index ? IS_ANY_OF(op, OP_EXPAND_AS, OP_ASSIGN_OUT) : has_trait(op, IGNORES_ELEMENTS);
}

// What is known of a value's elements.
static Span range_of(const Value *value) {
    while (defined_by(value, OP_CAST) && dtype(value) >= DT_I32 && dtype(operand(value->op, 0)) < DT_I32)
        value = operand(value->op, 0);
    if (defined_by(value, OP_FULL) && attr_find(value->op, "value")->is_rounded)
        return span_of(attr_real(value->op, "value"));
    if (defined_by(value, OP_FULL) && dtype(value) >= DT_F32)
        return (Span){attr_real(value->op, "value"), attr_real(value->op, "value")};
    Span range = {INFINITY, -INFINITY};
    for (int i = 0; value->contents && i < dim_value(element_count(value)); i++)
        range = (Span){fmin(range.low, (double)value->contents[i]->facts.low),
                       fmax(range.high, (double)value->contents[i]->facts.high)};
    double most = dtype(value) < DT_I32 ? 0x1p16 : INFINITY;
    return value->contents ? range : (Span){-most, most};
}

static bool is_below(const Search *s, const Value *value) { return range_of(value).high < s->span.low; }
static bool is_above(const Search *s, const Value *value) { return range_of(value).low > s->span.high; }

// As slices do, this takes it that no axis is as long as the largest i32.
static bool is_beyond_sliced_axes(const Search *s, const Op *op) {
    double least = fmin(fabs(s->span.low), fabs(s->span.high));
    bool is = true;
    FOR_EACH (axis, attr_find(op, "axes")->list) {
        const Value *x = operand(op, 0);
        is &= (double)extent(x, (int)(axis->integer + rank(x)) % rank(x))->facts.high < least;
    }
    return is || fabs(s->printed) >= 2.14748e9;
}

// Types are printed in full.
static bool is_declared_extent(const Search *s, const Op *op) {
    const Type *declared = result(op, 0)->declared;
    bool is = false;
    for (int i = 0; declared && declared->kind == TYPE_TENSOR && i < declared->shape.rank; i++)
        is |= (double)dim_value(declared->shape.dims[i]) == s->printed &&
              declared->shape.dims[i] == extent(result(op, 0), i);
    return is;
}

// Whether every number in the span gives the same result, as that operand.
static bool acts_alike(const Search *s, const Op *op, int index) {
    const Value *other = operand(op, !index);
    if (IS_ANY_OF(op, OP_SLICE, OP_STRIDED_SLICE, OP_SET_VALUE, OP_SET_VALUE_WITH_TENSOR))
        return index > (op->kind == OP_SET_VALUE_WITH_TENSOR) && is_beyond_sliced_axes(s, op);
    if (has_trait(op, COMPARES))
        return is_below(s, other) || is_above(s, other);
    if (IS_ANY_OF(op, OP_MINIMUM, OP_MAXIMUM))
        return op->kind == OP_MINIMUM ? is_below(s, other) : is_above(s, other);
    if (op->kind == OP_CLIP)
        return (index != 2 && is_above(s, operand(op, !index))) || (index != 1 && is_below(s, operand(op, 2 - index)));
    if (IS_ANY_OF(op, OP_ARANGE, OP_ONE_HOT, OP_SEQUENCE_MASK, OP_TOPK))
        return index == 1 && is_declared_extent(s, op);
    return has_trait(op, TESTS_TRUTH);
}

// The trace of the number, once it is stored in the op's first result.
static Trace stored(const Search *s, const Op *op, Trace trace) {
    const Type *type = &result(op, 0)->type;
    if (type->kind != TYPE_TENSOR || op->kind == OP_UNPACK)
        return trace;
    if (trace != FLOAT_RESULT && (type->dtype == DT_BOOL || dtype_is_half(type->dtype)) &&
        scalar_convert((Scalar){.real = s->span.low}, DT_F64, type->dtype).integer ==
            scalar_convert((Scalar){.real = s->span.high}, DT_F64, type->dtype).integer)
        return NO_TRACE;
    if (dtype_is_float(type->dtype))
        return trace;
    if (trace == FLOAT_RESULT)
        return type->dtype == DT_BOOL ? NO_TRACE : UNKNOWN;
    return type->dtype == DT_I64 || (type->dtype == DT_I32 && fabs(s->printed) < 0x1p31) ? INTEGER_COPY : UNKNOWN;
}

static Trace trace_after(const Search *s, const Op *op, int index, Trace trace) {
    if (trace == UNKNOWN || !op->results.count || is_output(op))
        return trace == UNKNOWN || trace == INTEGER_COPY ? UNKNOWN : NO_TRACE;
    if (reads_only_extents(op, index) || (trace != FLOAT_RESULT && acts_alike(s, op, index)))
        return NO_TRACE;
    if (copied_operands(op) >> (index < 31 ? index : 31) & 1)
        return stored(s, op, trace);
    if (trace == INTEGER_COPY || IS_ANY_OF(op, OP_REMAINDER, OP_FLOOR_DIVIDE, OP_TRUNC_DIVIDE, OP_ARANGE, OP_EYE))
        return UNKNOWN;
    if (IS_ANY_OF(op, OP_EQUAL, OP_NOT_EQUAL)) { // not where it only fills the masked places of other data
        const Op *source = operand(op, index)->op;
        return source && IS_ANY_OF(source, OP_FULL, OP_FULL_LIKE, OP_ASSIGN_VALUE) ? UNKNOWN : NO_TRACE;
    }
    return has_trait(op, IS_ARITHMETIC) ? stored(s, op, FLOAT_RESULT) : NO_TRACE;
}

static void reach(Search *s, Value *value, Trace trace, const Op *use) {
    bool is_copy = trace == FLOAT_COPY || trace == INTEGER_COPY;
    const int64_t key[] = {(intptr_t)value, trace, is_copy ? (Scalar){.real = s->printed}.integer : 0};
    if (!value || trace == NO_TRACE || map_find(&s->seen, key, sizeof key))
        return;
    map_put(s->scratch, &s->seen, key, sizeof key, value);
    PUSH(s->scratch, s->pending, (Visit){value, trace, use});
}

static void reach_all(Search *s, Values values, Trace trace, const Op *use) {
    FOR_EACH (value, values)
        reach(s, *value, trace, use);
}

static bool refuse(const Search *s, const Op *use) {
    const char *printed = real_text(&s->origin->module->arena, s->printed);
    const char *where =
        use == s->origin || is_output(use)
            ? ""
            : arena_printf(&s->origin->module->arena, " of %s on line %d", use->name, use->location.line);
    return op_error(s->origin,
                    "'%s' has %s, which Paddle has rounded to six digits, and the lost ones can change the answer%s; "
                    "compile the JSON export, or write the number in full (%.0f, if that is what it is)",
                    s->attribute, printed, where, s->printed);
}

static bool follow_use(Search *s, const Op *op, int index, Visit visit) {
    const Op *owner = op->kind == OP_YIELD ? op->block->owner : op->blocks.count ? op : NULL;
    const Op *use = visit.trace == UNKNOWN ? visit.use : op;
    if (!owner) {
        Trace trace = trace_after(s, op, index, visit.trace);
        reach_all(s, op->results, trace, use);
        return trace != UNKNOWN || (op->results.count && !is_output(op)) || refuse(s, use);
    }
    int place = index - (owner == op || owner->kind == OP_WHILE); // after the condition
    if (place < 0) {
        reach_all(s, owner->results, visit.trace == UNKNOWN ? UNKNOWN : NO_TRACE, use);
        return true;
    }
    reach(s, result(owner, place), visit.trace, use);
    if (place < owner->blocks.items[0]->args.count)
        reach(s, owner->blocks.items[0]->args.items[place], visit.trace, use);
    return true;
}

static bool follow_number(Search *s, const Op *op, const char *attribute, double printed) {
    s->origin = op;
    s->attribute = attribute;
    s->printed = printed;
    s->span = span_of(printed);
    bool fills = has_trait(op, COPIES_ATTRIBUTE);
    if (op->results.count && fabs(printed) < 0x1p64) // beyond that, it is no integer's value
        reach(s, result(op, 0), stored(s, op, fills ? FLOAT_COPY : FLOAT_RESULT), op);
    while (s->pending.count) {
        Visit visit = s->pending.items[--s->pending.count];
        FOR_EACH (user, visit.value->users)
            for (int i = 0; i < (*user)->operands.count; i++)
                if (operand(*user, i) == visit.value && !follow_use(s, *user, i, visit))
                    return false;
    }
    return true;
}

// paddle.clip writes these where it is given one bound of an integer tensor and not the other.
static void restore_default_bounds(Op *clip) {
    const double bounds[2][2] = {{-0x1p31, 0x1p31 - 0x1p7}, {-0x1p63, 0x1p63 - 0x1p39}};
    for (int i = 0; i < 2 && dtype_is_index(dtype(operand(clip, 0))); i++) {
        const Value *given = operand(clip, 1 + i);
        Attr *value = defined_by(given, OP_FULL) && dtype_is_float(dtype(given)) && sole_user(given)
                          ? attr_find(given->op, "value")
                          : NULL;
        double bound = bounds[dtype(operand(clip, 0)) == DT_I64][i];
        if (value && value->is_rounded && span_of(value->real).low < bound && bound < span_of(value->real).high)
            *value = (Attr){value->name, ATTR_REAL, .real = bound};
    }
}

static bool check_op(Op *op, void *search) {
    Op *user = op->kind == OP_FULL ? sole_user(result(op, 0)) : NULL;
    if (user && user->kind == OP_CLIP)
        restore_default_bounds(user);
    FOR_EACH (attr, op->attrs)
        FOR_EACH (number, attr_items(attr))
            if (number->is_rounded && !follow_number(search, op, attr->name, number->real))
                return false;
    return true;
}

static bool note_op(Op *op, void *context) {
    FOR_EACH (attr, op->attrs) {
        FOR_EACH (number, attr_items(attr)) {
            if (!number->is_rounded || number->real < 0 || number->real >= 2.14748e9) // it is no extent
                continue;
            note_at(op->module, op->location,
                    "'%s' has %g, which Paddle has rounded to six digits; if that is the cause, compile the JSON "
                    "export, or "
                    "write the number in full",
                    attr->name, number->real);
            return false;
        }
    }
    return true;
}

bool verify_with_digits(Module *module) {
    if (verify_module(module))
        return walk_ops(module->body, check_op, &(Search){.scratch = &module->scratch});
    walk_ops(module->body, note_op, NULL); // points at the first such number, which may be behind the error
    return false;
}
