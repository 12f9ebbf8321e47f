// Turns one PTX instruction into ours. Modifiers and second results become further steps, which keeps each step simple.
#include "test/simgpu/ptx/parser.h"

#include <ctype.h>
#include <fenv.h>

enum { MAX_WORDS = 12, NAME_BYTES = 96 };

typedef struct {
    Parser *parser;
    const char *mnemonic;
    char spelling[NAME_BYTES];
    char *words[MAX_WORDS]; // the opcode and the modifiers not yet understood, types last
    int word_count;
    bool on_predicates;
    uint32_t next_temporary;
    Instruction common; // the guard and the line
} Decoder;

typedef struct {
    uint32_t row;
    bool wide;
} Operand;

static _Noreturn void reject(const Decoder *decoder) {
    parse_fail(decoder->parser, "unsupported instruction '%s'", decoder->mnemonic);
}

static void split_mnemonic(Decoder *decoder) {
    if (snprintf(decoder->spelling, NAME_BYTES, "%s", decoder->mnemonic) >= NAME_BYTES)
        reject(decoder);
    char *rest = decoder->spelling;
    for (char *word; (word = strsep(&rest, "."));) {
        if (decoder->word_count == MAX_WORDS)
            reject(decoder);
        if (strcmp(word, "pred") == 0) {
            decoder->on_predicates = true;
            memcpy(word, "u32", 4);
        } else if (word[0] == 'b' && isdigit((unsigned char)word[1])) {
            word[0] = 'u';
        }
        decoder->words[decoder->word_count++] = word;
    }
}

static bool is(const Decoder *decoder, const char *opcode) { return strcmp(decoder->words[0], opcode) == 0; }
static char *last_word(const Decoder *decoder) { return decoder->words[decoder->word_count - 1]; }

// Removes a modifier. False if it is absent.
static bool take(Decoder *decoder, const char *modifier) {
    for (int i = 1; i < decoder->word_count; i++) {
        if (strcmp(decoder->words[i], modifier) == 0) {
            memmove(&decoder->words[i], &decoder->words[i + 1], (--decoder->word_count - i) * sizeof(char *));
            return true;
        }
    }
    return false;
}

static int take_first(Decoder *decoder, const char *const *modifiers) {
    for (int i = 0; modifiers[i]; i++)
        if (take(decoder, modifiers[i]))
            return i;
    return -1;
}

// Removes one of the modifiers and gives its index, or -1.
#define TAKE_ONE(decoder, ...) take_first(decoder, (const char *const[]){__VA_ARGS__, NULL})

static void expect_words(const Decoder *decoder, int count) {
    if (decoder->word_count != count)
        reject(decoder);
}

// Valid until the next instruction is emitted.
static Instruction *emit(Decoder *decoder, Opcode opcode) {
    Kernel *kernel = decoder->parser->kernel;
    decoder->common.opcode = opcode;
    APPEND(kernel->code, kernel->code_count, decoder->common);
    return &kernel->code[kernel->code_count - 1];
}

static const LaneOperation *operation_named(const Decoder *decoder, const char *stem, const char *type) {
    char name[2 * NAME_BYTES];
    snprintf(name, sizeof name, "%s.%s", stem, type);
    const LaneOperation *operation = ptx_lane_operation(name);
    if (!operation)
        reject(decoder);
    return operation;
}

// The operation that the remaining words name, from the word `first` on.
static const LaneOperation *remaining_operation(const Decoder *decoder, int first) {
    char stem[2 * NAME_BYTES] = "", *end = stem;
    for (int i = first; i < decoder->word_count - 1; i++)
        end = stpcpy(stpcpy(end, i > first ? "." : ""), decoder->words[i]);
    return operation_named(decoder, stem, last_word(decoder));
}

static Instruction *emit_operation(Decoder *decoder, const LaneOperation *operation, uint32_t result,
                                   const uint32_t sources[4]) {
    Instruction *instruction = emit(decoder, OP_COMPUTE);
    instruction->function = operation->function;
    instruction->wide = operation->wide;
    instruction->result = result;
    memcpy(instruction->sources, sources, sizeof instruction->sources);
    return instruction;
}

