// What irc and irrun share: exit statuses, options, and output files that appear whole or not at all.
#pragma once

#include "ir/report.h"
#include "runtime/format.h"

#include <stdio.h>

enum { EXIT_BAD_INPUT = 1, EXIT_BAD_USAGE = 2 };

// Called first. From then on, control characters in what goes to standard error, or to a terminal, come out as escapes,
// and running out of memory is an error like any other.
void set_up_process(void);

// With control characters as escapes, so that a name from a file stays on its line.
void print_visibly(const char *text, FILE *out);

// An option sets the field of a command at `place`, by its form: a bool, an int to `action`, a string, or Strings.
// Where no word or another option follows a FILE_OR_NONE, its string is empty.
typedef enum { SWITCH, ACTION, LAST_ACTION, FILE_OR_NONE, VALUE, ONE_FILE, VALUES, FILES } Form;
typedef struct {
    const char *name; // one letter for a short option, and empty for the words that are no option
    Form form;
    size_t place;
    int takers, action;                             // the programs that have it, as bits
    bool (*parse)(void *command, const char *text); // in place of all that
} Option;
// It takes the rows that have a bit of `taker`, or all if that is 0, and stops after a LAST_ACTION.
bool parse_options(const char *program, const Option *table, int count, int taker, void *command, Arena *arena,
                   int argc, char **argv);
bool parse_count(const char *program, const char *option, const char *text, int64_t most, int64_t *count);
// What --shape gives: NAME=1x3x48x-1, or NAME= for a scalar.
typedef struct {
    const char *name;
    int rank;
    int64_t extents[FORMAT_MAX_RANK - 1];
} NamedShape;
typedef VEC(NamedShape) NamedShapes;
bool parse_named_shape(const char *program, const char *text, Arena *arena, NamedShapes *shapes);

// Calls `write` on a temporary file beside `path`, and renames it if all went well. A device or a pipe is written
// directly.
typedef bool FileWriter(FILE *file, void *context);
bool write_whole_file(const char *path, FileWriter *write, void *context);
// The same for files that belong together: none is renamed until all are written.
enum { MOST_FILES_TOGETHER = 3 };
typedef struct {
    const char *path;
    FileWriter *write;
    void *context;
} OutputFile;
bool write_whole_files(const OutputFile *files, int count);
// Whether the two paths name one existing regular file.
bool is_same_file(const char *a, const char *b);
bool flush_output(const char *program, FILE *out);
