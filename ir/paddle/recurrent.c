// Recurrent nets. Each direction of each layer is a core.rnn that runs forwards over every step. The backward direction
// and the sequence lengths are maps around it, which order each row so that its padding comes last.
#include "ir/paddle/indexing.h"
#include "ir/paddle/transformer.h"

enum { X, STATES, WEIGHTS, LENGTHS };
enum { FINAL_STATES = 2 };

typedef struct {
    Op *op;
    Cell cell;
    int directions, passes; // a pass is one direction of one layer
    const Dim *steps, *rows, *hidden;
    Value *lengths; // checked, as i64; null where every row has all the steps
} Net;

static Net net_of(Op *op) {
    int directions = attr_bool(op, "is_bidirec") ? 2 : 1;
    return (Net){op,
                 cell_of(op),
                 directions,
                 (int)attr_int(op, "num_layers") * directions,
                 extent(operand(op, X), 0),
                 extent(operand(op, X), 1),
                 .hidden = constant(op, attr_int(op, "hidden_size"))};
}

// The list holds each pass's two matrices, and after them all each pass's two biases.
static Value *weight_of(const Net *net, int pass, int which) {
    int index = which - RNN_INPUT_WEIGHTS;
    return list_items(operand(net->op, WEIGHTS)).items[index / 2 * 2 * net->passes + 2 * pass + index % 2];
}

static Shape weight_extents(const Net *net, int pass, int which) {
    const Dim *gates = dim_times(net->hidden, gate_count(net->cell));
    if (which != RNN_INPUT_WEIGHTS)
        return which == RNN_STATE_WEIGHTS ? SHAPE(gates, net->hidden) : SHAPE(gates);
    return SHAPE(gates, pass < net->directions ? constant(net->op, attr_int(net->op, "input_size"))
                                               : dim_times(net->hidden, net->directions));
}

static Shape state_extents(const Net *net) { return SHAPE(constant(net->op, net->passes), net->rows, net->hidden); }

static bool require_lists(Op *op, const Net *net) {
    const Value *x = operand(op, X);
    Values states = list_items(operand(op, STATES)), weights = list_items(operand(op, WEIGHTS));
    if (states.count != state_count(net->cell) || weights.count != 4 * net->passes)
        return op_error(op, "it needs %d states and %d weights, not %d and %d", state_count(net->cell), 4 * net->passes,
                        states.count, weights.count);
    FOR_EACH (state, states)
        if (!require_same_dtype(op, x, *state) || !require_shape_of(op, *state, state_extents(net), "a state"))
            return false;
    for (int pass = 0; pass < net->passes; pass++)
        for (int which = RNN_INPUT_WEIGHTS; which < RNN_OPERANDS; which++) {
            const Value *weight = weight_of(net, pass, which);
            if (!require_same_dtype(op, x, weight) || !require_shape_of(op, weight, weight_extents(net, pass, which),
                                                                        which < RNN_INPUT_BIAS ? "a weight" : "a bias"))
                return false;
        }
    return true;
}

static bool infer_rnn(Op *op) {
    static const char *const sizes[] = {"input_size", "hidden_size", "num_layers"};
    for (int i = 0; i < COUNT(sizes); i++)
        if (attr_int(op, sizes[i]) < 1 || attr_int(op, sizes[i]) > 1 << 24)
            return op_error(op, "attribute '%s' is %ld, but must be from 1 to 2^24", sizes[i], attr_int(op, sizes[i]));
    if (!require_real(op, X) || !require_rank(op, X, 3, 3))
        return false;
    Net net = net_of(op);
    DType element = dtype(operand(op, X));
    if (!require_shape(op, X, SHAPE(net.steps, net.rows, constant(op, attr_int(op, "input_size")))) ||
        !require_lists(op, &net) ||
        (operand(op, LENGTHS) && !(require_indices(op, LENGTHS) && require_shape(op, LENGTHS, SHAPE(net.rows)))))
        return false;
    if (result(op, FINAL_STATES)) {
        begin_list(result(op, FINAL_STATES));
        for (int i = 0; i < state_count(net.cell); i++)
            add_list_item(result(op, FINAL_STATES), element, state_extents(&net));
    }
    return set_result(op, 0, element, SHAPE(net.steps, net.rows, dim_times(net.hidden, net.directions)));
}

