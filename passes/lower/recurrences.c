// A core.rnn as a loop over its steps. Its products are ordinary matmuls, which the next selection meets.
#include "ir/paddle/elementwise.h"
#include "passes/kernel.h"

// x * weights' + bias
static Value *project(Builder *b, Value *x, Value *transposed_weights, Value *bias) {
    Value *product = build_matmul(b, x, transposed_weights);
    Shape column = SHAPE(shape_last(indices_of(product)));
    set_epilogue(product->op, expr_add(expr_result(b->module, dtype(x)), expr_load(bias, column)));
    return product;
}

// What one gate gets from the input and from the state, in loops over [B, H]. The latter may hold both.
typedef struct {
    const Expr *input, *state;
} Gate;

static const Expr *total(Gate gate) { return gate.input ? expr_add(gate.input, gate.state) : gate.state; }

// Replaces `state`, which is h and for an LSTM then c, by the next.
static void advance(Builder *b, Cell cell, const Gate *gates, Value **state) {
    const Expr *h;
    if (cell == CELL_LSTM) {
        const Expr *kept = expr_mul(sigmoid(total(gates[1])), load_element(state[1]));
        state[1] = build_map(b, shape(state[1]),
                             expr_add(kept, expr_mul(sigmoid(total(gates[0])), expr_tanh(total(gates[2])))));
        h = expr_mul(sigmoid(total(gates[3])), expr_tanh(load_element(state[1])));
    } else if (cell == CELL_GRU) {
        const Expr *fresh = expr_tanh(expr_add(gates[2].input, expr_mul(sigmoid(total(gates[0])), gates[2].state)));
        h = expr_add(fresh, expr_mul(sigmoid(total(gates[1])), expr_sub(load_element(state[0]), fresh)));
    } else {
        h = cell == CELL_RELU ? relu(total(gates[0])) : expr_tanh(total(gates[0]));
    }
    state[0] = build_map(b, shape(state[0]), h);
}

// `outputs` with `h` as one of its steps.
static Value *store_step(Builder *b, Value *outputs, const Dim *step, Value *h) {
    Shape at = shape_indices(shape(h), rank(outputs));
    const Dim *offset = offset_in(b->module, shape(outputs), shape_insert(at, 0, step));
    return build_scatter(b, shape(outputs), load_element(outputs), shape(h), 0, expr_dim(offset), expr_load(h, at));
}

// The inputs of all the steps are multiplied at once, before the loop.
static bool build_loop(Builder *b, Op *op, void *context) {
    static const int swapped[] = {1, 0};
    Cell cell = cell_of(op);
    Value *out = result(op, 0), *state_weights = build_transpose(b, operand(op, RNN_STATE_WEIGHTS), swapped);
    Value *inputs = project(b, operand(op, 0), build_transpose(b, operand(op, RNN_INPUT_WEIGHTS), swapped),
                            operand(op, RNN_INPUT_BIAS));
    Value *carried[3] = {build_map(b, shape(out), expr_zero(b->module, dtype(out)))}, **state = carried + 1;
    int count = 1 + state_count(cell);
    for (int i = 1; i < count; i++)
        carried[i] = build_part(b, operand(op, 1), constant(op, i - 1));

    Turns loop = begin_turns(b, extent(out, 0), count, carried);
    for (int i = 0; i < count; i++)
        carried[i] = loop.carried[i];
    Value *recurrent = project(&loop.body, state[0], state_weights, operand(op, RNN_STATE_BIAS));
    // The product hides the wait for the step's inputs. A GRU needs the two apart.
    if (cell != CELL_GRU)
        set_epilogue(recurrent->op, expr_add(expr_load(inputs, shape_insert(indices_of(recurrent), 0, loop.turn)),
                                             epilogue_of(recurrent->op)));
    Gate gates[4] = {0};
    for (int i = 0; i < gate_count(cell); i++) {
        Shape at = shape_indices(shape(state[0]), 0);
        at.dims[1] = dim_add(at.dims[1], dim_times(extent(out, 2), i));
        gates[i] = (Gate){cell == CELL_GRU ? expr_load(inputs, shape_insert(at, 0, loop.turn)) : NULL,
                          expr_load(recurrent, at)};
    }
    advance(&loop.body, cell, gates, state);
    carried[0] = store_step(&loop.body, carried[0], loop.turn, state[0]);
    end_turns(&loop, carried);
    replace_uses(out, loop.carried[0]);
    replace_uses(result(op, 1), loop.carried[count - 1]);
    return irc_erase_op(b, op);
}

static const KernelKind steps = {"steps", ON_CPU | ON_GPU, "core.rnn", "select_recurrences", .build = build_loop};

EXTENSION(registry) { add_kernel(registry, &steps); }
