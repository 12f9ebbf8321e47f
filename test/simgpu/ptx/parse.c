// Reads PTX's tokens, declarations, scopes and functions.
#include "test/simgpu/ptx/parser.h"

#include <ctype.h>
#include <stdarg.h>

enum { MAX_CALL_DEPTH = 16, MAX_ARGUMENTS = 32, MAX_PARAMETER_BYTES = 32764, MAX_SHARED_BYTES = 49152 };
static const uint32_t UNDEFINED = UINT32_MAX;

void parse_fail(Parser *parser, const char *format, ...) {
    int length =
        snprintf(parser->message, MESSAGE_BYTES, "PTX line %u: ", parser->tokens[parser->at ? parser->at - 1 : 0].line);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(parser->message + length, MESSAGE_BYTES - length, format, arguments);
    va_end(arguments);
    longjmp(parser->failure, 1);
}

static size_t token_length(const char *text) {
    if (*text == '"') {
        size_t length = 1 + strcspn(text + 1, "\"\n");
        return length + (text[length] == '"');
    }
    const char *end = text;
    while (isalnum((unsigned char)*end) || (*end && strchr("_$%.", *end)) || (end[0] == ':' && end[1] == ':'))
        end += *end == ':' ? 2 : 1;
    return end > text ? (size_t)(end - text) : 1;
}

static void tokenize(Parser *parser, const char *text) {
    char *spelling = parser->spellings = zeroed(strlen(text) + 1, 2);
    uint32_t line = 1;
    while (*text) {
        if (isspace((unsigned char)*text)) {
            line += *text++ == '\n';
        } else if (text[0] == '/' && text[1] == '/') {
            text += strcspn(text, "\n");
        } else {
            size_t length = token_length(text);
            APPEND(parser->tokens, parser->token_count, (Token){memcpy(spelling, text, length), line});
            spelling += length + 1;
            text += length;
        }
    }
    APPEND(parser->tokens, parser->token_count, (Token){"", line});
}

const char *parse_peek(const Parser *parser) { return parser->tokens[parser->at].text; }

const char *parse_next(Parser *parser) {
    if (!*parse_peek(parser))
        parse_fail(parser, "the text ends too early");
    return parser->tokens[parser->at++].text;
}

bool parse_accept(Parser *parser, const char *text) {
    bool matches = strcmp(parse_peek(parser), text) == 0;
    parser->at += matches;
    return matches;
}

void parse_expect(Parser *parser, const char *text) {
    if (!parse_accept(parser, text))
        parse_fail(parser, "expected '%s', not '%s'", text, parse_peek(parser));
}

static void skip_past(Parser *parser, const char *text) {
    while (!parse_accept(parser, text))
        parse_next(parser);
}

uint64_t parse_number(Parser *parser) {
    bool negative = parse_accept(parser, "-");
    const char *text = parse_next(parser);
    bool is_real = text[0] == '0' && text[1] && strchr("fFdD", text[1]);
    char *end;
    uint64_t value = is_real ? strtoull(text + 2, &end, 16) : strtoull(text, &end, 0);
    if (end == text || (*end && strcmp(end, "U") != 0) || (negative && is_real))
        parse_fail(parser, "unsupported number '%s'", text);
    return negative ? -value : value;
}

int type_bytes(const char *name) {
    if (strcmp(name, "pred") == 0)
        return 4;
    if (strcmp(name, "bf16") == 0)
        return 2;
    if (!*name || !strchr("busf", *name) || !isdigit((unsigned char)name[1]))
        return 0;
    char *end;
    long bits = strtol(name + 1, &end, 10);
    return !*end && (bits == 8 || bits == 16 || bits == 32 || bits == 64) ? (int)bits / 8 : 0;
}

static uint64_t aligned(uint64_t offset, uint64_t alignment) {
    return (offset + alignment - 1) / alignment * alignment;
}

