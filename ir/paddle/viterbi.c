// The best sequence of tags under a conditional random field. The potentials are [batch, step, tag], and the
// transitions [earlier tag, later tag]. The path is as long as the longest sequence, and 0 beyond each one's end.
#include "ir/paddle/axes.h"
#include "ir/paddle/indexing.h"

static bool infer_viterbi_decode(Op *op) {
    const Value *x = operand(op, 0);
    misdeclared(op)->types = 3; // Paddle gives the scores the path's dtype, and the path none
    return require_rank(op, 0, 3, 3) && require_real(op, 0) && require_same_dtype(op, x, operand(op, 1)) &&
           require_shape(op, 1, SHAPE(extent(x, 2), extent(x, 2))) && require_indices(op, 2) &&
           require_shape(op, 2, SHAPE(extent(x, 0))) &&
           require_at_most(op, constant(op, 1), extent(x, 1), "there are no steps") &&
           require_at_most(op, constant(op, 1 + attr_bool(op, "include_bos_eos_tag")), extent(x, 2),
                           "there are {1} tags, but must be at least {0}") &&
           set_result(op, 0, dtype(x), SHAPE(extent(x, 0))) &&
           (!result(op, 1) || set_result(op, 1, DT_I64, SHAPE(extent(x, 0), late_extent(result(op, 1), 1))));
}

// Of the sequence that the first loop is at.
static const Expr *length_of(const Op *op) { return expr_cast(load_element(operand(op, 2)), DT_I64); }

static const Expr *has_step(const Op *op, const Dim *step) { return expr_lt(expr_dim(step), length_of(op)); }

// Adds the score of a mark next to `tag`, if there are marks. The last row is for the start, and the one before for the
// end.
static const Expr *with_mark(const Op *op, const Expr *score, int rows_back, const Dim *tag) {
    Value *transitions = operand(op, 1);
    return attr_bool(op, "include_bos_eos_tag")
               ? expr_add(score, expr_load(transitions, SHAPE(dim_plus(extent(transitions, 0), -rows_back), tag)))
               : expr_widen(score);
}

// Gives the best score for ending in each tag, [batch, tag], and the tag before each, [step, batch, tag].
static Value **search_forwards(Builder *b, const Op *op) {
    Value *x = operand(op, 0);
    Shape tags = shape_drop(shape(x), 1U << 1), history = shape_insert(tags, 0, extent(x, 1));
    Shape pairs = shape_insert(tags, 2, extent(x, 2)), at = shape_indices(pairs, 0);
    const Dim *row = at.dims[0], *tag = at.dims[1], *earlier = at.dims[2], *zero = constant(op, 0);
    Value *initial[] = {build_map(b, tags, with_mark(op, expr_load(x, SHAPE(row, zero, tag)), 1, tag)),
                        build_map(b, history, expr_dim(zero))};
    Turns loop = begin_turns(b, dim_plus(extent(x, 1), -1), 2, initial);
    const Dim *step = dim_plus(loop.turn, 1);
    const Expr *reached =
        expr_add(expr_load(loop.carried[0], SHAPE(row, earlier)), expr_load(operand(op, 1), SHAPE(earlier, tag)));
    Value *best = build_reduce_axes(&loop.body, EXPR_MAX, pairs, 1U << 2, reached);
    Value *choices = build_arg_extreme(&loop.body, EXPR_MAX, pairs, 1U << 2, reached);
    const Expr *longer = expr_add(expr_load(best, SHAPE(row, tag, zero)), expr_load(x, SHAPE(row, step, tag)));
    Value *scores = build_map(&loop.body, tags, expr_select(has_step(op, step), longer, load_element(loop.carried[0])));
    Shape stored = shape_indices(tags, history.rank);
    const Dim *target = offset_in(b->module, history, shape_insert(stored, 0, step));
    end_turns(&loop,
              (Value *[]){scores, build_scatter(&loop.body, history, load_element(loop.carried[1]), tags, 0,
                                                expr_dim(target), expr_load(choices, shape_insert(stored, 2, zero)))});
    return loop.carried;
}

// Follows the history back from the `last` tag of each sequence.
static Value *trace_back(Builder *b, const Op *op, Value *history, Value *last) {
    Shape extents = shape(result(op, 1)), rows = shape(last), stored = shape_indices(rows, extents.rank);
    const Expr *zero = expr_dim(constant(op, 0)), *steps = expr_dim(extent(history, 0));
    const Expr *length = expr_require(expr_in_range(length_of(op), dim_plus(extent(history, 0), 1)), length_of(op),
                                      steps, failure(op, "a length is {0}, but must be from 0 to {1}"));
    const Expr *longest = load_scalar(build_reduce_axes(b, EXPR_MAX, rows, 1, length));
    build_binding(b, extents.dims[1], expr_max(longest, zero));
    Turns loop = begin_turns(b, extents.dims[1], 2, (Value *[]){build_map(b, extents, zero), last});
    const Dim *step = dim_sub(dim_plus(extents.dims[1], -1), loop.turn), *row = dim_index(0, rows.dims[0]);
    const Expr *tag = load_element(loop.carried[1]), *before = load_picked(history, SHAPE(step, row, row), 2, tag);
    Value *shown = build_map(&loop.body, rows, expr_select(has_step(op, step), tag, zero));
    const Dim *target = offset_in(b->module, extents, shape_insert(stored, 1, step));
    Value *path = build_scatter(&loop.body, extents, load_element(loop.carried[0]), rows, 0, expr_dim(target),
                                expr_load(shown, stored));
    end_turns(&loop, (Value *[]){path, build_map(&loop.body, rows, expr_select(has_step(op, step), before, tag))});
    return loop.carried[0];
}

static Value *lower_viterbi_decode(Builder *b, Op *op) {
    Value **found = search_forwards(b, op);
    Shape tags = shape(found[0]);
    const Expr *score = load_element(found[0]);
    score = expr_select(has_step(op, constant(op, 0)), with_mark(op, score, 2, dim_index(1, tags.dims[1])), score);
    if (result(op, 1)) {
        Value *last = build_view(b, build_arg_extreme(b, EXPR_MAX, tags, 1U << 1, score), SHAPE(tags.dims[0]));
        set_lowered(b, op, 1, trace_back(b, op, found[1], last));
    }
    return build_reduce_axes(b, EXPR_MAX, tags, 1U << 1, score);
}

OP(VITERBI_DECODE, "pd_op.viterbi_decode", "potentials transition_params lengths", "include_bos_eos_tag:bool=true", "scores path", infer_viterbi_decode, lower_viterbi_decode)
