passes_sources += files('attributes.c', 'bodies.c', 'build.c', 'load.c', 'match.c', 'phrases.c', 'resolve.c', 'rewrite.c')
