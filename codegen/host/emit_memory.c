// Loads and stores: of whole vectors, under masks, with small strides, and at positions of each lane's own.
#include "codegen/host/group_code.h"
#include "codegen/host/walk.h"
#include "codegen/loop_nest.h"
#include "ir/core/storage.h"

// This lets LLVM lift the load out of loops that store.
static LLVMValueRef never_changes(Emitter *e, LLVMValueRef load) {
    const char *name = "invariant.load";
    LLVMSetMetadata(load, LLVMGetMDKindIDInContext(e->context, name, (unsigned)strlen(name)),
                    LLVMMetadataAsValue(e->context, LLVMMDNodeInContext2(e->context, NULL, 0)));
    return load;
}

LLVMValueRef load_argument(Emitter *e, LLVMTypeRef type, int index) {
    LLVMValueRef address = LLVMBuildInBoundsGEP2(e->builder, e->i64, LLVMGetParam(e->function, 0),
                                                 (LLVMValueRef[]){int64(e, index)}, 1, "");
    return never_changes(e, LLVMBuildLoad2(e->builder, type, address, ""));
}

static DType stored_as(DType dtype) { return dtype == DT_BOOL ? DT_U8 : dtype; }

// Where a piece of a concat starts is an argument, so that like pieces share their code. A group and its members have
// other uses for their arguments.
void find_place(Emitter *e) {
    Value *out = result(e->op, 0);
    e->place = storage_of(out);
    e->is_shifted = home_of(out) && !is_group(e->op) && !is_stand_in(out);
    if (!e->is_shifted)
        return;
    const Dim *origin[MAX_AXES] = {0};
    for (int axis = 0; axis < rank(out); axis++)
        origin[axis] = constant(e->op, 0);
    PUSH(&e->module->arena, e->kernel->integers, dim_substitute(load_offset(e->place), origin));
    Shape at = {0};
    for (int axis = 0; axis < e->place->count; axis++)
        shape_append(&at, dim_sub(e->place->args[axis]->dim, dim_substitute(e->place->args[axis]->dim, origin)));
    e->place = expr_load(e->place->tensor, at);
}

LLVMValueRef address_of(Emitter *e, const Value *tensor, LLVMValueRef offset) {
    LLVMTypeRef element = value_type(e, stored_as(dtype(tensor)), 1);
    LLVMValueRef start = load_argument(e, e->pointer, tensor_argument(e->op, tensor));
    if (e->is_shifted && tensor == result(e->op, 0))
        start = LLVMBuildGEP2(e->builder, element, start,
                              (LLVMValueRef[]){load_argument(e, e->i64, e->op->operands.count + 1)}, 1, "");
    return LLVMBuildGEP2(e->builder, element, start, &offset, 1, "");
}

void prefetch(Emitter *e, const Value *tensor, LLVMValueRef offset, int64_t count, int level) {
    LLVMTypeRef word = value_type(e, DT_I32, 1);
    for (int64_t i = 0; i < count; i += CACHE_LINE_BYTES / dtype_size(dtype(tensor)))
        call_intrinsic(e, "llvm.prefetch",
                       (LLVMValueRef[]){address_of(e, tensor, LLVMBuildAdd(e->builder, offset, int64(e, i), "")),
                                        LLVMConstInt(word, 0, false), LLVMConstInt(word, 4 - level, false),
                                        LLVMConstInt(word, 1, false)},
                       4);
}

LLVMValueRef load_elements(Emitter *e, const Value *tensor, LLVMValueRef offset, int lanes) {
    DType stored = stored_as(dtype(tensor));
    LLVMValueRef load = LLVMBuildLoad2(e->builder, value_type(e, stored, lanes), address_of(e, tensor, offset), "");
    LLVMSetAlignment(load, (unsigned)dtype_size(stored));
    return emit_cast(e, is_constant(tensor) ? never_changes(e, load) : load, stored, dtype(tensor));
}

