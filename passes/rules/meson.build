passes_sources += files('attributes.c', 'bodies.c', 'build.c', 'lists.c', 'load.c', 'match.c', 'phrases.c', 'resolve.c', 'rewrite.c')
all_rules = custom_target(input: built_in_rules, output: 'built_in.rules', capture: true, command: ['cat', '@INPUT@'])
passes_sources += custom_target(input: all_rules, output: 'built_in_rules.c', capture: true,
  command: [find_program('../../kernels/embed.sh'), 'built_in_rules', '@INPUT@'])
