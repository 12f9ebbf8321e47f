// Resolves the names of a definition and holds its ops to their kinds, so that a rule that never matches is checked
// too.
#include "ir/paddle/family.h"
#include "ir/paddle/paddle.h"
#include "ir/print.h"
#include "passes/rules/rules.h"

enum { MOST_STATEMENTS = 256 };

// Where a phrase stands: whether a new variable is bound there, and whether it is within an expression of a core op.
enum { BINDS = 1, IN_EXPRESSION = 2, IN_CALL = 4 };

typedef struct {
    Module *file;
    Rule *rule;
    Phrases names;     // the phrase that brings in each slot
    Map used;          // those of them that something reads or replaces
    bool is_in_choice; // within an `if`, where a name may be defined again
} Scope;

#define FAIL(place, ...) error_at(scope->file, place, __VA_ARGS__)

// The latest, since the second block defines again what it replaces.
static Phrase *look_up(const Scope *scope, const Phrase *phrase) {
    for (int i = scope->names.count - 1; i >= 0 && phrase->name; i--)
        if (scope->names.items[i]->is == phrase->is && text_equal(scope->names.items[i]->name, phrase->name))
            return scope->names.items[i];
    return NULL;
}

static bool define(Scope *scope, Phrase *phrase) {
    phrase->slot = scope->rule->slot_count++;
    PUSH(&scope->file->scratch, scope->names, phrase);
    return true;
}

static Phrase *new_phrase(Scope *scope, Phrase phrase) {
    return memcpy(NEW(&scope->file->arena, Phrase, 1), &phrase, sizeof phrase);
}

static char sigil_of(const Phrase *phrase) { return phrase->is == PHRASE_VALUE ? '%' : '$'; }

static bool define_anew(Scope *scope, Phrase *phrase) {
    const Phrase *earlier = look_up(scope, phrase);
    if (earlier && scope->is_in_choice) {
        map_put_pointer(&scope->file->scratch, &scope->used, phrase, phrase);
        phrase->slot = earlier->slot;
        return true;
    }
    return earlier ? FAIL(phrase->location, "%c%s is defined here, but line %d has it already", sigil_of(phrase),
                          phrase->name, earlier->location.line)
                   : define(scope, phrase);
}

static bool use(Scope *scope, Phrase *phrase) {
    const Phrase *known = look_up(scope, phrase);
    if (known) {
        map_put_pointer(&scope->file->scratch, &scope->used, known, known);
        phrase->slot = known->slot;
        return true;
    }
    Guess guess = {.typed = module_text(scope->file, "%c%s", sigil_of(phrase), phrase->name)};
    FOR_EACH (other, scope->names)
        guess_consider(&guess, module_text(scope->file, "%c%s", sigil_of(*other), (*other)->name));
    return FAIL(phrase->location, "%s is not defined before this use%s", guess.typed, guess.hint);
}

// ---- Phrases

static bool resolve_word(Scope *scope, const Phrase *word, unsigned where) {
    const char *name = word->name;
    bool is_loop = name[0] == 'i' && name[1] >= '0' && name[1] <= '9' && !name[2];
    if (dtype_from_name(name) || !(where & (IN_EXPRESSION | IN_CALL)) ||
        (where & IN_EXPRESSION && (is_loop || text_equal(name, "result"))))
        return true;
    return FAIL(word->location, "'%s' is no dtype; a variable starts with $, and a string has quotes", name);
}

static bool resolve_phrase(Scope *scope, Phrase *phrase, unsigned where) {
    switch (phrase->is) {
    case PHRASE_LITERAL: return true;
    case PHRASE_WORD: return resolve_word(scope, phrase, where);
    case PHRASE_VARIABLE:
        phrase->binds = where & BINDS && (!look_up(scope, phrase) || text_equal(phrase->name, "_"));
        return (phrase->binds ? define : use)(scope, phrase);
    case PHRASE_VALUE:
        return where & IN_EXPRESSION
                   ? use(scope, phrase)
                   : FAIL(phrase->location, "a value cannot stand here; try value(%%%s)", phrase->name);
    case PHRASE_CALL:
        if (!resolve_call(scope->file, phrase, where & IN_EXPRESSION))
            return false;
        if (!(where & IN_EXPRESSION && operation_of(phrase))) // only an expression is taken apart
            where &= ~BINDS;
        break;
    default: break;
    }
    for (int i = 0; i < phrase->args.count; i++) {
        Phrase *arg = phrase->args.items[i];
        if (!(takes_value(phrase, i) ? use(scope, arg) : resolve_phrase(scope, arg, where | IN_CALL)))
            return false;
        phrase->binds |= arg->is != PHRASE_VALUE && arg->binds;
    }
    return true;
}

