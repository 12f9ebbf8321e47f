// The recurrent cells that core.rnn lacks, as a loop over the steps: those with peepholes, clipping or other
// activations, and a GRU that resets its state before the product.
#include "ir/paddle/elementwise.h"

#include <stdlib.h>
#include <strings.h>

// The first is [step, row, gates * hidden], with the input's product and bias; the gates are in the order of ONNX.
enum { INPUTS, WEIGHTS, BIAS, H, C, PEEPHOLES, LENGTHS };
enum { MOST_ACTIVATIONS = 3 };

typedef struct {
    enum {
        SIGMOID,
        TANH,
        RELU,
        SOFTSIGN,
        SOFTPLUS,
        LEAKY_RELU,
        ELU,
        THRESHOLDED_RELU,
        HARD_SIGMOID,
        AFFINE,
        SCALED_TANH
    } kind;
    double alpha, beta;
} Activation;

static int activation_count(Cell cell) { return cell == CELL_LSTM ? 3 : cell == CELL_GRU ? 2 : 1; }

static double next_parameter(const Op *op, const char *list, int *taken, double usual) {
    return *taken < attr_count(op, list) ? attr_number(attr_item(op, list, (*taken)++)) : usual;
}

// The lists run through both directions. An activation takes an alpha or a beta only if it has one.
static bool activations_of(Op *op, Activation own[MOST_ACTIVATIONS]) {
    static const struct {
        const char *name;
        double alpha, beta;
    } known[] = {{"Sigmoid", 0, 0},         {"Tanh", 0, 0},         {"Relu", 0, 0},      {"Softsign", 0, 0},
                 {"Softplus", 0, 0},        {"LeakyRelu", 0.01, 0}, {"Elu", 1, 0},       {"ThresholdedRelu", 1, 0},
                 {"HardSigmoid", 0.2, 0.5}, {"Affine", 1, 0},       {"ScaledTanh", 1, 1}};
    int count = activation_count(cell_of(op)), alphas = 0, betas = 0;
    char *names = module_text(op->module, "%s", attr_text(op, "activations"));
    for (int i = 0; i < count * (1 + attr_bool(op, "is_second")); i++) {
        const char *name = *attr_text(op, "activations") ? strsep(&names, ",")
                           : count > 1 && i % count == 0 ? "Sigmoid"
                                                         : "Tanh";
        int kind = 0;
        while (name && kind < COUNT(known) && strcasecmp(name, known[kind].name) != 0)
            kind++;
        if (!name || kind == COUNT(known))
            return op_error(op, "attribute 'activations' is too short, or names one that is unknown");
        own[i % count] = (Activation){
            kind, kind >= LEAKY_RELU ? next_parameter(op, "activation_alpha", &alphas, known[kind].alpha) : 0,
            kind >= HARD_SIGMOID ? next_parameter(op, "activation_beta", &betas, known[kind].beta) : 0};
    }
    return true;
}

static const Expr *activate(Activation a, const Expr *x) {
    switch (a.kind) {
    case SIGMOID: return sigmoid(x);
    case TANH: return expr_tanh(x);
    case RELU: return relu(x);
    case SOFTSIGN: return expr_div(x, plus(expr_abs(x), 1));
    case SOFTPLUS: return expr_binary(EXPR_LOG_ADD_EXP, x, expr_like(x, 0));
    case LEAKY_RELU: return expr_select(below(x, 0), times(x, a.alpha), x);
    case ELU: return expr_select(below(x, 0), times(expr_unary(EXPR_EXPM1, x), a.alpha), x);
    case THRESHOLDED_RELU: return expr_select(above(x, a.alpha), x, expr_like(x, 0));
    case HARD_SIGMOID: return clamp(plus(times(x, a.alpha), a.beta), 0, 1);
    case AFFINE: return plus(times(x, a.alpha), a.beta);
    default: return times(expr_tanh(times(x, a.beta)), a.alpha);
    }
}

static bool infer_cells(Op *op) {
    const Value *inputs = operand(op, INPUTS);
    if (!require_rank(op, INPUTS, 3, 3) || !require_rank(op, H, 2, 2) || !require_real(op, INPUTS))
        return false;
    const Dim *rows = extent(inputs, 1), *hidden = extent(operand(op, H), 1),
              *gates = dim_times(hidden, gate_count(cell_of(op)));
    Shape state = SHAPE(rows, hidden),
          wanted[] = {shape_with(shape(inputs), 2, gates), SHAPE(gates, hidden), SHAPE(gates), state, state,
                      SHAPE(dim_times(hidden, 3)),         SHAPE(rows)};
    for (int i = INPUTS; i <= LENGTHS; i++)
        if (operand(op, i) &&
            !(require_shape(op, i, wanted[i]) && (i == LENGTHS || require_same_dtype(op, inputs, operand(op, i)))))
            return false;
    return activations_of(op, (Activation[MOST_ACTIVATIONS]){0}) &&
           set_result(op, 0, dtype(inputs), shape_insert(state, 0, extent(inputs, 0))) &&
           set_result(op, 1, dtype(inputs), state) && set_result(op, 2, dtype(inputs), state);
}

// One turn of the loop. Its expressions are over the rows and the hidden units.
typedef struct {
    Op *op;
    Builder *b;
    const Dim *turn;
    Shape state, at;
    Activation activations[MOST_ACTIVATIONS];
} Step;

