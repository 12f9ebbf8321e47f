passes_sources += files('attributes.c', 'bodies.c', 'build.c', 'load.c', 'match.c', 'phrases.c', 'resolve.c', 'rewrite.c')
passes_sources += custom_target(input: '../../ir/paddle/compositions.rules', output: 'paddle_compositions.c',
  capture: true, command: [find_program('../../kernels/embed.sh'), 'paddle_compositions', '@INPUT@'])
