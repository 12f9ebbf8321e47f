ir_sources += files(
  'along_axes.c', 'cells.c', 'describe.c', 'external_data.c', 'indexing.c', 'read_control.c', 'read_graph.c',
  'read_node.c', 'read_tensor.c', 'resize.c', 'structure.c', 'suppression.c', 'windows.c',
)
ir_sources += custom_target(input: 'onnx.proto', kwargs: from_schema)
built_in_rules += files(
  'attention.rules', 'control.rules', 'elementwise.rules', 'images.rules', 'layers.rules', 'microsoft.rules',
  'microsoft_quantised.rules', 'movement.rules', 'quantised.rules', 'recurrent.rules', 'reductions.rules',
  'signals.rules',
)
