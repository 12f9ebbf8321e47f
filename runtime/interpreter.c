// Runs the instruction list. format.h says what each instruction does.
#include "runtime/context.h"

#include <math.h>
#include <string.h>
#include <xxhash.h>

static bool check(const irc_context *context, const FileInstruction *in, irc_error *error) {
    int64_t a = context->registers[in->b], b = context->registers[in->c];
    if (a == b || (in->opcode == OPCODE_CHECK_AT_MOST && a < b) ||
        (in->opcode == OPCODE_CHECK_BROADCASTS && (a == 1 || b == 1)))
        return true;
    const irc_model *model = context->model;
    irc_fail_showing(error, program_string(context->program, in->a), (int64_t[]){a, b});
    const char *joint = "; this follows from input";
    for (int i = 0; i < irc_input_count(model) && i < 32; i++) {
        if (!(in->d >> i & 1))
            continue;
        irc_tensor fed = irc_input_type(model, i);
        for (int axis = 0; axis < fed.rank; axis++)
            fed.shape[axis] = context->registers[context->program->inputs.items[i].extents[axis]];
        char text[256];
        irc_fail_further(error, "%s '%s', given %s", joint, irc_input_name(model, i),
                         irc_tensor_type(&fed, text, sizeof text));
        joint = ", and input";
    }
    return false;
}

static int64_t floor_divide(int64_t a, int64_t b) {
    if (b == 0 || b == -1)
        return (int64_t)((uint64_t)a * (uint64_t)b);
    return a / b - (a % b != 0 && (a < 0) != (b < 0));
}

static int64_t scale(int64_t a, int64_t bits) {
    double factor;
    memcpy(&factor, &bits, sizeof factor);
    return (int64_t)fmax(fmin((double)a * factor, 0x1p62), -0x1p62);
}

static int64_t read_element(const char *data, size_t index, irc_dtype dtype) {
    if (dtype == IRC_BOOL)
        return data[index] != 0;
    return dtype == IRC_I32 ? ((const int32_t *)data)[index] : ((const int64_t *)data)[index];
}

static int64_t draw(irc_context *context) {
    uint64_t counter = context->draws++;
    return (int64_t)XXH3_64bits_withSeed(&counter, sizeof counter, context->options.seed);
}

static bool overflowed(irc_error *error) { return irc_fail(error, IRC_BAD_INPUT, "a tensor's size overflows 64 bits"); }

static bool place_tensors(irc_context *context, irc_error *error) {
    if (!irc_lay_out_arenas(context, error))
        return false;
    irc_redirect_inputs(context);
    return irc_redirect_outputs(context, error);
}

static bool launch(irc_context *context, const FileInstruction *in, irc_error *error) {
    const FileLaunch *record = &context->program->launches.items[in->a];
    const int64_t *r = context->registers;
    return irc_reserve_scratch(context, record->scratch_bytes + (size_t)(in->c ? r[in->c - 1] : 0), error) &&
           irc_launch(context, record, r[in->b], error);
}

bool irc_interpret(irc_context *context, irc_error *error) {
    const Program *program = context->program;
    int64_t *r = context->registers;
    SlotState *s = context->slots;
    bool ok = true;
    for (size_t next = 0; ok && next < program->instructions.count;) {
        const FileInstruction *in = &program->instructions.items[next++];
        if (is_skipped(context, in->unneeded_by))
            continue;
        const uint32_t a = in->a, b = in->b, c = in->c;
        bool is_traced = context->tracer &&
                         (in->opcode == OPCODE_LAUNCH || in->opcode == OPCODE_COPY || in->opcode == OPCODE_SEGMENT);
        double start = is_traced ? irc_now() : 0;
        switch ((Opcode)in->opcode) {
        case OPCODE_MOVE: r[a] = r[b]; break;
        case OPCODE_ADD: ok = !__builtin_add_overflow(r[b], r[c], &r[a]) || overflowed(error); break;
        case OPCODE_MUL: ok = !__builtin_mul_overflow(r[b], r[c], &r[a]) || overflowed(error); break;
        case OPCODE_DIV: r[a] = floor_divide(r[b], r[c]); break;
        case OPCODE_MIN: r[a] = r[b] < r[c] ? r[b] : r[c]; break;
        case OPCODE_MAX: r[a] = r[b] > r[c] ? r[b] : r[c]; break;
        case OPCODE_BROADCAST: r[a] = r[b] == 1 ? r[c] : r[b]; break;
        case OPCODE_SCALE: r[a] = scale(r[b], r[c]); break;
        case OPCODE_IF_NEGATIVE: r[a] = r[b] < 0 ? r[c] : r[in->d]; break;
        case OPCODE_CHECK_EQUAL:
        case OPCODE_CHECK_AT_MOST:
        case OPCODE_CHECK_BROADCASTS: ok = check(context, in, error); break;
        case OPCODE_READ: // on a GPU, the host has just waited for this
            r[a] = read_element(s[b].data, c, (irc_dtype)in->d);
            ok = irc_may_go_on(context, error);
            break;
        case OPCODE_DRAW: r[a] = draw(context); break;
        case OPCODE_ARENA: ok = place_tensors(context, error); break;
        case OPCODE_RESERVE:
            ok = irc_reserve(context, &s[a].own, r[b], error);
            s[a].data = s[a].own.data;
            break;
        case OPCODE_COPY:
            if (r[c] > 0 && s[a].data != s[b].data)
                memcpy(s[a].data, s[b].data, (size_t)r[c]);
            break;
        case OPCODE_SWAP: {
            SlotState held = s[a];
            s[a] = s[b];
            s[b] = held;
            break;
        }
        case OPCODE_LAUNCH: ok = !r[b] || launch(context, in, error); break;
        case OPCODE_JUMP:
            next = a;
            ok = irc_may_go_on(context, error);
            break;
        case OPCODE_JUMP_IF_ZERO: next = r[b] ? next : a; break;
        case OPCODE_SEGMENT:
            ok = irc_gpu_run_segment(context, in, error);
            next += a;
            break;
        default: ok = irc_fail(error, IRC_BAD_INPUT, "instruction %zu is for a GPU, but outside a segment", next - 1);
        }
        if (is_traced)
            irc_report_step(context, in, start);
    }
    return (!context->gpu || irc_gpu_wait(context->gpu, ok ? error : &(irc_error){0})) && ok;
}
