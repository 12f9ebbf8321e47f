// Compiles the plan's GPU kernels with NVRTC, which is opened only now, so irc runs on machines that lack it.
// All go into one program, since starting NVRTC costs as much as a kernel.
#include "codegen/cuda/source.h"

#include <dlfcn.h>
#include <nvrtc.h>

// clang-format off
#define NVRTC_FUNCTIONS(X) \
    X(nvrtcCreateProgram) X(nvrtcDestroyProgram) X(nvrtcCompileProgram) X(nvrtcGetErrorString) \
    X(nvrtcGetProgramLogSize) X(nvrtcGetProgramLog) X(nvrtcGetPTXSize) X(nvrtcGetPTX) X(nvrtcGetCUBINSize) \
    X(nvrtcGetCUBIN) X(nvrtcGetNumSupportedArchs) X(nvrtcGetSupportedArchs)
// clang-format on

typedef struct {
#define X(name) __typeof__(name) *name; // NOLINT(bugprone-macro-parentheses)
    NVRTC_FUNCTIONS(X)
#undef X
} Nvrtc;

// A kernel's parameters may take 32764 bytes.
enum { MAX_PARAMETERS = 32764 / 8 };

enum { MAX_VARIANTS = 8 };

// Returns what went wrong, or null. The library stays loaded.
static const char *open_nvrtc(Nvrtc *nvrtc) {
    static const char *const paths[] = {"libnvrtc.so.13", CUDA_ROOT "/lib64/libnvrtc.so.13",
                                        CUDA_ROOT "/lib/libnvrtc.so.13"};
    void *library = NULL;
    for (int i = 0; i < COUNT(paths) && !library; i++)
        library = dlopen(paths[i], RTLD_NOW | RTLD_LOCAL);
    bool is_whole = library != NULL;
#define X(name) is_whole = is_whole && (nvrtc->name = (__typeof__(name) *)dlsym(library, #name));
    NVRTC_FUNCTIONS(X)
#undef X
    return is_whole ? NULL
                    : "compiling for a GPU needs libnvrtc.so.13; install the CUDA 13 toolkit or pip's "
                      "nvidia-cuda-nvrtc, and put "
                      "its folder on LD_LIBRARY_PATH";
}

const char *why_no_gpu_code(void) { return open_nvrtc(&(Nvrtc){0}); }

static bool check_architectures(Module *module, const Nvrtc *nvrtc, Architectures wanted) {
    int count = 0;
    nvrtc->nvrtcGetNumSupportedArchs(&count);
    int *known = NEW(&module->arena, int, count);
    nvrtc->nvrtcGetSupportedArchs(known);
    FOR_EACH (architecture, wanted) {
        const char *names = "";
        bool is_known = false;
        for (int i = 0; i < count; i++) {
            is_known |= known[i] == *architecture;
            names = text_append(&module->arena, names, ", ", module_text(module, "sm_%d", known[i]));
        }
        if (!is_known)
            return error_in_file(module, "irc", "NVRTC cannot compile for sm_%d; it knows %s", *architecture, names);
    }
    return true;
}

extern const Embedded cuda_prelude[], cuda_order[], cuda_staging[];

static void include_once(Source *program, Map *included, const Embedded *file) {
    if (map_add_bits(program->arena, included, file, 1))
        for (size_t i = 0; i < file->size; i++)
            PUSH(program->arena, program->text, (char)file->bytes[i]);
}

static bool stages_operands(const Op *op) { return has_trait(op, STAGES_OPERANDS | HAS_BODY); }

static void include_templates(Source *program, Map *included, KernelKinds kinds, const Op *op) {
    const KernelKind *kind = kernel_of(kinds, op);
    if (stages_operands(op))
        include_once(program, included, cuda_staging);
    if (IS_ANY_OF(op, OP_CORE_SCAN, OP_CORE_SORT))
        include_once(program, included, cuda_order);
    if (kind && kind->template)
        include_once(program, included, kind->template);
    FOR_EACH (block, op->blocks)
        for (const Op *member = (*block)->first; member->next; member = member->next)
            include_templates(program, included, kinds, member);
}

