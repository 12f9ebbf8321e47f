// Scalar expressions: what a core op computes at one point of its index space. They are interned, so they form a DAG
// and equal pointers mean equal expressions.
#pragma once

#include "ir/ir.h"

// The kinds from sqrt to fmod are the functions of C's libm, and take floats.
#define EXPR_KINDS(X)                                                                                                  \
    X(CONSTANT, "constant")                                                                                            \
    X(DIM, "dim")       /* an i64 made of symbols and loop indices */                                                  \
    X(LOAD, "load")     /* an element of `tensor`; the arguments are its position */                                   \
    X(RESULT, "result") /* what the op has computed so far */                                                          \
    X(STAGE, "stage")   /* the total of the op's reduction numbered `constant` */                                      \
    X(CAST, "cast")     /* as scalar_convert */                                                                        \
    X(ABS, "abs")                                                                                                      \
    X(SQRT, "sqrt")                                                                                                    \
    X(EXP, "exp")                                                                                                      \
    X(ERF, "erf")                                                                                                      \
    X(SIN, "sin")                                                                                                      \
    X(COS, "cos")                                                                                                      \
    X(TANH, "tanh")                                                                                                    \
    X(FLOOR, "floor")                                                                                                  \
    X(RINT, "rint")                                                                                                    \
    X(LOG, "log")                                                                                                      \
    X(LOG2, "log2")                                                                                                    \
    X(LOG10, "log10")                                                                                                  \
    X(LOG1P, "log1p")                                                                                                  \
    X(EXPM1, "expm1")                                                                                                  \
    X(TAN, "tan")                                                                                                      \
    X(ASIN, "asin")                                                                                                    \
    X(ACOS, "acos")                                                                                                    \
    X(ATAN, "atan")                                                                                                    \
    X(POW, "pow")                                                                                                      \
    X(LOG_ADD_EXP, "logaddexp") /* log(exp(a) + exp(b)), which libm lacks */                                           \
    X(ATAN2, "atan2")                                                                                                  \
    X(FMOD, "fmod")                                                                                                    \
    X(BIT_AND, "bit_and")                                                                                              \
    X(BIT_OR, "bit_or")                                                                                                \
    X(BIT_XOR, "bit_xor")                                                                                              \
    X(SHIFT_LEFT, "shift_left")   /* the count is taken modulo the width */                                            \
    X(SHIFT_RIGHT, "shift_right") /* likewise; it keeps the sign */                                                    \
    X(ADD, "add")                 /* integers wrap; on booleans, or */                                                 \
    X(SUB, "sub")                                                                                                      \
    X(MUL, "mul") /* on booleans, and */                                                                               \
    X(DIV, "div") /* integers truncate, and the divisor must not be zero */                                            \
    X(MIN, "min") /* a < b ? a : b, so b where either is NaN */                                                        \
    X(MAX, "max") /* a > b ? a : b */                                                                                  \
    X(EQ, "eq")                                                                                                        \
    X(NE, "ne")                                                                                                        \
    X(LT, "lt")                                                                                                        \
    X(LE, "le")                                                                                                        \
    X(SELECT, "select")   /* a ? b : c, evaluating all three */                                                        \
    X(GUARD, "guard")     /* a ? b : c, evaluating only the side taken, so it can protect a load */                    \
    X(REQUIRE, "require") /* b if a holds; otherwise the run fails with `message`, showing b and c */

typedef enum {
#define X(id, name) EXPR_##id,
    EXPR_KINDS(X)
#undef X
} ExprKind;

typedef VEC(const Expr *) Exprs;

struct irc_expr {
    ExprKind kind;
    DType dtype;
    union {
        Scalar constant;
        const Dim *dim;
        Value *tensor;
        const char *message;
    };
    // The fields above and the arguments are the identity; these follow from them.
    uint32_t axes;
    uint8_t count;
    bool loads, uses_result, may_fail;
    Module *module;
    int64_t latest_walk; // the last of the module's walks that met it
    const Exprs *nodes;  // once expr_nodes has been asked

    const Expr *args[MAX_RANK]; // an interned one has room for `count` of them, and for three at least
};

const char *expr_kind_name(ExprKind kind);
// EXPR_CONSTANT where there is none.
ExprKind expr_kind_named(const char *name);
// Of an operation from EXPR_ABS on.
int expr_arity(ExprKind kind);
static inline bool expr_is_comparison(ExprKind kind) { return kind >= EXPR_EQ && kind <= EXPR_LE; }
static inline bool expr_is_transcendental(ExprKind kind) {
    return (kind >= EXPR_EXP && kind <= EXPR_TANH) || (kind >= EXPR_LOG && kind <= EXPR_ATAN2);
}

