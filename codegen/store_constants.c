// Tensors and the layouts between them form a graph. A tensor is known once it is stored, once all that it is laid out
// from is known, or once it can be read back from layouts that are. A constant that is not yet known is stored, so the
// first program finds its weights ready in the file, and the others share them.
#include "codegen/store_constants.h"

#include "ir/report.h"
#include "passes/layouts.h"
#include "runtime/moves.h"

#include <stdlib.h>

// A move of some layout, or the reverse of one.
typedef struct {
    FileMove file;
    struct Tensor *to, *from;
    const double *factors;
} Link;
typedef VEC(Link) Links;

typedef struct Tensor {
    uint64_t bytes;
    Links layout, reverse;        // that give it from its sources, and from those of its layouts that are known so far
    VEC(struct Tensor *) readers; // once for each link of theirs
    int unknown_sources;          // likewise
    uint64_t bits_read_back;
    const Links *way; // one of the two, if it is known and not stored
    int depth;        // of the ways that lead to it
    const void *data; // if it is stored
    uint64_t offset;
} Tensor;

enum { MOST_DEPTH = 8 };

static Tensor *tensor_with(Store *store, Fingerprint print) {
    Tensor *tensor = map_find(&store->tensors, &print, sizeof print);
    if (!tensor) {
        tensor = NEW(&store->arena, Tensor, 1);
        tensor->bytes = print.bytes;
        map_put(&store->arena, &store->tensors, &print, sizeof print, tensor);
    }
    return tensor;
}

void learn_layouts(Store *store, Module *module) {
    FOR_EACH (layout, *layouts_of(module)) {
        Tensor *made = tensor_with(store, layout->made);
        if (made->layout.count || !layout->moves.count || tensor_with(store, layout->moves.items->source) == made)
            continue;
        FOR_EACH (move, layout->moves) {
            Tensor *source = tensor_with(store, move->source);
            PUSH(&store->arena, made->layout, (Link){move->file, made, source, move->factors});
            PUSH(&store->arena, source->readers, made);
        }
        made->unknown_sources = made->layout.count;
    }
}

static bool is_known(const Tensor *tensor) { return tensor->data || tensor->way; }

// What a copy repeats, its reverse takes once. Gives the bits that it fills.
static uint64_t reverse(Link *link) {
    FileMove *move = &link->file;
    int64_t bits = move->from.bits;
    for (int i = 0; i < FORMAT_MOVE_LOOPS; i++)
        bits *= move->counts[i] = move->from.strides[i] ? move->counts[i] : 1;
    FileBox to = move->from;
    move->from = move->to, move->to = to, move->addend = -move->addend;
    arrange_loops(move);
    *link = (Link){*move, link->from, link->to, NULL};
    return (uint64_t)bits;
}

static void spread_from(Store *store, Tensor *tensor) {
    VEC(Tensor *) known = {0};
    PUSH(&store->arena, known, tensor);
    for (int i = 0; i < known.count && known.items[i]->depth < MOST_DEPTH; i++) {
        const Tensor *from = known.items[i];
        int first = known.count;
        FOR_EACH (reader, from->readers)
            if (!--(*reader)->unknown_sources && !is_known(*reader)) {
                (*reader)->way = &(*reader)->layout;
                PUSH(&store->arena, known, *reader);
            }
        FOR_EACH (link, from->layout) {
            if (link->file.mixes || is_known(link->from))
                continue;
            Link back = *link;
            link->from->bits_read_back += reverse(&back);
            PUSH(&store->arena, link->from->reverse, back);
        }
        FOR_EACH (link, from->layout)
            if (!is_known(link->from) && link->from->bits_read_back >= 8 * link->from->bytes) {
                link->from->way = &link->from->reverse;
                PUSH(&store->arena, known, link->from);
            }
        for (; first < known.count; first++)
            FOR_EACH (link, *known.items[first]->way)
                if (known.items[first]->depth <= link->from->depth)
                    known.items[first]->depth = link->from->depth + 1;
    }
}

// Gives its offset. Where other bytes are stored under the same fingerprint, these go beside them.
static uint64_t keep(Store *store, Tensor *tensor, const void *data) {
    if (tensor->data && memcmp(tensor->data, data, tensor->bytes) == 0)
        return tensor->offset;
    uint64_t offset = store->stored_bytes;
    PUSH(&store->arena, store->stored, (Piece){data, tensor->bytes});
    store->stored_bytes += file_aligned(tensor->bytes);
    if (tensor->data)
        return offset;
    bool was_known = is_known(tensor);
    tensor->data = data, tensor->offset = offset;
    if (!was_known)
        spread_from(store, tensor);
    return offset;
}

