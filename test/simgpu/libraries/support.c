#include "test/simgpu/libraries/support.h"

#include <math.h>
#include <pthread.h>
#include <search.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

__extension__ typedef _Float16 Half;

static void *or_abort(void *memory) {
    if (!memory) {
        fputs("simgpu: out of host memory\n", stderr);
        abort();
    }
    return memory;
}

void *allocate(size_t bytes) { return or_abort(calloc(1, bytes ? bytes : 1)); }

typedef struct {
    uintptr_t address;
    int kind;
} Entry;

static struct {
    pthread_mutex_t lock;
    void *tree;
    size_t count;
} registry = {.lock = PTHREAD_MUTEX_INITIALIZER};

static int compare_entries(const void *first, const void *second) {
    const Entry *a = first, *b = second;
    return (a->address > b->address) - (a->address < b->address);
}

static Entry *find_entry(const void *object) {
    Entry **found = tfind(&(Entry){.address = (uintptr_t)object}, &registry.tree, compare_entries);
    return found ? *found : NULL;
}

void *register_object(void *object, int kind) {
    Entry *entry = allocate(sizeof *entry);
    *entry = (Entry){(uintptr_t)object, kind};
    pthread_mutex_lock(&registry.lock);
    or_abort(tsearch(entry, &registry.tree, compare_entries));
    registry.count++;
    pthread_mutex_unlock(&registry.lock);
    return object;
}

void unregister_object(const void *object) {
    pthread_mutex_lock(&registry.lock);
    Entry *entry = find_entry(object);
    tdelete(entry, &registry.tree, compare_entries);
    registry.count--;
    pthread_mutex_unlock(&registry.lock);
    free(entry);
}

bool is_live_object(const void *object, int kind) {
    pthread_mutex_lock(&registry.lock);
    const Entry *entry = find_entry(object);
    bool is_live = entry && entry->kind == kind;
    pthread_mutex_unlock(&registry.lock);
    return is_live;
}

size_t simgpu_live_library_objects(void) {
    pthread_mutex_lock(&registry.lock);
    size_t count = registry.count;
    pthread_mutex_unlock(&registry.lock);
    return count;
}

bool is_fusion_refused(void) {
    const char *setting = getenv("SIMGPU_NO_FUSION");
    return setting && strcmp(setting, "1") == 0;
}

int bad_plan_count(void) {
    const char *setting = getenv("SIMGPU_BAD_PLANS");
    return setting ? (int)strtol(setting, NULL, 10) : 0;
}

bool ranges_overlap(SimRange a, SimRange b) {
    return a.address < b.address + b.bytes && b.address < a.address + a.bytes;
}

float load_element(const void *data, int64_t index, Element type) {
    if (type != ELEMENT_BF16)
        return type == ELEMENT_F32 ? ((const float *)data)[index] : (float)((const Half *)data)[index];
    uint32_t bits = (uint32_t)((const uint16_t *)data)[index] << 16;
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

void store_element(void *data, int64_t index, Element type, float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    if (type == ELEMENT_F32)
        ((float *)data)[index] = value;
    else if (type == ELEMENT_F16)
        ((Half *)data)[index] = (Half)value;
    else
        ((uint16_t *)data)[index] = isnan(value) ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

// The matrix is kept in panels of four vectors' width, whose sums stay in registers along the whole depth.
typedef float Vector __attribute__((vector_size(16), aligned(4), may_alias));
enum { PANEL_COLUMNS = 4 * sizeof(Vector) / sizeof(float) };

static float round_to_tf32(float value) {
    if (!isfinite(value))
        return value;
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    bits = (bits + 0x1000) & ~0x1fffu;
    memcpy(&value, &bits, sizeof bits);
    return value;
}

Product product_create(int64_t depth, int64_t columns, bool is_tf32) {
    size_t row_bytes = (columns + PANEL_COLUMNS - 1) / PANEL_COLUMNS * PANEL_COLUMNS * sizeof(float);
    return (Product){.depth = depth,
                     .columns = columns,
                     .is_tf32 = is_tf32,
                     .panels = allocate(depth * row_bytes),
                     .row = allocate(depth * sizeof(float)),
                     .sums = allocate(row_bytes)};
}

void product_set_weight(Product *product, int64_t k, int64_t column, float value) {
    int64_t at = (column / PANEL_COLUMNS * product->depth + k) * PANEL_COLUMNS + column % PANEL_COLUMNS;
    product->panels[at] = product->is_tf32 ? round_to_tf32(value) : value;
}

void product_multiply_row(Product *product) {
    for (int64_t k = 0; product->is_tf32 && k < product->depth; k++)
        product->row[k] = round_to_tf32(product->row[k]);
    const Vector *weights = (const Vector *)product->panels;
    for (int64_t column = 0; column < product->columns; column += PANEL_COLUMNS) {
        Vector a = {0}, b = {0}, c = {0}, d = {0};
        for (int64_t k = 0; k < product->depth; k++, weights += 4) {
            float factor = product->row[k];
            a += factor * weights[0];
            b += factor * weights[1];
            c += factor * weights[2];
            d += factor * weights[3];
        }
        memcpy(product->sums + column, (Vector[]){a, b, c, d}, PANEL_COLUMNS * sizeof(float));
    }
}

void product_destroy(Product *product) {
    free(product->panels);
    free(product->row);
    free(product->sums);
}
