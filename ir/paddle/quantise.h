// The optional i8 output of fused ops. It is chosen by a positive attribute named `scale`, and shaped by
// `quant_round_type`, `quant_max_bound` and `quant_min_bound`.
#pragma once

#include "ir/paddle/family.h"

// Call it once the first result has the type that it would have unquantised.
MUST_CHECK bool infer_quantised_output(Op *op, const char *scale);
const Expr *quantise_output(const Op *op, const char *scale, const Expr *element);
