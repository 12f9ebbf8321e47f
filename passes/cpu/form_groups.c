// Makes groups of the kernels that pass large tensors among themselves. A group grows from its last member back, for as
// long as it can be cut into tiles that stay in the cache and that no member computes twice.
#include "passes/boxes.h"
#include "passes/groups.h"
#include "passes/inlining.h"

#include <math.h>

enum {
    MOST_MEMBERS = 16,
    MOST_TRIES = 1 << 13, // in all, which bounds the time for a huge program
    SMALL_BYTES = 2 << 10,
    PRODUCT_ROWS = 48,  // fewer would not pay for reading the weights; it is also whole tiles and whole vectors
    SHORTEST_RUN = 8,   // in grains of a last axis, for the hardware to foresee the reads
    FEWEST_TILES = 6,   // for the threads to share
    GREATEST_GRAIN = 8, // that is tried for the steps of an upsampling
    ROW_TILE_BYTES = 32 << 10,
    PRODUCT_TILE_BYTES = 96 << 10,
    MOST_WEIGHT_BYTES = PRIVATE_CACHE_BYTES * 5 / 8,
    MOST_TILE_BYTES = PRIVATE_CACHE_BYTES * 5 / 4,
};

typedef struct {
    Module *module;
    KernelKinds kernels;
    int *tries_left;
    Ops ops;       // that are being tried, in program order
    Tiling tiling; // of the last that were admitted
    const char *objection;
} Chain;

// What a tiling costs for each grain, and besides.
typedef struct {
    const Dim *step_bytes, *fixed_bytes, *halo_bytes;
    const Dim *product_rows; // the fewest that a product has in a grain; null without one
    bool cuts_last_axis;
    bool outgrows_result; // as the scores of attention do: an open extent widens a step, but not that of the result
} Footprint;

static bool object(Chain *chain, const char *objection) {
    chain->objection = objection;
    return false;
}

static const Dim *bytes_of(const Member *member) {
    const Value *out = result(member->op, 0);
    return dim_times(volume(member->op->module, box_extents(&member->box, out)), dtype_size(dtype(out)));
}

// A member that did not follow an outer axis would compute the same again for each step along it.
static bool follows(const Member *member, Tiling tiling) {
    const Box *box = &member->box;
    uint32_t followed = 0;
    for (int axis = 0; axis < MAX_RANK; axis++)
        for (int outer = 0; box->points >> axis & 1 && outer < tiling.axis; outer++)
            followed |= dim_stride(box->first[axis], outer) ? box->first[axis]->facts.axes & 1U << outer : 0;
    return !(tiling.outer_axes & ~followed) && (!member->overlaps || is_contiguous(box, result(member->op, 0)));
}

// Those that take no memory of their own count for nothing.
static bool measure(Chain *chain, Tiling tiling, Footprint *f) {
    Arena *arena = &chain->module->scratch;
    const Dim *zero = dim_constant(&chain->module->dims, 0);
    tiling.tile = dim_like(zero, 1);
    Members one = tile_members(arena, chain->kernels, chain->ops, tiling);
    tiling.tile = dim_like(zero, 2);
    Members two = tile_members(arena, chain->kernels, chain->ops, tiling);
    double largest_steps[2] = {0}; // of the members that are cut along another axis than their last, and along that
    *f = (Footprint){zero, zero, .halo_bytes = zero};
    for (int i = 0; i < one.count; i++) {
        const Member *member = &two.items[i];
        const Value *out = result(member->op, 0);
        bool is_cut = member->box.span >= 0;
        if (!follows(member, tiling) || member->box.span != one.items[i].box.span ||
            (!is_cut && (i == one.count - 1 || has_trait(member->op, IS_TILED))))
            return false;
        const Dim *step = dim_sub(bytes_of(member), bytes_of(&one.items[i])),
                  *rest = dim_sub(bytes_of(&one.items[i]), step);
        const Dim **rests = is_cut ? &f->halo_bytes : &f->fixed_bytes;
        f->step_bytes = member->overwrites ? f->step_bytes : dim_add(f->step_bytes, step);
        *rests = member->overlaps || !is_cut ? dim_add(*rests, rest) : *rests;
        f->outgrows_result = dim_is_constant(step) && !dim_is_constant(f->step_bytes);
        largest_steps[member->box.span == rank(out) - 1] =
            fmax(largest_steps[member->box.span == rank(out) - 1], typical_value(step));
        if (has_trait(member->op, IS_TILED)) {
            const Dim *rows = dim_div(step, dim_times(shape_last(shape(out)), dtype_size(dtype(out))));
            f->product_rows =
                !f->product_rows || typical_value(rows) < typical_value(f->product_rows) ? rows : f->product_rows;
        }
    }
    f->cuts_last_axis = 2 * largest_steps[1] >= largest_steps[0];
    return true;
}

