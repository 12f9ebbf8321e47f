// Finds the program in pasted text. A line is passed over only where it can be no part of an op.
#include "ir/text/pasted_text.h"

#include "ir/text/read_text.h"

#include <ctype.h>
#include <stdlib.h>

// Goes through the text by lines.
typedef struct {
    const char *start, *next; // of this line and the next, as pasted
    char *visible;            // this line, without its comment
} Lines;

static bool next_line(Lines *lines) {
    char *out = lines->visible;
    lines->start = lines->next;
    for (char c; *lines->next && (c = next_visible(&lines->next)) != '\n';)
        if (c)
            *out++ = c;
    *out = 0;
    char *slashes = lines->visible;
    while ((slashes = strstr(slashes, "//")) && slashes > lines->visible && !strchr(" \t{})]>", slashes[-1]))
        slashes++;
    *(slashes ? slashes : out) = 0;
    return *lines->start;
}

// Null where the line has no op, or where more of the program comes before it.
static const char *op_after_prefix(const char *line) {
    const char *op = find_op(line);
    return op && (op == skip_prefix(line, "") || !starts_as_program(line)) ? op : NULL;
}

static bool has_op_after(const char *line, const char *prefix) {
    const char *op = find_op(line);
    return op && op == skip_prefix(line, prefix);
}

typedef struct {
    const char *first_line; // null if there is no program
    const char *prefix;     // a sample of what stands before each later line
} Layout;

// The line of the first brace that has an op inside it. A log may show other things in braces.
static const char *find_braced_start(Lines lines) {
    const char *open = NULL;
    while (next_line(&lines)) {
        if (find_opening_brace(lines.visible))
            open = lines.start;
        else if (strchr(lines.visible, '}') && !strchr(lines.visible, '{') && !names_value_or_type(lines.visible))
            open = NULL;
        if (open && (find_op(lines.visible) || (open != lines.start && starts_as_program(lines.visible))))
            return open;
    }
    return NULL;
}

// The first line may have a prefix of its own, as a log gives to a message of many lines.
static Layout find_layout(Arena *arena, Lines all) {
    Layout layout = {find_braced_start(all), ""};
    Lines lines = all;
    lines.next = layout.first_line ? layout.first_line : all.next;
    while (next_line(&lines)) {
        const char *op = op_after_prefix(lines.visible);
        if (op && layout.first_line && lines.start != layout.first_line) {
            layout.prefix = arena_copy_text(arena, lines.visible, (size_t)(op - lines.visible));
            break;
        }
        layout.first_line = op && !layout.first_line ? lines.start : layout.first_line;
    }
    // Where ops of the program come before the brace, it is that of an inner block.
    const char *first_op = NULL;
    for (lines = all; layout.first_line && next_line(&lines) && lines.start < layout.first_line;) {
        first_op = !first_op && find_op(lines.visible) ? lines.start : first_op;
        layout.first_line = has_op_after(lines.visible, layout.prefix) ? first_op : layout.first_line;
    }
    return layout;
}

typedef struct {
    Arena *arena;
    Lines lines;
    const char *prefix;
    char *text, *out;
    int line;
    bool is_braced, has_ended;
    int depth;              // of all braces
    int open_brackets;      // of the op, without those of its blocks
    char last;              // that is no blank
    const char *op_name;    // of the latest op, in `text`
    bool is_in_op_name;     // between its quotes
    int64_t highest_number; // of a value so far, or -1
    bool has_passed_over;   // a line, since the latest op
} Copier;

static bool op_is(const Copier *c, const char *start) {
    return c->op_name && text_starts_with(c->op_name + strspn(c->op_name, " \t\n\""), start);
}

// After its opening quote, which may have been curly. A string that does not end is left to the lexer.
static const char *copy_string(Copier *c, const char *start, bool is_curly) {
    const char *end = start, *after = start;
    bool has_escapes = op_is(c, "core.") || op_is(c, "cpu.") || op_is(c, "cuda.");
    if (is_curly) {
        while (*(end = after) && next_visible(&after) != '"')
            ;
    } else {
        end = has_escapes ? string_end(start - 1) : text_string_end(start - 1);
        after = end + (*end != 0);
    }
    for (; start < end; start++)
        c->line += (*c->out++ = *start) == '\n';
    if (*end)
        *c->out++ = '"';
    return after;
}

static void follow_brackets(Copier *c, char next) {
    bool opens_attributes =
        next == '{' && (c->open_brackets || (c->last == ')' && !op_is(c, "pd_op.while") && !op_is(c, "core.while")));
    c->open_brackets += next == '(' || next == '[' || opens_attributes;
    c->open_brackets -= c->open_brackets && strchr(")]}", next);
    c->depth += (next == '{') - (next == '}');
    c->has_ended = c->depth < c->is_braced;
    if (next == '=' && c->last == ')')
        c->op_name = c->out;
}