// Emits `result = stem.type(sources...)` and gives the result's row.
#define STEP(decoder, stem, type, result_row, ...)                                                                     \
    (emit_operation(decoder, operation_named(decoder, stem, type), result_row, (const uint32_t[4]){__VA_ARGS__})       \
         ->result)

static uint32_t temporary(Decoder *decoder) {
    if (decoder->next_temporary == ROW_PARAMETERS)
        reject(decoder);
    return (decoder->next_temporary += 2) - 2;
}

static uint32_t constant(Decoder *decoder, uint64_t value) {
    Kernel *kernel = decoder->parser->kernel;
    for (uint32_t i = 0; i < kernel->constant_count; i++)
        if (kernel->constants[i].value == value)
            return kernel->constants[i].row;
    APPEND(kernel->constants, kernel->constant_count, (Constant){kernel->row_count, value});
    return (kernel->row_count += 2) - 2;
}

static Operand destination(Decoder *decoder) {
    if (parse_accept(decoder->parser, "_"))
        return (Operand){temporary(decoder), true};
    Symbol symbol = parse_symbol(decoder->parser);
    if (symbol.kind != SYMBOL_REGISTER || symbol.value < ROW_PARAMETERS)
        parse_fail(decoder->parser, "'%s' cannot be written", symbol.name);
    return (Operand){symbol.value, symbol.wide};
}

static uint64_t optional_offset(Parser *parser) { return parse_accept(parser, "+") ? parse_number(parser) : 0; }

static uint32_t source(Decoder *decoder) {
    Parser *parser = decoder->parser;
    if (parse_accept(parser, "!")) {
        uint32_t predicate = source(decoder);
        return STEP(decoder, "not", "u32", temporary(decoder), predicate);
    }
    if (parse_accept(parser, "WARP_SZ"))
        return constant(decoder, WARP);
    if (isdigit((unsigned char)*parse_peek(parser)) || *parse_peek(parser) == '-') {
        uint64_t value = parse_number(parser);
        return constant(decoder, decoder->on_predicates && value ? UINT64_MAX : value);
    }
    Symbol symbol = parse_symbol(parser);
    if (symbol.kind == SYMBOL_VARIABLE)
        return constant(decoder, symbol.value + optional_offset(parser));
    if (symbol.kind != SYMBOL_REGISTER)
        parse_fail(parser, "unsupported operand '%s'", symbol.name);
    return symbol.value;
}

static void read_sources(Decoder *decoder, uint32_t *rows, int limit) {
    for (int i = 0; i < limit && parse_accept(decoder->parser, ","); i++)
        rows[i] = source(decoder);
}

// Loads and conversions may write a register that is wider than their type.
static void extend(Decoder *decoder, Operand result, const char *type) {
    if (result.wide && type_bytes(type) < 8)
        (void)STEP(decoder, "cvt.u64", *type == 's' ? "s32" : "u32", result.row, result.row);
}

static void decode_arithmetic(Decoder *decoder) {
    static const int modes[] = {FE_TOWARDZERO, FE_DOWNWARD, FE_UPWARD};
    static const char *const integer_roundings[] = {"round_rni", "round_rzi", "round_rmi", "round_rpi"};
    TAKE_ONE(decoder, "rn", "approx", "full");
    int mode = TAKE_ONE(decoder, "rz", "rm", "rp"), to_integer = TAKE_ONE(decoder, "rni", "rzi", "rmi", "rpi");
    bool flushes = take(decoder, "ftz"), clamps = take(decoder, "sat");
    const LaneOperation *operation = remaining_operation(decoder, 0);
    Operand result = destination(decoder);
    uint32_t sources[4] = {0};
    read_sources(decoder, sources, 4);
    for (int i = 0; i < 4; i++)
        if (flushes && sources[i] && strcmp(last_word(decoder), "f32") == 0)
            sources[i] = STEP(decoder, "flush_subnormal", "u32", temporary(decoder), sources[i]);
    if (to_integer >= 0) // cvt rounds in the source's type, and then converts
        sources[0] = STEP(decoder, integer_roundings[to_integer], last_word(decoder), temporary(decoder), sources[0]);
    if ((is(decoder, "min") || is(decoder, "max")) && sources[2]) {
        sources[0] = emit_operation(decoder, operation, temporary(decoder), sources)->result;
        sources[1] = sources[2];
    }

    const char *type = is(decoder, "cvt") ? decoder->words[1] : last_word(decoder);
    if ((operation->wide && !result.wide) || (mode >= 0 && type_bytes(type) < 4))
        reject(decoder);
    Instruction *instruction = emit_operation(decoder, operation, result.row, sources);
    if (mode >= 0) {
        instruction->opcode = OP_ROUNDED;
        instruction->rounding = modes[mode];
    }
    if (flushes && strcmp(type, "f32") == 0)
        (void)STEP(decoder, "flush_subnormal", "u32", result.row, result.row);
    if (clamps)
        (void)STEP(decoder, "clamp_unit", type, result.row, result.row);
    if (is(decoder, "cvt"))
        extend(decoder, result, type);
}

