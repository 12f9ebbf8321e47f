codegen_sources += files(
  'check_passes.c', 'command.c', 'compile.c', 'graph.c', 'library.c', 'load_model.c', 'read_program.c', 'reduce.c',
  'targets.c', 'view.c', 'watch_passes.c',
)
codegen_sources += custom_target(input: 'view.html', output: 'view_page.c', capture: true,
  command: [embed, 'view_page', '@INPUT@'])
