// Products whose weights are stored narrow, or lie in a table that is also gathered from. The sums are those of gemm.c,
// in f32: a single row decodes each weight as it comes to it, and a block of rows decodes a panel at a time.
#include "gemm.h"

#include "passes/coding.h"
#include "passes/cpu/tiles.h"

#define DECODING "window:dims weight_space:dims weight_body:expr "
OP(CPU_DECODING_MATMUL, "cpu.decoding_matmul", "x codes ...", DECODING "tile:ints epilogue:expr", "out", verify_expressions, .traits = TILED_TRAITS, .steps = window_steps)
OP(CPU_DECODING_CONV, "cpu.decoding_conv", "x codes ...", DECODING TILED_CONV, "out", verify_expressions, .traits = TILED_TRAITS, .steps = window_steps)

static double cost(Builder *b, const Op *op) {
    return is_dense_product(op) && find_coding(operand(op, 1), &(Coding){0})
               ? TILED_COST * 0.75
               : irc_decline(b, "its weights are not narrow constants of one group");
}

static bool build(Builder *b, Op *op, void *context) {
    Coding coding;
    find_coding(operand(op, 1), &coding);
    Shape out = shape(result(op, 0));
    Tile tile = choose_tile(b, volume(b->module, shape_range(out, 0, out.rank - 1)), shape_last(out));
    WeightSpace space = weight_space(op, coding.extents, tile);
    Packed codes = pack_matrix(coding.code, coding.extents, (Packing){tile.columns, 1, 1, 4});
    const Expr *decode = codes.tensor ? packed_decode(&coding, tile.columns, space.depth, space.column) : NULL;
    if (!decode)
        return irc_decline(b, "its codes need over 8 bits, or its scales cannot be computed");
    const Expr *code = expr_widen(load_packed(codes, expr_dim(space.depth), expr_dim(space.column)));
    Op *kernel = replace_by_packed(b, op, op->kind == OP_CORE_CONV ? OP_CPU_DECODING_CONV : OP_CPU_DECODING_MATMUL,
                                   tile, codes.tensor, "register tiles over weights that it decodes");
    set_decoding(kernel, space, expr_replace(decode, expr_result(b->module, DT_F32), code));
    return true;
}

static void describe(const Op *op, Binding *binding) {
    enum { SOME_ROWS = 512 };
    Problem *p = &binding->problem;
    (op->kind == OP_CPU_DECODING_CONV ? describe_conv : describe_matrix)(op, binding);
    p->prefetches = constant(op, 0);
    const int64_t chunk = 0, has_unpacked = 0, is_packed = 0, depth_pitch = 0, column_pitch = 0, decodes = 1;
    const int64_t may_be_few =
        dim_is(p->is_pointwise, 1) && p->rows->facts.low <= 1 && typical_value(p->rows) <= SOME_ROWS ? FROM_CACHE : 0;
#define X(field) PUSH(&op->module->arena, binding->own, constant(op, field));
    OWN_FIELDS(X)
#undef X
    const Dim *panel = dim_mul(volume(op->module, window_steps(op)), p->tile_columns);
    binding->scratch_bytes = dim_times(dim_add(panel, p->depth), sizeof(float));
}

extern const Embedded gemm_template[];
static const KernelKind kinds[] = {
    {"decoding", ON_CPU, "core.matmul core.conv", "decode_weights", cost, build, OP_CPU_DECODING_MATMUL, gemm_template,
     describe, .takes_offset = takes_pitch, rows_reading},
    {"decoding_conv", ON_CPU, .op = OP_CPU_DECODING_CONV, gemm_template, describe, .takes_offset = takes_pitch,
     conv_reading},
};

EXTENSION(registry) {
    for (int i = 0; i < COUNT(kinds); i++)
        add_kernel(registry, &kinds[i]);
}
