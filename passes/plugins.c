#include "ir/report.h"
#include "passes/manager.h"

#include <dlfcn.h>
#include <stdlib.h>

// Functions are not resolved yet, since a plugin of another version may need some that are not here.
static bool has_this_version(const char *plugin, const char *path) {
    void *library = dlopen(path, RTLD_LAZY);
    if (!library)
        return complain(plugin, "cannot load it: %s", dlerror());
    int (*version_of)(void) = (int (*)(void))dlsym(library, "irc_plugin_version");
    int version = version_of && dlsym(library, "irc_plugin_register") ? version_of() : 0;
    const char *headers = dlsym(library, "irc_plugin_headers");
    bool is_stale = headers && !text_equal(headers, IRC_HEADERS);
    dlclose(library);
    if (is_stale)
        return complain(plugin, "it uses the headers of another release of irc, beyond irc_pass.h; build it again");
    if (!version)
        return complain(plugin, "it is not a plugin for irc: it has no IRC_PLUGIN");
    return version == IRC_PASS_VERSION ||
           complain(plugin, "it was built for version %d of irc_pass.h, and this irc has version %d; build it again",
                    version, IRC_PASS_VERSION);
}

bool load_plugin(irc_registry *registry, const char *plugin) {
    registry->plugin = plugin;
    registry->context = NULL;
    if (text_ends_with(plugin, ".rules"))
        return load_rules(registry, plugin);
    if (text_ends_with(plugin, ".py"))
        return load_python_file(registry, plugin);
    if (text_starts_with(plugin, "python:")) // irrun.compile, with the number of a socket that irc has inherited
        return load_python_at(registry, (int)strtol(strchr(plugin, ':') + 1, NULL, 10));
    // dlopen would look for a bare name among the system's libraries.
    const char *path = arena_printf(registry->arena, "%s%s", strchr(plugin, '/') ? "" : "./", plugin);
    if (!has_this_version(plugin, path))
        return false;
    void *library = dlopen(path, RTLD_NOW);
    if (!library)
        return complain(plugin, "cannot load it, and it may need a later irc: %s", dlerror());
    ((Extension *)dlsym(library, "irc_plugin_register"))(registry);
    return !registry->failed;
}
