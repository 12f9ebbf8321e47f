// What is shown after each pass: --print-after, --dump-dir and --time-passes.
#include "codegen/driver/command.h"

#include <errno.h>
#include <sys/stat.h>

typedef struct {
    const Command *command;
    Module *module;
    const char *device;
} Watch;

static bool write_module(FILE *file, void *context) {
    const Watch *watch = context;
    if (plan_of(watch->module)->module)
        print_plan(plan_of(watch->module), file);
    else
        print_program(watch->module, printed_form(watch->command), file);
    return true;
}

static bool show(Module *module, const PassRun *run, void *context) {
    const Watch *watch = context;
    const Command *command = watch->command;
    if (is_named(command->print_after, run->name) || is_named(command->print_after, "all")) {
        fprintf(stderr, "// after %s (%s)\n", run->name, watch->device);
        write_module(stderr, context);
    }
    if (command->times_passes)
        fprintf(stderr, "%-4s %-24s %9.2f ms %7d ops\n", watch->device, run->name, 1e3 * run->seconds,
                list_ops(&module->scratch, module->body, 0).count);
    const char *folder = command->dump_dir;
    if (folder && mkdir(folder, 0777) != 0 && errno != EEXIST)
        return complain(folder, "cannot make the folder: %s", strerror(errno));
    return !folder || write_whole_file(module_text(module, "%s/%s-%02d-%s.%s", folder, watch->device, run->number,
                                                   run->name, plan_of(module)->module ? "plan" : "ir"),
                                       write_module, context);
}

void watch_passes(Command *command, Module *module, ProgramId id, Options *options) {
    Watch *watch = MODULE_TABLE(module, Watch);
    *watch = (Watch){command, module, program_name(command, id)};
    PUSH(&module->arena, options->hooks, (PassHook){show, watch});
}
