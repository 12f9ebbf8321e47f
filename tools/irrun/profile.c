// The tables of a profile: the totals by kind of op, largest first, and then the instructions in their order.
#include "tools/irrun/parts.h"

#include <stdlib.h>
#include <string.h>

typedef struct {
    char name[120];
    Row row;
} Kind;

void add_row(Row *sum, const Row *row) {
    sum->total.seconds += row->total.seconds;
    sum->total.flops += row->total.flops;
    sum->total.bytes += row->total.bytes;
    sum->calls += row->calls;
}

// What does not fit is left off.
static void append(Kind *kind, const char *before, const char *word, size_t length, const char *after) {
    size_t used = strlen(kind->name);
    snprintf(kind->name + used, sizeof kind->name - used, "%s%.*s%s", before, (int)length, word, after);
}

static const char *next_word(const char *text) {
    text += strcspn(text, " ");
    return text + strspn(text, " ");
}

// Sources read as "conv2d:4 relu:5", and a long list ends in dots.
static bool is_first_of_its_name(const char *sources, const char *source) {
    size_t length = strcspn(source, ": ");
    while (sources < source && strncmp(sources, source, length + 1) != 0)
        sources = next_word(sources);
    return sources == source && source[length] == ':';
}

// The op that an instruction starts with, and its kernel: "softmax (core.reduce)". A group has no one leading op, so
// it names them all.
static Kind kind_of(const irc_step *step) {
    const char *kernel = step->description;
    bool names_all = strncmp(kernel, "core.group", strlen("core.group")) == 0;
    Kind kind = {0};
    for (const char *source = step->sources; *source && (names_all || !*kind.name); source = next_word(source))
        if (is_first_of_its_name(step->sources, source))
            append(&kind, "", source, strcspn(source, ":"), " ");
    bool has_op = *kind.name;
    append(&kind, has_op ? "(" : "", kernel, strcspn(kernel, " "), has_op ? ")" : "");
    return kind;
}

static int longest_first(const void *a, const void *b) {
    const Kind *first = a, *second = b;
    double gap = second->row.total.seconds - first->row.total.seconds;
    return gap != 0 ? (gap > 0) - (gap < 0) : strcmp(first->name, second->name);
}

// Gives the number of kinds.
static size_t add_up_kinds(const Row *rows, size_t count, Kind *kinds) {
    size_t found = 0;
    for (const Row *row = rows; row < rows + count; row++) {
        if (!row->calls)
            continue;
        kinds[found] = kind_of(&row->total);
        Kind *same = kinds;
        while (strcmp(same->name, kinds[found].name) != 0)
            same++;
        found += same == kinds + found;
        add_row(&same->row, row);
    }
    qsort(kinds, found, sizeof *kinds, longest_first);
    return found;
}

static void print_row(const Row *row, const Row *all, const char *name, const char *sources) {
    const irc_step *step = &row->total;
    printf("%9.3f %5.1f %6ld %8.1f %7.1f  ", step->seconds * 1e3, step->seconds / all->total.seconds * 100, row->calls,
           (double)step->flops / step->seconds / 1e9, (double)step->bytes / step->seconds / 1e9);
    print_visibly(name, stdout);
    fputs(*sources ? "  <- " : "", stdout);
    print_visibly(sources, stdout);
    putchar('\n');
}

bool print_rows(const Row *rows, size_t count) {
    const char *columns = "       ms     %  calls  GFLOP/s    GB/s";
    Kind *kinds = calloc(count + 1, sizeof *kinds);
    if (!kinds)
        return complain("irrun", "out of memory");
    size_t kind_count = add_up_kinds(rows, count, kinds);
    Row all = {0};
    for (size_t i = 0; i < kind_count; i++)
        add_row(&all, &kinds[i].row);
    printf("%s  kind\n", columns);
    for (size_t i = 0; i < kind_count; i++)
        print_row(&kinds[i].row, &all, kinds[i].name, "");
    print_row(&all, &all, "in all", "");
    printf("\n%s  instruction\n", columns);
    for (const Row *row = rows; row < rows + count; row++)
        if (row->calls)
            print_row(row, &all, row->total.description, row->total.sources);
    free(kinds);
    return true;
}
