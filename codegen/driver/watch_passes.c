// What is shown after each pass: --print-after, --dump-dir and --time-passes.
#include "codegen/driver/command.h"
#include "ir/print.h"

#include <errno.h>
#include <sys/stat.h>

typedef struct {
    const Command *command;
    Module *module;
    const char *device;
} Watch;

static bool print_after(Module *module, const PassRun *run, void *context) {
    const Watch *watch = context;
    if (is_named(watch->command->print_after, run->name) || is_named(watch->command->print_after, "all")) {
        fprintf(stderr, "// after %s (%s)\n", run->name, watch->device);
        print_module(module, watch->command->prints_data, stderr);
    }
    return true;
}

static bool write_module(FILE *file, void *context) {
    const Watch *watch = context;
    print_module(watch->module, watch->command->prints_data, file);
    return true;
}

static bool dump(Module *module, const PassRun *run, void *context) {
    const Watch *watch = context;
    const char *folder = watch->command->dump_dir;
    if (mkdir(folder, 0777) != 0 && errno != EEXIST)
        return complain(folder, "cannot make the folder: %s", strerror(errno));
    return write_whole_file(
        arena_printf(&module->arena, "%s/%s-%02d-%s.ir", folder, watch->device, run->number, run->name), write_module,
        context);
}

static bool count_op(Op *op, void *count) {
    (void)op;
    ++*(int *)count;
    return true;
}

static bool print_time(Module *module, const PassRun *run, void *context) {
    const Watch *watch = context;
    int ops = 0;
    walk_ops(module->body, count_op, &ops);
    fprintf(stderr, "%-4s %-24s %9.2f ms %7d ops\n", watch->device, run->name, 1e3 * run->seconds, ops);
    return true;
}

void watch_passes(Command *command, Module *module, ProgramId id, Options *options) {
    Watch *watch = NEW(&module->arena, Watch, 1);
    *watch = (Watch){command, module, program_name(command, id)};
    if (command->print_after.count)
        PUSH(&module->arena, options->hooks, (PassHook){print_after, watch});
    if (command->dump_dir)
        PUSH(&module->arena, options->hooks, (PassHook){dump, watch});
    if (command->times_passes)
        PUSH(&module->arena, options->hooks, (PassHook){print_time, watch});
}
