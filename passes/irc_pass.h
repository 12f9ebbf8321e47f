// Passes and ops for the irc compiler, loaded with `irc --plugin FILE`. docs/c-passes.md is the tutorial.
//
//     cc -shared -fPIC $(irc --cflags) my.c -o my.so
//
// Everything that a function returns belongs to the module and lasts as long as it. Every string that a function is
// given is copied. A mistake, such as an attribute that does not exist or operands that do not fit, is reported at the
// op's place in the program and fails the pass. The function then returns null, zero or false, and every function takes
// null for an op, a value, a dim or an expression, so a pass needs no error handling of its own.
//
// Later releases add to this header and change nothing in it, so a plugin that is built against it keeps working.
#ifndef IRC_PASS_H
#define IRC_PASS_H

#include <irrun.h> // for irc_dtype and IRC_MAX_RANK

#ifdef __cplusplus
extern "C" {
#define IRC_PLUGIN_EXPORT extern "C" __attribute__((visibility("default")))
#else
#define IRC_PLUGIN_EXPORT __attribute__((visibility("default")))
#endif
#define IRC_PRINTF(string, first) __attribute__((format(printf, string, first)))

typedef struct irc_module irc_module;     // a program
typedef struct irc_op irc_op;             // one op of it
typedef struct irc_value irc_value;       // a result of an op, or an argument of a loop's block
typedef struct irc_dim irc_dim;           // an extent or an index; equal pointers prove equal integers
typedef struct irc_expr irc_expr;         // what a core op computes at one point; equal ones have equal pointers
typedef struct irc_rewriter irc_rewriter; // the means to edit, and the place where new ops go
typedef struct irc_mapping irc_mapping;   // from values to those that copies use in their place
typedef struct irc_plan irc_plan;         // the instructions that a program has become
typedef struct irc_registry irc_registry;

// ---- Plugins

// A plugin that was built for another version is refused.
#define IRC_PASS_VERSION 1

// Starts the function that registers a plugin's passes and ops: IRC_PLUGIN(registry) { irc_add_pass(registry, ...); }
#define IRC_PLUGIN(registry)                                                                                           \
    IRC_PLUGIN_EXPORT int irc_plugin_version(void);                                                                    \
    IRC_PLUGIN_EXPORT void irc_plugin_register(irc_registry *);                                                        \
    int irc_plugin_version(void) { return IRC_PASS_VERSION; }                                                          \
    void irc_plugin_register(irc_registry *registry)

// Returns false after an error. Dead code is then removed, and the module verified.
typedef bool irc_pass(irc_module *module);
// Either edits through `rewriter` and returns true, or edits nothing and returns false. New ops go before `op`.
typedef bool irc_pattern(irc_rewriter *rewriter, irc_op *op, void *context);
// Calls irc_set_result for each result. Returns false after an error.
typedef bool irc_inference(irc_op *op);

typedef enum { IRC_BEFORE, IRC_AFTER } irc_side;

// The pass runs at every level of optimisation, next to the first run of the pass `other`.
// Before "lower_to_core" it sees pd_ops, and after it core ops.
void irc_add_pass(irc_registry *registry, const char *name, irc_side side, const char *other, const char *description,
                  irc_pass *pass);
// `operands` and `results` are blank-separated names; the operand `x?` may be absent. `attributes` are blank-separated
// too, each `name:kind` or `name:kind=default`. A kind is bool, int, real, string, dtype, ints, reals, or a choice such
// as `max|avg`. `lower` replaces the op's results, by pd_ops, core ops or both. Its context is null.
// The op takes the place of a pd_op of the same name.
void irc_add_op(irc_registry *registry, const char *name, const char *operands, const char *attributes,
                const char *results, irc_inference *infer, irc_pattern *lower);

// ---- Reading

// Calls `visit` on every op in program order, an op before those inside it, until it returns false.
bool irc_walk_ops(irc_module *module, bool (*visit)(irc_op *op, void *context), void *context);
// In the same order, the next op that has one of the blank-separated names, or any if those are null. A null `after`
// gives the first, here and in each other irc_next function, and null follows the last.
irc_op *irc_next_op(irc_module *module, const irc_op *after, const char *op_names);
bool irc_is_lowered(const irc_module *module);
irc_module *irc_module_of(const irc_op *op);
bool irc_is_erased(const irc_op *op);
const char *irc_op_name(const irc_op *op);    // as "pd_op.relu"
const char *irc_op_sources(const irc_op *op); // the ops of the model that it came from, as "conv2d:12 relu:14"
int irc_operand_count(const irc_op *op);
int irc_result_count(const irc_op *op);
irc_value *irc_operand(const irc_op *op, int index); // null where it is absent
irc_value *irc_result(const irc_op *op, int index);

const char *irc_value_name(irc_value *value);    // without the %
irc_op *irc_defining_op(const irc_value *value); // null for a loop's argument
int irc_user_count(const irc_value *value);      // an op counts once for each use
irc_op *irc_user(const irc_value *value, int index);
irc_op *irc_sole_user(const irc_value *value); // the only op that uses it, however often, or null

irc_dtype irc_dtype_of(const irc_value *value); // zero where the value is a list or an array of tensors
int irc_rank(const irc_value *value);
const irc_dim *irc_extent(const irc_value *value, int axis); // a negative axis counts from the end
bool irc_type_equal(const irc_value *a, const irc_value *b);
const char *irc_type_text(const irc_value *value); // as "tensor<(x.0)x3xf32>"

// An op has every attribute of its signature. Booleans read as integers, and integers as reals too.
bool irc_has_attr(const irc_op *op, const char *name);
int64_t irc_attr_int(const irc_op *op, const char *name);
double irc_attr_real(const irc_op *op, const char *name);
const char *irc_attr_text(const irc_op *op, const char *name);
const irc_expr *irc_attr_expr(const irc_op *op, const char *name);
int irc_attr_count(const irc_op *op, const char *name); // of a list
int64_t irc_attr_int_item(const irc_op *op, const char *name, int index);
double irc_attr_real_item(const irc_op *op, const char *name, int index);
const char *irc_attr_text_item(const irc_op *op, const char *name, int index);
const irc_dim *irc_attr_dim(const irc_op *op, const char *name);
const irc_dim *irc_attr_dim_item(const irc_op *op, const char *name, int index);
const char *irc_attr_name(const irc_op *op, int index); // null past the last
// "bool", "int", "real", "text", "dim", "expr", "data" or "list"; empty where there is no such attribute or item.
const char *irc_attr_kind(const irc_op *op, const char *name);
const char *irc_attr_kind_item(const irc_op *op, const char *name, int index);

// The dense, row-major elements of a weight or a core.constant; null for any other value. They last until the end of
// the pass, or until the value is no longer used.
const void *irc_constant_data(const irc_value *value);
// Whether the element at this offset is known now, as those of a weight, a fill and a constant shape are.
bool irc_constant_element(const irc_value *value, int64_t offset, double *element);
// All the elements of any such value, or null. They last until the end of the pass, or the next irc_apply.
const void *irc_known_data(const irc_value *value);

// Reports an error at the op's place in the program, and returns false.
bool irc_op_error(const irc_op *op, const char *format, ...) IRC_PRINTF(2, 3);

// ---- Patterns

// Offers the pattern each op that has one of the blank-separated `op_names`, or every op if that is null, in program
// order. It removes dead code and goes round again until the pattern declines them all. A pattern that edits and then
// declines is an error, and so is one that never settles.
bool irc_apply(irc_module *module, const char *op_names, irc_pattern *pattern, void *context);
// The same for one round.
bool irc_apply_once(irc_module *module, const char *op_names, irc_pattern *pattern, void *context);
// Returns false, and keeps the reason for `irc --why-not`.
bool irc_decline(irc_rewriter *rewriter, const char *format, ...) IRC_PRINTF(2, 3);
// The op that defines `value`, if it has one of these names. Otherwise null, with the reason kept as by irc_decline.
irc_op *irc_match(irc_rewriter *rewriter, const irc_value *value, const char *op_names);

// The count and the array that a function takes, from the items: irc_build_op(r, "pd_op.add", IRC_VALUES(x, y), NULL).
#define IRC_ARRAY(type, ...)                                                                                           \
    (int)(sizeof((type[]){__VA_ARGS__}) / sizeof(type)), (type[]) { __VA_ARGS__ }
#define IRC_VALUES(...) IRC_ARRAY(irc_value *, __VA_ARGS__)
#define IRC_REALS(...) IRC_ARRAY(double, __VA_ARGS__)
#define IRC_DIMS(...) IRC_ARRAY(const irc_dim *, __VA_ARGS__)

// Builds a pd_op, or an op of a plugin, infers its types and returns its first result. Only before the lowering, or in
// an op's own. `attributes` is null or a printf format for IR text, such as "axis:[%d], keepdim:true"; %a keeps a real
// exact. A constant operand at the end, such as that axis, may be given as an attribute.
irc_value *irc_build_op(irc_rewriter *rewriter, const char *name, int operand_count, irc_value *const *operands,
                        const char *attributes, ...) IRC_PRINTF(5, 6);
// The replacement must have the value's type. It may be computed from the value, by ops that stand just after that.
bool irc_replace_uses(irc_rewriter *rewriter, irc_value *value, irc_value *replacement);
// Replaces the op's first result, and erases the op if no other is used.
bool irc_replace_op(irc_rewriter *rewriter, irc_op *op, irc_value *replacement);
// The op's results must be unused.
bool irc_erase_op(irc_rewriter *rewriter, irc_op *op);

// ---- Editing

// Rewriters for a pass that has no pattern. They last as long as the module, and stay in place if the op is erased.
irc_rewriter *irc_rewriter_at(irc_module *module, irc_side side, irc_op *op);
irc_rewriter *irc_rewriter_at_end(irc_module *module);

// Copies the tensor. Before the lowering the result is a parameter with a name of its own, and then a core.constant.
irc_value *irc_build_constant(irc_rewriter *rewriter, const irc_tensor *tensor);

// Before the lowering, the next three may change types. A program need not make sense between such edits, so the types
// and known elements that follow from them are inferred only by irc_infer or at the end of the pass. They overrule the
// types that the model declares. After the lowering, and within that of an op, every type must stay.
bool irc_set_operand(irc_rewriter *rewriter, irc_op *op, int index, irc_value *value);
// `attributes` is as for irc_build_op. Those that it does not name stay.
bool irc_set_attrs(irc_rewriter *rewriter, irc_op *op, const char *attributes, ...) IRC_PRINTF(3, 4);
// Gives a parameter or a core.constant a copy of the tensor, for all its users.
bool irc_set_data(irc_rewriter *rewriter, irc_value *weight, const irc_tensor *tensor);
bool irc_infer(irc_module *module);

irc_mapping *irc_new_mapping(irc_module *module);
// After the lowering the two must have one type, but for extents that change from turn to turn of a loop.
bool irc_map_value(irc_mapping *mapping, irc_value *from, irc_value *to);
irc_value *irc_mapped(const irc_mapping *mapping, irc_value *value); // the value itself where it has no entry
// Copies the op and its blocks. The copy uses mapped values, and its results are entered for those of the op.
// `mapping` may be null.
irc_op *irc_clone_op(irc_rewriter *rewriter, irc_op *op, irc_mapping *mapping);

// ---- Inputs, outputs and parameters

// The value of an output is its operand, and that of the others their result. Parameters are gone after the lowering.
irc_op *irc_next_input(irc_module *module, const irc_op *after);
irc_op *irc_next_output(irc_module *module, const irc_op *after);
irc_op *irc_next_parameter(irc_module *module, const irc_op *after);
const char *irc_name_in_model(const irc_op *op); // of one of those; empty for any other op

// A new input or output is the last, and any op may use a new input or parameter. An extent of -1 is open.
irc_value *irc_add_input(irc_rewriter *rewriter, const char *name, irc_dtype dtype, int rank, const int64_t *extents);
irc_op *irc_add_output(irc_rewriter *rewriter, const char *name, irc_value *value);
irc_value *irc_add_parameter(irc_rewriter *rewriter, const char *name, const irc_tensor *tensor);
// An input or a parameter must be unused, and one output must remain. An unused parameter also goes as dead code.
bool irc_remove_from_model(irc_rewriter *rewriter, irc_op *op);

// ---- Branches and loops

// An `if` takes a condition and has two blocks, which yield its results. A `while` takes a condition and the first
// values of its arguments, and its one block yields the next of each, the condition first. Its results are the last.
int irc_block_count(const irc_op *op);
irc_op *irc_next_in_block(const irc_op *op, int block, const irc_op *after); // the yield is left out
irc_op *irc_yield_of(const irc_op *op, int block);
irc_value *irc_loop_argument(const irc_op *loop, int index);
irc_op *irc_parent_op(const irc_op *op); // null in the outermost block

// Fills a block of `op` through `inside`, and calls irc_yield. Returns false after an error.
typedef bool irc_body(irc_rewriter *inside, irc_op *op, void *context);
irc_op *irc_build_if(irc_rewriter *rewriter, irc_value *condition, irc_body *then, irc_body *otherwise, void *context);
// The extents of what it carries may change from turn to turn only in a pass before the lowering.
irc_op *irc_build_while(irc_rewriter *rewriter, irc_value *condition, int count, irc_value *const *initial,
                        irc_body *body, void *context);
bool irc_yield(irc_rewriter *inside, int count, irc_value *const *values);

// ---- Extents and inference

const irc_dim *irc_dim_constant(const irc_op *any, int64_t value);
// The position along loop `axis` of a core op, which runs from 0 up to `extent`.
const irc_dim *irc_dim_index(int axis, const irc_dim *extent);
const irc_dim *irc_dim_add(const irc_dim *a, const irc_dim *b);
const irc_dim *irc_dim_sub(const irc_dim *a, const irc_dim *b);
const irc_dim *irc_dim_mul(const irc_dim *a, const irc_dim *b);
const irc_dim *irc_dim_div(const irc_dim *a, const irc_dim *b); // rounds down
const irc_dim *irc_dim_min(const irc_dim *a, const irc_dim *b);
const irc_dim *irc_dim_max(const irc_dim *a, const irc_dim *b);
bool irc_dim_is_constant(const irc_dim *dim, int64_t *value); // `value` may be null
const char *irc_dim_text(const irc_dim *dim);                 // as "2*x.0"

// Copies the value's extents, and returns their number.
int irc_shape(const irc_value *value, const irc_dim *extents[IRC_MAX_RANK]);
// For an irc_inference alone, as are the next two.
bool irc_set_result(irc_op *op, int index, irc_dtype dtype, int rank, const irc_dim *const *extents);
// An error if it is provably false, and a check at run time unless it is provably true. In the message, {0} and {1}
// stand for a and b, and {{ for a brace.
bool irc_require_equal(irc_op *op, const irc_dim *a, const irc_dim *b, const char *message);
bool irc_require_at_most(irc_op *op, const irc_dim *a, const irc_dim *b, const char *message);

// ---- Core ops: only after the lowering, or in an op's own

// `body` at each position. Loop k runs over extents[k].
irc_value *irc_build_map(irc_rewriter *rewriter, int rank, const irc_dim *const *extents, const irc_expr *body);
// `body` combined by "add", "mul", "min" or "max" over the loops of `space`, which are numbered on from `rank`.
irc_value *irc_build_reduce(irc_rewriter *rewriter, const char *combiner, int rank, const irc_dim *const *extents,
                            int space_rank, const irc_dim *const *space, const irc_expr *body);

// An attribute that is an expression, or else a list of dims: {"body", e} or {"space", NULL, IRC_DIMS(n)}.
typedef struct {
    const char *name;
    const irc_expr *expr;
    int count;
    const irc_dim *const *dims;
} irc_formula;
#define IRC_FORMULAS(...) IRC_ARRAY(irc_formula, __VA_ARGS__)

// Builds any of these, where `dtype` and `extents` are those of its first result, if it has one. What its expressions
// load need not be among the operands. Extents that must agree, and cannot be proved to, are checked at run time.
//
//   name          operands           formulas                  attributes
//   core.map                         body
//   core.reduce                      space body [epilogue]     combiner
//   core.scan                        body                      combiner [axis]
//   core.scatter                     base space target body    ordered
//   core.sieve                       base space body
//   core.sort     keys                                         [descending]
//   core.matmul   x y                [epilogue]
//   core.conv     x filter           pads [epilogue]           strides dilations groups
//   core.rnn      x state 4 weights                            mode
//   core.view     x
//   core.check                       operands                  relation message
//   core.read     x
//   core.draw
//
// The last two bind new symbols, which their attribute "symbols" lists. ir/core/core.h defines each op.
irc_op *irc_build_core(irc_rewriter *rewriter, const char *name, int operand_count, irc_value *const *operands,
                       irc_dtype dtype, int rank, const irc_dim *const *extents, int formula_count,
                       const irc_formula *formulas, const char *attributes, ...) IRC_PRINTF(10, 11);
// Has kernel selection give a core.matmul, core.conv or core.rnn the kernel of this name, on the devices that the
// kernel is for. Where it does not apply, a warning says why and the cheapest is taken.
bool irc_choose_kernel(irc_rewriter *rewriter, irc_op *op, const char *kernel);

// Replaces an expression attribute, such as a "body" or an "epilogue".
bool irc_op_set_expr(irc_rewriter *rewriter, irc_op *op, const char *name, const irc_expr *expr);

// The element at a position, which must lie within the tensor. Only `irc --check` tests that.
const irc_expr *irc_expr_load(irc_value *tensor, int rank, const irc_dim *const *position);
// The same, where the position is computed: an i64 for each axis.
const irc_expr *irc_expr_gather(irc_value *tensor, int rank, const irc_expr *const *position);
// The element at the point being computed, where the result has the tensor's extents.
const irc_expr *irc_load_element(irc_value *tensor);
const irc_expr *irc_expr_dim(irc_rewriter *rewriter, const irc_dim *dim); // an i64
const irc_expr *irc_expr_constant(irc_rewriter *rewriter, irc_dtype dtype, double value);
// In an epilogue the total, in a scatter's body the element that it replaces, and in a sieve's the number kept so far.
const irc_expr *irc_expr_result(irc_rewriter *rewriter, irc_dtype dtype);
// A number of the dtype that arithmetic on `other` is done in: its own, or f32 for a 16-bit float.
const irc_expr *irc_expr_like(const irc_expr *other, double value);
const irc_expr *irc_expr_cast(const irc_expr *a, irc_dtype dtype);
// A kind is named as in IR text: "exp", "sqrt", "abs"; "add", "div", "max", "lt". Two arguments must have one dtype.
const irc_expr *irc_expr_unary(const char *kind, const irc_expr *a);
const irc_expr *irc_expr_binary(const char *kind, const irc_expr *a, const irc_expr *b);
// Evaluates only the side that is taken, so it can protect a load.
const irc_expr *irc_expr_guard(const irc_expr *condition, const irc_expr *then, const irc_expr *otherwise);
const irc_expr *irc_expr_replace(const irc_expr *expr, const irc_expr *part, const irc_expr *replacement);

const char *
irc_expr_kind(const irc_expr *expr); // the kinds above, "load", "constant", "dim", "cast", "result" and more
irc_dtype irc_expr_dtype(const irc_expr *expr);
const irc_expr *irc_expr_arg(const irc_expr *expr, int index);  // null past the last
irc_value *irc_expr_tensor(const irc_expr *load);               // null for any other kind
bool irc_expr_is_constant(const irc_expr *expr, double *value); // `value` may be null

// ---- Passes on the plan: the instructions that `irc --emit plan` prints, by their indices there

// For a pass after "make_plan". When that ends, irc checks that each instruction reads what it did before, and that no
// two streams race.
irc_plan *irc_plan_of(irc_module *module);

int irc_plan_length(const irc_plan *plan);
const char *irc_instr_kind(const irc_plan *plan, int index); // "launch", "call", "upload", "wait", "sync" and so on
irc_op *irc_instr_op(const irc_plan *plan, int index);       // to be read only; null for a segment or an event
int irc_instr_stream(const irc_plan *plan, int index);       // -1 on the host
int irc_instr_reads(const irc_plan *plan, int index, int operand); // a slot's number, or -1 past the last
int irc_instr_writes(const irc_plan *plan, int index);             // a slot's number, or -1

// Launches, calls, copies, reservations and events may move among each other. `to` is the index afterwards.
bool irc_plan_move(irc_plan *plan, int from, int to);
bool irc_plan_set_stream(irc_plan *plan, int index, int stream);
// Adds a record after one instruction and a wait before another, so two to the indices from `later` on.
bool irc_plan_add_wait(irc_plan *plan, int earlier, int later);
bool irc_plan_erase(irc_plan *plan, int index); // a record or a wait
// Gives what the instruction writes another slot of the arena, or a new one for -1. Its readers follow.
bool irc_plan_set_slot(irc_plan *plan, int index, int slot);

// ---- Own kernels, which are compiled into model.bin

// `name` is that of a function in each source. Without CUDA the kernel runs on the host, and without C on a GPU alone.
// `operands` are blank-separated names. Both functions take a pointer to each operand and to the result, then the
// integers as int64_t and the reals as double, and between them write every element of the result.
// - The C function then takes `first` and `end`, and does the tasks between them, on one of the run's threads.
// - The CUDA kernel is launched with a block of 256 threads for each task.
void irc_add_kernel(irc_registry *registry, const char *name, const char *operands, const char *c_source,
                    const char *cuda_source);
// Defines `name` as the text of a file, which is read when the plugin is built.
#define IRC_SOURCE_FILE(name, path)                                                                                    \
    __asm__(".pushsection .rodata\n" #name ": .ascii \"#line 1 \\\"" path "\\\"\\n\"\n.incbin \"" path                 \
            "\"\n.byte 0\n.popsection");                                                                               \
    extern const char name[] __asm__(#name) __attribute__((visibility("hidden")))
// Builds a call of it, and returns the result. Only where core ops may be built.
irc_value *irc_build_kernel(irc_rewriter *rewriter, const char *name, int operand_count, irc_value *const *operands,
                            irc_dtype dtype, int rank, const irc_dim *const *extents, const irc_dim *tasks,
                            int integer_count, const irc_dim *const *integers, int real_count, const double *reals);

#ifdef __cplusplus
}
#endif
#endif
