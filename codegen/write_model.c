#include "codegen/assemble.h"

#include <xxhash.h>

typedef struct {
    const void *data;
    uint64_t size;
} Piece;
#define PIECE(vec) ((Piece){(vec).items, (uint64_t)(vec).count * sizeof *(vec).items})

// The file as a run of pieces, each padded to the alignment.
typedef struct {
    Arena arena;
    FileHeader *header;
    VEC(Piece) pieces;
} Layout;

// A section is one piece, or several in a row.
static void add(Layout *layout, FileSection *section, Piece piece) {
    if (!section->size)
        section->offset = layout->header->file_size;
    section->size = layout->header->file_size + piece.size - section->offset;
    layout->header->file_size += file_aligned(piece.size);
    PUSH(&layout->arena, layout->pieces, piece);
}

static void add_program(Layout *layout, FileSection *sections, const Compiled *compiled) {
    const Code *code = &compiled->code;
    Tables tables = assemble(&compiled->plan, code);
    add(layout, &sections[SECTION_CPU], (Piece){code->cpu_needed, strlen(code->cpu_needed) + 1});
    add(layout, &sections[SECTION_STRINGS], PIECE(tables.strings));
    add(layout, &sections[SECTION_REGISTERS], PIECE(tables.registers));
    add(layout, &sections[SECTION_SLOTS], PIECE(tables.slots));
    add(layout, &sections[SECTION_INPUTS], PIECE(tables.inputs));
    add(layout, &sections[SECTION_OUTPUTS], PIECE(tables.outputs));
    add(layout, &sections[SECTION_INSTRUCTIONS], PIECE(tables.instructions));
    add(layout, &sections[SECTION_LAUNCHES], PIECE(tables.launches));
    add(layout, &sections[SECTION_OPERANDS], PIECE(tables.operands));
    add(layout, &sections[SECTION_CODE], (Piece){code->image, code->image_size});
    FOR_EACH (value, tables.constants)
        add(layout, &sections[SECTION_CONSTANTS],
            (Piece){constant_data(*value), (uint64_t)dim_value(byte_count(*value))});
    VEC(FileGpuImage) images = {0};
    FOR_EACH (image, code->gpu_images) {
        PUSH(&layout->arena, images,
             (FileGpuImage){(uint32_t)image->architecture, image->is_ptx,
                            file_aligned(sections[SECTION_GPU_CODE].size)});
        add(layout, &sections[SECTION_GPU_CODE], (Piece){image->bytes, image->size});
    }
    add(layout, &sections[SECTION_GPU_IMAGES], PIECE(images));
}

void write_model(const Compiled programs[PROGRAM_COUNT], FILE *out) {
    static const char zeros[FORMAT_ALIGNMENT];
    const size_t header_bytes = file_aligned(sizeof(FileHeader)), unchecked = offsetof(FileHeader, programs);
    Layout layout = {0};
    FileHeader *header = layout.header = arena_allocate(&layout.arena, header_bytes);
    *header = (FileHeader){.version = FORMAT_VERSION, .section_count = SECTION_COUNT, .file_size = header_bytes};
    memcpy(header->magic, FORMAT_MAGIC, sizeof header->magic);
    for (int i = 0; i < PROGRAM_COUNT; i++)
        if (programs[i].plan.module)
            add_program(&layout, header->programs[i], &programs[i]);

    XXH3_state_t hash;
    XXH3_64bits_reset(&hash);
    XXH3_64bits_update(&hash, (const char *)header + unchecked, header_bytes - unchecked);
    FOR_EACH (piece, layout.pieces) {
        XXH3_64bits_update(&hash, piece->data, piece->size);
        XXH3_64bits_update(&hash, zeros, file_aligned(piece->size) - piece->size);
    }
    header->checksum = XXH3_64bits_digest(&hash);
    fwrite(header, 1, header_bytes, out);
    FOR_EACH (piece, layout.pieces) {
        fwrite(piece->size ? piece->data : zeros, 1, piece->size, out);
        fwrite(zeros, 1, file_aligned(piece->size) - piece->size, out);
    }
    arena_free(&layout.arena);
}