static void decode_comparison(Decoder *decoder) {
    static const char *const combiners[] = {"and", "or", "xor"};
    static char unsigned_tests[][3] = {"lt", "le", "gt", "ge"};
    uint32_t result = destination(decoder).row, sources[4] = {0};
    uint32_t opposite = parse_accept(decoder->parser, "|") ? destination(decoder).row : 0;
    read_sources(decoder, sources, 3);
    int combiner = TAKE_ONE(decoder, "and", "or", "xor"), alias = TAKE_ONE(decoder, "lo", "ls", "hi", "hs");
    if (alias >= 0) {
        decoder->words[decoder->word_count] = last_word(decoder);
        decoder->words[decoder->word_count++ - 1] = unsigned_tests[alias];
    }
    bool flushes = take(decoder, "ftz");
    for (int i = 0; flushes && i < 2; i++)
        sources[i] = STEP(decoder, "flush_subnormal", "u32", temporary(decoder), sources[i]);
    bool is_plain = combiner < 0 && !opposite;
    uint32_t test = is_plain ? result : temporary(decoder);
    emit_operation(decoder, remaining_operation(decoder, 0), test, sources);
    if (is_plain)
        return;
    const char *combine = combiner < 0 ? "mov" : combiners[combiner];
    uint32_t other = STEP(decoder, "mov", "u32", temporary(decoder), sources[2]);
    if (opposite) {
        uint32_t negated = STEP(decoder, "not", "u32", temporary(decoder), test);
        (void)STEP(decoder, combine, "u32", opposite, negated, other);
    }
    (void)STEP(decoder, combine, "u32", result, test, other);
}

// add.cc, addc, sub.cc, subc, mad.cc and madc.
static void decode_carrying(Decoder *decoder, bool sets_carry) {
    bool subtracts = is(decoder, "sub") || is(decoder, "subc"), multiplies = is(decoder, "mad") || is(decoder, "madc");
    uint32_t carry = decoder->words[0][3] == 'c' ? ROW_CARRY : ROW_ZERO, result = destination(decoder).row, in[3] = {0};
    read_sources(decoder, in, 3);
    if (multiplies) {
        const char *product = TAKE_ONE(decoder, "lo", "hi") == 1 ? "mul.hi" : "mul.lo";
        in[0] = STEP(decoder, product, last_word(decoder), temporary(decoder), in[0], in[1]);
        in[1] = in[2];
    }
    expect_words(decoder, 2);
    const char *type = type_bytes(last_word(decoder)) == 8 ? "u64" : "u32";
    uint32_t out = STEP(decoder, subtracts ? "sub_carry" : "add_carry", type, temporary(decoder), in[0], in[1], carry);
    (void)STEP(decoder, subtracts ? "sub_with" : "add_with", type, result, in[0], in[1], carry);
    if (sets_carry)
        (void)STEP(decoder, "mov", "u32", ROW_CARRY, out);
}

// Reads `{a, b, ...}` or one operand, and gives the count.
static int read_vector(Decoder *decoder, Operand operands[8], bool is_written) {
    bool is_list = parse_accept(decoder->parser, "{");
    int count = 0;
    do
        operands[count++] = is_written ? destination(decoder) : (Operand){source(decoder), false};
    while (is_list && count < 8 && parse_accept(decoder->parser, ","));
    if (is_list)
        parse_expect(decoder->parser, "}");
    return count;
}

