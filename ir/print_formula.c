#include "ir/formula.h"

#include <ctype.h>

// An atom with a longer text is given a name. Atoms share their parts, so the text could otherwise grow exponentially.
enum { LONGEST_INLINE = 64 };

const char *space_attribute(Arena *arena, const char *name) {
    const char *last = strrchr(name, '_');
    return last ? arena_printf(arena, "%.*sspace", (int)(last + 1 - name), name) : "space";
}

Loops loops_of(const Op *op, const char *name) {
    const Value *out = result(op, 0);
    const Attr *space = attr_find(op, space_attribute(&op->module->arena, name));
    Loops loops = {.result = out ? dtype(out) : DT_NONE};
    int count = 0;
    for (; out && count < rank(out); count++)
        loops.extents[count] = extent(out, count);
    for (int i = 0; space && i < space->list.count && count < MAX_AXES; i++)
        loops.extents[count++] = space->list.items[i].dim;
    return loops;
}

bool is_ambiguous_call(ExprKind kind) { return kind == EXPR_MIN || kind == EXPR_MAX || kind == EXPR_DIV; }

size_t name_length(const char *text) {
    size_t length = isalpha((unsigned char)*text) || *text == '_';
    while (length && (isalnum((unsigned char)text[length]) || text[length] == '_' || text[length] == '.'))
        length++;
    return length;
}

const char *quoted_text(Arena *arena, const char *text) {
    char *quoted = arena_allocate(arena, 2 * strlen(text) + 3), *out = quoted;
    *out++ = '"';
    for (; *text; text++) {
        if (strchr("\"\\\n", *text))
            *out++ = '\\';
        *out++ = (char)(*text == '\n' ? 'n' : *text);
    }
    *out = '"';
    return quoted;
}

// The state within one expression, whose shared parts are bound to names as in `t0 = exp(x); mul(t0, t0)`.
typedef struct {
    FormulaPrinter *printer;
    Arena *arena;
    Loops loops;
    Map spellings;
    const char *bindings;
    int bound;
} Spelling;

static const char *bind(Spelling *s, const char *text) {
    s->bindings = arena_printf(s->arena, "%st%d = %s; ", s->bindings, s->bound, text);
    return arena_printf(s->arena, "t%d", s->bound++);
}

static const char *define(Spelling *s, const char *name, const char *text) {
    name = name ? name : arena_printf(s->arena, "e%d", s->printer->definitions.count);
    PUSH(s->arena, s->printer->definitions, arena_printf(s->arena, "%s = %s", name, text));
    return name;
}

static const char *spell_symbol(Spelling *s, const Atom *symbol) {
    if (symbol->input && symbol->name[name_length(symbol->name)])
        return define(s, NULL,
                      arena_printf(s->arena, "extent(%s, %s)", quoted_text(s->arena, symbol->input),
                                   strrchr(symbol->name, '.') + 1));
    if (symbol->facts.low == 0)
        return symbol->name;
    return define(s, symbol->name,
                  symbol->facts.low == INT64_MIN ? "symbol()"
                                                 : arena_printf(s->arena, "symbol(%ld)", symbol->facts.low));
}

static const char *spell_atom(const Atom *atom, void *context);

static const char *spell_once(Spelling *s, const Atom *atom) {
    Map *spellings = atom->facts.axes ? &s->spellings : &s->printer->spellings;
    const char *text = map_find_pointer(spellings, atom);
    if (text)
        return text;
    if (atom->kind == ATOM_SYMBOL)
        text = spell_symbol(s, atom);
    else if (atom->kind == ATOM_INDEX && atom->args[0] != s->loops.extents[atom->axis])
        text = arena_printf(s->arena, "index(%d,%s)", atom->axis, dim_spell(atom->args[0], spell_atom, s));
    else
        text = atom_spell(atom, spell_atom, s);
    if (atom->kind != ATOM_SYMBOL && strlen(text) > LONGEST_INLINE)
        text = atom->facts.axes ? bind(s, text) : define(s, NULL, text);
    map_put_pointer(s->arena, spellings, atom, text);
    return text;
}

