// Checks that every number in a program's tables names something that is there. What the code does is trusted.
#include "runtime/model.h"
#include "runtime/moves.h"

#define MOST_BYTES ((size_t)1 << 48)

static bool is_string(const Program *p, uint64_t offset) { return offset < p->strings.count; }

static bool is_register(const Program *p, uint64_t number) { return number < p->registers.count; }

static bool is_slot(const Program *p, uint64_t number) { return number < p->slots.count; }

static bool is_sound_slot(const Program *p, const FileSlot *slot) {
    if (slot->kind > FILE_SLOT_STATE || slot->is_on_gpu > p->is_for_gpu)
        return false;
    if (slot->kind != FILE_SLOT_CONSTANT)
        return slot->kind != FILE_SLOT_ARENA || is_register(p, slot->size);
    return is_register(p, slot->size) && slot->offset % FORMAT_ALIGNMENT == 0 &&
           (slot->area == AREA_STORED || (slot->area == AREA_MADE && slot->is_on_gpu == p->is_for_gpu)) &&
           lies_within(slot->offset, constant_bytes(p, slot),
                       slot->area == AREA_MADE ? MOST_BYTES : p->constants.count);
}

static bool is_sound_box(const Program *p, const FileMove *move, const FileBox *box, size_t spare_bytes) {
    const size_t sizes[] = {
        [AREA_STORED] = p->constants.count, [AREA_MADE] = p->made_bytes, [AREA_SPARE] = spare_bytes};
    return box->area <= AREA_SPARE && box->bits >= 4 && box->bits <= 64 && !(box->bits & (box->bits - 1)) &&
           (!move->mixes || box->bits == 32) && box->offset % FORMAT_ALIGNMENT == 0 &&
           lies_within(box->offset, irc_box_reach(move, box), sizes[box->area]);
}

static bool is_sound_mixture(const Program *p, const FileMove *move) {
    const int64_t *counts = move->counts;
    return counts[0] <= UINT32_MAX && counts[1] <= FORMAT_MOST_TAPS && counts[2] <= FORMAT_MOST_TAPS / counts[1] &&
           move->factors % FORMAT_ALIGNMENT == 0 &&
           lies_within(move->factors, sizeof(double) * (size_t)(counts[0] * counts[1] * counts[2]), p->constants.count);
}

static bool is_sound_chain(const Program *p, const FileMove *first) {
    bool ok = first->chain <= (size_t)(p->moves.items + p->moves.count - first) && first->spare_bytes <= MOST_BYTES;
    for (const FileMove *move = first; ok && move < first + first->chain; move++) {
        ok = move->to.area != AREA_STORED && is_sound_box(p, move, &move->to, first->spare_bytes) &&
             is_sound_box(p, move, &move->from, first->spare_bytes) && (!move->mixes || is_sound_mixture(p, move));
    }
    return ok;
}

static void measure_areas(Program *p) {
    for (const FileSlot *slot = p->slots.items; slot < p->slots.items + p->slots.count; slot++)
        if (slot->kind == FILE_SLOT_CONSTANT && slot->area == AREA_MADE &&
            slot->offset + constant_bytes(p, slot) >= p->made_bytes)
            p->made_bytes = round_up(slot->offset + constant_bytes(p, slot) + 1, FORMAT_ALIGNMENT);
    for (const FileMove *move = p->moves.items; move < p->moves.items + p->moves.count; move++)
        if (move->spare_bytes > p->spare_bytes)
            p->spare_bytes = round_up(move->spare_bytes, FORMAT_ALIGNMENT);
}

static bool is_sound_tensor(const Program *p, const FileTensor *tensor) {
    bool ok = is_string(p, tensor->name) && is_slot(p, tensor->slot) && irc_dtype_size((irc_dtype)tensor->dtype) &&
              tensor->rank <= FORMAT_MAX_RANK && tensor->replaces <= p->inputs.count &&
              (tensor->gpu_slot == NO_SLOT || is_slot(p, tensor->gpu_slot)) &&
              (tensor->pinned_slot == NO_SLOT || is_slot(p, tensor->pinned_slot));
    for (uint32_t axis = 0; ok && axis < tensor->rank; axis++)
        ok = is_register(p, tensor->extents[axis]) && is_string(p, tensor->extent_texts[axis]);
    return ok && (!tensor->grown_axis || (tensor->grown_axis <= tensor->rank && tensor->rank < FORMAT_MAX_RANK &&
                                          is_register(p, tensor->extents[tensor->rank])));
}

static bool is_sound_output(const Program *p, const FileTensor *output) {
    return is_sound_tensor(p, output) &&
           (!output->grown_axis ||
            (output->replaces && p->inputs.items[output->replaces - 1].grown_axis == output->grown_axis));
}

