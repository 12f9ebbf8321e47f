// The order of the passes. A file may add further ones, as a kernel with a pass of its own does.
#include "passes/kernel.h"
#include "passes/manager.h"

// clang-format off
#define RUN(stage, pass, conditions, ...) {#pass, pass, STAGE_##stage, conditions, .description = __VA_ARGS__}
#define SELECT(run, pass, conditions, text) {#pass, run, STAGE_KERNELS, conditions, .description = text}
static const Step pipeline[] = {
    RUN(IR,      remove_mutation,    NEEDED,          "turns in-place ops into SSA, through nested blocks", verify_with_digits),
    RUN(CORE,    choose_outputs,     NEEDED,          "orders the outputs, and applies --fetch", verify_with_digits),
    RUN(CORE,    lower_to_core,      NEEDED,          "replaces each pd_op by core ops"),
    RUN(CORE,    fold_constants,     ALWAYS,          "computes what depends on constants alone"),
    RUN(CORE,    merge_duplicates,   AT_O2,           "merges equal ops, and drops repeated checks"),
    RUN(CORE,    hoist_invariants,   AT_O2,           "moves out of a loop what every turn would repeat"),
    RUN(CORE,    choose_layouts,     AT_O2,           "sinks transposes until they cancel"),
    RUN(CORE,    fuse,               AT_O2,           "inlines maps, and makes them epilogues"),
    RUN(CORE,    fold_scales,        AT_O2,           "moves constant scales and shifts into weights"),
    RUN(CORE,    merge_convs,        AT_O2,           "makes one conv of several that are added"),
    SELECT(select_own_kernels, select_recurrences, NEEDED,          "makes each recurrent layer a library call or a loop"),
    RUN(KERNELS, quantise,           ON_CPU,          "applies --precision int8"),
    RUN(KERNELS, narrow_weights,     ALWAYS,          "applies --weights"),
    SELECT(select_own_kernels, use_integers,    AT_O2 | ON_CPU,  "gives quantised products the integer kernels"),
    SELECT(select_own_kernels, use_bf16,        ON_CPU,          "applies --precision bf16"),
    SELECT(select_own_kernels, decode_weights,  ALWAYS,          "has products decode narrow weights as they read them"),
    SELECT(select_kernels, select_cpu_kernels, NEEDED | ON_CPU, "picks a template and a tile for each product"),
    RUN(KERNELS, carry_shifts,       AT_O2 | ON_GPU,  "moves an activation's shift past the product that would round it"),
    RUN(KERNELS, merge_matmuls,      AT_O2 | ON_GPU,  "makes one matmul of several that share their input"),
    SELECT(select_own_kernels, generate_convs,    AT_O2 | ON_GPU, "makes kernels of the convs that wait for memory"),
    SELECT(select_own_kernels, generate_products, AT_O2 | ON_GPU, "makes kernels of the small matmuls and convs"),
    SELECT(select_kernels, select_gpu_kernels, NEEDED | ON_GPU, "picks a library call or loops for each product"),
    RUN(KERNELS, fold_constants,     ALWAYS,          "packs the constant weights"),
    RUN(KERNELS, hoist_invariants,   AT_O2,           "packs other weights before the loop that uses them"),
    RUN(KERNELS, append_in_place,    AT_O2,           "writes only the new rows of a cache that is fed back"),
    RUN(KERNELS, fuse,               AT_O2,           "joins the packing of other weights to what computes them"),
    RUN(KERNELS, merge_duplicates,   AT_O2,           "merges weights that are packed alike"),
    RUN(KERNELS, form_gpu_groups,    AT_O2 | ON_GPU,  "makes groups of softmaxes, norms and attention"),
    SELECT(select_own_kernels, fuse_rows,       AT_O2 | ON_GPU,  "makes a softmax or a norm one kernel"),
    SELECT(select_own_kernels, fuse_attention,  AT_O2 | ON_GPU,  "makes one kernel of two matmuls and the softmax between them"),
    SELECT(select_own_kernels, dissolve_groups, NEEDED | ON_GPU, "takes apart the groups that no kernel has taken"),
    RUN(KERNELS, split_sums,         AT_O2 | ON_GPU,  "shares a long reduction with few results among more blocks"),
    RUN(KERNELS, form_gpu_groups,    AT_O2 | ON_GPU,  "groups what joins those parts with a reduction that it needs"),
    SELECT(select_own_kernels, fuse_rows,       AT_O2 | ON_GPU,  "makes one kernel of each"),
    SELECT(select_own_kernels, dissolve_groups, NEEDED | ON_GPU, "takes apart the others"),
    RUN(KERNELS, fuse,               AT_O2 | ON_GPU,  "joins maps to those kernels"),
    RUN(KERNELS, repeat_maps,        AT_O2 | ON_GPU,  "has each user of a cheap map compute it anew"),
    RUN(KERNELS, split_attention,    AT_O2 | ON_GPU,  "shares the keys of a decoding step among more blocks"),
    RUN(KERNELS, sort_scatters,      AT_O2 | ON_GPU,  "sorts updates that may collide, so that each target has a thread"),
    RUN(KERNELS, lower_precision,    ON_GPU,          "applies --precision"),
    RUN(KERNELS, make_views,         AT_O2,           "turns plain copies into views"),
    RUN(KERNELS, join_pieces,        AT_O2 | ON_CPU,  "stores the pieces of a concat where they belong in it"),
    RUN(KERNELS, read_in_place,      AT_O2 | ON_CPU,  "lets products read slices and transposes where they lie"),
    RUN(KERNELS, form_cpu_groups,    AT_O2 | ON_CPU,  "runs chains of kernels a tile at a time"),
    RUN(KERNELS, keep_loops,         AT_O2 | ON_GPU,  "takes the host out of loops that the GPU's data steers"),
    RUN(KERNELS, choose_places,      NEEDED | ON_GPU, "puts each value on the host or the GPU, and adds copies"),
    RUN(KERNELS, form_chains,        AT_O2 | ON_GPU,  "makes one launch of generated convs that follow one another"),
    RUN(PLAN,    make_plan,          NEEDED,          "gives values their memory, and makes the list of instructions", verify_plan),
};
// clang-format on

// NOLINTNEXTLINE(bugprone-reserved-identifier)
extern Extension *const __start_irc_extensions[] LINKER_MADE, *const __stop_irc_extensions[] LINKER_MADE;

irc_registry built_in_registry(Arena *arena) {
    irc_registry registry = {.arena = arena};
    add_ops(&registry, __start_irc_ops, __stop_irc_ops);
    for (int i = 0; i < COUNT(pipeline); i++)
        PUSH(arena, registry.pipeline, pipeline[i]);
    for (Extension *const *extend = __start_irc_extensions; extend < __stop_irc_extensions; extend++)
        (*extend)(&registry);
    return registry;
}