// mov also packs and unpacks.
static void decode_move(Decoder *decoder) {
    Operand to[8], from[8];
    expect_words(decoder, 2);
    int to_count = read_vector(decoder, to, true);
    parse_expect(decoder->parser, ",");
    int from_count = read_vector(decoder, from, false), bytes = type_bytes(last_word(decoder));
    int bits = 8 * bytes / (to_count * from_count);
    if (!bits || (to_count > 1 && from_count > 1) || (bytes == 8 && to_count == 1 && !to->wide))
        reject(decoder);
    if (to_count == 1 && from_count == 1) {
        (void)STEP(decoder, "mov", bytes == 8 ? "u64" : "u32", to->row, from->row);
        return;
    }
    for (int i = 0; i < to_count * from_count; i++) {
        uint32_t half = i * bits / 32, shift = i * bits % 32, position = constant(decoder, shift);
        if (to_count > 1)
            (void)STEP(decoder, "shr", "u32", to[i].row, from->row + half, position);
        else if (shift)
            (void)STEP(decoder, "bfi", "u32", to->row + half, from[i].row, to->row + half, position,
                       constant(decoder, bits));
        else
            (void)STEP(decoder, "mov", "u32", to->row + half, from[i].row);
    }
}

// Global and constant addresses are generic already.
static int take_window(Decoder *decoder) {
    static const int windows[] = {WINDOW_SHARED, WINDOW_SHARED, WINDOW_LOCAL, WINDOW_LOCAL,
                                  WINDOW_LOCAL,  WINDOW_NONE,   WINDOW_NONE};
    int space = TAKE_ONE(decoder, "shared", "shared::cta", "local", "param", "param::func", "global", "const");
    return space < 0 ? WINDOW_NONE : windows[space];
}

static void decode_address_conversion(Decoder *decoder) {
    bool from_generic = take(decoder, "to");
    int window = take_window(decoder);
    expect_words(decoder, 2);
    uint32_t result = destination(decoder).row, address = 0;
    read_sources(decoder, &address, 1);
    uint32_t base = constant(decoder, window ? window_base(window) : 0);
    (void)STEP(decoder, from_generic ? "sub" : "add", last_word(decoder), result, address, base);
}

// Reads `[base + offset]` into `access`. True if the base is a kernel's parameter, whose row is then the address.
static bool read_address(Decoder *decoder, Instruction *access) {
    Parser *parser = decoder->parser;
    parse_expect(parser, "[");
    Symbol base = parse_symbol(parser);
    access->memory.offset = (int64_t)optional_offset(parser);
    access->sources[0] = base.kind == SYMBOL_VARIABLE ? constant(decoder, base.value) : base.value;
    if (base.kind == SYMBOL_VARIABLE && base.window != WINDOW_MODULE)
        access->memory.window = base.window;
    if (base.kind > SYMBOL_VARIABLE)
        reject(decoder);
    parse_expect(parser, "]");
    return base.kind == SYMBOL_PARAMETER;
}

static Instruction begin_access(Decoder *decoder, Opcode opcode) {
    Instruction access = decoder->common;
    access.opcode = opcode;
    access.memory.window = take_window(decoder);
    access.memory.count = 1 << (1 + TAKE_ONE(decoder, "v2", "v4", "v8"));
    access.memory.element_bytes = type_bytes(last_word(decoder));
    access.is_signed = *last_word(decoder) == 's';
    TAKE_ONE(decoder, "volatile", "relaxed", "weak");
    TAKE_ONE(decoder, "cta", "gpu", "sys");
    TAKE_ONE(decoder, "ca", "cg", "cs", "lu", "cv", "wb", "wt");
    take(decoder, "nc");
    if (!access.memory.element_bytes)
        reject(decoder);
    return access;
}

static void load_parameter(Decoder *decoder, const Instruction *access, Operand result) {
    int64_t offset = access->memory.offset, bytes = access->memory.element_bytes;
    if (access->memory.count != 1 || offset < 0 || offset + bytes > 8 || offset % 4)
        reject(decoder);
    const char *type = bytes == 8 ? "u64" : bytes == 4 ? "u32" : last_word(decoder);
    (void)STEP(decoder, bytes >= 4 ? "mov" : "cvt.u32", type, result.row, access->sources[0] + offset / 4);
}