// Copies the line from `first` in its visible text on, and further lines if a string runs into them.
static void copy_line(Copier *c, const char *first) {
    const char *cursor = c->lines.start;
    for (const char *blanked = c->lines.visible; blanked < first;)
        if (next_visible(&cursor))
            *c->out++ = *blanked++ == '\t' ? '\t' : ' ';
    bool is_comment = false;
    while (*cursor && !c->has_ended) {
        bool is_curly = *cursor != '"';
        char next = next_visible(&cursor);
        if (next == '\n')
            break;
        if (!next)
            continue;
        *c->out++ = next;
        is_comment |= next == '/' && *cursor == '/';
        if (is_comment || isblank((unsigned char)next))
            continue;
        // What cannot be seen is no part of an op's name, so that is not copied as a string is.
        if (next == '"' && (c->is_in_op_name || c->last == '='))
            c->is_in_op_name = !c->is_in_op_name;
        else if (next == '"')
            cursor = copy_string(c, cursor, is_curly);
        int64_t number = next == '%' && isdigit((unsigned char)*cursor) ? strtoll(cursor, NULL, 10) : -1;
        c->highest_number = number > c->highest_number ? number : c->highest_number;
        follow_brackets(c, next);
        c->last = next;
    }
    if (c->depth < 0) // only the opening brace was left behind
        c->out[-1] = ' ';
    c->lines.next = cursor;
}

// Paddle numbers its values in order.
static bool skips_numbers(const Copier *c, const char *op) {
    return c->highest_number >= 0 && text_starts_with(op, "(%") && strtoll(op + 2, NULL, 10) - 1 > c->highest_number;
}

// Each of these takes a line, and gives null or its problem.

static const char *take_line_with_op(Copier *c, const char *rest) {
    if (!rest || !(starts_as_program(rest) || c->open_brackets))
        return "this op does not have the prefix that the first ops have, so a log line may be quoting it; remove the "
               "line, or make the prefixes alike";
    if (c->has_passed_over && skips_numbers(c, rest))
        return arena_printf(c->arena,
                            "ops are missing before this one: other lines stand there, and the last value was %%%ld",
                            c->highest_number);
    c->open_brackets = rest == find_op(rest) ? 0 : c->open_brackets;
    c->has_passed_over = false;
    copy_line(c, rest);
    return NULL;
}

static const char *take_other_line(Copier *c, const char *rest) {
    bool is_fence = text_starts_with(rest, "```") || text_starts_with(rest, "~~~");
    bool is_foreign = (is_fence || looks_like_log(rest)) && !names_value_or_type(rest);
    // After its operands, an op that is written by hand may be whole or not.
    bool op_goes_on =
        c->open_brackets || c->is_in_op_name || strchr("=,:\"", c->last) || (c->last == ')' && !is_foreign);
    if (!*rest || starts_as_program(rest) || op_goes_on) {
        copy_line(c, rest);
        return NULL;
    }
    if (marks_omission(rest))
        return "this line says that part of the dump is left out; paste all of it";
    if (names_value_or_type(rest))
        return "this line is no op, yet it names a value or a type; join it to its op if it was wrapped, or remove it "
               "if it is a log line";
    c->has_passed_over = true;
    if (is_fence)
        c->last = '`';
    return NULL;
}

static const char *take_line(Copier *c) {
    const char *line = c->lines.visible, *rest = skip_prefix(line, c->prefix);
    if (c->has_ended)
        return has_op_after(line, c->prefix) || has_op_after(line, "") || (find_op(line) && find_opening_brace(line))
                   ? "more ops follow the end of the program; keep only one"
                   : NULL;
    return find_op(line) ? take_line_with_op(c, rest) : take_other_line(c, rest ? rest : skip_prefix(line, ""));
}

Extract extract_program(Arena *arena, const char *pasted) {
    size_t size = strlen(pasted) + 1;
    Arena scratch = {0};
    Copier c = {arena, {.next = pasted, .visible = NEW(&scratch, char, size)}, .line = 1, .highest_number = -1};
    Layout layout = find_layout(arena, c.lines);
    Extract extract = {0};
    c.prefix = layout.prefix;
    c.out = c.text = NEW(arena, char, size + 1);
    while (layout.first_line && !extract.problem && next_line(&c.lines)) {
        bool had_ended = c.has_ended;
        if (c.lines.start == layout.first_line) {
            const char *brace = find_opening_brace(c.lines.visible);
            c.is_braced = brace != NULL;
            copy_line(&c, brace ? brace : find_op(c.lines.visible));
        } else if (c.lines.start > layout.first_line) {
            extract.problem = take_line(&c);
        }
        if (!extract.problem && c.has_ended == had_ended) { // or else the rest of the line is still to come
            *c.out++ = '\n';
            c.line++;
        }
    }
    extract.text = layout.first_line ? c.text : NULL;
    extract.length = (size_t)(c.out - c.text);
    while (extract.length && isspace((unsigned char)c.text[extract.length - 1]))
        extract.length--;
    if (extract.problem) {
        const char *line = c.lines.visible, *op = find_op(line),
                   *line_start = memrchr(c.text, '\n', (size_t)(c.out - c.text));
        size_t column =
            (size_t)(c.out - (line_start ? line_start + 1 : c.text)) + (op ? (size_t)(op - line) : strspn(line, " \t"));
        extract.place = (Location){.line = c.line, .column = (int)column + 1};
        memcpy(c.out, line, strlen(line) + 1);
    }
    arena_free(&scratch);
    return extract;
}
