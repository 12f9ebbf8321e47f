// What the sorting kernels and their templates agree on.
#pragma once

// A row has `depth` keys, of which the first `columns` in the order are wanted. `inner` rows lie side by side.
#define SORT_FIELDS(X) X(key_bytes) X(is_float) X(is_signed) X(is_flag) X(descends) X(has_leaders) X(inner)

enum {
    BLOCK_VECTORS = 16,      // a block of a long row. Each of its lanes has a leader: the least of the ranks there
    MOST_PLACES_ACROSS = 16, // where rows lie side by side
    SORT_ITEM_BYTES = 24,    // of scratch memory for each key,
    SPARE_ITEMS = 16         // and for these, which pad the last vector
};
