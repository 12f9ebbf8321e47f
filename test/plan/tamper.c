// Shows that the plan's checker and the stand-in GPU can fail.
//
//     tamper MODEL.ir wait|buffer|slot [FOLDER]
//
// It makes the GPU plan of a program without parameters, and spoils it in each possible way of one kind, one at a time:
// a wait is taken out, or a kernel's result or a slot of the arena is made one element short. For each it prints a
// number and whether the checker objects, and writes NUMBER.bin into FOLDER all the same.
#include "codegen/driver/command.h"
#include "ir/paddle/paddle.h"

static bool judge(const Compiled *compiled, int number, const char *folder) {
    printf("%d %s\n", number, check_plan(&compiled->plan) ? "passes" : "objects");
    if (!folder)
        return true;
    FILE *file = fopen(arena_printf(&compiled->plan.module->arena, "%s/%d.bin", folder, number), "wb");
    if (file)
        write_model((Compiled[PROGRAM_COUNT]){[PROGRAM_CUDA] = *compiled}, false, file);
    return file && fclose(file) == 0;
}

static bool spoil_instr(Compiled *compiled, int index, const char *kind, const char *folder) {
    Instr *instr = &compiled->plan.instrs.items[index], intact = *instr;
    Access shortened;
    if (text_equal(kind, "wait") && instr->kind == INSTR_WAIT) {
        // Recording an event that nothing awaits keeps the instructions' numbers.
        *instr = (Instr){INSTR_RECORD, .stream = instr->stream, .event = compiled->plan.instrs.count};
    } else if (text_equal(kind, "buffer") && instr->kind == INSTR_LAUNCH && runs_on_gpu(instr)) {
        shortened = instr->writes.items[0];
        shortened.bytes = dim_plus(shortened.bytes, -dtype_size(dtype(result(instr->op, 0))));
        instr->writes.items = &shortened;
    } else {
        return true;
    }
    bool ok = judge(compiled, index, folder);
    *instr = intact;
    return ok;
}

static bool spoil_slot(Compiled *compiled, Slot *slot, const char *folder) {
    FOR_EACH (size, slot->sizes)
        *size = dim_plus(*size, -(int64_t)sizeof(float));
    bool ok = !slot->sizes.count || judge(compiled, slot->id, folder);
    FOR_EACH (size, slot->sizes)
        *size = dim_plus(*size, sizeof(float));
    return ok;
}

static bool tamper(Module *module, irc_registry registry, const char *kind, const char *folder) {
    Options options = {registry, .optimize = true, .cpu = cpu_target_of_host(), .for_gpu = true, .streams = 4};
    if (!read_program(module, (irc_bytes){0}) || !verify_as_read(module) || !run_pipeline(module, &options, STAGE_PLAN))
        return false;
    Compiled compiled = {.plan = *plan_of(module)};
    bool ok = (!folder || (compile_host_code(&compiled.plan, options.cpu, 1, NULL, &compiled.code) &&
                           compile_gpu_code(&compiled.plan, (Architectures){(int[]){90}, 1, 1}, NULL, &compiled.code)));
    for (int i = 0; ok && i < compiled.plan.instrs.count; i++)
        ok = spoil_instr(&compiled, i, kind, folder);
    for (int i = 0; ok && text_equal(kind, "slot") && i < compiled.plan.slots.count; i++)
        ok = spoil_slot(&compiled, compiled.plan.slots.items[i], folder);
    return ok;
}

int main(int argc, char **argv) {
    if (argc < 3)
        return 2;
    Arena arena = {0};
    irc_registry registry = built_in_registry(&arena);
    Module *module = module_create(argv[1], &paddle_dialect, &registry.ops);
    bool ok = tamper(module, registry, argv[2], argc > 3 ? argv[3] : NULL);
    module_destroy(module);
    arena_free(&arena);
    return !ok;
}
