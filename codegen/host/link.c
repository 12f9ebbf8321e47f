#include "codegen/host/link.h"

#include "runtime/format.h"

#include <elf.h>

#define X(name) #name,
static const char *const imports[] = {FORMAT_IMPORTS(X)};
#undef X

enum { STUB_BYTES = 8 };

// Appends zeros where `data` is null.
static size_t append(Image *image, const void *data, size_t size, size_t alignment) {
    while (alignment > 1 && (size_t)image->bytes.count % alignment)
        PUSH(&image->module->arena, image->bytes, 0);
    size_t start = (size_t)image->bytes.count;
    for (size_t i = 0; i < size; i++)
        PUSH(&image->module->arena, image->bytes, data ? ((const uint8_t *)data)[i] : 0);
    return start;
}

Image image_create(Module *module, const CpuTarget *cpu) {
    Image image = {module, cpu, .first_stub = FORMAT_IMPORT_CELLS * sizeof(uint64_t)};
    append(&image, NULL, image.first_stub, 1);
    int32_t to_cell = -(int32_t)image.first_stub; // stubs are as large as cells, so each is as far from its own
    uint64_t jump_through_rip = 0xcccc0000000025ffULL | (uint64_t)(uint32_t)(to_cell - 6) << 16;
    uint64_t load_x16_and_branch = 0xd61f020058000010ULL | (uint64_t)(to_cell / 4 & 0x7ffff) << 5;
    for (int i = 0; i < COUNT(imports); i++)
        append(&image, cpu->architecture == ARCH_X86_64 ? &jump_through_rip : &load_x16_and_branch, STUB_BYTES, 1);
    return image;
}

static void patch(Image *image, int64_t place, uint32_t mask, int64_t bits) {
    uint32_t word;
    memcpy(&word, image->bytes.items + place, sizeof word);
    word = (word & ~mask) | ((uint32_t)bits & mask);
    memcpy(image->bytes.items + place, &word, sizeof word);
}

// The image is loaded at a page boundary, so offsets within it stand for addresses.
static const char *relocate(Image *image, uint32_t type, int64_t place, int64_t target) {
    int64_t pages = (target >> 12) - (place >> 12), in_page = target & 0xfff;
    switch (type) {
    case R_X86_64_PC32:
    case R_X86_64_PLT32:
    case R_AARCH64_PREL32: patch(image, place, UINT32_MAX, target - place); break;
    case R_AARCH64_CALL26:
    case R_AARCH64_JUMP26: patch(image, place, 0x03ffffff, (target - place) / 4); break;
    case R_AARCH64_ADR_PREL_PG_HI21:
        patch(image, place, 0x60ffffe0, (pages & 3) << 29 | (pages >> 2 & 0x7ffff) << 5);
        break;
    case R_AARCH64_ADD_ABS_LO12_NC:
    case R_AARCH64_LDST8_ABS_LO12_NC: patch(image, place, 0x3ffc00, in_page << 10); break;
    case R_AARCH64_LDST16_ABS_LO12_NC: patch(image, place, 0x3ffc00, in_page >> 1 << 10); break;
    case R_AARCH64_LDST32_ABS_LO12_NC: patch(image, place, 0x3ffc00, in_page >> 2 << 10); break;
    case R_AARCH64_LDST64_ABS_LO12_NC: patch(image, place, 0x3ffc00, in_page >> 3 << 10); break;
    case R_AARCH64_LDST128_ABS_LO12_NC: patch(image, place, 0x3ffc00, in_page >> 4 << 10); break;
    default: return module_text(image->module, "it needs an absolute address, by a relocation of type %u", type);
    }
    return NULL;
}

typedef struct {
    const char *bytes, *names;
    const Elf64_Shdr *sections;
    const Elf64_Sym *symbols;
    size_t symbol_count, *starts; // where each section lies in the image; 0 if it is left out
} Object;

static const char *find_symbol(Image *image, const Object *object, const Elf64_Sym *symbol, size_t *offset) {
    const char *name = object->names + symbol->st_name;
    if (symbol->st_shndx != SHN_UNDEF) {
        *offset = object->starts[symbol->st_shndx] + symbol->st_value;
        return NULL;
    }
    for (int i = 0; i < COUNT(imports); i++)
        if (text_equal(name, imports[i])) {
            *offset = image->first_stub + (size_t)i * STUB_BYTES;
            return NULL;
        }
    if (strstr(name, "hf"))
        return module_text(image->module, "f16 needs conversions that %s lacks; use --cpu x86-64-v3", image->cpu->name);
    return module_text(image->module, "it uses %s, which irrun does not supply", name);
}

static const char *apply_relocations(Image *image, const Object *object, const Elf64_Shdr *section) {
    const Elf64_Rela *relocations = (const Elf64_Rela *)(object->bytes + section->sh_offset);
    const char *problem = NULL;
    for (const Elf64_Rela *r = relocations; !problem && r < relocations + section->sh_size / sizeof *r; r++) {
        size_t target = 0;
        problem = find_symbol(image, object, &object->symbols[ELF64_R_SYM(r->r_info)], &target);
        if (!problem)
            problem =
                relocate(image, ELF64_R_TYPE(r->r_info), (int64_t)(object->starts[section->sh_info] + r->r_offset),
                         (int64_t)target + r->r_addend);
    }
    return problem;
}

bool is_object_for(const CpuTarget *cpu, const void *object, size_t size) {
    const Elf64_Ehdr *header = object;
    return size > sizeof *header && !memcmp(object, ELFMAG, SELFMAG) && header->e_type == ET_REL &&
           header->e_machine == (cpu->architecture == ARCH_X86_64 ? EM_X86_64 : EM_AARCH64);
}

const char *image_add(Image *image, const void *bytes, const char *function, uint32_t *entry) {
    const Elf64_Ehdr *header = bytes;
    Object object = {.bytes = bytes, .starts = NEW(&image->module->arena, size_t, header->e_shnum)};
    object.sections = (const Elf64_Shdr *)(object.bytes + header->e_shoff);
    for (int i = 0; i < header->e_shnum; i++) {
        const Elf64_Shdr *section = &object.sections[i];
        if (section->sh_flags & SHF_WRITE && section->sh_size)
            return "it has static data that is not constant, or that holds an address";
        if (section->sh_type == SHT_PROGBITS && section->sh_flags & SHF_ALLOC)
            object.starts[i] =
                append(image, object.bytes + section->sh_offset, section->sh_size, section->sh_addralign);
        if (section->sh_type == SHT_SYMTAB) {
            object.symbols = (const Elf64_Sym *)(object.bytes + section->sh_offset);
            object.symbol_count = section->sh_size / sizeof(Elf64_Sym);
            object.names = object.bytes + object.sections[section->sh_link].sh_offset;
        }
    }
    for (size_t i = 0; i < object.symbol_count; i++)
        if (ELF64_ST_TYPE(object.symbols[i].st_info) == STT_FUNC &&
            text_equal(object.names + object.symbols[i].st_name, function))
            *entry = (uint32_t)(object.starts[object.symbols[i].st_shndx] + object.symbols[i].st_value);
    const char *problem = NULL;
    for (const Elf64_Shdr *section = object.sections; !problem && section < object.sections + header->e_shnum;
         section++)
        if (object.symbols && section->sh_type == SHT_RELA && object.starts[section->sh_info])
            problem = apply_relocations(image, &object, section);
    return problem;
}