void store_result(Emitter *e, LLVMValueRef offset, LLVMValueRef value) {
    const Value *out = result(e->op, 0);
    value = emit_cast(e, value, dtype(out), stored_as(dtype(out)));
    LLVMSetAlignment(LLVMBuildStore(e->builder, value, address_of(e, out, offset)), (unsigned)dtype_size(dtype(out)));
}

static LLVMValueRef alignment_of(Emitter *e, DType dtype) {
    return scalar_constant(e, DT_I32, (Scalar){dtype_size(dtype)});
}

// A masked store is slow on AMD's CPUs, so a mask that has all its lanes goes round it.
void store_masked(Emitter *e, LLVMValueRef offset, LLVMValueRef value, LLVMValueRef mask) {
    if (!mask) {
        store_result(e, offset, value);
        return;
    }
    const Value *out = result(e->op, 0);
    Branch branch = branch_begin(e, any_lane(e, LLVMBuildNot(e->builder, mask, "")));
    LLVMValueRef stored = emit_cast(e, value, dtype(out), stored_as(dtype(out)));
    call_overloaded(e, "llvm.masked.store", (LLVMTypeRef[]){LLVMTypeOf(stored), e->pointer},
                    (LLVMValueRef[]){stored, address_of(e, out, offset), alignment_of(e, dtype(out)), mask}, 4);
    branch_else(e, &branch, NULL);
    store_result(e, offset, value);
    branch_end(e, &branch, NULL);
}

void store_lanes(Emitter *e, const Point *point, const Dim *offset, LLVMValueRef value) {
    if (point->lanes == 1 || dim_stride(offset, point->axis) == dim_like(offset, 1)) {
        store_masked(e, emit_dim(e, point, offset), value, point->lanes == 1 ? NULL : point->mask);
        return;
    }
    for (int lane = 0; lane < point->lanes; lane++) {
        Point one = *point;
        one.indices[one.axis] = LLVMBuildNSWAdd(e->builder, one.indices[one.axis], int64(e, lane), "");
        Branch exists = point->mask ? branch_begin(e, lane_of(e, point->mask, lane)) : (Branch){0};
        store_result(e, emit_dim(e, &one, offset), lane_of(e, value, lane));
        if (point->mask) {
            branch_else(e, &exists, NULL);
            branch_end(e, &exists, NULL);
        }
    }
}

// The lanes outside the mask are 0.
static LLVMValueRef load_masked(Emitter *e, const Value *tensor, LLVMValueRef offset, int lanes, LLVMValueRef mask) {
    if (!mask)
        return load_elements(e, tensor, offset, lanes);
    DType stored = stored_as(dtype(tensor));
    LLVMTypeRef type = value_type(e, stored, lanes);
    LLVMValueRef args[] = {address_of(e, tensor, offset), alignment_of(e, stored), mask, LLVMConstNull(type)};
    return emit_cast(e, call_overloaded(e, "llvm.masked.load", (LLVMTypeRef[]){type, e->pointer}, args, 4), stored,
                     dtype(tensor));
}

// The mask for a run of memory that starts `start` elements after the first lane's.
static LLVMValueRef spread_mask(Emitter *e, LLVMValueRef mask, int start, int stride) {
    int lanes = lanes_of(mask), picks[lanes];
    for (int i = 0; i < lanes; i++)
        picks[i] = (start + i) % stride ? lanes : (start + i) / stride;
    return pick_lanes(e, (LLVMValueRef[]){mask, LLVMConstNull(LLVMTypeOf(mask))}, 2, picks, lanes);
}

