// The part of irc_pass.h that adds a plugin's own kernel, and builds calls of it.
#include "codegen/own_kernels.h"

#include "ir/infer.h"
#include "ir/print.h"
#include "ir/report.h"
#include "passes/api/api.h"

#include <regex.h>

// Nothing is known of its cost. This shares it among threads from about the size at which a small window would be.
enum { ASSUMED_STEPS = 16 };

static bool verify_own_kernel(Op *op) {
    bool fits = op->operands.count == named_operand_count(op) && attr_count(op, "tasks") == 1;
    FOR_EACH (value, op->operands)
        fits &= (*value)->type.kind == TYPE_TENSOR;
    return fits || op_error(op, "it takes the tensors (%s) and one number of tasks", op->kind->operands);
}

const OwnKernel *own_kernel_of(const Op *op) {
    return op->kind->infer == verify_own_kernel ? (const OwnKernel *)op->kind : NULL;
}

static Shape steps(const Op *op) { return SHAPE(constant(op, ASSUMED_STEPS)); }

static void describe(const Op *op, Binding *binding) {
    Arena *arena = &op->module->arena;
    PUSH(arena, binding->own, dim_max(attr_item(op, "tasks", 0)->dim, constant(op, 0)));
    FOR_ALL (integer, attr_items(attr_find(op, "integers")))
        PUSH(arena, binding->own, integer->dim);
    FOR_ALL (real, attr_items(attr_find(op, "reals")))
        PUSH(arena, binding->own, constant(op, (Scalar){.real = attr_number(real)}.integer));
}

const char *own_call(Arena *arena, const Op *op, const char *function, const char *range) {
    static const char *const names[] = {
        [DT_BOOL] = "bool",   [DT_U8] = "uint8_t",   [DT_I8] = "int8_t",     [DT_I16] = "int16_t", [DT_I32] = "int32_t",
        [DT_I64] = "int64_t", [DT_F16] = "uint16_t", [DT_BF16] = "uint16_t", [DT_F32] = "float",   [DT_F64] = "double"};
    const char *types = "", *arguments = "";
    int tensors = op->operands.count, integers = attr_count(op, "integers");
    for (int i = 0; i <= tensors; i++) {
        const char *type = arena_printf(arena, "%s%s *", i < tensors ? "const " : "",
                                        names[dtype(i < tensors ? operand(op, i) : result(op, 0))]);
        types = text_append(arena, types, ", ", type);
        arguments = text_append(arena, arguments, ", ", arena_printf(arena, "(%s)p%d", type, i));
    }
    for (int i = 1; i <= integers + attr_count(op, "reals"); i++) {
        types = text_append(arena, types, ", ", i <= integers ? "int64_t" : "double");
        arguments = arena_printf(arena, i <= integers ? "%s, n%d" : "%s, irc_real(n%d)", arguments, i);
    }
    // Through a pointer, so that a parameter of another type is an error and not a conversion.
    return arena_printf(arena, "void (*const wanted_kernel)(%s%s) = %s; wanted_kernel(%s%s%s);", types,
                        range ? ", int64_t, int64_t" : "", function, arguments, range ? ", " : "", range ? range : "");
}

static bool matches(const char *text, const char *pattern) {
    regex_t compiled;
    bool does = regcomp(&compiled, pattern, REG_EXTENDED | REG_NOSUB) == 0 && !regexec(&compiled, text, 0, NULL, 0);
    regfree(&compiled);
    return does;
}

static const char *copy_of(Arena *arena, const char *text) { return text ? arena_printf(arena, "%s", text) : NULL; }

void irc_add_kernel(irc_registry *registry, const char *name, const char *operands, const char *c_source,
                    const char *cuda_source) {
#define WORD "[A-Za-z_][A-Za-z0-9_]*"
    if (!name || !operands || !matches(name, "^" WORD "$") || !matches(operands, "^(" WORD "( " WORD ")*)?$") ||
        !(c_source || cuda_source)) {
        registry->failed = !complain(registry->plugin,
                                     "the kernel '%s' cannot be added: it needs the name of its function, the names of "
                                     "its operands with one blank between them, and a source",
                                     name ? name : "");
        return;
    }
    Arena *arena = registry->arena;
    OwnKernel *own = NEW(arena, OwnKernel, 1);
    *own = (OwnKernel){
        {arena_printf(arena, "kernel.%s", name), copy_of(arena, operands), "tasks:dims integers:dims reals:reals",
         "out", verify_own_kernel, .traits = KERNEL_TRAITS | IS_CHOSEN, .steps = steps},
        {NULL, (c_source ? ON_CPU : 0) | (cuda_source ? ON_GPU : 0), .op = &own->op, .describe = describe},
        copy_of(arena, name),
        copy_of(arena, c_source),
        copy_of(arena, cuda_source),
        registry->plugin};
    own->kind.name = own->op.name;
    const OpKind *kinds[] = {&own->op};
    add_ops(registry, kinds, kinds + 1);
    add_kernel(registry, &own->kind);
}

static bool is_extent(Module *module, const Dim *dim) {
    return (dim && !dim->facts.axes) || misuse(module, "an integer of the kernel is null, or is the index of a loop");
}

irc_value *irc_build_kernel(irc_rewriter *rewriter, const char *name, int operand_count, irc_value *const *operands,
                            irc_dtype dtype, int rank, const irc_dim *const *extents, const irc_dim *tasks,
                            int integer_count, const irc_dim *const *integers, int real_count, const double *reals) {
    Module *module = rewriter->module;
    const OpKind *kind = op_kind_named(module, module_text(module, "kernel.%s", name ? name : ""));
    Shape shape;
    bool ok = may_build(rewriter) && take_shape(module, rank, extents, &shape) && is_extent(module, tasks) &&
              (kind->infer == verify_own_kernel || misuse(module, "no plugin has added a kernel named '%s'", name)) &&
              (is_dtype(dtype) || misuse(module, "the kernel's result is given a dtype that does not exist")) &&
              (has_fixed_types(module) ||
               misuse(module, "kernels cannot be built before lower_to_core, except in the lowering of an op"));
    for (int i = 0; ok && i < integer_count + rank; i++)
        ok = is_extent(module, i < rank ? extents[i] : integers[i - rank]);
    for (int i = 0; ok && i < operand_count; i++)
        ok = may_use(rewriter, operands[i], "an operand of the kernel");
    if (!ok)
        return NULL;
    Op *op = build_op(rewriter, kind);
    for (int i = 0; i < operand_count; i++)
        op_add_operand(op, operands[i]);
    Attr list = {"reals", .kind = ATTR_LIST};
    for (int i = 0; i < real_count; i++)
        PUSH(&module->arena, list.list, (Attr){.kind = ATTR_REAL, .real = reals[i]});
    attr_set(op, list);
    set_dim_list(op, "tasks", 1, &tasks);
    set_dim_list(op, "integers", integer_count, integers);
    give_reason(op, "a plugin's own kernel");
    Value *out = op_add_result(op, tensor_type((DType)dtype, shape));
    return reaches_operands(op) && infer_op(op) ? out : NULL;
}
