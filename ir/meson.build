parser = custom_target(input: 'parser.y', output: ['parser.c', 'parser.h'],
  command: [find_program('bison'), '--header=@OUTPUT1@', '--output=@OUTPUT0@', '@INPUT@'])
lexer = custom_target(input: 'lexer.l', output: 'lexer.c',
  command: [find_program('flex'), '--outfile=@OUTPUT@', '@INPUT@'])

ir_sources = files(
  'core.c',
  'declared.c',
  'diagnostics.c',
  'dim.c',
  'dim_rules.c',
  'dtype.c',
  'dump_lines.c',
  'evaluate.c',
  'expr.c',
  'infer.c',
  'ir.c',
  'lost_digits.c',
  'odd_characters.c',
  'pasted_text.c',
  'plan.c',
  'print.c',
  'print_formula.c',
  'read_core.c',
  'read_formula.c',
  'read_json.c',
  'read_params.c',
  'read_program.c',
  'read_text.c',
  'respell.c',
  'rewriter.c',
  'shape.c',
  'signature.c',
  'support.c',
  'syntax_errors.c',
  'target.c',
  'verify.c',
)
subdir('ops')
jansson = dependency('jansson')
ir_library = static_library('ir', ir_sources, ops_sources, parser, lexer, include_directories: root, dependencies: jansson)
ir = declare_dependency(link_with: ir_library, include_directories: root, dependencies: [jansson, libm])
