// The actions of the grammar for a .rules file.
#include "ir/text/read_text.h"

Phrase *text_phrase(TextReader *r, PhraseKind is, const char *name, Location location) {
    Phrase *phrase = NEW(&r->module->arena, Phrase, 1);
    *phrase = (Phrase){is, name, location, .literal = {.kind = ATTR_WORD, .text = name}};
    return phrase;
}

Phrase *text_literal(TextReader *r, Attr literal, Location location) {
    Phrase *phrase = text_phrase(r, PHRASE_LITERAL, NULL, location);
    phrase->literal = literal;
    phrase->literal.is_rounded = false; // a person wrote it
    return phrase;
}

Phrase *text_call(TextReader *r, const char *name, Location location, Phrases args) {
    Phrase *call = text_phrase(r, name ? PHRASE_CALL : PHRASE_LIST, name, location);
    FOR_EACH (arg, args) {
        PUSH(&r->module->arena, call->args, *arg);
        call->depth = (*arg)->depth < call->depth ? call->depth : (*arg)->depth + 1;
    }
    return call->depth < MAX_NESTING || error_at(r->module, location, "this is nested too deep") ? call : NULL;
}

Phrase *text_list(TextReader *r, Location location, Phrases items) {
    Attr list = {.kind = ATTR_LIST};
    FOR_EACH (item, items)
        if ((*item)->is == PHRASE_LITERAL && (*item)->literal.kind != ATTR_LIST)
            PUSH(&r->module->arena, list.list, (*item)->literal);
    return list.list.count == items.count ? text_literal(r, list, location) : text_call(r, NULL, location, items);
}

Phrase *text_negation(TextReader *r, Location location, Phrase *x) {
    if (x->is == PHRASE_LITERAL && x->literal.kind == ATTR_INT && x->literal.integer)
        return text_literal(r, (Attr){.kind = ATTR_INT, .integer = -x->literal.integer}, location);
    if (x->is == PHRASE_LITERAL && (x->literal.kind == ATTR_REAL || x->literal.kind == ATTR_INT))
        return text_literal(r, (Attr){.kind = ATTR_REAL, .real = -attr_number(&x->literal)}, location);
    Phrase *factors[] = {text_literal(r, (Attr){.kind = ATTR_INT, .integer = -1}, location), x};
    return text_call(r, "*", location, (Phrases){factors, 2, 0});
}

Phrases text_values(TextReader *r, Names names) {
    Phrases values = {0};
    FOR_EACH (name, names)
        PUSH(&r->module->arena, values, text_phrase(r, PHRASE_VALUE, name->name, name->location));
    return values;
}

Statements text_choice(TextReader *r, Location location, Phrase *condition, Statements then, Statements otherwise) {
    Statement skip = {.op.location = location, .is = STATEMENT_SKIP, condition, .skipped = then.count + 1};
    Statements all = {0};
    PUSH(&r->scratch, all, skip);
    FOR_EACH (each, then)
        PUSH(&r->scratch, all, *each);
    PUSH(&r->scratch, all, (Statement){.op.location = location, .is = STATEMENT_SKIP, .skipped = otherwise.count});
    FOR_EACH (each, otherwise)
        PUSH(&r->scratch, all, *each);
    return all;
}

bool read_rules(Module *file, const char *text, Definitions *definitions) {
    char *visible = NEW(&file->arena, char, strlen(text) + 1), *end = visible;
    while (*text)
        end += (*end = next_visible(&text)) != 0;
    while (end > visible && strchr(" \t\n", end[-1]))
        *--end = 0;
    file->source = visible;
    TextReader r = {file,
                    .next = visible,
                    1,
                    1,
                    .extract = {visible, .length = (size_t)(end - visible)},
                    .definitions = definitions};
    bool is_parsed = text_parse(&r);
    if (is_parsed) // it holds the lists that the grammar has made
        arena_adopt(&file->arena, &r.scratch);
    arena_free(&r.scratch);
    return is_parsed;
}