static void decode_load_or_store(Decoder *decoder) {
    bool loads = is(decoder, "ld");
    Instruction access = begin_access(decoder, loads ? OP_LOAD : OP_STORE);
    expect_words(decoder, 2);
    access.memory.unused = decoder->parser->unused_bytes;
    decoder->parser->unused_bytes = 0;
    Operand data[8];
    int count = loads ? read_vector(decoder, data, true) : 0;
    if (loads)
        parse_expect(decoder->parser, ",");
    bool is_parameter = read_address(decoder, &access);
    if (!loads) {
        parse_expect(decoder->parser, ",");
        count = read_vector(decoder, data, false);
    }
    if (count != access.memory.count || (is_parameter && !loads))
        reject(decoder);
    for (int i = 0; i < count; i++)
        access.memory.data[i] = data[i].row;
    if (is_parameter)
        load_parameter(decoder, &access, data[0]);
    else
        *emit(decoder, access.opcode) = access;
    for (int i = 0; loads && i < count; i++)
        extend(decoder, data[i], last_word(decoder));
}

static void decode_atomic(Decoder *decoder) {
    Instruction access = begin_access(decoder, OP_ATOMIC);
    access.function = remaining_operation(decoder, 1)->function;
    access.memory.data[0] = is(decoder, "red") ? temporary(decoder) : destination(decoder).row;
    if (is(decoder, "atom"))
        parse_expect(decoder->parser, ",");
    if (read_address(decoder, &access) || access.memory.count != 1)
        reject(decoder);
    read_sources(decoder, access.sources + 1, 2);
    *emit(decoder, OP_ATOMIC) = access;
}

// The registers of a fragment need not be neighbours, so this gives copies that are.
static uint32_t side_by_side(Decoder *decoder, const Operand *operands, int count) {
    uint32_t first = decoder->next_temporary;
    for (int i = 0; i < count; i += 2)
        temporary(decoder);
    for (int i = 0; i < count; i++)
        (void)STEP(decoder, "mov", "u32", first + i, operands[i].row);
    return first;
}

// Reads a fragment of 16 bits or of tf32, in which only the first four registers count, or one of sums.
static void read_fragment(Decoder *decoder, Operand registers[8], int count, bool is_written) {
    if (read_vector(decoder, registers, is_written) != count)
        reject(decoder);
}

static void decode_matrix_product(Decoder *decoder, bool is_tf32) {
    Factor factor = is_tf32 ? FACTOR_TF32 : take(decoder, "bf16") ? FACTOR_BF16 : FACTOR_F16;
    if (strcmp(decoder->words[1], "row") != 0 ||
        decoder->word_count != (factor == FACTOR_F16 ? 5
                                : is_tf32            ? 7
                                                     : 6) ||
        strcmp(decoder->words[3], "f32") != 0 || strcmp(last_word(decoder), "f32") != 0)
        reject(decoder);
    Operand results[8], given[8];
    uint32_t rows[3];
    read_fragment(decoder, results, 8, true);
    for (int i = 0; i < 3; i++) {
        parse_expect(decoder->parser, ",");
        read_fragment(decoder, given, i == 2 || factor == FACTOR_F16 ? 8 : 4, false);
        rows[i] = side_by_side(decoder, given, i == 2 ? 8 : 4);
    }
    Instruction *product = emit(decoder, OP_MATRIX_PRODUCT);
    product->sources[0] = rows[0], product->sources[1] = rows[1], product->result = rows[2];
    product->matrix.factor = factor;
    product->matrix.is_turned = strcmp(decoder->words[2], "col") == 0;
    for (int i = 0; i < 8; i++)
        (void)STEP(decoder, "mov", "u32", results[i].row, rows[2] + i);
}

