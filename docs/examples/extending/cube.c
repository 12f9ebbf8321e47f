// An op: my.cube(x) = x * x * x.
#include "ir/paddle/elementwise.h"
#include "passes/pass.h"

static Value *lower_cube(Builder *b, Op *op) {
    const Expr *x = arg(op, 0);
    return map_result(b, op, expr_mul(expr_mul(x, x), x));
}

OP(CUBE, "my.cube", "x", "", "out", infer_real_function, lower_cube)

EXTENSION(registry) {}
