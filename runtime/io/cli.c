#include "runtime/io/cli.h"

#include <errno.h>
#include <getopt.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

static bool complain_of_option(const char *program, int code, char **argv, const struct option *options) {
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

static bool apply_option(const Option *option, void *command, Arena *arena, const char *text) {
    void *field = (char *)command + option->place;
    if (option->parse)
        return option->parse(command, text);
    if (option->form == SWITCH)
        *(bool *)field = true;
    else if (option->form <= LAST_ACTION)
        *(int *)field = option->action;
    else if (option->form < VALUES)
        *(const char **)field = text;
    else
        PUSH(arena, *(Strings *)field, text);
    return true;
}

bool parse_options(const char *program, const Option *table, int count, int taker, void *command, Arena *arena,
                   int argc, char **argv) {
    enum { WORD = 1, FIRST_LONG = 256 }; // getopt's codes
    const Option **by_code = NEW(arena, const Option *, FIRST_LONG + count);
    struct option *options = NEW(arena, struct option, count + 1), *next = options;
    const char *letters = "-:";
    for (int i = 0; i < count; i++) {
        const char *name = table[i].name;
        if (taker && !(table[i].takers & taker))
            continue;
        by_code[!*name ? WORD : name[1] ? FIRST_LONG + i : *name] = &table[i];
        int takes = table[i].form == FILE_OR_NONE ? optional_argument : table[i].form >= VALUE;
        if (*name && name[1])
            *next++ = (struct option){name, takes, NULL, FIRST_LONG + i};
        else if (*name)
            letters = text_append(arena, letters, name, takes ? ":" : "");
    }
    optind = 0;
    for (int code; (code = getopt_long(argc, argv, letters, options, NULL)) != -1;) {
        if (!by_code[code])
            return complain_of_option(program, code, argv, options);
        const char *text = optarg;
        if (by_code[code]->form == FILE_OR_NONE && !text)
            text = optind < argc && argv[optind][0] != '-' ? argv[optind++] : "";
        bool ok = apply_option(by_code[code], command, arena, text);
        if (!ok || by_code[code]->form == LAST_ACTION)
            return ok;
    }
    while (optind < argc) // the words after "--"
        if (!apply_option(by_code[WORD], command, arena, argv[optind++]))
            return false;
    return true;
}

bool parse_count(const char *program, const char *option, const char *text, int64_t most, int64_t *count) {
    char *end;
    errno = 0;
    *count = strtoll(text, &end, 10);
    return (!errno && !*end && *count >= 1 && *count <= most) ||
           complain(program, "%s takes a number from 1 to %ld, not '%s'", option, most, text);
}

bool flush_output(const char *program, FILE *out) {
    return (fflush(out) == 0 && !ferror(out)) || complain(program, "cannot write the output: %s", strerror(errno));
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

// The buffer is given, so that a message needs no memory.
static FILE *escaping(FILE *out, int buffering, char *buffer) {
    FILE *filter = fopencookie(out, "w", (cookie_io_functions_t){.write = write_through});
    if (!filter)
        out_of_memory();
    setvbuf(out, buffer, _IOFBF, BUFSIZ);
    setvbuf(filter, NULL, buffering, BUFSIZ);
    return filter;
}

void set_up_process(void) {
    explain_crashes();
    signal(SIGXFSZ, SIG_IGN); // a limit on file sizes shows as a failed write
    static char buffers[2][BUFSIZ];
    stderr = escaping(stderr, _IONBF, buffers[0]);
    if (isatty(STDOUT_FILENO))
        stdout = escaping(stdout, _IOLBF, buffers[1]);
}

bool parse_named_shape(const char *program, const char *text, Arena *arena, NamedShapes *shapes) {
    const char *equals = strrchr(text, '='), *cursor = equals;
    NamedShape shape = {0};
    bool ok = equals > text, is_scalar = ok && !equals[1];
    for (char *end; ok && !is_scalar && *cursor; cursor = end) {
        errno = 0;
        int64_t extent = strtoll(cursor + 1, &end, 10);
        ok = end != cursor + 1 && !errno && extent >= -1 && (!*end || *end == 'x') && shape.rank < COUNT(shape.extents);
        if (ok)
            shape.extents[shape.rank++] = extent;
    }
    if (!ok)
        return complain(program, "--shape takes a name and extents, as in x=1x3x48x-1, not '%s'", text);
    shape.name = arena_copy_text(arena, text, (size_t)(equals - text));
    PUSH(arena, *shapes, shape);
    return true;
}
