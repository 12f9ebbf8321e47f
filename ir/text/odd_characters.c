// The characters that terminals, web pages and word processors put into text.
#include "ir/text/pasted_text.h"

enum { ESCAPE = 0x1b };

static const struct {
    uint32_t first, last;
    char meaning;
} odd_characters[] = {
    {0x0b, 0x0c, ' '},      // vertical tab, form feed
    {0x1a, 0x1a, 0},        // the end of a DOS file
    {0x85, 0x85, '\n'},     // next line
    {0xa0, 0xa0, ' '},      // no-break space
    {0xad, 0xad, 0},        // soft hyphen
    {0x34f, 0x34f, 0},      // grapheme joiner
    {0x61c, 0x61c, 0},      // Arabic letter mark
    {0x1680, 0x1680, ' '},  // Ogham space
    {0x180e, 0x180e, 0},    // Mongolian vowel separator
    {0x2000, 0x200a, ' '},  // spaces of set widths
    {0x200b, 0x200f, 0},    // zero-width space, joiners, marks of direction
    {0x201c, 0x201f, '"'},  // curly quotes
    {0x2028, 0x2029, '\n'}, // line and paragraph separators
    {0x202a, 0x202e, 0},    // embeddings of direction
    {0x202f, 0x202f, ' '},  // narrow no-break space
    {0x205f, 0x205f, ' '},  // mathematical space
    {0x2060, 0x206f, 0},    // word joiner, invisible operators, isolates
    {0x2800, 0x2800, ' '},  // blank Braille pattern
    {0x3000, 0x3000, ' '},  // ideographic space
    {0x3164, 0x3164, ' '},  // Hangul filler
    {0xfe00, 0xfe0f, 0},    // variation selectors
    {0xfeff, 0xfeff, 0},    // byte-order mark
    {0xe0000, 0xe0fff, 0},  // tags
};

uint32_t decode_character(const char *text, size_t *length) {
    unsigned char first = (unsigned char)*text;
    size_t count = first >= 0xf0 ? 4 : first >= 0xe0 ? 3 : first >= 0xc2 ? 2 : 1;
    uint32_t code = first & 0xffU >> (count + 1);
    for (*length = 1; *length < count && (text[*length] & 0xc0) == 0x80; ++*length)
        code = code << 6 | (text[*length] & 0x3f);
    if (count > 1 && *length == count)
        return code;
    *length = 1;
    return first;
}

// Of a colour or a move of the cursor (ESC [), a link or a title (ESC ]), or a choice of characters (ESC ().
static size_t escape_length(const char *text) {
    if (text[1] == ']') {
        size_t length = 2 + strcspn(text + 2, "\a\x1b\n"); // a further ESC starts the escape that closes it
        return text[length] == '\a' ? length + 1 : text[length] == ESCAPE ? length : 1;
    }
    size_t length = text[1] == '[' ? 2 + strspn(text + 2, "0123456789;:?") : text[1] == '(' ? 2 : 1;
    return length + (text[length] >= '@' && text[length] <= '~');
}

char next_visible(const char **cursor) {
    const char *text = (*cursor)++;
    if (*text >= ' ' && *text <= '~')
        return *text;
    if (*text == '\r')
        return text[1] == '\n' || text[1] == '\r' ? 0 : '\n';
    if (*text == ESCAPE) {
        *cursor = text + escape_length(text);
        return 0;
    }
    size_t length;
    uint32_t code = decode_character(text, &length);
    bool is_continuation = length == 1 && (*text & 0xc0) == 0x80;
    for (int i = 0; i < COUNT(odd_characters) && !is_continuation; i++)
        if (code >= odd_characters[i].first && code <= odd_characters[i].last) {
            *cursor = text + length;
            return odd_characters[i].meaning;
        }
    return *text;
}