static void write_finishes(const Plan *plan, Source *program) {
    for (DType half = DT_F16; half <= DT_BF16; half++) {
        bool is_used = false;
        FOR_EACH (instr, plan->instrs)
            is_used |= instr->kind == INSTR_CALL && dtype(result(instr->op, 0)) == half;
        if (is_used)
            line(program, "FINISH(%s)", dtype_name(half));
    }
}

// Constants are literals, unless many kernels differ in nothing else; the rest of those share one that takes them as
// arguments. `variants` holds, for each such form, the sets of constants that have a kernel of their own.
static const char *kernel_text(Arena *scratch, Map *variants, const Instr *launch, KernelKinds kinds,
                               KernelInfo *kernel) {
    Arena *arena = &launch->op->module->arena;
    FOR_ALL (node, op_expr_nodes(launch->op))
        if ((*node)->kind == EXPR_CONSTANT && suits_argument(*node))
            PUSH(arena, kernel->scalars, *node);
    const char *general = cuda_kernel_text(scratch, launch, kinds, kernel);
    if (!kernel->scalars.count)
        return general;
    if (!map_find_text(variants, general))
        map_put_text(arena, variants, general, NEW(arena, Map, 1));
    Map *values = map_find_text(variants, general);
    const void *key = (const void *)kernel->scalars.items;
    size_t size = (size_t)kernel->scalars.count * sizeof(Expr *);
    if (values->count < MAX_VARIANTS)
        map_put(arena, values, key, size, launch);
    if (!map_find(values, key, size))
        return general;
    kernel->scalars.count = 0;
    return cuda_kernel_text(scratch, launch, kinds, kernel);
}

// Kernels that come out the same are written once. Null after an error.
static const char *write_program(const Plan *plan, KernelInfo *kernels) {
    Arena *arena = &plan->module->arena;
    Source program = {.arena = arena};
    Map names = {0}, variants = {0}, included = {0};
    FOR_EACH (instr, plan->instrs) {
        const OwnKernel *own = instr->kind == INSTR_LAUNCH && runs_on_gpu(instr) ? own_kernel_of(instr->op) : NULL;
        if (own && map_add_bits(arena, &included, own, 1))
            include_own_source(&program, own);
    }
    line(&program, "#define BLOCK %d", FORMAT_GPU_BLOCK);
    include_once(&program, &included, cuda_prelude);
    write_finishes(plan, &program);
    FOR_EACH (instr, plan->instrs)
        if (is_whole_turn(plan, instr) && map_add_bits(arena, &included, plan, 1))
            line(&program, "REPEAT_TURN");
    FOR_EACH (instr, plan->instrs) {
        KernelInfo *kernel = &kernels[instr - plan->instrs.items];
        if ((instr->kind != INSTR_LAUNCH && instr->kind != INSTR_CALL) || !runs_on_gpu(instr))
            continue;
        const KernelKind *kind = kernel_of(plan->kernels, instr->op);
        if (kind && kind->describe)
            kernel->integers = binding_of(kind, instr->op, NULL).own;
        if (instr->kind == INSTR_CALL)
            continue;
        include_templates(&program, &included, plan->kernels, instr->op);
        Arena scratch = {0};
        const char *text = kernel_text(&scratch, &variants, instr, plan->kernels, kernel);
        kernel->name = map_find_text(&names, text);
        if (!kernel->name) {
            // For profilers. Nothing that a model names gets into the program.
            kernel->name = arena_printf(arena, "%s_%zu",
                                        kernel->label ? kernel->label : strchr(instr->op->name, '.') + 1, names.count);
            map_put_text(arena, &names, text, kernel->name);
            line(&program, "\n%s %s%s", stages_operands(instr->op) ? "TILED_KERNEL" : "KERNEL", kernel->name, text);
        }
        arena_free(&scratch);
        if (2 * (instr->reads.count + 3) + kernel->integers.count + instr->symbols.count + kernel->scalars.count >
            MAX_PARAMETERS) {
            op_error(instr->op, "it has %d operands, which is more than a GPU kernel can take", instr->reads.count);
            return NULL;
        }
    }
    return arena_copy_text(arena, program.text.items, (size_t)program.text.count);
}

