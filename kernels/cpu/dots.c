// Products on the instructions that sum several narrow products in a lane. Three kernels share the template:
//   integers   both operands lie on grids of 8 bits, and the sums are exact
//   rounded    the weights are those of --weights, and the input is rounded by group as it is read
//   bf16       --precision bf16
#include "dots.h"

#include "passes/affine.h"
#include "passes/cpu/tiles.h"
#include "passes/kept.h"
#include "passes/quantised.h"

#include <stdlib.h>

_Static_assert((int)GROUP == (int)GROUP_DEPTH, "a group of the input meets one scale of the weights");

// The `weight_body` of integers gives the first term of each sum, and that of rounded the scale of a group. With
// `pairs`, AVX2 adds only two products of bytes in 16 bits, and not four.
#define DOTS "tile:ints window:dims factors:words|bytes|bf16 pairs:bool=false zero:int=0 border:int=0 epilogue:expr"
OP(CPU_DOT_MATMUL, "cpu.dot_matmul", "x panels ...", DOTS, "out", verify_expressions, .traits = TILED_TRAITS,
   .steps = window_steps)
OP(CPU_DOT_CONV, "cpu.dot_conv", "x panels ...", DOTS " " CONV_GEOMETRY, "out", verify_expressions,
   .traits = TILED_TRAITS, .steps = window_steps)

static const char *const factor_names[] = {[WORDS] = "words", [BYTES] = "bytes", [BF16_PAIRS] = "bf16"};

static const CpuTarget *cpu_of(const Op *op) { return options_of(op->module)->cpu; }
static bool has_dots(const CpuTarget *cpu) { return cpu->features & CPU_DOTS; }

// Without an instruction that also adds, the products need a register.
static Tile tile_for(Builder *b, const Op *op, int factors) {
    Shape out = shape(result(op, 0));
    Tile tile = choose_tile(b, volume(b->module, shape_range(out, 0, out.rank - 1)), shape_last(out));
    int64_t vectors = tile.columns / cpu_of(op)->lanes;
    tile.rows -=
        factors != BF16_PAIRS && !has_dots(cpu_of(op)) && (tile.rows + 1) * vectors + 2 > cpu_of(op)->registers;
    return tile;
}

// For sums of 16 bits, two steps are under way at once, with their weights, their inputs and their products.
static Tile tile_for_short_sums(const Op *op) {
    const CpuTarget *cpu = cpu_of(op);
    int64_t vectors = dim_value(shape_last(shape(result(op, 0)))) > cpu->lanes ? 2 : 1,
            rows = (cpu->registers - 4) / vectors - 2;
    return (Tile){rows < 8 ? rows : 8, vectors * cpu->lanes};
}

static Packing packing_for(Tile tile, int factors, int64_t padding, int least_bits) {
    return (Packing){tile.columns, factors == BYTES ? 4 : 2, padding, least_bits};
}

static Op *replace_by_dots(Builder *b, Op *op, Tile tile, int factors, Packed weights, const char *reason) {
    Op *kernel = replace_by_packed(b, op, op->kind == OP_CORE_CONV ? OP_CPU_DOT_CONV : OP_CPU_DOT_MATMUL, tile,
                                   weights.tensor, reason);
    set_word(kernel, "factors", factor_names[factors]);
    set_int(kernel, "zero", weights.zero);
    set_int(kernel, "border", 0);
    set_bool(kernel, "pairs", false);
    return kernel;
}

static double integer_cost(Builder *b, const Op *op) {
    enum { DEEPEST = INT32_MAX / (UINT8_MAX * -INT8_MIN) };
    Grid grid;
    if (!is_dense_product(op) || !find_grid(operand(op, 0), &grid) || !fixed_element(operand(op, 1)))
        return irc_decline(b, "it needs an input that is rounded to 8 bits, and constant weights of one group");
    int64_t depth = dim_value(matrix_extents(operand(op, 1)).dims[DEPTH_LOOP]);
    if (depth < FEWEST_INTEGER_TERMS)
        return irc_decline(b, "so few terms are faster in f32");
    return depth > DEEPEST ? irc_decline(b, "its sums might overflow 32 bits") : TILED_COST / 4;
}

