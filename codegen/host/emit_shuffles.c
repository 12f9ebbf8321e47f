// Masks, and moving lanes about.
#include "codegen/host/emitter.h"

enum { SHUFFLE_BYTES = 16 }; // x86 shuffles fastest within such parts of a register

LLVMValueRef ramp(Emitter *e, DType dtype, int lanes, int64_t step) {
    LLVMValueRef vector = NULL;
    for (int lane = 0; lane < lanes; lane++)
        vector = with_lane(e, vector, lanes, lane, scalar_constant(e, dtype, (Scalar){lane * step}));
    return vector;
}

LLVMValueRef first_lanes(Emitter *e, LLVMValueRef count, int lanes) {
    count = emit_binary(e, EXPR_MIN, DT_I64, count, int64(e, lanes));
    return emit_binary(e, EXPR_LT, DT_I32, ramp(e, DT_I32, lanes, 1),
                       splat(e, emit_cast(e, count, DT_I64, DT_I32), lanes));
}

LLVMValueRef any_lane(Emitter *e, LLVMValueRef mask) {
    return lanes_of(mask) == 1 ? mask : call_intrinsic(e, "llvm.vector.reduce.or", &mask, 1);
}

static LLVMValueRef shuffle(Emitter *e, LLVMValueRef a, LLVMValueRef b, const int *picks, int lanes) {
    LLVMValueRef items[lanes];
    for (int i = 0; i < lanes; i++)
        items[i] = scalar_constant(e, DT_I32, (Scalar){picks[i]});
    return LLVMBuildShuffleVector(e->builder, a, b, LLVMConstVector(items, (unsigned)lanes), "");
}

// `room` is a power of two, and what the vectors do not fill of it is poison.
static LLVMValueRef join(Emitter *e, const LLVMValueRef *vectors, int count, int room, LLVMTypeRef type) {
    if (room == 1)
        return count > 0 ? vectors[0] : LLVMGetPoison(type);
    int half = room / 2, lanes = room * (int)LLVMGetVectorSize(type), picks[lanes];
    for (int i = 0; i < lanes; i++)
        picks[i] = i;
    LLVMValueRef low = join(e, vectors, count, half, type);
    return shuffle(e, low,
                   count > half ? join(e, vectors + half, count - half, half, type) : LLVMGetPoison(LLVMTypeOf(low)),
                   picks, lanes);
}

LLVMValueRef pick_lanes(Emitter *e, const LLVMValueRef *vectors, int count, const int *picks, int lanes) {
    int each = lanes_of(vectors[0]), half = 1;
    if (each == 1 || lanes == 1) {
        LLVMValueRef vector = NULL;
        for (int i = 0; i < lanes; i++)
            vector = with_lane(e, vector, lanes, i, lane_of(e, vectors[picks[i] / each], picks[i] % each));
        return vector;
    }
    while (2 * half < count)
        half *= 2;
    LLVMTypeRef type = LLVMTypeOf(vectors[0]);
    LLVMValueRef low = join(e, vectors, count, half, type);
    return shuffle(e, low, join(e, vectors + half, count - half, half, type), picks, lanes);
}

LLVMValueRef lane_range(Emitter *e, LLVMValueRef vector, int first, int lanes) {
    int picks[lanes];
    for (int i = 0; i < lanes; i++)
        picks[i] = first + i;
    return pick_lanes(e, &vector, 1, picks, lanes);
}

LLVMValueRef interleave(Emitter *e, const LLVMValueRef *vectors, int count) {
    int each = lanes_of(vectors[0]), picks[each * count];
    for (int i = 0; i < each * count; i++)
        picks[i] = i % count * each + i / count;
    return pick_lanes(e, vectors, count, picks, each * count);
}

// `picks` makes the new `a`, and the same moved on by `shift` makes the new `b`.
static void shuffle_pair(Emitter *e, LLVMValueRef *a, LLVMValueRef *b, int *picks, int lanes, int shift) {
    LLVMValueRef first = shuffle(e, *a, *b, picks, lanes);
    for (int i = 0; i < lanes; i++)
        picks[i] += shift;
    *b = shuffle(e, *a, *b, picks, lanes);
    *a = first;
}

void exchange_runs(Emitter *e, LLVMValueRef *a, LLVMValueRef *b, int run) {
    int lanes = lanes_of(*a), picks[lanes];
    for (int i = 0; i < lanes; i++)
        picks[i] = i & run ? lanes + i - run : i;
    shuffle_pair(e, a, b, picks, lanes, run);
}

// Within each group of lanes, `a` gets the first halves of both in turns, and `b` the second halves.
static void zip_groups(Emitter *e, LLVMValueRef *a, LLVMValueRef *b, int group) {
    int lanes = lanes_of(*a), picks[lanes];
    for (int i = 0; i < lanes; i++)
        picks[i] = i % 2 * lanes + i / group * group + i % group / 2;
    shuffle_pair(e, a, b, picks, lanes, group / 2);
}

// Squares of one group's size change places first, and then each is transposed where it is.
void transpose_vectors(Emitter *e, LLVMValueRef *vectors, DType dtype) {
    int lanes = lanes_of(vectors[0]), group = SHUFFLE_BYTES / (int)dtype_size(dtype);
    for (int run = lanes / 2; run; run /= 2)
        for (int i = 0; i < lanes; i++) {
            if (i & run)
                continue;
            if (run >= group)
                exchange_runs(e, &vectors[i], &vectors[i + run], run);
            else
                zip_groups(e, &vectors[i], &vectors[i + run], group < lanes ? group : lanes);
        }
}
