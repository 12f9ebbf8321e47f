codegen_sources += files(
  'calibrate.c', 'check_bounds.c', 'check_compare.c', 'check_passes.c', 'check_run.c', 'check_survey.c', 'command.c',
  'compile.c', 'crashes.c', 'describe_model.c', 'graph.c', 'library.c', 'load_model.c', 'load_weights.c',
  'read_program.c', 'reduce.c', 'reduce_moves.c', 'reduce_test.c', 'summarise.c', 'targets.c', 'view.c',
  'watch_passes.c', 'write_program.c',
)
codegen_sources += custom_target(input: 'view.html', output: 'view_page.c', capture: true,
  command: [embed, 'view_page', '@INPUT@'])
