// Weights that lie in another file. A model may come from anyone, so that file must be in the model's own folder.
#include "ir/onnx/reader.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

static const char *entry_of(const Onnx__Tensor *tensor, const char *key, const char *otherwise) {
    for (size_t i = 0; i < tensor->n_external; i++)
        if (text_equal(tensor->external[i]->key, key))
            return tensor->external[i]->value;
    return otherwise;
}

static int64_t count_in(const char *text) {
    char *end;
    errno = 0;
    int64_t count = strtoll(text, &end, 10);
    return errno || end == text || *end ? -1 : count;
}

static const char *folder_of(Module *module, const char *path) { return dirname(module_text(module, "%s", path)); }

static bool lies_in(const char *real_path, const char *folder) {
    char real[PATH_MAX];
    return realpath(folder, real) && text_starts_with(real_path, real) && (real_path[strlen(real)] == '/' || !real[1]);
}

// A hub's cache makes both files links into another folder, so the one that the model really lies in counts too.
static bool is_beside_model(Module *module, const char *real_path) {
    char model[PATH_MAX];
    return lies_in(real_path, folder_of(module, module->path)) ||
           (realpath(module->path, model) && lies_in(real_path, folder_of(module, model)));
}

// Returns what is wrong with the file, or null.
static const char *read_range(FILE *file, int64_t offset, size_t size, Module *module, void **data) {
    struct stat status;
    char start[32] = "";
    if (fstat(fileno(file), &status) != 0 || !S_ISREG(status.st_mode))
        return "is not a plain file";
    if (fread(start, 1, sizeof start - 1, file) && text_starts_with(start, "version https://git-lfs"))
        return "is a Git LFS pointer, not the file itself; run 'git lfs pull'";
    if (offset > status.st_size || size > (size_t)(status.st_size - offset))
        return "is cut short";
    if (!(*data = module_allocate(module, size)))
        return "is too large for the memory";
    return fseeko(file, offset, SEEK_SET) == 0 && fread(*data, 1, size, file) == size ? NULL : "cannot be read";
}

static const char *read_beside_model(Module *module, const char *name, int64_t offset, size_t size, void **data) {
    char real[PATH_MAX];
    if (!*name || *name == '/' || strstr(module_text(module, "/%s/", name), "/../"))
        return "is not within the model's folder";
    if (!realpath(module_text(module, "%s/%s", folder_of(module, module->path), name), real))
        return module_text(module, "cannot be read: %s", strerror(errno));
    if (!is_beside_model(module, real))
        return "is a link that leads out of the model's folder";
    Strings *paths = &module->further_paths;
    if (!paths->count || !text_equal(paths->items[paths->count - 1], real))
        PUSH(&module->arena, *paths, module_text(module, "%s", real));
    int descriptor = open(real, O_RDONLY | O_NONBLOCK | O_CLOEXEC); // a pipe would wait for a writer
    FILE *file = descriptor < 0 ? NULL : fdopen(descriptor, "rb");
    if (!file)
        return module_text(module, "cannot be read: %s", strerror(errno));
    const char *fault = read_range(file, offset, size, module, data);
    fclose(file);
    return fault;
}

void *read_external_data(Reader *r, Location location, const Onnx__Tensor *tensor, size_t size) {
    const char *name = entry_of(tensor, "location", ""), *length = entry_of(tensor, "length", NULL);
    int64_t offset = count_in(entry_of(tensor, "offset", "0"));
    void *data = NULL;
    const char *fault = !r->has_folder ? "cannot be found for a model in memory; give the model's path"
                        : offset < 0 || (length && count_in(length) != (int64_t)size)
                            ? "is given an offset or a length that does not fit the tensor"
                            : read_beside_model(r->module, name, offset, size, &data);
    if (fault)
        error_at(r->module, location, "tensor '%s' has its data in '%s', which %s", tensor->name, name, fault);
    return fault ? NULL : data;
}
