// Applies --precision int8. It only rounds a product's input and weights to grids of 8 bits, in f32, as a quantised
// export does; use_integers then finds both alike.
//
// Channels differ widely in size, and one grid for all would leave the small ones few steps. So each has a gain, which
// its weights undo. The gain evens out only part of the difference, since the weights in turn share a grid.
#include "ir/report.h"
#include "passes/calibration.h"
#include "passes/inlining.h"
#include "passes/kept.h"
#include "passes/kernel.h"
#include "passes/quantised.h"

#include <math.h>

enum { FEW_TO_KEEP = 1 << 15, GREATEST_GAIN = 16, MOST_PAIRED = 1024 };

static bool is_candidate(const Op *op) {
    if (!IS_ANY_OF(op, OP_CORE_MATMUL, OP_CORE_CONV) || !is_dense_product(op) || !fixed_element(operand(op, 1)))
        return false;
    return dim_value(matrix_extents(operand(op, 1)).dims[DEPTH_LOOP]) >= FEWEST_INTEGER_TERMS && !is_kept(op) &&
           !is_quantised(operand(op, 0));
}

// Without dots, integers are about twice as fast as plain floats, which Winograd may beat. Its weights are large, so
// where they are many it has to win clearly.
static bool is_faster_in_f32(Builder *b, const Op *op) {
    const Options *options = options_of(b->module);
    if (options->calibration->has_dots || !options->optimize)
        return false;
    double gain = dim_value(element_count(operand(op, 1))) > FEW_TO_KEEP ? 2.95 : 2;
    FOR_EACH (kernel, options->registry.kernels) {
        bool applies = (*kernel)->devices & ON_CPU && kernel_takes(*kernel, op);
        double cost = applies && (*kernel)->cost ? (*kernel)->cost(b, op) : 0;
        if (cost > 0 && cost < TILED_COST / gain)
            return true;
    }
    return false;
}

static void show(Builder *b, Value *value, int number) {
    Op *output = build_op_on(&(Builder){b->module, b->module->body, NULL, b->location}, OP_CORE_OUTPUT, value);
    set_string(output, "name", module_text(b->module, "observed %d", number));
}

static void observe(Op *op, Calibration *calibration) {
    static const ExprKind combiners[] = {
        [OBSERVED_LOWS] = EXPR_MIN, [OBSERVED_HIGHS] = EXPR_MAX, [OBSERVED_TOTALS] = EXPR_ADD};
    Builder b = builder_before(op);
    Value *x = operand(op, 0);
    int first = OBSERVED_OUTPUTS * calibration->layers.count;
    for (int i = 0; i < COUNT(combiners); i++)
        show(&b, build_reduce_axes(&b, combiners[i], shape(x), (1U << (rank(x) - 1)) - 1, load_element(x)), first + i);
    const Dim *rows = volume(b.module, shape_range(shape(x), 0, rank(x) - 1)), *two = constant(op, 2),
              *work = dim_mul(element_count(result(op, 0)), matrix_extents(operand(op, 1)).dims[DEPTH_LOOP]);
    show(&b, build_map(&b, SHAPE(two), expr_dim(dim_if_negative(dim_plus(dim_index(0, two), -1), rows, work))),
         first + OBSERVED_COUNTS);
    Arena *arena = calibration->arena;
    int64_t channels = dim_value(shape_last(shape(x))), paired = channels <= MOST_PAIRED ? channels : 0;
    Value *flat = build_view(&b, x, SHAPE(rows, constant(op, channels)));
    show(&b, paired ? build_matmul(&b, build_transpose(&b, flat, (int[]){1, 0}), flat) : flat,
         first + OBSERVED_PRODUCTS);
    const char *dot = strchr(op->location.op_name, '.');
    PUSH(arena, calibration->layers,
         (Layer){.name =
                     arena_printf(arena, "%s:%d", dot ? dot + 1 : op->location.op_name, location_number(&op->location)),
                 .channels = channels,
                 .lows = NEW(arena, float, channels),
                 .highs = NEW(arena, float, channels),
                 .totals = NEW(arena, double, channels),
                 .products = paired ? NEW(arena, double, channels *channels) : NULL,
                 .weights = (double)dim_value(element_count(operand(op, 1))),
                 .why_kept = is_faster_in_f32(&b, op) ? "it is faster so" : NULL});
}

// An input as `code - zero`, of which a step is 1 / gains[channel].
typedef struct {
    Value *steps;
    const float *gains;
} Rounded;

static const Expr *by_channel(Builder *b, const float *data, const Value *like) {
    Shape channels = SHAPE(shape_last(shape(like)));
    return expr_load(build_constant(b, tensor_type(DT_F32, channels), data), shape_indices(channels, rank(like) - 1));
}

// Gives the zero.
static float choose_gains(const Layer *layer, float *gains) {
    const float headroom = 1.05F, evened = 0.625F; // the first is for inputs that go a little further than the samples
    float widest = 1e-30F, low = 0, high = 0;
    for (int64_t c = 0; c < layer->channels; c++)
        widest = fmaxf(widest, layer->highs[c] - layer->lows[c]);
    for (int64_t c = 0; c < layer->channels; c++) {
        gains[c] = fminf(powf(widest / (layer->highs[c] - layer->lows[c]), evened), GREATEST_GAIN);
        low = fminf(low, layer->lows[c] * gains[c]), high = fmaxf(high, layer->highs[c] * gains[c]);
    }
    float steps = UINT8_MAX / (headroom * fmaxf(high - low, widest));
    for (int64_t c = 0; c < layer->channels; c++)
        gains[c] *= steps;
    return rintf(INT8_MIN - low * headroom * steps);
}

