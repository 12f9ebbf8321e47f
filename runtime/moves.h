// Moves lay weights out as a program wants them. The compiler packs with the same code, so both get the same bytes.
#pragma once

#include "runtime/format.h"

#include <stdbool.h>
#include <stddef.h>

// Whether it copies its elements as they are.
static inline bool irc_moves_bytes(const FileMove *move) {
    return move->to.bits == move->from.bits && move->to.bits >= 8 && !move->addend;
}

// `to` and `from` are where the two boxes' tensors start. Only a move that mixes has `factors`.
void irc_move(const FileMove *move, char *to, const char *from, const double *factors);
// The bytes of its tensor that the box reaches, or SIZE_MAX if it is empty, starts before it or overflows.
size_t irc_box_reach(const FileMove *move, const FileBox *box);
