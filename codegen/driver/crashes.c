// Names the plugin that crashes or calls exit. It stays in the compiler's process, so that a debugger still stops at
// the fault. The heap may be in ruins by then, so nothing here allocates.
#include "codegen/driver/command.h"

#include <dlfcn.h>
#include <execinfo.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

enum { MOST_FRAMES = 64, HANDLER_STACK = 1 << 18 };

static struct {
    const Command *command;
    const char *plugin, *when;
    struct sigaction usual_actions[NSIG];
    bool is_set_up;
} watch;

void hold_responsible(const char *plugin, const char *when) {
    watch.plugin = plugin;
    watch.when = when;
}

// For code that a built-in pass calls, such as the description of a kernel.
static const char *plugin_on_stack(void) {
    void *frames[MOST_FRAMES];
    Dl_info info;
    for (int i = 0, count = backtrace(frames, MOST_FRAMES); i < count; i++)
        FOR_EACH (plugin, watch.command->plugins)
            if (dladdr(frames[i], &info) && is_same_file(info.dli_fname, *plugin))
                return *plugin;
    return NULL;
}

// As op_error, at the op that is being worked on.
static void report_at_focus(const Module *module, const char *what) {
    static char place[BUFSIZ], message[2 * BUFSIZ], text[4 * BUFSIZ];
    Location at = module->focus ? module->focus->location : (Location){0};
    if (at.line)
        snprintf(place, sizeof place, "%s:%d:%d", module->path, at.line, at.column);
    else
        snprintf(place, sizeof place, at.position ? "%s: op %d" : "%s", module->path, at.position);
    snprintf(message, sizeof message, "%s%s%s", at.op_name ? at.op_name : "", at.op_name ? ": " : "", what);
    snprintf(text, sizeof text, "%s: error: %s\n", place, message);
    report((Report){SEVERITY_ERROR, at.line, at.column, module->path, message, text});
}

// Ends the process if a plugin is at work. `how` is as "calls exit".
static void blame_plugin(const char *how) {
    static char what[BUFSIZ];
    Activity now = current_activity();
    const Op *op = now.step ? now.module->focus : NULL;
    const char *owner = op ? plugin_of(watch.command, op) : NULL, *caller;
    if (now.step && now.step->plugin && !now.is_verifying)
        snprintf(what, sizeof what, "the pass %s of %s%s%s %s", now.step->name, now.step->plugin,
                 owner && owner != now.step->plugin ? ", or this op of " : "",
                 owner && owner != now.step->plugin ? owner : "", how);
    else if (owner)
        snprintf(what, sizeof what, "the %s of %s in %s %s",
                 now.step->run == lower_to_core && !now.is_verifying ? "lowering" : "inference", op->name, owner, how);
    else if (watch.plugin)
        snprintf(what, sizeof what, "%s, it %s", watch.when, how);
    else if ((caller = plugin_on_stack()))
        snprintf(what, sizeof what, "%s%s%sthe plugin %s %s", now.step ? "in the pass " : "",
                 now.step ? now.step->name : "", now.step ? ", " : "", caller, how);
    else
        return;
    if (now.step)
        report_at_focus(now.module, what);
    else
        complain(watch.plugin ? watch.plugin : watch.command->program, "%s", what);
    _exit(EXIT_BAD_INPUT);
}

static void on_exit_call(void) {
    if (!watch.command)
        return;
    fflush(stdout);
    blame_plugin("calls exit");
}

// A fault that is no plugin's comes again once this returns.
static void on_signal(int number, siginfo_t *info, void *state) {
    sigaction(number, &watch.usual_actions[number], NULL);
    char how[80];
    snprintf(how, sizeof how, "crashes: %s", strsignal(number));
    if (watch.command)
        blame_plugin(how);
    if (info->si_code <= 0)
        raise(number);
}

void watch_for_crashes(const Command *command) {
    watch.command = command;
    if (!command || !command->plugins.count || watch.is_set_up)
        return;
    watch.is_set_up = true;
    static char stack[HANDLER_STACK]; // for when the usual one has overflowed
    sigaltstack(&(stack_t){.ss_sp = stack, .ss_size = sizeof stack}, NULL);
    backtrace((void *[1]){0}, 1); // its first call loads a library
    static const int fatal[] = {SIGSEGV, SIGBUS, SIGABRT, SIGFPE, SIGILL, SIGTRAP};
    const struct sigaction action = {.sa_sigaction = on_signal, .sa_flags = SA_SIGINFO | SA_ONSTACK};
    for (int i = 0; i < COUNT(fatal); i++)
        sigaction(fatal[i], &action, &watch.usual_actions[fatal[i]]);
    if (atexit(on_exit_call) || at_quick_exit(on_exit_call))
        out_of_memory();
}
