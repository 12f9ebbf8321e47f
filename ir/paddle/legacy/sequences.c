// Ops on LoD tensors, whose rows are those of several sequences, one after another. The lengths follow the values from
// the op that makes the sequences. A tensor that has none, such as an input, is one sequence.
#include "ir/paddle/legacy/translator.h"

#include <math.h>

static void set_lengths(Translator *t, const Value *value, const Value *lengths) {
    map_put_pointer(&t->module->arena, &t->lengths, value, lengths);
}

// A value that is its own lengths has lost the sequences of its operands.
static Value *known_lengths(Translator *t, const Value *value) {
    Value *lengths = map_find_pointer(&t->lengths, value);
    return lengths == value ? NULL : lengths;
}

void inherit_lengths(Translator *t, const Value *value) {
    FOR_EACH (field, t->op.fields) {
        const Binding *source = field->role == INPUT && t->lengths.count ? field->variables.items[0]->binding : NULL;
        if (source && !map_find_pointer(&t->lengths, value) && known_lengths(t, source->value) &&
            text_is_one_of(field->name, "X Input Ids"))
            set_lengths(t, value, known_lengths(t, source->value));
    }
}

static Value *row_count(Translator *t, Value *x) {
    return make(t, "slice %v [0] [1] axes=[0]", make(t, "shape64 %v", x));
}

// In a loop, either may come first.
static void check_one_sequence(Translator *t) {
    if (t->has_lost_lengths && t->has_assumed_one_sequence)
        refuse(t, "a batch of sequences passes through a branch or a loop, which does not carry their lengths");
}

void lose_lengths(Translator *t, const Value *value) {
    t->has_lost_lengths |= known_lengths(t, value) != NULL;
    check_one_sequence(t);
}

static Value *lengths_of(Translator *t, Value *x) {
    t->has_assumed_one_sequence |= !known_lengths(t, x);
    check_one_sequence(t);
    return known_lengths(t, x) ? known_lengths(t, x) : row_count(t, x);
}

// Sequences as the rows of a dense tensor, [sequence, step, ...].
typedef struct {
    Value *lengths, *column; // [sequence] and [sequence, 1]
    Value *steps, *is_step;  // [step] and [sequence, step]
} Batch;

static Batch batch_of(Translator *t, Value *lengths, Value *step_count) {
    Batch batch = {.lengths = make(t, "cast %v dtype=int64", make(t, "reshape %v [-1]", lengths))};
    batch.column = make(t, "unsqueeze %v [1]", batch.lengths);
    batch.steps = make(t, "arange 0 %v 1", step_count ? step_count : make(t, "max %v [0] keepdim=true", batch.lengths));
    batch.is_step = make(t, "less_than %v %v", batch.steps, batch.column);
    return batch;
}

static Batch batch_in(Translator *t, const char *slot) { return batch_of(t, lengths_of(t, input(t, slot)), NULL); }

static Value *step_count(Translator *t, Value *dense) {
    return make(t, "slice %v [1] [2] axes=[0]", make(t, "shape64 %v", dense));
}

// `filler` is a number, or a row.
static Value *pad_with(Translator *t, Batch batch, Value *x, Value *filler, bool reverses) {
    Value *step =
        reverses ? make(t, "subtract %v %v", make(t, "subtract %v 1", batch.column), batch.steps) : batch.steps;
    Value *row = make(t, "add %v %v", make(t, "cumsum %v 0 exclusive=true", batch.column), step);
    row = make(t, "multiply %v %v", make(t, "add %v 1", row), make(t, "cast %v dtype=int64", batch.is_step));
    Value *first = make(t, "add %v %v", make(t, "full_like %v 0", make(t, "slice %v [0] [1] axes=[0]", x)), filler);
    return make(t, "gather_nd %v %v", make(t, "concat [%v,%v] 0", first, x), make(t, "unsqueeze %v [-1]", row));
}

static Value *number_like(Translator *t, Value *x, double number) {
    return make(t, "full_like %v %f", make(t, "slice %v [0] [1] axes=[0]", x), number);
}