// Whole vectors cover the memory from the lowest lane's element to the highest's. The last are moved back, so as not
// to read past that.
static LLVMValueRef load_strided(Walk *w, const Value *tensor, LLVMValueRef offset, int stride) {
    Emitter *e = w->e;
    int lanes = w->point->lanes, count = stride < 0 ? -stride : stride, lowest = stride < 0 ? stride * (lanes - 1) : 0;
    int latest = (count - 1) * (lanes - 1), starts[WIDEST_STRIDE] = {0}, picks[lanes];
    LLVMValueRef runs[WIDEST_STRIDE];
    for (int i = 0; i < count; i++) {
        starts[i] = lowest + (i * lanes < latest ? i * lanes : latest);
        runs[i] = load_masked(e, tensor, LLVMBuildAdd(e->builder, offset, int64(e, starts[i]), ""), lanes,
                              w->mask ? spread_mask(e, w->mask, starts[i], stride) : NULL);
    }
    for (int lane = 0; lane < lanes; lane++) {
        int run = (lane * stride - lowest) / lanes;
        picks[lane] = run * lanes + lane * stride - starts[run];
    }
    return pick_lanes(e, runs, count, picks, lanes);
}

// The elements at `base` and each lane's distance from there. Only AVX-512 has a gather that is reliably faster than
// single loads.
static LLVMValueRef gather(Walk *w, const Value *tensor, LLVMValueRef base, LLVMValueRef distances) {
    Emitter *e = w->e;
    LLVMBuilderRef b = e->builder;
    int lanes = w->point->lanes;
    DType stored = stored_as(dtype(tensor));
    LLVMTypeRef element = value_type(e, stored, 1), type = value_type(e, stored, lanes);
    LLVMValueRef start = address_of(e, tensor, base), vector = NULL;
    if (e->cpu->lanes >= 16 && dtype_size(stored) >= 4) {
        LLVMValueRef args[] = {LLVMBuildGEP2(b, element, start, &distances, 1, ""), alignment_of(e, stored),
                               w->mask ? w->mask : LLVMConstAllOnes(value_type(e, DT_BOOL, lanes)),
                               LLVMConstNull(type)};
        return call_overloaded(e, "llvm.masked.gather", (LLVMTypeRef[]){type, LLVMTypeOf(args[0])}, args, 4);
    }
    // No place in the tensor is sure to exist, since a group holds only a box of it. So the lanes outside the mask read
    // what one inside does, or else the kernel's arguments.
    if (w->mask) {
        LLVMValueRef own = LLVMBuildSelect(b, w->mask, distances, LLVMConstNull(LLVMTypeOf(distances)), "");
        LLVMValueRef farthest = call_intrinsic(e, "llvm.vector.reduce.umax", &own, 1);
        distances = LLVMBuildSelect(b, w->mask, distances, splat(e, farthest, lanes), "");
        start = LLVMBuildSelect(b, any_lane(e, w->mask), start, LLVMGetParam(e->function, 0), "");
    }
    for (int lane = 0; lane < lanes; lane++) {
        LLVMValueRef address = LLVMBuildGEP2(b, element, start, (LLVMValueRef[]){lane_of(e, distances, lane)}, 1, "");
        vector = with_lane(e, vector, lanes, lane, LLVMBuildLoad2(b, element, address, ""));
    }
    return emit_cast(e, vector, stored, dtype(tensor));
}

// 32 bits hold a lane's distance if they hold the greatest that the varying indices can make.
static DType distance_type(const Walk *w, const Expr *load) {
    double reach = 0;
    for (int i = 0; i < load->count; i++) {
        const Expr *index = load->args[i];
        double size = (double)extent(load->tensor, i)->facts.high;
        reach *= size;
        if (varies(w, index))
            reach +=
                index->kind == EXPR_DIM ? fmax(-(double)index->dim->facts.low, (double)index->dim->facts.high) : size;
    }
    return reach <= INT32_MAX ? DT_I32 : DT_I64;
}

