# With libFuzzer in the build that `tools/dev fuzz` makes. In any other, the program only replays files.
has_fuzzer = '-fsanitize=fuzzer-no-link' in get_option('c_args')
fuzz = executable('fuzz', 'targets.c', has_fuzzer ? 'mutate.c' : 'replay.c',
  link_args: has_fuzzer ? '-fsanitize=fuzzer' : [], dependencies: compiler)
test('fuzz', python, args: ['-m', 'pytest', '-q', '-rs', '-p', 'no:cacheprovider', meson.current_source_dir()],
  env: test_env, depends: [irc, fuzz], suite: 'system', timeout: 900)