// Shared memory that is declared outside the kernels belongs to each that names it.
static Symbol in_this_kernel(Parser *parser, Symbol *symbol) {
    if (symbol->bytes && symbol->user != parser->program->kernel_count) {
        symbol->user = parser->program->kernel_count;
        symbol->value = aligned(parser->kernel->shared_bytes, symbol->alignment);
        parser->kernel->shared_bytes = symbol->value + symbol->bytes;
    }
    return *symbol;
}

Symbol parse_symbol(Parser *parser) {
    const char *name = parse_next(parser);
    size_t stem = strlen(name);
    while (stem && isdigit((unsigned char)name[stem - 1]))
        stem--;
    uint64_t index = name[stem] ? strtoull(name + stem, NULL, 10) : UINT64_MAX;
    for (uint32_t i = parser->symbol_count; i--;) {
        Symbol symbol = parser->symbols[i];
        if (!symbol.count && strcmp(symbol.name, name) == 0)
            return in_this_kernel(parser, &parser->symbols[i]);
        if (index < symbol.count && strncmp(symbol.name, name, stem) == 0 && !symbol.name[stem]) {
            symbol.value += index << symbol.wide;
            return symbol;
        }
    }
    parse_fail(parser, "unknown name '%s'", name);
}

static void declare(Parser *parser, Symbol symbol) { APPEND(parser->symbols, parser->symbol_count, symbol); }

uint32_t parse_label(Parser *parser, const char *name) {
    for (uint32_t i = parser->label_count; i--;)
        if (parser->labels[i].instance == parser->instance && strcmp(parser->labels[i].name, name) == 0)
            return i;
    return APPEND(parser->labels, parser->label_count, (Label){name, parser->instance, UNDEFINED});
}

static void define_label(Parser *parser, const char *name) {
    uint32_t label = parse_label(parser, name);
    if (parser->labels[label].position != UNDEFINED)
        parse_fail(parser, "the label '%s' is defined twice", name);
    parser->labels[label].position = parser->kernel->code_count;
}

static void parse_registers(Parser *parser) {
    const char *type = parse_next(parser);
    int bytes = type_bytes(type + 1);
    if (!bytes)
        parse_fail(parser, "unsupported register type '%s'", type);
    do {
        Symbol symbol = {parse_next(parser), SYMBOL_REGISTER, parser->kernel->row_count, .wide = bytes == 8};
        if (parse_accept(parser, "<")) {
            symbol.count = parse_number(parser);
            parse_expect(parser, ">");
        }
        parser->kernel->row_count += (symbol.count ? symbol.count : 1) << symbol.wide;
        declare(parser, symbol);
    } while (parse_accept(parser, ","));
    parse_expect(parser, ";");
}

typedef struct {
    const char *name;
    uint64_t element_bytes, bytes, alignment;
} Variable;

// What follows a state space: attributes, a type, a name and extents.
static Variable parse_variable(Parser *parser) {
    Variable variable = {.alignment = 1};
    while (*parse_peek(parser) == '.') {
        const char *word = parse_next(parser) + 1;
        if (strcmp(word, "align") == 0)
            variable.alignment = parse_number(parser);
        else if (type_bytes(word))
            variable.element_bytes = type_bytes(word);
        else if (strcmp(word, "ptr") != 0 && strcmp(word, "global") != 0)
            parse_fail(parser, "unsupported attribute '.%s'", word);
    }
    variable.name = parse_next(parser);
    variable.bytes = variable.element_bytes;
    while (parse_accept(parser, "[")) {
        variable.bytes *= parse_number(parser);
        parse_expect(parser, "]");
    }
    if (!variable.bytes || variable.bytes > INT32_MAX)
        parse_fail(parser, "'%s' has no usable size", variable.name);
    if (variable.alignment < variable.element_bytes)
        variable.alignment = variable.element_bytes;
    return variable;
}

