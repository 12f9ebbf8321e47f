// From a module that has been loaded to code for one device.
#include "runtime/pool.h"
#include "codegen/driver/command.h"

#include <unistd.h>

static void show_progress(const char *what, int done, int total) {
    dprintf(STDERR_FILENO, "\r\033[K"); // past the stream, which would escape it
    if (done < total)
        fprintf(stderr, "irc: compiling %s %d of %d", what, done + 1, total);
}

Options options_for(const Command *command, ProgramId id) {
    Options options = command->options;
    options.for_gpu = id == PROGRAM_CUDA;
    options.cpu = command->targets.levels[options.for_gpu ? 0 : id];
    return options;
}

const char *program_name(const Command *command, ProgramId id) {
    const CpuTarget *const *levels = command->targets.levels;
    return id == PROGRAM_CUDA ? "cuda" : levels[1] ? levels[id]->name : "cpu";
}

bool plan_module(Module *module, const Options *options, Plan *plan) {
    if (!run_pipeline(module, options, STAGE_PLAN))
        return false;
    *plan = make_plan(module, options);
    return check_plan(plan);
}

bool generate_code(const Command *command, const Options *options, Compiled *compiled) {
    // Beside a GPU the host does only scalar work, so its code is made to run on any CPU.
    const CpuTarget *cpu = options->for_gpu ? cpu_target_baseline(options->cpu) : options->cpu;
    Progress *progress = isatty(STDERR_FILENO) ? show_progress : NULL;
    return compile_host_code(&compiled->plan, cpu, irc_usable_cores(), progress, &compiled->code) &&
           (!options->for_gpu || compile_gpu_code(&compiled->plan, command->targets.gpus, progress, &compiled->code));
}
