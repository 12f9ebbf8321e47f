#include "runtime/model.h"
#include "tools/irrun/parts.h"

static void print_size(const char *label, size_t bytes, const char *remark) {
    static const char *const units[] = {"bytes", "KiB", "MiB", "GiB"};
    int unit = 0;
    while (unit < 3 && bytes >> 10 * (unit + 1))
        unit++;
    printf("%s%.*f %s%s\n", label, unit > 0, (double)bytes / (double)(1 << 10 * unit), units[unit], remark);
}

static void print_tensors(const irc_model *model, bool are_outputs) {
    puts(are_outputs ? "outputs:" : "inputs:");
    for (int i = 0; i < (are_outputs ? irc_output_count : irc_input_count)(model); i++) {
        irc_tensor type = (are_outputs ? irc_output_type : irc_input_type)(model, i);
        fputs("    ", stdout);
        print_visibly((are_outputs ? irc_output_name : irc_input_name)(model, i), stdout);
        printf(": %s[", irc_dtype_name(type.dtype));
        for (int axis = 0; axis < type.rank; axis++) {
            fputs(axis ? ", " : "", stdout);
            print_visibly((are_outputs ? irc_output_extent : irc_input_extent)(model, i, axis), stdout);
        }
        puts("]");
    }
}

// A register that instructions compute starts at zero, so only the sizes that are constants count.
static void print_arena(const Program *program, bool on_gpu) {
    size_t fixed = 0;
    bool grows = false;
    for (const FileSlot *slot = program->slots.items; slot < program->slots.items + program->slots.count; slot++) {
        if (slot->is_on_gpu != on_gpu || slot->kind < FILE_SLOT_ARENA)
            continue;
        size_t bytes = slot->kind == FILE_SLOT_ARENA ? (size_t)program->registers.items[slot->size] : 0;
        fixed += bytes;
        grows |= !bytes;
    }
    print_size(on_gpu ? "    arena on the GPU: " : "    arena: ", fixed,
               grows ? " fixed, and a part that is sized at run time" : "");
}

static void print_program(const Program *program, bool is_for_gpu) {
    fputs("target ", stdout);
    for (size_t i = 0; i < program->gpu_images.count; i++) {
        const FileGpuImage *image = &program->gpu_images.items[i];
        printf("cuda:%s_%u, ", image->is_ptx ? "compute" : "sm", image->architecture);
    }
    printf("%s %s:\n", !is_for_gpu ? "cpu" : program->gpu_images.count ? "on a host" : "cuda, on a host", program->cpu);
    size_t scratch = 0;
    for (size_t i = 0; i < program->launches.count; i++)
        if (program->launches.items[i].scratch_bytes > scratch)
            scratch = program->launches.items[i].scratch_bytes;
    bool grows = false;
    for (size_t i = 0; i < program->instructions.count; i++)
        grows |= program->instructions.items[i].opcode == OPCODE_LAUNCH && program->instructions.items[i].c;
    size_t weights = 0, made = 0;
    for (const FileSlot *slot = program->slots.items; slot < program->slots.items + program->slots.count; slot++) {
        weights += constant_bytes(program, slot);
        made += slot->area == AREA_MADE ? constant_bytes(program, slot) : 0;
    }
    print_size("    weights: ", weights, ", shared by all contexts");
    if (made)
        print_size("        of which ", made, " are laid out at the start, in each process");
    print_size("    code: ", program->code_size + program->gpu_code.count, "");
    print_size("    scratch: ", scratch, grows ? " for each thread, or more as the run needs" : " for each thread");
    print_arena(program, false);
    if (is_for_gpu)
        print_arena(program, true);
}

void print_info(const irc_model *model) {
    printf("format version: %u\n", ((const FileHeader *)model->file)->version);
    print_tensors(model, false);
    print_tensors(model, true);
    if (irc_model_has_state(model))
        puts("state: the program writes parameters, which last from run to run");
    for (ProgramId id = PROGRAM_CPU; id < PROGRAM_COUNT; id++)
        if (model->programs[id].cpu)
            print_program(&model->programs[id], id == PROGRAM_CUDA);
}

void print_gpu_kernels(const irc_model *model) {
    const Program *program = &model->programs[PROGRAM_CUDA];
    for (const FileLaunch *launch = program->launches.items; launch < program->launches.items + program->launches.count;
         launch++) {
        if (!launch->phases)
            continue;
        print_visibly(program_string(program, launch->entry), stdout);
        fputs("  <- ", stdout);
        print_visibly(program_string(program, launch->sources), stdout);
        putchar('\n');
    }
}

void print_memory_used(const irc_context *context) {
    print_size("these feeds used: ", irc_memory_used(context),
               irc_context_device(context) == IRC_DEVICE_CUDA ? " on cuda, beside the weights"
                                                              : " on cpu, beside the weights");
}