static Value *pad(Translator *t, Batch batch, Value *x, double filler) {
    return pad_with(t, batch, x, number_like(t, x, filler), false);
}

static Value *unpad(Translator *t, Batch batch, Value *dense) {
    Value *rows = make(t, "gather_nd %v %v", dense, make(t, "nonzero %v", batch.is_step));
    set_lengths(t, rows, batch.lengths);
    return rows;
}

static Value *reversed(Translator *t, Batch batch, Value *x, bool reverses) {
    return reverses ? unpad(t, batch, pad_with(t, batch, x, number_like(t, x, 0), true)) : x;
}

static void set_dense_output(Translator *t, const char *slot, Value *value) {
    set_lengths(t, value, value);
    set_output(t, slot, value);
}

void translate_sequence_unpad(Translator *t, const Recipe *recipe) {
    Value *x = input(t, "X"), *dense = input_rank(t, "X") == 2 ? make(t, "unsqueeze %v [-1]", x) : x;
    set_output(t, "Out", unpad(t, batch_of(t, input(t, "Length"), step_count(t, x)), dense));
}

void translate_sequence_pad(Translator *t, const Recipe *recipe) {
    int64_t length = integer_attribute(t, "padded_length", -1);
    Value *x = input(t, "X"), *count = length < 0 ? NULL : make(t, "full_int_array value=[%l]", length);
    Batch batch = batch_of(t, lengths_of(t, x), count);
    set_dense_output(t, "Out", pad_with(t, batch, x, input(t, "PadValue"), false));
    set_dense_output(t, "Length", make(t, "assign %v", batch.lengths));
}

void translate_sequence_reverse(Translator *t, const Recipe *recipe) {
    set_output(t, "Y", reversed(t, batch_in(t, "X"), input(t, "X"), true));
}

void translate_sequence_softmax(Translator *t, const Recipe *recipe) {
    Batch batch = batch_in(t, "X");
    set_output(t, "Out", unpad(t, batch, make(t, "softmax %v axis=1", pad(t, batch, input(t, "X"), -INFINITY))));
}

void translate_sequence_pool(Translator *t, const Recipe *recipe) {
    const char *kind = text_attribute(t, "pooltype", "AVERAGE");
    if (!text_is_one_of(kind, "AVERAGE SUM SQRT MAX LAST FIRST") || input_rank(t, "X") != 2)
        refuse(t, "it must pool a matrix, by AVERAGE, SUM, SQRT, MAX, LAST or FIRST");
    Batch batch = batch_in(t, "X");
    Value *x = input(t, "X"), *y = number_like(t, x, text_equal(kind, "MAX") ? -INFINITY : 0);
    y = pad_with(t, batch, x, y, text_equal(kind, "LAST"));
    y = text_is_one_of(kind, "LAST FIRST") ? make(t, "slice %v [0] [1] axes=[1] decrease_axis=[1]", y)
                                           : make(t, text_equal(kind, "MAX") ? "max %v [1]" : "sum %v [1]", y);
    Value *count = make(t, "cast %v dtype=%s", batch.column, dtype_name(variable_in(t, INPUT, "X")->type.dtype));
    if (text_is_one_of(kind, "AVERAGE SQRT"))
        y = make(t, "divide %v %v", y, text_equal(kind, "SQRT") ? make(t, "sqrt %v", count) : count);
    Value *filler = make(t, "full_like %v %f", y, real_attribute(t, "pad_value", 0));
    Value *has_steps = make(t, "expand_as %v %v", make(t, "greater_than %v 0", batch.column), y);
    set_dense_output(t, "Out", make(t, "where %v %v %v", has_steps, y, filler));
}

