// Loads plugins, and takes the passes and ops that they register.
#include "ir/signature.h"
#include "runtime/io/cli.h"
#include "codegen/driver/command.h"

#include <dlfcn.h>
#include <limits.h>
#include <string.h>
#include <unistd.h>

struct irc_registry {
    Command *command;
    const char *plugin;
    bool failed;
};

static const char *copy_of(const irc_registry *registry, const char *text) {
    return arena_printf(&registry->command->arena, "%s", text ? text : "");
}

static bool is_word(const char *text, const char *also) {
    for (const char *c = text; *c; c++)
        if (!strchr("abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_", *c) && !strchr(also, *c))
            return false;
    return *text != 0;
}

static const char *why_no_pass(Steps pipeline, const Step *step, irc_side side, const Step *other) {
    if (!is_word(step->name, ".") || text_equal(step->name, "all") || !step->of_plugin)
        return "it needs a function, and a name of letters, digits, _ and dots";
    if (find_step(pipeline, step->name))
        return "a pass of that name exists";
    if (!other)
        return "the pass that it is to stand next to does not exist; see --list-passes";
    if (side == IRC_BEFORE && other == pipeline.items)
        return "nothing runs before the first pass, after which types are inferred";
    return side != IRC_BEFORE && other->run == choose_places ? "nothing runs after choose_places" : NULL;
}

void irc_add_pass(irc_registry *registry, const char *name, irc_side side, const char *other, const char *description,
                  irc_pass *pass) {
    Steps *pipeline = &registry->command->options.pipeline;
    const Step *neighbour = find_step(*pipeline, copy_of(registry, other));
    Step step = {copy_of(registry, name), .description = copy_of(registry, description), .of_plugin = pass,
                 .plugin = registry->plugin};
    const char *problem = why_no_pass(*pipeline, &step, side, neighbour);
    if (problem) {
        registry->failed = !complain(registry->plugin, "the pass '%s' cannot be added: %s", step.name, problem);
        return;
    }
    step.stage = neighbour->stage;
    step.conditions = neighbour->conditions & (ON_CPU | ON_GPU);
    insert_step(&registry->command->arena, pipeline, (int)(neighbour - pipeline->items) + (side != IRC_BEFORE), step);
}

// Whether the blank-separated fields are all names, with any of `marks` after them.
static bool are_names(const char *fields, const char *marks) {
    return !*fields || (is_word(fields, marks) && fields[0] != ' ' && !strstr(fields, "  "));
}

static bool are_attributes(Arena *arena, const char *fields) {
    for (size_t length; *fields; fields += length + (fields[length] == ' ')) {
        char *name = arena_copy_text(arena, fields, length = strcspn(fields, " ")), *kind = strchr(name, ':');
        if (!kind)
            return false;
        *kind++ = 0;
        char *fallback = strchr(kind, '=');
        if (fallback)
            *fallback++ = 0;
        bool is_list = text_is_one_of(kind, "ints reals");
        if (!is_word(name, "") || !(is_list || strchr(kind, '|') || text_is_one_of(kind, "bool int real string dtype")))
            return false;
        if (fallback && (is_list ? *fallback != '[' || !text_ends_with(fallback, "]") ||
                                       fallback[1 + strspn(fallback + 1, "-0123456789,")] != ']'
                                 : *fallback == '['))
            return false;
    }
    return true;
}

static const char *why_no_op(Command *command, const PluginOp *op) {
    const Signature *signature = &op->signature;
    if (!is_word(signature->name, ".") || !op->infer || !op->lower)
        return "it needs both functions, and a name of letters, digits, _ and dots";
    // A plugin's op takes the place of a pd_op, so that it goes on working when irc gains one of that name.
    OpKind kind = op_kind_named(signature->name);
    if ((kind && (kind < OP_ASSIGN || kind >= OP_CORE_INPUT)) || plugin_op_named(command->plugin_ops, signature->name))
        return "the compiler or another plugin needs that name";
    if (!are_names(signature->operands, " ?") || !are_names(signature->results, " ") || !*signature->results)
        return "its operands and results must be names with one blank between them, and it needs a result";
    return are_attributes(&command->arena, signature->attributes)
               ? NULL
               : "its attributes must be name:kind or name:kind=default, of known kinds";
}

void irc_add_op(irc_registry *registry, const char *name, const char *operands, const char *attributes,
                const char *results, irc_inference *infer, irc_pattern *lower) {
    Command *command = registry->command;
    PluginOp *op = NEW(&command->arena, PluginOp, 1);
    *op = (PluginOp){{copy_of(registry, name), copy_of(registry, operands), copy_of(registry, attributes),
                      copy_of(registry, results)},
                     infer,
                     lower};
    const char *problem = why_no_op(command, op);
    if (problem)
        registry->failed = !complain(registry->plugin, "the op '%s' cannot be added: %s", op->signature.name, problem);
    else
        PUSH(&command->arena, command->plugin_ops, op);
}

// Functions are not resolved yet, since a plugin of another version may need some that are not here.
static bool has_this_version(const char *plugin, const char *path) {
    void *library = dlopen(path, RTLD_LAZY);
    if (!library)
        return complain(plugin, "cannot load it: %s", dlerror());
    int (*version_of)(void) = (int (*)(void))dlsym(library, "irc_plugin_version");
    int version = version_of && dlsym(library, "irc_plugin_register") ? version_of() : 0;
    dlclose(library);
    if (!version)
        return complain(plugin, "it is not a plugin for irc: it has no IRC_PLUGIN");
    return version == IRC_PASS_VERSION ||
           complain(plugin, "it was built for version %d of irc_pass.h, and this irc has version %d; build it again",
                    version, IRC_PASS_VERSION);
}

// A plugin stays loaded until the process ends.
static bool load_plugin(Command *command, const char *plugin) {
    // dlopen would look for a bare name among the system's libraries.
    const char *path = arena_printf(&command->arena, "%s%s", strchr(plugin, '/') ? "" : "./", plugin);
    if (!has_this_version(plugin, path))
        return false;
    void *library = dlopen(path, RTLD_NOW);
    if (!library)
        return complain(plugin, "cannot load it, and it may need a later irc: %s", dlerror());
    irc_registry registry = {command, plugin, false};
    ((void (*)(irc_registry *))dlsym(library, "irc_plugin_register"))(&registry);
    return !registry.failed;
}

bool load_plugins(Command *command) {
    FOR_EACH (plugin, command->plugins)
        if (!load_plugin(command, *plugin))
            return false;
    return true;
}

// The headers' folder lies beside the program in a build, and beside its folder in an installation, even a moved one.
bool print_cflags(Command *command) {
    char self[PATH_MAX] = "";
    const char *folder = access(IRC_INCLUDE_DIR "/irc_pass.h", R_OK) == 0 ? IRC_INCLUDE_DIR : NULL;
    bool knows_self = readlink("/proc/self/exe", self, sizeof self - 1) > 0;
    for (int up = 0; up < 2 && knows_self && strrchr(self, '/'); up++) {
        *strrchr(self, '/') = 0;
        if (access(arena_printf(&command->arena, "%s/include/irc_pass.h", self), R_OK) == 0) {
            folder = arena_printf(&command->arena, "%s/include", self);
            break;
        }
    }
    if (!folder)
        return complain(command->program, "irc_pass.h is neither in %s/include nor in " IRC_INCLUDE_DIR, self);
    printf("-I%s\n", folder);
    return true;
}
