/* The grammar of PIR text. Beyond what Paddle prints, an op may leave out its attributes and its types. */
%define api.pure full
%define api.prefix {pir_}
%define api.location.type {Location}
%define parse.error detailed
%locations
%param {void *scanner}
%parse-param {TextReader *r}
%expect 0

%code requires {
#include "ir/text/read_text.h"
}

%code {
#define YYLLOC_DEFAULT(place, parts, count) (place) = YYRHSLOC(parts, (count) ? 1 : 0)
#define YYMAXDEPTH 2000
#define TRY(action) if (!(action)) YYABORT
#define APPEND(list, to, item) do { list = to; PUSH(&r->scratch, list, item); } while (0)

int pir_lex(PIR_STYPE *value, Location *location, void *scanner);

static void pir_error(const Location *location, void *scanner, TextReader *r, const char *message) {
    if (text_equal(message, "memory exhausted"))
        error_at(r->module, *location, "brackets are nested too deep");
    else
        text_syntax_error(r, *location, message);
}
}

%union {
    const char *text;
    const Type *type;
    Attr attr;
    Name name;
    Names names;
    Types types;
}

%token ARROW "'->'" COND "'cond='" INPUTS "'inputs='" ELSE "'else'" VEC_OPEN "'vec['" NULL_VALUE "<<NULL VALUE>>"
%token KEYWORDS "'^kw:'"
%token <text> VALUE "%value" WORD "name" STRING "string" CORE_ATTRS "attributes" DEFINITION "'where'"
%token <type> TYPE "type"
%token <attr> LITERAL "literal"

%type <name> value block_arg op_name key
%type <names> values some_values results block_args some_block_args
%type <types> types some_types tensor_types
%type <type> type
%type <attr> attr items some_items

%%

program: '{' body '}' | body ;
body: keywords ops definitions { (void)pir_nerrs; } ; /* bison sets a count that nothing reads */

keywords: %empty | KEYWORDS keyword_args ;
keyword_args: keyword_arg | keyword_args keyword_arg | keyword_args ',' keyword_arg ;
keyword_arg: VALUE arg_attrs { TRY(text_add_keyword(r, (Name){$1, .location = @1})); } ;

definitions: %empty | definitions DEFINITION { TRY(text_add_definition(r, $2, @2)); } ;

ops: %empty | ops op ;

op: results op_name '(' values ')' { TRY(text_begin_op(r, $1, $2, $4)); } description
  | results op_name '(' COND value ',' INPUTS values ')' {
        Names operands = {0};
        PUSH(&r->scratch, operands, $5);
        FOR_EACH (input, $8)
            PUSH(&r->scratch, operands, *input);
        TRY(text_begin_op(r, $1, $2, operands));
    } description
  ;

results: '(' values ')' '=' { $$ = $2; } ;
op_name: STRING { $$ = (Name){$1, .location = @1}; } | WORD { $$ = (Name){$1, .location = @1}; } ;

/* Without attributes or types, `{}` is taken for the attributes, so the first block must hold something. */
description: signature | attrs signature | attrs block blocks | filled_block blocks ;
signature: %empty | operand_types ARROW types { TRY(text_declare_results(r, $3)); } blocks ;
operand_types: %empty | ':' '(' types ')' { TRY(text_check_operand_types(r, $3)); } ;

blocks: %empty | blocks block | blocks ELSE block ;
block: filled_block | '{' no_args '}' { text_leave_block(r); } ;
filled_block: '{' block_args { TRY(text_enter_block(r, $2)); } ops '}' { text_leave_block(r); }
            | '{' no_args op ops '}' { text_leave_block(r); }
            ;
no_args: %empty { TRY(text_enter_block(r, (Names){0})); } ;
block_args: '^' { $$ = (Names){0}; } | '^' some_block_args { $$ = $2; }
          | KEYWORDS {
                $$ = (Names){0};
                TRY(error_at(r->module, @1, "keyword arguments of a block are not supported, except the outermost"));
            }
          ;
some_block_args: block_arg { APPEND($$, (Names){0}, $1); } | some_block_args ',' block_arg { APPEND($$, $1, $3); } ;
block_arg: value arg_attrs | value ':' type { $$ = $1; $$.type = $3; } ;
arg_attrs: %empty | '{' '}' | '{' ignored_entries '}' ;
ignored_entries: key ':' attr | ignored_entries ',' key ':' attr ;

values: %empty { $$ = (Names){0}; } | some_values ;
some_values: value { APPEND($$, (Names){0}, $1); } | some_values ',' value { APPEND($$, $1, $3); } ;
value: VALUE { $$ = (Name){$1, .location = @1}; } | NULL_VALUE { $$ = (Name){NULL, .location = @1}; } ;

types: %empty { $$ = (Types){0}; } | some_types ;
some_types: type { APPEND($$, (Types){0}, $1); } | some_types ',' type { APPEND($$, $1, $3); } ;
tensor_types: TYPE { APPEND($$, (Types){0}, $1); } | tensor_types ',' TYPE { APPEND($$, $1, $3); } ;
type: TYPE
    | VEC_OPEN ']' { $$ = text_list_type(r, (Types){0}); }
    | VEC_OPEN tensor_types ']' { $$ = text_list_type(r, $2); }
    ;

attrs: '{' '}' | '{' entries '}' | CORE_ATTRS { text_add_core_attrs(r, $1, @1); r->expects_core_attributes = false; } ;
entries: entry | entries ',' entry ;
entry: key ':' attr { TRY(text_add_attr(r, $1, $3)); } ;
key: WORD { $$ = (Name){$1, .location = @1}; } ;

attr: LITERAL
    | STRING { $$ = (Attr){.kind = ATTR_STRING, .text = $1}; }
    | WORD { $$ = (Attr){.kind = ATTR_WORD, .text = $1}; }
    | TYPE { $$ = (Attr){.kind = ATTR_WORD, .text = "<#AttrNotImplemented>"}; }
    | '[' items ']' { $$ = $2; }
    ;
items: %empty { $$ = (Attr){.kind = ATTR_LIST}; } | some_items ;
some_items: attr { $$ = (Attr){.kind = ATTR_LIST}; PUSH(&r->module->arena, $$.list, $1); }
          | some_items ',' attr { $$ = $1; PUSH(&r->module->arena, $$.list, $3); }
          ;
