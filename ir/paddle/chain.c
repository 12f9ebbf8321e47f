// Products of several matrices, whose cost depends on the order in which they are taken.
#include "ir/paddle/family.h"

// The first and the last may be vectors.
static bool infer_multi_dot(Op *op) {
    Values factors = list_items(operand(op, 0));
    if (factors.count < 2)
        return op_error(op, "it takes at least two tensors, not %d", factors.count);
    for (int i = 0; i < factors.count; i++) {
        const Value *factor = factors.items[i];
        if (rank(factor) != 2 && (rank(factor) != 1 || (i && i < factors.count - 1)))
            return op_error(op, "tensor %d has rank %d, but must be a matrix", i, rank(factor));
        if (i && !(require_same_dtype(op, factors.items[0], factor) &&
                   require_equal(op, shape_last(shape(factors.items[i - 1])), extent(factor, 0),
                                 "the inner extents differ: {0} and {1}")))
            return false;
    }
    Shape first = shape(factors.items[0]), last = shape(factors.items[factors.count - 1]);
    return (dtype(factors.items[0]) != DT_BOOL || op_error(op, "the tensors must hold numbers")) &&
           set_result(op, 0, dtype(factors.items[0]),
                      shape_join(shape_range(first, 0, first.rank - 1), shape_range(last, 1, last.rank)));
}

// The search for the cheapest order takes cubic time, and orders that wait for the run take quadratic room.
enum { LONGEST_SEARCHED = 256, MOST_CHOICES = 16 };

// Factor `i` has edges[i] rows and edges[i + 1] columns.
typedef struct {
    Values factors;
    const Dim **edges;
} Chain;

// Either a table of where to cut each run of factors, or else a fan, whose products all spread from the edge `pivot`.
// A fan from the least edge costs under twice what the best order does, and for three factors every order is a fan.
typedef struct {
    const int *cuts;
    int pivot;
} Order;

// The edge at which the factors between edges `from` and `to` are last multiplied.
static int cut_of(const Chain *chain, Order order, int from, int to) {
    if (order.cuts)
        return order.cuts[from * (chain->factors.count + 1) + to];
    return order.pivot <= from ? to - 1 : order.pivot >= to ? from + 1 : order.pivot;
}

static Chain chain_of(const Op *op) {
    Values factors = list_items(operand(op, 0));
    Chain chain = {factors, NEW(&op->module->arena, const Dim *, factors.count + 1)};
    chain.edges[0] = chain.edges[factors.count] = constant(op, 1);
    for (int i = 0; i < factors.count; i++) {
        const Value *factor = factors.items[i];
        if ((i || rank(factor) == 2) && !(i && dim_is_constant(chain.edges[i])))
            chain.edges[i] = extent(factor, 0);
        if (!i || rank(factor) == 2)
            chain.edges[i + 1] = shape_last(shape(factor));
    }
    return chain;
}

// For edges of their typical sizes.
static Order cheapest_order(Arena *arena, const Chain *chain) {
    int edges = chain->factors.count + 1, *cuts = NEW(arena, int, edges *edges);
    double *costs = NEW(arena, double, edges *edges), *sizes = NEW(arena, double, edges);
    for (int i = 0; i < edges; i++)
        sizes[i] = typical_value(chain->edges[i]);
    for (int length = 2; length < edges; length++)
        for (int from = 0, to = length; to < edges; from++, to++)
            for (int cut = to - 1, run = from * edges + to; cut > from; cut--) {
                double cost =
                    costs[from * edges + cut] + costs[cut * edges + to] + sizes[from] * sizes[cut] * sizes[to];
                if (!cuts[run] || cost < costs[run])
                    costs[run] = cost, cuts[run] = cut;
            }
    return (Order){.cuts = cuts};
}

static bool are_same(const Chain *chain, Order a, Order b, int from, int to) {
    if (to - from < 3)
        return true;
    int cut = cut_of(chain, a, from, to);
    return cut == cut_of(chain, b, from, to) && are_same(chain, a, b, from, cut) && are_same(chain, a, b, cut, to);
}

