#include "runtime/io/cli.h"

#include "ir/support.h"

#include <errno.h>
#include <signal.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

bool complain(const char *where, const char *format, ...) {
    fprintf(stderr, "%s: error: ", where);
    va_list arguments;
    va_start(arguments, format);
    vfprintf(stderr, format, arguments);
    va_end(arguments);
    fputc('\n', stderr);
    return false;
}

bool complain_of_option(const char *program, int code, char **argv, const struct option *options) {
    if (code == ':')
        return complain(program, "%s needs a value", argv[optind - 1]);
    if (optopt > ' ' && optopt <= '~' && strncmp(argv[optind - 1], "--", 2) != 0)
        return complain(program, "unknown option -%c; see --help", optopt);
    char typed[64], name[64];
    snprintf(typed, sizeof typed, "%.*s", (int)strcspn(argv[optind - 1], "="), argv[optind - 1]);
    if (optopt)
        return complain(program, "%s takes no value", typed);
    Guess guess = {.typed = typed};
    for (const struct option *option = options; option->name; option++) {
        snprintf(name, sizeof name, "--%s", option->name);
        guess_consider(&guess, name);
    }
    return complain(program, "unknown option %s%s", typed, guess.hint[0] ? guess.hint : "; see --help");
}

bool parse_count(const char *program, const char *option, const char *text, int64_t most, int64_t *count) {
    char *end;
    errno = 0;
    *count = strtoll(text, &end, 10);
    return (!errno && !*end && *count >= 1 && *count <= most) ||
           complain(program, "%s takes a number from 1 to %ld, not '%s'", option, most, text);
}

bool flush_standard_output(const char *program) {
    return (fflush(stdout) == 0 && !ferror(stdout)) ||
           complain(program, "cannot write the output: %s", strerror(errno));
}

// The bytes of the control character that starts here, if one does. Those from U+0080 to U+009F take two.
static size_t control_length(const char *text, size_t size) {
    const unsigned char *c = (const unsigned char *)text;
    return c[0] < ' ' || c[0] == 0x7f ? 1 : size > 1 && c[0] == 0xc2 && c[1] >= 0x80 && c[1] < 0xa0 ? 2 : 0;
}

static void write_escaped(const char *text, size_t size, const char *spared, FILE *out) {
    for (size_t i = 0, escaping = 0; i < size; i++, escaping -= escaping > 0) {
        if (!escaping && !(text[i] && strchr(spared, text[i])))
            escaping = control_length(text + i, size - i);
        fprintf(out, escaping ? "\\x%02x" : "%c", (unsigned char)text[i]);
    }
}

void print_visibly(const char *text, FILE *out) { write_escaped(text, strlen(text), "", out); }

static ssize_t write_through(void *out, const char *text, size_t size) {
    write_escaped(text, size, "\n\t", out);
    return fflush(out) == 0 ? (ssize_t)size : 0;
}

static FILE *escaping(FILE *out, int buffering) {
    FILE *filter = fopencookie(out, "w", (cookie_io_functions_t){.write = write_through});
    if (!filter)
        out_of_memory();
    setvbuf(out, NULL, _IOFBF, BUFSIZ);
    setvbuf(filter, NULL, buffering, BUFSIZ);
    return filter;
}

static struct sigaction usual_actions[NSIG];

// When they get no memory, LLVM and the C++ library abort, and minizip writes through the null pointer. Any other such
// signal comes again once this returns.
static void explain_signal(int number, siginfo_t *info, void *state) {
    (void)state;
    if (errno == ENOMEM && (number == SIGABRT || (uintptr_t)info->si_addr < 4096))
        out_of_memory();
    sigaction(number, &usual_actions[number], NULL);
}

void set_up_process(void) {
    const struct sigaction explain = {.sa_sigaction = explain_signal, .sa_flags = SA_SIGINFO | SA_ONSTACK};
    sigaction(SIGABRT, &explain, &usual_actions[SIGABRT]);
    sigaction(SIGSEGV, &explain, &usual_actions[SIGSEGV]);
    signal(SIGXFSZ, SIG_IGN); // a limit on file sizes shows as a failed write
    stderr = escaping(stderr, _IONBF);
    if (isatty(STDOUT_FILENO))
        stdout = escaping(stdout, _IOLBF);
}
