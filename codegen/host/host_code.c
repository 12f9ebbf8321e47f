// Compiles the plan's kernels for the host. Each is built as an LLVM module of its own; those that come out the same
// are compiled once, and the distinct ones side by side. A template is linked in only then, since it is large.
#include "codegen/host/group_code.h"
#include "codegen/host/link.h"
#include "codegen/own_kernels.h"
#include "kernels/abi.h"

#include <assert.h>
#include <llvm-c/Analysis.h>
#include <llvm-c/BitReader.h>
#include <llvm-c/BitWriter.h>
#include <llvm-c/Linker.h>
#include <llvm-c/Target.h>
#include <llvm-c/TargetMachine.h>
#include <llvm-c/Transforms/PassBuilder.h>
#include <pthread.h>
#include <xxhash.h>

// The code is vectorised already. What remains is to fold the constants in, unroll the tiles and tidy the loops.
#define TIDY "sroa,early-cse<memssa>,instcombine<no-verify-fixpoint>,simplifycfg"
static const char pipeline[] = "always-inline,globaldce,function(" TIDY ",loop-mssa(loop-rotate,licm),"
                               "loop(indvars,loop-deletion,loop-unroll-full)," TIDY ",loop-mssa(licm),"
                               "loop-unroll<O2;no-partial;no-runtime>," TIDY ",loop-mssa(licm),adce)";

// Bitcode and objects are far larger than the code that they come to, so only one batch of them is held at a time.
enum { MAX_COMPILER_THREADS = 16, BATCH_UNITS = 512 };

// All that a kernel's code follows from.
typedef struct {
    XXH128_hash_t digest; // of the bitcode that is generated for it
    const Embedded *template;
    size_t argument_bytes;
} Identity;

typedef struct {
    const Op *op; // the first that needs it
    Identity identity;
    unsigned features;
    LLVMMemoryBufferRef bitcode, object; // the second is text, in a listing
    char *error;
    uint32_t entry;
} Unit;

typedef struct {
    const CpuTarget *cpu;
    Listing listing;
    KernelKinds kernels;
    VEC(Unit *) units;
    Map seen; // by their identity
    Progress *progress;
    pthread_mutex_t lock;
    int started, done, linked; // numbers of units
} Batch;

static const char *triple_of(const CpuTarget *cpu) {
    return cpu->architecture == ARCH_X86_64 ? "x86_64-unknown-linux-gnu" : "aarch64-unknown-linux-gnu";
}

static void initialize_llvm(void) {
    LLVMInitializeX86TargetInfo();
    LLVMInitializeX86Target();
    LLVMInitializeX86TargetMC();
    LLVMInitializeX86AsmPrinter();
    LLVMInitializeAArch64TargetInfo();
    LLVMInitializeAArch64Target();
    LLVMInitializeAArch64TargetMC();
    LLVMInitializeAArch64AsmPrinter();
}

static LLVMModuleRef parse_bitcode(LLVMContextRef context, const void *bytes, size_t size) {
    LLVMMemoryBufferRef buffer = LLVMCreateMemoryBufferWithMemoryRange(bytes, size, "kernel", false);
    LLVMModuleRef unit = NULL;
    LLVMParseBitcodeInContext2(context, buffer, &unit);
    LLVMDisposeMemoryBuffer(buffer);
    return unit;
}

static const Embedded *template_for(const KernelKind *kind, const CpuTarget *cpu, Arena *arena) {
    return find_embedded(
        kind->template,
        arena_printf(arena, "%s-%d", cpu->architecture == ARCH_X86_64 ? "x86_64" : "aarch64", cpu->lanes));
}

// It reads no function's body.
static LLVMModuleRef parse_declarations(LLVMContextRef context, const Embedded *bitcode) {
    LLVMModuleRef unit = NULL;
    LLVMGetBitcodeModuleInContext2(
        context, LLVMCreateMemoryBufferWithMemoryRange((const char *)bitcode->bytes, bitcode->size, "template", false),
        &unit);
    return unit;
}