const Expr *expr_constant(Module *module, DType dtype, Scalar value);
// `value` in the type that arithmetic on `other` is done in.
const Expr *expr_like(const Expr *other, double value);
const Expr *expr_dim(const Dim *dim);
const Expr *expr_load(Value *tensor, Shape position);
// A load whose position is computed: one i64 for each axis.
const Expr *expr_gather(Value *tensor, const Expr *const *position);
const Expr *expr_result(Module *module, DType dtype);
const Expr *expr_stage(Module *module, DType dtype, int number);
const Expr *expr_cast(const Expr *a, DType dtype);
// These widen 16-bit floats to f32. The operands of a binary expression must then agree.
const Expr *expr_unary(ExprKind kind, const Expr *a);
const Expr *expr_binary(ExprKind kind, const Expr *a, const Expr *b);
const Expr *expr_select(const Expr *condition, const Expr *then, const Expr *otherwise);
const Expr *expr_guard(const Expr *condition, const Expr *then, const Expr *otherwise);
const Expr *expr_require(const Expr *condition, const Expr *value, const Expr *limit, const char *message);
// For arguments that a user gives: what the operation takes, as "takes two arguments", or null if they fit it.
const char *expr_misfit(ExprKind kind, int count, const Expr *const *args);
// Any operation from EXPR_ABS to EXPR_GUARD.
const Expr *expr_apply(ExprKind kind, const Expr *const *args);

static inline const Expr *expr_widen(const Expr *a) { return expr_cast(a, dtype_computed(a->dtype)); }
// clang-format off
#define SHORTHAND_1(name, kind) static inline const Expr *expr_##name(const Expr *a) { return expr_unary(EXPR_##kind, a); }
#define SHORTHAND_2(name, kind) \
    static inline const Expr *expr_##name(const Expr *a, const Expr *b) { return expr_binary(EXPR_##kind, a, b); }
SHORTHAND_1(abs, ABS) SHORTHAND_1(sqrt, SQRT) SHORTHAND_1(exp, EXP) SHORTHAND_1(log, LOG) SHORTHAND_1(tanh, TANH)
SHORTHAND_1(floor, FLOOR) SHORTHAND_2(add, ADD) SHORTHAND_2(sub, SUB) SHORTHAND_2(mul, MUL) SHORTHAND_2(div, DIV)
SHORTHAND_2(and, MUL) SHORTHAND_2(or, ADD) SHORTHAND_2(min, MIN) SHORTHAND_2(max, MAX) SHORTHAND_2(eq, EQ)
SHORTHAND_2(ne, NE) SHORTHAND_2(lt, LT) SHORTHAND_2(le, LE)
static inline const Expr *expr_true(Module *module) { return expr_constant(module, DT_BOOL, (Scalar){1}); }
// clang-format on
static inline const Expr *expr_zero(Module *module, DType dtype) { return expr_constant(module, dtype, (Scalar){0}); }
static inline const Expr *expr_dim_as(DType dtype, const Dim *dim) { return expr_cast(expr_dim(dim), dtype); }
static inline const Expr *expr_less(const Dim *a, const Dim *b) { return expr_lt(expr_dim(a), expr_dim(b)); }
// 0 <= index < extent
const Expr *expr_in_range(const Expr *index, const Dim *extent);

// The position of a load, if no part of it is computed from data or in floating point.
bool load_position(const Expr *load, Shape *position);
// The same as an offset in elements, or null.
const Dim *load_offset(const Expr *load);

// Rebuilds the DAG from its leaves up, passing each rebuilt node through `rewrite` once.
typedef const Expr *ExprRewrite(const Expr *expr, void *context);
const Expr *expr_rewrite(const Expr *expr, ExprRewrite *rewrite, void *context);
const Expr *expr_replace(const Expr *expr, const Expr *part, const Expr *replacement);
// Replaces the index along each loop by `indices[axis]`, where that is not null.
const Expr *expr_substitute(const Expr *expr, const Dim *const indices[MAX_AXES]);
// The body of a map evaluated where `load` reads it; null if that position cannot be put into its index arithmetic.
const Expr *expr_inline(const Expr *body, const Expr *load);

// Each distinct node once, arguments before their users.
Exprs expr_nodes(const Expr *expr);
Exprs op_expr_nodes(const Op *op);
// The lists above are kept for the module's life. These two serve an expression that may soon be replaced.
Exprs expr_nodes_in(Arena *scratch, const Expr *expr);
int expr_node_count(const Expr *expr);
// The symbols that the op's extents and expressions use. An opaque atom stands for those within it.
Atoms op_symbols(Arena *arena, const Op *op);
