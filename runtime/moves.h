// Moves lay weights out as a program wants them. The compiler packs with the same code, so both get the same bytes.
#pragma once

#include "runtime/format.h"

#include <stddef.h>

// `to` and `from` are where the two boxes' tensors start. Only a move that mixes has `factors`.
void irc_move(const FileMove *move, char *to, const char *from, const double *factors);
// The bytes of its tensor that the box reaches, or SIZE_MAX if it is empty, starts before it or overflows.
size_t irc_box_reach(const FileMove *move, const FileBox *box);
