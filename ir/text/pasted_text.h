// Programs as people paste them: among log lines, behind prefixes, and with characters that cannot be seen.
#pragma once

#include "ir/ir.h"

// odd_characters.c

// The code of the UTF-8 character at `text`. A byte that starts none is taken as Latin-1.
uint32_t decode_character(const char *text, size_t *length);
// Steps over one character or terminal escape, and gives what it stands for outside a string: a blank, a line feed, a
// straight quote, or 0 for nothing. Any other character comes a byte at a time.
char next_visible(const char **cursor);

// dump_lines.c. A line here holds only visible characters, and ends at a zero.

// Where the first op starts, or the header of keyword arguments; null if there is none.
const char *find_op(const char *line);
// A brace that only blanks part from the line's first op, or from its end; null if there is none.
const char *find_opening_brace(const char *line);
// What follows a prefix that differs from `sample` only in its words, numbers and blanks; null if there is none.
const char *skip_prefix(const char *line, const char *sample);
bool starts_as_program(const char *line);
bool names_value_or_type(const char *line);
bool looks_like_log(const char *line);
// Whether it says that lines were left out.
bool marks_omission(const char *line);

// pasted_text.c

typedef struct {
    const char *text; // each token on its line, and all that is no part of the program blanked; null if there is none
    size_t length;    // of what is to be parsed
    const char *problem; // what is wrong with the line after that, if anything
    Location place;      // of the problem
} Extract;

Extract extract_program(Arena *arena, const char *pasted);

// syntax_errors.c

// The parser's `message` about a place in an extract's text, with the likely cause.
const char *explain_syntax_error(Arena *arena, const char *text, Location place, const char *message);
