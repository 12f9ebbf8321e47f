// Most changes to a program's bytes break its syntax. These change whole tokens, so that they reach the passes.
#include "passes/pass.h"
#include "test/fuzz/fuzz.h"

#include <ctype.h>
#include <string.h>

typedef struct {
    const char *text;
    size_t size;
} Token;

static bool is_in_token(char c) { return isalnum((unsigned char)c) || (c && strchr("_%.-", c)); }

// The extents and the dtype of a type such as 2x3xf32 are tokens of their own.
static bool separates(const char *text, size_t at) {
    return !is_in_token(text[at]) || (at && text[at] == 'x' && isdigit((unsigned char)text[at - 1]));
}

static Token any_token(const char *text, size_t size, unsigned *seed) {
    size_t start = (size_t)rand_r(seed) % size, end;
    while (start < size && (separates(text, start) || (start && !separates(text, start - 1))))
        start++;
    for (end = start; end < size && !separates(text, end);)
        end++;
    return (Token){text + start, end - start};
}

static Token any_word(const char *words, unsigned *seed) {
    const char *word = words + (size_t)rand_r(seed) % strlen(words);
    while (word > words && word[-1] != ' ')
        word--;
    return (Token){word, strcspn(word, " ")};
}

static bool is_word_of(Token token, const char *words) {
    char word[16] = "";
    return token.size < sizeof word && text_is_one_of(memcpy(word, token.text, token.size), words);
}

// Something of the same sort as `old`, or nothing.
static Token substitute(Token old, const char *text, size_t size, unsigned *seed) {
    static const char *const sorts[] = {"b u8 i8 i16 i32 i64 f16 bf16 f32 f64", "true false", "NCHW NHWC",
                                        "bool uint8 int8 int16 int32 int64 float16 bfloat16 float32 float64"};
    if (isdigit((unsigned char)*old.text) || *old.text == '-')
        return any_word(rand_r(seed) % 3
                            ? "0 0 1 1 -1 -1 2 3 4 5 -2 -3 7 9 16 17 64"
                            : "1000 65536 2147483647 2147483648 -2147483648 4294967296 4611686018427387904 "
                              "9223372036854775807 -9223372036854775808 0.5 -0.0 1e30 1e-30 inf nan",
                        seed);
    for (int i = 0; i < COUNT(sorts); i++)
        if (is_word_of(old, sorts[i]))
            return any_word(sorts[i], seed);
    if (old.size > 6 && !memcmp(old.text, "pd_op.", 6)) {
        const char *name = __start_irc_ops[rand_r(seed) % (__stop_irc_ops - __start_irc_ops)]->name;
        return (Token){name, strlen(name)};
    }
    for (int tries = 0; *old.text == '%' && tries < 32; tries++) {
        Token other = any_token(text, size, seed);
        if (other.size && *other.text == '%')
            return other;
    }
    return (Token){0};
}

size_t LLVMFuzzerCustomMutator(uint8_t *bytes, size_t size, size_t most, unsigned seed) {
    char *text = (char *)bytes, copy[64];
    bool by_tokens = size && text_is_one_of(fuzz_target(), "text json rules") && rand_r(&seed) % 5;
    for (int tries = 0; by_tokens && tries < 32; tries++) {
        Token old = any_token(text, size, &seed), new = old.size ? substitute(old, text, size, &seed) : old;
        if (!new.size || new.size > sizeof copy || size - old.size + new.size > most)
            continue;
        size_t at = (size_t)(old.text - text);
        memcpy(copy, new.text, new.size);
        memmove(text + at + new.size, text + at + old.size, size - at - old.size);
        memcpy(text + at, copy, new.size);
        return size - old.size + new.size;
    }
    return LLVMFuzzerMutate(bytes, size, most);
}
