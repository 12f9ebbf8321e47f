// Finding the kernels that could be one core.group. Each device says which it wants.
#pragma once

#include "ir/core/group.h"
#include "passes/pass.h"

// Whether these would make a group, given that all but the first do.
typedef bool Admission(Ops members, void *context);
// `last`, and before it the nearby kernels that are admitted and whose results go nowhere else, in program order.
Ops gather_members(Op *last, int most, Admission *admits, void *context);
bool is_among(Ops ops, const Op *op);