static bool has_light_quads(Module *module, const int8_t *codes, int64_t depth, int64_t columns) {
    float *column = NEW(&module->scratch, float, depth);
    for (int64_t n = 0; n < columns; n++, codes += depth) {
        for (int64_t k = 0; k < depth; k++)
            column[k] = codes[k];
        if (heaviest_quad(column, depth) > QUAD_LIMIT)
            return false;
    }
    return true;
}

// As those of 7 bits have, which exporters offer for this reason.
static bool has_light_pairs(const int8_t *codes, int64_t depth, int64_t columns) {
    for (int64_t n = 0; n < columns; n++, codes += depth)
        for (int64_t k = 0; k + 1 < depth; k += 2)
            if (abs(codes[k] + codes[k + 1]) > QUAD_LIMIT)
                return false;
    return true;
}

// The input's zero is taken out in integers, as the sums' first term, so that only the scale rounds.
static bool build_integer(Builder *b, Op *op, void *context) {
    Module *module = b->module;
    Shape extents = matrix_extents(operand(op, 1)), at = shape_indices(extents, 0);
    const Dim *columns = extents.dims[COLUMN_LOOP];
    Matrix weights;
    Grid grid;
    find_grid(operand(op, 0), &grid);
    void *data;
    Value *whole = build_blank(module, DT_I8, SHAPE(columns, extents.dims[DEPTH_LOOP]), &data);
    int8_t *codes = data;
    float *scales = NEW(&module->arena, float, dim_value(columns));
    if (!whole || !read_matrix(fixed_element(operand(op, 1)), extents, &weights) ||
        !find_weight_grid(&weights, grid.scale, codes, scales, &module->scratch))
        return irc_decline(b, "its weights do not lie on a grid of 8 bits in each column");
    bool has_pairs =
        !has_dots(cpu_of(op)) && cpu_of(op)->lanes >= 8 && has_light_pairs(codes, weights.depth, weights.columns);
    bool has_quads = has_pairs && has_light_quads(module, codes, weights.depth, weights.columns);
    bool has_bytes = has_dots(cpu_of(op)) || has_pairs;
    bool flips = has_bytes && cpu_of(op)->architecture == ARCH_X86_64;
    int factors = has_bytes ? BYTES : WORDS;
    Tile tile = has_pairs ? tile_for_short_sums(op) : tile_for(b, op, factors);
    Packed packed = pack_matrix(expr_load(whole, SHAPE(at.dims[1], at.dims[0])), extents,
                                packing_for(tile, factors, has_bytes ? 8 : 1, 8));
    if (!packed.tensor)
        return irc_decline(b, "there is no memory to pack its weights");
    WeightSpace space = weight_space(op, extents, tile);
    const Dim *padded = dim_times(space.extents.dims[0], tile.columns);
    int32_t *starts = NEW(&module->arena, int32_t, dim_value(padded));
    const int zero = grid.zero - (flips ? INT8_MIN : 0);
    for (int64_t n = 0; n < weights.columns; n++)
        for (int64_t k = 0; k < weights.depth; k++)
            starts[n] -= codes[n * weights.depth + k] * zero;
    const Expr *start = expr_load(build_constant(b, tensor_type(DT_I32, SHAPE(padded)), starts), SHAPE(space.column));
    const Expr *sum = expr_result(module, DT_F32),
               *scale = expr_load(build_constant(b, tensor_type(DT_F32, SHAPE(columns)), scales),
                                  SHAPE(shape_last(indices_of(result(op, 0)))));
    set_epilogue(op, expr_replace(epilogue_of(op), sum, expr_mul(sum, scale)));
    op_set_operand(op, 0, build_codes(operand(op, 0)));
    Op *kernel = replace_by_dots(b, op, tile, factors, packed, "integers: both operands have 8 bits");
    set_int(kernel, "border", grid.zero);
    set_bool(kernel, "pairs", has_pairs && !has_quads);
    set_decoding(kernel, space, start);
    return true;
}

