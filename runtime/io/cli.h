// What irc and irrun share: exit statuses, messages, and output files that appear whole or not at all.
#pragma once

#include "ir/report.h"

#include <getopt.h>
#include <stdio.h>

enum { EXIT_BAD_INPUT = 1, EXIT_BAD_USAGE = 2 };

// Called first. From then on, control characters in what goes to standard error, or to a terminal, come out as escapes,
// and running out of memory is an error like any other.
void set_up_process(void);

// With control characters as escapes, so that a name from a file stays on its line.
void print_visibly(const char *text, FILE *out);
// For what getopt_long rejected, given an option string that starts with ':'.
bool complain_of_option(const char *program, int code, char **argv, const struct option *options);
bool parse_count(const char *program, const char *option, const char *text, int64_t most, int64_t *count);

// Calls `write` on a temporary file beside `path`, and renames it if all went well. A device or a pipe is written
// directly.
typedef bool FileWriter(FILE *file, void *context);
bool write_whole_file(const char *path, FileWriter *write, void *context);
// Whether the two paths name one existing regular file.
bool is_same_file(const char *a, const char *b);
bool flush_output(const char *program, FILE *out);