// The links that make one constant, each after those that make what it reads.
typedef struct {
    Arena arena;
    Links links;
    Map in_spare; // the FileBox of each tensor on the way
    uint64_t spare_bytes;
} Chain;

static FileBox placed(FileBox box, const FileBox *place) {
    box.area = place->area, box.offset = place->offset;
    return box;
}

static void add_links(Chain *chain, const Tensor *tensor, const FileBox *place) {
    FOR_EACH (link, *tensor->way) {
        const Tensor *from = link->from;
        FileBox *source = map_find_pointer(&chain->in_spare, from);
        if (!source) {
            source = NEW(&chain->arena, FileBox, 1);
            *source = from->data ? (FileBox){AREA_STORED, .offset = from->offset}
                                 : (FileBox){AREA_SPARE, .offset = chain->spare_bytes};
            map_put_pointer(&chain->arena, &chain->in_spare, from, source);
            if (!from->data) {
                chain->spare_bytes += file_aligned(from->bytes);
                add_links(chain, from, source);
            }
        }
        Link link_placed = *link;
        link_placed.file.to = placed(link->file.to, place), link_placed.file.from = placed(link->file.from, source);
        PUSH(&chain->arena, chain->links, link_placed);
    }
}

// Layouts may overlap or drop bits, so only the outcome shows that a chain is right.
static bool rehearse(const Chain *chain, const void *wanted, uint64_t bytes) {
    char *spare = calloc(chain->spare_bytes + bytes, 1);
    if (!spare)
        out_of_memory();
    char *made = spare + chain->spare_bytes;
    FOR_EACH (link, chain->links)
        irc_move(&link->file, link->file.to.area == AREA_MADE ? made : spare + link->file.to.offset,
                 link->file.from.area == AREA_STORED ? link->from->data : spare + link->file.from.offset,
                 link->factors);
    bool is_same = memcmp(made, wanted, bytes) == 0;
    free(spare);
    return is_same;
}

static void add_moves(Store *store, const Chain *chain, Tables *tables) {
    FOR_EACH (link, chain->links) {
        FileMove move = link->file;
        if (link == chain->links.items)
            move.chain = (uint32_t)chain->links.count, move.spare_bytes = chain->spare_bytes;
        if (move.mixes) {
            uint64_t bytes = sizeof(double) * (uint64_t)(move.counts[0] * move.counts[1] * move.counts[2]);
            move.factors = keep(store, tensor_with(store, fingerprint_of(link->factors, bytes)), link->factors);
        }
        PUSH(&store->arena, tables->moves, move);
    }
}

static bool try_to_make(Store *store, const Tensor *tensor, const void *data, uint64_t offset, Tables *tables) {
    Chain chain = {0};
    add_links(&chain, tensor, &(FileBox){AREA_MADE, .offset = offset});
    bool pays = (uint64_t)chain.links.count * sizeof(FileMove) < tensor->bytes && rehearse(&chain, data, tensor->bytes);
    if (pays)
        add_moves(store, &chain, tables);
    arena_free(&chain.arena);
    return pays;
}

static bool is_mixed(const Tensor *tensor) { return tensor->layout.count && tensor->layout.items->file.mixes; }

void store_constants(Store *store, Tables *tables, bool is_for_gpu) {
    Tensor **tensors = NEW(&store->arena, Tensor *, tables->constants.count);
    for (int i = 0; i < tables->constants.count; i++) {
        const Value *value = tables->constants.items[i]->value;
        tensors[i] = tensor_with(store, fingerprint_of(constant_data(value), (uint64_t)dim_value(byte_count(value))));
    }
    uint64_t made_bytes = 0;
    // Nothing can be read back from a mixture, so those come last.
    for (int mixed = 0; mixed < 2; mixed++)
        for (int i = 0; i < tables->constants.count; i++) {
            if (is_mixed(tensors[i]) != mixed)
                continue;
            const Slot *slot = tables->constants.items[i];
            const void *data = constant_data(slot->value);
            FileSlot *record = &tables->slots.items[slot->id];
            bool is_made = !tensors[i]->data && tensors[i]->way && record->is_on_gpu == is_for_gpu &&
                           try_to_make(store, tensors[i], data, made_bytes, tables);
            record->area = is_made ? AREA_MADE : AREA_STORED;
            record->offset = is_made ? made_bytes : keep(store, tensors[i], data);
            made_bytes += is_made ? file_aligned(tensors[i]->bytes) : 0;
        }
}