// Each lane makes an ordinary access of 16 bytes, or two for sums. Only B may lie by columns.
static void decode_matrix_access(Decoder *decoder, bool loads, bool is_tf32) {
    int letter = TAKE_ONE(decoder, "a", "b", "c", "d"), layout = TAKE_ONE(decoder, "row", "col");
    MatrixOperand operand = letter < MATRIX_SUMS ? letter : MATRIX_SUMS;
    Instruction access = decoder->common;
    access.opcode = loads ? OP_LOAD : OP_STORE;
    access.memory.window = take_window(decoder);
    access.memory.count = access.memory.element_bytes = 4;
    expect_words(decoder, 2);
    bool is_sums = operand == MATRIX_SUMS;
    if (letter < 0 || layout < 0 || (layout && operand != MATRIX_B) || is_sums != !strcmp(last_word(decoder), "f32"))
        reject(decoder);
    int count = is_sums || strcmp(last_word(decoder), "f16") == 0 ? 8 : 4;
    Operand data[8];
    if (loads) {
        read_fragment(decoder, data, count, true);
        parse_expect(decoder->parser, ",");
    }
    read_address(decoder, &access);
    if (!loads) {
        parse_expect(decoder->parser, ",");
        read_fragment(decoder, data, count, false);
    }
    uint32_t stride = 0, start = access.sources[0], addresses = temporary(decoder);
    read_sources(decoder, &stride, 1);
    for (int piece = 0; piece <= is_sums; piece++) {
        Instruction *find = emit(decoder, OP_MATRIX_ADDRESS);
        find->sources[0] = start, find->sources[1] = stride, find->result = addresses + 2 * piece;
        find->wide = !access.memory.window;
        find->matrix.operand = operand, find->matrix.piece = piece, find->matrix.offset = access.memory.offset;
        find->matrix.element_bytes = is_sums || is_tf32 ? 4 : 2;
        find->matrix.columns = is_tf32 && (operand == MATRIX_A || layout) ? 8 : 16;
        temporary(decoder);
    }
    for (int piece = 0; piece <= is_sums; piece++) {
        access.sources[0] = addresses + 2 * piece;
        for (int i = 0; i < 4; i++)
            access.memory.data[i] = data[4 * piece + i].row;
        *emit(decoder, access.opcode) = access;
    }
}

static void decode_matrix(Decoder *decoder) {
    int action = TAKE_ONE(decoder, "load", "store", "mma"), shape = TAKE_ONE(decoder, "m16n16k16", "m16n16k8");
    if (action < 0 || shape < 0 || !take(decoder, "sync") || !take(decoder, "aligned"))
        reject(decoder);
    if (action == 2)
        decode_matrix_product(decoder, shape);
    else
        decode_matrix_access(decoder, action == 0, shape);
}

void decode_set_condition(Parser *parser, const Symbol arguments[2]) {
    Decoder decoder = {.parser = parser, .next_temporary = ROW_TEMPORARIES};
    decoder.common.line = parser->tokens[parser->at].line;
    uint32_t rows[2];
    for (int i = 0; i < 2; i++) {
        uint32_t address = constant(&decoder, arguments[i].value);
        Instruction *load = emit(&decoder, OP_LOAD);
        load->sources[0] = address;
        load->memory.data[0] = rows[i] = temporary(&decoder);
        load->memory.window = WINDOW_LOCAL, load->memory.count = 1, load->memory.element_bytes = i ? 4 : 8;
    }
    memcpy(emit(&decoder, OP_SET_CONDITION)->sources, rows, sizeof rows);
}

static void emit_shuffle(Decoder *decoder, Shuffle mode, uint32_t result, uint32_t in_range,
                         const uint32_t sources[4]) {
    Instruction *instruction = emit(decoder, OP_SHUFFLE);
    instruction->result = result;
    instruction->shuffle.mode = mode;
    instruction->shuffle.in_range = in_range;
    memcpy(instruction->sources, sources, sizeof instruction->sources);
}

static void decode_shuffle(Decoder *decoder) {
    int mode = TAKE_ONE(decoder, "up", "down", "bfly", "idx");
    if (mode < 0 || !take(decoder, "sync"))
        reject(decoder);
    expect_words(decoder, 2);
    uint32_t result = destination(decoder).row, sources[4] = {0};
    uint32_t in_range = parse_accept(decoder->parser, "|") ? destination(decoder).row : temporary(decoder);
    read_sources(decoder, sources, 4);
    emit_shuffle(decoder, mode, result, in_range, sources);
}

