/* The grammar of PIR text. Beyond what Paddle prints, an op may leave out its attributes and its types.
   A text is a program or, if the lexer starts with RULES, a file of rules. */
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
#define ONE(phrase) (Phrases){(Phrase *[]){phrase}, 1, 0}
#define INFIX(name, place, a, b) text_call(r, name, place, (Phrases){(Phrase *[]){a, b}, 2, 0})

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
    Phrase *phrase;
    Phrases phrases;
    Entry entry;
    Entries entries;
    Statement *statement;
    Statements statements;
}

%token ARROW "'->'" COND "'cond='" INPUTS "'inputs='" ELSE "'else'" VEC_OPEN "'vec['" NULL_VALUE "<<NULL VALUE>>"
%token KEYWORDS "'^kw:'"
%token <text> VALUE "%value" WORD "name" STRING "string" CORE_ATTRS "attributes" DEFINITION "'where name ='"
%token <type> TYPE "type"
%token <attr> LITERAL "literal"
%token RULES RULE "'rule'" OP "'op'" AFTER "'after'" WHERE "'where'" BECOMES "'=>'" AND "'and'" OR "'or'" NOT "'not'"
%token IF "'if'" LET "'let'" REQUIRE "'require'"
%token <text> VARIABLE "$name" RELATION "comparison"

%left OR
%left AND
%precedence NOT
%nonassoc RELATION
%left '+' '-'
%left '*' '/'
%precedence SIGN
%precedence '['

%type <name> value block_arg op_name key
%type <names> values some_values results block_args some_block_args
%type <types> types some_types tensor_types
%type <type> type
%type <attr> attr item items some_items
%type <text> mark kind
%type <name> any_word after parameter
%type <names> parameters some_parameters
%type <types> listed_types
%type <phrase> phrase call
%type <phrases> phrases some_phrases conditions
%type <entry> declaration
%type <entries> declarations some_declarations phrase_attrs phrase_entries
%type <statement> statement untyped_statement
%type <statements> statements braced_statements choice

%%

text: '{' body '}' | body | RULES rules YYEOF ;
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
some_items: item { $$ = (Attr){.kind = ATTR_LIST}; PUSH(&r->module->arena, $$.list, $1); }
          | some_items ',' item { $$ = $1; PUSH(&r->module->arena, $$.list, $3); }
          ;
/* A complex number, `real:1 imag:2`, is the list of its parts. */
item: attr
    | WORD ':' LITERAL WORD ':' LITERAL {
          if (!text_equal($1, "real") || !text_equal($4, "imag"))
              TRY(error_at(r->module, @1, "a complex number is written as real:1 imag:2"));
          $$ = (Attr){.kind = ATTR_LIST};
          PUSH(&r->module->arena, $$.list, $3);
          PUSH(&r->module->arena, $$.list, $6);
      }
    ;

/* Rules. Their ops are written as those of a program are, but have no blocks, and their attributes are phrases. */

rules: %empty
     | rules RULE any_word after braced_statements conditions BECOMES braced_statements {
           PUSH(&r->scratch, *r->definitions, (Definition){$3, false, $4, $5, .conditions = $6, .body = $8});
       }
     | rules OP op_name '(' parameters ')' declarations ARROW '(' values ')' conditions braced_statements {
           PUSH(&r->scratch, *r->definitions, (Definition){$3, true, .operands = $5, $7, text_values(r, $10), $12, $13});
       }
     ;
after: %empty { $$ = (Name){0}; } | AFTER key { $$ = $2; } ;
conditions: %empty { $$ = (Phrases){0}; }
          | conditions WHERE some_phrases { $$ = $1; FOR_EACH (each, $3) PUSH(&r->scratch, $$, *each); }
          ;
any_word: key
        | RULE { $$ = (Name){"rule", .location = @1}; }
        | OP { $$ = (Name){"op", .location = @1}; }
        | AFTER { $$ = (Name){"after", .location = @1}; }
        | IF { $$ = (Name){"if", .location = @1}; }
        | LET { $$ = (Name){"let", .location = @1}; }
        | REQUIRE { $$ = (Name){"require", .location = @1}; }
        ;

parameters: %empty { $$ = (Names){0}; } | some_parameters ;
some_parameters: parameter { APPEND($$, (Names){0}, $1); } | some_parameters ',' parameter { APPEND($$, $1, $3); } ;
parameter: VALUE mark { $$ = (Name){module_text(r->module, "%s%s", $1, $2), .location = @1}; } ;
mark: %empty { $$ = ""; } | '?' { $$ = "?"; } | '#' { $$ = "#"; } | '#' '?' { $$ = "#?"; } | '[' ']' { $$ = "[]"; }
    | '@' { $$ = "@"; }
    ;

declarations: %empty { $$ = (Entries){0}; } | '{' '}' { $$ = (Entries){0}; } | '{' some_declarations '}' { $$ = $2; } ;
some_declarations: declaration { APPEND($$, (Entries){0}, $1); }
                 | some_declarations declaration { APPEND($$, $1, $2); }
                 | some_declarations ',' declaration { APPEND($$, $1, $3); }
                 ;
