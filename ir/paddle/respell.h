#pragma once

#include "ir/ir.h"

// For a module that was just read: replaces each pd_op.pylayer by its forward block, and each pd_op.select_input by an
// `if`.
MUST_CHECK bool respell_control_flow(Module *module);
