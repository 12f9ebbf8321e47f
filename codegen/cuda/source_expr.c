// Dims and scalar expressions as CUDA. A node that varies along the lanes is a Pack filled by an unrolled loop over
// `l`.
#include "codegen/cuda/source.h"

enum { LARGEST_SHOWN_CLAMP = 16 };

void line(Source *s, const char *format, ...) {
    WITH_ARGUMENTS(format, const char *text = arena_vprintf(s->arena, format, arguments));
    s->depth -= text[0] == '}';
    for (const char *c = arena_printf(s->arena, "%*s%s\n", 4 * s->depth, "", text); *c; c++)
        PUSH(s->arena, s->text, *c);
    s->depth += text_ends_with(text, "{");
}

const char *stored_type(DType dtype) { return dtype_name(dtype == DT_BOOL ? DT_U8 : dtype); }

// Floats go by their bits, which also spells infinities and NaN.
const char *literal(Source *s, DType dtype, Scalar value) {
    uint64_t bits = 0;
    scalar_store(&bits, 0, dtype, value);
    if (dtype == DT_F32 || dtype == DT_F64)
        return arena_printf(s->arena, "%s(%#lx)", dtype == DT_F32 ? "__uint_as_float" : "__longlong_as_double", bits);
    return arena_printf(s->arena, dtype_is_half(dtype) ? "%s{%#lx}" : "%s(%#lxULL)", dtype_name(dtype), bits);
}

typedef struct {
    const void *node; // an Expr or an Atom
    const char *code;
} Known;

typedef struct {
    Source *s;
    Lanes lanes;
    VEC(Known) known;
} Walk;

static const char *recall(const Walk *w, const void *node) {
    FOR_EACH (known, w->known)
        if (known->node == node)
            return known->code;
    return NULL;
}

static const char *remember(Walk *w, const void *node, const char *code) {
    PUSH(w->s->arena, w->known, (Known){node, code});
    return code;
}

static const char *new_name(Source *s) { return arena_printf(s->arena, "t%d", s->names++); }

static const char *define(Source *s, const char *code) {
    const char *name = new_name(s);
    line(s, "const auto %s = %s;", name, code);
    return name;
}

static const char *walk_dim(Walk *w, const Dim *dim, bool at_lane);

static const char *walk_atom(Walk *w, const Atom *atom, bool at_lane) {
    static const char *const functions[] = {[ATOM_DIV] = "div",     [ATOM_MIN] = "min",
                                            [ATOM_MAX] = "max",     [ATOM_BROADCAST] = "broadcast",
                                            [ATOM_SCALE] = "scale", [ATOM_IF_NEGATIVE] = "if_negative"};
    Source *s = w->s;
    at_lane &= w->lanes.lanes > 1 && atom->facts.axes >> w->lanes.axis & 1;
    if (atom->kind == ATOM_INDEX)
        return arena_printf(s->arena, at_lane ? "(x%d + l)" : "x%d", atom->axis);
    if (symbol_argument(s->launch, atom) >= 0)
        return arena_printf(s->arena, "s%d", symbol_argument(s->launch, atom));
    if (own_read_of(s->op, atom) >= 0)
        return arena_printf(s->arena, "r%d", own_read_of(s->op, atom));
    if (atom->kind == ATOM_GROUP)
        return walk_dim(w, atom->args[0], false);
    if (!at_lane && recall(w, atom))
        return recall(w, atom);
    const char *args = "";
    for (int i = 0; i < 3 && atom->args[i]; i++)
        args = text_append(s->arena, args, ", ", walk_dim(w, atom->args[i], at_lane));
    bool is_natural = atom->kind == ATOM_DIV && atom->args[0]->facts.low >= 0 && atom->args[1]->facts.low >= 0;
    const char *code =
        arena_printf(s->arena, "dim_%s%s(%s)", is_natural ? "natural_" : "", functions[atom->kind], args);
    // NVRTC's analysis of a loop takes time exponential in the depth of the minima and maxima around its index.
    if ((atom->kind == ATOM_MIN || atom->kind == ATOM_MAX) && atom->facts.axes && atom->size > LARGEST_SHOWN_CLAMP)
        code = arena_printf(s->arena, "dim_hidden(%s)", code);
    return at_lane ? code : remember(w, atom, define(s, code));
}

// At lane `l`, or at the first.
static const char *walk_dim(Walk *w, const Dim *dim, bool at_lane) {
    Arena *arena = w->s->arena;
    const char *sum = "";
    for (const Term *term = dim->terms; term < dim->terms + dim->count; term++) {
        const char *product = term->factor == 1 && term->degree ? "" : arena_printf(arena, "i64(%ld)", term->factor);
        for (int i = 0; i < term->degree; i++)
            product = text_append(arena, product, " * ", walk_atom(w, term->atoms[i], at_lane));
        sum = text_append(arena, sum, " + ", product);
    }
    return arena_printf(arena, "(%s)", *sum ? sum : "i64(0)");
}

