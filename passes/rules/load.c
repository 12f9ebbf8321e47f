#include "ir/report.h"
#include "passes/manager.h"

bool load_rules(irc_registry *registry, const char *path) { return complain(path, "this irc reads no rules"); }
