// From ops as any release of Paddle writes them to the one form that their kinds describe.
#include "ir/paddle/family.h"
#include "ir/paddle/paddle.h"

static const OpKind *find_kind(Module *module, const char *name, size_t length) {
    const OpKind *kind = map_find(module->op_kinds, name, length);
    return kind && !(kind->traits & IS_CORE) ? kind : OP_UNKNOWN;
}

static void identify(Op *op, const char *name) {
    static const char *const synonyms[][2] = {{"builtin.get_parameter", "builtin.parameter"},
                                              {"pd_op.batch_norm", "pd_op.batch_norm_"},
                                              {"pd_op.sync_batch_norm_", "pd_op.batch_norm_"},
                                              {"pd_op.full_", "pd_op.refill_"},
                                              {"pd_op.array_pop", "pd_op.array_remove_"}};
    // In place, these write only what training keeps, and never their first operand.
    static const char trains_in_place[] =
        "pd_op.rnn_ pd_op.quantize_linear_ pd_op.dequantize_linear_ "
        "pd_op.fake_quantize_range_abs_max_ pd_op.fake_quantize_moving_average_abs_max_ "
        "pd_op.moving_average_abs_max_scale_ "
        "pd_op.fake_quantize_dequantize_moving_average_abs_max_";
    if (text_ends_with(name, "_kernel)")) // as lowered: "add(phi_kernel)"
        name = module_text(op->module, "%s%.*s", strchr(name, '.') ? "" : "pd_op.", (int)strcspn(name, "("), name);
    op->name = op->location.op_name = name;
    for (int i = 0; i < COUNT(synonyms); i++)
        if (text_equal(name, synonyms[i][0]))
            name = synonyms[i][1];
    op->kind = find_kind(op->module, name, strlen(name));
    if (op->kind != OP_UNKNOWN || !text_ends_with(name, "_"))
        return;
    op->kind = find_kind(op->module, name, strlen(name) - 1);
    if (has_trait(op, IS_STRUCTURE) || !named_operand_count(op))
        op->kind = OP_UNKNOWN;
    else if (!text_is_one_of(name, trains_in_place))
        set_writes_operand(op, true);
}

// Older releases spell several operands as attributes.
static Value *build_literal(Builder *b, Attr value) {
    Op *constant = build_op(b, value.kind == ATTR_LIST ? OP_FULL_INT_ARRAY : OP_FULL);
    value.name = "value";
    attr_set(constant, value);
    set_word(constant, "dtype", value.kind == ATTR_REAL ? "float64" : "int64");
    if (value.kind != ATTR_LIST)
        set_ints(constant, "shape", 1, (int64_t[]){1});
    return op_add_result(constant, (Type){0});
}

static void note_replacement(const Value *value, Value *replacement) { add_doubt(replacement, doubt_of(value)); }

static const char inert_attributes[] =
    "stop_gradient persistable is_persistable is_persisable trainable is_distributed is_parameter need_clip "
    "struct_name place op_name kernel_name kernel_key is_inplace origin_id op_role op_role_var op_device op_namescope "
    "op_callstack op_dist_attr chunk_id sym_shape_str use_cudnn use_mkldnn use_onednn with_quant_attr "
    "__force_backend__ no_skip_inplace fake_false_branch";

const Dialect paddle_dialect = {identify,         build_literal,    check_declared_result, follow_elements,
                                note_replacement, inert_attributes, "pd_op.tensor_array"};