declaration: any_word ':' kind { $$ = (Entry){$1, .kind = $3}; }
           | any_word ':' kind '=' phrase { $$ = (Entry){$1, $5, .kind = $3}; }
           ;
kind: WORD | kind '|' WORD { $$ = module_text(r->module, "%s|%s", $1, $3); } ;

braced_statements: '{' statements '}' { $$ = $2; } ;
statements: %empty { $$ = (Statements){0}; }
          | statements statement { APPEND($$, $1, *$2); }
          | statements choice { $$ = $1; FOR_EACH (each, $2) PUSH(&r->scratch, $$, *each); }
          ;
choice: IF phrase braced_statements { $$ = text_choice(r, @1, $2, $3, (Statements){0}); }
      | IF phrase braced_statements ELSE braced_statements { $$ = text_choice(r, @1, $2, $3, $5); }
      | IF phrase braced_statements ELSE choice { $$ = text_choice(r, @1, $2, $3, $5); }
      ;
statement: untyped_statement
         | LET '{' phrase_entries '}' {
               *($$ = NEW(&r->scratch, Statement, 1)) = (Statement){.op.location = @1, .entries = $3, .is = STATEMENT_LET};
           }
         | REQUIRE phrase ELSE STRING {
               $$ = NEW(&r->scratch, Statement, 1);
               *$$ = (Statement){.op.location = @1, .is = STATEMENT_REQUIRE, $2, .message = $4};
           }
         | untyped_statement listed_types ARROW types { $$ = $1; $$->operand_types = $2; $$->result_types = $4; }
         | untyped_statement listed_types ARROW call { $$ = $1; $$->operand_types = $2; $$->extents = $4; }
         | results VALUE {
               *($$ = NEW(&r->scratch, Statement, 1)) = (Statement){text_values(r, $1), .op.location = @2};
               PUSH(&r->scratch, $$->operands, text_phrase(r, PHRASE_VALUE, $2, @2));
           }
         | results VALUE OR VALUE {
               *($$ = NEW(&r->scratch, Statement, 1)) = (Statement){text_values(r, $1), .op.location = @2};
               PUSH(&r->scratch, $$->operands, text_phrase(r, PHRASE_VALUE, $2, @2));
               PUSH(&r->scratch, $$->operands, text_phrase(r, PHRASE_VALUE, $4, @4));
           }
         ;
untyped_statement: results op_name '(' values ')' phrase_attrs {
                       $$ = NEW(&r->scratch, Statement, 1);
                       *$$ = (Statement){text_values(r, $1), $2, text_values(r, $4), .entries = $6};
                   }
                 ;
listed_types: %empty { $$ = (Types){0}; } | ':' '(' types ')' { $$ = $3; } ;
phrase_attrs: %empty { $$ = (Entries){0}; } | '{' '}' { $$ = (Entries){0}; } | '{' phrase_entries '}' { $$ = $2; } ;
phrase_entries: any_word ':' phrase { APPEND($$, (Entries){0}, ((Entry){$1, .phrase = $3})); }
              | phrase_entries ',' any_word ':' phrase { APPEND($$, $1, ((Entry){$3, .phrase = $5})); }
              ;

phrase: LITERAL { $$ = text_literal(r, $1, @1); }
      | STRING { $$ = text_literal(r, (Attr){.kind = ATTR_STRING, .text = $1}, @1); }
      | WORD { $$ = text_phrase(r, PHRASE_WORD, $1, @1); }
      | VARIABLE { $$ = text_phrase(r, PHRASE_VARIABLE, $1, @1); }
      | VALUE { $$ = text_phrase(r, PHRASE_VALUE, $1, @1); }
      | call
      | '(' phrase ')' { $$ = $2; }
      | '-' phrase %prec SIGN { TRY($$ = text_negation(r, @1, $2)); }
      | NOT phrase { TRY($$ = text_call(r, "not", @1, ONE($2))); }
      | phrase '[' phrases ']' {
            Phrases args = {0};
            PUSH(&r->scratch, args, $1);
            FOR_EACH (index, $3)
                PUSH(&r->scratch, args, *index);
            TRY($$ = text_call(r, "[]", @2, args));
        }
      | phrase '*' phrase { TRY($$ = INFIX("*", @2, $1, $3)); }
      | phrase '/' phrase { TRY($$ = INFIX("/", @2, $1, $3)); }
      | phrase '+' phrase { TRY($$ = INFIX("+", @2, $1, $3)); }
      | phrase '-' phrase { TRY($$ = INFIX("-", @2, $1, $3)); }
      | phrase RELATION phrase { TRY($$ = INFIX($2, @2, $1, $3)); }
      | phrase AND phrase { TRY($$ = INFIX("and", @2, $1, $3)); }
      | phrase OR phrase { TRY($$ = INFIX("or", @2, $1, $3)); }
      ;
call: WORD '(' phrases ')' { TRY($$ = text_call(r, $1, @1, $3)); } | '[' phrases ']' { TRY($$ = text_list(r, @1, $2)); } ;
phrases: %empty { $$ = (Phrases){0}; } | some_phrases ;
some_phrases: phrase { APPEND($$, (Phrases){0}, $1); } | some_phrases ',' phrase { APPEND($$, $1, $3); } ;
