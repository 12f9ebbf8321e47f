# irc and irrun, linked again with some of their calls diverted.
failing = []
foreach name : ['malloc', 'calloc', 'realloc', 'aligned_alloc', 'strdup', 'strndup', 'mmap64', 'mprotect', 'pthread_create',
  'fopen64', 'fdopen', 'fflush', 'fclose', 'rename', 'linkat']
  failing += '-Wl,--wrap=' + name
endforeach
faulty_programs = [
  executable('failing_irc', 'fail.c', objects: irc.extract_all_objects(recursive: false), link_args: failing,
    dependencies: compiler),
  executable('failing_irrun', 'fail.c', objects: irrun.extract_all_objects(recursive: false), link_args: failing,
    dependencies: io),
  executable('guarded_irrun', 'guard.c', objects: irrun.extract_all_objects(recursive: false),
    link_args: '-Wl,--wrap=irc_launch,--wrap=irc_interpret', dependencies: io),
]
test('faults', python, args: ['-m', 'pytest', '-q', '-rs', '-p', 'no:cacheprovider', meson.current_source_dir()],
  env: test_env, depends: [irc, irrun, faulty_programs], suite: 'system', timeout: 900)
