# The headers are gathered as an installation has them, so that `irc --cflags` serves a build folder too.
header_place = {'install_dir': for_wheel ? package_dir / 'include' : get_option('includedir'),
  'install_tag': for_wheel ? 'wheel' : 'devel'}
public_headers = files('../../runtime/irrun.h')
public_headers += with_compiler ? files('../../passes/irc_pass.h', '../../codegen/driver/irc.h') : []
foreach header : public_headers
  configure_file(input: header, output: '@PLAINNAME@', copy: true, kwargs: header_place)
endforeach
symbols = custom_target(input: linked_headers, output: 'irc_symbols.h', command: [find_program('symbols.py'), '@INPUT@'],
  capture: true, install: with_compiler, kwargs: header_place)
base = declare_dependency(sources: symbols, include_directories: root, dependencies: libm)
custom_target(output: 'irc', command: ['ln', '-sfT', meson.project_source_root(), '@OUTPUT@'], build_by_default: true)