// ---- Ops

// An op of the file's own module, on which the functions that check a program's ops report at this place.
static Op *stand_in(Module *file, const OpKind *kind, Location place) {
    place.op_name = kind->name;
    return build_op(&(Builder){file, file->body, NULL, place}, kind);
}

static bool check_literal(Module *file, const OpKind *kind, Entry *entry) {
    Op *op = stand_in(file, kind, entry->phrase->location);
    entry->phrase->literal.name = entry->key.name;
    attr_set(op, entry->phrase->literal);
    return op_conform_attribute(op, entry->key.name);
}

static bool is_written_out(const Phrase *phrase) { return phrase->is == PHRASE_LITERAL || phrase->is == PHRASE_WORD; }

Entry *entry_named(Entries entries, const char *name) {
    FOR_EACH (entry, entries)
        if (text_equal(entry->key.name, name))
            return entry;
    return NULL;
}

static bool require_distinct(Module *file, Entries entries) {
    FOR_EACH (entry, entries)
        if (entry_named(entries, entry->key.name) != entry)
            return error_at(file, entry->key.location, "attribute '%s' is given twice", entry->key.name);
    return true;
}

static bool refuse_unknown_op(Scope *scope, Name name) {
    Guess guess = {.typed = name.name};
    for (const OpKind *const *kind = __start_irc_ops; kind < __stop_irc_ops; kind++)
        guess_consider(&guess, (*kind)->name);
    return FAIL(name.location, "there is no op named '%s'%s", name.name,
                *guess.hint ? guess.hint : "; a plugin that defines it must come first");
}

static bool resolve_kind(Scope *scope, Statement *s, bool is_matched) {
    Op *op = stand_in(scope->file, op_kind_named(scope->file, s->op.name), s->op.location);
    if (!is_core(op))
        scope->file->dialect->identify(op, s->op.name);
    if (op->kind == OP_UNKNOWN)
        return refuse_unknown_op(scope, s->op);
    s->kind = op->kind;
    s->op.location.op_name = s->kind->name;
    if (writes_operand(op))
        return op_error(op, "rules come after in-place ops have become plain ones; write %s", s->kind->name);
    unsigned barred = is_matched ? IS_OUTPUT | IS_STORE | HAS_EFFECT : IS_BOUNDARY | IS_PARAMETER;
    if (has_trait(op, barred | IS_CONTROL_FLOW | IS_CHOSEN) ||
        (is_core(op) && (!has_trait(op, IS_PURE) || op->kind == OP_CORE_CONSTANT)))
        return op_error(op, "a rule cannot %s this op", is_matched ? "match" : "build");
    int most = signature_count(s->kind->results);
    if ((s->results.count > most && *s->kind->results != '.') || (!s->results.count && !has_trait(op, HAS_EFFECT)))
        return op_error(op, "it has %d results, not %d", most, s->results.count);
    if (s->operands.count > named_operand_count(op) && !strstr(s->kind->operands, "..."))
        return op_error(op, "it takes %d operands, not %d", named_operand_count(op), s->operands.count);
    if ((s->operand_types.count && s->operand_types.count != s->operands.count) ||
        (s->result_types.count && s->result_types.count != s->results.count))
        return op_error(op, "it does not list one type for each value");
    return !s->extents || is_matched || is_core(op) || op_error(op, "only a core op is told its extents");
}

// In a pattern each operand gets a phrase, so that one that is given as an attribute is bound like any other.
static bool resolve_operand(Scope *scope, Statement *s, int index, bool is_matched) {
    const char *name = signature_name(&scope->file->arena, s->kind->operands, index);
    Entry *entry = entry_named(s->entries, name);
    bool is_given = index < s->operands.count;
    if (entry && (is_given || s->kind->traits & IS_CORE))
        return FAIL(entry->key.location, "'%s' is an operand, and %s", name,
                    is_given ? "is given already" : "a core op takes no attribute in its place");
    if (!entry && !(is_given && s->operands.items[index]->name) && !signature_has_mark(s->kind->operands, index, '?'))
        return FAIL(s->op.location, "operand '%s' is absent, but is required", name);
    if (is_matched && !is_given) {
        Phrase *value = new_phrase(scope, (Phrase){PHRASE_VALUE, entry ? "" : NULL, .location = s->op.location});
        PUSH(&scope->file->arena, s->operands, value);
        if (entry)
            entry->operand = value, define(scope, value);
    }
    return true;
}

