// What the two halves of the PTX reader share: parse.c reads declarations and decode.c instructions.
#pragma once

#include "test/simgpu/ptx/ptx.h"
#include "test/simgpu/support.h"

#include <setjmp.h>

typedef struct {
    const char *text; // empty at the end
    uint32_t line;
} Token;

typedef struct {
    const char *name;
    enum { SYMBOL_REGISTER, SYMBOL_PARAMETER, SYMBOL_VARIABLE, SYMBOL_FUNCTION, SYMBOL_TARGETS } kind;
    uint64_t value; // a row, an address, or the token where a function or a list of branch targets starts
    uint32_t count; // of the registers that `%r<count>` declares
    uint8_t window;
    bool wide;
    uint32_t bytes, alignment, user; // of shared memory outside the kernels, and 1 + the last that has placed it
} Symbol;

typedef struct {
    const char *name;
    uint32_t instance, position;
} Label;

typedef struct {
    Program *program;
    Kernel *kernel;
    char *spellings, *message;
    Token *tokens;
    Symbol *symbols; // innermost last
    Label *labels;
    uint32_t token_count, at, symbol_count, label_count;
    uint32_t instance, instance_count, call_depth; // each call is inlined as an instance with labels of its own
    uint32_t unused_bytes;                         // of the next load, as a pragma gives them
    jmp_buf failure;
} Parser;

_Noreturn void parse_fail(Parser *parser, const char *format, ...) __attribute__((format(printf, 2, 3)));
const char *parse_peek(const Parser *parser);
const char *parse_next(Parser *parser);
bool parse_accept(Parser *parser, const char *text);
void parse_expect(Parser *parser, const char *text);
// An integer, or the bits of a floating-point literal.
uint64_t parse_number(Parser *parser);
// Reads a name. One of a range of registers comes back as that register alone.
Symbol parse_symbol(Parser *parser);
// The index of a label of the current instance. `ret` goes to the one with an empty name.
uint32_t parse_label(Parser *parser, const char *name);
// Reads the operands of `call` and inlines the function.
void parse_call(Parser *parser);
// Of a type's name without its dot; 0 for any other word.
int type_bytes(const char *name);

void decode_instruction(Parser *parser);
// The one function of the driver's that a kernel may call. Its arguments are variables in local memory.
void decode_set_condition(Parser *parser, const Symbol arguments[2]);
