// What Debian's static LLVM, libstdc++ and libgcc take from a glibc later than 2.28.
#include <dlfcn.h>
#include <link.h>
#include <malloc.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <unistd.h>

// From 2.32. Zero is always safe: reference counts are then atomic.
char __libc_single_threaded; // NOLINT(bugprone-reserved-identifier)

// From 2.33.
struct mallinfo2 mallinfo2(void) {
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
    struct mallinfo old = mallinfo();
    return (struct mallinfo2){old.arena,   old.ordblks, old.smblks,   old.hblks,    old.hblkhd,
                              old.usmblks, old.fsmblks, old.uordblks, old.fordblks, old.keepcost};
}

typedef struct {
    const char *address;
    struct dl_find_object *result;
} Search;

static int describe_if_holder(struct dl_phdr_info *object, size_t size, void *context) {
    const Search *search = context;
    bool holds = false;
    void *frames = NULL;
    for (const ElfW(Phdr) *part = object->dlpi_phdr; part < object->dlpi_phdr + object->dlpi_phnum; part++) {
        char *start = (char *)(object->dlpi_addr + part->p_vaddr); // NOLINT(performance-no-int-to-ptr)
        holds |= part->p_type == PT_LOAD && start <= search->address && search->address < start + part->p_memsz;
        frames = part->p_type == PT_GNU_EH_FRAME ? start : frames;
    }
    if (holds)
        *search->result = (struct dl_find_object){.dlfo_eh_frame = frames};
    return holds;
}

// From 2.35. Its caller is the unwinder, which reads only where the table of frames is.
int _dl_find_object(void *address, struct dl_find_object *result) { // NOLINT(bugprone-reserved-identifier)
    return dl_iterate_phdr(describe_if_holder, &(Search){address, result}) ? 0 : -1;
}

// From 2.36.
uint32_t arc4random(void) {
    uint32_t bits;
    if (getentropy(&bits, sizeof bits) != 0)
        abort();
    return bits;
}
