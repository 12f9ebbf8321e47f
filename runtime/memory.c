#include "runtime/context.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

// Large blocks are mapped, since the C library may keep from the system what is freed.
enum { MAPPED_FROM = 64 << 10, HUGE_PAGE = 2 << 20 };

void irc_release(irc_context *context, Memory *memory) {
    if (memory->kind != MEMORY_HOST)
        irc_gpu_free(context->gpu, memory->kind == MEMORY_GPU, memory->data);
    else if (memory->capacity >= MAPPED_FROM)
        munmap(memory->data, memory->capacity);
    else
        free(memory->data);
    context->memory_used -= memory->capacity;
    *memory = (Memory){.kind = memory->kind};
}

// Huge pages need an aligned address, so more is mapped, and the ends are cut off.
char *irc_map_pages(size_t bytes) {
    bytes = round_up(bytes, (size_t)sysconf(_SC_PAGESIZE));
    size_t spare = bytes >= HUGE_PAGE ? HUGE_PAGE : 0;
    char *mapped = mmap(NULL, bytes + spare, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapped == MAP_FAILED || !spare)
        return mapped == MAP_FAILED ? NULL : mapped;
    size_t before = -(uintptr_t)mapped % HUGE_PAGE;
    if (before)
        munmap(mapped, before);
    munmap(mapped + before + bytes, spare - before);
    madvise(mapped + before, bytes, MADV_HUGEPAGE); // only a hint
    return mapped + before;
}

static char *allocate_on_host(size_t bytes, irc_error *error) {
    char *data = bytes >= MAPPED_FROM ? irc_map_pages(bytes) : aligned_alloc(FORMAT_ALIGNMENT, bytes);
    if (!data)
        irc_fail(error, IRC_OUT_OF_MEMORY, "out of memory: the run needs a further %zu bytes", bytes);
    return data;
}

static size_t capacity_for(size_t bytes) {
    return round_up(bytes, bytes > MAPPED_FROM / 2 ? MAPPED_FROM : FORMAT_ALIGNMENT);
}

static bool may_grow(const irc_context *context, size_t from, size_t to, irc_error *error) {
    size_t limit = context->options.memory_limit, total = context->memory_used - from + to;
    return !limit || total <= limit ||
           irc_fail(error, IRC_OUT_OF_MEMORY, "the run needs at least %zu bytes, and the context's limit is %zu", total,
                    limit);
}

bool irc_grow(irc_context *context, Memory *memory, int64_t bytes, irc_error *error) {
    if (memory->data && bytes <= (int64_t)memory->capacity)
        return true;
    // Some headroom, so that a tensor that grows on every turn of a loop is not allocated on every turn.
    size_t needed = bytes > 0 ? (size_t)bytes : 1;
    size_t capacity = capacity_for(needed + (memory->data && !context->options.memory_limit ? needed / 8 : 0));
    if (!may_grow(context, memory->capacity, capacity, error))
        return false;
    irc_release(context, memory);
    memory->data = memory->kind == MEMORY_HOST
                       ? allocate_on_host(capacity, error)
                       : irc_gpu_allocate(context->gpu, memory->kind == MEMORY_GPU, capacity, error);
    memory->capacity = memory->data ? capacity : 0;
    context->memory_used += memory->capacity;
    return memory->data != NULL;
}

bool irc_reserve(irc_context *context, Memory *memory, int64_t bytes, irc_error *error) {
    return irc_grow(context, memory, bytes, error) ||
           (context->gpu && error->status == IRC_OUT_OF_MEMORY && irc_gpu_release_workspaces(context) &&
            irc_grow(context, memory, bytes, error));
}

bool irc_keep_in(irc_context *context, Memory *memory, bool on_gpu, int64_t bytes, irc_error *error) {
    if ((memory->kind == MEMORY_GPU) != on_gpu)
        irc_release(context, memory);
    memory->kind = on_gpu ? MEMORY_GPU : MEMORY_HOST;
    return irc_reserve(context, memory, bytes, error);
}

size_t irc_memory_used(const irc_context *context) { return context->memory_used; }

bool irc_holds(const irc_context *context, const void *data) {
    bool holds =
        lies_in(&context->arenas[0], data) || lies_in(&context->arenas[1], data) || lies_in(&context->staging[0], data);
    for (size_t i = 0; i < context->program->slots.count; i++)
        holds |= lies_in(&context->slots[i].own, data);
    return holds;
}

static bool is_fed_back(const irc_context *context, size_t output) {
    bool is = false;
    for (size_t i = 0; i < context->program->inputs.count; i++)
        is |= context->inputs[i].fed_back == (int)output + 1;
    return is;
}

