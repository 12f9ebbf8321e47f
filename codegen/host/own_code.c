// Compiles the C function of a plugin's own kernel. irc holds no front end for C, so it runs the user's compiler.
#include "codegen/host/link.h"
#include "codegen/own_kernels.h"

#include <errno.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

extern const Embedded own_prelude[];

// The function does the tasks from `first` up to `end`. The entry point is that of kernels/abi.h.
static const char *write_source(Arena *arena, const Op *op, int integers) {
    const OwnKernel *own = own_kernel_of(op);
    const char *names = "";
    int tensors = op->operands.count + 1;
    for (int i = 0; i < tensors + integers; i++)
        names = arena_printf(arena,
                             i < tensors ? "%svoid *p%d = (void *)irc_args[%d];\n" : "%sint64_t n%d = irc_args[%d];\n",
                             names, i < tensors ? i : i - tensors, i);
    return arena_printf(
        arena,
        "%.*s#line 1 \"the C source of %s\"\n%s\n#line 1 \"the call of %s\"\n"
        "int32_t irc_entry(const int64_t *irc_args, int64_t irc_part, int64_t irc_parts) {\n%s"
        "%s\nreturn 0;\n}\n",
        (int)own_prelude->size, own_prelude->bytes, own->function, own->c_source, own->function, names,
        own_call(arena, op, own->function, "n0 * irc_part / irc_parts, n0 * (irc_part + 1) / irc_parts"));
}

static char *contents_of(Arena *arena, int file, size_t *size) {
    *size = (size_t)lseek(file, 0, SEEK_END);
    char *bytes = arena_allocate(arena, *size + 1);
    return pread(file, bytes, *size, 0) == (ssize_t)*size ? bytes : "";
}

// The image has no writable data, no unwinding and no runtime but its imports. Sums round as they are written, so that
// every CPU gives the same answer. The compiler must not turn a sine and a cosine into a call of sincos.
static const char script[] =
    "exec ${CC:-cc} \"$@\" -x c -c -O2 -fPIE -fno-common -fno-stack-protector -U_FORTIFY_SOURCE "
    "-fno-asynchronous-unwind-tables -fno-math-errno -ffp-contract=off -fno-builtin-sin "
    "-fno-builtin-sinf -Werror=implicit-function-declaration "
    "-Werror=incompatible-pointer-types - -o /dev/fd/1";

// Null after an error.
static const char *compile(const Op *op, const CpuTarget *cpu, const char *source) {
    Arena *arena = &op->module->arena;
    const char *level = arena_printf(arena, "-march=%s", cpu->architecture == ARCH_X86_64 ? cpu->level : "armv8-a");
    const char *words[] = {"sh", "-c", script, "sh", level, NULL};
    int files[3], status = -1; // the source, the object and the messages
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    for (int i = 0; i < COUNT(files); i++)
        posix_spawn_file_actions_adddup2(&actions, files[i] = memfd_create("kernel", MFD_CLOEXEC), i);
    pid_t child;
    bool ran = pwrite(files[0], source, strlen(source), 0) >= 0 &&
               !(errno = posix_spawn(&child, "/bin/sh", &actions, NULL, (char **)words, environ)) &&
               waitpid(child, &status, 0) == child;
    size_t size = 0;
    const char *said = ran ? contents_of(arena, files[2], &size) : strerror(errno);
    const char *object = status == 0 ? contents_of(arena, files[1], &size) : NULL;
    posix_spawn_file_actions_destroy(&actions);
    for (int i = 0; i < COUNT(files); i++)
        close(files[i]);
    if (object && is_object_for(cpu, object, size))
        return object;
    op_error(op, "the C compiler, $CC or else cc, makes no code for %s of the kernel %s of %s:\n%.4000s", cpu->level,
             own_kernel_of(op)->function, own_kernel_of(op)->plugin, said);
    return NULL;
}

bool add_own_code(Image *image, const Op *op, KernelInfo *kernel) {
    const OwnKernel *own = own_kernel_of(op);
    if (!own->c_source)
        return op_error(op, "the kernel %s of %s has no C function, so it runs on a GPU alone; try --target cuda",
                        own->function, own->plugin);
    Arena *arena = &op->module->arena;
    kernel->integers = binding_of(&own->kind, op, NULL).own;
    const char *source = write_source(arena, op, kernel->integers.count);
    const KernelInfo *same = map_find_text(&image->own_kernels, source);
    if (same) {
        kernel->entry = same->entry;
        return true;
    }
    map_put_text(arena, &image->own_kernels, source, kernel);
    const char *object = compile(op, image->cpu, source),
               *problem = object ? image_add(image, object, "irc_entry", &kernel->entry) : NULL;
    return object && (!problem || op_error(op, "the kernel %s of %s cannot go into model.bin: %s", own->function,
                                           own->plugin, problem));
}
