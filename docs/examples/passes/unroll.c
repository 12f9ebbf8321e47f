// Control flow: a while that counts from one constant up to another becomes that many copies of its body.
#include <irc_pass.h>
#include <math.h>

enum { MOST_TURNS = 64 };

// What the op adds to its first operand, or 0. Paddle exports `i + 1` as a scale, and a `range` with an increment.
static double step_of(irc_op *op) {
    double factor;
    if (irc_has_attr(op, "value"))
        return trunc(irc_attr_real(op, "value"));
    return irc_constant_element(irc_operand(op, 1), 0, &factor) && factor == 1 ? trunc(irc_attr_real(op, "bias")) : 0;
}

// For `while (i < limit) { ...; i += step; }`, and otherwise -1.
static double count_turns(irc_rewriter *r, irc_op *loop) {
    irc_op *yield = irc_yield_of(loop, 0), *entry = irc_match(r, irc_operand(loop, 0), "pd_op.less_than");
    irc_op *test = irc_match(r, irc_operand(yield, 0), "pd_op.less_than");
    irc_op *increment = irc_match(r, irc_operand(test, 0), "pd_op.increment pd_op.scale");
    for (int i = 0; entry && increment && i < irc_result_count(loop); i++) {
        irc_value *start = irc_operand(loop, i + 1);
        double first, limit, entry_limit, step = step_of(increment);
        if (irc_operand(increment, 0) == irc_loop_argument(loop, i) && irc_operand(entry, 0) == start &&
            irc_operand(yield, i + 1) == irc_result(increment, 0) && irc_dtype_of(start) == IRC_I64 && step > 0 &&
            irc_constant_element(start, 0, &first) && irc_constant_element(irc_operand(test, 1), 0, &limit) &&
            irc_constant_element(irc_operand(entry, 1), 0, &entry_limit))
            return first < entry_limit ? fmax(1, ceil((limit - first) / step)) : 0;
    }
    return -1;
}

// Maps the loop's arguments to what `sender`, the loop or its yield, hands on after the condition.
static irc_mapping *hand_on(irc_op *loop, irc_op *sender, const irc_mapping *turn) {
    irc_mapping *next = irc_new_mapping(irc_module_of(loop));
    for (int i = 0; i < irc_result_count(loop); i++)
        irc_map_value(next, irc_loop_argument(loop, i), irc_mapped(turn, irc_operand(sender, i + 1)));
    return next;
}

static bool unroll(irc_rewriter *r, irc_op *loop, void *context) {
    double turns = count_turns(r, loop);
    if (turns < 0 || turns > MOST_TURNS)
        return irc_decline(r, "it is not known to make at most %d turns", MOST_TURNS);
    irc_mapping *turn = hand_on(loop, loop, NULL);
    for (int done = 0; done < turns; done++) {
        for (irc_op *op = NULL; (op = irc_next_in_block(loop, 0, op));)
            irc_clone_op(r, op, turn);
        turn = hand_on(loop, irc_yield_of(loop, 0), turn);
    }
    for (int i = 0; i < irc_result_count(loop); i++)
        irc_replace_uses(r, irc_result(loop, i), irc_mapped(turn, irc_loop_argument(loop, i)));
    return irc_erase_op(r, loop);
}

static bool run(irc_module *module) { return irc_apply(module, "pd_op.while", unroll, NULL); }

IRC_PLUGIN(registry) {
    irc_add_pass(registry, "unroll", IRC_BEFORE, "lower_to_core", "unrolls loops that make a known number of turns",
                 run);
}
