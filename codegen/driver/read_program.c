// Finds the program file and tells its format from its first bytes.
#include "codegen/driver/command.h"
#include "ir/onnx/onnx.h"
#include "ir/paddle/legacy/pdmodel.h"
#include "ir/paddle/paddle.h"
#include "ir/text/read_text.h"

#include <dirent.h>
#include <errno.h>
#include <iconv.h>
#include <stdlib.h>
#include <sys/stat.h>

char *read_file(Module *module, const char *path, irc_bytes given, int64_t limit, size_t *size) {
    FILE *file = given.data ? fmemopen((void *)given.data, given.size, "rb") : fopen(path, "rb");
    struct stat status = {.st_size = (off_t)given.size};
    char *bytes = NULL;
    bool failed = !file || (!given.data && fstat(fileno(file), &status) != 0),
         is_too_long = !failed && status.st_size > limit;
    *size = 0;
    // A pipe does not know its size.
    for (size_t capacity = failed ? 0 : (size_t)status.st_size + BUFSIZ; !failed && !is_too_long; capacity *= 2) {
        char *grown = realloc(bytes, capacity + 1);
        if ((failed = !grown))
            break;
        bytes = grown;
        *size += fread(bytes + *size, 1, capacity - *size, file);
        bytes[*size] = 0;
        failed = ferror(file);
        is_too_long = *size > (size_t)limit;
        if (*size < capacity)
            break;
    }
    if (failed)
        error_in_file(module, path, "cannot read it: %s", strerror(errno));
    else if (is_too_long)
        failed = !error_in_file(module, path, "it exceeds the limit of %ld GiB for such a file", limit >> 30);
    else if (text_starts_with(bytes, "version https://git-lfs"))
        failed = !error_in_file(module, path, "it is a Git LFS pointer, not the file itself; run 'git lfs pull'");
    if (file)
        fclose(file);
    if (!failed)
        return bytes;
    free(bytes);
    return NULL;
}

// By a byte-order mark, or else by the zeros beside the first characters. Null for any other text.
static const char *wide_encoding(const char *bytes, size_t size) {
    static const char *const encodings[][2] = {{"MM00", "UTF-32"},   {"00MM", "UTF-32"}, {"a000", "UTF-32LE"},
                                               {"000a", "UTF-32BE"}, {"MM", "UTF-16"},   {"a0a0", "UTF-16LE"},
                                               {"0a0a", "UTF-16BE"}};
    char start[5] = "";
    for (size_t i = 0; i < size && i < 4; i++) {
        unsigned char byte = (unsigned char)bytes[i];
        start[i] = (char)(byte >= 0xfe ? 'M' : !byte ? '0' : byte >= '\t' && byte <= '~' ? 'a' : '?');
    }
    for (int i = 0; i < COUNT(encodings); i++)
        if (text_starts_with(start, encodings[i][0]))
            return encodings[i][1];
    return NULL;
}

// Text as Windows writes it is decoded. What cannot be is left as it is.
static const char *as_utf8(Module *module, char *bytes, size_t *size) {
    if (text_starts_with(bytes, "\xef\xbb\xbf")) {
        *size -= 3;
        return bytes + 3;
    }
    const char *encoding = wide_encoding(bytes, *size);
    if (!encoding)
        return bytes;
    iconv_t decoder = iconv_open("UTF-8", encoding);
    if ((intptr_t)decoder == -1)
        return bytes;
    size_t left = *size, room = 2 * left;
    char *text = arena_allocate(&module->arena, room + 1), *from = bytes, *to = text;
    iconv(decoder, &from, &left, &to, &room);
    iconv_close(decoder);
    *size = left ? *size : (size_t)(to - text);
    return left ? bytes : text;
}

// Exports hold other JSON too, such as config.json.
static bool holds_json_program(Module *module, const char *path) {
    size_t size;
    char *text = read_file(module, path, (irc_bytes){0}, MAX_PROGRAM_BYTES, &size);
    bool holds = text && strstr(as_utf8(module, text, &size), "\"base_code\"");
    free(text);
    return holds;
}

// In the order of preference: text rounds its floats, and the rest must be translated.
enum { AS_JSON, AS_TEXT, AS_PDMODEL, AS_ONNX, NO_PROGRAM };

static int format_by_name(Module *module, const char *name, const char *path) {
    struct stat status;
    if (name[0] == '.')
        return NO_PROGRAM;
    if (text_ends_with(name, ".json"))
        return text_is_one_of(name, "inference.json model.json") || holds_json_program(module, path) ? AS_JSON
                                                                                                     : NO_PROGRAM;
    if (text_ends_with(name, ".pdmodel") ||
        (text_is_one_of(name, "__model__ model") && stat(path, &status) == 0 && S_ISREG(status.st_mode)))
        return AS_PDMODEL;
    return text_ends_with(name, ".ir") ? AS_TEXT : text_ends_with(name, ".onnx") ? AS_ONNX : NO_PROGRAM;
}

