// iropt --reduce. Each move is tried on a stretch of ops, from the whole program down to one op, and is kept if the
// result verifies, is smaller, and makes the script fail as before.
#include "codegen/driver/command.h"
#include "ir/paddle/family.h"
#include "ir/paddle/paddle.h"
#include "ir/print.h"
#include "ir/text/read_text.h"
#include "runtime/io/npy.h"

#include <errno.h>
#include <fcntl.h>
#include <spawn.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

static Ops ops_of(Module *module) { return list_ops(&module->arena, module->body, 0); }

static bool is_source(const Op *op) { return !op->operands.count; }

static bool is_work(const Op *op) { return !is_source(op) && !is_output(op) && !is_store(op) && !is_yield(op); }

// The moves. Each may leave the op as it is.

static void drop_boundary(Op *op) {
    if (has_trait(op, IS_BOUNDARY) && !used_result(op))
        op_erase(op);
}

// Where the value is no longer used, it becomes an output, so that the ops before it stay.
static void keep_alive(Value *value) {
    if (!value || !value->op || value->users.count || value->block->owner || is_source(value->op))
        return;
    if (value->type.kind == TYPE_TENSOR) {
        Module *module = value->op->module;
        Op *fetch = build_op_on(&(Builder){module, module->body, NULL, value->op->location}, OP_FETCH, value);
        set_string(fetch, "name", module_text(module, "out_%s", value_name(value)));
        if (!op_conform(fetch))
            op_erase(fetch);
    }
}

static void erase_alone(Op *op) {
    Values operands = {0};
    FOR_EACH (value, op->operands)
        PUSH(&op->module->arena, operands, *value);
    op_erase(op);
    FOR_EACH (value, operands) {
        if (*value && defined_by(*value, OP_COMBINE) && (*value)->op->block && !used_result((*value)->op))
            erase_alone((*value)->op);
        else
            keep_alive(*value);
    }
}

static void cut_from_the_end(Op *op) {
    if (!is_work(op))
        return;
    FOR_EACH (value, op->results)
        FOR_EACH (user, (*value)->users)
            if (!is_output(*user) || used_result(*user))
                return;
    FOR_EACH (value, op->results)
        while ((*value)->users.count)
            op_erase((*value)->users.items[0]);
    erase_alone(op);
}

static void replace_results(Op *op, Value *substitute(Value *value), void erase(Op *op)) {
    for (int i = 0; is_work(op) && i < op->results.count; i++) {
        Value *value = result(op, i),
              *other = value->users.count && value->type.kind == TYPE_TENSOR ? substitute(value) : NULL;
        if (other)
            replace_uses(value, other);
    }
    if (is_work(op) && !used_result(op))
        erase(op);
}

static Value *operand_alike(Value *value) {
    FOR_EACH (other, value->op->operands)
        if (*other && type_equal(&(*other)->type, &value->type))
            return *other;
    return NULL;
}

static Value *new_source(Value *value, const OpKind *kind, Attr attr) {
    Module *module = value->op->module;
    Op *op = build_op(&(Builder){module, module->body, module->body->first, value->op->location}, kind);
    int64_t extents[MAX_RANK];
    for (int i = 0; i < rank(value); i++)
        extents[i] = dim_is_constant(extent(value, i)) ? dim_value(extent(value, i)) : -1;
    attr_set(op, attr);
    set_ints(op, "shape", rank(value), extents);
    set_word(op, "dtype", dtype_name(dtype(value)));
    return op_conform(op) ? result(op, 0) : NULL;
}

static Value *new_input(Value *value) {
    const char *name = arena_printf(&value->op->module->arena, "in_%s", value_name(value));
    return new_source(value, OP_DATA, (Attr){"name", ATTR_STRING, .text = name});
}

static Value *new_ones(Value *value) {
    return shape_is_constant(shape(value)) ? new_source(value, OP_FULL, (Attr){"value", ATTR_INT, .integer = 1}) : NULL;
}

static void bypass(Op *op) { replace_results(op, operand_alike, op_erase); }

static void make_input(Op *op) { replace_results(op, new_input, op_erase); }

// Keeps what stands on both sides of the op.
static void cut_out(Op *op) { replace_results(op, new_input, erase_alone); }

// For a script whose feeds are fixed.
static void make_constant(Op *op) { replace_results(op, new_ones, op_erase); }

typedef void Move(Op *op);
static Move *const moves[] = {drop_boundary, cut_from_the_end, bypass, make_input, cut_out, make_constant};

typedef struct {
    Command *command;
    Map parameters; // name -> op of the original, which keeps the weights
    const char *script, *candidate;
    int status; // as waitpid gave it for the original
    char *best;
    int size, op_count, tries;
} Reducer;

// Any op that computes outweighs the inputs and outputs that removing it can add. Zero where there is no output.
static int size_of(Module *module) {
    int size = 0, outputs = 0;
    FOR_ALL (op, ops_of(module)) {
        size += is_work(*op) ? 4 * (1 + (*op)->operands.count + (*op)->results.count) : 1;
        outputs += is_output(*op);
    }
    return outputs ? size : 0;
}

static bool write_text(FILE *file, void *text) { return fputs(text, file) >= 0; }

static char *text_of(Module *module) {
    char *text = NULL;
    size_t size;
    FILE *out = open_memstream(&text, &size);
    if (out)
        print_module(module, false, out);
    if (out && fclose(out) == 0)
        return text;
    complain("iropt", "out of memory");
    return NULL;
}

