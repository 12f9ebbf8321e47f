#include "runtime/io/npy.h"

#include "runtime/io/cli.h"

#include <errno.h>
#include <stdlib.h>

static const char magic[] = "\x93NUMPY";
static const char *const type_codes[] = {
    [IRC_BOOL] = "b1", [IRC_U8] = "u1",  [IRC_I8] = "i1",   [IRC_I16] = "i2", [IRC_I32] = "i4",
    [IRC_I64] = "i8",  [IRC_F16] = "f2", [IRC_BF16] = "u2", [IRC_F32] = "f4", [IRC_F64] = "f8"};

enum { MAGIC_BYTES = sizeof magic - 1, LONGEST_HEADER = 1 << 16 };

typedef struct {
    irc_tensor type;
    bool is_big_endian, is_fortran;
} Header;

// The header is a Python dict literal. Gives the text of a key's value.
static const char *value_of(const char *dict, const char *key) {
    const char *at = strstr(dict, key);
    at = at ? strchr(at, ':') : NULL;
    return at ? at + 1 + strspn(at + 1, " ") : "";
}

static bool parse_shape(const char *text, irc_tensor *type) {
    if (*text++ != '(')
        return false;
    for (char *end; *(text += strspn(text, " ,L")) != ')'; text = end) {
        errno = 0;
        int64_t extent = strtoll(text, &end, 10);
        if (end == text || errno || extent < 0 || type->rank == IRC_MAX_RANK)
            return false;
        type->shape[type->rank++] = extent;
    }
    return true;
}

static bool parse_header(const char *dict, const char *where, Header *header) {
    const char *code = value_of(dict, "descr"), *order = value_of(dict, "fortran_order");
    header->is_fortran = *order == 'T';
    if (!*code || (*order != 'T' && *order != 'F') || !parse_shape(value_of(dict, "shape"), &header->type))
        return complain(where, "its header is damaged, or it has more than %d axes", IRC_MAX_RANK);
    for (irc_dtype dtype = IRC_BOOL; dtype <= IRC_F64 && strlen(code) > 4; dtype++)
        if (strchr("<>|=", code[1]) && !strncmp(code + 2, type_codes[dtype], 2) && code[4] == code[0])
            header->type.dtype = dtype;
    header->is_big_endian = code[1] == '>';
    return header->type.dtype ||
           complain(where, "its dtype %.*s is not supported; convert it with astype()", (int)strcspn(code, ","), code);
}

static bool read_header(ByteSource *read, void *source, const char *where, Header *header) {
    unsigned char start[MAGIC_BYTES + 2];
    if (read(source, start, sizeof start) != sizeof start || memcmp(start, magic, MAGIC_BYTES) != 0)
        return complain(where, "it is not a NumPy array; write one with numpy.save or numpy.savez");
    if (start[MAGIC_BYTES] < 1 || start[MAGIC_BYTES] > 3)
        return complain(where, "version %d of the .npy format is unknown", start[MAGIC_BYTES]);
    uint32_t length = 0;
    size_t length_bytes = start[MAGIC_BYTES] == 1 ? 2 : 4;
    char dict[LONGEST_HEADER + 1];
    if (read(source, &length, length_bytes) != length_bytes || length > LONGEST_HEADER ||
        read(source, dict, length) != length)
        return complain(where, "its header is cut short or damaged");
    dict[length] = 0;
    return parse_header(dict, where, header);
}

// Copies `stored` in row-major order and native byte order.
static void straighten(const Header *header, const char *stored, char *data, size_t bytes) {
    const irc_tensor *type = &header->type;
    size_t size = irc_dtype_size(type->dtype), strides[IRC_MAX_RANK], stride = size, from = 0;
    int64_t index[IRC_MAX_RANK] = {0};
    for (int i = 0; i < type->rank; i++) {
        int axis = header->is_fortran ? i : type->rank - 1 - i;
        strides[axis] = stride;
        stride *= (size_t)type->shape[axis];
    }
    for (size_t to = 0; to < bytes; to += size) {
        for (size_t i = 0; i < size; i++)
            data[to + i] = stored[from + (header->is_big_endian ? size - 1 - i : i)];
        for (int axis = type->rank - 1; axis >= 0; axis--) {
            from += strides[axis];
            if (++index[axis] < type->shape[axis])
                break;
            from -= strides[axis] * (size_t)type->shape[axis];
            index[axis] = 0;
        }
    }
}

