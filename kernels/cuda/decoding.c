// Binds `multiply_decoding` of decoding.cuh to a matmul whose weights are stored narrow, or lie in a table that is also
// gathered from. Where it declines, and for a conv, each run decodes the weights for the library.
#include "codegen/cuda/source.h"
#include "passes/coding.h"

enum { PANEL = 8, FEW_ROWS = 4, TILE = 64 }; // as in the template

static bool verify(Op *op) {
    bool fits = rank(result(op, 0)) && has_staged_operand(op, "source_body", 1) &&
                has_staged_operand(op, "decode_body", 3) && shape_is_constant(attr_shape(op, "source_space"));
    return fits ? verify_expressions(op) : op_error(op, "its attributes do not describe a matmul of f32");
}

static Shape steps(const Op *op) { return attr_shape(op, "source_space"); }

// The loops of each space follow the result's: the depth for the input; and for a weight, the piece of the depth, the
// step within that, and the column. In `decode_body`, expr_result is the code.
OP(CUDA_DECODING_MATMUL, "cuda.decoding_matmul", "codes ...", "zero:int source_space:dims source_body:expr decode_space:dims decode_body:expr epilogue:expr", "out", verify, .traits = KERNEL_TRAITS | IS_CHOSEN | STAGES_OPERANDS, .steps = steps)

static const Dim *rows_of(const Op *op) {
    return volume(op->module, shape_range(shape(result(op, 0)), 0, rank(result(op, 0)) - 1));
}

static double cost(Builder *b, const Op *op) {
    Coding coding;
    if (!is_dense_product(op) || !find_coding(operand(op, 1), &coding) || rank(result(op, 0)) + 3 > MAX_RANK ||
        dim_value(coding.extents.dims[DEPTH_LOOP]) > INT32_MAX / 2)
        return irc_decline(b, "its weights are not a narrow constant matrix");
    return rows_of(op)->facts.low > TILE && coding.code->dtype != DT_F32
               ? irc_decline(b, "so many rows pay for decoding the weights first")
               : TILED_COST / 2;
}

static bool build(Builder *b, Op *op, void *context) {
    Coding coding;
    find_coding(operand(op, 1), &coding);
    Value *x = operand(op, 0), *out = result(op, 0);
    int run = ACCESS_BYTES / (dtype_is_float(coding.code->dtype) ? dtype_size(coding.code->dtype) : 1),
        loops = rank(out);
    Packed codes = pack_matrix(coding.code, coding.extents, (Packing){PANEL, run, 1, 4});
    const Dim *depth = coding.extents.dims[DEPTH_LOOP], *length = constant(op, ACCESS_BYTES * 8 / codes.bits);
    Shape space = SHAPE(dim_ceil_div(depth, length), length, coding.extents.dims[COLUMN_LOOP]),
          at = shape_indices(space, loops);
    const Expr *decode =
        codes.tensor ? packed_decode(&coding, PANEL, dim_add(dim_mul(at.dims[0], length), at.dims[1]), at.dims[2])
                     : NULL;
    if (!decode)
        return irc_decline(b, "its codes need over 8 bits, or its scales cannot be computed");
    Op *kernel = build_op_on(b, OP_CUDA_DECODING_MATMUL, codes.tensor);
    op_add_result(kernel, out->type);
    set_int(kernel, "zero", codes.zero);
    set_dims(kernel, "source_space", SHAPE(depth));
    set_dims(kernel, "decode_space", space);
    op_set_expr(kernel, "source_body", expr_load(x, shape_with(indices_of(out), loops - 1, dim_index(loops, depth))));
    op_set_expr(kernel, "decode_body", decode);
    set_epilogue(kernel, epilogue_of(op));
    give_reason(kernel, "generated: it decodes its weights as it reads them");
    return irc_replace_op(b, op, result(kernel, 0));
}

// Declares the indices of the result's rows.
static void take_row_apart(Source *s) {
    Shape out = shape(result(s->op, 0));
    Nest rows = {0};
    for (; rows.count < out.rank - 1; rows.count++) {
        rows.axes[rows.count] = rows.count, rows.extents[rows.count] = out.dims[rows.count];
        line(s, "i64 x%d = 0;", rows.count);
    }
    set_indices(s, &rows, "row");
}

static void bind_source(Source *s, const Dim *depth) {
    const Expr *source = attr_expr(s->op, "source_body");
    int loop = rank(result(s->op, 0));
    line(s, "auto source = [&](i64 row, i64 x%d) -> Pack<f32, 4> {", loop);
    take_row_apart(s);
    if (dim_value(depth) % QUAD == 0) {
        line(s, "if (x%d >= %ld)", loop, dim_value(depth));
        line(s, "    return {};");
        line(s, "return %s;", emit_any_pack(s, source, (Lanes){loop, QUAD, depth, 0}));
    } else {
        line(s, "Pack<f32, 4> inputs = {};");
        line(s, "for (int i = 0; i < 4; i++, x%d++) {", loop);
        line(s, "if (x%d < %ld) {", loop, dim_value(depth));
        line(s, "inputs.at[i] = %s.at[0];", emit_pack(s, source, (Lanes){.lanes = 1}));
        line(s, "}");
        line(s, "}");
        line(s, "return inputs;");
    }
    line(s, "};");
}

static void emit(Source *s) {
    const Op *op = s->op;
    const Dim *depth = steps(op).dims[0], *rows = rows_of(op), *columns = shape_last(shape(result(op, 0)));
    int loops = rank(result(op, 0));
    DType stored = dtype(operand(op, 0));
    const Dim *tiles = dim_mul(dim_ceil_div(rows, constant(op, TILE)), dim_ceil_div(columns, constant(op, TILE)));
    s->kernel->blocks =
        dim_if_negative(dim_sub(constant(op, FEW_ROWS), rows), tiles, dim_ceil_div(columns, constant(op, PANEL)));

    bind_source(s, depth);
    line(s, "auto decode = [&](i64 x%d, i64 x%d, i64 x%d, f32 code) {", loops, loops + 1, loops + 2);
    line(s, "const Pack<f32, 1> result = {code};");
    line(s, "return %s.at[0];", emit_pack(s, attr_expr(op, "decode_body"), (Lanes){.lanes = 1}));
    line(s, "};");
    line(s, "auto store = [&](i64 row, i64 x%d, f32 sum) {", loops - 1);
    take_row_apart(s);
    line(s, "const Pack<f32, 1> result = {sum};");
    store_here(s, emit_pack(s, epilogue_of(op), (Lanes){.lanes = 1}), 1);
    line(s, "};");
    line(s, "multiply_decoding<%ld, %ld, %ld>(%s, %s, (const Piece<%s, %d, %ld> *)p0, source, decode, store);",
         dim_value(depth), rows->facts.low < TILE ? rows->facts.low : TILE,
         rows->facts.high < TILE ? rows->facts.high : TILE, dim_code(s, rows), dim_code(s, columns), dtype_name(stored),
         stored == DT_U8 ? 4 : 8 * dtype_size(stored), attr_int(op, "zero"));
}

extern const Embedded decoding_template[];
static const KernelKind decoding = {
    "decoding_rows",   ON_GPU,      "core.matmul", "decode_weights", cost, build, OP_CUDA_DECODING_MATMUL,
    decoding_template, .emit = emit};

EXTENSION(registry) { add_kernel(registry, &decoding); }