static void place_variable(Parser *parser, int window, uint32_t *used_bytes) {
    Variable variable = parse_variable(parser);
    uint64_t offset = aligned(*used_bytes, variable.alignment);
    *used_bytes = offset + variable.bytes;
    declare(parser, (Symbol){variable.name, SYMBOL_VARIABLE, offset, .window = window});
    parse_expect(parser, ";");
}

static void declare_module_shared(Parser *parser) {
    Variable variable = parse_variable(parser);
    declare(parser, (Symbol){variable.name, SYMBOL_VARIABLE, .window = WINDOW_SHARED, .bytes = variable.bytes,
                             .alignment = variable.alignment});
    parse_expect(parser, ";");
}

static void parse_module_variable(Parser *parser) {
    Program *program = parser->program;
    Variable variable = parse_variable(parser);
    uint64_t offset = aligned(program->data_bytes, variable.alignment);
    program->data_bytes = offset + variable.bytes;
    program->data = must_have(realloc(program->data, program->data_bytes));
    memset(program->data + offset, 0, variable.bytes);
    declare(parser,
            (Symbol){variable.name, SYMBOL_VARIABLE, window_base(WINDOW_MODULE) + offset, .window = WINDOW_MODULE});
    if (parse_accept(parser, "=")) {
        bool is_list = parse_accept(parser, "{");
        do {
            uint64_t value = parse_number(parser);
            if (offset == program->data_bytes)
                parse_fail(parser, "'%s' has too many initial values", variable.name);
            memcpy(program->data + offset, &value, variable.element_bytes);
            offset += variable.element_bytes;
        } while (parse_accept(parser, ","));
        if (is_list)
            parse_expect(parser, "}");
    }
    parse_expect(parser, ";");
}

static void parse_labelled(Parser *parser) {
    const char *name = parse_next(parser);
    parse_expect(parser, ":");
    if (parse_accept(parser, ".branchtargets")) {
        declare(parser, (Symbol){.name = name, .kind = SYMBOL_TARGETS, .value = parser->at});
        skip_past(parser, ";");
    } else {
        define_label(parser, name);
    }
}

static void parse_pragma(Parser *parser) {
    static const char used[] = "\"used_bytes_mask ";
    if (strncmp(parse_peek(parser), used, strlen(used)) == 0)
        parser->unused_bytes = ~(uint32_t)strtoul(parse_peek(parser) + strlen(used), NULL, 0);
    skip_past(parser, ";");
}

static void parse_block(Parser *parser) {
    uint32_t outer_symbols = parser->symbol_count;
    parse_expect(parser, "{");
    while (!parse_accept(parser, "}")) {
        if (*parse_peek(parser) == '{')
            parse_block(parser);
        else if (parse_accept(parser, ".reg"))
            parse_registers(parser);
        else if (parse_accept(parser, ".local") || parse_accept(parser, ".param")) // calls pass values in local memory
            place_variable(parser, WINDOW_LOCAL, &parser->kernel->local_bytes);
        else if (parse_accept(parser, ".shared"))
            place_variable(parser, WINDOW_SHARED, &parser->kernel->shared_bytes);
        else if (parse_accept(parser, ".pragma"))
            parse_pragma(parser);
        else if (*parse_peek(parser) && strcmp(parser->tokens[parser->at + 1].text, ":") == 0)
            parse_labelled(parser);
        else
            decode_instruction(parser);
    }
    parser->symbol_count = outer_symbols;
}

// Steps through an optional list in parentheses: true while there is an item to read.
static bool list_continues(Parser *parser, bool is_first) {
    if (is_first)
        return parse_accept(parser, "(") && !parse_accept(parser, ")");
    if (parse_accept(parser, ","))
        return true;
    parse_expect(parser, ")");
    return false;
}

#define FOR_ITEMS(parser) for (bool is_first = true; list_continues(parser, is_first); is_first = false)

typedef struct {
    Symbol symbols[MAX_ARGUMENTS];
    int count, bound;
} Arguments;