// Leaves an entry for each attribute of the kind, and drops those that have no bearing. A default has no location.
static bool complete_entries(Scope *scope, Statement *s) {
    Module *file = scope->file;
    Op *op = stand_in(file, s->kind, s->op.location);
    Entries kept = {0};
    FOR_EACH (entry, s->entries) {
        const char *name = entry->key.name;
        entry->kind = attribute_kind(op, name);
        bool is_known = *entry->kind || signature_index(s->kind->operands, name) >= 0;
        if (!is_known && is_core(op))
            return FAIL(entry->key.location, "%s has no attribute '%s'", op->name, name);
        if (!is_known && !op_conform_attribute(stand_in(file, s->kind, entry->key.location), name))
            return false;
        if (is_known && is_written_out(entry->phrase) && !check_literal(file, s->kind, entry))
            return false;
        if (is_known)
            PUSH(&file->arena, kept, *entry);
    }
    for (int i = 0; i < signature_count(s->kind->attributes); i++) {
        const char *name = signature_name(&file->arena, s->kind->attributes, i);
        bool is_epilogue = is_core(op) && text_equal(name, "epilogue");
        if (entry_named(kept, name))
            continue;
        if (!is_epilogue && !op_conform_attribute(op, name))
            return false;
        Phrase *usual = new_phrase(scope, is_epilogue ? (Phrase){PHRASE_WORD, .name = "result"}
                                                      : (Phrase){PHRASE_LITERAL, .literal = *attr_find(op, name)});
        PUSH(&file->arena, kept, (Entry){{name, .location = s->op.location}, usual, .kind = attribute_kind(op, name)});
    }
    s->entries = kept;
    return true;
}

static bool resolve_op(Scope *scope, Statement *s, bool is_matched) {
    if (s->is != STATEMENT_OP)
        return scope->rule->text.is_op ||
               FAIL(s->op.location, "if, let and require belong in the body of an op; a rule has 'where'");
    if (!s->op.name)
        return (!is_matched && s->results.count == 1 && s->results.items[0]->name) ||
               FAIL(s->op.location, "a value stands in place of an op only for one result, and not in a pattern");
    if (!resolve_kind(scope, s, is_matched) || !require_distinct(scope->file, s->entries) ||
        !complete_entries(scope, s))
        return false;
    for (int i = 0; i < signature_count(s->kind->operands); i++)
        if (!resolve_operand(scope, s, i, is_matched))
            return false;
    return true;
}

static bool resolve_details(Scope *scope, Statement *s, unsigned where) {
    FOR_EACH (entry, s->entries)
        if (!resolve_phrase(scope, entry->phrase, where | (text_equal(entry->kind, "expr") ? IN_EXPRESSION : 0)))
            return false;
    return !s->extents || resolve_phrase(scope, s->extents, where);
}

// ---- Patterns

static bool resolve_pattern(Scope *scope) {
    FOR_EACH (s, scope->rule->text.pattern) {
        if (!resolve_op(scope, s, true))
            return false;
        FOR_EACH (value, s->operands)
            if ((*value)->name && *(*value)->name && !(look_up(scope, *value) ? use : define)(scope, *value))
                return false;
        FOR_EACH (value, s->results)
            if ((*value)->name && !define_anew(scope, *value))
                return false;
    }
    FOR_EACH (s, scope->rule->text.pattern)
        if (!resolve_details(scope, s, BINDS))
            return false;
    return true;
}

static const Phrase *first_met(Phrases values, const bool *is_met) {
    FOR_EACH (value, values)
        if ((*value)->name && is_met[(*value)->slot])
            return *value;
    return NULL;
}

static void meet(Phrases values, bool *is_met) {
    FOR_EACH (value, values)
        if ((*value)->name && !is_met[(*value)->slot])
            (*value)->binds = is_met[(*value)->slot] = true;
}

