// A .npz is a zip archive of .npy files.
#include "runtime/io/cli.h"
#include "runtime/io/npy.h"

#include <minizip/unzip.h>
#include <minizip/zip.h>
#include <stdlib.h>

enum { MOST_AT_ONCE = 1 << 30, LONGEST_NAME = 4096, UTF8_NAME_FLAG = 1 << 11 };

static unsigned chunk(size_t left) { return left < MOST_AT_ONCE ? (unsigned)left : MOST_AT_ONCE; }

static size_t read_from_member(void *archive, void *buffer, size_t size) {
    size_t done = 0;
    for (int got; done < size && (got = unzReadCurrentFile(archive, (char *)buffer + done, chunk(size - done))) > 0;)
        done += (size_t)got;
    return done;
}

static bool read_member(const char *path, unzFile archive, Arrays *arrays) {
    char name[LONGEST_NAME] = "", where[2 * LONGEST_NAME];
    if (unzGetCurrentFileInfo64(archive, NULL, name, sizeof name - 1, NULL, 0, NULL, 0) != UNZ_OK ||
        unzOpenCurrentFile(archive) != UNZ_OK)
        return complain(path, "the archive is damaged, or compressed in a way that NumPy does not use");
    size_t length = strlen(name);
    if (length >= 4 && strcmp(name + length - 4, ".npy") == 0)
        name[length - 4] = 0;
    snprintf(where, sizeof where, "%s: array '%s'", path, name);
    char *copy = strdup(name);
    bool ok = copy ? read_one_array(read_from_member, archive, where, copy, arrays) : complain(path, "out of memory");
    bool intact = unzCloseCurrentFile(archive) == UNZ_OK;
    return ok && (intact || complain(where, "it is damaged: its checksum does not match"));
}

bool read_npz(const char *path, Arrays *arrays) {
    static const char empty_archive[22] = "PK\5\6";
    unzFile archive = unzOpen64(path);
    unz_global_info64 info;
    if (!archive || unzGetGlobalInfo64(archive, &info) != UNZ_OK) {
        // minizip does not open an archive without members, which is the feed of a program without inputs.
        char start[sizeof empty_archive] = "";
        FILE *file = fopen(path, "rb");
        bool is_empty = file && fread(start, sizeof start, 1, file) && !memcmp(start, empty_archive, sizeof start);
        if (file)
            fclose(file);
        return is_empty || complain(path, "it is not a NumPy file, or is cut short");
    }
    bool ok = true;
    for (uint64_t i = 0; ok && i < info.number_entry; i++)
        ok =
            ((i ? unzGoToNextFile : unzGoToFirstFile)(archive) == UNZ_OK || complain(path, "the archive is damaged")) &&
            read_member(path, archive, arrays);
    unzClose(archive);
    return ok;
}

bool npz_has_comment(const char *path, const char *comment) {
    char found[LONGEST_NAME] = "";
    unzFile archive = unzOpen64(path);
    if (archive) {
        unzGetGlobalComment(archive, found, sizeof found - 1);
        unzClose(archive);
    }
    return text_equal(found, comment);
}

// Whether this character could lead out of the folder that the archive is unpacked in. Other slashes are common in the
// names of outputs, and stay.
static bool leads_out(const char *name, const char *c) {
    bool starts_part = c == name || c[-1] == '/', is_drive = c == name + 1 && *c == ':';
    return *c == '\\' || is_drive || (starts_part && (*c == '/' || text_starts_with(c, "../")));
}

bool is_safe_array_name(const char *name) {
    const char *c = name;
    while (*c && !leads_out(name, c))
        c++;
    return !*c;
}

// Each such character becomes an underscore, and more are added until the name is no other array's.
static const char *member_name(Arena *arena, Map *taken, const char *given) {
    char *name = arena_printf(arena, "%.*s", LONGEST_NAME / 2, given);
    for (char *c = name; *c; c++)
        if (leads_out(name, c))
            *c = '_';
    if (text_equal(name, given))
        return given;
    while (map_find_text(taken, name))
        name = arena_printf(arena, "%s_", name);
    map_put_text(arena, taken, name, name);
    warn_that("irrun", "'%s' is no safe name in an archive, and is saved as '%s'", given, name);
    return name;
}

static bool write_member(zipFile archive, const char *name, const Array *array) {
    char header[NPY_MAX_HEADER];
    size_t bytes = irc_tensor_bytes(&array->tensor);
    const zip_fileinfo info = {.tmz_date = {.tm_mday = 1, .tm_year = 1980}}; // the same outputs give the same bytes
    bool ok = zipOpenNewFileInZip4_64(archive, name, &info, NULL, 0, NULL, 0, NULL, 0, 0, 0, 0, 0, 0, NULL, 0, 0,
                                      UTF8_NAME_FLAG, bytes >= INT32_MAX) == ZIP_OK &&
              zipWriteInFileInZip(archive, header, (unsigned)format_npy_header(&array->tensor, header)) == ZIP_OK;
    for (size_t done = 0; ok && done < bytes; done += chunk(bytes - done))
        ok = zipWriteInFileInZip(archive, (const char *)array->tensor.data + done, chunk(bytes - done)) == ZIP_OK;
    return ok && zipCloseFileInZip(archive) == ZIP_OK;
}

// These let minizip write to a stream that the caller opens and closes.
static void *borrow_stream(void *stream, const void *name, int mode) { return stream; }

static int return_stream(void *opaque, void *stream) { return fflush(stream); }

bool write_npz(FILE *file, void *context) {
    const Arrays *arrays = context;
    zlib_filefunc64_def functions;
    fill_fopen64_filefunc(&functions);
    functions.zopen64_file = borrow_stream;
    functions.zclose_file = return_stream;
    functions.opaque = file;
    zipFile archive = zipOpen2_64("", APPEND_STATUS_CREATE, NULL, &functions);
    bool ok = archive != NULL;
    Arena arena = {0};
    Map taken = {0};
    FOR_EACH (array, *arrays)
        map_put_text(&arena, &taken, array->name, array);
    FOR_EACH (array, *arrays)
        ok = ok &&
             write_member(archive, arena_printf(&arena, "%s.npy", member_name(&arena, &taken, array->name)), array);
    arena_free(&arena);
    return archive && zipClose(archive, arrays->comment) == ZIP_OK && ok;
}
