// Matching irrun's --feed arguments to a model's inputs.
#pragma once

#include "ir/support.h"
#include "runtime/io/npy.h"

// Reads the files into `arrays` and points each of `inputs` at one. Named feeds go first; bare .npy files then take the
// remaining inputs in order. Both report their own errors.
bool gather_feeds(const irc_model *model, const irc_context *context, Strings feeds, Arrays *arrays,
                  irc_tensor *inputs);
bool are_all_fed(const irc_model *model, const irc_context *context, const irc_tensor *inputs);
// Appends the arrays of one feed. That of a bare .npy has no name.
bool read_feed(const char *feed, Arrays *arrays);
// The FILE of a feed, which may be NAME=FILE.
const char *path_of_feed(const char *feed);