// An input gets twice the bits that the weights have, so that it adds next to no error; but Arm has dots of bytes
// alone.
static int rounded_factors(const Op *op) {
    return options_of(op->module)->weights == WEIGHTS_INT4 || cpu_of(op)->architecture == ARCH_AARCH64 ? BYTES : WORDS;
}

// The scale of a group, if the weights are their codes times that.
static const Expr *scale_of(const Coding *coding) {
    const Expr *code = expr_result(coding->code->module, DT_F32);
    AffineSteps steps = affine_steps(coding->decode, code, ~0U);
    FOR_EACH (step, steps)
        if (step->node->kind == EXPR_ADD || step->node->kind == EXPR_SUB)
            return NULL;
    const Expr *scale = last_step(steps).scale;
    bool is_grouped =
        !(scale->axes >> DEPTH_LOOP & 1) || grain_of(scale, coding->extents.dims[DEPTH_LOOP]) % GROUP == 0;
    return last_step(steps).node == coding->decode && is_grouped && !dtype_is_float(coding->code->dtype) ? scale : NULL;
}

static double rounded_cost(Builder *b, const Op *op) {
    const CpuTarget *cpu = cpu_of(op);
    Coding coding;
    if (options_of(b->module)->weights < WEIGHTS_INT8 || is_kept(op))
        return irc_decline(b, "--weights asks for no integers");
    if (!is_dense_product(op) || !find_coding(operand(op, 1), &coding) || !scale_of(&coding))
        return irc_decline(b, "its weights are not integers with a scale for each group");
    return has_dots(cpu) || cpu->lanes >= 8 ? TILED_COST / 2 : irc_decline(b, "this CPU is as fast with floats");
}

static bool build_rounded(Builder *b, Op *op, void *context) {
    Coding coding;
    find_coding(operand(op, 1), &coding);
    int factors = rounded_factors(op);
    Tile tile = tile_for(b, op, factors);
    if (factors == BYTES && cpu_of(op)->architecture == ARCH_X86_64 && code_bits(coding.code, coding.extents) > 4)
        factors = WORDS;
    WeightSpace space = weight_space(op, coding.extents, tile);
    Packed packed =
        pack_matrix(coding.code, coding.extents, packing_for(tile, factors, GROUP, factors == BYTES ? 4 : 8));
    const Expr *decode = packed.tensor ? packed_decode(&coding, tile.columns, space.depth, space.column) : NULL;
    if (!decode)
        return irc_decline(b, "its codes need over 8 bits, or its scales cannot be computed");
    const Expr *code = expr_result(b->module, DT_F32);
    set_decoding(replace_by_dots(b, op, tile, factors, packed, "integers: --weights, and the input rounded by group"),
                 space, expr_replace(decode, code, expr_like(code, 1)));
    return true;
}

static double bf16_cost(Builder *b, const Op *op) {
    enum { SHALLOWEST = 16 };
    if (options_of(b->module)->precision != PRECISION_BF16 || !(cpu_of(op)->features & CPU_BF16) || is_kept(op))
        return irc_decline(b, "it is for --precision bf16, on a CPU that has it");
    Coding coding;
    if (!is_dense_product(op) || !fixed_element(operand(op, 1)) ||
        (find_coding(operand(op, 1), &coding) && !dtype_is_float(coding.code->dtype)))
        return irc_decline(b, "it needs constant floats of one group for its weights");
    return dim_value(extent(operand(op, 1), rank(operand(op, 1)) - 2)) < SHALLOWEST
               ? irc_decline(b, "so few channels are not worth converting")
               : TILED_COST / 2;
}

static bool build_bf16(Builder *b, Op *op, void *context) {
    Tile tile = tile_for(b, op, BF16_PAIRS);
    Packed packed = pack_matrix(expr_cast(fixed_element(operand(op, 1)), DT_BF16), matrix_extents(operand(op, 1)),
                                packing_for(tile, BF16_PAIRS, 1, 8));
    return packed.tensor
               ? replace_by_dots(b, op, tile, BF16_PAIRS, packed, "bf16: pairs of products, summed in f32") != NULL
               : irc_decline(b, "its weights cannot be computed");
}

