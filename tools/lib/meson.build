# What pkg-config and CMake find the libraries by. A wheel's prefix is its package, wherever pip puts that.
layout = {
  'version': meson.project_version(),
  'prefix': for_wheel ? '${pcfiledir}/../..' : get_option('prefix').replace(' ', '\\ '),
  'libdir': for_wheel ? 'lib' : get_option('libdir'),
  'includedir': for_wheel ? 'include' : get_option('includedir'),
}
descriptions = {'irrun': 'Runs models that irc has compiled'}
descriptions += with_compiler ? {'irc': 'Compiles models for irrun'} : {}

foreach name, description : descriptions
  values = layout + {'name': name, 'description': description, 'soname': 'lib@0@.so.@1@'.format(name, as_library['soversion'])}
  # The loader knows nothing of a wheel's folder.
  configure_file(input: 'library.pc.in', output: name + '.pc', install_dir: library_dir / 'pkgconfig', install_tag: header_tag,
    configuration: values + {
      'rpath': for_wheel ? ' -Wl,-rpath,${libdir}' : '',
      'libdir': '${prefix}' / layout['libdir'],
      'includedir': '${prefix}' / layout['includedir'],
    })
  foreach file : ['config.cmake', 'config-version.cmake']
    configure_file(input: file + '.in', output: name + '-' + file, install_dir: library_dir / 'cmake' / name,
      install_tag: header_tag, format: 'cmake@', configuration: values + {
        'libdir': get_option('prefix') / layout['libdir'],
        'includedir': get_option('prefix') / layout['includedir'],
      })
  endforeach
  if for_wheel
    configure_file(input: 'library.so.in', output: 'lib@0@.so'.format(name), install_dir: library_dir, install_tag: 'wheel',
      configuration: values)
  endif
endforeach
