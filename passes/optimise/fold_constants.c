// Computes at compile time what depends on constants alone.
#include "ir/limits.h"
#include "passes/coding.h"
#include "passes/exactness.h"
#include "passes/layouts.h"

// A result much larger than what it is made from, such as a big fill, is better computed than stored.
// The allowance covers the padding of packed weights.
enum { GROWTH_ALLOWED = 64, ALWAYS_SMALL = 4096 };

static bool is_worth_storing(const Op *op) {
    int64_t sources = 0;
    FOR_EACH (value, op->operands)
        sources += dim_value(element_count(*value));
    return dim_value(element_count(result(op, 0))) <= GROWTH_ALLOWED * sources + ALWAYS_SMALL;
}

// On a GPU that computes in 16 bits, the libraries' operands end up with those whatever they are meanwhile. And plain
// x86-64 cannot convert f16.
static bool has_to_widen(const Options *options, DType narrow) {
    if (options->weights == WEIGHTS_F32)
        return true;
    return options->for_gpu ? dtype_is_half(narrow) && precision_on_gpu(options) >= PRECISION_F16
                            : narrow == DT_F16 && is_first_x86(options->cpu);
}

static bool widens(const Op *op) {
    const Value *out = result(op, 0), *largest = operand(op, 0);
    FOR_EACH (value, op->operands)
        largest = dim_value(element_count(*value)) > dim_value(element_count(largest)) ? *value : largest;
    if (!largest || has_to_widen(options_of(op->module), dtype(largest)))
        return false;
    return dtype_size(dtype(out)) > dtype_size(dtype(largest)) && dim_value(element_count(largest)) > FEW_WEIGHTS &&
           dim_value(byte_count(out)) > dim_value(byte_count(largest));
}

// The product's kernel lays it out for both; but not on a GPU's tensor cores, which are the libraries'.
static bool repeats_table(const Op *op) {
    const Op *user = sole_user(result(op, 0));
    return op->kind == OP_CORE_MAP && body_of(op)->kind == EXPR_LOAD && is_table(body_of(op)->tensor) && user &&
           user->kind == OP_CORE_MATMUL && is_dense_product(user) && operand(user, 1) == result(op, 0) &&
           precision_on_gpu(options_of(op->module)) == PRECISION_F32;
}

// The evaluator is far slower than a kernel, so a long reduction is left to the run.
static bool is_quick(const Op *op) {
    enum { MOST_STEPS = 1 << 25 };
    if (!epilogue_of(op) && op->kind != OP_CORE_SIEVE)
        return true;
    const Dim *each = volume(op->module, attr_find(op, "space") ? space_of(op) : reduction_of(op).space);
    return (double)dim_value(element_count(result(op, 0))) * (double)dim_value(each) <= MOST_STEPS;
}

typedef struct {
    int64_t room;    // what the constants may yet grow by, in bytes
    int64_t dropped; // by constants that are erased, and not yet freed
    bool has_warned;
} Budget;

static bool fits(Budget *budget, const Op *op) {
    bool fits = dim_value(byte_count(result(op, 0))) <= budget->room;
    if (!fits && !budget->has_warned)
        op_warning(op,
                   "folding has reached its limit of %ld MiB and %d times the constants; the rest is left to the run",
                   FOLDING_BYTES >> 20, FOLDING_GROWTH);
    budget->has_warned |= !fits;
    return fits;
}

// Weights go through several folds in a row, and no more than two of their forms should be held at once.
static void drop_unused(Budget *budget, Module *module, Values sources) {
    enum { WORTH_FREEING = 32 << 20 };
    FOR_EACH (source, sources) {
        if ((*source)->users.count || !(*source)->op->block)
            continue;
        budget->room += dim_value(byte_count(*source));
        budget->dropped += dim_value(byte_count(*source));
        op_erase((*source)->op);
    }
    if (budget->dropped > WORTH_FREEING) {
        module_release_unused_data(module);
        budget->dropped = 0;
    }
}

typedef struct {
    Budget budget;
    Map fixed; // the values that follow from constants alone
    // The functions that the run computes where the last bit is magnified. The evaluator rounds them in its own way,
    // so folding them elsewhere could part terms that are equal, as in exp(x) - exp(c).
    uint64_t left_to_run;
    enum { UNSURVEYED, HELD_BACK, SURVEYED } narrow; // at first nothing is widened
    Map decoded;                                     // then only what is not among these values
} Folding;

