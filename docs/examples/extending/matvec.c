// A kernel: a matrix times one column. The file is compiled twice, first as the template.
#ifdef IRC_TEMPLATE
#include "kernels/cpu/template.h"

int32_t kernel(const KernelArg *args, int64_t part, int64_t parts, int64_t shown[2], float *scratch) {
    Problem p;
    describe(args, &p);
    const float *x = args[0].pointer, *column = args[1].pointer;
    FOR_TASKS (row, p.rows) {
        Vector sums = 0;
        for (int64_t k = 0; k < p.depth; k += LANES)
            sums += *(const Vector *)(x + row * p.depth + k) * *(const Vector *)(column + k);
        float sum = 0;
        UNROLLED for (int lane = 0; lane < LANES; lane++) sum += sums[lane];
        finish(args, row, 0, 1, &sum);
    }
    return 0;
}
#else
#include "passes/cpu/tiles.h"

OP(MATVEC, "cpu.matvec", "x column ...", "epilogue:expr", "out", verify_expressions, .traits = KERNEL_TRAITS | IS_CHOSEN)

static double cost(Builder *b, const Op *op) {
    const Value *y = operand(op, 1);
    const Dim *rest = dim_mod(extent(y, 0), constant(op, options_of(b->module)->cpu->lanes));
    if (dtype(y) != DT_F32 || rank(y) != 2 || !dim_is(extent(y, 1), 1) || !dim_is(rest, 0))
        return irc_decline(b, "it takes one column of whole vectors of f32");
    return 0.5;
}

static bool build(Builder *b, Op *op, void *context) {
    Op *matvec = build_op_on(b, OP_MATVEC, operand(op, 0));
    op_add_operand(matvec, operand(op, 1));
    set_epilogue(matvec, epilogue_of(op));
    return irc_replace_op(b, op, op_add_result(matvec, result(op, 0)->type));
}

static void describe(const Op *op, Binding *binding) { describe_rows(op, 0, &binding->problem); }

extern const Embedded matvec_template[];
static const KernelKind matvec = {"matvec",  ON_CPU,          "core.matmul",       NULL, cost, build,
                                  OP_MATVEC, matvec_template, .describe = describe};

EXTENSION(registry) { add_kernel(registry, &matvec); }
#endif