static bool read_elements(ByteSource *read, void *source, const char *where, const Header *header, irc_tensor *tensor) {
    size_t bytes = irc_tensor_bytes(&header->type);
    bool is_plain = !header->is_fortran && !header->is_big_endian;
    char *data = bytes < SIZE_MAX ? malloc(bytes + 1) : NULL, *stored = is_plain || !data ? data : malloc(bytes + 1),
         text[256];
    *tensor = header->type;
    tensor->data = data;
    if (!stored)
        return complain(where, "its header says %s, which does not fit in memory",
                        irc_tensor_type(tensor, text, sizeof text));
    size_t got = read(source, stored, bytes + 1);
    if (!is_plain && got == bytes)
        straighten(header, stored, data, bytes);
    if (!is_plain)
        free(stored);
    return got == bytes || complain(where, "it %s: %s takes %zu bytes",
                                    got < bytes ? "is cut short or damaged" : "goes on after its array",
                                    irc_tensor_type(tensor, text, sizeof text), bytes);
}

bool read_one_array(ByteSource *read, void *source, const char *where, char *name, Arrays *arrays) {
    Array *grown = realloc(arrays->items, (size_t)(arrays->count + 1) * sizeof *grown);
    if (!grown) {
        free(name);
        return complain(where, "out of memory");
    }
    arrays->items = grown;
    Array *array = &grown[arrays->count++];
    *array = (Array){.name = name};
    Header header = {0};
    return read_header(read, source, where, &header) && read_elements(read, source, where, &header, &array->tensor);
}

static size_t read_from_file(void *file, void *buffer, size_t size) { return fread(buffer, 1, size, file); }

bool read_arrays(const char *path, Arrays *arrays) {
    FILE *file = fopen(path, "rb");
    if (!file)
        return complain(path, "cannot read it: %s", strerror(errno));
    int first = fgetc(file);
    bool ok = first != EOF || complain(path, "cannot read it: %s", ferror(file) ? strerror(errno) : "it is empty");
    if (ok && first == 'P') // every zip archive starts so
        ok = read_npz(path, arrays);
    else if (ok)
        ok = ungetc(first, file) != EOF && read_one_array(read_from_file, file, path, NULL, arrays);
    fclose(file);
    return ok;
}

void free_arrays(Arrays *arrays) {
    for (int i = 0; i < arrays->count; i++) {
        free(arrays->items[i].name);
        free((void *)arrays->items[i].tensor.data);
    }
    free(arrays->items);
    *arrays = (Arrays){0};
}

size_t format_npy_header(const irc_tensor *tensor, char header[NPY_MAX_HEADER]) {
    enum { PREFIX = MAGIC_BYTES + 4, ALIGNMENT = 64 };
    size_t used = PREFIX;
    used +=
        (size_t)snprintf(header + used, NPY_MAX_HEADER - used, "{'descr': '%c%s', 'fortran_order': False, 'shape': (",
                         irc_dtype_size(tensor->dtype) == 1 ? '|' : '<', type_codes[tensor->dtype]);
    for (int i = 0; i < tensor->rank; i++)
        used += (size_t)snprintf(header + used, NPY_MAX_HEADER - used, "%ld, ", tensor->shape[i]);
    header[used++] = ')';
    header[used++] = '}';
    while ((used + 1) % ALIGNMENT)
        header[used++] = ' ';
    header[used++] = '\n';
    memcpy(header, magic, MAGIC_BYTES);
    memcpy(header + MAGIC_BYTES, (uint16_t[]){1, (uint16_t)(used - PREFIX)}, 4); // version 1.0, and the dict's length
    return used;
}

bool write_npy(FILE *file, void *arrays) {
    const irc_tensor *tensor = &((const Arrays *)arrays)->items[0].tensor;
    char header[NPY_MAX_HEADER];
    size_t bytes = irc_tensor_bytes(tensor);
    return fwrite(header, format_npy_header(tensor, header), 1, file) &&
           (!bytes || fwrite(tensor->data, bytes, 1, file));
}