void translate_sequence_conv(Translator *t, const Recipe *recipe) {
    int64_t length = integer_attribute(t, "contextLength", 1), start = integer_attribute(t, "contextStart", 0);
    if (integer_attribute(t, "paddingTrainable", false) || integer_attribute(t, "contextStride", 1) != 1 || start > 0 ||
        start + length < 1)
        refuse(t, "trained padding, a stride, and a context that leaves out its own step are not supported");
    Batch batch = batch_in(t, "X");
    Value *filter = input(t, "Filter"), *image = make(t, "unsqueeze %v [2]", pad(t, batch, input(t, "X"), 0));
    filter = make(t, "reshape %v [%l,-1,0]", make(t, "unsqueeze %v [0]", filter), length);
    filter = make(t, "unsqueeze %v [3]", make(t, "transpose %v perm=[2,1,0]", filter));
    image = make(t, "conv2d %v %v paddings=[%l,%l,0,0] data_format=NHWC", image, filter, -start, start + length - 1);
    set_output(t, "Out", unpad(t, batch, make(t, "squeeze %v [2]", image)));
}

// Each row of X is repeated to the length of a sequence of Y.
void translate_sequence_expand(Translator *t, const Recipe *recipe) {
    if (integer_attribute(t, "ref_level", -1) > 0 || known_lengths(t, input(t, "X")) ||
        variable_in(t, INPUT, "X")->levels_of_sequences)
        refuse(t, "only rows can be repeated, not whole sequences, and only to the first level of LoD");
    Value *lengths = lengths_of(t, input(t, "Y"));
    Value *rows = make(t, "repeat_interleave_with_tensor_index %v %v axis=0", input(t, "X"), lengths);
    set_lengths(t, rows, lengths);
    set_output(t, "Out", rows);
}

// Y has the sequences, or else holds where they start.
void translate_lod_reset(Translator *t, const Recipe *recipe) {
    const Variable *y = variable_in(t, INPUT, "Y");
    const Field *listed = take(t, ATTRIBUTE, "target_lod");
    if (integer_attribute(t, "append", false))
        refuse(t, "sequences of sequences (LoD level 2) are not supported");
    Value *source = *y->name || !listed ? input(t, "Y") : make(t, "full_int_array value=%a", &listed->attr);
    Value *rows = make(t, "assign %v", input(t, "X")), *lengths = lengths_of(t, source);
    if (!y->levels_of_sequences && !dtype_is_float(y->type.dtype)) {
        source = make(t, "cast %v dtype=int64", make(t, "reshape %v [-1]", source));
        Value *ends = make(t, "slice %v [1] [%d] axes=[0]", source, INT32_MAX);
        lengths = make(t, "subtract %v %v", ends, make(t, "slice %v [0] [-1] axes=[0]", source));
    }
    set_lengths(t, rows, lengths);
    set_output(t, "Out", rows);
}

// The windows of each image are a sequence.
void translate_im2sequence(Translator *t, const Recipe *recipe) {
    Op *unfold = follow(t, &(Recipe){"", "unfold", .mapping = "kernel_sizes=kernels -out_stride"});
    Value *windows = make(t, "transpose %v perm=[0,2,1]", result(unfold, 0));
    Value *rows = make(t, "flatten %v start_axis=0 stop_axis=1", windows), *each = step_count(t, windows);
    set_lengths(t, rows, make(t, "expand %v %v", each, row_count(t, windows)));
    set_output(t, "Out", rows);
}

static Value *activate(Translator *t, Value *x, const char *attribute, const char *fallback) {
    const char *name = text_attribute(t, attribute, fallback);
    if (!text_is_one_of(name, "sigmoid tanh relu identity"))
        refuse(t, "attribute '%s' is '%s', but must be sigmoid, tanh, relu or identity", attribute, name);
    return t->has_failed || text_equal(name, "identity") ? x : make(t, module_text(t->module, "%s %%v", name), x);
}

static Value *columns(Translator *t, Value *x, int64_t size, int first, int count) {
    return make(t, "slice %v [%l] [%l] axes=[1]", x, first * size, (first + count) * size);
}

static int64_t hidden_size(Translator *t) {
    Shape weights = variable_in(t, INPUT, "Weight")->type.shape;
    if (weights.rank != 2 || dim_value(weights.dims[0]) < 1 || dim_value(weights.dims[0]) > 1 << 24)
        refuse(t, "its input 'Weight' must be a matrix of a fixed size");
    return t->has_failed ? 0 : dim_value(weights.dims[0]);
}