// Clang leaves its own CPU on a template's functions, and that would silently overrule the target machine.
static void aim_at_target(Emitter *e, LLVMValueRef function, unsigned features) {
    const char *const settings[][2] = {{"target-cpu", e->cpu->llvm_cpu},
                                       {"tune-cpu", e->cpu->llvm_tuning},
                                       {"target-features", llvm_features(e->cpu, features)},
                                       {"min-legal-vector-width", "512"},
                                       {"prefer-vector-width", "512"}};
    for (int i = 0; i < COUNT(settings); i++)
        LLVMAddTargetDependentFunctionAttr(function, settings[i][0], settings[i][1]);
    add_attribute(e, function, LLVMAttributeFunctionIndex, "nounwind", 0);
}

static Unit build_unit(const Instr *launch, const KernelKind *kind, const GroupCode *group, const CpuTarget *cpu,
                       KernelInfo *kernel) {
    Emitter e = {
        launch->op->module, cpu, launch, with_stored_loads(launch->op), kernel, .context = LLVMContextCreate()};
    Unit unit = {launch->op, .identity.template = kind ? template_for(kind, cpu, &e.scratch) : NULL};
    find_place(&e);
    e.builder = LLVMCreateBuilderInContext(e.context);
    e.i64 = LLVMInt64TypeInContext(e.context);
    e.pointer = LLVMPointerTypeInContext(e.context, 0);
    e.unit = LLVMModuleCreateWithNameInContext("kernel", e.context);
    if (kind)
        bind_template(&e, kind, parse_declarations(e.context, unit.identity.template));
    else if (group)
        emit_group(&e, group);
    else
        emit_loop_kernel(&e);
    unit.features = kernel->features;
    unit.bitcode = LLVMWriteBitcodeToMemoryBuffer(e.unit);
    unit.identity.digest = XXH3_128bits(LLVMGetBufferStart(unit.bitcode), LLVMGetBufferSize(unit.bitcode));
    unit.identity.argument_bytes =
        sizeof(KernelArg) * (size_t)(first_symbol(&e) + launch->symbols.count + kernel->scalars.count);
    LLVMDisposeBuilder(e.builder);
    LLVMContextDispose(e.context);
    arena_free(&e.scratch);
    return unit;
}

static LLVMModuleRef whole_module(const Unit *unit, const CpuTarget *cpu, LLVMContextRef context) {
    const Embedded *template = unit->identity.template;
    Emitter e = {.cpu = cpu, .context = context};
    e.unit = parse_bitcode(context, LLVMGetBufferStart(unit->bitcode), LLVMGetBufferSize(unit->bitcode));
    if (template) {
        LLVMModuleRef hooks = e.unit;
        e.unit = parse_bitcode(context, template->bytes, template->size);
        LLVMSetDataLayout(hooks, LLVMGetDataLayoutStr(e.unit));
        LLVMLinkModules2(e.unit, hooks);
    }
    for (LLVMValueRef function = LLVMGetFirstFunction(e.unit); function; function = LLVMGetNextFunction(function))
        if (!LLVMIsDeclaration(function))
            aim_at_target(&e, function, unit->features);
    LLVMValueRef entry = LLVMGetNamedFunction(e.unit, "kernel");
    add_attribute(&e, entry, 1, "noalias", 0);
    add_attribute(&e, entry, 1, "align", sizeof(KernelArg));
    add_attribute(&e, entry, 1, "dereferenceable", unit->identity.argument_bytes);
    return e.unit;
}

static LLVMMemoryBufferRef module_as_text(LLVMModuleRef module) {
    char *text = LLVMPrintModuleToString(module);
    LLVMMemoryBufferRef buffer = LLVMCreateMemoryBufferWithMemoryRangeCopy(text, strlen(text), "kernel");
    LLVMDisposeMessage(text);
    return buffer;
}

