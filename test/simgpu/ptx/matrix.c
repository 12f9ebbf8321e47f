// The wmma instructions. PTX does not say which lane holds which element, so here the lanes hold a matrix in a
// scrambled order, 16 bytes at a time, that differs for each operand. A kernel that counts on any layout gets wrong
// answers.
#include "test/simgpu/ptx/machine.h"

enum { SIDE = 16, PIECE_BYTES = 16, ADDRESS_ALIGNMENT = 32, ELEMENTS = SIDE * SIDE };

// Which of the 32 or 64 pieces of a matrix, in the order of memory, a lane holds as its `piece`-th.
static uint32_t piece_of(MatrixOperand operand, uint32_t lane, uint32_t piece) {
    uint32_t place = (lane * (11 + 2 * operand) + 7 + 5 * operand) % WARP;
    return operand == MATRIX_SUMS ? place + WARP * (piece ^ (lane >> 1 & 1)) : place;
}

static uint64_t uniform(Machine *machine, const Warp *warp, const Instruction *instruction, int source, bool is_wide) {
    const Row *rows = warp->rows + instruction->sources[source];
    for (uint32_t l = 1; l < WARP; l++)
        if (rows[0].lane[l] != rows[0].lane[0] || (is_wide && rows[1].lane[l] != rows[1].lane[0]))
            machine_fault(machine, instruction, warp->first_thread + l, "the lanes give wmma different matrices");
    return rows[0].lane[0] | (is_wide ? (uint64_t)rows[1].lane[0] << 32 : 0);
}

static void find_addresses(Machine *machine, Warp *warp, const Instruction *instruction) {
    uint64_t start = uniform(machine, warp, instruction, 0, instruction->wide);
    uint64_t pitch = uniform(machine, warp, instruction, 1, false) * instruction->matrix.element_bytes;
    uint32_t across = instruction->matrix.columns * instruction->matrix.element_bytes / PIECE_BYTES;
    if ((start + instruction->matrix.offset) % ADDRESS_ALIGNMENT || pitch % PIECE_BYTES ||
        pitch < (uint64_t)across * PIECE_BYTES)
        machine_fault(machine, instruction, warp->first_thread, "misaligned: the start or the stride of a wmma matrix");
    Row *result = warp->rows + instruction->result;
    for (uint32_t l = 0; l < WARP; l++) {
        uint32_t piece = piece_of(instruction->matrix.operand, l, instruction->matrix.piece);
        uint64_t address = start + piece / across * pitch + (uint64_t)(piece % across) * PIECE_BYTES;
        result[0].lane[l] = (uint32_t)address;
        result[1].lane[l] = address >> 32;
    }
}

static float factor_value(uint32_t bits, Factor factor) {
    union {
        uint32_t bits;
        float single;
        _Float16 half;
    } number = {factor == FACTOR_BF16 ? bits << 16 : factor == FACTOR_TF32 ? bits & ~0x1fffU : bits};
    return factor == FACTOR_F16 ? (float)number.half : number.single;
}

// In the order of memory. The operand's four registers start at `first`.
static void gather(const Row *first, MatrixOperand operand, Factor factor, float *elements) {
    for (uint32_t l = 0; l < WARP; l++) {
        for (uint32_t i = 0, at = piece_of(operand, l, 0) * 4; i < 4; i++, at++) {
            uint32_t word = first[i].lane[l];
            if (factor == FACTOR_TF32) {
                elements[at] = factor_value(word, factor);
            } else {
                elements[(size_t)2 * at] = factor_value(word & 0xffff, factor);
                elements[2 * at + 1] = factor_value(word >> 16, factor);
            }
        }
    }
}

// The sums are added to those in the result's eight rows.
static void multiply(Warp *warp, const Instruction *instruction) {
    Factor factor = instruction->matrix.factor;
    int depth = factor == FACTOR_TF32 ? SIDE / 2 : SIDE;
    float a[ELEMENTS], given[ELEMENTS], b[SIDE][SIDE], sums[SIDE][SIDE] = {0};
    gather(warp->rows + instruction->sources[0], MATRIX_A, factor, a);
    gather(warp->rows + instruction->sources[1], MATRIX_B, factor, given);
    for (int k = 0; k < depth; k++)
        for (int column = 0; column < SIDE; column++)
            b[k][column] = given[instruction->matrix.is_turned ? column * depth + k : k * SIDE + column];
    for (int row = 0; row < SIDE; row++)
        for (int k = 0; k < depth; k++)
            for (int column = 0; column < SIDE; column++)
                sums[row][column] += a[row * depth + k] * b[k][column];
    for (uint32_t i = 0; i < 8; i++) {
        for (uint32_t l = 0; l < WARP; l++) {
            uint32_t *bits = &warp->rows[instruction->result + i].lane[l],
                     at = piece_of(MATRIX_SUMS, l, i / 4) * 4 + i % 4;
            float sum;
            memcpy(&sum, bits, sizeof sum);
            sum += sums[at / SIDE][at % SIDE];
            memcpy(bits, &sum, sizeof sum);
        }
    }
}

void machine_matrix(Machine *machine, Warp *warp, const Instruction *instruction) {
    if (instruction->opcode == OP_MATRIX_ADDRESS)
        find_addresses(machine, warp, instruction);
    else
        multiply(warp, instruction);
}
