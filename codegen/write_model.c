#include "codegen/store_constants.h"

#include <xxhash.h>

#define PIECE(vec) ((Piece){(vec).items, (uint64_t)(vec).count * sizeof *(vec).items})

// The file as a run of pieces, each padded to the alignment.
typedef struct {
    Arena arena;
    FileHeader *header;
    VEC(Piece) pieces;
} File;

// A section is one piece, or several in a row.
static void add(File *file, FileSection *section, Piece piece) {
    if (!section->size)
        section->offset = file->header->file_size;
    section->size = file->header->file_size + piece.size - section->offset;
    file->header->file_size += file_aligned(piece.size);
    PUSH(&file->arena, file->pieces, piece);
}

static void add_program(File *file, Store *store, ProgramId id, const Compiled *compiled) {
    FileSection *sections = &file->header->sections[(size_t)id * SECTION_COUNT];
    const Code *code = &compiled->code;
    Tables tables = assemble(&compiled->plan, code);
    store_constants(store, &tables, id == PROGRAM_CUDA);
    add(file, &sections[SECTION_CPU], (Piece){code->cpu_needed, strlen(code->cpu_needed) + 1});
    add(file, &sections[SECTION_STRINGS], PIECE(tables.strings));
    add(file, &sections[SECTION_REGISTERS], PIECE(tables.registers));
    add(file, &sections[SECTION_SLOTS], PIECE(tables.slots));
    add(file, &sections[SECTION_INPUTS], PIECE(tables.inputs));
    add(file, &sections[SECTION_OUTPUTS], PIECE(tables.outputs));
    add(file, &sections[SECTION_INSTRUCTIONS], PIECE(tables.instructions));
    add(file, &sections[SECTION_LAUNCHES], PIECE(tables.launches));
    add(file, &sections[SECTION_OPERANDS], PIECE(tables.operands));
    add(file, &sections[SECTION_CODE], (Piece){code->image, code->image_size});
    add(file, &sections[SECTION_MOVES], PIECE(tables.moves));
    VEC(FileGpuImage) images = {0};
    FOR_EACH (image, code->gpu_images) {
        PUSH(&file->arena, images,
             (FileGpuImage){(uint32_t)image->architecture, image->is_ptx,
                            file_aligned(sections[SECTION_GPU_CODE].size)});
        add(file, &sections[SECTION_GPU_CODE], (Piece){image->bytes, image->size});
    }
    add(file, &sections[SECTION_GPU_IMAGES], PIECE(images));
}

void write_model(const Compiled programs[PROGRAM_COUNT], bool prepacks, FILE *out) {
    static const char zeros[FORMAT_ALIGNMENT];
    const size_t header_bytes = file_aligned(sizeof(FileHeader)), unchecked = offsetof(FileHeader, sections);
    File file = {0};
    Store store = {0};
    FileHeader *header = file.header = arena_allocate(&file.arena, header_bytes);
    *header = (FileHeader){.version = FORMAT_VERSION, .section_count = SECTION_COUNT, .file_size = header_bytes};
    memcpy(header->magic, FORMAT_MAGIC, sizeof header->magic);
    for (int i = 0; !prepacks && i < PROGRAM_COUNT; i++)
        if (programs[i].plan.module)
            learn_layouts(&store, programs[i].plan.module);
    for (ProgramId id = PROGRAM_CPU; id < PROGRAM_COUNT; id++)
        if (programs[id].plan.module)
            add_program(&file, &store, id, &programs[id]);
    FileSection constants = {0};
    FOR_EACH (piece, store.stored)
        add(&file, &constants, *piece);
    for (size_t i = 0; i < PROGRAM_COUNT; i++)
        if (programs[i].plan.module)
            header->sections[i * SECTION_COUNT + SECTION_CONSTANTS] = constants;

    XXH3_state_t hash;
    XXH3_64bits_reset(&hash);
    XXH3_64bits_update(&hash, (const char *)header + unchecked, header_bytes - unchecked);
    FOR_EACH (piece, file.pieces) {
        XXH3_64bits_update(&hash, piece->data, piece->size);
        XXH3_64bits_update(&hash, zeros, file_aligned(piece->size) - piece->size);
    }
    header->checksum = XXH3_64bits_digest(&hash);
    fwrite(header, 1, header_bytes, out);
    FOR_EACH (piece, file.pieces) {
        fwrite(piece->size ? piece->data : zeros, 1, piece->size, out);
        fwrite(zeros, 1, file_aligned(piece->size) - piece->size, out);
    }
    arena_free(&store.arena);
    arena_free(&file.arena);
}