static void compile_unit(Unit *unit, LLVMTargetMachineRef machine, const Batch *batch) {
    LLVMContextRef context = LLVMContextCreate();
    LLVMModuleRef module = whole_module(unit, batch->cpu, context);
    LLVMTargetDataRef layout = LLVMCreateTargetDataLayout(machine);
    LLVMPassBuilderOptionsRef options = LLVMCreatePassBuilderOptions();
    LLVMSetTarget(module, triple_of(batch->cpu));
    LLVMSetModuleDataLayout(module, layout);
    if (!LLVMVerifyModule(module, LLVMReturnStatusAction, &unit->error)) {
        LLVMDisposeMessage(unit->error);
        unit->error = NULL;
        LLVMErrorRef failure = LLVMRunPasses(module, pipeline, machine, options);
        assert(!failure && "the pipeline's text is wrong");
        LLVMConsumeError(failure);
        LLVMCodeGenFileType form = batch->listing == LISTING_ASM ? LLVMAssemblyFile : LLVMObjectFile;
        if (batch->listing == LISTING_LLVM)
            unit->object = module_as_text(module);
        else
            LLVMTargetMachineEmitToMemoryBuffer(machine, module, form, &unit->error, &unit->object);
    }
    LLVMDisposePassBuilderOptions(options);
    LLVMDisposeTargetData(layout);
    LLVMContextDispose(context);
}

static Unit *next_unit(Batch *batch, bool finished_one) {
    pthread_mutex_lock(&batch->lock);
    batch->done += finished_one;
    if (batch->progress)
        batch->progress("kernel", batch->done, batch->units.count);
    Unit *unit = batch->started < batch->units.count ? batch->units.items[batch->started++] : NULL;
    pthread_mutex_unlock(&batch->lock);
    return unit;
}

static void *compile_units(void *context) {
    Batch *batch = context;
    LLVMTargetRef target = LLVMGetTargetFromName(batch->cpu->architecture == ARCH_X86_64 ? "x86-64" : "aarch64");
    LLVMTargetMachineRef machine = LLVMCreateTargetMachine(target, triple_of(batch->cpu), batch->cpu->llvm_cpu, "",
                                                           LLVMCodeGenLevelDefault, LLVMRelocPIC, LLVMCodeModelSmall);
    for (Unit *unit = next_unit(batch, false); unit; unit = next_unit(batch, true))
        compile_unit(unit, machine, batch);
    LLVMDisposeTargetMachine(machine);
    return NULL;
}

static void compile_batch(Batch *batch, int threads) {
    pthread_t helpers[MAX_COMPILER_THREADS];
    int started = 0;
    while (started + 1 < threads && started + 1 < batch->units.count - batch->linked &&
           started < MAX_COMPILER_THREADS && pthread_create(&helpers[started], NULL, compile_units, batch) == 0)
        started++;
    compile_units(batch);
    while (started)
        pthread_join(helpers[--started], NULL);
}

static Unit *unit_for(Batch *batch, const Instr *launch, GroupCode *group, KernelInfo *kernel) {
    for (int i = 0; group && i < group->callees.count; i++) {
        Callee *callee = &group->callees.items[i];
        callee->entry = &unit_for(batch, &callee->launch, NULL, &callee->kernel)->entry;
    }
    Unit built = build_unit(launch, kernel_of(batch->kernels, launch->op), group, batch->cpu, kernel);
    Unit *unit = map_find(&batch->seen, &built.identity, sizeof built.identity);
    if (unit) {
        LLVMDisposeMemoryBuffer(built.bitcode);
        return unit;
    }
    Arena *arena = &launch->op->module->arena;
    unit = NEW(arena, Unit, 1);
    *unit = built;
    map_put(arena, &batch->seen, &unit->identity, sizeof unit->identity, unit);
    PUSH(arena, batch->units, unit);
    return unit;
}

