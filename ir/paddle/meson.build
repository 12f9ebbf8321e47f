ir_sources += files(
  'activation.c', 'array.c', 'attention.c', 'axes.c', 'boxes.c', 'carried.c', 'chain.c', 'code_layout.c', 'contents.c', 'control.c',
  'conv.c', 'creation.c', 'declared.c', 'decoding.c', 'detection.c', 'diagonal.c', 'einsum.c', 'elementwise.c',
  'expand_arrays.c', 'family.c', 'gather.c', 'indexing.c', 'integers.c', 'loss.c', 'matrix.c', 'movement.c', 'norm.c',
  'order.c', 'padding.c', 'patches.c', 'pool.c', 'product.c', 'program.c', 'quantise.c', 'random.c', 'read_json.c',
  'read_params.c', 'recurrent.c', 'reduction.c', 'regions.c', 'repeat.c', 'resize.c', 'respell.c', 'sampler.c',
  'sampling.c', 'scatter.c', 'shuffle.c', 'slicing.c', 'special.c', 'spelling.c', 'split.c', 'suppression.c',
  'transformer.c', 'unique.c', 'viterbi.c', 'weight_only.c', 'window.c',
  'complex.c', 'fft.c', 'fourier.c', 'pairs.c',
)
ir_sources += files('legacy/boxes.c', 'legacy/build.c', 'legacy/control_flow.c', 'legacy/fields.c',
  'legacy/read_pdmodel.c', 'legacy/recipes.c', 'legacy/sequences.c')
ir_sources += custom_target(input: 'saved.proto', kwargs: from_schema)
built_in_rules = files('compositions.rules')
