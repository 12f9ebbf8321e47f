// The verifier. Each function reports its own errors.
#pragma once

#include "ir/ir.h"

// Which ops stand where, and which values they use.
MUST_CHECK bool verify_structure(Module *module);
// Checks that, then infers every type and compares it with the declared one.
MUST_CHECK bool verify_module(Module *module);