// The rows of a matrix are no small batch.
static double typical_grains(const Value *out, Tiling tiling) {
    enum { MANY_ROWS = 4096 };
    const Dim *length = extent(out, tiling.axis);
    return (rank(out) == 2 && tiling.axis == 0 && !dim_is_constant(length) ? MANY_ROWS : typical_value(length)) /
           (double)tiling.grain;
}

// The grain at which the fewest bytes stay fixed, as they do where a span cannot follow a division.
static bool choose_grain(Chain *chain, Tiling *tiling, Footprint *f) {
    bool is_found = false;
    for (Tiling trial = *tiling; trial.grain <= GREATEST_GRAIN && !(is_found && dim_is(f->fixed_bytes, 0));
         trial.grain *= 2) {
        Footprint own;
        if (measure(chain, trial, &own) &&
            (!is_found || typical_value(own.fixed_bytes) < typical_value(f->fixed_bytes)))
            *tiling = trial, *f = own, is_found = true;
    }
    bool is_fine = is_found && (f->cuts_last_axis || (f->product_rows && f->product_rows->facts.high <= tiling->grain));
    if (is_fine)
        tiling->grain = PRODUCT_ROWS;
    return is_fine ? measure(chain, *tiling, f) : is_found;
}

// Tiles of about equal length: as long as the cache allows, and as a product, the hardware and a halo need.
static const Dim *tile_length(const Dim *grains, const Footprint *f) {
    const Dim *one = dim_like(grains, 1);
    const Dim *length = dim_div(
        dim_max(dim_like(one, f->product_rows ? PRODUCT_TILE_BYTES : ROW_TILE_BYTES), f->halo_bytes), f->step_bytes);
    length = dim_max(length, f->cuts_last_axis ? dim_like(one, SHORTEST_RUN) : one);
    if (f->product_rows)
        length = dim_max(length, dim_ceil_div(dim_like(one, PRODUCT_ROWS), f->product_rows));
    return dim_max(dim_ceil_div(grains, dim_max(dim_div(grains, length), one)), one);
}

// Past what the cache holds, a group still pays if it saves far more memory than it goes over.
static double allowance(const Chain *chain, double cached_bytes) {
    double passed = 0;
    for (int i = 0; i < chain->ops.count - 1; i++)
        passed += typical_value(byte_count(result(chain->ops.items[i], 0)));
    return fmax(cached_bytes, passed / 8);
}

static double outer_steps(const Value *out, Tiling tiling) {
    return typical_value(volume(module_of(out), shape_drop(shape(out), ~tiling.outer_axes)));
}

// Each axis before the cut one is an outer axis if all members can follow it.
static bool tile_along(Chain *chain, int axis, Tiling *tiling, Footprint *f) {
    const Value *out = result(chain->ops.items[chain->ops.count - 1], 0);
    *tiling = (Tiling){0, axis, 1, NULL};
    for (int outer = 0; outer < axis; outer++) {
        Tiling trial = {tiling->outer_axes | 1U << outer, axis, GREATEST_GRAIN, dim_like(extent(out, 0), 1)};
        bool all_follow = extent(out, outer)->facts.high > 1;
        FOR_ALL (member,
                 all_follow ? tile_members(&chain->module->scratch, chain->kernels, chain->ops, trial) : (Members){0})
            all_follow &= follows(&(Member){member->op, .box = member->box}, trial);
        tiling->outer_axes = all_follow ? trial.outer_axes : tiling->outer_axes;
    }
    if (!choose_grain(chain, tiling, f))
        return false;
    double step = typical_value(f->step_bytes), grains = typical_grains(out, *tiling);
    double least = step * fmin(grains, f->product_rows ? ceil(PRODUCT_ROWS / typical_value(f->product_rows)) : 1);
    double held =
        fmax(least, typical_value(f->halo_bytes) / 2) + typical_value(f->halo_bytes) + typical_value(f->fixed_bytes);
    if (held > allowance(chain, MOST_TILE_BYTES))
        return object(chain, "a tile would not stay in the cache");
    double tiles = outer_steps(out, *tiling) *
                   fmax(1, grains * step / fmax(least, f->product_rows ? PRODUCT_TILE_BYTES : ROW_TILE_BYTES));
    if (tiles < FEWEST_TILES && f->product_rows && !f->outgrows_result)
        return object(chain, "there would be too few tiles for the threads");
    if (typical_value(f->fixed_bytes) >
        (outer_steps(out, *tiling) < FEWEST_TILES ? ROW_TILE_BYTES / 2.0 : 2 * grains * step))
        return object(chain, "each thread would compute much of it again");
    tiling->tile = tile_length(dim_ceil_div(extent(out, axis), dim_like(f->step_bytes, tiling->grain)), f);
    return true;
}

