#include "passes/layouts.h"

#include "runtime/moves.h"

#include <xxhash.h>

Fingerprint fingerprint_of(const void *data, uint64_t bytes) {
    XXH128_hash_t hash = XXH3_128bits(data, bytes);
    return (Fingerprint){{hash.low64, hash.high64}, bytes};
}

typedef struct {
    Map of_value; // one tensor may be cut into thousands
} Fingerprints;

static Fingerprint known_fingerprint(Module *module, const Value *tensor) {
    Map *known = &MODULE_TABLE(module, Fingerprints)->of_value;
    Fingerprint *print = map_find_pointer(known, tensor);
    if (!print) {
        print = NEW(&module->arena, Fingerprint, 1);
        *print = fingerprint_of(constant_data(tensor), (uint64_t)dim_value(byte_count(tensor)));
        map_put_pointer(&module->arena, known, tensor, print);
    }
    return *print;
}

void lay_out(Module *module, Moves moves, void *data, size_t bytes) {
    Layout layout = {0};
    FOR_EACH (move, moves) {
        irc_move(&move->file, data, constant_data(move->tensor), move->factors);
        move->source = known_fingerprint(module, move->tensor);
        PUSH(&module->arena, layout.moves, *move);
    }
    layout.made = fingerprint_of(data, bytes);
    PUSH(&module->arena, *layouts_of(module), layout);
}

const void *evaluate_or_lay_out(const Op *op) {
    const Value *out = result(op, 0);
    size_t bytes = (size_t)dim_value(byte_count(out));
    Moves moves = {0};
    if (op->kind != OP_CORE_MAP || bytes < 4 * sizeof(FileMove) || !find_moves(shape(out), NULL, body_of(op), &moves))
        return evaluate(op);
    void *data = module_allocate(op->module, bytes);
    if (data)
        lay_out(op->module, moves, data, bytes);
    return data;
}