// The gates are in the order candidate, input, forget, output. The weights of the peepholes follow their biases.
static Value *lstm_gate(Translator *t, Value *gates, int which, Value *cell) {
    Value *sum = columns(t, gates, hidden_size(t), which, 1);
    if (integer_attribute(t, "use_peepholes", true))
        sum = make(t, "add %v %v", sum,
                   make(t, "multiply %v %v", cell, columns(t, input(t, "Bias"), hidden_size(t), 3 + which, 1)));
    return activate(t, sum, "gate_activation", "sigmoid");
}

static Values lstm_step(Translator *t, Values slices, Values states, void *context) {
    Value *gates = make(t, "add %v %v", slices.items[0], make(t, "matmul %v %v", states.items[0], input(t, "Weight")));
    Value *cell = states.items[1];
    Value *candidate = activate(t, columns(t, gates, hidden_size(t), 0, 1), "candidate_activation", "tanh");
    Value *added = make(t, "multiply %v %v", candidate, lstm_gate(t, gates, 1, cell));
    states.items[1] = cell = make(t, "add %v %v", added, make(t, "multiply %v %v", cell, lstm_gate(t, gates, 2, cell)));
    Value *shown = activate(t, cell, "cell_activation", "tanh");
    states.items[0] = make(t, "multiply %v %v", shown, lstm_gate(t, gates, 3, cell));
    return states;
}

// The gates are update, reset and candidate. The weights hold the matrix of the first two, and after it that of the
// last.
static Values gru_step(Translator *t, Values slices, Values states, void *context) {
    int64_t size = hidden_size(t);
    Value *x = slices.items[0], *state = states.items[0], *weights = make(t, "reshape %v [1,-1]", input(t, "Weight"));
    Value *of_gates = make(t, "reshape %v [%l,-1]", columns(t, weights, size * size, 0, 2), size);
    Value *of_candidate = make(t, "reshape %v [%l,-1]", columns(t, weights, size * size, 2, 1), size);
    Value *gates = make(t, "matmul %v %v", state, of_gates);
    gates = activate(t, make(t, "add %v %v", gates, columns(t, x, size, 0, 2)), "gate_activation", "sigmoid");
    Value *fresh =
        make(t, "matmul %v %v", make(t, "multiply %v %v", state, columns(t, gates, size, 1, 1)), of_candidate);
    fresh = activate(t, make(t, "add %v %v", fresh, columns(t, x, size, 2, 1)), "activation", "tanh");
    bool keeps = integer_attribute(t, "origin_mode", false);
    states.items[0] =
        make(t, "lerp %v %v %v", keeps ? fresh : state, keeps ? state : fresh, columns(t, gates, size, 0, 1));
    return states;
}

// The input has been multiplied by its weights already.
static void translate_layer(Translator *t, int gate_count, int state_count, Step *step) {
    static const char *const first_states[] = {"H0", "C0"}, *const outputs[] = {"Hidden", "Cell"};
    bool reverses = integer_attribute(t, "is_reverse", false);
    Batch batch = batch_in(t, "Input");
    Value *x = input(t, "Input"), *bias = optional_input(t, "Bias");
    x = bias ? make(t, "add %v %v", x, columns(t, bias, hidden_size(t), 0, gate_count)) : x;
    x = make(t, "transpose %v perm=[1,0,2]", pad_with(t, batch, x, number_like(t, x, 0), reverses));
    Value *zeros = make(t, "slice %v [0] [1] axes=[0] decrease_axis=[0]", x), *states[2];
    zeros = make(t, "full_like %v 0", columns(t, zeros, hidden_size(t), 0, 1));
    for (int i = 0; i < state_count; i++)
        states[i] = take(t, INPUT, first_states[i]) ? input(t, first_states[i]) : zeros;
    Values stacked = build_steps(t, (Values){&x, 1, 1}, (Values){states, state_count, 2}, step, NULL);
    for (int i = 0; i < state_count; i++) {
        Value *rows = unpad(t, batch, make(t, "transpose %v perm=[1,0,2]", stacked.items[i]));
        set_output(t, outputs[i], reversed(t, batch, rows, reverses));
    }
}

