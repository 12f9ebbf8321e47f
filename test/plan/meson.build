tamper = executable('tamper', 'tamper.c', dependencies: compiler)
test('plan', python, args: ['-m', 'pytest', '-q', '-rs', '-p', 'no:cacheprovider', meson.current_source_dir()],
  env: test_env, depends: [irc, irrun, tamper], suite: 'system', timeout: 900)
