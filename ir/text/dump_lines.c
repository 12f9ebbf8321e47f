// What one line of a pasted dump looks like.
#include "ir/text/pasted_text.h"

#include <ctype.h>

static const char *skip_blanks(const char *text) { return text + strspn(text, " \t"); }

static bool is_in_word(char c) { return isalnum((unsigned char)c) || c == '_' || c & 0x80; }

static const char *skip_word(const char *text) {
    while (is_in_word(*text))
        text++;
    return text;
}

static const char *skip_name(const char *text) {
    while (is_in_word(*text) || *text == '.')
        text++;
    return text;
}

// In the pattern, a blank stands for any number of them, @ for a name, # for a digit and $ for the line's end.
static bool starts_like(const char *text, const char *pattern) {
    for (; *pattern; pattern++) {
        if (*pattern == ' ')
            text = skip_blanks(text);
        else if (*pattern == '@' && is_in_word(*text))
            text = skip_name(text);
        else if (*pattern == '#' ? isdigit((unsigned char)*text) : *text == *pattern)
            text++;
        else
            return *pattern == '$' && !*text;
    }
    return true;
}

static bool starts_like_any(const char *text, const char *const *patterns) {
    while (*patterns && !starts_like(text, *patterns))
        patterns++;
    return *patterns != NULL;
}

static bool has_word_like_any(const char *line, const char *const *patterns) {
    for (const char *c = line; *c; c++)
        if ((c == line || !is_in_word(c[-1])) && starts_like_any(c, patterns))
            return true;
    return false;
}

static bool is_op(const char *text) {
    if (*text != '(')
        return text_starts_with(text, "^kw:");
    if (!starts_like(text, "( %"))
        return starts_like(text, "( ) = \"@") || starts_like(text, "( ) = @ (");
    return starts_like(text + 1 + strcspn(text + 1, "()"), ") =");
}

const char *find_op(const char *line) {
    while (*line && !is_op(line))
        line += 1 + strcspn(line + 1, "(^");
    return *line ? line : NULL;
}

const char *find_opening_brace(const char *line) {
    const char *op = find_op(line), *end = op ? op : line + strlen(line);
    while (end > line && isblank((unsigned char)end[-1]))
        end--;
    return end > line && end[-1] == '{' ? end - 1 : NULL;
}

const char *skip_prefix(const char *line, const char *sample) {
    for (;;) {
        line = skip_blanks(line);
        sample = skip_blanks(sample);
        if (!*sample)
            return line;
        if (is_in_word(*sample) && is_in_word(*line)) {
            line = skip_word(line);
            sample = skip_word(sample);
        } else if (*line++ != *sample++) {
            return NULL;
        }
    }
}

bool starts_as_program(const char *line) {
    static const char *const starts[] = {"( %", "( )",  "( $",    "( <<",  "( @<",      "( cond=", "{",      "}",
                                         "^ %", "^ $",  "^kw:",   "%",     ": (",       ": $",     "->",     ",",
                                         "@<",  "vec[", "<<NULL", "[id:#", "where @ =", "else {",  "else $", NULL};
    line = skip_blanks(line);
    return starts_like_any(line, starts) && !starts_like(line, "{ \"") && !starts_like(line, "{ '");
}

bool names_value_or_type(const char *line) {
    return has_word_like_any(line, (const char *const[]){"%@", NULL}) || strstr(line, "tensor<");
}

bool looks_like_log(const char *line) {
    static const char *const marks[] = {"DEBUG", "INFO", "WARN", "ERROR", "Warning", "I####", "W####", "E####", NULL};
    const char *colon = line;
    while ((colon = strchr(colon, ':')) && !starts_like(colon, ":##:##"))
        colon++;
    return colon || has_word_like_any(line, marks);
}

bool marks_omission(const char *line) {
    static const char *const words[] = {"truncated",  "omitted", "elided",       "snip",          "skipped lines",
                                        "more lines", "省略",    "lines hidden", "lines skipped", NULL};
    const char *first = line + strspn(line, " \t[(<#*");
    bool is_marked = text_starts_with(first, "...") || text_starts_with(first, "…") || text_starts_with(first, "⋮");
    for (const char *const *word = words; *word; word++)
        is_marked |= strcasestr(line, *word) != NULL;
    return is_marked;
}
