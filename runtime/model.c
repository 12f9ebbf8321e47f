// The loader. The checksum catches damage, and validate.c tables that irc cannot have written.
#include "runtime/model.h"

#include "runtime/cpu.h"

#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

// `header` is the start of a file of `size` bytes.
static bool check_header(const FileHeader *header, size_t size, irc_error *error) {
    if (size < sizeof header->magic || memcmp(header->magic, FORMAT_MAGIC, sizeof header->magic) != 0)
        return irc_fail(error, IRC_BAD_FILE, "it is not a compiled model; make one with 'irc MODEL -o model.bin'");
    if (size < sizeof *header)
        return irc_fail(error, IRC_BAD_FILE, "it is cut short, within its header");
    if (header->version < 1 || header->version > FORMAT_VERSION)
        return irc_fail(error, IRC_BAD_FILE,
                        "it has format version %u, and this runtime reads up to %d; use a newer one", header->version,
                        FORMAT_VERSION);
    return header->file_size == size ||
           irc_fail(error, IRC_BAD_FILE, "it is %s: it has %zu bytes, but was written with %lu",
                    size < header->file_size ? "cut short" : "damaged", size, header->file_size);
}

static bool check_contents(const irc_model *model, irc_error *error) {
    const FileHeader *header = model->file;
    const size_t unchecked = offsetof(FileHeader, sections);
    assert(header);
    return check_header(header, model->file_size, error) &&
           ((header->section_count == (header->version < 5 ? SECTION_MOVES : SECTION_COUNT) &&
             header->checksum == XXH3_64bits((const char *)model->file + unchecked, model->file_size - unchecked)) ||
            irc_fail(error, IRC_BAD_FILE, "it is damaged: its checksum does not match; copy or compile it again"));
}

// Whole pages have the alignment that the constants need.
static bool make_room(irc_model *model, size_t size, irc_error *error) {
    model->file_size = size;
    model->file = irc_map_pages(size);
    return model->file || irc_fail(error, IRC_OUT_OF_MEMORY, "out of memory for its %zu bytes", size);
}

static bool read_start(int descriptor, void *bytes, size_t size, irc_error *error) {
    for (size_t done = 0; done < size;) {
        ssize_t count = pread(descriptor, (char *)bytes + done, size - done, (off_t)done);
        if (count == 0 || (count < 0 && errno != EINTR))
            return irc_fail(error, IRC_BAD_FILE, "cannot read it: %s",
                            count ? strerror(errno) : "it was cut short meanwhile");
        done += count > 0 ? (size_t)count : 0;
    }
    return true;
}

// The header comes first, so that a large file of another kind is refused without being read.
static bool read_file(irc_model *model, int descriptor, size_t size, irc_error *error) {
    FileHeader header = {0};
    return read_start(descriptor, &header, size < sizeof header ? size : sizeof header, error) &&
           check_header(&header, size, error) && make_room(model, size, error) &&
           read_start(descriptor, model->file, size, error);
}

static bool map_file(irc_model *model, int descriptor, size_t size, irc_error *error) {
    void *file = mmap(NULL, size, PROT_READ, MAP_PRIVATE, descriptor, 0);
    if (file == MAP_FAILED)
        return irc_fail(error, IRC_BAD_FILE, "cannot map it: %s", strerror(errno));
    model->file = file;
    model->file_size = size;
    return true;
}

static bool take_file(irc_model *model, const char *path, bool is_shared, irc_error *error) {
    int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK); // a pipe is refused, not waited for
    if (descriptor < 0)
        return irc_fail(error, IRC_BAD_FILE, "cannot read it: %s", strerror(errno));
    struct stat status = {0};
    bool ok = fstat(descriptor, &status) == 0 && S_ISREG(status.st_mode) && status.st_size > 0
                  ? (is_shared ? map_file : read_file)(model, descriptor, (size_t)status.st_size, error)
                  : irc_fail(error, IRC_BAD_FILE, "it is %s; give the model.bin that irc wrote",
                             S_ISDIR(status.st_mode) ? "a folder" : "empty, or not a regular file");
    close(descriptor);
    return ok;
}

static const void *section(const irc_model *model, const FileSection *place, size_t item_size, size_t *count) {
    *count = place->size / item_size;
    return (const char *)model->file + place->offset;
}

