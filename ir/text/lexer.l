/* The tokens of PIR text, in the spellings of Paddle 2.6, the betas and 3.x, and those that rules add. */
%option reentrant bison-bridge bison-locations noyywrap nounput noinput nodefault never-interactive 8bit
%option prefix="pir_" extra-type="TextReader *"

%{
#include "ir/text/read_text.h"
#include "parser.h"

#define YYSTYPE PIR_STYPE
#define YY_FATAL_ERROR(message) ((void)yy_fatal_error, out_of_memory()) /* its other causes cannot arise with a string */
#define YYLTYPE PIR_LTYPE
#define YY_USER_ACTION *yylloc = text_advance(yyextra, (size_t)yyleng);
#define COPY(skip) arena_copy_text(&yyextra->module->arena, yytext + (skip), (size_t)yyleng - (skip))
#define STEP_OVER(length, kind) do { left = (length) - 1; token = kind; yyextra->token_start = *yylloc; BEGIN(TOKEN_BODY); } while (0)
#define FAIL(...) return yyextra->failed = !error_at(yyextra->module, *yylloc, __VA_ARGS__), PIR_error
#define UNEXPECTED(...) return text_syntax_error(yyextra, *yylloc, module_text(yyextra->module, "unexpected " __VA_ARGS__)), PIR_error
%}

WORD    [A-Za-z_][A-Za-z0-9_.]*
NUMBER  ([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?|inf|nan
TAG     Float|Double|Int32|Int64|Index|Pointer|Complex64|Complex128|Array|String|Bool|pd_op\.[A-Za-z]+

%s IN_RULES
%x TOKEN_BODY

%%
    size_t left = 0;
    int token = 0;
    BEGIN(yyextra->definitions ? IN_RULES : INITIAL);
    if (yyextra->definitions && !yyextra->has_begun)
        return yyextra->has_begun = true, RULES;

[ \t\r\n]+|"//".*|"[id:"[0-9]+"]"   ;
"("{TAG}")"                         ; /* the op's description gives an attribute its kind */

<IN_RULES>{
"rule"                              return RULE;
"op"                                return OP;
"after"                             return AFTER;
"where"                             return WHERE;
"if"                                return IF;
"let"                               return LET;
"require"                           return REQUIRE;
"and"                               return AND;
"or"                                return OR;
"not"                               return NOT;
"=>"                                return BECOMES;
[=!<>]=|[<>]|"in"                   { yylval->text = COPY(0); return RELATION; }
[-+*/|?#@]                          return yytext[0];
"$"[A-Za-z0-9_]+                    { yylval->text = COPY(1); return VARIABLE; }
}
<INITIAL>{
"cond="                             return COND;
"inputs="                           return INPUTS;
"where "{WORD}" "*"=".*             { yylval->text = COPY(0); return DEFINITION; }
[-+]{NUMBER}                        { yylval->attr = text_number(yytext); return LITERAL; }
}

"->"                                return ARROW;
"else"                              return ELSE;
"vec["                              return VEC_OPEN;
"<<NULL VALUE>>"                    return NULL_VALUE;
"<<NULL TYPE>>"                     { yylval->type = NEW(&yyextra->module->arena, Type, 1); return TYPE; }
"^kw:"                              return KEYWORDS;
[()}\[\],:=^]                       return yytext[0];

"%"[A-Za-z0-9_.\x80-\xff]+          { yylval->text = COPY(1); return VALUE; }
{NUMBER}                            { yylval->attr = text_number(yytext); return LITERAL; }
true|false                          { yylval->attr = (Attr){.kind = ATTR_BOOL, .integer = *yytext == 't'}; return LITERAL; }
(Place|Undefined)"("[^()\n]*")"     |
"<"("#"|"backend:")[^<>\n]*">"      { yylval->attr = (Attr){.kind = ATTR_WORD, .text = COPY(0)}; return LITERAL; }
{WORD}"<"[^<>\n]*">"                |
"cf."(stack|inlet|outlet)|"pd_op."  { yylval->type = text_tensor_type(yyextra, COPY(0)); return TYPE; }
{WORD}                              { yylval->text = COPY(0); return WORD; }

    /* No pattern can tell where these two end, so a function decides and their characters are stepped over. */
\"                                  {
                                        yylval->text = text_string(yyextra, yyextra->next - 1, &left);
                                        if (!yylval->text)
                                            FAIL("this string does not end; is its line cut short, or wrapped?");
                                        STEP_OVER(left, STRING);
                                    }
"{"                                 {
                                        if (!yyextra->expects_core_attributes)
                                            return '{';
                                        yylval->text = yyextra->next - 1;
                                        if (!(left = bracketed_length(yylval->text)))
                                            FAIL("these attributes do not end; is a bracket missing?");
                                        STEP_OVER(left, CORE_ATTRS);
                                    }
<TOKEN_BODY>.|\n                    {
                                        if (!--left) {
                                            *yylloc = yyextra->token_start;
                                            return token;
                                        }
                                    }

<<EOF>>                             {
                                        *yylloc = yyextra->extract.place;
                                        if (yyextra->extract.problem)
                                            FAIL("%s", yyextra->extract.problem);
                                        *yylloc = text_advance(yyextra, 0);
                                        yyextra->is_at_end = true;
                                        return PIR_EOF;
                                    }
[ -~]                               UNEXPECTED("'%c'", *yytext);
.                                   UNEXPECTED("character U+%04X", decode_character(yyextra->next - 1, &left));

%%

bool text_parse(TextReader *r) {
    yyscan_t scanner;
    if (pir_lex_init_extra(r, &scanner))
        return program_error(r->module, "out of memory");
    pir__scan_bytes(r->next, (int)r->extract.length, scanner);
    bool ok = pir_parse(scanner, r) == 0 && !r->failed;
    pir_lex_destroy(scanner);
    return ok;
}