static Value *checked_lengths(Builder *b, const Net *net) {
    const Expr *length = expr_cast(expr_load(operand(net->op, LENGTHS), SHAPE(dim_index(0, net->rows))), DT_I64);
    return build_map(b, SHAPE(net->rows),
                     expr_require(expr_in_range(length, dim_plus(net->steps, 1)), length, expr_dim(net->steps),
                                  failure(net->op, "a sequence length is {0}, but there are {1} steps")));
}

// The element of `x` at `at`, whose step is counted from the row's own end if `backwards`.
static const Expr *load_step(const Net *net, Value *x, Shape at, bool backwards) {
    if (!backwards)
        return expr_load(x, at);
    if (!net->lengths)
        return expr_load(x, shape_with(at, 0, dim_sub(dim_plus(net->steps, -1), at.dims[0])));
    return load_picked(x, at, 0,
                       expr_sub(expr_load(net->lengths, SHAPE(at.dims[1])), expr_dim(dim_plus(at.dims[0], 1))));
}

static const Expr *has_step(const Net *net, const Dim *step, const Dim *row) {
    return expr_lt(expr_dim(step), net->lengths ? expr_load(net->lengths, SHAPE(row)) : expr_dim(net->steps));
}

// The same, and 0 in the padding.
static const Expr *load_padded(const Net *net, Value *x, Shape at, bool backwards) {
    const Expr *element = expr_widen(load_step(net, x, at, backwards));
    return expr_guard(has_step(net, at.dims[0], at.dims[1]), element, expr_like(element, 0));
}

// A row's last h is among the outputs, but an LSTM's c must be carried through the padding. So the input gains a column
// that marks the padding, whose weights shut the input gate and open the forget gate. That keeps c exactly, and unlike
// cuDNN's own handling of lengths it needs nothing on the host.
static bool marks_padding(const Net *net) { return net->lengths && net->cell == CELL_LSTM; }

// `element` over `extents`, with `mark` as one more column where the padding is marked.
static Value *with_mark(Builder *b, const Net *net, Shape extents, const Expr *element, const Expr *mark) {
    if (!marks_padding(net))
        return build_map(b, extents, element);
    const Dim *width = shape_last(extents), *indices[MAX_AXES] = {0};
    const Dim *column = indices[extents.rank - 1] = dim_index(extents.rank - 1, dim_plus(width, 1));
    return build_map(
        b, shape_with(extents, extents.rank - 1, dim_plus(width, 1)),
        expr_guard(expr_less(column, width), expr_substitute(element, indices), expr_cast(mark, element->dtype)));
}

static const Expr *padding_weight(const Net *net, const Expr *like, const Dim *gate_row) {
    const Expr *other =
        expr_select(expr_less(gate_row, dim_times(net->hidden, 2)), expr_like(like, 1e30), expr_like(like, 0));
    return expr_select(expr_less(gate_row, net->hidden), expr_like(like, -1e30), other);
}

static const Expr *load_initial(const Net *net, int state, int pass, Shape at) {
    return expr_widen(
        expr_load(list_items(operand(net->op, STATES)).items[state], shape_with(at, 0, constant(net->op, pass))));
}

static Op *run_pass(Builder *b, const Net *net, int pass, Value *x) {
    Value *operands[RNN_OPERANDS];
    Shape extents = SHAPE(net->steps, net->rows, shape_last(weight_extents(net, pass, RNN_INPUT_WEIGHTS))),
          at = shape_indices(extents, 0);
    const Expr *is_padding = expr_eq(has_step(net, at.dims[0], at.dims[1]), expr_zero(b->module, DT_BOOL));
    operands[0] = with_mark(b, net, extents, load_padded(net, x, at, pass % net->directions), is_padding);

    extents = SHAPE(constant(net->op, state_count(net->cell)), net->rows, net->hidden);
    at = shape_indices(extents, 0);
    operands[1] = build_map(b, extents,
                            expr_guard(expr_less(at.dims[0], constant(net->op, 1)), load_initial(net, 0, pass, at),
                                       load_initial(net, state_count(net->cell) - 1, pass, at)));
    for (int which = RNN_INPUT_WEIGHTS; which < RNN_OPERANDS; which++) {
        extents = weight_extents(net, pass, which);
        at = shape_indices(extents, 0);
        const Expr *weight = expr_widen(expr_load(weight_of(net, pass, which), at));
        operands[which] = which == RNN_INPUT_WEIGHTS
                              ? with_mark(b, net, extents, weight, padding_weight(net, weight, at.dims[0]))
                              : build_map(b, extents, weight);
    }
    return build_rnn(b, net->cell, operands);
}