static const Dim *in_gate(const Step *s, int gate) { return dim_add(dim_times(s->state.dims[1], gate), s->at.dims[1]); }

static const Expr *from_input(const Step *s, int gate) {
    return expr_load(operand(s->op, INPUTS), SHAPE(s->turn, s->at.dims[0], in_gate(s, gate)));
}

static const Expr *from_state(const Step *s, Value *state, int gate) {
    Shape square = SHAPE(s->state.dims[1], s->state.dims[1]), at = shape_indices(square, 0);
    Value *weights =
        build_map(s->b, square, expr_widen(expr_load(operand(s->op, WEIGHTS), SHAPE(in_gate(s, gate), at.dims[0]))));
    return expr_add(load_element(build_matmul(s->b, state, weights)),
                    expr_load(operand(s->op, BIAS), SHAPE(in_gate(s, gate))));
}

static const Expr *open_gate(const Step *s, int activation, const Expr *sum) {
    double limit = attr_real(s->op, "clip");
    return activate(s->activations[activation], limit > 0 ? clamp(sum, -limit, limit) : sum);
}

static const Expr *gate_sum(const Step *s, Value *h, int gate, const Expr *c) {
    const Expr *sum = expr_add(from_input(s, gate), from_state(s, h, gate));
    Value *peepholes = operand(s->op, PEEPHOLES);
    return c && peepholes ? expr_add(sum, expr_mul(c, expr_load(peepholes, SHAPE(in_gate(s, gate))))) : sum;
}

static const Expr *complement(const Expr *x) { return expr_sub(expr_like(x, 1), x); }

static const Expr *next_of_gru(const Step *s, Value *h) {
    const Expr *update = open_gate(s, 0, gate_sum(s, h, 0, NULL)), *reset = open_gate(s, 0, gate_sum(s, h, 1, NULL));
    const Expr *recalled = has_flag(s->op, "linear_before_reset")
                               ? expr_mul(reset, from_state(s, h, 2))
                               : from_state(s, build_map(s->b, s->state, expr_mul(reset, load_element(h))), 2);
    const Expr *fresh = open_gate(s, 1, expr_add(from_input(s, 2), recalled));
    return expr_add(expr_mul(complement(update), fresh), expr_mul(update, load_element(h)));
}

static const Expr *next_of_lstm(const Step *s, Value *h, const Expr **c) {
    const Expr *input = open_gate(s, 0, gate_sum(s, h, 0, *c));
    const Expr *forget = has_flag(s->op, "input_forget") ? complement(input) : open_gate(s, 0, gate_sum(s, h, 2, *c));
    *c = expr_add(expr_mul(forget, *c), expr_mul(input, open_gate(s, 1, gate_sum(s, h, 3, NULL))));
    return expr_mul(open_gate(s, 0, gate_sum(s, h, 1, *c)), activate(s->activations[2], *c));
}

static Value *lower_cells(Builder *b, Op *op) {
    Shape all = shape(result(op, 0)), state = shape_drop(all, 1);
    DType real = dtype_computed(dtype(result(op, 0)));
    Value *initial[] = {build_map(b, all, expr_zero(b->module, real)),
                        build_map(b, state, expr_widen(load_element(operand(op, H)))),
                        build_map(b, state, expr_widen(load_element(operand(op, C))))};
    Turns loop = begin_turns(b, all.dims[0], COUNT(initial), initial);
    Step s = {op, &loop.body, loop.turn, state, .at = shape_indices(state, 0)};
    activations_of(op, s.activations);
    Value *old = loop.carried[1], *lengths = operand(op, LENGTHS);
    const Expr *c = load_element(loop.carried[2]);
    const Expr *h = cell_of(op) == CELL_LSTM  ? next_of_lstm(&s, old, &c)
                    : cell_of(op) == CELL_GRU ? next_of_gru(&s, old)
                                              : open_gate(&s, 0, gate_sum(&s, old, 0, NULL));
    const Expr *has_step =
        lengths ? expr_lt(expr_dim(loop.turn), expr_cast(load_element(lengths), DT_I64)) : expr_true(b->module);
    Value *next = build_map(s.b, state, expr_select(has_step, h, load_element(old)));
    Value *shown = build_map(s.b, state, expr_select(has_step, load_element(next), expr_like(h, 0)));
    Shape at = shape_indices(state, all.rank);
    Value *outputs =
        build_scatter(s.b, all, load_element(loop.carried[0]), state, 0,
                      expr_dim(offset_in(b->module, all, shape_insert(at, 0, loop.turn))), expr_load(shown, at));
    end_turns(&loop, (Value *[]){outputs, next,
                                 build_map(s.b, state, expr_select(has_step, c, load_element(loop.carried[2])))});
    set_lowered(b, op, 1, loop.carried[1]);
    set_lowered(b, op, 2, loop.carried[2]);
    return loop.carried[0];
}

OP(ONNX_CELLS, "onnx.cells", "inputs r bias h c peepholes? lengths?",
   "mode:" CELL " activations:string= activation_alpha:reals=[] activation_beta:reals=[] is_second:bool=false clip:real=0 linear_before_reset:int=0 input_forget:int=0",
   "y last_h last_c", infer_cells, lower_cells)