static bool survey(Op *op, void *context) {
    Folding *f = context;
    if (op->kind == OP_CORE_CONSTANT)
        f->budget.room += FOLDING_GROWTH * dim_value(byte_count(result(op, 0)));
    bool is_fixed = has_trait(op, IS_PURE);
    FOR_EACH (value, op->operands)
        is_fixed &= map_find_pointer(&f->fixed, *value) != NULL;
    if (is_fixed)
        map_put_pointer(&op->module->scratch, &f->fixed, result(op, 0), op);
    uint64_t kinds = is_fixed ? 0 : magnified_kinds(op);
    for (ExprKind kind = 0; kinds >> kind; kind++)
        f->left_to_run |= kinds & (uint64_t)expr_is_transcendental(kind) << kind;
    return true;
}

static bool fold(irc_rewriter *r, Op *op, void *context) {
    Folding *f = context;
    Budget *budget = &f->budget;
    if (!can_evaluate(op))
        return is_kernel(op) && irc_decline(r, "it is not computed from constants alone");
    if (magnified_kinds(op) & f->left_to_run)
        return irc_decline(r, "the run computes the same function, and a later step would magnify a difference");
    if (!is_worth_storing(op))
        return irc_decline(r, "its result is far larger than what it is made from");
    bool is_held = widens(op) && (f->narrow != SURVEYED || map_find_pointer(&f->decoded, result(op, 0)));
    f->narrow = is_held && f->narrow == UNSURVEYED ? HELD_BACK : f->narrow;
    if (is_held || repeats_table(op))
        return irc_decline(r, "the constants would grow: it widens narrow numbers, or repeats a table");
    if (!is_quick(op))
        return irc_decline(r, "it would take too long");
    if (!fits(budget, op))
        return irc_decline(r, "it would take too much memory");
    const void *data = evaluate_or_lay_out(op);
    if (!data) // its branch may never run, and if it does the run reports it
        return irc_decline(r, "it fails on its data");
    Values sources = {0};
    FOR_EACH (source, op->operands)
        PUSH(&op->module->scratch, sources, *source);
    budget->room -= dim_value(byte_count(result(op, 0)));
    bool ok = irc_replace_op(r, op, build_constant(r, result(op, 0)->type, data));
    drop_unused(budget, op->module, sources);
    return ok;
}

static void mark_decoded(Folding *f, Value *value) {
    if (!value->op || !IS_ANY_OF(value->op, OP_CORE_MAP, OP_CORE_VIEW) || !map_find_pointer(&f->fixed, value) ||
        map_find_pointer(&f->decoded, value))
        return;
    map_put_pointer(&value->op->module->scratch, &f->decoded, value, value);
    FOR_EACH (source, value->op->operands)
        mark_decoded(f, *source);
}

// An expression decodes what it loads, and a product the weights that have a coding. For a GPU's library, a kernel
// before it does. Any other would have its weights made anew in each run, which saves no memory.
static bool decodes(const Op *op, int index) {
    if (index >= named_operand_count(op) || op->kind == OP_CORE_VIEW)
        return true;
    if (op->kind == OP_CORE_RNN)
        return !options_of(op->module)->for_gpu;
    return IS_ANY_OF(op, OP_CORE_MATMUL, OP_CORE_CONV)
               ? index == 1 && is_dense_product(op) && find_coding(operand(op, 1), &(Coding){0})
               : is_library_call(op);
}

static bool find_decoded(Op *op, void *context) {
    Folding *f = context;
    for (int i = 0; i < op->operands.count; i++)
        if (!(op->results.count && map_find_pointer(&f->fixed, result(op, 0))) && decodes(op, i))
            mark_decoded(f, operand(op, i));
    return true;
}

bool fold_constants(Module *module) {
    Folding f = {.budget.room = FOLDING_BYTES};
    walk_ops(module->body, survey, &f);
    if (!irc_apply_once(module, NULL, fold, &f) || f.narrow == UNSURVEYED)
        return !module->errors;
    f.narrow = SURVEYED;
    walk_ops(module->body, find_decoded, &f);
    return irc_apply_once(module, NULL, fold, &f);
}
