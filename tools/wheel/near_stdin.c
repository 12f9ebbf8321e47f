// Debian's static jansson is compiled for programs, and reaches stdin by an offset that in a shared library cannot lead
// into the C library. With --wrap=stdin it reads this copy.
#include <stdio.h>

// NOLINTBEGIN(bugprone-reserved-identifier)
extern FILE *__real_stdin;
__attribute__((visibility("hidden"))) FILE *__wrap_stdin;

__attribute__((constructor)) static void copy_stdin(void) { __wrap_stdin = __real_stdin; }
// NOLINTEND(bugprone-reserved-identifier)