typedef nvrtcResult GetSize(nvrtcProgram, size_t *);
typedef nvrtcResult GetBytes(nvrtcProgram, char *);

static GpuImage take(Arena *arena, nvrtcProgram program, GetSize *get_size, GetBytes *get_bytes) {
    size_t size = 0;
    get_size(program, &size);
    char *bytes = arena_allocate(arena, size + 1);
    get_bytes(program, bytes);
    return (GpuImage){.bytes = bytes, .size = size};
}

static bool compile_for(Module *module, const Nvrtc *nvrtc, const char *source, int architecture, bool with_ptx,
                        Code *code) {
    Arena *arena = &module->arena;
    // Without --no-cache, NVRTC would start the driver.
    const char *options[] = {arena_printf(arena, "--gpu-architecture=sm_%d", architecture), "--std=c++17",
                             "--device-as-default-execution-space", "--no-cache", "--disable-warnings"};
    nvrtcProgram program = NULL;
    nvrtcResult status = nvrtc->nvrtcCreateProgram(&program, source, "kernels.cu", 0, NULL, NULL);
    if (status == NVRTC_SUCCESS)
        status = nvrtc->nvrtcCompileProgram(program, COUNT(options), options);
    for (int is_ptx = 0; status == NVRTC_SUCCESS && is_ptx <= with_ptx; is_ptx++) {
        GpuImage image = is_ptx ? take(arena, program, nvrtc->nvrtcGetPTXSize, nvrtc->nvrtcGetPTX)
                                : take(arena, program, nvrtc->nvrtcGetCUBINSize, nvrtc->nvrtcGetCUBIN);
        image.architecture = architecture;
        image.is_ptx = is_ptx;
        PUSH(arena, code->gpu_images, image);
    }
    if (status != NVRTC_SUCCESS)
        program_error(module, "NVRTC fails with %s: %.2000s", nvrtc->nvrtcGetErrorString(status),
                      program ? take(arena, program, nvrtc->nvrtcGetProgramLogSize, nvrtc->nvrtcGetProgramLog).bytes
                              : "");
    if (program)
        nvrtc->nvrtcDestroyProgram(&program);
    return status == NVRTC_SUCCESS;
}

bool compile_gpu_code(const Plan *plan, Architectures architectures, Progress *progress, Code *code) {
    Nvrtc nvrtc;
    const char *failure = open_nvrtc(&nvrtc);
    if (failure)
        return error_in_file(plan->module, "irc", "%s", failure);
    const char *source =
        check_architectures(plan->module, &nvrtc, architectures) ? write_program(plan, code->kernels) : NULL;
    int oldest = architectures.items[0];
    FOR_EACH (architecture, architectures)
        oldest = *architecture < oldest ? *architecture : oldest;
    bool ok = source != NULL;
    for (int i = 0; ok && code->listing != LISTING_CUDA && i < architectures.count; i++) {
        if (progress)
            progress("GPU architecture", i, architectures.count);
        // The PTX of the oldest serves every newer GPU that has no cubin.
        ok = compile_for(plan->module, &nvrtc, source, architectures.items[i], architectures.items[i] == oldest, code);
    }
    if (progress)
        progress("", 0, 0);
    if (ok && code->listing == LISTING_CUDA)
        PUSH(&plan->module->arena, code->listed, source);
    FOR_EACH (image, code->gpu_images)
        if (image->is_ptx && code->listing == LISTING_PTX)
            PUSH(&plan->module->arena, code->listed, image->bytes);
    return ok;
}
