#include "runtime/moves.h"

#include <string.h>

#define INLINE static inline __attribute__((always_inline))
#define FOR_UNROLLED(lane) _Pragma("GCC unroll 16") for (int lane = 0; lane < LANES; lane++)

enum { LAST = FORMAT_MOVE_LOOPS - 1, BLOCK = 16, LANES = 16 };

typedef struct {
    const FileMove *move;
    char *to;
    const char *from;
    const double *factors;
    int inner;    // the first loop that is left to the functions below
    size_t piece; // the bytes that a copy takes at once, or 0 if it has to convert each element
} Walk;

// Two loops, of which the first should suit `from` and the second `to`. In blocks, both use whole cache lines.
#define FOR_PLANE(w, to, from, statement)                                                                              \
    const int a = (w)->inner, b = a + 1;                                                                               \
    const FileMove m = *(w)->move;                                                                                     \
    for (int64_t first = 0; first < m.counts[b]; first += BLOCK)                                                       \
        for (int64_t i = 0, end = first + BLOCK < m.counts[b] ? first + BLOCK : m.counts[b]; i < m.counts[a]; i++)     \
            for (int64_t j = first; j < end; j++) {                                                                    \
                const int64_t at = (to) + i * m.to.strides[a] + j * m.to.strides[b],                                   \
                              source = (from) + i * m.from.strides[a] + j * m.from.strides[b];                         \
                statement;                                                                                             \
            }

INLINE void copy_plane(const Walk *w, int64_t to, int64_t from, size_t piece) {
    const int64_t size = w->move->to.bits / 8;
    char *out = w->to;
    const char *in = w->from;
    FOR_PLANE(w, to, from, memcpy(out + at * size, in + source * size, piece));
}

INLINE uint64_t load(const char *tensor, int64_t index, uint32_t bits) {
    uint64_t code = 0;
    memcpy(&code, tensor + index * bits / 8, (bits + 7) / 8);
    return bits == 4 ? code >> index % 2 * 4 & 15 : code;
}

INLINE void store(char *tensor, int64_t index, uint32_t bits, uint64_t code) {
    if (bits == 4)
        tensor[index / 2] = (char)(tensor[index / 2] | (code & 15) << index % 2 * 4);
    else
        memcpy(tensor + index * bits / 8, &code, bits / 8);
}

INLINE void convert_plane(const Walk *w, int64_t to, int64_t from, uint32_t to_bits, uint32_t from_bits) {
    char *out = w->to;
    const char *in = w->from;
    FOR_PLANE(w, to, from, store(out, at, to_bits, load(in, source, from_bits) + (uint64_t)m.addend));
}

// Sums in f64, in the order of the taps. The lanes fill a cache line, since the mixtures lie far apart.
INLINE void mix_lanes(const Walk *w, int64_t to, int64_t from, int64_t lanes, int64_t to_step, int64_t from_step) {
    const FileMove *m = w->move;
    double taps[FORMAT_MOST_TAPS][LANES];
    int count = 0;
    for (int64_t i = 0; i < m->counts[1]; i++)
        for (int64_t j = 0; j < m->counts[2]; j++, count++) {
            const float *tap = (const float *)w->from + from + i * m->from.strides[1] + j * m->from.strides[2];
            FOR_UNROLLED (lane)
                taps[count][lane] = lane < lanes ? tap[lane * from_step] : 0;
        }
    for (int64_t mixture = 0; mixture < m->counts[0]; mixture++) {
        const double *factors = w->factors + mixture * count;
        double sums[LANES] = {0};
        for (int tap = 0; tap < count; tap++)
            if (factors[tap] != 0)
                FOR_UNROLLED (lane)
                    sums[lane] += factors[tap] * taps[tap][lane];
        float *out = (float *)w->to + to + mixture * m->to.strides[0];
        FOR_UNROLLED (lane)
            if (lane < lanes)
                out[lane * to_step] = (float)sums[lane];
    }
}

static void mix_row(const Walk *w, int64_t to, int64_t from) {
    const int64_t count = w->move->counts[LAST], to_step = w->move->to.strides[LAST],
                  from_step = w->move->from.strides[LAST];
    int64_t done = 0;
    for (; to_step == 1 && from_step == 1 && done + LANES <= count; done += LANES)
        mix_lanes(w, to + done, from + done, LANES, 1, 1);
    for (; done < count; done += LANES)
        mix_lanes(w, to + done * to_step, from + done * from_step, count - done < LANES ? count - done : LANES, to_step,
                  from_step);
}

// The usual sizes are spelt out, so that they compile to plain loads and stores.
static void move_innermost(const Walk *w, int64_t to, int64_t from) {
    const uint32_t to_bits = w->move->to.bits, from_bits = w->move->from.bits;
    if (w->factors)
        mix_row(w, to, from);
    else if (w->piece == 1)
        copy_plane(w, to, from, 1);
    else if (w->piece == 2)
        copy_plane(w, to, from, 2);
    else if (w->piece == 4)
        copy_plane(w, to, from, 4);
    else if (w->piece)
        copy_plane(w, to, from, w->piece);
    else if (to_bits == 4 && from_bits == 8)
        convert_plane(w, to, from, 4, 8);
    else if (to_bits == 8 && from_bits == 4)
        convert_plane(w, to, from, 8, 4);
    else if (to_bits == 8 && from_bits == 8)
        convert_plane(w, to, from, 8, 8);
    else
        convert_plane(w, to, from, to_bits, from_bits);
}

static void walk(const Walk *w, int loop, int64_t to, int64_t from) {
    if (loop == w->inner)
        move_innermost(w, to, from);
    for (int64_t i = 0; loop < w->inner && i < w->move->counts[loop]; i++)
        walk(w, loop + 1, to + i * w->move->to.strides[loop], from + i * w->move->from.strides[loop]);
}

void irc_move(const FileMove *move, char *to, const char *from, const double *factors) {
    bool is_copy = irc_moves_bytes(move);
    bool has_rows = is_copy && move->to.strides[LAST] == 1 && move->from.strides[LAST] == 1;
    Walk w = {move,
              to,
              from,
              move->mixes ? factors : NULL,
              move->mixes ? LAST : LAST - 1 - has_rows,
              .piece = is_copy ? move->to.bits / 8 * (size_t)(has_rows ? move->counts[LAST] : 1) : 0};
    walk(&w, move->mixes ? FORMAT_MIXING_LOOPS : 0, move->to.start, move->from.start);
}

size_t irc_box_reach(const FileMove *move, const FileBox *box) {
    int64_t ends[2] = {box->start, box->start}, span;
    for (int i = 0; i < FORMAT_MOVE_LOOPS; i++)
        if (move->counts[i] < 1 || __builtin_mul_overflow(move->counts[i] - 1, box->strides[i], &span) ||
            __builtin_add_overflow(ends[span > 0], span, &ends[span > 0]))
            return SIZE_MAX;
    return ends[0] < 0 || ends[1] >> 56 ? SIZE_MAX : (((size_t)ends[1] + 1) * box->bits + 7) / 8;
}
