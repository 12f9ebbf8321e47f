// What the template of matmuls and dense convs agrees on with its description.
#pragma once

// A deep product is summed a `chunk` at a time, if that is not 0. Few rows have code of their own, where they
// `may_be_few`. A matmul that `has_unpacked` weights as its third operand reads those unless it `is_packed`; they
// lie at these two distances, of which one is 1. One that `decodes` its weights gets them from the function of that
// name.
#define OWN_FIELDS(X) X(chunk) X(may_be_few) X(has_unpacked) X(is_packed) X(depth_pitch) X(column_pitch) X(decodes)

enum { FROM_CACHE = 1, FROM_MEMORY }; // where the weights come from
enum { BY_ROWS = 1, BY_COLUMNS };     // what lies together in unpacked weights

// A block of rows stays in cache while the panels go by, and a panel while the block's tiles do.
enum { BLOCK_TILES = 10 };
// The columns whose sums wait in scratch between two chunks; and the most rows for which weights are not packed.
enum { KEPT_COLUMNS = 512, FEW_ROWS = 4 };
// A spare line keeps the staged rows of a chunk out of each other's cache sets.
enum { STAGING_GAP = 16 };
