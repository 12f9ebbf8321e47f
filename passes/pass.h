// What a pass is written with, built in or not. irc_pass.h is the part that stays the same from release to release.
#pragma once

#include "ir/core/core.h"
#include "passes/irc_pass.h"
#include "passes/target.h"

bool is_named(Strings names, const char *name);

typedef enum { STAGE_IR, STAGE_CORE, STAGE_KERNELS, STAGE_PLAN } Stage;

// When a step runs. One that is NEEDED cannot be disabled.
enum { ALWAYS = 0, AT_O2 = 1, ON_CPU = 2, ON_GPU = 4, NEEDED = 8 };

// A pass at one place in the pipeline. It leaves a module that verifies, or reports an error and returns false.
typedef struct {
    const char *name;
    irc_pass *run;
    Stage stage;
    int conditions;
    const char *description;
    irc_pass *verify; // in place of verify_module, where the program itself may still be at fault
    const char *plugin;
    void *context; // for `run`, which finds it in current_pass
} Step;
typedef VEC(Step) Steps;
const Step *find_step(Steps steps, const char *name);

typedef struct KernelKind KernelKind;
typedef VEC(const KernelKind *) KernelKinds;

// All that the compiler knows how to do.
struct irc_registry {
    Arena *arena;
    Map ops, ops_of_plugins; // by name: the kind, and the path of the plugin
    Steps pipeline;
    KernelKinds kernels;
    const char *plugin; // the one that is adding to it
    void *context;      // of that plugin: the passes and ops that it adds through irc_pass.h keep it
    bool failed;
};
// What a plugin adds takes the place of the built-in op, pass or kernel of the same name.
void add_ops(irc_registry *registry, const OpKind *const *first, const OpKind *const *end);
// Next to the first run of `other`, whose stage and device it takes.
void add_pass(irc_registry *registry, Step step, irc_side side, const char *other);
void add_kernel(irc_registry *registry, const KernelKind *kernel);
// Of an op that irc_add_op has added.
void *context_of_op(const Op *op);
// Starts Python on a file of passes, or takes those of a process that listens at the other end of a socket.
MUST_CHECK bool load_python_file(irc_registry *registry, const char *path);
MUST_CHECK bool load_python_at(irc_registry *registry, int socket);

// Starts the function in which a file adds its passes and kernels, whether it is part of irc or of a plugin.
extern const OpKind *const __start_irc_ops[] LINKER_MADE, *const __stop_irc_ops[] LINKER_MADE; // NOLINT(bugprone-*)
typedef void Extension(irc_registry *registry);
#ifdef IRC_BUILT_IN
#define EXTENSION(registry)                                                                                            \
    static Extension extend;                                                                                           \
    GATHERED(Extension *, irc_extensions, extension) = extend;                                                         \
    static void extend(irc_registry *registry)
#else
#define EXTENSION(registry)                                                                                            \
    static Extension extend;                                                                                           \
    IRC_PLUGIN_EXPORT const char irc_plugin_headers[] = IRC_HEADERS;                                                   \
    IRC_PLUGIN(all) { add_ops(all, __start_irc_ops, __stop_irc_ops), extend(all); }                                    \
    static void extend(irc_registry *registry)
#endif

// A pass that has just run. The module has been cleared of dead code and verified.
typedef struct {
    const char *name;
    int number;     // from 1, in the order of running
    double seconds; // that the pass itself took
} PassRun;

// Called after each pass. To stop the pipeline it reports an error and returns false.
typedef struct {
    bool (*after_pass)(Module *module, const PassRun *run, void *context);
    void *context;
} PassHook;

typedef enum { PRECISION_F32, PRECISION_TF32, PRECISION_F16, PRECISION_BF16, PRECISION_INT8 } Precision;
typedef enum { WEIGHTS_AS_GIVEN, WEIGHTS_F32, WEIGHTS_F16, WEIGHTS_BF16, WEIGHTS_INT8, WEIGHTS_INT4 } Weights;

// Who multiplies on a GPU.
typedef enum { PRODUCTS_BY_SIZE, PRODUCTS_BY_IRC, PRODUCTS_BY_LIBRARIES } Products;

typedef struct {
    irc_registry registry;
    bool optimize;
    const CpuTarget *cpu;
    bool for_gpu;
    int streams;
    Precision precision; // see precision_on_gpu
    Weights weights;
    Products products;
    struct Calibration *calibration; // for PRECISION_INT8
    Strings kept_in_f32;             // ops that these spare, as "conv2d" or "conv2d:12"
    Strings fetches;                 // the outputs to keep, by name or as %value; none means all
    Strings disabled;                // passes that the pipeline skips
    Strings explained;               // passes whose patterns say why they decline
    VEC(PassHook) hooks;
} Options;

// A GPU has no kernels for int8, and stays in f32.
static inline Precision precision_on_gpu(const Options *options) {
    return options->for_gpu && options->precision != PRECISION_INT8 ? options->precision : PRECISION_F32;
}

typedef struct {
    const char *name;
    const Options *options;
    void *context;
    int device;         // ON_CPU or ON_GPU: its own, if it is for one
    bool explains;      // the reasons of irc_decline are kept
    bool is_expanding;  // an op of a plugin, which may be replaced by ops of any dialect
    const char *reason; // the latest
} CurrentPass;
static inline CurrentPass *current_pass(Module *module) { return PASS_TABLE(module, CurrentPass); }
static inline const Options *options_of(Module *module) { return current_pass(module)->options; }

typedef enum { PLACE_HOST, PLACE_GPU } Place;
static inline Place place_of(const Value *value) { return value->memory ? PLACE_GPU : PLACE_HOST; }
static inline void set_place(Value *value, Place place) { value->memory = place == PLACE_GPU ? "gpu" : NULL; }

// As irc_apply_once, from the last op to the first.
bool apply_backwards(Module *module, const char *op_names, irc_pattern *pattern, void *context);
void remove_dead_code(Module *module);
// Replaces every op whose kind has an `expand` by what that builds.
MUST_CHECK bool expand_ops(Module *module);

// For the files that implement irc_pass.h.

// The two enums have the same values, and a plugin may pass any integer.
static inline bool is_dtype(irc_dtype dtype) { return dtype >= IRC_BOOL && dtype <= IRC_F64; }
// Reports a mistake in the use of the interface at the op being worked on, unless an earlier one explains it.
// Where there is no such op, it stands at `location`.
bool misuse_at(Module *module, Location location, const char *format, ...) PRINTF_LIKE(3, 4);
#define misuse(module, ...) misuse_at(module, (Location){0}, __VA_ARGS__)
// Both take blank-separated names. A misspelt one is reported, since it would otherwise just never match.
MUST_CHECK bool are_op_names(Module *module, const char *names);
bool has_name(const Op *op, const char *names);
MUST_CHECK bool take_shape(Module *module, int rank, const Dim *const *dims, Shape *shape);
