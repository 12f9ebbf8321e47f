#include "runtime/io/feeds.h"

#include "runtime/io/cli.h"

#include <stdlib.h>
#include <unistd.h>

static bool list_inputs(const irc_model *model) {
    char type[256];
    fputs(irc_input_count(model) ? "the model's inputs are:\n" : "the model has no inputs\n", stderr);
    for (int i = 0; i < irc_input_count(model); i++) {
        irc_tensor wanted = irc_input_type(model, i);
        fprintf(stderr, "    %s: %s\n", irc_input_name(model, i), irc_tensor_type(&wanted, type, sizeof type));
    }
    return false;
}

static bool place_named(const irc_model *model, const char *path, const Array *array, irc_tensor *inputs) {
    Guess guess = {.typed = array->name};
    for (int i = 0; i < irc_input_count(model); i++) {
        guess_consider(&guess, irc_input_name(model, i));
        if (strcmp(array->name, irc_input_name(model, i)) != 0)
            continue;
        if (inputs[i].dtype)
            return complain(path, "input '%s' is fed twice", array->name);
        inputs[i] = array->tensor;
        return true;
    }
    return complain(path, "there is no input named '%s'%s", array->name, guess.hint) || list_inputs(model);
}

const char *path_of_feed(const char *feed) {
    const char *equals = access(feed, F_OK) == 0 ? NULL : strchr(feed, '=');
    return equals ? equals + 1 : feed;
}

bool read_feed(const char *feed, Arrays *arrays) {
    const char *path = path_of_feed(feed);
    int first = arrays->count;
    if (!read_arrays(path, arrays))
        return false;
    if (path != feed) {
        if (arrays->count != first + 1)
            return complain(path, "it holds %d arrays, but a named feed takes one", arrays->count - first);
        free(arrays->items[first].name);
        arrays->items[first].name = strndup(feed, (size_t)(path - 1 - feed));
        if (!arrays->items[first].name)
            return complain(path, "out of memory");
    }
    return true;
}

static int next_unfed(const irc_model *model, const irc_context *context, const irc_tensor *inputs, int next) {
    while (next < irc_input_count(model) && (inputs[next].dtype || !irc_needs_input(context, next)))
        next++;
    return next;
}

bool gather_feeds(const irc_model *model, const irc_context *context, Strings feeds, Arrays *arrays,
                  irc_tensor *inputs) {
    FOR_EACH (feed, feeds) {
        int first = arrays->count;
        if (!read_feed(*feed, arrays))
            return false;
        for (int i = first; i < arrays->count; i++)
            if (arrays->items[i].name && !place_named(model, path_of_feed(*feed), &arrays->items[i], inputs))
                return false;
    }
    int next = 0;
    for (int i = 0; i < arrays->count; i++) {
        if (arrays->items[i].name)
            continue;
        if ((next = next_unfed(model, context, inputs, next)) == irc_input_count(model))
            return complain("irrun", "there are more feeds than inputs") || list_inputs(model);
        inputs[next] = arrays->items[i].tensor;
    }
    return true;
}

bool are_all_fed(const irc_model *model, const irc_context *context, const irc_tensor *inputs) {
    int next = next_unfed(model, context, inputs, 0);
    return next == irc_input_count(model) ||
           complain("irrun", "input '%s' is not fed; give it with --feed", irc_input_name(model, next)) ||
           list_inputs(model);
}