// The parts of an opaque atom come first, which keeps the recursion shallow.
static const char *spell_atom(const Atom *atom, void *context) {
    Spelling *s = context;
    if (atom->is_opaque) {
        FOR_ALL (part, unfold_symbols(s->arena, (Atoms){&atom, 1, 1}, is_not_in_map, &s->printer->spellings))
            spell_once(s, *part);
    }
    return spell_once(s, atom);
}

const char *formula_of_dim(FormulaPrinter *printer, const Dim *dim) {
    return dim_spell(dim, spell_atom, &(Spelling){printer, &printer->module->arena, .bindings = ""});
}

// A plain number has the dtype of the value that it is combined with. Among integers of 64 bits it is a dim.
static bool implies_dtype(const Expr *parent, int index) {
    int first = parent->count - 2;
    if (parent->kind == EXPR_LOAD || parent->kind == EXPR_REQUIRE || first < 0 || index < first)
        return false;
    const Expr *other = parent->args[index == first ? first + 1 : first];
    return other->kind != EXPR_CONSTANT && other->dtype != DT_I64;
}

static const char *number_text(Arena *arena, const Expr *constant) {
    if (constant->dtype == DT_F64)
        return real_text(arena, constant->constant.real);
    return dtype_is_float(constant->dtype) ? arena_printf(arena, "%.9g", constant->constant.real)
                                           : arena_printf(arena, "%ld", constant->constant.integer);
}

static const char *arguments_text(Spelling *s, const Expr *expr) {
    bool looks_like_dim =
        is_ambiguous_call(expr->kind) && expr->args[0]->kind == EXPR_DIM && expr->args[1]->kind == EXPR_DIM;
    const char *list = "";
    for (int i = 0; i < expr->count; i++) {
        const Expr *arg = expr->args[i];
        const char *text = arg->kind == EXPR_CONSTANT && implies_dtype(expr, i) ? number_text(s->arena, arg)
                                                                                : map_find_pointer(&s->spellings, arg);
        list = text_append(s->arena, list, ", ", looks_like_dim && !i ? arena_printf(s->arena, "dim(%s)", text) : text);
    }
    return list;
}

static const char *with_dtype(Spelling *s, const char *name, DType dtype) {
    return dtype == s->loops.result ? name : arena_printf(s->arena, "%s:%s", name, dtype_name(dtype));
}

static const char *node_text(Spelling *s, const Expr *expr) {
    Arena *arena = s->arena;
    const char *args = expr->kind == EXPR_CONSTANT ? number_text(arena, expr) : arguments_text(s, expr);
    switch (expr->kind) {
    case EXPR_DIM: return dim_spell(expr->dim, spell_atom, s);
    case EXPR_LOAD: return arena_printf(arena, "%%%s[%s]", value_name(expr->tensor), args);
    case EXPR_RESULT: return with_dtype(s, "result", expr->dtype);
    case EXPR_STAGE: return with_dtype(s, arena_printf(arena, "total%ld", expr->constant.integer), expr->dtype);
    case EXPR_CONSTANT:
    case EXPR_CAST: return arena_printf(arena, "%s(%s)", dtype_name(expr->dtype), args);
    case EXPR_REQUIRE: return arena_printf(arena, "require(%s, %s)", args, quoted_text(arena, expr->message));
    default: return arena_printf(arena, "%s(%s)", expr_kind_name(expr->kind), args);
    }
}

const char *formula_of_expr(FormulaPrinter *printer, Loops loops, const Expr *expr) {
    Spelling s = {printer, &printer->module->arena, loops, .bindings = ""};
    Exprs nodes = expr_nodes(expr);
    Map seen = {0}, shared = {0};
    FOR_EACH (node, nodes)
        for (int i = 0; i < (*node)->count; i++) {
            const Expr *arg = (*node)->args[i];
            map_put_pointer(s.arena, map_find_pointer(&seen, arg) ? &shared : &seen, arg, arg);
        }
    const char *text = "";
    FOR_EACH (node, nodes) {
        text = node_text(&s, *node);
        if ((*node)->count && map_find_pointer(&shared, *node))
            text = bind(&s, text);
        map_put_pointer(s.arena, &s.spellings, *node, text);
    }
    return arena_printf(s.arena, "(%s%s)", s.bindings, text);
}
