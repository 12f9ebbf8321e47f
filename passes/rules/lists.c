// The functions on lists.
#include "passes/rules/call.h"

bool place_among(Call *c, Attr given, int count, int *place) {
    if (given.kind != ATTR_INT || given.integer < -count || given.integer >= count)
        return GIVE_UP("%s is not a place among %d", attr_value_text(c->m->module, &given), count);
    *place = (int)(given.integer + (given.integer < 0 ? count : 0));
    return true;
}

static bool length_of(Call *c) { return give_int(c, items_of(c, 0).count); }

static bool concatenate(Call *c) {
    c->out = (Attr){.kind = ATTR_LIST};
    for (int i = 0; i < 2; i++)
        FOR_ALL (item, items_of(c, i))
            PUSH(&c->m->module->scratch, c->out.list, *item);
    return true;
}

static bool range(Call *c) {
    int64_t count;
    if (c->args[0].kind != ATTR_INT || c->args[1].kind != ATTR_INT ||
        __builtin_sub_overflow(c->args[1].integer, c->args[0].integer, &count) || count > MAX_AXES)
        return GIVE_UP("the range from %s to %s is open or too long", ARG_TEXT(0), ARG_TEXT(1));
    c->out = (Attr){.kind = ATTR_LIST};
    for (int i = 0; i < count; i++)
        PUSH(&c->m->module->scratch, c->out.list, (Attr){.kind = ATTR_INT, .integer = c->args[0].integer + i});
    return true;
}

// A list of places gives a list of items.
static bool pick(Call *c) {
    Attrs items = items_of(c, 0);
    c->out = (Attr){.kind = ATTR_LIST};
    FOR_ALL (index, items_of(c, 1)) {
        int place = 0;
        if (!place_among(c, *index, items.count, &place))
            return false;
        PUSH(&c->m->module->scratch, c->out.list, items.items[place]);
    }
    return c->args[1].kind == ATTR_LIST || give(c, c->out.list.items[0]);
}

static bool give_items(Call *c, Attrs items, uint64_t kept) {
    c->out = (Attr){.kind = ATTR_LIST};
    for (int i = 0; i < items.count; i++)
        if (i >= 64 ? kept >> 63 : kept >> i & 1)
            PUSH(&c->m->module->scratch, c->out.list, items.items[i]);
    return true;
}

// One bit for each of the places that the argument lists.
static bool places_in(Call *c, int index, int count, uint64_t *places) {
    *places = 0;
    FOR_ALL (item, items_of(c, index)) {
        int place = 0;
        if (!place_among(c, *item, count, &place))
            return false;
        if (place >= MAX_AXES || *places >> place & 1)
            return GIVE_UP("%s names a place twice, or one that is too far on", ARG_TEXT(index));
        *places |= UINT64_C(1) << place;
    }
    return true;
}

static bool without(Call *c) {
    uint64_t places;
    return places_in(c, 1, items_of(c, 0).count, &places) && give_items(c, items_of(c, 0), ~places);
}

// The inverse, with a 1 at each of the places.
static bool with_ones(Call *c) {
    Attrs items = items_of(c, 0);
    uint64_t places;
    int count = items.count + items_of(c, 1).count;
    if (!places_in(c, 1, count, &places))
        return false;
    c->out = (Attr){.kind = ATTR_LIST};
    for (int i = 0; i < count; i++)
        PUSH(&c->m->module->scratch, c->out.list,
             i < MAX_AXES && places >> i & 1 ? (Attr){.kind = ATTR_INT, .integer = 1} : *items.items++);
    return true;
}

// As in Python, a place counts from the end if it is negative, and stops at either end.
static bool cut(Call *c) {
    Attrs items = items_of(c, 0);
    int64_t at = c->args[1].integer + (c->args[1].integer < 0 ? items.count : 0);
    if (c->args[1].kind != ATTR_INT)
        return GIVE_UP("%s is known only at run time", ARG_TEXT(1));
    uint64_t head = at <= 0 ? 0 : at >= 63 ? ~UINT64_C(0) : (UINT64_C(1) << at) - 1;
    return give_items(c, items, is_call(c->phrase, "head") ? head : ~head);
}

static bool repeat(Call *c) {
    if (c->args[1].kind != ATTR_INT || c->args[1].integer > MAX_AXES)
        return GIVE_UP("%s repeats are open or too many", ARG_TEXT(1));
    c->out = (Attr){.kind = ATTR_LIST};
    for (int i = 0; i < c->args[1].integer; i++)
        PUSH(&c->m->module->scratch, c->out.list, c->args[0]);
    return true;
}

static bool reverse(Call *c) {
    c->out = (Attr){.kind = ATTR_LIST};
    for (int i = items_of(c, 0).count - 1; i >= 0; i--)
        PUSH(&c->m->module->scratch, c->out.list, items_of(c, 0).items[i]);
    return true;
}

static bool product(Call *c) {
    const Dim *all = constant(c->m->root, 1);
    FOR_ALL (item, items_of(c, 0)) {
        if (!attr_dim(c->m->module, *item))
            return GIVE_UP("%s is no list of integers", ARG_TEXT(0));
        all = dim_mul(all, attr_dim(c->m->module, *item));
    }
    return give(c, dim_attr(all));
}

const struct Function list_functions[] = {
    {"without", "aa", .compute = without},
    {"with_ones", "aa", .compute = with_ones},
    {"head", "ai", .compute = cut},
    {"tail", "ai", .compute = cut},
    {"repeat", "ni", .compute = repeat},
    {"reverse", "a", .compute = reverse},
    {"product", "a", .compute = product},
    {"length", "a", .compute = length_of},
    {"concat", "aa", .compute = concatenate},
    {"range", "ii", .compute = range},
    {"[]", "aa", .compute = pick},
    {0},
};