// Among equal edges, only the first may be.
static bool may_be_least(const Chain *chain, int edge) {
    for (int other = 0; other <= chain->factors.count; other++)
        if (dim_proves_at_most(dim_plus(chain->edges[other], other >= edge), chain->edges[edge]))
            return false;
    return true;
}

typedef VEC(Order) Orders;

// Those of which the run takes the cheapest.
static Orders orders_worth_trying(Arena *arena, const Chain *chain) {
    int count = chain->factors.count, least = 0;
    bool is_open = false;
    for (int i = 0; i <= count; i++) {
        least = typical_value(chain->edges[i]) < typical_value(chain->edges[least]) ? i : least;
        is_open |= !dim_is_constant(chain->edges[i]);
    }
    Orders orders = {0};
    PUSH(arena, orders, count <= LONGEST_SEARCHED ? cheapest_order(arena, chain) : (Order){.pivot = least});
    for (int pivot = 0; is_open && count <= LONGEST_SEARCHED && pivot <= count && orders.count < MOST_CHOICES;
         pivot++) {
        bool is_new = may_be_least(chain, pivot);
        FOR_EACH (known, orders)
            is_new &= !are_same(chain, *known, (Order){.pivot = pivot}, 0, count);
        if (is_new)
            PUSH(arena, orders, (Order){.pivot = pivot});
    }
    return orders;
}

// In f64, since a costly order may overflow 64 bits.
static const Expr *cost_of(Module *module, const Chain *chain, Order order, int from, int to) {
    const Expr *cost = expr_constant(module, DT_F64, (Scalar){.real = to - from > 1});
    if (to - from == 1)
        return cost;
    int cut = cut_of(chain, order, from, to), corners[] = {from, cut, to};
    for (int i = 0; i < COUNT(corners); i++)
        cost = expr_mul(cost, expr_dim_as(DT_F64, chain->edges[corners[i]]));
    return expr_add(cost, expr_add(cost_of(module, chain, order, from, cut), cost_of(module, chain, order, cut, to)));
}

static Value *multiply_run(Builder *b, const Chain *chain, Order order, int from, int to) {
    Value *product = NULL;
    if (to - from == 1)
        return chain->factors.items[from];
    if (!order.cuts && order.pivot <= from) { // without recursion, since a fan may be of any length
        for (product = chain->factors.items[from]; ++from < to;)
            product = multiply_matrices(b, product, false, chain->factors.items[from], false);
    } else if (!order.cuts && order.pivot >= to) {
        for (product = chain->factors.items[--to]; from < to--;)
            product = multiply_matrices(b, chain->factors.items[to], false, product, false);
    } else {
        int cut = cut_of(chain, order, from, to);
        product = multiply_run(b, chain, order, from, cut);
        product = multiply_matrices(b, product, false, multiply_run(b, chain, order, cut, to), false);
    }
    return product;
}

static Value *multiply_in_cheapest(Builder *b, const Chain *chain, const Order *orders, int count) {
    int end = chain->factors.count;
    if (count == 1)
        return multiply_run(b, chain, *orders, 0, end);
    const Expr *others = cost_of(b->module, chain, orders[1], 0, end);
    for (int i = 2; i < count; i++)
        others = expr_min(others, cost_of(b->module, chain, orders[i], 0, end));
    Value *is_cheapest = build_map(b, (Shape){0}, expr_le(cost_of(b->module, chain, *orders, 0, end), others));
    Op *branch = build_op_on(b, OP_CORE_IF, is_cheapest);
    Value *product = NULL;
    for (int is_else = 0; is_else < 2; is_else++) {
        Builder inner = {b->module, op_add_block(branch), NULL, b->location};
        product = multiply_in_cheapest(&inner, chain, orders + is_else, is_else ? count - 1 : 1);
        build_op_on(&inner, OP_CORE_YIELD, product);
    }
    return op_add_result(branch, product->type);
}

static Value *lower_multi_dot(Builder *b, Op *op) {
    Chain chain = chain_of(op);
    Orders orders = orders_worth_trying(&b->module->arena, &chain);
    return multiply_in_cheapest(b, &chain, orders.items, orders.count);
}

OP(MULTI_DOT, "pd_op.multi_dot", "x[]", "", "out", infer_multi_dot, lower_multi_dot)