const char *why_unsupported(const Op *op) {
    const char *dot = strchr(op->name, '.'), *start = dot ? dot + 1 : op->name;
    const char *name = arena_copy_text(&op->module->arena, start, strlen(start) - text_ends_with(start, "_"));
    if (text_starts_with(op->name, "custom_op."))
        return ": its code is not in the model; define it in a --plugin, by other ops in a .rules file or by your own "
               "C and CUDA kernels (see docs/passes.md)";
    if (text_starts_with(op->name, "ai.onnx.ml."))
        return ": classical machine learning is out of irc's scope";
    if (strstr(op->name, "ai.onnx.preview.training."))
        return ": training is out of irc's scope; export the model for inference";
    if (text_starts_with(name, "String") || text_is_one_of(name, "RegexFullMatch TfIdfVectorizer"))
        return ": strings are out of irc's scope";
    if (text_ends_with(name, "_grad") || text_is_one_of(name, "stack_create tuple_push tuple_pop has_elements"))
        return ": gradients are out of irc's scope; export the model for inference";
    if (text_is_one_of(
            name, "sgd momentum merged_momentum lars_momentum adam merged_adam fused_adam adamw adamax adagrad "
                  "adadelta asgd rmsprop rprop lamb nadam radam ftrl check_finite_and_unscale update_loss_scaling"))
        return ": optimisers are out of irc's scope; export the model for inference";
    if (text_ends_with(name, "_sp") || strstr(op->name, "sparse"))
        return ": sparse tensors are out of irc's scope";
    if (text_starts_with(name, "sequence_") || strstr(name, "lod_") || text_starts_with(name, "beam_search") ||
        text_is_one_of(name, "shrink_rnn_memory max_sequence_len"))
        return ": it works on LoD, and irc follows that only through a few ops (see docs/paddle2.md)";
    return "";
}

static bool refuse_unsupported(Module *module, Ops firsts) {
    if (firsts.count <= 1)
        return !firsts.count ||
               op_error(firsts.items[0], "this op is not supported%s", why_unsupported(firsts.items[0]));
    const char *list = "";
    FOR_EACH (op, firsts) {
        Location place = (*op)->location;
        list = module_text(module, "%s\n    %s (first at %s %d)%s", list, (*op)->name, place.line ? "line" : "op",
                           location_number(&place), why_unsupported(*op));
    }
    Location first = firsts.items[0]->location;
    first.op_name = NULL;
    return error_at(module, first, "%d kinds of op are not supported:%s", firsts.count, list);
}

static bool all_ops_supported(Module *module) {
    Ops firsts = {0};
    Map seen = {0};
    FOR_ALL (op, list_ops(&module->scratch, module->body, 0)) {
        if ((*op)->kind == OP_UNKNOWN && !map_find_text(&seen, (*op)->name)) {
            map_put_text(&module->scratch, &seen, (*op)->name, *op);
            PUSH(&module->scratch, firsts, *op);
        }
    }
    return refuse_unsupported(module, firsts);
}

// Paddle unpacks the lists that einsum keeps for its gradient, even if nothing reads their tensors.
static bool unpacks_for_nothing(const Op *op) {
    const Value *list = operand(op, 0);
    return op->kind == OP_UNPACK && list && defined_by(list, OP_EINSUM) && list != result(list->op, 0) &&
           !used_result(op);
}

static bool conform(Op *op, void *context) {
    if (unpacks_for_nothing(op)) {
        op_erase(op);
        return true;
    }
    // An `if` without results may leave out its else, and its yields.
    if (is_branch(op) && !op->results.count) {
        if (op->blocks.count == 1)
            op_add_block(op);
        FOR_EACH (block, op->blocks)
            if (!is_yield((*block)->last))
                build_op(&(Builder){op->module, *block, NULL, op->location}, OP_YIELD);
    }
    // The name that batch_norm's layout has in Paddle 2.6.
    if (op->kind == OP_BATCH_NORM && attr_find(op, "data_layout") && !attr_find(op, "data_format"))
        attr_find(op, "data_layout")->name = "data_format";
    // Before Paddle 3.3, the fused form was the only one, and had the plain name.
    if (op->kind == OP_RMS_NORM && attr_find(op, "begin_norm_axis"))
        op->kind = OP_FUSED_RMS_NORM;
    if (has_trait(op, IS_CONTROL_FLOW) && !is_core(op) && op->module->is_lowered) // format 1 printed it as Paddle's
        lower_control_flow(op);
    if (!is_core(op))
        take_complex_attributes(op);
    return (is_core(op) && !has_trait(op, IS_CONTROL_FLOW)) || op_conform(op); // reading has conformed the others
}

bool verify_as_read(Module *module) {
    return respell_control_flow(module) && all_ops_supported(module) && walk_ops(module->body, conform, NULL) &&
           verify_structure(module) && split_complex_values(module);
}