static void list_unit(const Unit *unit, Code *code) {
    Module *module = unit->op->module;
    const char *comment = code->listing == LISTING_LLVM ? ";" : code->cpu->architecture == ARCH_X86_64 ? "#" : "//";
    PUSH(&module->arena, code->listed,
         module_text(module, "%s %s <- %s\n%.*s\n", comment, unit->op->name, sources_text(unit->op),
                     (int)LLVMGetBufferSize(unit->object), LLVMGetBufferStart(unit->object)));
}

static bool link_unit(Unit *unit, Image *image) {
    const char *problem = image_add(image, LLVMGetBufferStart(unit->object), "kernel", &unit->entry);
    return !problem || op_error(unit->op, "%s", problem);
}

// Compiles the units that have been added since the last call, and moves their code into the image or the listing.
static bool finish_batch(Batch *batch, int threads, Module *module, Image *image, Code *code) {
    compile_batch(batch, threads);
    bool ok = !module->dims.overflowed || program_error(module, "its sizes are too large: they overflow 64 bits");
    for (; batch->linked < batch->units.count; batch->linked++) {
        Unit *unit = batch->units.items[batch->linked];
        if (ok && !unit->object)
            ok = op_error(unit->op, "this is a fault in irc: LLVM rejects the kernel: %s", unit->error);
        if (ok && (code->listing == LISTING_LLVM || code->listing == LISTING_ASM))
            list_unit(unit, code);
        else if (ok)
            ok = link_unit(unit, image);
        LLVMDisposeMemoryBuffer(unit->bitcode);
        LLVMDisposeMemoryBuffer(unit->object);
        LLVMDisposeMessage(unit->error);
    }
    return ok;
}

bool compile_host_code(const Plan *plan, const CpuTarget *cpu, int threads, Progress *progress, Code *code) {
    Module *module = plan->module;
    Batch batch = {cpu, code->listing, plan->kernels, .progress = progress, .lock = PTHREAD_MUTEX_INITIALIZER};
    KernelInfo *kernels = code->kernels = NEW(&module->arena, KernelInfo, plan->instrs.count);
    code->cpu = cpu;
    Unit **units = NEW(&module->arena, Unit *, plan->instrs.count);
    GroupCode **groups = NEW(&module->arena, GroupCode *, plan->instrs.count);
    Image image = image_create(module, cpu);
    bool ok = true;
    initialize_llvm();
    for (int i = 0; ok && i < plan->instrs.count; i++) {
        const Instr *instr = &plan->instrs.items[i];
        bool is_wanted = instr->kind == INSTR_LAUNCH && !runs_on_gpu(instr);
        groups[i] = is_wanted && is_group(instr->op) ? split_group(plan->kernels, instr) : NULL;
        if (is_wanted && own_kernel_of(instr->op))
            ok = add_own_code(&image, instr->op, &kernels[i]);
        else if (is_wanted)
            units[i] = unit_for(&batch, instr, groups[i], &kernels[i]);
        if (!ok || batch.units.count - batch.linked >= BATCH_UNITS || i == plan->instrs.count - 1)
            ok = finish_batch(&batch, threads, module, &image, code) && ok;
    }
    for (int i = 0; i < plan->instrs.count; i++) {
        if (units[i])
            kernels[i].entry = units[i]->entry;
        for (int j = 0; groups[i] && j < groups[i]->callees.count; j++)
            kernels[i].integers.items[j] =
                dim_constant(&module->dims, (int64_t)*groups[i]->callees.items[j].entry - kernels[i].entry);
    }
    unsigned features = 0;
    FOR_EACH (unit, batch.units)
        features |= (*unit)->features;
    code->cpu_needed = cpu_needed(&module->arena, cpu, features);
    code->image = image.bytes.items;
    code->image_size = (size_t)image.bytes.count;
    return ok;
}