static bool leaves_gaps(const Value *out, Tiling tiling) {
    return varying_axes(shape_range(shape(out), 0, tiling.axis), 0) != tiling.outer_axes;
}

// Along the innermost axis that is long enough for a tile, so that as few open extents as can be are left whole. A tile
// whose elements lie together is better than one with gaps, such as that of a softmax over channels.
static bool choose_tiling(Chain *chain, Tiling *chosen) {
    const Value *out = result(chain->ops.items[chain->ops.count - 1], 0);
    int best = -1;
    chain->objection = "its tiles would not line up with those of the ops that use it";
    for (int axis = rank(out) - 1; axis >= 0 && best < 3; axis--) {
        Tiling tiling;
        Footprint f;
        if (extent(out, axis)->facts.high <= 1 || !tile_along(chain, axis, &tiling, &f))
            continue;
        double grains = typical_grains(out, tiling);
        bool is_long = f.product_rows ? grains * typical_value(f.product_rows) >= PRODUCT_ROWS
                                      : 2 * grains * typical_value(f.step_bytes) >= ROW_TILE_BYTES;
        int merit = is_long ? 2 + (axis > 0 && !leaves_gaps(out, tiling)) : 0;
        if (merit > best || best == 0)
            *chosen = tiling, best = merit;
    }
    return best >= 0;
}

// A narrow matrix counts as f32. Its rows may be few, and then a tile would leave all but one thread idle.
static double weight_bytes(Ops ops) {
    double bytes = 0;
    FOR_EACH (op, ops) {
        if (!has_trait(*op, IS_TILED))
            continue;
        if (attr_find(*op, "pads") || rank(operand(*op, 1)) == 3) // one matrix for all rows
            bytes += typical_value(byte_count(operand(*op, 1)));
        else if (attr_find(*op, "window"))
            bytes += typical_value(dim_mul(attr_shape(*op, "window").dims[0], shape_last(shape(result(*op, 0))))) *
                     sizeof(float);
    }
    return bytes;
}

static bool is_small(const Op *op) {
    bool is = byte_count(result(op, 0))->facts.high < SMALL_BYTES;
    FOR_EACH (value, op->operands)
        is &= is_constant(*value) || byte_count(*value)->facts.high < SMALL_BYTES;
    return is;
}

// Two maps that fusion has left apart are huge ones, which would gain little and be slow to compile as a group.
static bool are_two_maps(Ops members) {
    return members.count == 2 && members.items[0]->kind == OP_CORE_MAP && members.items[1]->kind == OP_CORE_MAP;
}

// Extents that overflow only rule the group out.
static bool admits(Ops members, void *context) {
    Chain *chain = context;
    if (!computes_boxes(chain->kernels, members.items[0]) || is_small(members.items[0]) || are_two_maps(members) ||
        --*chain->tries_left < 0)
        return false;
    DimPool *pool = &chain->module->dims;
    bool overflowed = pool->overflowed;
    Tiling tiling;
    chain->ops = members;
    bool fits = (weight_bytes(members) <= allowance(chain, MOST_WEIGHT_BYTES) ||
                 object(chain, "the weights would not stay in the cache")) &&
                choose_tiling(chain, &tiling) && !pool->overflowed;
    pool->overflowed = overflowed;
    chain->tiling = fits ? tiling : chain->tiling;
    return fits;
}

static bool group_from(Builder *b, Op *last, void *tries_left) {
    Chain chain = {b->module, options_of(b->module)->registry.kernels, tries_left,
                   .objection = "no large tensor is computed for it alone"};
    if (is_group(last->block->owner) || !computes_boxes(chain.kernels, last))
        return false;
    Ops members = gather_members(last, MOST_MEMBERS, admits, &chain);
    return members.count > 1 ? build_group(members, chain.tiling) != NULL : irc_decline(b, "%s", chain.objection);
}

bool form_cpu_groups(Module *module) { return apply_backwards(module, NULL, group_from, &(int){MOST_TRIES}); }
