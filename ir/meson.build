parser = custom_target(input: 'text/parser.y', output: ['parser.c', 'parser.h'],
  command: [find_program('bison'), '--header=@OUTPUT1@', '--output=@OUTPUT0@', '@INPUT@'])
lexer = custom_target(input: 'text/lexer.l', output: 'lexer.c',
  command: [find_program('flex'), '--outfile=@OUTPUT@', '@INPUT@'])

ir_sources = files(
  'diagnostics.c', 'dim.c', 'dim_rules.c', 'dtype.c', 'expr.c', 'infer.c', 'ir.c', 'print.c', 'print_formula.c',
  'report.c', 'rewriter.c', 'shape.c', 'signature.c', 'support.c', 'verify.c',
  'text/dump_lines.c', 'text/odd_characters.c', 'text/pasted_text.c', 'text/read_core.c', 'text/read_formula.c',
  'text/read_text.c', 'text/syntax_errors.c',
  'core/core.c', 'core/evaluate.c', 'core/ops.c',
  'paddle/activation.c', 'paddle/array.c', 'paddle/attention.c', 'paddle/axes.c', 'paddle/boxes.c', 'paddle/carried.c',
  'paddle/chain.c', 'paddle/control.c', 'paddle/conv.c', 'paddle/creation.c', 'paddle/declared.c', 'paddle/decoding.c',
  'paddle/detection.c', 'paddle/diagonal.c', 'paddle/einsum.c', 'paddle/elementwise.c', 'paddle/expand_arrays.c',
  'paddle/family.c', 'paddle/gather.c', 'paddle/indexing.c', 'paddle/integers.c', 'paddle/loss.c',
  'paddle/matrix.c', 'paddle/movement.c', 'paddle/norm.c', 'paddle/order.c', 'paddle/padding.c',
  'paddle/patches.c', 'paddle/pool.c', 'paddle/product.c', 'paddle/program.c', 'paddle/quantise.c', 'paddle/random.c',
  'paddle/read_json.c', 'paddle/read_params.c', 'paddle/recurrent.c', 'paddle/reduction.c', 'paddle/regions.c',
  'paddle/repeat.c', 'paddle/resize.c', 'paddle/respell.c', 'paddle/sampling.c', 'paddle/scatter.c', 'paddle/shuffle.c',
  'paddle/slicing.c', 'paddle/special.c', 'paddle/spelling.c', 'paddle/split.c', 'paddle/suppression.c',
  'paddle/transformer.c', 'paddle/unique.c', 'paddle/viterbi.c', 'paddle/window.c',
)
