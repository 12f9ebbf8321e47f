// An op with kernels of its own: the median of each element of a row and its neighbours, within a radius.
#include <irc_pass.h>

IRC_SOURCE_FILE(on_host, "median_kernel.c");
IRC_SOURCE_FILE(on_gpu, "median_kernel.cu");

static bool infer(irc_op *op) {
    irc_value *x = irc_operand(op, 0);
    if (irc_dtype_of(x) != IRC_F32 || irc_rank(x) != 2 || irc_attr_int(op, "radius") < 0)
        return irc_op_error(op, "it takes a matrix of f32, and a radius that is not negative");
    return irc_set_result(op, 0, IRC_F32, IRC_DIMS(irc_extent(x, 0), irc_extent(x, 1)));
}

static bool lower(irc_rewriter *r, irc_op *op, void *context) {
    irc_value *x = irc_operand(op, 0);
    const irc_dim *rows = irc_extent(x, 0), *width = irc_extent(x, 1);
    const irc_dim *radius = irc_dim_constant(op, irc_attr_int(op, "radius"));
    // The result is f32, of rows by width. Each row is a task, and the kernels are also told the width and the radius.
    return irc_replace_op(r, op,
                          irc_build_kernel(r, "median", IRC_VALUES(x), IRC_F32, IRC_DIMS(rows, width), rows,
                                           IRC_DIMS(width, radius), 0, NULL));
}

IRC_PLUGIN(registry) {
    irc_add_kernel(registry, "median", "x", on_host, on_gpu);
    irc_add_op(registry, "custom_op.median_filter", "x", "radius:int=1", "out", infer, lower);
}