static bool find_in_folder(Module *module) {
    struct dirent **entries;
    int count = scandir(module->path, &entries, NULL, alphasort), best = 0;
    if (count < 0)
        return program_error(module, "cannot read it: %s", strerror(errno));
    Strings found[NO_PROGRAM + 1] = {0};
    for (int i = 0; i < count; i++) {
        const char *name = entries[i]->d_name;
        const char *path =
            module_text(module, "%s%s%s", module->path, text_ends_with(module->path, "/") ? "" : "/", name);
        int format = format_by_name(module, name, path);
        PUSH(&module->arena, found[format], path);
        free(entries[i]);
    }
    free(entries);
    while (best < NO_PROGRAM && !found[best].count)
        best++;
    if (best == NO_PROGRAM)
        return program_error(module, "the folder holds no .json or .ir program, and no .pdmodel, __model__ or .onnx");
    if (found[best].count > 1)
        return program_error(module, "the folder holds several programs, such as %s and %s; name one",
                             found[best].items[0], found[best].items[1]);
    module->path = found[best].items[0];
    return true;
}

static bool is_binary(const char *bytes, size_t size) {
    bool is = strlen(bytes) < size;
    for (size_t i = 0; i < size && i < 32; i++)
        is |= (unsigned char)bytes[i] < '\t';
    return is;
}

// Protobuf starts with the tag of field 1: a number in ONNX, and in Paddle 2 a block, which starts with its index.
static bool is_pdmodel(const char *bytes, size_t size) {
    return bytes[0] == 0x0a && memchr(bytes, 0x08, size < 8 ? size : 8);
}

static const char *name_foreign_format(const char *path, const char *bytes, size_t size) {
    if (!is_binary(bytes, size))
        return NULL;
    if (wide_encoding(bytes, size))
        return "it starts as UTF-32 or UTF-16 text, but is damaged or cut short; save it again, as UTF-8";
    if (text_ends_with(path, ".pdparams") || bytes[0] == '\x80')
        return "it is a Python pickle (.pdparams), which holds no program; export the model with paddle.jit.save";
    if (text_starts_with(bytes, "\x89irc"))
        return "it is compiled already; run it with irrun";
    if (text_ends_with(path, "params"))
        return "it holds weights; give the program, and this file with --params";
    return "it holds binary data, and is no program in a format that irc reads";
}

static bool read_bytes(Module *module, const char *bytes, size_t size) {
    if (is_pdmodel(bytes, size))
        return read_pdmodel(module, bytes, size);
    bool is_dump = strstr(bytes, "(%") && strstr(bytes, ") = ") && !strstr(bytes, "\"base_code\"");
    if (is_dump && strlen(bytes) < size) {
        int line = 1;
        for (const char *c = bytes; *c; c++)
            line += *c == '\n';
        return program_error(module, "line %d has a zero byte, which no text has; remove it", line);
    }
    const char *foreign = is_dump ? NULL : name_foreign_format(module->path, bytes, size), *blanks = " \t\r\n";
    if (foreign)
        return program_error(module, "%s", foreign);
    const char *first = bytes + strspn(bytes, blanks);
    if (!*first)
        return program_error(module, "the file is empty");
    bool starts_as_json = *first == '{' && first[1 + strspn(first + 1, blanks)] == '"'; // as a log line may too
    if (is_dump || !(starts_as_json || text_ends_with(module->path, ".json")))
        return read_text(module, bytes);
    module->source = arena_copy_text(&module->arena, bytes, size);
    return read_json(module, module->source);
}

bool find_program(Module *module, irc_bytes given) {
    struct stat status;
    return given.data || stat(module->path, &status) != 0 || !S_ISDIR(status.st_mode) || find_in_folder(module);
}

bool read_program(Module *module, irc_bytes given) {
    if (!find_program(module, given))
        return false;
    size_t size;
    bool is_named_onnx = text_ends_with(module->path, ".onnx");
    char *bytes = read_file(module, module->path, given, is_named_onnx ? MAX_ONNX_BYTES : MAX_PROGRAM_BYTES, &size);
    bool is_onnx = bytes && size && (is_named_onnx || bytes[0] == 0x08); // the tag of its first field, a version
    const char *text = bytes && !is_onnx ? as_utf8(module, bytes, &size) : NULL;
    bool ok = is_onnx ? read_onnx(module, bytes, size, !given.data) : text && read_bytes(module, text, size);
    free(bytes);
    return ok;
}
