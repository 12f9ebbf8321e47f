// Lets a kernel write its result over an operand that dies there, if each element is read only to compute the element
// that replaces it.
#include "passes/plan/buffers.h"

static bool reads_in_step(const Buffers *buffers, const Op *op, const Buffer *buffer) {
    for (int i = 0; i < named_operand_count(op); i++)
        if (buffer_of(buffers, operand(op, i)) == buffer)
            return false;
    const Value *out = result(op, 0);
    const Dim *written = offset_in(op->module, shape(out), indices_of(out));
    FOR_ALL (node, op_expr_nodes(op))
        if ((*node)->kind == EXPR_LOAD && buffer_of(buffers, (*node)->tensor) == buffer &&
            (load_offset(*node) != written || !is_dense((*node)->tensor) ||
             dtype_size((*node)->dtype) != dtype_size(dtype(out))))
            return false;
    return true;
}

// A scatter leaves its base where it is, and then writes anywhere in it.
static bool is_only_base(const Buffers *buffers, const Op *op, const Buffer *buffer) {
    const Expr *base = base_of(op);
    FOR_EACH (attr, op->attrs) {
        if (attr->kind != ATTR_EXPR || text_equal(attr->name, "base"))
            continue;
        FOR_ALL (node, expr_nodes(attr->expr))
            if ((*node)->kind == EXPR_LOAD && buffer_of(buffers, (*node)->tensor) == buffer)
                return false;
    }
    return base->kind == EXPR_LOAD && buffer_of(buffers, base->tensor) == buffer;
}

bool could_overwrite(const Buffers *buffers, const Op *op, const Value *value) {
    const Buffer *old = buffer_of(buffers, value);
    // An arena slot is sized for the buffer's own value, which a view may equal only by a check at run time.
    const Dim *room = byte_count(old->kind == SLOT_GROWABLE ? value : old->value);
    return has_trait(op, MAY_OVERWRITE) && room == byte_count(result(op, 0)) && dies_at(buffers, value, op) &&
           reads_in_step(buffers, op, old) && (op->kind != OP_CORE_SCATTER || is_only_base(buffers, op, old));
}

static void take_over(Buffer *buffer, Buffer *old) {
    buffer->reuses = old;
    old->is_overwritten = true;
    if (buffer->last >= old->last) {
        old->users = aged(old->users, (int64_t)buffer->last - old->last) | buffer->users;
        old->last = buffer->last;
    }
}

void reuse_in_place(Buffers *buffers) {
    FOR_EACH (buffer, buffers->all) {
        const Op *op = (*buffer)->value->op;
        for (int i = 0; op && is_kernel(op) && i < op->operands.count && !(*buffer)->reuses; i++)
            if (is_writable(buffer_of(buffers, operand(op, i))->kind) && could_overwrite(buffers, op, operand(op, i)))
                take_over(*buffer, buffer_of(buffers, operand(op, i)));
    }
}