const char *dim_code(Source *s, const Dim *dim) { return walk_dim(&(Walk){s, .lanes.lanes = 1}, dim, false); }

// A comparison that switches only between Packs is the same for all lanes. This keeps a concat of channels wide.
static bool varies(const Expr *expr, Lanes lanes) {
    if (lanes.lanes == 1 || !(expr->axes >> lanes.axis & 1 || expr->uses_result))
        return false;
    int64_t cut = cut_of(expr, lanes.axis, lanes.extent);
    return !cut || cut % lanes.lanes;
}

bool suits_lanes(const Expr *expr, Lanes lanes) {
    FOR_ALL (node, expr_nodes(expr))
        if (((*node)->kind == EXPR_GUARD && varies((*node)->args[0], lanes)) ||
            ((*node)->kind == EXPR_REQUIRE && varies(*node, lanes)))
            return false;
    return true;
}

static bool is_multiple(const Dim *dim, int factor) {
    bool is = true;
    for (int i = 0; i < dim->count; i++)
        is &= dim->terms[i].factor % factor == 0;
    return is;
}

// Every slot starts on a boundary of 256 bytes, so an offset that is a multiple of the lanes is aligned.
static bool is_one_access(const Expr *load, Lanes lanes) {
    const Dim *offset = dim_constant(&load->module->dims, 0);
    for (int i = 0; i < load->count; i++) {
        offset = dim_mul(offset, extent(load->tensor, i));
        if (load->args[i]->kind == EXPR_DIM)
            offset = dim_add(offset, load->args[i]->dim);
        else if (varies(load->args[i], lanes) ||
                 !is_multiple(shape_count(offset->pool, shape_range(shape(load->tensor), i + 1, load->count)),
                              lanes.lanes))
            return false;
    }
    const Dim *stride = dim_stride(offset, lanes.axis), *at_start[MAX_AXES] = {0};
    for (int axis = 0; axis < MAX_AXES; axis++)
        at_start[axis] = axis == lanes.axis || lanes.idle_axes >> axis & 1 ? dim_like(offset, 0) : NULL;
    return stride && dim_is(stride, 1) && is_multiple(dim_substitute(offset, at_start), lanes.lanes);
}

bool moves_whole_packs(const Expr *expr, Lanes lanes, uint32_t axes) {
    FOR_ALL (node, expr_nodes(expr))
        if ((*node)->kind == EXPR_LOAD && varies(*node, lanes) && (*node)->axes & axes &&
            (lanes.lanes * dtype_size((*node)->dtype) > ACCESS_BYTES || !is_one_access(*node, lanes)))
            return false;
    return true;
}

static const char *walk_expr(Walk *w, const Expr *expr);

static const char *offset_code(Walk *w, const Expr *load, bool at_lane) {
    if (load_offset(load))
        return walk_dim(w, load_offset(load), at_lane);
    const char *offset = "0";
    for (int i = 0; i < load->count; i++) {
        const char *size = walk_dim(w, extent(load->tensor, i), false);
        const char *index =
            load->args[i]->kind == EXPR_DIM ? walk_dim(w, load->args[i]->dim, at_lane) : walk_expr(w, load->args[i]);
        offset = arena_printf(w->s->arena, "(%s * %s + %s)", offset, size, index);
    }
    return offset;
}

static const char *load_code(Walk *w, const Expr *load) {
    Source *s = w->s;
    int parameter = tensor_argument(s->launch->op, load->tensor);
    const char *element;
    if (varies(load, w->lanes) && is_one_access(load, w->lanes)) {
        const char *pack = arena_printf(s->arena, "*(const Pack<%s, %d> *)(p%d + %s)", stored_type(load->dtype),
                                        w->lanes.lanes, parameter, offset_code(w, load, false));
        element = arena_printf(s->arena, "%s.at[l]", define(s, pack));
    } else {
        element = arena_printf(s->arena, "p%d[%s]", parameter, offset_code(w, load, true));
    }
    return load->dtype == DT_BOOL ? arena_printf(s->arena, "(%s != 0)", element) : element;
}

// Declares room for a node, and returns the code for its element.
static const char *declare(Walk *w, const Expr *expr) {
    const char *name = new_name(w->s);
    bool is_pack = varies(expr, w->lanes);
    if (is_pack)
        line(w->s, "Pack<%s, %d> %s;", dtype_name(expr->dtype), w->lanes.lanes, name);
    else
        line(w->s, "%s %s;", dtype_name(expr->dtype), name);
    return is_pack ? arena_printf(w->s->arena, "%s.at[l]", name) : name;
}

