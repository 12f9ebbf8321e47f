// Tells from the line of a syntax error what may have happened to the text on its way here.
#include "ir/text/pasted_text.h"

#include <ctype.h>

static const struct {
    const char *signs[4], *cause;
} damages[] = {
    {{"= \\\"", "\\n "},
     "the dump is escaped, as a string in JSON or Python is; print that string, and paste the result"},
    {{"&quot;", "&lt;", "&gt;", "&nbsp;"}, "the dump is escaped as HTML; copy it from the page, not from its source"},
    {{"[0m", "[m", "[0;", "[39m"}, "the line holds the remains of colour codes; remove them"},
    {{"“", "”", "‘", "’"}, "the line has curly quotes that do not pair up; make them straight double ones"},
    {{"...", "…"}, "the line has been shortened; paste all of it"},
};

// Of one line. The braces of blocks open at its end and close at its start.
static bool is_unfinished(const char *line) {
    int open = 0, quotes = 0;
    for (const char *c = line + strspn(line, " \t}"); *c && !text_starts_with(c, "//"); c++) {
        quotes += *c == '"';
        c += text_starts_with(c, "->") || text_starts_with(c, "\\\"");
        if (quotes % 2 || (c > line && c[-1] == '-') || (*c == '{' && !c[1 + strspn(c + 1, " \t")]))
            continue;
        open += (strchr("([{<", *c) != NULL) - (strchr(")]}>", *c) != NULL);
    }
    const char *end = strchr(line, 0);
    while (end > line && isblank((unsigned char)end[-1]))
        end--;
    return open || quotes % 2 || (end > line && strchr("=:", end[-1]));
}

static bool ends_within_token(const char *from) {
    return *from && !strpbrk(from, " \t") && (isalnum((unsigned char)strchr(from, 0)[-1]) || text_ends_with(from, "-"));
}

static const char *cause_of(Arena *arena, const char *before, const char *line, Location place) {
    const char *at = line + strnlen(line, (size_t)place.column - 1);
    for (int i = 0; i < COUNT(damages); i++)
        for (int j = 0; j < COUNT(damages[i].signs) && damages[i].signs[j]; j++)
            if (strstr(line, damages[i].signs[j]))
                return damages[i].cause;
    if (looks_like_log(line))
        return "a log line seems to cut into the op here; remove it";
    if (*at & 0x80)
        return "a word processor or an input method may have put it in the place of an ASCII character";
    bool is_before = is_unfinished(before) || (at == find_op(line) && find_op(before));
    if (is_before || is_unfinished(line) || ends_within_token(at))
        return arena_printf(arena, "line %d seems to be cut short, or wrapped", place.line - is_before);
    return find_op(line) || names_value_or_type(line) ? NULL : "if this is a log line, remove it";
}

const char *explain_syntax_error(Arena *arena, const char *text, Location place, const char *message) {
    const char *before = "", *plain = "syntax error, ";
    for (int number = 1; number < place.line && strchr(text, '\n'); number++) {
        before = text;
        text = strchr(text, '\n') + 1;
    }
    const char *cause = cause_of(arena, arena_copy_text(arena, before, strcspn(before, "\n")),
                                 arena_copy_text(arena, text, strcspn(text, "\n")), place);
    return cause
               ? arena_printf(arena, "%s: %s", message + (text_starts_with(message, plain) ? strlen(plain) : 0), cause)
               : message;
}
