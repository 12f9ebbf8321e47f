// Reads back what print_plan wrote, perhaps edited. The text gives the order, the streams, the events and the slots.
// The kernels, the sizes and the targets of jumps are those of the plan that irc has made of the same model.
#include "passes/plan/plan.h"

#include <ctype.h>
#include <stdlib.h>

enum { SPARE_EVENTS = 1000 };

typedef VEC(const Instr *) Namesakes; // the last is the next to be taken

typedef struct {
    Plan *plan;
    Arena *arena;
    Map slots, instrs; // by name, and by key
    int events, line;  // the run makes every event up to the highest
} Reader;

#define REFUSE(r, format, ...)                                                                                         \
    error_in_file((r)->plan->module, arena_printf((r)->arena, "%s:%d", (r)->plan->editor, (r)->line), format,          \
                  __VA_ARGS__)

static size_t slot_name_length(const char *word) {
    size_t digits = *word && strchr("xXcCaAgG", *word) ? strspn(word + 1, "0123456789") : 0;
    return digits && strchr(" \t,)", word[1 + digits]) ? 1 + digits : 0;
}

// What identifies an instruction: its text without blanks, a jump's target or the names of slots, which are listed.
static const char *key_of(Arena *arena, const char *text, Strings *slots) {
    char *key = arena_allocate(arena, strlen(text) + 1), *next = key;
    const char *rest = text + strcspn(text, ",/"); // sizes and names
    for (const char *c = text; *c; c++) {
        size_t length = c > text && c < rest && strchr(" \t(", c[-1]) ? slot_name_length(c) : 0;
        if (length) {
            PUSH(arena, *slots, arena_copy_text(arena, c, length));
            c += length - 1;
            *next++ = '_';
        } else if (!isspace((unsigned char)*c) && !(text_starts_with(text, "jump") && isdigit((unsigned char)*c))) {
            *next++ = *c;
        }
    }
    return key;
}

static bool declare_slot(Reader *r, const char *name) {
    if (map_find_text(&r->slots, name))
        return true;
    if (tolower(*name) != 'a')
        return REFUSE(r, "this model's plan has no slot %s, and only those of an arena can be added", name);
    map_put_text(r->arena, &r->slots, name, add_arena_slot(r->plan, *name == 'A' ? PLACE_GPU : PLACE_HOST));
    return true;
}

static bool take_slots(Reader *r, Instr *instr, Strings names) {
    for (int i = 0; i < names.count; i++) {
        Access *access =
            i < instr->writes.count ? &instr->writes.items[i] : &instr->reads.items[i - instr->writes.count];
        if (!(access->slot = map_find_text(&r->slots, names.items[i])))
            return REFUSE(r, "the slot %s is not declared above", names.items[i]);
    }
    return true;
}

// Copies of one size differ only in their slots, so one that has the same is preferred.
static const Instr *take_namesake(Reader *r, Namesakes *namesakes, Strings slots) {
    const Instr **items = namesakes->items;
    const Slot *written = slots.count ? map_find_text(&r->slots, slots.items[0]) : NULL;
    int last = --namesakes->count, at = last;
    while (at >= 0 && items[at]->writes.count && items[at]->writes.items[0].slot != written)
        at--;
    const Instr *taken = items[at = at < 0 ? last : at];
    for (; at < last; at++)
        items[at] = items[at + 1];
    return taken;
}

static bool read_instr(Reader *r, const char *text, int stream) {
    Instr instr = {.stream = stream < 0 ? 0 : stream};
    char word[8], digits[8], extra;
    if (sscanf(text, "%7s e%7[0-9] %c", word, digits, &extra) == 2 && text_is_one_of(word, "record wait")) {
        instr.kind = *word == 'r' ? INSTR_RECORD : INSTR_WAIT;
        instr.event = (int)strtol(digits, NULL, 10);
        if (instr.event >= r->events)
            return REFUSE(r, "the events of this plan go up to e%d", r->events - 1);
    } else {
        Strings slots = {0};
        Namesakes *namesakes = map_find_text(&r->instrs, key_of(r->arena, text, &slots));
        if (!namesakes || !namesakes->count)
            return REFUSE(r, "this model's plan, under these options, has no %s '%.200s'",
                          namesakes ? "further" : "instruction", text);
        instr = *take_namesake(r, namesakes, slots);
        instr.stream = stream < 0 ? 0 : stream;
        if (!take_slots(r, &instr, slots))
            return false;
    }
    PUSH(&r->plan->module->arena, r->plan->instrs, instr);
    return runs_on_gpu(&instr) == (stream >= 0) ||
           REFUSE(r, "this instruction belongs %s", stream < 0 ? "on a stream" : "to the host");
}

static bool read_line(Reader *r, const char *line) {
    line += strspn(line, " \t");
    if (!*line || text_starts_with(line, "//"))
        return true;
    if (slot_name_length(line))
        return declare_slot(r, arena_copy_text(r->arena, line, slot_name_length(line)));
    for (const char *c = line; *c && !strchr(",/(<", *c); c++)
        if (*c != '\t' && !isprint((unsigned char)*c))
            return REFUSE(r, "it has the byte 0x%02x, as a no-break space or a colour code does", (unsigned char)*c);
    line += strspn(line, "0123456789");
    char digits[4] = "-1";
    int length = 0;
    sscanf(line, " host %n", &length);
    sscanf(line, " stream %3[0-9] %n", digits, &length);
    int stream = (int)strtol(digits, NULL, 10);
    if (!length || stream >= MAX_STREAMS)
        return REFUSE(r, "expected a slot, or an instruction after 'host' or 'stream 0' to 'stream %d'",
                      MAX_STREAMS - 1);
    return read_instr(r, line + length, stream);
}

bool read_plan(Plan *plan, const char *path, const char *text) {
    Arena arena = {0};
    Reader r = {plan, &arena, .events = plan->instrs.count + SPARE_EVENTS};
    Instrs before = begin_edits(plan, path), made = plan->instrs;
    FOR_EACH (slot, plan->slots)
        map_put_text(&arena, &r.slots, slot_name(&arena, *slot), *slot);
    for (int i = made.count - 1; i >= 0; i--) {
        const char *key = key_of(&arena, instr_text(plan->module, &made.items[i]), &(Strings){0});
        if (!map_find_text(&r.instrs, key))
            map_put_text(&arena, &r.instrs, key, NEW(&arena, Namesakes, 1));
        PUSH(&arena, *(Namesakes *)map_find_text(&r.instrs, key), &made.items[i]);
    }
    plan->instrs = (Instrs){0};
    bool ok = true;
    text += text_starts_with(text, "\xef\xbb\xbf") ? 3 : 0;
    for (size_t length; ok && *text; text += length + (text[length] != 0) + text_starts_with(text + length, "\r\n")) {
        r.line++;
        ok = read_line(&r, arena_copy_text(&arena, text, length = strcspn(text, "\r\n")));
    }
    arena_free(&arena);
    return ok && check_edits(plan, before);
}
