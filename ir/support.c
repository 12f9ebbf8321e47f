#include "ir/support.h"

#include "ir/report.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <xxhash.h>

struct ArenaChunk {
    struct ArenaChunk *previous;
    char bytes[];
};

enum { ALIGNMENT = 8, FIRST_CHUNK_BYTES = 1 << 12, CHUNK_BYTES = 1 << 16, OWN_CHUNK_BYTES = 1 << 14 };

static void *add_chunk(Arena *arena, size_t size) {
    struct ArenaChunk *chunk = calloc(1, sizeof *chunk + size);
    if (!chunk)
        out_of_memory();
    chunk->previous = arena->chunks;
    arena->chunks = chunk;
    return chunk->bytes;
}

void *arena_allocate(Arena *arena, size_t size) {
    if (size >= OWN_CHUNK_BYTES)
        return add_chunk(arena, size);
    size = (size + !size + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
    if (size > arena->left) {
        arena->left = arena->chunks || size > FIRST_CHUNK_BYTES ? CHUNK_BYTES : FIRST_CHUNK_BYTES;
        arena->next = add_chunk(arena, arena->left);
    }
    arena->next += size;
    arena->left -= size;
    return arena->next - size;
}

// Frees a table that has been outgrown, if it has a chunk to itself.
static void release_table(Arena *arena, const void *table, size_t size) {
    for (struct ArenaChunk **link = &arena->chunks; size >= OWN_CHUNK_BYTES && *link; link = &(*link)->previous) {
        struct ArenaChunk *chunk = *link;
        if (chunk->bytes == table) {
            *link = chunk->previous;
            free(chunk);
            return;
        }
    }
}

void arena_free(Arena *arena) {
    for (struct ArenaChunk *chunk = arena->chunks, *previous; chunk; chunk = previous) {
        previous = chunk->previous;
        free(chunk);
    }
    *arena = (Arena){0};
}

void arena_adopt(Arena *arena, Arena *other) {
    struct ArenaChunk **last = &other->chunks;
    while (*last)
        last = &(*last)->previous;
    *last = arena->chunks;
    arena->chunks = other->chunks;
    *other = (Arena){0};
}

char *arena_copy_text(Arena *arena, const char *text, size_t length) {
    return memcpy(arena_allocate(arena, length + 1), text, length);
}

char *arena_vprintf(Arena *arena, const char *format, va_list arguments) {
    va_list again;
    va_copy(again, arguments);
    size_t size = (size_t)vsnprintf(NULL, 0, format, again) + 1;
    va_end(again);
    char *text = arena_allocate(arena, size);
    vsnprintf(text, size, format, arguments);
    return text;
}

char *arena_printf(Arena *arena, const char *format, ...) {
    WITH_ARGUMENTS(format, char *text = arena_vprintf(arena, format, arguments));
    return text;
}

void *vec_grow(Arena *arena, void *items, int count, int *capacity, size_t item_size) {
    if (count < *capacity)
        return items;
    *capacity = count ? 2 * count : 1;
    void *grown = arena_allocate(arena, (size_t)*capacity * item_size);
    if (count)
        memcpy(grown, items, (size_t)count * item_size);
    release_table(arena, items, (size_t)count * item_size);
    return grown;
}

// A key of 8 bytes, such as a pointer, is told by its hash alone, which is a bijection on those.
struct MapEntry {
    uint64_t hash;
    const void *key, *value;
    size_t size;
};

uint64_t hash_bytes(const void *bytes, size_t size) {
    uint64_t word;
    if (size != sizeof word)
        return XXH3_64bits(bytes, size);
    memcpy(&word, bytes, sizeof word);
    word *= 0x9e3779b97f4a7c15;
    return word ^ word >> 32;
}

static struct MapEntry *probe(const Map *map, uint64_t hash, const void *key, size_t size) {
    for (size_t i = hash;; i++) {
        struct MapEntry *entry = &map->entries[i & (map->capacity - 1)];
        if (!entry->key ||
            (entry->hash == hash && entry->size == size && (size == sizeof hash || !memcmp(entry->key, key, size))))
            return entry;
    }
}

void *map_find(const Map *map, const void *key, size_t size) {
    return map->count ? (void *)probe(map, hash_bytes(key, size), key, size)->value : NULL;
}

void map_put(Arena *arena, Map *map, const void *key, size_t size, const void *value) {
    if (4 * map->count >= 3 * map->capacity) {
        Map old = *map;
        map->capacity = old.capacity ? 2 * old.capacity : 16;
        map->entries = NEW(arena, struct MapEntry, map->capacity);
        for (size_t i = 0; i < old.capacity; i++)
            if (old.entries[i].key)
                *probe(map, old.entries[i].hash, old.entries[i].key, old.entries[i].size) = old.entries[i];
        release_table(arena, old.entries, old.capacity * sizeof *old.entries);
    }
    uint64_t hash = hash_bytes(key, size);
    struct MapEntry *entry = probe(map, hash, key, size);
    if (!entry->key) {
        *entry = (struct MapEntry){hash, size == sizeof hash ? "" : arena_copy_text(arena, key, size), .size = size};
        map->count++;
    }
    entry->value = value;
}

bool map_add_bits(Arena *arena, Map *map, const void *key, uint64_t bits) {
    uint64_t old = map_find_bits(map, key);
    if (bits & ~old)
        map_put_pointer(arena, map, key, (const void *)(uintptr_t)(old | bits));
    return bits & ~old;
}

// Sets hold a seventh of a large program's memory.
struct __attribute__((packed)) SetEntry {
    uint32_t hash;
    void *item;
};

void *set_find(const Set *set, uint64_t hash, bool (*matches)(const void *item, const void *wanted),
               const void *wanted) {
    for (size_t i = hash; set->count; i++) {
        const struct SetEntry *entry = &set->entries[i & (set->capacity - 1)];
        if (!entry->item || (entry->hash == (uint32_t)hash && matches(entry->item, wanted)))
            return entry->item;
    }
    return NULL;
}

static void place_entry(Set *set, struct SetEntry entry) {
    size_t i = entry.hash;
    while (set->entries[i & (set->capacity - 1)].item)
        i++;
    set->entries[i & (set->capacity - 1)] = entry;
}

void set_add(Arena *arena, Set *set, uint64_t hash, void *item) {
    if (4 * set->count >= 3 * set->capacity) {
        Set old = *set;
        set->capacity = old.capacity ? 2 * old.capacity : 16;
        set->entries = NEW(arena, struct SetEntry, set->capacity);
        for (size_t i = 0; i < old.capacity; i++)
            if (old.entries[i].item)
                place_entry(set, old.entries[i]);
        release_table(arena, old.entries, old.capacity * sizeof *old.entries);
    }
    place_entry(set, (struct SetEntry){(uint32_t)hash, item});
    set->count++;
}

bool text_equal(const char *a, const char *b) { return strcmp(a, b) == 0; }

bool text_starts_with(const char *text, const char *prefix) { return strncmp(text, prefix, strlen(prefix)) == 0; }

bool text_ends_with(const char *text, const char *suffix) {
    size_t length = strlen(text), tail = strlen(suffix);
    return length >= tail && text_equal(text + length - tail, suffix);
}

bool text_is_one_of(const char *word, const char *words) {
    while (*words) {
        size_t length = strcspn(words, " ");
        if (length == strlen(word) && !memcmp(word, words, length))
            return true;
        words += length + (words[length] == ' ');
    }
    return false;
}

const char *text_append(Arena *arena, const char *list, const char *separator, const char *item) {
    return arena_printf(arena, "%s%s%s", list, *list ? separator : "", item);
}

enum { LONGEST_GUESS = 127 };

// The fewest characters to insert, delete, replace or exchange with their neighbours, whatever their case.
static int edit_distance(const char *a, int a_length, const char *b, int b_length) {
    uint8_t d[LONGEST_GUESS + 1][LONGEST_GUESS + 1];
    for (int i = 0; i <= a_length; i++)
        for (int j = 0; j <= b_length; j++) {
            int least = i && j ? d[i - 1][j - 1] + (strncasecmp(a + i - 1, b + j - 1, 1) != 0) : i + j;
            least = i && d[i - 1][j] < least ? d[i - 1][j] + 1 : least;
            least = j && d[i][j - 1] < least ? d[i][j - 1] + 1 : least;
            if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1] && d[i - 2][j - 2] < least)
                least = d[i - 2][j - 2] + 1;
            d[i][j] = (uint8_t)least;
        }
    return d[a_length][b_length];
}

void guess_consider(Guess *guess, const char *name) {
    size_t typed = strlen(guess->typed), length = strlen(name), letters = typed - strspn(guess->typed, "-");
    if (typed > LONGEST_GUESS || length > LONGEST_GUESS)
        return;
    int distance = edit_distance(guess->typed, (int)typed, name, (int)length);
    if (3 * distance > (int)letters + 1 || (guess->hint[0] && distance >= guess->distance))
        return;
    guess->distance = distance;
    snprintf(guess->hint, sizeof guess->hint, "; did you mean '%s'?", name);
}

const char *real_text(Arena *arena, double number) {
    if (isnan(number))
        return "nan";
    char text[32];
    for (int digits = 6; digits <= 17; digits++) {
        snprintf(text, sizeof text, "%.*g", digits, number);
        if (strtod(text, NULL) == number)
            break;
    }
    return arena_copy_text(arena, text, strlen(text));
}