static void parse_arguments(Parser *parser, Arguments *arguments) {
    FOR_ITEMS(parser) {
        if (arguments->count == MAX_ARGUMENTS)
            parse_fail(parser, "a call has too many arguments");
        arguments->symbols[arguments->count++] = parse_symbol(parser);
    }
}

static void bind_parameters(Parser *parser, Arguments *arguments) {
    FOR_ITEMS(parser) {
        parse_expect(parser, ".param");
        if (arguments->bound == arguments->count)
            parse_fail(parser, "a call has too few arguments");
        Symbol symbol = arguments->symbols[arguments->bound++];
        symbol.name = parse_variable(parser).name;
        declare(parser, symbol);
    }
}

void parse_call(Parser *parser) {
    Arguments arguments = {.count = 0};
    parse_arguments(parser, &arguments);
    parse_accept(parser, ",");
    bool sets_condition = parse_accept(parser, "cudaGraphSetConditional");
    Symbol function = sets_condition ? (Symbol){.name = "cudaGraphSetConditional"} : parse_symbol(parser);
    parse_accept(parser, ",");
    parse_arguments(parser, &arguments);
    if (sets_condition && arguments.count == 2) {
        decode_set_condition(parser, arguments.symbols);
        return;
    }
    if (function.kind != SYMBOL_FUNCTION || ++parser->call_depth > MAX_CALL_DEPTH)
        parse_fail(parser, "unsupported indirect or recursive call of '%s'", function.name);

    uint32_t resume = parser->at, caller = parser->instance, outer_symbols = parser->symbol_count;
    parser->at = function.value;
    parser->instance = ++parser->instance_count;
    bind_parameters(parser, &arguments);
    parse_next(parser);
    bind_parameters(parser, &arguments);
    parse_block(parser);
    define_label(parser, "");
    parser->at = resume;
    parser->instance = caller;
    parser->symbol_count = outer_symbols;
    parser->call_depth--;
}

static void parse_kernel_header(Parser *parser) {
    Kernel *kernel = parser->kernel;
    FOR_ITEMS(parser) {
        parse_expect(parser, ".param");
        Variable variable = parse_variable(parser);
        if (variable.bytes != 8)
            parse_fail(parser, "the parameter '%s' does not have 8 bytes", variable.name);
        declare(parser, (Symbol){variable.name, SYMBOL_PARAMETER, kernel->row_count, .wide = true});
        kernel->row_count += 2;
        if (++kernel->parameter_count * 8 > MAX_PARAMETER_BYTES)
            parse_fail(parser, "%s has over %d bytes of parameters", kernel->name, MAX_PARAMETER_BYTES);
    }
    while (*parse_peek(parser) == '.') {
        const char *directive = parse_next(parser);
        uint64_t product = parse_number(parser);
        while (parse_accept(parser, ","))
            product *= parse_number(parser);
        if (strcmp(directive, ".maxntid") == 0)
            kernel->max_threads = product;
        else if (strcmp(directive, ".minnctapersm") != 0 && strcmp(directive, ".maxnreg") != 0)
            parse_fail(parser, "unsupported directive '%s'", directive);
    }
}

static void parse_kernel(Parser *parser) {
    Program *program = parser->program;
    char *name = must_have(strdup(parse_next(parser)));
    APPEND(program->kernels, program->kernel_count,
           (Kernel){.name = name, .row_count = ROW_PARAMETERS, .max_threads = 1024});
    Kernel *kernel = parser->kernel = &program->kernels[program->kernel_count - 1];
    uint32_t outer_symbols = parser->symbol_count;
    parser->label_count = 0;
    parse_kernel_header(parser);
    parse_block(parser);
    APPEND(kernel->code, kernel->code_count, (Instruction){.opcode = OP_EXIT});
    parser->symbol_count = outer_symbols;
    if (kernel->shared_bytes > MAX_SHARED_BYTES)
        parse_fail(parser, "%s has over %d bytes of static shared memory", name, MAX_SHARED_BYTES);

    for (Instruction *branch = kernel->code; branch < kernel->code + kernel->code_count; branch++) {
        if (branch->opcode != OP_BRANCH)
            continue;
        const Label *label = &parser->labels[branch->target];
        if (label->position == UNDEFINED)
            parse_fail(parser, "%s lacks the label '%s'", name, label->name);
        branch->target = label->position;
    }
}

