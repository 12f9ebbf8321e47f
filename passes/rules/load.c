// Makes ops and passes of a .rules file.
#include "ir/limits.h"
#include "ir/paddle/family.h"
#include "ir/paddle/paddle.h"
#include "ir/report.h"
#include "kernels/embedded.h"
#include "passes/manager.h"
#include "passes/rules/rules.h"

#include <errno.h>
#include <stdlib.h>

enum { LARGEST_BODY = 10000 };

static bool add_op(irc_registry *registry, Module *file, Rule *rule) {
    if (!declare_op(file, rule))
        return false;
    const OpKind *kind = &rule->kind, *old = map_find_text(&registry->ops, kind->name);
    if (map_find_text(&registry->ops_of_plugins, kind->name))
        return error_at(file, rule->text.name.location, "%s is defined already, here or by another plugin", kind->name);
    if (old && old->traits & (IS_STRUCTURE | IS_CORE))
        return error_at(file, rule->text.name.location, "%s cannot be defined anew: the compiler needs it", kind->name);
    add_ops(registry, &kind, &kind + 1);
    return true;
}

// An op takes on what the ops of its body do beyond computing, and must come to an end when they are written out.
static bool measure_body(Module *file, Rule *rule, int depth) {
    int size = 0;
    rule->size = -1;
    FOR_EACH (s, rule->text.body) {
        Rule *inner = s->kind ? rule_of(s->kind) : NULL;
        if (inner && inner->size < 0)
            return error_at(file, s->op.location, "it is defined by itself%s%s, and a body cannot recur",
                            inner == rule ? "" : ", through ", inner == rule ? "" : rule->kind.name);
        if (inner && !inner->size && depth < MAX_NESTING && !measure_body(file, inner, depth + 1))
            return false;
        size += inner ? inner->size : 1;
        rule->depth = inner && inner->depth >= rule->depth ? inner->depth + 1 : rule->depth;
        if (size > LARGEST_BODY || depth == MAX_NESTING || rule->depth == MAX_NESTING)
            return error_at(file, s->op.location, "written out, the body has over %d ops or is %d deep", LARGEST_BODY,
                            MAX_NESTING);
        rule->kind.traits |= s->kind ? s->kind->traits & (MAY_DRAW | HAS_EFFECT) : 0;
    }
    rule->size = size + 1;
    return true;
}

// A file's name need not be one that a plugin could give its pass, so the pass is named once it is in its place.
static bool add_rules_pass(irc_registry *registry, const char *name, const char *after, Rules *rules) {
    if (find_step(registry->pipeline, name))
        return complain(registry->plugin, "a pass named '%s' exists already; rename the file", name);
    Step step = {"_rules", apply_rules, .description = "applies the rules of its file", .context = rules};
    add_pass(registry, step, after ? IRC_AFTER : IRC_BEFORE, after ? after : "lower_to_core");
    ((Step *)find_step(registry->pipeline, step.name))->name = name;
    return true;
}

// The pass that the rule follows, or null for one that comes before the lowering.
static const char *place_of_rule(const Rule *rule) {
    return rule->text.after.name ? rule->text.after.name : rule->is_core ? "fold_constants" : NULL;
}

static bool check_place(const irc_registry *registry, Module *file, const Rule *rule) {
    Name after = rule->text.after;
    const Step *step = after.name ? find_step(registry->pipeline, after.name) : NULL;
    if (after.name && !rule->is_core)
        return error_at(file, after.location, "only a rule on core ops follows a pass; this one precedes the lowering");
    return !after.name ||
           (step && step->stage == STAGE_CORE && step >= find_step(registry->pipeline, "lower_to_core")) ||
           error_at(file, after.location, "'%s' is no pass on core ops; see --list-passes", after.name);
}

static const char *pass_name(const irc_registry *registry, const char *path) {
    const char *base = strrchr(path, '/') ? strrchr(path, '/') + 1 : path;
    const char *stem = arena_copy_text(registry->arena, base, strlen(base) - strlen(".rules"));
    const Step *namesake = find_step(registry->pipeline, stem);
    if (*stem && !text_equal(stem, "all") && (!namesake || namesake->plugin))
        return stem;
    warn_that(path, "the name '%s' is irc's own, so this pass is named '%s'", stem, base);
    return base;
}

// One pass for each place. That of the first rule has the file's name, and the others add that of their place.
static bool add_passes(irc_registry *registry, const char *path, Rules all) {
    const char *name = pass_name(registry, path);
    Map passes = {0};
    FOR_EACH (rule, all) {
        const char *after = place_of_rule(*rule), *key = after ? after : "pd_op";
        Rules *rules = map_find_text(&passes, key);
        if ((*rule)->text.is_op)
            continue;
        if (!rules) {
            const char *own = passes.count ? arena_printf(registry->arena, "%s.%s", name, key) : name;
            map_put_text(registry->arena, &passes, key, rules = NEW(registry->arena, Rules, 1));
            if (!add_rules_pass(registry, own, after, rules))
                return false;
        }
        PUSH(registry->arena, *rules, *rule);
    }
    return passes.count || add_rules_pass(registry, name, NULL, NEW(registry->arena, Rules, 1));
}

static bool read_definitions(irc_registry *registry, Module *file, const char *text, bool is_built_in, Rules *rules) {
    Definitions definitions = {0};
    if (!read_rules(file, text, &definitions))
        return false;
    FOR_EACH (definition, definitions) {
        Rule *rule = NEW(&file->arena, Rule, 1);
        *rule = (Rule){.text = *definition, is_built_in ? NULL : file->path, .source = file->source};
        PUSH(&file->arena, *rules, rule);
        if (definition->is_op && !add_op(registry, file, rule))
            return false;
    }
    FOR_EACH (rule, *rules)
        if (!resolve_rule(file, *rule) || !check_place(registry, file, *rule))
            return false;
    FOR_EACH (rule, *rules)
        if ((*rule)->text.is_op && !(*rule)->size && !measure_body(file, *rule, 0))
            return false;
    return true;
}

bool add_rules(irc_registry *registry, const char *path, const char *text) {
    Module *file = module_create(path ? path : "irc", &paddle_dialect, &registry->ops);
    Rules rules = {0};
    bool ok =
        read_definitions(registry, file, text, !path, &rules) && (!path || add_passes(registry, file->path, rules));
    if (ok && !rules.count)
        warn_that(file->path, "it holds no rule and no op");
    arena_free(&file->scratch);
    arena_adopt(registry->arena, &file->arena);
    return ok;
}

bool load_rules(irc_registry *registry, const char *path) {
    FILE *stream = fopen(path, "rb");
    char *text = NULL;
    ssize_t length = stream ? getdelim(&text, &(size_t){0}, 0, stream) : -1;
    bool ok = stream && !ferror(stream);
    if (!ok)
        complain(path, "cannot read it: %s", strerror(errno));
    else if (length > 0 && !text[length - 1])
        ok = complain(path, "it has a zero byte, as UTF-16 and binary files do; save it as UTF-8 text");
    ok = ok && add_rules(registry, path, length > 0 ? text : "");
    free(text);
    if (stream)
        fclose(stream);
    return ok;
}

extern const Embedded built_in_rules[];

EXTENSION(registry) {
    const char *text = arena_copy_text(registry->arena, (const char *)built_in_rules->bytes, built_in_rules->size);
    registry->failed |= !add_rules(registry, NULL, text);
}