void translate_lstm(Translator *t, const Recipe *recipe) { translate_layer(t, 4, 2, lstm_step); }

void translate_gru(Translator *t, const Recipe *recipe) { translate_layer(t, 3, 1, gru_step); }

// The first two rows of the transitions score the first tag and the last. With lengths, the emissions are dense.
void translate_crf(Translator *t, const Recipe *recipe) {
    Value *x = input(t, "Emission"), *transitions = input(t, "Transition"), *lengths = optional_input(t, "Length");
    Batch batch = lengths ? batch_of(t, lengths, step_count(t, x)) : batch_in(t, "Emission");
    const char *type = dtype_name(variable_in(t, INPUT, "Emission")->type.dtype);
    x = lengths ? x : pad(t, batch, x, 0);
    for (int row = 0; row < 2; row++) {
        Value *is_here = row ? make(t, "equal %v %v", batch.steps, make(t, "subtract %v 1", batch.column))
                             : make(t, "equal %v 0", batch.steps);
        is_here = make(t, "unsqueeze %v [-1]", make(t, "cast %v dtype=%s", is_here, type));
        x = make(t, "add %v %v", x, make(t, "multiply %v %v", is_here, make(t, "gather %v [%d] 0", transitions, row)));
    }
    transitions = make(t, "slice %v [2] [%d] axes=[0]", transitions, INT32_MAX);
    Value *path =
        result_at(make_op(t, "viterbi_decode %v %v %v include_bos_eos_tag=false", x, transitions, batch.lengths), 1);
    if (lengths) {
        Value *zeros = make(t, "full_like %v 0 dtype=int64", batch.is_step);
        path = make(t, "concat [%v,%v] 1", path, zeros);
        set_dense_output(t, "ViterbiPath", make(t, "slice %v [0] %v axes=[1]", path, step_count(t, x)));
    } else {
        set_output(t, "ViterbiPath", unpad(t, batch, make(t, "unsqueeze %v [-1]", path)));
    }
}

// Drops blanks and repeats. With lengths, the tokens are dense; without, [[-1]] stands for none at all.
void translate_ctc_align(Translator *t, const Recipe *recipe) {
    Value *x = input(t, "Input"), *lengths = optional_input(t, "InputLength");
    Batch batch = lengths ? batch_of(t, lengths, step_count(t, x)) : batch_in(t, "Input");
    Value *tokens = lengths ? x : make(t, "squeeze %v [2]", pad(t, batch, x, 0));
    Value *blanks = make(t, "full_like %v %l", tokens, integer_attribute(t, "blank", 0));
    Value *is_kept = make(t, "logical_and %v %v", batch.is_step, make(t, "not_equal %v %v", tokens, blanks));
    if (integer_attribute(t, "merge_repeated", true)) {
        Value *earlier = make(t, "slice %v [0] [-1] axes=[1]", make(t, "pad %v -1 paddings=[0,0,1,0]", tokens));
        is_kept = make(t, "logical_and %v %v", is_kept, make(t, "not_equal %v %v", tokens, earlier));
    }
    Value *kept = make(t, "masked_select %v %v", tokens, is_kept),
          *counts = make(t, "sum %v [1] keepdim=true", is_kept);
    Value *filler = make(t, "full_like %v %l", make(t, "slice %v [0] [1] axes=[0]", make(t, "reshape %v [-1]", tokens)),
                         lengths ? integer_attribute(t, "padding_value", 0) : -1);
    Value *count = row_count(t, kept);
    kept = make(t, "concat [%v,%v] 0", kept, filler);
    if (lengths) {
        set_dense_output(t, "Output", pad_with(t, batch_of(t, counts, step_count(t, x)), kept, filler, false));
        set_dense_output(t, "OutputLength",
                         make(t, "cast %v dtype=%s", counts, dtype_name(variable_in(t, INPUT, "Input")->type.dtype)));
        return;
    }
    kept = make(t, "unsqueeze %v [1]", make(t, "slice %v [0] %v axes=[0]", kept, make(t, "maximum %v 1", count)));
    set_lengths(t, kept, counts);
    set_output(t, "Output", kept);
}