// Between convs, a residual is read from the codes too, so that only those are stored.
static bool goes_only_to_convs(const Value *x) {
    bool does = defined_by(x, OP_CORE_CONV);
    FOR_EACH (user, x->users)
        does &= (*user)->kind == OP_CORE_CONV && operand(*user, 1) != x &&
                (operand(*user, 0) != x || is_dense_product(*user));
    return does;
}

static const Expr *load_replaced(const Expr *expr, void *context) {
    Value **pair = context;
    return expr->kind == EXPR_LOAD && expr->tensor == pair[0] ? expr_gather(pair[1], expr->args) : expr;
}

// `is_on` is null once it is settled.
static Rounded round_input(Value *x, const Layer *layer, const Expr *is_on) {
    Module *module = module_of(x);
    Builder b = builder_after(x->op);
    float *gains = NEW(&module->arena, float, layer->channels), *sizes = NEW(&module->arena, float, layer->channels);
    const Expr *element = load_element(x), *zero = expr_like(element, choose_gains(layer, gains));
    for (int64_t c = 0; c < layer->channels; c++)
        sizes[c] = 1 / gains[c];
    bool is_shared = goes_only_to_convs(x);
    const Expr *exact = expr_mul(element, by_channel(&b, gains, x));
    const Expr *held = expr_min(expr_max(expr_add(exact, zero), expr_like(zero, INT8_MIN)), expr_like(zero, INT8_MAX));
    const Expr *steps = expr_sub(expr_unary(EXPR_RINT, held), zero);
    Rounded rounded = {build_map(&b, shape(x), is_on ? expr_select(is_on, steps, exact) : steps), gains};
    Value *restored = build_map(&b, shape(x), expr_mul(load_element(rounded.steps), by_channel(&b, sizes, x)));
    Ops users = {0};
    FOR_EACH (user, x->users)
        if (is_shared && *user != rounded.steps->op)
            PUSH(&module->scratch, users, *user);
    FOR_EACH (user, users)
        set_epilogue(*user, expr_rewrite(epilogue_of(*user), load_replaced, (Value *[]){x, restored}));
    FOR_EACH (user, users)
        if (restored->users.count)
            inline_map(*user, restored);
    return rounded;
}

static void quantise_product(Op *op, const Layer *layer, const Expr *is_on, Map *inputs) {
    Module *module = op->module;
    Value *x = operand(op, 0), *old = operand(op, 1);
    Rounded *input = map_find_pointer(inputs, x);
    if (!input) {
        input = NEW(&module->scratch, Rounded, 1);
        *input = round_input(x, layer, is_on);
        map_put_pointer(&module->scratch, inputs, x, input);
    }
    Shape extents = matrix_extents(old), at = shape_indices(extents, 0),
          stored = SHAPE(extents.dims[1], extents.dims[0]);
    void *exact_data, *rounded_data;
    Value *exact = build_blank(module, DT_F32, stored, &exact_data),
          *rounded = build_blank(module, DT_F32, stored, &rounded_data);
    float *offsets = NEW(&module->arena, float, dim_value(extents.dims[COLUMN_LOOP]));
    Matrix weights;
    if (!exact || !rounded)
        out_of_memory();
    if (!read_matrix(fixed_element(old), extents, &weights) ||
        !round_weights(&module->scratch, &weights, layer, input->gains,
                       (RoundedWeights){exact_data, rounded_data, offsets, !options_of(module)->calibration->has_dots}))
        return;
    Builder b = builder_before(op);
    const Expr *weight = expr_load(rounded, SHAPE(at.dims[1], at.dims[0])), *sum = expr_result(module, DT_F32);
    const Expr *centred = expr_sub(sum, by_channel(&b, offsets, result(op, 0)));
    if (is_on) {
        weight = expr_select(is_on, weight, expr_load(exact, SHAPE(at.dims[1], at.dims[0])));
        centred = expr_select(is_on, centred, sum);
    }
    op_set_operand(op, 0, input->steps);
    op_set_operand(op, 1, build_weights(&b, shape(old), weight));
    set_epilogue(op, expr_replace(epilogue_of(op), sum, centred));
}

static Value *build_switches(Module *module, int count) {
    Op *input = build_op(&(Builder){module, module->body, module->body->first, {0}}, OP_CORE_INPUT);
    set_string(input, "name", SWITCHES_NAME);
    return op_add_result(input, tensor_type(DT_BOOL, SHAPE(constant(input, count))));
}

// What a loop or a branch computes cannot be observed, so it stays in f32.
bool quantise(Module *module) {
    Calibration *calibration = options_of(module)->calibration;
    if (!calibration || options_of(module)->precision != PRECISION_INT8)
        return true;
    Ops products = {0};
    FOR_OPS (op, module->body)
        if (is_candidate(op))
            PUSH(&module->scratch, products, op);
    if (calibration->phase == OBSERVING) {
        FOR_EACH (op, products)
            observe(*op, calibration);
        return true;
    }
    Value *switches = calibration->phase == PROBING ? build_switches(module, products.count) : NULL;
    Map inputs = {0};
    for (int i = 0; i < products.count; i++) {
        Op *op = products.items[i];
        const Layer *layer = &calibration->layers.items[i];
        if (products.count != calibration->layers.count || !dim_is(shape_last(shape(operand(op, 0))), layer->channels))
            return op_error(op,
                            "the program is not the one that was calibrated; a pass does not do the same each time");
        if (!layer->is_kept)
            quantise_product(op, layer, switches ? expr_load(switches, SHAPE(constant(op, i))) : NULL, &inputs);
    }
    return true;
}
