// What only C has of the editing functions: the macros, the structs, formats, and a function for each block.
#include <irc_pass.h>

static bool yield_totals(irc_rewriter *inside, irc_op *op, void *x) {
    const irc_dim *n = irc_extent(x, 0);
    irc_op *scan = irc_build_core(inside, "core.scan", 0, NULL, IRC_F32, IRC_DIMS(n),
                                  IRC_FORMULAS({"body", irc_load_element(x)}), "combiner:%s", "mul");
    return irc_set_attrs(inside, scan, "combiner:%s", "add") && irc_yield(inside, IRC_VALUES(irc_result(scan, 0)));
}

static bool yield_sum_of_table(irc_rewriter *inside, irc_op *op, void *x) {
    irc_value *table = irc_build_constant(inside, &(irc_tensor){IRC_F32, 1, {3}, (float[]){1, 2, 4}});
    const irc_dim *three = irc_extent(table, 0);
    const irc_expr *item = irc_expr_load(table, IRC_DIMS(irc_dim_index(1, three)));
    irc_op *sum = irc_build_core(inside, "core.reduce", 0, NULL, IRC_F32, IRC_DIMS(irc_dim_constant(op, 1)),
                                 IRC_FORMULAS({"space", NULL, IRC_DIMS(three)}, {"body", item}), "combiner:add");
    return irc_yield(inside, IRC_VALUES(irc_result(sum, 0)));
}

static bool run(irc_module *module) {
    irc_op *output = irc_next_output(module, NULL);
    irc_rewriter *r = irc_rewriter_at(module, IRC_BEFORE, output);
    irc_value *flag = irc_add_input(r, "flag", IRC_BOOL, 0, NULL);
    irc_op *branch = irc_build_if(r, flag, yield_totals, yield_sum_of_table, irc_operand(output, 0));
    return irc_set_operand(r, output, 0, irc_result(branch, 0));
}

IRC_PLUGIN(registry) { irc_add_pass(registry, "shorthands", IRC_AFTER, "fuse", "adds a branch", run); }