static bool is_sound_launch(const Program *p, const FileLaunch *launch) {
    uint64_t tensors = 2 * ((uint64_t)launch->reads + launch->writes), numbers = tensors + launch->registers;
    bool ok = is_string(p, launch->name) && is_string(p, launch->description) && is_string(p, launch->sources) &&
              is_register(p, launch->flops) &&
              lies_within(launch->first_operand, numbers + launch->messages, p->operands.count);
    for (uint64_t i = 0; ok && i < numbers + launch->messages; i++)
        ok = (i >= numbers                ? is_string
              : i < tensors && i % 2 == 0 ? is_slot
                                          : is_register)(p, launch_tensors(p, launch)[i]);
    return ok;
}

// What the fields a, b, c and d of each opcode are: a register, optional register, slot, message, host kernel, GPU
// kernel, call, instruction, count of instructions, stream (queue) or event. A dash is any number.
// clang-format off
static const char field_kinds[][5] = {
    [OPCODE_MOVE] = "rr--", [OPCODE_ADD] = "rrr-", [OPCODE_MUL] = "rrr-", [OPCODE_DIV] = "rrr-", [OPCODE_MIN] = "rrr-",
    [OPCODE_MAX] = "rrr-", [OPCODE_BROADCAST] = "rrr-", [OPCODE_SCALE] = "rrr-", [OPCODE_IF_NEGATIVE] = "rrrr",
    [OPCODE_CHECK_EQUAL] = "mrr-", [OPCODE_CHECK_AT_MOST] = "mrr-", [OPCODE_CHECK_BROADCASTS] = "mrr-",
    [OPCODE_READ] = "rs--", [OPCODE_DRAW] = "r---", [OPCODE_ARENA] = "----", [OPCODE_RESERVE] = "sr--",
    [OPCODE_COPY] = "ssr-", [OPCODE_SWAP] = "ss--", [OPCODE_LAUNCH] = "hro-", [OPCODE_JUMP] = "i---",
    [OPCODE_JUMP_IF_ZERO] = "ir--", [OPCODE_SEGMENT] = "n---", [OPCODE_GPU_LAUNCH] = "groq", [OPCODE_CALL] = "cr-q",
    [OPCODE_GPU_COPY] = "ssrq", [OPCODE_RECORD] = "e--q", [OPCODE_WAIT] = "e--q",
};
// clang-format on

static bool is_sound_field(const Program *p, const FileInstruction *in, char kind, uint32_t number) {
    switch (kind) {
    case 'r': return is_register(p, number);
    case 'o': return !number || is_register(p, number - 1);
    case 's': return is_slot(p, number);
    case 'm': return is_string(p, number);
    case 'h': return number < p->launches.count && p->launches.items[number].entry < p->code_size;
    case 'g': return number < p->launches.count && is_string(p, p->launches.items[number].entry);
    case 'c': return number < p->launches.count && p->launches.items[number].registers > 0;
    case 'i': return number <= p->instructions.count;
    case 'n': return p->is_for_gpu && number < (size_t)(p->instructions.items + p->instructions.count - in);
    case 'q': return number < FORMAT_MAX_STREAMS;
    case 'e': return number < p->instructions.count;
    default: return kind == '-';
    }
}

static bool is_sound_instruction(const Program *p, const FileInstruction *in) {
    const uint32_t fields[] = {in->a, in->b, in->c, in->d};
    bool ok = in->opcode < sizeof field_kinds / sizeof *field_kinds;
    for (int i = 0; ok && i < 4; i++)
        ok = is_sound_field(p, in, field_kinds[in->opcode][i], fields[i]);
    return ok;
}

static bool is_sound_image(const Program *p, const FileGpuImage *image) { return image->offset < p->gpu_code.count; }

bool irc_validate(Program *p, const Program *interface, irc_error *error) {
    if ((p->strings.count && p->strings.items[p->strings.count - 1]) || p->inputs.count != interface->inputs.count ||
        p->outputs.count != interface->outputs.count)
        return irc_fail(error, IRC_BAD_FILE,
                        "it is malformed: its names, inputs or outputs are not as irc writes them");
#define CHECK_EACH(table, is_sound)                                                                                    \
    for (size_t i = 0; i < p->table.count; i++)                                                                        \
        if (!is_sound(p, &p->table.items[i]))                                                                          \
    return irc_fail(error, IRC_BAD_FILE, "it is malformed: entry %zu of its " #table " is out of range", i)
    CHECK_EACH(slots, is_sound_slot);
    measure_areas(p);
    CHECK_EACH(moves, is_sound_chain);
    CHECK_EACH(inputs, is_sound_tensor);
    CHECK_EACH(outputs, is_sound_output);
    CHECK_EACH(launches, is_sound_launch);
    CHECK_EACH(instructions, is_sound_instruction);
    CHECK_EACH(gpu_images, is_sound_image);
    return true;
}