static Module *read_best(Reducer *r) {
    Module *module = new_module(r->command, false);
    module->is_quiet = MODULE_TABLE(module, Declarations)->retype = true;
    bool ok = read_text(module, r->best) && verify_as_read(module);
    FOR_ALL (op, module_parameters(module)) {
        const char *name = parameter_name(*op);
        (*op)->weights = ((const Op *)map_find_text(&r->parameters, name))->weights;
        result(*op, 0)->type = *result(*op, 0)->declared;
    }
    if (ok && run_pipeline(module, &r->command->options, STAGE_IR))
        return module;
    module_destroy(module);
    complain("iropt", "this is a fault in irc: the program does not read back");
    return NULL;
}

static bool run_script(Reducer *r, char *text, int *status) {
    if (!write_whole_file(r->candidate, write_text, text))
        return false;
    posix_spawn_file_actions_t quiet;
    posix_spawn_file_actions_init(&quiet);
    for (int descriptor = 0; descriptor <= STDERR_FILENO; descriptor++)
        posix_spawn_file_actions_addopen(&quiet, descriptor, "/dev/null", O_RDWR, 0);
    pid_t child;
    int error = posix_spawn(&child, r->script, &quiet, NULL, (char *[]){(char *)r->script, (char *)r->candidate, NULL},
                            environ);
    posix_spawn_file_actions_destroy(&quiet);
    r->tries++;
    return (!error && waitpid(child, status, 0) == child) ||
           complain(r->script, "cannot run it: %s", strerror(error ? error : errno));
}

static bool try_move(Reducer *r, Move *move, int from, int count, bool *is_kept) {
    Module *module = read_best(r);
    if (!module)
        return false;
    Ops ops = ops_of(module);
    for (int i = from + count < ops.count ? from + count : ops.count; i-- > from;)
        if (ops.items[i]->block)
            move(ops.items[i]);
    remove_dead_code(module);
    int size = size_of(module), status = 0;
    bool is_candidate = size && size < r->size && !module->errors && verify_module(module);
    char *text = is_candidate ? text_of(module) : NULL;
    bool ok = !is_candidate || (text && run_script(r, text, &status));
    if ((*is_kept = ok && status == r->status)) {
        free(r->best);
        r->best = text;
        r->size = size;
        r->op_count = ops_of(module).count;
    } else {
        free(text);
    }
    module_destroy(module);
    return ok;
}

static bool shrink(Reducer *r) {
    for (int size = 0; size != r->size;) {
        size = r->size;
        for (int stretch = r->op_count; stretch; stretch /= 2)
            for (int move = 0; move < COUNT(moves); move++)
                for (int from = 0; from < r->op_count;) {
                    bool is_kept;
                    if (!try_move(r, moves[move], from, stretch, &is_kept))
                        return false;
                    from += is_kept ? 0 : stretch;
                }
    }
    return true;
}

// Beside the program, where irc looks for them.
static const char *weights_path(Arena *arena, const char *program) {
    return arena_printf(arena, "%.*s.npz", stem_length(program), program);
}

static bool write_weights(Module *module, const char *program) {
    Ops parameters = module_parameters(module);
    Arrays arrays = {NEW(&module->arena, Array, parameters.count), 0};
    Map seen = {0};
    FOR_EACH (op, parameters) {
        const Value *value = result(*op, 0);
        const char *name = parameter_name(*op);
        if (!(*op)->weights || map_find_text(&seen, name))
            continue;
        map_put_text(&module->arena, &seen, name, *op);
        Array *array = &arrays.items[arrays.count++];
        *array = (Array){(char *)name, {(irc_dtype)dtype(value), rank(value), .data = (*op)->weights}};
        for (int i = 0; i < rank(value); i++)
            array->tensor.shape[i] = dim_value(extent(value, i));
    }
    return !arrays.count || write_whole_file(weights_path(&module->arena, program), write_npz, &arrays);
}

static bool reduce_from(Reducer *r, Module *original) {
    const char *output = r->command->output;
    int before = r->op_count = ops_of(original).count;
    r->size = size_of(original);
    if (!(r->best = text_of(original)) || !write_weights(original, r->candidate) || !run_script(r, r->best, &r->status))
        return false;
    if (!r->status)
        return complain(r->script, "it succeeds on the whole program, and must fail to show what is to be kept");
    Module *reduced = shrink(r) ? read_best(r) : NULL;
    bool ok = reduced && write_weights(reduced, output) && write_whole_file(output, write_text, r->best);
    if (reduced)
        module_destroy(reduced);
    if (ok)
        printf("%d ops of %d are left, after %d runs of the script\n", r->op_count, before, r->tries);
    return ok;
}

bool reduce_module(Command *command, Module *module) {
    Arena *arena = &module->arena;
    if (module->is_lowered)
        return program_error(module, "--reduce takes a program of pd_ops, and this one has been lowered");
    if (command->params && is_same_file(weights_path(arena, command->output), command->params))
        return complain(command->output, "its weights would overwrite %s; choose another -o", command->params);
    char *folder = arena_printf(arena, "%s/iropt-XXXXXX", getenv("TMPDIR") ? getenv("TMPDIR") : "/tmp");
    Reducer r = {.command = command};
    r.script = arena_printf(arena, "%s%s", strchr(command->script, '/') ? "" : "./", command->script);
    FOR_ALL (op, module_parameters(module))
        map_put_text(arena, &r.parameters, parameter_name(*op), *op);
    bool ok = mkdtemp(folder) || complain(folder, "cannot make the folder: %s", strerror(errno));
    if (ok) {
        r.candidate = arena_printf(arena, "%s/candidate.ir", folder);
        ok = reduce_from(&r, module);
        unlink(r.candidate);
        unlink(weights_path(arena, r.candidate));
        rmdir(folder);
    }
    free(r.best);
    return ok;
}
