# The headers are gathered as a wheel has them, so that `irc --cflags` serves a build folder too. An installation has
# those that are only for plugins in a folder of their own.
header_tag = for_wheel ? 'wheel' : 'devel'
include_dir = for_wheel ? package_dir / 'include' : get_option('includedir')
for_plugins = {'install_dir': for_wheel ? include_dir : include_dir / 'irc', 'install_tag': header_tag}
public_headers = files('../../runtime/irrun.h') + (with_compiler ? files('../../passes/irc_pass.h') : [])
foreach header : public_headers + (with_compiler ? files('../../codegen/driver/irc.h') : [])
  configure_file(input: header, output: '@PLAINNAME@', copy: true, install_dir: include_dir, install_tag: header_tag)
endforeach
install_data(with_compiler and not for_wheel ? public_headers : [], kwargs: for_plugins)
foreach folder : ['ir', 'passes', 'codegen', 'kernels', 'runtime']
  custom_target(output: folder, command: ['ln', '-sfT', meson.project_source_root() / folder, '@OUTPUT@'], build_by_default: true)
endforeach
symbols = custom_target(input: linked_headers, output: 'irc_symbols.h', command: [find_program('symbols.py'), '@INPUT@'],
  capture: true, install: with_compiler, kwargs: for_plugins)
base = declare_dependency(sources: symbols, include_directories: root, dependencies: libm)