// Gives whether any slot could do with less.
static bool forget_rooms(irc_context *context) {
    bool had_any = false;
    for (SlotState *slot = context->slots; slot < context->slots + context->program->slots.count; slot++)
        had_any |= slot->room != 0, slot->room = 0;
    return had_any && context->gpu;
}

void irc_release_tensors(irc_context *context, bool all) {
    const Program *program = context->program;
    for (size_t i = 0; i < program->slots.count; i++)
        if (all || program->slots.items[i].kind != FILE_SLOT_STATE)
            irc_release(context, &context->slots[i].own);
    for (size_t i = 0; i < program->outputs.count; i++) {
        Binding *binding = &context->outputs[i];
        if (all || !is_fed_back(context, i))
            binding->value = (irc_tensor){0}, binding->pitch = 0;
        for (Memory *memory = binding->kept; memory < binding->kept + 2; memory++)
            if (!lies_in(memory, binding->value.data))
                irc_release(context, memory);
    }
    for (int i = 0; i < 2; i++) {
        irc_release(context, &context->arenas[i]);
        irc_release(context, &context->staging[i]);
    }
    irc_release(context, &context->scratch);
    forget_rooms(context);
    if (context->gpu)
        irc_gpu_release_workspaces(context);
}

void irc_release_memory(irc_context *context) { irc_release_tensors(context, false); }

bool irc_copy(irc_context *context, void *to, bool to_gpu, const irc_tensor *from, irc_error *error) {
    size_t bytes = to == from->data ? 0 : irc_tensor_bytes(from);
    if (bytes && (to_gpu || from->on_gpu))
        return irc_gpu_copy(context->gpu, to, to_gpu, from->data, from->on_gpu, (Rows){.count = 1, bytes}, error);
    if (bytes)
        memmove(to, from->data, bytes);
    return true;
}

static size_t arena_bytes(const irc_context *context, const FileSlot *slot) {
    int64_t bytes = slot->kind == FILE_SLOT_ARENA ? context->registers[slot->size] : 0;
    return bytes > 0 ? round_up((size_t)bytes, FORMAT_ALIGNMENT) : 0;
}

static bool uncountable(irc_error *error) {
    return irc_fail(error, IRC_OUT_OF_MEMORY, "the run needs more memory than 64 bits can count");
}

bool irc_reserve_scratch(irc_context *context, size_t bytes, irc_error *error) {
    int64_t total;
    context->scratch_bytes = round_up(bytes, FORMAT_ALIGNMENT);
    return __builtin_mul_overflow(context->scratch_bytes, context->options.threads, &total)
               ? uncountable(error)
               : irc_reserve(context, &context->scratch, total, error);
}

// On a GPU a slot keeps its room, and gets some to spare when it outgrows that. So a tensor that grows from run to run
// seldom moves the others, whose addresses a graph holds.
static size_t room_for(const irc_context *context, size_t index) {
    size_t needed = arena_bytes(context, &context->program->slots.items[index]), room = context->slots[index].room;
    if (!context->gpu || context->options.memory_limit || !room)
        return needed;
    size_t spare = needed / 8 > MAPPED_FROM ? needed / 8 : needed < MAPPED_FROM ? needed : MAPPED_FROM;
    return needed <= room ? room : needed + round_up(spare, FORMAT_ALIGNMENT);
}

static bool reserve_arenas(irc_context *context, irc_error *error) {
    const FileSlot *slots = context->program->slots.items;
    int64_t totals[2] = {0};
    for (size_t i = 0; i < context->program->slots.count; i++)
        if (__builtin_add_overflow(totals[slots[i].is_on_gpu], room_for(context, i), &totals[slots[i].is_on_gpu]))
            return uncountable(error);
    return irc_reserve(context, &context->arenas[0], totals[0], error) &&
           (!context->gpu || irc_reserve(context, &context->arenas[1], totals[1], error));
}

bool irc_lay_out_arenas(irc_context *context, irc_error *error) {
    const FileSlot *slots = context->program->slots.items;
    if (!reserve_arenas(context, error) &&
        !(error->status == IRC_OUT_OF_MEMORY && forget_rooms(context) && reserve_arenas(context, error)))
        return false;
    size_t offsets[2] = {0};
    for (size_t i = 0; i < context->program->slots.count; i++) {
        size_t room = room_for(context, i), *offset = &offsets[slots[i].is_on_gpu];
        if (slots[i].kind == FILE_SLOT_ARENA)
            context->slots[i] =
                (SlotState){context->arenas[slots[i].is_on_gpu].data + *offset, slots[i].is_on_gpu, .room = room};
        *offset += room;
    }
    return true;
}