static void decode_vote(Decoder *decoder) {
    enum { ALL, ANY, BALLOT } mode = TAKE_ONE(decoder, "all", "any", "ballot");
    if (!take(decoder, "sync") || (int)mode < 0)
        reject(decoder);
    uint32_t result = destination(decoder).row, sources[4] = {0};
    read_sources(decoder, sources, 1);
    decoder->on_predicates = false;
    read_sources(decoder, sources + 3, 1);
    if (mode == ALL)
        sources[0] = STEP(decoder, "not", "u32", temporary(decoder), sources[0]);
    emit_shuffle(decoder, SHUFFLE_BALLOT, result, temporary(decoder), sources);
    if (mode != BALLOT)
        (void)STEP(decoder, mode == ALL ? "setp.eq" : "setp.ne", "u32", result, result, ROW_ZERO);
}

static void emit_branch(Decoder *decoder, const char *label) {
    uint32_t target = parse_label(decoder->parser, label);
    emit(decoder, OP_BRANCH)->target = target;
}

// A chain of comparisons, ending in a trap for an index past the list.
static void decode_indexed_branch(Decoder *decoder) {
    Parser *parser = decoder->parser;
    uint32_t index = source(decoder), matches = temporary(decoder);
    parse_expect(parser, ",");
    Symbol targets = parse_symbol(parser);
    if (targets.kind != SYMBOL_TARGETS || decoder->common.guard)
        reject(decoder);
    uint32_t resume = parser->at, position = 0;
    parser->at = targets.value;
    do {
        decoder->common.guard = STEP(decoder, "setp.eq", "u32", matches, index, constant(decoder, position++));
        emit_branch(decoder, parse_next(parser));
        decoder->common.guard = 0;
    } while (parse_accept(parser, ","));
    emit(decoder, OP_TRAP);
    parser->at = resume;
}

static void decode_barrier(Decoder *decoder) {
    take(decoder, "cta");
    take(decoder, "aligned");
    if (!take(decoder, "sync") || parse_number(decoder->parser) != 0)
        reject(decoder);
    expect_words(decoder, 1);
    decoder->parser->kernel->has_barrier = true;
    emit(decoder, OP_BARRIER);
}

static bool decode_control(Decoder *decoder) {
    Parser *parser = decoder->parser;
    if (is(decoder, "bra"))
        emit_branch(decoder, parse_next(parser));
    else if (is(decoder, "brx"))
        decode_indexed_branch(decoder);
    else if (is(decoder, "call") && !decoder->common.guard)
        parse_call(parser);
    else if (is(decoder, "ret") && parser->call_depth)
        emit_branch(decoder, "");
    else if (is(decoder, "ret") || is(decoder, "exit"))
        emit(decoder, OP_EXIT);
    else if (is(decoder, "trap"))
        emit(decoder, OP_TRAP);
    else if (is(decoder, "bar") || is(decoder, "barrier"))
        decode_barrier(decoder);
    else
        return false;
    return true;
}

static void decode_data(Decoder *decoder) {
    bool sets_carry = take(decoder, "cc");
    if (is(decoder, "selp") && type_bytes(last_word(decoder)))
        *last_word(decoder) = 'u';
    if (sets_carry || is(decoder, "addc") || is(decoder, "subc") || is(decoder, "madc"))
        decode_carrying(decoder, sets_carry);
    else if (is(decoder, "mov"))
        decode_move(decoder);
    else if (is(decoder, "setp"))
        decode_comparison(decoder);
    else if (is(decoder, "cvta"))
        decode_address_conversion(decoder);
    else if (is(decoder, "ld") || is(decoder, "st"))
        decode_load_or_store(decoder);
    else if (is(decoder, "atom") || is(decoder, "red"))
        decode_atomic(decoder);
    else if (is(decoder, "shfl"))
        decode_shuffle(decoder);
    else if (is(decoder, "wmma"))
        decode_matrix(decoder);
    else if (is(decoder, "vote"))
        decode_vote(decoder);
    else
        decode_arithmetic(decoder);
}

void decode_instruction(Parser *parser) {
    Decoder decoder = {.parser = parser, .next_temporary = ROW_TEMPORARIES};
    decoder.common.line = parser->tokens[parser->at].line;
    if (parse_accept(parser, "@")) {
        decoder.common.guard_negated = parse_accept(parser, "!");
        decoder.common.guard = destination(&decoder).row;
    }
    decoder.mnemonic = parse_next(parser);
    split_mnemonic(&decoder);
    if (!decode_control(&decoder))
        decode_data(&decoder);
    if (!parse_accept(parser, ";"))
        reject(&decoder);
}
