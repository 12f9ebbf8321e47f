#include "passes/groups.h"

#include "ir/core/storage.h"
#include "passes/kernel.h"

enum { FARTHEST = 64 };

bool is_among(Ops ops, const Op *op) {
    FOR_EACH (each, ops)
        if (*each == op)
            return true;
    return false;
}

static bool feeds_only(const Op *op, Ops members) {
    bool does = is_kernel(op) && result(op, 0)->users.count && !home_of(result(op, 0));
    for (int i = 0; does && i < result(op, 0)->users.count; i++) {
        const Op *user = result(op, 0)->users.items[i];
        does = is_among(members, user) || is_among(members, user->block->owner);
    }
    return does;
}

Ops gather_members(Op *last, int most, Admission *admits, void *context) {
    Op **end = NEW(&last->module->scratch, Op *, most) + most;
    Ops members = {end - 1, 1, 1};
    members.items[0] = last;
    Op *op = last->previous;
    for (int passed = 0; op && passed < FARTHEST && members.count < most; passed++, op = op->previous) {
        Ops more = {members.items - 1, members.count + 1, members.count + 1};
        more.items[0] = op;
        members = feeds_only(op, members) && admits(more, context) ? more : members;
    }
    return members;
}

static bool run_members(Builder *b, Op *group, void *context) {
    dissolve_group(group);
    return true;
}

// The host runs any group as it is. On a GPU one that no kernel takes comes apart again.
static const KernelKind members = {"members", ON_GPU, "core.group", "dissolve_groups", .build = run_members};

EXTENSION(registry) { add_kernel(registry, &members); }
