// cuDNN looks for the driver with dlopen even when it plans for a described device. It would find the stand-in, whose
// calls it would disturb, and print a line for every function that is missing. With no driver at all, it offers none of
// the engines that compile at run time. So its imports of dlopen are redirected, and it gets the toolkit's stub.
#include "test/simgpu/libraries/real_cudnn.h"

#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static void require(int holds, const char *reason) {
    if (!holds) {
        fprintf(stderr, "simgpu: the cuDNN stand-in cannot use the real library in %s: %s\n", REAL_CUDNN_FOLDER,
                reason);
        _Exit(EXIT_FAILURE);
    }
}

static uintptr_t dynamic_entry(const struct link_map *map, int tag) {
    const ElfW(Dyn) *entry = map->l_ld;
    while (entry->d_tag != DT_NULL && entry->d_tag != tag)
        entry++;
    return entry->d_tag == tag ? entry->d_un.d_val : 0;
}

static void redirect_import(void *library, const char *name, void *replacement) {
    struct link_map *map = NULL;
    require(dlinfo(library, RTLD_DI_LINKMAP, &map) == 0, "it has no link map");
    const ElfW(Rela) *imports = (const void *)dynamic_entry(map, DT_JMPREL);
    const ElfW(Sym) *symbols = (const void *)dynamic_entry(map, DT_SYMTAB);
    const char *names = (const void *)dynamic_entry(map, DT_STRTAB);
    require(symbols && names, "it has no symbol table");
    size_t count = dynamic_entry(map, DT_PLTRELSZ) / sizeof *imports;
    for (size_t i = 0; i < count; i++) {
        if (strcmp(names + symbols[ELF64_R_SYM(imports[i].r_info)].st_name, name) != 0)
            continue;
        uintptr_t slot = map->l_addr + imports[i].r_offset, page_bytes = sysconf(_SC_PAGESIZE);
        require(mprotect((void *)(slot - slot % page_bytes), page_bytes, PROT_READ | PROT_WRITE) == 0,
                "its imports are read-only");
        *(void **)slot = replacement;
    }
}

static void *open_without_driver(const char *file, int flags) {
    if (file && strstr(file, "libcuda.so"))
        return dlopen(DRIVER_STUB, flags | RTLD_NODELETE);
    if (!file || !strstr(file, "libcudnn"))
        return dlopen(file, flags | RTLD_NODELETE); // or NVRTC is loaded anew, and leaks, for every graph
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", REAL_CUDNN_FOLDER, basename(file));
    void *library = dlopen(path, flags);
    if (library)
        redirect_import(library, "dlopen", open_without_driver);
    return library;
}

static RealCudnn functions;

static void load(void) {
    void *library = open_without_driver("libcudnn.so.9", RTLD_NOW | RTLD_LOCAL);
    require(library != NULL, dlerror());
#define FIND(name) require((functions.name = dlsym(library, #name)) != NULL, "it lacks " #name);
    REAL_FUNCTIONS(FIND)
}

const RealCudnn *real(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load);
    return &functions;
}