// A node that does not vary may still be made of Packs, whose lanes then agree; it takes the first.
static const char *assign(Walk *w, const Expr *expr, const char *element, const char *code) {
    if (strstr(code, "[l]") || strstr(code, "+ l)") || varies(expr, w->lanes))
        line(w->s, "LANES(%d) %s = %s;", varies(expr, w->lanes) ? w->lanes.lanes : 1, element, code);
    else
        line(w->s, "%s = %s;", element, code);
    return element;
}

static const char *walk_guard(Walk *w, const Expr *guard) {
    const char *condition = walk_expr(w, guard->args[0]), *element = declare(w, guard);
    for (int side = 1; side <= 2; side++) {
        int known = w->known.count; // what a side computes exists only within it
        line(w->s, "%s", side == 1 ? arena_printf(w->s->arena, "if (%s) {", condition) : "} else {");
        assign(w, guard, element, walk_expr(w, guard->args[side]));
        w->known.count = known;
    }
    line(w->s, "}");
    return element;
}

static const char *constant_code(Source *s, const Expr *constant) {
    for (int i = 0; i < s->kernel->scalars.count; i++)
        if (s->kernel->scalars.items[i] == constant)
            return arena_printf(s->arena, "__uint_as_float(unsigned(c%d))", i);
    return literal(s, constant->dtype, constant->constant);
}

static const char *compute_expr(Walk *w, const Expr *expr) {
    Source *s = w->s;
    const char *code = "", *args[3] = {0};
    switch (expr->kind) {
    case EXPR_CONSTANT: return constant_code(s, expr);
    case EXPR_RESULT: return w->lanes.lanes > 1 ? "result.at[l]" : "result.at[0]";
    case EXPR_STAGE: return arena_printf(s->arena, "total%ld", expr->constant.integer);
    case EXPR_GUARD: return walk_guard(w, expr);
    case EXPR_DIM: return walk_dim(w, expr->dim, true);
    case EXPR_LOAD: code = load_code(w, expr); break;
    default:
        for (int i = 0; i < expr->count; i++)
            code = text_append(s->arena, code, ", ", args[i] = walk_expr(w, expr->args[i]));
        code = expr->kind == EXPR_CAST ? arena_printf(s->arena, "cast<%s>(%s)", dtype_name(expr->dtype), code)
                                       : arena_printf(s->arena, "op_%s(%s)", expr_kind_name(expr->kind), code);
    }
    if (expr->kind != EXPR_REQUIRE)
        return assign(w, expr, declare(w, expr), code);
    line(s, "if (!%s) {", args[0]);
    line(s, "fail(error, launch, %d, %s, %s);", failure_number(&expr->module->arena, s->kernel, expr->message), args[1],
         args[2]);
    line(s, "return {};");
    line(s, "}");
    return args[1];
}

static const char *walk_expr(Walk *w, const Expr *expr) {
    const char *known = recall(w, expr);
    return known ? known : remember(w, expr, compute_expr(w, expr));
}

const char *emit_pack(Source *s, const Expr *expr, Lanes lanes) {
    const char *name = new_name(s),
               *type = arena_printf(s->arena, "Pack<%s, %d>", dtype_name(expr->dtype), lanes.lanes);
    line(s, "const auto %s = [&]() -> %s {", name, type);
    const char *element = walk_expr(&(Walk){s, .lanes = lanes}, expr);
    line(s, "%s value;", type);
    line(s, "LANES(%d) value.at[l] = %s;", lanes.lanes, element);
    line(s, "return value;");
    line(s, "}();");
    return name;
}

void store_pack(Source *s, const char *offset, const char *pack, int lanes) {
    line(s, "write_pack((Pack<%s, %d> *)(p%d + %s), %s);", dtype_name(dtype(result(s->op, 0))), lanes,
         s->launch->op->operands.count, offset, pack);
}

const char *emit_any_pack(Source *s, const Expr *expr, Lanes lanes) {
    if (suits_lanes(expr, lanes))
        return emit_pack(s, expr, lanes);
    line(s, "Pack<%s, %d> gathered;", dtype_name(expr->dtype), lanes.lanes);
    line(s, "for (int lane = 0; lane < %d; lane++, x%d++) {", lanes.lanes, lanes.axis);
    if (expr->uses_result)
        line(s, "const Pack<f32, 1> result = {sums.at[lane]};");
    line(s, "gathered.at[lane] = %s.at[0];", emit_pack(s, expr, (Lanes){.lanes = 1}));
    line(s, "}");
    line(s, "x%d -= %d;", lanes.axis, lanes.lanes);
    return "gathered";
}

void store_here(Source *s, const char *pack, int lanes) {
    store_pack(s, dim_code(s, load_offset(load_element(result(s->op, 0)))), pack, lanes);
}
