#include "ir/ir.h"
#include "ir/report.h"

// Dumps have lines of many hundreds of characters; this much around the caret is shown.
enum { EXCERPT_BEFORE = 100, EXCERPT_LENGTH = 240 };

static bool continues_character(char byte) { return (byte & 0xc0) == 0x80; }

static const char *excerpt(Module *module, Location location) {
    const char *line = location.line ? module->source : NULL;
    for (int number = 1; line && number < location.line; number++)
        line = (line = strchr(line, '\n')) ? line + 1 : NULL;
    if (!line)
        return "";
    int length = (int)strcspn(line, "\r\n"), caret = location.column - 1 < length ? location.column - 1 : length;
    int from = caret > EXCERPT_BEFORE ? caret - EXCERPT_BEFORE : 0;
    int to = length - from > EXCERPT_LENGTH ? from + EXCERPT_LENGTH : length;
    while (from < caret && continues_character(line[from]))
        from++;
    while (to < length && continues_character(line[to]))
        to++;
    char shown[2 * EXCERPT_LENGTH] = "", indent[2 * EXCERPT_LENGTH] = "", *end = indent;
    for (int i = from; i < to && i - from < COUNT(shown) - 1; i++) {
        shown[i - from] = (char)((unsigned char)line[i] < ' ' && line[i] != '\t' ? '?' : line[i]);
        if (i < caret && !continues_character(line[i]))
            *end++ = line[i] == '\t' ? '\t' : ' ';
    }
    return module_text(module, "%s%s%s\n%s%s^\n", from ? "..." : "", shown, to < length ? "..." : "", from ? "   " : "",
                       indent);
}

static const char *place_text(Module *module, const char *path, Location location) {
    Arena *arena = &module->arena;
    if (location.line)
        return arena_printf(arena, "%s:%d:%d", path, location.line, location.column);
    if (location.position && location.struct_name)
        return arena_printf(arena, "%s: op %d in %s", path, location.position, location.struct_name);
    return location.position ? arena_printf(arena, "%s: op %d", path, location.position) : path;
}

static const char *with_op_name(Module *module, Location location, const char *message) {
    return location.op_name ? module_text(module, "%s: %s", location.op_name, message) : message;
}

PRINTF_LIKE(5, 0)
static void report_at(Module *module, const char *path, Location location, Severity severity, const char *format,
                      va_list arguments) {
    const char *message = with_op_name(module, location, arena_vprintf(&module->arena, format, arguments));
    if (!module->is_quiet)
        report((Report){severity, location.line, location.column, path, message,
                        module_text(module, "%s: %s: %s\n%s", place_text(module, path, location),
                                    severity_name(severity), message, excerpt(module, location))});
    module->errors += severity == SEVERITY_ERROR;
}

bool error_at(Module *module, Location location, const char *format, ...) {
    WITH_ARGUMENTS(format, report_at(module, module->path, location, SEVERITY_ERROR, format, arguments));
    return false;
}

bool error_in_file(Module *module, const char *path, const char *format, ...) {
    WITH_ARGUMENTS(format, report_at(module, path, (Location){0}, SEVERITY_ERROR, format, arguments));
    return false;
}

bool op_error(const Op *op, const char *format, ...) {
    WITH_ARGUMENTS(format, report_at(op->module, op->module->path, op->location, SEVERITY_ERROR, format, arguments));
    return false;
}

void op_warning(const Op *op, const char *format, ...) {
    WITH_ARGUMENTS(format, report_at(op->module, op->module->path, op->location, SEVERITY_WARNING, format, arguments));
}

void note_at(Module *module, Location location, const char *format, ...) {
    WITH_ARGUMENTS(format, report_at(module, module->path, location, SEVERITY_NOTE, format, arguments));
}

Quiet begin_quiet(Module *module) {
    Quiet quiet = {module, module->errors, module->is_quiet};
    module->is_quiet = true;
    return quiet;
}

bool end_quiet(Quiet quiet) {
    bool was_clean = quiet.module->errors == quiet.errors;
    quiet.module->errors = quiet.errors;
    quiet.module->is_quiet = quiet.was_quiet;
    return was_clean;
}

const char *message_literal(Arena *arena, const char *text) {
    char *literal = NEW(arena, char, 2 * strlen(text) + 1), *end = literal;
    for (; *text; *end++ = *text++)
        if (*text == '{')
            *end++ = '{';
    return literal;
}

// The folder is left out, so that where a model is compiled does not change its bytes.
static const char *runtime_place(Module *module, Location location) {
    const char *slash = strrchr(module->path, '/');
    return place_text(module, slash ? slash + 1 : module->path, location);
}

const char *runtime_message(Module *module, Location location, const char *message) {
    return module_text(module, "%s (%s)", with_op_name(module, location, message),
                       message_literal(&module->arena, runtime_place(module, location)));
}

const char *runtime_name(const Op *op) {
    return module_text(op->module, "%s (%s)", with_op_name(op->module, op->location, op->name),
                       runtime_place(op->module, op->location));
}

void op_absorb_location(Op *op, Location other) {
    Location *pair = NEW(&op->module->arena, Location, 2);
    bool is_earlier = location_number(&other) < location_number(&op->location);
    pair[!is_earlier] = other;
    pair[is_earlier] = op->location;
    op->location.merged = pair;
}

// A fused op's locations form a DAG. `budget` counts the nodes down.
static void add_sources(Arena *arena, Map *seen, const Location *location, int *budget, Locations *sources) {
    if (--*budget < 0 || map_find_pointer(seen, location->merged))
        return;
    if (location->merged)
        map_put_pointer(arena, seen, location->merged, location);
    else if (location->op_name)
        PUSH(arena, *sources, location);
    for (int i = 0; location->merged && i < 2; i++)
        add_sources(arena, seen, &location->merged[i], budget, sources);
}

Locations op_sources(Arena *arena, const Op *op) {
    Locations sources = {0};
    add_sources(arena, &(Map){0}, &op->location, &(int){INT32_MAX}, &sources);
    return sources;
}

static const char *source_name(Arena *arena, const Location *source) {
    const char *dot = strchr(source->op_name, '.');
    return arena_printf(arena, "%s:%d", dot ? dot + 1 : source->op_name, location_number(source));
}

const char *sources_text(const Op *op) {
    Arena scratch = {0};
    Locations sources = {0};
    int budget = 64;
    add_sources(&scratch, &(Map){0}, &op->location, &budget, &sources);
    const char *text = "";
    FOR_EACH (source, sources)
        if (!text_is_one_of(source_name(&scratch, *source), text))
            text = text_append(&scratch, text, " ", source_name(&scratch, *source));
    text = module_text(op->module, "%s%s", text, budget >= 0 ? "" : *text ? " ..." : "...");
    arena_free(&scratch);
    return text;
}