static LLVMValueRef load_scattered(Walk *w, const Expr *load) {
    Emitter *e = w->e;
    LLVMBuilderRef b = e->builder;
    DType type = distance_type(w, load);
    LLVMValueRef base = int64(e, 0), distances = LLVMConstNull(value_type(e, type, w->point->lanes));
    for (int i = 0; i < load->count; i++) {
        const Expr *index = load->args[i];
        base = LLVMBuildMul(b, base, walk_dim(w, extent(load->tensor, i)), "");
        distances = LLVMBuildMul(b, distances, walk_dim_lanes(w, extent(load->tensor, i), type), "");
        if (!varies(w, index))
            base = LLVMBuildAdd(b, base, walk_expr(w, index), "");
        else if (index->kind == EXPR_DIM)
            distances = LLVMBuildAdd(b, distances, walk_dim_lanes(w, index->dim, type), "");
        else
            distances = LLVMBuildAdd(b, distances, emit_cast(e, walk_expr(w, index), DT_I64, type), "");
    }
    return gather(w, load->tensor, base, distances);
}

// At the first lane.
static LLVMValueRef offset_of(Walk *w, const Expr *load) {
    if (load_offset(load))
        return walk_dim(w, load_offset(load));
    LLVMValueRef offset = int64(w->e, 0);
    for (int i = 0; i < load->count; i++) {
        const Expr *index = load->args[i];
        offset = LLVMBuildMul(w->e->builder, offset, walk_dim(w, extent(load->tensor, i)), "");
        offset = LLVMBuildAdd(w->e->builder, offset,
                              index->kind == EXPR_DIM ? walk_dim(w, index->dim) : walk_expr(w, index), "");
    }
    return offset;
}

// A broadcast that only the run shows has a stride of 0 or 1.
static LLVMValueRef load_or_broadcast(Walk *w, const Value *tensor, LLVMValueRef offset, const Dim *stride) {
    Emitter *e = w->e;
    Branch branch = branch_begin(e, emit_binary(e, EXPR_EQ, DT_I64, walk_dim(w, stride), int64(e, 1)));
    branch_else(e, &branch, load_masked(e, tensor, offset, w->point->lanes, w->mask));
    return branch_end(e, &branch, splat(e, load_elements(e, tensor, offset, 1), w->point->lanes));
}

static LLVMValueRef load_far_apart(Walk *w, const Value *tensor, LLVMValueRef offset, const Dim *stride) {
    Emitter *e = w->e;
    int lanes = w->point->lanes;
    LLVMValueRef step = walk_dim(w, stride), vector = NULL;
    if (w->mask) {
        LLVMValueRef steps = LLVMBuildMul(e->builder, splat(e, step, lanes), ramp(e, DT_I64, lanes, 1), "");
        return gather(w, tensor, int64(e, 0), LLVMBuildAdd(e->builder, splat(e, offset, lanes), steps, ""));
    }
    for (int lane = 0; lane < lanes; lane++, offset = LLVMBuildAdd(e->builder, offset, step, ""))
        vector = with_lane(e, vector, lanes, lane, load_elements(e, tensor, offset, 1));
    return vector;
}

static const Dim *stride_of(const Walk *w, const Expr *load) {
    return load->uses_result ? NULL : load_stride(load, w->point->axis);
}

bool is_masked_wholly(const Walk *w, const Expr *load) {
    return varies(w, load) && is_small_stride(stride_of(w, load));
}

LLVMValueRef walk_load(Walk *w, const Expr *load) {
    if (!varies(w, load))
        return load_elements(w->e, load->tensor, offset_of(w, load), 1);
    const Dim *stride = stride_of(w, load);
    if (!stride)
        return load_scattered(w, load);
    LLVMValueRef offset = offset_of(w, load);
    if (dim_is(stride, 1))
        return load_masked(w->e, load->tensor, offset, w->point->lanes, w->mask);
    if (is_small_stride(stride))
        return load_strided(w, load->tensor, offset, (int)dim_value(stride));
    return (is_unit_stride(stride) ? load_or_broadcast : load_far_apart)(w, load->tensor, offset, stride);
}
