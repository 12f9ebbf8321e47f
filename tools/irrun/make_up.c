#include "ir/dtype.h"
#include "tools/irrun/parts.h"

#include <stdlib.h>

typedef struct {
    const irc_model *model;
    Arena *arena;
    Map extents; // the value of each open one that is known, by its text
} Extents;

static void settle(Extents *known, const char *text, const int64_t *value) {
    if (*value >= 0 && !map_find_text(&known->extents, text))
        map_put_text(known->arena, &known->extents, text, value);
}

static void settle_input(Extents *known, int input, int rank, const int64_t *extents) {
    irc_tensor type = irc_input_type(known->model, input);
    for (int axis = 0; axis < rank && axis < type.rank; axis++)
        if (type.shape[axis] < 0)
            settle(known, irc_input_extent(known->model, input, axis), &extents[axis]);
}

// It names an input, whose entry in `whole` it becomes, or an open extent.
static bool apply_shape(Extents *known, const char *path, const NamedShape *shape, const NamedShape **whole) {
    Guess guess = {.typed = shape->name};
    for (int i = 0; i < irc_input_count(known->model); i++) {
        guess_consider(&guess, irc_input_name(known->model, i));
        if (text_equal(shape->name, irc_input_name(known->model, i))) {
            settle_input(known, i, shape->rank, shape->extents);
            whole[i] = shape;
            return true;
        }
    }
    for (int i = 0; i < irc_input_count(known->model); i++) {
        irc_tensor type = irc_input_type(known->model, i);
        for (int axis = 0; axis < type.rank; axis++) {
            const char *text = irc_input_extent(known->model, i, axis);
            if (type.shape[axis] < 0 && text_equal(shape->name, text)) {
                settle(known, text, shape->extents);
                return shape->rank == 1 || complain(path, "--shape %s names an extent, so it takes one number", text);
            }
            guess_consider(&guess, text);
        }
    }
    return complain(path, "--shape: there is no input or open extent named '%s'%s", shape->name,
                    *guess.hint ? guess.hint : "; --info lists them");
}

// Reals lie in (0, 1], as pixels and scales do. Integers are 1, which is valid as an index, a mask or a length.
static void fill(void *data, DType dtype, size_t count) {
    uint64_t state = 0;
    for (size_t i = 0; i < count; i++) {
        state = state * 6364136223846793005U + 1442695040888963407U;
        Scalar real = scalar_convert((Scalar){.real = (double)((state >> 40) + 1) * 0x1p-24}, DT_F64, dtype);
        scalar_store(data, (int64_t)i, dtype, dtype_is_float(dtype) ? real : (Scalar){1});
    }
}

// The first extent is most often a batch, and is 1 unless it is given.
static void take_extents(const Extents *known, int input, irc_tensor *tensor, const char **wanted) {
    for (int axis = 0; axis < tensor->rank; axis++) {
        const char *text = irc_input_extent(known->model, input, axis);
        const int64_t *value = map_find_text(&known->extents, text);
        const char *option = arena_printf(known->arena, "--shape %s=N", text);
        if (tensor->shape[axis] < 0 && !value && axis && !strstr(*wanted, option))
            *wanted = text_append(known->arena, *wanted, " ", option);
        tensor->shape[axis] = tensor->shape[axis] >= 0 ? tensor->shape[axis] : value ? *value : 1;
    }
}

bool make_up_inputs(const char *path, const irc_model *model, const irc_context *context, NamedShapes shapes,
                    Arena *arena, irc_tensor *inputs, void **data) {
    Extents known = {model, arena, .extents = {0}};
    const int count = irc_input_count(model);
    const NamedShape **whole = NEW(arena, const NamedShape *, count);
    FOR_EACH (shape, shapes)
        if (!apply_shape(&known, path, shape, whole))
            return false;
    for (int i = 0; i < count; i++)
        if (inputs[i].dtype && whole[i])
            return complain(path, "input '%s' has both a feed and a --shape", whole[i]->name);
        else if (inputs[i].dtype)
            settle_input(&known, i, inputs[i].rank, inputs[i].shape);
    const char *wanted = "";
    for (int i = 0; i < count; i++) {
        if (inputs[i].dtype || !irc_needs_input(context, i))
            continue;
        inputs[i] = irc_input_type(model, i);
        if (whole[i] && whole[i]->rank != inputs[i].rank)
            return complain(path, "--shape: input '%s' has %d axes, not %d", whole[i]->name, inputs[i].rank,
                            whole[i]->rank);
        for (int axis = 0; whole[i] && axis < inputs[i].rank; axis++)
            inputs[i].shape[axis] = whole[i]->extents[axis] < 0 ? inputs[i].shape[axis] : whole[i]->extents[axis];
        take_extents(&known, i, &inputs[i], &wanted);
        if (*wanted)
            continue;
        char type[256];
        size_t bytes = irc_tensor_bytes(&inputs[i]);
        irc_tensor_type(&inputs[i], type, sizeof type);
        if (bytes == SIZE_MAX || !(inputs[i].data = data[i] = malloc(bytes + 1)))
            return complain(path, "out of memory for input '%s' as %s", irc_input_name(model, i), type);
        fill(data[i], (DType)inputs[i].dtype, bytes / irc_dtype_size(inputs[i].dtype));
        print_visibly(arena_printf(arena, "made up %s: %s", irc_input_name(model, i), type), stdout);
        putchar('\n');
    }
    return !*wanted || complain(path, "to make up its inputs, give their open extents with %s; or give --feed", wanted);
}