// From the last op to those that it depends on. Only where that does not reach an op is it sought among users.
static bool plan_search(Scope *scope) {
    Rule *rule = scope->rule;
    Statements pattern = rule->text.pattern;
    bool *is_met = NEW(&scope->file->scratch, bool, rule->slot_count), is_planned[MOST_STATEMENTS] = {0};
    for (Link next = {.statement = &pattern.items[pattern.count - 1]}; next.statement;) {
        PUSH(&scope->file->arena, rule->search, next);
        is_planned[next.statement - pattern.items] = true;
        meet(next.statement->results, is_met);
        meet(next.statement->operands, is_met);
        next = (Link){0};
        for (int pass = 0; pass < 2; pass++)
            for (int i = pattern.count - 1; i >= 0 && !next.statement; i--) {
                const Statement *s = &pattern.items[i];
                const Phrase *from = is_planned[i] ? NULL : first_met(pass ? s->operands : s->results, is_met);
                next = from ? (Link){s, from, pass} : next;
            }
    }
    for (int i = 0; i < pattern.count; i++)
        if (!is_planned[i])
            return FAIL(pattern.items[i].op.location, "no value joins it to the last op of the pattern");
    return true;
}

// ---- Bodies

static bool is_result_of(Statements statements, const Phrase *value) {
    FOR_EACH (s, statements)
        FOR_EACH (each, s->results)
            if (*each == value)
                return true;
    return false;
}

static bool define_made(Scope *scope, Phrase *value) {
    Phrase *matched = look_up(scope, value);
    if (!matched || !is_result_of(scope->rule->text.pattern, matched))
        return define_anew(scope, value);
    PUSH(&scope->file->arena, scope->rule->replacements, (Replacement){matched, value});
    map_put_pointer(&scope->file->scratch, &scope->used, matched, matched);
    map_put_pointer(&scope->file->scratch, &scope->used, value, value);
    return define(scope, value);
}

// Each entry of a `let` sees those before it.
static bool resolve_logic(Scope *scope, Statement *s) {
    FOR_EACH (entry, s->entries) {
        Phrase *variable =
            new_phrase(scope, (Phrase){PHRASE_VARIABLE, entry->key.name, .location = entry->key.location});
        if (!resolve_phrase(scope, entry->phrase, 0) || !define_anew(scope, variable))
            return false;
        entry->operand = variable;
    }
    return !s->condition || resolve_phrase(scope, s->condition, IN_CALL);
}

static bool resolve_body(Scope *scope) {
    Rule *rule = scope->rule;
    const Statement *after_choices = rule->text.body.items;
    FOR_EACH (s, rule->text.body) {
        scope->is_in_choice = s < after_choices;
        if (s + s->skipped >= after_choices)
            after_choices = s + s->skipped + 1;
        if (!resolve_op(scope, s, false) ||
            !(s->is == STATEMENT_OP ? resolve_details(scope, s, 0) : resolve_logic(scope, s)))
            return false;
        FOR_EACH (value, s->operands)
            if ((*value)->name && !use(scope, *value))
                return false;
        FOR_EACH (value, s->results)
            if ((*value)->name && !define_made(scope, *value))
                return false;
    }
    FOR_EACH (s, rule->text.body)
        FOR_EACH (value, s->operands)
            FOR_EACH (pair, rule->replacements)
                if ((*value)->name && (*value)->slot == pair->matched->slot)
                    return FAIL((*value)->location, "%%%s is replaced, so its replacement cannot use it",
                                (*value)->name);
    return true;
}

// A misspelt name leaves an op whose results lead nowhere.
static bool check_statements(Scope *scope, Statements statements) {
    const Rule *rule = scope->rule;
    FOR_EACH (s, statements) {
        bool is_used = s->is != STATEMENT_OP || (s->kind && s->kind->traits & HAS_EFFECT);
        FOR_EACH (value, s->results)
            is_used |= map_find_pointer(&scope->used, *value) != NULL;
        if (!is_used)
            return FAIL(s->results.items[0]->location, "nothing uses this result, and %s",
                        rule->text.is_op ? "the op does not give it" : "the other block has none of its name");
        if (!rule->text.is_op && s->kind && rule->is_core != !!(s->kind->traits & IS_CORE))
            return FAIL(s->op.location,
                        "a rule is on core ops or on others, not on both; only an op's body mixes them");
    }
    return true;
}