// The directions side by side, each back in the order of time.
static Value *join_directions(Builder *b, const Net *net, Op *const *passes) {
    Shape extents = SHAPE(net->steps, net->rows, constant(net->op, net->directions), net->hidden),
          at = shape_indices(extents, 0);
    Shape own = shape_drop(at, 1U << 2);
    const Expr *element = load_padded(net, result(passes[0], 0), own, false);
    if (net->directions == 2)
        element = expr_guard(expr_less(at.dims[2], constant(net->op, 1)), element,
                             load_padded(net, result(passes[1], 0), own, true));
    return build_reshape(b, build_map(b, extents, element), shape(result(net->op, 0)));
}

static Value *final_state(Builder *b, const Net *net, int state, Op *const *passes) {
    Shape at = shape_indices(state_extents(net), 0), first_step = shape_with(at, 0, constant(net->op, 0));
    const Expr *chosen = NULL;
    for (int pass = net->passes - 1; pass >= 0; pass--) {
        const Expr *reached = state ? expr_load(result(passes[pass], 1), shape_drop(at, 1))
                                    : load_step(net, result(passes[pass], 0), first_step, true);
        const Expr *own =
            expr_guard(has_step(net, first_step.dims[0], at.dims[1]), reached, load_initial(net, state, pass, at));
        chosen = chosen ? expr_guard(expr_less(at.dims[0], constant(net->op, pass + 1)), own, chosen) : own;
    }
    return build_map(b, state_extents(net), expr_cast(chosen, dtype(operand(net->op, X))));
}

static Value *drop_between_layers(Builder *b, const Op *op, int pass, Value *x) {
    Scalar seed = {(int64_t)((uint64_t)attr_int(op, "seed") + (uint64_t)pass)};
    Dropout dropout = {expr_constant(b->module, DT_F32, attr_scalar(attr_find(op, "dropout_prob"), DT_F32)),
                       attr_bool(op, "is_test"), true,
                       attr_int(op, "seed") ? expr_constant(b->module, DT_I64, seed) : NULL};
    const Expr *dropped = apply_dropout(b, shape(x), load_element(x), dropout);
    return dropped == load_element(x) ? x : build_map(b, shape(x), dropped);
}

static Value *lower_rnn(Builder *b, Op *op) {
    Net net = net_of(op);
    net.lengths = operand(op, LENGTHS) ? checked_lengths(b, &net) : NULL;
    Op **passes = NEW(&b->module->arena, Op *, net.passes);
    Value *x = operand(op, X);
    for (int first = 0; first < net.passes; first += net.directions) {
        x = first ? drop_between_layers(b, op, first, x) : x;
        for (int pass = first; pass < first + net.directions; pass++)
            passes[pass] = run_pass(b, &net, pass, x);
        x = join_directions(b, &net, passes + first);
    }
    for (int i = 0; result(op, FINAL_STATES) && i < state_count(net.cell); i++)
        set_lowered_item(result(op, FINAL_STATES), i, final_state(b, &net, i, passes));
    return x;
}

OP(RNN, "pd_op.rnn", "x pre_state[] weight_list[] sequence_length? dropout_state_in?",
   "dropout_prob:real=0 is_bidirec:bool=false input_size:int=10 hidden_size:int=100 num_layers:int=1 mode:" CELL "=RNN_TANH seed:int=0 is_test:bool=false",
   "out dropout_state_out state reserve", infer_rnn, lower_rnn, MAY_DRAW)