// The code is copied, not mapped, so that a model also runs from a file system mounted noexec.
static bool load_code(Program *program, const void *image, irc_error *error) {
#define X(name) (void (*)(void))(name),
    void (*const imports[FORMAT_IMPORT_CELLS])(void) = {FORMAT_IMPORTS(X)};
#undef X
    char *code = mmap(NULL, program->code_size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (code == MAP_FAILED)
        return irc_fail(error, IRC_OUT_OF_MEMORY, "out of memory for its code");
    program->code = memcpy(code, image, program->code_size);
    memcpy(code, imports, sizeof imports);
    __builtin___clear_cache(code, code + program->code_size);
    return mprotect(code, program->code_size, PROT_READ | PROT_EXEC) == 0 ||
           irc_fail(error, IRC_BAD_FILE, "the system forbids running its code: %s", strerror(errno));
}

static bool has_sound_sections(const irc_model *model, const FileSection *sections) {
    for (int i = 0; i < SECTION_COUNT; i++)
        if (sections[i].offset % FORMAT_ALIGNMENT ||
            !lies_within(sections[i].offset, sections[i].size, model->file_size))
            return false;
    return sections[SECTION_CODE].size >= FORMAT_IMPORT_CELLS * sizeof(void *) &&
           memchr((const char *)model->file + sections[SECTION_CPU].offset, 0, sections[SECTION_CPU].size);
}

static bool load_program(irc_model *model, ProgramId id, irc_error *error) {
    const FileHeader *header = model->file;
    FileSection sections[SECTION_COUNT] = {0};
    memcpy(sections, &header->sections[(size_t)id * header->section_count], header->section_count * sizeof *sections);
    Program *program = &model->programs[id];
    if (!sections[SECTION_CPU].size)
        return true;
    if (!has_sound_sections(model, sections))
        return irc_fail(error, IRC_BAD_FILE, "it is malformed: a section is missing, or lies outside the file");
    model->interface = model->interface ? model->interface : program;
    program->is_for_gpu = id == PROGRAM_CUDA;
    program->cpu = (const char *)model->file + sections[SECTION_CPU].offset;
#define VIEW(field, id)                                                                                                \
    program->field.items = section(model, &sections[id], sizeof *program->field.items, &program->field.count)
    VIEW(strings, SECTION_STRINGS);
    VIEW(constants, SECTION_CONSTANTS);
    VIEW(registers, SECTION_REGISTERS);
    VIEW(slots, SECTION_SLOTS);
    VIEW(inputs, SECTION_INPUTS);
    VIEW(outputs, SECTION_OUTPUTS);
    VIEW(instructions, SECTION_INSTRUCTIONS);
    VIEW(launches, SECTION_LAUNCHES);
    VIEW(operands, SECTION_OPERANDS);
    VIEW(gpu_images, SECTION_GPU_IMAGES);
    VIEW(gpu_code, SECTION_GPU_CODE);
    VIEW(moves, SECTION_MOVES);
#undef VIEW
    const void *image = section(model, &sections[SECTION_CODE], 1, &program->code_size);
    return irc_validate(program, model->interface, error) && load_code(program, image, error);
}

static bool copy_bytes(irc_model *model, const void *bytes, size_t size, irc_error *error) {
    if (!bytes || !size)
        return irc_fail(error, IRC_BAD_FILE, "it is empty; give the bytes of a model.bin that irc wrote");
    if (!make_room(model, size, error))
        return false;
    memcpy(model->file, bytes, size);
    return true;
}

static irc_model *new_model(irc_error *error) {
    irc_model *model = calloc(1, sizeof *model);
    Residence *residence = calloc(1, sizeof *residence);
    if (!model || !residence) {
        free(model);
        free(residence);
        irc_out_of_memory(error);
        return NULL;
    }
    pthread_mutex_init(&residence->lock, NULL);
    model->residence = residence;
    return model;
}

static irc_model *load_programs(irc_model *model, bool has_bytes, irc_error *error) {
    bool ok = has_bytes && check_contents(model, error);
    for (ProgramId id = PROGRAM_CPU; ok && id < PROGRAM_COUNT; id++)
        ok = load_program(model, id, error);
    if (ok && (model->interface || irc_fail(error, IRC_BAD_FILE, "it is damaged: it holds no program")))
        return model;
    irc_model_close(model);
    return NULL;
}

irc_model *irc_model_open(const char *path, irc_error *error) {
    irc_model *model = new_model(error);
    return load_programs(model, model && take_file(model, path, false, error), error);
}

irc_model *irc_model_open_shared(const char *path, irc_error *error) {
    irc_model *model = new_model(error);
    return load_programs(model, model && take_file(model, path, true, error), error);
}

irc_model *irc_model_load(const void *bytes, size_t size, irc_error *error) {
    irc_model *model = new_model(error);
    return load_programs(model, model && copy_bytes(model, bytes, size, error), error);
}

const Program *irc_cpu_program(const irc_model *model) {
    const Program *program = &model->programs[PROGRAM_CPU];
    while (program + 1 < &model->programs[PROGRAM_CUDA] && program[1].cpu && !irc_machine_runs(program->cpu))
        program++;
    return program;
}

void irc_model_close(irc_model *model) {
    if (!model)
        return;
    if (model->residence->made)
        irc_free_constants(irc_cpu_program(model), model->residence->made);
    if (model->file)
        munmap(model->file, model->file_size);
    for (int i = 0; i < PROGRAM_COUNT; i++)
        if (model->programs[i].code)
            munmap(model->programs[i].code, model->programs[i].code_size);
    pthread_mutex_destroy(&model->residence->lock);
    free(model->residence);
    free(model);
}
