// A plugin's own CUDA kernel. It becomes a device function, which a kernel with irc's parameters calls.
#include "codegen/cuda/source.h"

// With as many letters, so that the columns in NVRTC's messages stay true.
static void overwrite(char *text, const char *word, const char *other) {
    while ((text = strstr(text, word)))
        memcpy(text, other, strlen(word)); // NOLINT(bugprone-not-null-terminated-result)
}

// These come before all else in the program, so that they meet none of irc's names.
void include_own_source(Source *program, const OwnKernel *own) {
    line(program, "namespace own_%s {", own->function);
    line(program, "typedef signed char int8_t; typedef short int16_t; typedef int int32_t; typedef long long int64_t;");
    line(program, "typedef unsigned char uint8_t; typedef unsigned short uint16_t; typedef unsigned uint32_t;");
    line(program, "typedef unsigned long long uint64_t;");
    line(program, "inline double irc_real(int64_t bits) { return __longlong_as_double(bits); }");
    line(program, "#define __ignored_______(...)");
    char *source = arena_printf(program->arena, "%s", own->cuda_source);
    overwrite(source, "__global__", "__device__");
    overwrite(source, "__launch_bounds__", "__ignored_______ ");
    line(program, "#line 1 \"the CUDA source of %s\"\n%s\n#line 1 \"kernels.cu\"", own->function, source);
    // A namespace does not hold macros in.
    for (const char *at = own->cuda_source; (at = strchr(at, '#')); at++) {
        char name[256];
        if (sscanf(at, "# define %255[A-Za-z0-9_]", name) == 1)
            line(program, "#undef %s", name);
    }
    line(program, "}");
}

void call_own_kernel(Source *s, const OwnKernel *own) {
    s->kernel->blocks = s->kernel->integers.items[0];
    line(s, "using namespace own_%s;", own->function);
    line(s, "%s", own_call(s->arena, s->op, arena_printf(s->arena, "own_%1$s::%1$s", own->function), NULL));
}