// Moves past a function's prototype or definition. True for a definition.
static bool skip_function(Parser *parser) {
    while (!parse_accept(parser, "{"))
        if (*parse_next(parser) == ';')
            return false;
    for (int depth = 1; depth;) {
        char first = *parse_next(parser);
        depth += (first == '{') - (first == '}');
    }
    return true;
}

// Calls are inlined, and may come before the definition.
static void declare_functions(Parser *parser) {
    while (*parse_peek(parser)) {
        if (strcmp(parse_next(parser), ".func") != 0)
            continue;
        uint32_t start = parser->at;
        if (parse_accept(parser, "("))
            skip_past(parser, ")");
        const char *name = parse_next(parser);
        if (skip_function(parser))
            declare(parser, (Symbol){.name = name, .kind = SYMBOL_FUNCTION, .value = start});
    }
    parser->at = 0;
}

static void declare_special_registers(Parser *parser) {
    static const char *const names[] = {"%tid.x",    "%tid.y",    "%tid.z",   "%ntid.x",  "%ntid.y",
                                        "%ntid.z",   "%ctaid.x",  "%ctaid.y", "%ctaid.z", "%nctaid.x",
                                        "%nctaid.y", "%nctaid.z", "%laneid"};
    for (size_t i = 0; i < COUNT_OF(names); i++)
        declare(parser, (Symbol){.name = names[i], .kind = SYMBOL_REGISTER, .value = ROW_THREAD + i});
}

static void parse_header(Parser *parser) {
    char *end;
    parse_expect(parser, ".version");
    long major = strtol(parse_next(parser), &end, 10);
    parser->program->version = (int)(10 * major + (*end == '.' ? strtol(end + 1, NULL, 10) : 0));
    parse_expect(parser, ".target");
    const char *target = parse_next(parser);
    if (strncmp(target, "sm_", 3) != 0)
        parse_fail(parser, "unsupported target '%s'", target);
    parser->program->target = (int)strtol(target + 3, &end, 10);
    parser->program->exact_target = *end;
    parse_expect(parser, ".address_size");
    parse_expect(parser, "64");
}

static bool parse_module(Parser *parser) {
    if (setjmp(parser->failure))
        return false;
    declare_special_registers(parser);
    declare_functions(parser);
    parse_header(parser);
    while (*parse_peek(parser)) {
        if (parse_accept(parser, ".entry"))
            parse_kernel(parser);
        else if (parse_accept(parser, ".func"))
            skip_function(parser);
        else if (parse_accept(parser, ".global") || parse_accept(parser, ".const"))
            parse_module_variable(parser);
        else if (parse_accept(parser, ".shared"))
            declare_module_shared(parser);
        else if (!parse_accept(parser, ".visible") && !parse_accept(parser, ".weak") &&
                 !parse_accept(parser, ".extern"))
            parse_fail(parser, "unsupported directive '%s'", parse_next(parser));
    }
    return true;
}

bool ptx_parse(const char *text, Program *program, char message[MESSAGE_BYTES]) {
    *program = (Program){0};
    Parser parser = {.program = program, .message = message};
    tokenize(&parser, text);
    bool parsed = parse_module(&parser);
    free(parser.spellings);
    free(parser.tokens);
    free(parser.symbols);
    free(parser.labels);
    return parsed;
}

void ptx_free(Program *program) {
    for (uint32_t i = 0; i < program->kernel_count; i++) {
        free(program->kernels[i].name);
        free(program->kernels[i].code);
        free(program->kernels[i].constants);
    }
    free(program->kernels);
    free(program->data);
    *program = (Program){0};
}
