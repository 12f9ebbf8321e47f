// What the stand-ins for cuBLASLt and cuDNN share. Each library has its own copy.
#pragma once

#include "test/simgpu/standin.h"

#include <stdint.h>

// How many handles and descriptors of this library are alive, for tests that look for leaks.
size_t simgpu_live_library_objects(void);

#pragma GCC visibility push(hidden)

// Zeroed. Ends the process if memory runs out, since queued work has no one to return a failure to.
void *allocate(size_t bytes);

// Handles and descriptors are registered by kind, so that a stale or mistaken pointer is reported and never followed.
void *register_object(void *object, int kind);
void unregister_object(const void *object);
bool is_live_object(const void *object, int kind);

// SIMGPU_NO_FUSION=1 makes both libraries offer nothing for a product with a bias or an activation.
bool is_fusion_refused(void);
// SIMGPU_BAD_PLANS: how many plans are accepted, and then fail whenever they are run.
int bad_plan_count(void);
bool ranges_overlap(SimRange a, SimRange b);
static inline CUdeviceptr device_address(const void *pointer) { return (uintptr_t)pointer; }

typedef enum { ELEMENT_F32, ELEMENT_F16, ELEMENT_BF16 } Element;
static inline size_t element_size(Element type) { return type == ELEMENT_F32 ? 4 : 2; }
float load_element(const void *data, int64_t index, Element type);
// Rounds to nearest, and ties to even.
void store_element(void *data, int64_t index, Element type, float value);

// Multiplies one row after another by a fixed matrix. Fill the matrix, then for each row fill `row` and read `sums`.
typedef struct {
    int64_t depth, columns;
    bool is_tf32; // factors keep only 10 bits of their mantissas, as on a tensor core
    float *panels, *row, *sums;
} Product;

Product product_create(int64_t depth, int64_t columns, bool is_tf32);
void product_set_weight(Product *product, int64_t k, int64_t column, float value);
void product_multiply_row(Product *product);
void product_destroy(Product *product);

#pragma GCC visibility pop
