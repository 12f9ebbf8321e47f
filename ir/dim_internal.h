// What dim.c and dim_rules.c share.
#pragma once

#include "ir/dim.h"

// `atoms` are in order, and MAX_DEGREE at most.
Term term_of(DimPool *pool, int64_t factor, int degree, const Atom *const *atoms);
// Sorts and merges `terms` in place.
const Dim *dim_from_terms(DimPool *pool, Term *terms, int count);
const Dim *dim_of_term(DimPool *pool, Term term);
// Takes the bounds from `model.facts` and the other facts from the arguments.
const Dim *dim_intern_atom(Atom model);
