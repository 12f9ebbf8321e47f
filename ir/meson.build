parser = custom_target(input: 'text/parser.y', output: ['parser.c', 'parser.h'],
  command: [find_program('bison'), '--header=@OUTPUT1@', '--output=@OUTPUT0@', '@INPUT@'])
lexer = custom_target(input: 'text/lexer.l', output: 'lexer.c',
  command: [find_program('flex'), '--outfile=@OUTPUT@', '@INPUT@'])

ir_sources = files(
  'diagnostics.c', 'dim.c', 'dim_rules.c', 'dtype.c', 'expr.c', 'infer.c', 'ir.c', 'print.c', 'print_formula.c',
  'range.c', 'report.c', 'rewriter.c', 'shape.c', 'signature.c', 'support.c', 'verify.c',
  'text/dump_lines.c', 'text/odd_characters.c', 'text/pasted_text.c', 'text/read_core.c', 'text/read_formula.c',
  'text/read_rules.c', 'text/read_text.c', 'text/syntax_errors.c',
  'core/core.c', 'core/evaluate.c', 'core/group.c', 'core/ops.c', 'core/own_reads.c', 'core/storage.c',
)

# For custom_target, given a schema as its input.
from_schema = {'output': ['@BASENAME@.pb-c.c', '@BASENAME@.pb-c.h'],
  'command': [find_program('protoc-c'), '--proto_path=@CURRENT_SOURCE_DIR@', '--c_out=@OUTDIR@', '@INPUT@']}
