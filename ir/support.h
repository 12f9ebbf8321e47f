// The containers that the compiler is built from. Everything lives in an arena and is freed with it.
#pragma once

#include <irc_symbols.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#define COUNT(array) ((int)(sizeof(array) / sizeof((array)[0])))
#define PRINTF_LIKE(string, first) __attribute__((format(printf, string, first)))
#define MUST_CHECK __attribute__((warn_unused_result))
// Defines a variable in an array that the linker gathers, between __start_<list> and __stop_<list>.
#define GATHERED(type, list, name) static __typeof__(type) const name __attribute__((used, retain, section(#list)))
#define LINKER_MADE __attribute__((weak, visibility("hidden")))
// In a variadic function: runs a statement that takes the va_list `arguments`.
#define WITH_ARGUMENTS(last, statement)                                                                                \
    va_list arguments;                                                                                                 \
    va_start(arguments, last);                                                                                         \
    statement;                                                                                                         \
    va_end(arguments)

typedef struct Arena {
    struct ArenaChunk *chunks;
    char *next;
    size_t left;
} Arena;

// Zeroed, aligned for pointers and doubles, and never null. Tensor data, whose size an input file dictates, goes
// through module_allocate instead.
void *arena_allocate(Arena *arena, size_t size) __attribute__((returns_nonnull));
void arena_free(Arena *arena);
// Leaves `other` empty. What it held lasts as long as `arena` does.
void arena_adopt(Arena *arena, Arena *other);
char *arena_copy_text(Arena *arena, const char *text, size_t length);
char *arena_printf(Arena *arena, const char *format, ...) PRINTF_LIKE(2, 3);
char *arena_vprintf(Arena *arena, const char *format, va_list arguments) PRINTF_LIKE(2, 0);
#define NEW(arena, type, count) ((type *)arena_allocate(arena, sizeof(type) * (size_t)(count)))

// A growable array; all zeros is empty. A push may move the items, and free where they were.
#define VEC(type)                                                                                                      \
    struct {                                                                                                           \
        type *items;                                                                                                   \
        int count, capacity;                                                                                           \
    }
void *vec_grow(Arena *arena, void *items, int count, int *capacity, size_t item_size);
#define PUSH(arena, vec, ...)                                                                                          \
    do {                                                                                                               \
        __typeof__(*(vec).items) pushed_ = __VA_ARGS__;                                                                \
        (vec).items = vec_grow(arena, (vec).items, (vec).count, &(vec).capacity, sizeof pushed_);                      \
        (vec).items[(vec).count++] = pushed_;                                                                          \
    } while (0)
typedef VEC(const char *) Strings;
// Declares `item` as a pointer to each element in turn.
#define FOR_EACH(item, vec)                                                                                            \
    for (__typeof__(*(vec).items) *item = (vec).items; item && item < (vec).items + (vec).count; item++)
// The same for the vector that a call gives, which is made once.
#define FOR_ALL(item, call)                                                                                            \
    for (__typeof__(call) item##_all = (call), *item##_once = &item##_all; item##_once; item##_once = NULL)            \
        FOR_EACH (item, item##_all)

// A hash map from byte strings to pointers; all zeros is empty. It has no iteration, so no output depends on hashes.
typedef struct {
    struct MapEntry *entries;
    size_t count, capacity;
} Map;

void *map_find(const Map *map, const void *key, size_t size);
void map_put(Arena *arena, Map *map, const void *key, size_t size, const void *value);

// The same, keyed by a string or by the identity of an object.
static inline void *map_find_text(const Map *map, const char *key) { return map_find(map, key, strlen(key)); }
static inline void map_put_text(Arena *arena, Map *map, const char *key, const void *value) {
    map_put(arena, map, key, strlen(key), value);
}
static inline void *map_find_pointer(const Map *map, const void *key) { return map_find(map, &key, sizeof key); }
static inline void map_put_pointer(Arena *arena, Map *map, const void *key, const void *value) {
    map_put(arena, map, &key, sizeof key, value);
}

// A set of bits for each object, empty at first. Adding returns whether any of them is new.
static inline uint64_t map_find_bits(const Map *map, const void *key) { return (uintptr_t)map_find_pointer(map, key); }
bool map_add_bits(Arena *arena, Map *map, const void *key, uint64_t bits);

// A set of interned objects, each of which is its own key; all zeros is empty.
typedef struct {
    struct SetEntry *entries;
    size_t count, capacity;
} Set;

uint64_t hash_bytes(const void *bytes, size_t size);
void *set_find(const Set *set, uint64_t hash, bool (*matches)(const void *item, const void *wanted),
               const void *wanted);
void set_add(Arena *arena, Set *set, uint64_t hash, void *item);

bool text_equal(const char *a, const char *b);
bool text_starts_with(const char *text, const char *prefix);
bool text_ends_with(const char *text, const char *suffix);
// Whether `word` is one of the blank-separated `words`.
bool text_is_one_of(const char *word, const char *words);
// "a" and "b" as "a, b"; an empty `list` takes no separator.
const char *text_append(Arena *arena, const char *list, const char *separator, const char *item);
// The search for what a mistyped name was meant to be. `hint` is "; did you mean 'NAME'?", or empty if none is near.
typedef struct {
    const char *typed;
    int distance;
    char hint[160];
} Guess;
void guess_consider(Guess *guess, const char *name);
// The shortest decimal that reads back as exactly `number`.
const char *real_text(Arena *arena, double number);