static bool resolve_interface(Scope *scope) {
    const Definition *text = &scope->rule->text;
    FOR_EACH (operand, text->operands) {
        const char *name = signature_name(&scope->file->arena, operand->name, 0);
        if (!define_anew(scope, new_phrase(scope, (Phrase){PHRASE_VALUE, name, .location = operand->location})))
            return false;
    }
    FOR_EACH (entry, text->attributes)
        define(scope, new_phrase(scope, (Phrase){PHRASE_VARIABLE, entry->key.name, .location = entry->key.location}));
    return true;
}

bool resolve_rule(Module *file, Rule *rule) {
    Scope all = {file, .rule = rule}, *scope = &all;
    Definition *text = &rule->text;
    if (text->pattern.count > MOST_STATEMENTS || text->body.count > MOST_STATEMENTS)
        return FAIL(text->name.location, "a block has more than %d ops", MOST_STATEMENTS);
    if (!text->is_op && (!text->pattern.count || !text->body.count))
        return FAIL(text->name.location, "a block of this rule is empty");
    if (!(text->is_op ? resolve_interface(scope) : resolve_pattern(scope) && plan_search(scope)))
        return false;
    rule->is_core = !text->is_op && text->pattern.items[0].kind->traits & IS_CORE;
    FOR_EACH (condition, text->conditions)
        if (!resolve_phrase(scope, *condition, IN_CALL))
            return false;
    if (!resolve_body(scope))
        return false;
    FOR_EACH (value, text->results)
        if (!use(scope, *value))
            return false;
    return check_statements(scope, text->body) && check_statements(scope, text->pattern) &&
           (text->is_op || rule->replacements.count || FAIL(text->name.location, "this rule replaces nothing"));
}

// ---- Signatures

static const char *default_text(Module *file, const Attr *attr) {
    const char *items = "";
    if (attr->kind != ATTR_LIST)
        return attr->kind == ATTR_STRING || attr->kind == ATTR_WORD ? attr->text : attr_value_text(file, attr);
    FOR_EACH (item, attr->list)
        items = text_append(&file->arena, items, ",", default_text(file, item));
    return module_text(file, "[%s]", items);
}

static bool declare_attribute(Module *file, OpKind *kind, Entry *entry) {
    const char *field = module_text(file, "%s:%s", entry->key.name, entry->kind);
    if (!strchr(entry->kind, '|') &&
        !text_is_one_of(entry->kind, "bool int real number string dtype ints reals numbers"))
        return error_at(file, entry->key.location,
                        "'%s' is no kind of attribute; there are bool, int, real, number, "
                        "string, dtype, ints, reals, numbers and choices such as max|avg",
                        entry->kind);
    if (signature_index(kind->operands, entry->key.name) >= 0)
        return error_at(file, entry->key.location, "an operand has this name too");
    if (entry->phrase) {
        OpKind alone = {kind->name, "", field, .results = ""};
        if (!is_written_out(entry->phrase) || strchr(default_text(file, &entry->phrase->literal), ' '))
            return error_at(file, entry->phrase->location, "a default must be written out, and hold no blank");
        if (!check_literal(file, &alone, entry))
            return false;
        field = module_text(file, "%s=%s", field, default_text(file, &entry->phrase->literal));
    }
    kind->attributes = text_append(&file->arena, kind->attributes, " ", field);
    return true;
}

bool declare_op(Module *file, Rule *rule) {
    const Definition *text = &rule->text;
    OpKind *kind = &rule->kind;
    *kind = (OpKind){text->name.name, "", "", "", infer_by_body, .expand = expand_body};
    Op *namesake = stand_in(file, OP_UNKNOWN, text->name.location);
    file->dialect->identify(namesake, kind->name);
    if (namesake->kind != OP_UNKNOWN) // in whatever spelling
        kind->name = namesake->kind->name;
    if (!text->results.count || text->results.count > MOST_STATEMENTS)
        return error_at(file, text->name.location, "an op needs from 1 to %d results", MOST_STATEMENTS);
    FOR_EACH (operand, text->operands) {
        if (*operand->name == '.')
            return error_at(file, operand->location, "the name of an operand cannot start with a dot");
        kind->operands = text_append(&file->arena, kind->operands, " ", operand->name);
    }
    FOR_EACH (value, text->results) {
        if (!(*value)->name || *(*value)->name == '.')
            return error_at(file, (*value)->location, "a result needs a name that does not start with a dot");
        kind->results = text_append(&file->arena, kind->results, " ", (*value)->name);
    }
    FOR_EACH (entry, text->attributes)
        if (!declare_attribute(file, kind, entry))
            return false;
    return require_distinct(file, text->attributes);
}