static int64_t round_up_to(int64_t count, int64_t unit) { return (count + unit - 1) / unit * unit; }

// A block of staged rows stays in the core's own cache, and an odd number of lines keeps them out of each other's sets.
static void describe(const Op *op, Binding *binding) {
    enum { BLOCK_BYTES = PRIVATE_CACHE_BYTES / 4, FEWEST_TILES = 4, MOST_TILES = 24, SOME_ROWS = 512 };
    Problem *p = &binding->problem;
    const CpuTarget *cpu = binding->cpu;
    (op->kind == OP_CPU_DOT_CONV ? describe_conv : describe_matrix)(op, binding);
    const Value *panels = operand(op, 1);
    int kind = attr_is(op, "factors", "words") ? WORDS : attr_is(op, "factors", "bytes") ? BYTES : BF16_PAIRS;
    bool is_rounded = kind != BF16_PAIRS && dtype(operand(op, 0)) == DT_F32, has_nibbles = dtype(panels) == DT_U8;
    int64_t depth = round_up_to(dim_value(volume(op->module, window_steps(op))), is_rounded ? GROUP : PIECE);
    int64_t bytes = depth * (kind == BYTES ? 1 : 2) + (is_rounded ? depth / GROUP * 8 : 0);
    bytes = bytes < CACHE_LINE_BYTES ? bytes : round_up_to(bytes, CACHE_LINE_BYTES) | CACHE_LINE_BYTES;
    int64_t tiles = BLOCK_BYTES / bytes / dim_value(p->tile_rows);
    tiles = tiles < FEWEST_TILES ? FEWEST_TILES : tiles > MOST_TILES ? MOST_TILES : tiles;
    binding->features = cpu->features & (kind == BF16_PAIRS ? CPU_BF16 : CPU_DOTS);
    const int64_t factors = kind, has_dots = cpu->features & CPU_DOTS, is_split = is_split_target(cpu),
                  pairs = attr_bool(op, "pairs"), rounds = is_rounded, border = attr_int(op, "border"),
                  flips = kind == BYTES && !is_rounded && cpu->architecture == ARCH_X86_64, bits = has_nibbles ? 4 : 8,
                  zero = attr_int(op, "zero"), steps = dim_value(extent(panels, 1)) * (has_nibbles ? 2 : 1),
                  row_bytes = bytes, block_tiles = tiles,
                  may_be_single = p->rows->facts.low <= 1 && typical_value(p->rows) <= SOME_ROWS;
#define X(field) PUSH(&op->module->arena, binding->own, constant(op, field));
    OWN_FIELDS(X)
#undef X
    binding->scratch_bytes =
        constant(op, (tiles + 1) * dim_value(p->tile_rows) * bytes + 2 * depth * (int64_t)sizeof(float));
    binding->shares_evenly = typical_value(p->rows) <= SOME_ROWS; // each part stages its rows anew
}

extern const Embedded dots_template[];
static const KernelKind kinds[] = {
    {"integers", ON_CPU, "core.matmul core.conv", "use_integers", integer_cost, .build = build_integer},
    {"rounded", ON_CPU, "core.matmul core.conv", "use_integers", rounded_cost, .build = build_rounded},
    {"bf16", ON_CPU, "core.matmul core.conv", "use_bf16", bf16_cost, .build = build_bf16},
    {"dot_matmul", ON_CPU, .op = OP_CPU_DOT_MATMUL, dots_template, describe, .takes_offset = takes_pitch, rows_reading},
    {"dot_conv", ON_CPU, .op = OP_CPU_DOT_CONV, dots_template, describe, .takes_offset = takes_pitch, conv_reading},
};

EXTENSION(registry) {
    for (int i = 0; i < COUNT(kinds); i++)
        add_kernel(registry, &kinds[i]);
}
